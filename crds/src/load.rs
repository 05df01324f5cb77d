//! The full load's settings.

use kube::KubeSchema;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// How tables are first filled.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct FullLoadSettings {
    /// If false, tables take changes as they stand, and no reload runs.
    pub enabled: bool,
    /// What a first load does with a table that the target has. RequireEmpty refuses one with rows.
    /// DropAndCreate and Truncate destroy its rows. Archive keeps it under a name with a timestamp.
    /// Keep adds to its rows.
    pub if_table_exists: IfTableExists,
    /// When the key of a table that the task creates is built.
    pub key_creation: KeyCreation,
    /// Also give a table that the task creates the source's other indexes, after its load.
    pub create_indexes: bool,
    /// Create identity columns as such, continuing after the loaded values.
    pub create_identities: bool,
    /// The task goes no further than the earliest of these points, until it is taken off the list.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub stop_at: Vec<StopPoint>,
    /// How many tables load at once. By default, as many as there are segments.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = 64))]
    pub tables_at_a_time: Option<u16>,
    /// How many segments, of all tables together, load at once. By default one for each core, from 2 to 8.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = 64))]
    pub parallel_segments: Option<u16>,
    /// About how many rows a commit holds. By default a commit holds a whole segment.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = 1_000_000_000))]
    pub commit_rate: Option<u32>,
    /// The most rows to read from the source in a second, over all tables.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = 1_000_000_000))]
    pub rows_per_second: Option<u32>,
    /// Of the records that share a key, load only the first.
    pub eliminate_duplicates: bool,
}

impl Default for FullLoadSettings {
    fn default() -> Self {
        Self {
            enabled: true,
            if_table_exists: IfTableExists::RequireEmpty,
            key_creation: KeyCreation::AfterLoad,
            create_indexes: false,
            create_identities: false,
            stop_at: Vec::new(),
            tables_at_a_time: None,
            parallel_segments: None,
            commit_rate: None,
            rows_per_second: None,
            eliminate_duplicates: false,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum IfTableExists {
    RequireEmpty,
    DropAndCreate,
    Truncate,
    Archive,
    Keep,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum KeyCreation {
    BeforeLoad,
    AfterLoad,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub enum StopPoint {
    AfterCreatingTables,
    BeforeCachedChanges,
    AfterCachedChanges,
}

/// How a table is divided for its load. Set exactly one field.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, KubeSchema)]
#[serde(rename_all = "camelCase")]
#[x_kube(validation = Rule::new("has(self.ranges) != has(self.partitions)").message("set exactly one of ranges and partitions"))]
pub struct Segments {
    /// By the values of some columns.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ranges: Option<Ranges>,
    /// One segment for each partition. It has no fields: write `partitions: {}`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub partitions: Option<Partitions>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Partitions {}

/// N boundaries make N + 1 segments, and rows with NULL in these columns make one more.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Ranges {
    /// The columns, the most significant first.
    #[schemars(length(min = 1, max = 16))]
    pub columns: Vec<String>,
    /// Where each further segment begins: for each column, a value as the source spells it.
    #[schemars(length(min = 1, max = 1024))]
    pub boundaries: Vec<Vec<String>>,
}
