use jiff::Timestamp;
use proptest::prelude::*;
use serde_json::{Value, json};
use towline_schema::report::Problem;

use super::plan::{Step, plan};
use crate::{
    Operation, Stage, Standing,
    testing::{decode, merged, reported},
};

const CREATED: &str = "2026-01-01T10:00:00Z";

fn step(status: &Value, standing: &Standing, now: &str) -> Step {
    let application = json!({"metadata": {"creationTimestamp": CREATED}, "status": status});
    plan(&decode(&application), standing, now.parse().unwrap())
}

/// Carries out the plan, and returns each health that was written.
fn reflect(status: &mut Value, standing: &Standing) -> Vec<String> {
    let Step::Write(writes) = step(status, standing, "2026-01-01T11:00:00Z") else {
        panic!("an old Application does not wait");
    };
    let apply = |write| {
        *status = merged(status.take(), write);
        status["health"]["status"].as_str().unwrap().to_owned()
    };
    writes.iter().map(apply).collect()
}

fn at(sync: &str, health: &str, revision: &str) -> Standing {
    Standing { revision: Some(revision.into()), ..reported("web", "east", sync, health) }
}

fn stopped(stage: Stage) -> Standing {
    Standing { stage, revision: None, ..at("Unknown", "Unknown", "") }
}

fn silent() -> Standing {
    let reason = Some("Cluster east is unavailable; last seen at noon".into());
    Standing { stage: Stage::ClusterSilent, reason, ..at("Unknown", "Unknown", "r1") }
}

fn operation(phase: &str, started_at: Option<Timestamp>) -> Operation {
    Operation { phase: phase.into(), started_at, finished_at: None, is_last_word: true }
}

#[test]
fn the_end_of_a_sync_is_shown_as_argo_cds_wait_needs_it() {
    let (ended, heard) = ("2026-01-01T10:30:00Z", "2026-01-01T11:00:00Z");
    let first = |phase| operation(phase, CREATED.parse().ok());
    let timed = Operation { finished_at: ended.parse().ok(), ..first("Succeeded") };
    let story = [
        ("running", first("Running"), [None, None]),
        (
            "not compared since",
            Operation { is_last_word: false, ..timed.clone() },
            [Some(ended), None],
        ),
        ("compared", timed, [Some(ended); 2]),
        ("told without its time", first("Succeeded"), [Some(ended); 2]),
        ("another, without its time", operation("Failed", ended.parse().ok()), [Some(heard); 2]),
        ("running again", first("Running"), [None, None]),
    ];
    let mut status = json!({});
    for (what, operation, expected) in story {
        reflect(
            &mut status,
            &Standing { operation: Some(operation), ..at("Synced", "Healthy", "r1") },
        );
        let shown = [&status["operationState"]["finishedAt"], &status["reconciledAt"]];
        assert_eq!(shown.map(Value::as_str), expected, "{what}");
    }
}

#[test]
fn progressing_precedes_healthy_once_for_each_real_change() {
    let good = |revision| at("Synced", "Healthy", revision);
    let operation = Some(operation("Succeeded", Some(Timestamp::UNIX_EPOCH)));
    let both = &["Progressing", "Healthy"][..];
    let story = [
        ("delivered", stopped(Stage::NotCompared), &["Unknown"][..]),
        ("first report", good("r1"), both),
        ("nothing new", good("r1"), &[]),
        ("silent", silent(), &["Unknown"]),
        ("back, unchanged", good("r1"), &["Healthy"]),
        ("commit seen", at("OutOfSync", "Healthy", "r2"), &["Healthy"]),
        ("commit synced", good("r2"), both),
        ("slow rollout", at("Synced", "Progressing", "r3"), &["Progressing"]),
        ("its end", good("r3"), &["Healthy"]),
        ("synced again", Standing { operation, ..good("r3") }, both),
        ("edited", stopped(Stage::WorkOutdated), &["Unknown"]),
        ("on its way", stopped(Stage::NotApplied), &[]),
        ("arrived", good("r3"), both),
        ("edited again", stopped(Stage::NotApplied), &["Unknown"]),
        ("compared", at("OutOfSync", "Healthy", "r4"), &["Healthy"]),
        ("then synced", good("r4"), both),
    ];
    let mut status = json!({});
    for (what, standing, expected) in story {
        assert_eq!(reflect(&mut status, &standing), expected, "{what}");
    }
}

#[test]
fn a_request_to_terminate_stays_for_as_long_as_its_sync_may_be_running() {
    let sync = |phase, started: &str| Standing {
        operation: Some(operation(phase, started.parse().ok())),
        ..at("OutOfSync", "Missing", "r1")
    };
    let cases = [
        (sync("Running", CREATED), Some("Terminating")),
        (stopped(Stage::NotApplied), Some("Terminating")),
        (sync("Failed", CREATED), Some("Failed")),
        (sync("Running", "2026-01-01T10:30:00Z"), Some("Running")),
        (at("Synced", "Healthy", "r1"), None),
    ];
    for (standing, expected) in cases {
        let mut status = json!({});
        reflect(&mut status, &sync("Running", CREATED));
        status["operationState"]["phase"] = json!("Terminating");
        reflect(&mut status, &standing);
        assert_eq!(status["operationState"]["phase"].as_str(), expected, "{standing:?}");
        assert_eq!(reflect(&mut status, &standing).len(), 0, "{standing:?}");
    }
}

#[test]
fn the_conditions_of_others_are_kept() {
    let theirs =
        json!([{"type": "PullModelError", "message": "a"}, {"type": "Other", "message": "b"}]);
    let problem = |kind: &str| Problem { kind: kind.into(), message: "m".into() };
    let standalone = Standing { set: None, ..at("Synced", "Healthy", "r1") };
    let problems = vec![problem("PullModelError"), problem("SyncError")];
    let mut status = json!({"conditions": theirs});

    reflect(&mut status, &Standing { problems, ..standalone.clone() });
    assert_eq!(status["conditions"][2]["type"], "SpokeError");
    assert_eq!(status["conditions"][2]["message"], "SyncError: m");
    reflect(&mut status, &standalone);
    assert_eq!(status["conditions"], theirs);
}

#[test]
fn unknown_waits_for_a_new_application_but_real_status_does_not() {
    let second = std::time::Duration::from_secs(1);
    let waits = |standing, now| step(&json!({}), &standing, now) == Step::Wait(second);
    assert!(waits(stopped(Stage::NotApplied), "2026-01-01T10:00:01Z"));
    assert!(!waits(at("Synced", "Healthy", "r1"), "2026-01-01T10:00:01Z"));
    assert!(!waits(stopped(Stage::NotApplied), "2026-01-01T09:00:00Z"));
}

#[test]
fn an_application_that_was_never_delivered_gets_no_status() {
    assert!(reflect(&mut json!({}), &stopped(Stage::NoWork)).is_empty());
    let mut moved = json!({"health": {"status": "Healthy"}});
    assert_eq!(reflect(&mut moved, &stopped(Stage::NoWork)), ["Unknown"]);
}

fn any_standing() -> impl Strategy<Value = Standing> {
    let operation = ("Running|Failed", any::<bool>())
        .prop_map(|(phase, timed)| operation(&phase, timed.then_some(Timestamp::UNIX_EPOCH)));
    let problem =
        ("SyncError|OddWarning", "a|b").prop_map(|(kind, message)| Problem { kind, message });
    let said = ("Synced|OutOfSync", "Healthy|Progressing|Degraded", "r1|r2");
    let more = (prop::option::of(operation), prop::collection::vec(problem, 0..3));
    let reported = (said, more).prop_map(|((sync, health, revision), (operation, problems))| {
        Standing { operation, problems, ..at(&sync, &health, &revision) }
    });
    prop_oneof![4 => reported, 1 => Just(silent()), 1 => Just(stopped(Stage::NotApplied))]
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn one_pass_always_converges(story in prop::collection::vec(any_standing(), 1..6)) {
        let mut status = json!({});
        for standing in story {
            reflect(&mut status, &standing);
            prop_assert_eq!(&status["health"]["status"], &standing.health);
            prop_assert!(reflect(&mut status, &standing).is_empty());
        }
    }
}
