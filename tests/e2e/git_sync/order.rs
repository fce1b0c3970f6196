//! Waves, hooks and health.

use super::*;

const DELETE_POLICY: &str = "argocd.argoproj.io/hook-delete-policy";

#[test]
fn a_wave_waits_for_health_across_a_restart_and_gives_way_to_a_fix() {
    let mut shop = Shop::open();
    let late = |value| annotated(config("late", value), json!({WAVE: "1"}));
    shop.repo
        .write("web/d.yaml", deployment("web", PENDING_IMAGE))
        .write("web/late.yaml", late("1"));
    let first = shop.repo.write("web/old.yaml", config("old", "1")).commit();
    let app = shop.app("web", json!({}));
    let (web, late_config) = (shop.object(DEPLOYMENT, "web"), shop.config("late"));
    wait_for_sync(&app, "Running", "web to be healthy");
    shop.agent.restart();
    refresh(&app, "normal");
    assert_eq!(late_config.get(), None);
    shop.make_available(&web);
    assert_eq!(wait_until_synced(&app, &first)["status"]["health"]["status"], "Healthy");

    let old_uid = shop.config("old").uid();
    let break_web = || {
        shop.repo.write("web/d.yaml", deployment("web", CRASHING_IMAGE));
        shop.repo.write("web/late.yaml", late("2")).remove("web/old.yaml").commit();
        wait_for_sync(&app, "Running", "to be healthy")
    };
    assert_eq!(break_web()["status"]["health"]["status"], "Progressing");
    assert_eq!(late_config.at("/data/value"), "1");
    shop.repo.git(&["revert", "--no-edit", "HEAD"]);
    wait_until_synced(&app, &shop.repo.git(&["rev-parse", "HEAD"]));
    app.wait_for("/status/health/status", "Healthy");
    assert_eq!((late_config.at("/data/value"), shop.config("old").uid()), ("1".into(), old_uid));

    break_web();
    app.patch(json!({"status": {"operationState": {"phase": "Terminating"}}}));
    wait_for_sync(&app, "Failed", "terminated");
}

#[test]
fn a_hook_gets_the_namespace_and_the_kind_that_its_application_brings() {
    let shop = Shop::open();
    let (name, group) = (unique("brought"), format!("{}.example.com", unique("order")));
    let version = json!({
        "name": "v1", "served": true, "storage": true,
        "schema": {"openAPIV3Schema": {"type": "object"}},
    });
    let crd = json!({
        "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("widgets.{group}"), "annotations": {WAVE: "3"}},
        "spec": {
            "group": group, "scope": "Namespaced", "versions": [version],
            "names": {"kind": "Widget", "plural": "widgets"},
        },
    });
    let namespace = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}});
    let metadata = json!({"namespace": name, "name": "hook", "annotations": {HOOK: "PreSync"}});
    let hook = json!({"apiVersion": format!("{group}/v1"), "kind": "Widget", "metadata": metadata});
    let commit = shop.repo.write("web/all.yaml", format!("{crd}\n{namespace}\n{hook}")).commit();

    let app = shop.app("web", json!({}));

    wait_until_synced(&app, &commit);
    let results = app.wait_for(PHASE, "Succeeded")["status"]["operationState"]["syncResult"].take();
    let kinds = results["resources"].as_array().unwrap().iter().map(|result| &result["kind"]);
    assert!(kinds.eq(["Namespace", "CustomResourceDefinition", "Widget"]), "{results}");
}

#[test]
fn prune_last_waits_for_health() {
    let shop = Shop::open();
    let last = annotated(config("last", "1"), json!({OPTIONS: "PruneLast=true"}));
    let commit = shop.repo.write("web/a.yaml", format!("{last}\n{}", config("soon", "1"))).commit();
    let app = shop.app("web", json!({}));
    wait_until_synced(&app, &commit);

    let commit = shop.repo.write("web/a.yaml", deployment("web", PENDING_IMAGE)).commit();
    wait_for_sync(&app, "Running", "to be healthy");
    // A prune is in the foreground, so the object lasts until the garbage collector has seen it.
    shop.config("soon").wait_until_gone();
    assert_eq!(shop.config("last").at("/metadata/deletionTimestamp"), Value::Null);
    shop.make_available(&shop.object(DEPLOYMENT, "web"));
    wait_until_synced(&app, &commit);
    assert_eq!(shop.config("last").get(), None);
}

#[test]
fn hooks_run_once_in_their_phases_and_are_deleted_by_their_policies() {
    let mut shop = Shop::open();
    let files = [
        job("before", json!({HOOK: "PreSync"})),
        job("during", json!({HOOK: "Sync", DELETE_POLICY: "HookSucceeded,HookFailed"})),
        job(
            "after",
            json!({"helm.sh/hook": "post-upgrade", "helm.sh/hook-delete-policy": "hook-succeeded"}),
        ),
        annotated(config("alarm", "1"), json!({HOOK: "SyncFail"})),
        annotated(config("skipped", "1"), json!({HOOK: "Skip"})),
    ];
    shop.repo.write("web/hooks.yaml", json!({"apiVersion": "v1", "kind": "List", "items": files}));
    let commit = shop.repo.write("web/a.yaml", config("a", "1")).commit();
    let app = shop.app("web", json!({}));
    let [before, during, after] = ["before", "during", "after"].map(|name| shop.object(JOB, name));

    wait_for_sync(&app, "Running", "before to finish");
    let first_run = before.uid();
    shop.agent.restart();
    refresh(&app, "normal");
    assert_eq!((before.uid(), shop.config("a").get()), (first_run.clone(), None));
    shop.finish(&before, true);
    wait_for_sync(&app, "Running", "during to finish");
    assert!(shop.config("a").get().is_some() && after.get().is_none());
    shop.finish(&during, true);
    shop.finish(&after, true);
    wait_until_synced(&app, &commit);
    assert_eq!(app.at(PHASE), "Succeeded");
    for absent in [&during, &after, &shop.config("alarm"), &shop.config("skipped")] {
        assert_eq!(absent.get(), None);
    }

    // Healing runs no hook.
    shop.config("a").delete();
    shop.config("a").wait_until_present();
    assert_eq!(before.uid(), first_run);

    shop.repo.write("web/a.yaml", config("a", "2")).commit();
    before.wait("it runs again", |job| job["metadata"]["uid"] != first_run);
    shop.finish(&before, true);
    shop.finish(&during, false);
    wait_for_sync(&app, "Failed", "during: the hook failed");
    during.wait_until_gone();
    assert!(shop.config("alarm").get().is_some() && after.get().is_none());
}

#[test]
fn a_large_crd_and_its_instance_arrive_in_one_sync() {
    let shop = Shop::open();
    let group = format!("{}.example.com", shop.namespace());
    // Too large for the annotation of a client-side apply.
    let schema = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true, "description": "x".repeat(300_000)});
    let crd = json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("widgets.{group}")},
        "spec": {
            "group": group,
            "scope": "Namespaced",
            "names": {"kind": "Widget", "plural": "widgets"},
            "versions": [{"name": "v1", "served": true, "storage": true, "schema": {"openAPIV3Schema": schema}}],
        },
    });
    let widget =
        json!({"apiVersion": format!("{group}/v1"), "kind": "Widget", "metadata": {"name": "w"}});
    let commit = shop.repo.write("web/a.yaml", widget).write("web/b.yaml", crd).commit();
    let app = shop.app("web", json!({}));
    assert_eq!(wait_until_synced(&app, &commit)["status"]["operationState"]["phase"], "Succeeded");

    // A CRD is never pruned, as it would take every object of its kind along.
    let commit = shop.repo.remove("web/b.yaml").commit();
    assert_eq!(wait_until_synced(&app, &commit)["status"]["resources"][0]["kind"], "Widget");
}

#[test]
fn an_app_of_apps_manages_itself_and_waits_for_its_children() {
    let shop = Shop::open();
    let mut child = shop.manifest("child", json!({}));
    child["metadata"]["finalizers"] = json!([RESOURCES_FINALIZER]);
    shop.repo
        .write("root/child.yaml", child)
        .write("root/root.yaml", shop.manifest("root", json!({})));
    shop.repo.write("root/late.yaml", annotated(config("late", "1"), json!({WAVE: "1"})));
    let commit = shop.repo.write("child/d.yaml", deployment("web", PENDING_IMAGE)).commit();
    let (root, web) = (shop.app("root", json!({})), shop.object(DEPLOYMENT, "web"));

    wait_until_synced(&shop.object(APPLICATION, "child"), &commit);
    wait_for_sync(&root, "Running", "child to be healthy");
    assert_eq!(shop.config("late").get(), None);
    shop.make_available(&web);
    assert_eq!(wait_until_synced(&root, &commit)["status"]["health"]["status"], "Healthy");

    wait_until_synced(&root, &shop.repo.remove("root/child.yaml").commit());
    assert_eq!(web.get(), None);
}

#[test]
fn a_commit_that_is_reverted_during_its_hook_prunes_nothing() {
    let shop = Shop::open();
    shop.repo.write("web/a.yaml", config("a", "1"));
    let first = shop.repo.write("web/old.yaml", config("old", "1")).commit();
    let app = shop.app("web", json!({}));
    wait_until_synced(&app, &first);
    let uid = shop.config("old").uid();

    let hook = job("before", json!({HOOK: "PreSync"}));
    shop.repo.remove("web/old.yaml").write("web/hook.yaml", hook).commit();
    wait_for_sync(&app, "Running", "before to finish");
    shop.repo.git(&["revert", "--no-edit", "HEAD"]);
    let reverted = shop.repo.git(&["rev-parse", "HEAD"]);
    app.wait_for("/status/sync/revision", reverted.as_str());
    shop.finish(&shop.object(JOB, "before"), true);
    wait_until_synced(&app, &reverted);
    assert_eq!(shop.config("old").uid(), uid);
}

#[test]
fn a_hook_leaves_alone_a_stranger_of_its_name() {
    let shop = Shop::open();
    let stranger = shop.put(config("taken", "theirs"));
    let hook = annotated(config("taken", "ours"), json!({HOOK: "PreSync"}));
    shop.repo.write("web/a.yaml", config("a", "1")).write("web/hook.yaml", hook).commit();
    wait_for_sync(&shop.app("web", json!({})), "Failed", "rename the hook");
    assert_eq!(stranger.at("/data/value"), "theirs");
}
