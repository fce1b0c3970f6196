//! The `Update` strategy: the manifest replaces the object's content, by the rules of its kind.
//! They follow OCM's `pkg/work/spoke/apply/update_apply.go`, and OpenShift's library-go under it.

use json_patch::jsonptr::Pointer;
use serde_json::{Map, Value};
use towline_apply::{
    compare::{is_zero, normalise},
    manifest::{RBAC, keep_filled_in},
    secret,
};
use towline_schema::work::wire::annotation::SPEC_HASH;

use super::{
    drift::{Diff, History, Write, compare},
    spec_hash,
};
use crate::{
    error::Fault,
    metadata::{annotate, annotation, drop_server_fields},
};

const DEFAULT_CLASS: &str = "storageclass.kubernetes.io/is-default-class";

/// Keys that OpenShift adds to a ConfigMap, and the label or annotation that asks for each.
const INJECTED_KEYS: [(&str, &str, &str); 2] = [
    ("ca-bundle.crt", "labels", "config.openshift.io/inject-trusted-cabundle"),
    ("service-ca.crt", "annotations", "service.beta.openshift.io/inject-cabundle"),
];

/// Fields that a cluster fills in, and that must stay where the manifest leaves them out.
fn filled_in(group: &str, kind: &str) -> &'static [&'static str] {
    match (group, kind) {
        ("", "PersistentVolume") => &["/spec/claimRef"],
        ("", "PersistentVolumeClaim") => &["/spec/volumeName", "/spec/storageClassName"],
        ("apiregistration.k8s.io", "APIService") => &["/spec/caBundle"],
        ("apiextensions.k8s.io", _) => &["/spec/conversion/webhook/clientConfig/caBundle"],
        ("batch", "Job") => &[
            "/spec/selector",
            "/spec/template/metadata/labels/batch.kubernetes.io~1controller-uid",
            "/spec/template/metadata/labels/batch.kubernetes.io~1job-name",
            "/spec/template/metadata/labels/controller-uid",
            "/spec/template/metadata/labels/job-name",
        ],
        _ => &[],
    }
}

/// The object to create from a manifest.
pub(super) fn created(manifest: Value) -> Result<Value, Fault> {
    let mut object = prepared(manifest)?;
    for field in ["labels", "annotations"] {
        if let Some(Value::Object(entries)) = object["metadata"].get_mut(field) {
            entries.retain(|key, _| !key.ends_with('-'));
        }
    }
    Ok(object)
}

pub(super) fn diff(manifest: Value, live: &Value, history: History) -> Result<Diff, Fault> {
    let wanted = prepared(manifest)?;
    let merged = merged(&wanted, live);
    let (residue, is_drift) = compare(merged.clone(), live.clone(), history);
    let write = match is_drift {
        false => None,
        true if needs_recreation(&merged, live) => {
            Some(Write::Recreate(successor(&merged, &wanted)))
        }
        true => Some(Write::Replace(merged)),
    };
    Ok(Diff { write, residue })
}

/// Whether two manifests leave the same object, whichever is applied first.
pub(super) fn commute(one: Value, other: Value, live: Option<&Value>) -> bool {
    let (Ok(one), Ok(other)) = (prepared(one), prepared(other)) else { return true };
    let after = |first, second| {
        let mut object = merged(second, &merged(first, live.unwrap_or(&one)));
        normalise(&mut object);
        object
    };
    after(&one, &other) == after(&other, &one)
}

fn prepared(mut manifest: Value) -> Result<Value, Fault> {
    let Some(Value::Object(metadata)) = manifest.get_mut("metadata") else {
        return Err(Fault::Unidentified("metadata"));
    };
    metadata.remove("ownerReferences");
    let hash = match group_and_kind(&manifest) {
        ("", "Service") => Some(spec_hash::of_service(&manifest["spec"])),
        ("storage.k8s.io", "CSIDriver") => Some(spec_hash::of_csi_driver(&manifest["spec"])),
        _ => None,
    };
    if let Some(hash) = hash {
        annotate(&mut manifest, SPEC_HASH, hash);
    }
    secret::fold(&mut manifest, secret::OnConflict::Refuse)?;
    if group_and_kind(&manifest) == ("", "ConfigMap")
        && let Some(fields) = manifest.as_object_mut()
    {
        // The server drops an empty `data`, which would cost a write after each restart.
        fields.retain(|_, field| !field.as_object().is_some_and(Map::is_empty));
    }
    Ok(manifest)
}

fn group_and_kind(object: &Value) -> (&str, &str) {
    let api_version = object["apiVersion"].as_str().unwrap_or_default();
    let group = api_version.split_once('/').map_or("", |(group, _)| group);
    (group, object["kind"].as_str().unwrap_or_default())
}

/// What `live` becomes under the manifest `wanted`.
fn merged(wanted: &Value, live: &Value) -> Value {
    let (group, kind) = group_and_kind(wanted);
    let mut object = match (group, kind) {
        ("", "Namespace" | "ServiceAccount" | "Pod") => live.clone(),
        ("", "ConfigMap") => with_fields(live, wanted, &["data", "binaryData"]),
        ("", "Secret") => merged_secret(wanted, live),
        (RBAC, "ClusterRole") if !wanted["aggregationRule"].is_null() => {
            with_fields(live, wanted, &["aggregationRule"])
        }
        _ => with_fields(wanted, live, &["metadata", "status"]),
    };
    for field in ["labels", "annotations"] {
        let entries = merged_entries(&live["metadata"][field], &wanted["metadata"][field]);
        object["metadata"][field] = entries.into();
    }
    keep_filled_in(&mut object, live);
    for pointer in filled_in(group, kind) {
        keep_if_omitted(&mut object, live, pointer);
    }
    match (group, kind) {
        ("", "ConfigMap") => {
            for (key, field, request) in INJECTED_KEYS {
                if wanted["metadata"][field][request] == "true" {
                    keep_if_omitted(&mut object, live, &format!("/data/{key}"));
                }
            }
        }
        // Load balancers fill these in. They go only when the hub changes the spec, as with OCM.
        ("", "Service") if annotation(wanted, SPEC_HASH) == annotation(live, SPEC_HASH) => {
            for pointer in ["/spec/externalIPs", "/spec/loadBalancerClass", "/spec/loadBalancerIP"]
            {
                keep_if_omitted(&mut object, live, pointer);
            }
        }
        ("admissionregistration.k8s.io", _) => keep_ca_bundles(&mut object, live),
        ("storage.k8s.io", "StorageClass") => {
            if let Some(choice) = annotation(live, DEFAULT_CLASS) {
                annotate(&mut object, DEFAULT_CLASS, choice.into());
            }
        }
        _ => {}
    }
    object
}

/// `base` with these top-level fields as `source` has them, or lacks them.
fn with_fields(base: &Value, source: &Value, fields: &[&str]) -> Value {
    let mut object = base.as_object().cloned().unwrap_or_default();
    for &field in fields {
        object.remove(field);
        object.extend(source.get(field).map(|value| (field.to_owned(), value.clone())));
    }
    object.into()
}

/// Labels or annotations. A key written `name-` removes `name`.
fn merged_entries(live: &Value, wanted: &Value) -> Map<String, Value> {
    let mut entries = live.as_object().cloned().unwrap_or_default();
    for (key, value) in wanted.as_object().into_iter().flatten() {
        match key.strip_suffix('-') {
            Some(removed) => entries.remove(removed),
            None => entries.insert(key.clone(), value.clone()),
        };
    }
    entries
}

fn merged_secret(wanted: &Value, live: &Value) -> Value {
    let mut secret = with_fields(live, wanted, &["data"]);
    secret["type"] = secret_type(wanted).into();
    if secret["type"] == "kubernetes.io/service-account-token" {
        let both =
            [live, wanted].into_iter().filter_map(|secret| secret["data"].as_object()).flatten();
        secret["data"] =
            both.map(|(key, value)| (key.clone(), value.clone())).collect::<Map<_, _>>().into();
    }
    secret
}

fn secret_type(secret: &Value) -> &str {
    secret["type"].as_str().filter(|type_| !type_.is_empty()).unwrap_or("Opaque")
}

fn keep_if_omitted(object: &mut Value, live: &Value, pointer: &str) {
    // A conversion webhook that the manifest drops must not come back for the sake of its CA.
    let parent_is_dropped =
        pointer.strip_suffix("/caBundle").is_some_and(|parent| object.pointer(parent).is_none());
    if object.pointer(pointer).is_none_or(is_zero)
        && !parent_is_dropped
        && let (Some(value), Ok(pointer)) = (live.pointer(pointer), Pointer::parse(pointer))
    {
        // It fails only on a list where a map belongs, which the server will refuse.
        let _ = pointer.assign(object, value.clone());
    }
}

fn keep_ca_bundles(configuration: &mut Value, live: &Value) {
    let Some(Value::Array(webhooks)) = configuration.get_mut("webhooks") else { return };
    for webhook in webhooks {
        let mut earlier = live["webhooks"].as_array().into_iter().flatten();
        if let Some(earlier) = earlier.find(|earlier| earlier["name"] == webhook["name"]) {
            keep_if_omitted(webhook, earlier, "/clientConfig/caBundle");
        }
    }
}

fn needs_recreation(merged: &Value, live: &Value) -> bool {
    let differs = |field: &str, default: &str| {
        let or_default =
            |value: &Value| if is_zero(value) { default.into() } else { value.clone() };
        or_default(&merged[field]) != or_default(&live[field])
    };
    match group_and_kind(live) {
        ("", "Secret") => {
            differs("type", "Opaque") || (live["immutable"] == true && differs("data", ""))
        }
        ("storage.k8s.io", "StorageClass") => {
            differs("provisioner", "")
                || differs("parameters", "")
                || differs("reclaimPolicy", "Delete")
                || differs("volumeBindingMode", "Immediate")
        }
        ("storage.k8s.io", "CSIDriver") => annotation(live, SPEC_HASH)
            .is_some_and(|hash| annotation(merged, SPEC_HASH) != Some(hash)),
        _ => false,
    }
}

/// The merged object as a new one, which keeps its labels, annotations and owners.
fn successor(merged: &Value, wanted: &Value) -> Value {
    let mut object = with_fields(merged, wanted, &["immutable"]);
    drop_server_fields(&mut object);
    object
}
