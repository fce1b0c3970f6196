//! What one work wants of one object, and by which update strategy.

use serde_json::Value;
use towline_apply::{
    compare::fingerprint,
    manifest::{drop_nulls, is_built_in},
};
use towline_schema::{
    json::RawJson,
    work::{ServerSideApply, StrategyType, UpdateStrategy, wire::FIELD_MANAGER},
};

use super::{
    drift::{Diff, History, Write},
    server_side, update,
};
use crate::{error::Fault, metadata::drop_server_fields};

/// What one work wants of one object.
#[derive(Clone)]
pub(crate) struct Intent {
    /// The manifest, exactly as the hub sent it.
    pub(crate) text: RawJson,
    /// Whether the object has no namespace, whatever the manifest says.
    cluster_scoped: bool,
    pub(crate) strategy: Strategy,
    pub(crate) fingerprint: u64,
}

#[derive(Clone)]
pub(crate) enum Strategy {
    Update,
    ServerSideApply(Box<ServerSideApply>),
    CreateOnly,
    ReadOnly,
    Unknown,
}

impl Intent {
    pub(crate) fn new(
        text: &RawJson,
        cluster_scoped: bool,
        config: Option<&UpdateStrategy>,
    ) -> Self {
        let strategy = match config.map(|config| config.type_).unwrap_or_default() {
            StrategyType::Update => Strategy::Update,
            StrategyType::CreateOnly => Strategy::CreateOnly,
            StrategyType::ReadOnly => Strategy::ReadOnly,
            StrategyType::ServerSideApply => {
                let options = config.and_then(|config| config.server_side_apply.clone());
                let mut options = options.unwrap_or_default();
                if options.field_manager.is_empty() {
                    options.field_manager = FIELD_MANAGER.into();
                }
                Strategy::ServerSideApply(Box::new(options))
            }
            _ => Strategy::Unknown,
        };
        let config = config.filter(|_| !matches!(strategy, Strategy::Update));
        let fingerprint = fingerprint(&(text.as_str(), serde_json::to_string(&config).ok()));
        Self { text: text.clone(), cluster_scoped, strategy, fingerprint }
    }

    /// The field manager under which it enforces the object's content, if it does.
    pub(crate) fn manager(&self) -> Option<&str> {
        match &self.strategy {
            Strategy::Update => Some(FIELD_MANAGER),
            Strategy::ServerSideApply(options) => Some(&options.field_manager),
            Strategy::CreateOnly | Strategy::ReadOnly | Strategy::Unknown => None,
        }
    }

    /// The manifest without what only a server may set, or would take for a zero.
    pub(crate) fn object(&self) -> Value {
        let mut object = self.text.parse().unwrap_or_default();
        drop_server_fields(&mut object);
        // As with OCM, a null stays where it may mean something: in a custom resource, and as the
        // empty value of a key.
        let has_keys = object["kind"] == "ConfigMap" || object["kind"] == "Secret";
        if is_built_in(&object) && !has_keys {
            drop_nulls(&mut object);
        }
        if self.cluster_scoped
            && let Some(Value::Object(metadata)) = object.get_mut("metadata")
        {
            metadata.remove("namespace");
        }
        object
    }

    pub(crate) fn diff(&self, live: Option<&Value>, history: History) -> Result<Diff, Fault> {
        match (&self.strategy, live) {
            (Strategy::Unknown, _) => Err(Fault::UnknownStrategy),
            (Strategy::ReadOnly, _) | (Strategy::CreateOnly, Some(_)) => Ok(Diff::default()),
            (Strategy::Update | Strategy::CreateOnly, None) => Ok(Diff {
                write: Some(Write::Create(update::created(self.object())?)),
                residue: None,
            }),
            (Strategy::Update, Some(live)) => update::diff(self.object(), live, history),
            (Strategy::ServerSideApply(options), _) => {
                server_side::diff(self.object(), &self.text, options, live, history)
            }
        }
    }

    /// Whether enforcing both intents on one object would have each undo the other.
    pub(crate) fn contradicts(&self, other: &Self, live: Option<&Value>) -> bool {
        if self.manager() != other.manager() || self.fingerprint == other.fingerprint {
            return false;
        }
        match (&self.strategy, &other.strategy) {
            (Strategy::Update, Strategy::Update) => {
                !update::commute(self.object(), other.object(), live)
            }
            (Strategy::ServerSideApply(ours), Strategy::ServerSideApply(theirs))
                if ours.ignore_fields != theirs.ignore_fields =>
            {
                true
            }
            _ => self.object() != other.object(),
        }
    }
}
