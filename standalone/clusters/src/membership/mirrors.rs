//! Letting a cluster's agent write mirrors in its hub namespace, and taking that back.

use k8s_openapi::api::rbac::v1::{Role, RoleBinding};
use kube::Resource;
use serde_json::{Value, json};
use towline_runtime::{Api, Client, Error as RequestError, Scope};
use towline_schema::{
    argo::Application,
    cluster::ManagedCluster,
    meta::{Meta, ObjectKey},
    mirror::{CLUSTER_LABEL, ROLE, is_mirror},
};

use super::{
    ClusterName, Error,
    join::{apply, binding},
    leave::delete,
    rights::loses_right,
};

/// Whether the cluster's agent has been allowed to write mirrors.
pub async fn may_mirror(hub: &Client, cluster: &ClusterName) -> Result<bool, Error> {
    let registration = Api::<ManagedCluster>::new(hub).get(&cluster.key()).await?;
    Ok(registration.is_some_and(|it| it.may_mirror()))
}

/// Lets the agent of a cluster that has joined write mirrors. Its hub namespace is then kept for
/// those, so it must hold no other Application.
pub async fn allow_mirrors(hub: &Client, cluster: &ClusterName) -> Result<(), Error> {
    if let Some(other) = keep_for_mirrors(hub, cluster.as_str()).await? {
        return Err(Error::NamespaceInUse(other));
    }
    let role = ObjectKey::new(cluster.as_str(), ROLE);
    apply::<Role>(hub, &role, json!({"rules": mirror_rules()})).await?;
    apply::<RoleBinding>(hub, &role, binding(ROLE, cluster)).await
}

/// Keeps a cluster's hub namespace for mirrors, unless it has another Application, which is returned.
/// This comes before the agent's right, so that the hub delivers nothing that the agent writes.
pub(crate) async fn keep_for_mirrors(
    hub: &Client,
    cluster: &str,
) -> Result<Option<ObjectKey>, RequestError> {
    let other = applications(hub, cluster).await?.into_iter().find(|app| !is_mirror(app));
    if other.is_none() {
        label(hub, cluster, Some("true")).await?;
    }
    Ok(other.map(|app| app.key()))
}

/// What an agent that mirrors may do in its cluster's hub namespace.
pub(crate) fn mirror_rules() -> Value {
    json!([{
        "apiGroups": [Application::group(&())],
        "resources": [Application::plural(&())],
        "verbs": ["get", "list", "watch", "create", "update", "patch", "delete"],
    }])
}

/// Takes that right back, and deletes the cluster's mirrors. Their originals stay as they are.
pub async fn forbid_mirrors(hub: &Client, cluster: &ClusterName) -> Result<(), Error> {
    let role = ObjectKey::new(cluster.as_str(), ROLE);
    let is_labelled = may_mirror(hub, cluster).await?;
    if !is_labelled && Api::<Role>::new(hub).get(&role).await?.is_none() {
        return Ok(());
    }
    delete::<RoleBinding>(hub, &role).await?;
    // What the agent wrote after the list below would be delivered once the label is gone.
    if !loses_right::<Application>(hub, cluster, "create").await? {
        return Err(Error::StillMirrors(cluster.user()));
    }
    let api = Api::<Application>::new(hub);
    let (mirrors, others): (Vec<_>, Vec<_>) =
        applications(hub, cluster.as_str()).await?.into_iter().partition(is_mirror);
    for mirror in mirrors {
        api.delete_despite_finalizers(&mirror.metadata).await?;
    }
    delete::<Role>(hub, &role).await?;
    match others.first() {
        _ if !is_labelled => Ok(()),
        Some(other) => Err(Error::AmongMirrors(other.key())),
        None => Ok(label(hub, cluster.as_str(), None).await?),
    }
}

async fn applications(hub: &Client, cluster: &str) -> Result<Vec<Application>, RequestError> {
    Api::new(hub).list(&Scope::namespace(cluster)).await
}

async fn label(hub: &Client, cluster: &str, value: Option<&str>) -> Result<(), RequestError> {
    let patch = json!({"metadata": {"labels": {CLUSTER_LABEL: value}}});
    let key = ObjectKey::cluster_scoped(cluster);
    Api::<ManagedCluster>::new(hub).merge_patch(&key, &patch).await.map(drop)
}
