//! The freeze signal for agents that read the hub's API server.

use super::*;
use crate::hub::freeze::StalledSweep;

const REVISION: &str = "/spec/source/targetRevision";
const ROLE: &str = "towline-freeze-signal";

fn signal_on(hub: &Cluster) -> Object {
    hub.object(CONFIG_MAP, "kube-public", "towline-freeze-signal")
}

/// Keeps the hub from writing any work of a site, and so also its order, as a long backlog would.
fn stall_writes(site: &Site) -> Object {
    let rule = json!({
        "apiGroups": ["work.open-cluster-management.io"], "apiVersions": ["*"],
        "resources": ["manifestworks"], "operations": ["CREATE", "UPDATE"],
    });
    let is_anothers = format!("request.namespace != '{}'", site.name);
    let denial = site.hub.deny_unless(&site.name, &rule, &is_anothers);
    eventually("the policy is in force", || {
        let probe = site.hub.try_create(json!({
            "apiVersion": "work.open-cluster-management.io/v1", "kind": "ManifestWork",
            "metadata": {"namespace": site.name, "name": unique("probe")}, "spec": {},
        }));
        probe.inspect(Object::delete).is_err_and(|it| it.to_string().contains("denied"))
    });
    denial
}

#[test]
fn an_agent_stops_before_any_order_is_written_and_the_signal_goes_with_the_last_work() {
    let own = OwnHub::take();
    let (mut hub, t) = (own.hub().start(), own.tenant());
    let joined = Joined::new(t.site(), &[]);
    let (site, agent, signal) = (&joined.site, joined.agent().start(), signal_on(own.cluster));
    let app = t.hub.create(t.application("web", site));
    let (work, copy, by_hand) = (t.work_of(&app, site), t.copy_of(&app, site), joined.deliver());
    work.wait_for_condition("Applied", "True");
    by_hand.wait_until_present();
    let stall = stall_writes(site);
    let outwait_repairs = |agent: &Daemon| {
        by_hand.delete();
        by_hand.wait_until_present();
        agent.wait_until_idle("works");
    };

    own.set_disabled(true);
    agent.wait_for_log("its works wait for the freeze order");
    copy.patch(json!({"spec": {"source": {"targetRevision": "hotfix"}}}));
    outwait_repairs(&agent);
    assert_eq!([copy.at(REVISION), signal.at("/data/models")], ["hotfix", "basic"]);
    assert_eq!(own.cluster.object(WORK, &site.name, "towline-freeze").get(), None);

    own.set_disabled(false);
    copy.wait_for(REVISION, "v1");
    assert_eq!(signal.get(), None);

    // The next hub takes over a signal that stands, and withdraws it once the sweep has ended.
    own.set_disabled(true);
    signal.wait_until_present();
    hub.kill();
    stall.delete();
    hub.restart();
    signal.wait_until_gone();
    assert_eq!(work.at("/spec/manifestConfigs/0/updateStrategy/type"), "ReadOnly");
}

#[test]
fn an_agent_that_may_not_read_the_signal_says_so_once_and_is_stopped_by_its_order() {
    let own = OwnHub::take();
    let (_hub, t) = (own.hub().start(), own.tenant());
    own.cluster.object(CLUSTER_ROLE_BINDING, "", ROLE).delete();
    let joined = Joined::new(t.site(), &[]);
    let audit = own.cluster.audit();
    let (site, agent) = (&joined.site, joined.agent().start());
    let app = t.hub.create(t.application("web", site));
    t.work_of(&app, site).wait_for_condition("Applied", "True");
    let user = joined.user();
    eventually("it has been refused twice", || {
        let requests = audit.requests_by(&user);
        requests.iter().filter(|it| it.resource == "configmaps" && it.code == 403).count() >= 2
    });
    let _stall = StalledSweep::on(site);

    own.set_disabled(true);

    site.hub.object(WORK, &site.name, "towline-freeze").wait_for_condition("Stopped", "True");
    let log = agent.logs();
    assert_eq!(log.lines().filter(|line| line.contains(ROLE)).count(), 1, "{log}");
}
