//! The worker's side of Kubernetes: following its task, writing its status, and its mounted files.

mod commands;
mod membership;
mod mounts;
mod reporter;

use std::time::Duration;

pub use commands::request_reload;
pub use membership::Membership;
pub use mounts::Mounts;
use tailrace_crds::{DeletionPolicy, ReplicationTask};
use tailrace_engine::{Connect, Monitor, Worker};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

/// Within the pod's grace period.
const FAREWELL: Duration = Duration::from_secs(20);

/// Runs the worker until its task needs no more of it, or the pod is stopped.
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
            // A fenced worker stays up, stalled. If it ended, it would be restarted and claim again.
            std::future::pending::<()>().await;
        }
    };
    let is_over =
        |task: &ReplicationTask| !membership.is_current(task) || task.metadata.deletion_timestamp.is_some();
    tokio::select! {
        () = work => {}
        never = reporter::report(membership, &monitor, task.clone()) => match never {},
        () = stop.cancelled() => {}
        () = async { drop(task.wait_for(is_over).await) } => tracing::info!("the task no longer needs this pod"),
    }
    let watched = task.borrow().clone();
    drop(tokio::time::timeout(FAREWELL, say_farewell(membership, &monitor, watched, connect)).await);
}

/// Writes the last report. If the task is going, this pod releases the source: it still has the
/// Endpoints and Secrets, which are often deleted in the same breath, and a terminating namespace
/// admits no other.
async fn say_farewell(
    membership: &Membership,
    monitor: &Monitor,
    watched: ReplicationTask,
    connect: &dyn Connect,
) {
    let task = membership.read_task().await.unwrap_or(watched);
    if !membership.is_current(&task) {
        return;
    }
    let mut report = reporter::compose(monitor, &task);
    let is_going = task.metadata.deletion_timestamp.is_some() || membership.is_namespace_terminating().await;
    if is_going && task.spec.deletion_policy == DeletionPolicy::Release && !report.is_fenced() {
        match tailrace_engine::release(&task, connect, Some(&report)).await {
            Ok(_) => report.released = true,
            Err(error) => tracing::error!(by_hand = report.manual_release, "{error}"),
        }
    }
    reporter::write(membership, report).await;
}
