//! One rendered object, and what its annotations ask for.

use serde::{Deserialize, Serialize};
use serde_json::Value;
use towline_apply::secret::{self, OnConflict};
use towline_schema::{argo::SYNC_OPTIONS, json::RawJson, sync::annotation as key};

use super::sync_options::SyncOptions;
use crate::{
    fault::Fault,
    json::{annotation, digest, list, listed, text},
    resource::ResourceId,
};

/// What a file has if it was saved from a cluster, and the server would refuse.
const SERVER_FIELDS: [&str; 6] =
    ["creationTimestamp", "generation", "managedFields", "resourceVersion", "selfLink", "uid"];
/// The annotations that say who applied an object, and what.
pub(crate) const MARKS: [&str; 5] = [
    key::TRACKING_ID,
    key::APPLICATION_NAMESPACE,
    key::MANIFEST_DIGEST,
    key::HOOK_RUN,
    key::LAST_APPLIED,
];

#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize,
)]
pub(crate) enum SyncPhase {
    PreSync,
    #[default]
    Sync,
    PostSync,
    SyncFail,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Hook {
    /// Empty for one that never runs, such as a Helm test.
    pub(crate) phases: Vec<SyncPhase>,
    pub(crate) deleted_before_creation: bool,
    pub(crate) deleted_on_success: bool,
    pub(crate) deleted_on_failure: bool,
}

/// The kind that a CRD brings.
#[derive(Debug)]
pub(crate) struct Definition {
    pub(crate) group: String,
    pub(crate) kind: String,
    pub(crate) versions: Vec<String>,
    pub(crate) namespaced: bool,
}

#[derive(Debug)]
pub(crate) struct Manifest {
    /// With the namespace as written, and with `generateName` for a name if it has no other.
    pub(crate) id: ResourceId,
    pub(crate) version: String,
    /// Such as `web/service.yaml, line 12`.
    pub(crate) origin: String,
    pub(crate) json: RawJson,
    pub(crate) digest: String,
    pub(crate) wave: i32,
    pub(crate) options: SyncOptions,
    pub(crate) hook: Option<Hook>,
    pub(crate) generates_name: bool,
    pub(crate) definition: Option<Definition>,
    /// An object without the tracking annotation is never pruned or deleted.
    pub(crate) is_tracked: bool,
}

impl Manifest {
    pub(crate) fn new(object: Value, origin: String) -> Result<Self, Fault> {
        Self::read(object, &origin).map_err(|fault| fault.at(origin))
    }

    fn read(mut object: Value, origin: &str) -> Result<Self, Fault> {
        let required = |name: &str, value: &Value| match text(value) {
            "" => Err(Fault::Invalid(format!("{name} is missing, or is not a string"))),
            text => Ok(text.to_owned()),
        };
        let api_version = required("apiVersion", &object["apiVersion"])?;
        let (group, version) = api_version.split_once('/').unwrap_or(("", &api_version));
        let (metadata, hook) = (&object["metadata"], Hook::of(&object)?);
        let generates_name = hook.is_some() && metadata["name"].is_null();
        let id = ResourceId {
            group: group.into(),
            kind: required("kind", &object["kind"])?,
            namespace: text(&metadata["namespace"]).into(),
            name: required(
                "metadata.name",
                &metadata[if generates_name { "generateName" } else { "name" }],
            )?,
        };
        check_metadata(&id, metadata)?;
        tidy(&mut object)?;
        Ok(Self {
            version: version.into(),
            origin: origin.into(),
            wave: sync_wave(&object)
                .ok_or_else(|| Fault::invalid("the sync wave is not a whole number"))?,
            options: SyncOptions::parse(listed(&object, SYNC_OPTIONS))?,
            definition: id.is_crd().then(|| Definition::of(&object["spec"])),
            // As in Argo CD's `GenerateManifests`: deleting a CRD would delete every object of its kind.
            is_tracked: !id.is_crd(),
            json: RawJson::from(&object),
            digest: digest(object),
            id,
            hook,
            generates_name,
        })
    }
}

pub(crate) fn sync_wave(object: &Value) -> Option<i32> {
    let written = [key::WAVE, key::HELM_HOOK_WEIGHT].map(|name| annotation(object, name).trim());
    written.into_iter().find(|wave| !wave.is_empty()).map_or(Some(0), |wave| wave.parse().ok())
}

/// Argo CD's annotation takes the place of Helm's.
pub(crate) fn is_hook(object: &Value) -> bool {
    listed(object, key::HOOK).next().is_some()
        || listed(object, key::HELM_HOOK).any(|event| event != "crd-install")
}

impl Hook {
    fn of(object: &Value) -> Result<Option<Self>, Fault> {
        if !is_hook(object) {
            return Ok(None);
        }
        let name =
            if annotation(object, key::HOOK).is_empty() { key::HELM_HOOK } else { key::HOOK };
        let mut phases = Vec::new();
        for event in listed(object, name) {
            phases.push(match event {
                "PreSync" | "pre-install" | "pre-upgrade" => SyncPhase::PreSync,
                "Sync" => SyncPhase::Sync,
                "PostSync" | "post-install" | "post-upgrade" => SyncPhase::PostSync,
                "SyncFail" => SyncPhase::SyncFail,
                // A sync is neither a test nor a rollback.
                "Skip" | "crd-install" | "pre-rollback" | "post-rollback" | "test"
                | "test-success" | "test-failure" => continue,
                other => return Err(Fault::unsupported(format!("the hook {other:?}"))),
            });
        }
        phases.sort_unstable();
        phases.dedup();

        let mut deleted = [false; 3];
        let policies = listed(object, key::HOOK_DELETE_POLICY);
        for policy in policies.chain(listed(object, key::HELM_HOOK_DELETE_POLICY)) {
            match policy {
                "BeforeHookCreation" | "before-hook-creation" => deleted[0] = true,
                "HookSucceeded" | "hook-succeeded" => deleted[1] = true,
                "HookFailed" | "hook-failed" => deleted[2] = true,
                other => return Err(Fault::unsupported(format!("the delete policy {other:?}"))),
            }
        }
        let [before, deleted_on_success, deleted_on_failure] = deleted;
        let deleted_before_creation = before || !deleted.contains(&true);
        Ok(Some(Self { phases, deleted_before_creation, deleted_on_success, deleted_on_failure }))
    }
}

impl Definition {
    pub(crate) fn of(spec: &Value) -> Self {
        let served = list(&spec["versions"]).iter().filter(|version| version["served"] == true);
        Self {
            group: text(&spec["group"]).into(),
            kind: text(&spec["names"]["kind"]).into(),
            versions: served.map(|version| text(&version["name"]).into()).collect(),
            namespaced: spec["scope"] != "Cluster",
        }
    }
}

fn check_metadata(id: &ResourceId, metadata: &Value) -> Result<(), Fault> {
    for (field, name) in [("name", &id.name), ("namespace", &id.namespace)] {
        let is_valid =
            name.len() <= 253 && !name.contains(['/', '%']) && name != "." && name != "..";
        if !is_valid || !(metadata[field].is_string() || metadata[field].is_null()) {
            return Err(Fault::Invalid(format!("metadata.{field} is not a valid name")));
        }
    }
    for field in ["labels", "annotations"] {
        let place = match &metadata[field] {
            Value::Null => None,
            Value::Object(entries) => {
                let stray =
                    entries.iter().find(|(_, value)| !value.is_string() && !value.is_null());
                stray.map(|(name, _)| {
                    format!("{name:?} in metadata.{field} is not a string; quote it")
                })
            }
            _ => Some(format!("metadata.{field} is not a map")),
        };
        place.map_or(Ok(()), |why| Err(Fault::Invalid(why)))?;
    }
    Ok(())
}

fn tidy(object: &mut Value) -> Result<(), Fault> {
    let Value::Object(fields) = object else { return Ok(()) };
    fields.remove("status");
    if let Some(Value::Object(metadata)) = fields.get_mut("metadata") {
        metadata.retain(|name, value| !SERVER_FIELDS.contains(&name.as_str()) && !value.is_null());
        if let Some(Value::Object(annotations)) = metadata.get_mut("annotations") {
            annotations.retain(|name, _| !MARKS.contains(&name.as_str()));
        }
    }
    secret::fold(object, OnConflict::PreferStringData).map_err(Fault::invalid)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn annotated(annotations: &Value) -> Result<Manifest, Fault> {
        let metadata = json!({"name": "a", "annotations": annotations});
        Manifest::new(json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata}), "f".into())
    }

    #[test]
    fn hooks_read_in_argo_cds_spelling_and_in_helms() {
        use SyncPhase::*;
        let cases = [
            (json!({}), None),
            (json!({key::HOOK: "PostSync, PreSync"}), Some(vec![PreSync, PostSync])),
            (json!({key::HOOK: "Skip"}), Some(vec![])),
            (json!({key::HELM_HOOK: "pre-install,pre-upgrade"}), Some(vec![PreSync])),
            (json!({key::HELM_HOOK: "test"}), Some(vec![])),
            (json!({key::HELM_HOOK: "crd-install"}), None),
            (json!({key::HOOK: "Sync", key::HELM_HOOK: "pre-delete"}), Some(vec![Sync])),
        ];
        for (annotations, phases) in cases {
            let hook = annotated(&annotations).unwrap().hook;
            assert_eq!(hook.map(|hook| hook.phases), phases, "{annotations}");
        }
    }

    #[test]
    fn an_annotation_that_cannot_be_honoured_is_named() {
        let cases = [
            (json!({key::HOOK: "PostDelete"}), "PostDelete"),
            (json!({key::HOOK: "Sync", key::HOOK_DELETE_POLICY: "Always"}), "Always"),
            (json!({key::WAVE: "first"}), "sync wave"),
            (json!({key::WAVE: 1}), "quote it"),
            (json!({SYNC_OPTIONS: "Replace=true,Force=true"}), "Force=true"),
            (json!(["a"]), "not a map"),
        ];
        for (annotations, expected) in cases {
            let fault = annotated(&annotations).unwrap_err().to_string();
            assert!(fault.starts_with("f: ") && fault.contains(expected), "{fault}");
        }
    }

    #[test]
    fn an_object_saved_from_a_cluster_reads_like_a_written_one() {
        let secret = |metadata: Value, rest: Value| {
            let mut object = rest;
            (object["apiVersion"], object["kind"]) = ("v1".into(), "Secret".into());
            object["metadata"] = metadata;
            Manifest::new(object, String::new()).unwrap().digest
        };
        assert_eq!(
            secret(
                json!({"name": "a", "uid": "1", "labels": null}),
                json!({"data": {"k": "dg=="}, "status": {}})
            ),
            secret(json!({"name": "a"}), json!({"stringData": {"k": "v"}})),
        );
    }
}
