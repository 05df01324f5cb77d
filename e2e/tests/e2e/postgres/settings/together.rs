//! Settings, schema changes and failures that meet each other.

use super::*;

const WITH_OTHER: &str = "CREATE TABLE t (id int PRIMARY KEY, n int); INSERT INTO t VALUES (1, 1), (2, 2); CREATE TABLE other (id int PRIMARY KEY, a varchar(5))";

#[tokio::test]
async fn a_task_into_its_own_source_is_refused() -> Result<()> {
    let mut pair = Pair::with(ONE_TABLE, json!({"fullLoad": {"ifTableExists": "Truncate"}})).await?;
    pair.project.target = pair.project.source.clone();
    pair.expect("same-database", "correct one").await?;
    assert!(pair.project.command(&["check"]).await?.expect_code(1)?.stdout.contains("same-database"));
    assert_eq!(pair.source.text(ROWS).await?, "1|1\n2|2");
    Ok(())
}

#[tokio::test]
async fn fault_04_a_failover_is_noticed_while_a_table_holds_the_log() -> Result<()> {
    let mut pair = Pair::apart(WITH_OTHER).await?;
    pair.project.edit_task(json!({"ddl": {"addColumn": "Hold"}})).catch_up().await?;
    pair.source.execute("ALTER TABLE other ADD b int").await?;
    pair.held("add column b").await?;
    let standby = pair.servers[0].standby()?;
    standby.promote()?;
    pair.source.execute("INSERT INTO t SELECT i, i FROM generate_series(3, 2000) i").await?;
    pair.held("add column b").await?;
    pair.project.source = standby.database("source").endpoint(SECRET);
    pair.expect("log-gap", "history forked").await.map(drop)
}

#[tokio::test]
async fn fault_08_is_noticed_at_any_level_of_partitions() -> Result<()> {
    let schema = "CREATE TABLE t (id int PRIMARY KEY, n int) PARTITION BY RANGE (id);
        CREATE TABLE low PARTITION OF t FOR VALUES FROM (0) TO (10) PARTITION BY RANGE (id); CREATE TABLE low_leaf PARTITION OF low DEFAULT;
        INSERT INTO t VALUES (1, 1)";
    let mut pair = Pair::loaded(schema).await?;
    pair.replicate(&[
        "CREATE TABLE born PARTITION OF low FOR VALUES FROM (5) TO (10)",
        "INSERT INTO t VALUES (5, 5)",
    ])
    .await?;
    for (id, change) in [
        ("attached", "CREATE TABLE high (LIKE t INCLUDING ALL) PARTITION BY RANGE (id); CREATE TABLE high_leaf PARTITION OF high DEFAULT;
            INSERT INTO high VALUES (11, 11); ALTER TABLE t ATTACH PARTITION high FOR VALUES FROM (10) TO (20)"),
        ("returned", "ALTER TABLE t DETACH PARTITION low; UPDATE low SET n = 9; ALTER TABLE t ATTACH PARTITION low FOR VALUES FROM (0) TO (10)"),
    ] {
        pair.source.execute(change).await?;
        pair.expect("reload-needed", "partition").await?;
        pair.reload(id).await?;
    }
    Ok(())
}

#[tokio::test]
async fn an_added_columns_default_arrives_although_the_log_is_read_again() -> Result<()> {
    let pair = Pair::loaded_with(WITH_OTHER, json!({"ddl": {"renameColumn": "Hold"}})).await?;
    for change in [
        "ALTER TABLE other RENAME a TO b",
        "INSERT INTO t VALUES (3, 3)",
        "ALTER TABLE t DROP n",
        "ALTER TABLE t ADD c int DEFAULT 5",
    ] {
        pair.source.execute(change).await?;
        pair.held("rename column a").await?;
    }
    pair.source.compare_table(&pair.target, "t").await
}

#[tokio::test]
async fn an_insert_and_its_delete_remove_a_row_that_the_target_had() -> Result<()> {
    let pair = Pair::with(
        ONE_TABLE,
        json!({"fullLoad": {"enabled": false}, "onError": {"insertConflict": "Upsert"}}),
    )
    .await?;
    pair.target.execute("CREATE TABLE t (id int PRIMARY KEY, n int); INSERT INTO t VALUES (7, 0)").await?;
    pair.project.catch_up().await?;
    assert_eq!(pair.rows_after(&["INSERT INTO t VALUES (7, 7); DELETE FROM t WHERE id = 7"]).await?, "");
    Ok(())
}

#[tokio::test]
async fn a_table_that_loses_its_identity_leaves_the_publication() -> Result<()> {
    for change in ["ALTER TABLE t DROP CONSTRAINT t_pkey", "ALTER TABLE t REPLICA IDENTITY NOTHING"] {
        let pair = Pair::loaded(WITH_OTHER).await?;
        let worker = pair.running().await?;
        pair.source.execute(change).await?;
        eventually("the application's update", async || pair.source.execute("UPDATE t SET n = 0").await)
            .await?;
        worker.logged("reload-needed").await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_reload_takes_a_name_that_another_table_had() -> Result<()> {
    let mut pair = Pair::loaded(WITH_OTHER).await?;
    pair.source
        .execute("ALTER TABLE t RENAME TO x; ALTER TABLE other RENAME TO t; ALTER TABLE x RENAME TO other")
        .await?;
    pair.reload("swapped").await?;
    pair.replicate(&["INSERT INTO t VALUES (1, 'a'); UPDATE other SET n = 0"]).await
}

#[tokio::test]
async fn a_schema_change_that_the_target_refuses_holds_only_its_table() -> Result<()> {
    let pair = Pair::loaded(WITH_OTHER).await?;
    pair.target.execute("CREATE VIEW seen AS TABLE other").await?;
    let changes = "INSERT INTO other VALUES (1, 'a'); ALTER TABLE other ALTER a TYPE text; INSERT INTO other VALUES (2, 'longer text')";
    pair.source.execute_each(&[changes, "UPDATE t SET n = 0"]).await?;
    pair.expect("statement-refused", "public.other").await?;
    assert_eq!(pair.target.text(ROWS).await?, "1|0\n2|0");
    pair.target.execute("DROP VIEW seen").await?;
    pair.sync().await
}

#[tokio::test]
async fn a_resumed_load_survives_a_unique_value_that_moved_between_parts() -> Result<()> {
    let pair = Pair::with(LARGE_TABLE, json!({"fullLoad": {"parallelSegments": 1}})).await?;
    pair.target.execute("CREATE TABLE t (id int PRIMARY KEY, n int UNIQUE, pad text)").await?;
    pair.project.crash_at("part-after-commit").await?;
    pair.replicate(&["UPDATE t SET n = 0 WHERE id = 1", "UPDATE t SET n = 1 WHERE id = 17000"]).await
}

#[tokio::test]
async fn a_column_that_allowed_null_only_for_a_time_stalls_nothing() -> Result<()> {
    let pair = Pair::loaded_with(
        "CREATE TABLE t (id int PRIMARY KEY, n int NOT NULL)",
        json!({"changes": {"applyMode": "Transactional"}}),
    )
    .await?;
    pair.replicate(&[
        "ALTER TABLE t ALTER n DROP NOT NULL",
        "INSERT INTO t VALUES (1, NULL)",
        "UPDATE t SET n = 1",
        "ALTER TABLE t ALTER n SET NOT NULL",
    ])
    .await
}

#[tokio::test]
async fn a_column_that_the_target_got_first_is_used() -> Result<()> {
    let pair = Pair::loaded(ONE_TABLE).await?;
    pair.target.execute("ALTER TABLE t ADD c int; CREATE VIEW seen AS TABLE t").await?;
    pair.replicate(&["ALTER TABLE t ADD c int", "UPDATE t SET c = 7 WHERE id = 1"]).await?;
    assert_eq!(pair.target.text("SELECT * FROM seen ORDER BY 1").await?, "1|1|7\n2|2|NULL");
    Ok(())
}
