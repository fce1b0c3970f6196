use serde_json::Value;
use towline_schema::{argo::SYNC_OPTIONS, rollout::annotation::MARK};

use super::*;
use crate::{
    compare::ResourceState,
    spec::SyncOptions,
    sync::removal::Cause,
    testing::{extra, owner},
};

fn app(annotations: &Value) -> Application {
    serde_json::from_str(&json!({"metadata": {"annotations": annotations}}).to_string()).unwrap()
}

/// An Application's objects, of which some have left Git.
fn objects(left: usize, total: usize) -> Vec<ManagedResource> {
    let object = |index: usize| ManagedResource {
        state: if index < left { ResourceState::Extra } else { ResourceState::Synced },
        ..extra("Pod", &index.to_string(), json!({}))
    };
    (0..total).map(object).collect()
}

fn next(before: &Hold, annotations: &Value, resources: &[ManagedResource], second: i64) -> Hold {
    let (options, owner) = (SyncOptions::default(), &owner());
    let removal = Removal { cause: Cause::Prune, resources, options, owner };
    before.next(&app(annotations), Prospect::Due(&removal), Timestamp::from_second(second).unwrap())
}

#[test]
fn a_prune_is_held_if_it_is_over_the_limit_and_over_half() {
    let cases = [
        (None, 12, 13, true),
        (None, 10, 11, false),
        (None, 11, 21, true),
        (None, 11, 22, false),
        (Some("12"), 12, 13, false),
        (Some("2"), 3, 5, true),
        (Some("2"), 3, 6, false),
        (Some("0"), 1, 50, true),
        (Some("0"), 0, 50, false),
        (Some("many"), 1, 50, true),
        (Some("-1"), 1, 50, true),
        (Some(""), 1, 50, true),
    ];
    for (limit, left, total, is_held) in cases {
        let annotations = limit.map_or(json!({}), |limit| json!({PRUNE_LIMIT: limit}));
        let hold = next(&Hold::None, &annotations, &objects(left, total), 0);
        assert_eq!(matches!(hold, Hold::Held(_)), is_held, "{left} of {total}, limit {limit:?}");
    }
}

#[test]
fn an_object_that_stays_anyway_is_not_counted_or_shown() {
    let mut resources = objects(11, 11);
    resources.push(extra("Pod", "kept", json!({SYNC_OPTIONS: "Prune=false"})));
    let hold = next(&Hold::None, &json!({}), &resources, 0);
    let prune = hold.prune().unwrap();
    assert_eq!((prune.count, prune.total, prune.objects.len()), (11, 12, 11));
}

#[test]
fn an_approval_covers_only_the_objects_of_its_own_hold() {
    let held = next(&Hold::None, &json!({}), &objects(12, 14), 0);
    let (unapproved, approved) = (json!({}), json!({PRUNE_APPROVED: held.prune().unwrap().id}));
    let mut recreated = objects(12, 14);
    recreated[0].live.as_mut().unwrap().identity["metadata"]["uid"] = "new".into();
    let cases = [
        ("the sync has added objects", &held, &unapproved, objects(12, 40), "Held"),
        ("reverted", &held, &unapproved, objects(0, 14), "None"),
        ("approved", &held, &approved, objects(12, 14), "Approved"),
        ("one more has left Git", &held, &approved, objects(13, 14), "Held"),
        ("one is another object by now", &held, &approved, recreated, "Held"),
        ("reverted, and removed again", &Hold::None, &approved, objects(12, 14), "Held"),
    ];
    for (name, before, annotations, resources, expected) in cases {
        let after = next(before, annotations, &resources, 1);
        assert!(format!("{after:?}").starts_with(expected), "{name}: {after:?}");
    }
}

#[test]
fn a_hold_outlasts_a_broken_source_but_not_the_policy() {
    let held = next(&Hold::None, &json!({}), &objects(12, 13), 0);
    let after = |prospect| held.next(&app(&json!({})), prospect, Timestamp::MAX);
    assert_eq!((after(Prospect::Unknown), after(Prospect::Nothing)), (held.clone(), Hold::None));
}

#[test]
fn a_rollback_holds_what_may_hold_data_whatever_the_limit() {
    let marked = |mark: Value| json!({MARK: mark.to_string(), PRUNE_LIMIT: "3"});
    let (back, forward) = (marked(json!({"rollbackOf": 7})), marked(json!({"change": 8})));
    let with = |kind: &str, pods| {
        let mut resources = objects(pods, pods + 2);
        let mut data = extra(kind, "data", json!({}));
        if kind.starts_with("Application") {
            data.id.group = "argoproj.io".into();
        }
        resources.push(data);
        resources
    };
    let cases = [
        (&back, with("PersistentVolumeClaim", 1), Some((1, Some(7)))),
        (&back, with("Namespace", 0), Some((1, Some(7)))),
        (&back, with("PersistentVolume", 0), Some((1, Some(7)))),
        (&back, with("Application", 0), Some((1, Some(7)))),
        (&back, with("ApplicationSet", 0), Some((1, Some(7)))),
        (&back, with("PersistentVolumeClaim", 3), Some((4, Some(7)))),
        (&forward, with("PersistentVolumeClaim", 3), Some((4, None))),
        (&back, with("ConfigMap", 1), None),
        (&forward, with("PersistentVolumeClaim", 1), None),
    ];
    for (index, (annotations, resources, expected)) in cases.into_iter().enumerate() {
        let hold = next(&Hold::None, annotations, &resources, 0);
        let seen = hold.prune().map(|prune| (prune.count, prune.rollback_of));
        assert_eq!(seen, expected, "case {index}");
        assert_eq!(next(&hold, annotations, &resources, 1), hold, "case {index}");
    }
}

#[test]
fn a_sync_that_was_pruning_before_the_rollback_approves_no_loss_of_data() {
    let app = app(&json!({MARK: r#"{"rollbackOf": 7}"#}));
    let resources = &[extra("PersistentVolumeClaim", "data", json!({}))];
    let (options, owner) = (SyncOptions::default(), &owner());
    let removal = Removal { cause: Cause::Prune, resources, options, owner };
    let next = |hold: &Hold| hold.next(&app, Prospect::UnderWay(&removal), Timestamp::MAX);
    let message = next(&next(&Hold::None)).message().unwrap();
    assert!(message.contains("the rollback of change 7"), "{message}");
}

#[test]
fn a_rollback_over_the_limit_is_held_whole_and_warns_of_data() {
    let hold = next(&Hold::None, &json!({MARK: r#"{"rollbackOf": 7}"#}), &objects(12, 13), 0);
    let stored = Hold::of(&app(&json!({HELD_PRUNE: json!(hold.prune()).to_string()})));
    assert!(stored == hold && hold.is_of_everything());
    let message = hold.message().unwrap();
    let said = ["rollback of change 7", "data", "Revert"].map(|words| message.contains(words));
    assert_eq!(said, [true, true, false], "{message}");
}
