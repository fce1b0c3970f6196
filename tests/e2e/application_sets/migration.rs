//! Handing sets to another dispatcher, or to Argo CD's own controller.

use super::*;

#[test]
fn a_set_moves_to_another_dispatcher_and_nothing_is_recreated() {
    let own = OwnHub::take();
    let _hub = own.hub().start();
    let t = own.tenant();
    let (site, repo) = (t.site(), Repo::new());
    let _agent = syncing_agent(&t, &site).start();
    repo.write("web/all.json", config_map("shop")).commit();
    let mut template = pulled_to(&site.name);
    template["spec"] = json!({
        "source": {"repoURL": repo.url(), "targetRevision": "HEAD"},
        "destination": {"namespace": site.name},
        "syncPolicy": {"automated": {"prune": true}},
    });
    let set = create_set(&t, json!({"template": template}));
    let (app, workload) = (app(&t, "a"), site.spoke.object(CONFIG_MAP, &site.name, "shop"));
    let (work, copy) = (t.work_of(&app, &site), t.copy_of(&app, &site));
    copy.wait_for("/status/sync/status", "Synced");
    let uids = || [&app, &work, &copy, &workload].map(Object::uid);
    let before = uids();
    let switch =
        |line: &str| t.hub.towline(line.split(' ')).args(["-n", &own.namespace]).run().success();
    let strategy = "/spec/manifestConfigs/0/updateStrategy/type";

    switch("pull-model disable --wait --yes");
    let elsewhere = json!({"destination": {"server": null, "name": site.name}});
    edit(
        &set,
        json!({"template": {"metadata": {"labels": null, "annotations": null}, "spec": elsewhere}}),
    );
    assert_eq!(
        app.wait_for("/spec/destination/name", &*site.name)["metadata"]["labels"],
        Value::Null
    );
    switch("pull-model enable --yes");
    t.barrier(&site);

    assert_eq!(uids(), before);
    assert_eq!(work.at(strategy), "ReadOnly");
    assert_eq!(copy.at("/spec/destination/server"), "https://kubernetes.default.svc");

    let defused = copy.patch(
        json!({"metadata": {"finalizers": null}, "spec": {"syncPolicy": {"automated": null}}}),
    );
    site.barrier();
    assert_eq!(
        [copy.at("/metadata/finalizers"), copy.at("/spec")],
        [Value::Null, defused["spec"].clone()]
    );
    copy.delete();
    copy.wait_until_gone();
    work.wait_for_condition("Available", "False");
    t.hub.towline(["release", "a", "--yes", "-n", &t.namespace]).run().success();
    assert!(work.get().is_none() && copy.get().is_none());
    assert_eq!([app.uid(), workload.uid()], [&*before[0], &*before[3]]);
}

#[test]
fn the_hub_stands_aside_for_argo_cd_until_a_flag_says_otherwise() {
    let own = OwnHub::take();
    let mut hub = own.hub().start();
    let t = own.tenant();
    let (site, set) = (t.site(), create_set(&t, json!({})));
    let labels = json!({
        "app.kubernetes.io/part-of": "argocd",
        "app.kubernetes.io/component": "applicationset-controller",
    });
    let pod = json!({"metadata": {"labels": labels}, "spec": {"containers": [{"name": "c", "image": "c"}]}});
    let argo_cd = t.hub.create(json!({
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": {"namespace": t.namespace, "name": "argocd-applicationset-controller", "labels": labels},
        "spec": {"selector": {"matchLabels": labels}, "template": pod},
    }));
    hub.wait_for_log("standing aside for Argo CD, seen as Deployment");
    let record = t.hub.object(CONFIG_MAP, &own.namespace, "towline-stood-aside");
    record.wait("it is recorded", |record| record["data"]["application-sets"].is_string());

    edit(&set, json!({"generators": list(&["a", "b"])}));
    argo_cd.delete();
    hub.kill();
    let mut hub = own.hub().start();
    hub.wait_for_log("to take over, pass --application-sets=towline");
    t.barrier(&site);
    assert_eq!(names(&t), ["a"]);

    hub.kill();
    let _hub = own.hub().flag("--application-sets", "towline").start();
    wait_for_names(&t, &["a", "b"]);
}
