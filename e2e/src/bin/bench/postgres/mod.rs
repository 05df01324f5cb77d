//! PostgreSQL to PostgreSQL, beside a COPY pipe and the built-in subscription.

mod backlog;
mod backups;
mod files;
mod latency;
mod load;
mod rules;
mod tables;

use std::{
    process::Command,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use tailrace_e2e::{
    peak_memory_bytes,
    postgres::{Database, LATEST, PASSWORD, Postgres, USER},
    project::{Process, Project, SECRET},
};

use crate::{Options, report::Comparison};

/// In place of the test servers' settings, which trade durability for speed.
const SETTINGS: [(&str, &str); 10] = [
    // For pg_dump, which locks every table at once.
    ("max_locks_per_transaction", "512"),
    ("fsync", "on"),
    ("wal_writer_delay", "200ms"),
    ("shared_buffers", "2GB"),
    ("maintenance_work_mem", "512MB"),
    ("work_mem", "64MB"),
    ("max_wal_size", "16GB"),
    ("checkpoint_timeout", "1h"),
    ("autovacuum", "off"),
    ("timezone", "UTC"),
];

const RUN_TIME_MAX: Duration = Duration::from_secs(300);

pub async fn run(options: &Options) -> Result<Vec<Comparison>> {
    let mut results = load::run(options).await?;
    results.extend(tables::run(options).await?);
    results.extend(backlog::run(options).await?);
    results.extend(latency::run(options).await?);
    results.extend(files::run(options).await?);
    results.extend(rules::run(options).await?);
    results.extend(backups::run(options).await?);
    Ok(results)
}

#[derive(Clone, Copy)]
enum Data {
    Pgbench,
    Wide,
    /// This script's.
    Script(&'static str),
}

/// Two servers of its own for each data set.
struct Rig {
    source: Database,
    /// Made afresh for each run.
    target: Database,
    /// Another database of the target's server.
    control: Database,
    project: Project,
    /// How often the target is asked whether the work is done.
    poll_interval: Duration,
    _servers: [Postgres; 2],
}

fn succeed(command: &mut Command) -> Result<()> {
    let output = command.output()?;
    ensure!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    Ok(())
}

impl Rig {
    async fn start(data: Data) -> Result<Self> {
        let start = || {
            SETTINGS
                .iter()
                .fold(Postgres::builder(LATEST), |it, (name, value)| it.setting(name, value))
                .start()
        };
        let servers = [start()?, start()?];
        let (source, target) =
            (servers[0].create_database("source").await?, servers[1].create_database("target").await?);
        // Stored again, with the server's usual cost of a login.
        for database in [&source, &target] {
            database.execute(&format!("ALTER ROLE {USER} PASSWORD '{PASSWORD}'")).await?;
        }
        match data {
            Data::Pgbench => succeed(source.program("pgbench").args(["-q", "-i", "-s", "20"]))?,
            Data::Wide => source.execute(include_str!("wide.sql")).await?,
            Data::Script(script) => source.execute(script).await?,
        }
        source.execute("VACUUM (FREEZE, ANALYZE)").await?;
        let project = Project::new(source.endpoint(SECRET), target.endpoint(SECRET))?;
        Ok(Self {
            source,
            target,
            control: servers[1].database("postgres"),
            project,
            poll_interval: Duration::from_millis(10),
            _servers: servers,
        })
    }

    async fn fresh_target(&self, template: &str) -> Result<()> {
        let create = format!("CREATE DATABASE target TEMPLATE {template} STRATEGY FILE_COPY");
        self.control.execute_each(&["DROP DATABASE target (FORCE)", &create]).await
    }

    /// From `begin` until the target answers true. Also returns what `begin` gave.
    async fn time<T>(&self, begin: impl AsyncFnOnce() -> Result<T>, is_done: &str) -> Result<(Duration, T)> {
        self.control.execute("CHECKPOINT").await?;
        let reader = self.target.connect().await?;
        let (question, began) = (reader.prepare(is_done).await?, Instant::now());
        let running = begin().await?;
        while !reader.query_one(&question, &[]).await?.get::<_, bool>(0) {
            ensure!(began.elapsed() < RUN_TIME_MAX, "timed out waiting for {is_done}");
            tokio::time::sleep(self.poll_interval).await;
        }
        Ok((began.elapsed(), running))
    }

    /// The time includes the worker's start. Returns it with the worker's peak memory.
    async fn time_worker(&self, is_done: &str) -> Result<(Duration, u64)> {
        let (time, worker) = self.time(async || self.project.start(), is_done).await?;
        Ok((time, self.finish(worker).await?))
    }

    async fn finish(&self, worker: Process) -> Result<u64> {
        let peak = peak_memory_bytes(worker.id()?)?;
        worker.stop().await?;
        self.verify().await.map(|()| peak)
    }

    /// Hashes rows in their stored form, which is several times quicker than comparing texts.
    async fn verify(&self) -> Result<()> {
        for tables in self.source.tables().await?.chunks(200) {
            let digest =
                |table| format!("(SELECT (count(*), sum(hash_record_extended(t, 0)))::text FROM {table} t)");
            let digest = format!("SELECT {}", tables.iter().map(digest).collect::<Vec<_>>().join(", "));
            let (ours, theirs) = tokio::try_join!(self.source.text(&digest), self.target.text(&digest))?;
            ensure!(ours == theirs, "one of {tables:?} differs");
        }
        Ok(())
    }

    /// In binary, and with its default of asynchronous commits.
    async fn subscribe(&self, publication: &str, options: &str) -> Result<()> {
        let url = self.source.url();
        let options = format!("binary, copy_data = false, streaming = off{options}");
        self.target
            .execute(&format!(
                "CREATE SUBSCRIPTION peer CONNECTION '{url}' PUBLICATION {publication} WITH ({options})"
            ))
            .await
    }

    async fn unsubscribe(&self) -> Result<()> {
        self.target.execute("DROP SUBSCRIPTION peer").await?;
        self.verify().await
    }
}
