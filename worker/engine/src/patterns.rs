//! Which tables a task selects, and their settings.

use tailrace_crds::TableSettings;
use tailrace_model::{Result, TableName};
use tailrace_transform::Patterns;

pub(crate) struct Selector {
    pub include: Patterns,
    exclude: Patterns,
}

impl Selector {
    pub fn new(include: &[String], exclude: &[String]) -> Result<Self> {
        Ok(Self { include: Patterns::new(include)?, exclude: Patterns::new(exclude)? })
    }

    pub fn selects(&self, table: &TableName) -> bool {
        self.include.matches(table) && !self.exclude.matches(table)
    }
}

/// The entries of `spec.tables.settings`.
pub(crate) struct PerTable {
    pub patterns: Patterns,
    entries: Vec<TableSettings>,
}

impl PerTable {
    pub fn new(entries: &[TableSettings]) -> Result<Self> {
        let patterns: Vec<_> = entries.iter().map(|entry| entry.pattern.clone()).collect();
        Ok(Self { patterns: Patterns::new(&patterns)?, entries: entries.to_vec() })
    }

    /// A field of the first entry that matches the table and sets it.
    pub fn get<'a, T>(
        &'a self,
        table: &TableName,
        field: impl Fn(&'a TableSettings) -> Option<T>,
    ) -> Option<T> {
        self.patterns.matching(table).find_map(|index| field(&self.entries[index]))
    }
}
