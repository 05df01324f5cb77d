//! PostgreSQL as source and target. `fault_NN` tests are reductions of faults met by other tools.

mod apply;
mod connections;
mod load;
mod other_systems;
mod refusals;
mod rules;
mod schema;
mod settings;
mod slot;
mod types;

use anyhow::{Result, ensure};
use serde_json::json;
use tailrace_e2e::{
    conformance,
    postgres::{Builder, Database, LATEST, Postgres, PostgresFixture},
    project::{Process, Project, SECRET},
};

conformance!(to_postgres, (PostgresFixture::start()?, PostgresFixture::start()?));

const ONE_TABLE: &str = "CREATE TABLE t (id int PRIMARY KEY, n int); INSERT INTO t VALUES (1, 1), (2, 2);";

/// Nearly empty pages make it load in five parts, with few rows.
const LARGE_TABLE: &str = "CREATE TABLE t (id int PRIMARY KEY, n int, pad text) WITH (fillfactor = 10);
    INSERT INTO t SELECT i, i, repeat('x', 500) FROM generate_series(1, 17000) i;";

enum Side {
    Source,
    Target,
}

/// A task between two databases.
struct Pair {
    project: Project,
    source: Database,
    target: Database,
    /// The source's first. The target shares it unless a test needs them apart.
    servers: Vec<Postgres>,
}

impl Pair {
    async fn new(schema: &str) -> Result<Self> {
        Self::on(vec![Postgres::builder(LATEST)], schema).await
    }

    async fn apart(schema: &str) -> Result<Self> {
        Self::on(vec![Postgres::builder(LATEST), Postgres::builder(LATEST)], schema).await
    }

    async fn on(servers: Vec<Builder>, schema: &str) -> Result<Self> {
        let servers = servers.into_iter().map(Builder::start).collect::<Result<Vec<_>>>()?;
        let source = servers[0].create_database("source").await?;
        let target = servers[servers.len() - 1].create_database("target").await?;
        source.execute(schema).await?;
        Ok(Self {
            project: Project::new(source.endpoint(SECRET), target.endpoint(SECRET))?,
            source,
            target,
            servers,
        })
    }

    /// With the tables loaded, and no worker running.
    async fn loaded(schema: &str) -> Result<Self> {
        let pair = Self::new(schema).await?;
        pair.sync().await?;
        Ok(pair)
    }

    /// Catches up, and compares every value.
    async fn sync(&self) -> Result<()> {
        self.project.catch_up().await?;
        self.source.compare(&self.target).await
    }

    /// Commits each statement while no worker runs, so that they arrive as one backlog, and syncs.
    async fn replicate(&self, statements: &[&str]) -> Result<()> {
        self.source.execute_each(statements).await?;
        self.sync().await
    }

    /// A worker that has caught up.
    async fn running(&self) -> Result<Process> {
        let worker = self.project.start()?;
        worker.logged("capturing changes").await?;
        self.settle().await?;
        Ok(worker)
    }

    async fn settle(&self) -> Result<()> {
        self.source.until_equal(&self.target).await
    }

    /// Commits each statement under a running worker, and awaits equal tables after each.
    async fn follow(&self, statements: &[&str]) -> Result<()> {
        for statement in statements {
            self.source.execute(statement).await?;
            self.settle().await?;
        }
        Ok(())
    }

    async fn reload(&mut self, id: &str) -> Result<()> {
        self.project.edit_task(json!({"reloads": [{"id": id, "tables": ["*"]}]}));
        self.sync().await
    }

    /// The run must fail with this code, and say these words.
    async fn expect(&self, code: &str, words: &str) -> Result<String> {
        let said = self.project.expect_fault(code).await?.stderr;
        ensure!(said.contains(words), "expected {words:?} in:\n{said}");
        Ok(said)
    }

    /// Has the Endpoint on one side log in as a new role with no rights but these.
    async fn log_in_as(&mut self, role: &str, side: Side, grants: &str) -> Result<()> {
        let (database, endpoint) = match side {
            Side::Source => (&self.source, &mut self.project.source),
            Side::Target => (&self.target, &mut self.project.target),
        };
        endpoint["postgres"]["username"] = json!(role);
        let password = tailrace_e2e::postgres::PASSWORD;
        database.execute(&format!("CREATE ROLE {role} LOGIN PASSWORD '{password}'; {grants}")).await
    }
}

fn sample(path: &str) -> Result<std::path::PathBuf> {
    let corpus = anyhow::Context::context(std::env::var("TAILRACE_CORPUS"), "TAILRACE_CORPUS is unset")?;
    Ok(std::path::Path::new(&corpus).join("samples/databases").join(path))
}
