//! Confirming a removal, and the hooks of a deletion.

use super::{options::dependent_of, *};

const REQUIRED: &str = "ConfirmationRequiredError";
const CONFIRMED: &str = "argocd.argoproj.io/deletion-approved";
const HOOK_FINALIZERS: [&str; 2] =
    ["pre-delete-finalizer.argocd.argoproj.io", "post-delete-finalizer.argocd.argoproj.io/cleanup"];

fn is_untouched(object: &Object) -> bool {
    object.get().is_some_and(|live| live["metadata"]["deletionTimestamp"].is_null())
}

#[test]
fn prunes_and_deletions_are_confirmed_on_the_hub_and_each_anew() {
    let tenant = Tenant::new();
    let shop = Shop::of(&tenant);
    let guarded = |name, option| annotated(config(name, "1"), json!({OPTIONS: option}));
    shop.repo.write("web/a.yaml", guarded("a", "Prune=confirm"));
    shop.repo.write("web/b.yaml", guarded("b", "Delete=confirm"));
    let commit =
        shop.repo.write("web/hook.yaml", job("backup", json!({HOOK: "PreDelete"}))).commit();
    let mut manifest = tenant.syncing_application("web", &shop.site, &shop.repo);
    manifest["metadata"]["finalizers"] = json!([RESOURCES_FINALIZER, HOOK_FINALIZERS[0]]);
    // However late it is dated, an answer that comes before its question does not count.
    manifest["metadata"]["annotations"][CONFIRMED] = "2099-01-01T00:00:00Z".into();
    let app = tenant.hub.create(manifest);
    wait_until_synced(&app, &commit);
    let (a, b, backup) = (shop.config("a"), shop.config("b"), shop.object(JOB, "backup"));
    let run =
        |line: &str| tenant.hub.towline(line.split(' ')).args(["-n", &tenant.namespace]).run();
    let wait_until_listed = |name: &str| {
        let expected = json!([format!("ConfigMap {}/{name}", shop.namespace())]);
        let listed = eventually(&format!("{name} is listed"), || {
            let listed = run("deletions list -o json").json()["deletions"][0].clone();
            if listed["prune"]["objects"] == expected { Ok(listed) } else { Err(listed) }
        });
        assert_eq!(
            [&listed["reason"], &listed["approved"]],
            [&json!("Unconfirmed"), &json!(false)]
        );
    };

    // A copy that is deleted by mistake runs no hook, and is not held up.
    let copy = tenant.copy_of(&app, &shop.site);
    let uid = copy.uid();
    copy.delete();
    copy.wait("it is made again", |live| {
        live["metadata"]["uid"] != uid && live["status"]["resources"].is_array()
    });
    assert_eq!(copy.at("/metadata/finalizers"), Value::Null);

    let commit = shop.repo.remove("web/a.yaml").commit();
    wait_until_listed("a");
    wait_for_notice(&app, REQUIRED, "towline deletions approve");
    assert!(run("explain web").stdout.contains("towline deletions approve -n"));
    assert!(is_untouched(&a));
    run("deletions approve web --yes").success();
    a.wait_until_gone();
    wait_until_synced(&app, &commit);

    app.delete();
    wait_until_listed("b");
    wait_for_notice(&app, REQUIRED, "/b must be confirmed");
    assert!(is_untouched(&b) && backup.get().is_none());
    run("deletions approve web --yes").success();

    shop.finish(&backup, false);
    wait_for_notice(&app, "DeletionError", "a PreDelete hook failed");
    assert!(is_untouched(&b));
    app.patch(json!({"metadata": {"annotations": {"towline.dev/skip-delete-hooks": "true"}}}));
    app.wait_until_gone();
    assert!(b.get().is_none() && backup.get().is_none());
}

#[test]
fn delete_hooks_run_around_the_deletion_in_their_waves() {
    let mut shop = Shop::open();
    let namespace = unique("hooked");
    let of_namespace =
        json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": namespace}});
    let mut after = job("after", json!({"helm.sh/hook": "post-delete"}));
    after["metadata"]["namespace"] = namespace.as_str().into();
    let before = |annotations| job("before", annotations);
    shop.repo.write("web/a.yaml", config("a", "1")).write("web/namespace.yaml", of_namespace);
    shop.repo
        .write("web/before.yaml", before(json!({HOOK: "PreDelete"})))
        .write("web/after.yaml", after);
    let late = annotated(config("late", "1"), json!({HOOK: "PreDelete", WAVE: "1"}));
    let commit = shop.repo.write("web/late.yaml", late).commit();
    let app = shop.cascading_app("web", json!({}));
    wait_until_synced(&app, &commit);
    let (a, first) = (shop.config("a"), shop.object(JOB, "before"));
    let (last, dependent) =
        (shop.site.spoke.object(JOB, &namespace, "after"), dependent_of(&shop, &a));
    assert!(first.get().is_none() && last.get().is_none());

    app.delete();
    shop.finish(&first, false);
    wait_for_notice(&app, "DeletionError", "before: the hook failed");
    let mended =
        json!({HOOK: "PreDelete", "argocd.argoproj.io/hook-delete-policy": "HookSucceeded"});
    let failed = first.uid();
    let mend = shop.repo.write("web/before.yaml", before(mended)).commit();
    app.wait_for("/status/operationState/syncResult/revision", mend);
    wait_for_notice(&app, "RemovalDelayedWarning", "before to finish");
    let running = first.uid();
    assert_ne!(running, failed);

    // The hooks of the last good commit go on, across a restart, though their directory is gone.
    shop.repo.git(&["rm", "-r", "web"]);
    shop.repo.commit();
    shop.agent.restart();
    assert!(is_untouched(&a) && shop.config("late").get().is_none() && first.uid() == running);
    shop.finish(&first, true);

    dependent.wait("it is being deleted", |live| live["metadata"]["deletionTimestamp"].is_string());
    assert!(first.get().is_none() && last.get().is_none());
    dependent.purge();
    last.wait_until_present();
    assert_eq!(a.get(), None);
    shop.finish(&last, true);
    app.wait_until_gone();
    assert_eq!(shop.site.spoke.object(NAMESPACE, "", &namespace).get(), None);
}

#[test]
fn no_hook_runs_for_a_workload_that_stays() {
    let mut shop = Shop::open();
    let hook = annotated(
        config("hook", "1"),
        json!({HOOK: "PreDelete,PostDelete", OPTIONS: "Delete=false"}),
    );
    let commit = shop.declare("web", &["web"]).write("web/hook.yaml", hook).commit();
    let source = json!({"source": {"path": "web"}});
    let old = shop.cascading_app("old", source.clone());
    wait_until_synced(&old, &commit);
    let workload = shop.workload("web");

    // The agent gives the second only five seconds to arrive.
    shop.agent.kill();
    old.delete();
    let new = shop.app("new", source);
    shop.agent.restart();
    old.wait_until_gone();
    wait_until_synced(&new, &commit);
    workload.assert_passes_to("new");

    // Argo CD has left these, and the resources finalizer is not among them.
    new.patch(json!({"metadata": {"finalizers": HOOK_FINALIZERS}}));
    new.delete();
    new.wait_until_gone();
    workload.assert_untouched();
    assert_eq!(shop.config("hook").get(), None);
}

#[test]
fn an_application_that_is_deleted_before_its_first_pass_finds_its_objects() {
    let mut shop = Shop::open();
    let commit = shop.repo.write("web/a.yaml", config("a", "1")).commit();
    let app = shop.app("web", json!({}));
    wait_until_synced(&app, &commit);
    let dependent = dependent_of(&shop, &shop.config("a"));

    shop.agent.kill();
    app.delete();
    let mut manifest = shop.manifest("web", json!({}));
    manifest["metadata"]["finalizers"] = json!([format!("{RESOURCES_FINALIZER}/background")]);
    shop.put(manifest).delete();
    shop.agent.restart();

    app.wait_until_gone();
    assert!(shop.config("a").get().is_none() && dependent.get().is_some());
}
