//! The notification webhook.
//!
//! Tenants are set up before the hub starts. Otherwise a new Application may fail for a moment,
//! until the hub has heard of its project.

use super::*;

fn fail(tenant: &Tenant, app: &Object, site: &Site, why: &str) {
    answer(&tenant.work_of(app, site), &[("healthStatus", "Degraded"), ("diagnosis", why)]);
}

#[test]
fn the_leader_tells_each_thing_once_and_the_next_goes_on_from_there() {
    let own = OwnHub::take();
    let tenant = own.tenant();
    let (east, west) = (tenant.site(), tenant.site());
    let hook = Hook::start();
    let launch = own.hub().without("--disable-leader-election").flag("--deletion-limit", "0");
    let mut leader = hook.notified_by(launch.clone()).start();
    leader.wait_for_log("became the leader");
    let mut standby = hook.notified_by(launch).start();
    standby.wait_for_log("standing by");
    let [a, b, c, d] =
        ["a", "b", "c", "d"].map(|name| healthy(&tenant, &east, tenant.application(name, &east)));

    fail(&tenant, &a, &east, "out of memory");
    let mut events = vec!["ApplicationFailing a"];
    hook.wait_for_events(&events);
    let event = json!({
        "kind": "ApplicationFailing", "namespace": tenant.namespace, "name": "a", "cluster": east.name,
        "message": "out of memory", "commands": [format!("towline explain a -n {}", tenant.namespace)],
    });
    assert_eq!(hook.messages()[0]["events"], json!([event]));
    fall_silent(&west);
    let silent = format!("ClusterSilent {}", west.name);
    events.push(&silent);
    hook.wait_for_events(&events);
    let ledger = own.cluster.object(CONFIG_MAP, &own.namespace, "towline-notified");
    let wait_until_saved = |count| {
        let digests = |it: &Value| it["data"]["digests"].as_str().unwrap().split(' ').count();
        ledger.wait("it has all that was told", |it| digests(it) == count);
    };
    wait_until_saved(2);

    leader.terminate();
    d.delete();
    events.push("DeletionHeld d");
    hook.wait_for_events(&events);
    wait_until_saved(3);

    standby.terminate();
    fail(&tenant, &b, &east, "no leader saw this");
    fail(&tenant, &c, &east, "nor this");
    standby.restart();
    events.extend(["ApplicationFailing b", "ApplicationFailing c"]);
    hook.wait_for_events(&events);
    assert_eq!(hook.messages().pop().unwrap()["summary"], "towline: 2 Applications failing.");
}

#[test]
fn a_webhook_that_hangs_or_fails_delays_nothing_and_is_tried_again() {
    let own = OwnHub::take();
    let tenant = own.tenant();
    let site = tenant.site();
    let (hook, web) = (Hook::start(), Web::reserve());
    let launch = hook.notified_by(own.hub()).flag("--log-level", "debug");
    let mut hub = web.start(launch.flag("--notify-format", "slack"));
    let create = |name| healthy(&tenant, &site, tenant.application(name, &site));

    hook.answer_with(None);
    fail(&tenant, &create("a"), &site, "<!channel> is down");
    eventually("a request hangs", || hook.requests() == 1);
    let [b, c] = ["b", "c"].map(create);
    fail(&tenant, &b, &site, "one of a burst");
    fail(&tenant, &c, &site, "another");
    c.wait_for("/status/health/status", "Degraded");
    hook.answer_with(Some(503));
    hub.wait_for_log("no answer within 10 s");
    hub.wait_for_log("status 503");
    hook.answer_with(Some(200));
    web.wait_for_metric(r#"towline_notifications_total{result="sent"} 2"#);
    let texts: Vec<_> = hook.messages().iter().map(|it| it["text"].to_string()).collect();
    assert!(texts[0].contains("&lt;!channel&gt; is down"), "{texts:?}");
    assert!(texts[1].contains("2 Applications failing"), "{texts:?}");

    hook.answer_with(Some(404));
    fail(&tenant, &create("d"), &site, "never heard of");
    web.wait_for_metric(r#"towline_notifications_total{result="dropped"} 1"#);
    hook.answer_with(None);
    let before = hook.requests();
    fail(&tenant, &create("e"), &site, "cut short");
    eventually("another request hangs", || hook.requests() > before);
    assert!(hub.terminate().success());
    assert!(!hub.logs().contains("hunter2"));
}
