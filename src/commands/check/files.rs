//! Finding Applications, sets and their settings in a checkout.

use std::{
    collections::HashSet,
    fs,
    path::{Path, PathBuf},
};

use anyhow::Context;
use serde_json::Value;
use towline_schema::yaml::{self, SyntaxError};

use super::object::{Object, Place};
use crate::commands::input;

#[derive(Default)]
pub(super) struct Files {
    pub(super) objects: Vec<Object>,
    /// Files that seem to define an Application, and cannot be parsed.
    pub(super) unreadable: Vec<(Place, String)>,
    /// Charts whose templates define Applications, which only a render can show.
    pub(super) charts: Vec<PathBuf>,
    /// Files that a kustomization lays over other objects. They are no whole Applications.
    patches: HashSet<PathBuf>,
}

impl Files {
    pub(super) fn read(paths: &[PathBuf]) -> anyhow::Result<Self> {
        let mut files = Self::default();
        for path in paths {
            if path.is_dir() {
                files.read_dir(path)?;
            } else {
                let documents = yaml::documents(&content(path)?);
                files.add(path, documents.with_context(|| cannot_read(path))?);
            }
        }
        let Self { objects, patches, .. } = &mut files;
        objects.retain(|object| {
            let file = object.place.as_ref().and_then(|place| place.file.canonicalize().ok());
            // What a patch gives `argocd-cm` is just what is wanted.
            object.manifest.data.get("spec").is_none()
                || !file.is_some_and(|file| patches.contains(&file))
        });
        Ok(files)
    }

    fn read_dir(&mut self, dir: &Path) -> anyhow::Result<()> {
        for file in manifest_files(dir)? {
            let file = file.strip_prefix(".").unwrap_or(&file);
            let content = content(file)?;
            let seems_to_define = || {
                let text = String::from_utf8_lossy(&content);
                text.contains("argoproj.io/v1alpha1") && text.contains("kind: Application")
            };
            if let Some(chart) = chart_of_template(file) {
                if seems_to_define() && !self.charts.iter().any(|known| known == chart) {
                    self.charts.push(chart.into());
                }
                continue;
            }
            match yaml::documents(&content) {
                Ok(documents) => self.add(file, documents),
                Err(SyntaxError { line, cause, .. }) if seems_to_define() => {
                    self.unreadable.push((Place { file: file.into(), line }, cause));
                }
                // If a source needs it, that source's render fails.
                Err(_) => {}
            }
        }
        Ok(())
    }

    fn add(&mut self, file: &Path, documents: Vec<yaml::Document>) {
        let is_kustomization =
            file.file_stem().is_some_and(|stem| stem.eq_ignore_ascii_case("kustomization"));
        for yaml::Document { line, value, .. } in documents {
            if is_kustomization {
                let patches = patch_files(&value).map(|patch| file.with_file_name(patch));
                self.patches.extend(patches.filter_map(|patch| patch.canonicalize().ok()));
            }
            let object = |item| Object::of(item, Some(Place { file: file.into(), line }));
            self.objects.extend(input::items(value).into_iter().filter_map(object));
        }
    }
}

/// The YAML and JSON files below `dir`, in order. Links are not followed.
fn manifest_files(dir: &Path) -> anyhow::Result<Vec<PathBuf>> {
    let (mut files, mut dirs) = (Vec::new(), vec![dir.to_owned()]);
    while let Some(dir) = dirs.pop() {
        for entry in fs::read_dir(&dir).with_context(|| cannot_read(&dir))? {
            let entry = entry?;
            let (path, about) = (entry.path(), entry.metadata()?);
            let is_manifest = path.extension().is_some_and(|extension| {
                ["yaml", "yml", "json"].iter().any(|known| extension == *known)
            });
            if about.is_dir() && entry.file_name() != ".git" {
                dirs.push(path);
            } else if about.is_file() && is_manifest && about.len() <= input::MAX_FILE_BYTES {
                files.push(path);
            }
        }
    }
    files.sort_unstable();
    Ok(files)
}

fn chart_of_template(file: &Path) -> Option<&Path> {
    let dirs = file.ancestors().filter(|dir| dir.ends_with("templates"));
    dirs.filter_map(Path::parent).find(|chart| chart.join("Chart.yaml").exists())
}

fn patch_files(kustomization: &Value) -> impl Iterator<Item = &str> {
    let lists = ["patches", "patchesStrategicMerge"].into_iter();
    let patches = lists.filter_map(|name| kustomization[name].as_array()).flatten();
    patches.filter_map(|patch| patch.as_str().or(patch["path"].as_str()))
}

fn content(file: &Path) -> anyhow::Result<Vec<u8>> {
    input::read(file).with_context(|| cannot_read(file))
}

fn cannot_read(path: &Path) -> String {
    format!("cannot read {}", path.display())
}
