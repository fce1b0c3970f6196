//! A row of parameters: what a generator yields, and a template reads.

use std::{collections::BTreeMap, fmt::Display, sync::Arc};

use gotmpl::Value;
use serde_json::Value as Json;

use crate::budget::{Budget, STEP};

/// Nested under `goTemplate`; otherwise flat, with dotted names and only strings.
pub(crate) type Params = BTreeMap<Arc<str>, Value>;

pub(crate) fn text(text: impl AsRef<str>) -> Value {
    Value::String(text.as_ref().into())
}

pub(crate) fn map(params: Params) -> Value {
    Value::Map(Arc::new(params))
}

pub(crate) fn texts<K: AsRef<str>, V: AsRef<str>>(
    entries: impl IntoIterator<Item = (K, V)>,
) -> Params {
    entries.into_iter().map(|(name, value)| (name.as_ref().into(), text(value))).collect()
}

pub(crate) fn from_object(object: &serde_json::Map<String, Json>) -> Params {
    object.iter().map(|(name, value)| (name.as_str().into(), from_json(value))).collect()
}

pub(crate) fn from_json(json: &Json) -> Value {
    match json {
        Json::Null => Value::Nil,
        Json::Bool(flag) => Value::Bool(*flag),
        Json::Number(number) => (number.as_i64().map(Value::Int))
            .or(number.as_u64().map(Value::Uint))
            .unwrap_or(Value::Float(number.as_f64().unwrap_or_default())),
        Json::String(string) => text(string),
        Json::Array(items) => Value::List(items.iter().map(from_json).collect()),
        Json::Object(object) => map(from_object(object)),
    }
}

pub(crate) fn to_json(value: &Value) -> Json {
    match value {
        Value::Bool(flag) => (*flag).into(),
        Value::Int(number) => (*number).into(),
        Value::Uint(number) => (*number).into(),
        Value::Float(number) => (*number).into(),
        Value::String(string) => (&**string).into(),
        Value::List(items) => items.iter().map(to_json).collect(),
        Value::Map(fields) => {
            fields.iter().map(|(name, field)| (&**name, to_json(field))).collect()
        }
        Value::Nil | Value::Function(_) => Json::Null,
    }
}

/// Every leaf as a string, under a name such as `a.b.0`.
pub(crate) fn flatten(params: &Params, budget: &Budget) -> Result<Params, String> {
    fn add(name: &str, value: &Value, flat: &mut Params, budget: &Budget) -> Result<(), String> {
        // A long name is repeated in every leaf below it.
        budget.spend(STEP + name.len())?;
        let mut below = |part: &dyn Display, it| add(&format!("{name}.{part}"), it, flat, budget);
        let leaf = match value {
            Value::Map(fields) => {
                return fields.iter().try_for_each(|(key, field)| below(key, field));
            }
            Value::List(items) => {
                return (0..).zip(items.iter()).try_for_each(|(n, item)| below(&n, item));
            }
            Value::String(_) => value.clone(),
            other => text(other.to_string()),
        };
        flat.insert(name.into(), leaf);
        Ok(())
    }
    let mut flat = Params::new();
    params.iter().try_for_each(|(name, value)| add(name, value, &mut flat, budget))?;
    Ok(flat)
}

/// About how much memory it takes as parameters. YAML's aliases make that far more than its text.
pub(crate) fn size(json: &Json) -> usize {
    STEP + match json {
        Json::String(string) => string.len(),
        Json::Array(items) => items.iter().map(size).sum(),
        Json::Object(fields) => fields.iter().map(|(name, field)| name.len() + size(field)).sum(),
        _ => 0,
    }
}

/// Both rows in one. Maps are merged, and otherwise `first` wins.
pub(crate) fn merge(first: &Params, second: &Params) -> Params {
    let mut merged = second.clone();
    for (name, value) in first {
        let value = match (value, second.get(name)) {
            (Value::Map(first), Some(Value::Map(second))) => map(merge(first, second)),
            _ => value.clone(),
        };
        merged.insert(Arc::clone(name), value);
    }
    merged
}

/// Argo CD's `normalize`: the nearest thing to `name` that could name an object.
pub(crate) fn normalize(name: &str) -> String {
    let allowed = |c: char| if c.is_ascii_alphanumeric() || c == '.' { c } else { '-' };
    let name: String = name.to_lowercase().chars().map(allowed).take(253).collect();
    name.trim_matches(['-', '.']).to_owned()
}

/// The letters and digits of `name`, as words between dashes. As in Go's gosimple/slug, a cut
/// that does not look for a dash comes first, and one that does takes a `length` of 0 for no limit.
pub(crate) fn slug(name: &str, length: usize, cuts_at_a_dash: bool) -> String {
    let mut name = normalize(name);
    if !cuts_at_a_dash {
        name.truncate(length);
    }
    let words: Vec<_> = name.split(['-', '.']).filter(|word| !word.is_empty()).collect();
    let mut slug = words.join("-");
    if length > 0 && slug.len() > length {
        slug.truncate(slug[..=length].rfind('-').unwrap_or(length));
    }
    slug
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_long_name_is_paid_for_in_every_leaf() {
        let row = json!({"k".repeat(50_000): vec![0; 10_000]});
        let error = flatten(&from_object(row.as_object().unwrap()), &Budget::default());
        assert!(error.unwrap_err().contains("limit of 256 MiB"));
    }
}
