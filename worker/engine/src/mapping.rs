//! How a target table differs from its source, and how rows are made to fit it.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Not,
    sync::Arc,
};

use serde::{Deserialize, Serialize};
use tailrace_crds::{DdlAction, DdlSettings};
use tailrace_model::{Change, Column, Layout, Purpose, Result, Row, RowBuilder, Rows, Table, TableName};
use tailrace_transform::{Design, Header, Recipe, Rulebook, Transform};

/// What ignored schema changes have left as it was, and then the rules. Columns are named by their ids.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Mapping {
    pub name: Option<TableName>,
    pub column_names: BTreeMap<u32, String>,
    /// Columns that the target does not get, unless they are part of the key.
    pub hidden: BTreeSet<u32>,
    /// The table has rows that are not this source table's.
    pub has_other_rows: bool,
    /// `name` is one that it got to make way for another table, and no rule changes it.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub is_set_aside: bool,
    #[serde(default, skip_serializing_if = "Recipe::is_empty")]
    pub recipe: Recipe,
    /// Its change table, as the target has it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub history: Option<Table>,
    /// Changes have been stored in place of being applied to it.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub is_stale: bool,
}

impl Mapping {
    /// A reload replaces all rows, and takes up the source's names unless renames are not followed.
    pub fn for_reload(&self, settings: &DdlSettings) -> Self {
        let mut mapping = Self { has_other_rows: false, ..self.clone() };
        mapping.name.take_if(|_| settings.rename_table == DdlAction::Follow);
        mapping.is_set_aside &= mapping.name.is_some();
        mapping.column_names.retain(|_, _| settings.rename_column != DdlAction::Follow);
        mapping
    }

    pub fn set_aside(&self, name: TableName) -> Self {
        Self { name: Some(name), is_set_aside: true, ..self.clone() }
    }

    /// The same, with the rules that the manifest now has for a table of this name at the source.
    pub fn following(&self, rules: &Rulebook, source: &TableName) -> Self {
        let known_as = self.name.as_ref().filter(|_| !self.is_set_aside).unwrap_or(source);
        Self { recipe: rules.recipe(known_as), ..self.clone() }
    }

    fn kept(&self, source: &Table) -> Vec<usize> {
        let is_kept =
            |index: &usize| !self.hidden.contains(&source.columns[*index].id) || source.key.contains(index);
        (0..source.columns.len()).filter(is_kept).collect()
    }

    /// The table as the rules find it.
    fn before_rules(&self, source: &Table, kept: &[usize]) -> Table {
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

    pub fn design(&self, source: &Table) -> Design {
        let mut design = self.recipe.design(&self.before_rules(source, &self.kept(source)));
        design.table.name = self.target_name(&source.name);
        design
    }

    pub fn table(&self, source: &Table) -> Table {
        self.design(source).table
    }

    pub fn target_name(&self, source: &TableName) -> TableName {
        let name = self.name.as_ref().unwrap_or(source);
        if self.is_set_aside { name.clone() } else { self.recipe.name(name) }
    }

    pub fn project(&self, source: &Arc<Layout>, rules: &Rulebook) -> Result<Projection> {
        let mut kept = self.kept(&source.table);
        let (table, mut transform) = (self.before_rules(&source.table, &kept), None);
        let origins: Vec<_> = kept.iter().copied().map(Some).collect();
        let mut layout = if table == source.table {
            source.clone()
        } else {
            source.derived(table, &origins, Purpose::Replica)
        };
        if !self.recipe.is_empty() {
            let design = self.design(&source.table);
            (layout, transform) = design.compile(&layout, rules)?;
            if transform.is_none() {
                kept = design.passed().into_iter().flatten().map(|column| kept[column]).collect();
            }
        }
        Ok(Projection {
            layout,
            source_serial: source.serial,
            kept: (kept.len() < source.table.columns.len()).then_some(kept),
            transform: transform.map(Arc::new),
        })
    }
}

/// Turns the rows of one source layout into the target's. Usually they pass as they are.
#[derive(Clone)]
pub(crate) struct Projection {
    pub layout: Arc<Layout>,
    pub source_serial: u64,
    kept: Option<Vec<usize>>,
    /// It takes the cells that are kept.
    pub transform: Option<Arc<Transform>>,
}

impl Projection {
    /// `None` if the target has no part in the change.
    #[inline]
    pub fn change<'a>(
        &'a self,
        mut change: Change<'a>,
        header: Header<'_>,
        [narrowed, transformed]: &'a mut [Vec<u8>; 2],
    ) -> Result<Option<Change<'a>>> {
        if let Some(kept) = &self.kept {
            narrowed.clear();
            change.before.into_iter().for_each(|row| keep(row, kept, narrowed));
            let split = narrowed.len();
            change.after.into_iter().for_each(|row| keep(row, kept, narrowed));
            let (before, after) = narrowed.split_at(split);
            (change.before, change.after) =
                (change.before.map(|_| Row::new(before)), change.after.map(|_| Row::new(after)));
        }
        match &self.transform {
            Some(transform) => transform.change(change, header, transformed),
            None => Ok(Some(Change { layout: &self.layout, ..change })),
        }
    }

    pub fn rows(&self, rows: Rows) -> Result<Rows> {
        let rows = self.narrow(rows);
        self.transform.as_ref().map_or(Ok(rows.clone()), |transform| transform.rows(&rows))
    }

    /// For rows that have only their keys.
    pub fn keys(&self, keys: Rows) -> Result<Rows> {
        let keys = self.narrow(keys);
        self.transform.as_ref().map_or(Ok(keys.clone()), |transform| transform.keys(&keys))
    }

    fn narrow(&self, rows: Rows) -> Rows {
        let Some(kept) = &self.kept else { return rows };
        let mut bytes = Vec::with_capacity(rows.bytes.len());
        rows.iter().for_each(|row| keep(row, kept, &mut bytes));
        Rows::new(bytes, rows.count)
    }
}

#[inline]
fn keep(row: Row<'_>, kept: &[usize], buffer: &mut Vec<u8>) {
    let (mut packed, mut cells, mut next) = (RowBuilder::new(buffer, kept.len()), row.cells(), 0);
    for column in kept {
        cells.nth(column - next).into_iter().for_each(|cell| packed.cell(cell));
        next = column + 1;
    }
}
