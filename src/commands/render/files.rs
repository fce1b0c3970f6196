//! The objects in the files that `render` is given.

use std::{
    fs::File,
    io::{self, Read},
    path::{Path, PathBuf},
};

use anyhow::{Context, anyhow, ensure};
use kube::core::DynamicObject;
use serde::de::DeserializeOwned;
use serde_json::Value;
use towline_schema::{meta::Meta, yaml};

const MAX_FILE_BYTES: u64 = 32 << 20;

pub(super) struct Files {
    pub(super) objects: Vec<DynamicObject>,
}

impl Files {
    /// An object that names no namespace is put in `namespace`.
    pub(super) fn read(paths: &[PathBuf], namespace: &str) -> anyhow::Result<Self> {
        let mut objects = Vec::new();
        for path in paths {
            let read = read_objects(path);
            objects.extend(read.with_context(|| format!("cannot read {}", path.display()))?);
        }
        for object in &mut objects {
            let own = object.metadata.namespace.take().filter(|name| !name.is_empty());
            object.metadata.namespace = Some(own.unwrap_or_else(|| namespace.into()));
        }
        Ok(Self { objects })
    }

    pub(super) fn all<K: k8s_openapi::Resource + DeserializeOwned>(
        &self,
    ) -> anyhow::Result<Vec<K>> {
        let is_meant = |object: &&DynamicObject| {
            object
                .types
                .as_ref()
                .is_some_and(|types| types.kind == K::KIND && types.api_version == K::API_VERSION)
        };
        let decode = |object: &DynamicObject| {
            let decoded =
                serde_json::to_string(object).and_then(|text| serde_json::from_str(&text));
            decoded.with_context(|| format!("cannot read {} {}", K::KIND, object.key()))
        };
        self.objects.iter().filter(is_meant).map(decode).collect()
    }
}

fn read_objects(path: &Path) -> anyhow::Result<Vec<DynamicObject>> {
    let source: Box<dyn Read> =
        if path == Path::new("-") { Box::new(io::stdin()) } else { Box::new(File::open(path)?) };
    let mut content = Vec::new();
    let size = source.take(MAX_FILE_BYTES + 1).read_to_end(&mut content)?;
    ensure!(size as u64 <= MAX_FILE_BYTES, "it is past the limit of {} MiB", MAX_FILE_BYTES >> 20);

    let mut objects = Vec::new();
    for yaml::Document { line, mut value, .. } in yaml::documents(&content)? {
        // As `kubectl get -o yaml` prints several.
        let items = match value.get_mut("items").map(Value::take) {
            Some(Value::Array(items)) => items,
            _ => vec![value],
        };
        for item in items {
            let object = serde_json::from_value::<DynamicObject>(item);
            let object = object
                .map_err(|cause| anyhow!("line {line}: not an object for Kubernetes: {cause}"))?;
            ensure!(
                object.types.is_some() && !object.name().is_empty(),
                "line {line}: an object needs apiVersion, kind and metadata.name"
            );
            objects.push(object);
        }
    }
    Ok(objects)
}
