//! Fixtures for the unit tests.

#![expect(clippy::needless_pass_by_value, reason = "callers pass `json!` literals")]

use std::{fs, sync::Arc};

use k8s_openapi::api::core::v1::ConfigMap;
use serde_json::{Value, json};
use tempfile::TempDir;
use towline_git::Checkout;
use towline_schema::{meta::ObjectKey, sync::annotation::TRACKING_ID};

use crate::{
    compare::{Live, ManagedResource, ResourceState},
    health::Verdict,
    resource::{Owner, ResourceId},
    spec::Manifest,
};

pub(crate) fn checkout(files: &[(&str, &str)]) -> (TempDir, Checkout) {
    let parent = TempDir::new().unwrap();
    let checkout = Checkout::empty(parent.path()).unwrap();
    for (path, content) in files {
        let path = checkout.root().join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }
    (parent, checkout)
}

pub(crate) fn owner() -> Owner {
    Owner::new(ObjectKey::new("argocd", "web"), "argocd", "shop")
}

pub(crate) fn argocd_cm(data: &[(&str, &str)]) -> ConfigMap {
    let metadata = json!({"namespace": "argocd", "name": "argocd-cm"});
    let data: Value = data.iter().copied().collect();
    serde_json::from_value(json!({"metadata": metadata, "data": data})).unwrap()
}

fn resource(kind: &str, name: &str, state: ResourceState) -> ManagedResource {
    let namespace = if kind == "Namespace" { "" } else { "shop" }.into();
    let id = ResourceId { group: String::new(), kind: kind.into(), namespace, name: name.into() };
    ManagedResource { id, version: "v1".into(), wanted: None, object: None, live: None, state }
}

/// An object that is in Git and not on the cluster.
pub(crate) fn wanted(kind: &str, name: &str, annotations: Value) -> ManagedResource {
    let metadata = json!({"name": name, "annotations": annotations});
    let object = json!({"apiVersion": "v1", "kind": kind, "metadata": metadata});
    let manifest = Manifest::new(object, String::new()).unwrap();
    let state =
        if manifest.hook.is_some() { ResourceState::Hook } else { ResourceState::OutOfSync };
    ManagedResource { wanted: Some(Arc::new(manifest)), ..resource(kind, name, state) }
}

/// An object that is on the cluster and not in Git. It is [`owner`]'s unless annotated otherwise.
pub(crate) fn extra(kind: &str, name: &str, annotations: Value) -> ManagedResource {
    let resource = resource(kind, name, ResourceState::Extra);
    let mut object = json!({"metadata": {"annotations": annotations}});
    if annotations.get(TRACKING_ID).is_none() {
        object["metadata"]["annotations"][TRACKING_ID] = owner().tracking_id(&resource.id).into();
    }
    ManagedResource {
        live: Some(Live::of(&resource.id, &object, &owner(), Verdict::NoHealth)),
        ..resource
    }
}
