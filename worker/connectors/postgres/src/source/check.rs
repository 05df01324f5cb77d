//! Tests a source's settings and privileges, and reports how it is doing.

use serde::Deserialize;
use tailrace_crds::PostgresSourceSettings;
use tailrace_model::{Error, Findings, Health, Kind, Problem, Result};

use super::{publication::Publication, slot::Slot};
use crate::{
    sql,
    wire::{APPLICATION, Connection, Pool},
};

#[derive(Deserialize)]
struct Server {
    wal_level: String,
    is_standby: bool,
    synchronous_standbys: String,
    is_log_unlimited: bool,
    free_slots: i64,
    may_create: bool,
}

impl Server {
    async fn read(connection: &mut Connection) -> Result<Self> {
        let sql = "SELECT current_setting('wal_level') AS wal_level, pg_is_in_recovery() AS is_standby,
            current_setting('synchronous_standby_names') AS synchronous_standbys,
            current_setting('max_slot_wal_keep_size') = '-1' AS is_log_unlimited,
            current_setting('max_replication_slots')::int - (SELECT count(*) FROM pg_replication_slots) AS free_slots,
            has_database_privilege(current_database(), 'CREATE') AS may_create";
        connection.query_one(sql, &[]).await
    }

    /// What stops a task at any start.
    fn faults(&self) -> Vec<Problem> {
        let mut names = self.synchronous_standbys.split([',', '(', ')', '"', ' ']);
        let faults = [
            (self.wal_level != "logical").then(|| {
                let message = format!("the source's wal_level is {}, which logs too little", self.wal_level);
                Problem::new("wal-level", message, "ALTER SYSTEM SET wal_level = logical, and restart the server")
            }),
            self.is_standby
                .then(|| Problem::new("standby", "the source is a standby", "point the Endpoint at the primary")),
            names.any(|name| name == "*" || name.eq_ignore_ascii_case(APPLICATION)).then(|| {
                Problem::new(
                    "synchronous-standby",
                    "the source's synchronous_standby_names matches us, so its commits would wait for this task",
                    "list the real standbys by name in synchronous_standby_names",
                )
            }),
        ];
        faults.into_iter().flatten().collect()
    }

    fn warning(&self) -> Option<Problem> {
        self.is_log_unlimited.then(|| {
            Problem::new(
                "unlimited-log",
                "the source sets no limit on the log that a stalled or suspended task keeps, so its disk could fill",
                "ALTER SYSTEM SET max_slot_wal_keep_size to what the disk can spare, and SELECT pg_reload_conf()",
            )
        })
    }
}

pub async fn refuse_unfit_server(connection: &mut Connection) -> Result<()> {
    let fault = Server::read(connection).await?.faults().into_iter().next();
    fault.map_or(Ok(()), |problem| Err(Error { kind: Kind::Setup, problem: Box::new(problem) }))
}

pub async fn findings(pool: &Pool, settings: &PostgresSourceSettings) -> Result<Findings> {
    let mut connection = pool.lease().await?;
    let server = Server::read(&mut connection).await?;
    let (role, database) = (sql::identifier(&pool.dialer.user), sql::identifier(&pool.dialer.database));
    let mut findings =
        Findings { faults: server.faults(), warnings: server.warning().into_iter().collect(), site: None };
    let mut faults = Vec::new();
    if let Err(mut error) = pool.dialer.connect_for_replication().await {
        error.problem.remedy =
            format!("ALTER ROLE {role} REPLICATION, and check that max_wal_senders has room");
        faults.push(error);
    }
    match settings.slot.clone() {
        Some(name) => faults.extend(Slot { name, is_ours: false }.fault(&mut connection).await?),
        None if server.free_slots < 2 => findings.warnings.push(Problem::new(
            "few-slots",
            format!(
                "the source has {} free replication slots; a new task needs two while it loads",
                server.free_slots
            ),
            "drop unused slots, or raise max_replication_slots and restart the server",
        )),
        None => {}
    }
    match settings.publication.clone() {
        Some(name) => faults.extend(Publication { name, is_ours: false }.fault(&mut connection).await?),
        None if !server.may_create => faults.push(Error::setup(
            "no-privilege",
            "our user may not create a publication in the source",
            format!("GRANT CREATE ON DATABASE {database} TO {role}, or name one in spec.source.postgres.publication"),
        )),
        None => {}
    }
    findings.faults.extend(faults.into_iter().map(|error| *error.problem));
    Ok(findings)
}

pub async fn health(connection: &mut Connection, slot: &str) -> Result<Health> {
    let retained = "SELECT greatest(pg_current_wal_lsn() - restart_lsn, 0)::int8 FROM pg_replication_slots
        WHERE slot_name = $1 AND restart_lsn IS NOT NULL";
    let blockers = "SELECT DISTINCT unnest(pg_blocking_pids(pid)) FROM pg_stat_activity
        WHERE application_name = $1 AND datname = current_database() AND wait_event = 'transactionid'";
    let blocked = |process: i32| {
        Problem::new(
            "snapshot-waiting",
            format!("the load waits for the source's open transaction in process {process}"),
            format!("let it end, or SELECT pg_terminate_backend({process})"),
        )
    };
    let mut warnings: Vec<_> =
        connection.values(blockers, &[APPLICATION]).await?.into_iter().map(blocked).collect();
    warnings.extend(Server::read(connection).await?.warning());
    Ok(Health { retained_log_bytes: connection.values(retained, &[slot]).await?.pop(), warnings })
}
