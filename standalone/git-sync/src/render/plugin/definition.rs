//! Argo CD's `plugin.yaml`, in the files that the cluster's admin has named.

use std::{
    fs,
    path::{Path, PathBuf},
};

use serde::Deserialize;
use serde_json::Value;
use towline_schema::yaml;

use crate::{
    fault::Fault,
    json::{self, text},
};

const KIND: &str = "ConfigManagementPlugin";

/// As far as its file can be read. So a faulty one still claims the sources that are meant for it.
pub(super) struct Definition {
    /// With its version, as a source names it.
    pub(super) name: String,
    pub(super) discover: Discover,
    pub(super) spec: Result<Spec, Fault>,
}

/// Like Argo CD, this passes over other fields. `parameters` only announces them to its UI.
#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Spec {
    pub(super) init: Command,
    pub(super) generate: Command,
    pub(super) preserve_file_mode: bool,
    pub(super) provide_git_creds: bool,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Discover {
    pub(super) file_name: String,
    pub(super) find: Find,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Find {
    pub(super) glob: String,
    #[serde(flatten)]
    pub(super) command: Command,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub(super) struct Command {
    pub(super) command: Vec<String>,
    pub(super) args: Vec<String>,
}

/// The definitions in these files and directories, in the order in which they are tried. They are
/// read for each render, so that a mounted ConfigMap can change.
pub(super) fn read_all(paths: &[PathBuf]) -> Vec<Definition> {
    let mut definitions = Vec::new();
    for file in paths.iter().flat_map(|path| files_at(path)) {
        let content = fs::read(&file).map_err(|error| error.to_string());
        match content.and_then(|content| yaml::documents(&content).map_err(|why| why.to_string())) {
            Ok(documents) => {
                definitions.extend(documents.iter().map(|document| read(&document.value, &file)));
            }
            Err(why) => definitions.push(Definition {
                name: String::new(),
                discover: Discover::default(),
                spec: Err(located(Fault::Invalid(why), &file)),
            }),
        }
    }
    // Argo CD goes through its sidecars' sockets by file name, so `vault-helm` precedes `vault`.
    definitions.sort_by_cached_key(|definition| format!("{}.sock", definition.name));
    definitions
}

/// A directory has YAML files, or a directory with a `plugin.yaml` for each plugin.
fn files_at(path: &Path) -> Vec<PathBuf> {
    let Ok(entries) = fs::read_dir(path) else { return vec![path.into()] };
    // The kubelet keeps the files of a ConfigMap in hidden directories, and links to them.
    let shown =
        entries.flatten().filter(|entry| !entry.file_name().to_string_lossy().starts_with('.'));
    let paths = shown.map(|entry| entry.path());
    let paths = paths.map(|path| if path.is_dir() { path.join("plugin.yaml") } else { path });
    let is_yaml =
        |file: &PathBuf| file.extension().is_some_and(|end| end == "yaml" || end == "yml");
    let mut files: Vec<_> = paths.filter(|file| is_yaml(file) && file.exists()).collect();
    files.sort();
    files
}

fn read(document: &Value, file: &Path) -> Definition {
    let (name, spec) = (text(&document["metadata"]["name"]), &document["spec"]);
    let discover = json::read::<Discover>("spec.discover", &spec["discover"]);
    let checked = json::read::<Spec>("spec", spec).and_then(|read| {
        discover.as_ref().map_err(Clone::clone)?;
        if document["kind"] != KIND || name.is_empty() || read.value.generate.command.is_empty() {
            return Err(Fault::Invalid(format!(
                "it needs the kind {KIND}, metadata.name and spec.generate.command"
            )));
        }
        Ok(read.value)
    });
    Definition {
        name: match &spec["version"] {
            Value::Number(version) => format!("{name}-{version}"),
            Value::String(version) if !version.is_empty() => format!("{name}-{version}"),
            _ => name.into(),
        },
        discover: discover.map(|read| read.value).unwrap_or_default(),
        spec: checked.map_err(|fault| located(fault, file)),
    }
}

fn located(fault: Fault, file: &Path) -> Fault {
    fault.at(format!("the agent's plugin file {}", file.display()))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::checkout;

    #[test]
    fn a_bad_file_spoils_only_its_own_plugin() {
        let plugin =
            |name, spec| format!("{{kind: {KIND}, metadata: {{name: {name}}}, spec: {spec}}}");
        let (_parent, files) = checkout(&[
            ("..data/a.yaml", "["),
            ("a.yaml", &plugin("a", "{version: v1.0, generate: {command: [x]}, lockRepo: true}")),
            ("b/plugin.yaml", &plugin("b", "{generate: {command: x}, discover: {fileName: b}}")),
            ("c.yml", "["),
            ("generate.sh", "["),
        ]);
        let read = read_all(&[files.root().into(), files.root().join("absent")]);
        let read = read.iter().map(|of| (&*of.name, &*of.discover.file_name, of.spec.is_ok()));
        let expected = [("", "", false), ("", "", false), ("a-v1.0", "", true), ("b", "b", false)];
        assert_eq!(read.collect::<Vec<_>>(), expected);
    }

    #[test]
    fn plugins_are_tried_in_the_order_of_argo_cds_sockets() {
        let plugins = ["vault", "vaults", "vault-helm"]
            .map(|name| format!("{{kind: {KIND}, metadata: {{name: {name}}}}}"));
        let (_parent, files) = checkout(&[("all.yaml", &plugins.join("\n---\n"))]);
        let names: Vec<_> =
            read_all(&[files.root().into()]).into_iter().map(|of| of.name).collect();
        assert_eq!(names, ["vault-helm", "vault", "vaults"]);
    }
}
