//! The shorter way that an Application's work takes when it first arrives.

use super::*;

#[test]
fn a_new_copy_is_not_read_first_and_can_still_lose_a_field() {
    let t = Tenant::new();
    let site = t.site();
    let _agent = site.agent().start();
    let first = t.hub.create(t.application("first", &site));
    t.work_of(&first, &site).wait_for_condition("Applied", "True");
    site.barrier();

    let audit = site.spoke.audit();
    let app = t.hub.create(t.application("web", &site));
    t.work_of(&app, &site).wait_for_condition("Applied", "True");
    site.barrier();
    let requests = audit.requests_by(&site.agent_user());
    let about_copy = requests.iter().filter(|it| it.resource == "applications" && it.name == "web");
    let about_copy: Vec<_> = about_copy.map(|it| (it.verb.as_str(), it.code)).collect();
    assert_eq!(about_copy, [("patch", 201)]);

    app.patch(json!({"spec": {"source": {"targetRevision": null}}}));
    t.copy_of(&app, &site).wait_for("/spec/source/targetRevision", Value::Null);
}

#[test]
fn a_copy_that_is_there_already_is_read_before_it_is_changed() {
    let t = Tenant::new();
    let site = t.site();
    let _agent = site.agent().start();
    let mut paused = t.application("web", &site);
    paused["metadata"] = json!({
        "namespace": t.namespace, "name": "web", "annotations": {"towline.dev/paused": "true"},
    });
    site.spoke.ensure_namespace(&t.namespace);
    let copy = site.spoke.create(paused);
    let before = copy.read();

    // It only adds a field, so that no other manager's fields stand in its way.
    let mut manifest = t.application("web", &site);
    manifest["spec"]["revisionHistoryLimit"] = json!(3);
    manifest["spec"]["destination"] = before["spec"]["destination"].clone();
    let app = t.hub.create(manifest);
    t.work_of(&app, &site).wait_for_condition("Paused", "True");
    assert_eq!(copy.read(), before);

    copy.patch(json!({"metadata": {"annotations": null}}));
    copy.wait_for("/spec/revisionHistoryLimit", 3);
}

#[test]
fn a_refused_record_shows_on_the_work_and_stops_neither_edits_nor_feedback() {
    let t = Tenant::new();
    let site = t.site();
    let rule = json!({
        "apiGroups": ["work.open-cluster-management.io"], "apiVersions": ["*"],
        "resources": ["appliedmanifestworks"], "operations": ["CREATE"],
    });
    let is_anothers =
        format!("!has(object.spec.agentID) || object.spec.agentID != '{}'", site.name);
    let denial = site.spoke.deny_unless(&site.name, &rule, &is_anothers);
    eventually("the policy is in force", || {
        let probe = site.spoke.try_create(json!({
            "apiVersion": "work.open-cluster-management.io/v1", "kind": "AppliedManifestWork",
            "metadata": {"name": unique("probe")},
            "spec": {"hubHash": "probe", "agentID": site.name, "manifestWorkName": "probe"},
        }));
        probe.inspect(Object::delete).is_err()
    });

    let _agent = site.agent().start();
    let app = t.hub.create(t.application("web", &site));
    let work = t.work_of(&app, &site);
    work.wait_for_condition("Applied", "False");
    let message = condition(&work.read(), "Applied").unwrap()["message"].to_string();
    assert!(message.contains("appliedmanifestworks"), "{message}");
    let copy = t.copy_of(&app, &site);
    copy.patch(json!({"status": {"health": {"status": "Degraded"}}}));
    app.wait_for("/status/health/status", "Degraded");
    app.patch(json!({"spec": {"source": {"targetRevision": "v2"}}}));
    copy.wait_for("/spec/source/targetRevision", "v2");

    denial.delete();
    work.wait_for_condition("Applied", "True");
    let listed = site.applied_work(work.name()).at("/status/appliedResources");
    assert_eq!(listed.as_array().map(Vec::len), Some(3));
}

#[test]
fn after_a_burst_every_work_is_answered_and_every_record_lists_its_objects() {
    let t = Tenant::new();
    let site = t.site();
    let create = |index| t.hub.create(t.application(&format!("web-{index}"), &site));
    let works: Vec<_> = (0..40).map(|index| t.work_of(&create(index), &site)).collect();
    for work in &works {
        work.wait_until_present();
    }

    let _agent = site.agent().start();

    for work in &works {
        work.wait_for_condition("Applied", "True");
    }
    eventually("every record lists the namespace, the project and the copy", || {
        let listed = |record: &Value| record["status"]["appliedResources"].as_array().map(Vec::len);
        let is_whole = |it: &&Value| it["spec"]["agentID"] == site.name && listed(it) == Some(3);
        site.spoke.list(APPLIED_WORK, "").iter().filter(is_whole).count() == works.len()
    });
}
