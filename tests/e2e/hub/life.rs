//! An Application that is unlabelled, moved, restored or inherited.

use super::*;

#[test]
fn losing_its_label_or_target_freezes_its_work_and_ends_its_status() {
    let t = Tenant::new();
    let site = t.site();
    let [unlabelled, untargeted] =
        ["a", "b"].map(|name| Delivery::wrapped(&t, &site, cascading(t.application(name, &site))));
    unlabelled.unlabel();
    untargeted.annotate(CLUSTER, Value::Null);
    for delivery in [&unlabelled, &untargeted] {
        delivery.work.wait_for(STRATEGY, "ReadOnly");
        delivery.answer("True", "True", &[("healthStatus", "Degraded")]);
    }
    outwait_settling(&t, &site);
    for delivery in [&unlabelled, &untargeted] {
        assert_ne!(delivery.app.at("/status/health/status"), "Degraded");
        assert_eq!(delivery.work.at(DELETED_AT), Value::Null);
    }

    // Its finalizers are no longer ours to remove.
    unlabelled.app.delete();
    t.barrier(&site);
    assert_eq!(unlabelled.app.at("/metadata/finalizers"), json!([RESOURCES_FINALIZER]));
    unlabelled.app.purge();
    unlabelled.work.wait_for(HELD, "Frozen");
}

#[test]
fn a_cluster_that_is_no_longer_permitted_keeps_its_work_as_it_is() {
    let t = Tenant::new();
    let site = t.site();
    let web = Delivery::wrapped(&t, &site, t.application("web", &site));
    wait_for_no_notice(&web.app);
    let before = web.work.read();
    t.permit(&[]);
    wait_for_notice(&web.app, "is not permitted");
    web.set_revision("v2");
    t.barrier(&t.site());
    assert_eq!(web.work.read(), before);
    t.permit(&[&site]);
    web.wait_until_shipped(REVISION, "v2");
}

#[test]
fn a_move_deletes_the_old_work_only_once_the_new_copy_runs() {
    let t = Tenant::new();
    let (east, west) = (t.site(), t.site());
    let old = Delivery::wrapped(&t, &east, cascading(t.application("web", &east)));
    old.annotate(CLUSTER, west.name.as_str());
    let new = Delivery {
        app: old.app.clone(),
        work: t.work_of(&old.app, &west),
        copy: t.copy_of(&old.app, &west),
    };
    new.work.wait_until_present();
    new.answer("True", "True", &[("syncStatus", "Synced"), ("healthStatus", "Progressing")]);
    wait_for_notice(&new.app, "Moving");
    outwait_settling(&t, &east);
    assert_eq!(old.work.at(HELD), Value::Null);

    new.answer("True", "True", &[("syncStatus", "Synced"), ("healthStatus", "Healthy")]);
    old.work.wait_until_gone();
    wait_for_no_notice(&new.app);
}

#[test]
fn a_new_target_namespace_waits_for_a_release() {
    let t = Tenant::new();
    let site = t.site();
    let _agent = site.any_agent().start();
    let web = Delivery::applied(&t, &site, cascading(t.application("web", &site)));
    let (uid, spec) = (web.copy.uid(), web.work.at("/spec"));
    web.annotate(TARGET_NAMESPACE, site.name.as_str());
    wait_for_notice(&web.app, &format!("towline release -n {} web", t.namespace));
    assert_eq!(web.work.at("/spec"), spec);

    command(&t, "release web --yes").success();
    site.spoke.object(APPLICATION, &site.name, "web").wait_until_present();
    wait_for_no_notice(&web.app);
    web.assert_copy_lives(&uid);
}

#[test]
fn a_restored_application_adopts_its_work() {
    let own = OwnHub::take();
    let (mut hub, t) = (own.hub().start(), own.tenant());
    let site = t.site();
    let _agent = site.any_agent().start();
    let manifest = cascading(t.application("web", &site));
    let web = Delivery::applied(&t, &site, manifest.clone());
    let uid = web.copy.uid();
    hub.kill();
    web.app.purge();
    t.hub.create(manifest);
    web.set_revision("restored");
    hub.restart();
    web.copy.wait_for(REVISION, "restored");
    web.assert_copy_lives(&uid);
    assert_eq!(works_on(&site), [web.work.name()]);
}

#[test]
fn of_two_works_on_one_cluster_one_remains() {
    let own = OwnHub::take();
    let (mut hub, t) = (own.hub().start(), own.tenant());
    let site = t.site();
    let _agent = site.any_agent().start();
    let web = Delivery::applied(&t, &site, cascading(t.application("web", &site)));
    let uid = web.copy.uid();
    hub.kill();
    let twin = clone_work(&t, &web.work.read(), &site, &unique("web"));
    twin.wait_for_condition("Applied", "True");
    web.set_revision("v2");
    hub.restart();
    twin.wait_until_gone();
    web.copy.wait_for(REVISION, "v2");
    web.assert_copy_lives(&uid);
    assert_eq!(works_on(&site), [web.work.name()]);
}

#[test]
fn a_second_work_on_another_cluster_is_held() {
    let t = Tenant::new();
    let (east, west) = (t.site(), t.site());
    let web = Delivery::wrapped(&t, &east, t.application("web", &east));
    web.answer("True", "True", &[("syncStatus", "Synced"), ("healthStatus", "Healthy")]);
    let leftover = clone_work(&t, &web.work.read(), &west, web.work.name());
    leftover.wait_for(HELD, "SecondWork");
    wait_for_notice(&web.app, "is held");

    command(&t, "deletions approve web --yes").success();
    leftover.wait_until_gone();
    assert_eq!(web.work.at(DELETED_AT), Value::Null);
}

#[test]
fn a_move_takes_the_copy_from_one_cluster_to_the_other() {
    let t = Tenant::new();
    let (east, west) = (t.site(), t.site_on(second_spoke()));
    let _agents = [&east, &west].map(|site| site.any_agent().start());
    let old = Delivery::applied(&t, &east, cascading(t.application("web", &east)));
    old.annotate(CLUSTER, west.name.as_str());
    let copy = t.copy_of(&old.app, &west);
    copy.wait_until_present();
    wait_for_notice(&old.app, "Moving");
    assert_eq!(old.copy.at(DELETED_AT), Value::Null);

    copy.patch(json!({"status": {"sync": {"status": "Synced"}, "health": {"status": "Healthy"}}}));
    old.finish_cascade();
    old.work.wait_until_gone();
    assert_eq!(copy.at(DELETED_AT), Value::Null);
}

#[test]
fn a_hub_restored_without_its_works_takes_the_copy_over() {
    let own = OwnHub::take();
    let (mut hub, t) = (own.hub().start(), own.tenant());
    let site = t.site();
    let grace = "--appliedmanifestwork-eviction-grace-period";
    let mut agent = site.any_agent().flag(grace, "5s").start();
    let manifest = cascading(t.application("web", &site));
    let lost = Delivery::applied(&t, &site, manifest.clone());
    let (uid, old_record) = (lost.copy.uid(), site.applied_work(lost.work.name()));
    hub.kill();
    agent.kill();
    lost.app.purge();
    lost.work.purge();

    hub.restart();
    let restored = Delivery::wrapped(&t, &site, manifest);
    agent.restart();
    restored.work.wait_for_condition("Applied", "True");
    old_record.wait_until_gone();
    restored.assert_copy_lives(&uid);
    restored.app.delete();
    restored.finish_cascade();
}

#[test]
fn a_work_that_upstream_swept_stays_frozen_until_a_thaw_adopts_it() {
    let t = Tenant::new();
    let site = t.unpermitted_site();
    let app = t.hub.create(t.application("web", &site));
    let mut copy = t.application("web", &site);
    copy["metadata"] = json!({"namespace": t.namespace, "name": "web"});
    copy["spec"]["source"]["targetRevision"] = json!("old");
    let id = json!({"group": "argoproj.io", "resource": "applications", "namespace": t.namespace, "name": "web"});
    let swept = json!({
        "apiVersion": "work.open-cluster-management.io/v1",
        "kind": "ManifestWork",
        "metadata": {"labels": {PULL: "true"}, "annotations": {
            "apps.open-cluster-management.io/hub-application-namespace": t.namespace,
            "apps.open-cluster-management.io/hub-application-name": "web",
        }},
        "spec": {
            "workload": {"manifests": [copy]},
            "manifestConfigs": [{"resourceIdentifier": id, "updateStrategy": {"type": "ReadOnly"}}],
        },
    });
    let work = clone_work(&t, &swept, &site, t.work_of(&app, &site).name());
    let before = work.wait_for(POLICY, "Orphan");
    assert_eq!(before["spec"]["workload"], swept["spec"]["workload"]);
    t.permit(&[&site]);
    wait_for_notice(&app, "its work is frozen");
    assert_eq!(work.read(), before);

    command(&t, "thaw web").success();
    assert_eq!(work.at(&format!("{SHIPPED}{REVISION}")), "v1");
    assert_eq!(work.uid(), before["metadata"]["uid"]);
}
