//! A database that is down, full, empty or restored deletes nothing, and the hub says so.

use super::*;

const FAILING: &str = "towline_work_store_failing 1";
const FILL: &str = "
    CREATE FUNCTION no_room() RETURNS trigger LANGUAGE plpgsql AS
        $$ BEGIN RAISE disk_full USING MESSAGE = 'No space left on device'; END $$;
    CREATE TRIGGER no_room BEFORE INSERT ON work_changes EXECUTE FUNCTION no_room()";

/// Waits for the complaint in the log, in an event and in a metric.
#[track_caller]
fn wait_for_complaint(estate: &Estate, hub: &Daemon, words: &str) {
    hub.wait_for_log(words);
    eventually(&format!("an event says {words:?}"), || {
        let events = estate.own.cluster.list(EVENT, &estate.own.namespace);
        events
            .iter()
            .any(|it| it["reason"] == "WorkStoreFails" && it["message"].to_string().contains(words))
    });
    eventually(FAILING, || hub.get("/metrics").contains(FAILING));
}

#[track_caller]
fn wait_for_notice(app: &Object, words: &str) {
    app.wait(&format!("a condition says {words:?}"), |app| {
        app["status"]["conditions"].to_string().contains(words)
    });
}

/// Recovers, and thaws what that has frozen.
fn recover(estate: &Estate, frozen: usize) {
    let done = estate.command("works recover --yes -o json").run().json();
    assert_eq!(done["frozen"], frozen);
    eventually("the thaw", || estate.command("thaw --all -A --yes").run().status.success());
}

#[test]
fn while_it_is_down_other_clusters_go_on_and_its_own_keep_what_they_have() {
    let estate = Estate::take();
    let mut hub = estate.own.hub().flag("--deletion-settle", "100ms").start();
    let (site, mut plain) = (estate.tenant.site(), estate.tenant.site());
    plain.leave_grpc();
    let _agents = [&site, &plain].map(Estate::hasty_agent);
    let [web, doomed] = ["web", "doomed"].map(|name| estate.deliver(name, &site));
    let other = estate.deliver("other", &plain);

    RUNTIME.block_on(estate.store.postgres.stop());
    wait_for_complaint(&estate, &hub, "fails: ");
    web.set_revision("v2");
    doomed.app.delete();
    wait_for_notice(&web.app, "the work store at");
    eventually("the dashboard warns", || hub.get("/").contains("out of date: the work store at"));
    assert!(estate.command("status -A").run().failure().contains("the work store at"));
    other.assert_follows("v2");
    // Its agent goes on repairing.
    web.copy.patch(json!({"spec": {"source": {"targetRevision": "drift"}}}));
    web.copy.wait_for(REVISION, "v1");
    hub.restart();
    other.assert_follows("v3");
    other.report("Degraded");
    doomed.app.wait_for("/status/health/status", "Unknown");
    estate.own.set_disabled(true);
    eventually("the other cluster is frozen", || {
        json!(site.hub.list_served(WORK, &plain.name)).to_string().contains("ReadOnly")
    });
    estate.own.set_disabled(false);
    assert_eq!(hub.get("/readyz").trim(), "ok");
    for delivered in [&web, &doomed] {
        delivered.assert_untouched("v1");
    }

    RUNTIME.block_on(estate.store.postgres.restart()).unwrap();
    web.copy.wait_for(REVISION, "v2");
    web.assert_untouched("v2");
    doomed
        .copy
        .wait("it is being deleted", |copy| copy["metadata"]["deletionTimestamp"].is_string());
    eventually("the alert ends", || !hub.get("/metrics").contains(FAILING));
}

#[test]
fn while_it_is_full_nothing_is_claimed_for_long() {
    let estate = Estate::take();
    let electing =
        estate.own.hub().flag("--heartbeats", "ocm").without("--disable-leader-election");
    let hub = electing.clone().start();
    hub.wait_for_log("became the leader");
    let second = estate.store.gateway.beside();
    let _standby = second.start(electing);
    let site = estate.tenant.site();
    site.hub
        .object(MANAGED_CLUSTER, "", &site.name)
        .patch(json!({"spec": {"leaseDurationSeconds": 1}}));
    let _agent =
        site.agent().flag("--workload-source-config", site.credential(second.address())).start();
    let [web, doomed, broken] = ["web", "doomed", "broken"].map(|name| estate.deliver(name, &site));

    estate.store.sql(FILL);
    // Only the standby has a write to make, and so only it finds out.
    broken.copy.patch(json!({"status": {"health": {"status": "Degraded"}}}));
    broken.app.wait_for("/status/health/status", "Unknown");
    let status = estate.command("status broken -n").arg(&estate.tenant.namespace).run().stdout;
    assert!(status.contains("Its status cannot arrive") && !status.contains("Healthy"), "{status}");
    web.set_revision("v2");
    doomed.app.delete();
    wait_for_complaint(&estate, &hub, "No space left on device");
    wait_for_notice(&web.app, "No space left on device");
    for delivered in [&web, &doomed] {
        delivered.assert_untouched("v1");
    }
    assert!(estate.command("works recover --yes").run().failure().contains("nothing to recover"));

    estate.store.sql("DROP TRIGGER no_room ON work_changes");
    web.assert_follows("v3");
    broken.app.wait_for("/status/health/status", "Degraded");
    hub.wait_for_log("the work store works again");
}

#[test]
fn the_switch_stops_an_agent_while_the_database_has_no_room_for_its_order() {
    let estate = Estate::take();
    let _hub = estate.own.hub().start();
    let site = estate.tenant.site();
    let agent = site.agent().start();
    let web = estate.deliver("web", &site);

    estate.store.sql(FILL);
    estate.own.set_disabled(true);
    agent.wait_for_log("its works wait for the freeze order");
    web.copy.patch(json!({"spec": {"source": {"targetRevision": "hotfix"}}}));
    web.assert_untouched("hotfix");

    estate.store.sql("DROP TRIGGER no_room ON work_changes");
    estate.command("pull-model disable --wait").run().success();
    site.barrier();
    web.assert_untouched("hotfix");
    estate.command("pull-model enable --thaw").run().success();
    web.copy.wait_for(REVISION, "v1");
}

#[test]
fn an_emptied_database_is_left_alone_until_it_is_recovered() {
    let estate = Estate::take();
    let mut hub = estate.own.hub().start();
    let site = estate.tenant.site();
    let mut agent = Estate::hasty_agent(&site);
    let web = estate.deliver("web", &site);
    let record = site.applied_work(estate.tenant.work_of(&web.app, &site).name());
    let before = record.read();

    // The agent resyncs before the hub has counted the rows.
    estate.store.sql("DELETE FROM works");
    agent.restart();
    wait_for_complaint(&estate, &hub, "has 0 works where 1 were written");
    assert_eq!(record.get(), Some(before));
    web.assert_untouched("v1");
    recover(&estate, 0);
    web.assert_follows("v2");

    // Only the hub's note tells a new process that there was more.
    hub.terminate();
    estate.store.sql("DROP SCHEMA public CASCADE; CREATE SCHEMA public");
    hub.restart();
    wait_for_complaint(&estate, &hub, "is empty, or is not the one that this hub has used");
    web.set_revision("v3");
    web.assert_untouched("v2");
    recover(&estate, 0);
    web.copy.wait_for(REVISION, "v3");
    web.assert_untouched("v3");
    hub.restart();
    web.assert_follows("v4");
}

#[test]
fn a_restored_database_undoes_no_change_and_repeats_no_deletion() {
    let estate = Estate::take();
    let mut hub = estate.own.hub().flag("--deletion-settle", "100ms").start();
    let (site, postgres) = (estate.tenant.site(), estate.store.postgres);
    let _agent = Estate::hasty_agent(&site);
    let [web, reborn] = ["web", "reborn"].map(|name| estate.deliver(name, &site));

    // The backup has an armed work in the middle of its deletion, and an old revision.
    reborn.app.delete();
    reborn
        .copy
        .wait("it is being deleted", |copy| copy["metadata"]["deletionTimestamp"].is_string());
    let backup = RUNTIME.block_on(postgres.dump()).unwrap();
    reborn.copy.patch(json!({"metadata": {"finalizers": null}}));
    reborn.app.wait_until_gone();
    let reborn = estate.deliver("reborn", &site);
    web.assert_follows("v2");

    for is_running in [true, false] {
        if !is_running {
            hub.terminate();
        }
        RUNTIME.block_on(postgres.restore(&backup)).unwrap();
        if !is_running {
            hub.restart();
        }
        eventually("commands are refused", || {
            let refusal = estate.store.name_to(estate.command("works list")).run().stderr;
            refusal.contains("has been restored to an older state")
        });
        wait_for_complaint(&estate, &hub, "has been restored to an older state");
        let done = estate.command("works recover --yes -o json").run().json();
        assert_eq!(done, json!({"frozen": 1, "dropped": 1}));
        eventually("the agent has taken both up", || {
            let listed = estate.command("works list -o json").run().stdout;
            listed.matches(r#""applied": "True""#).count() == 2
        });
        web.assert_untouched("v2");
        reborn.assert_untouched("v1");
        estate.command("thaw --all -A --yes").run().success();
        web.report("Progressing");
        web.report("Healthy");
    }
    web.assert_follows("v3");
    reborn.assert_follows("v3");
}
