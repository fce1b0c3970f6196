//! Rollouts on the pages and in the API, from a record that the test writes.

use super::{web::readers_token, *};

pub(super) const MARKUP: &str = r#"<img src=x onerror="document.title='ran'"><b>crash</b>"#;

/// A hub that leaves the sets' records to the test.
pub(super) fn hub_for_readers(own: &OwnHub) -> Launch {
    own.hub().arg("--require-token").flag("--application-sets", "argo-cd")
}

/// The set `shop`, whose change 2 has passed `web` and waits for approval of its second step.
pub(super) fn awaiting_approval(tenant: &Tenant, site: &Site) -> Object {
    healthy(tenant, site, tenant.set_application("shop", "web", site));
    let set = tenant.hub.object(APPLICATION_SET, &tenant.namespace, "shop");
    set.patch(json!({"spec": {"strategy": {"type": "RollingSync"}}}));
    let entry = |name: &str, step, status| {
        json!({
            "application": name, "step": step, "status": status, "message": "", "targetRevisions": [],
        })
    };
    let entries = [entry("web", "1", "Healthy"), entry(&"long".repeat(30), "2", "Waiting")];
    set.patch_status(json!({"status": {"applicationStatus": entries}}));
    record(&set, &json!({"waiting": {"for": "Approval"}}));
    set
}

pub(super) fn halt(set: &Object) {
    let failure = json!({"application": "long".repeat(30), "step": 2, "reason": MARKUP});
    record(set, &json!({"current": {"phase": "Halted", "failures": [failure]}}));
}

fn record(set: &Object, changes: &Value) {
    let change = json!({"number": 2, "revisions": ["r1"]});
    let started = set.at("/metadata/creationTimestamp");
    let mut record =
        json!({"current": {"change": change, "step": 2, "started": started}, "steps": 2});
    json_patch::merge(&mut record, changes);
    set.patch(json!({"metadata": {"annotations": {"towline.dev/rollout": record.to_string()}}}));
}

#[test]
fn a_reader_sees_the_rollouts_of_their_own_namespace_alone() {
    let own = OwnHub::take();
    let web = Web::reserve();
    let _hub = web.start(hub_for_readers(&own));
    let (ours, theirs) = (own.tenant(), own.tenant());
    let site = ours.site();
    let set = awaiting_approval(&ours, &site);
    let their_set = awaiting_approval(&theirs, &theirs.site());
    web.wait_for_metric(r#"towline_rollouts{state="NeedsApproval"} 2"#);
    halt(&their_set);
    web.wait_for_metric(r#"towline_rollouts{state="NeedsApproval"} 1"#);
    web.wait_for_metric(r#"towline_rollouts{state="Halted"} 1"#);

    let token = format!("Bearer {}", readers_token(&ours));
    let get = |path: &str| web.get(path, &[("authorization", &token)]);
    let paths = |namespace: &str| {
        [
            format!("/api/v1/rollouts?namespace={namespace}"),
            format!("/api/v1/history/{namespace}/shop?only=rollouts"),
            format!("/?namespace={namespace}"),
            format!("/rollouts?namespace={namespace}"),
            format!("/rollouts/{namespace}/shop?namespace={}", ours.namespace),
        ]
    };
    for path in paths(&ours.namespace) {
        eventually(&format!("{path} shows the wait"), || match get(&path) {
            (200, body) if body.contains("step 2 of 2 waits for approval") => Ok(()),
            other => Err(other),
        });
        assert!(!get(&path).1.contains(&theirs.namespace), "{path}");
        assert_eq!(web.get(&path, &[]).0, 401, "{path}");
    }
    let of_all = ["/rollouts".to_owned(), "/api/v1/rollouts".to_owned()];
    for path in paths(&theirs.namespace).iter().chain(&of_all) {
        assert_eq!(get(path).0, 403, "{path}");
    }
    assert_eq!(get(&format!("/rollouts/{}/none", ours.namespace)).0, 404);

    let [api, _, pages @ ..] = paths(&ours.namespace);
    let served: Value = serde_json::from_str(&get(&api).1).unwrap();
    let rollout = &served["rollouts"][0];
    let approve = format!("towline rollout approve shop -n {} --change 2", ours.namespace);
    assert_eq!(
        (&rollout["state"], &rollout["commands"]),
        (&json!("NeedsApproval"), &json!([approve]))
    );
    let member = json!({"name": "web", "cluster": site.name, "state": "Ready", "revision": "r1"});
    assert_eq!(
        rollout["steps"][0],
        json!({"number": 1, "state": "Passed", "applications": [member]})
    );

    halt(&set);
    web.wait_for_metric(r#"towline_rollouts_ended_total{phase="Halted"} 2"#);
    for page in pages.map(|path| get(&path).1) {
        assert!(page.contains("&lt;b&gt;crash") && !page.contains("<img"), "{page}");
    }
}

#[test]
fn a_set_whose_steps_argo_cd_runs_is_waited_for_and_not_steered() {
    let own = OwnHub::take();
    let _hub = own.hub().flag("--application-sets", "argo-cd").start();
    let tenant = own.tenant();
    let site = tenant.site();
    healthy(&tenant, &site, tenant.set_application("shop", "web", &site));
    let set = tenant.hub.object(APPLICATION_SET, &tenant.namespace, "shop");
    set.patch(json!({"spec": {"strategy": {"type": "RollingSync"}}}));

    command(&tenant, ["wait", "shop"]).run().success();
    assert!(!command(&tenant, ["status", "shop"]).run().success().contains("rollout"));
    for verb in ["status", "pause"] {
        let error = command(&tenant, ["rollout", verb, "shop"]).run().failure();
        assert!(error.contains("Argo CD generates"), "{error}");
    }
}
