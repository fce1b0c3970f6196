//! Whether an object works, judged by its status.
//!
//! The first of these that is meant for the object's kind decides: a script in `argocd-cm`, a
//! script on disk, a check of our own, and the general rule.

mod argo;
mod general;
mod kubernetes;
mod lua;
mod object;
mod operators;
mod reporting;
#[cfg(test)]
mod tests;

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::ConfigMap;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use towline_apply::secret::is_secret;
use towline_schema::details::clip;

use self::object::Object;
use crate::{
    json::text,
    resource::ResourceId,
    spec::{ArgoCdConfig, HealthScript, HealthScripts},
};

/// How soon a script that ran out of time runs again, since the machine may just have been busy.
const SCRIPT_RETRY: SignedDuration = SignedDuration::from_secs(30);

/// From best to worst.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum HealthStatus {
    Healthy,
    Suspended,
    Progressing,
    Missing,
    Degraded,
    #[default]
    #[serde(other)]
    Unknown,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Health {
    pub(crate) status: HealthStatus,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub(crate) message: String,
}

impl HealthStatus {
    pub(crate) fn because(self, message: impl AsRef<str>) -> Health {
        Health { status: self, message: clip(message.as_ref()) }
    }
}

/// What can be said of one version of an object.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Verdict {
    /// It has no notion of health, like a ConfigMap, or has not reported yet.
    NoHealth,
    /// It is a custom resource with a status that no rule understands.
    Unjudged,
    Judged(Health),
    /// It is to be judged again at this time, even if it has not changed.
    Until(Health, Timestamp),
    /// Only a person or a schedule would change it, so no sync waits for it.
    Unawaited(Health),
}

impl Verdict {
    /// By our own rules, which take no time.
    pub(crate) fn built_in(id: &ResourceId, object: &Value) -> Self {
        if is_deleting(object) {
            return Self::Judged(being_deleted());
        }
        let object = Object::new(object);
        kubernetes::judge(id, object)
            .or_else(|| argo::judge(id, object))
            .or_else(|| operators::judge(id, object))
            .unwrap_or_else(|| general::judge(id, object))
    }

    /// This blocks until the script ends, or meets one of its limits.
    pub(crate) fn by_script(script: &HealthScript, object: &Value) -> Self {
        if is_deleting(object) {
            return Self::Judged(being_deleted());
        }
        Self::of_answer(script, lua::run(script, object), is_secret(object))
    }

    fn of_answer(
        script: &HealthScript,
        answer: Result<Option<Health>, lua::Failure>,
        is_secret: bool,
    ) -> Self {
        // A script can respell a Secret's data in any way, so none of its words are passed on.
        match answer {
            Ok(None) => Self::NoHealth,
            Ok(Some(health)) if is_secret => Self::Judged(health.status.because("")),
            Ok(Some(health)) => Self::Judged(health),
            Err(lua::Failure { why, is_out_of_time }) => {
                let why = if is_secret { "its error could quote the Secret" } else { &why };
                let health =
                    HealthStatus::Unknown.because(format!("{} failed: {why}", script.origin));
                if is_out_of_time {
                    Self::Until(health, Timestamp::now() + SCRIPT_RETRY)
                } else {
                    Self::Judged(health)
                }
            }
        }
    }

    /// How much longer it holds for an object that does not change, unless that is for good.
    pub(crate) fn time_left(&self) -> Option<Duration> {
        let Self::Until(_, end) = self else { return None };
        Some(end.duration_since(Timestamp::now()).try_into().unwrap_or_default())
    }

    pub(crate) fn health(&self) -> Option<&Health> {
        match self {
            Self::Judged(health) | Self::Until(health, _) | Self::Unawaited(health) => Some(health),
            Self::NoHealth | Self::Unjudged => None,
        }
    }

    /// The health that a sync goes by.
    pub(crate) fn awaited(self) -> Option<Health> {
        if let Self::Judged(health) | Self::Until(health, _) = self { Some(health) } else { None }
    }
}

fn is_deleting(object: &Value) -> bool {
    !object["metadata"]["deletionTimestamp"].is_null()
}

fn being_deleted() -> Health {
    HealthStatus::Progressing.because("it is being deleted")
}

pub(crate) fn script_for<'s>(
    id: &ResourceId,
    argocd_cm: &'s ArgoCdConfig,
    on_disk: &'s HealthScripts,
) -> Option<&'s HealthScript> {
    argocd_cm.health_scripts().find(id).or_else(|| on_disk.find(id))
}

/// The health of a saved object, as an agent would report it.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct HealthReport {
    /// One of Argo CD's words, such as `Degraded`, unless the object has no health.
    pub status: Option<String>,
    /// Why that is so. It may be empty.
    pub message: String,
}

impl HealthReport {
    /// Judges an object, which blocks while a script runs. It fails with the first setting of
    /// `argocd_cm` that cannot be read.
    pub fn of(
        object: &Value,
        argocd_cm: &ConfigMap,
        on_disk: &HealthScripts,
    ) -> Result<Self, String> {
        let argocd_cm = ArgoCdConfig::read(argocd_cm, &ArgoCdConfig::default());
        if let Some(fault) = argocd_cm.first_unreadable() {
            return Err(fault.to_string());
        }
        let group = text(&object["apiVersion"]).rsplit_once('/').unwrap_or_default().0.into();
        let id = ResourceId { group, kind: text(&object["kind"]).into(), ..ResourceId::default() };
        let verdict = match script_for(&id, &argocd_cm, on_disk) {
            Some(script) => Verdict::by_script(script, object),
            None => Verdict::built_in(&id, object),
        };
        let (status, message) = match verdict {
            Verdict::Judged(health) | Verdict::Until(health, _) | Verdict::Unawaited(health) => {
                (Some(format!("{:?}", health.status)), health.message)
            }
            Verdict::Unjudged => (None, "no rule understands its status".into()),
            Verdict::NoHealth => (None, String::new()),
        };
        Ok(Self { status, message })
    }
}
