//! What a reader of a file target finds.

use tailrace_e2e::{conformance::Row, eventually, files::duckdb, project::KILLED};

use super::*;

/// A PostgreSQL database, replicated into a folder.
struct Export {
    source: PostgresFixture,
    output: OutputFolder,
    project: Project,
}

impl Export {
    async fn new(sql: &str, settings: Value) -> Result<Self> {
        let (source, output) = (PostgresFixture::start()?, OutputFolder::new("public.")?);
        source.database.execute(sql).await?;
        let mut project = Project::new(TargetFixture::endpoint(&source), output.endpoint())?;
        merge(&mut project.target["file"], settings);
        Ok(Self { source, output, project })
    }

    async fn change(&self, statements: &[&str]) -> Result<()> {
        self.source.database.execute_each(statements).await?;
        self.project.catch_up().await.map(drop)
    }
}

/// These columns of each record, with `|` between them.
fn pick(records: &[Row], columns: &[usize]) -> Vec<String> {
    let line = |record: &Row| {
        columns.iter().map(|column| record[*column].as_deref().unwrap_or("∅")).collect::<Vec<_>>().join("|")
    };
    records.iter().map(line).collect()
}

fn manifest(file: &std::path::Path) -> Result<Value> {
    let name = format!("_{}.manifest.json", file.file_prefix().context("no name")?.display());
    Ok(serde_json::from_slice(&std::fs::read(file.with_file_name(name))?)?)
}

#[tokio::test]
async fn duckdb_finds_the_sources_values_in_our_parquet() -> Result<()> {
    let sql = r"CREATE TABLE t (id int PRIMARY KEY, b bool, s int2, l int8, f float4, d float8, n numeric(12,2), w numeric(38,10),
            free numeric, x text, y bytea, day date, at time, ts timestamp, tz timestamptz, u uuid, j jsonb);
        INSERT INTO t VALUES (1, true, -32768, 9223372036854775807, 0.1, 'NaN', -0.05, 9999999999999999999999999999.9999999999,
            1e-30, '', '\x00ff', '0001-01-01', '23:59:59.999999', '9999-12-31 23:59:59.999999', 'infinity',
            'ffffffff-0123-4567-89ab-cdef00000001', '[1.10]');
        INSERT INTO t (id) VALUES (2)";
    let export = Export::new(sql, json!({"format": {"parquet": {}}, "partitionBy": "Day"})).await?;
    export.change(&[]).await?;
    export.change(&["UPDATE t SET id = 3 WHERE id = 1"]).await?;
    let values = r"true|-32768|9223372036854775807|0.1|nan|-0.05|9999999999999999999999999999.9999999999|0.000000000000000000000000000001||\x00\xFF|0001-01-01|23:59:59.999999|9999-12-31 23:59:59.999999|infinity|ffffffff-0123-4567-89ab-cdef00000001|[1.10]";
    let query = |sql: &str| duckdb(export.output.path(), sql);
    assert_eq!(
        query("SELECT COLUMNS(*)::TEXT FROM 'public.t/load/*.parquet' ORDER BY id")?,
        [format!("1|{values}"), format!("2{}", "|∅".repeat(16))]
    );
    let types = "INTEGER BOOLEAN SMALLINT BIGINT FLOAT DOUBLE DECIMAL(12,2) DECIMAL(38,10) VARCHAR VARCHAR BLOB DATE TIME TIMESTAMP TIMESTAMP WITH TIME ZONE UUID JSON";
    assert_eq!(query("SELECT column_type FROM (DESCRIBE FROM 'public.t/load/*.parquet')")?.join(" "), types);
    let changed = "SELECT COLUMNS(lambda c: c[1] <> '_' AND c <> 'date')::TEXT FROM 'public.t/changes/*/*.parquet' WHERE _operation = 'UPDATE' AND date IS NOT NULL";
    assert_eq!(query(changed)?, [format!("3|{values}")]);

    export
        .source
        .database
        .execute_each(&["INSERT INTO t (id) VALUES (4)", "INSERT INTO t (id, n) VALUES (5, 'NaN')"])
        .await?;
    assert!(
        export.project.expect_fault("inexact-value").await?.stderr.contains("column n of table public.t")
    );
    assert_eq!(query("SELECT id FROM 'public.t/changes/*/*.parquet' WHERE _operation = 'INSERT'")?, ["4"]);
    Ok(())
}

#[tokio::test]
async fn every_change_is_written_unfolded_with_its_sequence_and_commit_time() -> Result<()> {
    let sql = "CREATE TABLE t (id int PRIMARY KEY, n int, large text); ALTER TABLE t ALTER large SET STORAGE EXTERNAL";
    let export = Export::new(sql, json!({})).await?;
    export.change(&[]).await?;
    let (database, now) = (&export.source.database, "SELECT clock_timestamp()");
    let before = database.text(now).await?;
    let first = "INSERT INTO t VALUES (1, 0, repeat('x', 9000)); UPDATE t SET n = 1; UPDATE t SET id = 2; DELETE FROM t";
    // The last is too large for a batch, so its changes reach the target before its commit time does.
    export
        .change(&[
            first,
            "TRUNCATE t",
            "INSERT INTO t SELECT g, 0, repeat('x', 1000) FROM generate_series(1, 12000) g",
        ])
        .await?;
    let records = export.output.records("public.t/changes")?;
    let expected = [
        "INSERT|∅|1|0",
        "UPDATE|[\"large\"]|1|1",
        "BEFOREIMAGE|∅|1|∅",
        "UPDATE|[\"large\"]|2|1",
        "DELETE|∅|2|∅",
        "TRUNCATE|∅|∅|∅",
    ];
    assert_eq!(pick(&records[..6], &[0, 5, 6, 7]), expected);
    assert_eq!(records.len(), 12_006);
    assert!(
        pick(&records, &[2])
            .iter()
            .map(|sequence| sequence.parse::<i64>().unwrap())
            .is_sorted_by(|a, b| a < b)
    );
    let mut times = pick(&records, &[3]);
    times.dedup();
    let [first, second, third] = &times[..] else { panic!("{times:?}") };
    let in_order = format!(
        "SELECT '{before}'::timestamptz < '{first}' AND '{first}'::timestamptz < '{second}' AND '{second}'::timestamptz < '{third}' AND '{third}' < now()"
    );
    assert_eq!(database.text(&in_order).await?, "t");

    let files = export.output.files("public.t/changes")?;
    assert!(files.len() >= 6, "12 MB roll into files of 2Mi: {files:?}");
    assert_eq!(
        files.iter().map(|file| manifest(file).unwrap()["records"].as_u64().unwrap()).sum::<u64>(),
        12_006
    );
    Ok(())
}

#[tokio::test]
async fn our_source_reads_back_key_changes_unchanged_values_and_reloads() -> Result<()> {
    let sql = "CREATE TABLE pets (id int8 PRIMARY KEY, name text); ALTER TABLE pets ALTER name SET STORAGE EXTERNAL;
        INSERT INTO pets VALUES (1, repeat('x', 9000)), (2, ''), (3, NULL)";
    let mut export = Export::new(sql, json!({"compression": "Gzip"})).await?;
    export.change(&[]).await?;
    let changes =
        json!({"files": "*/changes/*.csv.gz", "headerColumns": tailrace_e2e::files::header_columns()});
    let mut declared = manifest(&export.output.files("public.pets/load")?[0])?["table"].take();
    declared["fullLoadFiles"] = "public.pets/load/*.csv.gz".into();
    let mut scene = Scene::new(json!({"tables": [declared], "changes": changes}))?;
    scene.set(json!({"location": {"path": export.output.path()}}));
    export.change(&["UPDATE pets SET id = 4 WHERE id = 1"]).await?;
    assert_eq!(scene.run().await?, ["2|".to_owned(), "3|∅".to_owned(), format!("4|{}", "x".repeat(9000))]);
    export.project.edit_task(json!({"reloads": [{"id": "again", "tables": ["*"]}]}));
    export.change(&["DELETE FROM pets WHERE id = 4"]).await?;
    assert_eq!(scene.run().await?, ["2|", "3|∅"]);
    Ok(())
}

#[tokio::test]
async fn files_follow_new_columns_and_renamed_tables() -> Result<()> {
    let export =
        Export::new("CREATE TABLE a (id int PRIMARY KEY); INSERT INTO a VALUES (1)", json!({})).await?;
    export.change(&[]).await?;
    export.change(&["INSERT INTO a VALUES (2); ALTER TABLE a ADD n int DEFAULT 7; INSERT INTO a VALUES (3, 3); ALTER TABLE a RENAME TO b; INSERT INTO b VALUES (4, 4)"]).await?;
    assert!(export.output.files("public.a")?.is_empty());
    assert_eq!(pick(&export.output.records("public.b/load")?, &[0]), ["1"]);
    assert_eq!(pick(&export.output.records("public.b/changes")?, &[6]), ["2", "3", "4"]);
    let manifests: Vec<_> =
        export.output.files("public.b/changes")?.iter().map(|file| manifest(file).unwrap()).collect();
    assert_eq!(manifests[0]["table"]["columns"], json!([{"name": "id", "type": "int32", "nullable": false}]));
    assert_eq!(
        (&manifests[1]["table"]["columns"][1]["name"], &manifests[1]["backfill"]),
        (&json!("n"), &json!({"n": "7"}))
    );
    Ok(())
}

fn into_files(scene: &mut Scene, settings: Value) -> Result<OutputFolder> {
    let output = OutputFolder::new("")?;
    scene.project.target = output.endpoint();
    merge(&mut scene.project.target["file"], settings);
    Ok(output)
}

#[tokio::test]
async fn a_changes_own_time_and_user_travel_with_it() -> Result<()> {
    let mut scene = Scene::pets("")?;
    let output =
        into_files(scene.set(json!({"changes": {"headerColumns": {"timestamp": 2, "user": 3}}})), json!({}))?;
    scene
        .drop
        .write("changes/1.csv", "I,2026-01-02 03:04:05,loader,1,dog\nD,2026-01-02T10:00:00+02:00,,1,dog\n")?;
    scene.project.catch_up().await?;
    let expected =
        ["INSERT|pets|2026-01-02 03:04:05Z|loader|1|dog", "DELETE|pets|2026-01-02 08:00:00Z|∅|1|dog"];
    assert_eq!(pick(&output.records("pets/changes")?, &[0, 1, 3, 4, 6, 7]), expected);
    Ok(())
}

#[tokio::test]
async fn changes_share_a_file_until_it_is_due() -> Result<()> {
    let mut scene = Scene::pets("")?;
    let output = into_files(&mut scene, json!({"roll": {"age": "1h", "size": "64Ki"}}))?;
    scene.project.catch_up().await?;
    scene.drop.write("changes/1.csv", "I,1,first\n")?;
    let _worker = scene.project.start()?;
    let has = async |records| {
        eventually("the records", async || {
            (output.records("pets/changes")?.len() == records).then_some(()).ok_or(anyhow::anyhow!("not yet"))
        })
        .await
    };
    has(1).await?;
    (2..10).try_for_each(|id| scene.drop.write(&format!("changes/{id}.csv"), format!("I,{id},small\n")))?;
    scene.drop.write("changes/10.csv", format!("I,10,{}\n", "large".repeat(20_000)))?;
    has(10).await?;
    assert_eq!(output.files("pets/changes")?.len(), 2);
    Ok(())
}

#[tokio::test]
async fn a_successor_publishes_what_was_committed_and_removes_the_rest() -> Result<()> {
    let mut scene = Scene::pets("1,dog\n")?;
    let output = into_files(&mut scene, json!({}))?;
    scene.project.crash_at("load-before-finish").await?;
    assert!(output.files("pets")?.is_empty());
    scene.project.catch_up().await?;
    for id in 2..30 {
        scene.drop.write(&format!("changes/{id}.csv"), format!("I,{id},x\n"))?;
        let point =
            ["files-before-publish=1*off->return", "files-mid-publish=return", "batch-before-commit=return"]
                [id % 3];
        let outcome = scene.project.spawn(&["run", "--until-caught-up"], &[point.into()])?.wait().await?;
        assert_eq!(outcome.code, Some(KILLED), "{point}");
    }
    scene.project.catch_up().await?;
    assert_eq!(pick(&output.records("pets/load")?, &[0, 1]), ["1|dog"]);
    assert_eq!(
        pick(&output.records("pets/changes")?, &[6]),
        (2..30).map(|id| id.to_string()).collect::<Vec<_>>()
    );
    let own = output.files("_tailrace")?;
    assert!(own.len() <= 33 && own.iter().all(|file| file.parent().unwrap().ends_with("journal")), "{own:?}");
    Ok(())
}

#[tokio::test]
async fn a_stale_worker_is_fenced_even_after_its_turn_in_the_journal_was_pruned() -> Result<()> {
    let mut scene = Scene::pets("")?;
    let output = into_files(&mut scene, json!({}))?;
    scene.project.catch_up().await?;
    scene.drop.write("changes/1.csv", "I,1,dog\n")?;
    let commit = scene.project.gate("batch-before-commit");
    let stale = scene.project.spawn(&["run"], &[commit.action()])?;
    commit.reached().await?;
    for _ in 0..20 {
        scene.project.catch_up().await?;
    }
    commit.open()?;
    assert!(stale.wait().await?.expect_code(1)?.stderr.contains("fenced: "));
    scene.project.catch_up().await?;
    assert_eq!(pick(&output.records("pets/changes")?, &[6]), ["1"]);
    Ok(())
}

#[tokio::test]
async fn a_folder_with_files_or_a_value_that_would_change_is_refused() -> Result<()> {
    let mut scene = Scene::pets("1,Łódź\n")?;
    let output = into_files(&mut scene, json!({"format": {"csv": {"encoding": "windows-1252"}}}))?;
    scene.fault("inexact-value", &["column name of table pets"]).await?;
    assert!(output.files("pets")?.is_empty());
    merge(&mut scene.project.target, json!({"file": {"format": {"csv": {"encoding": 1250}}}}));
    scene.project.catch_up().await?;
    assert_eq!(std::fs::read(&output.files("pets")?[0])?, b"id,name\n1,\"\xA3\xF3d\x9F\"\n");
    scene.project.edit_task(json!({"identity": "another"})).expect_fault("target-not-empty").await?;
    scene.project.edit_task(json!({"fullLoad": {"enabled": false}})).expect_fault("target-not-empty").await?;
    let keep = json!({"fullLoad": {"enabled": true, "ifTableExists": "Keep"}});
    scene.project.edit_task(keep).expect_fault("wrong-settings").await.map(drop)
}
