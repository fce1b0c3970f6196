//! Kinds that other projects define, of which towline reads a few fields.
//!
//! Their types are views. They cannot be serialized, because writing a view back would erase
//! the fields that it leaves out: change such objects with patches.

use std::any::TypeId;

use k8s_openapi::NamespaceResourceScope;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::{
    CustomResourceColumnDefinition, CustomResourceDefinition, CustomResourceDefinitionNames,
    CustomResourceDefinitionSpec, CustomResourceDefinitionVersion, CustomResourceSubresourceStatus,
    CustomResourceSubresources, CustomResourceValidation, JSONSchemaProps,
};
use kube::{CustomResourceExt, core::ObjectMeta};
use serde::{Deserialize, Deserializer, de::DeserializeOwned};
use serde_json::{Value, value::RawValue};

use crate::json::tightened;

/// Implements `Resource` and `CustomResourceExt` for a struct with a `metadata` field.
macro_rules! foreign_kind {
    ($kind:ident, $scope:ident, $group:literal / $version:literal / $plural:literal,
     short: $short:expr, $shape:expr) => {
        impl k8s_openapi::Resource for $kind {
            const API_VERSION: &str = concat!($group, "/", $version);
            const GROUP: &str = $group;
            const KIND: &str = stringify!($kind);
            const VERSION: &str = $version;
            const URL_PATH_SEGMENT: &str = $plural;
            type Scope = k8s_openapi::$scope;
        }

        impl k8s_openapi::Metadata for $kind {
            type Ty = kube::core::ObjectMeta;

            fn metadata(&self) -> &Self::Ty {
                &self.metadata
            }

            fn metadata_mut(&mut self) -> &mut Self::Ty {
                &mut self.metadata
            }
        }

        impl kube::CustomResourceExt for $kind {
            fn crd() -> $crate::foreign::Crd {
                $shape.crd::<Self>()
            }

            fn crd_name() -> &'static str {
                concat!($plural, ".", $group)
            }

            fn api_resource() -> kube::core::ApiResource {
                kube::core::ApiResource::erase::<Self>(&())
            }

            fn shortnames() -> &'static [&'static str] {
                &$short
            }
        }
    };
}
pub(crate) use foreign_kind;

pub(crate) type Crd = CustomResourceDefinition;

/// What a CRD says beyond the kind's names.
pub(crate) struct Shape {
    /// The top-level fields, each an object of any content.
    pub(crate) fields: &'static [&'static str],
    pub(crate) status_subresource: bool,
    /// kubectl's columns, as heading and path.
    pub(crate) columns: &'static [(&'static str, &'static str)],
}

impl Shape {
    pub(crate) fn crd<K>(&self) -> Crd
    where
        K: CustomResourceExt + k8s_openapi::Resource<Scope: 'static>,
    {
        let open = || JSONSchemaProps {
            type_: Some("object".into()),
            x_kubernetes_preserve_unknown_fields: Some(true),
            ..Default::default()
        };
        let properties = self.fields.iter().map(|&field| (field.to_owned(), open())).collect();
        let column = |type_: &str, name: &str, path: &str| CustomResourceColumnDefinition {
            name: name.into(),
            json_path: path.into(),
            type_: type_.into(),
            ..Default::default()
        };
        let columns = self.columns.iter().map(|(name, path)| column("string", name, path));
        let age = column("date", "Age", ".metadata.creationTimestamp");
        let version = CustomResourceDefinitionVersion {
            name: K::VERSION.into(),
            served: true,
            storage: true,
            schema: Some(CustomResourceValidation {
                open_api_v3_schema: Some(JSONSchemaProps {
                    properties: Some(properties),
                    ..open()
                }),
            }),
            subresources: self.status_subresource.then(|| CustomResourceSubresources {
                status: Some(CustomResourceSubresourceStatus(serde_json::json!({}))),
                scale: None,
            }),
            additional_printer_columns: Some(columns.chain([age]).collect()),
            ..Default::default()
        };
        let namespaced = TypeId::of::<K::Scope>() == TypeId::of::<NamespaceResourceScope>();
        let short_names: Vec<_> = K::shortnames().iter().map(|&name| name.to_owned()).collect();
        Crd {
            metadata: ObjectMeta { name: Some(K::crd_name().into()), ..Default::default() },
            spec: CustomResourceDefinitionSpec {
                group: K::GROUP.into(),
                names: CustomResourceDefinitionNames {
                    kind: K::KIND.into(),
                    list_kind: Some(format!("{}List", K::KIND)),
                    plural: K::URL_PATH_SEGMENT.into(),
                    singular: Some(K::KIND.to_lowercase()),
                    short_names: (!short_names.is_empty()).then_some(short_names),
                    categories: None,
                },
                scope: if namespaced { "Namespaced" } else { "Cluster" }.into(),
                versions: vec![version],
                ..Default::default()
            },
            status: None,
        }
    }
}

/// Reads a field of the wrong shape as empty, so that one bad object cannot fail a whole list.
pub(crate) fn lenient<'de, D, T>(deserializer: D) -> Result<T, D::Error>
where
    D: Deserializer<'de>,
    T: DeserializeOwned + Default,
{
    let raw = Box::<RawValue>::deserialize(deserializer)?;
    Ok(serde_json::from_str(raw.get()).unwrap_or_default())
}

/// As [`lenient`], without the spare room that decoding leaves in a list.
pub(crate) fn lenient_list<'de, D, T>(deserializer: D) -> Result<Vec<T>, D::Error>
where
    D: Deserializer<'de>,
    T: DeserializeOwned,
{
    lenient(deserializer).map(tightened)
}

/// Reads a field of the wrong shape as the reason why, for a condition to show.
pub(crate) fn strict<'de, D, T>(deserializer: D) -> Result<Result<T, String>, D::Error>
where
    D: Deserializer<'de>,
    T: DeserializeOwned,
{
    // By way of a tree, because a line and column in the server's JSON would tell a user nothing.
    let tree = Box::<RawValue>::deserialize(deserializer)?.get().parse::<Value>();
    let read = tree.map(without_nulls).and_then(serde_json::from_value);
    Ok(read.map_err(|cause| cause.to_string()))
}

/// A key with nothing after it is absent, as it is under a CRD with a full schema. Not so a label
/// to match: dropping that would widen its selector.
fn without_nulls(value: Value) -> Value {
    match value {
        Value::Array(items) => items.into_iter().map(without_nulls).collect(),
        Value::Object(fields) => (fields.into_iter().filter(|(_, value)| !value.is_null()))
            .map(|(key, value)| match key.as_str() {
                "matchLabels" => (key, value),
                _ => (key, without_nulls(value)),
            })
            .collect(),
        other => other,
    }
}
