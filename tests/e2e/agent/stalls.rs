//! Works that are stuck on a server hold up no other work.

use std::{
    sync::atomic::{AtomicBool, Ordering},
    thread,
    time::Instant,
};

use super::*;

const STUCK: usize = 50;

fn is_waiting(work: &Value, words: &str) -> bool {
    condition(work, "Applied").is_some_and(|applied| {
        applied["status"] == "Unknown" && applied["message"].as_str().unwrap().contains(words)
    })
}

#[track_caller]
fn assert_heals(object: &Object) {
    object.patch(json!({"data": {"a": "edited"}}));
    let edited = Instant::now();
    object.wait_for("/data/a", "1");
    println!("healed in {:?}", edited.elapsed());
}

#[test]
fn works_stuck_on_a_webhook_say_so_while_another_heals() {
    let (site, _agent) = running();
    let ship = |name: &str| submit(&site, &[config_map(&site, name, json!({"a": "1"}))], json!({}));
    let names: Vec<_> = (0..STUCK).map(|index| format!("stuck-{index}")).collect();
    let works: Vec<_> = names.iter().map(|name| ship(name)).collect();
    for work in works.iter().chain([&ship("free")]) {
        work.wait_for_condition("Applied", "True");
    }

    let (server, address) = silent_server();
    let mut webhook = json!({
        "name": "silent.example.com",
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
        "timeoutSeconds": 30,
        "clientConfig": {"url": format!("https://{address}")},
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": site.name}},
        "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "resources": ["configmaps"], "operations": ["UPDATE"]}],
    });
    // It sees the agent's repairs, and not the test's edits.
    let repairs = "object.metadata.name != 'free' && object.data.a == '1'";
    webhook["matchConditions"] = json!([{"name": "repairs", "expression": repairs}]);
    let configuration = site.spoke.create(json!({
        "apiVersion": "admissionregistration.k8s.io/v1",
        "kind": "ValidatingWebhookConfiguration",
        "metadata": {"name": site.name},
        "webhooks": [webhook],
    }));
    server.set_nonblocking(true).unwrap();
    let edit =
        |name: &str| on_spoke(&site, CONFIG_MAP, name).patch(json!({"data": {"a": "edited"}}));
    let first_call = eventually("the webhook is called", || {
        edit(&names[0]);
        server.accept().ok()
    });

    for name in &names {
        edit(name);
    }
    assert_heals(&on_spoke(&site, CONFIG_MAP, "free"));
    // A work whose write has timed out reports that failure, and never says again that it waits.
    // So these were stuck all along, and they are more than the agent has workers.
    eventually("most stuck works say so", || {
        let says_so = |work: &&Value| {
            is_waiting(work, "an admission webhook")
                && entry(work, 0)["conditions"][0]["status"] == "Unknown"
        };
        site.hub.list(WORK, &site.name).iter().filter(says_so).count() > STUCK / 2
    });

    configuration.delete();
    drop((server, first_call));
    for (work, name) in works.iter().zip(&names) {
        work.wait_for_condition("Applied", "True");
        on_spoke(&site, CONFIG_MAP, name).wait_for("/data/a", "1");
    }
}

#[test]
fn an_agent_starts_and_heals_beside_an_aggregated_api_that_never_answers() {
    // Such an API stops the garbage collector, so the spoke cannot be shared.
    let own = OwnCluster::spoke("silent-api");
    let site = Site::between(hub(), own.cluster);
    let mut agent = site.agent().start();
    deliver(&site, &[config_map(&site, "free", json!({"a": "1"}))], json!({}));
    assert!(agent.terminate().success());
    let widget = |name: &str| manifest(&site, "silent.example.com/v1", "Widget", name, json!({}));
    for index in 0..STUCK {
        submit(&site, &[widget(&format!("stuck-{index}"))], json!({}));
    }

    let (_server, address) = silent_server();
    let service = json!({"spec": {"type": "ExternalName", "externalName": "127.0.0.1"}});
    site.spoke.create(manifest(&site, "v1", "Service", "silent", service));
    let api = site.spoke.create(json!({
        "apiVersion": "apiregistration.k8s.io/v1",
        "kind": "APIService",
        "metadata": {"name": "v1.silent.example.com"},
        "spec": {
            "group": "silent.example.com",
            "version": "v1",
            "groupPriorityMinimum": 100,
            "versionPriority": 100,
            "insecureSkipTLSVerify": true,
            "service": {"namespace": site.name, "name": "silent", "port": address.port()},
        },
    }));
    // As for a server that passes its probes. The API server would otherwise refuse at once.
    let keep_available = || {
        let available = json!({"type": "Available", "status": "True", "reason": unique("Probe")});
        api.patch_status(json!({"status": {"conditions": [available]}}));
    };
    keep_available();
    let is_over = AtomicBool::new(false);
    thread::scope(|scope| {
        scope.spawn(|| {
            eventually("the test is over", || {
                keep_available();
                is_over.load(Ordering::Relaxed)
            });
        });
        agent.restart();
        assert_heals(&on_spoke(&site, CONFIG_MAP, "free"));
        let has_failed = |work: &&Value| {
            condition(work, "Applied").is_some_and(|applied| applied["status"] == "False")
        };
        let failed = site.hub.list(WORK, &site.name).iter().filter(has_failed).count();
        assert!(failed < STUCK, "the repair waited for every other work");

        // The API server soon gives up on discovery, so the wait shows only briefly.
        let late = submit(&site, &[widget("late")], json!({}));
        late.wait("it says what it waits for", |work| is_waiting(work, "an APIService"));
        assert_heals(&on_spoke(&site, CONFIG_MAP, "free"));
        is_over.store(true, Ordering::Relaxed);
    });
}
