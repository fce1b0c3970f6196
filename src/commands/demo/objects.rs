//! The objects that the demo writes on its hub, as an admin would.

use std::path::Path;

use k8s_openapi::{Resource, api::core::v1::Namespace};
use serde_json::{Value, json};
use towline_sandbox::{Cluster, Error};
use towline_schema::{
    argo::{self, AppProject, ApplicationSet},
    gitops::GitOpsCluster,
    placement::{GLOBAL_SET, ManagedClusterSetBinding, Placement},
    pull::wire::{annotation, label},
    rollout::{self, ROLLING_SYNC},
};

use super::repository::BRANCH;

/// Where the hub keeps its switch.
pub(super) const HUB_NAMESPACE: &str = "towline";
/// Where Applications live, on the hub and on the spokes.
pub(super) const NAMESPACE: &str = "argocd";
/// The ApplicationSet whose changes reach all clusters at once.
pub(super) const SET: &str = "apps";
/// The one that is rolled out in steps. Its directory and its namespace have the same name.
pub(super) const SHOP: &str = "shop";
/// The Placement, and the value of the label `env` that it selects.
pub(super) const ENVIRONMENT: &str = "prod";

/// Lets the Applications in [`NAMESPACE`] go to every cluster of the environment.
pub(super) async fn prepare_hub(hub: &Cluster) -> Result<(), Error> {
    let project = json!({
        "sourceRepos": ["*"],
        "destinations": [{"server": "*", "namespace": "*"}],
        "clusterResourceWhitelist": [{"group": "", "kind": "Namespace"}],
    });
    let selector = json!({"labelSelector": {"matchLabels": {"env": ENVIRONMENT}}});
    let registration = json!({
        "argoServer": {"argoNamespace": NAMESPACE},
        "placementRef": {"kind": "Placement", "name": ENVIRONMENT},
        "createBlankClusterSecrets": true,
    });
    let manifests = [
        manifest::<Namespace>(None, HUB_NAMESPACE, json!({})),
        manifest::<Namespace>(None, NAMESPACE, json!({})),
        manifest::<AppProject>(Some(NAMESPACE), argo::DEFAULT_PROJECT, project),
        manifest::<ManagedClusterSetBinding>(
            Some(NAMESPACE),
            GLOBAL_SET,
            json!({"clusterSet": GLOBAL_SET}),
        ),
        manifest::<Placement>(
            Some(NAMESPACE),
            ENVIRONMENT,
            json!({"predicates": [{"requiredClusterSelector": selector}]}),
        ),
        manifest::<GitOpsCluster>(Some(NAMESPACE), ENVIRONMENT, registration),
    ];
    for manifest in manifests {
        hub.client().apply(&manifest).await?;
    }
    Ok(())
}

/// The set that gives every cluster of the Placement every directory under `apps/`.
pub(super) fn application_set(repository: &Path, owner: &str) -> Value {
    let directories = json!({"git": {"repoURL": repository, "revision": BRANCH, "directories": [{"path": "apps/*"}]}});
    let mut template = template(repository, "{{path.basename}}", "{{path}}");
    template["metadata"]["labels"]["owner"] = owner.into();
    let generators = json!([{"matrix": {"generators": [clusters(), directories]}}]);
    manifest::<ApplicationSet>(
        Some(NAMESPACE),
        SET,
        json!({"generators": generators, "template": template}),
    )
}

/// The set that brings the directory [`SHOP`] to the cluster `first`, and then to all others.
pub(super) fn rolling_set(repository: &Path, first: &str) -> Value {
    let mut template = template(repository, SHOP, SHOP);
    template["metadata"]["labels"]["cluster"] = "{{name}}".into();
    let steps = ["In", "NotIn"].map(|operator| {
        json!({"matchExpressions": [{"key": "cluster", "operator": operator, "values": [first]}]})
    });
    let strategy = json!({"type": ROLLING_SYNC, "rollingSync": {"steps": steps}});
    let spec = json!({"generators": [clusters()], "template": template, "strategy": strategy});
    let mut set = manifest::<ApplicationSet>(Some(NAMESPACE), SHOP, spec);
    set["metadata"]["annotations"] = json!({rollout::annotation::ON_FAILURE: "rollback"});
    set
}

/// The generator of the Placement's clusters.
fn clusters() -> Value {
    let placement =
        json!({"matchLabels": {"cluster.open-cluster-management.io/placement": ENVIRONMENT}});
    json!({"clusterDecisionResource": {"configMapRef": "acm-placement", "labelSelector": placement}})
}

fn template(repository: &Path, app: &str, path: &str) -> Value {
    json!({
        "metadata": {
            "name": app.to_owned() + "-{{name}}",
            "labels": {label::PULL: "true"},
            "annotations": {annotation::CLUSTER: "{{name}}", argo::SKIP_RECONCILE: "true"},
        },
        "spec": {
            "project": argo::DEFAULT_PROJECT,
            "source": {"repoURL": repository, "path": path, "targetRevision": BRANCH},
            "destination": {"server": argo::IN_CLUSTER_SERVER, "namespace": app},
            "syncPolicy": {"automated": {"prune": true, "selfHeal": true}, "syncOptions": ["CreateNamespace=true"]},
        },
    })
}

fn manifest<K: Resource>(namespace: Option<&str>, name: &str, spec: Value) -> Value {
    let metadata = json!({"namespace": namespace, "name": name});
    let mut manifest = json!({"apiVersion": K::API_VERSION, "kind": K::KIND, "metadata": metadata});
    manifest["spec"] = spec;
    manifest
}
