//! `tailrace check`, and what is refused before it could go wrong.

use tailrace_e2e::postgres::PASSWORD;

use super::*;

/// Runs the remedy of each fault until there is none. Returns them all, and the last warnings.
pub(super) async fn mend(project: &Project, server: &SqlServer) -> Result<(String, String)> {
    let mut remedies = Vec::new();
    loop {
        let findings: Value = serde_json::from_str(&project.command(&["check", "-o", "json"]).await?.stdout)?;
        let Some(fault) = findings["faults"].get(0) else {
            return Ok((remedies.join("\n"), findings["warnings"].to_string()));
        };
        let remedy = fault["remedy"].as_str().unwrap_or_default().trim_start_matches("as a sysadmin, ");
        let remedy = remedy.split("; or ").next().unwrap_or_default().to_owned();
        ensure!(!remedies.contains(&remedy), "its remedy has not mended {fault}");
        server.execute(&remedy).await?;
        remedies.push(remedy);
    }
}

/// A login with no permission, for the Endpoint.
pub(super) async fn new_login(server: &SqlServer) -> Result<Value> {
    let name = format!("{}_reader", server.database);
    server.execute(&format!("CREATE LOGIN {name} WITH PASSWORD = '{PASSWORD}'; CREATE USER {name}")).await?;
    Ok(json!({"username": name}))
}

#[tokio::test]
async fn the_statements_that_check_prints_are_all_that_a_source_needs() -> Result<()> {
    let schema = "CREATE TABLE t (id int PRIMARY KEY, n int MASKED WITH (FUNCTION = 'default()')); INSERT INTO t VALUES (1, 7)";
    let mut pair = Pair::bare(SqlServer::start().await?, schema).await?;
    pair.edit_source(new_login(&pair.source).await?);
    let first = pair.project.command(&["check"]).await?.expect_code(1)?.stdout;
    ensure!(first.contains("TRUNCATE TABLE fails"), "{first}");
    pair.expect("no-snapshot-isolation", "ALLOW_SNAPSHOT_ISOLATION ON").await?;
    assert_eq!(
        pair.source.text("SELECT is_cdc_enabled FROM sys.databases WHERE name = DB_NAME()").await?,
        "false"
    );
    let (remedies, _) = mend(&pair.project, &pair.source).await?;
    for words in [
        "VIEW SERVER STATE",
        "sp_cdc_enable_db",
        "SELECT ON SCHEMA::cdc",
        "SELECT ON [dbo].[t]",
        "UNMASK",
        "sp_cdc_enable_table",
    ] {
        ensure!(remedies.contains(words), "{words} is not among:\n{remedies}");
    }
    pair.project.catch_up().await?;
    pair.replicate("INSERT INTO t VALUES (3, 3)").await?;
    pair.edit_source(json!({"capture": log(json!({}))}));
    ensure!(mend(&pair.project, &pair.source).await?.0.contains("ALTER SERVER ROLE sysadmin"));
    pair.expect("changes-lost", "cannot be carried over to capture.transactionLog").await?;
    pair.reload().await?;
    pair.replicate("INSERT INTO t VALUES (4, 4)").await
}

#[tokio::test]
async fn check_warns_of_the_limit_that_cdc_puts_on_large_values() -> Result<()> {
    let pair = Pair::bare(SqlServer::simulated()?, ONE_TABLE).await?;
    let (_, warnings) = mend(&pair.project, &pair.source).await?;
    ensure!(
        warnings.contains("values over 65536 bytes fail") && warnings.contains("max text repl size"),
        "{warnings}"
    );
    Ok(())
}

#[tokio::test]
async fn cdc_is_enabled_only_if_the_manifest_says_so_and_release_disables_it() -> Result<()> {
    let mut pair = Pair::bare(SqlServer::start().await?, ONE_TABLE).await?;
    pair.source.execute("ALTER DATABASE CURRENT SET ALLOW_SNAPSHOT_ISOLATION ON").await?;
    pair.expect("cdc-disabled", "sp_cdc_enable_db").await?;
    pair.edit_source(json!({"capture": {"enableCdc": true}}));
    pair.project.catch_up().await?;
    pair.replicate("UPDATE t SET n = 5").await?;
    pair.source.execute("CREATE TABLE theirs (id int)").await?;
    pair.source.enable_cdc("theirs", "theirs").await?;
    pair.project.command(&["release"]).await?.expect_code(0)?;
    assert_eq!(pair.source.text("SELECT capture_instance FROM cdc.change_tables").await?, "theirs");
    Ok(())
}

#[tokio::test]
async fn tables_whose_changes_would_be_wrong_are_refused() -> Result<()> {
    let [change_tables, log] = both_methods();
    for (schema, capture, code) in [
        ("CREATE TABLE t (id int, note ntext)", &change_tables, "no-key"),
        (
            "CREATE TABLE t (id int PRIMARY KEY, name varchar(9) COLLATE Cyrillic_General_CI_AS)",
            &change_tables,
            "foreign-code-page",
        ),
        ("CREATE TABLE t (id int, note nvarchar(max))", &log, "no-key"),
        ("CREATE TABLE t (id int, twice AS id * 2)", &log, "no-key"),
        (
            "CREATE TABLE t (id int PRIMARY KEY); ALTER TABLE t REBUILD WITH (DATA_COMPRESSION = ROW)",
            &log,
            "unsupported-table",
        ),
    ] {
        Pair::on(SqlServer::start().await?, schema, capture.clone())
            .await?
            .expect(code, "table dbo.t")
            .await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_security_policy_that_could_hide_rows_is_refused() -> Result<()> {
    let pair = Pair::on(SqlServer::simulated()?, ONE_TABLE, json!({})).await?;
    pair.source.execute("CREATE SECURITY POLICY mine ADD FILTER PREDICATE dbo.is_mine(n) ON dbo.t").await?;
    pair.expect("row-security", "ALTER SECURITY POLICY [dbo].[mine]").await.map(drop)
}

#[tokio::test]
async fn a_snapshot_gives_way_to_an_open_transaction_and_takes_it_exactly_once() -> Result<()> {
    for capture in both_methods() {
        let pair = Pair::on(SqlServer::start().await?, "CREATE TABLE t (id int, n int)", capture).await?;
        let mut open = pair.source.connect().await?;
        open.execute("BEGIN TRANSACTION; INSERT INTO t VALUES (1, 1)").await?;
        let worker = pair.project.start()?;
        worker.logged("snapshot-waiting").await?;
        pair.source.execute("INSERT INTO t VALUES (2, 2)").await?;
        open.execute("COMMIT TRANSACTION; INSERT INTO t VALUES (3, 3)").await?;
        pair.until_equal().await?;
        worker.stop().await?;
        pair.replicate("INSERT INTO t VALUES (4, 4)").await?;
    }
    Ok(())
}
