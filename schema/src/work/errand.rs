//! Works that carry a message, and deliver nothing.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::ConfigMap;
use kube::core::ObjectMeta;
use serde_json::json;

use super::{
    DeleteOption, ManifestConfig, ManifestWork, ManifestWorkSpec, PropagationPolicy, StrategyType,
    Workload,
};
use crate::{meta::ObjectKey, pull::identifier};

impl ManifestWork {
    /// An errand whose message is all in its `metadata`.
    pub fn errand(metadata: ObjectMeta) -> Self {
        let placeholder = ObjectKey::new("default", "towline-errand");
        Self {
            metadata,
            spec: ManifestWorkSpec::errand(&placeholder, &BTreeMap::new()),
            status: None,
        }
    }
}

impl ManifestWorkSpec {
    /// The spec of a work that has [`ERRAND_LABEL`](super::wire::ERRAND_LABEL).
    ///
    /// A work needs a manifest, which an agent that knows no errands would apply. So that agent finds
    /// a ConfigMap with `data`, which it must neither write nor delete.
    pub fn errand(
        ObjectKey { namespace, name }: &ObjectKey,
        data: &BTreeMap<&str, String>,
    ) -> Self {
        let metadata = json!({"namespace": namespace, "name": name});
        let wrapper =
            json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data});
        Self {
            workload: Workload { manifests: vec![wrapper.into()] },
            manifest_configs: vec![ManifestConfig {
                resource_identifier: identifier::<ConfigMap>(namespace, name),
                update_strategy: Some(StrategyType::ReadOnly.into()),
                ..ManifestConfig::default()
            }],
            delete_option: Some(DeleteOption {
                propagation_policy: PropagationPolicy::Orphan,
                ..DeleteOption::default()
            }),
            executor: None,
        }
    }
}
