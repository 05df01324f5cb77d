//! A table as it is replicated: which columns, how they are selected, and how they are packed.

use std::{collections::BTreeSet, sync::Arc};

use serde_json::json;
use tailrace_model::{Cell, Column, Error, Layout, Result, RowBuilder, Table, TableId, Value};

use super::{keys::Keys, log};
use crate::{
    catalog::{ColumnDefinition, Definition, ObjectId},
    sql::{list, quote},
    tds::Record,
    types::Family,
};

/// A row that is declared no wider stays on its page, even with encryption's overhead.
const ROW_BYTES_SAFE: i32 = 2000;

pub struct Shape {
    pub definition: Arc<Definition>,
    pub layout: Arc<Layout>,
    /// One for each of the layout's columns.
    pub columns: Vec<ColumnDefinition>,
    /// Its log records may lack values: some are outside the row, or are not stored.
    pub has_large_values: bool,
    /// Where each column begins among the selected ones, and where the last ends.
    offsets: Vec<usize>,
    keys: Option<Arc<Keys>>,
}

pub fn object_id(table: &TableId) -> ObjectId {
    table.0.parse().unwrap_or_default()
}

pub fn refusal(
    table: &Definition,
    code: &str,
    cause: impl std::fmt::Display,
    remedy: impl Into<String>,
) -> Error {
    Error::setup(code, format!("table {} cannot be replicated: {cause}", table.table_name()), remedy)
}

/// Whether a computed column's formula names another column.
pub fn depends_on(computed: &ColumnDefinition, input: &ColumnDefinition) -> bool {
    computed.formula.as_ref().is_some_and(|formula| formula.contains(&quote(&input.name)))
}

/// The primary key, or else a unique index that could be one.
fn key_of(table: &Definition, columns: &[ColumnDefinition]) -> Vec<usize> {
    let unique = table.indexes.iter().filter(|index| index.is_unique && index.is_plain);
    let place =
        |(id, _): &(u32, bool)| columns.iter().position(|column| column.id == *id && !column.is_nullable);
    let mut keys =
        table.primary_key().into_iter().chain(unique).map(|index| index.columns.iter().map(place).collect());
    keys.find_map(|key: Option<_>| key).unwrap_or_default()
}

impl Shape {
    /// `only` names the columns to keep. `origin` tells one unbroken record of the table's changes from another.
    pub fn new(
        definition: Arc<Definition>,
        only: Option<&BTreeSet<u32>>,
        origin: &str,
        keys: Option<Arc<Keys>>,
    ) -> Result<Self> {
        let is_kept = |column: &ColumnDefinition| only.is_none_or(|only| only.contains(&column.id));
        let has_inputs =
            |column| definition.columns.iter().all(|input| is_kept(input) || !depends_on(column, input));
        let columns = definition.columns.iter().filter(|column| is_kept(column) && !column.is_column_set);
        let mut columns: Vec<_> = columns.filter(|column| has_inputs(column)).cloned().collect();
        for column in columns.iter_mut().filter(|column| column.key_id.is_some() && keys.is_none()) {
            column.sql_type = column.sql_type.ciphertext();
        }
        let key = key_of(&definition, &columns);
        let neutral = |column: &ColumnDefinition| {
            let data_type = column.sql_type.data_type().ok_or_else(|| {
                let cause = format!("column {} has the type {}", column.name, column.sql_type.name);
                refusal(&definition, "unsupported-type", cause, "exclude it in spec.tables")
            })?;
            let (name, native) = (column.name.clone(), Some(column.sql_type.native()));
            Ok(Column {
                id: column.id,
                name,
                data_type,
                nullable: column.is_nullable
                    || (column.is_computed && !key.iter().any(|key| columns[*key].id == column.id)),
                native,
            })
        };
        let layout = Layout::neutral(Table {
            id: TableId(definition.id.to_string()),
            name: definition.table_name(),
            columns: columns.iter().map(neutral).collect::<Result<_>>()?,
            key: key.clone(),
            key_is_deferrable: false,
            evidence: json!({"origin": origin}),
        });
        let mut offsets = vec![0];
        for column in &columns {
            offsets.push(offsets[offsets.len() - 1] + selected(column, "").len());
        }
        let bytes: i32 = columns.iter().map(|column| i32::from(column.sql_type.length)).sum();
        let has_large_values = bytes > ROW_BYTES_SAFE
            || columns
                .iter()
                .any(|column| column.sql_type.is_lob() || column.is_computed || !log::is_decodable(column));
        Ok(Self { definition, layout, columns, has_large_values, offsets, keys })
    }

    pub fn key(&self) -> &[usize] {
        &self.layout.table.key
    }

    /// How many columns [`Self::select`] names.
    pub fn width(&self) -> usize {
        self.offsets[self.columns.len()]
    }

    /// With `computes`, a computed column is worked out from the row's other columns.
    pub fn select(&self, computes: bool) -> String {
        list(self.columns.iter().flat_map(|column| match column.formula.as_ref().filter(|_| computes) {
            Some(formula) => selected(column, formula),
            None => selected(column, &quote(&column.name)),
        }))
    }

    /// Appends one column of a selected row.
    #[inline]
    pub fn pack_cell(
        &self,
        row: &Record,
        column: usize,
        out: &mut RowBuilder<'_>,
        scratch: &mut String,
    ) -> Result<()> {
        let first = self.offsets[column];
        if let Some(keys) = self.keys.as_ref().filter(|_| self.columns[column].key_id.is_some())
            && let Some((cell, sql_type)) = row.bytes(first).zip(self.columns[column].sql_type.stored())
        {
            return out
                .cell_with(|out| sql_type.pack_encrypted(&keys.opened, cell, out))
                .map_err(|cause| cause.error(&self.layout.table.name));
        }
        let value = match self.offsets[column + 1] - first {
            1 => row.value(first, scratch)?,
            _ => {
                let text = row.shown(first)?.or(row.shown(first + 1)?);
                text.map(|text| *scratch = text).map(|()| Value::String(scratch))
            }
        };
        match value {
            Some(value) => out.value(value),
            None => out.cell(Cell::Null),
        }
        Ok(())
    }

    pub fn is_null(&self, row: &Record, column: usize) -> bool {
        matches!(row.value(self.offsets[column], &mut String::new()), Ok(None))
    }

    #[inline]
    pub fn pack(&self, row: &Record, out: &mut Vec<u8>, scratch: &mut String) -> Result<()> {
        let mut packed = RowBuilder::new(out, self.columns.len());
        (0..self.columns.len()).try_for_each(|column| self.pack_cell(row, column, &mut packed, scratch))
    }
}

/// A `sql_variant` takes two, since the driver misreads some of its base types.
fn selected(column: &ColumnDefinition, value: &str) -> Vec<String> {
    if column.key_id.is_some() {
        return vec![value.into()];
    }
    if column.sql_type.family() != Family::Variant {
        return vec![column.sql_type.read(value)];
    }
    let base = format!("CAST(SQL_VARIANT_PROPERTY({value}, 'BaseType') AS nvarchar(128))");
    let as_text = format!(
        "CASE WHEN {base} IN (N'char', N'varchar') THEN CAST({value} AS nvarchar(max))
            WHEN {base} IN (N'money', N'smallmoney') THEN CAST(CAST({value} AS decimal(19,4)) AS nvarchar(max)) END"
    );
    let as_itself =
        format!("CASE WHEN {base} NOT IN (N'char', N'varchar', N'money', N'smallmoney') THEN {value} END");
    vec![as_text, as_itself]
}
