//! What Qlik Replicate lists as its limitations.

use tailrace_e2e::project::Project;

use super::*;

#[tokio::test]
async fn batches_keep_target_only_columns_and_work_with_foreign_keys() -> Result<()> {
    let pair = Pair::loaded(&format!(
        "{ONE_TABLE} CREATE TABLE child (id int PRIMARY KEY, parent int REFERENCES t ON DELETE CASCADE)"
    ))
    .await?;
    pair.target.execute("ALTER TABLE t ADD own text; UPDATE t SET own = 'kept'; ALTER TABLE child ADD FOREIGN KEY (parent) REFERENCES t ON DELETE CASCADE").await?;
    let changes = [
        "INSERT INTO child VALUES (1, 2)",
        "INSERT INTO t VALUES (3, 3); INSERT INTO child VALUES (2, 3)",
        "DELETE FROM t WHERE id = 2",
        "UPDATE t SET n = 0",
    ];
    assert_eq!(pair.rows_after(&changes).await?, "1|0|kept\n3|0|NULL");
    pair.sync().await
}

#[tokio::test]
async fn rows_with_null_in_a_unique_key_are_told_apart() -> Result<()> {
    let pair = Pair::loaded("CREATE TABLE t (u int UNIQUE, n int); ALTER TABLE t REPLICA IDENTITY FULL; INSERT INTO t VALUES (NULL, 1), (NULL, 2), (NULL, 3)").await?;
    pair.replicate(&["UPDATE t SET n = 10 WHERE n = 1", "DELETE FROM t WHERE n = 2"]).await
}

#[tokio::test]
async fn without_a_key_one_of_two_equal_rows_changes_and_cached_changes_are_not_doubled() -> Result<()> {
    let pair = Pair::new(
        "CREATE TABLE t (n int); ALTER TABLE t REPLICA IDENTITY FULL; INSERT INTO t VALUES (1), (1)",
    )
    .await?;
    pair.project.crash_at("prepared").await?;
    pair.source.execute("INSERT INTO t VALUES (2)").await?;
    let snapshot = pair.project.gate("snapshot-taken");
    let _worker = pair.project.spawn(&["run"], &[snapshot.action()])?;
    snapshot.reached().await?;
    pair.source.execute("INSERT INTO t VALUES (2); UPDATE t SET n = 3 WHERE ctid = '(0,1)'").await?;
    snapshot.open()?;
    pair.settle().await?;
    assert_eq!(pair.target.text(ROWS).await?, "1\n2\n2\n3");
    Ok(())
}

#[tokio::test]
async fn a_large_value_serves_as_a_key() -> Result<()> {
    let schema = "CREATE TABLE t (id text PRIMARY KEY, n int); ALTER TABLE t ALTER id SET STORAGE EXTERNAL;
        INSERT INTO t SELECT repeat(i::text, 2400), i FROM generate_series(1, 3) i";
    Pair::loaded(schema)
        .await?
        .replicate(&[
            "UPDATE t SET n = 10 WHERE n = 1",
            "UPDATE t SET id = id || 'x' WHERE n = 2",
            "DELETE FROM t WHERE n = 3",
        ])
        .await
}

#[tokio::test]
async fn names_like_ours_and_names_that_differ_in_case_replicate_or_are_refused_by_name() -> Result<()> {
    let schema = r#"CREATE TABLE attrep_status (id int PRIMARY KEY); CREATE TABLE t (id int PRIMARY KEY, a int, "A" int); INSERT INTO t VALUES (1, 2, 3)"#;
    let pair = Pair::loaded(schema).await?;
    pair.replicate(&["INSERT INTO attrep_status VALUES (1)", r#"UPDATE t SET "A" = 4"#]).await?;

    let project = Project::new(
        pair.project.source.clone(),
        json!({"sqlite": {"location": {"path": "."}, "file": "a.db"}}),
    )?;
    assert!(project.expect_fault("unsupported-table").await?.stderr.contains("column A differs"));
    let id: i64 = rusqlite::Connection::open(project.path().join("a.db"))?.query_row(
        "SELECT id FROM attrep_status",
        [],
        |row| row.get(0),
    )?;
    assert_eq!(id, 1);
    Ok(())
}

#[tokio::test]
async fn a_table_created_while_the_task_was_stopped_is_picked_up_and_recorded() -> Result<()> {
    let pair = Pair::loaded(ONE_TABLE).await?;
    pair.replicate(&["CREATE TABLE later (id int PRIMARY KEY)", "INSERT INTO later VALUES (1)"]).await?;
    assert_eq!(
        pair.target.text("SELECT table_owner, table_name, ddl_type FROM tailrace.attrep_ddl_history").await?,
        "public|later|CREATE_TABLE"
    );
    Ok(())
}

#[tokio::test]
async fn maintenance_at_the_source_is_harmless() -> Result<()> {
    let pair = Pair::loaded(ONE_TABLE).await?;
    let _worker = pair.running().await?;
    let change = "UPDATE t SET n = n + 1";
    pair.follow(&[
        "VACUUM FULL t",
        change,
        "REINDEX TABLE t",
        change,
        "CLUSTER t USING t_pkey",
        change,
        "REINDEX TABLE CONCURRENTLY t",
        change,
    ])
    .await
}

#[tokio::test]
async fn a_target_that_is_down_at_the_start_is_retried() -> Result<()> {
    let pair = Pair::apart(ONE_TABLE).await?;
    pair.servers[1].stop()?;
    let run = pair.project.spawn(&["run", "--until-caught-up"], &[])?;
    run.logged("target Endpoint").await?;
    pair.source.execute("INSERT INTO t VALUES (3, 3)").await?;
    pair.servers[1].resume()?;
    run.wait().await?.expect_code(0)?;
    pair.source.compare(&pair.target).await
}

#[tokio::test]
async fn a_purged_log_is_never_skipped() -> Result<()> {
    let pair =
        Pair::on(vec![Postgres::builder(LATEST).setting("max_slot_wal_keep_size", "0")], ONE_TABLE).await?;
    pair.sync().await?;
    let switch = ["UPDATE t SET n = n + 1", "SELECT pg_switch_wal()", "CHECKPOINT"];
    pair.source.execute_each(&switch.repeat(3)).await?;
    pair.expect("log-gap", "invalidated").await?;
    assert_eq!(pair.target.text(ROWS).await?, "1|1\n2|2");
    Ok(())
}

#[tokio::test]
async fn two_installations_with_the_same_manifests_share_a_source() -> Result<()> {
    let pair = Pair::loaded(ONE_TABLE).await?;
    let second = pair.servers[0].create_database("second").await?;
    let project = Project::new(pair.project.source.clone(), second.endpoint(SECRET))?;
    let _workers = (pair.running().await?, project.start()?);
    pair.source.until_equal(&second).await?;
    pair.follow(&["INSERT INTO t VALUES (3, 3)"]).await?;
    pair.source.until_equal(&second).await?;
    project.command(&["release"]).await?.expect_code(0)?;
    pair.follow(&["DELETE FROM t WHERE id = 1"]).await
}
