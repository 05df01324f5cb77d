//! The worker's side of Kubernetes: following its task, writing its status, and its mounted files.

mod membership;
mod mounts;
mod reporter;

use std::time::Duration;

pub use membership::Membership;
pub use mounts::Mounts;
use tailrace_crds::{DeletionPolicy, ReplicationTask};
use tailrace_engine::{Connect, Worker};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

/// Within the pod's grace period.
const FAREWELL: Duration = Duration::from_secs(20);

/// Runs the worker until the pod is stopped or another has its place.
pub async fn serve(
    membership: &Membership,
    mut task: watch::Receiver<ReplicationTask>,
    worker: Worker,
    connect: &dyn Connect,
    stop: &CancellationToken,
) {
    let monitor = worker.monitor();
    let work = async {
        if let Err(error) = worker.run().await {
            tracing::error!("{error}");
        }
        // A fenced worker stays up, stalled. If it ended, it would be restarted and claim again.
        std::future::pending::<()>().await;
    };
    tokio::select! {
        () = work => {}
        never = reporter::report(membership, &monitor) => match never {},
        () = stop.cancelled() => {}
        () = async { drop(task.wait_for(|task| !membership.is_current(task)).await) } => {
            tracing::info!("this pod is no longer the task's worker");
        }
    }
    let farewell = async {
        let (task, mut report) = (task.borrow().clone(), monitor.report());
        // A terminating namespace admits no pod that could do this later.
        if task.spec.deletion_policy == DeletionPolicy::Release && membership.is_namespace_terminating().await
        {
            match tailrace_engine::release(&task, connect, report.installation.clone()).await {
                Ok(_) => report.released = true,
                Err(error) => tracing::error!("{error}"),
            }
        }
        if report.released || membership.is_current(&task) {
            reporter::write(membership, report).await;
        }
    };
    drop(tokio::time::timeout(FAREWELL, farewell).await);
}
