//! `tests/e2e/work_store/parity.rs` puts such writes to a real API server too.

use proptest::{prelude::*, test_runner::RngSeed};
use serde_json::json;

use super::*;

fn key() -> ObjectKey {
    ObjectKey::new("east", "web")
}

fn stored(metadata: &Value) -> ManifestWork {
    let mut work = json!({
        "metadata": {"namespace": "east", "name": "web", "uid": "u", "resourceVersion": "5", "generation": 1},
        "spec": {"workload": {"manifests": [{"a": 1}]}},
    });
    json_patch::merge(&mut work["metadata"], metadata);
    read(&work.into()).unwrap()
}

/// What became of the work, and its generation.
fn gist(outcome: Result<Outcome, Fault>) -> (&'static str, i64) {
    match outcome {
        Ok(Outcome::Stored(work)) if work.is_deleting() => ("deleting", work.generation()),
        Ok(Outcome::Stored(work)) => ("stored", work.generation()),
        Ok(Outcome::Removed(_)) => ("removed", 0),
        Ok(Outcome::Unchanged) => ("unchanged", 0),
        Ok(Outcome::Absent) => ("absent", 0),
        Err(Fault::Changed) => ("conflict", 0),
        Err(Fault::Exists) => ("exists", 0),
        Err(_) => ("invalid", 0),
    }
}

#[test]
fn a_write_holds_only_for_the_work_that_was_read() {
    let merge = |patch: Value| Write::Merge(patch.into());
    let meta = |metadata: Value| merge(json!({"metadata": metadata}));
    let delete = |uid: &str, version: Option<&str>| Write::Delete {
        uid: uid.into(),
        version: version.map(Into::into),
    };
    let (plain, held) = (json!({}), json!({"finalizers": ["a"]}));
    let leaving = json!({"finalizers": ["a"], "deletionTimestamp": "2026-01-01T00:00:00Z"});
    let status = json!({"status": {"conditions": []}, "spec": {"workload": null}});
    let cases = [
        (&plain, Write::Create(json!({"metadata": {}}).into()), ("exists", 0)),
        (&plain, merge(json!({"spec": {"deleteOption": {}}})), ("stored", 2)),
        (&plain, meta(json!({"labels": {"a": "b"}, "uid": "u"})), ("stored", 1)),
        (&plain, meta(json!({"labels": {}, "generation": 9, "name": "x"})), ("unchanged", 0)),
        (&plain, meta(json!({"labels": {"a": "\u{0}"}})), ("invalid", 0)),
        (&plain, meta(json!({"annotations": {"a": "x".repeat(1 << 18)}})), ("invalid", 0)),
        (&plain, meta(json!({"resourceVersion": "4"})), ("conflict", 0)),
        (&plain, meta(json!({"uid": "other"})), ("conflict", 0)),
        (&plain, merge(json!({"spec": 1})), ("invalid", 0)),
        (&plain, merge(json!({"status": {"conditions": []}})), ("unchanged", 0)),
        (&plain, Write::MergeStatus(status.into()), ("stored", 1)),
        (&plain, Write::Replace(json!({"metadata": {}}).into()), ("invalid", 0)),
        (&plain, delete("u", Some("5")), ("removed", 0)),
        (&plain, delete("u", Some("4")), ("conflict", 0)),
        (&plain, delete("other", None), ("conflict", 0)),
        (&held, delete("u", None), ("deleting", 2)),
        (&held, Write::MoveOut("5".into()), ("removed", 0)),
        (&held, Write::MoveOut("4".into()), ("conflict", 0)),
        (&leaving, delete("u", None), ("unchanged", 0)),
        (&leaving, meta(json!({"deletionTimestamp": null})), ("unchanged", 0)),
        (&leaving, meta(json!({"finalizers": ["a", "b"]})), ("invalid", 0)),
        (&leaving, meta(json!({"finalizers": []})), ("removed", 0)),
    ];
    for (metadata, write, expected) in cases {
        let outcome = apply(Some(stored(metadata)), &key(), &write, Timestamp::UNIX_EPOCH);
        assert_eq!(gist(outcome), expected, "{metadata} {}", json!(write));
    }
}

#[test]
fn a_work_has_a_limit_of_size() {
    let mut work = stored(&json!({}));
    assert!(seal(&mut work, 6).unwrap().as_str().contains(r#""resourceVersion":"6""#));
    work.spec.workload.manifests.push(json!({"a": "x".repeat(MAX_BYTES)}).into());
    assert!(matches!(seal(&mut work, 7), Err(Fault::Invalid(why)) if why.contains("may have")));
}

fn any_patch() -> impl Strategy<Value = Value> {
    let names = "metadata|spec|status|uid|name|generation|finalizers|labels|deletionTimestamp";
    let leaf = prop_oneof![
        Just(Value::Null),
        any::<i64>().prop_map(Value::from),
        "[a-z]?".prop_map(Value::from)
    ];
    leaf.prop_recursive(3, 12, 3, move |inner| {
        let object = prop::collection::btree_map(names, inner.clone(), 0..3);
        let list = prop::collection::vec(inner, 0..2);
        prop_oneof![3 => object.prop_map(Value::from_iter), 1 => list.prop_map(Value::from)]
    })
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn no_edit_changes_which_work_it_is_or_deletes_it(patch in any_patch(), kind in 0..4_usize) {
        let write = [Write::Merge, Write::MergeStatus, Write::Replace, Write::Patch][kind];
        let old = stored(&json!({"finalizers": ["a"]}));
        match apply(Some(old.clone()), &key(), &write(patch.into()), Timestamp::UNIX_EPOCH) {
            Ok(Outcome::Stored(new)) => {
                prop_assert_eq!((new.key(), new.uid_str(), new.is_deleting()), (key(), "u", false));
                prop_assert_eq!(new.generation(), 1 + i64::from(new.spec != old.spec));
            }
            other => prop_assert!(matches!(other, Ok(Outcome::Unchanged) | Err(_))),
        }
    }
}
