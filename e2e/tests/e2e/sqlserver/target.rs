//! SQL Server as a target.

use super::*;

/// A task from PostgreSQL to SQL Server.
struct Pair {
    project: Project,
    source: Database,
    target: SqlServer,
    _postgres: Postgres,
}

impl Pair {
    async fn new(target: SqlServer, schema: &str) -> Result<Self> {
        let postgres = Postgres::start(LATEST)?;
        let source = postgres.database("postgres");
        source.execute(schema).await?;
        Ok(Self {
            project: Project::new(source.endpoint(SECRET), target.endpoint())?,
            source,
            target,
            _postgres: postgres,
        })
    }

    /// Changes the source, runs the task until it has caught up, and compares these columns of `t`.
    async fn replicate(&self, change: &str, columns: &str) -> Result<()> {
        self.source.execute(change).await?;
        self.project.catch_up().await?;
        let sql = format!("SELECT {columns} FROM t");
        let (mut ours, mut theirs) = (self.source.rows(&sql).await?, self.target.rows(&sql).await?);
        [&mut ours, &mut theirs].into_iter().for_each(|rows| rows.sort());
        ensure!(
            ours == theirs,
            "source: {:.600}\ntarget: {:.600}",
            format!("{ours:?}"),
            format!("{theirs:?}")
        );
        Ok(())
    }
}

#[tokio::test]
async fn the_statements_that_check_prints_are_all_that_a_target_needs() -> Result<()> {
    let mut pair = Pair::new(SqlServer::start().await?, ONE_TABLE).await?;
    merge(&mut pair.project.target["sqlServer"], check::new_login(&pair.target).await?);
    pair.target.execute("ALTER DATABASE CURRENT SET DELAYED_DURABILITY = FORCED").await?;
    let (remedies, warnings) = check::mend(&pair.project, &pair.target).await?;
    ensure!(remedies.contains("DELAYED_DURABILITY") && remedies.contains("ON SCHEMA::[dbo]"), "{remedies}");
    ensure!(warnings.contains("ALTER ANY CONNECTION"), "{warnings}");
    pair.project.catch_up().await?;
    pair.replicate("UPDATE t SET n = 5", "*").await
}

#[tokio::test]
async fn an_existing_table_keeps_nulls_identities_and_its_own_columns() -> Result<()> {
    let schema = "CREATE TABLE t (id int PRIMARY KEY, n int, name text); INSERT INTO t SELECT 10 * i, NULL, 'a' FROM generate_series(1, 50) i";
    let mut pair = Pair::new(SqlServer::start().await?, schema).await?;
    pair.target.execute("CREATE TABLE t (ID bigint IDENTITY PRIMARY KEY, n int DEFAULT 7, name varchar(5), own int DEFAULT 3)").await?;
    pair.replicate("SELECT", "id, n, name").await?;
    pair.target.execute("UPDATE t SET own = 4").await?;
    pair.replicate(
        "UPDATE t SET name = 'b'; DELETE FROM t WHERE id > 200; INSERT INTO t VALUES (7, NULL, NULL)",
        "id, n, name",
    )
    .await?;
    pair.target
        .execute("UPDATE t SET n = 9; DELETE FROM t WHERE id = 10; INSERT INTO t (name) VALUES ('stray')")
        .await?;
    pair.project.edit_task(json!({"reloads": [{"id": "fix", "tables": ["*"]}]}));
    pair.replicate("SELECT", "id, n, name").await?;
    assert_eq!(pair.target.text("SELECT own FROM t WHERE id <= 20 ORDER BY id").await?, "3\n3\n4");
    pair.source.execute("UPDATE t SET name = 'Жук' WHERE id = 10").await?;
    pair.project
        .edit_task(json!({"reloads": [{"id": "lossy", "tables": ["*"]}]}))
        .expect_fault("value-does-not-fit")
        .await
        .map(drop)
}

#[tokio::test]
async fn keys_that_differ_only_in_case_or_accent_stay_apart_and_trailing_spaces_stall() -> Result<()> {
    let schema = "CREATE TABLE t (id text PRIMARY KEY, n int); INSERT INTO t VALUES ('a', 1), ('A', 2), ('á', 3), ('ß', 4), ('ss', 5)";
    let pair = Pair::new(SqlServer::start().await?, schema).await?;
    pair.replicate("SELECT", "*").await?;
    pair.replicate("UPDATE t SET n = 9 WHERE id = 'A'; DELETE FROM t WHERE id = 'ss'", "*").await?;
    pair.source.execute("INSERT INTO t VALUES ('a ', 4711)").await?;
    ensure!(!pair.project.expect_fault("duplicate-key").await?.stderr.contains("4711"));
    Ok(())
}

#[tokio::test]
async fn a_row_without_a_key_is_matched_by_its_very_bytes() -> Result<()> {
    let schema = "CREATE TABLE t (name text, n int); ALTER TABLE t REPLICA IDENTITY FULL; INSERT INTO t VALUES ('a', 1), ('A', 1), ('a ', 1), ('a ', 1), (NULL, 1)";
    let pair = Pair::new(SqlServer::start().await?, schema).await?;
    pair.replicate("SELECT", "*").await?;
    pair.replicate("UPDATE t SET n = 2 WHERE name = 'A' OR name IS NULL; DELETE FROM t WHERE ctid = (SELECT min(ctid) FROM t WHERE name = 'a ')", "*").await
}

#[tokio::test]
async fn values_past_the_drivers_limit_arrive_and_stay_when_an_update_omits_them() -> Result<()> {
    let body = "(SELECT string_agg(md5(i::text || j), '') FROM generate_series(1, CASE WHEN i % 10 = 0 THEN 3000 ELSE 1 END) j)";
    let schema = format!(
        "CREATE TABLE t (id int PRIMARY KEY, n int, body text); INSERT INTO t SELECT i, 0, {body} FROM generate_series(1, 300) i"
    );
    let pair = Pair::new(SqlServer::start().await?, &schema).await?;
    pair.replicate("SELECT", "*").await?;
    pair.replicate("UPDATE t SET n = 1", "*").await?;
    pair.replicate("UPDATE t SET id = -id WHERE id = 10; UPDATE t SET body = body || 'é' WHERE id = 20", "*")
        .await
}

#[tokio::test]
async fn a_value_that_the_server_would_change_is_refused_or_logged() -> Result<()> {
    let schema = "CREATE TABLE t (id int PRIMARY KEY, price numeric, at timestamp, name text, x float8)";
    let mut pair = Pair::new(SqlServer::start().await?, schema).await?;
    pair.target.execute("CREATE TABLE t (id tinyint PRIMARY KEY, price decimal(5,2), at datetime, name varchar(4), x float)").await?;
    pair.project.catch_up().await?;
    let misfits = [
        ("price", "1.005"),
        ("price", "1000"),
        ("at", "'2020-01-01 00:00:00.001'"),
        ("at", "'infinity'"),
        ("name", "'Жук'"),
        ("name", "'secret'"),
        ("x", "'NaN'"),
    ];
    let inserts = (10..)
        .zip(misfits)
        .map(|(id, (column, value))| format!("INSERT INTO t (id, {column}) VALUES ({id}, {value});"));
    pair.source.execute(&inserts.collect::<String>()).await?;
    pair.source.execute("INSERT INTO t (id) VALUES (300); INSERT INTO t VALUES (1, 1.50, '2020-01-01 00:00:00.007', 'fits', 0.5)").await?;
    let log = pair.project.expect_fault("value-does-not-fit").await?.stderr;
    ensure!(
        log.contains("column price of table public.t does not fit decimal(5,2): it would be rounded"),
        "{log}"
    );
    pair.project.edit_task(json!({"onError": {"dataError": "Log"}}));
    ensure!(!pair.project.command(&["run", "--until-caught-up"]).await?.stderr.contains("secret"));
    assert_eq!(
        pair.target.text("SELECT id, price, CAST(at AS datetime2(3)), name, x FROM t").await?,
        "1|1.50|2020-01-01 00:00:00.007|fits|0.5"
    );
    assert_eq!(pair.target.text("SELECT COUNT(*) FROM tailrace.attrep_apply_exceptions").await?, "8");
    ensure!(pair.project.command(&["exceptions"]).await?.stdout.contains("it would be rounded"));
    Ok(())
}

#[tokio::test]
async fn a_change_that_finds_no_row_takes_its_transaction_with_it() -> Result<()> {
    let schema = "CREATE TABLE t (id int PRIMARY KEY, n int); INSERT INTO t SELECT i, 0 FROM generate_series(1, 100) i";
    let pair = Pair::new(SqlServer::start().await?, schema).await?;
    pair.project.catch_up().await?;
    pair.target.execute("DELETE FROM t WHERE id = 50").await?;
    pair.source.execute("UPDATE t SET n = 1").await?;
    pair.project.expect_fault("row-not-found").await?;
    assert_eq!(pair.target.text("SELECT SUM(n) FROM t").await?, "0");
    pair.target.execute("INSERT INTO t VALUES (50, 0)").await?;
    pair.replicate("SELECT", "*").await
}

#[tokio::test]
async fn a_commit_whose_outcome_is_unknown_lands_once() -> Result<()> {
    let pair =
        Pair::new(SqlServer::simulated()?, "CREATE TABLE t (n int); ALTER TABLE t REPLICA IDENTITY FULL")
            .await?;
    let worker = pair.project.start()?;
    pair.source.execute("INSERT INTO t VALUES (0)").await?;
    eventually("the table", async || {
        ensure!(pair.target.text("SELECT n FROM t").await? == "0");
        Ok(())
    })
    .await?;
    for (round, fault) in (1..).zip([Fault::CutAfter, Fault::CutBefore]) {
        pair.target.simulator()?.inject("FROM tailrace.fence WITH (HOLDLOCK)", fault);
        pair.source.execute(&format!("INSERT INTO t VALUES ({round})")).await?;
        pair.target.until("SELECT MAX(n) FROM t", &round.to_string()).await?;
    }
    worker.logged("connection-lost").await?;
    worker.stop().await?;
    pair.replicate("INSERT INTO t VALUES (3)", "*").await
}

#[tokio::test]
async fn schema_changes_indexes_and_identities_are_followed() -> Result<()> {
    let schema = "CREATE TABLE t (id int GENERATED BY DEFAULT AS IDENTITY PRIMARY KEY, n int NOT NULL, old int NOT NULL, code varchar(5) UNIQUE);
        CREATE UNIQUE INDEX by_n ON t (n DESC); INSERT INTO t (n, old, code) VALUES (1, 1, 'a'), (2, 2, 'A'), (3, 3, NULL), (4, 4, NULL)";
    let mut pair = Pair::new(SqlServer::start().await?, schema).await?;
    pair.project.edit_task(json!({"fullLoad": {"createIndexes": true, "createIdentities": true}}));
    pair.replicate("SELECT", "*").await?;
    let indexes = "SELECT name, is_unique FROM sys.indexes WHERE object_id = OBJECT_ID('dbo.t') AND is_primary_key = 0 ORDER BY name";
    assert_eq!(pair.target.text(indexes).await?, "by_n|true\nt_code_key|false");
    let numbered = "BEGIN TRANSACTION; INSERT INTO t (n, old) VALUES (9, 9); SELECT id FROM t WHERE n = 9; ROLLBACK TRANSACTION";
    assert_eq!(pair.target.text(numbered).await?, "5");
    pair.replicate(
        r#"ALTER TABLE t ADD "a]'b" int DEFAULT 7; ALTER TABLE t DROP old; INSERT INTO t (n) VALUES (5)"#,
        "id, n",
    )
    .await?;
    pair.replicate(r#"ALTER TABLE t RENAME "a]'b" TO added; UPDATE t SET n = 6 WHERE n = 5"#, "id, n, added")
        .await?;
    pair.replicate("ALTER TABLE t ALTER code TYPE varchar(20)", "id").await?;
    pair.replicate("UPDATE t SET code = 'twenty letters or so' WHERE n = 6", "id, code").await?;
    pair.replicate("TRUNCATE t; INSERT INTO t (n) VALUES (1)", "id, n").await?;
    pair.source.execute("CREATE SCHEMA sales; ALTER TABLE t SET SCHEMA sales; ALTER TABLE sales.t RENAME TO u; UPDATE sales.u SET n = 8").await?;
    pair.project.catch_up().await?;
    assert_eq!(pair.target.text("SELECT n FROM sales.u").await?, "8");
    Ok(())
}

#[tokio::test]
async fn a_reload_gives_the_table_its_new_key() -> Result<()> {
    let mut pair = Pair::new(SqlServer::start().await?, ONE_TABLE).await?;
    pair.project.catch_up().await?;
    pair.source.execute("ALTER TABLE t DROP CONSTRAINT t_pkey; ALTER TABLE t ADD code text").await?;
    pair.source.execute("ALTER TABLE t REPLICA IDENTITY FULL; UPDATE t SET code = 'k' || id, id = 1; ALTER TABLE t ADD PRIMARY KEY (code); ALTER TABLE t REPLICA IDENTITY DEFAULT").await?;
    pair.project.edit_task(json!({"reloads": [{"id": "rekey", "tables": ["*"]}]}));
    pair.replicate("SELECT", "*").await?;
    pair.replicate("INSERT INTO t VALUES (1, 3, 'K1'); UPDATE t SET n = 9 WHERE code = 'k1'", "*").await
}

#[tokio::test]
async fn a_foreign_key_keeps_the_order_of_changes_and_a_cascade_is_refused() -> Result<()> {
    let schema = "CREATE TABLE z (id int PRIMARY KEY); CREATE TABLE t (id int PRIMARY KEY, z int)";
    for cascade in ["", "ON DELETE CASCADE"] {
        let mut pair = Pair::new(SqlServer::start().await?, schema).await?;
        pair.target
            .execute(&format!(
                "{schema}; ALTER TABLE t ADD CONSTRAINT parent FOREIGN KEY (z) REFERENCES z (id) {cascade}"
            ))
            .await?;
        if !cascade.is_empty() {
            assert_eq!(
                check::mend(&pair.project, &pair.target).await?.0,
                "ALTER TABLE [dbo].[t] NOCHECK CONSTRAINT [parent]"
            );
        }
        pair.project.edit_task(json!({"changes": {"lanes": 2}})).catch_up().await?;
        let family = |id| {
            format!(
                "INSERT INTO t VALUES (-{id}, NULL); INSERT INTO z VALUES ({id}); INSERT INTO t VALUES ({id}, {id});"
            )
        };
        pair.replicate(&(1..=30).map(family).collect::<String>(), "*").await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_trigger_that_would_fire_again_is_refused() -> Result<()> {
    let pair = Pair::new(SqlServer::start().await?, ONE_TABLE).await?;
    pair.target.execute("CREATE TABLE t (id int PRIMARY KEY, n int)").await?;
    pair.target.execute("CREATE TRIGGER audit ON t AFTER INSERT AS UPDATE t SET n = 0").await?;
    pair.project.expect_fault("target-has-triggers").await?;
    assert_eq!(
        check::mend(&pair.project, &pair.target).await?.0,
        "DISABLE TRIGGER [dbo].[audit] ON [dbo].[t]"
    );
    pair.replicate("SELECT", "*").await
}

#[tokio::test]
async fn a_new_worker_ends_the_open_transaction_of_a_frozen_one() -> Result<()> {
    let pair = Pair::new(SqlServer::start().await?, "CREATE TABLE t (id int PRIMARY KEY, pad text)").await?;
    pair.project.catch_up().await?;
    pair.source.execute("INSERT INTO t SELECT i, repeat('x', 1000) FROM generate_series(1, 8000) i").await?;
    let piece = pair.project.gate("piece-applied");
    let frozen = pair.project.spawn(&["run"], &[piece.action()])?;
    piece.reached().await?;
    pair.replicate("SELECT", "id").await?;
    piece.open()?;
    ensure!(frozen.wait().await?.expect_code(1)?.stderr.contains("fenced: "));
    Ok(())
}
