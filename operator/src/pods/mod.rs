//! The pods that the operator owns: their names, how they are built, and what their status says.

mod build;
mod observe;

use std::sync::Arc;

pub use build::{Blueprint, Role, digest_of};
use k8s_openapi::api::core::v1::Pod;
use kube::{
    Resource, ResourceExt,
    runtime::reflector::{ObjectRef, Store},
};
pub use observe::*;
use tailrace_crds::Problem;

use crate::context::{Context, MANAGER, has_code, refusal};

pub const MANAGED_BY_LABEL: &str = "app.kubernetes.io/managed-by";
pub const COMPONENT_LABEL: &str = "app.kubernetes.io/component";

pub fn selector(components: &str) -> String {
    format!("{MANAGED_BY_LABEL}={MANAGER},{COMPONENT_LABEL} in ({components})")
}

pub fn digest(value: &impl serde::Serialize) -> String {
    let bytes = serde_json::to_vec(value).unwrap_or_default();
    hex::encode(&aws_lc_rs::digest::digest(&aws_lc_rs::digest::SHA256, &bytes).as_ref()[..4])
}

/// The start of a name, for where the whole may be too long.
pub fn shorten(name: &str, bytes_max: usize) -> &str {
    name[..name.floor_char_boundary(bytes_max)].trim_end_matches(['-', '.'])
}

/// The same for the same `seed`, so that a repeated reconcile cannot make a second pod.
pub fn name(owner: &impl Resource, role: Role, seed: &impl serde::Serialize) -> String {
    let own = owner.meta().name.as_deref().unwrap_or_default();
    format!("{}-{}-{}", shorten(own, 45), role.name(), digest(&(&owner.meta().uid, seed)))
}

pub fn is_owned_by(object: &impl Resource, owner: &impl Resource) -> bool {
    object.owner_references().iter().any(|reference| Some(&reference.uid) == owner.meta().uid.as_ref())
}

pub async fn owned_by(pods: &Store<Pod>, owner: &impl Resource) -> Vec<Arc<Pod>> {
    drop(pods.wait_until_ready().await);
    pods.state().into_iter().filter(|pod| is_owned_by(&**pod, owner)).collect()
}

/// The cache may not have seen a new pod yet, so only the API server can say that there is none.
pub async fn find(
    context: &Context,
    pods: &Store<Pod>,
    owner: &impl Resource,
    name: &str,
) -> kube::Result<Option<Arc<Pod>>> {
    match pods.get(&ObjectRef::new(name).within(owner.meta().namespace.as_deref().unwrap_or_default())) {
        Some(pod) => Ok(Some(pod)),
        None => Ok(context.api::<Pod>(owner).get_opt(name).await?.map(Arc::new)),
    }
}

/// The inner error is the API server's refusal.
pub async fn create(context: &Context, pod: &Pod) -> kube::Result<Result<(), Problem>> {
    match context.api::<Pod>(pod).create(&Default::default(), pod).await {
        Err(error) if !has_code(&error, 409) => match refusal(&error) {
            Some(cause) => Ok(Err(Problem::new(
                "pod-refused",
                cause,
                "correct the pod's settings in the manifest, or the namespace's quota or policy",
            ))),
            None => Err(error),
        },
        _ => Ok(Ok(())),
    }
}

pub async fn delete(context: &Context, pod: &Pod) -> kube::Result<()> {
    if pod.metadata.deletion_timestamp.is_some() {
        return Ok(());
    }
    match context.api::<Pod>(pod).delete(&pod.name_any(), &Default::default()).await {
        Err(error) if !has_code(&error, 404) => Err(error),
        _ => Ok(()),
    }
}
