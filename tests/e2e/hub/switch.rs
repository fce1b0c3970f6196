//! The switch, and the commands that move it.

use super::*;

const FILE: &str = "/data/config.yaml";

fn pull_model(own: &OwnHub, line: &str) -> Output {
    own.cluster.towline(["pull-model"]).args(line.split(' ')).run()
}

#[test]
fn off_freezes_everything_and_only_a_thaw_undoes_that() {
    let own = OwnHub::take();
    let (mut hub, t) = (own.hub().start(), own.tenant());
    own.switch().wait_for(FILE, "pullModel:\n  basic: {}\n");
    let site = t.site();
    let _agent = site.any_agent().start();
    let web = Delivery::applied(&t, &site, t.application("web", &site));
    let uids = (web.work.uid(), web.copy.uid());

    pull_model(&own, "disable --wait").success();
    let configs = web.work.at("/spec/manifestConfigs");
    let strategies: Vec<_> =
        configs.as_array().unwrap().iter().map(|it| it["updateStrategy"].clone()).collect();
    assert_eq!(strategies, vec![json!({"type": "ReadOnly"}); 3]);
    web.copy.patch(json!({"spec": {"source": {"path": "hotfix"}}, "status": {"health": {"status": "Degraded"}}}));
    web.work.wait("feedback still arrives", |work| work["status"].to_string().contains("Degraded"));
    web.set_revision("v2");
    let new = t.hub.create(t.application("new", &site));
    wait_for_notice(&new, "the pull model is disabled");
    wait_for_notice(&web.app, "the pull model is disabled");
    assert_eq!(works_on(&site), [web.work.name()]);
    assert_ne!(web.app.at("/status/health/status"), "Degraded");
    assert!(command(&t, "thaw web").failure().contains("pull-model enable"));

    hub.kill();
    pull_model(&own, "enable").success();
    hub.restart();
    t.copy_of(&new, &site).wait_until_present();
    wait_for_notice(&web.app, "towline thaw");
    assert_eq!((web.work.at(STRATEGY), web.copy.at(REVISION)), (json!("ReadOnly"), json!("v1")));

    assert_eq!(command(&t, "thaw web -o json").json()["thawed"][0]["cluster"], site.name);
    assert_eq!(web.copy.wait_for(REVISION, "v2")["spec"]["source"]["path"], "web");
    assert_eq!((web.work.uid(), web.copy.uid()), uids);
    wait_for_no_notice(&web.app);
}

#[test]
fn a_thaw_skips_and_names_what_no_application_wants() {
    let own = OwnHub::take();
    let (hub, t) = (own.hub().start(), own.tenant());
    let (site, elsewhere) = (t.site(), t.site());
    let [wanted, gone, unlabelled, moved] = ["wanted", "gone", "unlabelled", "moved"]
        .map(|name| Delivery::wrapped(&t, &site, t.application(name, &site)));
    own.set_disabled(true);
    gone.app.delete();
    unlabelled.unlabel();
    moved.annotate(CLUSTER, elsewhere.name.as_str());
    gone.work.wait_for(HELD, "Frozen");
    for delivery in [&wanted, &unlabelled, &moved] {
        delivery.work.wait_for(STRATEGY, "ReadOnly");
    }

    hub.wait_until_idle("freeze-orders");
    let said = pull_model(&own, "enable --thaw").success();
    for (delivery, why) in
        [(&gone, "is gone"), (&unlabelled, "no pull label"), (&moved, "aimed elsewhere")]
    {
        assert!(
            said.lines().any(|line| line.contains(delivery.work.name()) && line.contains(why)),
            "{said}"
        );
        assert_eq!(delivery.work.at(STRATEGY), "ReadOnly");
    }
    assert_eq!(wanted.work.at(STRATEGY), "ServerSideApply");
    command(&t, "thaw gone").failure();
}

#[test]
fn off_stops_a_deletion_that_the_agent_has_not_carried_out() {
    let own = OwnHub::take();
    let (_hub, t) = (own.hub().start(), own.tenant());
    let site = t.site();
    let mut agent = site.agent().start();
    let web = Delivery::applied(&t, &site, t.application("web", &site));
    let uid = web.copy.uid();
    agent.kill();
    web.app.delete();
    web.work.wait_for(POLICY, ARMED);
    web.answer("True", "True", &[]);
    web.work.wait("it is being deleted", |work| work["metadata"]["deletionTimestamp"].is_string());

    own.set_disabled(true);
    web.work.wait_for(STRATEGY, "ReadOnly");
    agent.restart();

    web.work.wait_until_gone();
    assert_eq!((web.copy.uid(), web.copy.at("/metadata/ownerReferences")), (uid, Value::Null));
}

#[test]
fn an_approved_deletion_waits_for_the_switch() {
    let own = OwnHub::take();
    let (_hub, t) = (own.hub().start(), own.tenant());
    let site = t.site();
    let web = Delivery::wrapped(&t, &site, cascading(t.application("web", &site)));
    own.set_disabled(true);
    web.app.delete();
    web.app.wait_until_gone();
    let approval = command(&t, "deletions approve web --yes");
    assert!(approval.stderr.contains("nothing is deleted until"), "{}", approval.stderr);
    wait_for_notice(&t.hub.create(t.application("later", &site)), "disabled");
    assert_eq!(web.work.at(HELD), "Frozen");
    own.set_disabled(false);
    web.work.wait_until_gone();
}

#[test]
fn doubt_delivers_nothing_freezes_nothing_and_names_the_line() {
    let own = OwnHub::take();
    let port = Port::reserve().unwrap();
    let (_hub, t) = (own.hub().flag("--listen", port.address().to_string()).start(), own.tenant());
    let site = t.site();
    let web = Delivery::wrapped(&t, &site, t.application("web", &site));
    let before = web.work.read();
    let typos = [
        ("pullModel:\n\tbasic:\n\t\tdisabled: true\n", 2),
        ("pullModel.basic.disabled: true\n", 1),
        ("pullModel:\n  basic:\n    disable: true\n", 3),
        ("# why\npullModel:\n  basic:\n    disabled: maybe\n", 4),
    ];
    for (typo, line) in typos {
        own.set_switch(typo);
        web.set_revision(&unique("revision"));
        let place = format!("line {line}:");
        wait_for_notice(&web.app, &place);
        wait_for_event(t.hub, &own.namespace, "ConfigMap", &place);
        assert!(pull_model(&own, "status").success().contains(&place));
        let (_, metrics) = http_get(port.address(), "/metrics").unwrap();
        assert!(metrics.contains("towline_switch_state{state=\"doubt\"} 1"), "{metrics}");
        assert!(metrics.contains(&format!("towline_switch_doubt_line {line}")), "{metrics}");
    }
    own.switch().patch(json!({"data": {"config.yaml": null, "config.yml": "pullModel: {}"}}));
    wait_for_notice(&web.app, "`config.yml` is not read");
    assert_eq!(web.work.read(), before);

    own.set_switch("\u{feff}PullModel:\r\n  BASIC:\r\n    Disabled: \"Yes\"\r\nother: 1\r\n");
    web.work.wait_for(STRATEGY, "ReadOnly");
    assert_eq!(web.shipped(REVISION), "v1");
}

#[test]
fn a_switch_that_cannot_be_read_stops_writes_until_it_can() {
    let own = OwnHub::take();
    let t = own.tenant();
    let site = t.site();
    let user = unique("unsure");
    let mut groups = vec![
        "argoproj.io",
        "apps",
        "work.open-cluster-management.io",
        "cluster.open-cluster-management.io",
    ];
    let grant = |groups: &[&str]| {
        t.hub.grant(&user, json!([{"apiGroups": groups, "resources": ["*"], "verbs": ["*"]}]));
    };
    grant(&groups);
    let hub =
        own.hub().flag("--kubeconfig", t.hub.kubeconfig_for(&User::unprivileged(&user))).start();
    let app = t.hub.create(t.application("web", &site));
    wait_for_notice(&app, "cannot get configmaps");
    hub.wait_for_log("the switch is in doubt");
    assert!(works_on(&site).is_empty());
    groups.push("");
    grant(&groups);
    t.work_of(&app, &site).wait_until_present();
}

#[test]
fn the_commands_keep_the_file_and_show_who_has_confirmed() {
    let own = OwnHub::take();
    let file = |value| {
        format!(
            "# ask first\r\nother: [1]\r\npullModel:\r\n  basic:\r\n    disabled: {value} # why\r\n"
        )
    };
    own.set_switch(&file("no"));
    let (_hub, t) = (own.hub().start(), own.tenant());
    let (prompt, silent) = (t.site(), t.site());
    let a = Delivery::wrapped(&t, &prompt, t.application("a", &prompt));
    let b = Delivery::wrapped(&t, &silent, t.application("b", &silent));
    b.answer("True", "True", &[]);
    assert!(command(&t, "pull-model disable").failure().contains(&own.namespace));

    pull_model(&own, "disable --only basic").success();
    assert_eq!(own.switch().at(FILE), file("true"));
    a.work.wait_for(STRATEGY, "ReadOnly");
    a.answer("True", "True", &[]);
    let late = pull_model(&own, "disable --wait --timeout 300ms").failure();
    assert!(late.contains(&silent.name) && !late.contains(&prompt.name), "{late}");
    let status = pull_model(&own, "status -o json").json();
    assert_eq!(status["state"], "disabled");
    assert_eq!(status["clusters"][0]["freezeConfirmed"], true);
    assert_eq!(status["clusters"][1]["freezeConfirmed"], false);

    pull_model(&own, "enable").success();
    let both = file("false").replace("  basic", "  agent: {disabled: false}\r\n  basic");
    assert_eq!(own.switch().at(FILE), both);

    // A key that only agent mode doubts holds up no command for labelled Applications.
    own.set_switch("pullModel: {argoCDAgent: {}}");
    b.work.wait_for(STRATEGY, "ReadOnly");
    b.answer("True", "True", &[]);
    for (line, state) in [("disable --wait", "disabled"), ("enable --thaw", "enabled")] {
        let said = pull_model(&own, &format!("{line} -o json"));
        assert!(said.stderr.contains("not moved for agent mode"), "{said:?}");
        assert_eq!(said.json()["state"], state);
    }
    assert_eq!(b.work.at(STRATEGY), "ServerSideApply");
}

#[test]
fn every_spelling_of_a_boolean_moves_the_hub() {
    let own = OwnHub::take();
    let (_hub, t) = (own.hub().start(), own.tenant());
    let site = t.site();
    for (off, on) in [("true", "No"), ("\"true\"", "off"), ("Yes", "'false'"), ("on", "FALSE")] {
        own.set_switch(&format!("pullModel: {{basic: {{disabled: {off}}}}}"));
        let app = t.hub.create(t.application(&unique("web"), &site));
        wait_for_notice(&app, "the pull model is disabled");
        assert!(t.work_of(&app, &site).get().is_none());
        own.set_switch(&format!("pullModel: {{basic: {{disabled: {on}}}}}"));
        t.work_of(&app, &site).wait_until_present();
    }
}

#[test]
fn the_switch_is_read_live_before_a_write() {
    let own = OwnHub::take();
    let (hub, t) = (own.hub().start(), own.tenant());
    let site = t.site();
    let web = Delivery::wrapped(&t, &site, t.application("web", &site));
    let audit = t.hub.audit();
    web.set_revision("v2");
    web.wait_until_shipped(REVISION, "v2");
    t.barrier(&site);
    let mut requests = audit.requests_by(hub.user());
    // The hub also looks for a stray freeze signal now and then.
    requests.retain(|it| it.namespace != "kube-public");
    let first = |verb: &str, resource: &str| {
        let found = requests.iter().position(|it| it.verb == verb && it.resource == resource);
        found.unwrap_or_else(|| panic!("no {verb} of {resource} in {requests:?}"))
    };
    assert!(first("get", "configmaps") < first("update", "manifestworks"));
}
