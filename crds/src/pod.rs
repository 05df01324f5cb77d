//! What users may set on a pod, and what the operator and the pod agree on.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{Affinity, LocalObjectReference, ResourceRequirements, Toleration};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{EndpointSpec, Problem, ReplicationTask};

/// A Secret's key is mounted at `SECRETS_DIR/<name>/<key>`.
pub const SECRETS_DIR: &str = "/var/run/tailrace/secrets";
/// A claim is mounted at `VOLUMES_DIR/<claimName>`.
pub const VOLUMES_DIR: &str = "/var/run/tailrace/volumes";
/// The variable that holds a pod's [`Assignment`] as JSON.
pub const ASSIGNMENT_VARIABLE: &str = "TAILRACE_ASSIGNMENT";

/// The variable that holds a pod's own name.
pub const POD_NAME_VARIABLE: &str = "TAILRACE_POD";
/// Where a worker serves `/metrics` and `/healthz`.
pub const METRICS_PORT: u16 = 9090;

/// The termination message of a pod that tests or releases, as JSON.
pub type Verdict = Result<String, Problem>;

/// What a pod is to do. It carries the Endpoints, so that a pod needs no right to read them.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Assignment {
    Replicate(Box<TaskAssignment>),
    Release(Box<ReleaseAssignment>),
    Probe(Box<EndpointSpec>),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct TaskAssignment {
    pub namespace: String,
    pub task: String,
    pub source: EndpointSpec,
    pub target: EndpointSpec,
}

/// It has all that a release needs, since the task's Role may be gone by then.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ReleaseAssignment {
    pub task: ReplicationTask,
    pub installation: Option<String>,
    pub epoch: Option<i64>,
    pub source: EndpointSpec,
    pub target: EndpointSpec,
}

/// Resources, scheduling and metadata of a pod. Nothing here can give it more privilege.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PodSettings {
    /// Labels to add to the pod.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub labels: BTreeMap<String, String>,
    /// Annotations to add to the pod.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub annotations: BTreeMap<String, String>,
    /// CPU and memory. By default a pod requests 100m and 128Mi, and has no limit.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub resources: Option<ResourceRequirements>,
    /// Labels that the pod's node must have.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub node_selector: Option<BTreeMap<String, String>>,
    /// Where the pod prefers or needs to run.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub affinity: Option<Affinity>,
    /// Taints that the pod tolerates.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tolerations: Option<Vec<Toleration>>,
    /// The pod's PriorityClass.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub priority_class_name: Option<String>,
    /// Secrets for pulling the image from a private registry.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub image_pull_secrets: Option<Vec<LocalObjectReference>>,
}
