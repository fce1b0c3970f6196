use serde_json::json;

use super::*;

/// The details of an Application with this status, as the hub reads them.
fn fed_back(status: &Value) -> Details {
    let sent = Details::of(&json!({"status": status}));
    let mut copy = ManifestStatus::default();
    copy.status_feedback.values = sent.to_feedback();
    assert_eq!(Details::from_feedback(&copy), sent);
    sent
}

#[test]
fn an_application_with_nothing_to_say_adds_no_feedback() {
    let malformed = json!({"sync": 1, "conditions": {}, "resources": [7], "health": []});
    let before_comparing = json!({"sync": {"comparedTo": {"source": {"repoURL": ""}}}});
    for status in [json!(null), json!({}), malformed, before_comparing] {
        assert_eq!(fed_back(&status).to_feedback(), [], "{status}");
    }
}

#[test]
fn compared_to_tells_specs_apart_but_ignores_empty_fields() {
    let source = |source: Value| json!({"source": source});
    let helm = |values: Value| source(json!({"path": "a", "helm": {"valuesObject": values}}));
    let plain = source(json!({"path": "a"}));
    let to = |destination: Value| json!({"source": {"path": "a"}, "destination": destination});
    let ignoring = json!({"source": {"path": "a"}, "ignoreDifferences": [{"kind": "Job"}]});
    let hydrated = |url: &str| {
        let (dry, own) = (json!({"repoURL": "dry"}), json!({"path": "a", "repoURL": url}));
        json!({"sourceHydrator": {"drySource": dry, "syncSource": own}, "sources": [{"path": "b"}]})
    };
    let modified = source(json!({"path": "a", "kustomize": {"forceCommonLabels": true}}));
    let cases = [
        (plain.clone(), source(json!({"path": "b"})), false),
        (plain.clone(), source(json!({"path": "a", "directory": {"recurse": false}})), true),
        (plain.clone(), source(json!({"path": "a", "directory": {"recurse": true}})), false),
        (source(json!({"path": "a", "directory": {"jsonnet": {}}})), plain.clone(), true),
        (plain.clone(), helm(json!({})), true),
        (helm(json!({"on": true})), helm(json!({"on": true, "replicas": 0})), false),
        (helm(json!({"on": true})), helm(json!({"on": true, "gone": null})), true),
        (helm(json!({})), helm(json!({"gone": null})), true),
        (helm(json!({"list": [{}]})), helm(json!({"list": [{"gone": null}]})), true),
        (to(json!({"name": "in-cluster"})), to(json!({"server": "x", "namespace": ""})), true),
        (to(json!({"namespace": "a"})), to(json!({"namespace": "b"})), false),
        (
            json!({"source": {"repoURL": ""}, "sources": [{"path": "a"}, {"path": "b"}]}),
            json!({"source": {"path": "unused"}, "sources": [{"path": "a"}, {"path": "b"}]}),
            true,
        ),
        (plain.clone(), ignoring.clone(), true),
        (ignoring.clone(), ignoring.clone(), true),
        (ignoring, plain.clone(), false),
        (source(json!({"path": "a", "repoURL": "dry"})), hydrated(""), true),
        (source(json!({"path": "a", "repoURL": "own"})), hydrated("own"), true),
        (source(json!({"path": "a", "repoURL": "dry"})), hydrated("own"), false),
        (modified.clone(), modified.clone(), true),
        (plain, modified, true),
    ];
    for (compared_to, spec, expected) in cases {
        let details = fed_back(&json!({"sync": {"comparedTo": compared_to}}));
        assert_eq!(details.compared_to.unwrap().is_about(&spec), expected, "{compared_to} {spec}");
    }
}

#[test]
fn later_comparisons_cost_no_feedback() {
    let compared_at = |time: &str| {
        let operation = json!({"finishedAt": "2026-01-01T10:00:05Z"});
        fed_back(&json!({"operationState": operation, "reconciledAt": time}))
    };
    assert!(compared_at("").awaits_comparison);
    assert!(compared_at("2026-01-01T10:00:04Z").awaits_comparison);
    assert!(!compared_at("2026-01-01T10:00:05Z").awaits_comparison);
    assert_eq!(compared_at("2026-01-01T10:00:05Z"), compared_at("2026-01-01T10:03:00Z"));
}

#[test]
fn errors_come_before_warnings_and_notes_are_left_out() {
    let types = ["OrphanedResourceWarning", "Note", "SyncError"];
    let details = fed_back(&json!({"conditions": types.map(|kind| json!({"type": kind}))}));
    let kinds: Vec<_> = details.problems.iter().map(|problem| problem.kind.as_str()).collect();
    assert_eq!(kinds, ["SyncError", "OrphanedResourceWarning"]);
}

#[test]
fn feedback_is_bounded_and_counts_what_it_omits() {
    let condition = json!({"type": "SyncError", "message": "é".repeat(50_000)});
    let resources: Vec<_> = (0..5000)
        .map(|n| json!({"group": "apps", "version": "v1", "kind": "Deployment", "name": n.to_string()}))
        .collect();
    let details = fed_back(&json!({"conditions": vec![condition; 100], "resources": resources}));
    assert!(serde_json::to_string(&details.to_feedback()).unwrap().len() < 20_000);
    let listed = details.resources.list();
    assert_eq!(listed.len() + details.resources.omitted() as usize, 5000);
    assert_eq!((listed[0].api_version.as_str(), listed[0].name.as_str()), ("apps/v1", "0"));
}

#[test]
fn the_diagnosis_names_the_cause() {
    let web = json!({"kind": "Deployment", "name": "web", "health": {"status": "Degraded", "message": "too slow"}});
    let cases = [
        (json!({"operationState": {"phase": "Failed", "message": "hook"}}), Some("hook")),
        (json!({"operationState": {"phase": "Succeeded", "message": "done"}}), None),
        (json!({"health": {"status": "Healthy", "message": "fine"}}), None),
        (
            json!({"health": {"status": "Degraded"}, "resources": [web]}),
            Some("Deployment web is Degraded: too slow"),
        ),
    ];
    for (status, expected) in cases {
        assert_eq!(fed_back(&status).diagnosis.as_deref(), expected, "{status}");
    }
}

#[test]
fn the_hub_bounds_the_symptoms_that_an_agent_sends() {
    let long = "é".repeat(5000);
    let symptom =
        Symptom { pod: long.clone(), message: long.clone(), event: long, ..Symptom::default() };
    let mut copy = ManifestStatus::default();
    let sent = Details { symptoms: vec![symptom.clone(); 50], ..Details::default() };
    copy.status_feedback.values = sent.to_feedback();
    let read = Details::from_feedback(&copy).symptoms;
    assert_eq!(read, vec![symptom.bounded(); Symptom::MOST]);
    assert!(serde_json::to_string(&read).unwrap().len() < 5000);
}

#[test]
fn a_quoted_secret_stays_on_the_spoke() {
    let message = r#"error when patching: {"data":{"password":"hunter2"},"kind":"Secret"}"#;
    let details = fed_back(&json!({
        "conditions": [{"type": "SyncError", "message": message}],
        "operationState": {"phase": "Failed", "message": message},
    }));
    let sent = serde_json::to_string(&details.to_feedback()).unwrap();
    assert!(sent.contains("error when patching") && !sent.contains("hunter2"), "{sent}");
}

#[test]
fn the_fingerprint_of_a_spec_ignores_only_order_and_unset_fields() {
    let spec = json!({"project": "p", "syncPolicy": {}});
    let mut copy = ManifestStatus::default();
    copy.status_feedback.values = Details::of(&json!({"spec": spec})).to_feedback();
    let sent = Details::from_feedback(&copy).spec.unwrap();
    let is = |other| sent == SpecFingerprint::of(&other);
    assert!(is(json!({"syncPolicy": {"automated": null}, "project": "p"})));
    assert!(!is(json!({"project": "p", "syncPolicy": {"automated": {}}})));
    assert!(!is(json!({"project": "q", "syncPolicy": {}})));
    let helm = |values| SpecFingerprint::of(&json!({"helm": {"valuesObject": values}}));
    assert_ne!(helm(json!({"cpu": null})), helm(json!({})));
}

#[test]
fn a_held_prune_is_fed_back_within_bounds_while_its_condition_holds() {
    use crate::sync::{PRUNE_HELD, annotation};

    let objects = (0..1500).map(|index| format!("Deployment shop/web-{index}")).collect();
    let held = HeldPrune::new("id".into(), jiff::Timestamp::UNIX_EPOCH, objects, 1501);
    let recorded = serde_json::to_string(&held).unwrap();
    assert!(held.count == 1500 && recorded.len() < 9000);
    for (condition, expected) in [(PRUNE_HELD, Some(held)), ("SyncError", None)] {
        let mut copy = ManifestStatus::default();
        copy.status_feedback.values = Details::of(&json!({
            "metadata": {"annotations": {annotation::HELD_PRUNE: recorded}},
            "status": {"conditions": [{"type": condition}]},
        }))
        .to_feedback();
        assert_eq!(Details::from_feedback(&copy).held_prune, expected);
    }
}
