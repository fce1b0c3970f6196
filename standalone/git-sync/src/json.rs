//! Reading JSON that users wrote.

use serde::de::DeserializeOwned;
use serde_ignored::Path;
use serde_json::Value;
use sha2::{Digest, Sha256};
use towline_apply::compare::is_zero;

use crate::fault::Fault;

/// A value, and the first field that it had no place for.
pub(crate) struct Read<T> {
    pub(crate) value: T,
    pub(crate) unsupported: Option<Fault>,
}

impl<T> Read<T> {
    pub(crate) fn whole(self) -> Result<T, Fault> {
        self.unsupported.map_or(Ok(self.value), Err)
    }
}

/// Decodes `json`, which messages call `name`. An unknown field counts unless it is empty.
pub(crate) fn read<T: DeserializeOwned>(name: &str, json: &Value) -> Result<Read<T>, Fault> {
    let mut json = if json.is_null() { serde_json::Map::new().into() } else { json.clone() };
    towline_schema::argo::drop_unset(&mut json);
    let mut unsupported = None;
    let mut note = |path: Path<'_>| {
        let (place, value) = follow(&path, name, &json);
        if !is_blank(value) {
            unsupported.get_or_insert(Fault::UnknownField(place));
        }
    };
    let decoder = serde_ignored::Deserializer::new(&json, &mut note);
    let value = serde_path_to_error::deserialize(decoder).map_err(|error| {
        let place = format!("{name}.{}", error.path());
        Fault::Invalid(without_value(&error.inner().to_string())).at(place.trim_end_matches('.'))
    })?;
    Ok(Read { value, unsupported })
}

/// serde quotes a value of the wrong type, which may be a password among Helm's parameters.
fn without_value(message: &str) -> String {
    match message.rsplit_once(", expected ").filter(|_| message.starts_with("invalid type")) {
        Some((_, expected)) => format!("invalid type, expected {expected}"),
        None => message.to_owned(),
    }
}

fn follow<'v>(path: &Path<'_>, name: &str, root: &'v Value) -> (String, &'v Value) {
    match path {
        Path::Root => (name.to_owned(), root),
        Path::Seq { parent, index } => {
            let (place, value) = follow(parent, name, root);
            (format!("{place}[{index}]"), &value[index])
        }
        Path::Map { parent, key } => {
            let (place, value) = follow(parent, name, root);
            (format!("{place}.{key}"), &value[key])
        }
        Path::Some { parent }
        | Path::NewtypeStruct { parent }
        | Path::NewtypeVariant { parent } => follow(parent, name, root),
    }
}

fn is_blank(value: &Value) -> bool {
    value.as_object().map_or_else(|| is_zero(value), |fields| fields.values().all(is_blank))
}

/// A short digest that every release computes alike.
pub(crate) fn digest(mut value: Value) -> String {
    value.sort_all_objects();
    hex::encode(&Sha256::digest(value.to_string())[..10])
}

pub(crate) fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

pub(crate) fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

pub(crate) fn annotation<'v>(object: &'v Value, name: &str) -> &'v str {
    text(&object["metadata"]["annotations"][name])
}

/// The entries of an annotation that is a list with commas.
pub(crate) fn listed<'v>(object: &'v Value, name: &str) -> impl Iterator<Item = &'v str> + use<'v> {
    annotation(object, name).split(',').map(str::trim).filter(|entry| !entry.is_empty())
}
