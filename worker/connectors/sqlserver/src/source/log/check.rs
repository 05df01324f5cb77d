//! What reading the log needs of the server and of each table, and how the log is doing.

use tailrace_crds::{LogMode, PreventionMethod, TransactionLog};
use tailrace_model::{Findings, Health, Problem, Result};

use super::{safeguard, storage::Storage};
use crate::{
    catalog::ColumnDefinition,
    source::{
        Setup,
        ranges::has_comparable_key,
        shape::{Shape, refusal},
    },
    tds::Connection,
    types::Family,
};

const SIMPLE_RECOVERY: i128 = 3;
const CHANGE_TABLES: &str = "use capture.changeTables";

/// Whether every stored value of the column can be decoded. Those of any other are looked up.
pub fn is_decodable(column: &ColumnDefinition) -> bool {
    match column.sql_type.family() {
        // Typed XML, and the code pages of DOS, which a variant may hold too.
        Family::Document | Family::Variant => false,
        Family::Narrow => !matches!(column.sql_type.code_page, 437 | 850) || column.key_id.is_some(),
        _ => true,
    }
}

pub fn refuse(shape: &Shape, storage: Option<&Storage>) -> Result<()> {
    let (table, partitions) = (&shape.definition, || storage.into_iter().flat_map(Storage::values));
    if partitions().any(|partition| partition.is_compressed)
        || table.columns.iter().any(|column| column.is_sparse)
    {
        let cause = "it is compressed or has sparse columns, and we cannot decode such rows";
        return Err(refusal(table, "unsupported-table", cause, CHANGE_TABLES));
    }
    for (index, column) in shape.columns.iter().enumerate() {
        let is_in_row =
            is_decodable(column) && partitions().all(|partition| partition.fields.contains_key(&column.id));
        let is_found = has_comparable_key(shape) && !shape.key().contains(&index);
        if (!is_in_row && !is_found) || (column.sql_type.is_lob() && shape.key().is_empty()) {
            let cause =
                format!("the log may lack the values of column {}, and no key can find them", column.name);
            return Err(refusal(
                table,
                "no-key",
                cause,
                format!("give it a primary key of plain columns, or {CHANGE_TABLES}"),
            ));
        }
    }
    Ok(())
}

pub async fn check(
    setup: &Setup,
    settings: &TransactionLog,
    connection: &mut Connection,
    findings: &mut Findings,
) -> Result<()> {
    let (info, faults) = (&setup.info, &mut findings.faults);
    if info.is_azure_database {
        faults.push(Problem::new("no-log-access", "Azure SQL Database does not show its log", CHANGE_TABLES));
        return Ok(());
    }
    if !info.is_sysadmin {
        faults.push(info.lacks_role("sysadmin", "read the transaction log"));
        return Ok(());
    }
    let model = connection.one("SELECT recovery_model FROM sys.databases WHERE name = DB_NAME()").await?;
    if model.number(0) == Some(SIMPLE_RECOVERY) && settings.mode != LogMode::OnlineOnly {
        let remedy = format!(
            "{}, and take a full backup; or use the mode OnlineOnly",
            info.alter_database("RECOVERY FULL")
        );
        faults.push(Problem::new("no-log-backups", "under simple recovery the log has no backups", remedy));
    }
    if settings.prevention_method() == PreventionMethod::ReplDone {
        faults.extend(
            safeguard::rivals(connection, settings).await?.into_iter().filter_map(|rival| rival.obstacle),
        );
    }
    let mut health = Health::default();
    self::health(settings, connection, &mut health).await?;
    findings.warnings.extend(health.warnings);
    Ok(())
}

pub async fn health(
    settings: &TransactionLog,
    connection: &mut Connection,
    health: &mut Health,
) -> Result<()> {
    let bytes = safeguard::active_bytes(connection).await?;
    health.retained_log_bytes = Some(bytes);
    let (limit, method) = (safeguard::limit(settings), settings.prevention_method());
    if bytes > limit.0 {
        let effect =
            if method == PreventionMethod::StartTransactions { ", so the task holds none of it" } else { "" };
        let message = format!("the active log is larger than {limit}{effect}");
        let remedy =
            "let the task catch up and back up the log, or raise truncationPrevention.retainedLogMax";
        health.warnings.push(Problem::new("log-limit-reached", message, remedy));
    }
    let sql = "SELECT is_published FROM sys.databases WHERE name = DB_NAME() AND log_reuse_wait_desc = N'REPLICATION'";
    let Some(waits) = connection.first(sql).await?.filter(|_| method != PreventionMethod::ReplDone) else {
        return Ok(());
    };
    if !safeguard::rivals(connection, settings).await?.iter().any(|rival| rival.is_running) {
        let agent = if waits.flag(0) { "Log Reader Agent" } else { "CDC capture job" };
        let message =
            format!("the log cannot be truncated until the {agent} has read it, and that is not running");
        health.warnings.push(Problem::new(
            "log-reader-stopped",
            message,
            "start it, or set truncationPrevention.method to ReplDone",
        ));
    }
    Ok(())
}
