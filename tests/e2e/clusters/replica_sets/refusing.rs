//! Bad input, authors without the right, and OCM's own controller.

use super::*;

#[test]
fn a_set_that_is_wrong_changes_nothing_and_one_bad_cluster_holds_up_no_other() {
    let e = Estate::new(Tenant::new());
    let (set, _) = e.running();
    let versions = || [0, 1].map(|site| e.work(site).at("/metadata/generation"));
    let (good, before) = (set.at("/spec"), versions());
    let mut large = e.manifest("ConfigMap", "large");
    large["data"] = json!({"text": "a".repeat(512_000)});
    let template =
        |manifests: Value| json!({"manifestWorkTemplate": {"workload": {"manifests": manifests}}});
    let untyped = json!({"progressive": {"maxConcurrency": 1}});
    let cases = [
        (template(json!([large])), "TooLarge", "a work takes 512000"),
        (template(json!([])), "InvalidTemplate", "manifests is empty"),
        (
            json!({"placementRefs": [{"name": "al"}]}),
            "PlacementDecisionNotFound",
            "no Placement al",
        ),
        (
            json!({"placementRefs": [{"name": "all", "rolloutStrategy": untyped}]}),
            "InvalidStrategy",
            "correct its type",
        ),
    ];
    for (spec, reason, words) in cases {
        set.patch(json!({"spec": spec}));
        let refused = set.wait_for_condition("Refused", "True");
        assert!(refused["reason"] == reason && says(&refused, words), "{refused}");
        assert!(e.towline("wait base --timeout 0").failure().contains(words));
        set.patch(json!({"spec": good}));
        set.wait_for_condition(ROLLED_OUT, "True");
    }
    assert_eq!(versions(), before);
    assert!(e.towline("status mwrs/bsae").failure().contains("did you mean base?"));

    let homeless = member(&e.t, json!({"placed": "yes"}));
    edit(&set, &[e.manifest("ConfigMap", "settings"), e.manifest("ConfigMap", "more")]);
    e.objects(&CONFIG_MAP, "more").iter().for_each(|it| drop(it.wait_until_present()));
    let trouble = format!("{}: cannot create", homeless.name());
    set.wait("it names the cluster", |it| {
        condition(it, "ManifestworkApplied").is_some_and(|it| says(it, &trouble))
    });
}

#[test]
fn only_one_who_may_create_works_everywhere_may_say_what_a_set_holds() {
    let e = Estate::new(Tenant::new());
    let installation = towline(["install", "hub", "-o", "json"]).run().json();
    let objects = installation["items"].as_array().unwrap().iter();
    for policy in objects.filter(|it| it["metadata"]["name"] == "towline-replica-sets") {
        e.t.hub.apply(policy.clone());
    }
    let user = unique("tenant-user");
    let rule = |resource, verb| json!({"apiGroups": ["work.open-cluster-management.io"], "resources": [resource], "verbs": [verb]});
    e.t.hub.grant(&user, json!([rule("manifestworkreplicasets", "*")]));
    let kubeconfig = e.t.hub.kubeconfig_for(&User::unprivileged(&user));
    let run = |line: &str, input: &Value| {
        kubectl(&kubeconfig, &format!("{line} -n {}", e.t.namespace), &input.to_string())
    };
    let mut manifest = e.set_manifest(&[e.manifest("ConfigMap", "settings")]);
    eventually("the policy refuses", || {
        run("create --dry-run=server -f -", &manifest)
            .stderr
            .contains("needs create on manifestworks")
    });

    e.running();
    run("annotate mwrs base towline.dev/paused=true", &Value::Null).success();
    for line in [
        "label mwrs base a=b",
        "annotate mwrs base towline.dev/rollout-",
        r#"patch mwrs base --type=merge -p {"spec":{"placementRefs":[{"name":"b"}]}}"#,
    ] {
        assert!(run(line, &Value::Null).failure().contains("needs create"), "{line}");
    }

    e.t.hub.grant(
        &user,
        json!([rule("manifestworkreplicasets", "*"), rule("manifestworks", "create")]),
    );
    manifest["metadata"]["name"] = json!("other");
    eventually("the grant holds", || {
        run("create --dry-run=server -f -", &manifest).status.success()
    });
    let account = json!({"namespace": "kube-system", "name": "admin"});
    manifest["spec"]["manifestWorkTemplate"]["executor"] =
        json!({"subject": {"type": "ServiceAccount", "serviceAccount": account}});
    assert!(run("create --dry-run=server -f -", &manifest).failure().contains("needs execute-as"));
}

#[test]
fn the_hub_stands_aside_for_ocms_controller_and_takes_its_works_over_when_told() {
    let own = OwnHub::take();
    let mut ocm = deployment_manifest(&own.namespace, "cluster-manager-work-controller", IMAGE);
    ocm["metadata"]["labels"] = json!({"app": "cluster-manager-work-controller"});
    own.cluster.create(ocm);
    let mut hub = own.hub().start();
    hub.wait_for_log("to take over, pass --replica-sets=towline");
    let e = Estate::new(own.tenant());
    let manifest = e.set_manifest(&[e.manifest("ConfigMap", "settings")]);
    let set = e.t.hub.create(manifest.clone());
    // OCM makes a work for each placement that chooses a cluster.
    let ocms = ["basea", "baseb"].map(|name| {
        let work = e.sites[0].work(&unique(name), manifest["spec"]["manifestWorkTemplate"].clone());
        work.patch(json!({"metadata": {"labels": {SET_LABEL: format!("{}.base", e.t.namespace)}}}));
        work.wait_for_condition("Applied", "True");
        work
    });
    let settings = e.objects(&CONFIG_MAP, "settings");
    let before = settings[0].uid();
    e.t.barrier(&e.sites[1]);
    assert!(set.at("/status").is_null() && e.works(&e.sites[1]).is_empty());

    hub.terminate();
    let _hub = own.hub().flag("--replica-sets", "towline").start();

    set.wait_for_condition(ROLLED_OUT, "True");
    ocms[1].wait_until_gone();
    e.settle();
    assert_eq!((e.work(0).name(), settings[0].uid()), (ocms[0].name(), before));
    assert_eq!(settings[0].at("/metadata/ownerReferences/0"), Value::Null);
}
