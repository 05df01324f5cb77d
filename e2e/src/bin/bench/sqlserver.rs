//! Reading SQL Server's protocol. The server is the simulator, which sends its replies from memory once
//! each has been asked for, so that the clients are measured and not it.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde_json::json;
use tailrace_e2e::{
    conformance::TargetFixture,
    cpu_time,
    files::{OutputFolder, duckdb},
    peak_memory_bytes,
    postgres::{LATEST, Postgres},
    project::{Process, Project, SECRET, merge},
    sqlserver::{SqlServer, outsiders::pymssql},
};

use crate::{
    Options,
    report::{Comparison, Goal},
};

const TABLE: &str = "CREATE TABLE t (id int PRIMARY KEY, n bigint, price decimal(12,2), name nvarchar(40), at datetime2(3), g uniqueidentifier)";
const DIGEST: &str = "SELECT COUNT(*), SUM(n), MAX(price), MAX(name)";

fn insert(from: usize, count: usize) -> String {
    format!(
        "INSERT INTO t SELECT value, value * 7, value * 0.01, N'customer number ' + CAST(value AS nvarchar(9)),
            '2027-01-04 12:34:56.789', '00112233-4455-6677-8899-aabbccddeeff' FROM GENERATE_SERIES({from}, {});",
        from + count - 1
    )
}

async fn source() -> Result<SqlServer> {
    let source = SqlServer::simulated()?;
    source.make_source().await?;
    source.execute(TABLE).await.map(|()| source)
}

/// Only the time that it spends on the query.
fn peer(source: &SqlServer, sql: &str, rows_min: usize) -> Result<Duration> {
    let answer = pymssql(source, &[sql, "--time"])?;
    let (count, seconds) = answer.split_once(' ').context("pymssql gave no time")?;
    ensure!(count.parse::<usize>()? >= rows_min, "pymssql read only {count} rows");
    Ok(Duration::from_secs_f64(seconds.parse()?))
}

/// Looks often, and for as long as the simulator may take to make its first replies.
async fn until(worker: &mut Process, mut is_done: impl AsyncFnMut(&Process) -> bool) -> Result<()> {
    while !is_done(worker).await {
        ensure!(!worker.has_ended()?, "the worker has ended");
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
    Ok(())
}

pub async fn run(options: &Options) -> Result<Vec<Comparison>> {
    let mut results = Vec::new();
    if options.selects("sqlserver-load") {
        results.push(load(options).await?);
    }
    if options.selects("sqlserver-change-tables") || options.selects("sqlserver-log") {
        results.extend(changes(options).await?);
    }
    Ok(results)
}

async fn load(options: &Options) -> Result<Comparison> {
    let (source, mut result) =
        (source().await?, Comparison::new("sqlserver-load", "pymssql", Goal::Speed(2.0)));
    source.execute(&insert(1, 1_000_000)).await?;
    source.enable_cdc("t", "t").await?;
    let expected = source.text(&format!("{DIGEST} FROM t")).await?;
    source.simulator()?.configure(|settings| settings.is_benchmark = true);
    for run in 0..=options.runs {
        let (theirs, output) = (peer(&source, "SELECT * FROM t", 1_000_000)?, OutputFolder::new("dbo.")?);
        let project = Project::new(source.endpoint(), output.endpoint())?;
        let (began, mut worker) = (Instant::now(), project.start()?);
        until(&mut worker, async |worker| worker.log().contains("loaded table=")).await?;
        let ours = (began.elapsed(), peak_memory_bytes(worker.id()?)?);
        worker.stop().await?;
        let rows = "read_csv('**/load/*.csv', types = {'price': 'decimal(12,2)'})";
        ensure!(duckdb(output.path(), &format!("{DIGEST} FROM {rows}"))? == [&*expected], "the files differ");
        if run > 0 {
            result.record(theirs, ours);
        }
    }
    Ok(result)
}

/// The time is the worker's CPU, from the wire to the target's statements.
async fn changes(options: &Options) -> Result<Vec<Comparison>> {
    let (source, postgres, mut results) = (source().await?, Postgres::start(LATEST)?, Vec::new());
    source.enable_cdc("t", "t").await?;
    let start = source.text("SELECT log_end_lsn FROM sys.dm_db_log_stats(DB_ID())").await?;
    let transaction = |from: usize| {
        let update = format!("UPDATE t SET n = n + 1 WHERE id >= {from} AND id < {}", from + 30);
        format!(
            "BEGIN TRANSACTION; {} {update}; DELETE FROM t WHERE id >= {from} AND id < {}; COMMIT TRANSACTION;",
            insert(from, 60),
            from + 10
        )
    };
    source.execute(&(0..10_000).map(|number| transaction(1 + 60 * number)).collect::<String>()).await?;
    source.until("SELECT log_reuse_wait_desc FROM sys.databases", "NOTHING").await?;
    let expected = source.text(&format!("{DIGEST} FROM t")).await?;
    source.simulator()?.configure(|settings| settings.is_benchmark = true);
    let cases = [
        ("sqlserver-change-tables", json!({}), "SELECT * FROM cdc.t_CT"),
        (
            "sqlserver-log",
            json!({"transactionLog": {}}),
            "SELECT [Current LSN], [Log Record] FROM sys.fn_dblog(NULL, NULL)",
        ),
    ];
    for (name, capture, rows) in cases.into_iter().filter(|(name, ..)| options.selects(name)) {
        let mut result = Comparison::new(name, "pymssql", Goal::Under(Duration::from_secs(2)));
        for run in 0..options.runs {
            let target = postgres.create_database(&format!("{}_{run}", name.replace('-', "_"))).await?;
            let mut project = Project::new(source.endpoint(), target.endpoint(SECRET))?;
            merge(&mut project.source["sqlServer"], json!({"capture": capture}));
            project.edit_task(
                json!({"fullLoad": {"enabled": false}, "changes": {"startFrom": {"position": start}}}),
            );
            let mut worker = project.start()?;
            until(&mut worker, async |_| {
                target.text("SELECT 1 FROM dbo.t WHERE id = 600000").await.is_ok_and(|row| row == "1")
            })
            .await?;
            let ours = (cpu_time(worker.id()?)?, peak_memory_bytes(worker.id()?)?);
            worker.stop().await?;
            ensure!(target.text(&format!("{DIGEST} FROM dbo.t")).await? == expected, "the target differs");
            if run == 0 {
                peer(&source, rows, 1_000_000)?;
            }
            result.record(peer(&source, rows, 1_000_000)?, ours);
        }
        results.push(result);
    }
    Ok(results)
}
