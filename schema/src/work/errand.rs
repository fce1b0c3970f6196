//! Works that carry a message, and deliver nothing.

use k8s_openapi::api::core::v1::Namespace;
use kube::core::ObjectMeta;
use serde_json::json;

use super::{
    DeleteOption, FeedbackScrapeType, ManifestConfig, ManifestWork, PropagationPolicy, StrategyType,
};
use crate::pull::identifier;

/// Every cluster has this namespace, and none can lose it.
const PLACEHOLDER: &str = "default";

impl ManifestWork {
    /// A work for an errand, whose `metadata` must have [`ERRAND_LABEL`](super::wire::ERRAND_LABEL).
    ///
    /// A work needs a manifest, which an agent that knows no errands would apply. So it gets one
    /// that is only read, and never deleted.
    pub fn errand(metadata: ObjectMeta) -> Self {
        let mut work = Self { metadata, ..Self::default() };
        let manifest =
            json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": PLACEHOLDER}});
        work.spec.workload.manifests.push(manifest.into());
        work.spec.manifest_configs.push(ManifestConfig {
            resource_identifier: identifier::<Namespace>("", PLACEHOLDER),
            update_strategy: Some(StrategyType::ReadOnly.into()),
            feedback_rules: Vec::new(),
            condition_rules: Vec::new(),
            feedback_scrape_type: FeedbackScrapeType::Poll,
        });
        let propagation_policy = PropagationPolicy::Orphan;
        work.spec.delete_option = Some(DeleteOption { propagation_policy, ..<_>::default() });
        work
    }
}
