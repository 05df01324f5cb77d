//! Where files are, and where secrets come from.

use kube::KubeSchema;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// One key of a Secret in the same namespace.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct SecretKeyRef {
    /// The Secret's name.
    #[schemars(length(max = 253), pattern(r"^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$"))]
    pub name: String,
    /// The key within the Secret.
    #[schemars(length(max = 253), pattern(r"^\.?[-_a-zA-Z0-9][-._a-zA-Z0-9]*$"))]
    pub key: String,
}

/// A folder. Set exactly one field.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, KubeSchema)]
#[serde(rename_all = "camelCase")]
#[x_kube(validation = Rule::new("[has(self.path), has(self.volume), has(self.s3), has(self.azure), has(self.gcs)].filter(set, set).size() == 1").message("set exactly one of path, volume, s3, azure and gcs"))]
pub struct Location {
    /// A local folder, relative to the manifest. Only for runs outside a cluster.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub path: Option<String>,
    /// A PersistentVolumeClaim in the same namespace, which is mounted into the worker.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub volume: Option<VolumeLocation>,
    /// Amazon S3, or a store with the same API and conditional writes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub s3: Option<S3Location>,
    /// Azure Blob Storage.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub azure: Option<AzureLocation>,
    /// Google Cloud Storage.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub gcs: Option<GcsLocation>,
}

impl Location {
    pub fn secret_refs(&self) -> Vec<SecretKeyRef> {
        let s3 = self.s3.iter().flat_map(|s3| &s3.credentials_secret_ref).flat_map(S3Credentials::keys);
        let azure = self.azure.iter().filter_map(|azure| azure.credentials_secret_ref.clone());
        let gcs = self.gcs.iter().filter_map(|gcs| gcs.credentials_secret_ref.clone());
        s3.chain(azure).chain(gcs).collect()
    }
}

/// A folder on a PersistentVolumeClaim.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, KubeSchema)]
#[serde(rename_all = "camelCase")]
pub struct VolumeLocation {
    /// The claim's name.
    #[schemars(length(max = 253), pattern(r"^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$"))]
    pub claim_name: String,
    /// A folder within the volume. By default, its root.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 1024))]
    #[x_kube(validation = Rule::new("!self.startsWith('/') && !('/' + self + '/').contains('/../')").message("must be a relative path without .."))]
    pub sub_path: Option<String>,
}

/// A folder in an S3 bucket.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct S3Location {
    /// The bucket's name.
    #[schemars(length(max = 255), pattern(r"^[-._a-zA-Z0-9]+$"))]
    pub bucket: String,
    /// A folder within the bucket. By default, its root.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub prefix: Option<String>,
    /// The bucket's region. By default, the environment's, or us-east-1.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 63), pattern(r"^[-_a-zA-Z0-9]+$"))]
    pub region: Option<String>,
    /// The URL of a store other than Amazon's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 1024), pattern(ENDPOINT_PATTERN))]
    pub endpoint: Option<String>,
    /// A Secret with the keys AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY. By default, the pod's
    /// workload identity is used.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub credentials_secret_ref: Option<S3Credentials>,
}

/// A URL with no login in it, since messages show it.
const ENDPOINT_PATTERN: &str =
    r"^https?://([-._a-zA-Z0-9]+|\[[:0-9a-fA-F]+\])(:[0-9]{1,5})?(/[-._/a-zA-Z0-9]*)?$";

/// A Secret in the same namespace.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct S3Credentials {
    /// The Secret's name.
    #[schemars(length(max = 253), pattern(r"^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$"))]
    pub name: String,
}

impl S3Credentials {
    /// The access key's id, and its secret.
    pub fn keys(&self) -> [SecretKeyRef; 2] {
        ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"]
            .map(|key| SecretKeyRef { name: self.name.clone(), key: key.to_owned() })
    }
}

/// A folder in an Azure container.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct AzureLocation {
    /// The storage account's name.
    #[schemars(length(max = 24), pattern(r"^[a-z0-9]+$"))]
    pub account: String,
    /// The container's name.
    #[schemars(length(max = 63), pattern(r"^[-a-z0-9]+$"))]
    pub container: String,
    /// A folder within the container. By default, its root.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub prefix: Option<String>,
    /// The account's URL, where it is not the usual one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 1024), pattern(ENDPOINT_PATTERN))]
    pub endpoint: Option<String>,
    /// The account's access key. By default, the pod's workload identity is used.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub credentials_secret_ref: Option<SecretKeyRef>,
}

/// A folder in a Google Cloud Storage bucket.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct GcsLocation {
    /// The bucket's name.
    #[schemars(length(max = 222), pattern(r"^[-._a-z0-9]+$"))]
    pub bucket: String,
    /// A folder within the bucket. By default, its root.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub prefix: Option<String>,
    /// A service account's key, in JSON. By default, the pod's workload identity is used.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub credentials_secret_ref: Option<SecretKeyRef>,
}
