//! What the resources show. The worker writes `status.replication`, the operator all the rest.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The outcome of the last connection test.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct EndpointStatus {
    /// The generation that this status describes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub observed_generation: Option<i64>,
    /// Ready, Reconciling and Stalled.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub conditions: Vec<Condition>,
    /// The kind of system.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub system: Option<String>,
    /// The pod of the last test. A pod that failed is kept for its log.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pod: Option<String>,
}

/// How the task is doing.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ReplicationTaskStatus {
    /// The generation that this status describes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub observed_generation: Option<i64>,
    /// The task's state in one word.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub phase: Option<Phase>,
    /// Ready, Reconciling and Stalled.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub conditions: Vec<Condition>,
    /// The one pod that may work on the task.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pod: Option<String>,
    /// The worker's last report.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub replication: Option<ReplicationStatus>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Phase {
    #[default]
    Pending,
    Loading,
    Replicating,
    Completed,
    Stopped,
    Suspended,
    Stalled,
}

/// A worker's report.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ReplicationStatus {
    /// The pod that wrote this report.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pod: Option<String>,
    /// The generation that the worker is running.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub observed_generation: Option<i64>,
    /// The id of the request from `tailrace reload` that the worker has seen last.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub observed_reload: Option<String>,
    /// The id of the latest request from `tailrace reload`, or else in spec.reloads, that has begun or run.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub last_reload: Option<String>,
    /// When this report was written.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub heartbeat: Option<Time>,
    /// What the worker is doing.
    pub phase: Phase,
    /// How many workers have claimed the task so far.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub epoch: Option<i64>,
    /// The random id in the names of what the task created at the source.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub installation: Option<String>,
    /// A copy of the checkpoint, which is committed with the data in the target.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub checkpoint: Option<CheckpointStatus>,
    /// How far the target is behind.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub lag: Option<LagStatus>,
    /// How much log the source keeps for this task.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub retained_log_bytes: Option<i64>,
    /// The selected tables.
    pub tables: TablesStatus,
    /// Rows that this worker has loaded.
    pub loaded_rows: i64,
    /// Changes that this worker has applied.
    pub applied_changes: i64,
    /// Rows that the error policy has logged or ignored since their tables were loaded.
    #[serde(default)]
    pub skipped_rows: i64,
    /// Records that this worker's loads have left out as duplicates.
    #[serde(default)]
    pub duplicate_rows: i64,
    /// Values that this worker has cut to the limit.
    #[serde(default)]
    pub cut_values: i64,
    /// Why the task is stalled or retrying.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub error: Option<Problem>,
    /// What does not stop the task but needs attention.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<Problem>,
    /// How to drop by hand what the task created at the source.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub manual_release: Option<String>,
    /// The worker has freed the source, because its task or namespace is being deleted.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub released: bool,
}

impl ReplicationStatus {
    /// Another installation has taken the task over, so what is at the source is no longer ours to drop.
    pub fn is_fenced(&self) -> bool {
        self.error.as_ref().is_some_and(|error| error.code == Problem::FENCED)
    }
}

/// The end of the last source transaction that the target holds.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct CheckpointStatus {
    /// The position in the source's own notation.
    pub position: String,
    /// When the last applied transaction committed at the source.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub commit_time: Option<Time>,
}

/// Delays of the latest transaction. They are zero while the source is idle.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct LagStatus {
    /// From its commit at the source until it was read.
    pub source: String,
    /// From then until its commit at the target.
    pub apply: String,
    /// Both together.
    pub total: String,
}

/// Totals, since a task may have many thousands of tables.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct TablesStatus {
    /// Replicating tables out of selected ones.
    pub summary: String,
    /// Tables that the patterns select.
    pub selected: i64,
    /// Tables that are loaded and, unless changes are disabled, follow them.
    pub replicating: i64,
    /// Tables that cannot go on. The others do.
    pub held: i64,
    /// The first 20 held tables.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub troubled: Vec<TroubledTable>,
}

/// A table that cannot go on.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct TroubledTable {
    /// The table's name at the source.
    pub name: String,
    /// Why it is held.
    pub error: Problem,
}

/// A fault, with its cause and what mends it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Problem {
    /// A stable name for the kind of fault.
    pub code: String,
    /// The object concerned, and the cause.
    pub message: String,
    /// What to do about it.
    pub remedy: String,
}

impl Problem {
    pub const FENCED: &str = "fenced";

    pub fn new(code: &str, message: impl Into<String>, remedy: impl Into<String>) -> Self {
        Self { code: code.into(), message: message.into(), remedy: remedy.into() }
    }
}

impl std::fmt::Display for Problem {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(out, "{}: {}\n  remedy: {}", self.code, self.message, self.remedy)
    }
}
