//! Frees the source of a deleted task, and lets the task go after a deadline whatever happens.

use std::time::Duration;

use k8s_openapi::api::core::v1::{Namespace, Pod};
use kube::{
    Api, ResourceExt,
    api::Patch,
    runtime::{controller::Action, events::EventType},
};
use serde_json::json;
use tailrace_crds::{
    Assignment, DeletionPolicy, Phase, Problem, ReleaseAssignment, ReplicationTask, Verdict,
};

use super::Reconciler;
use crate::{
    conditions::{Health, Standing},
    context::{Context, age, has_code},
    pods::{self, Blueprint, Role},
};

const FINALIZER: &str = "tailrace.dev/release";
/// How long a running worker gets to release the source itself.
const WORKER_PATIENCE: Duration = Duration::from_secs(20);
const RETRY: Duration = Duration::from_secs(10);
const POLL: Duration = Duration::from_secs(2);

pub fn is_held(task: &ReplicationTask) -> bool {
    task.finalizers().iter().any(|finalizer| finalizer == FINALIZER)
}

pub async fn set(task: &ReplicationTask, is_held: bool, context: &Context) -> kube::Result<Action> {
    let others = task.finalizers().iter().map(String::as_str).filter(|finalizer| *finalizer != FINALIZER);
    let finalizers: Vec<_> = others.chain(is_held.then_some(FINALIZER)).collect();
    let patch = Patch::Merge(
        json!({"metadata": {"resourceVersion": task.resource_version(), "finalizers": finalizers}}),
    );
    context.api::<ReplicationTask>(task).patch(&task.name_any(), &Default::default(), &patch).await?;
    Ok(Action::await_change())
}

pub async fn is_terminating(namespace: &str, context: &Context) -> bool {
    let found = Api::<Namespace>::all(context.client.clone()).get_metadata(namespace).await;
    found.is_ok_and(|namespace| namespace.metadata.deletion_timestamp.is_some())
}

/// An operator that goes down with its namespace would leave that namespace's tasks held for ever.
/// Their workers, which are being stopped too, release their sources themselves.
pub async fn let_go_of_own_namespace(context: &Context) -> kube::Result<()> {
    if !is_terminating(context.client.default_namespace(), context).await {
        return Ok(());
    }
    let tasks = Api::<ReplicationTask>::default_namespaced(context.client.clone());
    loop {
        let Some(task) = tasks.list(&Default::default()).await?.into_iter().find(is_held) else {
            return Ok(());
        };
        match set(&task, false, context).await {
            Ok(_) if task.spec.suspend && task.spec.deletion_policy == DeletionPolicy::Release => {
                warn_of_leftovers(&task, "the operator was deleted with the namespace", context).await;
            }
            Err(error) if !has_code(&error, 409) && !has_code(&error, 404) => return Err(error),
            _ => {}
        }
    }
}

async fn warn_of_leftovers(task: &ReplicationTask, cause: &str, context: &Context) {
    let by_hand = task.report().and_then(|report| report.manual_release.as_deref());
    let remedy = by_hand.unwrap_or("run `tailrace release -f` on the task's manifests");
    let note = format!(
        "The source was not released, and may keep its log for ever. Remedy: {remedy}. Cause: {cause}"
    );
    context.publish(task, EventType::Warning, "NotReleased", &note).await;
}

impl Reconciler<'_> {
    pub(super) async fn finalize(&self) -> kube::Result<Action> {
        let (task, context) = (self.task, self.context);
        if !is_held(task) {
            return Ok(Action::await_change());
        }
        let report = task.report().cloned().unwrap_or_default();
        if task.spec.deletion_policy == DeletionPolicy::Retain {
            return set(task, false, context).await;
        }
        let waited = task.metadata.deletion_timestamp.as_ref().map(age).unwrap_or_default();
        let is_overdue = waited >= context.settings.release_timeout.duration();
        let verdict = if report.released {
            Some(Ok("the source is released".into()))
        } else if report.is_fenced() {
            report.error.clone().map(Err)
        } else {
            self.release(waited).await?
        };
        // A task that has never reported anything at the source is not worth a second try.
        let is_hopeless = |problem: &Problem| {
            report.installation.is_none()
                || ["namespace-terminating", Problem::FENCED].contains(&&*problem.code)
        };
        let (standing, is_over) = match verdict {
            Some(Ok(done)) => {
                let action = set(task, false, context).await?;
                context.publish(task, EventType::Normal, "Released", &done).await;
                return Ok(action);
            }
            Some(Err(problem)) => {
                (Standing::of(Health::Reconciling, &problem), is_overdue || is_hopeless(&problem))
            }
            None => (
                Standing::new(Health::Reconciling, "Releasing", "the source has not answered yet"),
                is_overdue,
            ),
        };
        if !is_over {
            self.report(&(Phase::Pending, standing), self.current_pod()).await?;
            return Ok(Action::requeue(POLL));
        }
        let action = set(task, false, context).await?;
        if self.current_pod().is_some() {
            warn_of_leftovers(task, &standing.message, context).await;
        }
        Ok(action)
    }

    /// `None` while an attempt is under way.
    async fn release(&self, waited: Duration) -> kube::Result<Option<Verdict>> {
        let is_worker = |pod: &Pod| pod.metadata.name.as_ref() == self.current_pod();
        if waited < WORKER_PATIENCE && self.owned.iter().any(|pod| is_worker(pod) && pods::is_running(pod)) {
            return Ok(None);
        }
        if is_terminating(&self.task.namespace().unwrap_or_default(), self.context).await {
            return Ok(Some(Err(Problem::new(
                "namespace-terminating",
                "the namespace admits no new pod",
                "delete a task before its namespace",
            ))));
        }
        let name = pods::name(self.task, Role::Release, &());
        self.delete_pods_except(Some(&name)).await?;
        let Some(pod) = pods::find(self.context, &self.caches.pods, self.task, &name).await? else {
            return match self.release_pod(name) {
                Ok(pod) => Ok(pods::create(self.context, &pod).await?.err().map(Err)),
                Err(problem) => Ok(Some(Err(problem))),
            };
        };
        let verdict = pods::verdict(&pod);
        if matches!(verdict, Some(Err(_))) && pods::pod_age(&pod) >= RETRY {
            pods::delete(self.context, &pod).await?;
        }
        Ok(verdict)
    }

    fn release_pod(&self, name: String) -> Result<Pod, Problem> {
        let (source, target) = self.endpoints()?;
        let mut task = ReplicationTask::new(&self.task.name_any(), self.task.spec.clone());
        // The identity is all that a release reads of these, and a long list may not fit in a variable.
        (task.metadata.namespace, task.spec.tables, task.spec.reloads) =
            (self.task.namespace(), Default::default(), Vec::new());
        let installation = self.task.report().and_then(|report| report.installation.clone());
        let assignment = Assignment::Release(Box::new(ReleaseAssignment {
            task,
            installation,
            epoch: self.task.report().and_then(|report| report.epoch),
            source,
            target,
        }));
        let blueprint = Blueprint {
            assignment,
            settings: self.task.spec.worker.as_ref(),
            secrets: Vec::new(),
            service_account: None,
        };
        let mut pod = blueprint.build(self.task, &self.context.settings);
        pod.metadata.name = Some(name);
        Ok(pod)
    }
}
