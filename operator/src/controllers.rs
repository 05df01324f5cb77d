//! Watches the resources and their pods, and calls the reconcilers.

use std::{sync::Arc, time::Duration};

use futures::{Stream, StreamExt, future::join_all};
use k8s_openapi::api::core::v1::Pod;
use kube::{
    Api, Resource, ResourceExt,
    core::DeserializeGuard,
    runtime::{
        Controller, WatchStreamExt,
        controller::{Action, Config},
        reflector::{self, ObjectRef, Store},
        watcher,
    },
};
use serde_json::json;
use tailrace_crds::{Endpoint, Problem, ReplicationTask};

use crate::{
    conditions::{Health, Standing},
    context::{Context, Namespaced, has_code},
    endpoint, pods, task,
};

/// Reconciles at once, for each kind.
const CONCURRENCY: u16 = 16;

/// An object that may not fit its type. It must not stop the watch for all the others.
pub type Guarded<K> = DeserializeGuard<K>;

pub async fn run(context: &Arc<Context>) {
    let scopes: Vec<_> = match &context.settings.namespaces[..] {
        [] => vec![None],
        namespaces => namespaces.iter().map(|namespace| Some(namespace.as_str())).collect(),
    };
    join_all(
        scopes.into_iter().map(|scope| async move {
            tokio::join!(run_tasks(context, scope), run_endpoints(context, scope))
        }),
    )
    .await;
}

async fn run_tasks(context: &Arc<Context>, scope: Option<&str>) {
    let (tasks, task_changes) = cache::<Guarded<ReplicationTask>>(context, scope, "");
    let (endpoints, endpoint_changes) = cache::<Guarded<Endpoint>>(context, scope, "");
    let (pods, pod_changes) = cache::<Pod>(context, scope, &pods::selector("worker,release"));
    let known = tasks.clone();
    let users = move |endpoint: Guarded<Endpoint>| {
        let uses = |task: &ReplicationTask| {
            task.metadata.namespace == endpoint.meta().namespace
                && [&task.spec.source_ref, &task.spec.target_ref]
                    .iter()
                    .any(|used| Some(&used.name) == endpoint.meta().name.as_ref())
        };
        let users = known.state().into_iter().filter(|task| task.0.as_ref().is_ok_and(uses));
        users.map(|task| ObjectRef::from_obj(&*task)).collect::<Vec<_>>()
    };
    let caches = task::Caches { endpoints, pods };
    let controller = Controller::for_stream(task_changes, tasks)
        .owns_stream(pod_changes)
        .watches_stream(endpoint_changes, users);
    drive(controller, context, move |task, context| {
        let caches = caches.clone();
        async move { task::reconcile(&task, &caches, &context).await }
    })
    .await;
}

async fn run_endpoints(context: &Arc<Context>, scope: Option<&str>) {
    let (endpoints, endpoint_changes) = cache::<Guarded<Endpoint>>(context, scope, "");
    let (pods, pod_changes) = cache::<Pod>(context, scope, &pods::selector("probe"));
    drive(
        Controller::for_stream(endpoint_changes, endpoints).owns_stream(pod_changes),
        context,
        move |endpoint, context| {
            let pods = pods.clone();
            async move { endpoint::reconcile(&endpoint, &pods, &context).await }
        },
    )
    .await;
}

/// A copy of the matching objects, which stays current while the stream is read.
fn cache<K: Namespaced>(
    context: &Context,
    scope: Option<&str>,
    labels: &str,
) -> (Store<K>, impl Stream<Item = watcher::Result<K>> + Send + use<K>) {
    let client = context.client.clone();
    let api = scope
        .map_or_else(|| Api::all(client.clone()), |namespace| Api::namespaced(client.clone(), namespace));
    let (store, writer) = reflector::store();
    let changes = watcher(api, watcher::Config::default().labels(labels)).default_backoff();
    (
        store,
        changes
            .modify(|object: &mut K| object.managed_fields_mut().clear())
            .reflect(writer)
            .touched_objects(),
    )
}

async fn drive<K: Namespaced, F>(
    controller: Controller<Guarded<K>>,
    context: &Arc<Context>,
    reconcile: impl Fn(K, Arc<Context>) -> F,
) where
    F: Future<Output = kube::Result<Action>> + Send + 'static,
{
    let measured = |object: Arc<Guarded<K>>, context: Arc<Context>| {
        let reconciled = object
            .0
            .as_ref()
            .map(|object| reconcile(object.clone(), context.clone()))
            .map_err(|invalid| invalid.error.clone());
        async move {
            let kind = K::kind(&());
            let _timer = context.reconcile_seconds.with_label_values(&[&kind]).start_timer();
            let outcome = match reconciled {
                Ok(reconciled) => reconciled.await,
                Err(cause) => report_malformed(&*object, &cause, &context).await,
            };
            context
                .reconciles
                .with_label_values(&[&*kind, if outcome.is_ok() { "ok" } else { "error" }])
                .inc();
            outcome
        }
    };
    let on_error = |object: Arc<Guarded<K>>, error: &kube::Error, _| {
        // A conflict only means that the cache was behind.
        if has_code(error, 409) || has_code(error, 404) {
            return Action::requeue(Duration::from_millis(250));
        }
        tracing::warn!(kind = %K::kind(&()), namespace = object.namespace(), name = object.name_any(), %error, "could not reconcile");
        Action::requeue(Duration::from_secs(5))
    };
    let outcomes = controller.with_config(Config::default().concurrency(CONCURRENCY)).run(
        measured,
        on_error,
        context.clone(),
    );
    outcomes
        .for_each(|outcome| async {
            if let Err(kube::runtime::controller::Error::QueueError(error)) = outcome {
                tracing::warn!(%error, "a watch was interrupted");
            }
        })
        .await;
}

async fn report_malformed<K: Namespaced>(
    object: &Guarded<K>,
    cause: &str,
    context: &Context,
) -> kube::Result<Action> {
    let problem =
        Problem::new("bad-manifest", format!("the resource cannot be read: {cause}"), "correct that field");
    let mut conditions = Standing::of(Health::Stalled, &problem).conditions(&[], object.meta().generation);
    // The old conditions cannot be read either. A fixed time keeps this write from causing another.
    for (condition, created) in conditions.iter_mut().zip(object.creation_timestamp().into_iter().cycle()) {
        condition.last_transition_time = created;
    }
    let status = json!({"observedGeneration": object.meta().generation, "conditions": conditions});
    context.write_status(object, &status, false).await?;
    Ok(Action::await_change())
}
