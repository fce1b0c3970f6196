//! Reading a manifest as `kubectl apply` does, where a server-side apply would read it otherwise.

use serde_json::Value;

/// The API group of roles and their bindings.
pub const RBAC: &str = "rbac.authorization.k8s.io";
/// Argo Rollouts steers traffic by adding this to a Service's selector, which an apply replaces whole.
const ROLLOUT_HASH: &str = "rollouts-pod-template-hash";

pub(crate) fn group(object: &Value) -> &str {
    let api_version = object["apiVersion"].as_str().unwrap_or_default();
    api_version.split_once('/').map_or("", |(group, _)| group)
}

/// Whether its API group is one of those that Kubernetes keeps for itself.
pub fn is_built_in(object: &Value) -> bool {
    let group = group(object);
    !group.contains('.') || group.ends_with(".k8s.io")
}

/// Removes the fields that are null, which a server would refuse or take for a zero. Those among
/// an Application's Helm values stay, because there a null removes one of the chart's defaults.
pub fn drop_nulls(object: &mut Value) {
    fn walk(value: &mut Value, spared: Option<&str>) {
        match value {
            Value::Object(fields) => fields.retain(|name, field| {
                if spared != Some(name) {
                    walk(field, spared);
                }
                !field.is_null()
            }),
            Value::Array(items) => items.iter_mut().for_each(|item| walk(item, spared)),
            _ => {}
        }
    }
    // kubectl reads an object's own annotations as texts before it looks for nulls.
    let annotations = object.pointer_mut("/metadata/annotations").and_then(Value::as_object_mut);
    for (_, note) in annotations.into_iter().flatten().filter(|(_, note)| note.is_null()) {
        *note = "".into();
    }
    let spared = (group(object) == "argoproj.io").then_some("valuesObject");
    walk(object, spared);
}

/// Removes the placeholders that a server-side apply would enforce against what Kubernetes fills in.
pub fn drop_placeholders(object: &mut Value) {
    // A port is known by its number and protocol, so each apply would add this one again.
    fn drop_empty_protocols(value: &mut Value) {
        match value {
            Value::Object(fields) => {
                let ports = fields.get_mut("ports").and_then(Value::as_array_mut);
                for port in ports.into_iter().flatten().filter_map(Value::as_object_mut) {
                    port.retain(|name, field| name != "protocol" || field != "");
                }
                fields.values_mut().for_each(drop_empty_protocols);
            }
            Value::Array(items) => items.iter_mut().for_each(drop_empty_protocols),
            _ => {}
        }
    }
    if is_aggregated(object)
        && let Value::Object(fields) = object
    {
        fields.remove("rules");
    } else if is_built_in(object) {
        drop_empty_protocols(object);
    }
}

/// Copies from `live` what a controller has filled in and a write of `wanted` could take away.
/// Returns whether there was any, in which case the write is good only for this version of `live`.
pub fn keep_filled_in(wanted: &mut Value, live: &Value) -> bool {
    let is_service = group(wanted).is_empty() && wanted["kind"] == "Service";
    let (parent, field) = match (is_aggregated(wanted), is_service) {
        (true, _) => ("", "rules"),
        (_, true) => ("/spec/selector", ROLLOUT_HASH),
        _ => return false,
    };
    let filled_in = live.pointer(parent).and_then(|fields| fields.get(field));
    match (wanted.pointer_mut(parent), filled_in) {
        (Some(Value::Object(fields)), Some(value)) if !value.is_null() => {
            fields.entry(field).or_insert_with(|| value.clone());
            true
        }
        _ => false,
    }
}

/// Whether `wanted` is a binding, and has another role than `live`.
pub fn changes_role(wanted: &Value, live: &Value) -> bool {
    let differs = |field: &&str| wanted["roleRef"][field] != live["roleRef"][field];
    group(wanted) == RBAC && ["kind", "name"].iter().any(differs)
}

fn is_aggregated(object: &Value) -> bool {
    group(object) == RBAC && object["aggregationRule"].is_object()
}

/// Whether `live` has every value that `wanted` sets, be it null, `false` or `{}`. Only the empty
/// lists, labels and annotations that a server does not store may be missing.
pub fn holds(live: &Value, wanted: &Value) -> bool {
    fn walk(live: &Value, wanted: &Value, omits_lists: bool) -> bool {
        match (live, wanted) {
            (Value::Object(live), Value::Object(fields)) => {
                fields.iter().all(|(name, field)| match (live.get(name), field) {
                    (Some(live), _) => walk(live, field, omits_lists),
                    (None, Value::Array(items)) => omits_lists && items.is_empty(),
                    (None, Value::Object(entries)) => {
                        entries.is_empty() && ["annotations", "labels"].contains(&name.as_str())
                    }
                    (None, _) => false,
                })
            }
            (Value::Array(live), Value::Array(items)) => {
                live.len() == items.len()
                    && live.iter().zip(items).all(|(live, item)| walk(live, item, omits_lists))
            }
            _ => live == wanted,
        }
    }
    walk(live, wanted, is_built_in(wanted))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn object(api_version: &str, mut fields: Value) -> Value {
        fields["apiVersion"] = api_version.into();
        fields
    }

    #[test]
    fn a_null_is_no_value_except_to_helm() {
        let written = json!({"a": null, "b": [{"c": null}, null], "valuesObject": {"d": null}});
        for (api_version, values) in
            [("v1", json!({})), ("argoproj.io/v1alpha1", json!({"d": null}))]
        {
            let mut read = object(api_version, written.clone());
            drop_nulls(&mut read);
            assert_eq!(read, object(api_version, json!({"b": [{}, null], "valuesObject": values})));
        }
    }

    #[test]
    fn placeholders_are_not_applied() {
        let rbac = "rbac.authorization.k8s.io/v1";
        let ports = json!({"spec": {"ports": [{"protocol": ""}, {"protocol": "UDP"}]}});
        let cases = [
            (rbac, json!({"aggregationRule": {}, "rules": []}), json!({"aggregationRule": {}})),
            (rbac, json!({"rules": []}), json!({"rules": []})),
            ("v1", ports.clone(), json!({"spec": {"ports": [{}, {"protocol": "UDP"}]}})),
            ("example.com/v1", ports.clone(), ports),
        ];
        for (api_version, written, expected) in cases {
            let mut read = object(api_version, written);
            drop_placeholders(&mut read);
            assert_eq!(read, object(api_version, expected));
        }
    }

    #[test]
    fn only_what_a_controller_fills_in_is_kept() {
        let rbac = "rbac.authorization.k8s.io/v1";
        let service = |selector| json!({"kind": "Service", "spec": {"selector": selector}});
        let live = json!({"rules": [1], "spec": {"selector": {"added": "a", ROLLOUT_HASH: "b"}}});
        let cases = [
            (rbac, json!({"aggregationRule": {}}), json!({"aggregationRule": {}, "rules": [1]})),
            (rbac, json!({}), json!({})),
            ("v1", service(json!({"app": "c"})), service(json!({"app": "c", ROLLOUT_HASH: "b"}))),
            ("v1", service(json!(null)), service(json!(null))),
            ("example.com/v1", service(json!({})), service(json!({}))),
        ];
        for (api_version, written, expected) in cases {
            let mut wanted = object(api_version, written.clone());
            assert_eq!(keep_filled_in(&mut wanted, &live), written != expected);
            assert_eq!(wanted, object(api_version, expected));
        }
    }

    #[test]
    fn a_missing_zero_may_have_been_removed() {
        let cases = [
            ("v1", json!({"a": {"b": [1]}}), json!({"a": {"b": [1], "c": 2}}), true),
            ("v1", json!({"a": [1]}), json!({"a": [1, 2]}), false),
            ("v1", json!({"a": false}), json!({}), false),
            ("argoproj.io/v1alpha1", json!({"a": null}), json!({}), false),
            ("v1", json!({"a": {"b": 0}}), json!({}), false),
            ("v1", json!({"selector": {}}), json!({}), false),
            ("v1", json!({"a": []}), json!({}), true),
            ("example.com/v1", json!({"a": []}), json!({}), false),
            ("example.com/v1", json!({"metadata": {"labels": {}}}), json!({"metadata": {}}), true),
        ];
        for (api_version, wanted, live, expected) in cases {
            let (wanted, live) = (object(api_version, wanted), object(api_version, live));
            assert_eq!(holds(&live, &wanted), expected, "{wanted} in {live}");
        }
    }
}
