//! List items that share a key, such as an `env` name that appears twice.
//!
//! Kubernetes stores them, but a server-side apply refuses them. Nor can one be left out: a later
//! variable may refer to the earlier value, and a Service may name either of two ports.

use std::{collections::HashMap, mem};

use serde_json::{Value, json};

use crate::manifest::group;

/// The key of an item, in the lists where Kubernetes lets a key repeat.
fn key(list: &str, item: &Value) -> Option<String> {
    let key = match list {
        "env" | "imagePullSecrets" | "secrets" => json!(item["name"].as_str().unwrap_or_default()),
        "hostAliases" => item.get("ip")?.clone(),
        "ports" => json!([item.get("containerPort")?, item["protocol"].as_str().unwrap_or("TCP")]),
        "finalizers" => item.clone(),
        _ => return None,
    };
    Some(key.to_string())
}

/// For each item, whether a later one has its key.
fn repeated(list: &str, items: &[Value]) -> Vec<bool> {
    let keys: Vec<_> = items.iter().map(|item| key(list, item)).collect();
    let latest: HashMap<_, _> = keys.iter().zip(0..).collect();
    keys.iter().zip(0..).map(|(key, at)| key.is_some() && latest[key] != at).collect()
}

/// The manifest with only the last item of each key, unless no key repeats.
pub(crate) fn thinned(manifest: &Value) -> Option<Value> {
    fn thin(name: &str, value: &mut Value) {
        match value {
            Value::Object(fields) => fields.iter_mut().for_each(|(name, field)| thin(name, field)),
            Value::Array(items) => {
                let mut repeated = repeated(name, items).into_iter();
                items.retain(|_| repeated.next() != Some(true));
                for item in items {
                    thin("", item);
                }
            }
            _ => {}
        }
    }
    let mut thinned = ["", "apps", "batch"].contains(&group(manifest)).then(|| manifest.clone())?;
    thin("", &mut thinned);
    (thinned != *manifest).then_some(thinned)
}

/// Puts the items that [`thinned`] left out into `merged`, which is what a server made of the rest.
pub(crate) fn restore(merged: &mut Value, manifest: &Value) {
    for (name, wanted) in manifest.as_object().into_iter().flatten() {
        match (merged.get_mut(name), wanted) {
            (Some(Value::Array(merged)), Value::Array(items)) => restore_list(name, merged, items),
            (Some(merged), _) => restore(merged, wanted),
            (None, _) => {}
        }
    }
}

fn restore_list(list: &str, merged: &mut Vec<Value>, items: &[Value]) {
    let mut left_out = Vec::new();
    for (item, is_repeated) in items.iter().zip(repeated(list, items)) {
        let key_of = |item: &Value| key(list, item).or_else(|| Some(item.get("name")?.to_string()));
        if is_repeated {
            left_out.push(item.clone());
        } else if let Some(wanted) = key_of(item)
            && let Some(at) =
                merged.iter().rposition(|other| key_of(other).as_ref() == Some(&wanted))
        {
            restore(&mut merged[at], item);
            merged.splice(at..at, mem::take(&mut left_out));
        }
    }
}

/// Lays a manifest over a Pod or a Job, and keeps the containers and volumes that were injected.
pub(crate) fn overlay(live: &mut Value, manifest: &Value) {
    const MERGED: [(&str, &str); 4] = [
        ("containers", "name"),
        ("initContainers", "name"),
        ("volumeMounts", "mountPath"),
        ("volumes", "name"),
    ];
    let (Value::Object(fields), Value::Object(wanted)) = (&mut *live, manifest) else {
        return live.clone_from(manifest);
    };
    for (name, wanted) in wanted {
        let key = MERGED.into_iter().find_map(|(list, key)| (list == name).then_some(key));
        match (fields.entry(name).or_insert(Value::Null), wanted, key) {
            (Value::Array(items), Value::Array(wanted), Some(key)) => {
                for wanted in wanted {
                    match items.iter_mut().find(|item| item[key] == wanted[key]) {
                        Some(item) => overlay(item, wanted),
                        None => items.push(wanted.clone()),
                    }
                }
            }
            (field, ..) => overlay(field, wanted),
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, prelude::*, test_runner::RngSeed};

    use super::*;

    fn pod(mut container: Value) -> Value {
        container["name"] = "main".into();
        json!({"apiVersion": "v1", "spec": {"containers": [container]}})
    }

    #[test]
    fn a_port_repeats_only_with_its_protocol() {
        let port = |name, protocol: Value| json!({"name": name, "containerPort": 53, "protocol": protocol});
        let [a, b, c] = [port("a", json!(null)), port("b", json!("UDP")), port("c", json!("TCP"))];
        assert_eq!(thinned(&pod(json!({"ports": [a, b]}))), None);
        assert_eq!(thinned(&pod(json!({"ports": [a, b, c]}))), Some(pod(json!({"ports": [b, c]}))));
    }

    #[test]
    fn what_others_added_keeps_its_place() {
        let var = |name, value| json!({"name": name, "value": value});
        let mut merged = pod(json!({"env": [var("X", 0), var("B", 2), var("A", 3)]}));
        restore(&mut merged, &pod(json!({"env": [var("A", 1), var("B", 2), var("A", 3)]})));
        assert_eq!(
            merged,
            pod(json!({"env": [var("X", 0), var("A", 1), var("B", 2), var("A", 3)]}))
        );
    }

    #[test]
    fn an_overlay_keeps_what_was_injected() {
        let [own, token] = ["/own", "/token"].map(|path| json!({"mountPath": path}));
        let mut live = pod(json!({"image": "a", "args": [1, 2], "volumeMounts": [own, token]}));
        overlay(&mut live, &pod(json!({"image": "b", "args": [1], "volumeMounts": [own]})));
        assert_eq!(live, pod(json!({"image": "b", "args": [1], "volumeMounts": [own, token]})));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn restoring_undoes_thinning(env in vec(("[A-C]", 0..3), 0..7)) {
            let env: Value = env.iter().map(|(name, value)| json!({"name": name, "value": value})).collect();
            let manifest = pod(json!({"env": env}));
            let mut merged = thinned(&manifest).unwrap_or_else(|| manifest.clone());
            prop_assert_eq!(thinned(&merged), None);
            restore(&mut merged, &manifest);
            prop_assert_eq!(merged, manifest);
        }
    }
}
