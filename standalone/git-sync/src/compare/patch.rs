//! Writing down how two versions of an object differ, for people.
//!
//! Fields that stay are left out, apart from the names that tell list items apart. So a patch is
//! the same on clusters that differ elsewhere, and shows no more of the live object than changes.

use std::time::Duration;

use serde_json::{Map, Value};
use similar::{ChangeTag, TextDiff};
use towline_apply::secret::masked;
use towline_schema::text::prefix;

use crate::{json::digest, resource::ResourceId};

const MAX_BYTES: usize = 32 << 10;
/// Enough for the fields above a change, and little of a long text around one.
const CONTEXT_LINES: usize = 10;
/// Stands for the value of a field of which only the name is shown.
const HEADING: &str = "towline-heading";
/// After this a longer patch than need be is good enough.
const PATIENCE: Duration = Duration::from_secs(1);

/// Lines of YAML that start with `+`, `-` or a space. `before` is null for a new object.
///
/// Only `id` can tell a Secret, as an Application may have any field ignored, even `kind`.
pub(crate) fn patch(id: &ResourceId, mut before: Value, mut after: Value) -> String {
    if id.is("", "Secret") {
        (before, after) = masked(before, after);
    }
    for object in [&mut before, &mut after] {
        drop_identity(object);
    }
    let (before, after) = differing(before, after);
    let [before, after] = [before, after].map(yaml);
    let diff = TextDiff::configure().timeout(PATIENCE).diff_lines(&before, &after);
    let mut hunks = Vec::new();
    for hunk in diff.grouped_ops(CONTEXT_LINES) {
        let lines = hunk.iter().flat_map(|operation| diff.iter_changes(operation)).map(|line| {
            let sign = match line.tag() {
                ChangeTag::Equal => ' ',
                ChangeTag::Delete => '-',
                ChangeTag::Insert => '+',
            };
            [sign.encode_utf8(&mut [0; 1]), " ", line.value()].concat()
        });
        hunks.push(lines.collect::<String>());
    }
    cut(hunks.join("  …\n"))
}

/// The heading of a patch names the object.
fn drop_identity(object: &mut Value) {
    let Value::Object(fields) = object else { return };
    if let Some(Value::Object(metadata)) = fields.get_mut("metadata") {
        metadata.retain(|field, _| !["name", "namespace"].contains(&field.as_str()));
    }
    fields.retain(|field, value| match field.as_str() {
        "apiVersion" | "kind" => false,
        _ => value.as_object().is_none_or(|inner| !inner.is_empty()),
    });
}

/// Both values, less what they have in common.
fn differing(before: Value, after: Value) -> (Value, Value) {
    match (before, after) {
        (Value::Object(before), Value::Object(after)) => {
            let (before, after) = differing_fields(before, after);
            (before.into(), after.into())
        }
        (Value::Array(before), Value::Array(after)) => {
            let (before, after) = differing_items(before, after);
            (before.into(), after.into())
        }
        others => others,
    }
}

/// A map or list that has nothing left would be written `{}` or `[]`, which would look like a change.
fn heading_if_empty(value: Value) -> Value {
    let is_empty =
        value.as_object().is_some_and(Map::is_empty) || value.as_array().is_some_and(Vec::is_empty);
    if is_empty { HEADING.into() } else { value }
}

type Fields = Map<String, Value>;

fn differing_fields(before: Fields, mut after: Fields) -> (Fields, Fields) {
    let mut kept = Fields::new();
    for (field, old) in before {
        match after.remove(&field) {
            Some(new) if new == old => {}
            Some(new) => {
                let is_alike = std::mem::discriminant(&old) == std::mem::discriminant(&new);
                let shown = |side| if is_alike { heading_if_empty(side) } else { side };
                let [old, new] = <[_; 2]>::from(differing(old, new)).map(shown);
                kept.insert(field.clone(), old);
                after.insert(field, new);
            }
            None => drop(kept.insert(field, old)),
        }
    }
    (kept, after)
}

/// Items are matched by name, as containers, ports and variables are. A list with no such names, or
/// one whose order changes, is kept whole.
fn differing_items(before: Vec<Value>, after: Vec<Value>) -> (Vec<Value>, Vec<Value>) {
    let names = |items: &[Value]| -> Option<Vec<String>> {
        let names: Vec<String> = items
            .iter()
            .map(|item| item["name"].as_str().map(Into::into))
            .collect::<Option<_>>()?;
        (names.iter().collect::<std::collections::HashSet<_>>().len() == names.len())
            .then_some(names)
    };
    let Some((old_names, new_names)) = names(&before).zip(names(&after)) else {
        return (before, after);
    };
    let shared = old_names.iter().filter(|name| new_names.contains(name));
    if !shared.eq(new_names.iter().filter(|name| old_names.contains(name))) {
        return (before, after);
    }
    let by_name = |names: &[String], items| names.iter().cloned().zip(items).collect::<Fields>();
    let (before, after) = differing_fields(by_name(&old_names, before), by_name(&new_names, after));
    let listed = |names: Vec<String>, mut items: Fields| {
        let kept = names.into_iter().filter_map(|name| {
            let mut item = Some(items.remove(&name)?).filter(Value::is_object).unwrap_or_default();
            item["name"] = name.into();
            Some(item)
        });
        kept.collect()
    };
    (listed(old_names, before), listed(new_names, after))
}

fn yaml(mut value: Value) -> String {
    if value.as_object().is_none_or(Map::is_empty) {
        return String::new();
    }
    value.sort_all_objects();
    let text = serde_saphyr::to_string(&value).unwrap_or_else(|_| format!("{value:#}\n"));
    text.replace(&format!(": {HEADING}\n"), ":\n")
}

/// The digest keeps patches apart that differ only in what is cut.
fn cut(patch: String) -> String {
    if patch.len() <= MAX_BYTES {
        return patch;
    }
    let kept = prefix(&patch, MAX_BYTES).rsplit_once('\n').map_or("", |(lines, _)| lines);
    let (limit, digest) = (MAX_BYTES >> 10, digest(patch.as_str().into()));
    format!("{kept}\n  … cut after {limit} KiB; the whole has the digest {digest}\n")
}

#[cfg(test)]
mod tests {
    use proptest::{
        prelude::*,
        test_runner::{Config, RngSeed},
    };
    use serde_json::json;

    use super::*;

    fn patch(before: Value, after: Value) -> String {
        super::patch(&ResourceId::default(), before, after)
    }

    #[test]
    fn only_what_changes_is_shown_under_the_names_that_lead_to_it() {
        let pod = |image: &str, ip: &str| {
            let containers = json!([{"name": "proxy", "image": "p"}, {"name": "web", "image": image, "tty": true}]);
            json!({"kind": "Pod", "metadata": {"name": ip}, "spec": {"containers": containers, "ip": ip}})
        };
        let file = |last: &str| json!({"data": {"file": format!("a\n{last}\n")}});
        let cases = [
            (pod("a", "east"), pod("a", "east"), ""),
            (
                pod("a", "east"),
                pod("b", "east"),
                "  spec:\n    containers:\n-   - image: a\n+   - image: b\n      name: web\n",
            ),
            (Value::Null, json!({"kind": "ConfigMap", "data": {"a": "b"}}), "+ data:\n+   a: b\n"),
            (json!({"spec": {"a": 1}}), json!({"spec": {"a": 1, "b": 2}}), "  spec:\n+   b: 2\n"),
            (file("b"), file("c"), "  data:\n    file: |\n      a\n-     b\n+     c\n"),
        ];
        for (before, after, expected) in cases {
            assert_eq!(patch(before, after), expected);
        }
        assert_eq!(
            patch(pod("a", "east"), pod("b", "east")),
            patch(pod("a", "west"), pod("b", "west"))
        );
    }

    #[test]
    fn a_secret_shows_which_keys_change_and_no_value() {
        let secret = |data: Value| {
            let metadata = json!({"annotations": {"copy": data.to_string()}});
            json!({"metadata": metadata, "data": data})
        };
        let before =
            secret(json!({"same": "c2FtZQ==", "changed": "b2xkZXI=", "dropped": "Z29uZQ=="}));
        let after = secret(json!({"same": "c2FtZQ==", "changed": "bmV3ZXI="}));
        let id = ResourceId { kind: "Secret".into(), ..ResourceId::default() };
        for before in [before, Value::Null] {
            let shown = super::patch(&id, before, after.clone());
            assert!(shown.contains("+   changed:"), "{shown}");
            for value in ["c2FtZQ", "b2xkZXI", "Z29uZQ", "bmV3ZXI"] {
                assert!(!shown.contains(value), "{shown}");
            }
        }
    }

    #[test]
    fn long_patches_are_cut_and_still_told_apart() {
        let long = |end: &str| json!({"data": {"file": "line\n".repeat(MAX_BYTES) + end}});
        let [one, other] = ["a", "b"].map(|end| patch(Value::Null, long(end)));
        assert!(one.len() < MAX_BYTES + 100 && one != other);
    }

    fn tree() -> impl Strategy<Value = Value> {
        let leaf = prop_oneof![Just(json!(1)), "[ab]".prop_map(Value::from)];
        leaf.prop_recursive(3, 12, 3, |inner| {
            prop_oneof![
                prop::collection::vec(inner.clone(), 0..3).prop_map(Value::from),
                prop::collection::btree_map("name|x", inner, 0..3).prop_map(|map| json!(map)),
            ]
        })
    }

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), ..Config::default() })]

        #[test]
        fn a_patch_is_empty_only_if_nothing_changes(before in tree(), after in tree()) {
            let shown = patch(json!({"spec": [&before]}), json!({"spec": [&after]}));
            prop_assert_eq!(shown.is_empty(), before == after, "{}", shown);
        }
    }
}
