//! The history, through `towline history`.
//!
//! Tenants are set up before the hub starts. Otherwise a new Application may fail for a moment,
//! until the hub has heard of its project.

use std::fs;

use super::*;

fn history(web: &Web, tenant: &Tenant, name: &str) -> Launch {
    towline(["history", name]).flag("--server", web.url("")).flag("--namespace", &tenant.namespace)
}

/// Waits for exactly these events, each given as its kind or its health and revision. Those of a
/// spec on its way are left out, as their number depends on timing.
#[track_caller]
fn wait_for_events(web: &Web, tenant: &Tenant, name: &str, expected: &[&str]) {
    let word = |event: &Value| match (event["health"].as_str(), event["revision"].as_str()) {
        (Some(health), revision) => Some(format!("{health} {}", revision?)),
        (None, _) => event["kind"].as_str().map(str::to_owned),
    };
    eventually(&format!("the history is {expected:?}"), || {
        let output = history(web, tenant, name).flag("--output", "json").run();
        let timeline: Value = serde_json::from_str(&output.stdout).unwrap_or_default();
        let events = timeline["events"].as_array().into_iter().flatten();
        if events.filter_map(word).eq(expected.iter().copied()) { Ok(()) } else { Err(output) }
    });
}

#[test]
fn changes_holds_and_the_switch_are_recorded_and_survive_a_restart() {
    let own = OwnHub::take();
    let tenant = own.tenant();
    let site = tenant.site();
    let (web, dir) = (Web::reserve(), tempfile::tempdir().unwrap());
    let launch = own.hub().flag("--state-dir", dir.path().join("new"));
    let mut hub = web.start(launch.flag("--deletion-limit", "0"));
    let app = healthy(&tenant, &site, tenant.set_application("shop", "web", &site));
    let work = tenant.work_of(&app, &site);
    let bad = [("healthStatus", "Degraded"), ("syncRevision", "r2"), ("diagnosis", "\u{1b}[2Jno")];
    answer(&work, &bad);
    let mut events = vec!["Healthy r1", "Degraded r2"];
    wait_for_events(&web, &tenant, "web", &events);

    hub.kill();
    answer(&work, &GOOD);
    hub.restart();
    events.push("Healthy r1");
    wait_for_events(&web, &tenant, "web", &events);

    app.delete();
    events.extend(["Gone", "Held"]);
    wait_for_events(&web, &tenant, "web", &events);
    hub.restart();
    own.set_disabled(true);
    events.push("SwitchDisabled");
    wait_for_events(&web, &tenant, "shop", &events);
    work.purge();
    events.push("HoldEnded");
    wait_for_events(&web, &tenant, "web", &events);

    let text = history(&web, &tenant, "web").run().success();
    let failure = text.lines().find(|line| line.starts_with("Failing")).unwrap();
    assert!([&site.name, "r2", r"\u{1b}[2Jno"].iter().all(|it| failure.contains(it)), "{text}");
    let last = history(&web, &tenant, "web").flag("--limit", "1").run().success();
    assert!(last.contains("Hold ended") && last.contains("raise --limit"), "{last}");
}

#[test]
fn each_failing_commit_is_named_and_the_age_counts_from_the_first() {
    let own = OwnHub::take();
    let (web, dir) = (Web::reserve(), tempfile::tempdir().unwrap());
    let mut hub = web.start(own.hub().flag("--state-dir", dir.path()));
    let tenant = own.tenant();
    let (site, repo) = (tenant.site(), Repo::new());
    let _agent = site.agent().syncing(&tenant.namespace).start();
    let commit = |broken: &str| {
        for name in ["a", "b"] {
            let config =
                json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}});
            let text = if name == broken { "data: [".to_owned() } else { config.to_string() };
            repo.write(&format!("web/{name}.yaml"), text);
        }
        repo.commit()
    };
    let served = |verdict: &str, commit: &str| {
        eventually(&format!("the API has it {verdict} at {commit}"), || {
            let status: Value =
                serde_json::from_str(&web.get("/api/v1/status", &[]).1).unwrap_or_default();
            let it = status["applications"][0].clone();
            if it["verdict"] == verdict && it["revision"] == commit { Ok(it) } else { Err(it) }
        })
    };
    let since = |it: Value| it["since"].as_str().unwrap().parse::<jiff::Timestamp>().unwrap();
    let good = commit("");
    tenant.hub.create(tenant.syncing_application("web", &site, &repo));
    served("Ready", &good);

    let first = commit("a");
    let onset = since(served("Failing", &first));
    let page = format!("/applications/{}/web", tenant.namespace);
    for path in ["/", "/applications", &page] {
        assert!(web.get(path, &[]).1.contains(&first), "{path}");
    }
    // A cluster's times are in whole seconds, and the next failure must have a later one.
    eventually("a second passes", || jiff::Timestamp::now().as_second() > onset.as_second() + 1);
    let second = commit("b");
    assert_eq!(since(served("Failing", &second)), onset);
    let has_row = |text: &str, commit: &str, file| {
        text.lines().any(|line| line.contains(&commit[..7]) && line.contains(file))
    };
    eventually("the history has both failures", || {
        let text = history(&web, &tenant, "web").run().stdout;
        (has_row(&text, &first, "a.yaml") && has_row(&text, &second, "b.yaml"))
            .then_some(())
            .ok_or(text)
    });

    let timeline = history(&web, &tenant, "web").flag("--output", "json").run().json();
    let mut events = timeline["events"].as_array().unwrap().iter();
    // A new Application may also have failed for a moment, before its project arrived.
    let recorded = events.find(|it| it["verdict"] == "Failing" && it["revision"] == first).unwrap();
    let recorded: jiff::Timestamp = recorded["at"].as_str().unwrap().parse().unwrap();
    hub.restart();
    eventually("the age is recalled", || match since(served("Failing", &second)) {
        recalled if recalled <= recorded => Ok(()),
        later => Err((later, history(&web, &tenant, "web").run())),
    });
    served("Ready", &commit(""));
}

#[test]
fn the_timeline_tells_an_approval_from_a_release() {
    let own = OwnHub::take();
    let tenant = own.tenant();
    let site = tenant.site();
    let web = Web::reserve();
    let _hub = web.start(own.hub().flag("--deletion-limit", "0"));
    let _agent = site.agent().start();
    for name in ["dropped", "kept"] {
        let delivered = Delivered::new(&tenant, &site, tenant.application(name, &site));
        delivered.succeed("r1");
        delivered.app.delete();
        wait_for_events(&web, &tenant, name, &["Healthy r1", "Gone", "Held"]);
    }
    command(&tenant, ["deletions", "approve", "dropped", "--yes"]).run().success();
    command(&tenant, ["release", "kept", "--yes"]).run().success();
    for (name, decision, words) in
        [("dropped", "Approved", "as approved"), ("kept", "Released", "keeps")]
    {
        wait_for_events(
            &web,
            &tenant,
            name,
            &["Healthy r1", "Gone", "Held", decision, "HoldEnded"],
        );
        let page = web.get(&format!("/applications/{}/{name}", tenant.namespace), &[]).1;
        assert!(page.contains(decision) && page.contains(words), "{page}");
    }
}

#[test]
fn a_standby_keeps_the_history_too() {
    let own = OwnHub::take();
    let tenant = own.tenant();
    let site = tenant.site();
    let replica = || own.hub().without("--disable-leader-election");
    let leader = replica().start();
    leader.wait_for_log("became the leader");
    let web = Web::reserve();
    let standby = web.start(replica());
    standby.wait_for_log("standing by");
    healthy(&tenant, &site, tenant.application("web", &site));
    wait_for_events(&web, &tenant, "web", &["Healthy r1"]);
    own.set_disabled(true);
    wait_for_events(&web, &tenant, "web", &["Healthy r1", "SwitchDisabled"]);
    assert!(web.get("/", &[]).1.contains("switched off"));
}

#[test]
fn a_broken_disk_or_file_is_reported_and_stops_nothing_else() {
    let own = OwnHub::take();
    let tenant = own.tenant();
    let site = tenant.site();
    let (web, dir) = (Web::reserve(), tempfile::tempdir().unwrap());
    let state = dir.path().join("state");
    fs::write(&state, "a file where the directory should be").unwrap();
    let mut hub = web.start(own.hub().flag("--state-dir", &state));
    healthy(&tenant, &site, tenant.set_application("shop", "guestbook", &site));
    report_of(&tenant, "shop").wait_for("/statuses/summary/healthy", "1");
    web.wait_for_metric("towline_history_failing 1");
    let error = history(&web, &tenant, "guestbook").run().failure();
    assert!(error.contains("not being recorded") && error.contains("--state-dir"), "{error}");
    assert!(web.get("/", &[]).1.contains("not being recorded"));

    fs::remove_file(&state).unwrap();
    wait_for_events(&web, &tenant, "guestbook", &["Healthy r1"]);
    web.wait_for_metric("towline_history_failing 0");

    hub.kill();
    fs::write(state.join("history.db"), "this is no database, but it is someone's data").unwrap();
    hub.restart();
    wait_for_events(&web, &tenant, "guestbook", &["Gap", "Healthy r1"]);
    web.wait_for_metric("towline_history_gaps_total 1");
    assert!(fs::read_to_string(state.join("history.db.damaged")).unwrap().contains("someone's"));

    let error = history(&web, &tenant, "gusetbook").run().failure();
    assert!(error.contains("did you mean guestbook?"), "{error}");
    hub.kill();
    let error = history(&web, &tenant, "guestbook").run().failure();
    assert!(error.contains("cannot reach") && error.contains("--server"), "{error}");
}
