//! `ManifestWorkReplicaSet`: one work for each cluster that some placements choose.

mod replica;
mod strategy;
pub mod wire;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube::CustomResource;
pub use replica::{Replica, arm, disarm, withhold};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
pub use strategy::*;

use crate::{
    meta::{Meta, ObjectKey},
    work::ManifestWorkSpec,
};

/// What kubectl and towline's commands call the kind for short.
pub const SHORT_NAME: &str = "mwrs";

/// What the clusters should hold, and which they are.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "work.open-cluster-management.io",
    version = "v1alpha1",
    kind = "ManifestWorkReplicaSet",
    namespaced,
    shortname = "mwrs",
    status = "ReplicaSetStatus",
    derive = "Default",
    derive = "PartialEq",
    doc = "A ManifestWork for each cluster that some Placements choose.",
    printcolumn = r#"{"name":"Updated","type":"integer","jsonPath":".status.summary.total"}"#,
    printcolumn = r#"{"name":"Applied","type":"string","jsonPath":".status.conditions[?(@.type==\"ManifestworkApplied\")].reason"}"#,
    printcolumn = r#"{"name":"Rollout","type":"string","jsonPath":".status.conditions[?(@.type==\"PlacementRolledOut\")].reason"}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#
)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct ReplicaSetSpec {
    /// The spec of each work.
    #[serde(default)]
    pub manifest_work_template: ManifestWorkSpec,
    /// The Placements, in the set's namespace, in the order in which they get a change.
    #[schemars(length(min = 1))]
    pub placement_refs: Vec<PlacementRef>,
    /// Whether a deleted set stays until its works have gone.
    #[serde(default)]
    pub cascade_deletion_policy: CascadePolicy,
}

/// Whether a deleted set stays until its works have gone.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub enum CascadePolicy {
    /// It goes once each of them is being deleted, or is held.
    #[default]
    Background,
    /// It goes last.
    Foreground,
}

/// A Placement, and how a change reaches its clusters.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct PlacementRef {
    /// The Placement's name.
    #[schemars(length(min = 1))]
    pub name: String,
    /// By default, all get a change at once.
    #[serde(default)]
    pub rollout_strategy: RolloutStrategy,
}

/// How the works stand.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct ReplicaSetStatus {
    /// Whether the placements are found, the works applied and the rollout complete.
    #[serde(default)]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,
    /// All works that have the newest template.
    #[serde(default)]
    pub summary: Summary,
    /// The same for each placement.
    #[serde(default)]
    pub placement_summary: Vec<PlacementSummary>,
}

/// How the works of one placement stand.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PlacementSummary {
    /// The Placement's name.
    #[serde(default)]
    pub name: String,
    /// Its number of groups and its progress, for people.
    #[serde(default)]
    pub available_decision_groups: String,
    /// Its works that have the newest template.
    #[serde(default)]
    pub summary: Summary,
}

/// How many works there are, and how many have each condition.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[non_exhaustive]
pub struct Summary {
    /// All of them.
    pub total: usize,
    /// Those that are `Applied`.
    pub applied: usize,
    /// Those that are `Available`.
    pub available: usize,
    /// Those that are `Progressing`.
    pub progressing: usize,
    /// Those that are `Degraded`.
    pub degraded: usize,
}

impl ManifestWorkReplicaSet {
    /// Its Placements, in order.
    pub fn placements(&self) -> impl Iterator<Item = ObjectKey> {
        let namespace = self.key().namespace;
        self.spec.placement_refs.iter().map(move |it| ObjectKey::new(&namespace, &it.name))
    }

    /// Its condition of this type, which may be about an older spec.
    pub fn condition(&self, type_: &str) -> Option<&Condition> {
        self.status.as_ref()?.conditions.iter().find(|condition| condition.type_ == type_)
    }

    /// Whether the hub has yet to look at its present spec.
    pub fn is_status_stale(&self) -> bool {
        let rolled_out = self.condition(wire::condition::ROLLED_OUT);
        rolled_out.is_none_or(|it| it.observed_generation != self.metadata.generation)
    }

    /// Whether OCM's controller wrote its status, which names no generation.
    pub fn is_served_by_ocm(&self) -> bool {
        let verified = self.condition(wire::condition::VERIFIED);
        verified.is_some_and(|it| it.observed_generation.is_none())
    }

    /// Why the hub changes none of its works, if it has said so.
    pub fn error(&self) -> Option<&str> {
        self.condition(wire::condition::REFUSED).map(|refused| refused.message.as_str())
    }

    /// Whether its present spec has been rolled out, and every cluster is Ready on it.
    pub fn is_rolled_out(&self) -> bool {
        let rolled_out = self.condition(wire::condition::ROLLED_OUT);
        !self.is_status_stale() && rolled_out.is_some_and(|it| it.status == "True")
    }
}
