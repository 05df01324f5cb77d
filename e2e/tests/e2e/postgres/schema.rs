//! Schema changes are followed where their effect can be proved, and hold their table where not.

use super::*;

const PARTITIONED: &str = "CREATE TABLE t (id int PRIMARY KEY, n int, note text) PARTITION BY RANGE (id);
    CREATE TABLE low PARTITION OF t FOR VALUES FROM (0) TO (10);
    CREATE TABLE high (note text, gone int, n int, id int NOT NULL); ALTER TABLE high DROP gone;
    ALTER TABLE t ATTACH PARTITION high FOR VALUES FROM (10) TO (20);
    INSERT INTO t SELECT i, -i, i FROM generate_series(0, 19, 2) i;";

/// Each change must hold the table `t`, with its rows as they were, until a reload mends it.
async fn each_needs_a_reload(schema: &str, changes: &[(&str, &str)]) -> Result<()> {
    let mut pair = Pair::loaded(&format!("{schema} CREATE TABLE other (id serial PRIMARY KEY)")).await?;
    for (round, (change, reason)) in changes.iter().enumerate() {
        let rows = "SELECT t::text FROM t ORDER BY 1";
        let before = pair.target.text(rows).await?;
        pair.source.execute_each(&[change, "INSERT INTO other DEFAULT VALUES"]).await?;
        pair.expect("reload-needed", reason).await?;
        assert_eq!(pair.target.text(rows).await?, before, "{change}");
        pair.source.compare_table(&pair.target, "other").await?;
        pair.reload(&round.to_string()).await?;
    }
    Ok(())
}

#[tokio::test]
async fn fault_08_partition_ddl_that_moves_rows_holds_the_table() -> Result<()> {
    let attach = "CREATE TABLE more (LIKE t); INSERT INTO more VALUES (25); ALTER TABLE t ATTACH PARTITION more FOR VALUES FROM (20) TO (30)";
    let changes = [
        (attach, "was attached"),
        ("ALTER TABLE t DETACH PARTITION more", "was detached"),
        ("TRUNCATE low", "were truncated"),
        ("DROP TABLE high", "or dropped"),
    ];
    each_needs_a_reload(PARTITIONED, &changes).await
}

#[tokio::test]
async fn partitioned_tables_follow_moves_new_partitions_and_truncation() -> Result<()> {
    let pair = Pair::loaded(PARTITIONED).await?;
    pair.replicate(&[
        "UPDATE t SET n = 0",
        "UPDATE t SET id = 19 - id WHERE id IN (2, 18)",
        "VACUUM FULL high",
    ])
    .await?;
    pair.replicate(&[
        "CREATE TABLE born PARTITION OF t FOR VALUES FROM (20) TO (30); INSERT INTO t VALUES (21, 1, '')",
    ])
    .await?;
    pair.replicate(&["CREATE TABLE empty (LIKE t); ALTER TABLE t ATTACH PARTITION empty DEFAULT"]).await?;
    pair.replicate(&[
        "INSERT INTO t VALUES (99)",
        "ALTER TABLE t ADD c int DEFAULT 5",
        "UPDATE t SET c = 6 WHERE id % 4 = 0",
    ])
    .await?;
    pair.replicate(&["TRUNCATE t", "INSERT INTO t VALUES (1), (11)"]).await
}

#[tokio::test]
async fn fault_20_an_added_columns_default_reaches_old_rows() -> Result<()> {
    let pair = Pair::loaded(ONE_TABLE).await?;
    pair.replicate(&["ALTER TABLE t ADD c int DEFAULT 5", "ALTER TABLE t ALTER c SET DEFAULT 6"]).await?;
    let _worker = pair.running().await?;
    pair.follow(&[
        "ALTER TABLE t ADD at timestamptz NOT NULL DEFAULT now(), ADD list text[] DEFAULT '{\"it''s\",\"\\\\\"}', ADD empty text DEFAULT ''",
        "INSERT INTO t VALUES (3); ALTER TABLE t ADD d int; UPDATE t SET d = id; ALTER TABLE t ALTER d SET NOT NULL",
    ])
    .await
}

#[tokio::test]
async fn a_backlog_with_several_schema_changes_shifts_no_value() -> Result<()> {
    let pair =
        Pair::loaded("CREATE TABLE t (id int PRIMARY KEY, a varchar(3) NOT NULL, b int, c int)").await?;
    pair.replicate(&[
        "INSERT INTO t VALUES (1, 'a', 1, 10)",
        "ALTER TABLE t DROP b",
        "INSERT INTO t VALUES (2, 'b', 20)",
        "ALTER TABLE t ADD d int DEFAULT 4, ALTER a TYPE text, ALTER a DROP NOT NULL",
        "INSERT INTO t VALUES (3, 'longer', 30, 300), (4, NULL, 40, 400)",
        "ALTER TABLE t RENAME c TO e; ALTER TABLE t RENAME TO renamed",
        "UPDATE renamed SET e = -e",
        "CREATE SCHEMA moved; ALTER TABLE renamed SET SCHEMA moved",
    ])
    .await?;
    assert_eq!(pair.target.text("SELECT id, b FROM moved.renamed WHERE b IS NOT NULL").await?, "1|1");
    pair.replicate(&["ALTER TABLE moved.renamed ADD b text DEFAULT 'again'"]).await
}

#[tokio::test]
async fn maintenance_is_harmless() -> Result<()> {
    let pair = Pair::loaded(&format!("{ONE_TABLE} CREATE TABLE wide (id int PRIMARY KEY, doc text)")).await?;
    pair.replicate(&[
        "ALTER TABLE t ADD c int DEFAULT 5",
        "ALTER TABLE wide ADD c int DEFAULT 5; ALTER TABLE wide ALTER c DROP DEFAULT",
    ])
    .await?;
    pair.replicate(&[
        "VACUUM FULL t, wide",
        "UPDATE t SET n = 0",
        "CLUSTER t USING t_pkey",
        "REINDEX TABLE CONCURRENTLY t",
    ])
    .await?;
    pair.replicate(&[
        "ALTER TABLE wide RENAME doc TO text",
        "VACUUM FULL wide",
        "ANALYZE",
        "INSERT INTO wide VALUES (1, 'a')",
    ])
    .await
}

#[tokio::test]
async fn a_rewrite_that_may_change_values_holds_the_table() -> Result<()> {
    let changes = [
        ("ALTER TABLE t ALTER n TYPE int USING n + 1", "may have changed values"),
        (
            "ALTER TABLE t ADD r float8 DEFAULT random(); INSERT INTO t VALUES (3)",
            "value in old rows is unknown",
        ),
        ("ALTER TABLE t ALTER id TYPE text USING 'k' || id", "may have changed values"),
        ("ALTER TABLE t ALTER n TYPE date USING '2000-01-01'::date + n", "rewrote it"),
        ("ALTER TABLE t ADD g text GENERATED ALWAYS AS (upper(id)) STORED", "rewrote it"),
        ("ALTER TABLE t DROP CONSTRAINT t_pkey, ADD PRIMARY KEY (r)", "key has changed"),
    ];
    each_needs_a_reload(ONE_TABLE, &changes).await
}

#[tokio::test]
async fn changes_that_the_log_cannot_show_hold_the_table() -> Result<()> {
    let schema =
        format!("{ONE_TABLE} CREATE TYPE mood AS ENUM ('sad'); ALTER TABLE t ADD mood mood DEFAULT 'sad';");
    let unpublish = "DO $$ BEGIN EXECUTE (SELECT format('ALTER PUBLICATION %I DROP TABLE t', pubname) FROM pg_publication); END $$";
    let changes = [
        ("ALTER TYPE mood RENAME VALUE 'sad' TO 'blue'", "label was renamed"),
        (
            &format!("{unpublish}; ALTER TABLE t SET UNLOGGED; UPDATE t SET n = 0; ALTER TABLE t SET LOGGED")
                as &str,
            "publication",
        ),
        (
            "ALTER TABLE t ADD x int; UPDATE t SET x = 1; ALTER TABLE t DROP x; ALTER TABLE t ADD x int",
            "more than one reading",
        ),
    ];
    each_needs_a_reload(&schema, &changes).await
}
