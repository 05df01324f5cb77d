//! What every reconcile shares: the client, the settings, and the ways to report.

use std::fmt::Debug;

use k8s_openapi::NamespaceResourceScope;
use kube::{
    Api, Client, Resource, ResourceExt,
    api::{Patch, PatchParams},
    runtime::events::{Event, EventType, Recorder},
};
use prometheus::{HistogramVec, IntCounterVec, register_histogram_vec, register_int_counter_vec};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::json;

use crate::Settings;

pub const MANAGER: &str = "tailrace-operator";
/// The API server refuses a longer note on an event.
const NOTE_BYTES_MAX: usize = 1024;

pub trait Namespaced:
    Resource<DynamicType = (), Scope = NamespaceResourceScope>
    + Clone
    + Debug
    + DeserializeOwned
    + Send
    + Sync
    + 'static
{
}

impl<K> Namespaced for K where
    K: Resource<DynamicType = (), Scope = NamespaceResourceScope>
        + Clone
        + Debug
        + DeserializeOwned
        + Send
        + Sync
        + 'static
{
}

pub struct Context {
    pub client: Client,
    pub settings: Settings,
    pub reconciles: IntCounterVec,
    pub reconcile_seconds: HistogramVec,
    recorder: Recorder,
}

impl Context {
    pub fn new(client: Client, settings: Settings) -> prometheus::Result<Self> {
        Ok(Self {
            recorder: Recorder::new(client.clone(), MANAGER.into()),
            client,
            settings,
            reconciles: register_int_counter_vec!(
                "tailrace_reconciles_total",
                "Reconciles.",
                &["kind", "result"]
            )?,
            reconcile_seconds: register_histogram_vec!(
                "tailrace_reconcile_duration_seconds",
                "Time of a reconcile.",
                &["kind"]
            )?,
        })
    }

    /// The API for objects in the same namespace as `neighbour`.
    pub fn api<K: Namespaced>(&self, neighbour: &impl Resource) -> Api<K> {
        Api::namespaced(self.client.clone(), neighbour.meta().namespace.as_deref().unwrap_or_default())
    }

    /// With `is_exact`, it fails if the object has changed since it was read.
    pub async fn write_status<K: Namespaced>(
        &self,
        object: &K,
        status: &impl Serialize,
        is_exact: bool,
    ) -> kube::Result<()> {
        let mut patch = json!({"apiVersion": K::api_version(&()), "kind": K::kind(&()), "status": status});
        if is_exact {
            patch["metadata"] = json!({"resourceVersion": object.resource_version()});
        }
        let parameters = PatchParams::apply(MANAGER).force();
        self.api::<K>(object)
            .patch_status(&object.name_any(), &parameters, &Patch::Apply(patch))
            .await
            .map(drop)
    }

    /// Logs it too, since a terminating namespace takes no events.
    pub async fn publish<K: Namespaced>(&self, object: &K, type_: EventType, reason: &str, note: &str) {
        let (kind, namespace, name) = (K::kind(&()), object.namespace(), object.name_any());
        match type_ {
            EventType::Normal => tracing::info!(%kind, namespace, name, reason, "{note}"),
            EventType::Warning => tracing::warn!(%kind, namespace, name, reason, "{note}"),
        }
        let note = Some(note[..note.floor_char_boundary(NOTE_BYTES_MAX)].to_owned());
        // The recorder merges events that agree in all but the note, so the action tells them apart.
        let action = format!("Reconcile-{}", crate::pods::digest(&note));
        let event = Event { type_, reason: reason.into(), note, action, secondary: None };
        if let Err(error) = self.recorder.publish(&event, &object.object_ref(&())).await {
            tracing::debug!(%error, "could not publish an event");
        }
    }
}

pub fn has_code(error: &kube::Error, code: u16) -> bool {
    matches!(error, kube::Error::Api(status) if status.code == code)
}

/// The API server's own words, if it refused an object for a reason that trying again will not mend.
pub fn refusal(error: &kube::Error) -> Option<&str> {
    match error {
        kube::Error::Api(status) if matches!(status.code, 400 | 403 | 422) => Some(&status.message),
        _ => None,
    }
}

pub fn age(time: &k8s_openapi::apimachinery::pkg::apis::meta::v1::Time) -> std::time::Duration {
    jiff::Timestamp::now().duration_since(time.0).try_into().unwrap_or_default()
}
