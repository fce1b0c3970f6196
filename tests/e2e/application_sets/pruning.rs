//! Deleting what a set no longer generates, and nothing else.

use super::*;

#[test]
fn pruning_takes_two_live_reads_that_agree() {
    let t = Tenant::new();
    describe_decisions(&t);
    decide(&t, &["a", "b", "c"]);
    let policy = json!({"preserveResourcesOnDeletion": true});
    let set = create_set(&t, json!({"generators": decided(), "syncPolicy": policy}));
    let audit = t.hub.audit();

    decide(&t, &["a"]);
    let waiting = wait_until_told(&set, "ResourcesUpToDate", "About to prune b, c");
    decide(&t, &["a", "b"]);

    assert_eq!(waiting["status"], "False");
    wait_for_names(&t, &["a", "b"]);
    set.wait_for_condition("ResourcesUpToDate", "True");
    let mut requests = audit.requests_by(SHARED_HUB_USER);
    requests.retain(|it| it.namespace == t.namespace);
    let before = requests.iter().take_while(|it| it.verb != "delete");
    assert!(
        before.filter(|it| it.verb == "list" && it.resource == "placementdecisions").count() >= 2
    );
    assert!(writes(&audit, &t).iter().all(|write| write == "delete c"));
}

#[test]
fn an_emptied_generator_is_caught_by_the_brake_and_can_be_undone() {
    let own = OwnHub::take();
    let _hub = own.hub().flag("--deletion-settle", "30s").start();
    let t = own.tenant();
    let site = t.site();
    let all: Vec<_> = (10..22).map(|n| format!("app-{n}")).collect();
    let set = create_set(&t, json!({"generators": list(&all), "template": pulled_to(&site.name)}));
    let works: Vec<_> = all.iter().map(|name| t.work_of(&app(&t, name), &site)).collect();
    let uids: Vec<_> =
        works.iter().map(|it| it.wait_until_present()["metadata"]["uid"].take()).collect();
    let held = "/metadata/labels/towline.dev~1held";

    edit(&set, json!({"generators": []}));

    for work in &works {
        work.wait_for(held, "Brake");
    }
    wait_for_names(&t, &[]);
    edit(&set, json!({"generators": list(&all)}));
    for (work, uid) in works.iter().zip(uids) {
        assert_eq!(work.wait_for(held, Value::Null)["metadata"]["uid"], uid);
    }
}

#[test]
fn one_edit_can_drop_an_application_and_preserve_its_workload() {
    let t = Tenant::new();
    let site = t.site();
    let _agent = site.agent().start();
    let set = create_set(&t, json!({"template": pulled_to(&site.name)}));
    let copy = t.copy_of(&app(&t, "a"), &site);
    copy.wait_until_present();
    assert_eq!(app(&t, "a").at("/metadata/finalizers"), json!([RESOURCES_FINALIZER]));

    edit(&set, json!({"generators": [], "syncPolicy": {"preserveResourcesOnDeletion": true}}));

    // With its finalizer it would stay, as nothing here plays Argo CD.
    copy.wait_until_gone();
}

#[test]
fn what_another_made_is_left_alone_until_it_is_handed_over() {
    let t = Tenant::new();
    let set = create_set(&t, json!({"generators": list(&["old"])}));
    let theirs = |name: &str| {
        let mut theirs = app(&t, "old").read();
        let owners = theirs["metadata"]["ownerReferences"].take();
        theirs["metadata"] =
            json!({"namespace": t.namespace, "name": name, "ownerReferences": owners});
        t.hub.create(theirs)
    };
    let (taken, _unwanted) = (theirs("taken"), theirs("unwanted"));
    t.barrier(&t.site());
    let audit = t.hub.audit();

    edit(&set, json!({"generators": list(&["new", "taken"]), "template": at_revision("v2")}));

    wait_until_told(&set, "ErrorOccurred", "did not generate them from this set: taken");
    outwait_pruning(&t);
    assert_eq!(writes(&audit, &t), ["create new"]);

    taken.patch(json!({"metadata": {"annotations": {MARK: "web"}}}));
    taken.wait_for(REVISION, "v2");
    app(&t, "old").wait("it is pruned", |app| app["metadata"]["deletionTimestamp"].is_string());
    assert_eq!(app(&t, "unwanted").at("/metadata/deletionTimestamp"), Value::Null);
}
