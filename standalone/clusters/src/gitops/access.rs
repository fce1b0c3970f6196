//! The ConfigMaps and RBAC through which a generator reads decisions. They are never updated.

use k8s_openapi::api::{
    core::v1::{ConfigMap, ServiceAccount},
    rbac::v1::{Role, RoleBinding},
};
use kube::Resource;
use serde::de::IgnoredAny;
use serde_json::{Value, json};
use towline_runtime::{Api, Client, Error, Scope};
use towline_schema::{
    cluster::MADE_BY_LABEL,
    gitops::{PLACEMENT_CONFIG_MAP, PLACEMENT_RULE_CONFIG_MAP},
    meta::{Meta, ObjectKey},
};

const FALLBACK_ACCOUNT: &str = "openshift-gitops-applicationset-controller";

/// Each kind of decision: its ConfigMap, group, version and resource.
const DECISIONS: [[&str; 4]; 2] = [
    [PLACEMENT_CONFIG_MAP, "cluster.open-cluster-management.io", "v1beta1", "placementdecisions"],
    [PLACEMENT_RULE_CONFIG_MAP, "apps.open-cluster-management.io", "v1", "placementrules"],
];

pub(super) async fn provide(client: &Client, namespace: &str) -> Result<(), Error> {
    for [name, group, version, resource] in DECISIONS {
        let data = json!({
            "apiVersion": format!("{group}/{version}"),
            "kind": resource,
            "statusListKey": "decisions",
            "matchKey": "clusterName",
        });
        let key = ObjectKey::new(namespace, name);
        create_if_missing::<ConfigMap>(client, &key, async { Ok(json!({"data": data})) }).await?;
    }

    let key = ObjectKey::new(namespace, format!("{namespace}-applicationset-controller-placement"));
    let rules = DECISIONS.map(|[_, group, _, resource]| {
        json!({"apiGroups": [group], "resources": [resource], "verbs": ["list"]})
    });
    create_if_missing::<Role>(client, &key, async { Ok(json!({"rules": rules})) }).await?;
    let binding = async {
        let accounts =
            Api::<ServiceAccount>::new(client).list(&Scope::namespace(namespace)).await?;
        let account = generator_account(&accounts);
        Ok(json!({
            "roleRef": {"apiGroup": Role::group(&()), "kind": "Role", "name": key.name},
            "subjects": [{"kind": "ServiceAccount", "namespace": namespace, "name": account}],
        }))
    };
    create_if_missing::<RoleBinding>(client, &key, binding).await
}

fn generator_account(accounts: &[ServiceAccount]) -> &str {
    let part_of = |product| {
        accounts.iter().find(|account| {
            account.name().ends_with("-applicationset-controller")
                && account.label("app.kubernetes.io/part-of") == Some(product)
        })
    };
    let found = part_of("argocd-applicationset").or_else(|| part_of("argocd"));
    found.map_or(FALLBACK_ACCOUNT, Meta::name)
}

pub(super) async fn create_if_missing<K: Resource<DynamicType = ()>>(
    client: &Client,
    key: &ObjectKey,
    content: impl Future<Output = Result<Value, Error>>,
) -> Result<(), Error> {
    let api = Api::<K>::new(client).decoded_as::<IgnoredAny>();
    if api.get(key).await?.is_some() {
        return Ok(());
    }
    let mut object = content.await?;
    object["metadata"] = json!({"name": key.name, "labels": {MADE_BY_LABEL: "gitops-cluster"}});
    match api.create(key, &object).await {
        Err(error) if !error.is_conflict() => Err(error),
        _ => Ok(()),
    }
}
