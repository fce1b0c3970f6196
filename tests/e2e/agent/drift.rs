//! Changes on the spoke: which are undone, which are not, and fights.

use super::*;

#[test]
fn edits_and_deletions_are_repaired() {
    let (site, agent) = running();
    let repair = |kind: Kind, manifest: &dyn Fn(&str) -> Value, edit: Value, field: &str| {
        let configs = [("updated", json!({})), ("applied", server_side(json!({"force": true})))];
        for (name, config) in configs {
            deliver(&site, &[manifest(name)], config);
            let object = on_spoke(&site, kind.clone(), name);
            let wanted = object.at(field);

            object.patch(edit.clone());
            object.wait_for(field, wanted);
            object.delete();
            object.wait_for("/metadata/ownerReferences/0/kind", "AppliedManifestWork");
        }
    };
    let settings = |name: &str| config_map(&site, name, json!({"a": "b"}));
    repair(CONFIG_MAP, &settings, json!({"data": {"a": "c"}}), "/data/a");
    // The count is exact only where no controller writes the object between the agent's requests.
    wait_for_metric(&agent, "towline_agent_drift_repairs_total 4");
    let web = |name: &str| deployment(&site, name);
    repair(DEPLOYMENT, &web, json!({"spec": {"replicas": 5}}), "/spec/replicas");
}

#[test]
fn what_is_converged_costs_no_writes_even_across_a_restart() {
    let (site, mut agent) = running();
    for (name, config) in [("updated", json!({})), ("applied", strategy("ServerSideApply"))] {
        let service =
            manifest(&site, "v1", "Service", name, json!({"spec": {"ports": [{"port": 80}]}}));
        let secret = manifest(&site, "v1", "Secret", name, json!({"stringData": {"a": "b"}}));
        let web = deployment_manifest(&site.name, name, PENDING_IMAGE);
        deliver(&site, &[web, service, secret], config);
    }

    assert_no_writes(&site, || {
        for name in ["updated", "applied"] {
            let web = on_spoke(&site, DEPLOYMENT, name);
            site.spoke.start_pod(&web, IMAGE);
            web.wait_for_condition("Available", "True");
        }
    });
    assert_no_writes(&site, || agent.restart());
}

#[test]
fn argo_cd_dropping_empty_fields_is_no_drift() {
    let (site, _agent) = running();
    for (name, config) in [("updated", json!({})), ("applied", server_side(json!({"force": true})))]
    {
        let mut wanted = application(&site, name);
        wanted["spec"]["destination"]["name"] = json!("");
        wanted["spec"]["source"]["directory"] = json!({"recurse": false});
        deliver(&site, &[wanted], config);

        assert_no_writes(&site, || {
            let as_argo_cd_writes =
                json!({"spec": {"destination": {"name": null}, "source": {"directory": null}}});
            on_spoke(&site, APPLICATION, name).patch(as_argo_cd_writes);
        });
    }
}

#[test]
fn a_rival_is_named_and_the_agent_backs_off() {
    let (site, _agent) = running();
    let work = deliver(&site, &[config_map(&site, "contested", json!({"a": "hub"}))], json!({}));
    let object = on_spoke(&site, CONFIG_MAP, "contested");

    let message = eventually("the agent backs off", || {
        site.spoke.apply(config_map(&site, "contested", json!({"a": "rival"})));
        let applied = entry(&work.read(), 0)["conditions"][0].clone();
        (applied["status"] == "False").then(|| applied["message"].to_string())
    });

    assert!(message.contains("towline-sandbox") && message.contains("keeps undoing"), "{message}");
    // With the rival gone, the agent has the last word.
    object.wait_for("/data/a", "hub");
    work.wait_for_condition("Applied", "True");
}

#[test]
fn a_conflict_without_force_names_the_other_manager_and_is_not_repeated() {
    let (site, _agent) = running();
    let object = site.spoke.apply(config_map(&site, "shared", json!({"a": "theirs"})));

    let work = submit(
        &site,
        &[config_map(&site, "shared", json!({"a": "ours"}))],
        strategy("ServerSideApply"),
    );

    wait_for_entry(&work, 0, "Applied", "False", "conflict with \"towline-sandbox\"");
    site.barrier();
    assert_no_writes(&site, || {
        drop(work.patch(json!({"metadata": {"annotations": {"poke": "1"}}})));
    });
    object.patch(json!({"data": {"a": null}}));
    object.wait_for("/data/a", "ours");
}

#[test]
fn of_two_works_that_disagree_the_one_changed_last_wins() {
    let (site, mut agent) = running();
    for (name, config) in [("updated", json!({})), ("applied", strategy("ServerSideApply"))] {
        let saying = |value| [config_map(&site, name, json!({"a": value}))];
        let object = on_spoke(&site, CONFIG_MAP, name);
        let first = deliver(&site, &saying("first"), config.clone());
        let second = deliver(&site, &saying("second"), config.clone());
        wait_for_entry(&first, 0, "Applied", "False", second.name());
        assert_eq!(object.at("/data/a"), "second");

        redeliver(&first, &saying("third"), config);
        wait_for_entry(&second, 0, "Applied", "False", first.name());
        assert_no_writes(&site, || agent.restart());
        assert_eq!(object.at("/data/a"), "third");

        let uid = object.uid();
        first.delete();
        second.wait_for_condition("Applied", "True");
        first.wait_until_gone();
        assert_eq!((object.at("/data/a"), object.uid()), (json!("second"), uid));
    }
}

#[test]
fn a_paused_object_is_neither_changed_nor_deleted() {
    let (site, _agent) = running();
    let work = deliver(&site, &[config_map(&site, "settings", json!({"a": "hub"}))], json!({}));
    let object = on_spoke(&site, CONFIG_MAP, "settings");
    let pause =
        |value: Option<&str>| json!({"metadata": {"annotations": {"towline.dev/paused": value}}});

    object.patch(pause(Some("true")));
    object.patch(json!({"data": {"a": "by hand"}}));
    wait_for_entry(&work, 0, "Applied", "False", "paused");
    assert!(work.wait_for_condition("Paused", "True")["message"].to_string().contains("settings"));
    assert_eq!(object.at("/data/a"), "by hand");

    object.patch(pause(None));
    object.wait_for("/data/a", "hub");
    work.wait("the pause is over", |work| condition(work, "Paused").is_none());

    object.patch(pause(Some("true")));
    work.delete();
    work.wait_for_condition("Deleting", "True");
    work.wait_for_condition("Paused", "True");
    object.patch(pause(None));
    work.wait_until_gone();
    assert_eq!(object.get(), None);
}

#[test]
fn one_object_of_a_kind_is_followed_without_reading_the_others() {
    let (site, _agent) = running();
    site.spoke.create(config_map(&site, "stranger", json!({})));
    let audit = site.spoke.audit();

    deliver(&site, &[config_map(&site, "ours", json!({}))], json!({}));

    let requests = audit.requests_by(&site.agent_user());
    let of_config_maps = || requests.iter().filter(|it| it.resource == "configmaps");
    assert!(of_config_maps().all(|it| it.name != "stranger"));
    // The one list asks for a single item, to learn where to start watching.
    assert!(of_config_maps().filter(|it| it.verb == "list").count() <= 1, "{requests:#?}");
}

#[test]
fn a_kind_that_may_not_be_watched_is_polled() {
    let site = Site::new();
    let user = site.agent_user();
    site.spoke.grant(&user, json!([
        {"apiGroups": ["work.open-cluster-management.io"], "resources": ["*"], "verbs": ["*"]},
        {"apiGroups": [""], "resources": ["configmaps"], "verbs": ["get", "create", "update", "patch", "delete"]},
    ]));
    let limited = site.spoke.kubeconfig_for(&User::unprivileged(&user));
    let agent = site
        .agent()
        .flag("--spoke-kubeconfig", limited)
        .flag("--status-sync-interval", "200ms")
        .start();
    let work = deliver(&site, &[config_map(&site, "settings", json!({"a": "hub"}))], json!({}));

    work.wait_for_condition("Polled", "True");
    agent.wait_for_log("polling configmaps");
    let object = on_spoke(&site, CONFIG_MAP, "settings");
    object.patch(json!({"data": {"a": "drift"}}));
    object.wait_for("/data/a", "hub");
}
