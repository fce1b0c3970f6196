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
const WAVES: [&str; 2] = [key::WAVE, key::HELM_HOOK_WEIGHT];
/// Each phase, with Argo CD's word for it and Helm's words.
const EVENTS: [(SyncPhase, &str, &[&str]); 6] = [
    (SyncPhase::PreSync, "PreSync", &["pre-install", "pre-upgrade"]),
    (SyncPhase::Sync, "Sync", &[]),
    (SyncPhase::PostSync, "PostSync", &["post-install", "post-upgrade"]),
    (SyncPhase::SyncFail, "SyncFail", &[]),
    (SyncPhase::PreDelete, "PreDelete", &["pre-delete"]),
    (SyncPhase::PostDelete, "PostDelete", &["post-delete"]),
];
const SKIP: &str = "Skip";
/// A sync is neither a test nor a rollback.
const IDLE_HELM_EVENTS: [&str; 6] =
    ["crd-install", "pre-rollback", "post-rollback", "test", "test-success", "test-failure"];
/// Each in Argo CD's spelling and in Helm's.
const DELETE_POLICIES: [[&str; 2]; 3] = [
    ["BeforeHookCreation", "before-hook-creation"],
    ["HookSucceeded", "hook-succeeded"],
    ["HookFailed", "hook-failed"],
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
    PreDelete,
    PostDelete,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Hook {
    /// Empty for one that no sync runs, such as a Helm test.
    pub(crate) phases: Vec<SyncPhase>,
    /// Those in which it runs when its Application is deleted.
    pub(crate) delete_phases: Vec<SyncPhase>,
    pub(crate) deleted_before_creation: bool,
    pub(crate) deleted_on_success: bool,
    pub(crate) deleted_on_failure: bool,
}

/// The kind that a CRD brings.
#[derive(Clone, Debug)]
pub(crate) struct Definition {
    pub(crate) group: String,
    pub(crate) kind: String,
    pub(crate) versions: Vec<String>,
    pub(crate) namespaced: bool,
}

#[derive(Clone, Debug)]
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
    /// About an annotation that is passed over, as Argo CD passes over it.
    pub(crate) warning: Option<String>,
}

impl Manifest {
    pub(crate) fn new(object: Value, origin: String) -> Result<Self, Fault> {
        Self::read(object, &origin).map_err(|fault| fault.at(origin))
    }

    /// The manifest as a hook that runs in just this phase of a deletion, if it is one.
    pub(crate) fn as_delete_hook(&self, phase: SyncPhase) -> Option<Self> {
        let hook = self.hook.as_ref().filter(|hook| hook.delete_phases.contains(&phase))?;
        // Argo CD's `executeHooks` deletes a failed hook whatever its policy, so as to run it again.
        let hook = Hook { phases: vec![phase], deleted_before_creation: true, ..hook.clone() };
        Some(Self { hook: Some(hook), ..self.clone() })
    }

    fn read(mut object: Value, origin: &str) -> Result<Self, Fault> {
        let required = |name: &str, value: &Value| match text(value) {
            "" => Err(Fault::Invalid(format!("{name} is missing, or is not a string"))),
            text => Ok(text.to_owned()),
        };
        let api_version = required("apiVersion", &object["apiVersion"])?;
        let (group, version) = api_version.split_once('/').unwrap_or(("", &api_version));
        let (options, unknown_option) = SyncOptions::salvage(listed(&object, SYNC_OPTIONS));
        let (metadata, hook) = (&object["metadata"], Hook::of(&object, options));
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
            wave: sync_wave(&object).unwrap_or_default(),
            warning: unknown_option.or_else(|| unknown_word(&object)),
            options,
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
    WAVES.into_iter().find_map(|name| annotation(object, name).trim().parse().ok())
}

pub(crate) fn is_hook(object: &Value) -> bool {
    listed(object, key::HOOK).next().is_some()
        || listed(object, key::HELM_HOOK).any(|event| event != "crd-install")
}

impl Hook {
    fn of(object: &Value, options: SyncOptions) -> Option<Self> {
        is_hook(object).then_some(())?;
        let is_delete = |phase: &SyncPhase| *phase >= SyncPhase::PreDelete;
        let has = |name, words: &[&str]| listed(object, name).any(|word| words.contains(&word));
        // Argo CD's annotation takes the place of Helm's, unless it names only phases of a deletion.
        let has_own = |is_for_deletion: bool| {
            let mut own = EVENTS.iter().filter(|(phase, ..)| !is_for_deletion && !is_delete(phase));
            has(key::HOOK, &[SKIP]) || own.any(|(_, word, _)| has(key::HOOK, &[word]))
        };
        let named = EVENTS.into_iter().filter(|(phase, word, helms)| {
            has(key::HOOK, &[word]) || (has(key::HELM_HOOK, helms) && !has_own(is_delete(phase)))
        });
        let (delete_phases, phases) = named.map(|(phase, ..)| phase).partition(is_delete);

        let deleted = DELETE_POLICIES.map(|words| {
            has(key::HOOK_DELETE_POLICY, &words) || has(key::HELM_HOOK_DELETE_POLICY, &words)
        });
        let [before, deleted_on_success, deleted_on_failure] = deleted;
        let is_recreated = options.force == Some(true) && options.replace == Some(true);
        Some(Self {
            phases,
            delete_phases,
            deleted_before_creation: before || is_recreated || !deleted.contains(&true),
            deleted_on_success,
            deleted_on_failure,
        })
    }
}

/// Says which word in the annotations of hooks and waves means nothing, if any does.
fn unknown_word(object: &Value) -> Option<String> {
    let is_known = |name: &str, word: &str| match name {
        key::HOOK => word == SKIP || EVENTS.iter().any(|(_, own, _)| *own == word),
        key::HELM_HOOK => {
            IDLE_HELM_EVENTS.contains(&word)
                || EVENTS.iter().any(|(.., helms)| helms.contains(&word))
        }
        key::WAVE | key::HELM_HOOK_WEIGHT => word.parse::<i32>().is_ok(),
        _ => DELETE_POLICIES.as_flattened().contains(&word),
    };
    let names = [key::HOOK, key::HELM_HOOK, key::HOOK_DELETE_POLICY, key::HELM_HOOK_DELETE_POLICY];
    names.into_iter().chain(WAVES).find_map(|name| {
        let word = listed(object, name).find(|word| !is_known(name, word))?;
        Some(format!("{word:?} means nothing in the annotation {name}, and is ignored"))
    })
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
    if secret::is_secret(object)
        && let Some(Value::Object(texts)) = object.get_mut("stringData")
    {
        // Once folded, a null would be an empty value.
        texts.retain(|_, text| !text.is_null());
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
    fn a_delete_hook_runs_in_no_sync_unless_it_says_so() {
        use SyncPhase::*;
        let cases = [
            (json!({key::HOOK: "PostDelete"}), vec![], vec![PostDelete]),
            (json!({key::HELM_HOOK: "post-upgrade,pre-delete"}), vec![PostSync], vec![PreDelete]),
            (json!({key::HOOK: "Sync", key::HELM_HOOK: "pre-delete"}), vec![Sync], vec![PreDelete]),
            (json!({key::HOOK: "Skip", key::HELM_HOOK: "pre-delete"}), vec![], vec![]),
        ];
        for (annotations, phases, delete_phases) in cases {
            let hook = annotated(&annotations).unwrap().hook.unwrap();
            assert_eq!((hook.phases, hook.delete_phases), (phases, delete_phases), "{annotations}");
        }
    }

    #[test]
    fn a_word_that_argo_cd_ignores_gets_only_a_warning() {
        let cases = [
            (json!({key::HOOK: "PreSink", key::WAVE: "2"}), "PreSink", 2),
            (json!({key::HOOK: "Sync", key::HOOK_DELETE_POLICY: "Always"}), "Always", 0),
            (json!({key::WAVE: "first", key::HELM_HOOK_WEIGHT: "-5"}), "first", -5),
            (json!({SYNC_OPTIONS: "Replace=true,Forse=true"}), "Forse=true", 0),
        ];
        for (annotations, word, wave) in cases {
            let manifest = annotated(&annotations).unwrap();
            assert!(manifest.warning.unwrap().contains(word), "{annotations}");
            assert_eq!(manifest.wave, wave, "{annotations}");
        }
    }

    #[test]
    fn malformed_annotations_are_named() {
        let cases = [(json!({key::WAVE: 1}), "quote it"), (json!(["a"]), "not a map")];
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
