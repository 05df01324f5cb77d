//! Judges a task from its pod and its worker's report. It reads no API.

use std::time::Duration;

use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use tailrace_crds::{Phase, Problem, ReplicationStatus, ReplicationTask};

use crate::{
    conditions::{Health, Standing},
    context::age,
    pods,
};

pub type Outlook = (Phase, Standing);

pub const SILENT: &str = "WorkerSilent";
/// Six heartbeats.
const SILENCE_MAX: Duration = Duration::from_secs(60);

pub fn stalled(problem: &Problem) -> Outlook {
    (Phase::Stalled, Standing::of(Health::Stalled, problem))
}

pub fn starting(pod: &str) -> Outlook {
    (Phase::Pending, Standing::new(Health::Reconciling, "Starting", format!("starting the pod {pod}")))
}

pub fn of_worker(task: &ReplicationTask, pod: &Pod) -> Outlook {
    let name = pod.name_any();
    match pods::obstacle(pod) {
        // A cluster that scales up mends this by itself.
        Some(problem) if problem.code == "unschedulable" => {
            return (Phase::Pending, Standing::of(Health::Reconciling, &problem));
        }
        Some(problem) => return stalled(&problem),
        None => {}
    }
    let report = task.report().filter(|report| report.pod.as_ref() == Some(&name));
    let silence = report.and_then(|report| report.heartbeat.as_ref()).map_or_else(|| pods::pod_age(pod), age);
    match report {
        _ if silence > SILENCE_MAX && pods::is_running(pod) => stalled(&Problem::new(
            "worker-silent",
            format!("the pod {name} has not reported for over a minute"),
            "read its log and check its node; deleting the pod is safe, and starts another",
        )),
        None => starting(&name),
        Some(report) if !is_current(task, report) && !report.is_fenced() => (
            Phase::Pending,
            Standing::new(Health::Reconciling, "Updating", "the worker is taking up the new manifest"),
        ),
        Some(report) => (report.phase, of_report(report)),
    }
}

fn is_current(task: &ReplicationTask, report: &ReplicationStatus) -> bool {
    report.observed_generation == task.metadata.generation
        && report.observed_reload == task.requested_reload().map(|reload| reload.id)
}

/// The outlook of a task whose worker has done all that the manifest lets it.
pub fn at_rest(task: &ReplicationTask, pod: &String) -> Option<Outlook> {
    let report =
        task.report().filter(|report| report.pod.as_ref() == Some(pod) && is_current(task, report))?;
    matches!(report.phase, Phase::Completed | Phase::Stopped).then(|| (report.phase, of_report(report)))
}

fn of_report(report: &ReplicationStatus) -> Standing {
    let health = match report.phase {
        Phase::Replicating | Phase::Completed => Health::Ready,
        Phase::Pending | Phase::Loading => Health::Reconciling,
        Phase::Stalled => Health::Stalled,
        Phase::Suspended | Phase::Stopped => Health::AtRest,
    };
    let problem = report.error.as_ref().or(report.tables.troubled.first().map(|table| &table.error));
    match (problem, report.phase) {
        (Some(problem), _) => Standing::of(health, problem),
        (None, Phase::Replicating) => {
            Standing::new(health, "Replicating", "every table is loaded and follows its changes")
        }
        (None, Phase::Completed) => Standing::new(health, "Completed", "every table is loaded"),
        (None, Phase::Stopped) => {
            Standing::new(health, "Stopped", "take the point off spec.fullLoad.stopAt to go on")
        }
        (None, Phase::Loading) => {
            Standing::new(health, "Loading", format!("{} tables are loaded", report.tables.summary))
        }
        (None, _) => Standing::new(health, "Starting", "the worker is connecting"),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn judge(report: Value, container: Value) -> (Phase, Health, String) {
        let mut replication = json!({
            "pod": "p", "observedGeneration": 2, "heartbeat": jiff::Timestamp::now(), "phase": "Replicating",
            "tables": {"summary": "1/1", "selected": 1, "replicating": 1, "held": 0}, "loadedRows": 0, "appliedChanges": 0,
        });
        replication.as_object_mut().unwrap().extend(report.as_object().unwrap().clone());
        let task = json!({
            "metadata": {"name": "t", "generation": 2},
            "spec": {"sourceRef": {"name": "a"}, "targetRef": {"name": "b"}, "tables": {"include": ["*"]}},
            "status": {"replication": replication},
        });
        let status = json!({"name": "tailrace", "image": "", "imageID": "", "ready": true, "restartCount": 0, "state": container});
        let pod = json!({"metadata": {"name": "p"}, "status": {"containerStatuses": [status]}});
        let (phase, standing) =
            of_worker(&serde_json::from_value(task).unwrap(), &serde_json::from_value(pod).unwrap());
        (phase, standing.health, standing.reason)
    }

    #[test]
    fn only_a_fresh_report_of_the_current_pod_and_manifest_makes_a_task_ready() {
        let running = || json!({"running": {}});
        let lost = json!({"code": "connection-lost", "message": "", "remedy": ""});
        for (report, container, phase, health, reason) in [
            (json!({}), running(), Phase::Replicating, Health::Ready, "Replicating"),
            (json!({"pod": "other"}), running(), Phase::Pending, Health::Reconciling, "Starting"),
            (json!({"observedGeneration": 1}), running(), Phase::Pending, Health::Reconciling, "Updating"),
            (
                json!({"heartbeat": "2020-01-01T00:00:00Z"}),
                running(),
                Phase::Stalled,
                Health::Stalled,
                SILENT,
            ),
            (
                json!({"phase": "Pending", "error": lost}),
                running(),
                Phase::Pending,
                Health::Reconciling,
                "ConnectionLost",
            ),
            (
                json!({}),
                json!({"terminated": {"exitCode": 137, "reason": "OOMKilled"}}),
                Phase::Stalled,
                Health::Stalled,
                "OutOfMemory",
            ),
        ] {
            assert_eq!(judge(report, container), (phase, health, reason.into()));
        }
    }
}
