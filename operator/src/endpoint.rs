//! Tests an Endpoint's connection in a short-lived pod, once for each generation and again after a failure.

use std::time::Duration;

use k8s_openapi::api::core::v1::Pod;
use kube::{
    ResourceExt,
    runtime::{controller::Action, reflector::Store},
};
use tailrace_crds::{Assignment, Endpoint, EndpointSpec, EndpointStatus};

use crate::{
    conditions::{Health, Standing, true_condition},
    context::{Context, age},
    pods::{self, Blueprint, Role},
};

const RETRY_MIN: Duration = Duration::from_secs(10);
const RETRY_MAX: Duration = Duration::from_secs(300);

/// What a pod needs of an Endpoint. Other edits do not replace a pod.
pub fn connection(endpoint: &Endpoint) -> EndpointSpec {
    EndpointSpec { description: None, probe: None, ..endpoint.spec.clone() }
}

pub async fn reconcile(endpoint: &Endpoint, cache: &Store<Pod>, context: &Context) -> kube::Result<Action> {
    if endpoint.metadata.deletion_timestamp.is_some() {
        return Ok(Action::await_change());
    }
    let old = endpoint.status.clone().unwrap_or_default();
    let is_current = old.observed_generation == endpoint.metadata.generation;
    let owned = pods::owned_by(cache, endpoint).await;
    if is_current && true_condition(&old.conditions, Health::Ready).is_some() {
        for pod in &owned {
            pods::delete(context, pod).await?;
        }
        return Ok(Action::await_change());
    }
    let next = || pods::name(endpoint, Role::Probe, &(endpoint.metadata.generation, &old.pod));
    let Some(name) = old.pod.as_ref().filter(|_| is_current) else {
        return report(
            endpoint,
            &Standing::new(Health::Reconciling, "Testing", "testing the connection"),
            Some(next()),
            context,
        )
        .await;
    };
    let failure = true_condition(&old.conditions, Health::Stalled);
    // The longer it has failed, the less often it is tried.
    let retry = failure
        .map_or(RETRY_MIN, |failure| (age(&failure.last_transition_time) / 4).clamp(RETRY_MIN, RETRY_MAX));
    let outcome = match pods::find(context, cache, endpoint, name).await? {
        None => pods::create(context, &probe(endpoint, name, context)).await?.err().map(Err),
        Some(pod) => match (pods::verdict(&pod), failure) {
            (Some(Err(_)), Some(failure)) if pods::pod_age(&pod) >= retry => {
                let standing = Standing::new(Health::Stalled, &failure.reason, &failure.message);
                return report(endpoint, &standing, Some(next()), context).await;
            }
            (None, _) => pods::obstacle(&pod).map(Err),
            (verdict, _) => verdict,
        },
    };
    let Some(outcome) = outcome else { return Ok(Action::await_change()) };
    // An earlier failure's pod has been kept for its log until now.
    for pod in owned.iter().filter(|pod| pod.name_any() != *name) {
        pods::delete(context, pod).await?;
    }
    match outcome {
        Ok(found) => report(endpoint, &Standing::new(Health::Ready, "Connected", found), None, context).await,
        Err(problem) => {
            report(endpoint, &Standing::of(Health::Stalled, &problem), Some(name.clone()), context).await?;
            Ok(Action::requeue(retry))
        }
    }
}

fn probe(endpoint: &Endpoint, name: &str, context: &Context) -> Pod {
    let assignment = Assignment::Probe(Box::new(connection(endpoint)));
    let blueprint = Blueprint {
        assignment,
        settings: endpoint.spec.probe.as_ref(),
        secrets: Vec::new(),
        service_account: None,
    };
    let mut pod = blueprint.build(endpoint, &context.settings);
    pod.metadata.name = Some(name.into());
    pod
}

async fn report(
    endpoint: &Endpoint,
    standing: &Standing,
    pod: Option<String>,
    context: &Context,
) -> kube::Result<Action> {
    let (old, generation) = (endpoint.status.clone().unwrap_or_default(), endpoint.metadata.generation);
    let status = EndpointStatus {
        observed_generation: generation,
        conditions: standing.conditions(&old.conditions, generation),
        system: endpoint.spec.system().map(|system| system.name().into()),
        pod,
    };
    if status != old {
        context.write_status(endpoint, &status, true).await?;
        standing.announce(context, endpoint, &old.conditions).await;
    }
    Ok(Action::await_change())
}
