//! `changes`: batches, the mode Transactional, spill and lanes.

use super::*;

const THREE_TABLES: &str = "CREATE TABLE a (id int PRIMARY KEY, n int); CREATE TABLE b (LIKE a INCLUDING ALL); CREATE TABLE c (LIKE a INCLUDING ALL);
    INSERT INTO a SELECT i, 0 FROM generate_series(1, 1000) i; INSERT INTO b TABLE a; INSERT INTO c TABLE a";

/// 1,000 transactions of 10 changes.
const BACKLOG: &str = "DO $$ BEGIN FOR i IN 1..1000 LOOP
    INSERT INTO a VALUES (-i, i); UPDATE a SET n = n + 1 WHERE id IN (-i, 1000); DELETE FROM b WHERE id = i;
    INSERT INTO b VALUES (-i, i), (-i - 1000, i); UPDATE c SET n = n + 1 WHERE id = i; UPDATE c SET n = n + 1 WHERE id = 1 + i % 7;
    INSERT INTO c VALUES (-i, i); UPDATE a SET n = i WHERE id = i; COMMIT;
    END LOOP; END $$";

#[tokio::test]
async fn ten_thousand_changes_to_three_tables_take_at_most_ten_statements() -> Result<()> {
    // With a wait as long as Replicate's, since how much arrives in 50 ms depends on the machine.
    let pair = Pair::loaded_with(THREE_TABLES, json!({"changes": {"batch": {"minWait": "30s"}}})).await?;
    pair.watch_target(&["a", "b", "c"], "STATEMENT").await?;
    pair.source.execute(BACKLOG).await?;
    assert_eq!(pair.report().await?["appliedChanges"], 10_000);
    assert_eq!(
        pair.target.text("SELECT count(*) <= 10, count(DISTINCT transaction) FROM seen").await?,
        "t|1"
    );
    pair.sync().await
}

#[tokio::test]
async fn a_full_batch_does_not_wait_and_never_splits_a_transaction() -> Result<()> {
    let batch = json!({"minWait": "1h", "maxWait": "1h", "memory": "8Ki"});
    let pair = Pair::loaded_with(THREE_TABLES, json!({"changes": {"batch": batch}})).await?;
    let _worker = pair.running().await?;
    pair.source.execute(BACKLOG).await?;
    pair.target.until("SELECT count(*) > 1900 FROM a").await?;
    assert_eq!(pair.target.text("SELECT (SELECT count(*) FROM a) = (SELECT count(*) FROM c)").await?, "t");
    Ok(())
}

/// The changes of single commits, made under a running worker, all arrive in one transaction.
async fn arrive_together(settings: Value, commits: usize) -> Result<()> {
    let pair = Pair::loaded_with("CREATE TABLE t (id int PRIMARY KEY)", json!({"changes": settings})).await?;
    let _worker = pair.running().await?;
    // The worker's first commit is prompt whatever its settings.
    pair.source.execute("INSERT INTO t SELECT generate_series(-9, 0)").await?;
    pair.settle().await?;
    let client = pair.source.connect().await?;
    for id in 1..=commits {
        client.batch_execute(&format!("INSERT INTO t VALUES ({id}); SELECT pg_sleep(0.1)")).await?;
    }
    pair.settle().await?;
    assert_eq!(pair.commits_in("t WHERE id > 0").await?, "1");
    Ok(())
}

#[tokio::test]
async fn a_batch_waits_at_least_its_least_wait() -> Result<()> {
    arrive_together(json!({"batch": {"minWait": "5s"}}), 3).await
}

#[tokio::test]
async fn a_transactional_commit_waits_for_its_changes_but_not_for_ever() -> Result<()> {
    let settings =
        |wait| json!({"applyMode": "Transactional", "transactional": {"minChanges": 5, "maxWait": wait}});
    tokio::try_join!(arrive_together(settings("1h"), 5), arrive_together(settings("5s"), 2)).map(drop)
}

#[tokio::test]
async fn a_backlog_gathers_for_as_long_as_the_longest_wait() -> Result<()> {
    let mut commits = Vec::new();
    for wait in ["1h", "0ms"] {
        let pair = Pair::loaded_with(
            "CREATE TABLE t (id int PRIMARY KEY, pad text)",
            json!({"changes": {"batch": {"maxWait": wait}}}),
        )
        .await?;
        let backlog = "DO $$ BEGIN FOR i IN 1..5000 LOOP INSERT INTO t VALUES (i, repeat('x', 1000)); COMMIT; END LOOP; END $$";
        pair.replicate(&[backlog, "SELECT pg_sleep(1)"]).await?;
        commits.push(pair.commits_in("t").await?.parse::<u32>()?);
    }
    assert!(commits[0] == 1 && commits[1] > 1, "{commits:?}");
    Ok(())
}

#[tokio::test]
async fn transactional_applies_every_change_and_keeps_any_order_that_can_be_seen() -> Result<()> {
    let pair = Pair::loaded_with(THREE_TABLES, json!({"changes": {"applyMode": "Transactional"}})).await?;
    pair.replicate(&[BACKLOG]).await?;
    pair.target
        .until("SELECT sum(n_tup_upd) = 5000 FROM pg_stat_user_tables WHERE relname IN ('a', 'b', 'c')")
        .await?;

    pair.watch_target(&["a", "c"], "ROW").await?;
    let changes = [
        "UPDATE a SET n = 1 WHERE id = 2",
        "UPDATE c SET n = 2 WHERE id = 1",
        "UPDATE a SET n = 3 WHERE id = 1",
        "UPDATE a SET n = 4 WHERE id = 2",
    ];
    pair.replicate(&changes).await?;
    assert_eq!(
        pair.target.text("SELECT string_agg(name || new, ' ' ORDER BY place) FROM seen").await?,
        "a(2,1) c(1,2) a(1,3) a(2,4)"
    );
    Ok(())
}

#[tokio::test]
async fn a_missing_row_is_noticed_in_a_long_ordered_run() -> Result<()> {
    let settings = json!({"changes": {"applyMode": "Transactional", "transactional": {"strictOrder": true}}});
    let pair = Pair::loaded_with(THREE_TABLES, settings).await?;
    pair.target.execute("DELETE FROM b WHERE id = 600").await?;
    pair.source.execute(BACKLOG).await?;
    pair.expect("row-not-found", "public.b").await?;
    assert_eq!(pair.target.text("SELECT min(id) FROM a").await?, "-599");
    Ok(())
}

#[tokio::test]
async fn strict_order_holds_where_only_the_targets_log_can_see_it() -> Result<()> {
    for (is_strict, expected) in [(true, "ababababab"), (false, "aaaaabbbbb")] {
        let settings =
            json!({"changes": {"applyMode": "Transactional", "transactional": {"strictOrder": is_strict}}});
        let pair = Pair::loaded_with(THREE_TABLES, settings).await?;
        pair.target
            .execute_each(&[
                "CREATE PUBLICATION onward FOR TABLE a, b",
                "SELECT pg_create_logical_replication_slot('onward', 'pgoutput')",
            ])
            .await?;
        pair.replicate(&["DO $$ BEGIN FOR i IN 1..5 LOOP UPDATE a SET n = 1 WHERE id = i; UPDATE b SET n = 1 WHERE id = i; END LOOP; END $$"]).await?;
        let order = "SELECT string_agg(('x' || encode(substr(data, 2, 4), 'hex'))::bit(32)::int::regclass::text, '' ORDER BY place)
            FROM pg_logical_slot_peek_binary_changes('onward', NULL, NULL, 'proto_version', '1', 'publication_names', 'onward')
                WITH ORDINALITY message(lsn, xid, data, place) WHERE get_byte(data, 0) = ascii('U')";
        assert_eq!(pair.target.text(order).await?, expected);
    }
    Ok(())
}

#[tokio::test]
async fn waiting_changes_go_to_disk_by_memory_or_by_age_and_past_its_limit_are_read_again() -> Result<()> {
    for spill in [json!({"memory": "1Ki"}), json!({"age": "10ms"}), json!({"memory": "1Ki", "disk": "4Ki"})] {
        let pair = Pair::with(ONE_TABLE, json!({"changes": {"spill": spill}})).await?;
        let snapshot = pair.project.gate("snapshot-taken");
        let worker = pair.project.spawn(&["run"], &[snapshot.action()])?;
        snapshot.reached().await?;
        pair.source.execute("INSERT INTO t SELECT i, i FROM generate_series(3, 1000) i").await?;
        if spill["disk"].is_string() {
            worker.logged("dropping a table's cache").await?;
        } else {
            eventually("a spill file", async || {
                let files = std::fs::read_dir(format!("/proc/{}/fd", worker.id()?))?
                    .filter_map(|file| file.ok()?.path().read_link().ok());
                files
                    .into_iter()
                    .find(|file| file.to_string_lossy().ends_with("(deleted)"))
                    .context("there is none")
            })
            .await?;
        }
        snapshot.open()?;
        pair.settle().await?;
    }
    Ok(())
}

#[tokio::test]
async fn lanes_write_tables_apart_keep_linked_ones_together_and_survive_a_kill_between_them() -> Result<()> {
    let pair = Pair::loaded_with(THREE_TABLES, json!({"changes": {"lanes": 3}})).await?;
    pair.target.execute("ALTER TABLE c ADD FOREIGN KEY (id) REFERENCES a").await?;
    pair.replicate(&[
        "INSERT INTO a VALUES (0, 0); INSERT INTO b VALUES (0, 0); INSERT INTO c VALUES (0, 0)",
    ])
    .await?;
    let same =
        "SELECT a.xmin = b.xmin, a.xmin = c.xmin FROM a JOIN b USING (id) JOIN c USING (id) WHERE id = 0";
    assert_eq!(pair.target.text(same).await?, "f|t");

    pair.source.execute(BACKLOG).await?;
    pair.project.crash_at("batch-after-commit").await?;
    pair.sync().await
}
