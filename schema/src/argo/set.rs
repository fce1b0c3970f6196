//! The status of an ApplicationSet, and the strings that generating Applications uses.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::{foreign::lenient, json::RawJson};

/// On an Application: the set beside it that towline generated it from, and so may change it for.
pub const GENERATED_BY: &str = "towline.dev/generated-by";
/// On a set: asks for its inputs to be read again. It is removed once done.
pub const REFRESH: &str = "argocd.argoproj.io/application-set-refresh";
/// The annotations that others put on a generated Application, which an update keeps.
pub const KEPT_ANNOTATIONS: [&str; 3] =
    [super::REFRESH, "argocd.argoproj.io/hydrate", "notified.notifications.argoproj.io"];
/// The same for finalizers, by how they begin.
pub const KEPT_FINALIZERS: [&str; 2] =
    ["pre-delete-finalizer.argocd.argoproj.io", "post-delete-finalizer.argocd.argoproj.io"];

/// The type of the condition that says whether anything is wrong.
pub const ERROR_OCCURRED: &str = "ErrorOccurred";
/// The type of the condition that says whether generators and template gave a result.
pub const PARAMETERS_GENERATED: &str = "ParametersGenerated";
/// The type of the condition that says whether the Applications match that result.
pub const RESOURCES_UP_TO_DATE: &str = "ResourcesUpToDate";

/// The reasons of those conditions.
pub mod reason {
    /// Nothing is left to do.
    pub const UP_TO_DATE: &str = "ApplicationSetUpToDate";
    /// Something is still to come.
    pub const MODIFIED: &str = "ApplicationSetModified";
    /// Every generator gave its rows.
    pub const PARAMETERS_GENERATED: &str = "ParametersGenerated";
    /// See the condition of that name.
    pub const ERROR_OCCURRED: &str = "ErrorOccurred";
    /// A generator failed.
    pub const GENERATION: &str = "ApplicationGenerationFromParamsError";
    /// The template failed.
    pub const RENDERING: &str = "RenderTemplateParamsError";
    /// The set, or an Application that it gives, is not acceptable.
    pub const VALIDATION: &str = "ApplicationValidationError";
    /// An Application could not be created.
    pub const CREATE: &str = "CreateApplicationError";
    /// An Application could not be updated.
    pub const UPDATE: &str = "UpdateApplicationError";
    /// An Application could not be deleted.
    pub const DELETE: &str = "DeleteApplicationError";
}

/// How generating went.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
#[non_exhaustive]
pub struct Status {
    /// The outcome of the last pass.
    #[serde(deserialize_with = "lenient")]
    pub conditions: Vec<Condition>,
    /// The spec that this is about. Argo CD's own CRD drops the field.
    #[serde(deserialize_with = "lenient")]
    pub observed_generation: Option<i64>,
    /// The sync status and health of each of its Applications, by name.
    pub resources: Option<RawJson>,
    /// How many Applications it has, which may be more than are listed.
    #[serde(deserialize_with = "lenient")]
    pub resources_count: Option<usize>,
    /// In a set that is rolled out in steps, a list of
    /// [`ApplicationProgress`](crate::rollout::ApplicationProgress), by name.
    pub application_status: Option<RawJson>,
}

/// One finding about a set.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Condition {
    /// What it is about.
    #[serde(rename = "type")]
    pub type_: String,
    /// `True`, `False` or `Unknown`.
    pub status: String,
    /// Why, as one word.
    pub reason: String,
    /// The cause and the way out.
    pub message: String,
    /// When the status last changed, in RFC 3339.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_transition_time: Option<String>,
}

impl Condition {
    /// One that has begun to hold, or ceased to, `now`.
    pub fn new(type_: &str, holds: bool, reason: &str, message: String, now: Timestamp) -> Self {
        Self {
            type_: type_.into(),
            status: if holds { "True" } else { "False" }.into(),
            reason: reason.into(),
            message,
            last_transition_time: Some(format!("{now:.0}")),
        }
    }
}

impl super::ApplicationSet {
    /// What is wrong with it, according to whichever controller generates it.
    pub fn error(&self) -> Option<&str> {
        let mut conditions = self.status.conditions.iter();
        let error = conditions
            .find(|condition| condition.type_ == ERROR_OCCURRED && condition.status == "True");
        error.map(|condition| condition.message.as_str())
    }

    /// Whether its status is known to be about an older spec.
    pub fn is_status_stale(&self) -> bool {
        self.status.observed_generation.is_some_and(|seen| Some(seen) != self.metadata.generation)
    }
}
