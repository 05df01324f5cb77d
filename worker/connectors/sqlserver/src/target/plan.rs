//! How one layout's rows are written to the table that the target has.

use std::sync::Arc;

use tailrace_model::{Cell, Error, Kind, Layout, Result, Row};

use super::{
    fit,
    names::{self, Names},
};
use crate::{
    catalog::{self, Definition},
    sql::{join, list, quote},
    tds::{Connection, Param, Statement},
    types::{ColumnType, Family},
};

pub struct Plan {
    layout: Arc<Layout>,
    /// Quoted.
    pub table: String,
    /// One for each of the layout's columns.
    pub slots: Vec<Slot>,
    /// The columns that an insert names. The target works out the others itself.
    pub inserted: Vec<usize>,
}

pub struct Slot {
    /// Quoted.
    pub name: String,
    pub stored: ColumnType,
    pub is_identity: bool,
    fits_always: bool,
}

pub async fn definition(connection: &mut Connection, quoted: &str) -> Result<Option<Definition>> {
    let id = connection.one(Statement::with("SELECT OBJECT_ID(@P1, 'U')", [quoted])).await?;
    let Ok(id) = id.int(0) else { return Ok(None) };
    Ok(catalog::read(connection, &[id]).await?.remove(&id))
}

pub fn unfit(message: String, remedy: impl Into<String>) -> Error {
    Error::new(Kind::Table, "table-does-not-fit", message, remedy)
}

pub async fn existing(connection: &mut Connection, quoted: &str) -> Result<Definition> {
    let missing =
        || unfit(format!("table {quoted} is missing in the target"), "restore the table, or reload it");
    definition(connection, quoted).await?.ok_or_else(missing)
}

impl Plan {
    pub fn new(layout: &Arc<Layout>, stored: &Definition, names: Names) -> Result<Self> {
        let (table, mut slots, mut inserted) =
            (names::quoted(&names::written(layout)), Vec::new(), Vec::new());
        for (index, column) in layout.table.columns.iter().enumerate() {
            let (name, label) = (quote(&column.name), layout.column_label(index));
            let wanted = || fit::declare(column, layout.table.key.contains(&index)).declaration();
            let found = names.find(stored, &column.name).ok_or_else(|| {
                unfit(
                    format!("the target lacks {label}"),
                    format!("ALTER TABLE {table} ADD {name} {}", wanted()),
                )
            })?;
            if !fit::suits(column, &found.sql_type) || found.key_id.is_some() || found.is_generated {
                let message =
                    format!("{label} cannot be written to the target's {}", found.sql_type.declaration());
                return Err(unfit(message, format!("make it a plain column of type {}", wanted())));
            }
            inserted.extend((!found.is_computed).then_some(index));
            let (stored, fits_always) = (found.sql_type.clone(), fit::is_same(column, &found.sql_type));
            slots.push(Slot { name, stored, is_identity: found.is_identity, fits_always });
        }
        Ok(Self { layout: layout.clone(), table, slots, inserted })
    }

    pub fn key(&self) -> &[usize] {
        &self.layout.table.key
    }

    /// Otherwise a change finds its row by the whole old image.
    pub fn is_found_by_key(&self) -> bool {
        !self.key().is_empty() && !self.layout.table.key_is_deferrable
    }

    pub fn param(&self, column: usize, cell: Cell<'_>) -> Result<Param> {
        let (slot, mut scratch) = (&self.slots[column], Vec::new());
        let Cell::Bytes(bytes) = cell else { return Ok(slot.stored.param(None)) };
        let value = self.layout.value(column, bytes, &mut scratch)?;
        if let Some(reason) = (!slot.fits_always).then(|| fit::misfit(&slot.stored, value)).flatten() {
            let (label, stored) = (self.layout.column_label(column), slot.stored.declaration());
            let message = format!("a value of {label} does not fit {stored}: {reason}");
            let remedy =
                "give the target's column a type that holds it, correct the row, or set spec.onError";
            return Err(Error::data("value-does-not-fit", message, remedy));
        }
        Ok(slot.stored.param(Some(value)))
    }

    pub fn params(&self, row: Row<'_>, columns: &[usize]) -> Result<Vec<Param>> {
        let cells: Vec<_> = row.cells().collect();
        columns.iter().map(|column| self.param(*column, cells[*column])).collect()
    }

    pub fn names(&self, columns: &[usize]) -> String {
        list(columns.iter().map(|column| &self.slots[*column].name))
    }

    /// `source` is a SELECT or VALUES of [`Self::inserted`].
    pub fn insert(&self, source: &str) -> String {
        let (table, columns) = (&self.table, self.names(&self.inserted));
        let insert = format!("INSERT INTO {table} ({columns}) {source}");
        match self.slots.iter().any(|slot| slot.is_identity) {
            true => format!("SET IDENTITY_INSERT {table} ON; {insert}; SET IDENTITY_INSERT {table} OFF"),
            false => insert,
        }
    }

    /// The condition that the row under the name `alias` has the key whose values `value` spells.
    pub fn has_key(&self, alias: &str, mut value: impl FnMut(usize) -> String) -> String {
        let conditions = self.key().iter().map(|column| {
            let (slot, value) = (&self.slots[*column], value(*column));
            let name = format!("{alias}{}", slot.name);
            // The first half finds the row by its index, and the second keeps distinct keys distinct.
            match slot.stored.family() {
                _ if slot.stored.is_legacy_lob() => slot.stored.is_identical(&name, &value),
                Family::Narrow | Family::Unicode | Family::Binary => {
                    format!("{name} = {value} AND {}", slot.stored.is_identical(&name, &value))
                }
                _ => format!("{name} = {value}"),
            }
        });
        join(conditions, " AND ")
    }
}
