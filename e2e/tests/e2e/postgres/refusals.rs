//! Bad input gets one message with its remedy, and changes nothing on either side.

use super::*;

impl Pair {
    async fn refuses(&self, code: &str, words: &str) -> Result<String> {
        let said = self.expect(code, words).await?;
        assert_eq!(said.matches(&format!("{code}: ")).count(), 1, "{said}");
        let made =
            "SELECT (SELECT count(*) FROM pg_replication_slots), (SELECT count(*) FROM pg_publication)";
        assert_eq!(self.source.text(made).await?, "0|0");
        assert_eq!(self.target.text("SELECT to_regnamespace('tailrace')").await?, "NULL");
        Ok(said)
    }

    /// The message must give this statement, and running it must mend the fault.
    async fn mends(&self, code: &str, database: &Database, statement: &str) -> Result<()> {
        self.refuses(code, statement).await?;
        database.execute(statement).await
    }
}

#[tokio::test]
async fn a_wrong_password_or_database_is_refused() -> Result<()> {
    let mut pair = Pair::new(ONE_TABLE).await?;
    pair.project.source["postgres"]["database"] = json!("nowhere");
    pair.refuses("no-database", "nowhere").await?;
    pair.project.secret = json!({"password": "not-the-password"});
    assert!(!pair.refuses("login-refused", "password").await?.contains("not-the-password"));
    Ok(())
}

#[tokio::test]
async fn a_populated_or_unfit_target_table_is_refused() -> Result<()> {
    let pair = Pair::new(ONE_TABLE).await?;
    pair.target
        .execute("CREATE TABLE t (id int2 PRIMARY KEY, own int NOT NULL); INSERT INTO t VALUES (7, 7)")
        .await?;
    pair.refuses("target-not-empty", "public.t").await?;
    assert_eq!(pair.target.text("DELETE FROM t RETURNING *").await?, "7|7");
    for action in [
        r#"ALTER COLUMN "id" TYPE integer"#,
        r#"ADD COLUMN "n" integer"#,
        r#"ALTER COLUMN "own" DROP NOT NULL"#,
    ] {
        pair.mends("table-does-not-fit", &pair.target, &format!(r#"ALTER TABLE "public"."t" {action}"#))
            .await?;
    }
    pair.sync().await
}

#[tokio::test]
async fn fault_13_a_table_without_a_replica_identity_is_never_published() -> Result<()> {
    let pair = Pair::new(
        "CREATE TABLE keyless (n int); INSERT INTO keyless VALUES (1);
        CREATE TABLE deferred (id int PRIMARY KEY DEFERRABLE);
        CREATE TABLE parted (n int) PARTITION BY LIST (n); ALTER TABLE parted REPLICA IDENTITY FULL;
        CREATE TABLE part PARTITION OF parted DEFAULT",
    )
    .await?;
    let writes = "UPDATE keyless SET n = 2; DELETE FROM deferred; DELETE FROM parted";
    pair.refuses("no-replica-identity", "REPLICA IDENTITY FULL").await?;
    for table in ["keyless", "deferred", "part"] {
        let mend = format!("ALTER TABLE public.{table} REPLICA IDENTITY FULL");
        let findings = pair.project.command(&["check"]).await?.expect_code(1)?;
        assert!(format!("{}{}", findings.stdout, findings.stderr).contains(&mend), "{findings:?}");
        pair.project.expect_fault("no-replica-identity").await?;
        pair.source.execute_each(&[writes, &mend]).await?;
    }
    pair.sync().await
}

#[tokio::test]
async fn a_full_identity_with_a_virtual_column_is_never_published() -> Result<()> {
    let pair = Pair::new(
        "CREATE TABLE t (n int, v int GENERATED ALWAYS AS (n + 1)); ALTER TABLE t REPLICA IDENTITY FULL",
    )
    .await?;
    pair.refuses("generated-identity", "column v").await.map(drop)
}

#[tokio::test]
async fn each_missing_privilege_comes_with_its_grant() -> Result<()> {
    let policy = "ALTER TABLE t ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY; CREATE POLICY one ON t USING (id = 1)";
    let mut pair = Pair::new(&format!("{ONE_TABLE} {policy}")).await?;
    pair.log_in_as("reader", Side::Source, "").await?;
    pair.log_in_as("writer", Side::Target, "").await?;
    for (code, database, statement) in [
        ("no-privilege", &pair.source, r#"ALTER ROLE "reader" REPLICATION"#),
        ("no-privilege", &pair.source, r#"GRANT CREATE ON DATABASE "source" TO "reader""#),
        ("no-privilege", &pair.target, r#"GRANT CREATE ON DATABASE "target" TO "writer""#),
        ("no-privilege", &pair.source, r#"GRANT SELECT ON "public"."t" TO reader"#),
        ("row-security", &pair.source, "ALTER ROLE reader BYPASSRLS"),
    ] {
        pair.mends(code, database, statement).await?;
    }
    pair.refuses("no-privilege", "owner").await?;
    pair.source.execute("ALTER TABLE t OWNER TO reader").await?;
    pair.mends("no-privilege", &pair.target, r#"GRANT USAGE, CREATE ON SCHEMA "public" TO "writer""#).await?;
    pair.sync().await?;
    pair.replicate(&["UPDATE t SET n = 0"]).await
}

#[tokio::test]
async fn a_server_that_would_wait_for_us_or_logs_too_little_is_refused() -> Result<()> {
    let source = Postgres::builder(LATEST)
        .setting("synchronous_commit", "local")
        .setting("synchronous_standby_names", "ANY 1 (a, *)");
    let pair = Pair::on(vec![source], ONE_TABLE).await?;
    pair.refuses("synchronous-standby", "by name").await?;
    pair.source.execute("ALTER SYSTEM SET wal_level = replica").await?;
    pair.servers[0].restart()?;
    pair.refuses("wal-level", "wal_level = logical").await.map(drop)
}
