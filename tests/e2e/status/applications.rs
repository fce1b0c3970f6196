//! The status of Applications on the hub.

use super::*;

fn writes_to(audit: &Audit, app: &Object, tenant: &Tenant) -> usize {
    let writes = audit.writes_by(SHARED_HUB_USER).into_iter();
    let done = writes.filter(|write| write.code == 200 && write.resource == "applications");
    done.filter(|write| write.namespace == tenant.namespace && write.name == app.name()).count()
}

#[test]
fn a_standalone_application_shows_what_its_spoke_reports() {
    let tenant = Tenant::new();
    let site = tenant.site();
    let _agent = site.agent().start();
    let web = Delivered::new(&tenant, &site, tenant.application("web", &site));
    web.wait_for("Unknown", "Unknown");
    let theirs = json!({"type": "Audited", "message": "by someone else"});
    web.app.patch(json!({"status": {"conditions": [theirs]}}));

    web.report("OutOfSync", "Degraded", "r1");
    let (began, ended) = ("2026-01-01T10:00:00Z", "2026-01-01T10:00:05Z");
    let operation =
        json!({"phase": "Failed", "startedAt": began, "finishedAt": ended, "operation": {}});
    web.copy.patch(json!({"status": {"operationState": operation}}));
    web.app.wait_for("/status/operationState", operation);
    let status = &web.wait_for("OutOfSync", "Degraded")["status"];
    assert_eq!(status["sync"]["revision"], "r1");
    assert_eq!(status["conditions"], json!([theirs]));
    assert!(tenant.hub.list(REPORT, &tenant.namespace).is_empty());

    web.app.patch(json!({"status": {"health": {"status": "Healthy"}}}));
    web.wait_for("OutOfSync", "Degraded");
}

#[test]
fn status_of_an_older_spec_is_never_synced_for_a_newer_one() {
    let tenant = Tenant::new();
    let site = tenant.site();
    let mut agent = site.agent().start();
    let web = Delivered::new(&tenant, &site, tenant.set_application("shop", "web", &site));
    let report = report_of(&tenant, "shop");
    web.succeed("r1");

    agent.kill();
    web.edit("v2");
    assert_eq!(web.wait_for("Unknown", "Unknown")["status"]["sync"]["revision"], Value::Null);
    report.wait_for("/statuses/summary/synced", "0");

    // The new spec arrives, and Argo CD has yet to look at it.
    agent.restart();
    web.copy.wait_for("/spec/source/targetRevision", "v2");
    tenant.work_of(&web.app, &site).wait_for_condition("Applied", "True");
    status_barrier(&tenant, &tenant.site());
    assert_eq!(web.copy.at("/status/sync/status"), "Synced");
    assert_eq!(web.app.at("/status/sync/status"), "Unknown");
    assert_eq!(report.at("/statuses/summary/healthy"), "0");

    web.succeed("r2");
    report.wait_for("/statuses/summary/synced", "1");
}

#[test]
fn progressing_is_written_once_for_a_real_change_and_nothing_for_others() {
    let tenant = Tenant::new();
    let site = tenant.site();
    // A write that a busy server holds up is told of in the status, so this may take another try.
    eventually("the Application is written twice", || {
        let app = healthy(&tenant, &site, tenant.application(&unique("web"), &site));
        let work = tenant.work_of(&app, &site);
        let audit = tenant.hub.audit();

        // The work changes, and its spec does not.
        app.patch(json!({"metadata": {"labels": {"tier": "gold"}}}));
        work.wait_for("/metadata/generation", 2);
        status_barrier(&tenant, &site);
        answer(&work, &GOOD);
        status_barrier(&tenant, &site);
        let needless = writes_to(&audit, &app, &tenant);

        answer(&work, &[GOOD[0], GOOD[1], ("syncRevision", "r2")]);
        app.wait_for("/status/sync/revision", "r2");
        app.wait_for("/status/health/status", "Healthy");
        status_barrier(&tenant, &site);
        let counts = (needless, writes_to(&audit, &app, &tenant));
        let was_slow = tenant.hub_has_waited_for(&app);
        assert!(was_slow || counts == (0, 2), "{counts:?}");
        !was_slow
    });
}

#[test]
fn only_the_work_on_its_target_speaks_for_an_application() {
    let tenant = Tenant::new();
    let (east, west) = (tenant.site(), tenant.site());
    let moved = healthy(&tenant, &east, tenant.application("moved", &east));
    let dropped = healthy(&tenant, &east, tenant.set_application("shop", "dropped", &east));
    let report = report_of(&tenant, "shop");
    report.wait_for("/statuses/summary/clusters", "1");

    moved.patch(json!({"metadata": {"annotations": {CLUSTER_ANNOTATION: west.name}}}));
    dropped.patch(json!({"metadata": {"labels": {PULL_LABEL: null}}}));
    moved.wait_for("/status/health/status", "Unknown");
    report.wait_for("/statuses/summary/clusters", "0");
    for app in [&moved, &dropped] {
        answer(&tenant.work_of(app, &east), &[("healthStatus", "Degraded")]);
    }
    status_barrier(&tenant, &east);
    assert_eq!(moved.at("/status/health/status"), "Unknown");
    assert_eq!(dropped.at("/status/health/status"), "Healthy");
}

#[test]
fn nothing_is_reflected_while_the_switch_is_off_and_a_restart_writes_nothing() {
    let own = OwnHub::take();
    let mut hub = own.hub().start();
    let tenant = own.tenant();
    let site = tenant.site();
    let app = healthy(&tenant, &site, tenant.set_application("shop", "web", &site));
    let (work, report) = (tenant.work_of(&app, &site), report_of(&tenant, "shop"));
    report.wait_for("/statuses/summary/healthy", "1");

    // Other controllers may have had first writes still to make.
    eventually("a restart writes nothing", || {
        hub.kill();
        let audit = own.cluster.audit();
        hub.restart();
        status_barrier(&tenant, &site);
        let writes = audit.writes_by(hub.user());
        let delivered = [app.name(), work.name()];
        assert!(writes.iter().all(|write| !delivered.contains(&&*write.name)), "{writes:?}");
        if writes.is_empty() { Ok(()) } else { Err(writes) }
    });

    own.set_disabled(true);
    work.wait_for("/spec/manifestConfigs/0/updateStrategy/type", "ReadOnly");
    answer(&work, &[("healthStatus", "Degraded")]);
    // The hub says why a new Application is not delivered, so it has seen the feedback too.
    let late = tenant.hub.create(tenant.application("late", &site));
    late.wait_for("/status/conditions/0/type", "PullModelWarning");
    assert_eq!(app.at("/status/health/status"), "Healthy");
    assert_eq!(report.at("/statuses/summary/healthy"), "1");

    own.set_disabled(false);
    app.wait_for("/status/health/status", "Degraded");
    report.wait_for("/statuses/summary/healthy", "0");
}
