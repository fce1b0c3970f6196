//! An Application's status, in Argo CD's shape.

pub(crate) mod operation;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use towline_git::holds_password;
use towline_schema::{argo::ApplicationCondition, details::clip};

use self::operation::{OperationState, Pinned};
use crate::{
    compare::{
        Comparison,
        managed::{ManagedResource, ResourceState},
    },
    health::{Health, HealthStatus},
    json::{list, text},
    render::Rendered,
    resource::ResourceId,
};

const DEFAULT_HISTORY: usize = 10;
const MAX_HISTORY: usize = 100;

/// The types of condition that this controller sets and clears. It leaves all others alone.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Condition {
    InvalidSpecError,
    ComparisonError,
    SyncError,
    DeletionError,
    PruneHeldError,
    PruneLimitWarning,
    RemovalDelayedWarning,
    NamespaceKeptWarning,
    SharedResourceWarning,
    RepeatedResourceWarning,
    ExcludedResourceWarning,
    SkippedFileWarning,
    UnsupportedSettingWarning,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum SyncStatus {
    Synced,
    OutOfSync,
    #[default]
    #[serde(other)]
    Unknown,
}

/// An entry of `status.resources`, which is also the record of what may have to be pruned.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct ResourceStatus {
    #[serde(flatten)]
    pub(crate) id: ResourceId,
    pub(crate) version: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    status: Option<SyncStatus>,
    #[serde(skip_serializing_if = "Option::is_none")]
    health: Option<Health>,
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) hook: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) requires_pruning: bool,
    #[serde(skip_serializing_if = "is_default")]
    sync_wave: i32,
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

impl ResourceStatus {
    pub(crate) fn of(resource: &ManagedResource) -> Self {
        let absent = match resource.state {
            ResourceState::OffLimits => None,
            ResourceState::Unknown if resource.object.is_none() => Some(HealthStatus::Unknown),
            _ => Some(HealthStatus::Missing),
        };
        Self {
            id: resource.id.clone(),
            version: resource.version.clone(),
            status: match resource.state {
                ResourceState::Synced => Some(SyncStatus::Synced),
                ResourceState::OutOfSync | ResourceState::Extra => Some(SyncStatus::OutOfSync),
                ResourceState::Unknown | ResourceState::OffLimits => Some(SyncStatus::Unknown),
                ResourceState::Hook => None,
            },
            health: resource
                .live
                .as_ref()
                .map_or(absent.map(|status| status.because("")), |live| live.health.clone()),
            hook: resource.state == ResourceState::Hook,
            requires_pruning: resource.state == ResourceState::Extra,
            sync_wave: resource.wave(),
        }
    }
}

/// The time, to the second, as Kubernetes writes it.
pub(crate) fn now() -> Timestamp {
    Timestamp::from_second(Timestamp::now().as_second()).unwrap_or_default()
}

pub(crate) struct Status {
    pub(crate) resources: Vec<ResourceStatus>,
    pub(crate) operation: Option<OperationState>,
    /// The fields that have no type here.
    rest: Map<String, Value>,
}

impl Status {
    /// A part that is malformed is read as absent.
    pub(crate) fn read(status: Value) -> Self {
        let mut rest = if let Value::Object(fields) = status { fields } else { Map::new() };
        let resources = rest.remove("resources").unwrap_or_default();
        let resources =
            list(&resources).iter().filter_map(|listed| ResourceStatus::deserialize(listed).ok());
        let operation =
            rest.remove("operationState").and_then(|state| serde_json::from_value(state).ok());
        Self { resources: resources.collect(), operation, rest }
    }

    pub(crate) fn to_value(&self) -> Value {
        let mut fields = self.rest.clone();
        fields.insert("resources".into(), json!(self.resources));
        fields.insert("operationState".into(), json!(self.operation));
        fields.retain(|_, value| {
            !value.is_null() && value.as_array().is_none_or(|items| !items.is_empty())
        });
        fields.into()
    }

    pub(crate) fn stamp(&mut self) {
        self.rest.insert("reconciledAt".into(), json!(now()));
    }

    /// Records that nothing is known about `spec`. The objects stay listed.
    pub(crate) fn set_unknown(&mut self, spec: &Value) {
        for resource in &mut self.resources {
            (resource.status, resource.health) =
                (resource.status.and(Some(SyncStatus::Unknown)), None);
        }
        self.set_summary(spec, None, SyncStatus::Unknown, HealthStatus::Unknown);
    }

    pub(crate) fn record(
        &mut self,
        spec: &Value,
        rendered: Option<&Rendered>,
        comparison: &Comparison,
    ) {
        let resources = comparison.resources.iter();
        let listed = resources
            .filter(|resource| resource.state != ResourceState::Hook || resource.live.is_some());
        self.resources = listed.map(ResourceStatus::of).collect();
        self.resources.sort_by(|a, b| a.id.cmp(&b.id));

        let is_compared = rendered.is_some() && comparison.fault.is_none();
        let sync =
            if is_compared { sync_status(&comparison.resources) } else { SyncStatus::Unknown };
        let nothing_deployed =
            if is_compared { HealthStatus::Healthy } else { HealthStatus::Unknown };
        let health = health_status(&comparison.resources).unwrap_or(nothing_deployed);
        self.set_summary(spec, rendered, sync, health);
    }

    fn set_summary(
        &mut self,
        spec: &Value,
        rendered: Option<&Rendered>,
        level: SyncStatus,
        health: HealthStatus,
    ) {
        let mut sources = list(&spec["sources"]).iter().chain([&spec["source"]]);
        let is_quotable = !sources.any(|source| holds_password(text(&source["repoURL"])));
        let spec = if is_quotable { spec } else { &Value::Null };
        let pinned = Pinned::new(spec, rendered.map_or(&[], |rendered| &rendered.revisions));
        let are_several = !pinned.sources.is_null();
        let types = rendered.map(|rendered| &rendered.types);
        let compared_to = filled([
            ("source", pinned.source),
            ("sources", pinned.sources),
            ("ignoreDifferences", spec["ignoreDifferences"].clone()),
            ("destination", spec.get("destination").cloned().unwrap_or_else(|| json!({}))),
        ]);
        let sync = filled([
            ("status", json!(level)),
            ("revision", pinned.revision.into()),
            ("revisions", pinned.revisions.into()),
            ("comparedTo", compared_to),
        ]);
        let fields = [
            ("sync", sync),
            ("health", json!({"status": health})),
            ("sourceType", json!(types.and_then(|types| types.first()).filter(|_| !are_several))),
            ("sourceTypes", json!(types.filter(|_| are_several))),
            // Argo CD's, which would go stale.
            ("summary", Value::Null),
            ("resourceHealthSource", Value::Null),
        ];
        self.rest.extend(fields.map(|(name, value)| (name.to_owned(), value)));
    }

    /// Replaces this controller's conditions. One that goes on holding keeps its time.
    pub(crate) fn set_conditions(&mut self, holding: &[(Condition, String)]) {
        let before = self.rest.remove("conditions").unwrap_or_default();
        let (own, mut all): (Vec<_>, Vec<_>) = list(&before)
            .iter()
            .cloned()
            .partition(|condition| Condition::deserialize(&condition["type"]).is_ok());
        for (type_, message) in holding {
            let type_ = format!("{type_:?}");
            let since = own.iter().find(|old| old["type"] == type_);
            let since = since.and_then(|old| old["lastTransitionTime"].as_str().map(str::to_owned));
            let last_transition_time = since.or_else(|| Some(now().to_string()));
            all.push(json!(ApplicationCondition {
                type_,
                message: clip(message),
                last_transition_time
            }));
        }
        self.rest.insert("conditions".into(), all.into());
    }

    /// How many syncs the history has ever had.
    pub(crate) fn deployments(&self) -> i64 {
        let last = self.rest.get("history").and_then(|history| list(history).last());
        last.and_then(|entry| entry["id"].as_i64()).map_or(0, |id| id.saturating_add(1))
    }

    pub(crate) fn add_to_history(&mut self, state: &OperationState, limit: Option<usize>) {
        let Some(result) = &state.sync_result else { return };
        let mut entry = json!(result.pinned);
        entry["id"] = self.deployments().into();
        (entry["deployStartedAt"], entry["deployedAt"]) = (json!(state.started_at), json!(now()));
        entry["initiatedBy"] =
            state.operation.get("initiatedBy").cloned().unwrap_or_else(|| json!({}));

        let mut history = self.rest.get("history").map_or(&[][..], list).to_vec();
        history.push(entry);
        let kept = limit.unwrap_or(DEFAULT_HISTORY).min(MAX_HISTORY);
        self.rest
            .insert("history".into(), history.split_off(history.len().saturating_sub(kept)).into());
    }
}

fn filled<const N: usize>(fields: [(&str, Value); N]) -> Value {
    let is_set = |value: &Value| !(value.is_null() || *value == "" || *value == json!([]));
    fields.into_iter().filter(|(_, value)| is_set(value)).collect()
}

pub(crate) fn sync_status(resources: &[ManagedResource]) -> SyncStatus {
    let differs = |resource: &ManagedResource| match resource.state {
        ResourceState::Extra => !resource.live.as_ref().is_some_and(|live| live.may_be_extra),
        state => state == ResourceState::OutOfSync,
    };
    if resources.iter().any(differs) { SyncStatus::OutOfSync } else { SyncStatus::Synced }
}

/// The worst among the objects, if there are any.
fn health_status(resources: &[ManagedResource]) -> Option<HealthStatus> {
    let counts = |resource: &&ManagedResource| {
        resource.state != ResourceState::Hook
            && resource.live.as_ref().is_none_or(|live| live.counts_for_health)
    };
    let level = |resource| {
        ResourceStatus::of(resource).health.map_or(HealthStatus::Healthy, |health| health.status)
    };
    resources.iter().filter(counts).map(level).max()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn conditions_of_other_controllers_stay_and_ours_keep_their_time() {
        let condition = |type_, message| json!({"type": type_, "message": message, "lastTransitionTime": "then"});
        let before = [
            condition("Held", "a"),
            condition("SyncError", "b"),
            condition("ComparisonError", "c"),
        ];
        let mut status = Status::read(json!({"conditions": before, "unknown": 1}));
        status.set_conditions(&[(Condition::SyncError, "new".into())]);
        let after = [condition("Held", "a"), condition("SyncError", "new")];
        assert_eq!(status.to_value(), json!({"conditions": after, "unknown": 1}));
    }

    #[test]
    fn the_hub_knows_the_condition_of_a_held_prune() {
        assert_eq!(json!(Condition::PruneHeldError), towline_schema::sync::PRUNE_HELD);
    }

    #[test]
    fn the_history_is_bounded_and_its_numbers_go_on() {
        let mut status = Status::read(Value::Null);
        let state = OperationState::begin(json!({}), Some(Pinned::default()));
        for _ in 0..5 {
            status.add_to_history(&state, Some(2));
        }
        let ids: Vec<_> =
            list(&status.to_value()["history"]).iter().map(|sync| sync["id"].clone()).collect();
        assert_eq!(ids, [3, 4]);
    }

    #[test]
    fn a_spec_with_a_password_is_not_quoted() {
        let spec = json!({"source": {"repoURL": "https://me:hunter2@example.com/a"}});
        let mut status = Status::read(Value::Null);
        status.record(&spec, None, &Comparison::default());
        assert!(!status.to_value().to_string().contains("hunter2"));
    }
}
