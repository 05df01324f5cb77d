//! What the engine needs from a system that it writes.
//!
//! # Why every change lands exactly once
//! The task's state, with its checkpoint, is written in the same transaction as the data, so the
//! two cannot disagree. Every transaction ends by checking the fence *in the server*, so a worker
//! that has been replaced commits nothing. A worker that reconnects moves the fence to a new
//! session before it reads the state, so a commit whose outcome it never learnt has either landed
//! by then or never will.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use async_trait::async_trait;

use crate::{Changes, Findings, Index, Layout, Note, Result, Rows, Table, TableName, queue::Receiver};

/// A task's stored state. A target gives the keys and values no meaning.
pub type State = BTreeMap<String, String>;

#[derive(Clone, Copy, Debug)]
pub struct Abilities {
    /// Cells in this system's native encodings pass through. A source of another system must be
    /// ready to decode every cell.
    pub native_system: Option<&'static str>,
    /// How many writers can make progress at once. More may be open; they wait their turn.
    pub writers_max: usize,
    /// Set if the target keeps a log of changes rather than tables. It then gets every change in
    /// order, never [`Step::Net`] or [`Step::Erase`], and a load that was interrupted starts again.
    pub log: Option<LogAbilities>,
}

/// Each commit to a log costs a file or more, so source transactions gather until one limit is reached.
#[derive(Clone, Copy, Debug)]
pub struct LogAbilities {
    pub commit_bytes: usize,
    pub commit_age: Duration,
}

/// A worker's right to write.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Fence {
    pub identity: String,
    /// Random, and the same for a worker's whole life.
    pub token: String,
    /// Counts that worker's sessions.
    pub session: i64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Claim {
    /// Take the fence from whoever has it, and count a new epoch.
    Take,
    /// Only move it to the new session. Fails with [`crate::Kind::Fenced`] if the token differs.
    Renew,
}

/// What stands where a table is to go.
#[derive(Clone, Debug)]
pub struct Inspection {
    pub occupancy: Occupancy,
    /// Why the table cannot be written: a missing privilege, an existing table that lacks a column
    /// or would change a value, a name or type that the target cannot hold.
    pub refusal: Option<crate::Error>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Occupancy {
    Absent,
    Empty,
    Populated,
}

/// What ties some of the target's tables to the order of changes, and to each other.
#[derive(Clone, Debug, Default)]
pub struct Couplings {
    /// The tables, by index, where a trigger, a foreign key or a second unique key could tell in which
    /// order different rows were changed.
    pub observers: Vec<usize>,
    /// Pairs that a foreign key joins.
    pub links: Vec<(usize, usize)>,
}

#[async_trait]
pub trait Target: Send + Sync {
    fn abilities(&self) -> Abilities;

    /// Tests settings and privileges. Changes nothing.
    async fn check(&self) -> Result<Findings>;

    /// Where a source table goes. Two tables clash exactly if this is equal for both.
    fn place(&self, table: &TableName) -> TableName;

    /// One answer for each table, in order. Changes nothing.
    async fn inspect(&self, tables: &[Arc<Layout>]) -> Result<Vec<Inspection>>;

    async fn couplings(&self, tables: &[TableName]) -> Result<Couplings>;

    /// A name among our own tables that no source table can have, or `None` for a log.
    fn control_table(&self, name: &str) -> Option<TableName>;

    /// As text, the first rows in key order of a control table whose first column is `first`. None if
    /// there is no such table.
    async fn read_control(
        &self,
        table: &Table,
        first: &str,
        rows_max: u32,
    ) -> Result<Vec<Vec<Option<String>>>>;

    /// The stored state, or an empty one. Changes and creates nothing.
    async fn state(&self, identity: &str) -> Result<State>;

    /// Creates the control tables if they are missing, ends the task's older sessions, and stores
    /// the fence durably. No transaction under an older fence commits afterwards. Returns the epoch.
    async fn claim(&self, fence: &Fence, claim: Claim) -> Result<i64>;

    async fn writer(&self, fence: &Fence) -> Result<Box<dyn Writer>>;
}

/// One connection. It begins a transaction when it has none. Dropping it, or cancelling a call and
/// then dropping it, rolls that transaction back.
#[async_trait]
pub trait Writer: Send {
    /// Runs the steps in order. With `commit`, it then stores those keys of the state, checks the
    /// fence and commits, durably on return.
    ///
    /// After a [refusal](crate::Kind::is_refusal), all that *this call* did is undone, what earlier calls
    /// left uncommitted remains, and the writer can be used again. If the commit itself was refused
    /// and took earlier calls with it, the error is of another kind. After any other kind, drop it.
    async fn write(&mut self, steps: &[Step], commit: Option<&[Note]>) -> Result<()>;

    /// Inserts rows as they arrive until their sender goes, and leaves the transaction open. After
    /// any error, drop the writer.
    async fn load(&mut self, layout: &Arc<Layout>, rows: Receiver<Rows>) -> Result<()>;
}

/// Steps name only the layout's columns, so that other columns of a target table keep their values.
#[derive(Clone, Debug)]
pub enum Step {
    Net(NetChanges),
    /// Inserts, updates and deletes, each to be applied in this order to exactly one row, or it is
    /// a [`crate::Kind::Conflict`]. Without a key, or with a deferrable one, that is any one row
    /// with exactly the old image. A log also finds truncates here, and the transaction marks.
    Ordered(Changes),
    /// Deletes whichever rows have these rows' keys. The table's key may not be built yet.
    Erase {
        layout: Arc<Layout>,
        keys: Rows,
    },
    Ddl(Ddl),
}

/// The net effect of many changes on one table: first the deletes, then the updates, then the
/// inserts. A key appears at most once in each, and no update changes a key. Each delete and update
/// must find exactly one row, or it is a [`crate::Kind::Conflict`].
#[derive(Clone, Debug)]
pub struct NetChanges {
    pub layout: Arc<Layout>,
    /// Only their keys count. Sorted by key.
    pub deletes: Rows,
    /// May hold unchanged cells. Sorted by key.
    pub updates: Rows,
    pub inserts: Rows,
}

impl NetChanges {
    pub fn inserts(layout: Arc<Layout>, inserts: Rows) -> Self {
        Self { layout, deletes: Rows::default(), updates: Rows::default(), inserts }
    }
}

/// Names are the source's, before [`Target::place`]. All of it is part of the transaction.
#[derive(Clone, Debug)]
pub enum Ddl {
    /// Creates the table, with the schema and types that it needs. The key may wait for `BuildKey`.
    CreateTable(Arc<Layout>),
    /// Creates a control table with its key, unless it exists. Other tasks may do so at the same time.
    EnsureTable(Arc<Layout>),
    /// Drops the table if it exists.
    DropTable(Arc<Layout>),
    /// Ends the load of a table that the task created.
    BuildKey(Arc<Layout>),
    /// For a table that the task created. A target may pass over an index that it has no form for.
    CreateIndex {
        layout: Arc<Layout>,
        index: Index,
    },
    /// Makes the column number new rows by itself, after the values that it has.
    CreateIdentity {
        layout: Arc<Layout>,
        column: usize,
    },
    /// Adds the rows of the table's scratch twin to it, and drops the twin.
    AppendRows(Arc<Layout>),
    /// Drops the column, with its values, if the table has it.
    DropColumn {
        table: TableName,
        column: String,
    },
    /// Removes every row of this table and of no other.
    Truncate(Arc<Layout>),
    /// Makes the table hold exactly the rows of its scratch twin, and drops the twin. The table
    /// itself stays, with its views, grants and foreign keys, and rows that remain keep their other
    /// columns. Its columns and key are first made to fit the layout; `old` is what they were made
    /// for, under the layout's names.
    ReplaceRows {
        old: Table,
        layout: Arc<Layout>,
    },
    RenameTable {
        from: TableName,
        to: TableName,
    },
    /// Adds the column, with its backfill in the existing rows. If the target has a column of that
    /// name already, it is kept under the name `archive_as`.
    AddColumn {
        layout: Arc<Layout>,
        column: usize,
        archive_as: String,
    },
    /// If the target has a column named `to` already, it is kept under the name `archive_as`.
    RenameColumn {
        table: TableName,
        from: String,
        to: String,
        archive_as: String,
    },
    /// Gives the column the layout's type, keeping its values.
    RetypeColumn {
        layout: Arc<Layout>,
        column: usize,
    },
    /// Lets the column hold NULL, because the source now does or no longer has the column.
    AllowNull {
        table: TableName,
        column: String,
    },
}
