//! The report on an ApplicationSet: how each of its Applications is doing on its cluster.

use k8s_openapi::NamespaceResourceScope;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::{
    CustomResourceDefinition, CustomResourceDefinitionNames, CustomResourceDefinitionSpec,
    CustomResourceDefinitionVersion, CustomResourceValidation,
};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kube::CustomResourceExt;
use kube::core::ApiResource;
use schemars::JsonSchema;
use schemars::generate::SchemaSettings;
use serde::{Deserialize, Serialize, Serializer, ser::SerializeStruct};

use crate::json::tight;

/// The label that names a report's set, as `namespace.name`, cut to fit.
pub const SET_LABEL: &str = crate::pull::wire::annotation::HOSTING_SET;
/// The annotation that says what was left out of a report to keep it small.
pub const CUT_ANNOTATION: &str = "towline.dev/cut";

/// The types of the conditions that the status aggregator keeps on a hub Application.
pub mod condition {
    /// Where to find more.
    pub const ADDITIONAL_STATUS: &str = "AdditionalStatusReport";
    /// The errors of the copy on the spoke.
    pub const SPOKE_ERROR: &str = "SpokeError";
    /// The warnings of the copy on the spoke.
    pub const SPOKE_WARNING: &str = "SpokeWarning";
}

/// How the Applications of one ApplicationSet are doing on their clusters.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
pub struct MulticlusterApplicationSetReport {
    /// The name and namespace are those of the set.
    #[schemars(skip)]
    pub metadata: ObjectMeta,
    /// The report itself. It is no subresource, and is written with the object.
    #[serde(default)]
    pub statuses: Statuses,
}

impl Serialize for MulticlusterApplicationSetReport {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        use k8s_openapi::Resource;
        let mut object = serializer.serialize_struct(Self::KIND, 4)?;
        object.serialize_field("apiVersion", Self::API_VERSION)?;
        object.serialize_field("kind", Self::KIND)?;
        object.serialize_field("metadata", &self.metadata)?;
        object.serialize_field("statuses", &self.statuses)?;
        object.end()
    }
}

/// The content of a report.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Statuses {
    /// One entry for each Application, sorted by cluster.
    #[serde(default, skip_serializing_if = "Vec::is_empty", deserialize_with = "tight")]
    pub cluster_conditions: Vec<Entry>,
    /// The objects that the Applications deploy.
    #[serde(default, skip_serializing_if = "Vec::is_empty", deserialize_with = "tight")]
    pub resources: Vec<ResourceRef>,
    /// Totals, which count clusters.
    #[serde(default)]
    pub summary: Summary,
}

/// The state of one Application on one cluster.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Entry {
    /// The Application's namespace and name, the cluster and the work, joined by slashes.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub app: String,
    /// The cluster that runs the Application.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub cluster: String,
    /// Errors and warnings.
    #[serde(default, skip_serializing_if = "Vec::is_empty", deserialize_with = "tight")]
    pub conditions: Vec<Problem>,
    /// Argo CD's health status.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub health_status: String,
    /// The phase of the last sync operation.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub operation_state_phase: String,
    /// When the last sync operation began.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub operation_state_started_at: String,
    /// The revision that the cluster was compared with.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub sync_revision: String,
    /// Argo CD's sync status.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub sync_status: String,
}

/// An error or a warning about an Application.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Problem {
    /// The kind of problem, such as `SyncError`.
    #[serde(rename = "type", default, skip_serializing_if = "String::is_empty")]
    pub kind: String,
    /// What went wrong.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub message: String,
}

impl Problem {
    /// Whether it is an error. Argo CD tells by the end of the type, and so do we.
    pub fn is_error(&self) -> bool {
        self.kind.ends_with("Error")
    }
}

/// An object that an Application deploys.
// The fields are in the order that reports sort by.
#[derive(
    Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "camelCase")]
pub struct ResourceRef {
    /// The object's name.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub name: String,
    /// Its kind.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub kind: String,
    /// Its namespace, if it has one.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub namespace: String,
    /// Its group and version.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub api_version: String,
}

/// How many clusters are in each state.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Summary {
    /// Clusters with at least one Application of the set.
    pub clusters: Count,
    /// Clusters whose Applications are all Synced.
    pub synced: Count,
    /// The other clusters.
    pub not_synced: Count,
    /// Clusters whose Applications are all Healthy.
    pub healthy: Count,
    /// The other clusters.
    pub not_healthy: Count,
    /// Clusters with an Application that is Progressing. They also count as not healthy.
    pub in_progress: Count,
}

/// A number, written as a decimal string.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(from = "String", into = "String")]
pub struct Count(pub usize);

// One report edited by hand must not make the list of all reports unreadable.
impl From<String> for Count {
    fn from(text: String) -> Self {
        Self(text.parse().unwrap_or_default())
    }
}

impl From<Count> for String {
    fn from(count: Count) -> Self {
        count.0.to_string()
    }
}

impl k8s_openapi::Resource for MulticlusterApplicationSetReport {
    const API_VERSION: &'static str = "apps.open-cluster-management.io/v1alpha1";
    const GROUP: &'static str = "apps.open-cluster-management.io";
    const KIND: &'static str = "MulticlusterApplicationSetReport";
    const VERSION: &'static str = "v1alpha1";
    const URL_PATH_SEGMENT: &'static str = "multiclusterapplicationsetreports";
    type Scope = NamespaceResourceScope;
}

impl k8s_openapi::Metadata for MulticlusterApplicationSetReport {
    type Ty = ObjectMeta;

    fn metadata(&self) -> &ObjectMeta {
        &self.metadata
    }

    fn metadata_mut(&mut self) -> &mut ObjectMeta {
        &mut self.metadata
    }
}

// kube's derive cannot describe a kind that has no `spec`.
impl CustomResourceExt for MulticlusterApplicationSetReport {
    fn crd() -> CustomResourceDefinition {
        let resource = Self::api_resource();
        let schema = SchemaSettings::openapi3()
            .with(|settings| {
                settings.inline_subschemas = true;
                settings.meta_schema = None;
            })
            .with_transform(schemars::transform::RecursiveTransform(drop_default))
            .into_generator()
            .into_root_schema_for::<Self>();
        let schema = serde_json::from_value(schema.to_value())
            .expect("a schema of strings, lists and objects is valid in a CRD");
        CustomResourceDefinition {
            metadata: ObjectMeta { name: Some(Self::crd_name().into()), ..ObjectMeta::default() },
            spec: CustomResourceDefinitionSpec {
                group: resource.group,
                names: CustomResourceDefinitionNames {
                    list_kind: Some(format!("{}List", resource.kind)),
                    singular: Some(resource.kind.to_lowercase()),
                    kind: resource.kind,
                    plural: resource.plural,
                    short_names: Some(Self::shortnames().iter().map(|&name| name.into()).collect()),
                    categories: None,
                },
                scope: "Namespaced".into(),
                versions: vec![CustomResourceDefinitionVersion {
                    name: resource.version,
                    served: true,
                    storage: true,
                    schema: Some(CustomResourceValidation { open_api_v3_schema: Some(schema) }),
                    ..CustomResourceDefinitionVersion::default()
                }],
                ..CustomResourceDefinitionSpec::default()
            },
            status: None,
        }
    }

    fn crd_name() -> &'static str {
        "multiclusterapplicationsetreports.apps.open-cluster-management.io"
    }

    fn api_resource() -> ApiResource {
        ApiResource::erase::<Self>(&())
    }

    fn shortnames() -> &'static [&'static str] {
        &["appsetreport", "appsetreports"]
    }
}

/// Defaults help us read a report; the API server must not write them into one.
fn drop_default(schema: &mut schemars::Schema) {
    schema.remove("default");
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn totals_are_decimal_strings() {
        let summary: Summary =
            serde_json::from_value(json!({"clusters": "12", "synced": "many"})).unwrap();
        assert_eq!((summary.clusters, summary.synced), (Count(12), Count(0)));
        assert_eq!(serde_json::to_value(summary).unwrap()["clusters"], "12");
    }

    #[test]
    fn the_crd_has_top_level_statuses_and_no_defaults() {
        let crd = serde_json::to_value(MulticlusterApplicationSetReport::crd()).unwrap();
        let statuses = &crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["statuses"]
            ["properties"];
        assert_eq!(statuses["summary"]["properties"]["notHealthy"]["type"], "string");
        assert_eq!(statuses["clusterConditions"]["items"]["properties"]["app"]["type"], "string");
        assert!(!crd.to_string().contains("\"default\""));
    }
}
