//! Commands that name a task in the cluster of the user's kubeconfig.

use kube::{Api, Client, api::Patch};
use tailrace_crds::{RELOAD_ANNOTATION, Reload, ReplicationTask};
use tailrace_model::{Error, Result};

/// An earlier request that has not begun becomes part of this one, which takes its place.
pub async fn request_reload(namespace: Option<&str>, name: &str, reload: &Reload) -> Result<()> {
    let failed = |error: kube::Error| {
        Error::setup(
            "kubernetes-api",
            format!("task {name}: {error}"),
            "check its name, --namespace and your kube context",
        )
    };
    let client = Client::try_default().await.map_err(failed)?;
    let tasks =
        Api::<ReplicationTask>::namespaced(client.clone(), namespace.unwrap_or(client.default_namespace()));
    let task = tasks.get(name).await.map_err(failed)?;
    if !task.spec.full_load.enabled {
        return Err(Error::setup(
            "reload-not-run",
            format!("the full load of task {name} is disabled"),
            "set spec.fullLoad.enabled to true",
        ));
    }
    let mut reload = reload.clone();
    let done = task.report().and_then(|report| report.last_reload.as_ref());
    if let Some(earlier) = task.requested_reload().filter(|earlier| Some(&earlier.id) != done) {
        reload.tables.extend(earlier.tables);
    }
    let request = serde_json::to_string(&reload).map_err(Error::internal)?;
    let patch = serde_json::json!({"metadata": {"annotations": {RELOAD_ANNOTATION: request}}});
    tasks.patch(name, &Default::default(), &Patch::Merge(patch)).await.map(drop).map_err(failed)
}
