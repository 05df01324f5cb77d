//! A pod's tie to its task.

use std::time::Duration;

use futures::StreamExt;
use k8s_openapi::api::core::v1::Namespace;
use kube::{
    Api, Client,
    runtime::{WatchStreamExt, watcher},
};
use tailrace_crds::{POD_NAME_VARIABLE, ReplicationTask, TaskAssignment};
use tailrace_model::{Error, Kind, Result};
use tokio::sync::watch;

#[derive(Clone)]
pub struct Membership {
    client: Client,
    pub(crate) tasks: Api<ReplicationTask>,
    namespace: String,
    pub(crate) task: String,
    pub(crate) pod: String,
}

fn unreachable(error: impl std::fmt::Display) -> Error {
    let message = format!("the task cannot be read from the Kubernetes API: {error}");
    Error::new(
        Kind::Transient,
        "kubernetes-api",
        message,
        "let the pod reach the API server; it is tried again",
    )
}

impl Membership {
    pub async fn join(assignment: &TaskAssignment) -> Result<Self> {
        let client = Client::try_default().await.map_err(unreachable)?;
        Ok(Self {
            tasks: Api::namespaced(client.clone(), &assignment.namespace),
            client,
            namespace: assignment.namespace.clone(),
            task: assignment.task.clone(),
            pod: std::env::var(POD_NAME_VARIABLE).map_err(Error::internal)?,
        })
    }

    pub(crate) async fn read_task(&self) -> Result<ReplicationTask> {
        self.tasks.get(&self.task).await.map_err(unreachable)
    }

    /// The task as it is now. While the API server is away, it stays as it was.
    pub async fn follow_task(&self) -> watch::Receiver<ReplicationTask> {
        let first = loop {
            match self.read_task().await {
                Ok(task) => break task,
                Err(error) => tracing::warn!("{error}"),
            }
            tokio::time::sleep(Duration::from_secs(1)).await;
        };
        let (sender, receiver) = watch::channel(first);
        let config = watcher::Config::default().fields(&format!("metadata.name={}", self.task));
        let mut versions = watcher(self.tasks.clone(), config).default_backoff().applied_objects().boxed();
        tokio::spawn(async move {
            while let Some(version) = versions.next().await {
                match version {
                    Ok(_) if sender.is_closed() => break,
                    Ok(task) => drop(sender.send_replace(task)),
                    Err(error) => tracing::debug!(%error, "the watch on the task was interrupted"),
                }
            }
        });
        receiver
    }

    pub(crate) fn is_current(&self, task: &ReplicationTask) -> bool {
        task.status.as_ref().is_some_and(|status| status.pod.as_ref() == Some(&self.pod))
    }

    /// A live read, since a restarted pod that has been replaced would otherwise take the fence back.
    pub async fn confirm(&self) -> Result<()> {
        let task = self.read_task().await?;
        let was_fenced =
            task.report().is_some_and(|report| report.pod.as_ref() == Some(&self.pod) && report.is_fenced());
        if was_fenced || !self.is_current(&task) {
            return Err(Error::fenced(&task.identity()));
        }
        Ok(())
    }

    pub(crate) async fn is_namespace_terminating(&self) -> bool {
        let namespace = Api::<Namespace>::all(self.client.clone()).get_metadata(&self.namespace).await;
        namespace.is_ok_and(|namespace| namespace.metadata.deletion_timestamp.is_some())
    }
}
