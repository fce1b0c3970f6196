//! Deciding what to write to one object. Nothing here does I/O.

mod ignore;
mod server_side;
mod spec_hash;
#[cfg(test)]
mod tests;
mod update;

use json_patch::PatchOperation;
use serde_json::Value;
use towline_apply::compare::{contains, fingerprint, normalise};
use towline_schema::{
    json::RawJson,
    work::{ServerSideApply, StrategyType, UpdateStrategy, wire::FIELD_MANAGER},
};

use crate::error::Fault;

/// What a server fills in, and a manifest exported from a cluster still carries.
const SERVER_METADATA: [&str; 8] = [
    "creationTimestamp",
    "deletionGracePeriodSeconds",
    "deletionTimestamp",
    "generation",
    "managedFields",
    "resourceVersion",
    "selfLink",
    "uid",
];

/// What one work wants of one object.
#[derive(Clone)]
pub(crate) struct Intent {
    text: RawJson,
    /// Whether the object has no namespace, whatever the manifest says.
    cluster_scoped: bool,
    pub(crate) method: Strategy,
    pub(crate) fingerprint: u64,
}

#[derive(Clone)]
pub(crate) enum Strategy {
    Update,
    Apply(Box<ServerSideApply>),
    CreateOnly,
    ReadOnly,
    Unknown,
}

/// What is known of earlier writes of this very intent.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum History {
    Unknown,
    /// The work's status says that it was applied, as before a restart.
    Reported {
        /// Whether nobody else has written the object's content.
        untouched: bool,
    },
    /// This process saw it through, and the object then differed from the manifest by `residue`.
    Settled {
        residue: Residue,
    },
}

/// A digest of how an object differs from its manifest. Servers default and rewrite fields, so
/// what differs right after our own write is not drift. `None` means no difference.
pub(crate) type Residue = Option<u64>;

#[derive(Debug, Default, PartialEq)]
pub(crate) struct Plan {
    pub(crate) write: Option<Write>,
    pub(crate) residue: Residue,
}

#[derive(Debug, PartialEq)]
pub(crate) enum Write {
    Create(Value),
    Replace(Value),
    /// For a change that the server allows no other way.
    Recreate(Value),
    Apply(Value),
}

impl Intent {
    pub(crate) fn new(
        text: &RawJson,
        cluster_scoped: bool,
        strategy: Option<&UpdateStrategy>,
    ) -> Self {
        let method = match strategy.map(|strategy| strategy.type_).unwrap_or_default() {
            StrategyType::Update => Strategy::Update,
            StrategyType::CreateOnly => Strategy::CreateOnly,
            StrategyType::ReadOnly => Strategy::ReadOnly,
            StrategyType::ServerSideApply => {
                let options = strategy.and_then(|strategy| strategy.server_side_apply.clone());
                let mut options = options.unwrap_or_default();
                if options.field_manager.is_empty() {
                    options.field_manager = FIELD_MANAGER.into();
                }
                Strategy::Apply(Box::new(options))
            }
            _ => Strategy::Unknown,
        };
        let strategy = strategy.filter(|_| !matches!(method, Strategy::Update));
        let fingerprint = fingerprint(&(text.as_str(), serde_json::to_string(&strategy).ok()));
        Self { text: text.clone(), cluster_scoped, method, fingerprint }
    }

    /// The field manager under which it enforces the object's content, if it does.
    pub(crate) fn manager(&self) -> Option<&str> {
        match &self.method {
            Strategy::Update => Some(FIELD_MANAGER),
            Strategy::Apply(options) => Some(&options.field_manager),
            Strategy::CreateOnly | Strategy::ReadOnly | Strategy::Unknown => None,
        }
    }

    /// Whether planning runs jq, which may take too long for the thread that all works share.
    pub(crate) fn is_slow(&self) -> bool {
        matches!(&self.method, Strategy::Apply(options)
            if options.ignore_fields.iter().any(|fields| !fields.jq_path_expressions.is_empty()))
    }

    /// The manifest, exactly as the hub sent it.
    pub(crate) fn manifest(&self) -> Value {
        self.text.parse().unwrap_or_default()
    }

    /// The manifest without what only a server may set.
    pub(crate) fn object(&self) -> Value {
        let mut object = self.manifest();
        if let Some(Value::Object(metadata)) = object.get_mut("metadata") {
            metadata.retain(|field, _| !SERVER_METADATA.contains(&field.as_str()));
            if self.cluster_scoped {
                metadata.remove("namespace");
            }
        }
        object
    }

    pub(crate) fn plan(&self, live: Option<&Value>, history: History) -> Result<Plan, Fault> {
        match (&self.method, live) {
            (Strategy::Unknown, _) => Err(Fault::UnknownStrategy),
            (Strategy::ReadOnly, _) | (Strategy::CreateOnly, Some(_)) => Ok(Plan::default()),
            (Strategy::Update | Strategy::CreateOnly, None) => Ok(Plan {
                write: Some(Write::Create(update::created(self.object())?)),
                residue: None,
            }),
            (Strategy::Update, Some(live)) => update::plan(self.object(), live, history),
            (Strategy::Apply(options), _) => server_side::plan(self, options, live, history),
        }
    }

    /// Whether enforcing both intents on one object would have each undo the other.
    pub(crate) fn contradicts(&self, other: &Self, live: Option<&Value>) -> bool {
        if self.manager() != other.manager() || self.fingerprint == other.fingerprint {
            return false;
        }
        match (&self.method, &other.method) {
            (Strategy::Update, Strategy::Update) => {
                !update::commute(self.object(), other.object(), live)
            }
            (Strategy::Apply(ours), Strategy::Apply(theirs))
                if ours.ignore_fields != theirs.ignore_fields =>
            {
                true
            }
            _ => self.object() != other.object(),
        }
    }
}

/// Compares what we would write with what is there. Returns the residue, and whether it is drift.
fn judge(mut wanted: Value, mut seen: Value, history: History) -> (Residue, bool) {
    normalise(&mut wanted);
    normalise(&mut seen);
    if wanted == seen {
        return (None, false);
    }
    let both_ways = [json_patch::diff(&seen, &wanted), json_patch::diff(&wanted, &seen)];
    let lacks_nothing = both_ways[0].iter().all(|step| matches!(step, PatchOperation::Remove(_)));
    let residue = Some(fingerprint(&both_ways.map(|patch| patch.to_string())));
    let is_drift = match history {
        History::Unknown => true,
        History::Reported { untouched } => {
            !(untouched && lacks_nothing && contains(&seen, &wanted))
        }
        History::Settled { residue: accepted } => residue != accepted,
    };
    (residue, is_drift)
}

/// Sets an annotation, whatever the manifest had in that place.
fn annotate(object: &mut Value, key: &str, value: String) {
    let Some(Value::Object(metadata)) = object.get_mut("metadata") else { return };
    let annotations = metadata.entry("annotations").or_insert(Value::Null);
    // Anything else is left for the server to refuse.
    if annotations.is_null() || annotations.is_object() {
        annotations[key] = value.into();
    }
}

pub(crate) fn annotation<'a>(object: &'a Value, key: &str) -> Option<&'a str> {
    object["metadata"]["annotations"][key].as_str()
}

/// A merge patch of metadata that holds only while the object is exactly `live`.
pub(crate) fn guarded(live: &Value, field: &str, value: Value) -> Value {
    let mut patch = serde_json::json!({"metadata": {
        "uid": live["metadata"]["uid"],
        "resourceVersion": live["metadata"]["resourceVersion"],
    }});
    patch["metadata"][field] = value;
    patch
}
