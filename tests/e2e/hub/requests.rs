//! Sync and refresh requests arrive exactly once.

use super::*;

const OPERATION: &str = "/operation";
const REFRESH: &str = "/metadata/annotations/argocd.argoproj.io~1refresh";

/// Plays Argo CD: waits for a request on the copy, removes it, and returns it.
#[track_caller]
fn consume(delivery: &Delivery, request: &str) -> Value {
    let copy =
        delivery.copy.wait(&format!("{request} arrives"), |copy| copy.pointer(request).is_some());
    delivery.copy.json_patch(json!([{"op": "remove", "path": request}]));
    copy.pointer(request).unwrap().clone()
}

/// Sends an edit through, and finds that no request came with it.
#[track_caller]
fn assert_no_replay(delivery: &Delivery) {
    let revision = unique("revision");
    delivery.set_revision(&revision);
    let copy = delivery.copy.wait_for(REVISION, revision);
    assert_eq!((copy.pointer(OPERATION), copy.pointer(REFRESH)), (None, None));
}

#[test]
fn a_request_stays_until_consumed_and_a_repeat_arrives_again() {
    let t = Tenant::new();
    let site = t.site();
    let _agent = site.any_agent().start();
    let mut manifest = t.application("web", &site);
    manifest["spec"]["syncPolicy"] = json!({"syncOptions": ["CreateNamespace=true"]});
    let web = Delivery::applied(&t, &site, manifest);
    let plain = web.work.at("/spec/manifestConfigs");
    for round in ["v2", "v3"] {
        command(&t, "sync web").success();
        command(&t, "refresh web --hard").success();
        web.app.wait_for(OPERATION, Value::Null);
        web.app.wait_for(REFRESH, Value::Null);
        web.set_revision(round);
        web.copy.wait_for(REVISION, round);
        assert_eq!(consume(&web, REFRESH), "hard");
        assert_eq!(
            consume(&web, OPERATION)["sync"],
            json!({"syncOptions": ["CreateNamespace=true"]})
        );
    }
    web.work.wait_for("/spec/manifestConfigs", plain);
    assert_no_replay(&web);
    assert!(command(&t, "sync typo").failure().contains("no Application"));
}

#[test]
fn requests_survive_outages_of_either_side_and_are_never_replayed() {
    let own = OwnHub::take();
    let (mut hub, t) = (own.hub().start(), own.tenant());
    let site = t.site();
    let mut agent = site.any_agent().start();
    let web = Delivery::applied(&t, &site, t.application("web", &site));
    // With no value in it, only its presence can be fed back.
    let bare = json!({"operation": {"sync": {}}});
    agent.kill();
    web.app.patch(bare.clone());
    web.app.wait_for(OPERATION, Value::Null);
    web.set_revision("v2");
    web.wait_until_shipped(REVISION, "v2");
    web.app.patch(bare);
    wait_for_notice(&web.app, "is queued");

    hub.restart();
    agent.restart();
    web.copy.wait_for(REVISION, "v2");
    consume(&web, OPERATION);
    web.app.wait_for(OPERATION, Value::Null);
    web.copy.wait("the repeat arrives", |copy| copy.pointer(OPERATION).is_some());

    hub.kill();
    consume(&web, OPERATION);
    agent.restart();
    site.barrier();
    hub.restart();
    web.wait_until_shipped(OPERATION, Value::Null);
    assert_no_replay(&web);
}

#[test]
fn a_request_leaves_the_work_only_on_feedback_that_it_was_consumed() {
    let t = Tenant::new();
    let site = t.site();
    let web = Delivery::wrapped(&t, &site, t.application("web", &site));
    command(&t, "sync web --revision v9").success();
    web.wait_until_shipped("/operation/sync/revision", "v9");
    let id = web.shipped("/metadata/annotations/towline.dev~1request");
    let arrived = ("request", id.as_str().unwrap());
    // OCM's agent confirms a generation long before its feedback catches up.
    for feedback in [&[][..], &[arrived, ("pendingOperation", "towline")]] {
        web.answer("True", "True", feedback);
        t.barrier(&site);
        assert_ne!(web.shipped(OPERATION), Value::Null);
    }
    web.answer("True", "True", &[arrived]);
    web.wait_until_shipped(OPERATION, Value::Null);
}

#[test]
fn a_request_and_argo_cds_own_syncs_do_not_disturb_each_other() {
    let t = Tenant::new();
    let site = t.site();
    let _agent = site.any_agent().start();
    let web = Delivery::applied(&t, &site, t.application("web", &site));
    let automated = json!({"initiatedBy": {"automated": true}, "sync": {"revision": "auto"}});
    let state = |phase| {
        json!({
            "sync": {"status": "OutOfSync"},
            "operationState": {"phase": phase, "operation": {}, "startedAt": "2026-01-01T00:00:00Z"},
        })
    };
    web.copy.patch(json!({"operation": automated, "status": state("Running")}));
    web.app.wait_for("/status/operationState/phase", "Running");
    command(&t, "sync web --revision v9").success();
    wait_for_notice(&web.app, "is queued");
    assert_eq!(web.copy.at(OPERATION), automated);

    web.copy.patch(json!({"operation": null, "status": state("Succeeded")}));
    web.copy.wait_for("/operation/sync/revision", "v9");

    // Argo CD finishes it and starts another, before the hub has withdrawn the request.
    web.copy.json_patch(json!([{"op": "replace", "path": OPERATION, "value": automated}]));
    web.copy.wait_for("/metadata/annotations/towline.dev~1request", Value::Null);
    assert_eq!(web.copy.at(OPERATION), automated);
}

#[test]
fn a_termination_reaches_argo_cd_once_and_spares_the_next_sync() {
    const PHASE: &str = "/status/operationState/phase";
    const ASKED: &str = "/metadata/annotations/towline.dev~1terminate";
    let t = Tenant::new();
    let site = t.site();
    let mut agent = site.agent().start();
    let web = Delivery::applied(&t, &site, t.application("web", &site));
    let play = |phase: &str, started: &str| {
        let state = json!({"phase": phase, "operation": {}, "startedAt": started});
        web.copy
            .patch(json!({"status": {"sync": {"status": "OutOfSync"}, "operationState": state}}));
    };
    let ask = || web.app.patch(json!({"status": {"operationState": {"phase": "Terminating"}}}));
    let (first, second, third) =
        ("2026-01-01T00:00:00Z", "2026-01-01T00:01:00Z", "2026-01-01T00:02:00Z");
    play("Running", first);
    web.app.wait_for(PHASE, "Running");

    // It outlasts an absent agent, and an edit that leaves the hub without a status.
    agent.kill();
    ask();
    web.set_revision("v2");
    web.work.wait_for(ASKED, first);
    web.app.wait_for("/status/sync/status", "Unknown");
    agent.restart();
    web.copy.wait_for(PHASE, "Terminating");
    play("Failed", first);
    web.app.wait_for(PHASE, "Failed");
    web.work.wait_for(ASKED, Value::Null);

    // The sync that was meant has ended by the time that the agent hears.
    play("Running", second);
    web.app.wait_for(PHASE, "Running");
    agent.kill();
    ask();
    web.work.wait_for(ASKED, second);
    play("Running", third);
    agent.restart();
    web.app.wait_for(PHASE, "Running");
    web.work.wait_for(ASKED, Value::Null);
    assert_eq!(web.copy.at(PHASE), "Running");

    agent.kill();
    let ocms = [
        ("syncStatus", "OutOfSync"),
        ("operationStatePhase", "Running"),
        ("operationStateStartedAt", third),
    ];
    web.answer("True", "True", &ocms);
    assert!(command(&t, "terminate web").failure().contains("OCM's agent"));
    ask();
    wait_for_notice(&web.app, "OCM's agent");
}

#[test]
fn a_set_is_asked_whole_and_told_from_an_application_of_its_name() {
    let t = Tenant::new();
    let (east, west) = (t.site(), t.site());
    let _agents = [&east, &west].map(|site| site.agent().start());
    let members = [("shop-east", &east), ("shop-west", &west)]
        .map(|(name, site)| Delivery::applied(&t, site, t.set_application("shop", name, site)));
    assert!(command(&t, "sync application/shop").failure().contains("no Application"));
    assert!(command(&t, "sync shop --prune").failure().contains("the 2 Applications"));
    let asked = command(&t, "refresh shop --hard -o json").json();
    assert_eq!(asked["applications"][1]["cluster"], west.name);
    for member in &members {
        assert_eq!(consume(member, REFRESH), "hard");
    }

    let namesake = Delivery::applied(&t, &east, t.application("shop", &east));
    let alone = command(&t, "sync shop --revision alone");
    assert!(alone.stderr.contains(&format!("applicationset/{}/shop", t.namespace)), "{alone:?}");
    assert_eq!(consume(&namesake, OPERATION)["sync"]["revision"], "alone");
    command(&t, "sync applicationset/shop --revision all").success();
    for member in &members {
        assert_eq!(consume(member, OPERATION)["sync"]["revision"], "all");
    }
    assert_no_replay(&namesake);
    for (name, expected) in [("shop", 3), ("application/shop", 1), ("applicationset/shop", 2)] {
        let status = command(&t, &format!("status {name} -o json")).json();
        assert_eq!(status["applications"].as_array().unwrap().len(), expected, "{name}");
    }
    assert!(command(&t, "thaw applicationset/shop").failure().contains("takes an Application"));

    // A namespace may have the name of a kind.
    t.hub.ensure_namespace("application");
    let mut odd = t.application(&unique("odd"), &east);
    (odd["metadata"]["namespace"], odd["metadata"]["labels"]) = (json!("application"), json!({}));
    let odd = t.hub.create(odd);
    let status = command(&t, &format!("status application/{} -o json", odd.name())).json();
    assert_eq!(status["unselected"][0]["namespace"], "application");

    let state = json!({"phase": "Running", "operation": {}, "startedAt": "2026-01-01T00:00:00Z"});
    members[1]
        .copy
        .patch(json!({"status": {"sync": {"status": "OutOfSync"}, "operationState": state}}));
    members[1].app.wait_for("/status/operationState/phase", "Running");
    let stopped = command(&t, "terminate applicationset/shop").success();
    assert!(stopped.contains("shop-west") && !stopped.contains("shop-east"), "{stopped}");
    members[1].copy.wait_for("/status/operationState/phase", "Terminating");
}
