//! The objects in the files that `render` is given.

use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow, ensure};
use k8s_openapi::Resource;
use kube::core::DynamicObject;
use serde::de::DeserializeOwned;
use towline_schema::{meta::Meta, yaml};

use crate::commands::input;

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

    pub(super) fn all<K: Resource + DeserializeOwned>(&self) -> anyhow::Result<Vec<K>> {
        input::all(&self.objects)
    }
}

fn read_objects(path: &Path) -> anyhow::Result<Vec<DynamicObject>> {
    let mut objects = Vec::new();
    for yaml::Document { line, value, .. } in yaml::documents(&input::read(path)?)? {
        for item in input::items(value) {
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
