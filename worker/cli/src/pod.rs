//! The entry point of the operator's pods: a worker, a release, or a connection test.

use std::sync::Arc;

use tailrace_cluster::{Membership, Mounts};
use tailrace_crds::{
    ASSIGNMENT_VARIABLE, Assignment, EndpointSpec, METRICS_PORT, ReleaseAssignment, ReplicationStatus,
    ReplicationTask, TaskAssignment, Verdict,
};
use tailrace_engine::{Options, Worker};
use tailrace_model::{Error, Result};
use tokio_util::sync::CancellationToken;

use crate::{
    connectors::{Connectors, Site},
    output::Failure,
};

pub async fn run() -> Result<(), Failure> {
    let assignment =
        std::env::var(ASSIGNMENT_VARIABLE).ok().and_then(|json| serde_json::from_str(&json).ok());
    let assignment = assignment.ok_or_else(|| {
        let message = format!("{ASSIGNMENT_VARIABLE} holds no assignment");
        Failure::usage("no-assignment", message, "use the image of the operator's version")
    })?;
    let stop = tailrace_service::stop_signal()?;
    match assignment {
        Assignment::Replicate(assignment) => replicate(*assignment, &stop).await,
        Assignment::Probe(spec) => {
            let site = Site { label: String::new(), spec: *spec, environment: Arc::new(Mounts::default()) };
            conclude(site.probe(), &stop).await
        }
        Assignment::Release(assignment) => conclude(release(*assignment), &stop).await,
    }
}

fn connectors(
    task: &ReplicationTask,
    source: EndpointSpec,
    target: EndpointSpec,
    membership: Option<Membership>,
) -> Connectors {
    let mounts = Arc::new(Mounts::default());
    let site = |label, spec| Site { label, spec, environment: mounts.clone() };
    Connectors {
        source: site(format!("source Endpoint {}", task.spec.source_ref.name), source),
        target: site(format!("target Endpoint {}", task.spec.target_ref.name), target),
        membership,
    }
}

async fn replicate(assignment: TaskAssignment, stop: &CancellationToken) -> Result<(), Failure> {
    let membership = Membership::join(&assignment).await?;
    let Some(task) = stop.run_until_cancelled(membership.follow_task()).await else { return Ok(()) };
    let connectors =
        Arc::new(connectors(&task.borrow(), assignment.source, assignment.target, Some(membership.clone())));
    let options = Options { until_caught_up: false, replay_exceptions: false, scratch: std::env::temp_dir() };
    let worker = Worker::new(task.clone(), connectors.clone(), options);
    let monitor = worker.monitor();
    let refresh = move || drop(monitor.report());
    let _server = tailrace_service::serve(&tailrace_service::any_address(METRICS_PORT)[..], refresh).await?;
    tailrace_cluster::serve(&membership, task, worker, &*connectors, stop).await;
    Ok(())
}

async fn release(
    ReleaseAssignment { task, installation, epoch, source, target }: ReleaseAssignment,
) -> Result<String> {
    let report = ReplicationStatus { installation, epoch, ..Default::default() };
    let had_run =
        tailrace_engine::release(&task, &connectors(&task, source, target, None), Some(&report)).await?;
    Ok(if had_run { "the source is released" } else { "the task had created nothing at the source" }.into())
}

/// Leaves the outcome where the operator reads it.
async fn conclude(
    job: impl Future<Output = Result<String>>,
    stop: &CancellationToken,
) -> Result<(), Failure> {
    let outcome = stop.run_until_cancelled(job).await.unwrap_or_else(|| Err(Error::stopped()));
    let verdict: Verdict = outcome.clone().map_err(|error| *error.problem);
    std::fs::write("/dev/termination-log", serde_json::to_string(&verdict).map_err(Error::internal)?)?;
    tracing::info!("{}", outcome?);
    Ok(())
}
