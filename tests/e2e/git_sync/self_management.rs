//! Applications that deploy what the agent itself depends on.

use towline_sandbox::Kind;

use super::{
    comparing::kubectl,
    settings::{CLUSTER_ROLE, EXCLUSIONS, INVALID, METHOD, argocd_cm},
    *,
};

/// Commits the undoing of the last commit, and returns the hash.
fn revert(repo: &Repo) -> String {
    repo.git(&["revert", "--no-commit", "HEAD"]);
    repo.commit()
}

#[test]
fn the_application_that_manages_argocd_cm_syncs_the_revert_of_any_bad_setting() {
    let mut shop = Shop::with_tools();
    shop.put(json!({
        "apiVersion": "argoproj.io/v1alpha1", "kind": "AppProject", "metadata": {"name": "strict"},
        "spec": {"namespaceResourceBlacklist": [{"group": "*", "kind": "*"}]},
    }));
    let good = json!({"kustomize.buildOptions": "--load-restrictor LoadRestrictionsNone"});
    let commit = shop
        .repo
        .write("argocd/kustomization.yaml", "resources: [cm.yaml, ../beside.yaml]")
        .write("argocd/cm.yaml", argocd_cm(good.clone()))
        .write("beside.yaml", config("beside", "1"))
        .write("web/a.yaml", config("a", "1"))
        .commit();
    // The first argocd-cm is put in by hand, as at any installation.
    kubectl(&shop, &["apply", "-f", shop.repo.path().join("argocd/cm.yaml").to_str().unwrap()]);
    let settings = shop.config("argocd-cm");
    let (manager, web) = (shop.app("argocd", json!({})), shop.app("web", json!({})));
    wait_until_synced(&manager, &commit);
    wait_until_synced(&web, &commit);
    let objects = ["argocd-cm", "beside", "a"].map(|name| shop.config(name));
    let uids = objects.each_ref().map(Object::uid);

    let ignore_all = "resource.customizations.ignoreDifferences.all";
    let cases = [
        (json!({EXCLUSIONS: "- kinds: [ConfigMap]"}), Some("ExcludedResourceWarning")),
        (json!({EXCLUSIONS: "- kinds: [", "application.instanceLabelKey": "a b"}), Some(INVALID)),
        (json!({METHOD: "label", "installationID": "other"}), None),
        (json!({ignore_all: "jsonPointers: [/data]", "kustomize.enable": "false"}), None),
        (json!({"application.sync.impersonation.enabled": "true"}), Some("InvalidSpecError")),
        (json!({"globalProjects": "- projectName: strict"}), Some("ComparisonError")),
    ];
    for (bad, warning) in cases {
        shop.repo.write("argocd/cm.yaml", argocd_cm(bad.clone())).commit();
        settings.wait_for("/data", bad.clone());
        // No last good value may be needed.
        shop.agent.restart();
        refresh(&manager, "normal");
        warning.map(|type_| wait_for_notice(&web, type_, ""));

        let commit = revert(&shop.repo);
        settings.wait_for("/data", good.clone());
        for app in [&manager, &web] {
            wait_until_synced(app, &commit);
            app.wait_for("/status/conditions", Value::Null);
        }
        assert_eq!(objects.each_ref().map(Object::uid), uids, "{bad}");
    }
}

#[test]
fn an_unreadable_argocd_cm_is_pruned_by_the_revert_of_the_commit_that_added_it() {
    let shop = Shop::open();
    let app = shop.app("web", json!({}));
    wait_until_synced(&app, &shop.repo.write("web/a.yaml", config("a", "1")).commit());
    shop.repo.write("web/cm.yaml", argocd_cm(json!({EXCLUSIONS: "["}))).commit();
    wait_for_notice(&app, INVALID, "nothing is pruned");
    wait_until_synced(&app, &revert(&shop.repo));
    assert_eq!(shop.config("argocd-cm").get(), None);
}

#[test]
fn the_application_that_manages_the_agent_survives_a_bad_commit() {
    let (shop, home) = (Shop::with_tools(), unique("agent"));
    // Other names keep it apart from the agents of other tests.
    let overlay = |base: &str, tag: &str| {
        json!({
            "resources": [base], "namespace": home, "nameSuffix": format!("-{home}"),
            "images": [{"name": "towline", "newTag": tag}],
        })
    };
    let commit = shop
        .repo
        .write("spoke/kustomization.yaml", include_str!("../../../config/spoke/kustomization.yaml"))
        .write("spoke/account.yaml", include_str!("../../../config/spoke/account.yaml"))
        .write("spoke/agent.yaml", include_str!("../../../config/spoke/agent.yaml"))
        .write("other/kustomization.yaml", "resources: [a.yaml]")
        .write("other/a.yaml", config("a", "1"))
        .write("agent/kustomization.yaml", overlay("../spoke", "1"))
        .commit();
    let app = shop.app("agent", json!({"source": {"path": "agent"}}));
    wait_until_synced(&app, &commit);
    let name = format!("towline-agent-{home}");
    let objects = [
        (DEPLOYMENT, home.as_str(), &name),
        (NAMESPACE, "", &home),
        (Kind::new("v1", "ServiceAccount"), &home, &name),
        (CLUSTER_ROLE, "", &name),
        (CLUSTER_ROLE_BINDING, "", &name),
    ]
    .map(|(kind, namespace, name)| shop.site.spoke.object(kind, namespace, name));
    let (uids, health) = (objects.each_ref().map(Object::uid), "/status/health/status");
    app.wait_for(health, "Healthy");

    let result = "/status/operationState/syncResult/resources";
    let cases = [
        (overlay("../spoke", "crash").to_string(), &objects[0], "/status/replicas", "2"),
        ("resources: [".into(), &app, "/status/conditions", "ComparisonError"),
        (overlay("../other", "1").to_string(), &app, result, "Prune=false"),
    ];
    for (kustomization, struck, field, sign) in cases {
        shop.repo.write("agent/kustomization.yaml", &kustomization).commit();
        struck.wait(&format!("{field} shows {sign}"), |object| {
            object.pointer(field).is_some_and(|value| value.to_string().contains(sign))
        });
        assert_eq!(objects[0].at("/status/availableReplicas"), 1, "{kustomization}");

        wait_until_synced(&app, &revert(&shop.repo));
        app.wait_for(health, "Healthy");
        assert_eq!(objects.each_ref().map(Object::uid), uids, "{kustomization}");
    }
}

#[test]
fn an_app_of_apps_that_manages_itself_survives_bad_commits() {
    let shop = Shop::open();
    let cascading = |name: &str, changes: Value| {
        let mut manifest = shop.manifest(name, changes);
        manifest["metadata"]["finalizers"] = json!([RESOURCES_FINALIZER]);
        manifest.to_string()
    };
    let commit = shop
        .repo
        .write("root/root.yaml", cascading("root", json!({})))
        .write("root/child.yaml", cascading("child", json!({})))
        .write("root/late.yaml", annotated(config("late", "1"), json!({WAVE: "1"})))
        .write("child/web.yaml", deployment("web", IMAGE))
        .commit();
    let (root, child) = (shop.app("root", json!({})), shop.object(APPLICATION, "child"));
    wait_until_synced(&root, &commit);
    let web = shop.object(DEPLOYMENT, "web");
    let lives = || [&root, &child, &web].map(|it| (it.uid(), it.at("/metadata/deletionTimestamp")));
    let before = lives();

    let cases = [
        (cascading("child", json!({"source": {"path": "absent"}})), &child, "ComparisonError"),
        (cascading("child", json!({"project": "absent"})), &child, "InvalidSpecError"),
        ("kind: [".into(), &root, "ComparisonError"),
    ];
    for (content, struck, notice) in cases {
        shop.repo.write("root/child.yaml", &content).commit();
        wait_for_notice(struck, notice, "");

        let commit = revert(&shop.repo);
        for app in [&root, &child] {
            wait_until_synced(app, &commit);
            app.wait_for("/status/conditions", Value::Null);
            app.wait_for("/status/health/status", "Healthy");
        }
        assert_eq!(lives(), before, "{content}");
    }
}
