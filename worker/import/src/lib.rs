//! Turns other tools' task definitions into manifests, and says what became of each setting.

pub mod dms;

use serde::Serialize;
use serde_json::Value;

#[derive(Default, Serialize)]
pub struct Import {
    pub manifests: Vec<Value>,
    pub settings: Vec<Finding>,
}

#[derive(Serialize)]
pub struct Finding {
    pub setting: String,
    pub fate: Fate,
    /// Where it went, or why it did not.
    pub note: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Fate {
    Unsupported,
    Changed,
    CarriedOver,
}
