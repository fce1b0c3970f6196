//! `templatePatch`: a strategic merge patch on each generated Application.
//!
//! Of an Application's lists, only its finalizers are merged. Every other list is replaced whole.

use serde_json::{Map, Value};
use towline_schema::yaml;

const FINALIZERS: &str = "/metadata/finalizers";

/// Applies a rendered patch to a rendered template. As in Argo CD, the project stays as it was.
pub(crate) fn apply(application: &mut Value, patch: &str) -> Result<(), String> {
    if patch.is_empty() {
        return Ok(());
    }
    let documents = yaml::documents(patch.as_bytes()).map_err(|cause| cause.to_string())?;
    let mut patch = match documents.into_iter().next().map(|document| document.value) {
        None => return Ok(()),
        Some(Value::Object(patch)) => patch,
        Some(_) => return Err("expected an object, with metadata or spec".into()),
    };
    patch.retain(|field, _| !["apiVersion", "kind"].contains(&field.as_str()));
    let project = application["spec"]["project"].clone();
    *application = merged(application.take(), patch, "")?;
    if let Some(Value::Object(spec)) = application.get_mut("spec") {
        spec.insert("project".into(), project);
    }
    Ok(())
}

fn merged(base: Value, mut patch: Map<String, Value>, pointer: &str) -> Result<Value, String> {
    let mut fields = match (patch.remove("$patch"), base) {
        (None, Value::Object(fields)) => fields,
        (None, _) => Map::new(),
        (Some(directive), _) if directive == "replace" => Map::new(),
        (Some(directive), _) if directive == "delete" => return Ok(Map::new().into()),
        (Some(other), _) => {
            return Err(format!("{pointer}: $patch is replace or delete, not {other}"));
        }
    };
    if let Some(Value::Array(kept)) = patch.remove("$retainKeys") {
        fields.retain(|name, _| kept.iter().any(|kept| kept == name));
    }
    for (name, change) in patch {
        if let Some(list) = name.strip_prefix("$deleteFromPrimitiveList/") {
            if let (Some(Value::Array(items)), Value::Array(gone)) = (fields.get_mut(list), change)
            {
                items.retain(|item| !gone.contains(item));
            }
            continue;
        }
        let pointer = format!("{pointer}/{name}");
        let value = match (fields.remove(&name), change) {
            (_, Value::Null) => continue,
            // The order of finalizers means nothing.
            _ if name.starts_with("$setElementOrder/") => continue,
            (old, Value::Object(change)) => merged(old.unwrap_or_default(), change, &pointer)?,
            (Some(Value::Array(mut old)), Value::Array(new)) if pointer == FINALIZERS => {
                old.retain(|finalizer| !new.contains(finalizer));
                new.into_iter().chain(old).collect()
            }
            (_, change) => change,
        };
        fields.insert(name, value);
    }
    Ok(fields.into())
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};
    use serde_json::json;

    use super::*;
    use crate::testing::parse;

    fn tree() -> impl Strategy<Value = Value> {
        let leaf = prop::sample::select(vec![json!(null), json!("replace"), json!(["project"])]);
        leaf.prop_recursive(3, 16, 3, |field| {
            let name = "spec|project|metadata|finalizers|\\$patch|\\$retainKeys";
            prop::collection::vec((name, field), 0..4).prop_map(Value::from_iter)
        })
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn no_patch_names_another_project(patch in tree()) {
            let mut application = json!({"spec": {"project": "p"}});
            if apply(&mut application, &patch.to_string()).is_ok() {
                let project = &application["spec"]["project"];
                prop_assert!(project == "p" || !application["spec"].is_object());
            }
        }
    }

    #[test]
    fn a_patch_merges_as_argo_cds_does() {
        let base = "{metadata: {finalizers: [a, b]}, spec: {project: p, m: {x: 1, k: 2}, l: [1]}}";
        let cases = [
            ("", "/spec/m", "{x: 1, k: 2}"),
            (
                "{kind: Application, spec: {m: {x: null, z: {n1: null}}}}",
                "/spec/m",
                "{k: 2, z: {}}",
            ),
            (r#"{"spec": {"l": [2]}}"#, "/spec/l", "[2]"),
            ("spec: {m: {$patch: replace, z: 3}}", "/spec/m", "{z: 3}"),
            ("spec: {m: {$patch: delete}}", "/spec/m", "{}"),
            ("spec: {m: {$retainKeys: [k]}}", "/spec/m", "{k: 2}"),
            ("metadata: {finalizers: [c, b]}", FINALIZERS, "[c, b, a]"),
            ("metadata: {$deleteFromPrimitiveList/finalizers: [a]}", FINALIZERS, "[b]"),
            ("metadata: {finalizers: null}", "/metadata", "{}"),
            ("spec: {project: admin}", "/spec/project", "p"),
            ("spec: {$patch: replace}", "/spec", "{project: p}"),
        ];
        for (patch, pointer, expected) in cases {
            let mut application = parse(base);
            apply(&mut application, patch).unwrap();
            assert_eq!(application.pointer(pointer), Some(&parse(expected)), "{patch}");
        }
    }
}
