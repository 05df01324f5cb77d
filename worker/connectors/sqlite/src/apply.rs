//! Writes rows, one prepared statement each: in a library there is no round trip to save.

use rusqlite::{CachedStatement, Connection, types::ValueRef};
use tailrace_model::{Cell, Change, DataType, Error, Kind, Layout, NetChanges, Operation, Row, Rows};

use crate::{
    connection::Fallible,
    schema::{self, column_list, quote},
    values::{self, Affinity},
};

/// The statements for one layout. With n columns, column i is parameter i + 1 in the new image and
/// n + i + 1 in the old one.
pub struct Plan {
    table: String,
    insert: String,
    update: String,
    delete: String,
    erase: String,
    finder: String,
    /// By column: whether `finder` names it.
    finds_by: Vec<bool>,
    /// By column: whether it is REAL, in a table that the user made.
    loses_minus_zero: Vec<bool>,
}

impl Plan {
    pub fn new(connection: &Connection, layout: &Layout) -> Fallible<Self> {
        let (definition, name) = (&layout.table, schema::table_name(layout));
        let (table, count) = (quote(&name), definition.columns.len());
        let stored = schema::columns(connection, &name)?;
        let by_key = !definition.key.is_empty() && !definition.key_is_deferrable;
        let key = join(definition.key.iter().copied(), " AND ", |column| {
            format!("{} = ?{}", quote(&definition.columns[column].name), count + column + 1)
        });
        let finder = if by_key { key.clone() } else { one_row_with_image(layout, &table, &stored)? };
        let is_real = |name| {
            schema::find(&stored, name).is_some_and(|found| Affinity::of(&found.declared) == Affinity::Real)
        };
        Ok(Self {
            // OR ABORT overrides a table's own ON CONFLICT, which could drop rows silently.
            insert: format!(
                "INSERT OR ABORT INTO {table} ({}) VALUES ({})",
                column_list(definition, 0..count),
                join(0..count, ", ", |_| "?".to_owned())
            ),
            update: update(layout, &table, 0..count, &finder),
            delete: format!("DELETE FROM {table} WHERE {finder}"),
            erase: format!("DELETE FROM {table} WHERE {key}"),
            finds_by: (0..count).map(|column| !by_key || definition.key.contains(&column)).collect(),
            loses_minus_zero: definition.columns.iter().map(|column| is_real(&column.name)).collect(),
            finder,
            table,
        })
    }
}

fn join(columns: impl Iterator<Item = usize>, separator: &str, sql: impl Fn(usize) -> String) -> String {
    columns.map(sql).collect::<Vec<_>>().join(separator)
}

fn update(layout: &Layout, table: &str, columns: impl Iterator<Item = usize>, finder: &str) -> String {
    let set = join(columns, ", ", |column| {
        format!("{} = ?{}", quote(&layout.table.columns[column].name), column + 1)
    });
    format!("UPDATE OR ABORT {table} SET {set} WHERE {finder}")
}

fn one_row_with_image(layout: &Layout, table: &str, stored: &[schema::StoredColumn]) -> Fallible<String> {
    let columns = &layout.table.columns;
    let rowid = ["_rowid_", "rowid", "oid"].into_iter().find(|name| schema::find(stored, name).is_none());
    let rowid = rowid.ok_or_else(|| {
        let message = format!("table {table} has no key, and its columns hide all names of SQLite's rowid");
        Error::setup("unsupported-table", message, "give it a key, or rename its column rowid")
    })?;
    // A row value, since a chain of ANDs would pass SQLite's limit of depth in a wide table.
    let image = |operand: &dyn Fn(usize) -> String| {
        join(0..columns.len(), ", ", |column| match (columns[column].data_type, operand(column)) {
            (DataType::Float32 | DataType::Float64, float) => {
                format!("iif(tailrace_minus_zero({float}), '-0', {float})")
            }
            (_, other) => format!("{other} COLLATE BINARY"),
        })
    };
    let stored = image(&|column| quote(&columns[column].name));
    let wanted = image(&|column| format!("?{}", columns.len() + column + 1));
    Ok(format!("{rowid} = (SELECT {rowid} FROM {table} WHERE ({stored}) IS ({wanted}) LIMIT 1)"))
}

#[derive(Default)]
pub struct Buffers {
    decoded: Vec<u8>,
    text: Vec<u8>,
}

pub struct TableWriter<'a> {
    pub connection: &'a Connection,
    pub layout: &'a Layout,
    pub plan: &'a Plan,
    pub buffers: &'a mut Buffers,
}

impl TableWriter<'_> {
    pub fn net(&mut self, net: &NetChanges) -> Fallible {
        net.deletes.iter().try_for_each(|old| self.delete(old))?;
        net.updates.iter().try_for_each(|new| self.update(new, new))?;
        self.insert(net.inserts.iter())
    }

    pub fn change(&mut self, change: Change<'_>) -> Fallible {
        match (change.operation, change.old_image(), change.after) {
            (Operation::Insert, _, Some(new)) => self.insert([new].into_iter()),
            (Operation::Update, Some(old), Some(new)) => self.update(old, new),
            (Operation::Delete, Some(old), _) => self.delete(old),
            (operation, ..) => {
                Err(Error::internal(format!("{operation:?} is not a whole row change")).into())
            }
        }
    }

    pub fn insert<'r>(&mut self, rows: impl Iterator<Item = Row<'r>>) -> Fallible {
        let mut insert = self.connection.prepare_cached(&self.plan.insert)?;
        for row in rows {
            self.bind(&mut insert, row, 0, |_| true)?;
            insert.raw_execute()?;
        }
        Ok(())
    }

    pub fn erase(&mut self, keys: &Rows) -> Fallible {
        let table = &self.layout.table;
        let mut erase = self.connection.prepare_cached(&self.plan.erase)?;
        for row in keys.iter() {
            self.bind(&mut erase, row, table.columns.len(), |column| table.key.contains(&column))?;
            erase.raw_execute()?;
        }
        Ok(())
    }

    fn update(&mut self, old: Row<'_>, new: Row<'_>) -> Fallible {
        let plan = self.plan;
        let is_whole = new.cells().all(|cell| cell != Cell::Unchanged);
        let mut sent: Vec<usize> = Vec::new();
        let mut statement = if is_whole {
            self.connection.prepare_cached(&plan.update)?
        } else {
            sent.extend(
                new.cells().enumerate().filter(|(_, cell)| *cell != Cell::Unchanged).map(|(at, _)| at),
            );
            if sent.is_empty() {
                return self.update(old, old);
            }
            self.connection.prepare_cached(&update(
                self.layout,
                &plan.table,
                sent.iter().copied(),
                &plan.finder,
            ))?
        };
        self.bind(&mut statement, new, 0, |column| is_whole || sent.binary_search(&column).is_ok())?;
        self.change_one(&mut statement, old, "an update")
    }

    fn delete(&mut self, old: Row<'_>) -> Fallible {
        self.change_one(&mut self.connection.prepare_cached(&self.plan.delete)?, old, "a delete")
    }

    fn change_one(&mut self, statement: &mut CachedStatement<'_>, old: Row<'_>, what: &str) -> Fallible {
        let plan = self.plan;
        self.bind(statement, old, plan.finds_by.len(), |column| plan.finds_by[column])?;
        match statement.raw_execute()? {
            1 => Ok(()),
            count => {
                let message =
                    format!("{what} of table {} found {count} rows, not one", self.layout.table.name);
                let remedy = "mend the change or the target's row, or reload the table";
                Err(Error::new(Kind::Conflict, "wrong-row-count", message, remedy).into())
            }
        }
    }

    fn bind(
        &mut self,
        statement: &mut CachedStatement<'_>,
        row: Row<'_>,
        parameters_before: usize,
        is_wanted: impl Fn(usize) -> bool,
    ) -> Fallible {
        for (column, cell) in row.cells().enumerate().filter(|(column, _)| is_wanted(*column)) {
            let label = || self.layout.column_label(column);
            let value = match cell {
                Cell::Null => ValueRef::Null,
                Cell::Unchanged => return Err(Error::internal(format!("{} has no value", label())).into()),
                Cell::Bytes(bytes) => values::stored(
                    self.layout.value(column, bytes, &mut self.buffers.decoded)?,
                    &mut self.buffers.text,
                ),
            };
            if self.plan.loses_minus_zero[column] && values::is_negative_zero(value) {
                let message = format!("{} is REAL, which cannot hold -0.0", label());
                return Err(Error::data("inexact-value", message, "declare the column without a type").into());
            }
            statement.raw_bind_parameter(parameters_before + column + 1, value)?;
        }
        Ok(())
    }
}
