//! A full load of one table, with its primary key.

use std::process::Stdio;

use anyhow::Context;

use super::*;
use crate::report::Goal;

pub const HAS_KEY: &str = "SELECT EXISTS (SELECT FROM pg_constraint WHERE contype = 'p' AND connamespace::regnamespace::text IN ('public', 'dbo'))";

pub async fn run(options: &Options) -> Result<Vec<Comparison>> {
    let mut results = Vec::new();
    for (case, data, table, key) in
        [("load-accounts", Data::Pgbench, "pgbench_accounts", "aid"), ("load-wide", Data::Wide, "wide", "id")]
    {
        if !options.selects(case) {
            continue;
        }
        let (rig, mut result) =
            (Rig::start(data).await?, Comparison::new(case, "binary COPY pipe", Goal::Time(1.15)));
        rig.source.execute("DROP TABLE IF EXISTS pgbench_history, pgbench_tellers, pgbench_branches").await?;
        for _ in 0..options.runs {
            let theirs = copy_pipe(&rig, table, key).await?;
            rig.fresh_target("template0").await?;
            result.record(theirs, rig.time_worker(HAS_KEY).await?);
            rig.project.command(&["release"]).await?.expect_code(0)?;
        }
        results.push(result);
    }
    Ok(results)
}

pub fn pipe(mut from: Command, mut to: Command) -> Result<()> {
    let mut writer = from.stdout(Stdio::piped()).spawn()?;
    succeed(to.stdin(writer.stdout.take().context("no output")?))?;
    ensure!(writer.wait()?.success(), "{from:?} failed");
    Ok(())
}

pub async fn copy_pipe(rig: &Rig, table: &str, key: &str) -> Result<Duration> {
    rig.fresh_target("template0").await?;
    let mut dump = rig.source.program("pg_dump");
    dump.arg("--section=pre-data");
    pipe(dump, rig.target.program("psql"))?;
    let copy = |database: &Database, direction: &str| {
        let mut psql = database.program("psql");
        psql.args(["-Xqc", &format!("COPY {table} {direction} BINARY")]);
        psql
    };
    let load = async || {
        pipe(copy(&rig.source, "TO STDOUT"), copy(&rig.target, "FROM STDIN"))?;
        rig.target.execute(&format!("ALTER TABLE {table} ADD PRIMARY KEY ({key})")).await
    };
    let (time, ()) = rig.time(load, HAS_KEY).await?;
    rig.verify().await.map(|()| time)
}
