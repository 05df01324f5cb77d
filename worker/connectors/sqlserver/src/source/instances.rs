//! Capture instances: reading them, and making and dropping our own.

use std::collections::{BTreeMap, BTreeSet};

use tailrace_model::{Position, Result, TaskKey};

use super::lsn;
use crate::{
    catalog::{Definition, ObjectId},
    server::ServerInfo,
    sql::literal,
    tds::{Connection, Record, Statement},
};

#[derive(Clone, Debug, PartialEq)]
pub struct Instance {
    /// Its change table's.
    pub id: ObjectId,
    pub name: String,
    /// The first position that it holds, which clean-up raises. Unknown until the capture job gets there.
    pub start: Option<Position>,
    /// The ordinal of each captured column, by its id.
    pub ordinals: BTreeMap<u32, u32>,
}

/// Each table's, the oldest first.
pub type Instances = BTreeMap<ObjectId, Vec<Instance>>;

/// Selects what [`starts`] reads.
pub const STARTS: &str =
    "SELECT source_object_id, object_id, capture_instance, start_lsn FROM cdc.change_tables
    ORDER BY create_date, object_id";

/// Without their ordinals.
pub fn starts<'a>(rows: impl IntoIterator<Item = &'a Record>) -> Result<Instances> {
    let mut instances = Instances::new();
    for row in rows {
        let start = row.bytes(3).and_then(lsn::from_binary).filter(|start| start.0 > 0);
        let instance = Instance { id: row.int(1)?, name: row.name(2)?, start, ordinals: BTreeMap::new() };
        instances.entry(row.int(0)?).or_default().push(instance);
    }
    Ok(instances)
}

pub async fn is_enabled(connection: &mut Connection) -> Result<bool> {
    Ok(connection.one("SELECT is_cdc_enabled FROM sys.databases WHERE name = DB_NAME()").await?.flag(0))
}

pub async fn read(connection: &mut Connection) -> Result<Instances> {
    if !is_enabled(connection).await? {
        return Ok(Instances::new());
    }
    let sql = format!("{STARTS}; SELECT object_id, column_id, column_ordinal FROM cdc.captured_columns");
    let rows = connection.rows(sql).await?;
    let mut instances = starts(rows.iter().filter(|row| row.set() == 0))?;
    let mut by_id: BTreeMap<_, _> =
        instances.values_mut().flatten().map(|instance| (instance.id, instance)).collect();
    for row in rows.iter().filter(|row| row.set() == 1) {
        // A dropped column has no id.
        if let (Some(instance), Ok(column)) = (by_id.get_mut(&row.int(0)?), row.int(1)) {
            instance.ordinals.insert(column, row.int(2)?);
        }
    }
    Ok(instances)
}

/// The newest instance that holds every commit after `position`.
pub fn covering(instances: &[Instance], position: Position) -> Option<&Instance> {
    instances.iter().rev().find(|instance| instance.start.is_some_and(|start| start.0 <= position.0 + 1))
}

pub fn columns_of(instance: &Instance) -> BTreeSet<u32> {
    instance.ordinals.keys().copied().collect()
}

pub fn enable_database_statement(info: &ServerInfo, host: &str) -> String {
    match host.ends_with(".rds.amazonaws.com") {
        true => format!("EXEC msdb.dbo.rds_cdc_enable_db {}", literal(&info.database)),
        false => "EXEC sys.sp_cdc_enable_db".into(),
    }
}

/// The arguments are spelt already.
fn enable_table(schema: &str, table: &str, instance: &str) -> String {
    format!(
        "EXEC sys.sp_cdc_enable_table @source_schema = {schema}, @source_name = {table}, \
         @capture_instance = {instance}, @role_name = NULL, @supports_net_changes = 0"
    )
}

fn unused_name(prefix: &str, instances: &[Instance]) -> String {
    let mut names = (1..).map(|number| format!("{prefix}_{number}"));
    names.find(|name| instances.iter().all(|instance| instance.name != *name)).unwrap_or_default()
}

/// For the user to run.
pub fn enable_table_statement(table: &Definition, instances: &[Instance]) -> String {
    let prefix: String = format!("{}_{}", table.schema, table.name).chars().take(90).collect();
    enable_table(&literal(&table.schema), &literal(&table.name), &literal(&unused_name(&prefix, instances)))
}

pub fn own_prefix(task: &TaskKey) -> String {
    format!("tailrace_{}_", task.installation)
}

pub async fn create(
    connection: &mut Connection,
    task: &TaskKey,
    table: &Definition,
    others: &[Instance],
) -> Result<()> {
    let name = unused_name(&format!("{}{}", own_prefix(task), table.id), others);
    tracing::info!(table = %table.table_name(), instance = name, "enabling change data capture");
    connection
        .run(Statement::with(enable_table("@P1", "@P2", "@P3"), [&*table.schema, &table.name, &name]))
        .await
}

pub async fn remove(connection: &mut Connection, table: &Definition, instance: &Instance) -> Result<()> {
    let sql =
        "EXEC sys.sp_cdc_disable_table @source_schema = @P1, @source_name = @P2, @capture_instance = @P3";
    connection.run(Statement::with(sql, [&*table.schema, &table.name, &instance.name])).await
}

/// Drops the task's own instances of the tables that `is_kept` does not name.
pub async fn remove_own(
    connection: &mut Connection,
    task: &TaskKey,
    is_kept: impl Fn(ObjectId) -> bool,
) -> Result<()> {
    for (id, instances) in read(connection).await?.into_iter().filter(|(id, _)| !is_kept(*id)) {
        for instance in instances.iter().filter(|instance| instance.name.starts_with(&own_prefix(task))) {
            if let Some(table) = crate::catalog::read(connection, &[id]).await?.get(&id) {
                remove(connection, table, instance).await?;
            }
        }
    }
    Ok(())
}
