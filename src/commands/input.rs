//! Reading the files of objects that a command is given.

use std::{
    fs::File,
    io::{self, Read},
    path::Path,
};

use anyhow::{Context, ensure};
use k8s_openapi::Resource;
use kube::core::DynamicObject;
use serde::de::DeserializeOwned;
use serde_json::Value;
use towline_schema::meta::Meta;

pub(super) const MAX_FILE_BYTES: u64 = 32 << 20;

/// The content of a file, or of standard input for `-`.
pub(super) fn read(path: &Path) -> anyhow::Result<Vec<u8>> {
    let source: Box<dyn Read> =
        if path == Path::new("-") { Box::new(io::stdin()) } else { Box::new(File::open(path)?) };
    let mut content = Vec::new();
    let size = source.take(MAX_FILE_BYTES + 1).read_to_end(&mut content)?;
    ensure!(size as u64 <= MAX_FILE_BYTES, "it is past the limit of {} MiB", MAX_FILE_BYTES >> 20);
    Ok(content)
}

/// A document, or its items if it is a list, as `kubectl get -o yaml` prints several.
pub(super) fn items(mut document: Value) -> Vec<Value> {
    match document.get_mut("items").map(Value::take) {
        Some(Value::Array(items)) => items,
        _ => vec![document],
    }
}

/// Those of the objects that are of the kind `K`.
pub(super) fn all<K: Resource + DeserializeOwned>(
    objects: &[DynamicObject],
) -> anyhow::Result<Vec<K>> {
    let is_meant = |object: &&DynamicObject| {
        let types = object.types.as_ref();
        types.is_some_and(|types| types.kind == K::KIND && types.api_version == K::API_VERSION)
    };
    objects.iter().filter(is_meant).map(decode).collect()
}

pub(super) fn decode<K: Resource + DeserializeOwned>(object: &DynamicObject) -> anyhow::Result<K> {
    let decoded = serde_json::to_string(object).and_then(|text| serde_json::from_str(&text));
    decoded.with_context(|| format!("cannot read {} {}", K::KIND, object.key()))
}
