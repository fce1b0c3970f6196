//! What is special about Secrets: two spellings of their data, and keeping it out of messages.

use base64::{
    Engine,
    alphabet::STANDARD,
    engine::{GeneralPurpose, general_purpose::PAD},
    prelude::BASE64_STANDARD,
};
use serde_json::{Map, Value};
use towline_schema::sync::annotation::LAST_APPLIED;

const DATA_FIELDS: [&str; 2] = ["data", "stringData"];
/// Shorter values would blank out parts of ordinary words, so they are blanked only in quotes.
const SHORTEST_SCRUBBED: usize = 3;

/// Why a Secret's data cannot be read. It names keys, and never values.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Malformed {
    /// This field is something else.
    #[error("the Secret's {0} must be a map")]
    NoMap(&'static str),
    /// This field holds something else under this key.
    #[error("the Secret's {0}.{1} is no string; quote it")]
    NoString(&'static str, String),
    /// This key has two values.
    #[error("the Secret's data and stringData disagree on {0}; keep one")]
    Conflict(String),
}

/// What to do with a key that has one value in `data` and another in `stringData`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OnConflict {
    /// As the API server does, and so kubectl and Argo CD.
    PreferStringData,
    /// As OCM does, through `ApplySecretImproved` in OpenShift's library-go.
    Refuse,
}

/// Whether the object is a Secret of Kubernetes' core group.
pub fn is_secret(object: &Value) -> bool {
    object["kind"] == "Secret" && object["apiVersion"] == "v1"
}

/// Moves a Secret's `stringData` into `data` and unwraps its lines, as the server will. The server
/// does not record who set a key of `stringData`, and so would never remove it. Other objects are
/// left alone.
pub fn fold(object: &mut Value, on_conflict: OnConflict) -> Result<(), Malformed> {
    let (true, Value::Object(fields)) = (is_secret(object), object) else { return Ok(()) };
    let [data, texts] = DATA_FIELDS.map(|field| match fields.remove(field) {
        None | Some(Value::Null) => Ok(Map::new()),
        Some(Value::Object(map)) => {
            match map.iter().find(|(_, v)| !v.is_string() && !v.is_null()) {
                Some((key, _)) => Err(Malformed::NoString(field, key.clone())),
                None => Ok(map),
            }
        }
        Some(_) => Err(Malformed::NoMap(field)),
    });
    let mut data = data?;
    for value in data.values_mut() {
        if let Some(bytes) = value.as_str().and_then(decode) {
            *value = BASE64_STANDARD.encode(bytes).into();
        }
    }
    for (key, text) in texts? {
        let encoded = Value::from(BASE64_STANDARD.encode(text.as_str().unwrap_or_default()));
        if on_conflict == OnConflict::Refuse && data.get(&key).is_some_and(|v| *v != encoded) {
            return Err(Malformed::Conflict(key));
        }
        data.insert(key, encoded);
    }
    fields.extend((!data.is_empty()).then(|| ("data".into(), data.into())));
    Ok(())
}

/// Go reads base64 with line breaks and with stray bits in the last letter.
fn decode(encoded: &str) -> Option<Vec<u8>> {
    const LENIENT: GeneralPurpose =
        GeneralPurpose::new(&STANDARD, PAD.with_decode_allow_trailing_bits(true));
    LENIENT.decode(encoded.replace(['\r', '\n'], "")).ok()
}

/// A Secret without its data; `None` for any other object.
pub fn redacted(object: &Value) -> Option<Value> {
    let mut secret = is_secret(object).then(|| object.clone())?;
    secret.as_object_mut()?.retain(|field, _| !DATA_FIELDS.contains(&field.as_str()));
    if let Some(Value::Object(annotations)) = secret.pointer_mut("/metadata/annotations") {
        // kubectl keeps a copy of the whole Secret there.
        annotations.remove(LAST_APPLIED);
    }
    Some(secret)
}

/// Two versions of a Secret, with marks in place of their values that show only whether each has
/// changed. Annotations are masked too, since tools keep copies of the data there.
pub fn masked(mut before: Value, mut after: Value) -> (Value, Value) {
    for place in ["/data", "/stringData", "/metadata/annotations"] {
        let [old, new] =
            [&before, &after].map(|side| side.pointer(place).cloned().unwrap_or_default());
        for (side, mark) in [(&mut before, "*** (before)"), (&mut after, "*** (after)")] {
            match side.pointer_mut(place) {
                Some(Value::Object(values)) => {
                    for (key, value) in values {
                        let is_changed =
                            old.get(key).zip(new.get(key)).is_some_and(|(a, b)| a != b);
                        *value = if is_changed { mark } else { "***" }.into();
                    }
                }
                Some(malformed) => *malformed = "***".into(),
                None => {}
            }
        }
    }
    (before, after)
}

/// Blanks a Secret's values in a message about it, since servers and webhooks quote what they
/// refuse. Each value is looked for as written, encoded, decoded and escaped.
pub fn scrub(message: String, manifest: &Value) -> String {
    let mut values = Vec::new();
    if manifest["kind"] == "Secret" {
        for field in DATA_FIELDS {
            collect_spellings(&manifest[field], &mut values);
        }
    }
    // A value that contains another must go first.
    values.sort_by_key(|value| std::cmp::Reverse(value.len()));
    values.iter().fold(message, |message, value| match value.len() {
        0 => message,
        1..SHORTEST_SCRUBBED => message.replace(&format!("\"{value}\""), "\"***\""),
        _ => message.replace(value, "***"),
    })
}

fn collect_spellings(value: &Value, into: &mut Vec<String>) {
    match value {
        Value::Null | Value::Bool(_) => {}
        Value::Number(number) => into.push(number.to_string()),
        Value::String(text) => {
            let decoded = decode(text).and_then(|bytes| String::from_utf8(bytes).ok());
            for text in decoded.iter().chain([text]) {
                let escaped = text.escape_default().to_string();
                into.extend([text.trim().to_owned(), escaped, BASE64_STANDARD.encode(text)]);
            }
        }
        Value::Array(items) => items.iter().for_each(|item| collect_spellings(item, into)),
        Value::Object(fields) => fields.values().for_each(|item| collect_spellings(item, into)),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn secret(mut fields: Value) -> Value {
        (fields["apiVersion"], fields["kind"]) = ("v1".into(), "Secret".into());
        fields
    }

    #[test]
    fn string_data_may_win_a_conflict() {
        let mut folded = secret(json!({"stringData": {"a": "hi"}, "data": {"a": "bm8="}}));
        fold(&mut folded, OnConflict::PreferStringData).unwrap();
        assert_eq!(folded, secret(json!({"data": {"a": "aGk="}})));
    }

    #[test]
    fn a_value_is_blanked_in_every_spelling() {
        let manifest =
            secret(json!({"data": {"a": "aHVudGVy"}, "stringData": {"b": "x\ny", "c": "no"}}));
        let message = r#"not hunter, aHVudGVy, x\ny, eAp5 or "no""#.to_owned();
        assert_eq!(scrub(message, &manifest), r#"not ***, ***, ***, *** or "***""#);
    }

    #[test]
    fn string_data_folds_into_data_or_is_refused() {
        let cases = [
            (
                json!({"data": {"a": "aG\r\nl=\n", "b": "?"}}),
                Ok(json!({"data": {"a": "aGk=", "b": "?"}})),
            ),
            (json!({"stringData": {"a": "hi"}}), Ok(json!({"data": {"a": "aGk="}}))),
            (
                json!({"stringData": {"a": "hi"}, "data": {"a": "aGk="}}),
                Ok(json!({"data": {"a": "aGk="}})),
            ),
            (json!({"stringData": {"a": "hi"}, "data": {"a": "bm8="}}), Err("disagree on a")),
            (json!({"stringData": {"pin": 1234}}), Err("stringData.pin is no string")),
            (json!({"stringData": {"a": "hi"}, "data": "x"}), Err("data must be a map")),
        ];
        for (fields, expected) in cases {
            let mut folded = secret(fields);
            match (fold(&mut folded, OnConflict::Refuse), expected) {
                (Ok(()), Ok(expected)) => assert_eq!(folded, secret(expected)),
                (Err(fault), Err(words)) => assert!(fault.to_string().contains(words), "{fault}"),
                (outcome, expected) => panic!("{outcome:?}, but expected {expected:?}"),
            }
        }
    }

    #[test]
    fn messages_lose_the_values_of_secrets_only() {
        let manifest =
            |kind| json!({"kind": kind, "data": {"a": "hunter", "b": ["hunter2", 4321]}});
        let message = || "got hunter2 and 4321".to_owned();
        assert_eq!(scrub(message(), &manifest("Secret")), "got *** and ***");
        assert_eq!(scrub(message(), &manifest("ConfigMap")), message());
    }
}
