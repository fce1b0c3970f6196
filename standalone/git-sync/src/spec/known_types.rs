//! `knownTypeFields`: the fields of custom resources that hold Kubernetes' own types.
//!
//! An API server stores a custom resource as it is sent. Its controller may then write it back
//! through Go's types, which turns `2000m` into `2` and changes nothing.

use std::collections::BTreeMap;

use jiff::SignedDuration;
use serde::Deserialize;
use serde_json::Value;
use towline_apply::compare::is_zero;

use crate::resource::ResourceId;

/// Within the types of `core/v1`, the maps of quantities and the single ones.
const RESOURCE_LISTS: [&str; 5] = ["capacity", "hard", "limits", "overhead", "requests"];
const QUANTITIES: [&str; 2] = ["divisor", "sizeLimit"];
/// The fields that Go leaves out when they are empty. Others, such as `runAsUser`, mean something.
const OMITTED_WHEN_EMPTY: [&str; 9] = [
    "hostIPC",
    "hostNetwork",
    "hostPID",
    "initialDelaySeconds",
    "readOnly",
    "stdin",
    "subPath",
    "tty",
    "value",
];

/// By group and kind.
#[derive(Clone, Default, Hash)]
pub(crate) struct KnownTypes(BTreeMap<(String, String), Vec<KnownField>>);

#[derive(Clone, Default, Hash, Deserialize)]
#[serde(default)]
pub(super) struct KnownField {
    /// Names with dots between them. A list on the way stands for each of its items.
    field: String,
    #[serde(rename = "type")]
    type_: String,
}

impl KnownTypes {
    pub(super) fn set(&mut self, group_and_kind: (String, String), fields: Vec<KnownField>) {
        if !fields.is_empty() {
            self.0.insert(group_and_kind, fields);
        }
    }

    /// `object` with one spelling for each value of a known type. It is only for comparing.
    pub(crate) fn normalised(&self, id: &ResourceId, mut object: Value) -> Value {
        match self.0.get(&(id.group.clone(), id.kind.clone())) {
            Some(fields) => fields.iter().for_each(|it| visit(&mut object, &it.field, &it.type_)),
            // Argo CD knows this one without being told.
            None if id.is("argoproj.io", "Rollout") => {
                visit(&mut object, "spec.template.spec", "core/v1/PodSpec");
            }
            None => {}
        }
        object
    }
}

fn visit(value: &mut Value, path: &str, type_: &str) {
    if let Value::Array(items) = value {
        return items.iter_mut().for_each(|item| visit(item, path, type_));
    }
    let (name, rest) = path.split_once('.').unwrap_or((path, ""));
    match type_ {
        _ if !path.is_empty() => {
            value.get_mut(name).into_iter().for_each(|it| visit(it, rest, type_));
        }
        "core/Quantity" => quantity(value),
        "core/v1/ResourceList" => resource_list(value),
        "meta/v1/Duration" => duration(value),
        _ if type_.starts_with("core/v1/") => core_type(value),
        _ => {}
    }
}

fn core_type(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(core_type),
        Value::Object(fields) => fields.retain(|name, field| {
            match name.as_str() {
                name if RESOURCE_LISTS.contains(&name) => resource_list(field),
                name if QUANTITIES.contains(&name) => quantity(field),
                _ => core_type(field),
            }
            !(is_zero(field) && (field.is_array() || OMITTED_WHEN_EMPTY.contains(&name.as_str())))
        }),
        _ => {}
    }
}

fn resource_list(value: &mut Value) {
    value.as_object_mut().into_iter().flat_map(|list| list.values_mut()).for_each(quantity);
}

fn duration(value: &mut Value) {
    if let Some(time) = value.as_str().and_then(|text| text.parse::<SignedDuration>().ok()) {
        *value = time.to_string().into();
    }
}

fn quantity(value: &mut Value) {
    let text = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
    if let Some(nanos) = in_nanos(&text) {
        *value = format!("{nanos}n").into();
    }
}

/// The billionths in a quantity such as `1.5Gi` or `2e3`, if they are whole and not too many.
fn in_nanos(quantity: &str) -> Option<i128> {
    let end = quantity.find(char::is_alphabetic).unwrap_or(quantity.len());
    let (number, suffix) = quantity.split_at(end);
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let digits: i128 = format!("{whole}{fraction}").parse().ok()?;
    let place =
        |units: &[&str]| (0..).zip(units).find_map(|(at, it)| (*it == suffix).then_some(at));
    let (factor, exponent) =
        if let Some(at) = place(&["n", "u", "m", "", "k", "M", "G", "T", "P", "E"]) {
            (1, 3 * at)
        } else if let Some(at) = place(&["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"]) {
            (1024 << (10 * at), 9)
        } else {
            (1, 9 + i32::from(suffix.strip_prefix(['e', 'E'])?.parse::<i8>().ok()?))
        };
    let (digits, shift) =
        (digits.checked_mul(factor)?, exponent - i32::try_from(fraction.len()).ok()?);
    let scale = 10_i128.checked_pow(shift.unsigned_abs())?;
    if shift >= 0 {
        digits.checked_mul(scale)
    } else {
        (digits % scale == 0).then(|| digits / scale)
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};
    use serde_json::json;

    use super::*;

    fn are_same(type_: &str, one: &Value, other: &Value) -> bool {
        let (mut known, id) = (KnownTypes::default(), ResourceId::default());
        let field = KnownField { field: "list.field".into(), type_: type_.into() };
        known.set(Default::default(), vec![field]);
        let normal = |value| known.normalised(&id, json!({"list": [{"field": value}]}));
        normal(one) == normal(other)
    }

    #[test]
    fn spellings_of_one_value_are_the_same() {
        let limited = |cpu| json!({"containers": [{"resources": {"limits": {"cpu": cpu}}}]});
        let cases = [
            ("core/Quantity", json!(0.5), json!("500m"), true),
            ("core/Quantity", json!("1.5Gi"), json!("1536Mi"), true),
            ("core/Quantity", json!("2e3"), json!("2k"), true),
            ("core/Quantity", json!("1G"), json!("1Gi"), false),
            ("core/Quantity", json!("much"), json!("little"), false),
            ("meta/v1/Duration", json!("90m"), json!("1h30m0s"), true),
            ("meta/v1/Duration", json!("1h"), json!("1m"), false),
            ("core/v1/ResourceList", json!({"cpu": 1}), json!({"cpu": "1000m"}), true),
            ("core/v1/PodSpec", limited(json!(3)), limited(json!("3000m")), true),
            ("core/v1/PodSpec", limited(json!(3)), limited(json!("300m")), false),
            ("core/v1/PodSpec", json!({"hostNetwork": false, "volumes": []}), json!({}), true),
            (
                "core/v1/SecurityContext",
                json!({"allowPrivilegeEscalation": false}),
                json!({}),
                false,
            ),
            ("core/v1/EnvVar", json!({"value": "1000m"}), json!({"value": "1"}), false),
            ("unheard/Of", json!(1), json!("1000m"), false),
        ];
        for (type_, one, other, expected) in cases {
            assert_eq!(are_same(type_, &one, &other), expected, "{type_}: {one} and {other}");
        }
    }

    #[test]
    fn a_rollouts_pod_is_known_without_a_setting() {
        let pod = |cpu| json!({"spec": {"template": {"spec": {"overhead": {"cpu": cpu}}}}});
        for (kind, expected) in [("Rollout", true), ("Other", false)] {
            let id = ResourceId {
                group: "argoproj.io".into(),
                kind: kind.into(),
                ..ResourceId::default()
            };
            let normal = |cpu| KnownTypes::default().normalised(&id, pod(cpu));
            assert_eq!(normal("0.1") == normal("100m"), expected, "{kind}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn no_quantity_overflows_or_changes_with_a_leading_zero(text in "[0-9]{1,40}(\\.[0-9]{0,40})?(Ei|E|n|é|e-?[0-9]{1,3})?") {
            prop_assert_eq!(in_nanos(&text), in_nanos(&format!("0{text}")));
        }
    }
}
