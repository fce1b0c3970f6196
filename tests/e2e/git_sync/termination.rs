//! Ending a stuck sync from the hub.

use super::{remote_user::RemoteUser, *};

const STARTED: &str = "/status/operationState/startedAt";

#[test]
fn a_stuck_hook_is_named_and_terminated_and_its_sync_does_not_start_again() {
    let user = RemoteUser::new();
    let (shop, repo) = (&user.shop, &user.shop.repo);
    let hook = job("migrate", json!({HOOK: "PreSync"}));
    let bad = repo.write("web/hook.yaml", &hook).write("web/a.yaml", config("a", "1")).commit();
    let app = user.deliver("web", json!({"syncPolicy": {"retry": null}}));
    let facts = ["hook Job migrate", "migrate-", "ContainerCreating", &bad[..7]];
    user.reads("status web", &facts);
    user.reads("explain web", &[&facts[..], &["towline terminate web"]].concat());

    let (copy, work) =
        (user.tenant.copy_of(&app, &shop.site), user.tenant.work_of(&app, &shop.site));
    let started = app.wait_for(PHASE, "Running").pointer(STARTED).cloned().unwrap();
    assert!(user.run("terminate web").success().contains(&shop.site.name));
    app.wait_for(PHASE, "Failed");
    user.reads("explain web", &["terminated while waiting for the hook", "towline sync web"]);
    shop.object(JOB, "migrate").wait_until_gone();
    work.wait_for("/metadata/annotations/towline.dev~1terminate", Value::Null);
    refresh(&copy, "normal");
    assert_eq!((copy.at(PHASE), copy.at(STARTED)), ("Failed".into(), started));
    assert!(user.run("terminate web").failure().contains("no running sync"));

    let mut failing = hook;
    failing["spec"]["template"]["spec"]["containers"][0]["image"] = CRASHING_IMAGE.into();
    repo.write("web/hook.yaml", &failing).commit();
    user.reads("explain web", &["hook Job migrate", "exited with code 1", "towline logs web"]);
    failing["spec"]["template"]["spec"]["containers"][0]["image"] = IMAGE.into();
    user.waits_for("web", &repo.write("web/hook.yaml", failing).commit());
}

#[test]
fn a_new_request_replaces_a_stuck_sync() {
    let user = RemoteUser::new();
    let (shop, repo) = (&user.shop, &user.shop.repo);
    repo.write("web/hook.yaml", job("migrate", json!({HOOK: "PreSync"})));
    repo.write("web/a.yaml", config("a", "1")).commit();
    let app = user.deliver("web", json!({"syncPolicy": null}));
    app.wait_for(SYNC, "OutOfSync");
    user.run("sync web").success();
    app.wait_for(PHASE, "Running");
    shop.object(JOB, "migrate").wait_until_present();
    app.wait_for("/operation", Value::Null);

    let fix = repo.remove("web/hook.yaml").commit();
    assert!(user.run("sync web").stderr.contains("replaces a sync that is running"));
    user.waits_for("web", &fix);
    shop.object(JOB, "migrate").wait_until_gone();
}
