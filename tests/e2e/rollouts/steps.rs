//! Changes that go well: steps, `maxUpdate`, approvals, soaks and the queue.

use super::*;

fn statuses(set: &Value) -> Value {
    let listed = set["status"]["applicationStatus"].as_array().into_iter().flatten();
    listed.map(|it| json!([it["application"], it["step"], it["status"]])).collect()
}

#[test]
fn a_change_takes_the_steps_in_turn_while_the_rest_heal_and_a_newer_one_queues() {
    let e = Estate::open();
    let apps = ["dev", "prod-1", "prod-2"];
    let mut prod = step("prod");
    prod["maxUpdate"] = json!("50%");
    let first =
        e.running(&apps, json!({"strategy": {"rollingSync": {"steps": [step("dev"), prod]}}}));
    let first = first.as_str();
    assert_eq!(e.pins(apps), [first; 3]);

    let second = &*e.commit(PENDING_IMAGE);
    let expected = json!([
        ["dev", "1", "Progressing"],
        ["prod-1", "2", "Waiting"],
        ["prod-2", "2", "Waiting"]
    ]);
    let set = e.set().wait("dev is progressing", |set| statuses(set) == expected);
    assert_eq!(set["status"]["applicationStatus"][1]["targetRevisions"], json!([second]));
    assert_eq!(condition(&set, "RolloutProgressing").unwrap()["status"], "True");
    // One that waits is healed, on the hub and on its cluster, to the last good change.
    e.app("prod-1").patch(json!({"spec": {"source": {"path": "other"}}}));
    e.app("prod-1").wait_for("/spec/source/path", "web");
    e.deployment("prod-2")
        .json_patch(json!([{"op": "replace", "path": DEPLOYED_IMAGE, "value": NEXT_IMAGE}]));
    e.deployment("prod-2").wait_for(DEPLOYED_IMAGE, IMAGE);
    e.app("prod-2").wait_for("/status/health/status", "Healthy");
    assert_eq!(e.pins(apps), [second, first, first]);

    e.release("dev");
    let has_it = |app: &&str| e.pins([app]) == [second];
    let sooner = eventually("one of prod has it", || apps[1..].iter().copied().find(has_it));
    let later = if sooner == "prod-1" { "prod-2" } else { "prod-1" };
    e.commit(NEXT_IMAGE);
    let newest = &*e.repo.commit();
    e.wait("the newest is queued", |record| record["queued"] == json!([newest]));
    assert_eq!(e.pins(["dev", sooner, later]), [second, second, first]);

    e.release(sooner);
    e.release(later);
    let record = e.wait_for_phase(3, "Completed");
    assert_eq!(record["good"]["revisions"], json!([second]));
    assert_eq!(e.pins(apps), [newest; 3]);
    let told = e.wait_until_told("RolloutProgressing", "Change 3");
    e.set().wait_for_condition("RolloutProgressing", "False");
    assert!(told["reason"].as_str().unwrap().starts_with("ApplicationSet"), "{told}");
}

#[test]
fn an_approval_is_for_one_change_and_a_restart_goes_on_where_it_was() {
    let mut e = Estate::open();
    let first = &*e.commit(IMAGE);
    e.create(&THREE, json!({"approve-steps": "3"}), json!({}));
    e.wait_at(1, 3, "Approval");
    assert_eq!(e.pins(THREE), [first, first, ""], "a first change is staged too");
    e.request("approve 1 step 3");
    e.wait_for_phase(1, "Completed");

    // A template edit is staged like a commit.
    e.edit(json!({"template": {"metadata": {"labels": {"edited": "yes"}}}}));
    let before = e.wait_at(2, 3, "Approval");
    assert_eq!(
        THREE.map(|app| e.app(app).at("/metadata/labels/edited") == "yes"),
        [true, true, false]
    );
    e.hub.restart();
    e.request("approve 1 step 3");
    assert_eq!(e.wait_at(2, 3, "Approval"), before);

    // A change that awaits approval is replaced, and its approval would come too late.
    let second = &*e.commit(NEXT_IMAGE);
    let record = e.wait_at(3, 3, "Approval");
    assert_eq!(record["history"][0]["phase"], "Replaced");
    e.request("approve 2 step 3");
    e.wait_at(3, 3, "Approval");
    assert_eq!(e.pins(THREE), [second, second, first]);
    e.request("approve 3 step 3");
    e.wait_for_phase(3, "Completed");
    e.deployment("prod").wait_for(DEPLOYED_IMAGE, NEXT_IMAGE);

    // The replaced change cannot be returned to, so it is not kept.
    let stored =
        || e.tenant.hub.list(Kind::new("apps/v1", "ControllerRevision"), &e.tenant.namespace);
    eventually("two changes are stored", || stored().len() == 2);
    e.set().json_patch(json!([{"op": "remove", "path": "/spec/strategy"}]));
    e.app("prod").wait_for(REVISION, "main");
    let set = e.set().wait("its record has gone", |set| record_of(set).is_null());
    assert_eq!((statuses(&set), stored().len()), (json!([]), 0));
    assert_eq!(condition(&set, "RolloutProgressing"), None);
}

#[test]
fn a_step_soaks_unless_no_manifest_has_changed_and_a_manual_policy_is_asked_to_sync() {
    let e = Estate::open();
    let first =
        &*e.running(&THREE, json!({"template": {"spec": {"syncPolicy": {"automated": null}}}}));
    let copy = e.tenant.copy_of(&e.app("prod"), &e.near);
    assert_eq!(
        copy.at("/status/operationState/operation/initiatedBy/username"),
        "applicationset-controller"
    );
    e.annotate(json!({"soak": "1h"}));
    let prose = &*e.repo.write("README.md", "Nothing that is deployed.").commit();
    e.wait_for_phase(2, "Completed");
    assert_ne!(first, prose);

    let second = &*e.commit(NEXT_IMAGE);
    e.wait_at(3, 1, "Soak");
    assert_eq!(e.deployment("dev").at(DEPLOYED_IMAGE), NEXT_IMAGE);
    assert_eq!(e.pins(THREE), [second, prose, prose]);
    e.annotate(json!({"soak": "1s"}));
    e.wait_for_phase(3, "Completed");
    assert_eq!(e.deployment("prod").at(DEPLOYED_IMAGE), NEXT_IMAGE);
}

#[test]
fn an_edit_is_pinned_to_the_commit_that_went_before_it() {
    let e = Estate::with(|hub| hub.flag("--git-poll-interval", "1h"));
    e.running(&["dev"], json!({}));
    let commit = e.repo.write("moved/settings.json", config("settings")).commit();
    e.edit(json!({"template": {"spec": {"source": {"path": "moved"}}}}));
    let record = e.wait_for_phase(2, "Completed");
    assert_eq!(record["current"]["change"]["revisions"], json!([commit]));
}
