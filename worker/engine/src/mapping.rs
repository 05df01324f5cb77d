//! How a target table differs from its source, and how rows are made to fit it.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use serde::{Deserialize, Serialize};
use tailrace_crds::{DdlAction, DdlSettings};
use tailrace_model::{Change, Column, Layout, Row, RowBuilder, Rows, Table, TableName};

/// What ignored schema changes have left as it was. Columns are named by their ids.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Mapping {
    pub name: Option<TableName>,
    pub column_names: BTreeMap<u32, String>,
    /// Columns that the target does not get, unless they are part of the key.
    pub hidden: BTreeSet<u32>,
    /// The table had rows of its own before it was loaded.
    pub has_other_rows: bool,
}

impl Mapping {
    /// A reload replaces all rows, and takes up the source's names unless renames are not followed.
    pub fn for_reload(&self, settings: &DdlSettings) -> Self {
        let mut mapping = Self { has_other_rows: false, ..self.clone() };
        mapping.name.take_if(|_| settings.rename_table == DdlAction::Follow);
        mapping.column_names.retain(|_, _| settings.rename_column != DdlAction::Follow);
        mapping
    }

    fn kept(&self, source: &Table) -> Vec<usize> {
        let is_kept =
            |index: &usize| !self.hidden.contains(&source.columns[*index].id) || source.key.contains(index);
        (0..source.columns.len()).filter(is_kept).collect()
    }

    pub fn table(&self, source: &Table) -> Table {
        let kept = self.kept(source);
        let column = |index: &usize| {
            let column = &source.columns[*index];
            Column {
                name: self.column_names.get(&column.id).unwrap_or(&column.name).clone(),
                ..column.clone()
            }
        };
        Table {
            name: self.name.as_ref().unwrap_or(&source.name).clone(),
            columns: kept.iter().map(column).collect(),
            key: source.key.iter().filter_map(|index| kept.binary_search(index).ok()).collect(),
            id: source.id.clone(),
            key_is_deferrable: source.key_is_deferrable,
            evidence: source.evidence.clone(),
        }
    }

    pub fn project(&self, source: &Arc<Layout>) -> Projection {
        let (table, kept) = (self.table(&source.table), self.kept(&source.table));
        Projection {
            layout: if table == source.table { source.clone() } else { source.subset(table, &kept) },
            source_serial: source.serial,
            kept: (kept.len() < source.table.columns.len()).then_some(kept),
        }
    }
}

/// Turns the rows of one source layout into the target's. Usually they pass as they are.
#[derive(Clone)]
pub(crate) struct Projection {
    pub layout: Arc<Layout>,
    pub source_serial: u64,
    kept: Option<Vec<usize>>,
}

impl Projection {
    #[inline]
    pub fn change<'a>(&'a self, change: Change<'a>, buffer: &'a mut Vec<u8>) -> Change<'a> {
        let Some(kept) = &self.kept else { return Change { layout: &self.layout, ..change } };
        buffer.clear();
        change.before.into_iter().for_each(|row| keep(row, kept, buffer));
        let split = buffer.len();
        change.after.into_iter().for_each(|row| keep(row, kept, buffer));
        let (before, after) = buffer.split_at(split);
        let (before, after) =
            (change.before.map(|_| Row::new(before)), change.after.map(|_| Row::new(after)));
        Change { layout: &self.layout, before, after, ..change }
    }

    pub fn rows(&self, rows: Rows) -> Rows {
        let Some(kept) = &self.kept else { return rows };
        let mut bytes = Vec::with_capacity(rows.bytes.len());
        rows.iter().for_each(|row| keep(row, kept, &mut bytes));
        Rows::new(bytes, rows.count)
    }
}

fn keep(row: Row<'_>, kept: &[usize], buffer: &mut Vec<u8>) {
    let mut packed = RowBuilder::new(buffer, kept.len());
    let cells = row.cells().enumerate().filter(|(column, _)| kept.binary_search(column).is_ok());
    cells.for_each(|(_, cell)| packed.cell(cell));
}
