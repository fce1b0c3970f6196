//! What holds a rollout without failing it: a pause, the switch, bad settings and a lost repository.

use std::fs;

use jiff::{SignedDuration, Timestamp};

use super::*;

/// Waits until the set's clock has stood for longer than `seconds`.
fn outwait(record: &Value, seconds: i64) {
    let stopped: Timestamp = record["clock"]["stoppedAt"].as_str().unwrap().parse().unwrap();
    eventually("the time has passed", || {
        Timestamp::now() > stopped + SignedDuration::from_secs(seconds)
    });
}

#[test]
fn the_switch_stops_commits_and_deadlines_wait_for_it_and_for_the_thaw() {
    let e = Estate::open();
    let first = &*e.running(&THREE, json!({}));
    e.own.set_disabled(true);
    let work = e.tenant.work_of(&e.app("dev"), &e.near);
    let is_frozen =
        |work: &Value| work["spec"]["manifestConfigs"][0]["updateStrategy"]["type"] == "ReadOnly";
    work.wait("it is frozen", is_frozen);
    e.annotate(json!({"deadline": "6s"}));
    let second = &*e.commit(NEXT_IMAGE);
    let record = e.wait("the commit is queued", |record| record["queued"] == json!([second]));
    assert_eq!(record["waiting"]["for"], "Switch");
    assert_eq!(e.pins(THREE), [first; 3]);

    e.own.set_disabled(false);
    outwait(&e.wait_at(2, 1, "Held"), 6);
    e.wait_at(2, 1, "Held");
    assert_eq!(e.deployment("dev").at(DEPLOYED_IMAGE), IMAGE);
    e.annotate(json!({"deadline": null}));
    e.tenant.hub.towline(["thaw", "--all", "-n", &e.tenant.namespace]).run().success();
    e.wait_for_phase(2, "Completed");
}

#[test]
fn a_pause_a_bad_setting_and_a_lost_repository_change_nothing() {
    let e = Estate::open();
    let first = &*e.running(&THREE, json!({}));
    e.annotate(json!({"on-failure": "rollback"}));
    let second = &*e.commit(PENDING_IMAGE);
    e.deployment("dev").wait_for(DEPLOYED_IMAGE, PENDING_IMAGE);

    e.annotate(json!({"paused": "true"}));
    e.wait_at(2, 1, "Resume");
    e.release("dev");
    e.set().wait_for("/status/applicationStatus/0/status", "Healthy");
    assert_eq!(e.pins(THREE), [second, first, first]);

    e.annotate(json!({"paused": null, "soak": "ten minutes"}));
    e.wait_at(2, 1, "Error");
    for type_ in ["InvalidRolloutConfig", "ErrorOccurred"] {
        let told = e.wait_until_told(type_, "towline.dev/soak is \"ten minutes\"");
        assert_eq!(told["status"], "True");
    }

    let (history, hidden) = (e.repo.path().join(".git"), e.repo.path().join("hidden"));
    e.annotate(json!({"soak": "1h"}));
    e.wait_at(2, 1, "Soak");
    fs::rename(&history, &hidden).unwrap();
    e.wait_until_told("ErrorOccurred", "cannot pin Application \"dev\"");
    e.annotate(json!({"soak": "0s"}));
    outwait(&e.wait_at(2, 1, "Error"), 1);
    assert_eq!(e.pins(THREE), [second, first, first]);

    fs::rename(&hidden, &history).unwrap();
    e.release("staging");
    e.release("prod");
    assert_eq!(e.wait_for_phase(2, "Completed")["current"]["failures"], json!([]));
}

#[test]
fn a_lost_record_or_snapshot_skips_no_step() {
    let mut e = Estate::open();
    let first = &*e.running(&THREE, json!({}));
    e.annotate(json!({"approve-steps": "2"}));
    let second = &*e.commit(NEXT_IMAGE);
    e.wait_at(2, 2, "Approval");

    // The current change is what the set generates, so it is stored again. The good one is not.
    e.hub.kill();
    let kind = Kind::new("apps/v1", "ControllerRevision");
    for stored in e.tenant.hub.list(kind.clone(), &e.tenant.namespace) {
        let name = stored["metadata"]["name"].as_str().unwrap();
        e.tenant.hub.object(kind.clone(), &e.tenant.namespace, name).delete();
    }
    e.hub.restart();
    e.wait("it has no good change", |record| record["good"].is_null());
    e.wait_at(2, 2, "Approval");

    // A new change 1 would seem to have reached the Applications that have the old one.
    e.annotate(json!({"rollout": null}));
    e.wait_at(3, 2, "Approval");
    assert_eq!(e.pins(THREE), [second, first, first]);
}
