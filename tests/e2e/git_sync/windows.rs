//! Sync windows.

use jiff::{SignedDuration, Timestamp, tz::TimeZone};

use super::*;

const CLOSED: &str = "SyncWindowWarning";

fn always(kind: &str, more: &Value) -> Value {
    let mut window = json!({"kind": kind, "schedule": "* * * * *", "duration": "1h"});
    json_patch::merge(&mut window, more);
    window
}

#[test]
fn windows_stop_only_whom_they_select_and_open_by_themselves() {
    let mut shop = Shop::open();
    let project = shop.object(APP_PROJECT, "default");
    let set = |windows: Value| project.patch(json!({"spec": {"syncWindows": windows}}));
    shop.repo.write("web/a.yaml", config("a", "1"));
    let commit = shop.repo.write("api/b.yaml", config("b", "1")).commit();
    set(json!([always("deny", &json!({"applications": ["w*"], "schedule": "at night"}))]));
    shop.catch_up();
    let (web, api) = (shop.app("web", json!({})), shop.app("api", json!({})));
    wait_until_synced(&api, &commit);
    wait_for_notice(
        &web,
        CLOSED,
        "syncWindows[0]: the schedule \"at night\" must have five fields",
    );

    set(json!([always("deny", &json!({"applications": ["web"]}))]));
    wait_for_notice(&web, CLOSED, "is in force, and no opening is in sight");
    request(&web, json!({}));
    wait_for_sync(&web, "Error", "is in force");
    assert_eq!(shop.config("a").get(), None);

    let by_hand = json!({"applications": ["web"], "manualSync": true, "duration": "2h"});
    set(json!([always("deny", &by_hand)]));
    wait_for_notice(&web, CLOSED, "for 2h");
    request(&web, json!({}));
    wait_until_synced(&web, &commit);
    shop.config("a").patch(json!({"data": {"value": "drifted"}}));
    wait_for_notice(&web, CLOSED, "is in force");
    assert_eq!(shop.config("a").at("/data/value"), "drifted");

    let now = Timestamp::now().to_zoned(TimeZone::UTC);
    let (schedule, length) = (format!("{} {} * * *", now.minute(), now.hour()), now.second() + 4);
    let ending =
        json!({"namespaces": ["*"], "schedule": schedule, "duration": format!("{length}s")});
    set(json!([always("deny", &ending)]));
    shop.config("a").wait_for("/data/value", "1");
    assert!(Timestamp::now() > now.timestamp() + SignedDuration::from_secs(3));
    web.wait_for("/status/conditions", Value::Null);
}

#[test]
fn a_window_on_the_hub_names_a_cluster_as_the_hub_does_and_pauses_a_sync() {
    let tenant = Tenant::new();
    let shop = Shop::of(&tenant);
    let project = |clusters: [&str; 1]| {
        let spec = json!({
            "sourceRepos": ["*"],
            "destinations": [{"server": "*", "namespace": "*"}],
            "syncWindows": [always("deny", &json!({"clusters": clusters}))],
        });
        let metadata = json!({"namespace": tenant.namespace, "name": "shop"});
        tenant.hub.apply(json!({
            "apiVersion": "argoproj.io/v1alpha1", "kind": "AppProject", "metadata": metadata, "spec": spec,
        }));
    };
    project([&shop.site.name]);
    shop.repo.write("web/hook.yaml", job("before", json!({HOOK: "PreSync"})));
    let commit = shop.repo.write("web/a.yaml", config("a", "1")).commit();
    let mut manifest = tenant.syncing_application("web", &shop.site, &shop.repo);
    manifest["spec"]["project"] = "shop".into();
    manifest["spec"]["destination"]["server"] = "https://east.invalid:6443".into();
    let app = tenant.hub.create(manifest);
    wait_for_notice(&app, CLOSED, "not synced");

    project(["west"]);
    let hook = shop.object(JOB, "before");
    hook.wait_until_present();
    project(["https://east.*"]);
    wait_for_notice(&app, CLOSED, "the sync is paused");
    shop.finish(&hook, true);
    hook.wait_for_condition("Complete", "True");
    refresh(&tenant.copy_of(&app, &shop.site), "normal");
    assert_eq!(shop.config("a").get(), None);

    project(["west"]);
    wait_until_synced(&app, &commit);
}
