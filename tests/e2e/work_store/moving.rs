//! `towline works move`.

use super::*;

/// Has the API server refuse an `operation` on the works of `second`, until the binding is deleted.
fn obstruct(site: &Site, operation: &str) -> Object {
    let name = unique("obstacle");
    let rule = json!({"apiGroups": ["work.open-cluster-management.io"], "apiVersions": ["*"], "resources": ["manifestworks", "manifestworks/status"], "operations": [operation]});
    let expression =
        format!("request.namespace != '{}' || !request.name.startsWith('second')", site.name);
    let binding = site.hub.deny_unless(&name, &rule, &expression);
    eventually("the policy is in force", || {
        let probe = by_hand(site, &unique("second-probe"));
        let edit = probe.try_patch(json!({"metadata": {"labels": {"a": "b"}}}));
        edit.is_err() || RUNTIME.block_on(served(site, probe.name()).delete()).is_err()
    });
    binding
}

fn served(site: &Site, name: &str) -> towline_sandbox::Object {
    site.hub.server.client().object(WORK, &site.name, name)
}

fn by_hand(site: &Site, name: &str) -> Object {
    let manifest = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"namespace": site.name, "name": name}});
    site.work(name, json!({"workload": {"manifests": [manifest]}}))
}

#[test]
fn a_cluster_moves_either_way_and_nothing_is_recreated() {
    let estate = Estate::take();
    let (dir, site) = (tempfile::tempdir().unwrap(), estate.tenant.site());
    let launch = estate.own.hub().flag("--deletion-limit", "0").flag("--state-dir", dir.path());
    let mut hub = launch.clone().without("--work-store").start();
    let _agent = Estate::hasty_agent(&site);
    let [web, held] = ["web", "held"].map(|name| estate.deliver(name, &site));
    let held_work = estate.tenant.work_of(&held.app, &site);
    held.app.delete();
    held_work.wait_for("/metadata/labels/towline.dev~1held", "Brake");
    by_hand(&site, &unique("manual")).wait_for_condition("Applied", "True");
    let work = estate.tenant.work_of(&web.app, &site);
    site.applied_work(held_work.name()).wait_for("/metadata/labels/towline.dev~1held", "Brake");
    let (uid, audit) = (work.uid(), spoke().audit());
    let history = estate.command("history held -n").arg(&estate.tenant.namespace);
    eventually("the file has the hold", || history.clone().run().stdout.contains("Held"));
    hub.terminate();

    let _hub = launch.start();
    let to = |store: &str| estate.command("works move -o json --to").args([store, &site.name]);
    site.hub.object(WORK, &estate.own.namespace, "towline-work-store").wait_until_present();
    assert_eq!(estate.stores(&site), ["held kube", "manual kube", "web kube"]);
    // Two admins at once.
    let outcomes = std::thread::scope(|scope| {
        [(); 2].map(|()| scope.spawn(|| to("postgres").run().json())).map(|it| it.join().unwrap())
    });
    assert!(outcomes.iter().all(|it| it["clusters"][0]["left"].as_array().unwrap().len() == 1));
    assert_eq!(estate.stores(&site), ["held postgres", "manual kube", "web postgres"]);
    assert_eq!((work.uid(), site.hub.list_served(WORK, &site.name).len()), (uid, 1));
    assert_eq!(to("postgres").run().json()["clusters"][0]["moved"], 0);
    site.barrier();
    assert_eq!(audit.writes_by(&site.agent_user()), []);
    web.assert_follows("v2");
    web.report("Degraded");
    eventually("the file is taken over", || history.clone().run().stdout.contains("Healthy"));

    let add = estate.command("cluster add").arg(&site.name);
    assert!(add.clone().run().failure().contains("--to kube"));
    assert_eq!(estate.store.name_to(to("kube")).run().json()["clusters"][0]["moved"], 2);
    assert_eq!(estate.stores(&site), ["held kube", "manual kube", "web kube"]);
    assert_eq!(estate.store.sql("SELECT count(*) FROM works"), "0");
    web.assert_follows("v3");
    web.report("Healthy");
    held.assert_untouched("v1");
    assert!(estate.command("deletions list -A").run().success().contains("Brake"));
    estate.deliver("later", &site);
    assert_eq!(estate.stores(&site)[1], "later kube");

    add.clone().run().success();
    assert!(to("postgres").run().failure().contains("is not known to use the gRPC port"));
    // Its agent changes over only when the manifests are applied.
    let cluster = site.hub.object(MANAGED_CLUSTER, "", &site.name);
    cluster.patch(json!({"metadata": {"labels": {"towline.dev/work-store": null}}}));
    add.args(site.joining_flags()).run().success();
    assert_eq!(cluster.at("/metadata/labels/towline.dev~1work-store"), "kube");
    assert!(
        estate
            .command("works move nowhere --to kube")
            .run()
            .failure()
            .contains("no cluster nowhere")
    );
}

#[test]
fn a_move_that_is_cut_short_delivers_on_and_can_be_run_again() {
    let estate = Estate::take();
    let _hub = estate.own.hub().flag("--deletion-settle", "100ms").start();
    let site = estate.tenant.site();
    let _agent = Estate::hasty_agent(&site);
    let [first, second, third] = ["first", "second", "third"].map(|it| estate.deliver(it, &site));
    let to = |store: &str| estate.command("works move --to").args([store, &site.name]).run();
    let hidden = served(&site, estate.tenant.work_of(&second.app, &site).name());
    let hubs = |stores: Vec<String>| {
        let mut stores: Vec<_> = stores.into_iter().filter(|it| it != "second kube").collect();
        stores.dedup();
        stores
    };

    // It has made its copy of the second, and cannot give that its status.
    let obstacle = obstruct(&site, "UPDATE");
    assert!(to("kube").failure().contains("run this again to go on"));
    assert_eq!(hubs(estate.stores(&site)), ["first kube", "second postgres", "third postgres"]);
    assert!(RUNTIME.block_on(hidden.get()).unwrap().is_some());
    for delivered in [&first, &second, &third] {
        delivered.assert_follows("v2");
    }
    obstacle.delete();
    eventually("the move ends", || to("kube").status.success());
    assert_eq!(estate.store.sql("SELECT count(*) FROM works"), "0");
    second.assert_follows("v3");

    // Until the hub has seen this label, a move passes over works, and so takes them out of order.
    let home = json!({"metadata": {"labels": {"towline.dev/work-store": "postgres"}}});
    site.hub.object(MANAGED_CLUSTER, "", &site.name).patch(home);
    eventually("the hub has seen the label", || {
        estate.tenant.barrier(&site);
        estate.store.sql("SELECT count(*) FROM works") != "0"
    });

    // It has copied the second, and cannot remove the original.
    let obstacle = obstruct(&site, "DELETE");
    assert!(to("postgres").failure().contains("run this again to go on"));
    assert_eq!(hubs(estate.stores(&site)), ["first postgres", "second postgres", "third kube"]);
    second.assert_follows("v4");
    obstacle.delete();

    // The original must not come back in the place of a work that is deleted.
    second.app.patch(json!({"metadata": {"finalizers": null}}));
    second.app.delete();
    second.copy.wait_until_gone();
    assert_eq!(RUNTIME.block_on(hidden.get()).unwrap(), None);
    site.hub.object(WORK, &site.name, hidden.name()).wait_until_gone();
    to("postgres").success();
    assert_eq!(hubs(estate.stores(&site)), ["first postgres", "third postgres"]);
    third.assert_follows("v3");
    assert_eq!(second.copy.get(), None);
}
