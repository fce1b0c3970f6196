//! What an edit of a set does to the Applications that it has.

use super::*;

#[test]
fn an_update_is_made_in_place_and_drops_what_the_template_drops() {
    let t = Tenant::new();
    let metadata = json!({"labels": {"old": "x", "kept": "x"}, "annotations": {"old": "x"}});
    let set = create_set(&t, json!({"template": {"metadata": metadata}}));
    let (app, refresh) = (app(&t, "a"), "argocd.argoproj.io/refresh");
    let before = app.patch(json!({
        "metadata": {"annotations": {refresh: "hard"}},
        "operation": {"sync": {"prune": true}},
        "status": {"health": {"status": "Healthy"}},
    }));

    let mut template = at_revision("v2");
    template["metadata"] = json!({"labels": {"old": null}, "annotations": null});
    edit(&set, json!({"template": template}));

    let after = app.wait_for(REVISION, "v2");
    for kept in ["/metadata/uid", "/operation", "/status"] {
        assert_eq!(after.pointer(kept), before.pointer(kept), "{kept}");
    }
    assert_eq!(after["metadata"]["labels"], json!({"kept": "x"}));
    assert_eq!(after["metadata"]["annotations"], json!({refresh: "hard", MARK: "web"}));

    app.patch(at_revision("by-hand"));
    app.wait_for(REVISION, "v2");
    app.purge();
    app.wait("it is back", |app| app["metadata"]["uid"] != before["metadata"]["uid"]);
}

#[test]
fn preserved_and_ignored_fields_keep_their_live_values() {
    let t = Tenant::new();
    let set = create_set(
        &t,
        json!({
            "preservedFields": {"labels": ["team"], "annotations": ["ticket"]},
            "ignoreApplicationDifferences": [
                {"jsonPointers": ["/spec/syncPolicy"]},
                {"name": "a", "jqPathExpressions": [".spec.source.path"]},
            ],
            "template": {"spec": {"syncPolicy": {"automated": {}}}},
        }),
    );
    app(&t, "a").patch(json!({
        "metadata": {"labels": {"team": "red", "stray": "x"}, "annotations": {"ticket": "7"}},
        "spec": {"syncPolicy": null, "source": {"path": "hotfix"}},
    }));

    edit(&set, json!({"template": at_revision("v2")}));

    let app = app(&t, "a").wait_for(REVISION, "v2");
    assert_eq!(app["metadata"]["labels"], json!({"team": "red"}));
    assert_eq!(app["metadata"]["annotations"]["ticket"], "7");
    assert_eq!(app["spec"]["source"]["path"], "hotfix");
    assert_eq!(app["spec"]["syncPolicy"], Value::Null);
}

#[test]
fn create_only_neither_updates_nor_deletes_even_with_its_set() {
    let t = Tenant::new();
    let policy = json!({"applicationsSync": "create-only"});
    let set = create_set(&t, json!({"generators": list(&["a", "b"]), "syncPolicy": policy}));
    let audit = t.hub.audit();

    edit(&set, json!({"generators": list(&["a", "c"]), "template": at_revision("v2")}));

    app(&t, "c").wait_for(REVISION, "v2");
    outwait_pruning(&t);
    assert_eq!(writes(&audit, &t), ["create c"]);

    set.patch(json!({"metadata": {"finalizers": [RESOURCES_FINALIZER]}}));
    set.delete();
    set.wait_until_gone();
    t.hub.collector_barrier();
    for name in ["a", "b", "c"] {
        assert_eq!(app(&t, name).at("/metadata/ownerReferences"), Value::Null, "{name}");
    }
}
