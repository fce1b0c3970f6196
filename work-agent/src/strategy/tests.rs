use proptest::{prelude::*, test_runner::RngSeed};
use serde_json::{Value, json};
use towline_schema::work::wire::annotation::CONFIG_HASH;

use super::{
    drift::{Diff, History, Write},
    intent::Intent,
};
use crate::metadata::annotation;

fn intent(manifest: &Value, strategy: &Value) -> Intent {
    Intent::new(&manifest.into(), false, serde_json::from_value(strategy.clone()).ok().as_ref())
}

fn object(api_version: &str, kind: &str, content: &Value) -> Value {
    let mut object = json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": "test", "namespace": "default"}});
    json_patch::merge(&mut object, content);
    object
}

fn body(write: Write) -> Value {
    let (Write::Create(body) | Write::Replace(body) | Write::Recreate(body) | Write::Apply(body)) =
        write;
    body
}

#[test]
fn update_keeps_what_each_kind_needs() {
    let rbac = "rbac.authorization.k8s.io/v1";
    let inject = json!({"labels": {"config.openshift.io/inject-trusted-cabundle": "true"}});
    let hook = |config| json!({"webhooks": [{"name": "a", "clientConfig": config}]});
    let class = |choice| json!({"metadata": {"annotations": {"storageclass.kubernetes.io/is-default-class": choice}}});
    let token = |data| json!({"type": "kubernetes.io/service-account-token", "data": data});
    // Each manifest asks for nothing that the live object lacks.
    let cases = [
        ("v1", "ServiceAccount", json!({}), json!({"secrets": [{"name": "token"}]})),
        ("v1", "Pod", json!({"spec": {"nodeName": "a"}}), json!({"spec": {"nodeName": "b"}})),
        (
            "v1",
            "ConfigMap",
            json!({"metadata": inject}),
            json!({"metadata": inject, "data": {"ca-bundle.crt": "x"}}),
        ),
        ("v1", "Secret", token(json!({"a": "eA=="})), token(json!({"a": "eA==", "token": "eQ=="}))),
        (
            "v1",
            "PersistentVolumeClaim",
            json!({"spec": {}}),
            json!({"spec": {"volumeName": "pv-1"}}),
        ),
        (
            rbac,
            "ClusterRole",
            json!({"aggregationRule": {"a": 1}}),
            json!({"aggregationRule": {"a": 1}, "rules": [1]}),
        ),
        (
            "admissionregistration.k8s.io/v1",
            "ValidatingWebhookConfiguration",
            hook(json!({"url": "u"})),
            hook(json!({"url": "u", "caBundle": "x"})),
        ),
        ("storage.k8s.io/v1", "StorageClass", class("true"), class("false")),
        (
            "example.com/v1",
            "Widget",
            json!({"status": {"a": 1}}),
            json!({"status": {"a": 2}, "metadata": {"finalizers": ["x"]}}),
        ),
    ];
    for (api_version, kind, wanted, live) in cases {
        let (wanted, live) = (object(api_version, kind, &wanted), object(api_version, kind, &live));
        let plan = intent(&wanted, &Value::Null).diff(Some(&live), History::Unknown).unwrap();
        assert_eq!(plan, Diff::default(), "{kind}");
    }
}

#[test]
fn only_changes_that_the_server_forbids_recreate() {
    let cases = [
        ("v1", "Secret", json!({"type": "kubernetes.io/tls"}), json!({"type": "Opaque"}), true),
        (
            "v1",
            "Secret",
            json!({"data": {"a": "eA=="}}),
            json!({"type": "Opaque", "immutable": true}),
            true,
        ),
        ("v1", "Secret", json!({"data": {"a": "eA=="}}), json!({"type": "Opaque"}), false),
        ("v1", "ConfigMap", json!({"data": {"a": "x"}}), json!({"immutable": true}), false),
        (
            "storage.k8s.io/v1",
            "StorageClass",
            json!({"provisioner": "b"}),
            json!({"provisioner": "a"}),
            true,
        ),
        (
            "storage.k8s.io/v1",
            "StorageClass",
            json!({"allowVolumeExpansion": true}),
            json!({"reclaimPolicy": "Delete"}),
            false,
        ),
    ];
    for (api_version, kind, wanted, live, recreates) in cases {
        let (wanted, live) = (object(api_version, kind, &wanted), object(api_version, kind, &live));
        let write = intent(&wanted, &Value::Null)
            .diff(Some(&live), History::Unknown)
            .unwrap()
            .write
            .unwrap();
        assert_eq!(matches!(write, Write::Recreate(_)), recreates, "{wanted}");
    }
}

#[test]
fn a_trailing_dash_removes_a_key() {
    let with = |labels| object("v1", "ConfigMap", &json!({"metadata": {"labels": labels}}));
    let intent = intent(&with(json!({"a-": "", "b": "1"})), &Value::Null);
    for live in [None, Some(with(json!({"a": "1"})))] {
        let written = body(intent.diff(live.as_ref(), History::Unknown).unwrap().write.unwrap());
        assert_eq!(written["metadata"]["labels"], json!({"b": "1"}));
    }
}

#[test]
fn the_config_hash_is_ocms() {
    let manifest = object("v1", "ConfigMap", &json!({"data": {"foo1": "bar1", "local": "x"}}));
    let ignored = json!([{"jsonPaths": [".data.local"]}]);
    let intent = intent(
        &manifest,
        &json!({"type": "ServerSideApply", "serverSideApply": {"ignoreFields": ignored}}),
    );
    let written = body(intent.diff(None, History::Unknown).unwrap().write.unwrap());
    assert_eq!(annotation(&written, CONFIG_HASH), Some("4c07ba481d04e9c38e5ed3bf24139537"));
    assert_eq!(written["data"]["local"], "x");
}

fn tree() -> impl Strategy<Value = Value> {
    let key = || {
        prop::sample::select(vec!["a", "b", "name", "data", "labels", "annotations", "spec", "a-"])
    };
    let leaf = prop_oneof![
        Just(Value::Null),
        any::<bool>().prop_map(Value::from),
        "[ab]?".prop_map(Value::from)
    ];
    leaf.prop_recursive(3, 16, 3, move |inner| {
        prop_oneof![
            prop::collection::vec(inner.clone(), 0..3).prop_map(Value::from),
            prop::collection::vec((key(), inner), 0..4).prop_map(Value::from_iter),
        ]
    })
}

fn strategy() -> impl Strategy<Value = Value> {
    let ignored = json!([
        {"condition": "OnSpokePresent", "jsonPaths": [".spec.a", ".stringData.a"]},
        {"condition": "OnSpokeChange", "jsonPaths": [".spec.b[*]", ".metadata.annotations.a"]},
    ]);
    let ignoring = json!({"type": "ServerSideApply", "serverSideApply": {"ignoreFields": ignored}});
    prop::sample::select(vec![Value::Null, json!({"type": "ServerSideApply"}), ignoring])
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn whatever_a_server_makes_of_a_write_ends_the_writing(wanted in tree(), stored in tree(), strategy in strategy()) {
        let widget = |spec| object("example.com/v1", "Widget", &json!({"spec": spec}));
        let (intent, live) = (intent(&widget(wanted), &strategy), widget(stored));
        let residue = intent.diff(Some(&live), History::Settled { residue: None }).unwrap().residue;
        prop_assert_eq!(intent.diff(Some(&live), History::Settled { residue }).unwrap().write, None);
    }

    #[test]
    fn an_update_leaves_nothing_more_to_update(wanted in tree(), stored in tree()) {
        let widget = |spec| object("example.com/v1", "Widget", &json!({"spec": spec}));
        let (intent, live) = (intent(&widget(wanted), &Value::Null), widget(stored));
        let after = intent.diff(Some(&live), History::Unknown).unwrap().write.map_or(live, body);
        prop_assert_eq!(intent.diff(Some(&after), History::Unknown).unwrap(), Diff::default());
    }

    #[test]
    fn a_manifest_of_any_shape_is_written_under_its_own_name_or_refused(
        kind in prop::sample::select(vec![("v1", "Secret"), ("v1", "ConfigMap"), ("v1", "Service"), ("batch/v1", "Job"), ("admissionregistration.k8s.io/v1", "X")]),
        junk in [tree(), tree(), tree(), tree()],
        strategy in strategy(),
        exists in any::<bool>(),
    ) {
        let [a, b, c, d] = junk;
        let content = json!({"metadata": {"labels": a, "annotations": b}, "spec": c, "webhooks": c, "data": d, "stringData": a});
        let live = object(kind.0, kind.1, &json!({"data": {"a": "eA=="}, "spec": {"selector": {"a": "b"}}, "webhooks": [{"name": "a"}]}));
        let plan = intent(&object(kind.0, kind.1, &content), &strategy).diff(exists.then_some(&live), History::Unknown);
        if let Some(written) = plan.ok().and_then(|plan| plan.write).map(body) {
            prop_assert_eq!(&written["metadata"]["name"], "test");
        }
    }
}

fn is_left_alone(intent: &Intent, live: &Value, history: History) -> bool {
    intent.diff(Some(live), history).unwrap().write.is_none()
}

#[test]
fn a_field_removed_while_the_agent_was_away_is_drift_even_if_it_was_false() {
    let with = |spec| object("example.com/v1", "Widget", &json!({"spec": spec}));
    let intent = intent(&with(json!({"privileged": false})), &Value::Null);
    let history = History::Reported { untouched: true };
    assert!(is_left_alone(&intent, &with(json!({"privileged": false, "defaulted": 1})), history));
    assert!(!is_left_alone(&intent, &with(json!({"defaulted": 1})), history));
}

#[test]
fn ignored_list_items_that_share_a_name_keep_their_own_values() {
    let mounts = json!([{"name": "data", "subPath": "a"}, {"name": "data", "subPath": "b"}]);
    let manifest = object("example.com/v1", "Widget", &json!({"mounts": mounts}));
    let options = json!({"ignoreFields": [{"jsonPaths": [".mounts[*].subPath"]}]});
    let intent = intent(&manifest, &json!({"type": "ServerSideApply", "serverSideApply": options}));
    let written = body(intent.diff(Some(&manifest), History::Unknown).unwrap().write.unwrap());
    assert_eq!(written["mounts"], mounts);
}

#[test]
fn a_load_balancers_address_stays_until_the_hub_changes_the_service() {
    let on_port = |port| {
        intent(
            &object("v1", "Service", &json!({"spec": {"ports": [{"port": port}]}})),
            &Value::Null,
        )
    };
    let mut live = body(on_port(80).diff(None, History::Unknown).unwrap().write.unwrap());
    live["spec"]["loadBalancerIP"] = json!("192.0.2.1");
    assert!(is_left_alone(&on_port(80), &live, History::Unknown));
    let written = body(on_port(81).diff(Some(&live), History::Unknown).unwrap().write.unwrap());
    assert_eq!(written["spec"], json!({"ports": [{"port": 81}]}));
}
