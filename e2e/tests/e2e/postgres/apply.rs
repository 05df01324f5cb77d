//! Changes of every kind reach exactly their rows, once.

use super::*;

const DOCUMENTS: &str =
    "CREATE TABLE t (id int PRIMARY KEY, n int, doc text); ALTER TABLE t ALTER doc SET STORAGE EXTERNAL;
    INSERT INTO t SELECT i, 0, repeat(i::text, 20000) FROM generate_series(1, 9) i;";

#[tokio::test]
async fn fault_01_an_unchanged_toast_value_stays() -> Result<()> {
    let pair = Pair::loaded(DOCUMENTS).await?;
    pair.replicate(&["UPDATE t SET n = 1", "UPDATE t SET doc = 'short' WHERE id < 3"]).await?;
    pair.replicate(&["INSERT INTO t VALUES (10, 0, repeat('x', 20000))", "UPDATE t SET n = 2 WHERE id = 10"])
        .await?;
    pair.replicate(&["ALTER TABLE t REPLICA IDENTITY FULL", "UPDATE t SET n = 3"]).await
}

#[tokio::test]
async fn fault_02_a_key_update_moves_the_whole_row() -> Result<()> {
    let pair = Pair::loaded(DOCUMENTS).await?;
    pair.replicate(&["UPDATE t SET id = 1001 WHERE id = 1"]).await?;
    pair.replicate(&[
        "INSERT INTO t VALUES (1, 0, repeat('x', 20000))",
        "UPDATE t SET id = 1002 WHERE id = 1",
    ])
    .await
}

#[tokio::test]
async fn a_key_that_is_stored_out_of_line_finds_its_row() -> Result<()> {
    let pair = Pair::loaded(
        "CREATE TABLE t (id text PRIMARY KEY, n int); ALTER TABLE t ALTER id SET STORAGE EXTERNAL;
        INSERT INTO t VALUES (repeat('a', 2500), 0), (repeat('b', 2500), 0)",
    )
    .await?;
    pair.replicate(&["UPDATE t SET n = 1", "DELETE FROM t WHERE id > 'b'"]).await
}

#[tokio::test]
async fn fault_05_rows_that_share_a_position_survive_a_kill() -> Result<()> {
    let pair = Pair::loaded("CREATE TABLE t (id int, pad text); ALTER TABLE t REPLICA IDENTITY FULL").await?;
    let mut copy = pair.source.program("psql");
    let mut file = tempfile::NamedTempFile::new()?;
    (0..10_000)
        .try_for_each(|id| std::io::Write::write_all(&mut file, format!("{id}\t{id:01500}\n").as_bytes()))?;
    ensure!(copy.args(["-Xqc", "COPY t FROM STDIN"]).stdin(file.reopen()?).status()?.success());
    pair.project.crash_at("piece-applied").await?;
    assert_eq!(pair.target.text("SELECT count(*) FROM t").await?, "0");
    pair.sync().await
}

#[tokio::test]
async fn fault_06_a_transaction_open_across_a_restart_arrives() -> Result<()> {
    let pair = Pair::loaded(ONE_TABLE).await?;
    let early = pair.source.connect().await?;
    early.batch_execute("BEGIN; INSERT INTO t VALUES (3, 3)").await?;
    pair.replicate(&["INSERT INTO t VALUES (4, 4)"]).await?;
    early.batch_execute("COMMIT").await?;
    pair.sync().await
}

/// The second commit record starts exactly where the first, which is the checkpoint, ends.
#[tokio::test]
async fn a_commit_that_starts_at_the_checkpoint_is_not_dropped() -> Result<()> {
    let pair = Pair::apart("CREATE TABLE t (id int); ALTER TABLE t REPLICA IDENTITY FULL").await?;
    pair.sync().await?;
    let (first, second) = (pair.source.connect().await?, pair.source.connect().await?);
    first.batch_execute("BEGIN; INSERT INTO t VALUES (1)").await?;
    second.batch_execute("BEGIN; INSERT INTO t VALUES (2)").await?;
    let worker = pair.project.spawn(&["run"], &["batch-after-commit=return".into()])?;
    worker.logged("capturing changes").await?;
    first.batch_execute("COMMIT").await?;
    worker.wait().await?;
    second.batch_execute("COMMIT").await?;
    pair.sync().await
}

#[tokio::test]
async fn fault_07_a_huge_transaction_takes_little_memory_and_appears_at_once() -> Result<()> {
    let pair = Pair::loaded("CREATE TABLE t (id int PRIMARY KEY, pad text)").await?;
    let worker = pair.running().await?;
    pair.source
        .execute("INSERT INTO t SELECT i, repeat(md5(i::text), 1000) FROM generate_series(1, 10000) i")
        .await?;
    pair.target.until("SELECT count(*) > 0 FROM t").await?;
    let digest = "SELECT count(*), sum(id * hashtext(pad)::int8) FROM t";
    assert_eq!(pair.target.text(digest).await?, pair.source.text(digest).await?);
    // The transaction has 320 MB.
    let peak = tailrace_e2e::peak_memory_bytes(worker.id()?)?;
    assert!(peak < 160 << 20, "{peak}");
    Ok(())
}

#[tokio::test]
async fn fault_12_a_truncate_keeps_its_place_in_a_batch() -> Result<()> {
    let pair = Pair::loaded(&format!(
        "{ONE_TABLE} CREATE TABLE heir () INHERITS (t); ALTER TABLE heir REPLICA IDENTITY FULL"
    ))
    .await?;
    pair.replicate(&["INSERT INTO t VALUES (3, 3); TRUNCATE t; INSERT INTO t VALUES (4, 4)"]).await?;
    pair.source.execute("INSERT INTO heir VALUES (5, 5); TRUNCATE ONLY t").await?;
    pair.project.catch_up().await?;
    assert_eq!(
        pair.target.text("SELECT 't', * FROM t UNION ALL SELECT 'heir', * FROM heir").await?,
        "heir|5|5"
    );
    Ok(())
}

#[tokio::test]
async fn fault_16_unique_values_can_be_swapped() -> Result<()> {
    let table = "CREATE TABLE t (id int PRIMARY KEY, u text UNIQUE);";
    let pair = Pair::new(&format!("{table} INSERT INTO t VALUES (1, 'a'), (2, 'b')")).await?;
    pair.target.execute(table).await?;
    pair.sync().await?;
    pair.replicate(&["UPDATE t SET u = 'tmp' WHERE id = 1; UPDATE t SET u = 'a' WHERE id = 2; UPDATE t SET u = 'b' WHERE id = 1"]).await
}

fn family(action: &str) -> String {
    format!(
        "CREATE TABLE parent (id int PRIMARY KEY);
        CREATE TABLE child (id int PRIMARY KEY, parent int REFERENCES parent {action}, note text);"
    )
}

#[tokio::test]
async fn fault_17_foreign_keys_hold_without_the_right_to_be_a_replica() -> Result<()> {
    let mut pair = Pair::new(&family("")).await?;
    let grants = "GRANT CREATE ON DATABASE target TO plain; GRANT ALL ON parent, child TO plain";
    pair.log_in_as("plain", Side::Target, &format!("{} {grants}", family(""))).await?;
    pair.sync().await?;
    pair.replicate(&[
        "INSERT INTO child VALUES (0)",
        "INSERT INTO parent VALUES (1), (2); INSERT INTO child VALUES (1, 1)",
    ])
    .await?;
    pair.replicate(&[
        "INSERT INTO parent VALUES (3)",
        "DELETE FROM child WHERE id = 1; DELETE FROM parent WHERE id = 1",
    ])
    .await?;
    pair.replicate(&["TRUNCATE child, parent"]).await
}

#[tokio::test]
async fn triggers_and_cascades_in_the_target_stay_silent_or_are_refused() -> Result<()> {
    let tables = family("ON DELETE CASCADE");
    let mut pair = Pair::new(&format!(
        "{tables} INSERT INTO parent VALUES (1); INSERT INTO child VALUES (1, 1, 'kept')"
    ))
    .await?;
    let meddle = "CREATE FUNCTION meddle() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN NEW.note = 'changed'; RETURN NEW; END $$;
        CREATE TRIGGER meddle BEFORE INSERT OR UPDATE ON child FOR EACH ROW EXECUTE FUNCTION meddle();";
    let grants = "GRANT CREATE ON DATABASE target TO plain; GRANT ALL ON parent, child TO plain";
    pair.log_in_as("plain", Side::Target, &format!("{tables} {meddle} {grants}")).await?;
    let grant = r#"GRANT SET ON PARAMETER session_replication_role TO "plain""#;
    pair.expect("no-privilege", grant).await?;
    pair.target.execute(grant).await?;
    pair.sync().await?;
    pair.replicate(&[
        "INSERT INTO parent VALUES (2); INSERT INTO child VALUES (2, 2, 'kept')",
        "DELETE FROM parent WHERE id = 1",
    ])
    .await
}

#[tokio::test]
async fn fault_18_without_a_key_exactly_one_identical_row_changes() -> Result<()> {
    let pair = Pair::loaded(
        "CREATE TABLE t (id int, n numeric, j json); ALTER TABLE t REPLICA IDENTITY FULL;
        INSERT INTO t VALUES (1, NULL, NULL), (1, NULL, NULL), (2, 1.0, '{}'), (2, 1.00, '{}'), (3, 0, '[]'), (3, 0, '[ ]')",
    )
    .await?;
    pair.replicate(&[
        "DELETE FROM t WHERE ctid = '(0,2)'",
        "UPDATE t SET id = 4 WHERE n::text = '1.00'",
        "DELETE FROM t WHERE j::text = '[ ]'",
    ])
    .await
}

#[tokio::test]
async fn fault_19_null_is_not_replaced_by_a_default_and_own_columns_stay() -> Result<()> {
    let pair =
        Pair::new("CREATE TABLE t (id int PRIMARY KEY, c int DEFAULT 1234); INSERT INTO t VALUES (1, NULL)")
            .await?;
    let table = "CREATE TABLE t (id int GENERATED ALWAYS AS IDENTITY PRIMARY KEY, c int DEFAULT 1234, own text DEFAULT 'new')";
    pair.target.execute(table).await?;
    pair.sync().await?;
    pair.target.execute("UPDATE t SET own = 'mine'").await?;
    pair.replicate(&["INSERT INTO t VALUES (7, NULL)", "UPDATE t SET c = 5 WHERE id = 1"]).await?;
    assert_eq!(pair.target.text("SELECT * FROM t ORDER BY id").await?, "1|5|mine\n7|NULL|new");
    Ok(())
}

#[tokio::test]
async fn a_deferrable_key_may_repeat_within_a_transaction() -> Result<()> {
    let pair = Pair::loaded(
        "CREATE TABLE t (id int PRIMARY KEY DEFERRABLE, n int); ALTER TABLE t REPLICA IDENTITY FULL;
        INSERT INTO t SELECT i, i FROM generate_series(1, 20) i",
    )
    .await?;
    pair.replicate(&["UPDATE t SET id = id + 1", "DELETE FROM t WHERE id = 5"]).await
}

#[tokio::test]
async fn a_missing_row_stalls_after_the_transactions_before_it_and_names_no_value() -> Result<()> {
    let pair =
        Pair::loaded("CREATE TABLE t (id text PRIMARY KEY, n int); INSERT INTO t VALUES ('private', 0)")
            .await?;
    pair.target.execute("DELETE FROM t").await?;
    let changes = [
        "INSERT INTO t VALUES ('before')",
        "INSERT INTO t VALUES ('with'); UPDATE t SET n = 1",
        "INSERT INTO t VALUES ('after')",
    ];
    pair.source.execute_each(&changes).await?;
    assert!(!pair.expect("row-not-found", "table public.t").await?.contains("private"));
    assert_eq!(pair.target.text("SELECT * FROM t").await?, "before|NULL");
    pair.target.execute("INSERT INTO t VALUES ('private', 0), ('after', 0)").await?;
    assert!(!pair.expect("constraint-violated", "t_pkey").await?.contains("(after)"));
    pair.target.execute("DELETE FROM t WHERE id = 'after'").await?;
    pair.sync().await
}

#[tokio::test]
async fn fault_43_a_frozen_worker_is_fenced_and_holds_no_lock() -> Result<()> {
    let pair = Pair::loaded("CREATE TABLE t (id int PRIMARY KEY, pad text)").await?;
    pair.source.execute("INSERT INTO t SELECT i, repeat('x', 1500) FROM generate_series(1, 10000) i").await?;
    let piece = pair.project.gate("piece-applied");
    let stale = pair.project.spawn(&["run"], &[piece.action()])?;
    piece.reached().await?;
    stale.signal("STOP").await?;
    pair.replicate(&["UPDATE t SET pad = 'new' WHERE id < 10"]).await?;
    piece.open()?;
    stale.signal("CONT").await?;
    assert!(stale.wait().await?.expect_code(1)?.stderr.contains("fenced: "));
    pair.sync().await
}

#[tokio::test]
async fn a_worker_frozen_in_copy_is_ended_by_its_successor() -> Result<()> {
    let mut pair =
        Pair::new("CREATE TABLE t (id int PRIMARY KEY, v text); INSERT INTO t SELECT generate_series(1, 300), repeat('x', 100000)")
            .await?;
    let stale = pair.project.edit_task(json!({"fullLoad": {"rowsPerSecond": 10}})).start()?;
    pair.target.until("SELECT count(*) > 0 FROM pg_stat_progress_copy WHERE command = 'COPY FROM'").await?;
    stale.signal("STOP").await?;
    pair.project.edit_task(json!({"fullLoad": null}));
    pair.sync().await?;
    stale.signal("CONT").await?;
    assert!(stale.wait().await?.expect_code(1)?.stderr.contains("fenced: "));
    pair.sync().await
}

#[tokio::test]
async fn writers_share_the_fence_and_a_claim_waits_for_them() -> Result<()> {
    let pair = Pair::loaded(ONE_TABLE).await?;
    let writers = [pair.target.connect().await?, pair.target.connect().await?];
    for writer in &writers {
        writer
            .batch_execute("BEGIN; SELECT tailrace.hold_fence(identity, token, session) FROM tailrace.fence")
            .await?;
    }
    let successor = pair.project.start()?;
    pair.target.until("SELECT count(*) > 0 FROM pg_stat_activity WHERE wait_event_type = 'Lock' AND query LIKE '%tailrace.fence%'").await?;
    assert_eq!(pair.target.text("SELECT epoch FROM tailrace.fence").await?, "1");
    drop(writers);
    successor.logged("capturing changes").await
}

/// No session is ended here, so only the check in the server stands between the worker and its commit.
#[tokio::test]
async fn the_fence_stops_a_commit_that_is_already_on_its_way() -> Result<()> {
    let pair = Pair::loaded(ONE_TABLE).await?;
    let worker = pair.running().await?;
    pair.target.execute("UPDATE tailrace.fence SET token = 'another'").await?;
    pair.source.execute("UPDATE t SET n = 0").await?;
    assert!(worker.wait().await?.expect_code(1)?.stderr.contains("fenced: "));
    assert_eq!(pair.target.text("SELECT * FROM t ORDER BY id").await?, "1|1\n2|2");
    Ok(())
}

#[tokio::test]
async fn commits_are_durable_whatever_the_target_prefers() -> Result<()> {
    let lazy =
        Postgres::builder(LATEST).setting("synchronous_commit", "off").setting("wal_writer_delay", "10s");
    let pair = Pair::on(vec![Postgres::builder(LATEST), lazy], ONE_TABLE).await?;
    pair.sync().await?;
    pair.replicate(&["UPDATE t SET n = 0"]).await?;
    pair.servers[1].crash()?;
    pair.servers[1].resume()?;
    pair.source.compare(&pair.target).await
}

#[tokio::test]
async fn catching_up_includes_asynchronous_commits() -> Result<()> {
    let lazy =
        Postgres::builder(LATEST).setting("synchronous_commit", "off").setting("wal_writer_delay", "1s");
    let pair = Pair::on(vec![lazy, Postgres::builder(LATEST)], ONE_TABLE).await?;
    pair.sync().await?;
    pair.replicate(&["UPDATE t SET n = 0"]).await
}
