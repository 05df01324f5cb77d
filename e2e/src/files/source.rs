//! A folder into which a test drops load files and change files.

use std::{fs, path::Path};

use anyhow::Result;
use async_trait::async_trait;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::conformance::{Change, Row, SourceFixture, Table};

const ROWS_PER_LOAD_FILE: usize = 4200;

pub struct DropFolder {
    folder: TempDir,
    tables: Vec<Value>,
    change_files: usize,
}

impl DropFolder {
    pub fn new() -> Result<Self> {
        Ok(Self { folder: TempDir::new()?, tables: Vec::new(), change_files: 0 })
    }

    pub fn path(&self) -> &Path {
        self.folder.path()
    }

    /// Makes the file appear whole.
    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> Result<()> {
        let (draft, path) = (self.path().join(".draft"), self.path().join(name));
        path.parent().map_or(Ok(()), fs::create_dir_all)?;
        fs::write(&draft, content)?;
        Ok(fs::rename(draft, path)?)
    }

    pub fn append(&self, name: &str, content: impl AsRef<[u8]>) -> Result<()> {
        let mut file = fs::File::options().append(true).open(self.path().join(name))?;
        Ok(std::io::Write::write_all(&mut file, content.as_ref())?)
    }
}

/// The table as a file Endpoint declares it.
pub fn declare(table: &Table, load_files: &str) -> Value {
    let columns = table.columns.iter().map(|(name, kind)| match *kind {
        "decimal" => json!({"name": name, "type": kind, "precision": 38, "scale": 10}),
        _ => json!({"name": name, "type": kind}),
    });
    let key: Vec<_> = table.columns.iter().take(table.has_key.into()).map(|(name, _)| name).collect();
    json!({"name": table.name, "fullLoadFiles": load_files, "key": key, "columns": columns.collect::<Vec<_>>()})
}

fn line(row: &Row) -> String {
    let quoted =
        |cell: &Option<String>| cell.as_ref().map(|text| format!("\"{}\"", text.replace('"', "\"\"")));
    row.iter().map(|cell| quoted(cell).unwrap_or_default()).collect::<Vec<_>>().join(",") + "\n"
}

#[async_trait(?Send)]
impl SourceFixture for DropFolder {
    async fn create(&mut self, table: &Table, rows: &[Row]) -> Result<()> {
        for (index, rows) in rows.chunks(ROWS_PER_LOAD_FILE).enumerate() {
            self.write(&format!("{}/{index}.csv", table.name), rows.iter().map(line).collect::<String>())?;
        }
        self.tables.push(declare(table, &format!("{}/*.csv", table.name)));
        Ok(())
    }

    fn endpoint(&self) -> Value {
        let changes = json!({"files": "changes/*.csv", "headerColumns": {"operation": 1, "table": 2}, "pollInterval": "20ms"});
        json!({"file": {"location": {"path": self.path()}, "tables": self.tables, "changes": changes}})
    }

    async fn change(&mut self, changes: &[(&Table, Change)]) -> Result<()> {
        let records = changes.iter().map(|(table, change)| {
            let record = |operation, row| format!("{operation},{},{}", table.name, line(row));
            match change {
                Change::Insert(new) => record("INSERT", new),
                Change::Update { old, new } if table.has_key && old[0] == new[0] => record("UPDATE", new),
                Change::Update { old, new } => record("BEFOREIMAGE", old) + &record("UPDATE", new),
                Change::Delete(old) => record("DELETE", old),
            }
        });
        self.change_files += 1;
        self.write(&format!("changes/{}.csv", self.change_files), records.collect::<String>())
    }

    fn rows_for_parts(&self) -> usize {
        2 * ROWS_PER_LOAD_FILE + 1
    }

    /// Files cannot be read by key, the transactions that are made of them are small, and they wait for a load.
    fn unreachable_fail_points(&self) -> &[&str] {
        &["mend-before-commit", "piece-applied", "change-cached", "cache-applied"]
    }
}
