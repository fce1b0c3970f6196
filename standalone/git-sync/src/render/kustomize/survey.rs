//! Following a kustomization to all that it leads to, and planning a build that stays within that.
//!
//! Kustomize keeps its load restrictor, and may not run Git. Where a kustomization needs more, the
//! plan brings the file or base to it and rewrites the entry. An entry that the survey does not
//! know of therefore fails, and reads nothing.

use std::{
    collections::HashSet,
    ffi::OsStr,
    path::{Path, PathBuf},
    sync::Arc,
};

use serde_json::Value;
use towline_git::{Checkout, holds_password};
use towline_schema::yaml;

use super::{
    aliases,
    fields::{as_yaml, each},
    options::BuildOptions,
    plan::{Added, Plan, tree_dir},
    remote::{Pinned, RemoteBase, is_web_address},
};
use crate::{
    fault::Fault,
    json::{annotation, text},
    render::{
        documents::{MAX_FILE_BYTES, read_yaml},
        job::kustomization_in,
    },
};

/// The fields whose entries may be directories or remote bases.
const BASE_FIELDS: [&str; 3] = ["bases", "components", "resources"];
/// Their entries may be those too, or else they hold or name the settings of plugins.
const PLUGIN_FIELDS: [&str; 3] = ["generators", "transformers", "validators"];
/// The fields that name files, in a kustomization, its parts, or a built-in plugin's settings.
const FILE_FIELDS: [&str; 11] = [
    "additionalValuesFiles",
    "configurations",
    "crds",
    "env",
    "envs",
    "files",
    "patchesStrategicMerge",
    "path",
    "paths",
    "targetFilePath",
    "valuesFile",
];
/// The parts that have such fields.
const PARTS: [&str; 7] = [
    "configMapGenerator",
    "helmCharts",
    "openapi",
    "patches",
    "patchesJson6902",
    "replacements",
    "secretGenerator",
];

/// A repository of remote bases, and its files.
pub(super) type Fetched = (Pinned, Result<Arc<Checkout>, Fault>);

/// A kustomization's place.
pub(super) struct Here<'a> {
    pub(super) tree: usize,
    pub(super) files: &'a Checkout,
    pub(super) dir: PathBuf,
}

pub(super) struct Survey<'a> {
    pub(super) options: &'a BuildOptions,
    pub(super) plan: Plan,
    /// The kustomization that is being read, as messages call it.
    pub(super) reading: String,
    fetched: &'a [Fetched],
    pending: Vec<Here<'a>>,
    /// Why the build may come upon a chart that was not checked. It then gets no Helm.
    unchecked: Option<Fault>,
}

impl<'a> Survey<'a> {
    /// Surveys the kustomization in `dir`, once `edit` has changed it.
    pub(super) fn run(
        (files, dir): (&'a Checkout, &Path),
        edit: impl Fn(Value) -> Result<Value, Fault>,
        options: &'a BuildOptions,
        fetched: &'a [Fetched],
    ) -> Result<Plan, Fault> {
        let (plan, reading, unchecked) = Default::default();
        let pending = vec![Here { tree: 0, files, dir: dir.into() }];
        let mut survey = Self { options, plan, reading, fetched, pending, unchecked };
        let mut seen = HashSet::new();
        while let Some(here) = survey.pending.pop() {
            if !seen.insert((here.tree, here.dir.clone())) {
                continue;
            }
            let Some(file) = kustomization_in(here.files, &here.dir) else {
                survey.reading = survey.name(&here, &here.dir);
                survey.doubt("this directory has no kustomization.yaml");
                continue;
            };
            survey.reading = survey.name(&here, &file);
            let in_its_tree = |fault: Fault| match here.tree.checked_sub(1) {
                Some(base) => fault.at(fetched[base].0.shown()),
                None => fault,
            };
            let written = read_yaml(here.files, &file).map_err(in_its_tree)?;
            let edited = if seen.len() == 1 { edit(written.clone()) } else { Ok(written.clone()) };
            let mut kustomization = edited.map_err(|fault| fault.at(&survey.reading))?;
            aliases::check(here.files, &file, &kustomization).map_err(in_its_tree)?;
            survey.visit(&here, &mut kustomization).map_err(|fault| fault.at(&survey.reading))?;

            let is_borrowed = options.loads_any_file && here.files.root().join(&file).is_symlink();
            survey.plan.is_changed |= kustomization != written || is_borrowed;
            let rewritten = (tree_dir(here.tree).join(file), as_yaml(&kustomization));
            survey.plan.kustomizations.push(rewritten);
        }
        let Self { plan, unchecked, .. } = survey;
        unchecked.filter(|_| plan.has_charts).map_or(Ok(plan), Err)
    }

    fn name(&self, here: &Here<'_>, path: &Path) -> String {
        match here.tree.checked_sub(1) {
            Some(base) => format!("{}: {}", self.fetched[base].0.shown(), path.display()),
            None => path.display().to_string(),
        }
    }

    fn doubt(&mut self, why: &str) {
        self.unchecked.get_or_insert_with(|| Fault::invalid(why).at(&self.reading));
    }

    fn visit(&mut self, here: &Here<'a>, kustomization: &mut Value) -> Result<(), Fault> {
        self.visit_charts(here, kustomization)?;
        self.visit_files(here, kustomization)?;
        for field in BASE_FIELDS {
            for entry in each(kustomization, field) {
                if self.follow(here, entry)?.is_some() {
                    self.borrow(here, entry, false)?;
                }
            }
        }
        for field in PLUGIN_FIELDS {
            for entry in each(kustomization, field) {
                self.visit_plugins(here, entry, field == "generators")?;
            }
        }
        Ok(())
    }

    /// Goes on to the base that `entry` names. If that is a file of this repository, returns it.
    fn follow(&mut self, here: &Here<'a>, entry: &mut Value) -> Result<Option<PathBuf>, Fault> {
        let written = text(entry).to_owned();
        let base = RemoteBase::parse(&written);
        if !is_web_address(&written) {
            let path = resolve(here, &written)?;
            let on_disk = here.files.root().join(&path);
            if on_disk.is_file() {
                return Ok(Some(path));
            } else if base.is_none() && on_disk.is_dir() {
                self.pending.push(Here { dir: path, ..*here });
                return Ok(None);
            } else if base.is_none() {
                self.doubt("it lists a file or directory that does not exist");
                return Ok(None);
            }
        }
        let Some(RemoteBase { repository, dir, may_be_a_file }) = base else {
            return self.download(&written).map(|()| None);
        };
        let Some(index) = self.fetched.iter().position(|(known, _)| *known == repository) else {
            self.plan.unfetched.push((repository, self.reading.clone()));
            return Ok(None);
        };
        let found = self.fetched[index].1.as_ref().map_err(Clone::clone).and_then(|files| {
            let dir = files.find(Path::new(""), &dir);
            let dir = dir.map_err(|error| Fault::from(error).at(repository.shown()))?;
            Ok(Here { tree: index + 1, files, dir })
        });
        match found.map_err(|fault| fault.at("a remote base cannot be fetched")) {
            Ok(base) => {
                let up: PathBuf = (0..=here.dir.components().count()).map(|_| "..").collect();
                *entry = up.join(tree_dir(base.tree)).join(&base.dir).to_string_lossy().into();
                self.pending.push(base);
            }
            Err(fault) if may_be_a_file => {
                self.plan.downloads = true;
                self.plan.doubtful.push((written, fault.at(&self.reading)));
            }
            Err(fault) => return Err(fault),
        }
        Ok(None)
    }

    /// Reads the settings of plugins that `entry` holds or names.
    fn visit_plugins(
        &mut self,
        here: &Here<'a>,
        entry: &mut Value,
        are_generators: bool,
    ) -> Result<(), Fault> {
        let is_inline = text(entry).contains(['\n', '{']);
        let content = if is_inline {
            text(entry).into()
        } else if let Some(file) = self.follow(here, entry)? {
            here.files.read(&file, MAX_FILE_BYTES)?
        } else {
            // What a directory yields is known only after its own patches, and may name a chart.
            if are_generators {
                self.doubt(
                    "a build with Helm charts takes generators only from files or inline text",
                );
            }
            return Ok(());
        };
        let Ok(documents) = yaml::documents(&content) else {
            self.doubt("the settings of one of its plugins are not valid YAML");
            return Ok(());
        };
        let written: Vec<_> = documents.into_iter().map(|document| document.value).collect();
        let mut plugins = written.clone();
        if self.options.skips_executables() && plugins.iter().any(is_executable) {
            return Err(Fault::invalid(
                "a plugin runs a program, which needs --enable-exec in kustomize.buildOptions, \
                 and --allow-kustomize-options=enable-exec on the agent",
            ));
        }
        for plugin in &mut plugins {
            if are_generators && (!plugin["kind"].is_string() || plugin.get("items").is_some()) {
                self.doubt(
                    "a build with Helm charts needs each generator as a document of its own",
                );
            } else if text(&plugin["apiVersion"]).ends_with(aliases::BUILTIN) {
                self.visit_chart_generator(here, plugin)?;
                self.visit_files(here, plugin)?;
            }
        }
        // In a new file, they can be neither read in another way nor taken for a path.
        if plugins != written || (self.options.inflates_charts && (are_generators || is_inline)) {
            let text = plugins.iter().map(as_yaml).collect::<Vec<_>>().join("\n---\n");
            *entry = self.add(here, "plugins.yaml".as_ref(), Added::Text(text)).into();
        } else if !is_inline {
            self.borrow(here, entry, false)?;
        }
        Ok(())
    }

    fn visit_files(&mut self, here: &Here<'_>, part: &mut Value) -> Result<(), Fault> {
        for field in FILE_FIELDS {
            for entry in each(part, field) {
                self.borrow(here, entry, field == "files")?;
            }
        }
        for field in PARTS {
            each(part, field).iter_mut().try_for_each(|part| self.visit_files(here, part))?;
        }
        Ok(())
    }

    /// Brings a file from elsewhere in the repository into the kustomization's directory, if the
    /// build options allow that. An entry that `may_have_key` can be `key=path`.
    fn borrow(
        &mut self,
        here: &Here<'_>,
        entry: &mut Value,
        may_have_key: bool,
    ) -> Result<(), Fault> {
        let written = text(entry);
        let (key, path) =
            written.split_at(written.find('=').filter(|_| may_have_key).map_or(0, |at| at + 1));
        if is_web_address(path) {
            return self.download(path);
        }
        // Kustomize never lifts the restrictor within a remote base.
        if !self.options.loads_any_file || here.tree > 0 || path.contains('\n') {
            return Ok(());
        }
        let file = resolve(here, path)?;
        let original = tree_dir(here.tree).join(&file);
        let is_pulled = self.plan.pulls.iter().any(|pull| original.starts_with(&pull.dir));
        if let Some(name) = Path::new(path).file_name()
            && !file.starts_with(&here.dir)
            && (is_pulled || here.files.root().join(&file).is_file())
        {
            let added = self.add(here, name, Added::Link { original, entry: path.into() });
            *entry = format!("{key}{added}").into();
        }
        Ok(())
    }

    /// Leaves a file on the web to Kustomize.
    fn download(&mut self, url: &str) -> Result<(), Fault> {
        if holds_password(url) {
            return Err(Fault::invalid("the address of a file holds a password; take that out"));
        }
        self.plan.downloads = true;
        Ok(())
    }

    /// Plans a new file, and returns its path from the kustomization.
    fn add(&mut self, here: &Here<'_>, name: &OsStr, content: Added) -> String {
        let path = Path::new(&format!(".towline-{}", self.plan.added.len())).join(name);
        self.plan.added.push((tree_dir(here.tree).join(&here.dir).join(&path), content));
        path.to_string_lossy().into_owned()
    }
}

fn is_executable(plugin: &Value) -> bool {
    let function = annotation(plugin, "config.kubernetes.io/function");
    let function = yaml::documents(function.as_bytes()).unwrap_or_default();
    function.iter().any(|document| document.value.get("exec").is_some())
}

/// Where an entry leads in the kustomization's repository.
pub(super) fn resolve(here: &Here<'_>, entry: &str) -> Result<PathBuf, Fault> {
    here.files.resolve_as_go(&here.dir, entry).map_err(|error| {
        // The error quotes the entry, and an inline object or address may hold a password.
        if entry.contains(':') {
            Fault::invalid("an entry leads out of the repository, or into a submodule")
        } else {
            error.into()
        }
    })
}

#[cfg(test)]
mod tests;
