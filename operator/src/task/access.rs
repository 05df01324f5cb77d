//! A worker's ServiceAccount, and the Role that lets it see its own task and write that task's status.

use k8s_openapi::api::{
    core::v1::ServiceAccount,
    rbac::v1::{PolicyRule, Role, RoleBinding, RoleRef, Subject},
};
use kube::{
    Resource, ResourceExt,
    api::{Patch, PatchParams},
    core::ObjectMeta,
};
use tailrace_crds::{Problem, ReplicationTask};

use crate::{
    context::{Context, MANAGER, Namespaced, refusal},
    pods,
};

const NAME_BYTES_MAX: usize = 253;

pub fn name(task: &ReplicationTask) -> String {
    match format!("tailrace-{}", task.name_any()) {
        name if name.len() <= NAME_BYTES_MAX => name,
        name => format!("{}-{}", pods::shorten(&name, NAME_BYTES_MAX - 9), pods::digest(&name)),
    }
}

/// The inner error is what only the user can mend.
pub async fn grant(task: &ReplicationTask, context: &Context) -> kube::Result<Result<(), Problem>> {
    let (name, namespace) = (name(task), task.namespace().unwrap_or_default());
    let metadata = ObjectMeta {
        name: Some(name.clone()),
        labels: Some([(pods::MANAGED_BY_LABEL.into(), MANAGER.into())].into()),
        owner_references: task.controller_owner_ref(&()).map(|owner| vec![owner]),
        ..ObjectMeta::default()
    };
    let rule = |group: &str, resource: &str, name: &str, verbs: &[&str]| PolicyRule {
        api_groups: Some(vec![group.into()]),
        resources: Some(vec![resource.into()]),
        resource_names: Some(vec![name.into()]),
        verbs: verbs.iter().map(ToString::to_string).collect(),
        non_resource_urls: None,
    };
    let rules = vec![
        rule("tailrace.dev", "replicationtasks", &task.name_any(), &["get", "list", "watch"]),
        rule("tailrace.dev", "replicationtasks/status", &task.name_any(), &["patch"]),
        rule("", "namespaces", &namespace, &["get"]),
    ];
    let binding = RoleBinding {
        metadata: metadata.clone(),
        role_ref: RoleRef {
            api_group: "rbac.authorization.k8s.io".into(),
            kind: "Role".into(),
            name: name.clone(),
        },
        subjects: Some(vec![Subject {
            kind: "ServiceAccount".into(),
            name,
            namespace: Some(namespace),
            api_group: None,
        }]),
    };
    // A ServiceAccount that the user made, for workload identity say, is used as it is.
    apply(task, ServiceAccount { metadata: metadata.clone(), ..Default::default() }, context).await?.ok();
    Ok(match apply(task, Role { metadata, rules: Some(rules) }, context).await? {
        Ok(()) => apply(task, binding, context).await?,
        refused => refused,
    })
}

/// Never takes over an object that someone else made.
async fn apply<K: Namespaced + serde::Serialize>(
    task: &ReplicationTask,
    object: K,
    context: &Context,
) -> kube::Result<Result<(), Problem>> {
    let (api, name) = (context.api::<K>(task), object.name_any());
    let is_foreign =
        |found: &K| found.labels().get(pods::MANAGED_BY_LABEL).is_none_or(|manager| manager != MANAGER);
    if api.get_opt(&name).await?.as_ref().is_some_and(is_foreign) {
        let message = format!("the {} {name} exists, and is not this task's", K::kind(&()));
        return Ok(Err(Problem::new("name-taken", message, "remove it, or give the task another name")));
    }
    match api.patch(&name, &PatchParams::apply(MANAGER).force(), &Patch::Apply(object)).await {
        Ok(_) => Ok(Ok(())),
        Err(error) => match refusal(&error) {
            Some(cause) => {
                Ok(Err(Problem::new("access-refused", cause, "give the operator the rights in its chart")))
            }
            None => Err(error),
        },
    }
}
