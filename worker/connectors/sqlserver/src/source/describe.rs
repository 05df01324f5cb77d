//! Decides whether a table can be replicated faithfully, and with which columns.

use std::{collections::BTreeMap, sync::Arc};

use tailrace_model::{Error, Kind, Result};

use super::{
    Setup,
    instances::{self, Instance},
    log,
    shape::{Shape, depends_on, refusal},
};
use crate::{
    catalog::{self, ColumnDefinition, Definition, ObjectId},
    sql::{qualified, quote},
    tds::Connection,
    types::Family,
};

const EXCLUDE: &str = "exclude it in spec.tables";

/// What makes a table's rows look other than they are.
struct Obstacles {
    sees_masked: bool,
    /// The security policy that filters each table, quoted.
    policies: BTreeMap<ObjectId, String>,
    /// The database's.
    code_page: u16,
}

pub struct Described {
    pub definition: Arc<Definition>,
    pub instances: Vec<Instance>,
}

impl Described {
    /// With every column whose changes are recorded.
    pub fn shape(&self, setup: &Setup) -> Result<Shape> {
        let newest = self.instances.last().filter(|_| setup.reads_change_tables());
        setup.shape(self, newest.map(instances::columns_of).as_ref(), newest)
    }
}

pub fn origin(instance: Option<&Instance>) -> String {
    instance.map(|instance| instance.id.to_string()).unwrap_or_default()
}

pub fn dropped(id: ObjectId) -> Error {
    Error::new(Kind::SnapshotLost, "table-dropped", format!("table {id} has been dropped"), "none")
}

/// One answer for each id, in order.
pub async fn describe(
    setup: &Setup,
    connection: &mut Connection,
    ids: &[ObjectId],
) -> Result<Vec<Result<Described>>> {
    let mut definitions = catalog::read(connection, ids).await?;
    let mut instances = if setup.captures { instances::read(connection).await? } else { Default::default() };
    let obstacles = Obstacles::read(connection).await?;
    let storage =
        if setup.log().is_some() { log::read_storage(connection, ids).await? } else { Default::default() };
    let mut described = |id: &ObjectId| {
        let definition = Arc::new(definitions.remove(id).ok_or_else(|| dropped(*id))?);
        let table = Described { definition, instances: instances.remove(id).unwrap_or_default() };
        let shape = table.shape(setup)?;
        obstacles.refuse_unreadable(setup, &shape)?;
        if setup.captures {
            refuse_uncaptured(setup, &table)?;
        }
        if setup.reads_change_tables() {
            obstacles.refuse_for_change_tables(setup, &shape)?;
        }
        if setup.log().is_some() {
            log::refuse(&shape, storage.get(id))?;
        }
        Ok(table)
    };
    Ok(ids.iter().map(&mut described).collect())
}

fn refuse_uncaptured(setup: &Setup, Described { definition: table, instances }: &Described) -> Result<()> {
    if table.is_memory_optimized || table.columns.iter().any(|column| column.is_column_set) {
        let cause =
            "SQL Server does not record all changes of a memory-optimized table, or one with a column set";
        return Err(refusal(table, "unsupported-table", cause, EXCLUDE));
    }
    if instances.is_empty() && !setup.settings.enable_cdc {
        let remedy =
            format!("{}; or set capture.enableCdc", instances::enable_table_statement(table, instances));
        return Err(refusal(table, "cdc-disabled", "change data capture is not enabled for it", remedy));
    }
    Ok(())
}

impl Obstacles {
    async fn read(connection: &mut Connection) -> Result<Self> {
        let sql = "SELECT HAS_PERMS_BY_NAME(QUOTENAME(DB_NAME()), 'DATABASE', 'UNMASK'),
                CAST(COLLATIONPROPERTY(collation_name, 'CodePage') AS int) FROM sys.databases WHERE name = DB_NAME();
            SELECT f.target_object_id, SCHEMA_NAME(p.schema_id), p.name
            FROM sys.security_predicates f JOIN sys.security_policies p ON p.object_id = f.object_id
            WHERE p.is_enabled = 1 AND f.predicate_type = 0";
        let mut found = Self { sees_masked: false, policies: BTreeMap::new(), code_page: 0 };
        for row in connection.rows(sql).await? {
            match row.set() {
                0 => (found.sees_masked, found.code_page) = (row.flag(0), row.int(1)?),
                _ => drop(found.policies.insert(row.int(0)?, qualified(&row.name(1)?, &row.name(2)?))),
            }
        }
        Ok(found)
    }

    fn refuse_unreadable(&self, setup: &Setup, shape: &Shape) -> Result<()> {
        let table = &shape.definition;
        if !table.is_readable {
            let remedy = setup.info.lacks(&format!("SELECT ON {}", table.quoted()), "").remedy;
            return Err(refusal(table, "permission-denied", "the login may not read it", remedy));
        }
        if let Some(masked) = shape.columns.iter().find(|column| column.is_masked && !self.sees_masked) {
            let cause = format!("column {} would be read masked", masked.name);
            return Err(refusal(table, "permission-denied", cause, setup.info.lacks("UNMASK", "").remedy));
        }
        let is_locked = |column: &&ColumnDefinition| {
            column.key_id.zip(setup.keys.as_ref()).is_some_and(|(id, keys)| !keys.ids.contains(&id))
        };
        if let Some(locked) = shape.columns.iter().find(is_locked) {
            let grant = setup.info.lacks("VIEW ANY COLUMN ENCRYPTION KEY DEFINITION", "").remedy;
            let cause = format!("no master key opens the key of column {}", locked.name);
            return Err(refusal(
                table,
                "wrong-master-key",
                cause,
                format!("put its master key in alwaysEncrypted, and {grant}"),
            ));
        }
        if let Some(policy) = self.policies.get(&table.id) {
            let remedy = format!("ALTER SECURITY POLICY {policy} WITH (STATE = OFF), or {EXCLUDE}");
            return Err(refusal(
                table,
                "row-security",
                "a security policy could hide rows from the load",
                remedy,
            ));
        }
        Ok(())
    }

    fn refuse_for_change_tables(&self, setup: &Setup, shape: &Shape) -> Result<()> {
        let table = &shape.definition;
        for column in &shape.columns {
            let (name, sql_type) = (&column.name, &column.sql_type);
            if column.is_computed && column.formula.is_none() {
                let remedy = setup.info.lacks(&format!("VIEW DEFINITION ON {}", table.quoted()), "").remedy;
                return Err(refusal(
                    table,
                    "permission-denied",
                    format!("the formula of column {name} is hidden"),
                    remedy,
                ));
            }
            let is_foreign = sql_type.code_page != self.code_page;
            if sql_type.family() == Family::Narrow && is_foreign && column.key_id.is_none() {
                let cause =
                    format!("change tables can damage column {name}, whose code page is not the database's");
                let remedy = format!("make {} an nvarchar, or use capture.transactionLog", quote(name));
                return Err(refusal(table, "foreign-code-page", cause, remedy));
            }
            let has_large_input =
                shape.columns.iter().any(|input| input.sql_type.is_lob() && depends_on(column, input));
            if shape.key().is_empty() && (sql_type.is_legacy_lob() || has_large_input) {
                let cause = format!("it has no key, and its changes lack the old value of column {name}");
                return Err(refusal(table, "no-key", cause, format!("give it a primary key, or {EXCLUDE}")));
            }
        }
        Ok(())
    }
}
