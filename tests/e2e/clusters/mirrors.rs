//! `towline agent --mirror-applications`, under the agent's service account and the hub's policy.

use super::*;

const PULL: &str = "apps.open-cluster-management.io/pull-to-ocm-managed-cluster";
const CLUSTER: &str = "apps.open-cluster-management.io/ocm-managed-cluster";

fn install_policy(hub: &Cluster) {
    let installation = towline(["install", "hub", "-o", "json"]).run().json();
    for object in installation["items"].as_array().unwrap() {
        if object["metadata"]["name"] == "towline-mirrors" {
            hub.apply(object.clone());
        }
    }
}

/// An Application that the site owns, as Argo CD would leave it.
pub(super) fn original(tenant: &Tenant, site: &Site, name: &str) -> Object {
    let mut app = tenant.application(name, site);
    let applied = "kubectl.kubernetes.io/last-applied-configuration";
    app["metadata"] = json!({
        "namespace": site.name, "name": name, "annotations": {applied: "hunter2"},
        "finalizers": [RESOURCES_FINALIZER],
    });
    app["spec"]["source"]["helm"] = json!({"values": "password: hunter2"});
    app["spec"]["syncPolicy"] = json!({"automated": {"prune": true}});
    app["status"] =
        json!({"sync": {"status": "Synced", "revision": "abc"}, "health": {"status": "Healthy"}});
    site.spoke.create(app)
}

pub(super) fn mirror_of(original: &Object, site: &Site) -> Object {
    site.hub.object(APPLICATION, &site.name, &format!("{}.{}", original.name(), site.name))
}

#[test]
fn a_mirror_follows_its_original_and_nothing_flows_back() {
    let t = Tenant::new();
    install_policy(t.hub);
    let joined = Joined::new(t.site(), &[]);
    let site = &joined.site;
    let launch =
        joined.agent().flag("--mirror-namespaces", format!("{},{}", site.name, t.namespace));
    let agent = launch.clone().flag("--mirror-applications", "true").start();
    let delivered = t.hub.create(t.application("delivered", site));
    t.copy_of(&delivered, site).wait_until_present();
    let hidden = original(&t, site, "hidden");
    hidden.patch(json!({"metadata": {"labels": {"towline.dev/mirror": "false"}}}));
    let web = original(&t, site, "web");
    agent.wait_for_log(&format!("towline cluster add {} --mirror-applications", site.name));
    joined.add(&["--mirror-applications"]).success();

    let mirror = mirror_of(&web, site);
    mirror.wait_for("/status/health/status", "Healthy");
    assert!(!mirror.read().to_string().contains("hunter2"));
    web.patch(json!({"status": {"health": {"status": "Degraded", "message": "out of disk"}}}));
    mirror.wait_for("/status/health/status", "Degraded");
    let run = |args: &[&str]| t.hub.towline(args).args(["-n", &site.name]).run();
    let status = run(&["status", "-o", "json"]).json();
    let [row] = &status["applications"].as_array().unwrap()[..] else { panic!("{status}") };
    assert_eq!((&row["verdict"], &row["cluster"]), (&json!("Failing"), &json!(site.name)));
    assert_eq!(row["mirrorOf"], json!({"namespace": site.name, "name": "web"}));
    for command in ["status", "explain"] {
        let text = run(&[command, mirror.name()]).stdout;
        assert!(text.contains("out of disk") && text.contains("mirror"), "{text}");
        assert!(!text.contains("NOT DELIVERED"), "{text}");
    }

    let original_in_tree = format!("Application {}/web", site.name);
    eventually("it has a tree", || {
        run(&["tree", mirror.name()]).stdout.contains(&original_in_tree)
    });
    assert!(run(&["diff", mirror.name()]).stdout.contains("stays on its cluster"));

    let (before, uid) = (web.read(), mirror.uid());
    for command in ["sync", "refresh", "terminate", "release"] {
        assert!(run(&[command, mirror.name(), "--yes"]).failure().contains("read-only mirror"));
    }
    t.hub
        .apply(json!({
            "apiVersion": "cluster.open-cluster-management.io/v1beta1",
            "kind": "PlacementDecision",
            "metadata": {"namespace": site.name, "name": "decision"},
        }))
        .patch_status(json!({"status": t.decision().at("/status")}));
    mirror.patch(json!({
        "metadata": {
            "labels": {PULL: "true", "towline.dev/mirror": null},
            "annotations": {CLUSTER: site.name, "argocd.argoproj.io/skip-reconcile": null},
        },
        "spec": {"destination": {"server": "https://kubernetes.default.svc"}},
        "operation": {"sync": {"prune": true}},
    }));
    let restored = mirror.wait_for("/operation", Value::Null);
    assert_eq!(restored["metadata"]["labels"], json!({"towline.dev/mirror": "true"}));
    assert_eq!(restored["spec"]["destination"]["server"], "https://mirror.invalid");
    mirror.patch(json!({"metadata": {"finalizers": [RESOURCES_FINALIZER]}}));
    mirror.delete();
    mirror.wait("it is back", |it| {
        it["metadata"]["uid"] != uid && it["status"]["health"]["status"] == "Degraded"
    });
    assert_eq!(web.read(), before);
    eventually("it has no work", || t.hub.list(WORK, &site.name).len() == 1);

    let other = original(&t, site, "other");
    web.purge();
    mirror.wait_until_gone();
    mirror_of(&other, site).wait_until_present();
    drop(agent);
    let _agent = launch.start();
    eventually("no mirror is left", || t.hub.list(APPLICATION, &site.name).is_empty());
    assert!(other.get().is_some());
}

#[test]
fn an_agent_writes_only_its_own_mirrors() {
    let t = Tenant::new();
    install_policy(t.hub);
    let [east, west] = [(); 2].map(|()| Joined::new(t.site(), &["--mirror-applications"]));
    let site = &east.site;
    let agent = east.agent().flag("--mirror-applications", "true");
    let agent = agent.flag("--mirror-namespaces", &site.name).start();
    let web = original(&t, site, "web");
    let mirror = mirror_of(&web, site);
    let mut genuine = mirror.wait_until_present();
    genuine["metadata"] = json!({
        "namespace": site.name, "name": "forged",
        "labels": genuine["metadata"]["labels"], "annotations": genuine["metadata"]["annotations"],
    });
    let create = |by: &Joined, change: &Value| {
        let mut app = genuine.clone();
        json_patch::merge(&mut app, change);
        kubectl(&by.kubeconfig, "create --validate=false --dry-run=server -f -", &app.to_string())
    };

    create(&east, &json!({})).success();
    assert!(create(&west, &json!({})).failure().contains("cannot create"));
    let elsewhere = json!({"metadata": {"namespace": t.namespace}});
    assert!(create(&east, &elsewhere).failure().contains("cannot create"));
    let owner = json!({"apiVersion": "argoproj.io/v1alpha1", "kind": "ApplicationSet", "name": "s", "uid": "1"});
    let forgeries = [
        json!({"metadata": {"labels": null}}),
        json!({"metadata": {"annotations": null}}),
        json!({"metadata": {"finalizers": [RESOURCES_FINALIZER]}}),
        json!({"metadata": {"ownerReferences": [owner]}}),
        json!({"spec": {"destination": {"server": "https://kubernetes.default.svc"}}}),
        json!({"spec": {"destination": {"name": west.site.name}}}),
        json!({"spec": {"syncPolicy": {"automated": {}}}}),
        json!({"operation": {"sync": {}}}),
    ];
    for forgery in forgeries {
        eventually(&format!("the policy refuses {forgery}"), || {
            create(&east, &forgery).stderr.contains("may write only mirrors")
        });
    }

    // What an agent could write on a hub without the policy.
    let mut unmarked = t.application("unmarked", &west.site);
    unmarked["metadata"]["namespace"] = json!(site.name);
    let unmarked = t.hub.create(unmarked);
    unmarked.wait("it is refused", |app| {
        condition(app, "PullModelError").is_some_and(|it| says(it, "kept for the mirrors"))
    });
    let line = format!("delete application unmarked -n {}", site.name);
    assert!(kubectl(&east.kubeconfig, &line, "").failure().contains("only mirrors"));
    assert!(east.add(&["--mirror-applications"]).failure().contains("is no mirror"));
    unmarked.delete();

    let manifests = t.hub.towline(["cluster", "add", &site.name]).run().success();
    assert!(manifests.contains("--mirror-applications"), "the flag lasts");
    let kubectl_there = |line: &str| {
        kubectl(
            &t.hub.kubeconfig_for(&User::admin("admin")),
            &format!("{line} -n {}", west.site.name),
            "",
        )
        .success()
    };
    let account = format!("{}:towline-agent", west.site.name);
    kubectl_there(&format!(
        "create rolebinding extra --clusterrole=cluster-admin --serviceaccount={account}"
    ));
    let refusal = west.add(&["--mirror-applications=false"]).failure();
    assert!(refusal.contains("may still create Applications"), "{refusal}");
    let manifests = t.hub.towline(["cluster", "add", &west.site.name]).run().success();
    assert!(manifests.contains("--mirror-applications"), "its namespace is still kept for mirrors");
    kubectl_there("delete rolebinding extra");
    west.add(&["--mirror-applications=false"]).success();
    let line = format!("get applications -n {}", west.site.name);
    assert!(kubectl(&west.kubeconfig, &line, "").failure().contains("Forbidden"));
    east.remove(&["--yes"]).success();
    assert!(mirror.get().is_none() && web.get().is_some());
    drop(agent);
}
