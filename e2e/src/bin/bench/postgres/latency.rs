//! How soon a reader of the target sees a row, at 500 transactions a second.

use std::{io::Write, process::Stdio};

use super::*;
use crate::report::Goal;

const CASE: &str = "latency-p99";
const TRANSACTIONS: usize = 5000;
/// A row carries the moment of its insert, so the source's own commit is part of its delay.
const TABLE: &str =
    "CREATE TABLE rows (id bigserial PRIMARY KEY, at timestamptz DEFAULT clock_timestamp(), pad text)";
const INSERT: &str = "INSERT INTO rows (pad) VALUES (repeat('x', 100))";

pub async fn run(options: &Options) -> Result<Option<Comparison>> {
    if !options.selects(CASE) {
        return Ok(None);
    }
    let rig = Rig::start(Data::Script(TABLE)).await?;
    let mut result = Comparison::new(CASE, "subscription", Goal::Under(Duration::from_millis(10)));
    rig.source.execute("CREATE PUBLICATION peer FOR TABLE rows").await?;
    for _ in 0..options.runs {
        rig.source.execute("TRUNCATE rows").await?;
        rig.fresh_target("template0").await?;
        rig.target.execute(TABLE).await?;
        rig.subscribe("peer", "").await?;
        let theirs = p99(&rig).await?;
        rig.unsubscribe().await?;
        rig.fresh_target("template0").await?;
        let worker = rig.project.start()?;
        let ours = p99(&rig).await?;
        result.record(theirs, (ours, rig.finish(worker).await?));
        rig.project.command(&["release"]).await?.expect_code(0)?;
    }
    Ok(Some(result))
}

async fn p99(rig: &Rig) -> Result<Duration> {
    // The first may arrive by a load, but the second shows that changes flow.
    for _ in 0..2 {
        rig.source.execute(INSERT).await?;
        rig.source.until_equal(&rig.target).await?;
    }
    let reader = rig.target.connect().await?;
    let newer =
        "SELECT id, extract(epoch FROM clock_timestamp() - at)::float8 FROM rows WHERE id > $1 ORDER BY id";
    let newer = reader.prepare(newer).await?;
    let mut last: i64 = reader.query_one("SELECT max(id) FROM rows", &[]).await?.get(0);
    let mut script = tempfile::NamedTempFile::new()?;
    writeln!(script, "{INSERT}")?;
    let mut pgbench = rig.source.program("pgbench");
    pgbench
        .args(["-n", "-M", "prepared", "-R", "500", "-t", &TRANSACTIONS.to_string(), "-f"])
        .arg(script.path());
    let (mut writer, began, mut delays) =
        (pgbench.stdout(Stdio::null()).spawn()?, Instant::now(), Vec::new());
    while delays.len() < TRANSACTIONS && began.elapsed() < RUN_TIME_MAX {
        for row in reader.query(&newer, &[&last]).await? {
            last = row.get(0);
            delays.push(Duration::from_secs_f64(row.get(1)));
        }
        std::thread::sleep(Duration::from_micros(100));
    }
    ensure!(writer.wait()?.success() && delays.len() == TRANSACTIONS, "only {} rows arrived", delays.len());
    delays.sort();
    Ok(delays[TRANSACTIONS * 99 / 100])
}
