//! What a project inherits, is granted by Secrets, and watches over.

#![expect(clippy::needless_pass_by_value, reason = "callers pass `json!` literals")]

use super::{
    settings::{INVALID, argocd_cm},
    *,
};

const REFUSED: &str = "InvalidSpecError";
const ORPHANS: &str = "OrphanedResourceWarning";
const HERE: &str = "https://kubernetes.default.svc";

fn project(name: &str, spec: Value) -> Value {
    let metadata = json!({"name": name, "labels": {"tier": name}});
    json!({"apiVersion": "argoproj.io/v1alpha1", "kind": "AppProject", "metadata": metadata, "spec": spec})
}

fn open_project(name: &str, mut spec: Value) -> Value {
    spec["sourceRepos"] = json!(["*"]);
    spec["destinations"] = json!([{"server": "*", "namespace": "*"}]);
    project(name, spec)
}

fn secret(type_: &str, fields: Value) -> Value {
    let metadata = json!({"name": type_, "labels": {"argocd.argoproj.io/secret-type": type_}});
    json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": fields})
}

fn global_for(tier: &str) -> Value {
    let selector =
        json!({"matchExpressions": [{"key": "tier", "operator": "In", "values": [tier]}]});
    let projects = json!([{"projectName": "global", "labelSelector": selector}]);
    argocd_cm(json!({"globalProjects": projects.to_string()}))
}

#[test]
fn a_global_project_grants_and_denies_for_those_that_it_selects() {
    let shop = Shop::open();
    shop.put(global_for("prod"));
    shop.put(project("prod", json!({})));
    shop.repo.write("web/a.yaml", config("a", "1"));
    let commit = shop.repo.write("other/b.yaml", config("b", "1")).commit();
    let (app, other) = (shop.app("web", json!({"project": "prod"})), shop.app("other", json!({})));
    wait_for_notice(&app, REFUSED, "sourceRepos");
    wait_for_notice(&app, INVALID, "/global; create it");

    let denial = json!({"namespaceResourceBlacklist": [{"group": "", "kind": "ConfigMap"}]});
    let global = shop.put(open_project("global", denial));
    wait_for_notice(&app, "ComparisonError", "namespaceResourceBlacklist");
    assert_eq!(wait_until_synced(&other, &commit)["status"]["conditions"], Value::Null);

    let closed =
        json!({"kind": "deny", "schedule": "* * * * *", "duration": "1h", "applications": ["*"]});
    global.patch(json!({"spec": {"namespaceResourceBlacklist": null, "syncWindows": [closed]}}));
    wait_for_notice(&app, "SyncWindowWarning", "");
    assert_eq!(shop.config("a").get(), None);
    global.patch(json!({"spec": {"syncWindows": null}}));
    wait_until_synced(&app, &commit);
}

#[test]
fn secrets_grant_a_repository_and_this_cluster_to_their_project() {
    let shop = Shop::open();
    shop.put(project("team", json!({"permitOnlyProjectScopedClusters": true})));
    let commit = shop.repo.write("web/a.yaml", config("a", "1")).commit();
    let by_name = json!({"server": null, "name": "edge"});
    let app = shop.app("web", json!({"project": "team", "destination": by_name}));
    wait_for_notice(&app, REFUSED, "its own cluster");

    shop.put(secret("cluster", json!({"name": "edge", "server": HERE})));
    wait_for_notice(&app, REFUSED, "permitOnlyProjectScopedClusters");
    shop.put(secret("cluster", json!({"name": "edge", "server": HERE, "project": "team"})));
    shop.put(secret("repository", json!({"url": shop.repo.url(), "project": "another"})));
    wait_for_notice(&app, REFUSED, "sourceRepos");
    shop.put(secret("repository", json!({"url": shop.repo.url(), "project": "team"})));
    wait_until_synced(&app, &commit);
}

#[test]
fn signatures_impersonation_and_tools_that_are_off_stop_only_the_applications_that_need_them() {
    let mut shop = Shop::open();
    shop.put(argocd_cm(json!({
        "application.sync.impersonation.enabled": "true",
        "application.sync.impersonation.enforced": "false",
        "jsonnet.enable": "false",
    })));
    shop.catch_up();
    let account = json!([{"server": "*", "namespace": "*", "defaultServiceAccount": "deployer"}]);
    let cases = [
        ("signed", "signatureKeys", json!([{"keyID": "4AEE18F83AFDEB23"}])),
        ("limited", "destinationServiceAccounts", account),
    ];
    shop.repo.write("program/a.jsonnet", config("a", "1"));
    let commit = shop.repo.write("web/a.yaml", config("a", "1")).commit();
    wait_for_notice(&shop.app("program", json!({})), "ComparisonError", "jsonnet.enable");
    for (name, field, value) in cases {
        shop.put(open_project(name, json!({field: value})));
        let app = shop.app(name, json!({"project": name, "source": {"path": "web"}}));
        wait_for_notice(&app, REFUSED, field);
    }
    assert_eq!(shop.config("a").get(), None);
    wait_until_synced(&shop.app("web", json!({})), &commit);
}

#[test]
fn orphans_are_named_once_a_project_asks_and_are_left_alone() {
    let shop = Shop::open();
    let (home, audit) = (shop.site.spoke.namespace("orphans"), shop.site.spoke.audit());
    let put = |mut object: Value| {
        object["metadata"]["namespace"] = home.as_str().into();
        shop.site.spoke.apply(object)
    };
    let strays = [put(config("stray", "1")), put(deployment("forgotten", "v1"))];
    put(config("ignored-1", "1"));
    put(config("kube-root-ca.crt", "1"));
    shop.repo.write("web/d.yaml", deployment("web", "v1"));
    let commit = shop.repo.write("other/b.yaml", config("b", "1")).commit();
    let there = json!({"destination": {"namespace": home}});
    let (app, project) = (shop.app("web", there.clone()), shop.object(APP_PROJECT, "default"));
    wait_until_synced(&shop.app("other", there), &commit);

    let ignore = json!([{"kind": "ConfigMap", "name": "ignored-*"}]);
    project.patch(json!({"spec": {"orphanedResources": {"warn": false, "ignore": ignore}}}));
    wait_until_synced(&app, &commit);
    refresh(&app, "normal");
    let requests = audit.requests_by(&shop.site.agent_user());
    assert!(requests.iter().all(|request| request.resource != "pods"));

    project.patch(json!({"spec": {"orphanedResources": {"warn": true}}}));
    wait_for_notice(&app, ORPHANS, ": 2, such as ConfigMap stray, Deployment forgotten;");
    wait_until_synced(&app, &shop.repo.write("web/d.yaml", deployment("web", "v2")).commit());
    for stray in strays {
        assert_eq!(stray.at("/metadata/deletionTimestamp"), Value::Null);
        stray.delete();
    }
    refresh(&app, "normal");
    app.wait("it has no orphans", |app| condition(app, ORPHANS).is_none());
}

#[test]
fn a_delivered_project_inherits_on_its_cluster_and_a_hydrated_branch_is_synced() {
    let tenant = Tenant::new();
    let pattern = format!("/^{}$/", tenant.namespace);
    let shop = Shop::on(tenant.site(), |agent| agent.flag("--application-namespaces", pattern));
    let in_tenant = |cluster: &Cluster, mut object: Value| {
        object["metadata"]["namespace"] = tenant.namespace.as_str().into();
        cluster.apply(object)
    };
    shop.site.spoke.ensure_namespace(&tenant.namespace);
    in_tenant(shop.site.spoke, global_for("prod"));
    in_tenant(shop.site.spoke, open_project("global", json!({})));
    in_tenant(tenant.hub, project("prod", json!({"orphanedResources": {"warn": true}})));

    let commit = shop.repo.write("web/manifest.yaml", config("a", "1")).commit();
    let hydrator = json!({
        "drySource": {"repoURL": "https://git.invalid/dry.git", "path": "web", "targetRevision": "HEAD"},
        "syncSource": {"repoURL": shop.repo.url(), "path": "web", "targetBranch": "main"},
    });
    let changes = json!({"project": "prod", "source": null, "sourceHydrator": hydrator});
    let mut manifest = tenant.application("web", &shop.site);
    manifest["spec"] = shop.manifest("web", changes)["spec"].clone();
    let app = tenant.hub.create(manifest);
    assert_eq!(app.wait_for(SYNC, "Synced")["status"]["sync"]["revision"], commit);
    let copy = tenant.copy_of(&app, &shop.site);
    wait_for_notice(&copy, "UnsupportedSettingWarning", "hydrates nothing");
    wait_for_notice(&copy, ORPHANS, "/prod");
}
