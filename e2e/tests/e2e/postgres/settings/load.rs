//! `fullLoad`, `tables.settings` and reloads.

use tailrace_e2e::project::Project;

use super::*;

const THEIRS: &str =
    "CREATE TABLE t (id int CONSTRAINT theirs PRIMARY KEY, n bigint, own text DEFAULT 'own');
    INSERT INTO t VALUES (9, 9, 'kept')";

async fn into_existing(policy: &str) -> Result<Pair> {
    let pair = Pair::with(ONE_TABLE, json!({"fullLoad": {"ifTableExists": policy}})).await?;
    pair.target.execute(THEIRS).await?;
    Ok(pair)
}

#[tokio::test]
async fn drop_and_create_keeps_the_control_tables_and_clears_the_suspension() -> Result<()> {
    let pair = into_existing("DropAndCreate").await?;
    assert_eq!(pair.rows_after(&[]).await?, "1|1\n2|2");
    pair.source.execute("ALTER TABLE t ALTER n TYPE bigint USING n + 1").await?;
    pair.expect("reload-needed", "public.t").await?;
    assert_eq!(pair.target.text("SELECT table_name FROM tailrace.attrep_suspended_tables").await?, "t");

    pair.project.command(&["release"]).await?.expect_code(0)?;
    pair.target.execute("DELETE FROM tailrace.state; INSERT INTO tailrace.attrep_history (task_name, timeslot) VALUES ('earlier', now())").await?;
    assert_eq!(pair.rows_after(&[]).await?, "1|2\n2|3");
    assert_eq!(pair.target.text("SELECT count(*) FROM tailrace.attrep_suspended_tables").await?, "0");
    assert_eq!(
        pair.target.text("SELECT count(*) FROM tailrace.attrep_history WHERE task_name = 'earlier'").await?,
        "1"
    );
    Ok(())
}

#[tokio::test]
async fn truncate_leaves_the_definition_alone() -> Result<()> {
    let pair = into_existing("Truncate").await?;
    assert_eq!(pair.rows_after(&[]).await?, "1|1|own\n2|2|own");
    assert_eq!(
        pair.target
            .text("SELECT conname FROM pg_constraint WHERE conrelid = 't'::regclass AND contype = 'p'")
            .await?,
        "theirs"
    );
    Ok(())
}

#[tokio::test]
async fn archive_keeps_the_old_table_under_a_timestamp() -> Result<()> {
    let pair = into_existing("Archive").await?;
    assert_eq!(pair.rows_after(&[]).await?, "1|1\n2|2");
    let archive =
        pair.target.text("SELECT tablename FROM pg_tables WHERE tablename ~ '^t_20[0-9]{12}$'").await?;
    assert_eq!(pair.target.text(&format!("SELECT * FROM {archive}")).await?, "9|9|kept");
    Ok(())
}

#[tokio::test]
async fn keep_adds_the_rows_once_and_never_follows_a_truncate_by_itself() -> Result<()> {
    let mut pair = into_existing("Keep").await?;
    pair.project.crash_at("load-before-finish").await?;
    assert_eq!(pair.rows_after(&["UPDATE t SET n = 5 WHERE id = 1"]).await?, "1|5|own\n2|2|own\n9|9|kept");
    pair.source.execute("TRUNCATE t; INSERT INTO t VALUES (3, 3)").await?;
    let approval = pair.held("truncate").await?;
    assert_eq!(pair.target.text("SELECT count(*) FROM t").await?, "3");
    pair.project.edit_task(json!({"ddl": {"approvals": [approval]}}));
    assert_eq!(pair.rows_after(&[]).await?, "3|3|own");
    Ok(())
}

#[tokio::test]
async fn an_existing_tables_types_are_checked_before_it_is_touched() -> Result<()> {
    for policy in ["Truncate", "Keep"] {
        let pair = Pair::with(ONE_TABLE, json!({"fullLoad": {"ifTableExists": policy}})).await?;
        pair.target
            .execute("CREATE TABLE t (id int PRIMARY KEY, n smallint); INSERT INTO t VALUES (9, 9)")
            .await?;
        pair.expect("table-does-not-fit", "column n").await?;
        assert_eq!(pair.target.text(ROWS).await?, "9|9");
    }
    Ok(())
}

#[tokio::test]
async fn the_key_is_built_before_or_after_the_load() -> Result<()> {
    for (timing, keys) in [("BeforeLoad", "1"), ("AfterLoad", "0")] {
        let pair = Pair::with(LARGE_TABLE, json!({"fullLoad": {"keyCreation": timing}})).await?;
        let count = "SELECT count(*) FROM pg_index WHERE indrelid = 't'::regclass AND indisprimary";
        pair.project.crash_at("part-after-commit").await?;
        assert_eq!(pair.target.text(count).await?, keys);
        pair.replicate(&["UPDATE t SET id = -id WHERE id % 1000 = 0"]).await?;
        assert_eq!(pair.target.text(count).await?, "1");
    }
    Ok(())
}

#[tokio::test]
async fn indexes_and_identities_follow_if_asked() -> Result<()> {
    let schema = r#"CREATE TABLE t (id int GENERATED ALWAYS AS IDENTITY PRIMARY KEY, a text UNIQUE, b int);
        CREATE INDEX "odd ON name" ON t (b DESC, a); CREATE INDEX lowered ON t (lower(a)) WHERE b > 0;
        INSERT INTO t (a, b) VALUES ('x', 1), ('y', 2)"#;
    let settings = json!({"fullLoad": {"createIndexes": true, "createIdentities": true}});
    let pair = Pair::loaded_with(schema, settings.clone()).await?;
    let indexes = "SELECT indexdef FROM pg_indexes WHERE tablename = 't' ORDER BY 1";
    assert_eq!(pair.target.text(indexes).await?, pair.source.text(indexes).await?);
    assert_eq!(pair.target.text("SELECT nextval(pg_get_serial_sequence('t', 'id'))").await?, "3");
    pair.replicate(&["INSERT INTO t (a) VALUES ('z')", "UPDATE t SET id = DEFAULT WHERE a = 'x'"]).await?;

    let mut project = Project::new(
        pair.project.source.clone(),
        json!({"sqlite": {"location": {"path": "."}, "file": "a.db"}}),
    )?;
    project.edit_task(settings).catch_up().await?;
    let descending = "SELECT group_concat(x.name || x.desc) FROM pragma_index_list('t') l, pragma_index_xinfo(l.name) x WHERE l.name LIKE '%odd%' AND x.key";
    let found: String =
        rusqlite::Connection::open(project.path().join("a.db"))?
            .query_row(descending, [], |row| row.get(0))?;
    assert_eq!(found, "b1,a0");
    Ok(())
}

#[tokio::test]
async fn tables_load_in_their_order_and_so_many_at_a_time() -> Result<()> {
    let schema: String = ["a", "b", "c"]
        .map(|name| format!("CREATE TABLE {name} (id int PRIMARY KEY); INSERT INTO {name} VALUES (1);"))
        .concat();
    let order = json!([{"match": "public.c", "loadOrder": 5}, {"match": "public.a", "loadOrder": -1}]);
    let pair =
        Pair::with(&schema, json!({"fullLoad": {"tablesAtATime": 1}, "tables": {"settings": order}})).await?;
    let finish = pair.project.gate("load-finished");
    let run = pair.project.spawn(&["run", "--until-caught-up"], &[finish.action()])?;
    finish.reached().await?;
    assert_eq!(pair.target.tables().await?, ["public.c"]);
    finish.open()?;
    run.wait().await?.expect_code(0)?;
    let by_age = "SELECT string_agg(relname, '' ORDER BY oid) FROM pg_class WHERE relname IN ('a', 'b', 'c')";
    assert_eq!(pair.target.text(by_age).await?, "cba");
    pair.sync().await
}

#[tokio::test]
async fn so_many_segments_load_at_once() -> Result<()> {
    let pair = Pair::with(LARGE_TABLE, json!({"fullLoad": {"parallelSegments": 4}})).await?;
    pair.target.execute(
        "CREATE FUNCTION wait() RETURNS boolean LANGUAGE sql AS 'SELECT pg_advisory_xact_lock_shared(1) IS NOT NULL';
         CREATE TABLE t (id int PRIMARY KEY CHECK (public.wait()), n int, pad text)",
    ).await?;
    let blocker = pair.target.connect().await?;
    blocker.batch_execute("SELECT pg_advisory_lock(1)").await?;
    let _worker = pair.project.start()?;
    pair.target
        .until("SELECT count(*) = 4 FROM pg_locks WHERE locktype = 'advisory' AND NOT granted")
        .await?;
    drop(blocker);
    pair.settle().await
}

#[tokio::test]
async fn a_commit_holds_about_as_many_rows_as_the_commit_rate() -> Result<()> {
    let schema = "CREATE TABLE keyed (id int PRIMARY KEY); CREATE TABLE keyless (id int); ALTER TABLE keyless REPLICA IDENTITY FULL;
        INSERT INTO keyed SELECT generate_series(1, 1000); INSERT INTO keyless TABLE keyed; ANALYZE keyed";
    let pair = Pair::with(schema, json!({"fullLoad": {"commitRate": 100}})).await?;
    pair.project.crash_at("part-before-commit").await?;
    pair.sync().await?;
    assert_eq!(
        (pair.commits_in("keyed").await?, pair.commits_in("keyless").await?),
        ("10".into(), "10".into())
    );
    Ok(())
}

#[tokio::test]
async fn segments_by_ranges_include_nulls_whatever_the_order_of_the_boundaries() -> Result<()> {
    let schema = "CREATE TABLE t (id int PRIMARY KEY, region text, n int);
        INSERT INTO t VALUES (1, 'a', 1), (2, 'm', 1), (3, 'm', 5), (4, 'z', 1), (5, NULL, 1), (6, 'a', NULL), (7, 'o''x', 0)";
    let ranges = json!({"columns": ["region", "n"], "boundaries": [["o'x", "0"], ["m", "5"]]});
    let mut pair = Pair::with(
        schema,
        json!({"tables": {"settings": [{"match": "public.t", "segments": {"ranges": ranges}}]}}),
    )
    .await?;
    pair.sync().await?;
    let segments = "SELECT array_agg(id ORDER BY id) FROM t GROUP BY xmin::text ORDER BY 1";
    assert_eq!(pair.target.text(segments).await?, "{1,2}\n{3}\n{4,7}\n{5,6}");

    pair.project.task["tables"]["settings"][0]["segments"]["ranges"]["columns"][1] = json!("missing");
    pair.project.edit_task(json!({"reloads": [{"id": "again", "tables": ["*"]}]}));
    pair.expect("bad-segments", "no column missing").await.map(drop)
}

#[tokio::test]
async fn segments_by_partition_resume() -> Result<()> {
    let schema = "CREATE TABLE t (id int PRIMARY KEY, n int) PARTITION BY HASH (id);
        CREATE TABLE t0 PARTITION OF t FOR VALUES WITH (MODULUS 3, REMAINDER 0);
        CREATE TABLE t1 PARTITION OF t FOR VALUES WITH (MODULUS 3, REMAINDER 1);
        CREATE TABLE t2 PARTITION OF t FOR VALUES WITH (MODULUS 3, REMAINDER 2);
        INSERT INTO t SELECT i, i FROM generate_series(1, 30) i";
    let settings = json!({"tables": {"settings": [{"match": "*", "segments": {"partitions": {}}}]}});
    let pair = Pair::with(schema, settings).await?;
    pair.project.crash_at("part-after-commit").await?;
    assert!(pair.project.catch_up().await?.stderr.contains("resuming the load"));
    assert_eq!(pair.commits_in("t").await?, "3");
    pair.sync().await
}

#[tokio::test]
async fn the_rate_limit_spaces_out_the_rows() -> Result<()> {
    let schema = "CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t SELECT generate_series(1, 100)";
    let pair = Pair::with(schema, json!({"fullLoad": {"rowsPerSecond": 50, "commitRate": 5}})).await?;
    pair.target
        .execute("CREATE TABLE t (id int PRIMARY KEY, at timestamptz DEFAULT clock_timestamp())")
        .await?;
    pair.sync().await?;
    // A least time, which no slow machine can break.
    assert_eq!(pair.target.text("SELECT max(at) - min(at) > '1 s' FROM t").await?, "t");
    Ok(())
}

#[tokio::test]
async fn duplicates_are_left_out_for_a_task_or_for_a_table() -> Result<()> {
    let table = |name| json!({"name": name, "fullLoadFiles": "*.csv", "key": ["id"], "columns": [{"name": "id", "type": "int32"}, {"name": "n", "type": "int32"}]});
    let mut pair = Pair::new("").await?;
    pair.project.source = json!({"file": {"location": {"path": "."}, "tables": [table("t"), table("u")]}});
    std::fs::write(pair.project.path().join("1.csv"), "1,1\n2,2\n1,3\n")?;
    std::fs::write(pair.project.path().join("2.csv"), "2,4\n3,5\n")?;
    pair.project.edit_task(json!({"tables": {"settings": [{"match": "t", "eliminateDuplicates": true}]}}));
    pair.expect("constraint-violated", "table u").await?;
    assert_eq!(pair.target.text(ROWS).await?, "1|1\n2|2\n3|5");
    pair.project.edit_task(json!({"fullLoad": {"eliminateDuplicates": true}}));
    assert_eq!(pair.report().await?["duplicateRows"], 2);
    assert_eq!(pair.target.text("SELECT * FROM u ORDER BY 1").await?, "1|1\n2|2\n3|5");
    Ok(())
}

#[tokio::test]
async fn a_table_is_added_while_the_others_flow() -> Result<()> {
    let schema = format!("{ONE_TABLE} CREATE TABLE later (id int PRIMARY KEY); INSERT INTO later VALUES (1)");
    let mut pair = Pair::with(&schema, json!({"tables": {"include": ["public.t"]}})).await?;
    pair.project.catch_up().await?;
    let snapshot = pair.project.gate("snapshot-taken");
    let _worker = pair
        .project
        .edit_task(json!({"tables": {"include": ["*"]}}))
        .spawn(&["run"], &[snapshot.action()])?;
    snapshot.reached().await?;
    pair.source.execute("INSERT INTO t VALUES (3, 3); INSERT INTO later VALUES (2)").await?;
    pair.target.until("SELECT count(*) = 3 FROM t").await?;
    snapshot.open()?;
    pair.settle().await
}

#[tokio::test]
async fn a_reload_keeps_the_table_readable_with_all_that_hangs_on_it_and_runs_once() -> Result<()> {
    let mut pair = Pair::loaded(&format!(
        "{ONE_TABLE} CREATE TABLE other (id int PRIMARY KEY); INSERT INTO other VALUES (1)"
    ))
    .await?;
    pair.target.execute(
        "UPDATE t SET n = 0; DELETE FROM other; CREATE VIEW seen AS TABLE t; CREATE ROLE reader; GRANT SELECT ON t TO reader;
         CREATE TABLE child (id int REFERENCES t); INSERT INTO child VALUES (1)",
    ).await?;
    let finish = pair.project.gate("load-before-finish");
    let run = pair.project.spawn(&["reload", "--table", "public.t"], &[finish.action()])?;
    finish.reached().await?;
    assert_eq!(pair.target.text("SELECT * FROM seen ORDER BY 1").await?, "1|0\n2|0");
    finish.open()?;
    run.wait().await?.expect_code(0)?;
    assert_eq!(pair.target.text("SELECT * FROM seen ORDER BY 1").await?, "1|1\n2|2");
    let kept = "SELECT has_table_privilege('reader', 't', 'SELECT'), confrelid::regclass, (SELECT count(*) FROM other) FROM pg_constraint WHERE conrelid = 'child'::regclass";
    assert_eq!(pair.target.text(kept).await?, "t|t|0");
    pair.project.command(&["reload", "--table", "public.typo"]).await?.expect_code(1)?;

    let request = json!({"reloads": [{"id": "fix", "tables": ["*"]}]});
    for (edit, rows) in [(request.clone(), 3), (json!({"reloads": null}), 0), (request, 0)] {
        pair.project.edit_task(edit);
        assert_eq!(pair.report().await?["loadedRows"], rows);
    }
    Ok(())
}
