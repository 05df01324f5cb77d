//! Where a source's tables go, and when two names are one.

use tailrace_model::{Layout, TableName};

use crate::{
    CONTROL_SCHEMA,
    catalog::{ColumnDefinition, Definition},
    sql::{hash, qualified},
};

#[derive(Clone, Copy)]
pub struct Names {
    pub ignores_case: bool,
}

impl Names {
    pub fn fold(self, name: &str) -> String {
        if self.ignores_case { name.to_lowercase() } else { name.into() }
    }

    pub fn place(self, table: &TableName) -> TableName {
        TableName { schema: Some(self.fold(schema(table))), name: self.fold(&table.name) }
    }

    pub fn find<'a>(self, table: &'a Definition, column: &str) -> Option<&'a ColumnDefinition> {
        let column = self.fold(column);
        table.columns.iter().find(|stored| self.fold(&stored.name) == column)
    }
}

/// `public` is a role in every database, so no schema can have that name.
pub fn schema(table: &TableName) -> &str {
    table.schema.as_deref().filter(|schema| !schema.eq_ignore_ascii_case("public")).unwrap_or("dbo")
}

pub fn quoted(table: &TableName) -> String {
    qualified(schema(table), &table.name)
}

pub fn scratch(table: &TableName) -> TableName {
    TableName { schema: Some(CONTROL_SCHEMA.into()), name: format!("scratch_{}", hash(&quoted(table))) }
}

/// The table that a layout's rows go to.
pub fn written(layout: &Layout) -> TableName {
    if layout.is_scratch { scratch(&layout.table.name) } else { layout.table.name.clone() }
}
