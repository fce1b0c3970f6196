//! What a work holds, and what stands in its way.

use towline_schema::argo::AppProject;

use super::*;

#[test]
fn a_work_follows_the_contract() {
    let t = Tenant::new();
    let site = t.site();
    let mut manifest = cascading(t.application("web", &site));
    manifest["metadata"]["labels"]["team"] = json!("shop");
    manifest["metadata"]["annotations"][TARGET_NAMESPACE] = json!("apps");
    manifest["metadata"]["annotations"]["note"] = json!("<kept>");
    manifest["spec"]["destination"] = json!({"name": "far", "namespace": ""});
    let web = Delivery::wrapped(&t, &site, manifest.clone());

    let work = web.work.read();
    let annotations = &work["metadata"]["annotations"];
    assert_eq!(work["metadata"]["labels"], json!({PULL: "true"}));
    assert_eq!(annotations["apps.open-cluster-management.io/hub-application-name"], "web");
    assert_eq!(
        annotations["apps.open-cluster-management.io/hub-application-namespace"],
        t.namespace
    );
    let manifests = &work["spec"]["workload"]["manifests"];
    let namespace = json!({
        "name": "apps",
        "labels": {"argocd.argoproj.io/managed-by": "openshift-gitops"},
        "annotations": {"argocd.argoproj.io/sync-options": "Delete=false"},
    });
    assert_eq!(manifests[0]["metadata"], namespace);
    assert_eq!(manifests[1]["metadata"], json!({"name": "default", "namespace": t.namespace}));
    manifest["metadata"] = json!({
        "name": "web", "namespace": "apps",
        "labels": {"team": "shop"}, "annotations": {"note": "<kept>"},
    });
    manifest["spec"]["destination"] =
        json!({"name": "", "namespace": "apps", "server": "https://kubernetes.default.svc"});
    assert_eq!(manifests[2], manifest);

    let config = &work["spec"]["manifestConfigs"][0];
    let id = json!({"group": "argoproj.io", "resource": "applications", "namespace": "apps", "name": "web"});
    let requests = [".operation", r#".metadata.annotations["argocd.argoproj.io/refresh"]"#];
    let apply = &config["updateStrategy"]["serverSideApply"];
    assert_eq!(config["resourceIdentifier"], id);
    assert_eq!(apply["force"], true);
    assert_eq!(
        apply["ignoreFields"],
        json!([{"condition": "OnSpokeChange", "jsonPaths": requests}])
    );
    assert_eq!(config["feedbackRules"].as_array().unwrap().len(), 5);
    assert_eq!(work["spec"]["deleteOption"], json!({"propagationPolicy": "Orphan"}));
    assert_eq!(annotations["towline.dev/cascade"], RESOURCES_FINALIZER);
    assert_eq!(web.app.at("/metadata/finalizers"), json!([RESOURCES_FINALIZER]));
}

#[test]
fn a_sets_work_names_the_set_and_outlives_it_if_orphaned() {
    let t = Tenant::new();
    let site = t.site();
    let web = Delivery::wrapped(&t, &site, t.set_application("shop", "web", &site));
    let hosting = "/metadata/annotations/apps.open-cluster-management.io~1hosting-applicationset";
    let labels = web.work.at("/metadata/labels");
    assert_eq!(labels["apps.open-cluster-management.io/application-set"], "true");
    assert_eq!(labels[PULL], Value::Null);
    assert_eq!(web.work.at(hosting), format!("{}/shop", t.namespace));
    assert_eq!(web.shipped(hosting), web.work.at(hosting));

    // The collector orphans only what it has seen, and it sees Applications in order.
    let mut garbage = t.application("garbage", &site);
    garbage["metadata"]["labels"] = json!({});
    t.hub.collector_barrier_of(garbage);
    let uid = web.work.uid();
    t.hub.object(APPLICATION_SET, &t.namespace, "shop").delete_with(PropagationPolicy::Orphan);
    web.app.wait_for("/metadata/ownerReferences", Value::Null);
    outwait_settling(&t, &site);
    assert_eq!(web.work.uid(), uid);
}

#[test]
fn a_deleted_set_takes_its_applications_and_their_works_along() {
    let t = Tenant::new();
    let site = t.site();
    for (name, policy) in [
        ("background", PropagationPolicy::Background),
        ("foreground", PropagationPolicy::Foreground),
    ] {
        let web = Delivery::wrapped(&t, &site, cascading(t.set_application(name, name, &site)));

        t.hub.object(APPLICATION_SET, &t.namespace, name).delete_with(policy);

        web.app.wait_until_gone();
        web.work.wait_until_gone();
    }
}

#[test]
fn edits_and_drift_reach_the_work_and_then_the_hub_is_quiet() {
    let t = Tenant::new();
    let site = t.site();
    let web = Delivery::wrapped(&t, &site, t.application("web", &site));
    web.set_revision("v2");
    web.wait_until_shipped(REVISION, "v2");
    t.hub
        .object(APP_PROJECT, &t.namespace, "default")
        .patch(json!({"spec": {"description": "new"}}));
    web.work.wait_for("/spec/workload/manifests/1/spec/description", "new");
    web.work.json_patch(
        json!([{"op": "replace", "path": format!("{SHIPPED}{REVISION}"), "value": "x"}]),
    );
    web.wait_until_shipped(REVISION, "v2");
    web.work.delete();
    web.work.wait_until_present();

    t.barrier(&site);
    let audit = t.hub.audit();
    web.answer("True", "True", &[]);
    t.barrier(&site);
    let requests = audit.requests_by(SHARED_HUB_USER);
    let on_works: Vec<_> = requests.iter().filter(|it| it.name == web.work.name()).collect();
    assert!(on_works.is_empty(), "{on_works:?}");
}

#[test]
fn a_refusal_shows_and_clears_with_its_cause() {
    let t = Tenant::new();
    let site = t.unpermitted_site();
    let mut manifest = t.application("web", &site);
    manifest["metadata"]["annotations"][CLUSTER] = json!("nowhere");
    manifest["spec"]["project"] = json!(unique("late"));
    manifest["status"] = json!({"conditions": [{"type": "Foreign", "message": "kept"}]});
    let app = t.hub.create(manifest.clone());
    wait_for_notice(&app, "no ManagedCluster \"nowhere\"");
    app.patch(json!({"metadata": {"annotations": {CLUSTER: site.name}}}));
    wait_for_notice(&app, "no PlacementDecision");
    t.permit(&[&site]);
    wait_for_notice(&app, "no AppProject");
    assert!(works_on(&site).is_empty());

    let metadata = json!({"namespace": t.namespace, "name": manifest["spec"]["project"]});
    t.hub.create(json!({"apiVersion": "argoproj.io/v1alpha1", "kind": "AppProject", "metadata": metadata, "spec": {}}));
    t.work_of(&app, &site).wait_until_present();
    wait_for_no_notice(&app);
    assert!(condition(&app.read(), "Foreign").is_some());
}

#[test]
fn a_malformed_application_gets_a_condition_and_stalls_no_other() {
    let t = Tenant::new();
    let site = t.site();
    let faults = [
        (json!({"spec": {"project": ""}}), "spec.project must be"),
        (
            json!({"metadata": {"annotations": {TARGET_NAMESPACE: "Not_A\nName"}}}),
            r#""Not_A\nName" is not a valid"#,
        ),
        (json!({"metadata": {"annotations": {CLUSTER: "../x"}}}), "no ManagedCluster"),
        (json!({"metadata": {"annotations": {CLUSTER: null}}}), "names no cluster"),
    ];
    for (fault, message) in faults {
        let mut manifest = t.application(&unique("bad"), &site);
        manifest["metadata"]["labels"] = json!({});
        let app = t.hub.create(manifest);
        app.patch(fault);
        app.patch(json!({"metadata": {"labels": {PULL: "True"}}}));
        wait_for_notice(&app, message);
    }
    t.barrier(&site);
    assert!(works_on(&site).is_empty());
}

#[test]
fn failures_of_the_hub_and_the_spoke_show_on_the_application() {
    let t = Tenant::new();
    let site = t.site();
    let web = Delivery::wrapped(&t, &site, t.application("web", &site));
    web.answer("False", "False", &[]);
    wait_for_notice(&web.app, "could not apply it: the spoke's words");
    web.answer("True", "True", &[]);
    wait_for_no_notice(&web.app);

    let mut entries = web.work.at("/status/resourceStatus/manifests");
    let mut project = entries[0].clone();
    project["resourceMeta"] = json!({"ordinal": 1, "kind": "AppProject", "name": "default"});
    project["conditions"][0]["status"] = json!("False");
    entries.as_array_mut().unwrap().push(project);
    web.work.patch_status(json!({"status": {"resourceStatus": {"manifests": entries}}}));
    wait_for_notice(&web.app, "could not apply its AppProject default: the spoke's words");

    let homeless = unique("homeless");
    t.hub.create(json!({
        "apiVersion": "cluster.open-cluster-management.io/v1", "kind": "ManagedCluster",
        "metadata": {"name": homeless}, "spec": {},
    }));
    t.decision()
        .patch_status(json!({"status": {"decisions": [{"clusterName": homeless, "reason": ""}]}}));
    web.annotate(CLUSTER, homeless.as_str());
    wait_for_notice(&web.app, &format!("towline cluster add {homeless}"));
    t.hub.ensure_namespace(&homeless);
    t.hub.object(WORK, &homeless, web.work.name()).wait_until_present();
}

#[test]
fn a_new_application_is_not_refused_for_what_the_hubs_watches_have_yet_to_bring() {
    let own = OwnHub::take();
    let (user, mut link) = (unique("lagging"), own.cluster.link());
    let rules = |verbs: &[&str]| {
        let others =
            ["", "apps", "work.open-cluster-management.io", "cluster.open-cluster-management.io"];
        json!([
            {"apiGroups": ["argoproj.io"], "resources": ["appprojects"], "verbs": verbs},
            {"apiGroups": ["argoproj.io"], "resources": ["applications"], "verbs": ["*"]},
            {"apiGroups": others, "resources": ["*"], "verbs": ["*"]},
        ])
    };
    own.cluster.grant(&user, rules(&["*"]));
    let hub =
        own.hub().flag("--kubeconfig", link.kubeconfig_for(&User::unprivileged(&user))).start();
    let first = own.tenant();
    let site = first.site();
    Delivery::wrapped(&first, &site, first.application("first", &site));

    // From here on, its watch of projects brings nothing.
    own.cluster.grant(&user, rules(&["get"]));
    own.cluster.wait_until_refused::<AppProject>(&user);
    link.cut();
    link.restore();
    hub.wait_for_log("cannot list appprojects");
    let late = own.tenant();
    late.permit(&[&site]);
    let web = Delivery::wrapped(&late, &site, late.application("web", &site));
    assert_eq!(web.work.at("/spec/workload/manifests/1/metadata/namespace"), late.namespace);
}

#[test]
fn two_applications_never_share_a_copy() {
    let own = OwnHub::take();
    let tenants = [own.tenant(), own.tenant()];
    let site = tenants[0].site();
    let mut rivals = tenants.each_ref().map(|t| {
        t.permit(&[&site]);
        let mut manifest = t.application("web", &site);
        manifest["metadata"]["annotations"][TARGET_NAMESPACE] = json!("apps");
        let app = t.hub.create(manifest);
        Delivery { work: t.work_of(&app, &site), copy: t.copy_of(&app, &site), app }
    });
    // A hub that starts takes up both at the same moment.
    let _hub = own.hub().flag("--deletion-settle", "0").start();
    let is_refused = |it: &Delivery| {
        notice(&it.app.read()).is_some_and(|said| said.contains("already delivers"))
    };
    eventually("one is refused", || rivals.iter().any(is_refused));
    rivals.sort_by_key(|rival| rival.work.get().is_none());
    let [winner, loser] = rivals;
    wait_for_notice(&loser.app, "/web already delivers");
    assert_eq!(works_on(&site), [winner.work.name()]);
    winner.app.delete();
    loser.work.wait_until_present();
}

#[test]
fn an_oversized_application_keeps_its_last_good_work() {
    let t = Tenant::new();
    let site = t.site();
    let web = Delivery::wrapped(&t, &site, t.application("web", &site));
    let spec = web.work.at("/spec");
    web.app.patch(json!({"spec": {"source": {"helm": {"values": "x".repeat(600_000)}}}}));
    let message = wait_for_notice(&web.app, "the limit is 512000");
    assert!(message.contains("too large: 600"), "{message}");
    assert_eq!(web.work.at("/spec"), spec);
    web.app.patch(json!({"spec": {"source": {"helm": null}}}));
    wait_for_no_notice(&web.app);
}

#[test]
fn the_default_project_is_created_on_the_spoke_and_never_overwritten() {
    let own = OwnHub::take();
    let (_hub, t) = (own.hub().start(), own.tenant());
    let site = t.site();
    let _agent = site.any_agent().start();
    // Argo CD's own namespace is searched before the Application's.
    let namespace = "openshift-gitops";
    let labels = json!({"app.kubernetes.io/part-of": "argocd"});
    let pod = json!({"metadata": {"labels": labels}, "spec": {"containers": [{"name": "a", "image": "a"}]}});
    t.hub.ensure_namespace(namespace);
    site.spoke.ensure_namespace(namespace);
    let project = t.hub.create(json!({
        "apiVersion": "argoproj.io/v1alpha1", "kind": "AppProject",
        "metadata": {"namespace": namespace, "name": "default"}, "spec": {"description": "hub"},
    }));
    let web = Delivery::applied(&t, &site, t.application("web", &site));
    t.hub.create(json!({
        "apiVersion": "apps/v1", "kind": "Deployment",
        "metadata": {"namespace": namespace, "name": "argocd-server", "labels": labels},
        "spec": {"selector": {"matchLabels": labels}, "template": pod},
    }));
    let on_spoke = site.spoke.object(APP_PROJECT, namespace, "default");
    on_spoke.wait_for("/spec/description", "hub");

    on_spoke.patch(json!({"spec": {"description": "spoke"}}));
    project.patch(json!({"spec": {"description": "hub again"}}));
    web.work.wait_for("/spec/workload/manifests/1/spec/description", "hub again");
    web.work.wait_for_condition("Applied", "True");
    assert_eq!(on_spoke.at("/spec/description"), "spoke");
}

#[test]
fn an_application_without_the_label_is_left_alone() {
    let t = Tenant::new();
    let site = t.site();
    let mut manifest = cascading(t.application("local", &site));
    manifest["metadata"]["labels"][PULL] = json!("yes");
    let app = t.hub.create(manifest);
    app.delete();
    let before = app.read();
    t.barrier(&site);
    assert_eq!(app.read(), before);
    assert!(works_on(&site).is_empty());
}

#[test]
fn a_work_that_names_no_possible_application_is_only_ever_frozen() {
    let own = OwnHub::take();
    let (_hub, t) = (own.hub().flag("--deletion-settle", "0").start(), own.tenant());
    let site = t.site();
    let mut work = Delivery::wrapped(&t, &site, t.application("web", &site)).work.read();
    work["metadata"]["annotations"]["apps.open-cluster-management.io/hub-application-name"] =
        json!("a/b");
    let odd = clone_work(&t, &work, &site, "odd");
    outwait_settling(&t, &site);
    own.set_disabled(true);
    odd.wait_for(STRATEGY, "ReadOnly");
}
