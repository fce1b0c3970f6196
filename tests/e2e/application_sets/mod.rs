//! ApplicationSets on a hub with no Argo CD, and `towline render`.

#![expect(clippy::needless_pass_by_value, reason = "callers pass `json!` literals")]

mod forges;
mod generators;
mod migration;
mod pruning;
mod refusals;
mod render;
mod services;
mod spoke;
mod stalls;
mod updates;
mod upstream;

use crate::harness::*;

const PULL: &str = "apps.open-cluster-management.io/pull-to-ocm-managed-cluster";
const CLUSTER: &str = "apps.open-cluster-management.io/ocm-managed-cluster";
const MARK: &str = "towline.dev/generated-by";
const REVISION: &str = "/spec/source/targetRevision";

/// A set of one Application `{{name}}`, with `changes` merged into its spec.
fn manifest(namespace: &str, name: &str, changes: Value) -> Value {
    let mut spec = json!({
        "generators": list(&["a"]),
        "template": {
            "metadata": {"name": "{{name}}"},
            "spec": {
                "project": "default",
                "source": {"repoURL": "https://git.invalid/apps.git", "path": "web", "targetRevision": "v1"},
                "destination": {"server": "https://kubernetes.default.svc", "namespace": "web"},
            },
        },
    });
    json_patch::merge(&mut spec, &changes);
    let metadata = json!({"namespace": namespace, "name": name});
    json!({"apiVersion": "argoproj.io/v1alpha1", "kind": "ApplicationSet", "metadata": metadata, "spec": spec})
}

/// Creates the set `web`, and waits until it has been carried out.
#[track_caller]
fn create_set(tenant: &Tenant, changes: Value) -> Object {
    let set = tenant.hub.apply(manifest(&tenant.namespace, "web", changes));
    set.wait_for_condition("ResourcesUpToDate", "True");
    set
}

/// The generators for these names.
fn list<S: AsRef<str>>(names: &[S]) -> Value {
    let elements: Vec<_> = names.iter().map(|name| json!({"name": name.as_ref()})).collect();
    json!([{"list": {"elements": elements}}])
}

/// The part of a template that has its Applications delivered to `cluster`.
fn pulled_to(cluster: &str) -> Value {
    json!({"metadata": {"labels": {PULL: "true"}, "annotations": {CLUSTER: cluster}}})
}

fn edit(set: &Object, spec: Value) {
    set.patch(json!({"spec": spec}));
}

fn at_revision(revision: &str) -> Value {
    json!({"spec": {"source": {"targetRevision": revision}}})
}

fn app(tenant: &Tenant, name: &str) -> Object {
    tenant.hub.object(APPLICATION, &tenant.namespace, name)
}

/// The tenant's Applications, but for barriers'.
fn names(tenant: &Tenant) -> Vec<String> {
    let all = tenant.hub.list(APPLICATION, &tenant.namespace);
    let names = all.iter().map(|app| app["metadata"]["name"].as_str().unwrap().to_owned());
    names.filter(|name| !name.starts_with("barrier")).collect()
}

#[track_caller]
fn wait_for_names(tenant: &Tenant, expected: &[&str]) {
    eventually(&format!("the Applications are {expected:?}"), || {
        let names = names(tenant);
        if names == expected { Ok(()) } else { Err(names) }
    });
}

/// Waits for a condition of the set to say `words`, and returns it.
#[track_caller]
fn wait_until_told(set: &Object, type_: &str, words: &str) -> Value {
    let says = |it: &Value| it["message"].as_str().unwrap().contains(words);
    let set =
        set.wait(&format!("{type_} says {words:?}"), |it| condition(it, type_).is_some_and(says));
    condition(&set, type_).unwrap().clone()
}

/// Has the hub prune a new Application, by which time any earlier pruning is over.
#[track_caller]
fn outwait_pruning(tenant: &Tenant) {
    let name = unique("barrier");
    let set =
        tenant.hub.apply(manifest(&tenant.namespace, &name, json!({"generators": list(&[&name])})));
    app(tenant, &name).wait_until_present();
    let policy = json!({"preserveResourcesOnDeletion": true});
    edit(&set, json!({"generators": [], "syncPolicy": policy}));
    app(tenant, &name).wait_until_gone();
}

/// The shared hub's writes to the tenant's Applications, as verb and name.
fn writes(audit: &Audit, tenant: &Tenant) -> Vec<String> {
    let mut writes = audit.writes_by(SHARED_HUB_USER);
    writes.retain(|it| it.namespace == tenant.namespace && it.resource == "applications");
    writes.iter().map(|it| format!("{} {}", it.verb, it.name)).collect()
}

fn cluster_secret(namespace: &str, name: &str, env: &str) -> Value {
    let labels = json!({"argocd.argoproj.io/secret-type": "cluster", "env": env});
    json!({
        "apiVersion": "v1",
        "kind": "Secret",
        "metadata": {"namespace": namespace, "name": name, "labels": labels},
        "stringData": {"name": name, "server": format!("https://{name}.invalid")},
    })
}

/// Creates the ConfigMap `acm-placement`, as a GitOpsCluster would.
fn describe_decisions(tenant: &Tenant) -> Object {
    tenant.hub.apply(json!({
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": {"namespace": tenant.namespace, "name": "acm-placement"},
        "data": {
            "apiVersion": "cluster.open-cluster-management.io/v1beta1",
            "kind": "placementdecisions",
            "statusListKey": "decisions",
            "matchKey": "clusterName",
        },
    }))
}

/// The generators for the clusters in the tenant's own decision.
fn decided() -> Value {
    json!([{"clusterDecisionResource": {"configMapRef": "acm-placement", "name": "decision"}}])
}

fn decide(tenant: &Tenant, clusters: &[&str]) {
    let decisions: Vec<_> =
        clusters.iter().map(|it| json!({"clusterName": it, "reason": ""})).collect();
    tenant.decision().patch_status(json!({"status": {"decisions": decisions}}));
}

/// An agent that also does Argo CD's job, for the tenant's Applications.
fn syncing_agent(tenant: &Tenant, site: &Site) -> Launch {
    site.agent()
        .flag("--sync-applications", "true")
        .flag("--application-namespaces", &tenant.namespace)
        .flag("--allow-local-repositories", "true")
}

fn config_map(name: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}})
}
