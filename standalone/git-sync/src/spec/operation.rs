//! A request for a sync, as a person or the automated policy makes it.

use std::sync::Arc;

use serde::{Deserialize, Serialize, de::IgnoredAny};
use serde_json::{Value, json};
use towline_schema::rollout::REQUESTER;

use super::{
    application::{Application, Retry, tree},
    source::Source,
    sync_options::SyncOptions,
};
use crate::{
    fault::Fault,
    json::{
        Read, list, {self},
    },
    resource::ResourceId,
};

/// The Application's `operation`. It is stored and compared as it was written, unknown fields too.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(from = "Value", into = "Value")]
pub(crate) struct Operation {
    pub(crate) written: Value,
    pub(crate) fields: Arc<OperationFields>,
    /// Why it cannot be carried out.
    fault: Option<Fault>,
}

impl From<Value> for Operation {
    fn from(written: Value) -> Self {
        let (fields, fault) = match json::read("operation", &written) {
            Ok(Read { value, unsupported }) => (Arc::new(value), unsupported),
            Err(fault) => (Arc::default(), Some(fault)),
        };
        Self { written, fields, fault }
    }
}

impl From<Operation> for Value {
    fn from(operation: Operation) -> Self {
        operation.written
    }
}

impl Operation {
    /// The one that the Application asks for.
    pub(crate) fn of(app: &Application) -> Option<Self> {
        Some(tree(app.operation.as_ref())).filter(|written| !written.is_null()).map(Self::from)
    }

    /// What to sync and with which options, if that can be done.
    pub(crate) fn request(&self) -> Result<(&SyncRequest, SyncOptions), Fault> {
        self.fault.clone().map_or(Ok(()), Err)?;
        let sync = self.fields.sync.as_ref().ok_or(Fault::invalid("operation.sync is missing"))?;
        if !sync.manifests.is_empty() {
            return Err(Fault::unsupported("operation.sync.manifests"));
        }
        Ok((sync, SyncOptions::salvage(sync.sync_options.iter().map(String::as_str)).0))
    }

    pub(crate) fn is_dry_run(&self) -> bool {
        self.written["sync"]["dryRun"] == true
    }

    pub(crate) fn is_automated(&self) -> bool {
        self.fields.initiated_by.automated
    }

    pub(crate) fn asks_to_prune(&self) -> bool {
        self.fields.sync.as_ref().is_some_and(|sync| sync.prune)
    }

    /// Whether a rollout has asked for it, in place of an automated policy.
    pub(crate) fn is_of_rollout(&self) -> bool {
        self.is_automated() && self.written["initiatedBy"]["username"] == REQUESTER
    }

    /// An entry of `info`, which is the only place in Argo CD's schema for facts of our own.
    pub(crate) fn info(&self, name: &str) -> Option<&str> {
        self.fields.info.iter().find(|info| info.name == name).map(|info| info.value.as_str())
    }

    pub(crate) fn set_info(&mut self, name: &str, value: Option<&str>) {
        if self.info(name) != value && self.written.is_object() {
            let others = list(&self.written["info"]).iter().filter(|info| info["name"] != name);
            let entry = value.map(|value| json!({"name": name, "value": value}));
            self.written["info"] = others.cloned().chain(entry).collect();
            *self = self.written.take().into();
        }
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct OperationFields {
    pub(crate) sync: Option<SyncRequest>,
    pub(crate) retry: Retry,
    initiated_by: Initiator,
    info: Vec<Info>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Initiator {
    automated: bool,
    #[serde(flatten)]
    _who: IgnoredAny,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Info {
    name: String,
    value: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct SyncRequest {
    pub(crate) revision: String,
    pub(crate) revisions: Vec<String>,
    pub(crate) source: Option<Source>,
    pub(crate) sources: Vec<Source>,
    pub(crate) prune: bool,
    /// If any are named, the sync is only of those.
    pub(crate) resources: Vec<ResourceId>,
    pub(crate) sync_options: Vec<String>,
    pub(crate) sync_strategy: Strategy,
    /// What `argocd app sync --local` sends in place of the source.
    manifests: Vec<String>,
    /// See [`Operation::is_dry_run`], which holds for a refused operation too.
    #[serde(rename = "dryRun")]
    _dry_run: bool,
    #[serde(rename = "autoHealAttemptsCount")]
    _heals: Value,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct Strategy {
    /// Leaves the hooks out.
    pub(crate) apply: Option<Manner>,
    hook: Manner,
}

impl Strategy {
    pub(crate) fn is_forced(&self) -> bool {
        self.apply.as_ref().unwrap_or(&self.hook).force
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct Manner {
    force: bool,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_operation_is_stored_as_it_was_written_even_if_it_is_refused() {
        let cases = [
            (
                json!({"sync": {}, "initiatedBy": {"username": "ada", "team": "a"}, "later": ""}),
                None,
            ),
            (json!({"sync": {"dryRun": true, "syncStrategy": {"hook": {"force": true}}}}), None),
            (json!({"sync": {"manifests": ["{}"]}}), Some("operation.sync.manifests is not")),
            (json!({"sync": {"prune": "yes"}}), Some("operation.sync.prune: invalid type")),
            (json!({"info": []}), Some("operation.sync is missing")),
        ];
        for (written, expected) in cases {
            let operation = Operation::deserialize(&written).unwrap();
            let fault = operation.request().err().map(|fault| fault.to_string());
            assert_eq!(fault.is_some(), expected.is_some(), "{written}: {fault:?}");
            assert!(fault.zip(expected).is_none_or(|(fault, start)| fault.starts_with(start)));
            assert_eq!(json!(operation), written);
        }
    }
}
