//! Cluster claims, and the decision groups that go by them.

use super::*;

const CLAIMS: &str = "cluster.open-cluster-management.io/v1alpha1";
const VERSION: &str = "kubeversion.open-cluster-management.io";

fn claims_of(cluster: &Object) -> Value {
    let claims = cluster.at("/status/clusterClaims");
    let pair = |it: &Value| (it["name"].as_str().unwrap().to_owned(), it["value"].clone());
    claims.as_array().into_iter().flatten().map(pair).collect()
}

#[test]
fn claims_reach_the_hub_and_move_a_cluster_between_groups() {
    let t = Tenant::new();
    let own = OwnCluster::empty("claiming");
    let spoke = own.cluster;
    spoke.towline(["crds", "spoke", "--apply"]).run().success();
    let set = format!("cluster.open-cluster-management.io/clusterset={}", t.namespace);
    let joined = Joined::new(Site::between(t.hub, spoke), &["--label", &set]);
    let (cluster, other) = (joined.cluster(), member(&t, json!({})));
    cluster.patch_status(json!({"status": {"clusterClaims": [{"name": "by-hand", "value": "1"}]}}));
    bind_own_set(&t);
    let early =
        json!({"matchExpressions": [{"key": "ring", "operator": "In", "values": ["early"]}]});
    let canary = json!({"groupName": "canary", "groupClusterSelector": {"claimSelector": early}});
    let strategy = json!({"groupStrategy": {"decisionGroups": [canary]}});
    let grouped = place(&t, "grouped", json!({"decisionStrategy": strategy}));
    let selective = place(
        &t,
        "selective",
        json!({"predicates": [{"requiredClusterSelector": {"claimSelector": early}}]}),
    );
    wait_for_choice(&t, &grouped, &[&other, &cluster]);
    let claim = |name: &str, labels: Value| {
        let metadata = json!({"name": name, "labels": labels});
        spoke.apply(json!({"apiVersion": CLAIMS, "kind": "ClusterClaim", "metadata": metadata, "spec": {"value": "early"}}))
    };
    let _agent = joined.agent().start();

    claim("private", json!({"open-cluster-management.io/spoke-only": ""}));
    let ring = claim("ring", json!({}));

    wait_for_choice(&t, &selective, &[&cluster]);
    let version = cluster.at("/status/version/kubernetes");
    assert!(version.as_str().unwrap().starts_with("v1."));
    assert_eq!(claims_of(&cluster), json!({"by-hand": "1", VERSION: version, "ring": "early"}));
    let group = |index: u32, name: &str, page: &str| json!({"decisionGroupIndex": index, "decisionGroupName": name, "decisions": [page], "clusterCount": 1});
    let groups = [group(0, "canary", "grouped-decision-2"), group(1, "", "grouped-decision-3")];
    grouped.wait_for("/status/decisionGroups", json!(groups));
    assert_eq!(pages(&t, &grouped), [[cluster.name()], [other.name()]]);
    let label = |page: &str, name: &str| {
        let labels = t.hub.object(PLACEMENT_DECISION, &t.namespace, page).at("/metadata/labels");
        labels[format!("cluster.open-cluster-management.io/decision-group-{name}")].clone()
    };
    assert_eq!(label("grouped-decision-2", "name"), "canary");
    assert_eq!(label("grouped-decision-3", "index"), "1");

    ring.delete();
    wait_for_choice(&t, &selective, &[]);
    wait_for_choice(&t, &grouped, &[&other, &cluster]);
    assert_eq!(claims_of(&cluster), json!({"by-hand": "1", VERSION: version}));

    // Claims that go with their CRD were not withdrawn.
    claim("ring", json!({}));
    wait_for_choice(&t, &selective, &[&cluster]);
    let kind = Kind::new("apiextensions.k8s.io/v1", "CustomResourceDefinition");
    let definition = spoke.object(kind, "", "clusterclaims.cluster.open-cluster-management.io");
    definition.delete();
    definition.wait_until_gone();
    let lease = t.hub.object(LEASE, cluster.name(), "managed-cluster-lease");
    cluster.patch(json!({"spec": {"leaseDurationSeconds": 2}}));
    for _ in 0..2 {
        let last = lease.at("/spec/renewTime");
        lease.wait("it is renewed", |it| it["spec"]["renewTime"] != last);
    }
    assert_eq!(lease.at("/metadata/annotations/towline.dev~1claims"), r#"{"ring":"early"}"#);

    spoke.towline(["crds", "spoke", "--apply"]).run().success();
    claim("zone", json!({}));
    eventually("the new kind is followed", || claims_of(&cluster)["zone"] == "early");
}
