//! How changes are read and applied.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use kube::KubeSchema;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Period, Size};

/// How changes are applied.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct ChangeSettings {
    /// If false, the task only loads, and then ends as Completed.
    pub enabled: bool,
    /// Where changes begin when no table follows the source yet. It needs `fullLoad.enabled: false`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub start_from: Option<StartFrom>,
    /// BatchOptimized folds changes by key into set-based statements. Transactional applies every
    /// change. Both commit whole source transactions only.
    pub apply_mode: ApplyMode,
    /// When a batch goes to the target.
    pub batch: BatchSettings,
    /// For the mode Transactional.
    pub transactional: TransactionalSettings,
    /// Where open transactions, and the changes of tables that are loading, wait.
    pub spill: SpillSettings,
    /// How many connections apply changes. With more than one, a reader may see a source transaction
    /// in some tables before others.
    #[schemars(range(min = 1, max = 16))]
    pub lanes: u8,
}

impl Default for ChangeSettings {
    fn default() -> Self {
        Self {
            enabled: true,
            start_from: None,
            apply_mode: ApplyMode::BatchOptimized,
            batch: BatchSettings::default(),
            transactional: TransactionalSettings::default(),
            spill: SpillSettings::default(),
            lanes: 1,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum ApplyMode {
    BatchOptimized,
    Transactional,
}

/// Set exactly one field. If the source's log no longer reaches that far, the task stalls.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, KubeSchema)]
#[x_kube(validation = Rule::new("has(self.position) != has(self.time)").message("set exactly one of position and time"))]
pub struct StartFrom {
    /// Apply what commits after this position, written as the status shows one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub position: Option<String>,
    /// Apply what commits at or after this time, such as 2027-01-04T12:00:00Z.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub time: Option<MicroTime>,
}

/// When a batch goes to the target. It always grows while the one before it is being written.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct BatchSettings {
    /// In the mode BatchOptimized, how long a batch's first change waits at least.
    pub min_wait: Period,
    /// How long it waits while the source has more to send, unless minWait is longer.
    pub max_wait: Period,
    /// A batch of this size goes at once. Three batches are in memory at once, each with its plan.
    pub memory: Size,
}

impl Default for BatchSettings {
    fn default() -> Self {
        Self { min_wait: Period(0), max_wait: Period(50), memory: Size::mebibytes(6) }
    }
}

/// For the mode Transactional.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct TransactionalSettings {
    /// A commit waits for this many changes, but no longer than maxWait.
    #[schemars(range(min = 1, max = 1_000_000_000))]
    pub min_changes: u32,
    /// How long a commit waits for minChanges.
    pub max_wait: Period,
    /// Keep the source's order between rows even where no trigger or constraint of the target can
    /// observe it, as for a target whose own log is read. Each row's changes are always in order.
    pub strict_order: bool,
}

impl Default for TransactionalSettings {
    fn default() -> Self {
        Self { min_changes: 1, max_wait: Period(1000), strict_order: false }
    }
}

/// Budgets for changes that cannot be applied yet.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct SpillSettings {
    /// Memory to use before the largest holder goes to disk.
    pub memory: Size,
    /// Changes that have waited this long go to disk too.
    pub age: Period,
    /// The most disk to use.
    pub disk: Size,
}

impl Default for SpillSettings {
    fn default() -> Self {
        Self { memory: Size::mebibytes(16), age: Period(60_000), disk: Size::mebibytes(8192) }
    }
}
