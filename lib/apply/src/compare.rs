//! Comparing a manifest with a live object.

use std::hash::{DefaultHasher, Hash, Hasher};

use serde_json::{Map, Value};
use towline_schema::argo;
pub use towline_schema::json::is_zero;

/// Maps that server-side apply replaces whole, so that a key added to one is drift.
const ATOMIC_MAPS: [&str; 2] = ["selector", "nodeSelector"];
/// Other projects share their API group, and to an Argo Rollout `replicas: 0` is not empty.
const ARGO_CD_KINDS: [&str; 3] = ["AppProject", "Application", "ApplicationSet"];

/// What `live` holds at the fields that `wanted` sets. A list is taken whole, since without
/// the schema there is no telling whether another writer may add to it.
pub fn project(wanted: &Value, live: &Value) -> Value {
    let (Value::Object(wanted), Value::Object(live)) = (wanted, live) else { return live.clone() };
    let fields = wanted.iter().filter_map(|(key, wanted)| {
        let live = live.get(key)?;
        Some((
            key.clone(),
            if ATOMIC_MAPS.contains(&key.as_str()) { live.clone() } else { project(wanted, live) },
        ))
    });
    Value::Object(fields.collect())
}

/// Whether `live` is `wanted` plus, at most, more fields in its maps.
pub fn contains(live: &Value, wanted: &Value) -> bool {
    match (live, wanted) {
        (Value::Object(live), Value::Object(wanted)) => wanted.iter().all(|(key, wanted)| {
            live.get(key).map_or(is_zero(wanted), |live| contains(live, wanted))
        }),
        (Value::Array(live), Value::Array(wanted)) => {
            live.len() == wanted.len()
                && live.iter().zip(wanted).all(|(live, wanted)| contains(live, wanted))
        }
        _ => live == wanted,
    }
}

/// Removes from an object what never counts as drift: its status, nulls, empty label and
/// annotation maps and, for Argo CD's kinds, what Argo CD drops or notes when it writes.
pub fn normalise(object: &mut Value) {
    let is_argo = object["apiVersion"].as_str().is_some_and(|v| v.starts_with("argoproj.io/"))
        && ARGO_CD_KINDS.iter().any(|kind| object["kind"] == *kind);
    let Value::Object(fields) = object else { return };
    fields.remove("status");
    let mut metadata = fields.remove("metadata");
    if let Some(Value::Object(inner)) = &mut metadata {
        if is_argo && let Some(Value::Object(annotations)) = inner.get_mut("annotations") {
            annotations.retain(|name, _| !argo::BOOKKEEPING.contains(&name.as_str()));
        }
        prune(inner);
        inner.retain(|_, value| !is_zero(value));
    }
    if is_argo {
        argo::normalise(object);
    } else {
        prune(fields);
    }
    if let Some(metadata) = metadata {
        object["metadata"] = metadata;
    }
}

fn prune(fields: &mut Map<String, Value>) {
    fields.retain(|_, value| {
        match value {
            Value::Object(inner) => prune(inner),
            Value::Array(items) => {
                items.iter_mut().filter_map(Value::as_object_mut).for_each(prune);
            }
            _ => {}
        }
        !value.is_null()
    });
}

/// A digest to compare within one process. It must not be stored.
pub fn fingerprint(value: &impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};
    use serde_json::json;

    use super::*;

    fn object(kind: &str, spec: &Value) -> Value {
        json!({"apiVersion": "argoproj.io/v1alpha1", "kind": kind, "spec": spec})
    }

    fn drifted(kind: &str, wanted: &Value, live: &Value) -> bool {
        let mut wanted = object(kind, wanted);
        let mut seen = project(&wanted, &object(kind, live));
        normalise(&mut wanted);
        normalise(&mut seen);
        wanted != seen
    }

    #[test]
    fn what_argo_cd_drops_is_not_drift() {
        let cases = [
            (
                json!({"destination": {"name": "", "server": "s"}}),
                json!({"destination": {"server": "s"}}),
                false,
            ),
            (
                json!({"source": {"path": "p", "directory": {"recurse": false}}}),
                json!({"source": {"path": "p"}}),
                false,
            ),
            (
                json!({"sources": [{"path": "p", "helm": {}}]}),
                json!({"sources": [{"path": "p"}]}),
                false,
            ),
            (json!({"automated": {"prune": false}}), json!({"automated": {}}), false),
            (json!({"automated": {"prune": false}}), json!({"automated": {"prune": true}}), true),
            (json!({"syncPolicy": {"automated": {}}}), json!({}), true),
            (json!({"automated": {"enabled": false}}), json!({"automated": {}}), true),
            (json!({"revisionHistoryLimit": 0}), json!({}), true),
            (json!({"valuesObject": {"public": false}}), json!({"valuesObject": {}}), true),
            (json!({"kustomize": {"forceCommonLabels": true}}), json!({}), false),
            (json!({"destination": {"name": ""}}), json!({"destination": {"name": "other"}}), true),
        ];
        for (wanted, live, expected) in cases {
            assert_eq!(drifted("Application", &wanted, &live), expected, "{wanted} against {live}");
        }
    }

    #[test]
    fn what_argo_cd_notes_for_itself_is_not_drift() {
        let [mut noted, mut plain] = [json!({argo::BOOKKEEPING[0]: "x"}), json!({})].map(|notes| {
            let mut application = object("Application", &json!({}));
            application["metadata"]["annotations"] = notes;
            application
        });
        normalise(&mut noted);
        normalise(&mut plain);
        assert_eq!(noted, plain);
    }

    #[test]
    fn other_kinds_keep_their_empty_values() {
        let cases = [
            (json!({"replicas": 0}), json!({}), true),
            (
                json!({"replicas": 1, "paused": null}),
                json!({"replicas": 1, "defaulted": true}),
                false,
            ),
            (json!({"args": ["a"]}), json!({"args": ["a", "b"]}), true),
            (json!({"selector": {"a": "1"}}), json!({"selector": {"a": "1", "b": "2"}}), true),
        ];
        for (wanted, live, expected) in cases {
            assert_eq!(drifted("Rollout", &wanted, &live), expected, "{wanted} against {live}");
        }
    }

    fn values() -> impl Strategy<Value = Value> {
        let leaves = prop::sample::select(vec![
            json!(null),
            json!(false),
            json!(0),
            json!(1),
            json!(""),
            json!("x"),
        ]);
        leaves.prop_recursive(4, 24, 4, |inner| {
            let fields = prop::collection::btree_map("[a-c]", inner.clone(), 0..4);
            prop_oneof![
                prop::collection::vec(inner, 0..3).prop_map(Value::from),
                fields.prop_map(|map| json!(map))
            ]
        })
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn an_object_never_drifts_from_its_own_normal_form(spec in values(), argo: bool) {
            let kind = if argo { "Application" } else { "Rollout" };
            let mut live = object(kind, &spec);
            normalise(&mut live);
            prop_assert!(!drifted(kind, &spec, &live["spec"]));
            prop_assert!(contains(&spec, &spec));
        }
    }
}
