//! Writes `status.replication`: at once when the state changes, and otherwise as a heartbeat.

use std::{convert::Infallible, time::Duration};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::{
    Resource,
    api::{Patch, PatchParams},
};
use tailrace_crds::{ReplicationStatus, ReplicationTask};
use tailrace_engine::{Monitor, Notices};
use tokio::{
    sync::watch,
    time::{Instant, sleep, timeout},
};

use crate::Membership;

const HEARTBEAT: Duration = Duration::from_secs(10);
/// How often counts and the checkpoint are written while they move.
const PROGRESS: Duration = Duration::from_secs(5);
const LOOK: Duration = Duration::from_millis(250);

/// The worker's report, with what an earlier pod knew wherever this one knows nothing yet.
pub(crate) fn compose(monitor: &Monitor, task: &ReplicationTask) -> ReplicationStatus {
    let (report, earlier) = (monitor.report(), task.report().cloned().unwrap_or_default());
    ReplicationStatus {
        checkpoint: report.checkpoint.or(earlier.checkpoint),
        epoch: report.epoch.or(earlier.epoch),
        installation: report.installation.or(earlier.installation),
        manual_release: report.manual_release.or(earlier.manual_release),
        ..report
    }
}

pub(crate) async fn report(
    membership: &Membership,
    monitor: &Monitor,
    task: watch::Receiver<ReplicationTask>,
) -> Infallible {
    let (mut written, mut written_at, mut notices) =
        (ReplicationStatus::default(), Instant::now(), Notices::default());
    loop {
        sleep(LOOK).await;
        let report = compose(monitor, &task.borrow());
        notices.log(&report, true);
        let wait = if is_news(&written, &report) {
            Duration::ZERO
        } else if report != written {
            PROGRESS
        } else {
            HEARTBEAT
        };
        if written_at.elapsed() >= wait {
            if write(membership, report.clone()).await {
                (written, written_at) = (report, Instant::now());
            } else {
                sleep(PROGRESS).await;
            }
        }
    }
}

fn is_news(old: &ReplicationStatus, new: &ReplicationStatus) -> bool {
    let state = |report: &ReplicationStatus| {
        let error = report.error.as_ref().map(|error| error.code.clone());
        (
            report.phase,
            report.epoch,
            report.observed_generation,
            report.observed_reload.clone(),
            report.installation.clone(),
            report.manual_release.is_some(),
            report.tables.held,
            error,
        )
    };
    state(old) != state(new)
}

/// Returns whether it was written. Replication never depends on that.
pub(crate) async fn write(membership: &Membership, report: ReplicationStatus) -> bool {
    let report = ReplicationStatus {
        pod: Some(membership.pod.clone()),
        heartbeat: Some(Time(jiff::Timestamp::now())),
        ..report
    };
    let patch = Patch::Apply(serde_json::json!({
        "apiVersion": ReplicationTask::api_version(&()),
        "kind": ReplicationTask::kind(&()),
        "status": {"replication": report},
    }));
    let parameters = PatchParams::apply("tailrace-worker").force();
    let outcome =
        timeout(HEARTBEAT, membership.tasks.patch_status(&membership.task, &parameters, &patch)).await;
    let failure = outcome.map_or_else(
        |elapsed| Some(elapsed.to_string()),
        |patched| patched.err().map(|error| error.to_string()),
    );
    failure.inspect(|error| tracing::warn!(error, "could not write the status")).is_none()
}
