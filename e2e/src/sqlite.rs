//! A SQLite database as a test's target.

use std::path::PathBuf;

use anyhow::Result;
use async_trait::async_trait;
use rusqlite::{Connection, types::ValueRef};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::conformance::{Row, Table, TargetFixture};

pub struct SqliteFile {
    folder: TempDir,
}

impl SqliteFile {
    pub fn new() -> Result<Self> {
        Ok(Self { folder: TempDir::new()? })
    }

    pub fn path(&self) -> PathBuf {
        self.folder.path().join("replica.db")
    }

    pub fn execute(&self, sql: &str) -> Result<()> {
        Ok(Connection::open(self.path())?.execute_batch(sql)?)
    }

    pub fn query(&self, sql: &str) -> Result<Vec<Row>> {
        anyhow::ensure!(self.path().exists(), "there is no database");
        let connection = Connection::open(self.path())?;
        let mut select = connection.prepare(sql)?;
        let columns = select.column_count();
        let rows =
            select.query_map([], |row| (0..columns).map(|column| row.get_ref(column).map(text)).collect())?;
        Ok(rows.collect::<Result<_, _>>()?)
    }

    /// Each row as its cells with `|` between them, and NULL as `∅`.
    pub fn lines(&self, sql: &str) -> Result<Vec<String>> {
        let line =
            |row: Row| row.iter().map(|cell| cell.as_deref().unwrap_or("∅")).collect::<Vec<_>>().join("|");
        Ok(self.query(sql)?.into_iter().map(line).collect())
    }

    pub async fn until(&self, sql: &str, expected: &[&str]) -> Result<()> {
        crate::eventually(sql, async || {
            let found = self.lines(sql)?;
            anyhow::ensure!(found == expected, "found {found:?}, not {expected:?}");
            Ok(())
        })
        .await
    }
}

fn text(value: ValueRef<'_>) -> Option<String> {
    Some(match value {
        ValueRef::Null => return None,
        ValueRef::Integer(integer) => integer.to_string(),
        ValueRef::Real(real) => format!("{real:?}"),
        ValueRef::Text(text) => String::from_utf8_lossy(text).into_owned(),
        ValueRef::Blob(bytes) => hex::encode(bytes),
    })
}

#[async_trait(?Send)]
impl TargetFixture for SqliteFile {
    fn endpoint(&self) -> Value {
        json!({"sqlite": {"location": {"path": self.folder.path()}, "file": "replica.db"}})
    }

    async fn rows(&self, table: &Table) -> Result<Vec<Row>> {
        let columns = table.columns.iter().map(|(name, kind)| match *kind {
            "bool" => format!("CASE {name} WHEN 1 THEN 'true' WHEN 0 THEN 'false' ELSE {name} END"),
            _ => name.clone(),
        });
        self.query(&format!("SELECT {} FROM {}", columns.collect::<Vec<_>>().join(", "), table.name))
    }
}
