//! The freeze order, which stops an agent before the sweep has reached its works.

use tempfile::TempDir;

use super::*;

/// Keeps the hub from freezing any work of a site, as a long backlog would.
pub(crate) struct StalledSweep {
    binding: Object,
    probe: Object,
}

impl StalledSweep {
    pub(crate) fn on(site: &Site) -> Self {
        let name = &site.name;
        let rule = json!({"apiGroups": ["work.open-cluster-management.io"], "apiVersions": ["*"], "resources": ["manifestworks"], "operations": ["UPDATE"]});
        let expression = format!(
            "request.namespace != '{name}' || object.metadata.name == 'towline-freeze' \
             || object.spec == oldObject.spec || !has(object.spec.manifestConfigs) \
             || object.spec.manifestConfigs[0].updateStrategy.type != 'ReadOnly'"
        );
        let binding = site.hub.deny_unless(name, &rule, &expression);
        let stall = Self { binding, probe: by_hand(site, "probe").0 };
        eventually("the policy is in force", || !stall.lets_a_freeze_pass());
        stall
    }

    fn lets_a_freeze_pass(&self) -> bool {
        let id = json!({"resource": "configmaps", "name": unique("absent")});
        let config = json!({"resourceIdentifier": id, "updateStrategy": {"type": "ReadOnly"}});
        self.probe.try_patch(json!({"spec": {"manifestConfigs": [config]}})).is_ok()
    }

    pub(crate) fn end(self) {
        self.binding.delete();
        eventually("the policy is lifted", || self.lets_a_freeze_pass());
    }
}

/// A work that no Application made, and its ConfigMap.
fn by_hand(site: &Site, name: &str) -> (Object, Object) {
    let metadata = json!({"namespace": site.name, "name": name});
    let manifest =
        json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {"a": "1"}});
    let work = site.work(&unique(name), json!({"workload": {"manifests": [manifest]}}));
    (work, site.spoke.object(CONFIG_MAP, &site.name, name))
}

fn order_of(site: &Site) -> Object {
    site.hub.object(WORK, &site.name, "towline-freeze")
}

fn edit_copy(delivery: &Delivery, revision: &str) {
    delivery.copy.patch(json!({"spec": {"source": {"targetRevision": revision}}}));
}

/// Has the agent repair a work that was written by hand, and finish whatever else it was doing.
#[track_caller]
fn outwait_repairs(agent: &Daemon, settings: &Object) {
    settings.patch(json!({"data": {"a": "drift"}}));
    settings.wait_for("/data/a", "1");
    agent.wait_until_idle("works");
}

#[test]
fn an_agent_stops_before_the_sweep_and_stays_stopped_until_a_thaw() {
    let own = OwnHub::take();
    let (mut hub, t) = (own.hub().start(), own.tenant());
    let (site, dir, mut link) = (t.site(), TempDir::new().unwrap(), own.cluster.link());
    let kubeconfig = link.kubeconfig_for(&User::admin(&site.agent_user()));
    let agent = site.agent().flag("--workload-source-config", kubeconfig);
    let mut agent = agent.flag("--state-dir", dir.path()).start();
    let [web, api] =
        ["web", "api"].map(|name| Delivery::applied(&t, &site, t.application(name, &site)));
    let (_, settings) = by_hand(&site, "settings");
    let (stall, order) = (StalledSweep::on(&site), order_of(&site));
    let run = |line: &str| own.cluster.towline(line.split(' ')).run();
    settings.wait_until_present();

    run("pull-model disable --only agent --wait").success();
    assert_eq!(order.get(), None);
    run("pull-model disable").success();
    order.wait_for_condition("Stopped", "True");
    let shown = &run("pull-model status -o json").json()["clusters"][0];
    assert_eq!(["works", "stopped", "frozen"].map(|it| &shown[it]), [2, 2, 0]);
    edit_copy(&web, "hotfix");
    outwait_repairs(&agent, &settings);
    assert_eq!(web.copy.at(REVISION), "hotfix");

    // Neither a switch in doubt nor a restart without the hub takes the order back.
    own.set_switch("pullModel: {basic: {disabled: maybe}}");
    wait_for_notice(&t.hub.create(t.application("new", &site)), "in doubt");
    link.cut();
    agent.restart();
    outwait_repairs(&agent, &settings);
    assert_eq!(web.copy.at(REVISION), "hotfix");
    link.restore();

    // Nor does the switch going on. A thaw does, for its own work, and needs no hub for that.
    hub.kill();
    edit_copy(&api, "hotfix");
    run("pull-model enable").success();
    assert_eq!(command(&t, "thaw api -o json").json()["thawed"][0]["application"], "api");
    api.copy.wait_for(REVISION, "v1");
    hub.restart();
    site.spoke.object(APPLICATION, &t.namespace, "new").wait_until_present();
    outwait_repairs(&agent, &settings);
    assert_eq!(web.copy.at(REVISION), "hotfix");

    // Off again stops what was thawed in between.
    let first = order.at("/spec");
    run("pull-model disable").success();
    order.wait("the agent obeys a new order", |order| {
        let answered = condition(order, "Stopped").map(|it| &it["observedGeneration"]);
        order["spec"] != first && answered == Some(&order["metadata"]["generation"])
    });
    edit_copy(&api, "hotfix");
    outwait_repairs(&agent, &settings);
    assert_eq!(api.copy.at(REVISION), "hotfix");

    hub.kill();
    run("pull-model enable").success();
    stall.end();
    hub.restart();
    order.wait_until_gone();
    outwait_repairs(&agent, &settings);
    for delivery in [&web, &api] {
        assert_eq!(
            [delivery.work.at(STRATEGY), delivery.copy.at(REVISION)],
            ["ReadOnly", "hotfix"]
        );
    }
    command(&t, "thaw --all").success();
    web.copy.wait_for(REVISION, "v1");
}

#[test]
fn an_agent_that_was_away_obeys_the_order_before_any_edit_or_deletion_that_it_missed() {
    let own = OwnHub::take();
    let (_hub, t) = (own.hub().start(), own.tenant());
    let (site, mut link) = (t.site(), own.cluster.link());
    let kubeconfig = link.kubeconfig_for(&User::admin(&site.agent_user()));
    let agent = site.agent().flag("--workload-source-config", kubeconfig).start();
    let [edited, deleted, armed] = ["edited", "deleted", "armed"]
        .map(|name| Delivery::applied(&t, &site, cascading(t.application(name, &site))));
    let uids = [&deleted, &armed].map(|delivery| delivery.copy.uid());
    let (_, settings) = by_hand(&site, "settings");
    let _stall = StalledSweep::on(&site);
    // A hub that arms a work deletes it as soon as it is answered, so a command's mark arms these.
    for delivery in [&deleted, &armed] {
        let annotations = json!({"towline.dev/armed-until": "2100-01-01T00:00:00Z"});
        delivery.work.patch(
            json!({"metadata": {"annotations": annotations}, "spec": {"deleteOption": null}}),
        );
        delivery.copy.wait_for("/metadata/ownerReferences/0/kind", "AppliedManifestWork");
    }
    settings.wait_until_present();

    link.cut();
    edited.set_revision("v2");
    edited.wait_until_shipped(REVISION, "v2");
    deleted.work.delete();
    // These fill the first page of the agent's list, so that the order comes on the second.
    for number in 0..100 {
        let (name, labels) = (format!("filler-{number}"), json!({"towline.dev/errand": "none"}));
        let mut filler = armed.work.read();
        filler["metadata"] = json!({"namespace": site.name, "name": name, "labels": labels});
        t.hub.create(filler);
    }
    own.set_disabled(true);
    let order = order_of(&site);
    order.wait_until_present();
    edit_copy(&edited, "drift");
    edited.copy.wait_for(REVISION, "v1");

    link.restore();
    order.wait_for_condition("Stopped", "True");
    deleted.work.wait_until_gone();
    armed.copy.wait("the garbage collector has no claim", |copy| {
        copy["metadata"]["ownerReferences"][0].is_null()
    });
    outwait_repairs(&agent, &settings);
    site.applied_work(armed.work.name()).purge();
    for (delivery, uid) in [&deleted, &armed].into_iter().zip(&uids) {
        delivery.assert_copy_lives(uid);
    }
    assert_eq!(edited.copy.at(REVISION), "v1");
    let work = edited.work.read();
    let answered = &condition(&work, "Applied").unwrap()["observedGeneration"];
    assert_ne!(*answered, work["metadata"]["generation"], "v2 was never applied");
}
