//! The part of an Application that its set decides.

use std::collections::BTreeMap;

use k8s_openapi::{Resource, apimachinery::pkg::apis::meta::v1::OwnerReference};
use kube::core::ObjectMeta;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use towline_schema::{
    argo::{self, Application, set::GENERATED_BY},
    json::RawJson,
    meta::{ObjectKey, is_qualified, is_subdomain, is_word},
};

use crate::{
    budget::check_size,
    spec::{Text, read},
};

type Strings = BTreeMap<String, String>;

/// The snapshots of rollouts store it, so it must stay readable.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Body {
    pub(crate) labels: Strings,
    pub(crate) annotations: Strings,
    pub(crate) finalizers: Vec<String>,
    pub(crate) spec: RawJson,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Written {
    #[serde(default)]
    metadata: Metadata,
    #[serde(default)]
    spec: Value,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Metadata {
    name: Text,
    /// As in Argo CD, an Application is always in its set's namespace.
    #[serde(rename = "namespace")]
    _namespace: Text,
    labels: BTreeMap<String, Text>,
    annotations: BTreeMap<String, Text>,
    finalizers: Vec<String>,
}

impl Body {
    pub(crate) fn of(app: &Application) -> Self {
        Self {
            labels: app.metadata.labels.clone().unwrap_or_default(),
            annotations: app.metadata.annotations.clone().unwrap_or_default(),
            finalizers: app.metadata.finalizers.clone().unwrap_or_default(),
            spec: app.spec.clone().unwrap_or_else(|| json!({}).into()),
        }
    }

    /// The name and body in a rendered template, or in the result of [`Body::tree`].
    pub(crate) fn from_tree(tree: &Value) -> Result<(String, Self), String> {
        let Written { metadata, spec } = read(tree)?;
        let plain = |map: BTreeMap<String, Text>| map.into_iter().map(|(k, v)| (k, v.0)).collect();
        let body = Self {
            labels: plain(metadata.labels),
            annotations: plain(metadata.annotations),
            finalizers: metadata.finalizers,
            spec: spec.into(),
        };
        Ok((metadata.name.0, body))
    }

    pub(crate) fn tree(&self, name: &str) -> Value {
        let Self { labels, annotations, finalizers, spec } = self;
        json!({
            "metadata": {
                "name": name, "labels": labels, "annotations": annotations, "finalizers": finalizers,
            },
            "spec": spec.parse::<Value>().unwrap_or_default(),
        })
    }

    /// Whether it is the same as a live Application's, without copying that.
    pub(crate) fn is_on(&self, app: &Application) -> bool {
        let ObjectMeta { labels, annotations, finalizers, .. } = &app.metadata;
        self.labels.iter().eq(labels.iter().flatten())
            && self.annotations.iter().eq(annotations.iter().flatten())
            && self.finalizers.iter().eq(finalizers.iter().flatten())
            && app.spec.as_ref().is_some_and(|live| means_the_same(live, &self.spec))
    }

    pub(crate) fn mark(&mut self, set: &str) {
        self.annotations.insert(GENERATED_BY.into(), set.into());
    }

    pub(crate) fn manifest(&self, key: &ObjectKey, owners: &[OwnerReference]) -> Value {
        let metadata = ObjectMeta {
            namespace: Some(key.namespace.clone()),
            name: Some(key.name.clone()),
            labels: Some(self.labels.clone()).filter(|map| !map.is_empty()),
            annotations: Some(self.annotations.clone()).filter(|map| !map.is_empty()),
            finalizers: Some(self.finalizers.clone()).filter(|list| !list.is_empty()),
            owner_references: Some(owners.to_vec()).filter(|list| !list.is_empty()),
            ..ObjectMeta::default()
        };
        json!({
            "apiVersion": Application::API_VERSION,
            "kind": Application::KIND,
            "metadata": metadata,
            "spec": self.spec.parse::<Value>().unwrap_or_default(),
        })
    }

    /// Refuses what the API server would, so that a bad row stops its set before any write.
    pub(crate) fn check(&self, name: &str) -> Result<(), String> {
        if name.contains("{{.") || name.contains("{{ .") {
            return Err("its name has a Go template in it; set `goTemplate: true`".into());
        } else if name.contains("{{") || name.contains("<no value>") {
            return Err("its name uses a parameter that its generator does not give".into());
        } else if !is_subdomain(name) {
            let rule = "at most 253 lower-case letters, digits, dashes and dots";
            return Err(format!(
                "its name is not valid: use {rule}, with a letter or digit at each end"
            ));
        }
        let mut keys = self.labels.keys().chain(self.annotations.keys()).chain(&self.finalizers);
        if let Some(key) = keys.find(|key| !is_qualified(key)) {
            return Err(format!(
                "{key:?} is not a valid name for a label, annotation or finalizer"
            ));
        }
        if let Some((key, value)) =
            self.labels.iter().find(|(_, value)| !value.is_empty() && !is_word(value))
        {
            let rule = "at most 63 letters, digits, dashes, underscores and dots";
            return Err(format!("its label {key} cannot be {value:?}: use {rule}"));
        }
        check_size(
            self.annotations.values().map(String::len).sum::<usize>() + self.spec.as_str().len(),
        )
    }

    pub(crate) fn cascades(&self) -> bool {
        self.finalizers.iter().any(|finalizer| argo::cascades(finalizer))
    }
}

/// An Argo CD that syncs an Application also tidies its spec, which must not be undone.
fn means_the_same(live: &RawJson, wanted: &RawJson) -> bool {
    let normal = |spec: &RawJson| {
        let mut spec = spec.parse().unwrap_or_default();
        argo::normalise(&mut spec);
        spec
    };
    live.as_str() == wanted.as_str() || normal(live) == normal(wanted)
}
