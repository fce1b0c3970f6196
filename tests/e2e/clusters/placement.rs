//! Placements, sets and taints.

use super::*;

const SATISFIED: &str = "PlacementSatisfied";
const UNREACHABLE: &str = "cluster.open-cluster-management.io/unreachable";

fn selecting(labels: &Value) -> Value {
    json!({"predicates": [{"requiredClusterSelector": {"labelSelector": {"matchLabels": labels}}}]})
}

fn relabel(cluster: &Object, env: &str) {
    cluster.patch(json!({"metadata": {"labels": {"env": env}}}));
}

fn judge(cluster: &Object, status: &str) {
    let verdict = json!({
        "type": "ManagedClusterConditionAvailable", "status": status,
        "reason": "Played", "message": "", "lastTransitionTime": "2026-01-01T00:00:00Z",
    });
    cluster.patch_status(json!({"status": {"conditions": [verdict]}}));
}

#[test]
fn a_decision_follows_labels_and_permits_delivery() {
    let t = Tenant::new();
    let site = t.unpermitted_site();
    let cluster = t.hub.object(MANAGED_CLUSTER, "", &site.name);
    let bound = t.hub.apply(binding(&t.namespace, "global"));
    let placement = place(&t, "web", selecting(&json!({"env": t.namespace})));
    placement.wait_for("/status/conditions/1/reason", "NoManagedClusterMatched");
    bound.wait_for_condition("Bound", "True");
    let app = t.hub.create(t.application("web", &site));

    relabel(&cluster, &t.namespace);

    t.work_of(&app, &site).wait_until_present();
    placement.wait_for("/status/numberOfSelectedClusters", 1);
    assert_eq!(placement.at("/status/decisionGroups/0/decisions"), json!(["web-decision-1"]));
    let page = t.hub.object(PLACEMENT_DECISION, &t.namespace, "web-decision-1");
    assert_eq!(page.at("/status/decisions"), json!([{"clusterName": site.name, "reason": ""}]));
    assert_eq!(page.at("/metadata/ownerReferences/0/uid"), placement.uid());

    relabel(&cluster, "other");
    wait_for_choice(&t, &placement, &[]);
    placement.delete();
    page.wait_until_gone();
    assert!(t.decision().get().is_some(), "a decision made by hand stays");
}

#[test]
fn a_lost_binding_or_an_unsupported_field_leaves_the_decision_in_place() {
    let t = Tenant::new();
    let cluster = member(&t, json!({}));
    let placement = place(&t, "all", json!({}));
    assert!(says(&placement.wait_for_condition(SATISFIED, "False"), "ManagedClusterSetBinding"));
    let bound = bind_own_set(&t);
    placement.wait_for_condition(SATISFIED, "True");

    bound.delete();
    placement.wait_for("/status/conditions/1/reason", "NoManagedClusterSetBindings");
    assert_eq!(pages(&t, &placement), [[cluster.name()]]);

    bind_own_set(&t);
    let scored = json!({"configurations": [{"scoreCoordinate": {"builtIn": "Steady"}}]});
    placement.patch(json!({"spec": {"numberOfClusters": 0, "prioritizerPolicy": scored}}));
    let misconfigured = placement.wait_for_condition("PlacementMisconfigured", "True");
    assert!(says(&misconfigured, "prioritizerPolicy"), "{misconfigured}");
    assert_eq!(pages(&t, &placement), [[cluster.name()]]);
}

#[test]
fn a_silent_cluster_is_tainted_and_outlasts_a_short_outage() {
    let t = Tenant::new();
    bind_own_set(&t);
    let cluster = member(&t, json!({}));
    // Without one, the hub overrules each verdict that the test plays.
    t.hub.ensure_namespace(cluster.name());
    let theirs = json!({"key": "gpu", "effect": "PreferNoSelect"});
    cluster.patch(json!({"spec": {"taints": [theirs]}}));
    let patient = place(&t, "patient", json!({}));
    let briefly = json!({"key": UNREACHABLE, "operator": "Exists", "tolerationSeconds": 2});
    let hasty = place(&t, "hasty", json!({"tolerations": [briefly]}));
    wait_for_choice(&t, &patient, &[&cluster]);
    wait_for_choice(&t, &hasty, &[&cluster]);

    judge(&cluster, "Unknown");
    cluster.wait_for("/spec/taints/1/key", UNREACHABLE);
    wait_for_choice(&t, &hasty, &[]);
    assert_eq!(pages(&t, &patient), [[cluster.name()]]);

    judge(&cluster, "True");
    cluster.wait_for("/spec/taints", json!([theirs]));
    wait_for_choice(&t, &hasty, &[&cluster]);
}

#[test]
fn pages_hold_a_hundred_and_a_cluster_is_added_before_it_is_removed() {
    let own = OwnHub::take();
    let t = own.tenant();
    bind_own_set(&t);
    let env = |index| if index < 10 { "dev" } else { "prod" };
    let clusters: Vec<_> = (0..105).map(|index| member(&t, json!({"env": env(index)}))).collect();
    let placement = place(&t, "wide", json!({}));
    let mut hub = own.hub().flag("--heartbeats", "ocm").start();
    placement.wait_for("/status/numberOfSelectedClusters", 105);
    assert_eq!(pages(&t, &placement).iter().map(Vec::len).collect::<Vec<_>>(), [100, 5]);

    hub.kill();
    let audit = t.hub.audit();
    hub.restart();
    let barrier = place(&t, "barrier", json!({"numberOfClusters": 1}));
    barrier.wait_for_condition(SATISFIED, "True");
    placement.patch(json!({"spec": selecting(&json!({"env": "prod"}))}));

    placement.wait_for("/status/numberOfSelectedClusters", 95);
    wait_for_choice(&t, &placement, &clusters[10..].iter().collect::<Vec<_>>());
    let mut writes = audit.writes_by(hub.user());
    writes.retain(|write| write.resource == "placementdecisions" && write.code < 300);
    let writes: Vec<_> = writes.iter().map(|write| (&*write.verb, &*write.name)).collect();
    assert_eq!(writes, [("patch", "wide-decision-1"), ("delete", "wide-decision-2")]);
}
