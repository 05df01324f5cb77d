//! Reconciles a ReplicationTask into one worker pod.
//!
//! Only the pod that `status.pod` names may claim the task, and that name is written before the pod
//! is created. A successor starts without waiting for the old pod to end: the fence in the target
//! makes that safe.

mod access;
mod finalizer;
mod standing;

use std::{sync::Arc, time::Duration};

pub use finalizer::let_go_of_own_namespace;
use k8s_openapi::api::core::v1::Pod;
use kube::{
    ResourceExt,
    runtime::{
        controller::Action,
        events::EventType,
        reflector::{ObjectRef, Store},
    },
};
use standing::Outlook;
use tailrace_crds::{
    Assignment, Endpoint, EndpointSpec, Phase, Problem, ReplicationTask, ReplicationTaskStatus,
    TaskAssignment,
};

use crate::{
    conditions::{Health, Standing},
    context::Context,
    controllers::Guarded,
    endpoint::connection,
    pods::{self, Blueprint, Role},
};

/// How often a silent worker, a refused pod or a lost node is looked at again.
const RECHECK: Duration = Duration::from_secs(20);
/// A pod that a node turns away at once is not replaced faster than this.
const REPLACEMENT_PAUSE: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub struct Caches {
    pub endpoints: Store<Guarded<Endpoint>>,
    pub pods: Store<Pod>,
}

struct Reconciler<'a> {
    task: &'a ReplicationTask,
    caches: &'a Caches,
    context: &'a Context,
    owned: Vec<Arc<Pod>>,
}

pub async fn reconcile(task: &ReplicationTask, caches: &Caches, context: &Context) -> kube::Result<Action> {
    drop(caches.endpoints.wait_until_ready().await);
    let reconciler = Reconciler { task, caches, context, owned: pods::owned_by(&caches.pods, task).await };
    if task.metadata.deletion_timestamp.is_some() {
        reconciler.finalize().await
    } else if !finalizer::is_held(task) {
        finalizer::set(task, true, context).await
    } else if task.spec.suspend {
        reconciler.suspend().await
    } else {
        reconciler.run().await
    }
}

impl Reconciler<'_> {
    fn current_pod(&self) -> Option<&String> {
        self.task.status.as_ref()?.pod.as_ref()
    }

    /// The source and the target.
    fn endpoints(&self) -> Result<(EndpointSpec, EndpointSpec), Problem> {
        let namespace = self.task.namespace().unwrap_or_default();
        let fetch = |name: &str, role: &str| {
            let found = self.caches.endpoints.get(&ObjectRef::new(name).within(&namespace));
            found.and_then(|endpoint| endpoint.0.as_ref().ok().map(connection)).ok_or_else(|| {
                let message = format!(
                    "spec.{role}Ref names the Endpoint {name}, and namespace {namespace} has no valid one"
                );
                Problem::new(
                    "missing-endpoint",
                    message,
                    "create that Endpoint, or delete the task and create it with the right name",
                )
            })
        };
        Ok((
            fetch(&self.task.spec.source_ref.name, "source")?,
            fetch(&self.task.spec.target_ref.name, "target")?,
        ))
    }

    async fn suspend(&self) -> kube::Result<Action> {
        let outlook = match self.owned.iter().all(|pod| pods::is_gone(pod)) {
            true => (
                Phase::Suspended,
                Standing::new(
                    Health::AtRest,
                    "Suspended",
                    "the source keeps its log until spec.suspend is false",
                ),
            ),
            false => {
                (Phase::Pending, Standing::new(Health::Reconciling, "Suspending", "the worker is stopping"))
            }
        };
        self.report(&outlook, self.current_pod()).await?;
        self.delete_pods_except(None).await?;
        Ok(if self.owned.is_empty() { Action::await_change() } else { Action::requeue(RECHECK) })
    }

    async fn run(&self) -> kube::Result<Action> {
        let wanted = match self.endpoints() {
            Ok((source, target)) => self.worker(source, target),
            // A running worker is left alone: it can still release the source if the task goes next.
            Err(problem) => return self.report(&standing::stalled(&problem), self.current_pod()).await,
        };
        let Some(name) = self.current_pod() else { return self.appoint_successor().await };
        if let Some(outlook) = standing::at_rest(self.task, name) {
            return self.report(&outlook, Some(name)).await;
        }
        let Some(pod) = pods::find(self.context, &self.caches.pods, self.task, name).await? else {
            // A name that has been used is never used again: its process may still be running.
            let has_run = self.task.report().is_some_and(|report| report.pod.as_ref() == Some(name));
            return if has_run { self.appoint_successor().await } else { self.start(wanted, name).await };
        };
        let is_leaving = pod.metadata.deletion_timestamp.is_some();
        if pods::has_ended(&pod) && !is_leaving && pods::pod_age(&pod) < REPLACEMENT_PAUSE {
            return Ok(Action::requeue(REPLACEMENT_PAUSE));
        }
        if is_leaving || pods::has_ended(&pod) || pods::digest_of(&pod) != pods::digest_of(&wanted) {
            // While the namespace terminates, the worker must stay current so as to release the source.
            if is_leaving
                && finalizer::is_terminating(&self.task.namespace().unwrap_or_default(), self.context).await
            {
                return Ok(Action::requeue(RECHECK));
            }
            let action = self.appoint_successor().await?;
            if let Some(cause) = pods::cause_of_end(&pod) {
                self.context
                    .publish(self.task, EventType::Warning, "WorkerEnded", &format!("pod {name}: {cause}"))
                    .await;
            }
            return Ok(action);
        }
        self.delete_pods_except(Some(name)).await?;
        let outlook = standing::of_worker(self.task, &pod);
        if outlook.1.reason == standing::SILENT {
            // Someone may have deleted its Role.
            drop(access::grant(self.task, self.context).await?);
        }
        self.report(&outlook, Some(name)).await
    }

    fn worker(&self, source: EndpointSpec, target: EndpointSpec) -> Pod {
        let assignment = TaskAssignment {
            namespace: self.task.namespace().unwrap_or_default(),
            task: self.task.name_any(),
            source,
            target,
        };
        let blueprint = Blueprint {
            assignment: Assignment::Replicate(Box::new(assignment)),
            settings: self.task.spec.worker.as_ref(),
            secrets: self.task.spec.secret_refs(),
            service_account: Some(access::name(self.task)),
        };
        blueprint.build(self.task, &self.context.settings)
    }

    /// The write to the status brings the next reconcile, which creates the pod.
    async fn appoint_successor(&self) -> kube::Result<Action> {
        let name = pods::name(self.task, Role::Worker, &self.current_pod());
        self.report(&standing::starting(&name), Some(&name)).await
    }

    async fn start(&self, mut pod: Pod, name: &String) -> kube::Result<Action> {
        pod.metadata.name = Some(name.clone());
        self.delete_pods_except(Some(name)).await?;
        let created = match access::grant(self.task, self.context).await? {
            Ok(()) => pods::create(self.context, &pod).await?,
            refused => refused,
        };
        let outlook =
            created.map_or_else(|problem| standing::stalled(&problem), |()| standing::starting(name));
        self.report(&outlook, Some(name)).await
    }

    async fn delete_pods_except(&self, kept: Option<&String>) -> kube::Result<()> {
        for pod in self.owned.iter().filter(|pod| pod.metadata.name.as_ref() != kept) {
            pods::delete(self.context, pod).await?;
        }
        Ok(())
    }

    async fn report(&self, (phase, standing): &Outlook, pod: Option<&String>) -> kube::Result<Action> {
        let old = ReplicationTaskStatus { replication: None, ..self.task.status.clone().unwrap_or_default() };
        let generation = self.task.metadata.generation;
        let status = ReplicationTaskStatus {
            observed_generation: generation,
            phase: Some(*phase),
            conditions: standing.conditions(&old.conditions, generation),
            pod: pod.cloned(),
            replication: None,
        };
        if status != old {
            // Exact, so that a stale copy cannot bring back an earlier pod's name.
            self.context.write_status(self.task, &status, true).await?;
            standing.announce(self.context, self.task, &old.conditions).await;
        }
        Ok(Action::requeue(RECHECK))
    }
}
