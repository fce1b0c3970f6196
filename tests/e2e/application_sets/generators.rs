//! Each generator, following its inputs.

use super::*;

#[test]
fn a_list_is_delivered_and_reported() {
    let t = Tenant::new();
    let site = t.site();
    let _agent = site.agent().start();
    let elements = json!([{"name": "web", "cluster": site.name, "path": "a\", \"extra\": \"b"}]);
    let mut template = pulled_to("{{cluster}}");
    template["spec"] = json!({"source": {"path": "{{path}}"}});

    let set = create_set(
        &t,
        json!({"generators": [{"list": {"elements": elements}}], "template": template}),
    );

    let copy = t.copy_of(&app(&t, "web"), &site).wait_until_present();
    assert_eq!(copy["spec"]["source"]["path"], elements[0]["path"]);
    assert_eq!(copy["spec"]["source"].as_object().unwrap().len(), 3);
    assert_eq!(app(&t, "web").at("/metadata/finalizers"), json!([RESOURCES_FINALIZER]));
    assert_eq!(app(&t, "web").at("/metadata/ownerReferences/0/uid"), set.uid());
    t.hub.object(REPORT, &t.namespace, "web").wait_for("/statuses/summary/clusters", "1");
    let conditions = set.at("/status/conditions");
    let brief = |it: &Value| json!([it["type"], it["status"], it["reason"]]);
    let expected = json!([
        ["ErrorOccurred", "False", "ApplicationSetUpToDate"],
        ["ParametersGenerated", "True", "ParametersGenerated"],
        ["ResourcesUpToDate", "True", "ApplicationSetUpToDate"],
    ]);
    assert_eq!(conditions.as_array().unwrap().iter().map(brief).collect::<Value>(), expected);
}

#[test]
fn a_merge_overrides_the_clusters_that_it_selects_and_follows_their_labels() {
    let t = Tenant::new();
    let [_, west] =
        ["east", "west"].map(|name| t.hub.create(cluster_secret(&t.namespace, name, "dev")));
    let generators = json!([
        {"clusters": {"values": {"revision": "main"}}},
        {"clusters": {"selector": {"matchLabels": {"env": "prod"}}, "values": {"revision": "stable"}}},
        {"list": {"elements": [
            {"name": "east", "values": {"revision": "pinned"}},
            {"name": "absent", "values": {"revision": "pinned"}},
        ]}},
    ]);
    let mut template = at_revision("{{ .values.revision }}");
    template["metadata"] = json!({"name": "{{ .name }}"});
    let merge = json!({"merge": {"mergeKeys": ["name"], "generators": generators}});
    create_set(&t, json!({"goTemplate": true, "generators": [merge], "template": template}));

    assert_eq!(names(&t), ["east", "west"]);
    assert_eq!(["east", "west"].map(|name| app(&t, name).at(REVISION)), ["pinned", "main"]);
    west.patch(json!({"metadata": {"labels": {"env": "prod"}}}));
    app(&t, "west").wait_for(REVISION, "stable");
}

#[test]
fn one_more_cluster_costs_one_write_and_no_read() {
    let t = Tenant::new();
    for n in 0..20 {
        t.hub.create(cluster_secret(&t.namespace, &format!("c{n}"), "prod"));
    }
    let late = t.hub.create(cluster_secret(&t.namespace, "late", "dev"));
    let values = json!({"tier": "{{ index .metadata.labels \"env\" | upper }}"});
    let set = create_set(
        &t,
        json!({
            "goTemplate": true,
            "goTemplateOptions": ["missingkey=error"],
            "generators": [{"clusters": {"selector": {"matchLabels": {"env": "prod"}}, "values": values}}],
            "template": {"metadata": {"name": "{{.name}}", "labels": {"tier": "{{.values.tier}}"}}},
        }),
    );
    assert_eq!(names(&t).len(), 20);
    let audit = t.hub.audit();

    late.patch(json!({"metadata": {"labels": {"env": "prod"}}}));

    app(&t, "late").wait_for("/metadata/labels/tier", "PROD");
    let is_read =
        |it: &Request| it.namespace == t.namespace && ["get", "list"].contains(&&*it.verb);
    assert_eq!(audit.requests_by(SHARED_HUB_USER).iter().filter(|it| is_read(it)).count(), 0);
    let refresh = "argocd.argoproj.io/application-set-refresh";
    set.patch(json!({"metadata": {"annotations": {refresh: "true"}}}));
    set.wait("the refresh is done", |set| set["metadata"]["annotations"][refresh].is_null());
    assert_eq!(writes(&audit, &t), ["create late"]);
}

#[test]
fn a_label_and_a_commit_each_end_in_a_workload() {
    let own = OwnHub::take();
    let hub = own.hub().flag("--allow-local-repositories", "true");
    let _hub = hub.flag("--git-poll-interval", "200ms").start();
    let t = own.tenant();
    let (site, repo) = (t.unpermitted_site(), Repo::new());
    let _agent = syncing_agent(&t, &site).flag("--git-poll-interval", "200ms").start();
    repo.write("apps/shop/all.json", config_map("shop")).write("apps/draft/x", "").commit();
    let objects = [
        (
            "cluster.open-cluster-management.io/v1beta2",
            "ManagedClusterSetBinding",
            "global",
            json!({"clusterSet": "global"}),
        ),
        (
            "cluster.open-cluster-management.io/v1beta1",
            "Placement",
            "prod",
            json!({
                "predicates": [{"requiredClusterSelector": {"labelSelector": {"matchLabels": {"env": "prod"}}}}],
            }),
        ),
        (
            "apps.open-cluster-management.io/v1beta1",
            "GitOpsCluster",
            "prod",
            json!({
                "argoServer": {"argoNamespace": t.namespace},
                "placementRef": {"kind": "Placement", "name": "prod"},
                "createBlankClusterSecrets": true,
            }),
        ),
    ];
    for (version, kind, name, spec) in objects {
        let metadata = json!({"namespace": t.namespace, "name": name});
        t.hub.apply(
            json!({"apiVersion": version, "kind": kind, "metadata": metadata, "spec": spec}),
        );
    }
    let placed = json!({"matchLabels": {"cluster.open-cluster-management.io/placement": "prod"}});
    let directories = json!([{"path": "apps/*"}, {"path": "apps/draft", "exclude": true}]);
    let mut template = pulled_to("{{name}}");
    template["metadata"]["name"] = json!("{{path.basename}}");
    template["spec"] = json!({
        "source": {"repoURL": repo.url(), "path": "{{path}}", "targetRevision": "HEAD"},
        "destination": {"namespace": "{{name}}"},
        "syncPolicy": {"automated": {}},
    });
    let matrix = json!({"generators": [
        {"clusterDecisionResource": {"configMapRef": "acm-placement", "labelSelector": placed}},
        {"git": {"repoURL": repo.url(), "revision": "HEAD", "directories": directories}},
    ]});
    create_set(&t, json!({"generators": [{"matrix": matrix}], "template": template}));
    wait_for_names(&t, &[]);

    t.hub
        .object(MANAGED_CLUSTER, "", &site.name)
        .patch(json!({"metadata": {"labels": {"env": "prod"}}}));
    site.spoke.object(CONFIG_MAP, &site.name, "shop").wait_until_present();

    repo.write("apps/till/all.json", config_map("till")).commit();
    site.spoke.object(CONFIG_MAP, &site.name, "till").wait_until_present();
    wait_for_names(&t, &["shop", "till"]);
    t.hub.object(REPORT, &t.namespace, "web").wait_for("/statuses/summary/synced", "1");
}

#[test]
fn files_in_git_give_parameters_and_a_broken_one_changes_nothing() {
    let own = OwnHub::take();
    let _hub = own.hub().flag("--allow-local-repositories", "true").start();
    let (t, repo) = (own.tenant(), Repo::new());
    repo.write("teams/red/app.yaml", "\u{feff}app:\r\n  version: v2\r\n");
    repo.write("teams/blue/app.yaml", "app: {version: v3}").commit();
    let git = json!({
        "repoURL": repo.url(),
        "revision": "main",
        "files": [{"path": "teams/*/app.yaml"}],
        "requeueAfterSeconds": 1,
    });
    let mut template = at_revision("{{app.version}}");
    template["metadata"] = json!({"name": "{{path[1]}}"});
    let set = create_set(&t, json!({"generators": [{"git": git}], "template": template}));
    assert_eq!(app(&t, "red").at(REVISION), "v2");

    repo.write("teams/red/app.yaml", "app: {version: v4}");
    repo.write("teams/blue/app.yaml", "app: 1\nversion: a: b").commit();
    wait_until_told(&set, "ErrorOccurred", "teams/blue/app.yaml: line 2");
    repo.git(&["branch", "--move", "renamed"]);
    wait_until_told(&set, "ErrorOccurred", "no branch or tag \"main\"");
    assert_eq!([app(&t, "red").at(REVISION), app(&t, "blue").at(REVISION)], ["v2", "v3"]);

    repo.git(&["branch", "--move", "main"]);
    repo.write("teams/blue/app.yaml", "app: {version: v3}").commit();
    app(&t, "red").wait_for(REVISION, "v4");
}
