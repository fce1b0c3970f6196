//! ApplicationSets on a spoke, which its agent generates.

use towline_schema::crds;

use super::*;
use crate::git_sync::with_tools;

const HEALTH: &str = "/status/health/status";

/// A set that deploys each directory under `apps/` to every cluster that the spoke knows.
fn apps_set(namespace: &str, site: &Site, repo: &Repo) -> Value {
    let git =
        json!({"repoURL": repo.url(), "revision": "main", "directories": [{"path": "apps/*"}]});
    let spec = json!({
        "source": {"repoURL": repo.url(), "path": "{{.path.path}}", "targetRevision": "main"},
        "destination": {"server": "{{.server}}", "namespace": site.name},
    });
    let changes = json!({
        "goTemplate": true,
        "generators": [{"matrix": {"generators": [{"clusters": {}}, {"git": git}]}}],
        "template": {"metadata": {"name": "{{.name}}-{{.path.basename}}"}, "spec": spec},
        "templatePatch": "spec: {syncPolicy: {automated: {prune: true}}}",
    });
    manifest(namespace, "apps", changes)
}

fn wait_for_status(app: &Object, words: &str) {
    app.wait(&format!("its status says {words:?}"), |app| {
        app["status"].to_string().contains(words)
    });
}

#[test]
fn a_root_that_deploys_a_set_survives_bad_commits_and_their_reverts() {
    let t = Tenant::new();
    let (site, repo) = (t.site(), Repo::new());
    let _agent = site.agent().syncing(&t.namespace).start();
    let mut good = apps_set(&t.namespace, &site, &repo);
    good["metadata"]["annotations"] = json!({"towline.dev/prune-limit": "1"});
    for name in ["shop", "till"] {
        repo.write(&format!("apps/{name}/app.json"), deployment_manifest(&site.name, name, IMAGE));
    }
    repo.write("root/set.json", &good).write("root/note.json", config_map("note")).commit();
    let mut root = t.syncing_application("root", &site, &repo);
    root["metadata"]["annotations"]["towline.dev/prune-limit"] = json!("1");
    let root = t.hub.create(root);

    let on_spoke = |kind, name| site.spoke.object(kind, &t.namespace, name);
    let set = on_spoke(APPLICATION_SET, "apps");
    let children = ["in-cluster-shop", "in-cluster-till"].map(|name| on_spoke(APPLICATION, name));
    let workloads = ["shop", "till"].map(|name| site.spoke.object(DEPLOYMENT, &site.name, name));
    for n in 0..2 {
        set.wait_for(&format!("/status/resources/{n}/health/status"), "Healthy");
    }
    assert_eq!(set.at("/status/resourcesCount"), 2);
    root.wait_for(HEALTH, "Healthy");
    let lives = || {
        let all = children.iter().chain(&workloads).chain([&set]);
        all.map(|it| (it.uid(), it.at("/metadata/deletionTimestamp"))).collect::<Vec<_>>()
    };
    let before = lives();
    let revert = || {
        repo.git(&["revert", "--no-edit", "HEAD"]);
        root.wait_for("/status/sync/revision", repo.git(&["rev-parse", "HEAD"]));
        root.wait_for("/status/sync/status", "Synced");
        root.wait_for(HEALTH, "Healthy");
        site.spoke.collector_barrier();
        assert_eq!(lives(), before);
    };

    let mut bad = good.clone();
    bad["spec"]["template"]["metadata"]["name"] = json!("{{ .name | nope }}");
    repo.write("root/set.json", bad).commit();
    root.wait_for(HEALTH, "Degraded");
    wait_for_status(&root, "the function \\\"nope\\\" is not supported");
    revert();

    repo.remove("apps/shop/app.json").remove("apps/till/app.json").commit();
    wait_for_status(&root, "that would delete 2 workloads at once");
    revert();

    repo.remove("root/set.json").commit();
    wait_for_status(&root, "is held");
    revert();

    repo.remove("apps/till/app.json").commit();
    workloads[1].wait_until_gone();
    root.delete();
    workloads[0].wait_until_gone();
}

#[test]
fn a_null_among_a_templates_values_reaches_helm() {
    let (t, repo) = (Tenant::new(), Repo::new());
    let site = t.site();
    let _agent = with_tools(site.agent().syncing(&t.namespace)).start();
    let mut rendered = config_map("limits");
    rendered["data"] = json!({"keys": "{{ keys .Values.limits | sortAlpha }}"});
    repo.write("apps/web/Chart.yaml", "{apiVersion: v2, name: web, version: 1.0.0}")
        .write("apps/web/values.yaml", "limits: {cpu: 1, memory: 1}")
        .write("apps/web/templates/limits.yaml", rendered)
        .write("root/note.json", config_map("note"))
        .commit();
    // It brings the project to the spoke.
    let root = t.hub.create(t.syncing_application("root", &site, &repo));
    root.wait_for(HEALTH, "Healthy");
    let values_without = |name: &str| json!({"valuesObject": {"limits": {name: null}}});
    let mut manifest = apps_set(&t.namespace, &site, &repo);
    manifest["spec"]["template"]["spec"]["source"]["helm"] = values_without("cpu");

    let set = site.spoke.create(manifest);
    let limits = site.spoke.object(CONFIG_MAP, &site.name, "limits");
    limits.wait_for("/data/keys", "[memory]");

    let path = "/spec/template/spec/source/helm";
    set.json_patch(json!([{"op": "replace", "path": path, "value": values_without("memory")}]));
    limits.wait_for("/data/keys", "[cpu]");
}

#[test]
fn an_agent_waits_for_the_crd_and_stands_aside_for_argo_cd_or_a_hub() {
    let own = OwnCluster::empty("no-sets");
    let spoke = own.cluster;
    for crd in crds::spoke().iter().filter(|crd| crd.spec.names.kind != "ApplicationSet") {
        let crd = spoke.create(json!(crd));
        crd.wait_for_condition("Established", "True");
    }
    let (site, audit) = (Site::between(hub(), spoke), spoke.audit());
    let mut agent = site.agent().syncing(&site.name).start();
    agent.wait_for_log("syncing Applications");
    site.barrier();

    spoke.towline(["crds", "spoke", "--apply"]).run().success();
    let elsewhere = spoke.namespace("elsewhere");
    spoke.apply(manifest(&elsewhere, "web", json!({})));
    site.barrier();
    assert!(!agent.logs().contains("generating Applications"));
    let set = spoke.apply(manifest(&site.name, "web", json!({})));
    spoke.object(APPLICATION, &site.name, "a").wait_until_present();
    set.wait_for("/status/resourcesCount", 1);

    let mut argo_cd = deployment_manifest(&site.name, "argocd-applicationset-controller", IMAGE);
    argo_cd["metadata"]["labels"] = json!({
        "app.kubernetes.io/part-of": "argocd",
        "app.kubernetes.io/component": "applicationset-controller",
    });
    spoke.create(argo_cd);
    agent.wait_for_log("to take over, pass --generate-application-sets=always");

    agent.kill();
    let agent = site.agent().syncing(&site.name).flag("--take-over-from-argo-cd", "true");
    let agent = agent.env("TOWLINE_GENERATOR_TOKEN_HOSTS", "").start();
    edit(&set, json!({"generators": list(&["a", "b"])}));
    set.wait_for("/status/resourcesCount", 2);
    spoke.create(deployment_manifest(&site.name, "towline-hub", IMAGE));
    agent.wait_for_log("standing aside for a hub");
    let writes = audit.writes_by(&site.agent_user());
    assert!(writes.iter().all(|write| write.namespace != elsewhere), "{writes:?}");
}

#[test]
fn an_agent_on_the_hubs_cluster_leaves_sets_to_the_hub() {
    let own = OwnHub::take();
    let _hub = own.hub().start();
    let t = own.tenant();
    let site = t.site_on(own.cluster);
    let agent = site.agent().syncing(&t.namespace).start();

    create_set(&t, json!({"generators": [{"clusters": {}}, list(&["a"])[0]]}));

    agent.wait_for_log("leaving ApplicationSets to the hub");
    assert_eq!(names(&t), ["a"]);
}
