//! A work's settings for single objects.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{ResourceIdentifier, wire};
use crate::json::tight;

/// How the objects that an identifier selects are updated and reported on.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ManifestConfig {
    /// The objects. In namespace and name, `*` matches any run of characters.
    pub resource_identifier: ResourceIdentifier,
    /// The values to report to the hub.
    #[serde(default, skip_serializing_if = "Vec::is_empty", deserialize_with = "tight")]
    pub feedback_rules: Vec<FeedbackRule>,
    /// How the object is written.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub update_strategy: Option<UpdateStrategy>,
    /// The conditions to derive from the object.
    #[serde(default, skip_serializing_if = "Vec::is_empty", deserialize_with = "tight")]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["condition"]))]
    pub condition_rules: Vec<ConditionRule>,
    /// How OCM's agent reads feedback. towline's agent always watches.
    #[serde(default)]
    pub feedback_scrape_type: FeedbackScrapeType,
}

/// How OCM's agent reads feedback.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub enum FeedbackScrapeType {
    /// On a timer.
    #[default]
    Poll,
    /// On the object's events too.
    Watch,
    /// A value that this version does not know.
    #[serde(other)]
    #[schemars(skip)]
    Unknown,
}

/// Selects values of an object to report.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct FeedbackRule {
    /// Where the paths come from.
    #[serde(rename = "type")]
    pub type_: FeedbackType,
    /// The paths, for `JSONPaths`.
    #[serde(default, skip_serializing_if = "Vec::is_empty", deserialize_with = "tight")]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["name"]))]
    pub json_paths: Vec<FeedbackPath>,
}

/// Where a feedback rule's paths come from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub enum FeedbackType {
    /// Built in, for Deployments, DaemonSets, Jobs and Pods.
    WellKnownStatus,
    /// The rule's own.
    #[serde(rename = "JSONPaths")]
    JsonPaths,
    /// A value that this version does not know.
    #[serde(other)]
    #[schemars(skip)]
    Unknown,
}

/// One value to report.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct FeedbackPath {
    /// The name under which it is reported.
    pub name: String,
    /// The API version that the path was written for; empty for any.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub version: String,
    /// A path in kubectl's JSONPath, without braces.
    pub path: String,
}

/// How an object is written.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct UpdateStrategy {
    /// The strategy.
    #[serde(default, rename = "type")]
    pub type_: StrategyType,
    /// Options for `ServerSideApply`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub server_side_apply: Option<ServerSideApply>,
}

impl From<StrategyType> for UpdateStrategy {
    fn from(type_: StrategyType) -> Self {
        Self { type_, server_side_apply: None }
    }
}

/// The ways to write an object.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub enum StrategyType {
    /// Replace it, merging labels and annotations.
    #[default]
    Update,
    /// Create it if it is absent, and leave its content alone after that.
    CreateOnly,
    /// Own only the fields in the manifest.
    ServerSideApply,
    /// Only report on it.
    ReadOnly,
    /// A value that this version does not know.
    #[serde(other)]
    #[schemars(skip)]
    Unknown,
}

/// Options for server-side apply.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ServerSideApply {
    /// Whether fields are taken from other managers.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub force: bool,
    /// The field manager; it must start with `work-agent`.
    #[serde(default = "default_field_manager")]
    #[schemars(regex(pattern = "^work-agent"))]
    pub field_manager: String,
    /// Fields that the spoke may change.
    #[serde(default, skip_serializing_if = "Vec::is_empty", deserialize_with = "tight")]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["condition"]))]
    pub ignore_fields: Vec<IgnoreFields>,
}

impl Default for ServerSideApply {
    fn default() -> Self {
        Self { force: false, field_manager: default_field_manager(), ignore_fields: Vec::new() }
    }
}

fn default_field_manager() -> String {
    wire::FIELD_MANAGER.to_owned()
}

/// Fields that the spoke may change, in any of three syntaxes.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct IgnoreFields {
    /// When the hub's value is still written.
    #[serde(default)]
    pub condition: IgnoreCondition,
    /// Paths in kubectl's JSONPath.
    #[serde(default, skip_serializing_if = "Vec::is_empty", deserialize_with = "tight")]
    pub json_paths: Vec<String>,
    /// RFC 6901 pointers.
    #[serde(default, skip_serializing_if = "Vec::is_empty", deserialize_with = "tight")]
    pub json_pointers: Vec<String>,
    /// jq path expressions.
    #[serde(default, skip_serializing_if = "Vec::is_empty", deserialize_with = "tight")]
    pub jq_path_expressions: Vec<String>,
}

/// When an ignored field is still written.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub enum IgnoreCondition {
    /// Only when the object is created.
    #[default]
    OnSpokePresent,
    /// When the object is created, and when the hub changes the field.
    OnSpokeChange,
    /// A value that this version does not know.
    #[serde(other)]
    #[schemars(skip)]
    Unknown,
}

/// Derives a condition from an object.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ConditionRule {
    /// The condition's type.
    pub condition: String,
    /// How it is evaluated.
    #[serde(rename = "type")]
    pub type_: ConditionRuleType,
    /// CEL over `object`; the condition is True if all are.
    #[serde(default, skip_serializing_if = "Vec::is_empty", deserialize_with = "tight")]
    pub cel_expressions: Vec<String>,
    /// The condition's message.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub message: String,
    /// CEL over `object` and `result` that gives the message; it outranks `message`.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub message_expression: String,
}

/// How a condition rule is evaluated.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub enum ConditionRuleType {
    /// Built in: `Complete`, for Jobs and Pods.
    WellKnownConditions,
    /// By the rule's expressions.
    #[serde(rename = "CEL")]
    Cel,
    /// A value that this version does not know.
    #[serde(other)]
    #[schemars(skip)]
    Unknown,
}
