//! Namespaces whose deletion would take workloads along.

use super::{workloads::Workload, *};

const KEPT: &str = "NamespaceKeptWarning";

fn namespace(name: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}})
}

/// Commits a Namespace for the Application `base`, and a Deployment in it for `web`.
fn share_a_namespace(shop: &Shop) -> (Object, String) {
    let name = unique("shared");
    shop.declare("base", &[]).write("base/namespace.yaml", namespace(&name));
    shop.declare("web", &[]).write("web/web.yaml", deployment_manifest(&name, "web", IMAGE));
    (shop.site.spoke.object(NAMESPACE, "", &name), shop.repo.commit())
}

#[test]
fn a_pruned_namespace_stays_while_another_application_uses_it_and_the_hub_says_why() {
    let tenant = Tenant::new();
    let shop = Shop::of(&tenant);
    let (shared, commit) = share_a_namespace(&shop);
    let project = json!({"clusterResourceWhitelist": [{"group": "*", "kind": "*"}]});
    tenant.hub.object(APP_PROJECT, &tenant.namespace, "default").patch(json!({"spec": project}));
    let mut base = tenant.application("base", &shop.site);
    base["spec"] = shop.manifest("base", json!({}))["spec"].take();
    let base = tenant.hub.create(base);
    wait_until_synced(&base, &commit);
    let other = shop.app("web", json!({}));
    let web = Workload::once_present(shop.site.spoke.object(DEPLOYMENT, shared.name(), "web"));

    shop.repo.remove("base/namespace.yaml").commit();
    let why = format!("stays, because the Application {}/web uses it", shop.namespace());
    eventually("the hub says why", || {
        let explain = tenant.hub.towline(["explain", "base", "-n", &tenant.namespace]);
        explain.run().success().contains(&why)
    });
    let copy = tenant.copy_of(&base, &shop.site);
    request(&copy, json!({"prune": true}));
    wait_for_sync(&copy, "Succeeded", "");
    assert_eq!(shared.at("/status/phase"), "Active");
    web.assert_untouched();

    // Without the finalizer, its Deployment stays, and is still not `base`'s to delete.
    other.delete();
    refresh(&copy, "normal");
    wait_for_notice(&copy, KEPT, "which another Application deployed");
    web.assert_untouched();

    shop.site.spoke.object(DEPLOYMENT, shared.name(), "web").delete();
    refresh(&copy, "normal");
    shared.wait_until_gone();
}

#[test]
fn a_deleted_application_leaves_a_namespace_that_another_uses() {
    let shop = Shop::open();
    let (shared, commit) = share_a_namespace(&shop);
    let base = shop.cascading_app("base", json!({}));
    wait_until_synced(&base, &commit);
    wait_until_synced(&shop.app("web", json!({})), &commit);
    let web = Workload::once_present(shop.site.spoke.object(DEPLOYMENT, shared.name(), "web"));

    base.delete();
    wait_for_notice(&base, KEPT, "/web uses it");
    base.wait_until_gone();
    assert_eq!((shared.at("/status/phase"), shop.config("base").get()), ("Active".into(), None));
    web.assert_untouched();
    eventually("an event says why", || {
        let events = shop.site.spoke.list(EVENT, shop.namespace());
        events.iter().any(|event| event["reason"] == "NamespaceKept")
    });
}

#[test]
fn a_namespace_stays_for_an_application_in_it_that_the_agent_does_not_watch() {
    let shop = Shop::open();
    let (shared, commit) = share_a_namespace(&shop);
    let base = shop.app("base", json!({}));
    wait_until_synced(&base, &commit);
    let mut inside = shop.manifest("inside", json!({}));
    inside["metadata"]["namespace"] = shared.name().into();
    shop.site.spoke.create(inside);

    shop.repo.remove("base/namespace.yaml").commit();
    wait_for_notice(&base, KEPT, "/inside uses it");
    request(&base, json!({"prune": true}));
    assert_eq!(shared.at("/status/phase"), "Active");
}

#[test]
fn deleting_the_namespace_of_applications_cascades_to_nothing() {
    let (home, spoke) = (spoke().namespace("argocd"), spoke());
    let shop = Shop::with(|agent| agent.flag("--application-namespaces", &home));
    let at_home = |mut object: Value, finalizer: &str| {
        let name = object["metadata"]["name"].take();
        object["metadata"] = json!({"namespace": home, "name": name, "finalizers": [finalizer]});
        object
    };
    let project = at_home(shop.object(APP_PROJECT, "default").read(), RESOURCES_FINALIZER);
    let parent = at_home(shop.manifest("parent", json!({})), RESOURCES_FINALIZER);
    let child =
        at_home(shop.manifest("child", json!({})), &format!("{RESOURCES_FINALIZER}/background"));
    shop.declare("child", &["web"]);
    let commit = shop.declare("parent", &["api"]).write("parent/child.yaml", child).commit();
    let install = || {
        spoke.apply(project.clone());
        wait_until_synced(&spoke.apply(parent.clone()), &commit);
        wait_until_synced(&spoke.object(APPLICATION, &home, "child"), &commit);
    };
    install();
    let workloads = [shop.workload("web"), shop.workload("api")];

    // Not even an Application that lingers may keep its project, and so the namespace, waiting.
    let lingering =
        spoke.create(at_home(shop.manifest("lingering", json!({})), "example.com/hold"));
    let namespace = spoke.object(NAMESPACE, "", &home);
    namespace.delete();
    spoke.object(APP_PROJECT, &home, "default").wait_until_gone();
    lingering.purge();
    namespace.wait_until_gone();
    workloads.iter().for_each(Workload::assert_untouched);

    spoke.ensure_namespace(&home);
    install();
    workloads.iter().for_each(Workload::assert_untouched);
    // It has adopted them for good, so a deletion that is meant does cascade.
    spoke.object(APPLICATION, &home, "parent").delete();
    for workload in &workloads {
        workload.object.wait_until_gone();
    }
}
