//! An Application's status, in Argo CD's shape.

mod operation;
pub(crate) mod writer;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use towline_git::holds_password;
use towline_schema::details::clip;

pub(crate) use self::operation::*;
use crate::{
    health::{Health, HealthStatus},
    json::{list, text},
    resource::ResourceId,
    spec::SourceType,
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
    ConfirmationRequiredError,
    PruneLimitWarning,
    RemovalDelayedWarning,
    NamespaceKeptWarning,
    SyncWindowWarning,
    UnknownOptionWarning,
    SharedResourceWarning,
    RepeatedResourceWarning,
    ExcludedResourceWarning,
    SkippedFileWarning,
    IgnoredOptionWarning,
    OrphanedResourceWarning,
    InvalidSettingWarning,
    AmbiguousRevisionWarning,
    UnsupportedSettingWarning,
    UnjudgedHealthWarning,
    WaitingWarning,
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
    pub(crate) status: Option<SyncStatus>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) health: Option<Health>,
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) hook: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) requires_pruning: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) sync_wave: i32,
}

pub(crate) struct Status {
    pub(crate) resources: Vec<ResourceStatus>,
    /// The running or last sync that was no dry run.
    pub(crate) operation: Option<OperationState>,
    /// A dry run since then, which is shown in its place.
    dry_run: Option<OperationState>,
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
        let operation = rest.remove("operationState").map(OperationState::deserialize);
        let (operation, dry_run) = match operation.and_then(Result::ok) {
            Some(state) if state.is_ended_dry_run() => (state.last_real(), Some(state)),
            state => (state.map(OperationState::upgraded), None),
        };
        Self { resources: resources.collect(), operation, dry_run, rest }
    }

    /// Whether nothing has looked for the Application's objects yet.
    pub(crate) fn is_blank(&self) -> bool {
        !self.rest.contains_key("sync")
    }

    /// A dry run leaves the automated policy its memory of the last real sync.
    pub(crate) fn set_operation(&mut self, mut state: OperationState) {
        if state.is_ended_dry_run() {
            state.set_last_real(self.operation.as_ref());
            self.dry_run = Some(state);
        } else {
            (self.operation, self.dry_run) = (Some(state), None);
        }
    }

    pub(crate) fn to_value(&self) -> Value {
        let mut fields = self.rest.clone();
        fields.insert("resources".into(), json!(self.resources));
        fields.insert(
            "operationState".into(),
            json!(self.dry_run.as_ref().or(self.operation.as_ref())),
        );
        fields.retain(|_, value| {
            !value.is_null() && value.as_array().is_none_or(|items| !items.is_empty())
        });
        fields.into()
    }

    /// Records that nothing is known about `spec`. The objects stay listed.
    pub(crate) fn set_unknown(&mut self, spec: &Value) {
        for resource in &mut self.resources {
            (resource.status, resource.health) =
                (resource.status.and(Some(SyncStatus::Unknown)), None);
        }
        self.set_summary(spec, (&[], &[]), SyncStatus::Unknown, HealthStatus::Unknown);
    }

    /// Says what a pass is waiting for. Drift would go unseen meanwhile, so nothing is called good.
    fn set_waiting(&mut self, message: String) {
        let waiting = [(Condition::WaitingWarning, message)];
        self.replace_conditions(|type_| type_ == Condition::WaitingWarning, &waiting);
        let good = [("sync", json!(SyncStatus::Synced)), ("health", json!(HealthStatus::Healthy))];
        for (field, good) in good {
            if let Some(summary) = self.rest.get_mut(field).filter(|said| said["status"] == good) {
                summary["status"] = json!(SyncStatus::Unknown);
            }
        }
    }

    pub(crate) fn set_summary(
        &mut self,
        spec: &Value,
        (revisions, types): (&[String], &[SourceType]),
        sync: SyncStatus,
        health: HealthStatus,
    ) {
        let mut sources = list(&spec["sources"]).iter().chain([&spec["source"]]);
        let is_quotable = !sources.any(|source| holds_password(text(&source["repoURL"])));
        let spec = if is_quotable { spec } else { &Value::Null };
        let pinned = Pinned::new(spec, revisions);
        let are_several = !pinned.sources.is_null();
        let compared_to = filled([
            ("source", pinned.source),
            ("sources", pinned.sources),
            ("ignoreDifferences", spec["ignoreDifferences"].clone()),
            ("destination", spec.get("destination").cloned().unwrap_or_else(|| json!({}))),
        ]);
        let sync = filled([
            ("status", json!(sync)),
            ("revision", pinned.revision.into()),
            ("revisions", pinned.revisions.into()),
            ("comparedTo", compared_to),
        ]);
        let fields = [
            ("sync", sync),
            ("health", json!({"status": health})),
            // Argo CD's, which would go stale.
            ("summary", Value::Null),
            ("resourceHealthSource", Value::Null),
        ];
        self.rest.extend(fields.map(|(name, value)| (name.to_owned(), value)));
        // They outlast a failure, so that the next render knows whether a plugin was in use.
        if let Some(first) = types.first() {
            self.rest.insert("sourceType".into(), json!((!are_several).then_some(first)));
            self.rest.insert("sourceTypes".into(), json!(are_several.then_some(types)));
        }
    }

    /// Adds to the summary the revisions of sources that could not be rendered.
    pub(crate) fn set_revisions(&mut self, spec: &Value, revisions: &[String]) {
        let Pinned { revision, revisions, .. } = Pinned::new(spec, revisions);
        if let Some(sync) = self.rest.get_mut("sync") {
            match revisions[..] {
                [] => sync["revision"] = revision.into(),
                _ => sync["revisions"] = revisions.into(),
            }
        }
    }

    /// Replaces this controller's conditions. One that goes on holding keeps its time.
    pub(crate) fn set_conditions(&mut self, holding: &[(Condition, String)]) {
        self.replace_conditions(|_| true, holding);
    }

    fn replace_conditions(&mut self, ends: fn(Condition) -> bool, new: &[(Condition, String)]) {
        let before = self.rest.remove("conditions").unwrap_or_default();
        let mut all = list(&before).to_vec();
        all.retain(|old| !Condition::deserialize(&old["type"]).is_ok_and(ends));
        for (type_, message) in new {
            let old = list(&before).iter().find(|old| old["type"] == json!(type_));
            let since = old.and_then(|old| old.get("lastTransitionTime")).cloned();
            let (message, since) = (clip(message), since.unwrap_or_else(|| json!(now())));
            all.push(json!({"type": type_, "message": message, "lastTransitionTime": since}));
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
            state.operation.written.get("initiatedBy").cloned().unwrap_or_else(|| json!({}));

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
    fn a_wait_takes_back_only_the_good_news() {
        let cases = [
            (["Synced", "Healthy"], ["Unknown"; 2]),
            (["OutOfSync", "Degraded"], ["OutOfSync", "Degraded"]),
        ];
        for ([sync, health], expected) in cases {
            let mut status =
                Status::read(json!({"sync": {"status": sync}, "health": {"status": health}}));
            status.set_waiting("first".into());
            status.set_waiting("second".into());
            let written = status.to_value();
            assert_eq!([&written["sync"]["status"], &written["health"]["status"]], expected);
            assert_eq!(list(&written["conditions"]).len(), 1);
            status.set_conditions(&[]);
            assert!(status.to_value()["conditions"].is_null());
        }
    }

    #[test]
    fn the_hub_knows_the_conditions_that_wait_for_a_person() {
        use towline_schema::sync::{CONFIRMATION_REQUIRED, PRUNE_HELD};
        assert_eq!(json!(Condition::PruneHeldError), PRUNE_HELD);
        assert_eq!(json!(Condition::SyncError), towline_schema::sync::SYNC_ERROR);
        assert_eq!(json!(Condition::SyncWindowWarning), towline_schema::sync::SYNC_WINDOW);
        assert_eq!(json!(Condition::ConfirmationRequiredError), CONFIRMATION_REQUIRED);
    }

    #[test]
    fn dry_runs_are_shown_and_the_last_real_sync_is_remembered() {
        let mut status = Status::read(Value::Null);
        for (is_dry, message) in [(false, "real"), (true, "first"), (true, "second")] {
            let mut state = OperationState::begin(json!({"sync": {"dryRun": is_dry}}).into(), None);
            state.end(OperationPhase::Failed, message, now());
            status.set_operation(state);
            let written = status.to_value();
            status = Status::read(written.clone());
            assert_eq!(status.to_value(), written);
            assert_eq!(written["operationState"]["message"], message);
            assert_eq!(status.operation.as_ref().unwrap().message, "real");
        }
    }

    #[test]
    fn the_history_is_bounded_and_its_numbers_go_on() {
        let mut status = Status::read(Value::Null);
        let state = OperationState::begin(json!({}).into(), Some(Pinned::default()));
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
        status.set_unknown(&spec);
        assert!(!status.to_value().to_string().contains("hunter2"));
    }
}
