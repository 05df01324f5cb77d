//! Builds a pod that is valid under the Pod Security Standard `restricted`. It reads no API.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::{
    api::core::v1::*,
    apimachinery::pkg::{api::resource::Quantity, util::intstr::IntOrString},
};
use kube::{Resource, ResourceExt, core::ObjectMeta};
use tailrace_crds::{
    ASSIGNMENT_VARIABLE, Assignment, EndpointSpec, METRICS_PORT, POD_NAME_VARIABLE, PodSettings, SECRETS_DIR,
    SecretKeyRef, VOLUMES_DIR,
};

use super::{COMPONENT_LABEL, MANAGED_BY_LABEL, digest, shorten};
use crate::{Settings, context::MANAGER};

/// The image's user and group.
const USER: i64 = 65532;
/// For a pod that tests or releases.
const JOB_SECONDS_MAX: i64 = 120;
const DIGEST_ANNOTATION: &str = "tailrace.dev/digest";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Worker,
    Release,
    Probe,
}

impl Role {
    pub fn name(self) -> &'static str {
        match self {
            Self::Worker => "worker",
            Self::Release => "release",
            Self::Probe => "probe",
        }
    }
}

pub struct Blueprint<'a> {
    pub assignment: Assignment,
    pub settings: Option<&'a PodSettings>,
    /// Beside those of the Endpoints.
    pub secrets: Vec<SecretKeyRef>,
    /// Only a worker talks to the API server.
    pub service_account: Option<String>,
}

/// Differs between two pods exactly if one must replace the other.
pub fn digest_of(pod: &Pod) -> Option<&String> {
    pod.annotations().get(DIGEST_ANNOTATION)
}

impl Blueprint<'_> {
    /// The pod, still without a name.
    pub fn build<K: Resource<DynamicType = ()>>(&self, owner: &K, operator: &Settings) -> Pod {
        let settings = self.settings.cloned().unwrap_or_default();
        let (role, endpoints) = match &self.assignment {
            Assignment::Replicate(task) => (Role::Worker, vec![(&task.source, false), (&task.target, true)]),
            Assignment::Release(task) => (Role::Release, vec![(&task.source, false), (&task.target, true)]),
            Assignment::Probe(endpoint) => (Role::Probe, vec![(&**endpoint, false)]),
        };
        let (volumes, mounts) = mounts(&endpoints, &self.secrets).into_iter().unzip();
        let spec = PodSpec {
            containers: vec![Container {
                volume_mounts: Some(mounts),
                resources: Some(settings.resources.unwrap_or_else(default_resources)),
                ..self.container(role, operator)
            }],
            volumes: Some(volumes),
            // A crashed worker recovers while the operator is away.
            restart_policy: Some(if role == Role::Worker { "OnFailure" } else { "Never" }.into()),
            active_deadline_seconds: (role != Role::Worker).then_some(JOB_SECONDS_MAX),
            automount_service_account_token: Some(role == Role::Worker),
            service_account_name: self.service_account.clone(),
            enable_service_links: Some(false),
            security_context: Some(pod_security()),
            node_selector: settings.node_selector,
            affinity: settings.affinity,
            tolerations: settings.tolerations,
            priority_class_name: settings.priority_class_name,
            image_pull_secrets: settings.image_pull_secrets,
            ..PodSpec::default()
        };
        let (mut labels, mut annotations) = (settings.labels, settings.annotations);
        let owner_label = if role == Role::Probe { "tailrace.dev/endpoint" } else { "tailrace.dev/task" };
        let ours = [
            ("app.kubernetes.io/name", "tailrace"),
            (COMPONENT_LABEL, role.name()),
            (MANAGED_BY_LABEL, MANAGER),
            (owner_label, shorten(owner.meta().name.as_deref().unwrap_or_default(), 63)),
        ];
        labels.extend(ours.map(|(key, value)| (key.into(), value.into())));
        annotations.entry("cluster-autoscaler.kubernetes.io/safe-to-evict".into()).or_insert("true".into());
        annotations.insert(DIGEST_ANNOTATION.into(), digest(&(&spec, &labels, &annotations)));
        let metadata = ObjectMeta {
            namespace: owner.namespace(),
            labels: Some(labels),
            annotations: Some(annotations),
            owner_references: owner.controller_owner_ref(&()).map(|owner| vec![owner]),
            ..ObjectMeta::default()
        };
        Pod { metadata, spec: Some(spec), status: None }
    }

    fn container(&self, role: Role, operator: &Settings) -> Container {
        // The kubelet would expand `$(NAME)` in a user's text.
        let assignment = serde_json::to_string(&self.assignment).unwrap_or_default().replace('$', "$$");
        let own_name = ObjectFieldSelector { field_path: "metadata.name".into(), api_version: None };
        let health = HTTPGetAction {
            path: Some("/healthz".into()),
            port: IntOrString::String("metrics".into()),
            ..Default::default()
        };
        let port = ContainerPort {
            name: Some("metrics".into()),
            container_port: METRICS_PORT.into(),
            ..Default::default()
        };
        let liveness = Probe {
            http_get: Some(health),
            timeout_seconds: Some(5),
            failure_threshold: Some(6),
            ..Default::default()
        };
        Container {
            name: "tailrace".into(),
            image: Some(operator.image.clone()),
            image_pull_policy: Some(operator.image_pull_policy.clone()),
            command: Some(vec!["/usr/local/bin/tailrace".into(), "pod".into()]),
            env: Some(vec![
                EnvVar { name: ASSIGNMENT_VARIABLE.into(), value: Some(assignment), value_from: None },
                EnvVar {
                    name: POD_NAME_VARIABLE.into(),
                    value: None,
                    value_from: Some(EnvVarSource { field_ref: Some(own_name), ..Default::default() }),
                },
            ]),
            ports: (role == Role::Worker).then(|| vec![port]),
            liveness_probe: (role == Role::Worker).then_some(liveness),
            security_context: Some(SecurityContext {
                allow_privilege_escalation: Some(false),
                read_only_root_filesystem: Some(true),
                capabilities: Some(Capabilities { drop: Some(vec!["ALL".into()]), add: None }),
                ..Default::default()
            }),
            ..Container::default()
        }
    }
}

fn pod_security() -> PodSecurityContext {
    PodSecurityContext {
        run_as_non_root: Some(true),
        run_as_user: Some(USER),
        run_as_group: Some(USER),
        fs_group: Some(USER),
        fs_group_change_policy: Some("OnRootMismatch".into()),
        seccomp_profile: Some(SeccompProfile { type_: "RuntimeDefault".into(), localhost_profile: None }),
        ..Default::default()
    }
}

fn default_resources() -> ResourceRequirements {
    let requests =
        [("cpu", "100m"), ("memory", "128Mi")].map(|(name, amount)| (name.into(), Quantity(amount.into())));
    ResourceRequirements { requests: Some(requests.into()), ..Default::default() }
}

/// Scratch space, the named keys of each Secret, and each claim. The flag says that an Endpoint is written.
fn mounts(endpoints: &[(&EndpointSpec, bool)], others: &[SecretKeyRef]) -> Vec<(Volume, VolumeMount)> {
    let (mut secrets, mut claims) = (BTreeMap::<_, BTreeSet<_>>::new(), BTreeMap::<_, bool>::new());
    let mut references = others.to_vec();
    for (system, is_written) in
        endpoints.iter().filter_map(|(spec, is_written)| Some((spec.system()?, is_written)))
    {
        references.extend(system.secret_refs());
        if let Some(volume) = system.location().and_then(|location| location.volume.as_ref()) {
            *claims.entry(volume.claim_name.clone()).or_default() |= is_written;
        }
    }
    for reference in references {
        secrets.entry(reference.name).or_default().insert(reference.key);
    }
    let scratch =
        ("/tmp".to_owned(), true, Volume { empty_dir: Some(Default::default()), ..Default::default() });
    let secrets = secrets.into_iter().map(|(name, keys)| {
        let items = keys.into_iter().map(|key| KeyToPath { path: key.clone(), key, mode: None }).collect();
        let path = format!("{SECRETS_DIR}/{name}");
        // Optional, so that the pod starts and can say what is missing.
        let secret = SecretVolumeSource {
            secret_name: Some(name),
            items: Some(items),
            optional: Some(true),
            default_mode: Some(0o440),
        };
        (path, false, Volume { secret: Some(secret), ..Default::default() })
    });
    let claims = claims.into_iter().map(|(claim_name, is_written)| {
        let path = format!("{VOLUMES_DIR}/{claim_name}");
        let claim = PersistentVolumeClaimVolumeSource { claim_name, read_only: Some(!is_written) };
        (path, is_written, Volume { persistent_volume_claim: Some(claim), ..Default::default() })
    });
    let pair = |(index, (mount_path, is_written, volume)): (usize, (String, bool, Volume))| {
        let name = format!("volume-{index}");
        (
            Volume { name: name.clone(), ..volume },
            VolumeMount { name, mount_path, read_only: Some(!is_written), ..Default::default() },
        )
    };
    [scratch].into_iter().chain(secrets).chain(claims).enumerate().map(pair).collect()
}
