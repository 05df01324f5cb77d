//! SQLite as a target.
//!
//! SQLite admits one writer at a time, so a transaction that finds its own fence when it commits
//! cannot have been overtaken by a claim. Calls into SQLite block, and so need Tokio's
//! multi-threaded runtime.

mod apply;
mod connection;
mod control;
mod ddl;
mod schema;
mod values;
mod writer;

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use async_trait::async_trait;
use rusqlite::Connection;
use tailrace_crds::Sqlite;
use tailrace_model::{
    Abilities, Claim, Couplings, Environment, Fence, Findings, Inspection, Layout, Result, State, Table,
    TableName, Target, Writer,
};
use tokio::{sync::Mutex, task::block_in_place};

use crate::{connection::Fallible, writer::SqliteWriter};

/// Creates nothing until [`Target::claim`].
pub async fn target(sqlite: &Sqlite, env: &dyn Environment) -> Result<Arc<dyn Target>> {
    Ok(Arc::new(SqliteTarget::new(sqlite, env)?))
}

/// A few words on the database, if it can be written.
pub async fn probe(sqlite: &Sqlite, env: &dyn Environment) -> Result<String> {
    let target = SqliteTarget::new(sqlite, env)?;
    connection::check_writable(&target.path)?;
    let tables = target.read(schema::count_tables)?;
    Ok(format!("SQLite {}, {tables} tables in {}", rusqlite::version(), sqlite.file))
}

/// A table's column names and then its first rows, as text for people.
pub fn preview(database: &Path, table: &str, rows_max: u32) -> Result<Vec<Vec<Option<String>>>> {
    let preview =
        connection::open_for_reading(database).and_then(|open| schema::preview(&open, table, rows_max));
    preview.map_err(|fault| fault.classify(database))
}

struct SqliteTarget {
    path: PathBuf,
    /// Our own writers queue here, since SQLite's lock is not fair and gives up after a while.
    turn: Arc<Mutex<()>>,
}

impl SqliteTarget {
    fn new(sqlite: &Sqlite, env: &dyn Environment) -> Result<Self> {
        Ok(Self { path: env.folder(&sqlite.location)?.join(&sqlite.file), turn: Arc::default() })
    }

    fn read<T>(&self, read: impl FnOnce(&Connection) -> Fallible<T>) -> Result<T> {
        block_in_place(|| read(&connection::open_for_reading(&self.path)?))
            .map_err(|fault| fault.classify(&self.path))
    }
}

#[async_trait]
impl Target for SqliteTarget {
    fn abilities(&self) -> Abilities {
        Abilities { native_system: None, writers_max: 1, log: None }
    }

    async fn check(&self) -> Result<Findings> {
        let outcome = connection::check_writable(&self.path).and_then(|()| self.read(control::exists));
        Ok(Findings {
            faults: outcome.err().map(|error| *error.problem).into_iter().collect(),
            warnings: vec![],
            site: None,
        })
    }

    fn place(&self, table: &TableName) -> TableName {
        TableName { schema: None, name: table.name.to_ascii_lowercase() }
    }

    async fn inspect(&self, tables: &[Arc<Layout>]) -> Result<Vec<Inspection>> {
        self.read(|connection| tables.iter().map(|layout| schema::inspect(connection, layout)).collect())
    }

    /// A replica's triggers and foreign keys are off, and there is one writer.
    async fn couplings(&self, tables: &[TableName]) -> Result<Couplings> {
        let observers = self.read(|connection| schema::with_second_key(connection, tables))?;
        Ok(Couplings { observers, links: Vec::new() })
    }

    fn control_table(&self, name: &str) -> Option<TableName> {
        Some(TableName { schema: None, name: format!("tailrace_{name}") })
    }

    async fn read_control(
        &self,
        table: &Table,
        first: &str,
        rows_max: u32,
    ) -> Result<Vec<Vec<Option<String>>>> {
        self.read(|connection| schema::read_control(connection, table, first, rows_max))
    }

    async fn state(&self, identity: &str) -> Result<State> {
        self.read(|connection| control::state(connection, identity))
    }

    async fn claim(&self, fence: &Fence, claim: Claim) -> Result<i64> {
        block_in_place(|| control::claim(&connection::open_for_writing(&self.path)?, fence, claim))
            .map_err(|fault| fault.classify(&self.path))
    }

    async fn writer(&self, fence: &Fence) -> Result<Box<dyn Writer>> {
        let writer = block_in_place(|| SqliteWriter::open(&self.path, fence, self.turn.clone()));
        Ok(Box::new(writer.map_err(|fault| fault.classify(&self.path))?))
    }
}
