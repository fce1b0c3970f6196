//! Mistakes on the hub.

use tempfile::TempDir;

use super::*;

#[test]
fn deleted_works_come_back_and_take_no_workload_along() {
    let fleet = Fleet::of(Tenant::new());
    let _agent = fleet.agent().start();
    let all = fleet.deploy(["a", "b", "c"]);

    delete_and_see_return(all.iter().map(|one| &one.work).zip(POLICIES));

    for workload in &all {
        workload.work.wait_for_condition("Applied", "True");
    }
    fleet.assert_running(&all);
    all[0].delete_on_purpose();
}

#[test]
fn works_wait_for_their_deleted_namespace_which_the_hub_does_not_recreate() {
    let fleet = Fleet::of(Tenant::new());
    let (hub, cluster) = (fleet.tenant.hub, &fleet.site.name);
    let _agent = fleet.agent().start();
    let all = fleet.deploy(["a", "b"]);

    hub.delete_namespace(cluster);

    for Workload { app, .. } in &all {
        app.wait("it names the namespace", |app| {
            let error = condition(app, "PullModelError").unwrap_or(&Value::Null);
            error["message"].to_string().contains(&format!("towline cluster add {cluster}"))
        });
    }
    assert_eq!(hub.object(NAMESPACE, "", cluster).get(), None);
    fleet.assert_running(&all);

    hub.ensure_namespace(cluster);
    for workload in &all {
        workload.work.wait_for_condition("Applied", "True");
        wait_until_ready(&workload.app);
    }
    fleet.assert_running(&all);
}

#[test]
fn a_joined_clusters_namespace_ends_and_status_says_how_to_rejoin() {
    let fleet = Fleet::of(Tenant::new());
    let (hub, cluster, dir) = (fleet.tenant.hub, &fleet.site.name, TempDir::new().unwrap());
    let join = || {
        let kubeconfig = dir.path().join("hub");
        hub.towline(["cluster", "add", cluster])
            .args(fleet.site.joining_flags())
            .flag("--output-kubeconfig", &kubeconfig)
            .run()
            .success();
        fleet.agent().flag("--workload-source-config", kubeconfig).start()
    };
    let mut agent = join();
    let all = fleet.deploy(["a", "b"]);
    let registration = hub.object(MANAGED_CLUSTER, "", cluster);
    registration.wait_for_condition("ManagedClusterConditionAvailable", "True");

    // Kubernetes deletes a namespace's kinds in any order. This is the worst one.
    hub.object(Kind::new("rbac.authorization.k8s.io/v1", "RoleBinding"), cluster, "towline-agent")
        .delete();
    hub.delete_namespace(cluster);

    registration.wait_for_condition("ManagedClusterConditionAvailable", "Unknown");
    eventually("status says how to rejoin", || {
        let status = fleet.command("status").stdout;
        let words = status.split_whitespace().collect::<Vec<_>>().join(" ");
        words.contains(&format!("towline cluster add {cluster}")).then_some(()).ok_or(status)
    });
    assert_eq!(all[0].app.at("/status/health/status"), "Unknown");
    fleet.assert_running(&all);

    agent.kill();
    let _agent = join();
    for workload in &all {
        wait_until_ready(&workload.app);
    }
    fleet.assert_running(&all);
    all[0].delete_on_purpose();
}

#[test]
fn the_brakes_count_survives_a_restart_and_a_change_of_leader() {
    let own = OwnHub::take();
    let replica = || own.hub().with_short_lease().flag("--deletion-limit", "2");
    let mut first = replica().start();
    let fleet = Fleet::of(own.tenant());
    let _agent = fleet.agent().start();
    let [a, b, c] = fleet.deploy(["a", "b", "c"]);

    a.delete_on_purpose();
    first.terminate();
    first.restart();
    b.delete_on_purpose();
    let second = replica().start();
    second.wait_for_log("standing by");
    first.terminate();
    c.app.delete();

    c.work.wait_for(HELD, "Brake");
    fleet.assert_running([&c]);
    fleet.command("deletions approve c").success();
    c.deployment.wait_until_gone();
}

#[test]
fn a_deletion_that_is_called_off_leaves_the_work_safe_to_delete() {
    let own = OwnHub::take();
    let _hub = own.hub().flag("--deletion-settle", "0").start();
    let fleet = Fleet::of(own.tenant());
    let mut agent = fleet.agent().start();
    let [web] = fleet.deploy(["web"]);
    let policy = "/spec/deleteOption/propagationPolicy";

    agent.kill();
    web.app.delete();
    web.work.wait_for(policy, "SelectivelyOrphan");
    web.app.purge();
    fleet.tenant.hub.create(fleet.tenant.syncing_application("web", &fleet.site, &fleet.repo));
    web.work.wait_for(policy, "Orphan");
    web.work.delete();
    agent.restart();

    web.work.wait_until_gone();
    wait_until_ready(&web.app);
    fleet.assert_running([&web]);
}

#[test]
fn removing_a_cluster_deletes_its_workloads_when_that_is_asked() {
    let fleet = Fleet::of(Tenant::new());
    let _agent = fleet.agent().start();
    let all = fleet.deploy(["a", "b"]);

    let remove = ["cluster", "remove", &fleet.site.name, "--delete-workloads", "--yes"];
    let said = fleet.tenant.hub.towline(remove).run().success();

    assert!(said.contains("Its workloads were deleted."), "{said}");
    assert!(all.iter().all(|workload| workload.deployment.get().is_none()));
}

#[test]
fn a_removal_that_is_abandoned_leaves_no_copy_armed() {
    let fleet = Fleet::of(Tenant::new());
    let mut agent = fleet.agent().start();
    let [web] = fleet.deploy(["web"]);
    let remove = || fleet.tenant.hub.towline(["cluster", "remove", &fleet.site.name, "--yes"]);
    agent.kill();
    let said = remove().args(["--delete-workloads", "--timeout=3s"]).run().failure();
    assert!(said.contains(web.work.name()), "{said}");
    agent.restart();
    web.copy.wait_for("/metadata/finalizers", json!([RESOURCES_FINALIZER]));

    remove().arg("--force").run().success();

    let metadata = web.copy.at("/metadata");
    assert_eq!([&metadata["finalizers"], &metadata["ownerReferences"]], [&Value::Null; 2]);
    fleet.assert_running([&web]);
}
