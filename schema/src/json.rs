//! JSON that is carried rather than read.

use std::{borrow::Cow, fmt, sync::Arc};

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Deserializer, Serialize, de::DeserializeOwned};
use serde_json::{Value, value::RawValue};

/// A JSON value kept as shared text, at about a tenth of the memory of a tree.
///
/// Equality ignores key order and spacing. It decodes only from JSON, and not
/// under `#[serde(flatten)]` or in an untagged enum.
#[derive(Clone, Serialize, Deserialize)]
#[serde(transparent)]
pub struct RawJson(Arc<RawValue>);

impl RawJson {
    /// The JSON of a value.
    pub fn of(value: &impl Serialize) -> serde_json::Result<Self> {
        serde_json::value::to_raw_value(value).map(|text| Self(text.into()))
    }

    /// The JSON text.
    pub fn as_str(&self) -> &str {
        self.0.get()
    }

    /// Decodes the value, or the part of it that `T` names.
    pub fn parse<T: DeserializeOwned>(&self) -> serde_json::Result<T> {
        serde_json::from_str(self.as_str())
    }
}

impl From<&Value> for RawJson {
    fn from(value: &Value) -> Self {
        // A `Value` has only string keys, so it always serializes.
        let text = serde_json::value::to_raw_value(value).unwrap_or_default();
        Self(text.into())
    }
}

impl From<Value> for RawJson {
    fn from(value: Value) -> Self {
        Self::from(&value)
    }
}

impl PartialEq for RawJson {
    fn eq(&self, other: &Self) -> bool {
        self.as_str() == other.as_str()
            || matches!((self.parse::<Value>(), other.parse::<Value>()), (Ok(a), Ok(b)) if a == b)
    }
}

impl Eq for RawJson {}

/// Shows only the size, because the text may be a Secret.
impl fmt::Debug for RawJson {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "RawJson({} bytes)", self.as_str().len())
    }
}

impl JsonSchema for RawJson {
    fn schema_name() -> Cow<'static, str> {
        "RawJson".into()
    }

    fn inline_schema() -> bool {
        true
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"type": "object", "x-kubernetes-preserve-unknown-fields": true})
    }
}

/// Decodes a list with no spare room, as objects are cached by the thousand.
pub(crate) fn tight<'de, D: Deserializer<'de>, T: Deserialize<'de>>(
    deserializer: D,
) -> Result<Vec<T>, D::Error> {
    Vec::deserialize(deserializer).map(tightened)
}

/// It moves the items, as shrinking the list in place would leave a hole behind it.
pub(crate) fn tightened<T>(mut list: Vec<T>) -> Vec<T> {
    let mut exact = Vec::with_capacity(list.len());
    exact.append(&mut list);
    exact
}

/// The deepest that a manifest may nest. The JSON parser stops at 128, and an API server's
/// `managedFields` and the objects around a manifest take some of those.
pub const MAX_DEPTH: usize = 100;

/// How large a tree some JSON text would make, found without building it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Extent {
    /// The most brackets that are open at once.
    pub depth: usize,
    /// About how many keys and values there are.
    pub nodes: usize,
}

impl Extent {
    /// Measures `text`, which need not be valid.
    pub fn of(text: &str) -> Self {
        let (mut extent, mut open, mut is_quoted) = (Self::default(), 0_usize, false);
        let mut bytes = text.bytes();
        while let Some(byte) = bytes.next() {
            match byte {
                b'"' => is_quoted = !is_quoted,
                b'\\' => drop(bytes.next()),
                _ if is_quoted => {}
                b'{' | b'[' => (open, extent.nodes) = (open + 1, extent.nodes + 1),
                b'}' | b']' => open = open.saturating_sub(1),
                b',' | b':' => extent.nodes += 1,
                _ => {}
            }
            extent.depth = extent.depth.max(open);
        }
        extent
    }
}

/// What a merge patch leaves of `value`: it reads a null as "remove", except within a list.
pub fn without_nulls(value: &Value) -> Value {
    let Value::Object(fields) = value else { return value.clone() };
    let present = fields.iter().filter(|(_, value)| !value.is_null());
    present.map(|(name, value)| (name.clone(), without_nulls(value))).collect()
}

/// Whether Go's `omitempty` would leave the value out.
pub fn is_zero(value: &Value) -> bool {
    match value {
        Value::Null => true,
        Value::Bool(flag) => !flag,
        Value::Number(number) => number.as_i64() == Some(0),
        Value::String(text) => text.is_empty(),
        Value::Array(items) => items.is_empty(),
        Value::Object(fields) => fields.is_empty(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn equality_is_by_meaning() {
        let raw = |text| serde_json::from_str::<RawJson>(text).unwrap();
        let cases = [
            (r#"{"a":1,"b":2}"#, r#"{ "b": 2, "a": 1 }"#, true),
            (r#"{"a":"<"}"#, r#"{"a":"\u003c"}"#, true),
            (r#"{"a":[1,2]}"#, r#"{"a":[2,1]}"#, false),
            (r#"{"a":null}"#, "{}", false),
        ];
        for (left, right, equal) in cases {
            assert_eq!(raw(left) == raw(right), equal, "{left} and {right}");
        }
    }

    #[test]
    fn an_extent_counts_nothing_within_strings() {
        let cases = [("1", 0, 0), (r#"{"a":[1,2],"b":{}}"#, 2, 7), (r#"["[,\"[", "\\"]]"#, 1, 2)];
        for (text, depth, nodes) in cases {
            assert_eq!(Extent::of(text), Extent { depth, nodes }, "{text}");
        }
    }

    #[test]
    fn debug_output_hides_the_content() {
        let secret = RawJson::from(serde_json::json!({"password": "hunter2"}));
        assert_eq!(format!("{secret:?}"), "RawJson(22 bytes)");
    }
}
