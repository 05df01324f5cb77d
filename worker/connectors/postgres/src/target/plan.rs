//! How the cells of one layout go into one table of the target.

use std::sync::Arc;

use tailrace_model::{Cell, Column, Encoding, Error, Layout, Result, RowBuilder};

use super::{
    Place,
    catalog::{Existing, Field, key_names},
    convert::convert,
    fit::{Fit, fit, type_for},
};
use crate::{
    sql,
    types::{Detail, Scalar, oid},
    wire::Format,
};

pub struct TablePlan {
    pub layout: Arc<Layout>,
    pub name: String,
    /// The name, without the tables that inherit from it.
    pub relation: String,
    /// Without the columns that the source leaves to the target to compute.
    pub columns: Vec<Mapping>,
    /// The format in which COPY can take the rows, if any.
    pub copy_format: Option<Format>,
    /// Rows are tuples of a binary COPY as they are.
    pub is_verbatim: bool,
    /// Every column's values can be elements of an array.
    pub takes_arrays: bool,
    /// An index finds rows by their key.
    pub is_indexed: bool,
}

pub struct Mapping {
    /// In the layout.
    pub index: usize,
    pub name: String,
    pub is_key: bool,
    pub is_generated: bool,
    pub is_always_identity: bool,
    /// The type in which values are sent.
    pub sent_oid: u32,
    pub sent_type: String,
    pub bare_type: String,
    pub declaration: String,
    operator_schema: String,
    /// Empty, or the cast after which values have an `=`.
    comparable: String,
    /// `=` is cheap, and true of identical values.
    pub has_simple_equality: bool,
    has_array: bool,
    /// The format in which the field itself reads the values, if they need no cast.
    format: Option<Format>,
    convert_to: Option<Scalar>,
}

impl TablePlan {
    /// Fails if the table would not hold the layout's rows exactly.
    pub fn new(layout: &Arc<Layout>, place: &Place, table: &Existing) -> Result<Self> {
        let mut columns = Vec::new();
        for index in 0..layout.table.columns.len() {
            columns.extend(Mapping::new(layout, index, place, table)?);
        }
        let written = || columns.iter().filter(|column| !column.is_generated);
        let copy_format = [Format::Binary, Format::Text]
            .into_iter()
            .find(|format| written().all(|column| column.format == Some(*format)));
        let key = key_names(&layout.table);
        Ok(Self {
            layout: layout.clone(),
            name: place.qualified(),
            relation: table.relation(place),
            copy_format,
            is_verbatim: copy_format == Some(Format::Binary)
                && written().filter(|column| column.convert_to.is_none()).count()
                    == layout.table.columns.len(),
            takes_arrays: columns.iter().all(|column| column.has_array),
            is_indexed: table
                .indexes
                .iter()
                .any(|index| index.columns.first().is_some_and(|it| key.contains(&**it))),
            columns,
        })
    }

    pub fn written(&self) -> impl Iterator<Item = &Mapping> {
        self.columns.iter().filter(|column| !column.is_generated)
    }

    /// Adds one cell in the type in which its column is sent.
    #[inline]
    pub fn pack(&self, column: &Mapping, cell: Cell<'_>, out: &mut RowBuilder<'_>) -> Result<()> {
        match (cell, column.convert_to) {
            (Cell::Unchanged, _) => {
                Err(self.about(column, Error::internal("a change lacks a value that it needs")))
            }
            (Cell::Bytes(bytes), Some(to)) => {
                let mut scratch = Vec::new();
                let value = self.layout.value(column.index, bytes, &mut scratch)?;
                out.cell_with(|out| convert(value, to, out)).map_err(|error| self.about(column, error))
            }
            _ => {
                out.cell(cell);
                Ok(())
            }
        }
    }

    #[cold]
    fn about(&self, column: &Mapping, error: Error) -> Error {
        error.concerning(format!("column {}", self.layout.table.columns[column.index].name))
    }
}

impl Mapping {
    /// Compares the column with a value. With no search path, an extension's `=` must be named.
    pub fn equals(&self, alias: &str, value: &str) -> String {
        let Self { name, operator_schema, comparable, .. } = self;
        format!("{alias}.{name}{comparable} OPERATOR({operator_schema}.=) {value}{comparable}")
    }

    fn new(layout: &Layout, index: usize, place: &Place, table: &Existing) -> Result<Option<Self>> {
        let column = &layout.table.columns[index];
        let Some((field, fit)) = field_for(column, place, table)? else { return Ok(None) };
        let facts = table.facts(field);
        let (sent_oid, sent_type, format) = match (fit, layout.encodings[index]) {
            (Fit::Convert(_), _) | (Fit::Same, Encoding::NativeBinary) => {
                (field.oid, field.bare_type.as_str(), Some(Format::Binary))
            }
            (Fit::Cast(oid, name), Encoding::NativeBinary) => (oid, name, None),
            // The text of a real is not that of the same double.
            (Fit::Cast(oid::FLOAT4, _), Encoding::NativeText) => (oid::TEXT, "text", None),
            (_, Encoding::NativeText) => (oid::TEXT, "text", Some(Format::Text)),
            (_, Encoding::Neutral) => {
                return Err(Error::internal("a PostgreSQL column is in the neutral encoding"));
            }
        };
        let base = table.base(field);
        Ok(Some(Self {
            index,
            name: sql::identifier(&field.name),
            is_key: layout.table.key.contains(&index),
            is_generated: field.is_generated,
            is_always_identity: field.is_always_identity,
            sent_oid,
            sent_type: sent_type.into(),
            bare_type: match fit {
                Fit::Cast(_, through) => format!("{through}::{}", field.bare_type),
                _ => field.bare_type.clone(),
            },
            declaration: field.declaration.clone(),
            operator_schema: sql::identifier(&facts.operator_schema),
            comparable: facts.hidden_enum().map(|base| format!("::{}", base.qualified())).unwrap_or_default(),
            has_simple_equality: matches!(
                base.0,
                oid::INT2 | oid::INT4 | oid::INT8 | oid::UUID | oid::TIMESTAMPTZ
            ),
            has_array: sent_oid != field.oid || facts.has_array,
            format,
            convert_to: matches!(fit, Fit::Convert(_)).then_some(base),
        }))
    }
}

/// `None` if the column is the target's to compute.
fn field_for<'a>(column: &Column, place: &Place, table: &'a Existing) -> Result<Option<(&'a Field, Fit)>> {
    let (name, wanted) = (&column.name, type_for(column));
    let refuse = |cause: String, action: &str, rest: &str| {
        let remedy = format!("ALTER TABLE {} {action} {} {rest}", place.qualified(), sql::identifier(name));
        Error::new(tailrace_model::Kind::Table, "table-does-not-fit", cause, remedy)
    };
    let field = (table.field(name))
        .ok_or_else(|| refuse(format!("the target's table has no column {name}"), "ADD COLUMN", &wanted))?;
    let detail = Detail::of(column);
    if let Some(expression) = detail.as_ref().and_then(|detail| detail.computed_as.as_ref()) {
        let cause = format!("the log lacks the generated column {name}, and the target does not compute it");
        let mend = format!(
            ", ADD COLUMN {} {wanted} GENERATED ALWAYS AS ({expression}) STORED",
            sql::identifier(name)
        );
        return if field.is_generated { Ok(None) } else { Err(refuse(cause, "DROP COLUMN", &mend)) };
    }
    if field.is_generated && !detail.is_some_and(|detail| detail.is_generated) {
        return Err(refuse(
            format!("column {name} is generated only in the target"),
            "ALTER COLUMN",
            "DROP EXPRESSION",
        ));
    }
    let fit = fit(column, table, field).ok_or_else(|| {
        let cause = format!(
            "column {name} is {} in the target, which would change values of {wanted}",
            field.declaration
        );
        refuse(cause, "ALTER COLUMN", &format!("TYPE {wanted}"))
    })?;
    Ok(Some((field, fit)))
}
