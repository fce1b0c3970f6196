//! `towline cluster remove`.

use super::*;

#[test]
fn removal_revokes_the_credential_and_leaves_the_workloads_running() {
    let t = Tenant::new();
    let joined = Joined::new(t.site(), &[]);
    let Joined { site, .. } = &joined;
    let eager = joined.agent().flag("--appliedmanifestwork-eviction-grace-period", "0");
    let mut agent =
        eager.flag("--eviction-brake", "false").flag("--hub-token-renewal", "1s").start();
    let app = t.hub.create(t.application("web", site));
    let delivered = [t.copy_of(&app, site), joined.deliver()];
    let uids = delivered.each_ref().map(|it| it.wait_until_present()["metadata"]["uid"].clone());
    assert!(joined.remove(&[]).failure().contains("--yes"));
    assert!(joined.cluster().get().is_some());

    let said = joined.remove(&["--yes"]).success();

    assert!(said.contains("keep running"), "{said}");
    assert!(joined.cluster().get().is_none() && t.hub.list(WORK, &site.name).is_empty());
    kubectl(&joined.kubeconfig, "get manifestworks", "").failure();
    agent.wait_for_log("revoked this agent's token");
    agent.kill();
    // One that is not due to renew says so too.
    joined.agent().start().wait_for_log("revoked this agent's token");
    site.spoke.collector_barrier();
    assert_eq!(delivered.each_ref().map(|it| it.at("/metadata/uid")), uids);
    joined.remove(&["--yes"]).success();

    joined.add(&[]).success();
    t.work_of(&app, site).wait_until_present();
    let _agent = joined.agent().start();
    t.work_of(&app, site).wait_for_condition("Applied", "True");
    assert_eq!(delivered[0].at("/metadata/uid"), uids[0]);
}

#[test]
fn workloads_go_when_that_is_asked_and_a_dead_cluster_can_still_be_removed() {
    let (alive, dead) = (Joined::new(Site::new(), &[]), Joined::new(Site::new(), &[]));
    let (_agent, mut dying) = (alive.agent().start(), dead.agent().start());
    let (deleted, stranded) = (alive.deliver(), dead.deliver());
    deleted.wait_until_present();
    stranded.wait_until_present();
    dying.kill();

    alive.remove(&["--yes", "--delete-workloads"]).success();
    assert!(deleted.get().is_none());

    let said = dead.remove(&["--yes", "--delete-workloads", "--timeout=1s"]).failure();
    assert!(said.contains("without --delete-workloads"), "{said}");
    assert_eq!(dead.remove(&["--yes", "-o", "json"]).json()["credentialRevoked"], true);
    assert!(dead.site.hub.list(WORK, &dead.site.name).is_empty());
}

#[test]
fn a_cluster_of_ocms_is_neither_joined_nor_removed_unasked() {
    let t = Tenant::new();
    let site = t.site();
    let joined = json!({
        "type": "ManagedClusterJoined", "status": "True",
        "reason": "Played", "message": "", "lastTransitionTime": "2026-01-01T00:00:00Z",
    });
    t.hub
        .object(MANAGED_CLUSTER, "", &site.name)
        .patch_status(json!({"status": {"conditions": [joined]}}));
    t.barrier(&site);
    let cluster = |action, name: &str| t.hub.towline(["cluster", action, name, "--yes"]);

    assert!(cluster("add", &site.name).run().failure().contains("registered by OCM"));
    assert!(cluster("remove", &site.name).run().failure().contains("--force"));
    assert!(cluster("remove", &t.namespace).run().failure().contains("there is no cluster"));
    assert_eq!(t.hub.list(WORK, &site.name).len(), 1);

    cluster("remove", &site.name).arg("--force").run().success();
    assert!(t.hub.list(WORK, &site.name).is_empty());
}

#[test]
fn no_deletion_is_claimed_that_did_not_happen() {
    let joined = Joined::new(Site::new(), &[]);
    let delete = || joined.remove(&["--yes", "--delete-workloads"]);
    let kept = joined.deliver();
    let work = joined.site.hub.object(WORK, &joined.site.name, kept.name());
    work.patch(json!({"spec": {"deleteOption": {"propagationPolicy": "Orphan"}}}));
    assert!(delete().failure().contains("has not taken up"));
    assert!(joined.cluster().get().is_some() && work.get().is_some());

    let _agent = joined.agent().start();
    kept.wait_until_present();
    let said = delete().success();
    assert!(said.contains("keep running") && said.contains(kept.name()), "{said}");
    joined.site.spoke.collector_barrier();
    assert!(kept.get().is_some());
    assert!(delete().success().contains("nothing was deleted"));
}

#[test]
fn a_removal_that_timed_out_can_be_repeated_for_any_cluster() {
    let t = Tenant::new();
    let site = t.site();
    let work = t.work_of(&t.hub.create(t.application("web", &site)), &site);
    work.wait_until_present();
    let of_the_agent = "cluster.open-cluster-management.io/manifest-work-cleanup";
    work.patch(json!({"metadata": {"finalizers": [of_the_agent]}}));
    let remove = || t.hub.towline(["cluster", "remove", &site.name, "--yes"]);

    let said = remove().args(["--delete-workloads", "--timeout=2s"]).run().failure();
    assert!(said.contains("has not finished"), "{said}");
    remove().arg("--force").run().success();
    assert!(work.get().is_none());
}
