//! Keeps the server from truncating log that the target has not stored.
//!
//! `StartTransactions` holds one or two transactions open, and ends the older only once the stored
//! position has passed the start of the newer. `ReplDone` leaves the holding to the server, which keeps
//! replicated transactions until it is told that they are done.

use std::{
    collections::VecDeque,
    sync::Arc,
    time::{Duration, Instant},
};

use tailrace_crds::{Period, PreventionMethod, Size, TransactionLog};
use tailrace_model::{Error, Kind, Position, Problem, Result, TaskKey};
use tailrace_sqlserver_log::Lsn;
use tokio::sync::watch;

use super::records;
use crate::{
    source::{Setup, lsn},
    sql::literal,
    tds::{Connection, Param, Statement},
};

const TABLE: &str = "dbo.tailrace_truncation_safeguard";
const INTERVAL: Duration = Duration::from_secs(300);
const LIMIT_INTERVAL: Duration = Duration::from_secs(5);

pub struct Safeguard {
    setup: Arc<Setup>,
    settings: TransactionLog,
    task: TaskKey,
    /// Open transactions, the oldest first, each with a position just after its start.
    markers: VecDeque<(Connection, Position)>,
    released: Option<Lsn>,
}

/// Another reader of the database's log.
pub struct Rival {
    /// Why it rules out `ReplDone`, unless it may be stopped.
    pub obstacle: Option<Problem>,
    pub is_running: bool,
    job: Option<String>,
}

pub fn limit(settings: &TransactionLog) -> Size {
    settings.truncation_prevention.retained_log_max.unwrap_or(Size::mebibytes(10 << 10))
}

pub async fn active_bytes(connection: &mut Connection) -> Result<u64> {
    connection
        .one("SELECT CAST(active_log_size_mb * 1048576 AS bigint) FROM sys.dm_db_log_stats(DB_ID())")
        .await?
        .int(0)
}

fn in_use(by: String, remedy: impl Into<String>) -> Problem {
    Problem::new("log-in-use", format!("sp_repldone would release log that {by} has not read"), remedy)
}

pub async fn rivals(connection: &mut Connection, settings: &TransactionLog) -> Result<Vec<Rival>> {
    let sql = "SELECT j.name, s.subsystem FROM msdb.dbo.sysjobs j JOIN msdb.dbo.sysjobsteps s ON s.job_id = j.job_id
        WHERE j.enabled = 1 AND ((s.database_name = DB_NAME() AND CHARINDEX(N'sp_MScdc_capture_job', s.command) > 0)
            OR (s.subsystem = N'LogReader' AND CHARINDEX(N'-PublisherDB ' + QUOTENAME(DB_NAME()), s.command) > 0));
        SELECT j.name, a.session_id FROM msdb.dbo.sysjobs j JOIN msdb.dbo.sysjobactivity a ON a.job_id = j.job_id
        WHERE a.start_execution_date IS NOT NULL AND a.stop_execution_date IS NULL;
        SELECT s.data_source FROM sys.servers s JOIN sys.databases d ON d.name = DB_NAME()
        WHERE s.is_distributor = 1 AND d.is_published = 1 AND s.data_source <> @@SERVERNAME;
        SELECT MAX(session_id) FROM msdb.dbo.syssessions";
    let (rows, mut rivals) = (connection.rows(sql).await?, Vec::new());
    // An earlier run of the Agent leaves its jobs marked as running.
    let run = rows.last().and_then(|row| row.number(0));
    let running: Vec<_> =
        rows.iter().filter(|row| row.set() == 1 && row.number(1) == run).map(|row| row.text(0)).collect();
    for row in rows.iter().filter(|row| matches!(row.set(), 0 | 2)) {
        let name = row.name(0)?;
        rivals.push(if row.set() == 0 {
            let kind = if row.text(1) == Some("LogReader") { "Log Reader Agent" } else { "CDC capture job" };
            let remedy = "use the method StartTransactions; or if nothing needs that job, set truncationPrevention.stopAgents";
            let obstacle = (!settings.truncation_prevention.stop_agents).then(|| in_use(format!("the {kind} {name}"), remedy));
            Rival { obstacle, is_running: running.contains(&Some(&name)), job: Some(name) }
        } else {
            let sql = "SELECT 1 FROM sys.dm_exec_sessions WHERE database_id = DB_ID() AND program_name LIKE N'Repl-LogReader%'";
            let obstacle = Some(in_use(format!("the distributor {name}"), "use the method StartTransactions"));
            Rival { obstacle, is_running: connection.first(sql).await?.is_some(), job: None }
        });
    }
    Ok(rivals)
}

fn refused(problem: Problem) -> Error {
    Error { kind: Kind::Setup, problem: Box::new(problem) }
}

pub fn deregister_statement(task: &TaskKey) -> String {
    format!("DELETE FROM {TABLE} WHERE installation = {} AND marker = 0", literal(&task.installation))
}

/// Drops the table once no task uses it.
pub async fn deregister(connection: &mut Connection, task: &TaskKey) -> Result<()> {
    if !connection.one(format!("SELECT OBJECT_ID(N'{TABLE}')")).await?.flag(0) {
        return Ok(());
    }
    let sql = format!(
        "{}; IF NOT EXISTS (SELECT 1 FROM {TABLE} WITH (NOLOCK)) DROP TABLE {TABLE}",
        deregister_statement(task)
    );
    connection.run(sql).await
}

impl Safeguard {
    pub async fn start(setup: &Arc<Setup>, settings: &TransactionLog, task: &TaskKey) -> Result<Self> {
        let mut new = Self {
            setup: setup.clone(),
            settings: settings.clone(),
            task: task.clone(),
            markers: VecDeque::new(),
            released: None,
        };
        let (mut connection, method) = (setup.pool.lease().await?, settings.prevention_method());
        match method {
            PreventionMethod::Disabled => deregister(&mut connection, task).await?,
            PreventionMethod::ReplDone => new.ensure_alone(&mut connection).await?,
            PreventionMethod::StartTransactions => new.ensure_no_other_task(&mut connection).await?,
        }
        if method != PreventionMethod::Disabled {
            let sql = format!("{}; {}", deregister_statement(task), new.insert(0));
            connection.run(Statement::with(sql, [&*task.identity])).await?;
        }
        if method == PreventionMethod::StartTransactions {
            new.rotate(&mut connection, Position(0), true).await?;
        }
        Ok(new)
    }

    /// A task's row has the marker 0, and stays while it is stopped. `@P1` is its identity.
    fn insert(&self, marker: i64) -> String {
        let (installation, method) = (literal(&self.task.installation), self.settings.prevention_method());
        format!(
            "INSERT INTO {TABLE} (installation, marker, task, method) VALUES ({installation}, {marker}, @P1, N'{method:?}')"
        )
    }

    async fn ensure_no_other_task(&self, connection: &mut Connection) -> Result<()> {
        let sql = format!(
            "IF OBJECT_ID(N'{TABLE}') IS NULL CREATE TABLE {TABLE} (installation nvarchar(32) NOT NULL, marker bigint NOT NULL,
                task nvarchar(640) NOT NULL, method nvarchar(32) NOT NULL, PRIMARY KEY (installation, marker))"
        );
        connection.run(sql).await?;
        let others = format!(
            "SELECT task, method, installation FROM {TABLE} WITH (NOLOCK) WHERE marker = 0 AND installation <> @P1"
        );
        for other in connection.rows(Statement::with(others, [&*self.task.installation])).await? {
            if self.settings.prevention_method() == PreventionMethod::ReplDone
                || other.text(1) == Some("ReplDone")
            {
                let other = TaskKey { identity: other.name(0)?, installation: other.name(2)? };
                let remedy = format!(
                    "use StartTransactions in both; or if that task is gone, {}",
                    deregister_statement(&other)
                );
                return Err(refused(in_use(
                    format!("one of the tasks {} and {}", other.identity, self.task.identity),
                    remedy,
                )));
            }
        }
        Ok(())
    }

    async fn ensure_alone(&self, connection: &mut Connection) -> Result<()> {
        let rivals = rivals(connection, &self.settings).await?;
        rivals
            .iter()
            .find_map(|rival| rival.obstacle.clone())
            .map_or(Ok(()), |obstacle| Err(refused(obstacle)))?;
        self.ensure_no_other_task(connection).await?;
        for (job, is_running) in
            rivals.iter().filter_map(|rival| Some((rival.job.as_deref()?, rival.is_running)))
        {
            tracing::warn!(
                job,
                "disabling a job that reads the log, as truncationPrevention.stopAgents allows"
            );
            let stop = if is_running { "; EXEC msdb.dbo.sp_stop_job @job_name = @P1" } else { "" };
            connection
                .run(Statement::with(
                    format!("EXEC msdb.dbo.sp_update_job @job_name = @P1, @enabled = 0{stop}"),
                    [job],
                ))
                .await?;
        }
        Ok(())
    }

    /// Returns only with a fault.
    pub async fn run(&mut self, stored: watch::Receiver<Position>) -> Result<()> {
        let interval = self.settings.truncation_prevention.interval.map_or(INTERVAL, Period::duration);
        let (setup, mut applied) = (self.setup.clone(), Instant::now());
        loop {
            tokio::time::sleep(interval.clamp(Duration::from_millis(10), LIMIT_INTERVAL)).await;
            let (position, is_due) = (*stored.borrow(), applied.elapsed() >= interval);
            let mut connection = setup.pool.lease().await?;
            match self.settings.prevention_method() {
                PreventionMethod::StartTransactions => self.rotate(&mut connection, position, is_due).await?,
                PreventionMethod::ReplDone if is_due => self.release(&mut connection, position).await?,
                _ => {}
            }
            applied = if is_due { Instant::now() } else { applied };
        }
    }

    /// Capture is ending, with `stored` as the target's last word.
    pub async fn finish(&mut self, stored: Position) -> Result<()> {
        if self.settings.prevention_method() == PreventionMethod::ReplDone {
            return self.release(&mut self.setup.pool.dial().await?, stored).await;
        }
        self.end_markers(self.markers.len()).await
    }

    async fn end_markers(&mut self, count: usize) -> Result<()> {
        for (mut marker, _) in self.markers.drain(..count).collect::<Vec<_>>() {
            marker.run("ROLLBACK TRANSACTION").await?;
        }
        Ok(())
    }

    async fn rotate(&mut self, connection: &mut Connection, stored: Position, is_due: bool) -> Result<()> {
        if active_bytes(connection).await? > limit(&self.settings).0 {
            return self.end_markers(self.markers.len()).await;
        }
        if is_due && self.markers.get(1).is_some_and(|(_, newer)| *newer <= stored) {
            self.end_markers(1).await?;
        }
        if self.markers.is_empty() || (is_due && self.markers.len() == 1) {
            let mut marker = self.setup.pool.dial().await?;
            marker.run("BEGIN TRANSACTION").await?;
            // A transaction holds the log only once it has written.
            let insert = self.insert(jiff::Timestamp::now().as_microsecond());
            marker.run(Statement::with(insert, [&*self.task.identity])).await?;
            // A commit flushes the log, so that capture passes the marker although the source is idle.
            self.markers.push_back((marker, self.setup.want(self.setup.mark(connection).await?)));
        }
        Ok(())
    }

    /// Names the last replicated transaction that the target has stored. It never uses `@reset`, which releases all.
    async fn release(&mut self, connection: &mut Connection, stored: Position) -> Result<()> {
        self.ensure_alone(connection).await?;
        let sql = "SELECT TOP (1) [Current LSN], [Log Record] FROM sys.fn_dblog(@P1, NULL)
            WHERE [Operation] = N'LOP_COMMIT_XACT' AND [Replicated Records] > 0 AND LOWER([Current LSN]) < @P2
            ORDER BY [Current LSN] DESC";
        let params = [Param::Text(self.released.map(records::argument)), (&*lsn::show(stored)).into()];
        let Some(row) = connection.first(Statement::with(sql, params)).await? else { return Ok(()) };
        let (commit, begin) = (records::lsn_of(&row)?, records::begin_of(row.bytes(1).unwrap_or_default()));
        if Position::from(commit.end()) <= stored && self.released.replace(commit) != Some(commit) {
            let sql =
                "EXEC sys.sp_repldone @xactid = @P1, @xact_seqno = @P2, @numtrans = 0, @time = 0, @reset = 0;
                EXEC sys.sp_replflush";
            connection
                .run(Statement::with(sql, [begin, commit].map(|lsn| lsn::to_binary(lsn.into()))))
                .await?;
        }
        Ok(())
    }
}
