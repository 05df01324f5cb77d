//! Names, and what the database says about its tables.

use std::collections::HashSet;

use rusqlite::Connection;
use tailrace_model::{Error, Inspection, Layout, Occupancy, Table, TableName};

use crate::{
    connection::Fallible,
    values::{Affinity, declaration},
};

const COLUMNS_MAX: usize = 2000;

pub fn quote(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

pub fn table_name(layout: &Layout) -> String {
    let name = &layout.table.name.name;
    if layout.is_scratch { scratch_name(name) } else { name.clone() }
}

pub fn scratch_name(table: &str) -> String {
    format!("tailrace_scratch_{table}")
}

/// The quoted names of these columns, with commas between.
pub fn column_list(table: &Table, columns: impl IntoIterator<Item = usize>) -> String {
    columns.into_iter().map(|column| quote(&table.columns[column].name)).collect::<Vec<_>>().join(", ")
}

#[derive(Clone, Debug)]
pub struct StoredColumn {
    pub name: String,
    pub declared: String,
    pub is_required: bool,
    pub default: Option<String>,
    /// Its place in the primary key, from 1, or 0.
    pub key_place: u32,
}

impl StoredColumn {
    pub fn definition(&self) -> String {
        let required = if self.is_required { " NOT NULL" } else { "" };
        let default = self.default.as_ref().map(|sql| format!(" DEFAULT ({sql})")).unwrap_or_default();
        format!("{} {}{required}{default}", quote(&self.name), self.declared)
    }
}

/// Empty if there is no such table.
pub fn columns(connection: &Connection, table: &str) -> Fallible<Vec<StoredColumn>> {
    let mut select = connection
        .prepare_cached("SELECT name, type, \"notnull\", dflt_value, pk FROM pragma_table_info(?)")?;
    let columns = select.query_map([table], |row| {
        Ok(StoredColumn {
            name: row.get(0)?,
            declared: row.get(1)?,
            is_required: row.get(2)?,
            default: row.get(3)?,
            key_place: row.get(4)?,
        })
    })?;
    Ok(columns.collect::<Result<_, _>>()?)
}

pub fn find<'a>(columns: &'a [StoredColumn], name: &str) -> Option<&'a StoredColumn> {
    columns.iter().find(|column| column.name.eq_ignore_ascii_case(name))
}

pub fn count_tables(connection: &Connection) -> Fallible<i64> {
    let count = "SELECT count(*) FROM sqlite_schema
                 WHERE type = 'table' AND name NOT GLOB 'tailrace_*' AND name NOT GLOB 'sqlite_*'";
    Ok(connection.query_row(count, [], |row| row.get(0))?)
}

pub fn preview(connection: &Connection, table: &str, rows_max: u32) -> Fallible<Vec<Vec<Option<String>>>> {
    let names: Vec<_> = columns(connection, table)?.into_iter().map(|column| column.name).collect();
    let texts: Vec<_> = names.iter().map(|name| format!("CAST({} AS TEXT)", quote(name))).collect();
    let mut select =
        connection.prepare(&format!("SELECT {} FROM {} LIMIT ?", texts.join(", "), quote(table)))?;
    let rows =
        select.query_map([rows_max], |row| (0..texts.len()).map(|column| row.get(column)).collect())?;
    Ok([Ok(names.into_iter().map(Some).collect())].into_iter().chain(rows).collect::<Result<_, _>>()?)
}

pub fn read_control(
    connection: &Connection,
    table: &Table,
    first: &str,
    rows_max: u32,
) -> Fallible<Vec<Vec<Option<String>>>> {
    if columns(connection, &table.name.name)?.is_empty() {
        return Ok(Vec::new());
    }
    let (all, key) =
        (column_list(table, 0..table.columns.len()), column_list(table, table.key.iter().copied()));
    let query = format!(
        "SELECT {all} FROM {} WHERE {} = ? ORDER BY {key} LIMIT {rows_max}",
        quote(&table.name.name),
        column_list(table, [0])
    );
    let mut select = connection.prepare(&query)?;
    let rows =
        select.query_map([first], |row| (0..table.columns.len()).map(|column| row.get(column)).collect())?;
    Ok(rows.collect::<Result<_, _>>()?)
}

/// The tables, by index, that have a unique index besides their primary key.
pub fn with_second_key(connection: &Connection, tables: &[TableName]) -> Fallible<Vec<usize>> {
    let mut select =
        connection.prepare("SELECT 1 FROM pragma_index_list(?) WHERE \"unique\" AND origin <> 'pk'")?;
    let found =
        tables.iter().enumerate().map(|(index, table)| Ok(select.exists([&table.name])?.then_some(index)));
    found.filter_map(Result::transpose).collect()
}

pub fn inspect(connection: &Connection, layout: &Layout) -> Fallible<Inspection> {
    let (table, name) = (&layout.table, table_name(layout));
    if let Some(refusal) = refuse_definition(table) {
        return Ok(Inspection { occupancy: Occupancy::Absent, refusal: Some(refusal) });
    }
    let is_taken = connection
        .prepare_cached(
            "SELECT 1 FROM sqlite_schema WHERE name = ? COLLATE NOCASE AND type IN ('view', 'index')",
        )?
        .exists([&name])?;
    let stored = columns(connection, &name)?;
    if is_taken || stored.is_empty() {
        let message = format!("the target has a view or an index named {name}");
        let refusal = is_taken.then(|| Error::setup("name-taken", message, "drop it, or exclude the table"));
        return Ok(Inspection { occupancy: Occupancy::Absent, refusal });
    }
    let has_rows = connection.prepare(&format!("SELECT 1 FROM {}", quote(&name)))?.exists([])?;
    let occupancy = if has_rows { Occupancy::Populated } else { Occupancy::Empty };
    Ok(Inspection { occupancy, refusal: refuse_existing(table, &stored) })
}

pub fn refuse_definition(table: &Table) -> Option<Error> {
    let name = table.name.name.to_ascii_lowercase();
    let mut seen = HashSet::new();
    let twin = table.columns.iter().find(|column| !seen.insert(column.name.to_ascii_lowercase()));
    let cause = if name.starts_with("tailrace_") || name.starts_with("sqlite_") {
        "names that begin with tailrace_ or sqlite_ are reserved".to_owned()
    } else if let Some(twin) = twin {
        format!("column {} differs from another only in letter case", twin.name)
    } else if !(1..=COLUMNS_MAX).contains(&table.columns.len()) {
        format!("a table has 1 to {COLUMNS_MAX} columns")
    } else {
        return None;
    };
    let message = format!("SQLite cannot hold table {}: {cause}", table.name);
    Some(Error::setup("unsupported-table", message, "change it at the source, or exclude it in spec.tables"))
}

fn refuse_existing(table: &Table, stored: &[StoredColumn]) -> Option<Error> {
    let cause = table.columns.iter().find_map(|column| {
        let wanted = Some(declaration(column.data_type)).filter(|name| !name.is_empty()).unwrap_or("no type");
        match find(stored, &column.name) {
            None => Some(format!("it lacks column {}", column.name)),
            Some(found) if !Affinity::of(&found.declared).keeps(column.data_type) => Some(format!(
                "column {} is {}, which would change its values; it needs {wanted}",
                column.name, found.declared
            )),
            Some(_) => None,
        }
    })?;
    let message = format!("the target's table {} does not fit: {cause}", table.name.name);
    Some(Error::setup(
        "table-does-not-fit",
        message,
        "alter the table, or drop it so that the task creates it",
    ))
}
