//! The wide table from files and into files.

use std::{fs::File, io};

use serde_json::{Value, json};
use tailrace_e2e::files::{duckdb, header_columns};
use tempfile::TempDir;

use super::{
    backlog::{IS_DONE, pile_up, rewind},
    load::HAS_KEY,
    *,
};
use crate::report::Goal;

/// The table that a task creates for [`wide`].
const TABLE: &str = "CREATE TABLE wide (
    id bigint NOT NULL, customer_id int, qty smallint, amount numeric(12,2), score float8, active boolean,
    created_at timestamptz, due date, ref uuid, name varchar(64), note text, attrs json)";
const DIGEST: &str = "SELECT count(*), sum(hash_record_extended(
    (id, customer_id, qty, amount, score, active, created_at, due, ref, name, note, attrs::text), 0)) FROM wide";
const DUCKDB_TABLE: &str = "CREATE TABLE wide (
    id bigint, customer_id int, qty smallint, amount decimal(12,2), score double, active boolean,
    created_at timestamptz, due date, ref uuid, name text, note text, attrs json); COPY wide FROM 'wide.csv' (HEADER false)";

pub async fn run(options: &Options) -> Result<Vec<Comparison>> {
    let mut results = Vec::new();
    if ["csv-load", "csv-tenfold", "parquet"].iter().any(|case| options.selects(case)) {
        let (rig, folder) = (Rig::start(Data::Wide).await?, TempDir::new()?);
        succeed(psql(&rig.source, r"\copy wide TO wide.csv CSV").current_dir(&folder))?;
        for (case, copies, goal) in [("csv-load", 1, Goal::Speed(1.5)), ("csv-tenfold", 10, Goal::Memory)] {
            if options.selects(case) {
                results.push(
                    load_csv(&rig, &folder, copies, Comparison::new(case, r"psql \copy", goal), options.runs)
                        .await?,
                );
            }
        }
        if options.selects("parquet") {
            results.push(write_parquet(&rig, &folder, options.runs).await?);
        }
    }
    if options.selects("change-files") {
        results.push(apply_change_files(options.runs).await?);
    }
    Ok(results)
}

fn psql(database: &Database, command: &str) -> Command {
    let mut psql = database.program("psql");
    psql.args(["-Xqc", command]);
    psql
}

fn wide(load_files: &str, key: &[&str]) -> Value {
    let columns = json!([
        {"name": "id", "type": "int64", "nullable": false}, {"name": "customer_id", "type": "int32"},
        {"name": "qty", "type": "int16"}, {"name": "amount", "type": "decimal", "precision": 12, "scale": 2},
        {"name": "score", "type": "float64"}, {"name": "active", "type": "bool"},
        {"name": "created_at", "type": "timestamptz"}, {"name": "due", "type": "date"}, {"name": "ref", "type": "uuid"},
        {"name": "name", "type": "string", "length": 64}, {"name": "note", "type": "string"}, {"name": "attrs", "type": "json"},
    ]);
    json!({"schema": "public", "name": "wide", "fullLoadFiles": load_files, "key": key, "columns": columns})
}

/// Stops the worker, and returns its peak memory.
async fn stop(worker: Process) -> Result<u64> {
    let peak = peak_memory_bytes(worker.id()?)?;
    worker.stop().await.map(|_| peak)
}

/// With several copies of the rows in one file, the table has no key.
async fn load_csv(
    rig: &Rig,
    folder: &TempDir,
    copies: usize,
    mut result: Comparison,
    runs: u8,
) -> Result<Comparison> {
    let mut file = File::create(folder.path().join("load.csv"))?;
    (0..copies)
        .try_for_each(|_| io::copy(&mut File::open(folder.path().join("wide.csv"))?, &mut file).map(drop))?;
    file.sync_all()?;
    let (key, build_key, is_done) = match copies {
        1 => (&["id"][..], "ALTER TABLE wide ADD PRIMARY KEY (id)", HAS_KEY),
        _ => (&[][..], "", "SELECT EXISTS (SELECT FROM pg_class WHERE relname = 'wide')"),
    };
    let source = json!({"file": {"location": {"path": folder.path()}, "tables": [wide("load.csv", key)]}});
    let project = Project::new(source, rig.target.endpoint(SECRET))?;
    let expected =
        rig.source.text(&format!("SELECT count * {copies}, sum * {copies} FROM ({DIGEST})")).await?;
    for _ in 0..runs {
        rig.fresh_target("template0").await?;
        rig.target.execute(TABLE).await?;
        let copy = async || {
            succeed(psql(&rig.target, r"\copy wide FROM load.csv CSV").current_dir(folder))?;
            rig.target.execute(build_key).await
        };
        let (theirs, ()) = rig.time(copy, is_done).await?;
        ensure!(rig.target.text(DIGEST).await? == expected, "the peer's rows differ");
        rig.fresh_target("template0").await?;
        let (ours, worker) = rig.time(async || project.start(), is_done).await?;
        result.record(theirs, (ours, stop(worker).await?));
        ensure!(rig.target.text(DIGEST).await? == expected, "the rows differ");
    }
    Ok(result)
}

async fn write_parquet(rig: &Rig, folder: &TempDir, runs: u8) -> Result<Comparison> {
    let mut result = Comparison::new("parquet", "binary COPY, plus DuckDB's write", Goal::Time(1.5));
    for _ in 0..runs {
        let began = Instant::now();
        succeed(&mut psql(&rig.source, r"\copy wide TO /dev/null BINARY"))?;
        let theirs = began.elapsed() + duckdb_write_time(folder)?;

        let output = TempDir::new()?;
        let target = json!({"file": {"location": {"path": output.path()}, "format": {"parquet": {}}}});
        let project = Project::new(rig.source.endpoint(SECRET), target)?;
        let (began, worker) = (Instant::now(), project.start()?);
        while !worker.log().contains(" loaded ") {
            ensure!(began.elapsed() < RUN_TIME_MAX, "the load did not end");
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
        result.record(theirs, (began.elapsed(), stop(worker).await?));
        project.command(&["release"]).await?.expect_code(0)?;
        let digest =
            |files: String| duckdb(folder.path(), &format!("SELECT count(*), sum(hash(t)) FROM '{files}' t"));
        let ours = digest(format!("{}/public.wide/load/*.parquet", output.path().display()))?;
        ensure!(ours == digest("peer.parquet".to_owned())?, "the rows differ");
    }
    Ok(result)
}

/// Only the write counts: DuckDB has the rows in memory by then.
fn duckdb_write_time(folder: &TempDir) -> Result<Duration> {
    let now = "SELECT epoch_us(now())";
    let marks = duckdb(folder.path(), &format!("{DUCKDB_TABLE}; {now}; COPY wide TO 'peer.parquet'; {now}"))?;
    let [start, end] = &marks[..] else { anyhow::bail!("DuckDB printed {marks:?}") };
    Ok(Duration::from_micros(end.parse::<u64>()? - start.parse::<u64>()?))
}

/// The bulk backlog, from the source's log and from the change files that a task has written of it.
async fn apply_change_files(runs: u8) -> Result<Comparison> {
    let (mut rig, folder) = (Rig::start(Data::Wide).await?, TempDir::new()?);
    let location = json!({"path": folder.path()});
    let mut export = Project::new(rig.source.endpoint(SECRET), json!({"file": {"location": location}}))?;
    export.edit_task(json!({"tables": {"include": ["public.wide"]}})).catch_up().await?;
    let done = json!({"schema": "public", "name": "done", "columns": [{"name": "id", "type": "int32"}]});
    let tables = [wide("public.wide/load/*.csv", &["id"]), done];
    let changes = json!({"files": "*/changes/*.csv", "headerColumns": header_columns()});
    let source = json!({"file": {"location": location, "tables": tables, "changes": changes}});
    let from_files = Project::new(source, rig.target.endpoint(SECRET))?;
    rig.target
        .execute(&format!("{}; ALTER TABLE wide ADD PRIMARY KEY (id)", TABLE.replace("json", "jsonb")))
        .await?;
    from_files.catch_up().await?;
    rig.target.execute_each(&["VACUUM (FREEZE, ANALYZE)", "CREATE EXTENSION pg_prewarm"]).await?;
    rig.control.execute("CREATE DATABASE loaded_from_files TEMPLATE target STRATEGY FILE_COPY").await?;

    rig.fresh_target("template0").await?;
    let slot = pile_up(&rig, Some("CALL bulk()")).await?;
    export.catch_up().await?;
    std::fs::create_dir_all(folder.path().join("z/changes"))?;
    let marker = "_operation,_table,_commit_time,_user,_unchanged,id\nI,done,,,,1\n";
    std::fs::write(folder.path().join("z/changes/done.csv"), marker)?;
    let mut result = Comparison::new("change-files", "Tailrace from PostgreSQL", Goal::Speed(1.0));
    let mut other = from_files;
    for _ in 0..runs {
        rewind(&rig, &slot, "loaded").await?;
        let (theirs, _) = rig.time_worker(IS_DONE).await?;
        std::mem::swap(&mut rig.project, &mut other);
        rewind(&rig, &slot, "loaded_from_files").await?;
        result.record(theirs, rig.time_worker(IS_DONE).await?);
        std::mem::swap(&mut rig.project, &mut other);
    }
    Ok(result)
}
