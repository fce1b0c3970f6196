use std::sync::Arc;

use serde_json::{Value, json};
use towline_schema::rollout::annotation::RECORD;

use super::*;
use crate::testing::{decode, merged, reported};

/// The set `team/shop`, whose change 2 is at the second of three steps, but for `changes`.
pub(crate) fn shop(changes: &Value) -> RollingSet {
    let first = json!({"number": 1, "revisions": ["r1"]});
    let record = json!({
        "current": {"change": {"number": 2, "revisions": ["r2"]}, "step": 2},
        "good": first,
        "history": [{"change": first, "phase": "Completed", "ended": "1970-01-01T00:00:00Z"}],
        "steps": 3,
        "turn": {},
        "waiting": {"for": "Applications"},
    });
    let entries = [
        ("dev", "1", "Healthy"),
        ("a", "2", "Healthy"),
        ("b", "2", "Progressing"),
        ("c", "2", "Pending"),
        ("prod", "3", "Waiting"),
        ("stray", "-1", "Waiting"),
    ];
    let entries = entries
        .map(|(name, step, status)| json!({"application": name, "step": step, "status": status}));
    let annotations = json!({RECORD: merged(record, changes).to_string()});
    let set = decode(&json!({
        "metadata": {"namespace": "team", "name": "shop", "annotations": annotations},
        "spec": {"strategy": {"type": "RollingSync"}},
        "status": {"applicationStatus": entries},
    }));
    RollingSet::of(&set).unwrap()
}

pub(crate) fn in_phase(phase: &str) -> Value {
    let ended = (phase != "RollingBack").then_some("1970-01-01T00:00:10Z");
    json!({"current": {"phase": phase, "ended": ended}, "turn": null, "waiting": null})
}

pub(crate) fn waiting_for(what: &str) -> Value {
    json!({"waiting": {"for": what}, "turn": null})
}

#[test]
fn each_step_says_where_it_stands() {
    use StepState::*;
    let soak = json!({"waiting": {"for": "Soak", "until": "2030-01-01T00:00:00Z"}});
    let cases = [
        (json!({}), State::Progressing, [Passed, Open, Waiting]),
        (soak, State::Progressing, [Passed, Soaking, Waiting]),
        (waiting_for("Approval"), State::NeedsApproval, [Passed, NeedsApproval, Waiting]),
        (waiting_for("Resume"), State::Paused, [Passed, Waiting, Waiting]),
        (waiting_for("Error"), State::Blocked, [Passed, Waiting, Waiting]),
        (in_phase("Halted"), State::Halted, [Passed, Failed, Waiting]),
        (in_phase("RollingBack"), State::RollingBack, [Waiting, RollingBack, OnEarlierChange]),
        (in_phase("RolledBack"), State::RolledBack, [OnEarlierChange; 3]),
        (in_phase("Completed"), State::Completed, [Passed; 3]),
    ];
    for (changes, state, steps) in cases {
        let chart = shop(&changes).chart(|_| None);
        assert_eq!(chart.state, state, "{changes}");
        assert_eq!(json!(state), state.as_str());
        assert!(chart.steps.iter().map(|step| step.state).eq(steps), "{changes}: {chart:?}");
    }
    assert_eq!(shop(&json!({"steps": u64::MAX})).chart(|_| None).steps.len(), 1000);
}

#[test]
fn an_application_is_shown_failed_only_on_the_change_and_comes_first() {
    use MemberState::*;
    let states = |changes: Value, health: &'static str| {
        let standing =
            |key: &ObjectKey| Some(Arc::new(reported(&key.name, "east", "Synced", health)));
        let members = shop(&changes).chart(standing).steps.into_iter();
        members.flat_map(|step| step.applications).map(|it| it.state).collect::<Vec<_>>()
    };
    assert_eq!(states(json!({}), "Healthy"), [Ready, Updating, Updating, Ready, Waiting]);
    assert_eq!(states(json!({}), "Degraded"), [Failed, Failed, Failed, Updating, Waiting]);
    let late = json!({"current": {"failures": [{"application": "c"}]}});
    assert_eq!(states(late.clone(), "Healthy"), [Ready, Failed, Updating, Ready, Waiting]);
    let recovering = merged(late, &in_phase("RollingBack"));
    assert_eq!(states(recovering, "Healthy"), [Ready, Updating, Updating, Ready, Waiting]);
}
