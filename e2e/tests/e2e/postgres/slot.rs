//! The slot moves on when it may, and a gap in the log is never skipped.

use super::*;

const REPLICATION_OBJECTS: &str =
    "SELECT slot_name FROM pg_replication_slots UNION ALL SELECT pubname FROM pg_publication";

#[tokio::test]
async fn fault_03_an_idle_task_frees_the_log_without_writing_to_the_source() -> Result<()> {
    let mut pair = Pair::apart(&format!("{ONE_TABLE} CREATE TABLE unpublished (n int)")).await?;
    pair.project.edit_task(json!({"tables": {"include": ["public.t"]}})).catch_up().await?;
    let worker = pair.project.start()?;
    worker.logged("capturing changes").await?;
    pair.source.execute("INSERT INTO unpublished SELECT generate_series(1, 100000)").await?;
    pair.servers[0]
        .database("postgres")
        .execute("CREATE TABLE elsewhere AS SELECT generate_series(1, 100000)")
        .await?;
    let end = pair.source.text("SELECT pg_current_wal_lsn()").await?;
    pair.source.until(&format!("SELECT confirmed_flush_lsn >= '{end}' FROM pg_replication_slots")).await?;
    worker.kill().await?;
    pair.source.execute("UPDATE t SET n = 0").await?;
    pair.project.catch_up().await?;
    pair.source.compare_table(&pair.target, "t").await
}

#[tokio::test]
async fn fault_04_a_missing_overtaken_or_invalidated_slot_is_a_named_gap() -> Result<()> {
    let mut pair = Pair::loaded(ONE_TABLE).await?;
    let slot = pair.source.text("SELECT slot_name FROM pg_replication_slots WHERE failover").await?;
    let (drop, create) = (
        format!("SELECT pg_drop_replication_slot('{slot}')"),
        format!("SELECT pg_create_logical_replication_slot('{slot}', 'pgoutput')"),
    );
    let (unpublish, write) = (format!("DROP PUBLICATION {slot}"), "UPDATE t SET n = n + 1");
    let outrun = ["ALTER SYSTEM SET max_slot_wal_keep_size = 0", "SELECT pg_reload_conf()"];
    let outrun = [
        &outrun[..],
        &[write, "SELECT pg_switch_wal()", "CHECKPOINT"].repeat(3),
        &["ALTER SYSTEM RESET ALL", outrun[1]],
    ]
    .concat();
    for (statements, words) in [
        (&[write, &drop][..], "no longer exists"),
        (&[write, &drop, &create], "starts at"),
        (&[write, &unpublish], "has been dropped"),
        (&outrun, "invalidated"),
    ] {
        let before = pair.target.text("SELECT * FROM t ORDER BY id").await?;
        pair.source.until("SELECT NOT bool_or(active) FROM pg_replication_slots").await?;
        pair.source.execute_each(statements).await?;
        pair.expect("log-gap", words).await?;
        assert_eq!(pair.target.text("SELECT * FROM t ORDER BY id").await?, before);
        pair.reload(words).await?;
    }
    Ok(())
}

#[tokio::test]
async fn fault_04_a_promoted_standby_that_lacks_applied_changes_is_a_named_gap() -> Result<()> {
    let mut pair = Pair::apart(ONE_TABLE).await?;
    pair.sync().await?;
    let standby = pair.servers[0].standby()?;
    standby.promote()?;
    let promoted = standby.database("source");
    pair.source.execute("SELECT pg_switch_wal()").await?;
    pair.replicate(&["INSERT INTO t VALUES (3, 3)"]).await?;
    (pair.project.source, pair.source) = (promoted.endpoint(SECRET), promoted);
    pair.expect("log-gap", "forked at").await?;
    pair.reload("after-failover").await?;
    let stranger = pair.servers[1].create_database("source").await?;
    stranger.execute(ONE_TABLE).await?;
    pair.project.source = stranger.endpoint(SECRET);
    pair.project.expect_fault("log-gap").await.map(drop)
}

#[tokio::test]
async fn a_failover_slot_carries_the_task_to_a_promoted_standby() -> Result<()> {
    let mut pair = Pair::apart(ONE_TABLE).await?;
    pair.source.execute("SELECT pg_create_physical_replication_slot('standby', true)").await?;
    let standby = pair.servers[0].standby()?;
    let promoted = standby.database("source");
    for setting in ["primary_slot_name = standby", "hot_standby_feedback = on", "sync_replication_slots = on"]
    {
        promoted.execute(&format!("ALTER SYSTEM SET {setting}")).await?;
    }
    standby.restart()?;
    pair.source.until("SELECT xmin IS NOT NULL FROM pg_replication_slots").await?;
    pair.sync().await?;
    tailrace_e2e::eventually("a synchronised slot", async || {
        if promoted.text("SELECT count(*) FROM pg_replication_slots WHERE NOT temporary").await? != "1" {
            pair.replicate(&["CHECKPOINT"]).await?;
            anyhow::bail!("not yet");
        }
        Ok(())
    })
    .await?;
    pair.source.execute("INSERT INTO t VALUES (3, 3)").await?;
    pair.servers[0].stop()?;
    standby.promote()?;
    (pair.project.source, pair.source) = (promoted.endpoint(SECRET), promoted);
    pair.replicate(&["UPDATE t SET n = 0"]).await
}

#[tokio::test]
async fn release_drops_our_slot_and_publication_and_keeps_the_data() -> Result<()> {
    let pair = Pair::loaded(ONE_TABLE).await?;
    assert_eq!(pair.source.rows(REPLICATION_OBJECTS).await?.len(), 2);
    for _ in 0..2 {
        pair.project.command(&["release"]).await?.expect_code(0)?;
        assert_eq!(pair.source.text(REPLICATION_OBJECTS).await?, "");
    }
    pair.source.compare(&pair.target).await
}

#[tokio::test]
async fn a_named_slot_and_publication_are_used_and_left_alone() -> Result<()> {
    let mut pair = Pair::new(&format!("{ONE_TABLE} CREATE TABLE unselected (id int PRIMARY KEY)")).await?;
    pair.log_in_as("reader", Side::Source, "ALTER ROLE reader REPLICATION; GRANT SELECT ON t TO reader")
        .await?;
    let settings = json!({"postgres": {"slot": "theirs", "publication": "It's \"theirs\""}});
    pair.project.edit_task(json!({"source": settings, "tables": {"include": ["public.t"]}}));
    pair.expect("no-slot", "pg_create_logical_replication_slot").await?;
    pair.source.execute("SELECT pg_create_logical_replication_slot('theirs', 'pgoutput')").await?;
    pair.expect("no-publication", "CREATE PUBLICATION").await?;
    pair.source.execute(r#"UPDATE t SET n = 5; CREATE PUBLICATION "It's ""theirs""" FOR TABLE unselected, t WHERE (id > 1)"#).await?;
    pair.expect("not-published", "no row filter").await?;
    pair.source.execute(r#"ALTER PUBLICATION "It's ""theirs""" SET TABLE unselected, t"#).await?;
    pair.project.catch_up().await?;
    pair.source.execute("UPDATE t SET n = 0; INSERT INTO unselected VALUES (1)").await?;
    pair.project.catch_up().await?;
    pair.source.compare_table(&pair.target, "t").await?;
    pair.project.command(&["release"]).await?.expect_code(0)?;
    assert_eq!(pair.source.text(REPLICATION_OBJECTS).await?, "theirs\nIt's \"theirs\"");
    Ok(())
}
