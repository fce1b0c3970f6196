//! Reading Applications, sets and their settings from a cluster.

use anyhow::Context;
use k8s_openapi::{
    Resource,
    api::core::v1::{ConfigMap, Secret},
};
use serde_json::Value;
use towline_runtime::{Api, Client, Endpoint, Error, Scope};
use towline_schema::{
    argo::{AppProject, Application, ApplicationSet},
    gitops::label::SECRET_TYPE,
};

use super::object::Object;

/// The settings in a namespace or in all, and the Applications and sets if they are asked for.
pub(super) async fn read(
    cluster: &Client,
    namespace: Option<&str>,
    with_applications: bool,
) -> anyhow::Result<Vec<Object>> {
    let scope = namespace.map_or_else(Scope::all, Scope::namespace);
    let mut objects = list::<AppProject>(cluster, &scope).await?;
    objects.extend(list::<ConfigMap>(cluster, &scope).await?);
    objects.extend(list::<Secret>(cluster, &scope.clone().labels(SECRET_TYPE)).await?);
    if with_applications {
        objects.extend(list::<Application>(cluster, &scope).await?);
        objects.extend(list::<ApplicationSet>(cluster, &scope).await?);
    }
    Ok(objects)
}

async fn list<K: Resource>(cluster: &Client, scope: &Scope) -> anyhow::Result<Vec<Object>> {
    let (group, version, resource) =
        (K::GROUP.into(), K::VERSION.into(), K::URL_PATH_SEGMENT.into());
    let listed =
        match Api::<Value>::at(cluster, Endpoint { group, version, resource }).list(scope).await {
            // Argo CD can be installed without its sets.
            Err(Error::NotServed { .. }) => Vec::new(),
            listed => listed.with_context(|| format!("cannot list the {}s", K::KIND))?,
        };
    let object = |mut item: Value| {
        // The items of a built-in kind's list do not say what they are.
        (item["apiVersion"], item["kind"]) = (K::API_VERSION.into(), K::KIND.into());
        item.as_object_mut()?.remove("status");
        Object::of(item, None)
    };
    Ok(listed.into_iter().filter_map(object).collect())
}
