//! Upgrading a running fleet from the last release, whose works own their copies.

use std::env;

use tempfile::TempDir;

use super::*;

const RELEASE: &str = "TOWLINE_TEST_RELEASE";
const GRACE: &str = "--appliedmanifestwork-eviction-grace-period";
const POLICY: &str = "/spec/deleteOption/propagationPolicy";
const OWNERS: &str = "/metadata/ownerReferences";

fn released(launch: Launch) -> Launch {
    launch.program(
        env::var_os(RELEASE).unwrap_or_else(|| panic!("{RELEASE} must name the released binary")),
    )
}

#[test]
#[ignore = "needs the released binary"]
fn a_fleet_with_holds_frozen_works_and_both_files_loses_nothing() {
    let own = OwnHub::take();
    let (dirs, port) = ([(); 2].map(|()| TempDir::new().unwrap()), Port::reserve().unwrap());
    let (fleet, mut link) = (Fleet::of(own.tenant()), own.cluster.link());
    let site = &fleet.site;
    let hub = (own.hub().flag("--state-dir", dirs[0].path()).flag("--deletion-limit", "0"))
        .flag("--listen", port.address().to_string());
    let agent = (fleet.agent().flag("--state-dir", dirs[1].path()).flag(GRACE, "0s"))
        .flag("--workload-source-config", link.kubeconfig_for(&User::admin(&site.agent_user())));
    let history = || {
        let ask = towline(["history", "braked", "-o", "json", "-n", &fleet.tenant.namespace]);
        let answer = ask.flag("--server", format!("http://{}", port.address())).run().stdout;
        serde_json::from_str::<Value>(&answer).unwrap_or_default()["events"].as_array().cloned()
    };

    let (mut old_hub, mut old_agent) =
        (released(hub.clone()).start(), released(agent.clone()).start());
    let all = fleet.deploy(["running", "frozen", "held", "braked", "lost"]);
    let [running, frozen, held, braked, lost] = &all;
    let records = all.each_ref().map(|workload| site.applied_work(workload.work.name()));
    for workload in [frozen, held] {
        workload.freeze();
    }
    for (workload, reason) in [(held, "Frozen"), (braked, "Brake"), (lost, "Brake")] {
        workload.app.delete();
        workload.work.wait_for(HELD, reason);
    }
    old_agent.kill();
    lost.work.purge();
    old_agent.restart();
    records[4].wait("its eviction is held", |record| {
        record["metadata"]["annotations"]["towline.dev/eviction-held"].is_string()
    });
    let events = eventually("the history has the hold", || {
        history().filter(|events| events.iter().any(|event| event["kind"] == "Held"))
    });
    let holds = fleet.command("deletions list -o json").json();
    let delivered = [running, frozen, held, braked];
    let uids = || {
        (
            all.each_ref().map(|one| one.copy.uid()),
            delivered.map(|one| one.work.uid()),
            records.each_ref().map(Object::uid),
        )
    };
    let before = uids();
    assert!(all.iter().all(|workload| workload.copy.at(OWNERS).is_array()));

    // The new agent starts without its hub, from the old agent's file.
    old_agent.terminate();
    link.cut();
    running.copy.patch(json!({"spec": {"source": {"path": "drift"}}}));
    let agent = agent.start();
    agent.wait_for_log("enforcing 4 last known works");
    running.copy.wait_for("/spec/source/path", "running");
    link.restore();
    old_hub.terminate();
    let _hub = hub.start();

    for workload in delivered {
        workload.work.wait_for(POLICY, "Orphan");
        workload.copy.wait_for("/metadata/finalizers", Value::Null);
    }
    for workload in &all {
        workload.copy.wait_for(OWNERS, Value::Null);
    }
    assert_eq!(uids(), before);
    assert_eq!(fleet.command("deletions list -o json").json(), holds);
    assert!(eventually("the history is served", history).starts_with(&events));
    assert_eq!(frozen.work.at("/spec/manifestConfigs/0/updateStrategy/type"), "ReadOnly");

    delete_and_see_return(
        records[..4].iter().map(|record| (record, PropagationPolicy::Foreground)),
    );
    delete_and_see_return([(&running.work, PropagationPolicy::Background)]);
    frozen.copy.delete();
    fleet.command("thaw frozen").success();
    wait_until_ready(&frozen.copy);
    fleet.assert_running(&all);

    fleet.command("deletions approve --all").success();
    records[4]
        .patch(json!({"metadata": {"annotations": {"towline.dev/eviction-approved": "true"}}}));
    for workload in [held, braked, lost] {
        workload.deployment.wait_until_gone();
    }
    fleet.assert_running([running, frozen]);
}

#[test]
#[ignore = "needs the released binary"]
fn the_released_agent_obeys_the_new_hub_and_its_records_survive_a_change_of_address() {
    let own = OwnHub::take();
    let mut old_hub = released(own.hub()).start();
    let (fleet, links) = (Fleet::of(own.tenant()), [own.cluster.link(), own.cluster.link()]);
    let via = |link: &Link| {
        let kubeconfig = link.kubeconfig_for(&User::admin(&fleet.site.agent_user()));
        fleet.agent().without("--agent-id").flag("--workload-source-config", kubeconfig)
    };
    let mut old_agent = released(via(&links[0])).start();
    let [first, second, frozen] = fleet.deploy(["first", "second", "frozen"]);
    let records = [&second, &frozen].map(|workload| fleet.site.applied_work(workload.work.name()));
    frozen.freeze();

    old_hub.terminate();
    let _hub = own.hub().start();
    second.copy.wait_for(OWNERS, Value::Null);
    first.delete_on_purpose();
    old_agent.terminate();
    let _agent = via(&links[1]).start();

    records.iter().for_each(Object::wait_until_gone);
    fleet.assert_running([&second, &frozen]);
    second.delete_on_purpose();
}

#[test]
#[ignore = "needs the released binary"]
fn an_original_that_the_released_agent_took_for_its_copy_is_given_back() {
    let own = OwnHub::take();
    let tenant = own.tenant();
    let fleet = Fleet { site: tenant.site_on(own.cluster), tenant, repo: Repo::new() };
    let Fleet { tenant, site, repo } = &fleet;
    let old = [released(own.hub()).start(), released(fleet.agent()).start()];
    repo.write("web/app.json", deployment_manifest(&site.name, "web", IMAGE)).commit();
    let app = own.cluster.create(tenant.syncing_application("web", site, repo));
    let uid = app.wait("the agent owns it", |app| app.pointer(OWNERS).is_some())["metadata"]["uid"]
        .clone();

    drop(old);
    let _new = [own.hub().start(), fleet.agent().start()];

    wait_until_ready(&own.cluster.object(APPLICATION, &tenant.namespace, "web-hub-copy"));
    wait_until_ready(&app);
    let metadata = app.at("/metadata");
    assert_eq!((&metadata["uid"], &metadata["ownerReferences"]), (&uid, &Value::Null));
    assert_eq!(metadata["finalizers"], json!([RESOURCES_FINALIZER]));
}
