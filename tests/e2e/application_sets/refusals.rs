//! Bad input, which changes and deletes nothing.

use super::*;

#[test]
fn a_bad_edit_is_named_and_changes_nothing() {
    let t = Tenant::new();
    let set = create_set(&t, json!({"generators": list(&["a", "b"])}));
    let good = set.at("/spec");
    let and = |generator: Value| json!({"generators": [list(&["a", "c"])[0], generator]});
    let many = list(&vec!["x"; 200])[0].take();
    let local =
        json!({"repoURL": "/nonexistent", "revision": "HEAD", "directories": [{"path": "*"}]});
    let go = |name| json!({"goTemplate": true, "goTemplateOptions": ["missingkey=error"], "template": {"metadata": {"name": name}}});
    let (generation, rendering, validation) = (
        "ApplicationGenerationFromParamsError",
        "RenderTemplateParamsError",
        "ApplicationValidationError",
    );
    let password = json!({"secretName": "x", "key": "x"});
    let bitbucket = json!({"owner": "x", "user": "x", "appPasswordRef": password});
    let metadata = json!({"namespace": t.namespace, "name": "roots"});
    t.hub.create(json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata}));
    let roots = json!({"configMapName": "roots", "key": "ca.crt"});
    let gitlab = json!({"api": "https://127.0.0.1:1", "project": "shop/web", "caRef": roots});
    let cases = [
        (
            and(json!({"pullRequest": {"gitlab": gitlab}})),
            generation,
            "ConfigMap roots has no ca.crt",
        ),
        (
            and(json!({"scmProvider": {"bitbucket": bitbucket}})),
            generation,
            "\"bitbucket\" is not supported",
        ),
        (and(json!({"git": local})), generation, "--allow-local-repositories"),
        (and(decided()[0].take()), generation, "no ConfigMap \"acm-placement\""),
        (and(json!({"matrix": {"generators": [many, many]}})), generation, "the limit is 20000"),
        (and(list(&["a"])[0].take()), validation, "duplicate name"),
        (and(list(&["Not_Valid"])[0].take()), validation, "its name is not valid"),
        (json!({"strategy": {"type": "RollingSync"}}), validation, "give 1 to 100 steps"),
        (go("{{ .name | randAlpha }}"), rendering, "\"randAlpha\" is not supported"),
        (go("{{ .nmae }}"), rendering, "no parameter \"nmae\""),
    ];
    let audit = t.hub.audit();

    for (changes, reason, words) in cases {
        let mut spec = good.clone();
        json_patch::merge(&mut spec, &json!({"template": at_revision("v2")}));
        json_patch::merge(&mut spec, &changes);
        set.json_patch(json!([{"op": "replace", "path": "/spec", "value": spec}]));

        let error = wait_until_told(&set, "ErrorOccurred", words);
        assert_eq!([&error["status"], &error["reason"]], ["True", reason], "{words}");
    }

    outwait_pruning(&t);
    assert_eq!(writes(&audit, &t), [""; 0]);
    let command = |line: &str| t.hub.towline(line.split(' ')).args(["-n", &t.namespace]).run();
    assert!(command("status web").success().contains("no parameter \"nmae\""));
    assert_eq!(command("explain web -o json").json()["stuckAt"], "generation");
    assert!(command("wait web --timeout 0").failure().contains("no parameter \"nmae\""));
    set.json_patch(json!([{"op": "replace", "path": "/spec", "value": good}]));
    set.wait_for_condition("ErrorOccurred", "False");
}

#[test]
fn inputs_that_vanish_prune_nothing() {
    let t = Tenant::new();
    let config = describe_decisions(&t);
    decide(&t, &["a", "b"]);
    let set = create_set(&t, json!({"generators": decided()}));
    let audit = t.hub.audit();

    config.delete();
    wait_until_told(&set, "ParametersGenerated", "no ConfigMap");
    t.decision().delete();
    describe_decisions(&t);
    wait_until_told(&set, "ParametersGenerated", "has that name");
    // As a restore brings it back.
    t.hub.create(json!({
        "apiVersion": "cluster.open-cluster-management.io/v1beta1",
        "kind": "PlacementDecision",
        "metadata": {"namespace": t.namespace, "name": "decision"},
    }));
    wait_until_told(&set, "ErrorOccurred", "not pruning a, b");

    outwait_pruning(&t);
    decide(&t, &["a", "b"]);
    set.wait_for_condition("ErrorOccurred", "False");
    assert_eq!(writes(&audit, &t), [""; 0]);
}

#[test]
fn a_write_that_is_refused_is_shown_and_stalls_no_other() {
    let t = Tenant::new();
    let set = create_set(&t, json!({"generators": list(&["old"])}));
    // Past the API server's limit on annotations.
    let elements =
        json!([{"name": "big", "note": "x".repeat(300_000)}, {"name": "new", "note": ""}]);
    let template = json!({"metadata": {"annotations": {"note": "{{note}}"}}});

    edit(&set, json!({"generators": [{"list": {"elements": elements}}], "template": template}));

    assert_eq!(wait_until_told(&set, "ErrorOccurred", "big")["reason"], "CreateApplicationError");
    outwait_pruning(&t);
    assert_eq!(names(&t), ["new", "old"]);
    assert_eq!(app(&t, "old").at("/metadata/deletionTimestamp"), Value::Null);
}
