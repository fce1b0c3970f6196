//! What is written, under each strategy and for each special kind.

use super::*;

#[test]
fn a_work_is_applied_recorded_and_reported_as_ocm_does() {
    let (site, _agent) = running();
    let namespace = format!("{}-new", site.name);
    let mut inner = config_map(&site, "settings", json!({"a": "1"}));
    inner["metadata"]["namespace"] = json!(namespace);
    // Listed last, and with a namespace that it cannot have.
    let outer = manifest(&site, "v1", "Namespace", &namespace, json!({}));

    let work = deliver(&site, &[inner, outer], json!({}));
    work.patch(json!({"metadata": {"labels": {"team": "a"}}}));

    let record = site.applied_work(work.name()).wait_for("/metadata/labels/team", "a");
    let hash = towline_schema::applied::hub_hash(&format!("https://{}", site.hub.server.address()));
    assert_eq!(record["metadata"]["name"], format!("{hash}-{}", work.name()));
    let object = site.spoke.object(CONFIG_MAP, &namespace, "settings").read();
    let owner = json!({
        "apiVersion": "work.open-cluster-management.io/v1", "kind": "AppliedManifestWork",
        "name": record["metadata"]["name"], "uid": record["metadata"]["uid"],
    });
    assert_eq!(object["metadata"]["ownerReferences"], json!([owner]));
    assert_eq!(object["metadata"]["managedFields"][0]["manager"], "work-agent");
    assert_eq!(record["status"]["appliedResources"][0]["uid"], object["metadata"]["uid"]);

    let work = work.read();
    assert_eq!(
        work["metadata"]["finalizers"],
        json!(["cluster.open-cluster-management.io/manifest-work-cleanup"])
    );
    assert_eq!(condition(&work, "Available").unwrap()["message"], "All resources are available");
    let meta = &entry(&work, 1)["resourceMeta"];
    assert_eq!((&meta["resource"], &meta["namespace"]), (&json!("namespaces"), &json!("")));
    let reasons: Value = entry(&work, 0)["conditions"]
        .as_array()
        .unwrap()
        .iter()
        .map(|it| it["reason"].clone())
        .collect();
    assert_eq!(
        reasons,
        json!(["AppliedManifestComplete", "ResourceAvailable", "NoStatusFeedbackSynced"])
    );
}

#[test]
fn update_adopts_merges_metadata_and_replaces_content() {
    let (site, _agent) = running();
    let mut existing = config_map(&site, "settings", json!({"old": "1"}));
    existing["metadata"]["labels"] = json!({"local": "yes", "stale": "yes"});
    let object = site.spoke.create(existing);
    let uid = object.uid();
    let mut wanted = config_map(&site, "settings", json!({"new": "2"}));
    wanted["metadata"]["labels"] = json!({"hub": "yes"});

    deliver(&site, &[wanted], json!({}));

    assert_eq!(object.at("/data"), json!({"new": "2"}));
    assert_eq!(
        object.at("/metadata/labels"),
        json!({"hub": "yes", "local": "yes", "stale": "yes"})
    );
    assert_eq!(object.uid(), uid);
}

#[test]
fn create_only_and_read_only_leave_content_alone() {
    let (site, _agent) = running();
    let created =
        deliver(&site, &[config_map(&site, "once", json!({"a": "1"}))], strategy("CreateOnly"));
    let watched =
        deliver(&site, &[config_map(&site, "never", json!({"a": "1"}))], strategy("ReadOnly"));
    let once = on_spoke(&site, CONFIG_MAP, "once");

    redeliver(&created, &[config_map(&site, "once", json!({"a": "2"}))], strategy("CreateOnly"));
    assert_eq!(once.at("/data/a"), "1");
    once.delete();
    once.wait_for("/data/a", "2");

    watched.wait_for_condition("Available", "False");
    let never = site.spoke.create(config_map(&site, "never", json!({"a": "local"})));
    watched.wait_for_condition("Available", "True");
    assert_eq!(
        (never.at("/data/a"), never.at("/metadata/ownerReferences")),
        (json!("local"), Value::Null)
    );
}

#[test]
fn fields_dropped_after_a_move_to_server_side_apply_really_go() {
    let (site, _agent) = running();
    let settings = |data| [config_map(&site, "settings", data)];
    let work = deliver(&site, &settings(json!({"a": "1", "b": "2"})), json!({}));
    let object = on_spoke(&site, CONFIG_MAP, "settings");

    redeliver(&work, &settings(json!({"a": "1", "b": "2"})), strategy("ServerSideApply"));
    redeliver(&work, &settings(json!({"a": "3"})), strategy("ServerSideApply"));

    assert_eq!(object.at("/data"), json!({"a": "3"}));
    assert_eq!(object.at("/metadata/ownerReferences/0/kind"), "AppliedManifestWork");
}

#[test]
fn a_crd_and_its_instance_share_a_work() {
    let (site, _agent) = running();
    let group = format!("{}.example.com", site.name);
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    let definition = json!({"spec": {
        "group": group, "scope": "Namespaced", "names": {"kind": "Widget", "plural": "widgets"},
        "versions": [{"name": "v1", "served": true, "storage": true, "schema": schema}],
    }});
    let crd = manifest(
        &site,
        "apiextensions.k8s.io/v1",
        "CustomResourceDefinition",
        &format!("widgets.{group}"),
        definition,
    );
    let widget =
        manifest(&site, &format!("{group}/v1"), "Widget", "one", json!({"spec": {"size": 1}}));

    let work = deliver(&site, &[widget, crd], json!({}));
    work.wait_for_condition("Available", "True");

    // The kind may vanish before its instance is released.
    work.delete();
    work.wait_until_gone();
}

#[test]
fn special_kinds_follow_their_rules() {
    let (site, _agent) = running();
    let manifests = |port: u16, type_: &str, role: &str| {
        let role_ref =
            json!({"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": role});
        [
            manifest(&site, "v1", "Service", "web", json!({"spec": {"ports": [{"port": port}]}})),
            manifest(
                &site,
                "v1",
                "Secret",
                "login",
                json!({"type": type_, "stringData": {"password": "hi"}}),
            ),
            manifest(
                &site,
                "rbac.authorization.k8s.io/v1",
                "RoleBinding",
                "readers",
                json!({"roleRef": role_ref}),
            ),
        ]
    };
    let work = deliver(&site, &manifests(80, "Opaque", "view"), json!({}));
    let (service, secret) = (on_spoke(&site, SERVICE, "web"), on_spoke(&site, SECRET, "login"));
    let (address, secret_uid) = (service.at("/spec/clusterIP"), secret.uid());

    work.patch(
        json!({"spec": spec(&manifests(81, "kubernetes.io/basic-auth", "edit"), json!({}))}),
    );

    work.wait_for_condition("Applied", "True");
    assert_eq!(on_spoke(&site, ROLE_BINDING, "readers").at("/roleRef/name"), "edit");
    assert_eq!(
        (service.at("/spec/ports/0/port"), service.at("/spec/clusterIP")),
        (json!(81), address)
    );
    assert_eq!(secret.at("/data/password"), "aGk=");
    assert_ne!(secret.uid(), secret_uid, "a Secret's type changes only by recreation");

    // This type needs keys that are missing, so the old Secret must not go for it.
    let secret_uid = secret.uid();
    work.patch(json!({"spec": spec(&manifests(81, "kubernetes.io/tls", "reader"), json!({}))}));
    wait_for_entry(&work, 1, "Applied", "False", "tls.crt");
    assert_eq!(secret.uid(), secret_uid);
}

#[test]
fn a_bad_work_gets_a_condition_and_stalls_no_other() {
    let (site, agent) = running();
    let mut homeless = config_map(&site, "homeless", json!({}));
    homeless["metadata"]["namespace"].take();
    let manifests = [
        manifest(&site, "example.com/v1", "Nonsense", "a", json!({})),
        homeless,
        config_map(&site, "fine", json!({})),
        config_map(&site, "fine", json!({"again": "1"})),
        manifest(&site, "v1", "Secret", "pin", json!({"data": {"pin": ["hunter2"]}})),
    ];
    let work = submit(&site, &manifests, json!({}));
    let long = site.work(
        &format!("{}-{}", unique("long"), "x".repeat(200)),
        spec(&manifests[2..3], json!({})),
    );

    wait_for_entry(
        &work,
        0,
        "Applied",
        "False",
        "the server doesn't have a resource type \"Nonsense\"",
    );
    wait_for_entry(&work, 1, "Applied", "False", "set metadata.namespace");
    wait_for_entry(&work, 2, "Applied", "True", "");
    wait_for_entry(&work, 3, "Applied", "False", "manifest 2 of this work is the same object");
    wait_for_entry(&work, 4, "Applied", "False", "Secret");
    let message = long.wait_for_condition("Applied", "False")["message"].to_string();
    assert!(message.contains("188 characters"), "{message}");
    site.barrier();
    assert!(!(work.at("/status").to_string() + &agent.logs()).contains("hunter2"));
}

#[test]
fn server_side_apply_takes_over_no_fields_of_another_work() {
    let (site, mut agent) = running();
    let settings = |data| [config_map(&site, "settings", data)];
    deliver(&site, &settings(json!({"a": "1"})), strategy("CreateOnly"));
    let config = server_side(json!({"fieldManager": "work-agent-b"}));

    let second = deliver(&site, &settings(json!({"b": "1"})), config.clone());
    agent.restart();
    redeliver(&second, &settings(json!({"b": "2"})), config);

    assert_eq!(on_spoke(&site, CONFIG_MAP, "settings").at("/data"), json!({"a": "1", "b": "2"}));
}

#[test]
fn a_secret_is_compared_and_applied_as_the_server_stores_it() {
    let (site, mut agent) = running();
    let secret = |name, content| [manifest(&site, "v1", "Secret", name, content)];
    deliver(
        &site,
        &secret("wrapped", json!({"immutable": true, "data": {"a": "aGVs\nbG8=\n"}})),
        json!({}),
    );
    let work =
        deliver(&site, &secret("login", json!({"stringData": {"a": "1", "b": "2"}})), json!({}));
    assert_no_writes(&site, || agent.restart());

    // The move happens while the agent is away, so that it has only the objects to go by.
    agent.kill();
    work.patch(json!({"spec": spec(&secret("login", json!({"stringData": {"a": "1", "b": "2"}})), strategy("ServerSideApply"))}));
    agent.restart();
    work.wait_for_condition("Applied", "True");
    redeliver(
        &work,
        &secret("login", json!({"stringData": {"a": "1"}})),
        strategy("ServerSideApply"),
    );
    assert_eq!(on_spoke(&site, SECRET, "login").at("/data"), json!({"a": "MQ=="}));
}
