//! Reads a pod's status.

use std::time::Duration;

use k8s_openapi::api::core::v1::{ContainerStatus, Pod};
use kube::ResourceExt;
use tailrace_crds::{Problem, Verdict};

use crate::context::age;

/// How long past its grace period a terminating pod is still taken to be there. Its node may be lost.
const TERMINATION_PATIENCE: Duration = Duration::from_secs(30);

fn container(pod: &Pod) -> Option<&ContainerStatus> {
    pod.status.as_ref()?.container_statuses.as_ref()?.iter().find(|container| container.name == "tailrace")
}

pub fn has_ended(pod: &Pod) -> bool {
    let phase = pod.status.as_ref().and_then(|status| status.phase.as_deref());
    // An injected sidecar may keep the pod running after our container has finished.
    let ended = container(pod).and_then(|container| container.state.as_ref()?.terminated.as_ref());
    matches!(phase, Some("Succeeded" | "Failed")) || ended.is_some_and(|ended| ended.exit_code == 0)
}

pub fn is_running(pod: &Pod) -> bool {
    container(pod).and_then(|container| container.state.as_ref()).is_some_and(|state| state.running.is_some())
}

pub fn is_gone(pod: &Pod) -> bool {
    has_ended(pod)
        || pod.metadata.deletion_timestamp.as_ref().is_some_and(|due| age(due) > TERMINATION_PATIENCE)
}

pub fn pod_age(pod: &Pod) -> Duration {
    pod.metadata.creation_timestamp.as_ref().map(age).unwrap_or_default()
}

/// Why the kubelet or the eviction API ended the pod.
pub fn cause_of_end(pod: &Pod) -> Option<&str> {
    let status = pod.status.as_ref()?;
    let disruption =
        status.conditions.iter().flatten().find(|condition| condition.type_ == "DisruptionTarget");
    status.message.as_deref().or(disruption.and_then(|condition| condition.message.as_deref()))
}

/// The outcome of a pod that tests or releases, once it has one.
pub fn verdict(pod: &Pod) -> Option<Verdict> {
    let ended = container(pod).and_then(|container| container.state.as_ref()?.terminated.as_ref());
    let told = ended.and_then(|ended| serde_json::from_str(ended.message.as_ref()?).ok());
    told.or_else(|| {
        let cause = cause_of_end(pod)
            .or(ended.and_then(|ended| ended.reason.as_deref()))
            .unwrap_or("no cause is known");
        let message = format!("the pod {} ended without a result: {cause}", pod.name_any());
        has_ended(pod).then(|| Err(Problem::new("pod-failed", message, "read that pod's log and events")))
    })
}

/// What keeps the pod's container from running, if it is more than an ordinary start.
pub fn obstacle(pod: &Pod) -> Option<Problem> {
    let name = pod.name_any();
    let Some(container) = container(pod) else {
        let conditions = pod.status.as_ref()?.conditions.iter().flatten();
        let cause = conditions
            .filter(|condition| condition.type_ == "PodScheduled")
            .find_map(|condition| condition.message.as_ref())?;
        let remedy = "free a node, create the missing claim, or relax the pod's settings";
        return Some(Problem::new(
            "unschedulable",
            format!("the pod {name} cannot be scheduled: {cause}"),
            remedy,
        ));
    };
    let state = container.state.as_ref().filter(|state| state.running.is_none())?;
    if let Some(crash) =
        state.terminated.as_ref().or(container.last_state.as_ref().and_then(|last| last.terminated.as_ref()))
    {
        return (crash.exit_code != 0).then(|| match crash.reason.as_deref() {
            Some("OOMKilled") => Problem::new(
                "out-of-memory",
                format!("the pod {name} ran out of memory"),
                "raise the memory limit in its resources",
            ),
            _ => Problem::new(
                "crashed",
                format!("the pod {name} exited with code {}", crash.exit_code),
                format!("read `kubectl logs --previous {name}`"),
            ),
        });
    }
    let waiting = state.waiting.as_ref()?;
    let message = format!("the pod {name} cannot start: {}", waiting.message.as_ref()?);
    Some(Problem::new(
        "cannot-start",
        message,
        "check the chart's image values, and the pod's imagePullSecrets",
    ))
}
