//! The metadata of an object of any kind.

use serde_json::{Value, json};
use towline_schema::{patch::guarded, work::wire::annotation::PAUSED};

/// What a server fills in, and a manifest exported from a cluster still carries.
const SERVER_FIELDS: [&str; 8] = [
    "creationTimestamp",
    "deletionGracePeriodSeconds",
    "deletionTimestamp",
    "generation",
    "managedFields",
    "resourceVersion",
    "selfLink",
    "uid",
];

pub(crate) fn drop_server_fields(object: &mut Value) {
    if let Some(Value::Object(metadata)) = object.get_mut("metadata") {
        metadata.retain(|field, _| !SERVER_FIELDS.contains(&field.as_str()));
    }
}

pub(crate) fn annotation<'a>(object: &'a Value, key: &str) -> Option<&'a str> {
    object["metadata"]["annotations"][key].as_str()
}

/// Sets an annotation, whatever the manifest had in that place.
pub(crate) fn annotate(object: &mut Value, key: &str, value: String) {
    let Some(Value::Object(metadata)) = object.get_mut("metadata") else { return };
    let annotations = metadata.entry("annotations").or_insert(Value::Null);
    // Anything else is left for the server to refuse.
    if annotations.is_null() || annotations.is_object() {
        annotations[key] = value.into();
    }
}

pub(crate) fn is_paused(object: &Value) -> bool {
    let text = annotation(object, PAUSED).unwrap_or("false").trim();
    !["false", "no", "off", "0"].iter().any(|no| text.eq_ignore_ascii_case(no))
}

pub(crate) fn is_terminating(object: &Value) -> bool {
    !object["metadata"]["deletionTimestamp"].is_null()
}

/// A merge patch of one field, which holds only while the object is exactly `live`.
pub(crate) fn patch(live: &Value, field: &str, value: &Value) -> Value {
    guarded(live, json!({"metadata": {field: value}}))
}
