//! The `file` endpoint.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Location;

/// A folder of load files and change files.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Files {
    /// The folder that all patterns are relative to.
    pub location: Location,
}
