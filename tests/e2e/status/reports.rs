//! The report on each ApplicationSet.

use super::*;

#[test]
fn a_report_has_an_entry_for_each_application_and_counts_clusters() {
    let tenant = Tenant::new();
    let (east, west) = (tenant.site(), tenant.site());
    let web = healthy(&tenant, &east, tenant.set_application("shop", "web", &east));
    healthy(&tenant, &west, tenant.set_application("shop", "web-west", &west));
    let db = tenant.hub.create(tenant.set_application("shop", "db", &east));
    answer(&tenant.work_of(&db, &east), &[("healthStatus", "Progressing"), GOOD[1]]);

    let summary = json!({
        "clusters": "2", "synced": "2", "notSynced": "0",
        "healthy": "1", "notHealthy": "1", "inProgress": "1",
    });
    let report = report_of(&tenant, "shop").wait_for("/statuses/summary", summary);
    let (namespace, cluster) = (&tenant.namespace, &east.name);
    let entry = json!({
        "app": format!("{namespace}/web/{cluster}/{}", tenant.work_of(&web, &east).name()),
        "cluster": cluster, "healthStatus": "Healthy", "syncStatus": "Synced", "syncRevision": "r1",
    });
    let entries = report["statuses"]["clusterConditions"].as_array().unwrap();
    assert_eq!((entries.len(), &entries[1]), (3, &entry));
    let label =
        &report["metadata"]["labels"]["apps.open-cluster-management.io/hosting-applicationset"];
    assert_eq!(*label, format!("{namespace}.shop"));
    assert_eq!(web.at("/status/conditions/0/type"), "AdditionalStatusReport");
}

#[test]
fn field_managers_are_dropped_only_from_an_applications_work_and_its_report() {
    let tenant = Tenant::new();
    let site = tenant.site();
    let _agent = site.agent().start();
    let web = Delivered::new(&tenant, &site, tenant.set_application("shop", "web", &site));
    let (work, report) = (tenant.work_of(&web.app, &site), report_of(&tenant, "shop"));
    report.wait_until_present();
    let by_hand = site.work("by-hand", json!({"workload": {}}));
    by_hand.wait("the agent has claimed it", |work| work["metadata"]["finalizers"].is_array());

    for revision in ["r1", "r2"] {
        web.edit(revision);
        web.copy.wait_for("/spec/source/targetRevision", revision);
        web.succeed(revision);
        report.wait_for("/statuses/clusterConditions/0/syncRevision", revision);
    }
    let has_managers = |object: &Object| object.at("/metadata/managedFields").is_array();
    assert_eq!([&work, &report].map(has_managers), [false; 2]);
    assert_eq!([&web.app, &web.copy].map(has_managers), [true; 2]);
    assert!(has_managers(&by_hand));
}

#[test]
fn resources_and_errors_come_from_the_spoke() {
    let tenant = Tenant::new();
    let site = tenant.site();
    let _agent = site.agent().start();
    let web = Delivered::new(&tenant, &site, tenant.set_application("shop", "web", &site));
    let error = json!({"type": "ComparisonError", "message": "no such branch"});
    let deployment = json!({"group": "apps", "version": "v1", "kind": "Deployment", "namespace": "web", "name": "ui"});
    web.copy.patch(json!({"status": {"conditions": [error], "resources": [deployment]}}));

    let report = report_of(&tenant, "shop");
    let listed =
        json!([{"apiVersion": "apps/v1", "kind": "Deployment", "namespace": "web", "name": "ui"}]);
    report.wait_for("/statuses/resources", listed);
    report.wait_for("/statuses/clusterConditions/0/conditions", json!([error]));
    web.app.wait("it shows the error", |app| condition(app, "SpokeError").is_some());

    web.copy.patch(json!({"status": {"conditions": null}}));
    report.wait_for("/statuses/clusterConditions/0/conditions", Value::Null);
    web.app.wait("the error has cleared", |app| condition(app, "SpokeError").is_none());
}

#[test]
fn the_last_deletion_empties_a_report_and_it_goes_with_its_set() {
    let tenant = Tenant::new();
    let site = tenant.site();
    let app = healthy(&tenant, &site, tenant.set_application("shop", "web", &site));
    let kept = healthy(&tenant, &site, tenant.set_application("bank", "db", &site));
    let set = |name| tenant.hub.object(APPLICATION_SET, &tenant.namespace, name);
    let report = report_of(&tenant, "shop");
    report.wait_for("/metadata/ownerReferences/0/uid", set("shop").uid());

    app.delete();
    let emptied = report.wait_for("/statuses/summary/clusters", "0");
    assert_eq!(emptied["statuses"]["clusterConditions"], Value::Null);
    set("shop").delete();
    report.wait_until_gone();

    // An Application that outlives its set keeps its work.
    report_of(&tenant, "bank").wait_until_present();
    set("bank").delete_with(PropagationPolicy::Orphan);
    report_of(&tenant, "bank").wait_until_gone();
    status_barrier(&tenant, &site);
    assert_eq!(report_of(&tenant, "bank").get(), None);
    assert_eq!(tenant.work_of(&kept, &site).at("/metadata/deletionTimestamp"), Value::Null);
}

#[test]
fn a_report_that_would_outgrow_etcd_is_cut_and_says_so() {
    // Each entry is as large as one can be, so that a few do what thousands of clusters would.
    const FAILING: usize = 40;
    let tenant = Tenant::new();
    let (fine, broken) = (tenant.site(), tenant.site());
    healthy(&tenant, &fine, tenant.set_application("shop", "fine", &fine));
    let error = json!({"type": "SyncError", "message": "<".repeat(1000)});
    let errors = json!(vec![error; 5]).to_string();
    let mut manifest = tenant.set_application("shop", "web", &broken);
    for number in 0..FAILING {
        manifest["metadata"]["name"] = format!("web-{number}").into();
        let work = tenant.work_of(&tenant.hub.create(manifest.clone()), &broken);
        answer(&work, &[("healthStatus", "Degraded"), ("conditions", &errors)]);
    }

    let report = report_of(&tenant, "shop").wait("it counts every Application", |report| {
        let cut = report["metadata"]["annotations"]["towline.dev/cut"].as_str();
        cut.is_some_and(|cut| cut.contains(&format!("of {} entries", FAILING + 1)))
    });
    assert!(report.to_string().replace('<', r"\u003c").len() < 1024 * 1024);
    let Value::Array(entries) = &report["statuses"]["clusterConditions"] else { panic!() };
    assert!(entries.iter().all(|entry| entry["healthStatus"] == "Degraded"));
    let summary = &report["statuses"]["summary"];
    assert_eq!((&summary["clusters"], &summary["healthy"]), (&json!("2"), &json!("1")));
}
