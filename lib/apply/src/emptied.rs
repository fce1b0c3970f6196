//! Maps and lists that a manifest empties, as in going from `automated: {prune: true}` to
//! `automated: {}`.
//!
//! A server-side apply that removes the last entry leaves a null, which the server then stores,
//! drops or refuses.

use serde_json::{Value, json};

use crate::ownership::{Path, at, child, fields_of, is, locate, others_than, steps, under};

/// The places that a manifest empties.
#[derive(Default)]
pub(crate) struct Emptied {
    places: Vec<Path>,
    live: Value,
}

impl Emptied {
    /// `live` has its `managedFields`. What holds another manager's entry is not emptied.
    pub(crate) fn find(live: Value, manifest: &Value, applier: &str) -> Self {
        let others = others_than(&live, applier);
        let mut places = emptied(fields_of(&live, applier), manifest);
        places.retain(|path| {
            others.iter().all(|entry| steps(at(&entry["fieldsV1"], path)).next().is_none())
        });
        Self { places, live }
    }

    pub(crate) fn is_none(&self) -> bool {
        self.places.is_empty()
    }

    /// The manifest with the live entries in those places, for a server that refuses the null.
    pub(crate) fn padded(&self, manifest: &Value) -> Value {
        let mut padded = manifest.clone();
        self.copy(&self.live, &mut padded);
        padded
    }

    /// Empties those places in `merged`, which is what a server made of the manifest.
    pub(crate) fn restore(&self, merged: &mut Value, manifest: &Value, applier: &str) {
        self.copy(manifest, merged);
        let entries = merged.pointer_mut("/metadata/managedFields").and_then(Value::as_array_mut);
        for entry in entries.into_iter().flatten().filter(|entry| is(entry, applier, "Apply")) {
            for path in &self.places {
                let owned =
                    path.iter().try_fold(&mut entry["fieldsV1"], |it, step| it.get_mut(step));
                if let Some(owned) = owned {
                    *owned = json!({});
                }
            }
        }
    }

    fn copy(&self, source: &Value, target: &mut Value) {
        for (last, parents) in self.places.iter().filter_map(|path| path.split_last()) {
            let parent = locate(source, parents).and_then(|place| place.resolve(source).ok());
            if let Some((name, value)) = parent.and_then(|parent| child(parent, last))
                && let Some(place) = locate(target, parents)
                && let Ok(Value::Object(fields)) = place.resolve_mut(target)
            {
                fields.insert(name, value.clone());
            }
        }
    }
}

/// Whether a manifest has any empty map or list.
pub(crate) fn has_empty(value: &Value) -> bool {
    match value {
        Value::Object(fields) => fields.is_empty() || fields.values().any(has_empty),
        Value::Array(items) => items.is_empty() || items.iter().any(has_empty),
        _ => false,
    }
}

fn emptied(fields: &Value, wanted: &Value) -> Vec<Path> {
    let paths = |(step, below): (&String, &Value)| match child(wanted, step) {
        Some((_, wanted)) if *wanted == json!({}) || *wanted == json!([]) => {
            let had_entries = steps(below).next().is_some() && step.starts_with("f:");
            had_entries.then(|| vec![step.clone()]).into_iter().collect()
        }
        Some((_, wanted)) => under(step, emptied(below, wanted)).collect(),
        None => Vec::new(),
    };
    steps(fields).flat_map(paths).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_the_applier_alone_has_filled_is_emptied() {
        let ours = json!({"f:own": {"f:a": {}}, "f:shared": {"f:a": {}}, "f:bare": {}});
        let metadata = json!({"managedFields": [
            {"manager": "us", "operation": "Apply", "fieldsV1": ours},
            {"manager": "editor", "operation": "Update", "fieldsV1": {"f:shared": {"f:b": {}}}},
        ]});
        let live = json!({"metadata": metadata, "own": {"a": 1}, "shared": {"a": 1, "b": 2}});
        let manifest = json!({"own": {}, "shared": {}, "bare": {}});
        let emptied = Emptied::find(live.clone(), &manifest, "us");
        assert_eq!(emptied.padded(&manifest), json!({"own": {"a": 1}, "shared": {}, "bare": {}}));

        let mut merged = live.clone();
        emptied.restore(&mut merged, &manifest, "us");
        assert_eq!((&merged["own"], &merged["shared"]), (&json!({}), &live["shared"]));
        assert_eq!(fields_of(&merged, "us")["f:own"], json!({}));
    }
}
