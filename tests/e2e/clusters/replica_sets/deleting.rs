//! The brake, holds, and the ways to keep a set's objects.

use super::*;

fn holds(e: &Estate) -> Vec<Value> {
    let listed = e.towline("deletions list -o json").json();
    listed["replicaSets"].as_array().into_iter().flatten().map(|it| it["reason"].clone()).collect()
}

#[test]
fn too_many_deletions_or_one_that_nobody_saw_wait_for_a_person() {
    let own = OwnHub::take();
    let mut hub = own.hub().flag("--deletion-limit", "1").start();
    let e = Estate::new(own.tenant());
    let (set, settings) = e.running();
    let before = uids(&settings);

    set.delete();
    set.wait_until_gone();
    assert_eq!(holds(&e), ["Brake", "Brake"]);
    let listed = e.towline("deletions list").success();
    assert!(listed.contains(&format!("ConfigMap {}/settings", e.target)), "{listed}");
    let (set, _) = e.running();
    assert_eq!((holds(&e).len(), uids(&settings)), (0, before.clone()));

    hub.kill();
    set.purge();
    set.wait_until_gone();
    hub.restart();
    eventually("both are held", || holds(&e) == ["FoundGone", "FoundGone"]);
    e.settle();
    assert_eq!(uids(&settings), before);

    let [first, second] = e.sites.each_ref().map(|site| &site.name);
    let works = [e.work(0), e.work(1)];
    e.towline(&format!("deletions approve mwrs/base --cluster {first}")).success();
    e.towline(&format!("release base --cluster {second}")).success();
    works.iter().for_each(Object::wait_until_gone);
    e.settle();
    assert_eq!((settings[0].get(), settings[1].uid()), (None, before[1].clone()));
}

#[test]
fn a_set_that_is_deleted_without_cascade_or_loses_its_placement_leaves_its_objects() {
    let e = Estate::new(Tenant::new());
    let (set, settings) = e.running();
    let (before, works) = (uids(&settings), [e.work(0), e.work(1)]);

    e.placement.delete();
    assert_eq!(
        set.wait_for_condition("PlacementVerified", "False")["reason"],
        "PlacementDecisionNotFound"
    );
    let cause = "there is no Placement all";
    set.wait(cause, |it| condition(it, "Refused").is_some_and(|it| says(it, cause)));
    assert!(e.towline("status base").success().contains(cause));
    assert!(works.iter().all(|work| work.at("/spec/deleteOption/propagationPolicy") == "Orphan"));

    set.delete_with(PropagationPolicy::Orphan);
    set.wait_until_gone();
    works.iter().for_each(Object::wait_until_gone);
    e.settle();
    assert_eq!(uids(&settings), before);
    assert!(e.t.hub.list(SECRET, &e.t.namespace).is_empty());
}

#[test]
fn removing_a_cluster_deletes_a_sets_objects_only_if_that_is_asked() {
    let e = Estate::new(Tenant::new());
    let (set, settings) = e.running();
    let remove =
        |site: &Site| e.t.hub.towline(["cluster", "remove", &site.name, "--yes", "--force"]);

    let said = remove(&e.sites[0]).arg("--delete-workloads").run().success();
    assert!(said.contains("Its workloads were deleted.") && settings[0].get().is_none(), "{said}");

    remove(&e.sites[1]).run().success();
    set.wait("its placement chooses no cluster", |it| {
        condition(it, "PlacementVerified")
            .is_some_and(|it| it["status"] == "False" && it["reason"] == "PlacementDecisionEmpty")
    });
    e.sites[1].spoke.collector_barrier();
    assert!(settings[1].get().is_some() && e.works(&e.sites[1]).is_empty());
}
