//! The record of a running or finished sync, from which any process can carry it on.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use towline_schema::details::clip;

use crate::{
    fault::Fault,
    json::{
        list, {self},
    },
    resource::ResourceId,
    spec::{Operation, Source, Sources, SyncPhase},
};

/// The entry of an operation's `info` that says that its prune was withheld, and must be made up.
const OVERTAKEN: &str = "Overtaken before pruning";
/// towline 0.1.0 recorded that only by giving an object this message.
pub(crate) const OVERTAKEN_MESSAGE: &str =
    "the sources or the policy have changed since the sync began";
/// The entry of a dry run's `info` that has the record which the dry run took the place of.
const LAST_REAL: &str = "Last real sync";

/// The time, to the second, as Kubernetes writes it.
pub(crate) fn now() -> Timestamp {
    Timestamp::from_second(Timestamp::now().as_second()).unwrap_or_default()
}

pub(super) fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// How far a sync has come. Argo CD's shape spreads this over three fields.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Stage {
    /// The attempt has done nothing yet.
    Starting,
    Attempting,
    /// The last attempt failed at this time.
    AwaitingRetry(Timestamp),
    Terminating,
    Ended,
}

/// How a sync, or one task of it, stands.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum OperationPhase {
    Running,
    /// A user asks for the sync to stop.
    Terminating,
    Succeeded,
    Failed,
    #[default]
    #[serde(other)]
    Error,
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct OperationState {
    pub(crate) operation: Operation,
    pub(crate) phase: OperationPhase,
    pub(crate) message: String,
    pub(crate) started_at: Timestamp,
    /// While the sync is still running: when the attempt that is to be retried failed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) finished_at: Option<Timestamp>,
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) retry_count: u32,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) sync_result: Option<SyncResult>,
}

impl OperationState {
    pub(crate) fn begin(operation: Operation, pinned: Option<Pinned>) -> Self {
        Self {
            operation,
            phase: OperationPhase::Running,
            message: "the sync has started".into(),
            started_at: now(),
            sync_result: pinned.map(|pinned| SyncResult { pinned, resources: Vec::new() }),
            ..Self::default()
        }
    }

    /// Reads a record of an older release as if this one had written it.
    pub(super) fn upgraded(mut self) -> Self {
        if self.tasks().iter().any(|task| task.message == OVERTAKEN_MESSAGE) {
            self.set_overtaken(true);
        }
        self
    }

    pub(super) fn is_ended_dry_run(&self) -> bool {
        self.operation.is_dry_run() && self.stage() == Stage::Ended
    }

    pub(super) fn last_real(&self) -> Option<Self> {
        serde_json::from_str(self.operation.info(LAST_REAL)?).ok()
    }

    /// Its tasks are left out, as the status has room for only one list of them.
    pub(super) fn set_last_real(&mut self, real: Option<&Self>) {
        let real = real.cloned().map(|mut real| {
            real.forget_tasks();
            json!(real).to_string()
        });
        self.operation.set_info(LAST_REAL, real.as_deref());
    }

    pub(crate) fn forget_tasks(&mut self) {
        self.sync_result.iter_mut().for_each(|result| result.resources.clear());
    }

    pub(crate) fn is_overtaken(&self) -> bool {
        self.operation.info(OVERTAKEN).is_some()
    }

    pub(crate) fn set_overtaken(&mut self, is_overtaken: bool) {
        self.operation.set_info(OVERTAKEN, is_overtaken.then_some("true"));
    }

    pub(crate) fn end(&mut self, phase: OperationPhase, message: &str, now: Timestamp) {
        (self.phase, self.message, self.finished_at) = (phase, clip(message), Some(now));
    }

    pub(crate) fn stage(&self) -> Stage {
        match (self.phase, self.finished_at) {
            (OperationPhase::Running, Some(failed_at)) => Stage::AwaitingRetry(failed_at),
            (OperationPhase::Running, None) if self.tasks().is_empty() => Stage::Starting,
            (OperationPhase::Running, None) => Stage::Attempting,
            (OperationPhase::Terminating, _) => Stage::Terminating,
            _ => Stage::Ended,
        }
    }

    /// A request stays on the Application until the first pass of its sync has been recorded.
    pub(crate) fn answers(&self, requested: &Operation) -> bool {
        self.stage() == Stage::Starting && self.operation.written == requested.written
    }

    pub(crate) fn tasks(&self) -> &[ResourceResult] {
        self.sync_result.as_ref().map_or(&[], |result| &result.resources)
    }

    pub(crate) fn pinned(&self) -> Option<&Pinned> {
        self.sync_result.as_ref().map(|result| &result.pinned)
    }
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct SyncResult {
    #[serde(flatten)]
    pub(crate) pinned: Pinned,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(crate) resources: Vec<ResourceResult>,
}

/// Sources as they were written, at exact revisions: either one of each, or lists.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Pinned {
    pub(crate) revision: String,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(crate) revisions: Vec<String>,
    #[serde(skip_serializing_if = "Value::is_null")]
    pub(crate) source: Value,
    #[serde(skip_serializing_if = "Value::is_null")]
    pub(crate) sources: Value,
}

impl Pinned {
    /// `holder` has `source` or `sources`, as a spec does.
    pub(crate) fn new(holder: &Value, revisions: &[String]) -> Self {
        if list(&holder["sources"]).is_empty() {
            let revision = revisions.first().cloned().unwrap_or_default();
            Self { revision, source: holder["source"].clone(), ..Self::default() }
        } else {
            Self {
                revisions: revisions.into(),
                sources: holder["sources"].clone(),
                ..Self::default()
            }
        }
    }

    /// The same sources at other revisions.
    pub(crate) fn at(&self, revisions: &[String]) -> Self {
        Self::new(&json!(self), revisions)
    }

    pub(crate) fn each_revision(&self) -> &[String] {
        if self.sources.is_null() { std::slice::from_ref(&self.revision) } else { &self.revisions }
    }

    pub(crate) fn decode(&self) -> Result<Sources, Fault> {
        #[derive(Default, Deserialize)]
        #[serde(default)]
        struct Holder {
            source: Option<Source>,
            sources: Vec<Source>,
        }
        let written = json!({"source": self.source, "sources": self.sources});
        let Holder { source, sources } = json::read("operation.sync", &written)?.whole()?;
        Ok(Sources::new(source.as_ref(), &sources))
    }
}

/// What became of one object in one phase.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct ResourceResult {
    #[serde(flatten)]
    pub(crate) id: ResourceId,
    pub(crate) version: String,
    pub(crate) sync_phase: SyncPhase,
    pub(crate) status: ResultCode,
    /// Argo CD's name for it, though every task has one.
    #[serde(rename = "hookPhase")]
    pub(crate) outcome: OperationPhase,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) hook_type: Option<SyncPhase>,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub(crate) message: String,
}

impl ResourceResult {
    pub(crate) fn is_running_hook(&self) -> bool {
        self.hook_type.is_some() && self.outcome == OperationPhase::Running
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum ResultCode {
    #[default]
    Synced,
    SyncFailed,
    Pruned,
    PruneSkipped,
}
