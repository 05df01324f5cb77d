//! SQLite as a target.

use anyhow::Result;
use serde_json::json;
use tailrace_e2e::{
    conformance, conformance::TargetFixture, postgres::PostgresFixture, project::Project, sqlite::SqliteFile,
};

conformance!(from_postgres, (PostgresFixture::start()?, SqliteFile::new()?));

struct Replica {
    source: PostgresFixture,
    copy: SqliteFile,
    project: Project,
}

impl Replica {
    async fn of(sql: &str) -> Result<Self> {
        let (source, copy) = (PostgresFixture::start()?, SqliteFile::new()?);
        source.database.execute(sql).await?;
        Ok(Self { project: Project::new(TargetFixture::endpoint(&source), copy.endpoint())?, source, copy })
    }

    /// Changes the source, catches up, and queries the copy.
    async fn after(&self, sql: &str, query: &str) -> Result<Vec<String>> {
        self.source.database.execute(sql).await?;
        self.project.catch_up().await?;
        self.copy.lines(query)
    }
}

#[tokio::test]
async fn no_affinity_changes_a_value_and_a_keyless_row_is_found_by_its_exact_image() -> Result<()> {
    let replica = Replica::of(
        r#"CREATE TABLE "a ""b""" (rowid text, n numeric, f float8); ALTER TABLE "a ""b""" REPLICA IDENTITY FULL;
           INSERT INTO "a ""b""" VALUES ('1e3', 1.0, 0), ('1e3', 1.00, 0), ('1e3', 1.0, '-0'), ('007', 1e20, 'NaN')"#,
    )
    .await?;
    let query = r#"SELECT rowid, n, f, typeof(f) FROM "a ""b""" ORDER BY _rowid_"#;
    assert_eq!(
        replica.after("", query).await?,
        ["1e3|1.0|0.0|real", "1e3|1.00|0.0|real", "1e3|1.0|-0.0|real", "007|100000000000000000000|NaN|text"]
    );
    let delete = r#"DELETE FROM "a ""b""" WHERE f::text IN ('-0', 'NaN') OR n::text = '1.00'"#;
    assert_eq!(replica.after(delete, query).await?, ["1e3|1.0|0.0|real"]);
    Ok(())
}

#[tokio::test]
async fn changes_of_definition_are_followed() -> Result<()> {
    let replica = Replica::of("CREATE TABLE t (id int PRIMARY KEY, gone int NOT NULL, old varchar(3)); INSERT INTO t VALUES (1, 1, 'a')").await?;
    replica.after("", "SELECT * FROM t").await?;
    let alter = "ALTER TABLE t DROP gone, ADD added numeric(4,2) DEFAULT 1.5, ALTER old TYPE text; INSERT INTO t VALUES (2, 'long', 2)";
    assert_eq!(replica.after(alter, "SELECT * FROM t").await?, ["1|1|a|1.50", "2|∅|long|2.00"]);
    let rename =
        r#"ALTER TABLE t RENAME old TO gone; ALTER TABLE t RENAME TO "T"; DELETE FROM "T" WHERE id = 1"#;
    assert_eq!(
        replica
            .after(rename, "SELECT id, gone, (SELECT name FROM sqlite_schema WHERE lower(name) = 't') FROM T")
            .await?,
        ["2|long|T"]
    );
    assert!(replica.after(r#"TRUNCATE "T""#, "SELECT * FROM T").await?.is_empty());
    Ok(())
}

#[tokio::test]
async fn a_reload_keeps_the_users_columns_indexes_and_views() -> Result<()> {
    let mut replica =
        Replica::of("CREATE TABLE t (id int PRIMARY KEY, n int); INSERT INTO t VALUES (1, 1), (2, 2)")
            .await?;
    replica.after("", "SELECT * FROM t").await?;
    replica.copy.execute(
        "ALTER TABLE t ADD mine TEXT DEFAULT 'new'; UPDATE t SET mine = 'kept', n = 9; DELETE FROM t WHERE id = 2; INSERT INTO t VALUES (7, 7, '');
         CREATE INDEX by_n ON t (n); CREATE VIEW v AS SELECT * FROM t ORDER BY id",
    )?;
    replica.project.edit_task(json!({"reloads": [{"id": "retyped", "tables": ["*"]}]}));
    assert_eq!(
        replica.after("ALTER TABLE t ALTER n TYPE numeric(4,2)", "SELECT * FROM v").await?,
        ["1|1.00|kept", "2|2.00|new"]
    );
    replica.project.edit_task(json!({"reloads": [{"id": "rekeyed", "tables": ["*"]}]}));
    let schema = "SELECT name FROM pragma_table_info('t') WHERE pk UNION ALL SELECT name FROM sqlite_schema WHERE name IN ('by_n', 'tailrace_scratch_t')";
    assert_eq!(
        replica.after("ALTER TABLE t DROP CONSTRAINT t_pkey, ADD PRIMARY KEY (n)", schema).await?,
        ["n", "by_n"]
    );
    Ok(())
}

#[tokio::test]
async fn the_users_table_is_written_without_its_triggers_or_conflict_clauses() -> Result<()> {
    let replica =
        Replica::of("CREATE TABLE t (id int PRIMARY KEY, n int, f float8); INSERT INTO t VALUES (1, 1, 0.5)")
            .await?;
    replica.copy.execute(
        "CREATE TABLE T (ID INTEGER PRIMARY KEY, n INT UNIQUE ON CONFLICT REPLACE, f REAL);
         CREATE TRIGGER spoil AFTER INSERT ON T BEGIN UPDATE T SET f = 9; END",
    )?;
    assert_eq!(replica.after("", "SELECT * FROM t").await?, ["1|1|0.5"]);
    replica
        .source
        .database
        .execute_each(&["INSERT INTO t VALUES (2, 1, 0)", "UPDATE t SET f = '-0' WHERE id = 2"])
        .await?;
    replica.project.expect_fault("row-refused").await?;
    replica.copy.execute("UPDATE t SET n = 5")?;
    replica.project.expect_fault("inexact-value").await?;
    assert_eq!(replica.copy.lines("SELECT * FROM t")?, ["1|5|0.5", "2|1|0.0"]);
    Ok(())
}

#[tokio::test]
async fn what_sqlite_would_confuse_or_change_is_refused() -> Result<()> {
    let mut replica = Replica::of(
        r#"CREATE TABLE price (n numeric PRIMARY KEY); CREATE TABLE twins (a int PRIMARY KEY, "A" int); CREATE TABLE tailrace_state (a int PRIMARY KEY);
           CREATE TABLE same (a int PRIMARY KEY); CREATE SCHEMA other; CREATE TABLE other."SAME" (a int PRIMARY KEY)"#,
    )
    .await?;
    replica.copy.execute("CREATE TABLE price (n DECIMAL(10, 2))")?;
    for (include, code) in [
        (json!(["public.price"]), "table-does-not-fit"),
        (json!(["public.twins"]), "unsupported-table"),
        (json!(["public.tailrace_state"]), "unsupported-table"),
        (json!(["public.same", "other.*"]), "name-clash"),
    ] {
        replica.project.edit_task(json!({"tables": {"include": include}})).expect_fault(code).await?;
    }
    replica.copy.execute("UPDATE tailrace_format SET version = 2")?;
    replica.project.expect_fault("unknown-format").await?;
    std::fs::write(replica.copy.path(), "not a database, but long enough to be looked at as one")?;
    replica.project.expect_fault("not-a-database").await.map(drop)
}
