//! The conditions Ready, Reconciling and Stalled, as Flux, Argo CD and `kubectl wait` expect them.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use kube::runtime::events::EventType;
use tailrace_crds::Problem;

use crate::context::{Context, Namespaced};

/// Which condition is true.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Health {
    Ready,
    Reconciling,
    Stalled,
    /// None is.
    AtRest,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Standing {
    pub health: Health,
    pub reason: String,
    pub message: String,
}

impl Standing {
    pub fn new(health: Health, reason: &str, message: impl Into<String>) -> Self {
        Self { health, reason: reason.into(), message: message.into() }
    }

    /// The code `missing-secret` becomes the reason `MissingSecret`.
    pub fn of(health: Health, problem: &Problem) -> Self {
        let words = problem
            .code
            .split(|character: char| !character.is_ascii_alphanumeric())
            .filter(|word| !word.is_empty());
        let reason: String = words.map(|word| word[..1].to_uppercase() + &word[1..]).collect();
        Self::new(health, &reason, format!("{}. Remedy: {}", problem.message, problem.remedy))
    }

    /// A condition whose status stays keeps its time, so that an unchanged reconcile writes nothing.
    pub fn conditions(&self, old: &[Condition], generation: Option<i64>) -> Vec<Condition> {
        let condition = |health: Health| {
            let (type_, is_true) = (format!("{health:?}"), health == self.health);
            let status = if is_true { "True" } else { "False" }.to_owned();
            let unchanged = old.iter().find(|old| old.type_ == type_ && old.status == status);
            Condition {
                last_transition_time: unchanged
                    .map_or_else(|| Time(jiff::Timestamp::now()), |old| old.last_transition_time.clone()),
                message: if is_true || health == Health::Ready {
                    self.message.clone()
                } else {
                    String::new()
                },
                reason: self.reason.clone(),
                observed_generation: generation,
                status,
                type_,
            }
        };
        [Health::Ready, Health::Reconciling, Health::Stalled].map(condition).into()
    }

    /// Publishes an event if the reason is new.
    pub async fn announce<K: Namespaced>(&self, context: &Context, object: &K, old: &[Condition]) {
        if old.first().is_none_or(|old| old.reason != self.reason) {
            let type_ = if self.health == Health::Stalled { EventType::Warning } else { EventType::Normal };
            context.publish(object, type_, &self.reason, &self.message).await;
        }
    }
}

pub fn true_condition(conditions: &[Condition], health: Health) -> Option<&Condition> {
    conditions.iter().find(|condition| condition.type_ == format!("{health:?}") && condition.status == "True")
}
