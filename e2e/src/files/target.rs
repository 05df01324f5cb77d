//! Two readers of a file target: one that just lists the folder, and our own source.

use std::{
    collections::HashMap,
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail, ensure};
use async_trait::async_trait;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::{ObjectStore, declare};
use crate::{
    conformance::{Row, Table, TargetFixture},
    project::{Project, merge},
    sqlite::SqliteFile,
};

/// A load into a log starts again rather than mend.
const UNREACHABLE_FAIL_POINTS: &[&str] = &["mend-before-commit"];
const HEADER_COLUMNS: usize = 6;

/// CSV on a disk, read without any of the product's code.
pub struct OutputFolder {
    folder: TempDir,
    /// What a table's folder begins with.
    schema: &'static str,
}

impl OutputFolder {
    pub fn new(schema: &'static str) -> Result<Self> {
        Ok(Self { folder: TempDir::new()?, schema })
    }

    pub fn path(&self) -> &Path {
        self.folder.path()
    }

    /// The files within a folder, in order, but for those whose names begin with an underscore.
    pub fn files(&self, folder: impl AsRef<Path>) -> Result<Vec<PathBuf>> {
        let mut files = Vec::new();
        for entry in fs::read_dir(self.path().join(folder)).into_iter().flatten() {
            match entry? {
                hidden if hidden.file_name().as_encoded_bytes().starts_with(b"_") => {}
                folder if folder.file_type()?.is_dir() => files.extend(self.files(folder.path())?),
                file => files.push(file.path()),
            }
        }
        files.sort();
        Ok(files)
    }

    /// The records of all files within a folder, without their header rows.
    pub fn records(&self, folder: &str) -> Result<Vec<Row>> {
        let texts = self.files(folder)?.into_iter().map(fs::read_to_string).collect::<Result<Vec<_>, _>>()?;
        Ok(texts.iter().flat_map(|text| parse(text).into_iter().skip(1)).collect())
    }
}

fn parse(text: &str) -> Vec<Row> {
    let (mut rows, mut row, mut cell) = (Vec::new(), Row::new(), None::<String>);
    let pieces: Vec<_> = text.split('"').collect();
    for (index, piece) in pieces.iter().enumerate() {
        if index % 2 == 1 {
            cell.get_or_insert_default().push_str(piece);
        } else if piece.is_empty() && index > 0 && index + 1 < pieces.len() {
            cell.get_or_insert_default().push('"');
        }
        for part in piece.split_inclusive([',', '\n']).filter(|_| index % 2 == 0) {
            let bare = part.trim_end_matches([',', '\n']);
            row.push(cell.take().or((!bare.is_empty()).then(|| bare.to_owned())));
            rows.extend(part.ends_with('\n').then(|| std::mem::take(&mut row)));
        }
    }
    rows
}

/// Applies change records as a consumer would.
fn replay(table: &Table, loaded: Vec<Row>, changes: Vec<Row>) -> Result<Vec<Row>> {
    let identity = |row: &Row| row[..if table.has_key { 1 } else { row.len() }].to_vec();
    let mut rows = HashMap::<Row, Vec<Row>>::new();
    loaded.into_iter().for_each(|row| rows.entry(identity(&row)).or_default().push(row));
    let mut before = None;
    for mut header in changes {
        let row = header.split_off(HEADER_COLUMNS);
        ensure!(header[HEADER_COLUMNS - 1].is_none(), "this reader does not merge unchanged values");
        let operation = header[0].as_deref().unwrap_or_default();
        if matches!(operation, "UPDATE" | "DELETE") {
            let old = before.take().unwrap_or_else(|| identity(&row));
            rows.get_mut(&old).and_then(Vec::pop).with_context(|| format!("{header:?} finds no row"))?;
        }
        match operation {
            "INSERT" | "UPDATE" => rows.entry(identity(&row)).or_default().push(row),
            "BEFOREIMAGE" => before = Some(identity(&row)),
            "TRUNCATE" => rows.clear(),
            "DELETE" => {}
            other => bail!("unknown operation {other}"),
        }
    }
    Ok(rows.into_values().flatten().collect())
}

#[async_trait(?Send)]
impl TargetFixture for OutputFolder {
    fn endpoint(&self) -> Value {
        json!({"file": {"location": {"path": self.path()}, "roll": {"size": "2Mi", "age": "50ms"}}})
    }

    async fn rows(&self, table: &Table) -> Result<Vec<Row>> {
        let records = |kind| self.records(&format!("{}{}/{kind}", self.schema, table.name));
        replay(table, records("load")?, records("changes")?)
    }

    fn unreachable_fail_points(&self) -> &[&str] {
        UNREACHABLE_FAIL_POINTS
    }
}

/// How a source finds the header columns of a target's change files.
pub fn header_columns() -> Value {
    json!({"operation": "_operation", "table": "_table", "timestamp": "_commit_time", "user": "_user", "unchanged": "_unchanged"})
}

/// Any format in any location, read by a task of its own into a new SQLite database.
pub struct ReadBack {
    file: Value,
    _folder: TempDir,
    _store: Option<ObjectStore>,
}

impl ReadBack {
    /// `file` has the Endpoint's settings, but for the location, which is a store's or a new folder.
    pub fn new(store: Option<ObjectStore>, mut file: Value) -> Result<Self> {
        let folder = TempDir::new()?;
        let location =
            store.as_ref().map_or_else(|| json!({"path": folder.path()}), |store| store.location.clone());
        merge(&mut file, json!({"location": location, "roll": {"age": "50ms"}}));
        Ok(Self { file, _folder: folder, _store: store })
    }
}

#[async_trait(?Send)]
impl TargetFixture for ReadBack {
    fn endpoint(&self) -> Value {
        json!({"file": self.file})
    }

    async fn rows(&self, table: &Table) -> Result<Vec<Row>> {
        let (copy, mut source) = (SqliteFile::new()?, self.endpoint());
        let changes =
            json!({"files": format!("{}/changes/**/[0-9]*", table.name), "headerColumns": header_columns()});
        let declared = declare(table, &format!("{}/load/[0-9]*", table.name));
        merge(&mut source, json!({"file": {"tables": [declared], "changes": changes}}));
        Project::new(source, copy.endpoint())?.catch_up().await?;
        copy.rows(table).await
    }

    fn unreachable_fail_points(&self) -> &[&str] {
        UNREACHABLE_FAIL_POINTS
    }
}
