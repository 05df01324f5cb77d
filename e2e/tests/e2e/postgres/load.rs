//! The full load, and its hand-over to the stream, under writes, DDL and crashes.

use super::*;

/// Runs the statements once the snapshot is taken and a part is in, and lets the load go on.
async fn during_load(pair: &Pair, statements: &[&str]) -> Result<Process> {
    let part = pair.project.gate("part-after-commit");
    // Every loader waits at the gate, so that no read holds the table's lock.
    let worker = pair.project.spawn(&["run"], &[part.action().replace("1*return", "return")])?;
    part.reached().await?;
    pair.source.execute_each(statements).await?;
    tailrace_e2e::eventually("equal tables", async || {
        drop(part.open());
        pair.source.compare(&pair.target).await
    })
    .await?;
    Ok(worker)
}

#[tokio::test]
async fn fault_22_changes_during_the_load_arrive_once() -> Result<()> {
    let keyless =
        "CREATE TABLE keyless (LIKE t) WITH (fillfactor = 10); ALTER TABLE keyless REPLICA IDENTITY FULL;
        INSERT INTO keyless SELECT * FROM t WHERE id < 9000";
    let pair = Pair::new(&format!("{LARGE_TABLE} {keyless}")).await?;
    let changes = ["t", "keyless"].map(|table| {
        format!(
            "INSERT INTO {table} VALUES (0, 0, ''), (20000, 0, ''); UPDATE {table} SET n = -n WHERE id % 1000 = 1;
            DELETE FROM {table} WHERE id % 1000 = 2; UPDATE {table} SET id = -id WHERE id % 1000 = 3"
        )
    });
    during_load(&pair, &[&changes[0], &changes[1]]).await.map(drop)
}

#[tokio::test]
async fn fault_21_columns_added_and_dropped_during_the_load_shift_nothing() -> Result<()> {
    let pair = Pair::new(&format!("{LARGE_TABLE} CREATE TABLE other (id int PRIMARY KEY)")).await?;
    let changes = [
        "UPDATE t SET n = 0 WHERE id % 1000 = 0",
        "ALTER TABLE t ADD added int DEFAULT 7, DROP n",
        "INSERT INTO t VALUES (0, 'new', 8); INSERT INTO other VALUES (1)",
    ];
    during_load(&pair, &changes).await.map(drop)
}

#[tokio::test]
async fn a_table_retyped_during_its_load_is_loaded_again() -> Result<()> {
    let pair = Pair::new(LARGE_TABLE).await?;
    let worker = during_load(&pair, &["ALTER TABLE t ALTER n TYPE bigint USING n * 2"]).await?;
    worker.logged("loading a table again").await
}

#[tokio::test]
async fn a_table_vacuumed_between_page_ranges_loses_no_row() -> Result<()> {
    let keyless =
        "ALTER TABLE t DROP CONSTRAINT t_pkey, REPLICA IDENTITY FULL; DELETE FROM t WHERE id % 4 = 0";
    let pair = Pair::new(&format!("{LARGE_TABLE} {keyless}")).await?;
    during_load(&pair, &["VACUUM FULL t"]).await?.logged("loading a table again").await
}

#[tokio::test]
async fn columns_that_swap_names_during_the_load_keep_their_values() -> Result<()> {
    let pair = Pair::new(&format!("{LARGE_TABLE} ALTER TABLE t ADD m int DEFAULT 0")).await?;
    let swap = "ALTER TABLE t RENAME n TO x; ALTER TABLE t RENAME m TO n; ALTER TABLE t RENAME x TO m";
    during_load(&pair, &[swap]).await.map(drop)
}

#[tokio::test]
async fn a_reused_key_keeps_its_toast_value_across_a_resumed_load() -> Result<()> {
    let documents = "ALTER TABLE t ALTER pad SET STORAGE EXTERNAL; UPDATE t SET pad = repeat('old', 9000) WHERE id = 16900";
    let pair = Pair::new(&format!("{LARGE_TABLE} {documents}")).await?;
    pair.project.crash_at("part-after-commit=1*off->return").await?;
    let loaded = "SELECT count(*) FILTER (WHERE id = 16900), count(*) > 0 FROM t";
    assert_eq!(pair.target.text(loaded).await?, "0|t");
    let reuse = "DELETE FROM t WHERE id = 5; UPDATE t SET id = 5 WHERE id = 16900; INSERT INTO t VALUES (16900, 0, repeat('new', 9000))";
    pair.source.execute_each(&[reuse, "UPDATE t SET n = 0 WHERE id % 500 = 0"]).await?;
    assert!(pair.project.catch_up().await?.stderr.contains("resuming the load"));
    pair.source.compare(&pair.target).await
}

#[tokio::test]
async fn a_load_split_by_a_key_of_text_and_date_resumes() -> Result<()> {
    let pair = Pair::new(
        "CREATE TABLE t (day date, name text, pad text, PRIMARY KEY (name, day)) WITH (fillfactor = 10);
        INSERT INTO t SELECT '2000-01-01'::date + i, 'o''\\' || i % 3, repeat('x', 500) FROM generate_series(1, 17000) i",
    )
    .await?;
    pair.project.crash_at("part-after-commit").await?;
    pair.source.execute("UPDATE t SET pad = '' WHERE extract(day FROM day) = 1").await?;
    assert!(pair.project.catch_up().await?.stderr.contains("resuming the load"));
    pair.source.compare(&pair.target).await
}

/// The loading table holds the acknowledgement back, which must not hold up the shutdown.
#[tokio::test]
async fn a_source_can_shut_down_during_a_load() -> Result<()> {
    let pair = Pair::apart(LARGE_TABLE).await?;
    let (part, cached) = (pair.project.gate("part-after-commit"), pair.project.gate("change-cached"));
    let _worker = pair.project.spawn(&["run"], &[part.action(), cached.action()])?;
    part.reached().await?;
    pair.source.execute("UPDATE t SET n = 0 WHERE id % 100 = 0").await?;
    cached.reached().await?;
    cached.open()?;
    pair.servers[0].restart()?;
    part.open()?;
    pair.settle().await
}

/// Its earlier insert is not in the stream, so the snapshot must wait for it.
#[tokio::test]
async fn a_table_added_under_an_open_transaction_gets_all_of_it() -> Result<()> {
    let mut pair = Pair::new(&format!("{ONE_TABLE} CREATE TABLE late (id int PRIMARY KEY)")).await?;
    pair.project.edit_task(json!({"tables": {"include": ["public.t"]}})).catch_up().await?;
    let open = pair.source.connect().await?;
    open.batch_execute("BEGIN; INSERT INTO late VALUES (1)").await?;
    let process: i32 = open.query_one("SELECT pg_backend_pid()", &[]).await?.get(0);
    let worker = pair.project.edit_task(json!({"tables": {"include": ["*"]}})).start()?;
    worker.logged(&format!("open transaction in process {process}")).await?;
    pair.source.execute("UPDATE t SET n = 0").await?;
    pair.target.until("SELECT sum(n) = 0 FROM t").await?;
    open.batch_execute("INSERT INTO late VALUES (2); COMMIT").await?;
    pair.settle().await
}

#[tokio::test]
async fn fault_23_a_table_created_again_under_its_name_is_loaded_afresh() -> Result<()> {
    let pair = Pair::loaded(ONE_TABLE).await?;
    let again = "DROP TABLE t; CREATE TABLE t (id text PRIMARY KEY); INSERT INTO t VALUES ('new')";
    pair.replicate(&["INSERT INTO t VALUES (3, 3)", again]).await?;
    let archived = pair.target.text("SELECT tablename FROM pg_tables WHERE tablename ~ '^t_[0-9]+$'").await?;
    assert_eq!(pair.target.text(&format!("SELECT * FROM {archived} ORDER BY id")).await?, "1|1\n2|2\n3|3");
    Ok(())
}

#[tokio::test]
async fn a_reload_keeps_the_table_with_its_views_grants_and_own_columns() -> Result<()> {
    let mut pair = Pair::loaded(ONE_TABLE).await?;
    let dependants =
        "CREATE VIEW v AS SELECT id, n FROM t; GRANT SELECT ON t TO PUBLIC; ALTER TABLE t ADD own text;
        CREATE TABLE child (id int REFERENCES t); INSERT INTO child VALUES (1)";
    pair.target
        .execute_each(&[
            dependants,
            "UPDATE t SET n = 9, own = 'mine'; DELETE FROM t WHERE id = 2; INSERT INTO t VALUES (3)",
        ])
        .await?;
    pair.reload("mend").await?;
    let kept =
        "SELECT v.*, own, has_table_privilege('public', 't', 'SELECT') FROM v JOIN t USING (id) ORDER BY id";
    assert_eq!(pair.target.text(kept).await?, "1|1|mine|t\n2|2|NULL|t");
    assert!(pair.target.execute("DELETE FROM t").await.is_err());
    pair.replicate(&["UPDATE t SET n = 0"]).await
}

#[tokio::test]
async fn hundreds_of_tables_load_and_change() -> Result<()> {
    let each = |sql| format!("DO $$ BEGIN FOR i IN 1..600 LOOP EXECUTE format('{sql}', i); END LOOP; END $$");
    let pair =
        Pair::new(&each("CREATE TABLE t%s (id int PRIMARY KEY, n int); INSERT INTO t%1$s VALUES (1, %1$s)"))
            .await?;
    pair.project.catch_up().await?;
    pair.source.execute(&each("UPDATE t%s SET n = -n; INSERT INTO t%1$s VALUES (2, %1$s)")).await?;
    pair.project.catch_up().await?;
    let all: Vec<_> = (1..=600).map(|table| format!("SELECT {table}, * FROM t{table}")).collect();
    let all = format!("{} ORDER BY 1, 2", all.join(" UNION ALL "));
    assert_eq!(pair.source.text(&all).await?, pair.target.text(&all).await?);
    Ok(())
}
