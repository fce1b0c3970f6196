//! Mistakes on a managed cluster.

use super::*;

#[test]
fn a_deleted_copy_comes_back_and_adopts_its_objects() {
    let fleet = Fleet::of(Tenant::new());
    let _agent = fleet.agent().start();
    let all = fleet.deploy(["a", "b", "c"]);
    // As someone does who means to tidy up on the cluster.
    all[0].copy.patch(json!({"metadata": {"finalizers": [RESOURCES_FINALIZER]}}));
    all[0].copy.wait_for("/metadata/finalizers", Value::Null);

    delete_and_see_return(all.iter().map(|one| &one.copy).zip(POLICIES));

    for workload in &all {
        wait_until_ready(&workload.copy);
    }
    fleet.assert_running(&all);
    all[0].delete_on_purpose();
}

#[test]
fn the_copies_namespace_comes_back_and_nothing_cascades() {
    let fleet = Fleet::of(Tenant::new());
    let _agent = fleet.agent().start();
    let all = fleet.deploy(["a", "b"]);
    let namespace = fleet.site.spoke.object(NAMESPACE, "", &fleet.tenant.namespace);

    delete_and_see_return([(&namespace, PropagationPolicy::Background)]);

    for workload in &all {
        wait_until_ready(&workload.copy);
    }
    fleet.assert_running(&all);
    all[0].delete_on_purpose();
}

#[test]
fn records_deleted_in_the_foreground_take_no_held_or_frozen_workload_along() {
    let fleet = Fleet::of(Tenant::new());
    let mut agent = fleet.agent().start();
    let all = fleet.deploy(["running", "frozen", "held"]);
    let [_, frozen, held] = &all;
    frozen.freeze();
    held.freeze();
    held.app.delete();
    held.work.wait_for(HELD, "Frozen");
    let copies = all.each_ref().map(|workload| workload.copy.uid());

    for is_stopped in [false, true] {
        let records = all.each_ref().map(|workload| fleet.site.applied_work(workload.work.name()));
        let uids = records.each_ref().map(Object::uid);
        if is_stopped {
            agent.kill();
        }
        for record in &records {
            record.delete_with(PropagationPolicy::Foreground);
        }
        if is_stopped {
            for record in &records {
                record.wait("the collector is done", |record| {
                    !record["metadata"]["finalizers"].to_string().contains("foreground")
                });
            }
            agent.restart();
        }
        for (record, uid) in records.iter().zip(uids) {
            record.wait("it is made anew", |new| {
                new["metadata"]["uid"] != uid && new["status"].is_object()
            });
        }
        fleet.assert_running(&all);
        assert_eq!(all.each_ref().map(|workload| workload.copy.uid()), copies);
    }
    fleet.command("deletions approve held").success();
    held.deployment.wait_until_gone();
}

#[test]
fn frozen_objects_and_held_evictions_of_plain_works_outlive_their_records() {
    let site = Site::new();
    let mut agent = site.agent().flag("--appliedmanifestwork-eviction-grace-period", "0s").start();
    let [frozen, held, approved] = ["frozen", "held", "approved"].map(|name| {
        let manifests = [deployment_manifest(&site.name, name, IMAGE)];
        let work = site.work(&unique(name), json!({"workload": {"manifests": manifests}}));
        work.wait_for_condition("Applied", "True");
        let deployment = site.spoke.object(DEPLOYMENT, &site.name, name);
        (site.applied_work(work.name()), work, deployment.uid(), deployment)
    });
    let identifier = json!({"group": "apps", "resource": "deployments", "namespace": site.name, "name": "frozen"});
    let config = json!({"resourceIdentifier": identifier, "updateStrategy": {"type": "ReadOnly"}});
    frozen.1.patch(json!({"spec": {"manifestConfigs": [config]}}));
    agent.kill();
    held.1.purge();
    approved.1.purge();
    agent.restart();
    for (.., deployment) in [&frozen, &held, &approved] {
        deployment.wait_for("/metadata/ownerReferences", Value::Null);
    }

    agent.kill();
    for (record, ..) in [&frozen, &held] {
        record.delete_with(PropagationPolicy::Foreground);
    }
    site.spoke.collector_barrier();
    agent.restart();
    held.0.wait_until_gone();
    approved
        .0
        .patch(json!({"metadata": {"annotations": {"towline.dev/eviction-approved": "true"}}}));

    approved.3.wait_until_gone();
    for (.., uid, deployment) in [&frozen, &held] {
        assert_eq!(deployment.uid(), *uid);
    }
}

#[test]
fn a_copy_that_the_cluster_rejects_is_held_and_then_deleted_on_approval() {
    let fleet = Fleet::of(Tenant::new());
    let _agent = fleet.agent().start();
    let [web] = fleet.deploy(["web"]);
    let name = &fleet.tenant.namespace;
    let rule = json!({"apiGroups": ["argoproj.io"], "apiVersions": ["*"], "resources": ["applications"], "operations": ["UPDATE"]});
    let expression = format!("request.namespace != '{name}' || !has(object.spec.info)");
    fleet.site.spoke.deny_unless(name, &rule, &expression);
    let rejected = json!({"spec": {"info": [{"name": "a", "value": "b"}]}});
    eventually("the policy is in force", || {
        web.copy.patch(json!({"spec": {"info": null}}));
        web.copy.try_patch(rejected.clone()).is_err()
    });
    web.copy.patch(json!({"spec": {"info": null}}));
    web.app.patch(rejected);
    web.work.wait_for_condition("Applied", "False");

    web.app.delete();
    web.work.wait_for(HELD, "FinalizersNotApplied");
    web.copy.wait_for("/metadata/finalizers", Value::Null);
    fleet.assert_running([&web]);
    fleet.command("deletions approve web").success();
    web.deployment.wait_until_gone();
}

#[test]
fn an_approved_deletion_reaches_a_workload_whose_frozen_copy_was_deleted() {
    let fleet = Fleet::of(Tenant::new());
    let _agent = fleet.agent().start();
    let [web] = fleet.deploy(["web"]);
    web.freeze();
    web.copy.delete();
    web.work.wait_for_condition("Available", "False");
    web.app.delete();
    web.work.wait_for(HELD, "Frozen");
    fleet.assert_running([&web]);

    fleet.command("deletions approve web").success();

    web.deployment.wait_until_gone();
    web.work.wait_until_gone();
}

#[test]
fn a_deletion_waits_for_a_paused_copy() {
    let fleet = Fleet::of(Tenant::new());
    let _agent = fleet.agent().start();
    let [web] = fleet.deploy(["web"]);
    let pause = |value: Value| {
        web.copy.patch(json!({"metadata": {"annotations": {"towline.dev/paused": value}}}))
    };
    pause(json!("true"));
    web.work.wait_for_condition("Paused", "True");

    web.app.delete();
    web.app.wait("it says that it waits", |app| condition(app, "PullModelWarning").is_some());
    fleet.assert_running([&web]);

    pause(Value::Null);
    web.deployment.wait_until_gone();
    web.app.wait_until_gone();
}
