//! What the server, the database and the login lack, each with the statement that mends it.

use tailrace_model::{Findings, Problem, Result};

use super::{Setup, instances, log};
use crate::tds::Connection;

pub async fn findings(setup: &Setup, connection: &mut Connection) -> Result<Findings> {
    let info = &setup.info;
    let mut findings = Findings { site: Some(info.site.clone()), ..Findings::default() };
    let row = connection.one(
        "SELECT snapshot_isolation_state, is_cdc_enabled, HAS_PERMS_BY_NAME(N'cdc', 'SCHEMA', 'SELECT'),
            HAS_PERMS_BY_NAME(NULL, NULL, 'VIEW SERVER STATE'), HAS_PERMS_BY_NAME(NULL, NULL, 'VIEW SERVER PERFORMANCE STATE'),
            HAS_PERMS_BY_NAME(QUOTENAME(DB_NAME()), 'DATABASE', 'VIEW DATABASE STATE'),
            HAS_PERMS_BY_NAME(QUOTENAME(DB_NAME()), 'DATABASE', 'VIEW DEFINITION'),
            CAST(DATABASEPROPERTYEX(DB_NAME(), 'Updateability') AS nvarchar(128))
        FROM sys.databases WHERE name = DB_NAME()",
    );
    let (row, faults) = (row.await?, &mut findings.faults);
    if row.number(0) != Some(1) {
        let message = "a load needs snapshot isolation, which the database does not allow";
        faults.push(Problem::new(
            "no-snapshot-isolation",
            message,
            info.alter_database("ALLOW_SNAPSHOT_ISOLATION ON"),
        ));
    }
    if !row.flag(6) {
        faults.push(
            info.lacks("VIEW DEFINITION", "see formulas, and the security policies that could hide rows"),
        );
    }
    if !setup.captures {
        return Ok(findings);
    }
    if row.text(7) != Some("READ_WRITE") {
        let message = "the database is read-only, so the log's position cannot be taken";
        faults.push(Problem::new(
            "not-primary",
            message,
            "connect to the primary replica, or to the group's listener",
        ));
    }
    match info.is_azure_database {
        true if !row.flag(5) => faults.push(info.lacks("VIEW DATABASE STATE", "learn the log's position")),
        false if !row.flag(3) && !row.flag(4) => {
            faults.push(info.lacks("VIEW SERVER STATE", "learn the log's position"))
        }
        _ => {}
    }
    let (is_enabled, enables) = (row.flag(1), setup.settings.enable_cdc);
    let enable = instances::enable_database_statement(info, &setup.host);
    let may_enable = info.is_sysadmin || info.is_azure_database || enable.contains("rds_");
    if !(is_enabled || enables && may_enable) {
        let message = format!("change data capture is not enabled for database {}", info.database);
        faults.push(Problem::new("cdc-disabled", message, format!("as a sysadmin, {enable}")));
    }
    if enables && !info.is_owner && !info.is_sysadmin {
        faults.push(info.lacks_role("db_owner", "enable tables, as capture.enableCdc asks"));
    }
    if is_enabled && !row.flag(2) {
        faults.push(info.lacks("SELECT ON SCHEMA::cdc", "read capture instances and their changes"));
    }
    if enables || !is_enabled {
        let message =
            "on a table with change data capture, TRUNCATE TABLE fails, and columns cannot be renamed";
        findings.warnings.push(Problem::new("cdc-side-effects", message, "have the application use DELETE"));
    }
    findings.warnings.extend(large_values(connection).await?);
    if let Some(settings) = setup.log() {
        log::check(setup, settings, connection, &mut findings).await?;
    }
    Ok(findings)
}

async fn large_values(connection: &mut Connection) -> Result<Option<Problem>> {
    let sql =
        "SELECT CAST(value_in_use AS bigint) FROM sys.configurations WHERE name = N'max text repl size (B)'";
    let limit = connection.first(sql).await?.and_then(|row| row.number(0));
    Ok(limit.filter(|limit| (0..i32::MAX.into()).contains(limit)).map(|limit| {
        let message = format!(
            "on a table with change data capture, the application's writes of values over {limit} bytes fail"
        );
        Problem::new(
            "large-values-limited",
            message,
            "EXEC sys.sp_configure 'max text repl size', -1; RECONFIGURE",
        )
    }))
}
