//! `spec.storeChanges`.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Keeps every change as a row in the target, committed with the checkpoint.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct StoreChanges {
    /// Whether changes are stored.
    pub enabled: bool,
    /// Changes are stored in place of being applied. To apply them again, reload the tables.
    pub only: bool,
    /// ChangeTables gives each table its own. AuditTable is one for all, with the rows as JSON.
    pub mode: StoreMode,
    /// What follows a table's name in that of its change table.
    #[schemars(length(min = 1, max = 32))]
    pub suffix: String,
    /// What the names of a change table's own columns begin with.
    #[schemars(length(max = 32))]
    pub header_prefix: String,
    /// Also store the row as it was before an update, if the source sends it.
    pub before_images: bool,
}

impl Default for StoreChanges {
    fn default() -> Self {
        let (suffix, header_prefix) = ("__ct".into(), "header__".into());
        Self {
            enabled: false,
            only: false,
            mode: StoreMode::ChangeTables,
            suffix,
            header_prefix,
            before_images: true,
        }
    }
}

impl StoreChanges {
    pub fn replaces_apply(&self) -> bool {
        self.enabled && self.only
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum StoreMode {
    ChangeTables,
    AuditTable,
}
