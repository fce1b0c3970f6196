//! Who takes part: silent clusters, those that join and leave, and Applications that a change drops.

use super::*;

/// Stops the far cluster's agent, and waits until the hub has missed its heartbeats.
fn silence(e: &Estate, agent: &mut Daemon) {
    let cluster = e.tenant.hub.object(MANAGED_CLUSTER, "", &e.far.name);
    cluster.wait_for_condition("ManagedClusterConditionAvailable", "True");
    agent.kill();
    cluster.patch(json!({"spec": {"leaseDurationSeconds": 1}}));
    cluster.wait_for_condition("ManagedClusterConditionAvailable", "Unknown");
    cluster.patch(json!({"spec": {"leaseDurationSeconds": 60}}));
}

#[test]
fn a_silent_cluster_is_skipped_and_catches_up_but_one_that_falls_silent_has_failed() {
    let e = Estate::open();
    let mut far = e.far_agent();
    let apps = ["dev", "dev-far", "staging-far", "prod"];
    let first = &*e.running(&apps, json!({}));

    silence(&e, &mut far);
    let second = &*e.commit(NEXT_IMAGE);
    let record = e.wait_at(2, 2, "Answer");
    assert_eq!(record["skipped"]["first"], json!(["dev-far", "staging-far"]));
    assert_eq!(e.pins(apps), [second, first, first, first]);
    far.restart();
    e.wait_for_phase(2, "Completed");
    e.deployment("dev-far").wait_for(DEPLOYED_IMAGE, NEXT_IMAGE);

    e.annotate(json!({"on-failure": "rollback"}));
    let third = e.commit(PENDING_IMAGE);
    e.deployment("dev-far").wait_for(DEPLOYED_IMAGE, PENDING_IMAGE);
    // An update is applied before its status is written, and the old one would pass for recovery.
    e.tenant.copy_of(&e.app("dev-far"), &e.far).wait_for("/status/sync/revision", third);
    silence(&e, &mut far);
    let current = e.wait_for_phase(3, "RolledBack")["current"].take();
    for list in ["failures", "unrecovered"] {
        assert_eq!(current[list][0]["application"], "dev-far", "{current}");
    }
    assert_eq!(e.pins(apps), [second; 4]);
    far.restart();
    e.wait("it has recovered", |record| record["current"]["unrecovered"] == json!([]));
    assert_eq!(e.deployment("dev-far").at(DEPLOYED_IMAGE), NEXT_IMAGE);
}

#[test]
fn a_joiner_gets_the_last_good_change_unless_its_step_has_passed() {
    let e = Estate::open();
    let first = &*e.running(&["dev", "prod", "prod-leaving"], json!({}));
    e.annotate(json!({"approve-steps": "3"}));
    let second = &*e.commit(NEXT_IMAGE);
    e.wait_at(2, 3, "Approval");

    let apps = ["dev", "dev-new", "prod", "prod-new", "lab-far"];
    e.edit(json!({"generators": e.generators(&apps)}));
    e.deployment("dev-new").wait_for(DEPLOYED_IMAGE, NEXT_IMAGE);
    e.deployment("prod-new").wait_for(DEPLOYED_IMAGE, IMAGE);
    e.app("prod-leaving").wait_until_gone();
    assert_eq!(e.wait_at(2, 3, "Approval")["unselected"]["first"], json!(["lab-far"]));
    assert_eq!(e.pins(apps), [second, second, first, first, ""]);
    e.set().wait_for("/status/applicationStatus/2/step", "-1");

    e.request("undo 2");
    e.wait_for_phase(2, "RolledBack");
    assert_eq!(e.pins(["dev", "dev-new", "prod-leaving", "lab-far"]), [first, first, "", ""]);
}

#[test]
fn what_a_commit_adds_or_drops_waits_for_its_step_and_deletion_can_go_in_reverse() {
    let e = Estate::open();
    let describe = |app: &str| {
        let element = e.generators(&[app])[0]["list"]["elements"][0].take();
        e.repo.write(&format!("apps/{app}.json"), element);
    };
    ["dev", "dev-old", "prod", "prod-old"].into_iter().for_each(describe);
    let files =
        json!({"repoURL": e.repo.url(), "revision": "main", "files": [{"path": "apps/*.json"}]});
    let changes = json!({"generators": [{"git": files}], "strategy": {"deletionOrder": "Reverse"}});
    let first = &*e.running(&[], changes);
    e.annotate(json!({"approve-steps": "3"}));

    ["dev-new", "prod-new-far"].into_iter().for_each(describe);
    let second = &*e.repo.remove("apps/dev-old.json").remove("apps/prod-old.json").commit();
    e.wait_at(2, 3, "Approval");
    e.app("dev-old").wait_until_gone();
    assert_eq!(e.pins(["dev-new", "prod-new-far", "prod-old"]), [second, "", first]);

    // A rollback brings back what was dropped, and deletes no Application.
    e.request("undo 2");
    let record = e.wait_for_phase(2, "RolledBack");
    assert_eq!(e.pins(["dev", "dev-old", "dev-new"]), [first, first, second]);
    assert_eq!(record["current"]["unrecovered"][0]["application"], "dev-new");

    let audit = e.tenant.hub.audit();
    e.set().delete();
    e.set().wait_until_gone();
    let mut deleted = audit.writes_by(e.hub.user());
    deleted.retain(|write| write.resource == "applications" && write.verb == "delete");
    let mut order: Vec<_> = deleted.iter().map(|app| app.name.split('-').next().unwrap()).collect();
    order.dedup();
    assert_eq!(order, ["prod", "dev"]);
}

#[test]
fn a_commit_that_only_drops_is_staged_and_a_rename_keeps_the_old_until_the_new_exists() {
    let (e, descriptions) = (Estate::open(), Repo::new());
    let describe = |file: &str, app: &str| {
        descriptions.write(file, e.generators(&[app])[0]["list"]["elements"][0].take())
    };
    describe("dev.json", "dev");
    describe("prod.json", "prod");
    describe("spare.json", "prod-spare").commit();
    let files =
        json!({"repoURL": descriptions.url(), "revision": "main", "files": [{"path": "*.json"}]});
    let first = &*e.running(&[], json!({"generators": [{"git": files}]}));
    e.annotate(json!({"approve-steps": "3"}));
    descriptions.remove("spare.json").commit();
    e.wait_at(2, 3, "Approval");
    e.request("approve 2 step 3");
    e.app("prod-spare").wait_until_gone();

    // No step selects the new name. The pruning of another Application shows that time has passed.
    let _far = e.far_agent();
    describe("far.json", "dev-far").commit();
    e.deployment("dev-far").wait_until_present();
    e.annotate(json!({"approve-steps": null}));
    describe("prod.json", "production").remove("far.json").commit();
    e.wait_for_phase(3, "Completed");
    e.app("dev-far").wait_until_gone();
    assert_eq!(e.pins(["prod", "production"]), [first, ""]);

    let rule = json!([{"jsonPointers": ["/spec/source/targetRevision"]}]);
    e.edit(json!({"ignoreApplicationDifferences": rule}));
    e.commit(NEXT_IMAGE);
    e.wait_until_told("InvalidRolloutConfig", "dev cannot be given a change");
}
