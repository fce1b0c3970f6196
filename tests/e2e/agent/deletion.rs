//! What goes, and what stays, when manifests are dropped and works deleted.

use super::*;

fn config_maps(site: &Site, names: &[&str]) -> Vec<Value> {
    names.iter().map(|name| config_map(site, name, json!({}))).collect()
}

#[track_caller]
fn assert_unowned(site: &Site, name: &str) {
    site.spoke.collector_barrier();
    assert_eq!(
        on_spoke(site, CONFIG_MAP, name).at("/metadata/ownerReferences"),
        Value::Null,
        "{name}"
    );
}

#[test]
fn a_work_waits_until_its_objects_are_gone() {
    let (site, _agent) = running();
    let work = deliver(&site, &config_maps(&site, &["dropped", "slow"]), json!({}));
    let (record, slow) = (site.applied_work(work.name()), on_spoke(&site, CONFIG_MAP, "slow"));
    slow.patch(json!({"metadata": {"finalizers": ["example.com/hold"]}}));

    redeliver(&work, &config_maps(&site, &["slow"]), json!({}));
    on_spoke(&site, CONFIG_MAP, "dropped").wait_until_gone();
    work.delete();

    slow.wait("it is terminating", |it| it["metadata"]["deletionTimestamp"].is_string());
    work.wait_for_condition("Deleting", "True");
    record.wait_for("/status/appliedResources/0/name", "slow");
    slow.patch(json!({"metadata": {"finalizers": null}}));
    work.wait_until_gone();
    assert_eq!(record.get(), None);
}

#[test]
fn orphans_stay_even_if_the_agent_hears_of_it_only_with_the_deletion() {
    let (site, mut agent) = running();
    let all = deliver(&site, &config_maps(&site, &["a"]), json!({}));
    let some = deliver(&site, &config_maps(&site, &["b", "c"]), json!({}));
    all.patch(json!({"spec": {"deleteOption": {"propagationPolicy": "Orphan"}}}));
    all.wait_for_condition("Applied", "True");
    assert_unowned(&site, "a");

    agent.kill();
    let rules = json!({"orphaningRules": [{"group": "", "resource": "configmaps", "namespace": site.name, "name": "b"}]});
    some.patch(json!({"spec": {"deleteOption": {"propagationPolicy": "SelectivelyOrphan", "selectivelyOrphans": rules}}}));
    all.delete();
    some.delete();
    agent.restart();

    all.wait_until_gone();
    some.wait_until_gone();
    assert_unowned(&site, "a");
    assert_unowned(&site, "b");
    assert_eq!(on_spoke(&site, CONFIG_MAP, "c").get(), None);
}

#[test]
fn a_read_only_object_survives_whichever_strategy_created_it() {
    let (site, _agent) = running();
    for type_ in ["Update", "ServerSideApply", "CreateOnly"] {
        let (dropped, kept) =
            (format!("{type_}-dropped").to_lowercase(), format!("{type_}-kept").to_lowercase());
        let both = config_maps(&site, &[&dropped, &kept]);
        let work = deliver(&site, &both, strategy(type_));
        redeliver(&work, &both, strategy("ReadOnly"));

        // The manifest goes together with the config that froze it.
        let mut only_kept = spec(&both[1..], strategy("ReadOnly"));
        only_kept["manifestConfigs"][0]["resourceIdentifier"]["name"] = json!(kept);
        work.patch(json!({"spec": only_kept}));
        work.wait_for_condition("Applied", "True");
        work.delete();

        work.wait_until_gone();
        assert_unowned(&site, &dropped);
        assert_unowned(&site, &kept);
    }
}

#[test]
fn a_shared_object_goes_with_its_last_work() {
    let (site, _agent) = running();
    let [first, second] =
        [(); 2].map(|()| deliver(&site, &config_maps(&site, &["shared"]), json!({})));
    let object = on_spoke(&site, CONFIG_MAP, "shared");
    let uid = object.uid();

    first.delete();
    first.wait_until_gone();
    assert_eq!((object.uid(), object.at("/metadata/ownerReferences/1")), (uid, Value::Null));
    second.delete();
    object.wait_until_gone();
}

#[test]
fn a_broken_manifest_keeps_its_object_while_dropped_ones_go() {
    let (site, _agent) = running();
    let work = deliver(&site, &config_maps(&site, &["misspelt", "refused", "dropped"]), json!({}));
    let uids = || ["misspelt", "refused"].map(|name| on_spoke(&site, CONFIG_MAP, name).uid());
    let before = uids();

    let manifests = [
        manifest(&site, "v1", "ConfigMpa", "misspelt", json!({})),
        config_map(&site, "refused", json!({"no spaces allowed": "1"})),
        config_map(&site, "added", json!({})),
    ];
    work.patch(json!({"spec": spec(&manifests, json!({}))}));

    work.wait_for_condition("Applied", "False");
    on_spoke(&site, CONFIG_MAP, "dropped").wait_until_gone();
    on_spoke(&site, CONFIG_MAP, "added").wait_until_present();
    assert_eq!(uids(), before);
}

#[test]
fn nothing_is_dropped_for_a_nameless_manifest_or_an_empty_work() {
    let (site, _agent) = running();
    let work = deliver(&site, &config_maps(&site, &["precious"]), json!({}));
    let object = on_spoke(&site, CONFIG_MAP, "precious");
    let uid = object.uid();

    work.patch(json!({"spec": spec(&config_maps(&site, &[""]), json!({}))}));
    wait_for_entry(&work, 0, "Applied", "False", "no metadata.name");
    work.patch(json!({"spec": spec(&[], json!({}))}));
    work.wait("it has no conditions", |work| condition(work, "Applied").is_none());

    assert_eq!(object.uid(), uid);
    work.delete();
    object.wait_until_gone();
}

#[test]
fn a_manifest_is_refused_before_it_is_too_deep_to_read_back() {
    let (site, _agent) = running();
    let nested = |name, depth: usize| {
        let mut manifest = application(&site, name);
        let values = (4..depth).fold(json!(1), |inner, _| json!({"a": inner}));
        manifest["spec"]["source"]["helm"] = json!({"valuesObject": values});
        manifest
    };

    let work = submit(&site, &[nested("deep", 100), nested("deeper", 101)], json!({}));

    wait_for_entry(&work, 0, "Available", "True", "");
    wait_for_entry(&work, 1, "Applied", "False", "more than 100 levels");
    assert_eq!(on_spoke(&site, APPLICATION, "deeper").get(), None);
    work.delete();
    work.wait_until_gone();
}

#[test]
fn a_record_deleted_by_hand_is_made_again_around_the_same_objects() {
    let (site, _agent) = running();
    let work = deliver(&site, &config_maps(&site, &["precious"]), json!({}));
    let (record, object) =
        (site.applied_work(work.name()), on_spoke(&site, CONFIG_MAP, "precious"));
    let (record_uid, uid) = (record.uid(), object.uid());

    record.delete();

    let record = record.wait("it is a new one", |it| it["metadata"]["uid"] != record_uid);
    object.wait_for("/metadata/ownerReferences/0/uid", record["metadata"]["uid"].clone());
    assert_eq!(object.uid(), uid);
}

#[test]
fn an_object_moves_between_works_even_behind_a_backlog() {
    let site = Site::new();
    let slow = site.agent().flag("--workload-agent-workers", "1");
    let _agent = slow.flag("--kube-api-qps", "40").flag("--kube-api-burst", "1").start();
    let old = deliver(&site, &config_maps(&site, &["stays", "moves"]), json!({}));
    let object = on_spoke(&site, CONFIG_MAP, "moves");
    let uid = object.uid();

    for _ in 0..10 {
        submit(&site, &config_maps(&site, &[&unique("backlog")]), json!({}));
    }
    let new = submit(&site, &config_maps(&site, &["moves"]), json!({}));
    redeliver(&old, &config_maps(&site, &["stays"]), json!({}));

    new.wait_for_condition("Applied", "True");
    site.applied_work(old.name()).wait_for("/status/appliedResources/1", Value::Null);
    assert_eq!(object.uid(), uid);
}

#[test]
fn a_complete_work_still_orphans() {
    let (site, _agent) = running();
    let complete = json!({"conditionRules": [{"type": "CEL", "condition": "Complete", "celExpressions": ["true"]}]});
    let work = deliver(&site, &config_maps(&site, &["result"]), complete);
    work.wait_for_condition("Complete", "True");

    work.patch(json!({"spec": {"deleteOption": {"propagationPolicy": "Orphan"}}}));

    on_spoke(&site, CONFIG_MAP, "result").wait_for("/metadata/ownerReferences", Value::Null);
}

#[test]
fn a_refused_deletion_shows_on_the_work() {
    let site = Site::new();
    let grant = |verbs: &[&str]| {
        let records = json!({"apiGroups": ["work.open-cluster-management.io"], "resources": ["*"], "verbs": ["*"]});
        site.spoke.grant(
            &site.name,
            json!([records, {"apiGroups": [""], "resources": ["configmaps"], "verbs": verbs}]),
        );
    };
    grant(&["get", "list", "watch", "create"]);
    let limited = site.spoke.kubeconfig_for(&User::unprivileged(&site.name));
    let _agent = site.agent().flag("--spoke-kubeconfig", limited).start();
    let work = deliver(&site, &config_maps(&site, &["a", "b"]), json!({}));
    let wait_for_refusal = |name: &str| {
        let says = |it: &Value| {
            it["message"]
                .to_string()
                .contains(&format!("cannot delete configmaps {}/{name}", site.name))
        };
        work.wait("it names the refusal", |work| {
            condition(work, "DeletionFailed").is_some_and(says)
        });
    };

    redeliver(&work, &config_maps(&site, &["a"]), json!({}));
    wait_for_refusal("b");
    work.delete();
    wait_for_refusal("a");
    grant(&["*"]);
    work.wait_until_gone();
}
