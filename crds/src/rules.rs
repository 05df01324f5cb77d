//! `spec.rules`: how the target's tables differ from the source's. Workers store these with each table.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{ColumnType, SecretKeyRef};

/// One change to the tables or columns that it matches. Set exactly one field besides match.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct TransformRule {
    /// What the rule is for, by the names at the source.
    #[serde(rename = "match")]
    pub scope: RuleScope,
    /// Changes the name of the tables' schema.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rename_schema: Option<Rename>,
    /// Changes the tables' names.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rename_table: Option<Rename>,
    /// Sends the tables' rows to this one table. Their keys must not overlap.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub merge_into: Option<SharedTable>,
    /// Changes the columns' names.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rename_column: Option<Rename>,
    /// Leaves the columns out.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub drop: bool,
    /// Adds a computed column to the tables.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub add_column: Option<ComputedColumn>,
    /// An expression for the columns' values. $AR_M_SOURCE_COLUMN_DATA is the value at the source.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub replace: Option<String>,
    /// Gives the columns another type. A value that it cannot hold exactly is an error.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub convert: Option<TypeChoice>,
    /// The columns that identify a row in the target, in place of the source's key.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub key: Vec<String>,
    /// An expression that is true for the rows to replicate.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub filter: Option<String>,
    /// Replaces the columns' values by their HMAC-SHA-256, in hexadecimal.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub hash: Option<KeyedHash>,
    /// Replaces the characters of the columns' values by asterisks.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub mask: Option<Mask>,
}

/// Patterns with `*` and `?`, case-sensitive, with `\` to escape.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct RuleScope {
    /// Patterns of tables, as in tables.include.
    #[schemars(length(min = 1))]
    pub tables: Vec<String>,
    /// Patterns of columns, computed ones included. Only for rules about columns.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub columns: Vec<String>,
}

/// The fields that are set apply in this order: to, removePrefix, removeSuffix, replacePrefix,
/// replaceSuffix, case, addPrefix, addSuffix.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Rename {
    /// The new name.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub to: Option<String>,
    /// Taken from the start of a name that has it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub remove_prefix: Option<String>,
    /// Taken from the end of a name that has it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub remove_suffix: Option<String>,
    /// For the start of a name that has it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub replace_prefix: Option<Replacement>,
    /// For the end of a name that has it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub replace_suffix: Option<Replacement>,
    /// The case of its letters.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub case: Option<LetterCase>,
    /// Put before it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub add_prefix: Option<String>,
    /// Put after it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub add_suffix: Option<String>,
}

/// One text for another.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Replacement {
    /// The old text.
    pub from: String,
    /// The new text.
    pub to: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum LetterCase {
    Lower,
    Upper,
}

/// A table of the target.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct SharedTable {
    /// Its schema. By default, the target's default one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub schema: Option<String>,
    /// Its name.
    #[schemars(length(min = 1))]
    pub name: String,
}

/// A column that only the target has.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ComputedColumn {
    /// The column's name.
    #[schemars(length(min = 1))]
    pub name: String,
    #[serde(flatten)]
    pub data_type: TypeChoice,
    /// Its value, in SQLite's syntax, with $name for a column of the source.
    pub expression: String,
}

/// A column's type.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct TypeChoice {
    /// The type.
    #[serde(rename = "type")]
    pub column_type: ColumnType,
    /// For a string: the most characters.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1))]
    pub length: Option<u32>,
    /// For a decimal: the most digits. By default, any number.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = 1000))]
    pub precision: Option<u16>,
    /// For a decimal with a precision: how many of its digits follow the point. By default, 0.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(range(max = 1000))]
    pub scale: Option<u16>,
}

/// Equal values get equal hashes, so joins still work.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct KeyedHash {
    /// At least 16 random bytes. Another key needs a reload.
    pub key_secret_ref: SecretKeyRef,
}

/// A value that is no longer than what would be kept is masked whole.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Mask {
    /// How many characters stay readable at the start.
    #[serde(default)]
    pub keep_first: u8,
    /// How many stay readable at the end.
    #[serde(default)]
    pub keep_last: u8,
}
