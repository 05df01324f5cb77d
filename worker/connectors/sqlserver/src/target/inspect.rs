//! What stands where tables are to go, and what ties them together.

use std::{collections::BTreeSet, sync::Arc};

use foldhash::HashMap;
use tailrace_model::{
    Couplings, Error, Inspection, Kind, Layout, Occupancy, Problem, Result, Table, TableName,
};

use super::{
    names::{self, Names},
    plan::{self, Plan},
};
use crate::{
    catalog::Definition,
    server::ServerInfo,
    sql::{qualified, quote},
    tds::{Connection, Statement},
};

const NAME_UNITS_MAX: usize = 128;
const COLUMNS_MAX: usize = 1000;
const KEY_COLUMNS_MAX: usize = 32;

/// Fails if SQL Server can have no such table.
pub fn refuse_definition(table: &Table, names: Names) -> Result<()> {
    let columns = || table.columns.iter().map(|column| &*column.name);
    let mut all = columns().chain([&*table.name.name, names::schema(&table.name)]);
    let cause = if all.any(|name| name.encode_utf16().count() > NAME_UNITS_MAX) {
        "a name is longer than 128 characters"
    } else if columns().map(|name| names.fold(name.trim_end())).collect::<BTreeSet<_>>().len()
        < table.columns.len()
    {
        "two of its columns have names that the target takes for one"
    } else if table.columns.len() > COLUMNS_MAX || table.key.len() > KEY_COLUMNS_MAX {
        "it has more than 1,000 columns, or more than 32 in its key"
    } else {
        return Ok(());
    };
    Err(plan::unfit(
        format!("SQL Server cannot hold table {}: {cause}", table.name),
        "exclude it in spec.tables",
    ))
}

pub async fn inspect(
    connection: &mut Connection,
    info: &ServerInfo,
    names: Names,
    tables: &[Arc<Layout>],
) -> Result<Vec<Inspection>> {
    let mut inspections = Vec::new();
    for layout in tables {
        let quoted = names::quoted(&layout.table.name);
        let (mut occupancy, mut outcome) = (Occupancy::Absent, refuse_definition(&layout.table, names));
        match plan::definition(connection, &quoted).await? {
            None => {
                outcome = outcome.and(may_create(connection, info, names::schema(&layout.table.name)).await?)
            }
            Some(stored) => {
                let is_empty = stored.is_readable
                    && connection.first(format!("SELECT TOP (1) 1 FROM {quoted}")).await?.is_none();
                occupancy = if is_empty { Occupancy::Empty } else { Occupancy::Populated };
                outcome = outcome
                    .and(may_write(connection, info, &stored).await?)
                    .and(Plan::new(layout, &stored, names).map(drop));
            }
        }
        inspections.push(Inspection { occupancy, refusal: outcome.err() });
    }
    Ok(inspections)
}

fn refused(problem: Problem) -> Result<()> {
    Err(Error { kind: Kind::Setup, problem: Box::new(problem) })
}

async fn may_create(connection: &mut Connection, info: &ServerInfo, schema: &str) -> Result<Result<()>> {
    let sql = "SELECT SCHEMA_ID(@P1), HAS_PERMS_BY_NAME(QUOTENAME(@P1), 'SCHEMA', 'ALTER'),
        HAS_PERMS_BY_NAME(QUOTENAME(DB_NAME()), 'DATABASE', 'CREATE SCHEMA')";
    let row = connection.one(Statement::with(sql, [schema])).await?;
    let permission = match row.flag(0) {
        true if !row.flag(1) => format!("CONTROL ON SCHEMA::{}", quote(schema)),
        false if !row.flag(2) => "CREATE SCHEMA".into(),
        _ => return Ok(Ok(())),
    };
    Ok(refused(info.lacks(&permission, &format!("create tables in schema {schema}"))))
}

/// Only Microsoft's own agents can write past triggers and cascades, which would repeat the source's work.
async fn may_write(
    connection: &mut Connection,
    info: &ServerInfo,
    stored: &Definition,
) -> Result<Result<()>> {
    let (id, quoted) = (stored.id, stored.quoted());
    let sql = format!(
        "SELECT HAS_PERMS_BY_NAME(@P1, 'OBJECT', 'INSERT') + HAS_PERMS_BY_NAME(@P1, 'OBJECT', 'UPDATE')
            + HAS_PERMS_BY_NAME(@P1, 'OBJECT', 'DELETE') + HAS_PERMS_BY_NAME(@P1, 'OBJECT', 'SELECT');
        SELECT name FROM sys.triggers WHERE parent_id = {id} AND is_disabled = 0;
        SELECT name, OBJECT_SCHEMA_NAME(parent_object_id), OBJECT_NAME(parent_object_id) FROM sys.foreign_keys
        WHERE referenced_object_id = {id} AND is_disabled = 0 AND delete_referential_action + update_referential_action > 0"
    );
    for row in connection.rows(Statement::with(sql, [&*quoted])).await? {
        return Ok(refused(match row.set() {
            0 if row.number(0) == Some(4) => continue,
            0 => info.lacks(&format!("SELECT, INSERT, UPDATE, DELETE ON {quoted}"), "write the table"),
            1 => Problem::new(
                "target-has-triggers",
                format!("trigger {} of table {quoted} would fire on replicated rows", row.name(0)?),
                format!("DISABLE TRIGGER {} ON {quoted}", qualified(&stored.schema, &row.name(0)?)),
            ),
            _ => Problem::new(
                "target-has-triggers",
                format!(
                    "foreign key {} would cascade the changes of table {quoted} a second time",
                    row.name(0)?
                ),
                format!(
                    "ALTER TABLE {} NOCHECK CONSTRAINT {}",
                    qualified(&row.name(1)?, &row.name(2)?),
                    quote(&row.name(0)?)
                ),
            ),
        }));
    }
    Ok(Ok(()))
}

pub async fn couplings(connection: &mut Connection, names: Names, tables: &[TableName]) -> Result<Couplings> {
    let sql = "SELECT OBJECT_SCHEMA_NAME(parent_object_id), OBJECT_NAME(parent_object_id),
            OBJECT_SCHEMA_NAME(referenced_object_id), OBJECT_NAME(referenced_object_id)
        FROM sys.foreign_keys WHERE is_disabled = 0;
        SELECT SCHEMA_NAME(t.schema_id), t.name FROM sys.tables t JOIN sys.indexes i ON i.object_id = t.object_id
        WHERE i.is_unique = 1 AND i.is_primary_key = 0";
    let places: HashMap<_, _> =
        tables.iter().enumerate().map(|(index, table)| (names.place(table), index)).collect();
    let (mut observers, mut links) = (BTreeSet::new(), Vec::new());
    for row in connection.rows(sql).await? {
        let find = |first: usize| {
            let name =
                TableName { schema: row.text(first).map(Into::into), name: row.text(first + 1)?.into() };
            places.get(&names.place(&name)).copied()
        };
        observers.extend(find(0).into_iter().chain(find(2)));
        links.extend(find(0).zip(find(2)));
    }
    Ok(Couplings { observers: observers.into_iter().collect(), links })
}
