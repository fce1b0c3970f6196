//! Objects that pass from one Application to another, and keep their UIDs.

use super::{workloads::PULL, *};

const DELAYED: &str = "RemovalDelayedWarning";

#[test]
fn renaming_a_directory_under_a_git_generator_keeps_its_deployment() {
    let own = OwnHub::take();
    let _hub = own.hub().flag("--allow-local-repositories", "true").start();
    let tenant = own.tenant();
    let shop = Shop::of(&tenant);
    let commit = shop.declare("old", &["web", "dropped"]).commit();
    shop.generate(&tenant, "*");
    let app = |name| tenant.hub.object(APPLICATION, &tenant.namespace, name);
    wait_until_synced(&app("old"), &commit);
    let (web, dropped) = (shop.workload("web"), shop.workload("dropped"));

    shop.repo.git(&["mv", "old", "new"]);
    let commit = shop.repo.remove("new/dropped.yaml").commit();
    wait_until_synced(&app("new"), &commit);
    shop.site.spoke.object(APPLICATION, &tenant.namespace, "old").wait_until_gone();
    web.assert_passes_to("new");
    assert_eq!(dropped.object.get(), None);
}

#[test]
fn an_application_that_arrives_after_a_deletion_has_begun_gets_the_objects() {
    let shop = Shop::open();
    let commit = shop.declare("old", &["web"]).commit();
    let old = shop.cascading_app("old", json!({}));
    wait_until_synced(&old, &commit);
    let web = shop.workload("web");

    old.delete();
    wait_for_notice(&old, DELAYED, "for new Applications");
    let new = shop.app("new", json!({"source": {"path": "old"}}));
    old.wait_until_gone();
    assert_eq!(wait_until_synced(&new, &commit)["status"]["conditions"], Value::Null);
    web.assert_passes_to("new");
}

#[test]
fn one_commit_swaps_objects_between_two_applications() {
    let shop = Shop::with(|agent| agent.flag("--git-poll-interval", "1h"));
    shop.declare("left", &["a"]);
    let commit = shop.declare("right", &["b"]).commit();
    // By another address the repository is polled apart, so only `left` hears of the commit.
    let same_repository = json!({"source": {"repoURL": format!("{}/.git", shop.repo.url())}});
    let (left, right) = (shop.app("left", json!({})), shop.app("right", same_repository));
    wait_until_synced(&left, &commit);
    wait_until_synced(&right, &commit);
    let (a, b) = (shop.workload("a"), shop.workload("b"));

    shop.repo.git(&["mv", "left/a.yaml", "right"]);
    shop.repo.git(&["mv", "right/b.yaml", "left"]);
    let commit = shop.repo.commit();
    refresh(&left, "normal");
    wait_until_synced(&left, &commit);
    wait_until_synced(&right, &commit);
    a.assert_passes_to("right");
    b.assert_passes_to("left");
}

#[test]
fn a_prune_waits_for_an_application_that_has_yet_to_render() {
    let shop = Shop::open();
    let commit = shop.declare("old", &["web"]).commit();
    let old = shop.app("old", json!({}));
    wait_until_synced(&old, &commit);
    let web = shop.workload("web");

    let new = shop.app("new", json!({"source": {"targetRevision": "later"}}));
    wait_for_notice(&new, "ComparisonError", "later");
    let commit = shop.declare("new", &["web"]).remove("old/web.yaml").commit();
    wait_for_notice(&old, DELAYED, &format!("{}/new to render", shop.namespace()));

    shop.repo.git(&["branch", "later"]);
    wait_until_synced(&new, &commit);
    assert_eq!(wait_until_synced(&old, &commit)["status"]["conditions"], Value::Null);
    web.assert_passes_to("new");
}

#[test]
fn a_broken_application_delays_a_deletion_only_for_a_time() {
    let shop = Shop::open();
    let commit = shop.declare("old", &["web"]).commit();
    let old = shop.cascading_app("old", json!({}));
    wait_until_synced(&old, &commit);
    let web = shop.workload("web");

    wait_for_notice(&shop.app("broken", json!({})), "ComparisonError", "does not exist");
    old.delete();
    wait_for_notice(&old, DELAYED, "/broken to render");
    web.assert_untouched();
    old.wait_until_gone();
    assert_eq!(web.object.get(), None);
}

#[test]
fn nothing_is_handed_to_an_application_whose_project_forbids_it() {
    let shop = Shop::open();
    let commit = shop.declare("old", &["web"]).commit();
    let old = shop.cascading_app("old", json!({}));
    wait_until_synced(&old, &commit);
    let (web, settings) = (shop.workload("web"), shop.config("old").uid());

    let mut project = shop.object(APP_PROJECT, "default").read();
    project["metadata"] = json!({"name": "strict"});
    project["spec"]["namespaceResourceBlacklist"] = json!([{"group": "apps", "kind": "*"}]);
    shop.put(project);
    let new = shop.app("new", json!({"project": "strict", "source": {"path": "old"}}));
    wait_for_notice(&new, "ComparisonError", "namespaceResourceBlacklist");
    old.delete();
    old.wait_until_gone();
    assert_eq!((web.object.get(), shop.config("old").uid()), (None, settings));
}

#[test]
fn the_objects_of_an_application_that_is_gone_are_adopted() {
    let shop = Shop::open();
    let commit = shop.declare("old", &["web"]).commit();
    let old = shop.app("old", json!({}));
    wait_until_synced(&old, &commit);
    let web = shop.workload("web");

    let new = shop.app("new", json!({"source": {"path": "old"}}));
    wait_for_notice(&new, "SyncError", "belongs to the Application");
    old.delete();
    wait_until_synced(&new, &commit);
    web.assert_passes_to("new");
}

#[test]
fn a_hubs_original_is_left_alone_and_its_objects_are_adopted() {
    let shop = Shop::open();
    let commit = shop.declare("original", &["web"]).commit();
    let original = shop.cascading_app("original", json!({}));
    wait_until_synced(&original, &commit);
    let web = shop.workload("web");
    let copy = shop.app("copy", json!({"source": {"path": "original"}}));
    wait_for_notice(&copy, "SyncError", "belongs to the Application");

    original.patch(json!({"metadata": {"labels": {PULL: "true"}}}));
    wait_until_synced(&copy, &commit);
    web.assert_passes_to("copy");

    original.delete();
    let deleted = original.read();
    wait_until_synced(&copy, &shop.declare("original", &["api"]).commit());
    assert_eq!(original.read(), deleted);
    web.assert_untouched();
}
