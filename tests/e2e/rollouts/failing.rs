//! Changes that fail: halts, rollbacks, retries and what a step tolerates.

use super::*;

#[track_caller]
fn assert_failed(record: &Value, app: &str, words: &str) {
    let failure = &record["current"]["failures"][0];
    assert_eq!(failure["application"], app, "{record}");
    assert!(failure["reason"].as_str().unwrap().contains(words), "{failure}");
}

/// Makes an Application Degraded, once its Deployment waits for a Pod of [`PENDING_IMAGE`].
#[track_caller]
fn break_down(e: &Estate, app: &str) {
    let deployment = e.deployment(app);
    // A Deployment that its controller last called complete never runs into its deadline.
    deployment.wait("it waits for its new Pod", |it| {
        let is_rolling = |progress: &Value| progress["reason"] != "NewReplicaSetAvailable";
        it["status"]["replicas"] == 2 && condition(it, "Progressing").is_some_and(is_rolling)
    });
    deployment.patch(json!({"spec": {"progressDeadlineSeconds": 1}}));
}

#[test]
fn a_rollback_returns_the_latest_step_first_and_what_was_pruned_comes_back() {
    let e = Estate::open();
    e.repo.write("web/settings.json", config("settings"));
    let good = &*e.running(&THREE, json!({}));
    let uids = THREE.map(|app| (e.app(app).uid(), e.deployment(app).uid()));
    e.annotate(json!({"on-failure": "rollback", "soak": "1h"}));

    e.repo.remove("web/settings.json");
    let bad = &*e.commit(PENDING_IMAGE);
    e.release("dev");
    e.wait_at(2, 1, "Soak");
    e.deployed("dev", CONFIG_MAP, "settings").wait_until_gone();
    let audit = e.tenant.hub.audit();
    e.annotate(json!({"soak": "0s"}));
    break_down(&e, "staging");

    let record = e.wait_for_phase(2, "RolledBack");
    assert_failed(&record, "staging", "Deployment web");
    assert_eq!(record["current"]["unrecovered"], json!([]));
    assert_eq!(e.pins(THREE), [good; 3]);
    assert_eq!(THREE.map(|app| (e.app(app).uid(), e.deployment(app).uid())), uids);
    assert_eq!(e.deployment("dev").at(DEPLOYED_IMAGE), IMAGE);
    assert!(e.deployed("dev", CONFIG_MAP, "settings").get().is_some());
    let mut works = audit.writes_by(e.hub.user());
    works.retain(|write| write.resource == "manifestworks");
    let mut order: Vec<_> = works.iter().map(|work| work.name.split('-').next().unwrap()).collect();
    order.dedup();
    assert_eq!(order, ["staging", "dev"]);
    let told = e.wait_until_told("RolloutProgressing", "was rolled back to change 1");
    assert!(told["message"].as_str().unwrap().contains("restores no data"), "{told}");

    // It is tried again only for a person.
    let refresh = "argocd.argoproj.io/application-set-refresh";
    e.set().patch(json!({"metadata": {"annotations": {refresh: "true"}}}));
    let set =
        e.set().wait("it is refreshed", |set| set["metadata"]["annotations"][refresh].is_null());
    assert_eq!(record_of(&set), record);
    e.deployment("staging").patch(json!({"spec": {"progressDeadlineSeconds": 600}}));
    e.request("retry 2");
    for app in THREE {
        e.release(app);
    }
    e.wait_for_phase(3, "Completed");
    assert_eq!(e.pins(THREE), [bad; 3]);

    e.request("undo 3");
    e.wait_for_phase(3, "RolledBack");
    assert_eq!(e.pins(THREE), [good; 3]);
}

#[test]
fn each_kind_of_failure_halts_at_the_first_step_and_a_newer_change_takes_over() {
    let e = Estate::open();
    let crashing = &*e.commit(CRASHING_IMAGE);
    e.create(&THREE, json!({"on-failure": "rollback"}), json!({}));
    assert_failed(&e.wait_for_phase(1, "Halted"), "dev", "Deployment web");
    e.wait_until_told("RolloutProgressing", "no earlier change to roll back to");
    assert_eq!(e.pins(THREE), [crashing, "", ""]);
    let good = &*e.commit(IMAGE);
    e.wait_for_phase(2, "Completed");
    e.annotate(json!({"on-failure": "halt"}));

    e.repo.write("web/extra.yaml", "kind: [").commit();
    assert_failed(&e.wait_for_phase(3, "Halted"), "dev", "extra.yaml");
    e.repo.write("web/extra.yaml", config("Not_A_Name")).commit();
    assert_failed(&e.wait_for_phase(4, "Halted"), "dev", "its sync failed");
    e.annotate(json!({"deadline": "3s"}));
    e.repo.remove("web/extra.yaml");
    let slow = &*e.commit(PENDING_IMAGE);
    assert_failed(&e.wait_for_phase(5, "Halted"), "dev", "not Ready within 3s");
    assert_eq!(e.pins(THREE), [slow, good, good]);

    e.annotate(json!({"deadline": null}));
    e.edit(json!({"template": {"spec": {"source": {"path": "absent"}}}}));
    assert_failed(&e.wait_for_phase(6, "Halted"), "dev", "absent");
    let project = e.near.spoke.object(APP_PROJECT, &e.tenant.namespace, "default");
    project.patch(json!({"spec": {"destinations": [{"server": "*", "namespace": "tenant-*"}]}}));
    let elsewhere = json!({"source": {"path": "web"}, "destination": {"namespace": "elsewhere"}});
    e.edit(json!({"template": {"spec": elsewhere}}));
    assert_failed(&e.wait_for_phase(7, "Halted"), "dev", "elsewhere");
    e.request("undo 7");
    e.wait_for_phase(7, "RolledBack");
    assert_eq!(e.app("dev").at("/spec/source/path"), "web");
    assert_eq!(e.pins(THREE), [good; 3]);
}

#[test]
fn a_step_tolerates_what_it_is_told_to_and_a_failure_counts_during_the_soak() {
    let e = Estate::open();
    let apps = ["dev-1", "dev-2", "prod"];
    let good = &*e.running(&apps, json!({}));
    let told = e.wait_until_told("InvalidRolloutConfig", "Step 2 has no Application");
    assert_eq!(told["status"], "True");
    e.annotate(json!({"max-failures": "50%", "soak": "1h"}));
    let next = &*e.commit(PENDING_IMAGE);
    break_down(&e, "dev-1");
    e.release("dev-2");
    assert_failed(&e.wait_at(2, 1, "Soak"), "dev-1", "Deployment web");

    // Its Pods are made anew, and stay Pending.
    e.deployment("dev-2")
        .patch(json!({"spec": {"template": {"metadata": {"labels": {"again": "yes"}}}}}));
    break_down(&e, "dev-2");
    let record = e.wait_for_phase(2, "Halted");
    assert_eq!(record["current"]["failures"].as_array().unwrap().len(), 2);
    assert_eq!(e.pins(apps), [next, next, good]);
}

#[test]
fn a_rollback_replaces_the_bad_sync_under_a_manual_policy() {
    let e = Estate::open();
    let manual = json!({"template": {"spec": {"syncPolicy": {"automated": null}}}});
    let good = &*e.running(&["dev"], manual);
    let mut late = config("late");
    late["metadata"]["annotations"] = json!({"argocd.argoproj.io/sync-wave": "1"});
    e.repo.write("web/late.json", late);
    e.commit(MISSING_IMAGE);
    e.deployment("dev").wait_for(DEPLOYED_IMAGE, MISSING_IMAGE);
    e.app("dev").wait_for("/status/operationState/phase", "Running");

    e.request("undo 2");
    assert_eq!(e.wait_for_phase(2, "RolledBack")["current"]["unrecovered"], json!([]));
    assert_eq!(e.pins(["dev"]), [good]);
    assert_eq!(e.deployment("dev").at(DEPLOYED_IMAGE), IMAGE);
    assert_eq!(e.deployed("dev", CONFIG_MAP, "late").get(), None);
}
