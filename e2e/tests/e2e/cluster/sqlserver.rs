//! SQL Server, or rather its simulator, from a pod.

use tailrace_e2e::sqlserver::SqlServer;

use super::*;

#[tokio::test]
#[ignore = "needs the cluster"]
async fn a_pod_follows_sql_servers_log_through_its_own_death_and_leaves_nothing_behind() -> Result<()> {
    let (namespace, source) =
        (Namespace::new("sqlserver").await?, SqlServer::simulated_on(cluster::host()?)?);
    let postgres = Postgres::builder(LATEST).listen(cluster::host()?).start()?;
    let (target, mut endpoint) = (postgres.database("postgres"), source.endpoint());
    source.make_source().await?;
    source
        .execute(
            "CREATE TABLE t (id int PRIMARY KEY, price money); INSERT INTO t VALUES (1, 900719925474.0993)",
        )
        .await?;
    let _backups = source.keep_backing_up().await?;
    endpoint["sqlServer"]["capture"] = json!({"enableCdc": true, "transactionLog": {}});
    let manifests = [
        secret(SECRET, json!({"password": PASSWORD})),
        resource("Endpoint", "source", endpoint),
        resource("Endpoint", "target", target.endpoint(SECRET)),
        resource("ReplicationTask", "shop", task_spec()),
    ];
    namespace.apply(&manifests).await?;
    namespace.until("trep/source", "the probe", |status| message(status).contains("SQL Server 16")).await?;
    let status = namespace.until_reason(TASK, "Replicating").await?;
    source.execute("INSERT INTO t VALUES (2, 0.0001)").await?;
    namespace
        .kubectl(&["delete", "pod", status["pod"].as_str().context("the task has no pod")?, "--now"])
        .await?;
    source.execute("UPDATE t SET id = id + 1").await?;
    target.until("SELECT string_agg(id || ' ' || price, ', ' ORDER BY id) = '2 900719925474.0993, 3 0.0001' FROM dbo.t").await?;
    namespace.with_manifests("delete", &manifests).await?;
    assert_eq!(source.text("SELECT name FROM sys.tables WHERE name <> 'lsn_time_mapping'").await?, "t");
    Ok(())
}
