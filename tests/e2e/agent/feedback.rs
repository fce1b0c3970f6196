//! Feedback and condition rules.

use super::*;

fn paths(paths: &[(&str, &str)]) -> Value {
    let paths: Value =
        paths.iter().map(|(name, path)| json!({"name": name, "path": path})).collect();
    json!({"feedbackRules": [{"type": "JSONPaths", "jsonPaths": paths}]})
}

#[track_caller]
fn wait_for_values(work: &Object, expected: Value) {
    work.wait(&format!("the feedback is {expected}"), |work| {
        let values = entry(work, 0)["statusFeedback"]["values"].as_array().into_iter().flatten();
        let field = |it: &Value| {
            ["integer", "string", "boolean", "jsonRaw"].iter().find_map(|key| it.get(key).cloned())
        };
        values.map(|it| (it["name"].as_str().unwrap(), field(&it["fieldValue"]))).collect::<Value>()
            == expected
    });
}

#[test]
fn feedback_follows_the_object_and_is_cleared_with_it() {
    // An interval that never comes round shows that watches do the work.
    let site = Site::new();
    let _agent = site.agent().flag("--status-sync-interval", "24h").start();
    let object = site.spoke.create(deployment_manifest(&site.name, "web", PENDING_IMAGE));
    let mut config = strategy("ReadOnly");
    config["feedbackRules"] = json!([
        {"type": "WellKnownStatus"},
        {"type": "JSONPaths", "jsonPaths": [{"name": "Up", "path": ".status.conditions[?(@.type==\"Available\")].status"}]},
    ]);
    let work = deliver(&site, &[deployment(&site, "web")], config);

    wait_for_values(&work, json!({"Replicas": 1, "Up": "False"}));
    site.spoke.start_pod(&object, IMAGE);
    let ready = json!({"ReadyReplicas": 1, "Replicas": 1, "AvailableReplicas": 1, "Up": "True"});
    wait_for_values(&work, ready);

    object.delete();
    work.wait_for_condition("Available", "False");
    wait_for_values(&work, json!({}));
}

#[test]
fn a_value_that_is_too_long_is_named_and_the_others_arrive() {
    let site = Site::new();
    let gate = site.agent().flag("--feature-gates", "RawFeedbackJsonString=true");
    let _agent = gate.flag("--max-json-raw-length", "40").start();
    let config =
        paths(&[("spec", ".spec"), ("selector", ".spec.selector"), ("replicas", ".spec.replicas")]);

    let work = deliver(&site, &[deployment(&site, "web")], config);

    wait_for_entry(
        &work,
        0,
        "StatusFeedbackSynced",
        "False",
        "name spec is larger than the maximum length 40",
    );
    wait_for_values(&work, json!({"selector": r#"{"matchLabels":{"app":"web"}}"#, "replicas": 1}));
}

#[test]
fn long_messages_of_many_manifests_still_fit_in_the_status() {
    let (site, _agent) = running();
    let manifests: Vec<_> =
        (0..50).map(|n| config_map(&site, &format!("m{n}"), json!({}))).collect();
    let message = format!("'{}'", "x".repeat(4000));
    let rule = |n| json!({"type": "CEL", "condition": format!("Rule{n}"), "celExpressions": ["true"], "messageExpression": message});
    let mut spec =
        spec(&manifests[..1], json!({"conditionRules": (0..10).map(rule).collect::<Value>()}));
    spec["workload"]["manifests"] = json!(manifests);

    let work = site.work("wordy", spec);

    wait_for_entry(&work, 49, "Rule9", "True", "xxx…");
    assert_no_writes(&site, || ());
}

#[test]
fn rules_give_conditions_that_go_with_them() {
    let (site, _agent) = running();
    let ready = json!({"conditionRules": [{"type": "CEL", "condition": "Ready", "celExpressions": ["object.data.state == 'up'"]}]});
    let in_state = |state| {
        [
            config_map(&site, "a", json!({"state": "up"})),
            config_map(&site, "b", json!({"state": state})),
        ]
    };
    let work = deliver(&site, &in_state("down"), ready.clone());

    assert_eq!(
        work.wait_for_condition("Ready", "False")["message"],
        "Aggregated from 2 manifest conditions"
    );
    wait_for_entry(&work, 1, "Ready", "False", "Manifest is not Ready");
    redeliver(&work, &in_state("up"), ready);
    work.wait_for_condition("Ready", "True");
    redeliver(&work, &in_state("up"), json!({}));
    assert_eq!(condition(&work.read(), "Ready"), None);
}

#[test]
fn a_runaway_rule_gets_a_condition_and_the_agent_goes_on() {
    let (site, _agent) = running();
    let digits = "[0,1,2,3,4,5,6,7,8,9]";
    let runaway = (0..9).fold("true".to_owned(), |inner, n| format!("{digits}.all(x{n}, {inner})"));
    let rules = json!({"conditionRules": [{"type": "CEL", "condition": "Ready", "celExpressions": [runaway]}]});

    let work = deliver(&site, &[config_map(&site, "a", json!({}))], rules);

    assert_eq!(
        wait_for_entry(&work, 0, "Ready", "False", "")["reason"],
        "ConditionRuleExpressionError"
    );
    site.barrier();
}

#[test]
fn a_complete_work_is_not_applied_again() {
    let (site, mut agent) = running();
    let job = job_manifest(&site.name, "once", PENDING_IMAGE);
    let config =
        json!({"conditionRules": [{"type": "WellKnownConditions", "condition": "Complete"}]});
    let work =
        deliver(&site, &[job.clone(), config_map(&site, "input", json!({}))], config.clone());
    let object = on_spoke(&site, JOB, "once");
    assert_eq!(work.wait_for_condition("Complete", "False")["message"], "Job is not finished");

    site.spoke.start_pod(&object, IMAGE);
    work.wait_for_condition("Complete", "True");
    object.purge();
    work.patch(json!({"spec": spec(&[job, config_map(&site, "late", json!({}))], config)}));
    agent.restart();

    work.wait_for_condition("Available", "False");
    work.wait_for_condition("Complete", "True");
    assert_eq!((object.get(), on_spoke(&site, CONFIG_MAP, "late").get()), (None, None));
    let input = on_spoke(&site, CONFIG_MAP, "input");
    assert!(input.get().is_some());
    work.delete();
    input.wait_until_gone();
}

#[test]
fn conditions_of_others_stay_and_ours_are_restored() {
    let (site, _agent) = running();
    let work = deliver(&site, &[config_map(&site, "a", json!({}))], json!({}));
    let theirs = json!({"type": "Audited", "status": "True", "reason": "Done", "message": "", "lastTransitionTime": "2026-01-01T00:00:00Z"});

    work.patch_status(json!({"status": {"conditions": [theirs]}}));

    work.wait_for_condition("Applied", "True");
    assert_eq!(condition(&work.read(), "Audited"), Some(&theirs));
}
