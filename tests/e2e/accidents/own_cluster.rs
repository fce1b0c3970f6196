//! Applications that are aimed at the hub's own cluster.

use super::*;

#[test]
fn an_application_deploys_on_the_hub_and_its_original_is_never_written_as_a_copy() {
    let own = OwnHub::take();
    let _hub = own.hub().start();
    for is_labelled_local in [false, true] {
        let tenant = own.tenant();
        let fleet = Fleet { site: tenant.site_on(own.cluster), tenant, repo: Repo::new() };
        let Fleet { tenant, site, .. } = &fleet;
        let labels = json!({"local-cluster": is_labelled_local.to_string()});
        own.cluster
            .object(MANAGED_CLUSTER, "", &site.name)
            .patch(json!({"metadata": {"labels": labels}}));
        let audit = own.cluster.audit();
        let _agent = fleet.agent().start();

        let [web] = fleet.deploy(["web"]);
        let copy = own.cluster.object(APPLICATION, &tenant.namespace, "web-hub-copy");
        wait_until_ready(&copy);
        delete_and_see_return([(&web.work, PropagationPolicy::Foreground)]);
        web.work.wait_for_condition("Applied", "True");
        fleet.assert_running([&web]);
        web.delete_on_purpose();

        assert_eq!(copy.get(), None);
        let mut writes = audit.writes_by(&site.agent_user());
        writes.retain(|write| {
            matches!(
                (&*write.resource, &*write.name),
                ("applications", "web") | ("appprojects" | "namespaces", _)
            )
        });
        assert!(writes.is_empty(), "{writes:?}");
    }
}
