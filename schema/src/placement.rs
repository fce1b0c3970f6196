//! Sets of clusters, and the placements that choose among them.

mod groups;
mod sets;

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube::core::ObjectMeta;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use self::groups::DecisionStrategy;
pub use self::{
    groups::{GroupSize, GroupStrategy, NamedGroup},
    sets::{ManagedClusterSet, ManagedClusterSetBinding},
};
use crate::foreign::{Shape, foreign_kind, lenient, strict};

/// The set that holds every cluster.
pub const GLOBAL_SET: &str = "global";
/// The most clusters that one PlacementDecision lists.
pub const PAGE_SIZE: usize = 100;
/// On a decision that towline wrote: the sets that it was chosen from, joined by commas.
pub const SETS_ANNOTATION: &str = "towline.dev/cluster-sets";

/// Labels on clusters and decisions.
pub mod label {
    /// On a cluster: the set that it belongs to, for sets that have no selector of their own.
    pub const CLUSTER_SET: &str = "cluster.open-cluster-management.io/clusterset";
    /// On a decision: its placement.
    pub const PLACEMENT: &str = "cluster.open-cluster-management.io/placement";
    /// On a decision: the number of its group.
    pub const GROUP_INDEX: &str = "cluster.open-cluster-management.io/decision-group-index";
    /// On a decision: the name of its group.
    pub const GROUP_NAME: &str = "cluster.open-cluster-management.io/decision-group-name";
}

/// The types of conditions.
pub mod condition {
    /// A placement has all the clusters that it asks for.
    pub const SATISFIED: &str = "PlacementSatisfied";
    /// A placement cannot be understood.
    pub const MISCONFIGURED: &str = "PlacementMisconfigured";
    /// A set has no members.
    pub const SET_EMPTY: &str = "ClusterSetEmpty";
    /// A binding's set exists.
    pub const BOUND: &str = "Bound";
}

/// A rule for choosing clusters.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[non_exhaustive]
pub struct Placement {
    /// The standard metadata.
    pub metadata: ObjectMeta,
    /// The rule, or what is wrong with it. An unknown field is wrong: were a misspelled selector
    /// ignored, the whole fleet would be chosen.
    #[serde(default = "no_spec", deserialize_with = "strict")]
    pub spec: Result<PlacementSpec, String>,
    /// The outcome.
    #[serde(default, deserialize_with = "lenient")]
    pub status: PlacementStatus,
}

fn no_spec<T>() -> Result<T, String> {
    Err("it is missing".into())
}

foreign_kind!(
    Placement, NamespaceResourceScope,
    "cluster.open-cluster-management.io" / "v1beta1" / "placements",
    short: [],
    Shape {
        fields: &["spec", "status"],
        status_subresource: true,
        columns: &[
            ("Succeeded", r#".status.conditions[?(@.type=="PlacementSatisfied")].status"#),
            ("Reason", r#".status.conditions[?(@.type=="PlacementSatisfied")].reason"#),
            ("SelectedClusters", ".status.numberOfSelectedClusters"),
        ],
    }
);

/// What a placement asks for.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
#[non_exhaustive]
pub struct PlacementSpec {
    /// The sets to choose from; if empty, all that are bound to its namespace.
    pub cluster_sets: Vec<String>,
    /// How many to choose; if absent, all that match.
    pub number_of_clusters: Option<usize>,
    /// A cluster must match one of these, if there are any.
    pub predicates: Vec<Predicate>,
    /// The taints that do not keep it away.
    pub tolerations: Vec<Toleration>,
    prioritizer_policy: Value,
    spread_policy: Value,
    decision_strategy: DecisionStrategy,
    sort_by: Value,
    score_rate_limit: Value,
}

impl PlacementSpec {
    /// How its clusters are divided into groups.
    pub fn group_strategy(&self) -> &GroupStrategy {
        &self.decision_strategy.group_strategy
    }

    /// The selectors of its predicates and of its groups.
    pub fn selectors(&self) -> impl Iterator<Item = &ClusterSelector> {
        let groups = self.group_strategy().decision_groups.iter();
        (self.predicates.iter().map(|predicate| &predicate.required_cluster_selector))
            .chain(groups.map(|group| &group.group_cluster_selector))
    }

    /// The first field that asks for scoring, spreading or CEL. The values that OCM's
    /// CRD fills in by default ask for none of that.
    pub fn advanced_field(&self) -> Option<&'static str> {
        let has_items = |list: &Value| list.as_array().is_some_and(|items| !items.is_empty());
        let is_not = |value: &Value, default: &str| !value.is_null() && value != default;
        let uses_cel =
            |selector: &ClusterSelector| has_items(&selector.cel_selector["celExpressions"]);
        [
            ("prioritizerPolicy", has_items(&self.prioritizer_policy["configurations"])),
            ("spreadPolicy", has_items(&self.spread_policy["spreadConstraints"])),
            ("sortBy", is_not(&self.sort_by, "ClusterName")),
            ("celSelector", self.selectors().any(uses_cel)),
        ]
        .into_iter()
        .find_map(|(field, is_used)| is_used.then_some(field))
    }
}

/// One way for a cluster to match.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
#[non_exhaustive]
pub struct Predicate {
    /// What must hold.
    pub required_cluster_selector: ClusterSelector,
}

/// Selectors that must all match.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
#[non_exhaustive]
pub struct ClusterSelector {
    /// Over the cluster's labels.
    pub label_selector: Selector,
    /// Over the claims in its status.
    pub claim_selector: Selector,
    cel_selector: Value,
}

/// A Kubernetes label selector that refuses what it does not know.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Selector {
    match_labels: BTreeMap<String, String>,
    match_expressions: Vec<Requirement>,
}

impl Selector {
    /// Whether it matches the keys and values that `value_of` looks up.
    pub fn matches<'a>(&self, value_of: impl Fn(&str) -> Option<&'a str>) -> bool {
        let holds = |Requirement { key, operator, values }: &Requirement| {
            let is_listed =
                value_of(key).is_some_and(|value| values.iter().any(|listed| listed == value));
            match operator {
                Operator::In => is_listed,
                Operator::NotIn => !is_listed,
                Operator::Exists => value_of(key).is_some(),
                Operator::DoesNotExist => value_of(key).is_none(),
            }
        };
        self.match_labels.iter().all(|(key, value)| value_of(key) == Some(value))
            && self.match_expressions.iter().all(holds)
    }

    /// Fails for an expression that Kubernetes would refuse.
    pub fn check(&self) -> Result<(), String> {
        self.match_expressions.iter().try_for_each(|Requirement { key, operator, values }| {
            match (operator, values.is_empty()) {
                (Operator::In | Operator::NotIn, true) => {
                    Err(format!("the expression `{key} {operator:?}` needs values"))
                }
                (Operator::Exists | Operator::DoesNotExist, false) => {
                    Err(format!("the expression `{key} {operator:?}` takes no values"))
                }
                _ => Ok(()),
            }
        })
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(deny_unknown_fields)]
struct Requirement {
    key: String,
    operator: Operator,
    #[serde(default)]
    values: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
enum Operator {
    In,
    NotIn,
    Exists,
    DoesNotExist,
}

/// Lets a placement use clusters in spite of a taint.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
#[non_exhaustive]
pub struct Toleration {
    /// The taint's key; empty for any.
    pub key: String,
    /// Whether the value matters.
    pub operator: TolerationOperator,
    /// The taint's value.
    pub value: String,
    /// The taint's effect; absent for any.
    pub effect: Option<Effect>,
    /// For how long after the taint was added; absent for ever.
    pub toleration_seconds: Option<i64>,
}

/// How a toleration compares values.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[non_exhaustive]
pub enum TolerationOperator {
    /// They must be the same.
    #[default]
    #[serde(alias = "")]
    Equal,
    /// Any will do.
    Exists,
}

/// What a taint does to placements that do not tolerate it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Effect {
    /// They drop the cluster.
    NoSelect,
    /// They take it last.
    PreferNoSelect,
    /// They keep it if they have it. A taint whose effect is missing or misspelled reads as this.
    #[default]
    NoSelectIfNew,
}

/// What came of a placement.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
#[non_exhaustive]
pub struct PlacementStatus {
    /// How many clusters its decisions list.
    pub number_of_selected_clusters: usize,
    /// Its decisions.
    pub decision_groups: Vec<DecisionGroup>,
    /// Whether it is understood and satisfied.
    pub conditions: Vec<Condition>,
}

/// Decisions that are rolled out together.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
#[non_exhaustive]
pub struct DecisionGroup {
    /// Its number, from 0.
    pub decision_group_index: u32,
    /// Its name, if it has one.
    pub decision_group_name: String,
    /// The names of its PlacementDecisions.
    pub decisions: Vec<String>,
    /// How many clusters they list.
    pub cluster_count: usize,
}

/// A status that holds only conditions.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Conditions {
    /// The conditions.
    pub conditions: Vec<Condition>,
}
