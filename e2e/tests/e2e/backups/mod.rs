//! SQL Server's backups and log files: the decoder, the source and the dump.

// The corpus is read as the tests' own input, and a surprise in it fails them.
#![allow(clippy::unwrap_used)]

mod captured;
mod chain;
mod damage;
mod dump;
mod encryption;
mod known;
mod real_chains;
mod refusals;
mod schema;
mod transactions;

use std::{
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use serde_json::{Value, json};
use tailrace_e2e::{
    backups::{
        Database, Table, TableSpec,
        row::{Stored, bytes, int, nvarchar},
    },
    conformance::TargetFixture,
    project::{Outcome, Process, Project, binary, merge},
    sqlite::SqliteFile,
};

fn corpus(path: &str) -> Result<PathBuf> {
    Ok(Path::new(&std::env::var("TAILRACE_CORPUS")?).join("sqlserver").join(path))
}

fn corpus_json(path: &str) -> Result<Value> {
    Ok(serde_json::from_slice(&fs::read(corpus(path)?)?)?)
}

fn json_lines(text: &str) -> Result<Vec<Value>> {
    Ok(text.lines().map(serde_json::from_str).collect::<Result<_, _>>()?)
}

async fn dump(arguments: &[PathBuf]) -> Result<Outcome> {
    let mut command = tokio::process::Command::new(binary()?);
    command.args(["sqlserver-log", "dump"]).args(arguments);
    Process::spawn(command)?.wait().await
}

/// A task that reads the folder `backups`.
fn project(target: Value) -> Result<Project> {
    let source = json!({"sqlServerBackups": {"location": {"path": "backups"}, "pollInterval": "20ms"}});
    let project = Project::new(source, target)?;
    fs::create_dir(project.path().join("backups"))?;
    Ok(project)
}

fn pet(id: i32, name: &str) -> Vec<Stored> {
    vec![int(id), nvarchar(name)]
}

/// A database with the table `pets`, a folder for its backups, and its replica.
struct Scene {
    database: Database,
    pets: Table,
    project: Project,
    replica: SqliteFile,
    files: usize,
}

impl Scene {
    const PETS: &str = "SELECT * FROM pets ORDER BY 1, 2";

    fn new() -> Result<Self> {
        Self::with(TableSpec::new("pets", "id:int name:nvarchar").keyed().with_cdc())
    }

    fn with(spec: TableSpec) -> Result<Self> {
        let (mut database, replica) = (Database::new("shop"), SqliteFile::new()?);
        let pets = database.transact(|database, transaction| database.create_table(transaction, spec));
        Ok(Self { database, pets, project: project(replica.endpoint())?, replica, files: 0 })
    }

    fn add(&mut self, row: &[Stored]) -> tailrace_e2e::backups::Rid {
        self.database.transact(|database, transaction| database.insert(transaction, &self.pets, row))
    }

    fn path(&self, name: &str) -> PathBuf {
        self.project.path().join("backups").join(name)
    }

    /// Under a name that sorts before the earlier ones.
    fn put(&mut self, file: &[u8]) -> Result<PathBuf> {
        self.files += 1;
        let path = self.path(&format!("{}.bak", 9999 - self.files));
        fs::write(&path, file)?;
        Ok(path)
    }

    fn full(&mut self) -> Result<PathBuf> {
        let file = self.database.full_backup();
        self.put(&file)
    }

    fn log(&mut self) -> Result<PathBuf> {
        let file = self.database.log_backup();
        self.put(&file)
    }

    fn set(&mut self, settings: Value) {
        merge(&mut self.project.source["sqlServerBackups"], settings);
    }

    async fn run(&self) -> Result<Vec<String>> {
        self.project.catch_up().await?;
        self.replica.lines(Self::PETS)
    }

    /// Runs into a fault with this code and these words, and returns the rows by then.
    async fn fault(&self, code: &str, words: &[&str]) -> Result<Vec<String>> {
        let message = self.project.expect_fault(code).await?.stderr;
        words.iter().for_each(|word| assert!(message.contains(word), "{word:?} is not in {message}"));
        Ok(self.replica.lines(Self::PETS).unwrap_or_default())
    }

    fn reload(&mut self, table: &str) {
        self.project.edit_task(json!({"reloads": [{"id": format!("r{}", self.files), "tables": [table]}]}));
    }
}
