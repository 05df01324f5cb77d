//! `ReplicationTask`: which tables go from which Endpoint to which, and how.

use kube::{CustomResource, KubeSchema, ResourceExt};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    ChangeSettings, ComputedColumn, ControlTables, DdlSettings, ErrorSettings, FullLoadSettings, LargeValues,
    PodSettings, ReplicationStatus, ReplicationTaskStatus, SecretKeyRef, Segments, StoreChanges,
    TransformRule,
};

/// Holds a [`Reload`] as JSON. `tailrace reload` writes it here, so as not to fight Git over the spec.
pub const RELOAD_ANNOTATION: &str = "tailrace.dev/reload";

/// Keeps a target in step with a source: a full load, then every change, exactly once.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, CustomResource, KubeSchema)]
#[kube(
    group = "tailrace.dev",
    version = "v1alpha1",
    kind = "ReplicationTask",
    doc = "Keeps a target in step with a source: a full load, then every change, exactly once.",
    namespaced,
    cel,
    derive = "PartialEq",
    status = "ReplicationTaskStatus",
    shortname = "trtask",
    category = "tailrace",
    printcolumn(name = "Phase", type_ = "string", json_path = ".status.phase"),
    printcolumn(
        name = "Ready",
        type_ = "string",
        json_path = ".status.conditions[?(@.type==\"Ready\")].status"
    ),
    printcolumn(name = "Tables", type_ = "string", json_path = ".status.replication.tables.summary"),
    printcolumn(name = "Lag", type_ = "string", json_path = ".status.replication.lag.total"),
    printcolumn(
        name = "Checkpoint",
        type_ = "string",
        json_path = ".status.replication.checkpoint.position"
    ),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"),
    printcolumn(
        name = "Status",
        type_ = "string",
        priority = 1,
        json_path = ".status.conditions[?(@.type==\"Ready\")].message"
    )
)]
#[serde(rename_all = "camelCase")]
#[x_kube(validation = Rule::new("self.sourceRef.name != self.targetRef.name").message("sourceRef and targetRef must name different Endpoints"))]
#[x_kube(validation = Rule::new("has(self.identity) == has(oldSelf.identity) && (!has(self.identity) || self.identity == oldSelf.identity)").message("identity is immutable; create a new task instead"))]
#[x_kube(validation = Rule::new("(has(self.source) && has(self.source.postgres) && has(self.source.postgres.slot) ? self.source.postgres.slot : '') == (has(oldSelf.source) && has(oldSelf.source.postgres) && has(oldSelf.source.postgres.slot) ? oldSelf.source.postgres.slot : '')").message("the slot is immutable; create a new task instead"))]
#[x_kube(validation = Rule::new("(has(self.source) && has(self.source.postgres) && has(self.source.postgres.publication) ? self.source.postgres.publication : '') == (has(oldSelf.source) && has(oldSelf.source.postgres) && has(oldSelf.source.postgres.publication) ? oldSelf.source.postgres.publication : '')").message("the publication is immutable; create a new task instead"))]
#[x_kube(validation = Rule::new("self.fullLoad.enabled || self.changes.enabled").message("fullLoad and changes cannot both be disabled"))]
#[x_kube(validation = Rule::new("!has(self.changes.startFrom) || !self.fullLoad.enabled").message("changes.startFrom needs fullLoad.enabled: false, since a load has its own starting point"))]
pub struct ReplicationTaskSpec {
    /// A note for people.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub description: Option<String>,
    /// The Endpoint to read from. Immutable.
    #[x_kube(validation = Rule::new("self == oldSelf").message("sourceRef is immutable; create a new task instead"))]
    pub source_ref: EndpointRef,
    /// The Endpoint to write to. Immutable.
    #[x_kube(validation = Rule::new("self == oldSelf").message("targetRef is immutable; create a new task instead"))]
    pub target_ref: EndpointRef,
    /// Names the task's stored state in the target. By default, namespace/name. Immutable.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 320))]
    pub identity: Option<String>,
    /// What belongs to this task alone at the source.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub source: Option<SourceSettings>,
    /// The tables to replicate.
    pub tables: TableSelection,
    /// How the target's tables differ from the source's. They apply in order.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 1000))]
    pub rules: Vec<TransformRule>,
    /// How tables are first filled.
    #[serde(default)]
    pub full_load: FullLoadSettings,
    /// How changes are applied.
    #[serde(default)]
    pub changes: ChangeSettings,
    /// A history of the changes, beside applying them or instead.
    #[serde(default)]
    pub store_changes: StoreChanges,
    /// What to do with a row that the target refuses, by class. Each defaults to Stall.
    #[serde(default)]
    pub on_error: ErrorSettings,
    /// What to do with each kind of schema change.
    #[serde(default)]
    pub ddl: DdlSettings,
    /// A limit on large values. By default they are carried whole.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub large_values: Option<LargeValues>,
    /// The tables in the target in which the task describes its own work.
    #[serde(default)]
    pub control_tables: ControlTables,
    /// Requests to load tables again. Each id runs once. A table stays readable until its rows are
    /// replaced in one transaction.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 1000))]
    pub reloads: Vec<Reload>,
    /// Stops the worker. The source keeps its log until the task goes on.
    #[serde(default)]
    pub suspend: bool,
    /// When the task is deleted, Release drops what it created at the source, and Retain leaves it.
    /// The target's data is always kept.
    #[serde(default)]
    pub deletion_policy: DeletionPolicy,
    /// The worker's pod. Its ServiceAccount is tailrace-<task>.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub worker: Option<PodSettings>,
}

impl ReplicationTaskSpec {
    pub fn secret_refs(&self) -> Vec<SecretKeyRef> {
        self.rules.iter().filter_map(|rule| Some(rule.hash.as_ref()?.key_secret_ref.clone())).collect()
    }
}

impl ReplicationTask {
    /// The request that `tailrace reload` made last.
    pub fn requested_reload(&self) -> Option<Reload> {
        serde_json::from_str(self.annotations().get(RELOAD_ANNOTATION)?).ok()
    }

    /// The last report of any worker.
    pub fn report(&self) -> Option<&ReplicationStatus> {
        self.status.as_ref()?.replication.as_ref()
    }

    /// The name of the stored state. Not the UID, which a restore of the cluster changes.
    pub fn identity(&self) -> String {
        self.spec.identity.clone().unwrap_or_else(|| {
            format!("{}/{}", self.metadata.namespace.as_deref().unwrap_or("default"), self.name_any())
        })
    }
}

/// An Endpoint in the same namespace.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct EndpointRef {
    /// The Endpoint's name.
    #[schemars(length(min = 1, max = 253))]
    pub name: String,
}

/// Settings by source system.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct SourceSettings {
    /// For a PostgreSQL source.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub postgres: Option<PostgresSourceSettings>,
}

/// Tailrace never alters a publication that you name, or drops it or your slot.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct PostgresSourceSettings {
    /// An existing pgoutput slot. By default the task creates one. Immutable.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 63), pattern(r"^[a-z0-9_]+$"))]
    pub slot: Option<String>,
    /// An existing publication. By default the task creates one. Immutable.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 63))]
    pub publication: Option<String>,
    /// For a target of another system: go without the generated columns that the log lacks, rather
    /// than refuse their tables.
    #[serde(default, skip_serializing_if = "std::ops::Not::not", rename = "omitGeneratedColumns")]
    pub omit_generated_columns: bool,
}

/// Patterns are `schema.table` globs with `*` and `?`, case-sensitive, with `\` to escape.
/// `*` alone is every table.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct TableSelection {
    /// Patterns of the tables to replicate. Each must match a table.
    #[schemars(length(min = 1))]
    pub include: Vec<String>,
    /// Patterns of the tables to leave out.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub exclude: Vec<String>,
    /// Settings for single tables, or for several by pattern.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 1000))]
    pub settings: Vec<TableSettings>,
}

/// Settings for the tables that a pattern matches. Of several that set a field, the first wins, but
/// all filters and added columns count.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct TableSettings {
    /// A pattern, as in include.
    #[serde(rename = "match")]
    pub pattern: String,
    /// An expression that is true for the rows to replicate.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub filter: Option<String>,
    /// Columns that only the target has.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub add_columns: Vec<ComputedColumn>,
    /// Tables with a higher number load first. The default is 0.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = -1_000_000, max = 1_000_000))]
    pub load_order: Option<i32>,
    /// How the table is divided for its load. By default the source chooses.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub segments: Option<Segments>,
    /// In place of fullLoad.eliminateDuplicates.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub eliminate_duplicates: Option<bool>,
    /// In place of the task's largeValues.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub large_values: Option<LargeValues>,
}

/// One request to load tables again.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Reload {
    /// Any name that this task has not used before.
    #[schemars(length(min = 1, max = 128))]
    pub id: String,
    /// Patterns of the tables to load again.
    #[schemars(length(min = 1))]
    pub tables: Vec<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum DeletionPolicy {
    #[default]
    Release,
    Retain,
}
