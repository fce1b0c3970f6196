use std::{collections::BTreeSet, sync::Arc, time::Duration};

use jiff::Timestamp;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use towline_schema::{
    cluster::{MADE_BY_LABEL, UNREACHABLE_TAINT},
    placement::{DecisionGroup, SETS_ANNOTATION},
};

use super::plan::{Action, Observed, Plan, plan};

fn read<T: DeserializeOwned>(object: &Value) -> Arc<T> {
    Arc::new(serde_json::from_str(&object.to_string()).unwrap())
}

fn time(second: i64) -> Timestamp {
    Timestamp::from_second(second).unwrap()
}

fn page(number: usize, is_ours: bool, clusters: &[&str]) -> Value {
    let labels = if is_ours { json!({MADE_BY_LABEL: "placement"}) } else { json!({}) };
    let owner = json!({"apiVersion": "v1", "kind": "Placement", "name": "p", "uid": "u"});
    let decisions: Vec<_> = clusters.iter().map(|name| json!({"clusterName": name})).collect();
    let name = format!("p-decision-{number}");
    let sets = json!({SETS_ANNOTATION: "eu,global"});
    json!({
        "metadata": {"name": name, "labels": labels, "annotations": sets, "ownerReferences": [owner]},
        "status": {"decisions": decisions},
    })
}

/// At second 1,000. `a` has these taints and is in the set `eu`; `b` has a claim; `c` is plain.
fn observe(spec: &Value, taints: &Value, current: &[&str]) -> Observed {
    let in_eu = json!({"env": "prod", "cluster.open-cluster-management.io/clusterset": "eu"});
    let clusters = [
        json!({"metadata": {"name": "a", "labels": in_eu}, "spec": {"taints": taints}}),
        json!({
            "metadata": {"name": "b", "labels": {"env": "dev"}},
            "status": {"clusterClaims": [{"name": "cloud", "value": "aws"}]},
        }),
        json!({"metadata": {"name": "c"}}),
    ];
    let all = json!({"clusterSelector": {"selectorType": "LabelSelector", "labelSelector": {}}});
    let sets = [
        json!({"metadata": {"name": "global"}, "spec": all}),
        json!({"metadata": {"name": "eu"}}),
        json!({"metadata": {"name": "unbound"}}),
    ];
    Observed {
        placement: read(&json!({"metadata": {"name": "p", "uid": "u"}, "spec": spec})),
        bindings: ["global", "eu"].map(|set| read(&json!({"spec": {"clusterSet": set}}))).into(),
        sets: sets.iter().map(read).collect(),
        clusters: clusters.iter().map(read).collect(),
        decisions: vec![read(&page(1, true, current))],
        now: time(1000),
    }
}

/// The clusters on the one page, once the plan has been carried out.
fn outcome(seen: &Observed) -> String {
    let mut actions = plan(seen).actions;
    actions.retain(|action| !matches!(action, Action::RecordSets { .. }));
    match &actions[..] {
        [] => seen.decisions[0].clusters().collect(),
        [Action::Fill { clusters, .. }] => clusters.concat(),
        other => panic!("{other:?}"),
    }
}

fn requiring(selectors: &[Value]) -> Value {
    let predicates = selectors.iter().map(|selector| json!({"requiredClusterSelector": selector}));
    json!({"predicates": predicates.collect::<Value>()})
}

fn env(operator: &str, values: &[&str]) -> Value {
    let expression = json!({"key": "env", "operator": operator, "values": values});
    json!({"labelSelector": {"matchExpressions": [expression]}})
}

#[test]
fn sets_and_selectors_narrow_the_choice() {
    let on_aws =
        json!({"matchExpressions": [{"key": "cloud", "operator": "In", "values": ["aws"]}]});
    let prod = json!({"matchLabels": {"env": "prod"}});
    let cases = [
        (json!({}), "abc"),
        (json!({"tolerations": null, "sortBy": "ClusterName", "decisionStrategy": {}}), "abc"),
        (json!({"clusterSets": ["eu"]}), "a"),
        (json!({"numberOfClusters": 0}), ""),
        (requiring(&[json!({"labelSelector": prod})]), "a"),
        (requiring(&[env("NotIn", &["prod"])]), "bc"),
        (requiring(&[env("Exists", &[])]), "ab"),
        (requiring(&[env("DoesNotExist", &[]), env("In", &["prod"])]), "ac"),
        (requiring(&[json!({"claimSelector": on_aws})]), "b"),
        (requiring(&[json!({"claimSelector": on_aws, "labelSelector": prod})]), ""),
    ];
    for (spec, expected) in cases {
        assert_eq!(outcome(&observe(&spec, &json!([]), &[])), expected, "{spec}");
    }
}

fn grouping(groups: &[(&str, Value)], size: &Value) -> Value {
    let groups = groups.iter().map(|it| json!({"groupName": it.0, "groupClusterSelector": it.1}));
    let strategy =
        json!({"decisionGroups": groups.collect::<Value>(), "clustersPerDecisionGroup": size});
    json!({"decisionStrategy": {"groupStrategy": strategy}})
}

#[test]
fn a_cluster_joins_its_first_group_and_groups_are_split_to_size() {
    let on_aws =
        json!({"claimSelector": {"matchExpressions": [{"key": "cloud", "operator": "Exists"}]}});
    let (aws, any) = (("aws", on_aws), ("any", env("Exists", &[])));
    let none = ("none", env("In", &["test"]));
    let cases = [
        (grouping(&[], &json!(0)), "0::3"),
        (grouping(&[], &json!(2)), "0::2 1::1"),
        (grouping(&[], &json!("34%")), "0::2 1::1"),
        (grouping(&[], &json!("33%")), "0::1 1::1 2::1"),
        (grouping(&[aws.clone(), any.clone()], &json!("100%")), "0:aws:1 1:any:1 2::1"),
        (grouping(&[none, any.clone(), aws], &json!(9)), "0:any:2 1::1"),
        (grouping(&[any], &json!(1)), "0:any:1 1:any:1 2::1"),
    ];
    for (spec, expected) in cases {
        let groups = plan(&observe(&spec, &json!([]), &[])).status.decision_groups;
        let tell = |it: &DecisionGroup| {
            format!("{}:{}:{}", it.decision_group_index, it.decision_group_name, it.cluster_count)
        };
        assert_eq!(groups.iter().map(tell).collect::<Vec<_>>().join(" "), expected, "{spec}");
    }
}

#[test]
fn a_number_of_clusters_keeps_those_that_it_has() {
    let shunned = json!([{"key": "k", "effect": "PreferNoSelect"}]);
    let two = json!({"numberOfClusters": 2});
    for current in [["a", "b"], ["a", "c"], ["b", "c"]] {
        assert_eq!(outcome(&observe(&two, &shunned, &current)), current.concat());
    }
    assert_eq!(outcome(&observe(&two, &shunned, &[])), "bc");

    let mut seen = observe(&two, &json!([]), &[]);
    let first = outcome(&seen);
    seen.clusters.reverse();
    assert_eq!(outcome(&seen), first);
}

#[test]
fn taints_keep_a_placement_away_unless_it_tolerates_them() {
    let taint =
        |effect| json!({"key": "k", "value": "v", "effect": effect, "timeAdded": time(900)});
    let down = |at| json!({"key": UNREACHABLE_TAINT, "effect": "NoSelect", "timeAdded": time(at)});
    let lasting = |seconds: i64| json!([{"operator": "Exists", "tolerationSeconds": seconds}]);
    let (none, hard) = (|| json!([]), || taint("NoSelect"));
    // Whether `a` is chosen already, whether it is afterwards, and the seconds to the next look.
    let cases = [
        (hard(), none(), true, false, None),
        (hard(), json!([{"key": "k", "value": "v"}]), false, true, None),
        (hard(), json!([{"key": "k", "value": "w"}]), true, false, None),
        (hard(), json!([{"key": "other", "operator": "Exists"}]), true, false, None),
        (hard(), json!([{"operator": "Exists", "effect": "NoSelectIfNew"}]), true, false, None),
        (hard(), lasting(130), true, true, Some(30)),
        (hard(), lasting(100), true, false, None),
        (hard(), lasting(i64::MAX), true, true, None),
        (hard(), lasting(i64::MIN), true, false, None),
        (json!({"key": "undated", "effect": "NoSelect"}), lasting(1), true, true, None),
        (taint("NoSelectIfNew"), none(), true, true, None),
        (taint("NoSelectIfNew"), none(), false, false, None),
        (taint("Misspelled"), none(), true, true, None),
        (taint("PreferNoSelect"), none(), false, true, None),
        (down(900), none(), true, true, Some(800)),
        (down(900), none(), false, false, None),
        (down(100), none(), true, false, None),
        (down(900), lasting(60), true, false, None),
    ];
    for (taint, tolerations, was, is, wake) in cases {
        let spec = json!({"clusterSets": ["eu"], "tolerations": tolerations});
        let seen = observe(&spec, &json!([taint]), if was { &["a"] } else { &[] });
        let found = (outcome(&seen) == "a", plan(&seen).wake);
        assert_eq!(found, (is, wake.map(Duration::from_secs)), "{taint} {tolerations} {was}");
    }
}

#[test]
fn what_cannot_be_understood_leaves_the_decision_alone() {
    let plain = |spec: Value| observe(&spec, &json!([]), &["gone"]);
    let scored = json!({"prioritizerPolicy": {"configurations": [{}]}});
    let no_value = json!({"labelSelector": {"matchLabels": {"env": null}}});
    let cases = [
        (plain(json!({"predicate": []})), "Misconfigured", "unknown field `predicate`"),
        (plain(json!({"numberOfClusters": -1})), "Misconfigured", "-1"),
        (plain(grouping(&[], &json!("5"))), "Misconfigured", "from 1% to 100%, not \"5\""),
        (plain(grouping(&[], &json!("101%"))), "Misconfigured", "101%"),
        (plain(grouping(&[], &json!(-1))), "Misconfigured", "not -1"),
        (plain(grouping(&[("a b", json!({}))], &json!(1))), "Misconfigured", "groupName"),
        (plain(grouping(&[("ab", env("In", &[]))], &json!(1))), "Misconfigured", "needs values"),
        (plain(scored), "Misconfigured", "prioritizerPolicy"),
        (plain(requiring(&[env("In", &[])])), "Misconfigured", "needs values"),
        (plain(requiring(&[no_value])), "Misconfigured", "expected a string"),
        (plain(json!({"clusterSets": ["eu", "unbound"]})), "NoIntersection", "the set unbound"),
        (Observed { bindings: vec![], ..plain(json!({})) }, "NoManagedClusterSetBindings", "Bind"),
        (Observed { sets: vec![], ..plain(json!({})) }, "ClusterSetNotFound", "eu"),
    ];
    for (seen, reason, words) in cases {
        let Plan { actions, dropped, status, .. } = plan(&seen);
        assert_eq!((actions, dropped), (vec![], BTreeSet::new()), "{words}");
        let satisfied = &status.conditions[1];
        assert_eq!((&*satisfied.reason, status.number_of_selected_clusters), (reason, 1));
        assert!(satisfied.message.contains(words), "{}", satisfied.message);
    }
}

#[test]
fn a_surplus_page_goes_last_and_only_if_we_made_it() {
    let mut seen = observe(&json!({}), &json!([]), &["a"]);
    seen.decisions.extend([page(2, true, &["b"]), page(3, false, &["c"])].iter().map(read));
    let page = |index: usize| Arc::clone(&seen.decisions[index]);
    let expected = [
        Action::Fill { page: page(0), clusters: ["a", "b", "c"].map(String::from).into() },
        Action::Delete(page(1)),
        Action::Fill { page: page(2), clusters: vec![] },
    ];
    assert_eq!(plan(&seen).actions, expected);
}

#[test]
fn a_lost_binding_keeps_its_clusters_until_the_other_sets_are_named() {
    let without_global = |spec| {
        let mut seen = observe(&spec, &json!([]), &["a", "b", "c"]);
        seen.bindings.remove(0);
        seen
    };
    let Plan { actions, status, .. } = plan(&without_global(json!({})));
    let satisfied = &status.conditions[1];
    assert_eq!((actions, &*satisfied.reason), (vec![], "ClusterSetUnbound"));
    assert!(satisfied.message.contains("spec.clusterSets to [eu]"), "{}", satisfied.message);

    let seen = without_global(json!({"clusterSets": ["eu"]}));
    let page = || Arc::clone(&seen.decisions[0]);
    let expected = [
        Action::Fill { page: page(), clusters: vec!["a".into()] },
        Action::RecordSets { page: page(), sets: "eu".into() },
    ];
    assert_eq!(plan(&seen).actions, expected);
}
