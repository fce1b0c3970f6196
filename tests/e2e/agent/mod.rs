//! `towline agent`, with works written by the tests.

#![expect(clippy::needless_pass_by_value, reason = "callers pass `json!` literals")]

mod applying;
mod deletion;
mod drift;
mod eviction;
mod executor;
mod feedback;
mod ignored_fields;
mod mqtt;
mod newcomers;
mod outage;
mod process;
mod stalls;
mod strategies;

use crate::harness::*;

/// A site whose agent is running.
fn running() -> (Site, Daemon) {
    let site = Site::new();
    let agent = site.agent().start();
    (site, agent)
}

fn manifest(site: &Site, api_version: &str, kind: &str, name: &str, content: Value) -> Value {
    let mut manifest = json!({"apiVersion": api_version, "kind": kind, "metadata": {"namespace": site.name, "name": name}});
    json_patch::merge(&mut manifest, &content);
    manifest
}

fn config_map(site: &Site, name: &str, data: Value) -> Value {
    manifest(site, "v1", "ConfigMap", name, json!({"data": data}))
}

fn deployment(site: &Site, name: &str) -> Value {
    let labels = json!({"app": name});
    let pod = json!({"metadata": {"labels": labels}, "spec": {"containers": [{"name": "main", "image": "web:1"}]}});
    let spec = json!({"replicas": 1, "selector": {"matchLabels": labels}, "template": pod});
    manifest(site, "apps/v1", "Deployment", name, json!({"spec": spec}))
}

fn application(site: &Site, name: &str) -> Value {
    let spec = json!({
        "project": "default",
        "source": {"repoURL": "https://git.example.com/apps.git", "path": "web", "targetRevision": "v1"},
        "destination": {"server": "https://kubernetes.default.svc", "namespace": "web"},
    });
    manifest(site, "argoproj.io/v1alpha1", "Application", name, json!({"spec": spec}))
}

/// A work's spec, in which `config` holds for every manifest.
fn spec(manifests: &[Value], config: Value) -> Value {
    let configure = |manifest: &Value| {
        let (group, _) =
            manifest["apiVersion"].as_str().unwrap().rsplit_once('/').unwrap_or_default();
        let resource = manifest["kind"].as_str().unwrap().to_lowercase() + "s";
        let mut config = config.clone();
        config["resourceIdentifier"] =
            json!({"group": group, "resource": resource, "namespace": "*", "name": "*"});
        config
    };
    json!({"workload": {"manifests": manifests}, "manifestConfigs": manifests.iter().map(configure).collect::<Value>()})
}

fn strategy(type_: &str) -> Value {
    json!({"updateStrategy": {"type": type_}})
}

fn server_side(options: Value) -> Value {
    json!({"updateStrategy": {"type": "ServerSideApply", "serverSideApply": options}})
}

fn submit(site: &Site, manifests: &[Value], config: Value) -> Object {
    site.work(&unique("work"), spec(manifests, config))
}

/// Creates a work, and waits until it is applied.
#[track_caller]
fn deliver(site: &Site, manifests: &[Value], config: Value) -> Object {
    let work = submit(site, manifests, config);
    work.wait_for_condition("Applied", "True");
    work
}

/// Replaces a work's manifests and configs, and waits until that is applied.
#[track_caller]
fn redeliver(work: &Object, manifests: &[Value], config: Value) {
    work.patch(json!({"spec": spec(manifests, config)}));
    work.wait_for_condition("Applied", "True");
}

fn on_spoke(site: &Site, kind: Kind, name: &str) -> Object {
    site.spoke.object(kind, &site.name, name)
}

fn entry(work: &Value, ordinal: usize) -> &Value {
    &work["status"]["resourceStatus"]["manifests"][ordinal]
}

/// Waits for a manifest's condition that has this status and says these words, and returns it.
#[track_caller]
fn wait_for_entry(work: &Object, ordinal: usize, type_: &str, status: &str, words: &str) -> Value {
    let find = |work: &Value| {
        let mut conditions = entry(work, ordinal)["conditions"].as_array()?.iter();
        let says =
            |it: &Value| it["message"].as_str().is_some_and(|message| message.contains(words));
        conditions.find(|it| it["type"] == type_ && it["status"] == status && says(it)).cloned()
    };
    find(&work.wait(&format!("manifest {ordinal} has {type_} {status} {words:?}"), |work| {
        find(work).is_some()
    }))
    .unwrap()
}

/// Asserts that the agent writes nothing to either cluster during and after `act`.
#[track_caller]
fn assert_no_writes(site: &Site, act: impl FnOnce()) {
    // A request is logged only after it is answered, so earlier ones may still be on their way.
    site.barrier();
    let audits = [site.hub.audit(), site.spoke.audit()];
    act();
    site.barrier();
    site.barrier();
    for audit in audits {
        let writes = audit.writes_by(&site.agent_user());
        assert!(writes.is_empty(), "{writes:#?}");
    }
}

/// Where a process serves its probes and metrics.
fn address(agent: &Daemon) -> std::net::SocketAddr {
    agent.wait_for_log("listening on ");
    let logs = agent.logs();
    logs.rsplit("listening on ").next().unwrap().split_whitespace().next().unwrap().parse().unwrap()
}

#[track_caller]
fn wait_for_metric(agent: &Daemon, sample: &str) {
    eventually(sample, || {
        let (_, metrics) = http_get(address(agent), "/metrics").unwrap_or_default();
        metrics.lines().any(|line| line == sample)
    });
}
