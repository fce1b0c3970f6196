//! CEL's values: making them, naming their types, and paying for their size.

use std::collections::HashMap;
use std::sync::Arc;

use kube_cel::cel::Value;
use kube_cel::cel::objects::{Key, Map, Opaque, OptionalValue};
use serde_json::Value as Json;

use crate::Error;
use crate::limits::{Limit, Meter, deeper};

pub(super) fn from_json(json: &Json, depth: usize) -> Result<Value, Limit> {
    let child = |json| from_json(json, deeper(depth)?);
    Ok(match json {
        Json::Null => Value::Null,
        Json::Bool(boolean) => Value::Bool(*boolean),
        Json::Number(number) => (number.as_i64().map(Value::Int))
            .or_else(|| number.as_f64().map(Value::Float))
            .unwrap_or(Value::Null),
        Json::String(text) => text.as_str().into(),
        Json::Array(items) => list(items.iter().map(child).collect::<Result<_, _>>()?),
        Json::Object(fields) => map((fields.iter())
            .map(|(key, json)| Ok((key.as_str().into(), child(json)?)))
            .collect::<Result<_, Limit>>()?),
    })
}

pub(super) fn list(items: Vec<Value>) -> Value {
    Value::List(Arc::new(items))
}

pub(super) fn map(entries: HashMap<Key, Value>) -> Value {
    Value::Map(Map { map: Arc::new(entries) })
}

pub(super) fn optional(value: Option<Value>) -> Value {
    Value::Opaque(Arc::new(value.map_or_else(OptionalValue::none, OptionalValue::of)))
}

pub(super) fn as_optional(value: &Value) -> Option<&OptionalValue> {
    value.try_into().ok()
}

/// In key order, so that a message does not change from one pass to the next.
pub(super) fn sorted_entries<'v>(
    map: &'v Map,
    meter: &mut Meter,
) -> Result<Vec<(&'v Key, &'v Value)>, Limit> {
    map.map.keys().try_for_each(|key| weigh(&key.into(), meter))?;
    let mut entries: Vec<_> = map.map.iter().collect();
    entries.sort_unstable_by_key(|entry| entry.0);
    Ok(entries)
}

/// What `type(x)` gives.
#[derive(Debug, PartialEq, Eq)]
struct Type(String);

impl Opaque for Type {
    fn runtime_type_name(&self) -> &'static str {
        "type"
    }
}

pub(super) fn type_of(value: &Value) -> Value {
    Value::Opaque(Arc::new(Type(type_name(value).to_owned())))
}

pub(super) fn as_type(value: &Value) -> Option<&str> {
    let Value::Opaque(opaque) = value else { return None };
    opaque.downcast_ref().map(|Type(name)| name.as_str())
}

/// The type that a bare name such as `string` stands for.
pub(super) fn named_type(name: &str) -> Option<Value> {
    let names = "bool bytes double int list map null_type optional_type string type uint";
    names.split(' ').any(|known| known == name).then(|| Value::Opaque(Arc::new(Type(name.into()))))
}

pub(super) fn type_name(value: &Value) -> &str {
    match value {
        Value::List(_) => "list",
        Value::Map(_) => "map",
        Value::Function(..) => "function",
        Value::Int(_) => "int",
        Value::UInt(_) => "uint",
        Value::Float(_) => "double",
        Value::String(_) => "string",
        Value::Bytes(_) => "bytes",
        Value::Bool(_) => "bool",
        Value::Duration(_) => "duration",
        Value::Timestamp(_) => "timestamp",
        Value::Opaque(opaque) => opaque.runtime_type_name(),
        Value::Null => "null_type",
    }
}

/// The values' types, for a message that must not show the values.
pub(super) fn type_names<'v>(values: impl IntoIterator<Item = &'v Value>) -> String {
    values.into_iter().map(type_name).collect::<Vec<_>>().join(", ")
}

pub(super) fn undeclared(name: &str) -> Error {
    Error::compile(format!("undeclared reference to '{name}'"))
}

pub(super) fn no_overload<'v>(name: &str, values: impl IntoIterator<Item = &'v Value>) -> Error {
    Error::evaluation(format!("no such overload: {name}({})", type_names(values)))
}

/// Pays for visiting all of a value. Shared parts count each time, as they would in a copy.
pub(super) fn weigh(value: &Value, meter: &mut Meter) -> Result<(), Limit> {
    meter.charge(1)?;
    match value {
        Value::String(text) => meter.charge_bytes(text.len()),
        Value::Bytes(bytes) => meter.charge_bytes(bytes.len()),
        Value::List(items) => items.iter().try_for_each(|item| weigh(item, meter)),
        Value::Map(map) => map.map.iter().try_for_each(|(key, value)| {
            weigh(&key.into(), meter).and_then(|()| weigh(value, meter))
        }),
        Value::Opaque(_) => {
            let inner = as_optional(value).and_then(OptionalValue::value);
            inner.map_or(Ok(()), |inner| weigh(inner, meter))
        }
        _ => Ok(()),
    }
}

pub(super) fn equal(a: &Value, b: &Value, meter: &mut Meter) -> Result<bool, Limit> {
    meter.charge(1)?;
    if std::mem::discriminant(a) == std::mem::discriminant(b) {
        // A comparison reads no more of one side than the other has.
        weigh(b, meter)?;
    }
    Ok(a == b)
}
