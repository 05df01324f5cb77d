//! The file connector in both roles.

mod changes;
mod commands;
mod formats;
mod loads;
mod rules;
mod stores;
mod target;

use anyhow::{Context, Result};
use serde_json::{Value, json};
use tailrace_e2e::{
    conformance,
    conformance::TargetFixture,
    files::{DropFolder, ObjectStore, OutputFolder, ReadBack},
    postgres::PostgresFixture,
    project::{Project, merge},
    sqlite::SqliteFile,
};

conformance!(to_sqlite, (DropFolder::new()?, SqliteFile::new()?));
conformance!(to_postgres, (DropFolder::new()?, PostgresFixture::start()?));
conformance!(postgres_to_csv, (PostgresFixture::start()?, OutputFolder::new("public.")?));
conformance!(
    to_parquet_in_s3,
    (
        DropFolder::new()?,
        ReadBack::new(Some(ObjectStore::minio().await?), json!({"format": {"parquet": {}}}))?
    )
);
conformance!(
    to_json_lines_in_azure,
    (
        DropFolder::new()?,
        ReadBack::new(
            Some(ObjectStore::azurite().await?),
            json!({"format": {"jsonLines": {}}, "compression": "Zstd", "partitionBy": "Hour"})
        )?
    )
);

const PETS: &str = "SELECT * FROM pets ORDER BY 1";

/// Columns from a list such as `id:int64 name:string`.
fn columns(list: &str) -> Value {
    list.split(' ')
        .filter_map(|column| column.split_once(':'))
        .map(|(name, kind)| json!({"name": name, "type": kind}))
        .collect()
}

/// A keyed table, whose first column is `id`.
fn table(name: &str, list: &str, load_files: Option<&str>) -> Value {
    json!({"name": name, "key": ["id"], "columns": columns(list), "fullLoadFiles": load_files})
}

/// A task from a folder to SQLite.
struct Scene {
    drop: DropFolder,
    copy: SqliteFile,
    project: Project,
}

impl Scene {
    /// `file` has the source's settings, but for its location.
    fn new(mut file: Value) -> Result<Self> {
        let (drop, copy) = (DropFolder::new()?, SqliteFile::new()?);
        file["location"] = json!({"path": drop.path()});
        Ok(Self { project: Project::new(json!({"file": file}), copy.endpoint())?, drop, copy })
    }

    /// The table `pets`, with an id and a name, loaded from `pets*.csv` and changed by `changes/*`.
    fn pets(load: &str) -> Result<Self> {
        let changes =
            json!({"files": "changes/*", "headerColumns": {"operation": 1}, "pollInterval": "20ms"});
        let scene = Self::new(
            json!({"tables": [table("pets", "id:int64 name:string", Some("pets*.csv"))], "changes": changes}),
        )?;
        scene.drop.write("pets.csv", load)?;
        Ok(scene)
    }

    fn set(&mut self, settings: Value) -> &mut Self {
        merge(&mut self.project.source["file"], settings);
        self
    }

    /// Catches up, and returns the rows of `pets`.
    async fn run(&self) -> Result<Vec<String>> {
        self.project.catch_up().await?;
        self.copy.lines(PETS)
    }

    /// Runs into a fault, whose message must have all these words.
    async fn fault(&self, code: &str, words: &[&str]) -> Result<String> {
        let message = self.project.expect_fault(code).await?.stderr;
        anyhow::ensure!(words.iter().all(|word| message.contains(word)), "expected {words:?} in:\n{message}");
        Ok(message)
    }

    fn reload(&mut self, id: &str) -> &mut Self {
        self.project.edit_task(json!({"reloads": [{"id": id, "tables": ["*"]}]}));
        self
    }
}
