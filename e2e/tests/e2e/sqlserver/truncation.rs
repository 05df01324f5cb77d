//! Keeping the log until the target has stored it, and no longer.

use super::*;

const FIRST_ONLINE: &str = "SELECT log_min_lsn FROM sys.dm_db_log_stats(DB_ID())";
const MARKERS: &str =
    "SELECT COUNT(*) FROM sys.dm_tran_database_transactions WHERE database_transaction_begin_lsn IS NOT NULL";

async fn prevented(prevention: Value) -> Result<Pair> {
    let mut capture = log(json!({"mode": "OnlineOnly", "truncationPrevention": {"interval": "50ms"}}));
    merge(&mut capture["transactionLog"]["truncationPrevention"], prevention);
    Pair::on(SqlServer::simulated()?, ONE_TABLE, capture).await
}

impl Pair {
    async fn log_end(&self) -> Result<String> {
        self.source.text("SELECT log_end_lsn FROM sys.dm_db_log_stats(DB_ID())").await
    }

    /// Backs the log up until this position is online no more.
    async fn until_truncated(&self, position: &str) -> Result<()> {
        eventually("truncation", async || {
            self.source.execute("UPDATE t SET n = n + 1").await?;
            self.source.back_up_log("again.trn").await?;
            ensure!(*self.source.text(FIRST_ONLINE).await? > *position);
            Ok(())
        })
        .await
    }
}

#[tokio::test]
async fn open_transactions_keep_unstored_log_through_backups_and_then_let_it_go() -> Result<()> {
    let pair = prevented(json!({})).await?;
    pair.project.catch_up().await?;
    let worker = pair.running().await?;
    let blocker = pair.target.connect().await?;
    blocker.batch_execute("BEGIN; LOCK TABLE dbo.t").await?;
    pair.source.execute("UPDATE t SET n = 0").await?;
    let before = pair.log_end().await?;
    for round in 0..3 {
        pair.bury("UPDATE t SET n = n + 1", &format!("{round}.trn")).await?;
        pair.source.until(MARKERS, "2").await?;
    }
    ensure!(pair.source.text(FIRST_ONLINE).await? <= before);
    blocker.batch_execute("ROLLBACK").await?;
    pair.until_truncated(&before).await?;
    pair.until_equal().await?;
    worker.stop().await?;
    pair.source.until(MARKERS, "0").await?;
    pair.project.command(&["release"]).await?.expect_code(0)?;
    pair.source.until("SELECT OBJECT_ID(N'dbo.tailrace_truncation_safeguard')", "NULL").await
}

#[tokio::test]
async fn past_its_limit_the_task_holds_no_log_and_says_so() -> Result<()> {
    let pair = prevented(json!({"retainedLogMax": "1Mi", "interval": "1h"})).await?;
    let worker = pair.running().await?;
    pair.source.until(MARKERS, "1").await?;
    pair.source.execute("INSERT INTO t SELECT value, 0 FROM GENERATE_SERIES(100, 12000)").await?;
    worker.logged("the active log is larger than 1Mi, so the task holds none of it").await?;
    pair.source.until(MARKERS, "0").await?;
    pair.until_equal().await
}

#[tokio::test]
async fn a_stopped_log_reader_agent_is_reported() -> Result<()> {
    let pair = prevented(json!({})).await?;
    pair.source
        .simulator()?
        .configure(|settings| (settings.is_published, settings.is_agent_stopped) = (true, true));
    pair.source.execute("UPDATE t SET n = 5").await?;
    let findings = pair.project.command(&["check"]).await?.expect_code(0)?.stdout;
    ensure!(findings.contains("until the Log Reader Agent has read it"), "{findings}");
    pair.source.simulator()?.configure(|settings| settings.is_agent_stopped = false);
    ensure!(!pair.project.command(&["check"]).await?.stdout.contains("log-reader-stopped"));
    Ok(())
}

#[tokio::test]
async fn repldone_is_refused_beside_other_readers_and_stops_them_only_if_allowed() -> Result<()> {
    let mut pair = prevented(json!({"method": "ReplDone"})).await?;
    let publish = |pair: &Pair, distributor: Option<&str>| {
        pair.source.simulator().map(|own| {
            own.configure(|settings| {
                (settings.is_published, settings.remote_distributor) = (true, distributor.map(Into::into))
            })
        })
    };
    pair.expect("log-in-use", "the CDC capture job cdc.shop_capture").await?;
    pair.source.execute("EXEC sys.sp_cdc_drop_job @job_type = N'capture'").await?;
    publish(&pair, None)?;
    pair.expect("log-in-use", "the Log Reader Agent").await?;
    pair.edit_source(json!({"capture": log(json!({"truncationPrevention": {"stopAgents": true}}))}));
    publish(&pair, Some("elsewhere"))?;
    pair.expect("log-in-use", "the distributor elsewhere").await?;
    assert_eq!(pair.source.simulator()?.count_of("sp_update_job"), 0);
    publish(&pair, None)?;
    pair.project.catch_up().await?;
    assert_eq!(pair.source.text("SELECT COUNT(*) FROM msdb.dbo.sysjobs").await?, "0");

    pair.edit_source(
        json!({"capture": log(json!({"truncationPrevention": {"method": null, "stopAgents": null}}))}),
    );
    pair.project.edit_task(json!({"identity": "second", "fullLoad": {"ifTableExists": "DropAndCreate"}}));
    pair.expect("log-in-use", "one of the tasks default/test and second").await.map(drop)
}

#[tokio::test]
async fn repldone_releases_only_what_the_target_has_stored() -> Result<()> {
    let pair = prevented(json!({"method": "ReplDone", "stopAgents": true})).await?;
    pair.project.catch_up().await?;
    let commit = pair.project.gate("batch-before-commit");
    pair.source.execute("UPDATE t SET n = 5").await?;
    let (simulator, worker) = (pair.source.simulator()?, pair.project.spawn(&["run"], &[commit.action()])?);
    commit.reached().await?;
    let tries = simulator.count_of("LOP_COMMIT_XACT");
    eventually("two more tries", async || {
        ensure!(simulator.count_of("LOP_COMMIT_XACT") > tries + 2);
        Ok(())
    })
    .await?;
    assert_eq!(simulator.count_of("sp_repldone"), 0);
    assert_eq!(pair.source.text("SELECT log_reuse_wait_desc FROM sys.databases").await?, "REPLICATION");
    worker.kill().await?;
    pair.project.catch_up().await?;
    pair.is_equal().await?;
    let _worker = pair.running().await?;
    pair.source.until("SELECT log_reuse_wait_desc FROM sys.databases", "NOTHING").await
}
