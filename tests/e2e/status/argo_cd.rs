//! Beside an Argo CD on the hub and on the spoke, whose writes the tests play.

use super::*;

const RECONCILED_AT: &str = "/status/reconciledAt";

#[test]
fn what_argo_cd_notes_and_tidies_is_not_fought_over() {
    let tenant = Tenant::new();
    let site = tenant.site();
    let _agent = site.agent().start();
    let notes = [
        "argocd.argoproj.io/hydrate",
        "argocd.argoproj.io/hydrate-timestamp",
        "argocd.argoproj.io/refresh-timestamp",
        "notified.notifications.argoproj.io",
    ];
    let mut manifest = tenant.application("web", &site);
    for note in notes {
        manifest["metadata"]["annotations"][note] = "of the hub".into();
    }
    manifest["spec"]["source"]["kustomize"] = json!({"forceCommonLabels": true});
    manifest["spec"]["syncPolicy"] = json!({"syncOptions": []});
    let web = Delivered::new(&tenant, &site, manifest);
    let annotations = web.copy.at("/metadata/annotations");
    assert!(notes.iter().all(|note| annotations[note].is_null()), "{annotations}");
    site.barrier();
    let audit = site.spoke.audit();

    web.copy.patch(json!({
        "metadata": {"annotations": {notes[3]: "of the spoke"}},
        "spec": {"source": {"kustomize": null}, "syncPolicy": null},
    }));

    web.succeed("r1");
    site.barrier();
    let writes = audit.writes_by(&site.agent_user());
    assert!(writes.iter().all(|write| write.resource != "applications"), "{writes:?}");
}

#[test]
fn every_value_for_helm_arrives_and_is_put_back() {
    let tenant = Tenant::new();
    let site = tenant.site();
    let _agent = site.agent().start();
    let (place, mut values) = ("/spec/source/helm/valuesObject", json!({"public": false}));
    let mut manifest = tenant.application("web", &site);
    manifest["spec"]["source"]["helm"] = json!({"valuesObject": values});
    let web = Delivered::new(&tenant, &site, manifest);

    values["limits"] = json!({"cpu": null});
    web.app.json_patch(json!([{"op": "add", "path": place, "value": values}]));
    web.copy.wait_for(place, values.clone());

    for field in ["public", "limits/cpu"] {
        site.barrier();
        web.copy.json_patch(json!([{"op": "remove", "path": format!("{place}/{field}")}]));
        web.copy.wait_for(place, values.clone());
    }
}

#[test]
fn a_sync_has_ended_for_argo_cds_wait_once_the_spoke_has_compared_again() {
    let tenant = Tenant::new();
    let site = tenant.site();
    let _agent = site.agent().start();
    let web = Delivered::new(&tenant, &site, tenant.application("web", &site));
    web.succeed("r1");
    let compare = |at: &str| web.copy.patch(json!({"status": {"reconciledAt": at}}));
    let finish = |at: &str| {
        let state =
            json!({"phase": "Succeeded", "startedAt": at, "finishedAt": at, "operation": {}});
        web.copy.patch(json!({"operation": null, "status": {"operationState": state}}));
        web.app.wait_for("/status/operationState/finishedAt", at)
    };

    let (first, second) = ("2026-01-01T10:00:00Z", "2026-01-01T11:00:00Z");
    assert_eq!(finish(first).pointer(RECONCILED_AT), None);
    compare("2026-01-01T10:00:01Z");
    web.app.wait_for(RECONCILED_AT, first);

    // At no time may the first sync pass for the one that is requested.
    command(&tenant, ["sync", "web", "--yes"]).run().success();
    assert_eq!(web.app.wait_for("/operation", Value::Null)["status"]["reconciledAt"], Value::Null);
    web.copy.wait("the request arrives", |copy| copy["operation"].is_object());
    status_barrier(&tenant, &tenant.site());
    assert_eq!(web.app.at(RECONCILED_AT), Value::Null);

    finish(second);
    compare(second);
    web.app.wait_for(RECONCILED_AT, second);
}
