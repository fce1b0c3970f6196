//! What an agent reports on a work.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube::core::ObjectMeta;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{ResourceIdentifier, is_default};
use crate::{
    json::{RawJson, tight},
    patch::guarded,
};

/// What the agent has done with a work, and what it sees.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ManifestWorkStatus {
    /// The conditions of the whole work.
    #[serde(default, skip_serializing_if = "Vec::is_empty", deserialize_with = "tight")]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,
    /// The state of each object.
    #[serde(default, skip_serializing_if = "is_default")]
    pub resource_status: ResourceStatus,
}

impl ManifestWorkStatus {
    /// A guarded merge patch that makes this the whole status of the work that was `read`.
    #[expect(clippy::missing_panics_doc, reason = "these types always serialize")]
    pub fn patch_for(&self, read: &ObjectMeta) -> RawJson {
        #[derive(Serialize)]
        struct Patch<'a> {
            metadata: &'a Value,
            status: Lists<'a>,
        }
        /// Unlike the status itself, it has the empty ones too.
        #[derive(Serialize)]
        #[serde(rename_all = "camelCase")]
        struct Lists<'a> {
            conditions: &'a [Condition],
            resource_status: BTreeMap<&'a str, &'a [ManifestStatus]>,
        }
        // By way of a tree, this would be a sixth of all that an agent allocates.
        let resource_status = [("manifests", &self.resource_status.manifests[..])].into();
        let status = Lists { conditions: &self.conditions, resource_status };
        let guard = guarded(read, json!({}));
        RawJson::of(&Patch { metadata: &guard["metadata"], status }).expect("its keys are strings")
    }

    /// The work's condition of this type.
    pub fn condition(&self, type_: &str) -> Option<&Condition> {
        self.conditions.iter().find(|condition| condition.type_ == type_)
    }

    /// The entry for one object.
    pub fn manifest(&self, id: &ResourceIdentifier) -> Option<&ManifestStatus> {
        self.resource_status.manifests.iter().find(|entry| entry.resource_meta.is(id))
    }
}

/// The state of a work's objects.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ResourceStatus {
    /// One entry per manifest, in the spec's order.
    #[serde(default, skip_serializing_if = "Vec::is_empty", deserialize_with = "tight")]
    pub manifests: Vec<ManifestStatus>,
}

/// The state of one object.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ManifestStatus {
    /// Which object.
    pub resource_meta: ResourceMeta,
    /// The values that feedback rules asked for.
    #[serde(default, skip_serializing_if = "is_default")]
    pub status_feedback: StatusFeedback,
    /// The object's conditions.
    #[serde(deserialize_with = "tight")]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,
}

impl ManifestStatus {
    /// The object's condition of this type.
    pub fn condition(&self, type_: &str) -> Option<&Condition> {
        self.conditions.iter().find(|condition| condition.type_ == type_)
    }

    /// The feedback value of this name.
    pub fn feedback(&self, name: &str) -> Option<&FieldValue> {
        let found = self.status_feedback.values.iter().find(|value| value.name == name);
        found.map(|value| &value.field_value)
    }
}

/// Identifies a manifest, as far as it could be read.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct ResourceMeta {
    /// Its position in the spec, from 0.
    pub ordinal: i32,
    /// The API group.
    #[serde(default)]
    pub group: String,
    /// The API version.
    #[serde(default)]
    pub version: String,
    /// The kind.
    #[serde(default)]
    pub kind: String,
    /// The plural resource name; empty if the cluster does not serve the kind.
    #[serde(default)]
    pub resource: String,
    /// The object's name.
    #[serde(default)]
    pub name: String,
    /// The object's namespace.
    #[serde(default)]
    pub namespace: String,
}

impl ResourceMeta {
    /// The object, whatever its API version.
    pub fn id(&self) -> ResourceIdentifier {
        let Self { group, resource, namespace, name, .. } = self.clone();
        ResourceIdentifier { group, resource, namespace, name }
    }

    /// Whether this is the object that `id` names.
    pub fn is(&self, id: &ResourceIdentifier) -> bool {
        self.name == id.name
            && self.namespace == id.namespace
            && self.resource == id.resource
            && self.group == id.group
    }
}

/// Values read from an object.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct StatusFeedback {
    /// In the order of the rules. A path that matches nothing has no entry.
    #[serde(default, skip_serializing_if = "Vec::is_empty", deserialize_with = "tight")]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["name"]))]
    pub values: Vec<FeedbackValue>,
}

/// One value read from an object.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct FeedbackValue {
    /// The name that the rule gave it.
    pub name: String,
    /// The value.
    pub field_value: FieldValue,
}

/// A typed feedback value.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(from = "WireValue", into = "WireValue")]
#[non_exhaustive]
pub enum FieldValue {
    /// A whole number.
    Integer(i64),
    /// Text.
    String(String),
    /// True or false.
    Boolean(bool),
    /// Anything else, as JSON text.
    JsonRaw(String),
}

impl FieldValue {
    /// The longest `JsonRaw` value that the CRD accepts, in characters.
    pub const MAX_JSON_RAW: usize = 1024;

    /// The text, if this is a `String`.
    pub fn as_str(&self) -> Option<&str> {
        match self {
            Self::String(text) => Some(text),
            _ => None,
        }
    }
}

/// A value, in the field that its type names.
#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct WireValue {
    #[serde(rename = "type")]
    #[schemars(extend("enum" = ["Integer", "String", "Boolean", "JsonRaw"]))]
    type_: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    integer: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    string: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    boolean: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = FieldValue::MAX_JSON_RAW))]
    json_raw: Option<String>,
}

impl From<WireValue> for FieldValue {
    fn from(wire: WireValue) -> Self {
        match wire {
            WireValue { integer: Some(number), .. } => Self::Integer(number),
            WireValue { boolean: Some(flag), .. } => Self::Boolean(flag),
            WireValue { json_raw: Some(json), .. } => Self::JsonRaw(json),
            WireValue { string, .. } => Self::String(string.unwrap_or_default()),
        }
    }
}

impl From<FieldValue> for WireValue {
    fn from(value: FieldValue) -> Self {
        let typed = |name: &str| Self { type_: name.to_owned(), ..Self::default() };
        match value {
            FieldValue::Integer(number) => Self { integer: Some(number), ..typed("Integer") },
            FieldValue::String(text) => Self { string: Some(text), ..typed("String") },
            FieldValue::Boolean(flag) => Self { boolean: Some(flag), ..typed("Boolean") },
            FieldValue::JsonRaw(json) => Self { json_raw: Some(json), ..typed("JsonRaw") },
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_patch_is_guarded_and_empties_the_lists_that_the_status_lacks() {
        let read = serde_json::from_value(json!({"uid": "1", "resourceVersion": "7"})).unwrap();
        let expected = json!({
            "metadata": {"uid": "1", "resourceVersion": "7"},
            "status": {"conditions": [], "resourceStatus": {"manifests": []}},
        });
        assert_eq!(ManifestWorkStatus::default().patch_for(&read), expected.into());
    }
}
