//! On the hub's own cluster, the originals of a work's manifests are within the agent's reach.
//! They belong to the hub's users, so the agent never writes, owns or deletes them.

use std::sync::OnceLock;

use k8s_openapi::{Resource, api::core::v1::Namespace};
use kube::core::PartialObjectMeta;
use serde_json::Value;
use towline_runtime::{Api, Client, Error};
use towline_schema::{
    applied::AppliedManifestWork,
    argo::{AppProject, Application},
    cluster::ManagedCluster,
    meta::{Meta, ObjectKey},
    pull::{
        self, PullWork,
        wire::{condition, label},
    },
    work::{ManifestWork, ResourceIdentifier},
};

/// Finds out once whether the cluster that the agent serves is the hub itself.
pub(crate) struct HubProbe {
    works_on_spoke: Api<PartialObjectMeta<ManifestWork>>,
    clusters_on_spoke: Api<ManagedCluster>,
    answer: OnceLock<bool>,
}

impl HubProbe {
    pub(crate) fn new(spoke: &Client) -> Self {
        let works_on_spoke = Api::<ManifestWork>::new(spoke).decoded_as();
        Self { works_on_spoke, clusters_on_spoke: Api::new(spoke), answer: OnceLock::new() }
    }

    /// It is if it has this very work. Addresses would not tell, as one server can have several.
    /// The work must have the agent's finalizer, so that it cannot have gone meanwhile.
    pub(crate) async fn is_hub(&self, work: &ManifestWork) -> Result<bool, Error> {
        if let Some(&answer) = self.answer.get() {
            return Ok(answer);
        }
        let answer = match self.search(work).await {
            Err(error) if error.is_forbidden() || matches!(error, Error::NotServed { .. }) => false,
            found => found?,
        };
        Ok(*self.answer.get_or_init(|| answer))
    }

    async fn search(&self, work: &ManifestWork) -> Result<bool, Error> {
        let key = work.key();
        if self.works_on_spoke.get(&key).await?.is_some_and(|it| it.uid_str() == work.uid_str()) {
            return Ok(true);
        }
        // A work that is in a database cannot be seen from here, but its cluster can. Taking another
        // hub for this one errs on the side that overwrites nothing.
        let cluster = self.clusters_on_spoke.get(&ObjectKey::cluster_scoped(key.namespace)).await?;
        Ok(cluster.is_some_and(|cluster| cluster.uses_grpc() || cluster.has_stored_works()))
    }
}

/// Which of the hub's own objects a manifest would overwrite.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Original {
    /// The copy cannot be applied here, and the hub has to give it another name.
    Application,
    /// The project or namespace that the copy needs is there already.
    Companion,
}

/// What `id` stands for on the hub's own cluster. `live` is the object that is there.
pub(crate) fn on_hub(
    work: PullWork<'_>,
    id: &ResourceIdentifier,
    live: Option<&Value>,
) -> Option<Original> {
    let ObjectKey { namespace, name } = work.application();
    if *id == pull::identifier::<Application>(&namespace, &name)
        || live.is_some_and(is_hub_application)
    {
        Some(Original::Application)
    } else if id.resource == AppProject::URL_PATH_SEGMENT
        || *id == pull::identifier::<Namespace>("", &namespace)
    {
        Some(Original::Companion)
    } else {
        None
    }
}

/// Whether an object is an Application with the pull label or a route, which no copy has.
pub(crate) fn is_hub_application(object: &Value) -> bool {
    let label = object["metadata"]["labels"][label::PULL].as_str();
    let mut conditions = object["status"]["conditions"].as_array().into_iter().flatten();
    object["kind"] == Application::KIND
        && (label.is_some_and(pull::is_true) || conditions.any(|it| it["type"] == condition::ROUTE))
}

/// Whether an AppliedManifestWork's work delivers an Application. It has its work's labels.
pub(crate) fn is_of_application(record: &AppliedManifestWork) -> bool {
    [label::PULL, label::APPLICATION_SET].iter().any(|key| record.label(key) == Some("true"))
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use towline_schema::pull::wire::annotation;

    use super::*;

    #[test]
    fn only_the_hubs_own_objects_are_originals() {
        let annotations = json!({annotation::HUB_NAMESPACE: "shop", annotation::HUB_NAME: "web"});
        let metadata = json!({"labels": {label::PULL: "true"}, "annotations": annotations});
        let work =
            serde_json::from_str(&json!({"metadata": metadata, "spec": {}}).to_string()).unwrap();
        let labelled =
            json!({"kind": "Application", "metadata": {"labels": {label::PULL: "True"}}});
        let application = pull::identifier::<Application>;
        let cases = [
            (application("shop", "web"), None, Some(Original::Application)),
            (application("other", "web"), None, None),
            (application("other", "web"), Some(&labelled), Some(Original::Application)),
            (application("shop", "web-hub-copy"), None, None),
            (pull::identifier::<AppProject>("argocd", "shop"), None, Some(Original::Companion)),
            (pull::identifier::<Namespace>("", "shop"), None, Some(Original::Companion)),
            (pull::identifier::<Namespace>("", "other"), None, None),
        ];
        for (id, live, expected) in cases {
            assert_eq!(on_hub(PullWork::new(&work).unwrap(), &id, live), expected, "{id}");
        }
    }
}
