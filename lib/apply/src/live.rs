//! An object as read from a cluster.

use std::sync::Arc;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use serde::Deserialize;
use serde_json::Value;
use towline_schema::json::RawJson;

/// An object of any kind, kept as text and without its `managedFields`. Clones are cheap.
#[derive(Clone, Debug, Deserialize)]
#[serde(from = "Value")]
pub struct LiveObject {
    json: RawJson,
    pub(crate) version: u64,
    managers: Arc<[Manager]>,
}

/// A writer of an object's content, as opposed to its status or its owners.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Manager {
    /// The field manager's name.
    pub name: String,
    /// Whether it used server-side apply.
    pub applies: bool,
    /// Whether it wrote through a subresource, as an autoscaler does.
    pub is_indirect: bool,
    /// When it last changed something, to the second.
    pub time: Option<Time>,
}

impl LiveObject {
    /// The object as a tree.
    pub fn to_value(&self) -> Value {
        // The text was written from a tree that had been parsed under the same limits.
        self.json.parse().unwrap_or_default()
    }

    /// Who has written the object's content.
    pub fn managers(&self) -> &[Manager] {
        &self.managers
    }
}

impl From<Value> for LiveObject {
    fn from(mut object: Value) -> Self {
        let metadata = object.get_mut("metadata").and_then(Value::as_object_mut);
        let entries = metadata.and_then(|metadata| metadata.remove("managedFields"));
        let entries = entries.iter().filter_map(Value::as_array).flatten();
        let managers = entries.filter(|entry| writes_content(entry)).map(|entry| Manager {
            name: entry["manager"].as_str().unwrap_or_default().into(),
            applies: entry["operation"] == "Apply",
            is_indirect: entry["subresource"].is_string(),
            time: Time::deserialize(&entry["time"]).ok(),
        });
        let version =
            object["metadata"]["resourceVersion"].as_str().and_then(|text| text.parse().ok());
        Self {
            version: version.unwrap_or_default(),
            managers: managers.collect(),
            json: object.into(),
        }
    }
}

fn writes_content(entry: &Value) -> bool {
    let Some(fields) = entry["fieldsV1"].as_object() else { return false };
    let more_than_owners = |metadata: &Value| {
        metadata
            .as_object()
            .is_some_and(|fields| fields.keys().any(|field| field != "f:ownerReferences"))
    };
    entry["subresource"] != "status"
        && fields.iter().any(|(field, inner)| match field.as_str() {
            "f:status" => false,
            "f:metadata" => more_than_owners(inner),
            _ => true,
        })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_writers_of_content_count_as_managers() {
        let live = LiveObject::from(json!({"metadata": {"resourceVersion": "7", "managedFields": [
            {"manager": "editor", "operation": "Update", "fieldsV1": {"f:spec": {}}},
            {"manager": "labeller", "operation": "Apply", "fieldsV1": {"f:metadata": {"f:labels": {}}}},
            {"manager": "owner", "fieldsV1": {"f:metadata": {"f:ownerReferences": {}}}},
            {"manager": "reporter", "fieldsV1": {"f:status": {}}},
            {"manager": "kubelet", "subresource": "status", "fieldsV1": {"f:metadata": {"f:annotations": {}}}},
        ]}}));
        let managers: Vec<_> =
            live.managers().iter().map(|m| (m.name.as_str(), m.applies)).collect();
        assert_eq!(managers, [("editor", false), ("labeller", true)]);
        assert_eq!(live.to_value(), json!({"metadata": {"resourceVersion": "7"}}));
    }
}
