//! Reading and editing `managedFields`.
//!
//! An apply removes just those fields that its manager alone owns and no longer sets. So a change
//! of owners, which by itself changes no content, has the next apply remove a field in the same
//! write that makes its other changes.

use std::collections::BTreeSet;

use json_patch::jsonptr::PointerBuf;
use serde_json::{Value, json};

use crate::conflicts::conflicts;

/// The steps to a field as `managedFields` spells them, such as `f:spec` and `k:{"name":"a"}`.
pub(crate) type Path = Vec<String>;

/// Marks a map or an item as owned itself, beside those of its fields that are.
const ITSELF: &str = ".";

/// The part of `value` that one step of `managedFields` leads to, with its name or index.
pub fn child<'v>(value: &'v Value, step: &str) -> Option<(String, &'v Value)> {
    let (way, argument) = step.split_once(':')?;
    if way == "f" {
        return Some((argument.to_owned(), value.get(argument)?));
    }
    let wanted: Value = serde_json::from_str(argument).ok()?;
    let is_meant = |(index, item): &(usize, &Value)| match (way, &wanted) {
        // A manifest may leave out a key that has a default, such as a port's protocol.
        ("k", Value::Object(keys)) => {
            keys.iter().all(|(name, key)| item.get(name).is_none_or(|value| value == key))
        }
        ("i", _) => wanted == *index,
        _ => wanted == **item,
    };
    let mut items = value.as_array()?.iter().enumerate();
    items.find(is_meant).map(|(index, item)| (index.to_string(), item))
}

/// The object's `managedFields` with the updater's entries folded into the applier's.
pub(crate) fn handed_over(object: &Value, updater: &str, applier: &str) -> Option<Vec<Value>> {
    let last_update = entries(object).iter().find(|entry| is(entry, updater, "Update"))?;
    let (moved, mut kept): (Vec<_>, Vec<_>) = entries(object)
        .iter()
        .cloned()
        .partition(|entry| is(entry, updater, "Update") || is(entry, applier, "Apply"));
    let mut fields = json!({});
    for entry in &moved {
        json_patch::merge(&mut fields, &entry["fieldsV1"]);
    }
    if let Some(metadata) = fields.get_mut("f:metadata").and_then(Value::as_object_mut) {
        metadata.remove("f:ownerReferences");
    }
    kept.push(applied_by(applier, last_update, fields));
    Some(kept)
}

/// The `managedFields` of `live`, in which no plain update has a share in what `written` removes:
/// the fields that the applier set and it drops, and those that it sets to null. Another applier's
/// share is meant, and so is an autoscaler's.
pub(crate) fn released(live: &Value, written: &Value, applier: &str) -> Option<Vec<Value>> {
    let (mut ours, mut others) = (fields_of(live, applier).clone(), others_than(live, applier));
    let dropped = dropped(&ours, written);
    let dropped: Vec<_> = dropped.iter().flat_map(|path| leaves(&ours, path)).collect();
    let is_plain =
        |entry: &&mut Value| entry["operation"] == "Update" && entry["subresource"].is_null();
    for entry in others.iter_mut().filter(is_plain) {
        let theirs = &mut entry["fieldsV1"];
        for path in nulled(theirs, written) {
            insert(&mut ours, &path, at(theirs, &path).clone());
            remove(theirs, &path);
        }
        for path in &dropped {
            remove(theirs, path);
        }
    }
    (others != others_than(live, applier)).then(|| joined(others, live, applier, ours))
}

/// How much an applier takes to get a manifest accepted.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Reach {
    /// What is known not to stand beside the manifest.
    Conflicts,
    /// Also the rest of each map or item that the manifest drops, which may be invalid by itself.
    DroppedMaps,
}

/// The `managedFields` of `live`, in which the applier alone owns what may have made the server
/// refuse `wanted`. Without `force`, it takes only what nobody else owns.
pub(crate) fn claimed(
    live: &Value,
    wanted: &Value,
    applier: &str,
    force: bool,
    reach: Reach,
) -> Option<Vec<Value>> {
    let (mut ours, mut others) = (fields_of(live, applier).clone(), others_than(live, applier));
    let mut paths = if reach == Reach::DroppedMaps { dropped(&ours, wanted) } else { Vec::new() };
    let is_map = |path: &Path| {
        locate(live, path).is_some_and(|place| place.resolve(live).is_ok_and(Value::is_object))
    };
    // Labels and annotations do not depend on each other.
    paths.retain(|path| is_map(path) && !path.iter().any(|step| step == "f:metadata"));
    let mut is_changed = false;
    for path in paths.into_iter().chain(conflicts(wanted, live)) {
        let is_anothers = others.iter().any(|entry| at(&entry["fieldsV1"], &path).is_object());
        if force || !is_anothers {
            for entry in &mut others {
                remove(&mut entry["fieldsV1"], &path);
            }
            is_changed |= is_anothers || at(&ours, &path).is_null();
            insert(&mut ours, &path, json!({}));
        }
    }
    is_changed.then(|| joined(others, live, applier, ours))
}

/// The `managedFields` of `live`, without the change from those of `before` to `changed`. What
/// others have written since then stays theirs.
pub(crate) fn restored(live: &Value, before: &Value, changed: &[Value]) -> Vec<Value> {
    let is_same = |one: &Value, other: &Value| {
        let names = ["manager", "operation", "subresource"];
        // A manager's updates have an entry for each version.
        names.iter().all(|name| one[name] == other[name])
            && (one["operation"] == "Apply" || one["apiVersion"] == other["apiVersion"])
    };
    let (now, before) = (entries(live), entries(before));
    // The server drops an entry that has lost all its fields.
    let gone = before.iter().filter(|entry| !now.iter().any(|other| is_same(entry, other)));
    let restore = |entry: &Value| {
        let [now, before, changed] = [now, before, changed].map(|entries| {
            let found = entries.iter().find(|other| is_same(entry, other));
            found.map(|found| members(&found["fieldsV1"])).unwrap_or_default()
        });
        let mut entry = entry.clone();
        entry["fieldsV1"] = json!({});
        for path in &(&now - &(&changed - &before)) | &(&before - &changed) {
            insert(&mut entry["fieldsV1"], &path, json!({ITSELF: {}}));
        }
        entry
    };
    now.iter().chain(gone).map(restore).collect()
}

/// All that `fields` owns.
fn members(fields: &Value) -> BTreeSet<Path> {
    let paths = |(step, below): (&String, &Value)| {
        let is_owned = below.get(ITSELF).is_some() || steps(below).next().is_none();
        let paths = is_owned.then(Path::new).into_iter().chain(members(below));
        under(step, paths.collect()).collect::<Vec<_>>()
    };
    steps(fields).flat_map(paths).collect()
}

/// `object` without the fields that the applier set and `wanted` drops.
pub(crate) fn without_dropped(mut object: Value, wanted: &Value, applier: &str) -> Value {
    let ours = fields_of(&object, applier).clone();
    for path in dropped(&ours, wanted).iter().flat_map(|path| leaves(&ours, path)) {
        if let Some(place) = locate(&object, &path) {
            place.delete(&mut object);
        }
    }
    object
}

pub(crate) fn locate(mut value: &Value, path: &[String]) -> Option<PointerBuf> {
    let mut place = PointerBuf::new();
    for step in path {
        let (name, part) = child(value, step)?;
        place.push_back(name);
        value = part;
    }
    Some(place)
}

fn entries(object: &Value) -> &[Value] {
    object["metadata"]["managedFields"].as_array().map_or(&[], Vec::as_slice)
}

pub(crate) fn is(entry: &Value, manager: &str, operation: &str) -> bool {
    entry["manager"] == manager && entry["operation"] == operation && entry["subresource"].is_null()
}

pub(crate) fn fields_of<'v>(object: &'v Value, applier: &str) -> &'v Value {
    let entry = entries(object).iter().find(|entry| is(entry, applier, "Apply"));
    entry.map_or(&Value::Null, |entry| &entry["fieldsV1"])
}

pub(crate) fn others_than(object: &Value, applier: &str) -> Vec<Value> {
    entries(object).iter().filter(|entry| !is(entry, applier, "Apply")).cloned().collect()
}

/// `others`, and an entry that gives `fields` to the applier.
fn joined(mut others: Vec<Value>, live: &Value, applier: &str, fields: Value) -> Vec<Value> {
    let own = entries(live).iter().find(|entry| is(entry, applier, "Apply"));
    others.push(applied_by(applier, own.unwrap_or(live), fields));
    others
}

/// An entry with the version and time of `like`.
fn applied_by(applier: &str, like: &Value, fields: Value) -> Value {
    let mut entry = json!({
        "manager": applier,
        "operation": "Apply",
        "apiVersion": like["apiVersion"],
        "time": like["time"],
        "fieldsType": "FieldsV1",
    });
    entry["fieldsV1"] = fields;
    entry
}

pub(crate) fn steps(fields: &Value) -> impl Iterator<Item = (&String, &Value)> {
    fields.as_object().into_iter().flatten().filter(|(step, _)| *step != ITSELF)
}

pub(crate) fn at<'v>(fields: &'v Value, path: &[String]) -> &'v Value {
    path.iter().fold(fields, |fields, step| &fields[step])
}

/// The outermost parts of `fields` that `wanted` lacks. A list is never one: its items are.
fn dropped(fields: &Value, wanted: &Value) -> Vec<Path> {
    let mut found = Vec::new();
    for (step, below) in steps(fields) {
        let is_list = steps(below).any(|(step, _)| !step.starts_with("f:"));
        let paths = match child(wanted, step).filter(|(_, wanted)| !wanted.is_null()) {
            Some((_, wanted)) => dropped(below, wanted),
            None if is_list => dropped(below, &Value::Null),
            None => vec![Path::new()],
        };
        found.extend(under(step, paths));
    }
    found
}

/// The outermost parts of `fields` that `written` sets to null.
fn nulled(fields: &Value, written: &Value) -> Vec<Path> {
    let paths = |(step, below): (&String, &Value)| match child(written, step) {
        Some((_, Value::Null)) => vec![vec![step.clone()]],
        Some((_, written)) => under(step, nulled(below, written)).collect(),
        None => Vec::new(),
    };
    steps(fields).flat_map(paths).collect()
}

pub(crate) fn under(step: &str, paths: Vec<Path>) -> impl Iterator<Item = Path> {
    paths.into_iter().map(move |path| [vec![step.to_owned()], path].concat())
}

/// The single fields and whole list items that `fields` has at or under `path`.
fn leaves(fields: &Value, path: &Path) -> Vec<Path> {
    let is_item = path.last().is_some_and(|step| !step.starts_with("f:"));
    let below = steps(at(fields, path)).filter(|_| !is_item);
    let found: Vec<_> = below
        .flat_map(|(step, _)| leaves(fields, &[path.clone(), vec![step.clone()]].concat()))
        .collect();
    if found.is_empty() { vec![path.clone()] } else { found }
}

fn insert(fields: &mut Value, path: &[String], below: Value) {
    json_patch::merge(fields, &path.iter().rev().fold(below, |below, step| json!({step: below})));
}

/// Also removes the parents that this empties, which would otherwise count as owned.
fn remove(fields: &mut Value, path: &[String]) {
    let (Some((step, rest)), Value::Object(fields)) = (path.split_first(), fields) else { return };
    let Some(below) = fields.get_mut(step).filter(|below| !at(below, rest).is_null()) else {
        return;
    };
    remove(below, rest);
    if rest.is_empty() || steps(below).next().is_none() {
        fields.remove(step);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// An object with these fields of an applier `us`, and of an `editor`.
    fn live(ours: &Value, operation: &str, theirs: &Value) -> Value {
        json!({"strategy": {"rollingUpdate": {}}, "probe": {}, "replicas": 2, "metadata": {"managedFields": [
            {"manager": "editor", "operation": operation, "fieldsV1": theirs},
            {"manager": "us", "operation": "Apply", "fieldsV1": ours},
        ]}})
    }

    #[test]
    fn a_dropped_field_is_released_by_updaters_only() {
        let ours = json!({"f:a": {}, "f:m": {"f:b": {}}, "f:l": {"v:1": {}}});
        let theirs = json!({
            "f:a": {}, "f:m": {".": {}, "f:b": {}, "f:added": {}}, "f:l": {".": {}, "v:1": {}},
        });
        let released =
            |operation, wanted| released(&live(&ours, operation, &theirs), &wanted, "us");
        let left = json!({"f:a": {}, "f:m": {".": {}, "f:added": {}}});
        assert_eq!(released("Update", json!({"a": 1})).unwrap()[0]["fieldsV1"], left);
        assert_eq!(released("Apply", json!({"a": 1})), None);
        assert_eq!(released("Update", json!({"a": 1, "m": {"b": 1}, "l": [1]})), None);
    }

    #[test]
    fn a_null_takes_its_field_from_updaters_only() {
        let theirs = json!({"f:m": {"f:a": {"f:b": {}}, "f:c": {}}});
        let written = json!({"m": {"a": null}});
        let released = |operation| released(&live(&json!({}), operation, &theirs), &written, "us");
        let entries = released("Update").unwrap();
        assert_eq!(entries[0]["fieldsV1"], json!({"f:m": {"f:c": {}}}));
        assert_eq!(entries[1]["fieldsV1"], json!({"f:m": {"f:a": {"f:b": {}}}}));
        assert_eq!(released("Apply"), None);
    }

    #[test]
    fn a_claim_takes_from_others_only_by_force() {
        let wanted = json!({"strategy": {"type": "Recreate"}});
        let (none, default) = (json!({}), json!({"f:strategy": {"f:rollingUpdate": {}}}));
        let [probe, tuned] = ["f:exec", "f:period"].map(|field| json!({"f:probe": {field: {}}}));
        let mut both = default.clone();
        json_patch::merge(&mut both, &probe);
        let cases = [
            (&none, &none, false, Some([&none, &default])),
            (&none, &default, true, Some([&none, &default])),
            (&none, &default, false, None),
            (&default, &none, true, None),
            (&both, &tuned, true, Some([&none, &both])),
            (&both, &tuned, false, None),
        ];
        for (ours, theirs, force, expected) in cases {
            let live = live(ours, "Update", theirs);
            let entries = claimed(&live, &wanted, "us", force, Reach::DroppedMaps);
            let fields = entries.as_ref().map(|entries| [0, 1].map(|at| &entries[at]["fieldsV1"]));
            assert_eq!(fields, expected, "{ours} {theirs} {force}");
        }
    }

    #[test]
    fn a_claim_takes_a_dropped_map_last_and_a_dropped_number_never() {
        let shared = json!({"f:probe": {"f:exec": {}}, "f:replicas": {}});
        let live = live(&shared, "Update", &shared);
        let claimed = |reach| claimed(&live, &json!({}), "us", true, reach);
        assert_eq!(claimed(Reach::Conflicts), None);
        assert_eq!(claimed(Reach::DroppedMaps).unwrap()[0]["fieldsV1"], json!({"f:replicas": {}}));
    }

    #[test]
    fn a_change_of_owners_is_undone_and_later_writes_are_not() {
        let (ours, theirs) = (json!({"f:a": {}}), json!({"f:m": {".": {}, "f:b": {}}}));
        let before = live(&ours, "Update", &theirs);
        let changed = released(&before, &json!({"a": 1, "m": {"b": null}}), "us").unwrap();
        let later = json!({"manager": "later", "operation": "Update", "fieldsV1": {"f:c": {}}});
        let now = json!({"metadata": {"managedFields": [changed[1], later]}});
        let restored = restored(&now, &before, &changed);
        let owned: Vec<_> = restored.iter().map(|entry| members(&entry["fieldsV1"])).collect();
        assert_eq!(owned, [&ours, &later["fieldsV1"], &theirs].map(members));
    }
}
