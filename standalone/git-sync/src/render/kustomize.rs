//! Sources that Kustomize builds.

mod aliases;
mod diagnosis;
mod edit;

use std::{
    collections::HashSet,
    fs,
    path::{Path, PathBuf},
    sync::Arc,
};

use towline_git::{Checkout, Program};

use super::{
    Job, blocking,
    charts::read_yaml,
    documents::Found,
    failure::{Reproduction, directory_word},
    run,
};
use crate::{
    fault::Fault,
    json::{list, text},
    spec::application::Kustomize,
};

const FILE_NAMES: [&str; 3] = ["kustomization.yaml", "kustomization.yml", "Kustomization"];
/// The fields whose entries may be directories. Kustomize itself keeps files within theirs.
const LINKING_FIELDS: [&str; 6] =
    ["bases", "components", "generators", "resources", "transformers", "validators"];

pub(super) fn file_in(files: &Checkout, dir: &Path) -> Option<PathBuf> {
    FILE_NAMES.iter().map(|name| dir.join(name)).find(|file| files.root().join(file).exists())
}

pub(super) async fn render(job: &Job<'_>) -> Result<Found, Fault> {
    let missing = || Fault(format!("{} has no kustomization.yaml", job.source.path));
    let file = file_in(&job.files, &job.dir).ok_or_else(missing)?;
    let mut files = Arc::clone(&job.files);
    if job.source.kustomize != Kustomize::default() {
        files = job.private_copy().await?;
        let mut options = job.source.kustomize.clone();
        if options.ignore_missing_components {
            options.components.retain(|component| files.find(&job.dir, component).is_ok());
        }
        let edited = edit::apply(read_yaml(&files, &file)?, &options, &job.variables);
        fs::write(
            files.root().join(&file),
            edited.map_err(|fault| fault.at(file.display()))?.to_string(),
        )?;
    }
    let (checked, dir) = (Arc::clone(&files), job.dir.clone());
    blocking(move || confine(&checked, dir)).await?;

    let home = job.scratch()?;
    let build = Program::new("kustomize", home.root()).args(["build", "--"]);
    let output = match run(build.args([files.root().join(&job.dir)])).await? {
        Ok(output) => output,
        Err(printed) => return Err(explain(job, files.root().to_owned(), printed).await),
    };
    blocking(move || {
        let mut found = Found::default();
        found.read(&output, |_| file.display().to_string())?;
        Ok(found)
    })
    .await
}

/// `root` is that of the files that Kustomize was given.
async fn explain(job: &Job<'_>, root: PathBuf, printed: String) -> Fault {
    let command = format!("kustomize build {}", directory_word(&job.dir));
    let mut reproduction = Reproduction::in_checkout(&job.revision, command);
    if job.source.kustomize != Kustomize::default() {
        reproduction.circumstances += " with the Application's kustomize options added";
    }
    let (files, dir) = (Arc::clone(&job.files), job.dir.clone());
    let explained = blocking(move || {
        let (place, cause) = diagnosis::diagnose(&printed, &root, &files, &dir);
        Ok(reproduction.fault(&place, cause))
    });
    explained.await.unwrap_or_else(|interruption| interruption)
}

/// Refuses a kustomization that leads, directly or not, out of the repository or to nested aliases.
fn confine(files: &Checkout, dir: PathBuf) -> Result<(), Fault> {
    let (mut pending, mut seen) = (vec![dir], HashSet::new());
    while let Some(dir) = pending.pop() {
        let Some(file) = file_in(files, &dir).filter(|_| seen.insert(dir.clone())) else {
            continue;
        };
        let kustomization = read_yaml(files, &file)?;
        let fields = kustomization.as_object().into_iter().flatten();
        // Kustomize reads field names in any case.
        let links =
            fields.filter(|(name, _)| LINKING_FIELDS.contains(&name.to_lowercase().as_str()));
        for entry in links.flat_map(|(_, entries)| list(entries)).map(text) {
            // An inline object or a remote base names nothing here, and so leads no further.
            let linked = files.resolve_as_go(&dir, entry).map_err(|error| {
                // The error quotes the entry, and an inline object or address may hold a password.
                if entry.contains(':') {
                    Fault("an entry leads out of the repository, or into a submodule".into())
                } else {
                    error.into()
                }
            });
            pending.push(linked.map_err(|fault| fault.at(file.display()))?);
        }
        aliases::check(files, &file, &kustomization)?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::checkout;

    #[test]
    fn no_base_leads_out_of_the_repository() {
        let cases = [
            ("resources: [../app, https://example.com/a//b?ref=v1]", true),
            ("resources: [../..]", false),
            ("Components: [/srv]", false),
        ];
        for (base, is_confined) in cases {
            let (_parent, files) = checkout(&[
                ("app/kustomization.yaml", "bases: [../base]"),
                ("base/Kustomization", base),
            ]);
            assert_eq!(confine(&files, "app".into()).is_ok(), is_confined, "{base}");
        }
    }
}
