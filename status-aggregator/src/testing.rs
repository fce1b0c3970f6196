//! Objects for the tests of the plans.

use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use towline_schema::details::Resources;

use crate::{Stage, Standing};

/// Decodes from text, as objects with raw JSON in them need.
pub(crate) fn decode<T: DeserializeOwned>(object: &Value) -> T {
    serde_json::from_str(&object.to_string()).unwrap()
}

/// Overlays `changes` as a JSON merge patch does.
pub(crate) fn merged(mut object: Value, changes: &Value) -> Value {
    if object.is_null() {
        object = json!({});
    }
    json_patch::merge(&mut object, changes);
    object
}

/// An Application of the set `team/shop` that its spoke has reported on.
pub(crate) fn reported(name: &str, cluster: &str, sync: &str, health: &str) -> Standing {
    Standing {
        namespace: "team".into(),
        name: name.into(),
        set: Some("shop".into()),
        cluster: cluster.into(),
        work: format!("{name}-0a1b2"),
        stage: Stage::Reported,
        sync: sync.into(),
        health: health.into(),
        revision: Some("r1".into()),
        operation: None,
        reason: None,
        problems: Vec::new(),
        symptoms: Vec::new(),
        sync_message: None,
        since: None,
        frozen: false,
        mirror_of: None,
        resources: Resources::default(),
    }
}
