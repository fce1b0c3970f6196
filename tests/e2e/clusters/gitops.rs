//! What a GitOpsCluster provides.

mod agent_mode;
mod argo_cd;

use k8s_openapi::ByteString;

use super::*;

const RBAC: &str = "rbac.authorization.k8s.io/v1";

pub(super) fn register(tenant: &Tenant, placement: &str, mut spec: Value) -> Object {
    spec["argoServer"] = json!({"argoNamespace": tenant.namespace});
    spec["placementRef"] = json!({"kind": "Placement", "name": placement});
    tenant.hub.apply(json!({
        "apiVersion": "apps.open-cluster-management.io/v1beta1",
        "kind": "GitOpsCluster",
        "metadata": {"namespace": tenant.namespace, "name": placement},
        "spec": spec,
    }))
}

#[track_caller]
fn wait_until_told(registration: &Object, status: &str, words: &str) {
    registration.wait(&format!("Ready is {status}, and says {words:?}"), |it| {
        condition(it, "Ready").is_some_and(|ready| ready["status"] == status && says(ready, words))
    });
}

fn secret_of(tenant: &Tenant, cluster: &Object) -> Object {
    let name = format!("{}-application-manager-cluster-secret", cluster.name());
    tenant.hub.object(SECRET, &tenant.namespace, &name)
}

#[test]
fn generators_get_blank_secrets_their_config_and_a_role() {
    let t = Tenant::new();
    let (namespace, account) = (&t.namespace, "argocd-applicationset-controller");
    let labels = json!({"app.kubernetes.io/part-of": "argocd"});
    let metadata = json!({"namespace": namespace, "name": account, "labels": labels});
    t.hub.create(json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": metadata}));
    bind_own_set(&t);
    let cluster = member(&t, json!({"env": "dev"}));
    let placement = place(&t, "all", json!({}));

    let addon = json!({"enabled": true, "olmSubscription": {"enabled": true}});
    let registration = register(&t, "all", json!({"gitopsAddon": addon}));

    wait_until_told(&registration, "False", &format!("towline's on {}", cluster.name()));
    assert!(says(&registration.wait_for_condition("Unsupported", "True"), "olmSubscription"));
    let secret = secret_of(&t, &cluster);
    let server = format!("https://{}-control-plane", cluster.name());
    let data =
        json!({"name": ByteString(cluster.name().into()), "server": ByteString(server.into())});
    assert_eq!(secret.wait_until_present()["data"], data);
    let config = t.hub.object(CONFIG_MAP, namespace, "acm-placement");
    assert_eq!(config.at("/data/kind"), "placementdecisions");
    assert_eq!(
        t.hub.object(CONFIG_MAP, namespace, "acm-placementrule").at("/data/kind"),
        "placementrules"
    );
    let name = format!("{namespace}-applicationset-controller-placement");
    let object = |kind| t.hub.object(Kind::new(RBAC, kind), namespace, &name);
    assert_eq!(object("Role").at("/rules/0/verbs"), json!(["list"]));
    assert_eq!(object("RoleBinding").at("/subjects/0/name"), account);

    config.delete();
    config.wait_until_present();
    cluster.patch(json!({"metadata": {"labels": {"env": "prod"}}}));
    secret.wait_for("/metadata/labels/env", "prod");
    placement.patch(json!({"spec": {"numberOfClusters": 0}}));
    wait_for_choice(&t, &placement, &[]);
    registration.patch(json!({"spec": {"gitopsAddon": null}}));
    wait_until_told(&registration, "False", "createBlankClusterSecrets");
    assert!(secret.get().is_some(), "it outlives its cluster's place in the decision");
    cluster.delete();
    secret.wait_until_gone();
}

#[test]
fn a_name_that_another_secret_uses_is_refused_and_stalls_nothing() {
    let t = Tenant::new();
    bind_own_set(&t);
    let (taken, free) = (member(&t, json!({})), member(&t, json!({})));
    let labels = json!({"argocd.argoproj.io/secret-type": "cluster"});
    let theirs = t.hub.create(json!({
        "apiVersion": "v1",
        "kind": "Secret",
        "metadata": {"namespace": t.namespace, "name": "pushed-to", "labels": labels},
        "stringData": {"name": taken.name()},
    }));
    // The hub deletes a Secret whose cluster is gone, and has seen theirs by then.
    let stale = json!({
        "argocd.argoproj.io/secret-type": "cluster", "towline.dev/made-by": "gitops-cluster",
        "apps.open-cluster-management.io/cluster-name": unique("gone"),
    });
    let metadata = json!({"namespace": t.namespace, "name": "barrier", "labels": stale});
    let barrier = json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata});
    t.hub.create(barrier).wait_until_gone();
    place(&t, "all", json!({}));

    let registration = register(&t, "all", json!({"createBlankClusterSecrets": true}));

    secret_of(&t, &free).wait_until_present();
    registration.wait("it names the Secret", |it| {
        condition(it, "Ready").is_some_and(|ready| says(ready, "pushed-to"))
    });
    assert!(secret_of(&t, &taken).get().is_none());
    theirs.delete();
    secret_of(&t, &taken).wait_until_present();
}
