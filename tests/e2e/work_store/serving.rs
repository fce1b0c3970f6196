//! Replicas, commands and settings.

use std::fs;

use towline_runtime::{Api, Client, ClientOptions};
use towline_schema::{meta::ObjectKey, work::ManifestWork};
use towline_work_store::ThroughHub;

use super::*;

#[test]
fn every_replica_serves_agents_and_any_may_die() {
    let estate = Estate::take();
    let electing = estate.own.hub().with_short_lease();
    let mut leader = electing.clone().start();
    leader.wait_for_log("became the leader");
    let second = estate.store.gateway.beside();
    let standby = second.start(electing);
    let [east, west] = [(); 2].map(|()| estate.tenant.site());
    let mut balancer = Link::to(estate.own.cluster, estate.store.gateway.address());
    let _east =
        east.agent().flag("--workload-source-config", east.credential(balancer.address())).start();
    let _west =
        west.agent().flag("--workload-source-config", west.credential(second.address())).start();
    let [web, db] = [("web", &east), ("db", &west)].map(|(name, site)| estate.deliver(name, site));
    assert!(estate.has_no_served_work());

    leader.kill();
    balancer.lead_to(second.address());
    standby.wait_for_log("became the leader");
    db.assert_follows("v2");
    db.report("Degraded");
    web.assert_follows("v2");
    leader.restart();
    balancer.lead_to(estate.store.gateway.address());
    web.assert_follows("v3");

    // One history, in which each replica has recorded its own time as the leader.
    eventually("the history has both leaders' events", || {
        let line = format!("history db -o json -n {}", estate.tenant.namespace);
        let events = estate.command(&line).run().json()["events"].take();
        let health = events.as_array().unwrap().iter().filter_map(|it| it["health"].as_str());
        let mut health: Vec<_> = health.filter(|it| *it != "Unknown").collect();
        health.dedup();
        if health == ["Healthy", "Degraded"] { Ok(()) } else { Err(events.clone()) }
    });
}

#[test]
fn a_replica_catches_up_on_the_changes_that_it_was_not_told_of() {
    const HANG_UP: &str =
        "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE application_name = 'towline'";
    // As if 20,000 later changes had pushed these out of the log.
    const TRIM: &str = "DELETE FROM work_changes; UPDATE work_head SET version = version + 20001";
    let estate = Estate::take();
    let electing = estate.own.hub().without("--disable-leader-election");
    let leader = electing.clone().start();
    leader.wait_for_log("became the leader");
    let second = estate.store.gateway.beside();
    let standby = second.start(electing);
    let site = estate.tenant.site();
    let _agent =
        site.agent().flag("--workload-source-config", site.credential(second.address())).start();
    let web = estate.deliver("web", &site);

    for (revision, is_trimmed) in [("v2", false), ("v3", true)] {
        standby.while_stopped(|| {
            estate.store.sql(HANG_UP);
            web.set_revision(revision);
            let stored = format!("SELECT count(*) FROM works WHERE object LIKE '%\"{revision}\"%'");
            eventually("the leader has written it", || estate.store.sql(&stored) == "1");
            if is_trimmed {
                estate.store.sql(TRIM);
            }
        });
        web.copy.wait_for(REVISION, revision);
        web.assert_untouched(revision);
    }
}

#[test]
fn commands_reach_the_works_through_the_hub_by_their_users_rights_or_else_directly() {
    let estate = Estate::take();
    let mut hub = estate.own.hub().start();
    let site = estate.tenant.site();
    let _agent = site.agent().start();
    let web = estate.deliver("web", &site);
    let key = format!("{}/{}", site.name, estate.tenant.work_of(&web.app, &site).name());
    let table = estate.command("works list").run().success();
    let row = format!("postgres Application {}/web True True", estate.tenant.namespace);
    assert!(table.split_whitespace().collect::<Vec<_>>().join(" ").contains(&row), "{table}");
    let get = estate.command("works get").arg(&key);
    assert!(get.clone().run().success().contains("targetRevision: v1"));
    let typo = estate.command("works get").arg(format!("{key}x")).run().failure();
    assert!(typo.contains("did you mean web-"), "{typo}");

    let (user, works) = (unique("reader"), "work.open-cluster-management.io");
    let rule = |group, resource, verbs| json!({"apiGroups": [group], "resources": [resource], "verbs": verbs});
    let mut rules = vec![
        rule("argoproj.io", "*", json!(["get", "list"])),
        rule(works, "manifestworks", json!(["get", "list"])),
    ];
    let kubeconfig = estate.own.cluster.kubeconfig_for(&User::unprivileged(&user));
    let as_reader = |line: &str, rules: &[Value], words: &str| {
        estate.own.cluster.grant(&user, json!(rules));
        eventually(&format!("{line} says {words:?}"), || {
            let output = estate.command(line).env("KUBECONFIG", &kubeconfig).run();
            if format!("{output:?}").contains(words) { Ok(()) } else { Err(output) }
        });
    };
    as_reader("works list", &rules, "a binding to the role towline-asker");
    rules.push(rule("coordination.k8s.io", "leases", json!(["create", "watch", "delete"])));
    as_reader("works list", &rules, "postgres");
    as_reader("works recover --yes", &rules, "cannot update manifestworks in all namespaces");
    web.app.patch(json!({"metadata": {"labels": null}}));
    estate
        .tenant
        .work_of(&web.app, &site)
        .wait("it is frozen", |it| it.to_string().contains("ReadOnly"));
    let release = format!("release web --yes -n {}", estate.tenant.namespace);
    as_reader(
        &release,
        &rules,
        &format!("manifestworks in namespace {}; grant that user", site.name),
    );

    hub.kill();
    let refusal = get.clone().run().failure();
    assert!(
        refusal.contains("without --work-store, this command reaches PostgreSQL through the hub"),
        "{refusal}"
    );
    assert_eq!(
        estate.store.name_to(get).flag("--output", "json").run().json()["kind"],
        "ManifestWork"
    );
}

#[test]
fn a_hub_says_what_is_wrong_with_its_settings_and_never_shows_the_password() {
    let estate = Estate::take();
    let (hub, dir) = (estate.own.hub(), tempfile::tempdir().unwrap());
    let (password, file) = (estate.store.postgres.password(), dir.path().join("password"));
    let exposed = estate.store.postgres.url().replacen('@', &format!(":{password}@"), 1);
    for (launch, words) in [
        (hub.clone().flag("--work-store", exposed), "it holds a password"),
        (hub.clone().flag("--work-store", "db:5432"), "write it like postgres://"),
        (hub.clone().flag("--work-store-password-file", &file), "cannot read"),
        (hub.clone().without("--grpc-listen"), "needs --grpc-listen"),
    ] {
        let refusal = launch.run().failure();
        assert!(refusal.contains(words) && !refusal.contains(password), "{refusal}");
    }

    fs::write(&file, "wrong").unwrap();
    let mut running = hub.clone().flag("--work-store-password-file", &file).start();
    running.wait_for_log("password authentication failed");
    fs::write(&file, format!("\u{feff}{password}\r\n")).unwrap();
    let site = estate.tenant.site();
    let _agent = site.agent().start();
    let web = estate.deliver("web", &site);
    assert!(!running.logs().contains(password));

    running.kill();
    let refusal = hub.without("--work-store").run().failure();
    assert!(refusal.contains("some works are in PostgreSQL"), "{refusal}");
    assert!(estate.has_no_served_work());
    web.assert_untouched("v1");
}

#[test]
fn a_command_does_not_take_another_hubs_database_for_its_own() {
    let estate = Estate::take();
    let mut hub = estate.own.hub().start();
    let site = estate.tenant.site();
    let _agent = site.agent().start();
    let web = estate.deliver("web", &site);
    hub.terminate();

    estate.store.sql("UPDATE work_head SET id = id - 1, base = base - 1");
    let remove = estate.command("cluster remove --delete-workloads --yes").arg(&site.name);
    let refusal = estate.store.name_to(remove).run().failure();
    assert!(refusal.contains("is not the one that this hub has used"), "{refusal}");
    hub.restart();
    hub.wait_for_log("is not the one that this hub has used");
    let refusal = estate.command("works recover --yes").run().failure();
    assert!(refusal.contains("has the works of another hub"), "{refusal}");
    assert_eq!(estate.store.sql("SELECT is_rewound, works FROM work_head"), "f|1");
    web.assert_untouched("v1");
}

#[test]
fn works_are_found_and_removed_after_their_managed_cluster_has_gone() {
    let estate = Estate::take();
    let _hub = estate.own.hub().start();
    let site = estate.tenant.site();
    let add = estate.command("cluster add").arg(&site.name);
    add.clone().args(site.joining_flags()).run().success();
    let _agent = site.agent().start();
    let web = estate.deliver("web", &site);
    let note = site.hub.object(WORK, &estate.own.namespace, "towline-work-store");
    note.wait_for("/metadata/labels/towline.dev~1work-store", "postgres");

    site.hub.object(MANAGED_CLUSTER, "", &site.name).delete();
    assert!(add.clone().run().failure().contains("has its works in PostgreSQL"));
    add.args(site.joining_flags()).run().success();
    let cluster = site.hub.object(MANAGED_CLUSTER, "", &site.name);
    assert_eq!(cluster.at("/metadata/labels/towline.dev~1work-store"), "postgres");
    cluster.delete();
    let removed = estate.command("cluster remove --yes -o json").arg(&site.name).run().json();
    assert_eq!(removed["works"], 1);
    assert_eq!(estate.store.sql("SELECT count(*) FROM works"), "0");
    web.assert_untouched("v1");
}

#[test]
fn a_write_through_the_hub_needs_the_right_to_name_an_executor() {
    let estate = Estate::take();
    let _hub = estate.own.hub().start();
    let site = estate.tenant.site();
    let _agent = site.agent().start();
    let web = estate.deliver("web", &site);
    let work = estate.tenant.work_of(&web.app, &site);
    let (user, cluster) = (unique("editor"), estate.own.cluster);
    let options =
        ClientOptions::new("test", Some(cluster.kubeconfig_for(&User::unprivileged(&user))));
    let works = RUNTIME.block_on(async {
        let client = Client::connect(options).await.unwrap();
        ThroughHub::add_to(&client, &estate.own.namespace).insist();
        Api::<ManifestWork>::new(&client)
    });
    let account = json!({"namespace": "kube-system", "name": "admin"});
    let patch = json!({"spec": {"executor": {"subject": {"type": "ServiceAccount", "serviceAccount": account}}}});
    let name_executor = |verbs: &[&str]| {
        let rules = json!([
            {"apiGroups": ["work.open-cluster-management.io"], "resources": ["manifestworks"], "verbs": verbs},
            {"apiGroups": ["coordination.k8s.io"], "resources": ["leases"], "verbs": ["create", "watch", "delete"]},
        ]);
        cluster.grant(&user, rules);
        RUNTIME.block_on(works.merge_patch(&ObjectKey::new(&site.name, work.name()), &patch))
    };

    eventually("it is refused for the executor", || {
        let refusal = name_executor(&["get", "list", "patch"]).unwrap_err().to_string();
        if refusal.contains("cannot execute-as") { Ok(()) } else { Err(refusal) }
    });
    let written =
        eventually("it is allowed", || name_executor(&["get", "list", "patch", "execute-as"]));
    assert!(written.spec.executor.is_some());
}
