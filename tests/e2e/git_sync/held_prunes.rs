//! Automated prunes that would remove most of an Application.

use super::{workloads::Workload, *};

const HELD: &str = "PruneHeldError";
const LIMIT: &str = "towline.dev/prune-limit";

/// Writes Deployments without Pods into the directory `web`, and returns their names.
fn declare_many(shop: &Shop, prefix: &str, count: usize) -> Vec<String> {
    let names: Vec<_> = (0..count).map(|index| format!("{prefix}-{index}")).collect();
    for name in &names {
        let mut manifest = deployment(name, IMAGE);
        manifest["spec"]["replicas"] = 0.into();
        shop.repo.write(&format!("web/{name}.yaml"), manifest);
    }
    names
}

fn commit_away(shop: &Shop, names: &[String]) -> String {
    for name in names {
        shop.repo.remove(&format!("web/{name}.yaml"));
    }
    shop.repo.commit()
}

fn revert(shop: &Shop) -> String {
    shop.repo.git(&["revert", "--no-edit", "HEAD"]);
    shop.repo.git(&["rev-parse", "HEAD"])
}

#[test]
fn a_prune_of_12_of_13_deployments_is_held_and_decided_on_the_hub() {
    let own = OwnHub::take();
    let _hub = own.hub().flag("--allow-local-repositories", "true").start();
    let tenant = own.tenant();
    let mut shop = Shop::of(&tenant);
    let names = declare_many(&shop, "web", 13);
    let commit = shop.repo.commit();
    shop.generate(&tenant, "*");
    let app = tenant.hub.object(APPLICATION, &tenant.namespace, "web");
    wait_until_synced(&app, &commit);
    let copy = tenant.copy_of(&app, &shop.site);
    let workloads: Vec<_> = names.iter().map(|name| shop.workload(name)).collect();
    let run =
        |line: &str| tenant.hub.towline(line.split(' ')).args(["-n", &tenant.namespace]).run();
    let listed = || run("deletions list -o json").json()["deletions"][0].clone();
    let wait_for_hold =
        || eventually("a prune is listed", || Some(listed()).filter(Value::is_object));

    // The new objects are so many that the old ones are soon less than half.
    let added = declare_many(&shop, "added", 12);
    commit_away(&shop, &names[1..]);
    let held = wait_for_hold();
    assert_eq!([&held["prune"]["count"], &held["prune"]["total"]], [12, 13]);
    assert_eq!([&held["application"], &held["reason"]], ["web", "PruneLimit"]);
    shop.workload(&added[11]);
    let shown = run("deletions list").success();
    assert!(shown.contains(&format!("Deployment {}/web-12", shop.namespace())), "{shown}");
    assert!(run("status").success().contains("is held"));
    assert!(run("explain web").success().contains("towline deletions approve -n"));

    shop.agent.restart();
    refresh(&copy, "hard");
    assert_eq!(listed(), held);
    workloads.iter().for_each(Workload::assert_untouched);

    let elsewhere = run("deletions approve --all --cluster elsewhere --yes -o json").json();
    assert_eq!(elsewhere["deletions"], json!([]));
    let approve = format!("deletions approve --all --cluster {} --yes -o json", shop.site.name);
    assert_eq!(run(&approve).json()["deletions"][0]["approved"], true);
    app.wait_for(SYNC, "Synced");
    assert!(workloads[1..].iter().all(|workload| workload.object.get().is_none()));
    workloads[0].assert_untouched();
    assert_eq!(listed(), Value::Null);

    // The approval is still on the Application, and does not cover the next prune.
    let workloads: Vec<_> = added.iter().map(|name| shop.workload(name)).collect();
    commit_away(&shop, &added);
    assert_eq!(wait_for_hold()["approved"], false);
    assert_eq!(app.at("/metadata/annotations/towline.dev~1prune-approved"), held["prune"]["id"]);
    wait_until_synced(&app, &revert(&shop));
    assert_eq!(listed(), Value::Null);
    workloads.iter().for_each(Workload::assert_untouched);
}

#[test]
fn the_limit_is_set_per_application_and_a_bad_one_holds_every_prune() {
    let shop = Shop::open();
    let names = declare_many(&shop, "web", 5);
    let commit = shop.repo.commit();
    let app = shop.app("web", json!({"syncPolicy": {"automated": {"selfHeal": false}}}));
    let set_limit = |limit| app.patch(json!({"metadata": {"annotations": {LIMIT: limit}}}));
    wait_until_synced(&app, &commit);
    let workloads: Vec<_> = names.iter().map(|name| shop.workload(name)).collect();

    set_limit("lots");
    wait_for_notice(&app, "PruneLimitWarning", "\"lots\"");
    commit_away(&shop, &names[..1]);
    wait_for_notice(&app, HELD, "pruning 1 of 5");
    wait_until_synced(&app, &revert(&shop));

    set_limit("2");
    let commit = commit_away(&shop, &names[..3]);
    wait_for_notice(&app, HELD, "pruning 3 of 5");
    workloads.iter().for_each(Workload::assert_untouched);

    set_limit("3");
    let synced = wait_until_synced(&app, &commit);
    assert_eq!(synced["metadata"]["annotations"], json!({LIMIT: "3"}));
    assert_eq!(shop.site.spoke.list(DEPLOYMENT, shop.namespace()).len(), 2);
}

#[test]
fn objects_that_move_to_another_application_are_not_held() {
    let shop = Shop::open();
    let names = declare_many(&shop, "web", 13);
    let commit = shop.declare("other", &[]).commit();
    let apps = [shop.app("web", json!({})), shop.app("other", json!({}))];
    let workloads: Vec<_> = names[1..].iter().map(|name| shop.workload(name)).collect();
    for app in &apps {
        wait_until_synced(app, &commit);
    }

    for name in &names[1..] {
        shop.repo.git(&["mv", &format!("web/{name}.yaml"), "other"]);
    }
    let commit = shop.repo.commit();
    for app in &apps {
        assert_eq!(wait_until_synced(app, &commit)["status"]["conditions"], Value::Null);
    }
    for workload in &workloads {
        workload.assert_passes_to("other");
    }
}
