//! When a sync happens, and what it removes.

use super::*;

#[test]
fn commits_are_applied_pruned_healed_and_reverted() {
    let shop = Shop::open();
    let first = shop
        .repo
        .write("web/a.yaml", config("a", "1"))
        .write("web/b.json", config("b", "1"))
        .commit();
    let app = shop.app("web", json!({"revisionHistoryLimit": 2}));
    let synced = wait_until_synced(&app, &first);
    let (status, namespace) = (&synced["status"], shop.namespace());
    assert_eq!(status["health"]["status"], "Healthy");
    assert_eq!(status["sourceType"], "Directory");
    assert_eq!(status["sync"]["comparedTo"]["source"], synced["spec"]["source"]);
    assert_eq!(status["operationState"]["syncResult"]["revision"], first);
    let listed = json!({"group": "", "version": "v1", "kind": "ConfigMap", "namespace": namespace, "name": "a", "status": "Synced"});
    assert_eq!(status["resources"][0], listed);
    let (a, b) = (shop.config("a"), shop.config("b"));
    assert_eq!(
        a.read()["metadata"]["annotations"][TRACKING_ID],
        format!("web:/ConfigMap:{namespace}/a")
    );

    let second = shop.repo.write("web/a.yaml", config("a", "2")).remove("web/b.json").commit();
    wait_until_synced(&app, &second);
    assert_eq!(a.at("/data/value"), "2");
    b.wait_until_gone();

    a.patch(json!({"data": {"value": "drifted"}}));
    a.wait_for("/data/value", "2");
    a.delete();
    a.wait_for("/data/value", "2");

    shop.repo.git(&["revert", "--no-edit", "HEAD"]);
    let reverted = shop.repo.git(&["rev-parse", "HEAD"]);
    let history = wait_until_synced(&app, &reverted)["status"]["history"].clone();
    assert_eq!((a.at("/data/value"), b.at("/data/value")), ("1".into(), "1".into()));
    let entries =
        history.as_array().unwrap().iter().map(|sync| json!([sync["id"], sync["revision"]]));
    assert_eq!(entries.collect::<Value>(), json!([[1, second], [2, reverted]]));
}

#[test]
fn an_unchanged_commit_costs_no_write_even_after_a_restart() {
    let mut shop = Shop::open();
    let secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "s"}, "stringData": {"k": "v"}});
    let commit =
        shop.repo.write("web/a.yaml", config("a", "1")).write("web/s.yaml", secret).commit();
    let app = shop.app("web", json!({}));
    wait_until_synced(&app, &commit);
    shop.agent.wait_until_idle("git-sync");

    let (before, writes) = shop.without_a_slow_pass(|shop| {
        shop.agent.kill();
        let (audit, before) = (shop.site.spoke.audit(), app.at("/status"));
        shop.agent.restart();
        eventually("the agent has read the objects again", || {
            let requests = audit.requests_by(shop.agent.user());
            requests.iter().any(|request| request.resource == "secrets" && request.name == "s")
        });
        shop.agent.wait_until_idle("git-sync");
        (before, audit.writes_by(shop.agent.user()))
    });
    assert_eq!((app.at("/status"), writes), (before, vec![]));
}

#[test]
fn a_manual_application_waits_for_an_operation() {
    let shop = Shop::with(|agent| agent.flag("--git-poll-interval", "1h"));
    let first = shop
        .repo
        .write("web/a.yaml", config("a", "1"))
        .write("web/b.yaml", config("b", "1"))
        .commit();
    let (app, a, b) =
        (shop.app("web", json!({"syncPolicy": null})), shop.config("a"), shop.config("b"));
    assert_eq!(app.wait_for(SYNC, "OutOfSync")["status"]["health"]["status"], "Missing");
    assert_eq!(a.get(), None);

    request(&app, json!({"resources": [{"kind": "ConfigMap", "name": "b"}]}));
    assert!(a.get().is_none() && b.get().is_some());
    request(&app, json!({}));
    wait_until_synced(&app, &first);

    let second = shop.repo.write("web/a.yaml", config("a", "2")).remove("web/b.yaml").commit();
    assert_eq!(refresh(&app, "normal")["status"]["sync"]["revision"], second);
    assert_eq!(a.at("/data/value"), "1");
    let status = request(&app, json!({}))["status"].clone();
    assert_eq!(status["operationState"]["syncResult"]["resources"][1]["status"], "PruneSkipped");
    assert_eq!(status["resources"][1]["requiresPruning"], true);
    request(&app, json!({"prune": true}));
    assert_eq!(a.at("/data/value"), "2");
    b.wait_until_gone();

    // What an older revision brings back is known to be extra.
    let status = request(&app, json!({"revision": first}))["status"].clone();
    assert_eq!(
        (a.at("/data/value"), &status["resources"][1]["requiresPruning"]),
        ("1".into(), &json!(true))
    );

    request(&app, json!({"manifests": ["{}"]}));
    wait_for_sync(&app, "Error", "operation.sync.manifests is not supported");
}

#[test]
fn without_self_heal_drift_is_only_shown() {
    let shop = Shop::open();
    let commit = shop.repo.write("web/a.yaml", config("a", "1")).commit();
    let app = shop.app("web", json!({"syncPolicy": {"automated": {"selfHeal": false}}}));
    wait_until_synced(&app, &commit);
    shop.config("a").patch(json!({"data": {"value": "drifted"}}));
    app.wait_for(SYNC, "OutOfSync");
    refresh(&app, "hard");
    assert_eq!(shop.config("a").at("/data/value"), "drifted");
}

#[test]
fn an_emptied_folder_prunes_nothing_unless_that_is_allowed() {
    let shop = Shop::open();
    let metadata = json!({"labels": {"team": "shop"}});
    let policy =
        json!({"syncOptions": ["CreateNamespace=true"], "managedNamespaceMetadata": metadata});
    let (home, spoke) = (unique("made"), shop.site.spoke);
    let commit = shop.repo.write("web/a.yaml", config("a", "1")).write("web/README", "").commit();
    let app = shop.app("web", json!({"destination": {"namespace": home}, "syncPolicy": policy}));
    wait_until_synced(&app, &commit);
    assert_eq!(spoke.object(NAMESPACE, "", &home).at("/metadata/labels/team"), "shop");

    shop.repo.remove("web/a.yaml").commit();
    wait_for_notice(&app, "SyncError", "allowEmpty");
    request(&app, json!({"prune": true}));
    let a = spoke.object(CONFIG_MAP, &home, "a");
    assert!(a.get().is_some());

    app.patch(json!({"spec": {"syncPolicy": {"automated": {"allowEmpty": true}}}}));
    a.wait_until_gone();
    assert_eq!(app.wait_for(SYNC, "Synced")["status"]["conditions"], Value::Null);
}

#[test]
fn a_failed_sync_is_retried_up_to_its_limit() {
    let shop = Shop::open();
    let (late, never) = (unique("late"), unique("never"));
    let commit = shop.repo.write("web/a.yaml", config("a", "1")).commit();
    let app = |name, namespace, limit| {
        let policy = json!({"retry": {"limit": limit, "backoff": {"duration": "1s", "factor": 1}}});
        let spec = json!({"source": {"path": "web"}, "destination": {"namespace": namespace}, "syncPolicy": policy});
        shop.app(name, spec)
    };
    let (patient, hasty) = (app("patient", &late, -1), app("hasty", &never, 1));
    wait_for_notice(&patient, "SyncError", "not found");
    shop.site.spoke.ensure_namespace(&late);
    wait_until_synced(&patient, &commit);

    assert!(
        wait_for_notice(&hasty, "SyncError", "the last sync failed").contains("web/a.yaml, line 1")
    );
    assert_eq!(
        (hasty.at(PHASE), hasty.at("/status/operationState/retryCount")),
        ("Failed".into(), 1.into())
    );
}

#[test]
fn only_a_finalizer_deletes_the_objects_and_only_the_unprotected_ones() {
    let shop = Shop::open();
    let with =
        |name: &str, key: &str, value: &str| annotated(config(name, "1"), json!({key: value}));
    let mut held = with("held", WAVE, "1");
    held["metadata"]["finalizers"] = json!(["example.com/hold"]);
    shop.repo.write("web/held.yaml", held).write("web/plain.yaml", config("plain", "1"));
    shop.repo.write("web/kept.yaml", with("kept", OPTIONS, "Delete=false"));
    shop.repo.write("web/extra.yaml", with("extra", OPTIONS, "Prune=false"));
    let commit = shop.repo.write("other/a.yaml", config("orphan", "1")).commit();
    let (app, other) = (shop.app("web", json!({})), shop.app("other", json!({})));
    wait_until_synced(&app, &commit);
    wait_until_synced(&other, &commit);
    other.delete();

    shop.repo.remove("web/extra.yaml").write("web/plain.yaml", config("plain", "2")).commit();
    shop.config("plain").wait_for("/data/value", "2");
    assert_eq!(refresh(&app, "normal")["status"]["sync"]["status"], "OutOfSync");
    assert!(shop.config("extra").get().is_some());

    // Deleting needs no repository, and goes from the last wave to the first.
    app.patch(json!({"metadata": {"finalizers": [RESOURCES_FINALIZER]}, "spec": {"source": {"repoURL": "file:///absent"}}}));
    app.delete();
    shop.config("held")
        .wait("it is being deleted", |object| object["metadata"]["deletionTimestamp"].is_string());
    assert!(shop.config("plain").get().is_some() && app.get().is_some());
    shop.config("held").purge();
    app.wait_until_gone();
    let left = shop.site.spoke.list(CONFIG_MAP, shop.namespace());
    assert_eq!(
        left.iter().map(|object| &object["metadata"]["name"]).collect::<Vec<_>>(),
        ["kept", "orphan"]
    );
}

#[test]
fn a_project_with_a_finalizer_outlasts_its_applications() {
    let shop = Shop::open();
    let (app, project) = (shop.app("web", json!({})), shop.object(APP_PROJECT, "default"));
    for object in [&app, &project] {
        object.patch(json!({"metadata": {"finalizers": [RESOURCES_FINALIZER]}}));
    }
    project.delete();
    wait_until_synced(&app, &shop.repo.write("web/a.yaml", config("a", "1")).commit());
    app.delete();
    project.wait_until_gone();
    assert_eq!(shop.config("a").get(), None);
}
