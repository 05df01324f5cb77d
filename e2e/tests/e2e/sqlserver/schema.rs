//! Changes of definition at the source.

use super::*;

#[tokio::test]
async fn fault_36_values_written_before_a_second_capture_instance_are_read_again() -> Result<()> {
    let schema =
        format!("{ONE_TABLE}; CREATE TABLE keyless (id int); INSERT INTO keyless VALUES (1), (1), (2)");
    let pair = Pair::loaded(SqlServer::start().await?, &schema, json!({})).await?;
    let worker = pair.running().await?;
    pair.source
        .execute("ALTER TABLE t ADD note nvarchar(9); ALTER TABLE keyless ADD note nvarchar(9)")
        .await?;
    pair.source.execute("UPDATE t SET note = N'between' WHERE id = 1; INSERT INTO t VALUES (3, 3, N'between'); UPDATE TOP (1) keyless SET note = N'x'").await?;
    worker.logged("table dbo.t is replicated without note").await?;
    worker.stop().await?;
    pair.source.execute("UPDATE t SET n = 9 WHERE id = 3").await?;
    pair.source.enable_cdc("t", "t_2").await?;
    pair.source.enable_cdc("keyless", "keyless_2").await?;
    pair.source
        .execute("INSERT INTO t VALUES (4, 4, N'after'); INSERT INTO keyless VALUES (3, N'y')")
        .await?;
    pair.project.crash_at("batch-before-commit").await?;
    pair.replicate("UPDATE t SET id = id + 1").await?;
    pair.source.execute("EXEC sys.sp_cdc_disable_table @source_schema = N'dbo', @source_name = N't', @capture_instance = N't'").await?;
    pair.replicate("UPDATE t SET note = N'last' WHERE id = 3; DELETE FROM keyless WHERE note = N'y'").await?;
    pair.compare("SELECT * FROM dbo.keyless ORDER BY id, COALESCE(note, '')").await
}

#[tokio::test]
async fn columns_are_added_again_and_again_with_no_help() -> Result<()> {
    for capture in both_methods() {
        let mut pair = Pair::bare(SqlServer::start().await?, ONE_TABLE).await?;
        pair.source.make_source().await?;
        pair.edit_source(json!({"capture": capture}));
        pair.edit_source(json!({"capture": {"enableCdc": true}}));
        pair.project.catch_up().await?;
        for (column, change) in
            [("a int", "a = 5"), ("b decimal(9,2) NOT NULL DEFAULT 7", "n = 3"), ("c AS n * 2", "n = 4")]
        {
            pair.source.execute(&format!("ALTER TABLE t ADD {column}")).await?;
            pair.replicate(&format!("UPDATE t SET {change} WHERE id = 1")).await?;
            pair.replicate("UPDATE t SET id = id + 2 WHERE id > 1").await?;
        }
    }
    Ok(())
}

#[tokio::test]
async fn a_row_from_before_a_column_is_matched_by_that_columns_default() -> Result<()> {
    let pair = Pair::loaded(
        SqlServer::start().await?,
        "CREATE TABLE t (id int); INSERT INTO t VALUES (1), (2)",
        log(json!({})),
    )
    .await?;
    pair.replicate("ALTER TABLE t ADD price decimal(9,2) NOT NULL DEFAULT 7").await?;
    pair.replicate("DELETE FROM t WHERE id = 1; UPDATE t SET price = 8").await
}

#[tokio::test]
async fn a_wider_type_and_a_dropped_column_are_followed_and_a_lossy_type_is_not() -> Result<()> {
    let schema = "CREATE TABLE t (id int PRIMARY KEY, n int, name varchar(3), old int, price decimal(9,2)); INSERT INTO t VALUES (1, 1, 'abc', 1, 1.25)";
    let mut pair = Pair::loaded(SqlServer::start().await?, schema, json!({})).await?;
    pair.project.edit_task(json!({"ddl": {"dropColumn": "Follow"}}));
    pair.source.execute("UPDATE t SET n = 2; ALTER TABLE t ALTER COLUMN n bigint; ALTER TABLE t ALTER COLUMN name varchar(9); ALTER TABLE t DROP COLUMN old").await?;
    pair.replicate("INSERT INTO t VALUES (2, 5000000000, 'abcdefghi', 2.5)").await?;
    pair.source.execute("ALTER TABLE t ALTER COLUMN price decimal(9,1)").await?;
    pair.expect("reload-needed", "price").await?;
    pair.reload().await?;
    pair.replicate("DELETE FROM t WHERE id = 2").await
}

#[tokio::test]
async fn the_log_is_read_across_a_rebuild_but_not_across_two_or_a_rewritten_column() -> Result<()> {
    let mut pair = Pair::loaded(SqlServer::start().await?, ONE_TABLE, log(json!({}))).await?;
    const REBUILD: &str =
        "UPDATE t SET n = n + 1 WHERE id = 1; ALTER TABLE t REBUILD; UPDATE t SET n = n + 1 WHERE id = 2;";
    for _ in 0..2 {
        pair.replicate(REBUILD).await?;
    }
    pair.source.execute(&REBUILD.repeat(2)).await?;
    pair.expect("reload-needed", "rebuilt twice").await?;
    pair.reload().await?;
    pair.replicate("UPDATE t SET n = 0").await?;
    pair.source.execute("UPDATE t SET n = 1; ALTER TABLE t ALTER COLUMN n bigint").await?;
    pair.expect("reload-needed", "a column was rewritten").await?;
    pair.reload().await?;
    pair.replicate("UPDATE t SET n = 5000000000").await
}

#[tokio::test]
async fn a_partition_switch_stops_its_table_in_the_log() -> Result<()> {
    let mut pair = Pair::loaded(SqlServer::start().await?, ONE_TABLE, log(json!({}))).await?;
    pair.project.edit_task(json!({"tables": {"include": ["dbo.t"]}}));
    pair.source
        .execute("CREATE TABLE archive (id int PRIMARY KEY, n int); ALTER TABLE t SWITCH TO archive")
        .await?;
    pair.expect("reload-needed", "a partition was switched").await?;
    pair.project.edit_task(json!({"reloads": [{"id": "switched", "tables": ["dbo.t"]}]}));
    pair.replicate("INSERT INTO t VALUES (3, 3)").await?;
    pair.replicate("INSERT INTO t VALUES (4, 4)").await
}

#[tokio::test]
async fn tables_come_and_go_while_others_flow_and_disabled_capture_is_a_gap() -> Result<()> {
    for capture in both_methods() {
        let pair = Pair::loaded(
            SqlServer::start().await?,
            &format!("{ONE_TABLE}; CREATE TABLE old (id int)"),
            capture,
        )
        .await?;
        pair.source.execute("INSERT INTO old VALUES (1); DROP TABLE old; CREATE TABLE new (id int); INSERT INTO new VALUES (1)").await?;
        pair.source.enable_cdc("new", "new").await?;
        pair.replicate("INSERT INTO new VALUES (2); INSERT INTO t VALUES (3, 3)").await?;
        pair.compare("SELECT * FROM dbo.new ORDER BY id").await?;
        pair.source.execute("EXEC sys.sp_cdc_disable_table @source_schema = N'dbo', @source_name = N't', @capture_instance = N'all'").await?;
        pair.expect("changes-lost", "disabled for table dbo.t").await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_time_without_capture_is_a_gap_in_the_log() -> Result<()> {
    let mut pair = Pair::loaded(SqlServer::start().await?, ONE_TABLE, log(json!({}))).await?;
    pair.source.execute("EXEC sys.sp_cdc_disable_table @source_schema = N'dbo', @source_name = N't', @capture_instance = N'all'").await?;
    pair.source.execute("TRUNCATE TABLE t").await?;
    pair.source.enable_cdc("t", "again").await?;
    pair.expect("changes-lost", "disabled and enabled again").await?;
    pair.project.edit_task(json!({"reloads": [{"id": "truncated", "tables": ["*"]}]}));
    pair.replicate("INSERT INTO t VALUES (3, 3)").await
}
