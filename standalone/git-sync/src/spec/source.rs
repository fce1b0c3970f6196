//! Where an Application's manifests come from, and the options of the tool that renders them.

#![expect(clippy::struct_excessive_bools, reason = "the shapes are Argo CD's")]

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use serde::{Deserialize, Deserializer, Serialize, de::Error as _};
use serde_json::Value;

/// One source, or several that take its place. Status fields come in the same two spellings.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub(crate) struct Sources {
    pub(crate) each: Vec<Source>,
    pub(crate) are_several: bool,
}

impl Sources {
    pub(crate) fn new(source: Option<&Source>, sources: &[Source]) -> Self {
        let are_several = !sources.is_empty();
        let each =
            if are_several { sources.to_vec() } else { source.into_iter().cloned().collect() };
        Self { each, are_several }
    }
}

#[derive(Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Source {
    #[serde(rename = "repoURL")]
    pub(crate) repo_url: String,
    pub(crate) target_revision: String,
    pub(crate) tag_prefix: String,
    pub(crate) path: String,
    pub(crate) chart: String,
    #[serde(rename = "ref")]
    pub(crate) reference: String,
    pub(crate) directory: Directory,
    pub(crate) helm: Helm,
    pub(crate) kustomize: Kustomize,
    /// Even an empty one asks for a plugin to be found.
    pub(crate) plugin: Option<Plugin>,
    name: String,
}

impl Source {
    /// Whether it is in a Git repository, and not a chart's repository or a registry.
    pub(crate) fn is_git(&self) -> bool {
        towline_schema::argo::is_git_source(&self.repo_url, &self.chart)
    }
}

/// What renders a source. The names are those of Argo CD's `status.sourceType`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub(crate) enum SourceType {
    Directory,
    Helm,
    Kustomize,
    Plugin,
    /// The source only lends its files to another, by its `ref`.
    #[serde(rename = "")]
    Reference,
}

#[derive(Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Directory {
    pub(crate) recurse: bool,
    pub(crate) include: String,
    pub(crate) exclude: String,
    pub(crate) disable_extension_filter: bool,
    pub(crate) jsonnet: Jsonnet,
}

#[derive(Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Jsonnet {
    pub(crate) ext_vars: Vec<JsonnetVariable>,
    pub(crate) tlas: Vec<JsonnetVariable>,
    pub(crate) libs: Vec<String>,
}

#[derive(Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct JsonnetVariable {
    pub(crate) name: String,
    pub(crate) value: String,
    pub(crate) code: bool,
}

#[derive(Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Plugin {
    pub(crate) name: String,
    pub(crate) env: Vec<PluginVariable>,
    pub(crate) parameters: Vec<PluginParameter>,
}

#[derive(Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct PluginVariable {
    pub(crate) name: String,
    pub(crate) value: String,
}

/// A plugin reads this as JSON, so the fields are written as Argo CD writes them.
#[derive(Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct PluginParameter {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) array: Option<Vec<String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) map: Option<BTreeMap<String, String>>,
    pub(crate) name: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) string: Option<String>,
}

#[derive(Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Helm {
    pub(crate) release_name: String,
    pub(crate) namespace: String,
    pub(crate) value_files: Vec<String>,
    pub(crate) ignore_missing_value_files: bool,
    pub(crate) values: String,
    pub(crate) values_object: Option<Value>,
    pub(crate) parameters: Vec<Parameter>,
    pub(crate) file_parameters: Vec<FileParameter>,
    pub(crate) kube_version: String,
    pub(crate) api_versions: Vec<String>,
    pub(crate) skip_crds: bool,
    pub(crate) skip_tests: bool,
    pub(crate) skip_schema_validation: bool,
    pub(crate) pass_credentials: bool,
    pub(crate) version: String,
}

#[derive(Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Parameter {
    pub(crate) name: String,
    pub(crate) value: String,
    pub(crate) force_string: bool,
}

#[derive(Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct FileParameter {
    pub(crate) name: String,
    pub(crate) path: String,
}

#[derive(Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Kustomize {
    pub(crate) name_prefix: String,
    pub(crate) name_suffix: String,
    pub(crate) namespace: String,
    pub(crate) images: Vec<String>,
    pub(crate) replicas: Vec<Replicas>,
    pub(crate) common_labels: BTreeMap<String, String>,
    pub(crate) force_common_labels: bool,
    pub(crate) label_without_selector: bool,
    pub(crate) label_include_templates: bool,
    pub(crate) common_annotations: BTreeMap<String, String>,
    pub(crate) force_common_annotations: bool,
    pub(crate) common_annotations_envsubst: bool,
    pub(crate) patches: Vec<Value>,
    pub(crate) components: Vec<String>,
    pub(crate) ignore_missing_components: bool,
    pub(crate) version: String,
    pub(crate) kube_version: String,
    pub(crate) api_versions: Vec<String>,
}

#[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Replicas {
    pub(crate) name: String,
    #[serde(deserialize_with = "count")]
    pub(crate) count: i32,
}

fn count<'de, D: Deserializer<'de>>(deserializer: D) -> Result<i32, D::Error> {
    match IntOrString::deserialize(deserializer)? {
        IntOrString::Int(count) => Ok(count),
        IntOrString::String(text) => text.parse().map_err(D::Error::custom),
    }
}
