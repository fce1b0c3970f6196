//! Health checks in Lua, and which kind each is for.

use std::{
    collections::BTreeMap,
    fs, io,
    path::{Path, PathBuf},
    sync::Arc,
};

use towline_git::Glob;

use crate::{fault::Fault, resource::ResourceId};

const FILE_NAME: &str = "health.lua";

/// Health checks in Lua, written as for Argo CD. By default there are none.
#[derive(Clone, Debug, Default)]
pub struct HealthScripts {
    /// By `GROUP/KIND`, or by `KIND` for the core group, as in Argo CD's `GetConfigMapKey`.
    by_name: BTreeMap<String, (Glob, HealthScript)>,
}

#[derive(Clone, Debug, Default, Hash)]
pub(crate) struct HealthScript {
    pub(crate) source: Arc<str>,
    /// Where it was written, for messages.
    pub(crate) origin: String,
    /// Argo CD's `useOpenLibs`.
    pub(crate) has_open_libs: bool,
}

impl HealthScripts {
    /// Reads each `GROUP/KIND/health.lua` and `KIND/health.lua` in a directory. As in Argo CD's
    /// `resource_customizations`, `_` in a name is a wildcard.
    pub fn read(dir: &Path) -> io::Result<Self> {
        let mut scripts = Self::default();
        for outer in subdirectories(dir)? {
            for home in subdirectories(&outer)?.into_iter().chain([outer]) {
                let path = home.join(FILE_NAME);
                let source = match fs::read_to_string(&path) {
                    Err(error) if error.kind() == io::ErrorKind::NotFound => continue,
                    source => source.map_err(|error| about(&path, error))?.into(),
                };
                let name = home.strip_prefix(dir).unwrap_or(&home).to_string_lossy();
                let origin = format!("{name}/{FILE_NAME}");
                let script = scripts.entry(&name.replace('_', "*"));
                *script.map_err(|fault| about(&path, fault))? =
                    HealthScript { source, origin, has_open_libs: true };
            }
        }
        if scripts.by_name.is_empty() {
            return Err(about(dir, format!("it has no GROUP/KIND/{FILE_NAME}")));
        }
        Ok(scripts)
    }

    /// The script of this name, which is empty until it is given a source.
    pub(super) fn entry(&mut self, name: &str) -> Result<&mut HealthScript, Fault> {
        let blank = (Glob::new(name)?, HealthScript::default());
        Ok(&mut self.by_name.entry(name.into()).or_insert(blank).1)
    }

    /// The kind's own script, or else that of the longest wildcard that matches. Argo CD picks any.
    pub(crate) fn find(&self, id: &ResourceId) -> Option<&HealthScript> {
        let name = id.api_version(&id.kind);
        let own = self.by_name.get(&name).filter(|(_, script)| !script.source.is_empty());
        let wildcard = || {
            let matching = self.by_name.iter().filter(|(written, (glob, script))| {
                written.contains(['*', '?', '[', '{'])
                    && !script.source.is_empty()
                    && glob.matches(&name)
            });
            matching.max_by_key(|(written, _)| written.len()).map(|(_, entry)| entry)
        };
        own.or_else(wildcard).map(|(_, script)| script)
    }
}

/// Hidden ones are left out, as a mounted ConfigMap has a second copy of everything in one.
fn subdirectories(dir: &Path) -> io::Result<Vec<PathBuf>> {
    let entries = fs::read_dir(dir).and_then(Iterator::collect::<io::Result<Vec<_>>>);
    let entries = entries.map_err(|error| about(dir, error))?.into_iter();
    let visible = entries.filter(|entry| !entry.file_name().as_encoded_bytes().starts_with(b"."));
    Ok(visible.map(|entry| entry.path()).filter(|path| path.is_dir()).collect())
}

fn about(path: &Path, cause: impl std::fmt::Display) -> io::Error {
    io::Error::other(format!("cannot read health scripts from {}: {cause}", path.display()))
}
