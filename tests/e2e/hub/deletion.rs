//! Single deletions: those that go through, and those whose intent is in doubt.

use towline_schema::argo::Application;

use super::*;

#[test]
fn an_application_keeps_its_finalizer_until_its_work_is_gone() {
    let t = Tenant::new();
    let site = t.site();
    let _agent = site.any_agent().start();
    let web = Delivery::applied(&t, &site, cascading(t.application("web", &site)));
    web.app.delete();
    web.copy.wait("it is being deleted", |copy| copy.pointer(DELETED_AT).is_some());
    assert_eq!(web.app.at("/metadata/finalizers"), json!([RESOURCES_FINALIZER]));
    web.finish_cascade();
    web.app.wait_until_gone();
    assert!(web.work.get().is_none());
    assert!(site.spoke.object(APP_PROJECT, &t.namespace, "default").get().is_some());
}

#[test]
fn only_argo_cds_finalizers_are_removed() {
    let t = Tenant::new();
    let site = t.site();
    let mut manifest = t.application("web", &site);
    manifest["metadata"]["finalizers"] =
        json!([format!("{RESOURCES_FINALIZER}/background"), "example.com/keep"]);
    let web = Delivery::wrapped(&t, &site, manifest);
    web.app.delete();
    web.app.wait_for("/metadata/finalizers", json!(["example.com/keep"]));
    assert!(web.work.get().is_none());
}

#[test]
fn a_deletion_without_cascade_keeps_the_workload_though_the_agent_is_away() {
    let t = Tenant::new();
    let (site, agentless) = (t.site(), t.site());
    let mut agent = site.any_agent().start();
    let web = Delivery::applied(&t, &site, cascading(t.application("web", &site)));
    agent.kill();
    web.app.patch(json!({"metadata": {"finalizers": null}}));
    web.app.delete();
    outwait_settling(&t, &agentless);
    assert_eq!(web.work.at(DELETED_AT), Value::Null);

    // Nothing plays Argo CD here: had the copy kept its finalizer, it would stay.
    agent.restart();
    web.copy.wait_until_gone();
    web.work.wait_until_gone();
}

#[test]
fn a_deletion_without_cascade_is_held_if_the_spoke_cannot_apply_it() {
    let t = Tenant::new();
    let site = t.site();
    let web = Delivery::wrapped(&t, &site, cascading(t.application("web", &site)));
    web.answer("True", "True", &[]);
    web.app.patch(json!({"metadata": {"finalizers": null}}));
    web.app.delete();
    web.work.wait_for(POLICY, ARMED);
    web.answer("False", "True", &[]);
    web.work.wait_for(HELD, "FinalizersNotApplied");
    assert!(command(&t, "deletions list").success().contains("and its workload"));
    command(&t, "deletions approve web --yes").success();
    web.work.wait_for(POLICY, ARMED);
    web.answer("False", "True", &[]);
    web.work.wait("it is being deleted", |work| work.pointer(DELETED_AT).is_some());
}

#[test]
fn without_a_finalizer_its_work_goes_too_and_recreating_it_leaves_one() {
    let t = Tenant::new();
    let site = t.site();
    let first = Delivery::wrapped(&t, &site, t.application("web", &site));
    let asked = std::time::Instant::now();
    first.app.delete();
    first.work.wait_until_gone();
    assert!(asked.elapsed().as_secs() >= 2, "a deletion settles first");

    let second = Delivery::wrapped(&t, &site, t.application("web", &site));
    second.app.delete();
    t.hub.create(t.application("web", &site));
    outwait_settling(&t, &site);
    assert_eq!(works_on(&site).len(), 1);
}

#[test]
fn one_found_gone_is_removed_unless_that_would_cascade() {
    let own = OwnHub::take();
    let (mut hub, t) = (own.hub().flag("--deletion-settle", "100ms").start(), own.tenant());
    let site = t.site();
    let plain = Delivery::wrapped(&t, &site, t.application("plain", &site));
    let manifest = cascading(t.application("precious", &site));
    let precious = Delivery::wrapped(&t, &site, manifest.clone());
    hub.kill();
    plain.app.delete();
    precious.app.purge();
    hub.restart();
    plain.work.wait_until_gone();
    precious.work.wait_for(HELD, "FoundGone");

    t.hub.create(manifest);
    precious.work.wait_for(HELD, Value::Null);
    assert_eq!(works_on(&site), [precious.work.name()]);
}

#[test]
fn a_pass_in_which_a_read_fails_deletes_nothing() {
    let own = OwnHub::take();
    let t = own.tenant();
    let site = t.site();
    let user = unique("half-blind");
    let rules = |verbs: &[&str]| {
        json!([
            {"apiGroups": ["argoproj.io"], "resources": ["*"], "verbs": verbs},
            {"apiGroups": ["", "apps", "work.open-cluster-management.io", "cluster.open-cluster-management.io"], "resources": ["*"], "verbs": ["*"]},
        ])
    };
    t.hub.grant(&user, rules(&["list", "watch", "patch"]));
    let kubeconfig = t.hub.kubeconfig_for(&User::unprivileged(&user));
    let mut hub = own.hub().flag("--kubeconfig", kubeconfig).flag("--deletion-settle", "0").start();
    let web = Delivery::wrapped(&t, &site, t.application("web", &site));
    web.app.delete();
    hub.wait_for_log("cannot get applications");
    assert!(web.work.get().is_some());

    // First, or its next retry could read the Application and delete the work.
    hub.kill();
    t.hub.grant(&user, rules(&["get"]));
    t.hub.wait_until_refused::<Application>(&user);
    hub.restart();
    let refusal = hub.wait_for_log("cannot list applications");
    assert!(refusal.contains("grant that user this permission"), "{refusal}");
    assert!(web.work.get().is_some());

    t.hub.grant(&user, rules(&["*"]));
    web.work.wait_until_gone();
}

#[test]
fn a_deletion_is_held_while_its_cluster_is_unreachable() {
    let t = Tenant::new();
    let (tainted, unavailable) = (t.site(), t.site());
    let a = Delivery::wrapped(&t, &tainted, cascading(t.set_application("shop", "a", &tainted)));
    let b = Delivery::wrapped(&t, &unavailable, t.application("b", &unavailable));
    let (time, key) = ("2026-01-01T00:00:00Z", "cluster.open-cluster-management.io/unreachable");
    let cluster = t.hub.object(MANAGED_CLUSTER, "", &tainted.name);
    cluster.patch(
        json!({"spec": {"taints": [{"key": key, "effect": "NoSelect", "timeAdded": time}]}}),
    );
    t.hub.object(MANAGED_CLUSTER, "", &unavailable.name).patch_status(
        json!({"status": {"conditions": [{
            "type": "ManagedClusterConditionAvailable", "status": "Unknown",
            "reason": "ManagedClusterLeaseUpdateStopped", "message": "", "lastTransitionTime": time,
        }]}}),
    );
    for delivery in [&a, &b] {
        delivery.app.delete();
        delivery.work.wait_for(HELD, "ClusterUnreachable");
        delivery.app.wait_until_gone();
    }
    wait_for_event(t.hub, &tainted.name, "ManifestWork", "is unreachable");
    wait_for_event(t.hub, &t.namespace, "ApplicationSet", "towline deletions approve");

    cluster.patch(json!({"spec": {"taints": null}}));
    outwait_settling(&t, &tainted);
    assert_eq!(a.work.at(HELD), "ClusterUnreachable", "a hold never lapses");
}

#[test]
fn a_frozen_works_deletion_is_held_until_it_is_approved() {
    let t = Tenant::new();
    let site = t.site();
    let _agent = site.any_agent().start();
    let web = Delivery::applied(&t, &site, cascading(t.application("web", &site)));
    let strategy = "/spec/manifestConfigs/0/updateStrategy";
    web.work
        .json_patch(json!([{"op": "replace", "path": strategy, "value": {"type": "ReadOnly"}}]));
    web.work.wait_for_condition("Applied", "True");
    web.app.delete();
    web.app.wait_until_gone();
    assert_eq!(web.work.at(HELD), "Frozen");

    let listed = command(&t, "deletions list").success();
    let removal = format!("Application {}/web and its workload", t.namespace);
    assert!([&site.name, &removal, "Frozen"].iter().all(|text| listed.contains(text)), "{listed}");
    assert!(command(&t, "deletions approve web").failure().contains("--yes"));
    assert_eq!(command(&t, "deletions list -o json").json()["deletions"][0]["approved"], false);

    command(&t, "deletions approve web --yes").success();
    web.finish_cascade();
    web.work.wait_until_gone();
}
