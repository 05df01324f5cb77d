//! A running SQL Server as source and target. `fault_NN` tests are reductions of faults met by other tools.
//!
//! Tests that begin with `SqlServer::start` run on a real server if one is named. The others need
//! faults or settings that only the simulator can bring about.

mod change_tables;
mod check;
mod connections;
mod log;
mod schema;
mod target;
mod truncation;
mod types;

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use tailrace_e2e::{
    conformance, eventually,
    postgres::{Database, LATEST, Postgres, PostgresFixture},
    project::{Process, Project, SECRET, merge},
    sqlserver::{SqlServer, SqlServerFixture, simulator::Fault},
};

conformance!(from_change_tables, (SqlServerFixture::source(json!({})).await?, PostgresFixture::start()?));
conformance!(prioritize_online, from_log("PrioritizeOnline").await?);
conformance!(prioritize_backup, from_log("PrioritizeBackup").await?);
conformance!(backup_only, from_log("BackupOnly").await?);
conformance!(online_only, from_log("OnlineOnly").await?);
conformance!(from_postgres, (PostgresFixture::start()?, SqlServerFixture::target().await?));

async fn from_log(mode: &str) -> Result<(SqlServerFixture, PostgresFixture)> {
    Ok((SqlServerFixture::source(log(json!({"mode": mode}))).await?, PostgresFixture::start()?))
}

const ONE_TABLE: &str = "CREATE TABLE t (id int PRIMARY KEY, n int); INSERT INTO t VALUES (1, 1), (2, 2)";

fn log(settings: Value) -> Value {
    json!({"transactionLog": settings})
}

fn both_methods() -> [Value; 2] {
    [json!({"changeTables": {}}), log(json!({}))]
}

/// A task from SQL Server to PostgreSQL.
struct Pair {
    project: Project,
    source: SqlServer,
    target: Database,
    _postgres: Postgres,
}

impl Pair {
    /// Nothing is enabled at the source.
    async fn bare(source: SqlServer, schema: &str) -> Result<Self> {
        let postgres = Postgres::start(LATEST)?;
        let target = postgres.database("postgres");
        source.execute(schema).await?;
        Ok(Self {
            project: Project::new(source.endpoint(), target.endpoint(SECRET))?,
            source,
            target,
            _postgres: postgres,
        })
    }

    /// Every table has a capture instance of its own name.
    async fn on(source: SqlServer, schema: &str, capture: Value) -> Result<Self> {
        source.make_source().await?;
        let mut pair = Self::bare(source, schema).await?;
        for table in pair.source.text("SELECT name FROM sys.tables WHERE is_ms_shipped = 0").await?.lines() {
            pair.source.enable_cdc(table, table).await?;
        }
        pair.edit_source(json!({"capture": capture}));
        Ok(pair)
    }

    /// With the tables loaded, and no worker running.
    async fn loaded(source: SqlServer, schema: &str, capture: Value) -> Result<Self> {
        let pair = Self::on(source, schema, capture).await?;
        pair.project.catch_up().await?;
        Ok(pair)
    }

    fn edit_source(&mut self, patch: Value) {
        merge(&mut self.project.source["sqlServer"], patch);
    }

    /// Fails unless both sides give the same answer. The query ends in a table's name and `ORDER BY`.
    async fn compare(&self, sql: &str) -> Result<()> {
        let (ours, theirs) = (self.source.text(sql).await?, self.target.text(sql).await?);
        ensure!(ours == theirs, "{sql}\nsource: {ours:.600}\ntarget: {theirs:.600}");
        Ok(())
    }

    async fn is_equal(&self) -> Result<()> {
        self.compare("SELECT * FROM dbo.t ORDER BY id").await
    }

    async fn until_equal(&self) -> Result<()> {
        eventually("equal tables", async || self.is_equal().await).await
    }

    /// Changes the source, runs the task until it has caught up, and compares the table `t`.
    async fn replicate(&self, sql: &str) -> Result<()> {
        self.source.execute(sql).await?;
        self.project.catch_up().await?;
        self.is_equal().await
    }

    async fn running(&self) -> Result<Process> {
        let worker = self.project.start()?;
        worker.logged("capturing changes").await?;
        self.until_equal().await.map(|()| worker)
    }

    async fn reload(&mut self) -> Result<()> {
        let id = format!("fix-{}", rand::random::<u32>());
        self.project.edit_task(json!({"reloads": [{"id": id, "tables": ["*"]}]})).catch_up().await.map(drop)
    }

    /// A run must end in this fault, with these words.
    async fn expect(&self, code: &str, words: &str) -> Result<String> {
        let log = self.project.expect_fault(code).await?.stderr;
        ensure!(log.contains(words), "expected {words:?} in:\n{log}");
        Ok(log)
    }
}
