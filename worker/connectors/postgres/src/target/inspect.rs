//! Says whether each table can be written, before anything is touched.

use std::{collections::BTreeMap, sync::Arc};

use tailrace_model::{Error, Inspection, Layout, Occupancy, Result};

use super::{
    Place, Shared,
    catalog::{Existing, Site},
    plan::TablePlan,
    user_types::{sharing, statements_for, types_of},
};
use crate::{
    CONTROL_SCHEMA,
    sql::{self, NAME_BYTES_MAX},
    wire::Connection,
};

const TABLES_AT_ONCE: usize = 500;
const COLUMNS_MAX: usize = 1600;

struct Inspector<'a> {
    shared: &'a Shared,
    connection: &'a mut Connection,
    /// Why each type seen so far cannot be had, by its name.
    types: BTreeMap<String, Option<Error>>,
}

pub(super) async fn inspect(shared: &Shared, layouts: &[Arc<Layout>]) -> Result<Vec<Inspection>> {
    let mut connection = shared.pool.lease().await?;
    let mut inspector = Inspector { shared, connection: &mut connection, types: BTreeMap::new() };
    let mut inspections = Vec::new();
    for chunk in layouts.chunks(TABLES_AT_ONCE) {
        let places: Vec<_> = chunk.iter().map(|layout| shared.place(&layout.table.name)).collect();
        let sites = Site::read(inspector.connection, &places).await?;
        for ((layout, place), site) in chunk.iter().zip(&places).zip(&sites) {
            inspections.push(inspector.inspect(layout, place, site).await?);
        }
    }
    Ok(inspections)
}

impl Inspector<'_> {
    async fn inspect(&mut self, layout: &Arc<Layout>, place: &Place, site: &Site) -> Result<Inspection> {
        let (occupancy, fitness, types) = match &site.table {
            None => (Occupancy::Absent, self.may_create(place, site), types_of(&layout.table.columns)),
            Some(table) => (
                self.occupancy(place, table).await?,
                self.may_write(place, table).and_then(|()| holds(layout, place, table)),
                types_of(sharing(&layout.table, table)),
            ),
        };
        let mut refusal = has_usable_names(layout, place).and(fitness).err();
        for wanted in types {
            let name = wanted.qualified();
            if !self.types.contains_key(&name) {
                self.types.insert(name.clone(), statements_for(self.connection, &wanted).await?.err());
            }
            refusal = refusal.or_else(|| self.types[&name].clone());
        }
        let refusal = refusal.map(|error| error.concerning(format!("table {}", layout.table.name)));
        Ok(Inspection { occupancy, refusal })
    }

    async fn occupancy(&mut self, place: &Place, table: &Existing) -> Result<Occupancy> {
        let is_readable = table.is_table && table.may_write && !table.is_filtered;
        let query = format!("SELECT EXISTS (SELECT FROM {})", table.relation(place));
        let is_populated = is_readable && self.connection.execute(&query).await? == ["t"];
        Ok(if is_populated { Occupancy::Populated } else { Occupancy::Empty })
    }

    fn role(&self) -> String {
        sql::identifier(&self.shared.pool.dialer.user)
    }

    fn may_create(&self, place: &Place, site: &Site) -> Result<()> {
        let grant = match site.has_schema {
            true => format!("USAGE, CREATE ON SCHEMA {}", sql::identifier(&place.schema)),
            false => format!("CREATE ON DATABASE {}", sql::identifier(&self.shared.pool.dialer.database)),
        };
        let remedy = format!("GRANT {grant} TO {}", self.role());
        let refusal = || Error::setup("no-privilege", "our user may not create it in the target", remedy);
        site.may_create.then_some(()).ok_or_else(refusal)
    }

    fn may_write(&self, place: &Place, table: &Existing) -> Result<()> {
        let (name, role) = (place.qualified(), self.role());
        let (code, cause, remedy) = if !table.is_table {
            (
                "name-taken",
                "its name is taken in the target, but not by a table",
                format!("rename or drop {name}"),
            )
        } else if !table.may_write {
            let schema = sql::identifier(&place.schema);
            let remedy = format!("GRANT USAGE ON SCHEMA {schema} TO {role}; GRANT ALL ON {name} TO {role}");
            ("no-privilege", "our user may not write it in the target", remedy)
        } else if table.is_filtered {
            (
                "row-security",
                "a policy in the target may hide rows from our user",
                format!("ALTER ROLE {role} BYPASSRLS"),
            )
        } else if !table.is_logged {
            (
                "unlogged-table",
                "it is unlogged in the target, so a crash would empty it",
                format!("ALTER TABLE {name} SET LOGGED"),
            )
        } else if table.has_side_effects && !self.shared.is_replica {
            let remedy = format!("GRANT SET ON PARAMETER session_replication_role TO {role}");
            (
                "no-privilege",
                "its triggers, rules or cascades in the target would change what we write",
                remedy,
            )
        } else {
            return Ok(());
        };
        Err(Error::setup(code, cause, remedy))
    }
}

fn holds(layout: &Arc<Layout>, place: &Place, table: &Existing) -> Result<()> {
    TablePlan::new(layout, place, table)?;
    let is_ours = |name: &str| layout.table.columns.iter().any(|column| column.name == name);
    let Some(field) = table.columns.iter().find(|field| field.needs_value && !is_ours(&field.name)) else {
        return Ok(());
    };
    Err(Error::setup(
        "table-does-not-fit",
        format!("column {} is only in the target, and has no default", field.name),
        format!(
            "ALTER TABLE {} ALTER COLUMN {} DROP NOT NULL",
            place.qualified(),
            sql::identifier(&field.name)
        ),
    ))
}

fn has_usable_names(layout: &Layout, place: &Place) -> Result<()> {
    let columns = &layout.table.columns;
    let mut names = columns.iter().map(|column| &column.name).chain([&place.schema, &place.name]);
    let is_system = |name: &str| ["tableoid", "xmin", "cmin", "xmax", "cmax", "ctid"].contains(&name);
    let cause = if let Some(name) =
        names.find(|it| it.is_empty() || it.len() > NAME_BYTES_MAX || it.contains('\0'))
    {
        format!("the name {name:?} is not of 1 to {NAME_BYTES_MAX} bytes without NUL")
    } else if let Some(column) = columns.iter().find(|column| is_system(&column.name)) {
        format!("PostgreSQL reserves the column name {}", column.name)
    } else if place.schema == CONTROL_SCHEMA || place.schema.starts_with("pg_") {
        format!("the schema {} is reserved", place.schema)
    } else if columns.len() > COLUMNS_MAX {
        format!("it has more than {COLUMNS_MAX} columns")
    } else {
        return Ok(());
    };
    Err(Error::setup("unusable-name", cause, "rename it in spec.rules, or exclude the table in spec.tables"))
}
