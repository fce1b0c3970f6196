//! `towline tree` and `towline logs`.

use super::*;

#[test]
fn a_tree_leads_through_a_child_application_to_a_crashing_pod_and_its_logs() {
    let fleet = Fleet::of(Tenant::new());
    let repo = &fleet.repo;
    repo.write("web/web.yaml", deployment("web", IMAGE))
        .write("web/key.yaml", secret("key", "hunter2"));
    repo.write("child/worker.yaml", deployment("worker", CRASHING_IMAGE)).commit();
    let east = fleet.join(|agent| agent);
    let (cluster, name) = (east.site.name.as_str(), east.app.name());
    let mut child = fleet.tenant.syncing_application("child", &east.site, repo);
    child["metadata"] = json!({"name": "child"});
    east.wait_until_synced(&repo.write("web/child.yaml", child).commit());

    let shown = saying(fleet.towline(["tree", name]), &["main: CrashLoopBackOff", "main: Running"]);
    let shown = shown.success();
    let line = |words: &str| shown.lines().position(|line| line.contains(words)).expect(&shown);
    let order = [
        "├─ Application",
        "│  └─ Deployment",
        "│     └─ ReplicaSet worker-",
        "└─ Pod worker-",
        "└─ Secret",
    ];
    assert!(order.map(line).is_sorted(), "{shown}");
    assert!(
        shown.lines().any(|it| it.contains("Warning") && it.contains("Pod worker-")),
        "{shown}"
    );
    let json =
        saying(fleet.towline(["tree", "web", "-o", "json"]), &["CrashLoopBackOff"]).success();
    assert!(!json.contains("hunter2") && !json.contains("aHVudGVyMg"), "{json}");
    let tree = &serde_json::from_str::<Value>(&json).unwrap()["trees"][0];
    let pod = &tree["root"]["children"][0]["children"][0]["children"][0]["children"][0];
    assert_eq!([&tree["cluster"], &pod["health"]], [cluster, "Degraded"]);

    let pod = pod["name"].as_str().unwrap();
    let logs = || fleet.towline(["logs", "web", "--cluster", cluster]);
    let all = saying(logs(), &["line 3 of the current run of main in web-"]).success();
    assert!(all.starts_with(&format!("[{pod}/main] simulated: line 1")), "{all}");
    let last = saying(logs().args(["--pod", pod, "--previous", "--tail", "1"]), &["previous"]);
    assert_eq!(last.success(), format!("simulated: line 3 of the previous run of main in {pod}\n"));
    saying(logs().args(["--container", "proxy"]), &["no container named proxy, only main"])
        .failure();

    let mut following = logs().args(["--pod", pod, "--follow"]).start();
    following.wait_for_log("line 6 of the current run");
    let on_hub = json!(fleet.tenant.hub.list(WORK, cluster)).to_string();
    assert!(on_hub.contains("towline-question") && !on_hub.contains("simulated: line"), "{on_hub}");
    following.terminate();
    wait_until_cleared(fleet.tenant.hub, &[cluster, &fleet.tenant.namespace]);
    let records = east.site.spoke.list(APPLIED_WORK, "");
    assert_eq!(records.iter().filter(|it| it["spec"]["agentID"] == cluster).count(), 1);
}

#[test]
fn a_commit_that_names_anothers_workload_reveals_nothing_of_it() {
    let fleet = Fleet::of(Tenant::new());
    fleet.repo.write("web/own.yaml", config("own", "1")).commit();
    let east = fleet.join(|agent| agent);
    east.wait_until_synced(&fleet.repo.commit());
    east.app.patch(json!({"spec": {"syncPolicy": null}}));
    let copy = east.site.spoke.object(APPLICATION, &east.site.name, east.app.name());
    copy.wait_for("/spec/syncPolicy/automated", Value::Null);
    let mut theirs = deployment("vault", IMAGE);
    theirs["metadata"]["namespace"] = json!(east.site.name);
    theirs["spec"]["template"]["spec"]["containers"][0]["args"] = json!(["--token=hunter2"]);
    east.site.spoke.create(theirs).wait_for("/status/readyReplicas", 1);
    let mut claim = deployment("vault", IMAGE);
    claim["spec"]["template"]["spec"]["containers"][0]["args"] = json!(["--other"]);
    fleet.repo.write("web/claim.yaml", claim).commit();

    let tree = saying(fleet.towline(["tree", "web"]), &["not marked as this Application's own"]);
    assert!(!tree.stdout.contains("Pod") && !tree.stdout.contains("Scal"), "{tree:?}");
    let pod = east.site.spoke.list(POD, &east.site.name)[0]["metadata"]["name"].take();
    let logs = fleet.towline(["logs", "web", "--pod", pod.as_str().unwrap()]);
    saying(logs, &["has no pod named vault-"]).failure();
    let diff = saying(fleet.towline(["diff", "web"]), &["it would be taken over", "--other"]);
    assert!(!diff.stdout.contains("hunter2"), "{diff:?}");
}

/// The test plays Argo CD 2, which marks its objects with a label.
#[test]
fn where_argo_cd_syncs_there_is_a_tree_and_a_reason_for_having_no_diff() {
    let tenant = Tenant::new();
    let site = tenant.site();
    let _agent = site.agent().start();
    let app = tenant.hub.create(tenant.application("web", &site));
    let copy = tenant.copy_of(&app, &site);
    copy.wait_until_present();
    let mut workload = deployment_manifest(&site.name, "web", IMAGE);
    workload["metadata"]["labels"] = json!({"app.kubernetes.io/instance": "web"});
    let workload = site.spoke.create(workload);
    workload.wait_for("/status/readyReplicas", 1);
    let mut managers = workload.at("/metadata/managedFields");
    for entry in
        managers.as_array_mut().unwrap().iter_mut().filter(|it| it["subresource"].is_null())
    {
        entry["manager"] = json!("argocd-controller");
    }
    workload.patch(json!({"metadata": {"managedFields": managers}}));
    let listed = json!({"group": "apps", "version": "v1", "kind": "Deployment", "namespace": site.name, "name": "web", "status": "Synced"});
    copy.patch(json!({"status": {"controllerNamespace": tenant.namespace, "resources": [listed]}}));

    let towline = |verb| tenant.hub.towline([verb, "web", "-n", &tenant.namespace]);
    saying(towline("tree"), &["└─ Pod web-", "main: Running"]).success();
    saying(towline("logs"), &["its pod is on no node yet"]).failure();
    assert_eq!(saying(towline("diff"), &["towline does not sync it"]).status.code(), Some(2));
}
