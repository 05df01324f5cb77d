//! A table as it is replicated: which columns, how they are selected, and how they are packed.

use std::{collections::BTreeSet, sync::Arc};

use serde_json::json;
use tailrace_model::{Cell, Column, Error, Layout, Result, RowBuilder, Table, TableId, Value};

use crate::{
    catalog::{ColumnDefinition, Definition, ObjectId},
    sql::{list, quote},
    tds::Record,
    types::Family,
};

pub struct Shape {
    pub definition: Arc<Definition>,
    pub layout: Arc<Layout>,
    /// One for each of the layout's columns.
    pub columns: Vec<ColumnDefinition>,
    /// Where each column begins among the selected ones, and where the last ends.
    offsets: Vec<usize>,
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
    pub fn new(definition: Arc<Definition>, only: Option<&BTreeSet<u32>>, origin: &str) -> Result<Self> {
        let is_kept = |column: &ColumnDefinition| only.is_none_or(|only| only.contains(&column.id));
        let has_inputs =
            |column| definition.columns.iter().all(|input| is_kept(input) || !depends_on(column, input));
        let columns = definition.columns.iter().filter(|column| is_kept(column) && !column.is_column_set);
        let columns: Vec<_> = columns.filter(|column| has_inputs(column)).cloned().collect();
        let neutral = |column: &ColumnDefinition| {
            let data_type = column.sql_type.data_type().ok_or_else(|| {
                let cause = format!("column {} has the type {}", column.name, column.sql_type.name);
                refusal(&definition, "unsupported-type", cause, "exclude it in spec.tables")
            })?;
            let (name, native) = (column.name.clone(), Some(column.sql_type.native()));
            Ok(Column { id: column.id, name, data_type, nullable: column.is_nullable, native })
        };
        let layout = Layout::neutral(Table {
            id: TableId(definition.id.to_string()),
            name: definition.table_name(),
            columns: columns.iter().map(neutral).collect::<Result<_>>()?,
            key: key_of(&definition, &columns),
            key_is_deferrable: false,
            evidence: json!({"origin": origin}),
        });
        let mut offsets = vec![0];
        for column in &columns {
            offsets.push(offsets[offsets.len() - 1] + selected(column, "").len());
        }
        Ok(Self { definition, layout, columns, offsets })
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
        let value = match self.offsets[column + 1] - first {
            1 => row.value(first, scratch)?,
            _ => variant(row, first, scratch)?,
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

/// A `sql_variant` takes three: its base type, then its value in one of two forms.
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
    vec![base, as_text, as_itself]
}

/// As `int:42`.
fn variant<'a>(row: &Record, first: usize, scratch: &'a mut String) -> Result<Option<Value<'a>>> {
    let Some(base) = row.text(first) else { return Ok(None) };
    *scratch = format!("{base}:{}", row.shown(first + 1)?.or(row.shown(first + 2)?).unwrap_or_default());
    Ok(Some(Value::String(scratch)))
}
