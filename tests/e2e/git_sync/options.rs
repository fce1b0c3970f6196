//! Force, dry runs, propagation policies, and options that mean nothing.

use super::*;

fn immutable(name: &str, value: &str, options: &str) -> Value {
    let mut config = annotated(config(name, value), json!({OPTIONS: options}));
    config["immutable"] = true.into();
    config
}

#[test]
fn force_recreates_what_it_must_and_may() {
    let shop = Shop::open();
    let declare = |value, guarded| {
        let always = annotated(config("always", "1"), json!({OPTIONS: "Force=true,Replace=true"}));
        let repo = shop.repo.write("web/always.yaml", always);
        repo.write("web/forced.yaml", immutable("forced", value, "Force=true"));
        repo.write("web/kept.yaml", immutable("kept", guarded, "Force=true,Delete=false")).commit()
    };
    shop.repo.write("web/plain.yaml", immutable("plain", "1", ""));
    let (commit, app) = (declare("1", "1"), shop.app("web", json!({})));
    wait_until_synced(&app, &commit);
    let [always, forced, kept, plain] =
        ["always", "forced", "kept", "plain"].map(|name| shop.config(name));
    let (first, kept_uid) = (always.uid(), kept.uid());

    wait_until_synced(&app, &declare("2", "1"));
    assert_eq!(forced.at("/data/value"), "2");
    let second = always.uid();
    assert_ne!(second, first);

    always.patch(json!({"data": {"value": "drifted"}}));
    assert_eq!(always.wait_for("/data/value", "1")["metadata"]["uid"], second);

    declare("2", "2");
    wait_for_sync(
        &app,
        "Failed",
        "not recreated by force, as its Prune or Delete option guards it",
    );
    assert_eq!(kept.uid(), kept_uid);
    wait_until_synced(&app, &declare("2", "1"));

    // What could not be created again is not deleted.
    let mut invalid = immutable("forced", "3", "Force=true");
    invalid["data"]["no spaces"] = "x".into();
    shop.repo.write("web/forced.yaml", invalid).commit();
    wait_for_sync(&app, "Failed", "no spaces");
    assert_eq!(forced.at("/data/value"), "2");

    shop.repo.write("web/plain.yaml", immutable("plain", "2", ""));
    declare("2", "1");
    wait_for_sync(&app, "Failed", "plain");
    request(&app, json!({"syncStrategy": {"hook": {"force": true}}}));
    wait_for_sync(&app, "Succeeded", "");
    assert_eq!(plain.at("/data/value"), "2");
}

#[test]
fn a_dry_run_is_checked_by_the_server_and_changes_nothing() {
    let shop = Shop::open();
    shop.repo.write("web/a.yaml", config("a", "1")).write("web/b.yaml", immutable("b", "1", ""));
    let commit = shop.repo.write("web/old.yaml", config("old", "1")).commit();
    let app = shop.app("web", json!({"syncPolicy": {"automated": {"selfHeal": false}}}));
    let history = wait_until_synced(&app, &commit)["status"]["history"].clone();
    shop.config("a").patch(json!({"data": {"value": "drifted"}}));
    app.wait_for(SYNC, "OutOfSync");

    app.patch(
        json!({"spec": {"source": {"targetRevision": "main"}, "syncPolicy": {"automated": null}}}),
    );
    refresh(&app, "normal");
    shop.repo.git(&["checkout", "-b", "next"]);
    shop.repo
        .remove("web/old.yaml")
        .write("web/hook.yaml", job("before", json!({HOOK: "PreSync"})));
    let good = shop.repo.commit();
    let bad = shop.repo.write("web/b.yaml", immutable("b", "2", "")).commit();
    let before = shop.site.spoke.list(CONFIG_MAP, shop.namespace());

    let state = request(&app, json!({"dryRun": true, "prune": true, "revision": good}));
    let state = &state["status"]["operationState"];
    let results = state["syncResult"]["resources"].as_array().unwrap();
    let said: Vec<_> = results.iter().map(|one| json!([one["name"], one["message"]])).collect();
    let expected = json!([
        ["before", "it would run"],
        ["a", "it would be changed"],
        ["b", "it is in sync"],
        ["old", "it would be pruned"],
    ]);
    assert_eq!((&state["phase"], json!(said)), (&json!("Succeeded"), expected));
    request(&app, json!({"dryRun": true, "revision": bad}));
    wait_for_sync(&app, "Failed", "field is immutable");

    // The policy still knows that it has synced these manifests, and so leaves the drift alone.
    app.patch(json!({"spec": {"syncPolicy": {"automated": {"prune": true}}}}));
    assert_eq!(refresh(&app, "normal")["status"]["history"], history);
    assert_eq!(shop.site.spoke.list(CONFIG_MAP, shop.namespace()), before);
    assert_eq!(shop.object(JOB, "before").get(), None);
}

/// A ConfigMap that `owner` owns, and that cannot go until its finalizer is removed.
pub(super) fn dependent_of(shop: &Shop, owner: &Object) -> Object {
    let mut dependent = config(&format!("of-{}", owner.name()), "1");
    dependent["metadata"]["finalizers"] = json!(["example.com/hold"]);
    dependent["metadata"]["ownerReferences"] = json!([{
        "apiVersion": "v1", "kind": "ConfigMap", "name": owner.name(), "uid": owner.uid(),
        "blockOwnerDeletion": true,
    }]);
    shop.put(dependent)
}

#[test]
fn a_prune_treats_dependents_by_its_policy_and_honours_a_misspelt_guard() {
    let shop = Shop::open();
    let names = ["default", "background", "orphan"];
    for name in names {
        shop.repo.write(&format!("web/{name}.yaml"), config(name, "1"));
    }
    let slip = annotated(config("slip", "1"), json!({OPTIONS: "prune=false"}));
    let commit =
        shop.repo.write("web/a.yaml", config("a", "1")).write("web/slip.yaml", slip).commit();
    let app = shop.app("web", json!({"syncPolicy": {"syncOptions": ["selfHeal=true"]}}));
    wait_until_synced(&app, &commit);
    wait_for_notice(&app, "UnknownOptionWarning", "\"selfHeal=true\" is unknown, and is ignored");
    let owners = names.map(|name| shop.config(name));
    let dependents = owners.each_ref().map(|owner| dependent_of(&shop, owner));
    shop.site.spoke.collector_barrier();
    let is_deleted = |object: &Value| object["metadata"]["deletionTimestamp"].is_string();
    let prune = |name: &str, options: Value| {
        app.patch(json!({"spec": {"syncPolicy": {"syncOptions": options}}}));
        refresh(&app, "normal");
        shop.repo.remove(&format!("web/{name}.yaml")).commit();
        request(&app, json!({"prune": true}));
    };

    prune("slip", Value::Null);
    prune("default", Value::Null);
    dependents[0].wait("it is being deleted", is_deleted);
    assert!(is_deleted(&owners[0].read()));
    dependents[0].purge();
    owners[0].wait_until_gone();

    prune("background", json!(["PrunePropagationPolicy=background"]));
    owners[1].wait_until_gone();
    dependents[1].wait("it is being deleted", is_deleted);

    prune("orphan", json!(["PrunePropagationPolicy=orphan"]));
    owners[2].wait_until_gone();
    assert!(!is_deleted(&dependents[2].wait_for("/metadata/ownerReferences", Value::Null)));
    assert!(!is_deleted(&shop.config("slip").read()));
}
