//! The hub's address changes, and the agent has no `--agent-id`.

use super::*;

#[test]
fn deletions_are_carried_out_after_a_change_of_address_and_the_old_records_go() {
    let fleet = Fleet::of(Tenant::new());
    let site = &fleet.site;
    let links = [site.hub.link(), site.hub.link()];
    let agent_via = |link: &Link| {
        let kubeconfig = link.kubeconfig_for(&User::admin(&site.agent_user()));
        let agent =
            fleet.agent().without("--agent-id").flag("--workload-source-config", kubeconfig);
        agent.flag("--appliedmanifestwork-eviction-grace-period", "0s").start()
    };
    let mut agent = agent_via(&links[0]);
    let [kept, deleted] = fleet.deploy(["kept", "deleted"]);
    let plain = ["later", "meanwhile", "lost"].map(|name| {
        let manifests = [deployment_manifest(&site.name, name, IMAGE)];
        let work = site.work(&unique(name), json!({"workload": {"manifests": manifests}}));
        work.wait_for_condition("Applied", "True");
        (work, site.spoke.object(DEPLOYMENT, &site.name, name))
    });
    let [later, meanwhile, lost] = &plain;
    let works = [&kept.work, &deleted.work, &later.0, &meanwhile.0, &lost.0];
    let (old_records, uid) = (works.map(|work| site.applied_work(work.name())), later.1.uid());

    agent.kill();
    meanwhile.0.delete();
    lost.0.purge();
    let _agent = agent_via(&links[1]);

    old_records.iter().for_each(Object::wait_until_gone);
    meanwhile.1.wait_until_gone();
    lost.1.wait_until_gone();
    fleet.assert_running([&kept, &deleted]);
    assert_eq!(later.1.uid(), uid);

    later.0.delete();
    later.1.wait_until_gone();
    deleted.delete_on_purpose();
    fleet.assert_running([&kept]);
}
