//! Many deletions at once.

use super::*;

#[test]
fn eleven_deletions_on_eleven_clusters_are_all_held_across_a_restart() {
    let own = OwnHub::take();
    // However slowly this test deletes, none has settled before the eleventh.
    let mut hub = own.hub().flag("--deletion-settle", "1m").start();
    let (t, bystander) = (own.tenant(), own.tenant());
    let sites: Vec<_> = (0..11).map(|_| t.site()).collect();
    let wrap = |name: &str, site| Delivery::wrapped(&t, site, cascading(t.application(name, site)));
    let doomed: Vec<_> = sites.iter().map(|site| wrap(&site.name, site)).collect();
    let late = wrap("late", &sites[0]);
    for delivery in &doomed {
        delivery.app.delete();
    }
    for delivery in &doomed {
        delivery.work.wait_for(HELD, "Brake");
        delivery.app.wait_until_gone();
    }

    hub.kill();
    let port = Port::reserve().unwrap();
    let _hub = own
        .hub()
        .flag("--deletion-settle", "0")
        .flag("--listen", port.address().to_string())
        .start();
    late.app.delete();
    late.work.wait_for(HELD, "Brake");
    outwait_settling(&bystander, &bystander.site());
    let held = command(&t, "deletions list -o json").json();
    assert_eq!(held["deletions"].as_array().unwrap().len(), 12);
    let (_, metrics) = http_get(port.address(), "/metrics").unwrap();
    assert!(metrics.contains("towline_held_deletions{reason=\"Brake\"} 12"), "{metrics}");
    assert!(command(&bystander, "deletions list").success().contains("Other namespaces have 12"));

    late.app.wait_until_gone();
    t.hub.create(t.application("late", &sites[0]));
    late.work.wait_for(HELD, Value::Null);
    // As `kubectl annotate` would.
    doomed[0]
        .work
        .patch(json!({"metadata": {"annotations": {"towline.dev/deletion-approved": "true"}}}));
    doomed[0].work.wait_until_gone();
    command(&t, "deletions approve --all --yes").success();
    for delivery in &doomed {
        delivery.work.wait_until_gone();
    }
    assert_eq!(works_on(&sites[0]), [late.work.name()]);
}

#[test]
fn ten_deletions_go_through_and_the_next_is_held() {
    let t = Tenant::new();
    let site = t.site();
    let all: Vec<_> = (0..11)
        .map(|_| Delivery::wrapped(&t, &site, t.application(&unique("app"), &site)))
        .collect();
    let (last, ten) = all.split_last().unwrap();
    for delivery in ten {
        delivery.app.delete();
    }
    for delivery in ten {
        delivery.work.wait_until_gone();
    }
    last.app.delete();
    last.work.wait_for(HELD, "Brake");
    last.app.wait_until_gone();
    assert_eq!(command(&t, "status -o json").json()["held"][0]["name"], last.app.name());
    let status = command(&t, "status").success();
    assert!(status.contains("DELETION HELD") && status.contains(last.app.name()), "{status}");
}

#[test]
fn a_move_counts_toward_the_brake() {
    let own = OwnHub::take();
    let _hub = own.hub().flag("--deletion-limit", "1").flag("--deletion-settle", "0").start();
    let t = own.tenant();
    let (east, west) = (t.site(), t.site());
    outwait_settling(&t, &east);
    let mut web = Delivery::wrapped(&t, &east, t.application("web", &east));
    web.annotate(CLUSTER, west.name.as_str());
    let old = std::mem::replace(&mut web.work, t.work_of(&web.app, &west));
    web.work.wait_until_present();
    web.answer("True", "True", &[("syncStatus", "Synced"), ("healthStatus", "Healthy")]);
    old.wait_for(HELD, "Brake");
}

#[test]
fn a_hold_outlasts_the_window_and_a_count_does_not() {
    let own = OwnHub::take();
    let limits = ["--deletion-limit=1", "--deletion-window=1s", "--deletion-settle=2s"];
    let mut hub = own.hub().args(limits).start();
    let (t, calm) = (own.tenant(), own.tenant());
    let site = t.site();
    let pair = ["a", "b"].map(|name| Delivery::wrapped(&t, &site, t.application(name, &site)));
    // Found gone together, so that they fall within the window on a slow machine too.
    hub.kill();
    for delivery in &pair {
        delivery.app.delete();
    }
    hub.restart();
    for delivery in &pair {
        delivery.work.wait_for(HELD, "Brake");
    }
    // Each takes longer than the window.
    let elsewhere = calm.site();
    outwait_settling(&calm, &elsewhere);
    outwait_settling(&calm, &elsewhere);
    for delivery in &pair {
        assert_eq!(delivery.work.at(HELD), "Brake");
    }
}
