//! Staged changes, and their rollbacks.

use super::*;

const IMAGE_FIELD: &str = "/spec/template/spec/containers/0/image";

#[test]
fn a_change_goes_group_by_group_and_a_bad_one_is_rolled_back_from_the_canary() {
    let e = Estate::new(Tenant::new());
    let web = |image| {
        let mut web = deployment_manifest(&e.target, "web", image);
        web["spec"]["progressDeadlineSeconds"] =
            json!(if image == CRASHING_IMAGE { 1 } else { 600 });
        web
    };
    let mut manifest = e.set_manifest(&[web(IMAGE)]);
    manifest["metadata"]["annotations"] =
        json!({"towline.dev/on-failure": "rollback", "towline.dev/approve-steps": "2"});
    manifest["spec"]["placementRefs"][0]["rolloutStrategy"] = json!({
        "type": "ProgressivePerGroup",
        "progressivePerGroup": {"mandatoryDecisionGroups": [{"groupName": "canary"}]},
    });
    let set = e.t.hub.create(manifest);
    let deployments = e.objects(&DEPLOYMENT, "web");

    set.wait_for_condition("PlacementVerified", "True");
    let shown = e.towline("rollout status base").success();
    let approval = format!("towline rollout approve mwrs/base -n {} --change 1", e.t.namespace);
    assert!(shown.contains(&approval) && shown.contains("CLUSTERS"), "{shown}");
    assert!(deployments[0].get().is_some() && e.works(&e.sites[1]).is_empty());
    e.towline("rollout approve mwrs/base --change 1").success();
    e.towline("wait base --timeout 1m").success();
    let (before, untouched) = (uids(&deployments), e.work(1).at("/metadata/generation"));

    // The hub still has the template at hand.
    let stored = e.t.hub.list(SECRET, &e.t.namespace).pop().unwrap();
    e.t.hub.object(SECRET, &e.t.namespace, stored["metadata"]["name"].as_str().unwrap()).delete();
    let mut claim = e.manifest("PersistentVolumeClaim", "data");
    claim["spec"] =
        json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Mi"}}});
    edit(&set, &[web(CRASHING_IMAGE), e.manifest("ConfigMap", "added"), claim]);
    let said = e.towline("wait base --timeout 1m").failure();
    let cause = format!(
        "{}, in step 1: Deployment {}/web: it has made no progress",
        e.sites[0].name, e.target
    );
    assert!(said.contains("will not become ready") && said.contains(&cause), "{said}");
    assert!(e.towline("rollout status base").stdout.contains("was rolled back to change 1"));
    assert_eq!(deployments[0].at(IMAGE_FIELD), IMAGE);
    e.objects(&CONFIG_MAP, "added")[0].wait_until_gone();
    let claims = e.objects(&Kind::new("v1", "PersistentVolumeClaim"), "data");
    assert!(claims[0].at("/metadata/deletionTimestamp").is_null());
    assert_eq!((uids(&deployments), e.work(1).at("/metadata/generation")), (before, untouched));

    e.towline("rollout pause base").success();
    set.patch(json!({"metadata": {"annotations": {"towline.dev/approve-steps": null}}}));
    edit(&set, &[web("registry.invalid/web:2")]);
    assert!(says(&set.wait_for_condition(ROLLED_OUT, "False"), "a person to resume"));
    assert_eq!(deployments[0].at(IMAGE_FIELD), IMAGE);
    e.towline("rollout resume base").success();
    e.towline("wait base --timeout 1m").success();
    assert_eq!(deployments[1].at(IMAGE_FIELD), "registry.invalid/web:2");

    e.towline("rollout undo base").success();
    e.towline("rollout status base").failure();
    assert!(deployments.iter().all(|it| it.at(IMAGE_FIELD) == IMAGE));
    let history = e.towline("rollout history base -o json").json();
    let phases: Vec<_> =
        history["rollouts"].as_array().unwrap().iter().map(|it| &it["phase"]).collect();
    assert_eq!(phases, ["RolledBack", "RolledBack", "Completed"]);
}

#[test]
fn a_cluster_that_a_change_silences_halts_it_although_the_placement_drops_that_cluster() {
    let e = Estate::new(Tenant::new());
    let (set, settings) = e.running();
    let one_by_one = json!({"type": "Progressive", "progressive": {"maxConcurrency": 1}});
    set.patch(json!({"spec": {"placementRefs": [{"name": "all", "rolloutStrategy": one_by_one}]}}));
    edit(
        &set,
        &[
            e.manifest("ConfigMap", "settings"),
            deployment_manifest(&e.target, "web", PENDING_IMAGE),
        ],
    );
    let deployments = e.objects(&DEPLOYMENT, "web");
    deployments[0].wait_until_present();

    silence(&e.cluster(0), true);

    e.placement.wait_for("/status/numberOfSelectedClusters", 1);
    let said = e.towline("wait base --timeout 1m").failure();
    assert!(said.contains("has halted") && said.contains("fell silent"), "{said}");
    assert_eq!(set.wait_for_condition("DeletionHeld", "True")["reason"], "ClusterUnreachable");
    assert!(deployments[1].get().is_none() && settings[0].get().is_some());

    silence(&e.cluster(0), false);
    e.work(0).wait_for("/metadata/labels/towline.dev~1held", Value::Null);
    e.sites[0].spoke.start_pod(&deployments[0], IMAGE);
    e.towline("rollout retry base").success();
    e.sites[1].spoke.start_pod(&deployments[1], IMAGE);
    e.towline("wait base --timeout 1m").success();
}

#[test]
fn a_job_that_fails_is_not_ready_although_the_templates_own_rule_calls_it_complete() {
    let e = Estate::new(Tenant::new());
    let mut manifest = e.set_manifest(&[job_manifest(&e.target, "migrate", CRASHING_IMAGE)]);
    manifest["spec"]["manifestWorkTemplate"]["manifestConfigs"] = json!([{
        "resourceIdentifier": {"group": "batch", "resource": "jobs", "namespace": e.target, "name": "migrate"},
        "conditionRules": [{"type": "WellKnownConditions", "condition": "Complete"}],
    }]);
    manifest["spec"]["placementRefs"][0]["rolloutStrategy"] =
        json!({"type": "ProgressivePerGroup"});
    let set = e.t.hub.create(manifest);

    let said = e.towline("wait base --timeout 1m").failure();

    assert!(said.contains("migrate: it has failed") && e.works(&e.sites[1]).is_empty(), "{said}");
    set.wait("it says so", |it| {
        condition(it, ROLLED_OUT).is_some_and(|it| it["reason"] == "Halted")
    });
}
