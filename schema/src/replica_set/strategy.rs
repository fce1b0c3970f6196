//! OCM's rollout strategies, as a replica set's author writes them.

use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// How a change reaches the clusters of one placement.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct RolloutStrategy {
    /// Which of the other fields counts.
    #[serde(default, rename = "type")]
    pub type_: RolloutType,
    /// The settings of `All`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub all: Option<RolloutConfig>,
    /// The settings of `Progressive`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub progressive: Option<Progressive>,
    /// The settings of `ProgressivePerGroup`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub progressive_per_group: Option<PerGroup>,
}

/// The order in which clusters get a change.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum RolloutType {
    /// All at once.
    #[default]
    All,
    /// A few at a time.
    Progressive,
    /// One decision group at a time.
    ProgressivePerGroup,
}

/// What every strategy can set.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct RolloutConfig {
    /// How long a cluster must stay Ready before the next gets the change, such as `10m`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub min_success_time: Option<String>,
    /// How long it may take to become Ready, or `None`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub progress_deadline: Option<String>,
    /// The failures that are tolerated, as a number or a percentage.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_failures: Option<IntOrString>,
}

/// The settings of a strategy that knows of groups.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct PerGroup {
    /// What every strategy can set.
    #[serde(flatten)]
    pub config: RolloutConfig,
    /// The groups that go first, and tolerate no failure.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub mandatory_decision_groups: Vec<GroupRef>,
}

/// The settings of a strategy that takes a few clusters at a time.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Progressive {
    /// What it shares with `ProgressivePerGroup`.
    #[serde(flatten)]
    pub groups: PerGroup,
    /// How many clusters, as a number or a percentage. Without it, all go at once.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_concurrency: Option<IntOrString>,
}

/// Names decision groups.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[non_exhaustive]
pub struct GroupRef {
    /// Every group of this name.
    pub group_name: String,
    /// The group of this number, if no name is given.
    pub group_index: u32,
}
