//! What a task does about errors, schema changes and large values.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Period, Size};

/// What to do with a row that the target refuses. Stall waits for you. SuspendTable stops that table
/// until it is reloaded. Log skips the row and keeps it in attrep_apply_exceptions. Ignore skips it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct ErrorSettings {
    /// An insert finds a row with its key. Upsert updates that row.
    pub insert_conflict: ConflictAction,
    /// An update finds no row. Upsert inserts it.
    pub update_conflict: ConflictAction,
    /// A delete finds no row.
    pub delete_conflict: ErrorAction,
    /// A value does not fit, or breaks a constraint, in a load or in a change.
    pub data_error: ErrorAction,
    /// The target's table is missing, lacks a column or may not be written.
    pub table_error: ErrorAction,
    /// Ends the skipping once a table has had too much of it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub escalation: Option<Escalation>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum ErrorAction {
    #[default]
    Stall,
    SuspendTable,
    Log,
    Ignore,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum ConflictAction {
    #[default]
    Stall,
    SuspendTable,
    Log,
    Ignore,
    Upsert,
}

impl ConflictAction {
    /// `None` for Upsert.
    pub fn as_error_action(self) -> Option<ErrorAction> {
        match self {
            Self::Stall => Some(ErrorAction::Stall),
            Self::SuspendTable => Some(ErrorAction::SuspendTable),
            Self::Log => Some(ErrorAction::Log),
            Self::Ignore => Some(ErrorAction::Ignore),
            Self::Upsert => None,
        }
    }
}

/// Ends the skipping once a table has had too much of it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Escalation {
    /// How many rows of one table may be skipped since it was last loaded.
    #[schemars(range(max = 1_000_000_000))]
    pub after: u32,
    /// What to do at the next.
    #[serde(default)]
    pub action: EscalationAction,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum EscalationAction {
    #[default]
    Stall,
    SuspendTable,
}

/// For each kind of schema change: Follow it, Ignore it, or Hold the table until it is approved.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct DdlSettings {
    /// A new table that the patterns match. Ignore leaves it out.
    pub create_table: DdlAction,
    /// Ignore keeps the table and its rows in the target.
    pub drop_table: DdlAction,
    /// Ignore goes on writing to the table under its old name.
    pub rename_table: DdlAction,
    /// Ignore keeps the rows.
    pub truncate_table: DdlAction,
    /// Ignore leaves the column out for good.
    pub add_column: DdlAction,
    /// Ignore keeps the column and its values, and no longer writes it.
    pub drop_column: DdlAction,
    /// Ignore goes on writing to the column under its old name.
    pub rename_column: DdlAction,
    /// Ignore keeps the target's type.
    pub retype_column: DdlAction,
    /// Held changes to follow, by the ids that the status shows.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub approvals: Vec<String>,
}

impl Default for DdlSettings {
    fn default() -> Self {
        Self {
            create_table: DdlAction::Follow,
            drop_table: DdlAction::Ignore,
            rename_table: DdlAction::Follow,
            truncate_table: DdlAction::Follow,
            add_column: DdlAction::Follow,
            drop_column: DdlAction::Ignore,
            rename_column: DdlAction::Follow,
            retype_column: DdlAction::Follow,
            approvals: Vec::new(),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum DdlAction {
    Follow,
    Ignore,
    Hold,
}

/// A limit on text and binary values outside the key. Without one, every value is carried whole.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct LargeValues {
    /// The most bytes that a value may have.
    pub max_size: Size,
    /// DataError leaves a longer value to onError.dataError. Cut shortens plain text and bytes;
    /// anything with a structure, such as JSON or XML, is still a data error.
    #[serde(default)]
    pub if_larger: IfLarger,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum IfLarger {
    #[default]
    DataError,
    Cut,
}

/// The tables in the target in which the task describes its own work.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct ControlTables {
    /// How much time a row of attrep_history covers.
    pub history_timeslot: Period,
}

impl Default for ControlTables {
    fn default() -> Self {
        Self { history_timeslot: Period(300_000) }
    }
}
