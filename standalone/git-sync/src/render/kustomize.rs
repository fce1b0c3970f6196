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

use serde_json::Value;
use towline_git::{Checkout, Program};

use super::{
    documents::{Found, read_yaml},
    failure::{Reproduction, directory_word},
    job::{Job, kustomization_in, output_of},
};
use crate::{
    fault::Fault,
    json::{list, text},
    spec::Kustomize,
    status::writer::Awaited,
};

/// The fields whose entries may be directories. Kustomize itself keeps files within theirs.
const LINKING_FIELDS: [&str; 6] =
    ["bases", "components", "generators", "resources", "transformers", "validators"];

pub(super) async fn render(job: &Arc<Job>) -> Result<Found, Fault> {
    let mut permit = Some(job.tools.programs.acquire().await);
    let (files, file) = job.on_disk(|job| edited(job)).await?;
    let checked = Arc::clone(&files);
    let reach = job.on_disk(move |job| confine(&checked, job.dir.clone())).await?;

    let home = Checkout::empty(&job.tools.options.dir)?;
    let build = Program::new("kustomize", home.root()).args(["build", "--"]);
    let build = output_of(build.args([files.root().join(&job.dir)]));
    permit.take_if(|_| reach == Reach::Servers);
    let result = match reach {
        Reach::Repository => build.await?,
        Reach::Servers => job.downloading(Awaited::RemoteBases, build).await?,
    };
    job.on_disk(move |job| {
        let output = result.map_err(|printed| explain(job, files.root(), &printed))?;
        let mut found = Found::default();
        found.read(&output, |_| file.display().to_string()).map(|()| found)
    })
    .await
}

/// The files with the Application's options added, and the kustomization among them.
fn edited(job: &Job) -> Result<(Arc<Checkout>, PathBuf), Fault> {
    let missing = || Fault::Invalid(format!("{} has no kustomization.yaml", job.source.path));
    let file = kustomization_in(&job.files, &job.dir).ok_or_else(missing)?;
    if job.source.kustomize == Kustomize::default() {
        return Ok((Arc::clone(&job.files), file));
    }
    let (files, mut options) = (job.files.copy()?, job.source.kustomize.clone());
    if options.ignore_missing_components {
        options.components.retain(|component| files.find(&job.dir, component).is_ok());
    }
    let edited = edit::apply(read_yaml(&files, &file)?, &options, &job.variables);
    let edited = edited.map_err(|fault| fault.at(file.display()))?;
    fs::write(files.root().join(&file), edited.to_string())?;
    Ok((Arc::new(files), file))
}

/// `root` is that of the files that Kustomize was given.
fn explain(job: &Job, root: &Path, printed: &str) -> Fault {
    let command = format!("kustomize build {}", directory_word(&job.dir));
    let mut reproduction = Reproduction::in_checkout(&job.revision, command);
    if job.source.kustomize != Kustomize::default() {
        reproduction.circumstances += " with the Application's kustomize options added";
    }
    let (place, cause) = diagnosis::diagnose(printed, root, &job.files, &job.dir);
    reproduction.fault(&place, cause)
}

/// What a build will read from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Reach {
    Repository,
    Servers,
}

/// Kustomize downloads a file of any field, such as a patch, if its path is an address.
fn has_address(value: &Value) -> bool {
    match value {
        Value::Array(items) => items.iter().any(has_address),
        Value::Object(fields) => {
            fields.iter().any(|(name, field)| !name.ends_with("nnotations") && has_address(field))
        }
        _ => text(value).starts_with("https://") || text(value).starts_with("http://"),
    }
}

/// Refuses a kustomization that leads, directly or not, out of the repository or to nested aliases.
fn confine(files: &Checkout, dir: PathBuf) -> Result<Reach, Fault> {
    let mut is_remote = false;
    let (mut pending, mut seen) = (vec![dir], HashSet::new());
    while let Some(dir) = pending.pop() {
        let Some(file) = kustomization_in(files, &dir).filter(|_| seen.insert(dir.clone())) else {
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
                    Fault::invalid("an entry leads out of the repository, or into a submodule")
                } else {
                    error.into()
                }
            });
            let linked = linked.map_err(|fault| fault.at(file.display()))?;
            is_remote |= !entry.contains('\n') && !files.root().join(&linked).exists();
            pending.push(linked);
        }
        aliases::check(files, &file, &kustomization)?;
        is_remote |= has_address(&kustomization);
    }
    Ok(if is_remote { Reach::Servers } else { Reach::Repository })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::checkout;

    #[test]
    fn no_base_leads_out_of_the_repository_and_remote_ones_are_noticed() {
        let cases = [
            ("resources: [../app, https://example.com/a//b?ref=v1]", Some(Reach::Servers)),
            ("resources: [git@example.com:a/b]", Some(Reach::Servers)),
            ("patches: [{path: https://example.com/a}]", Some(Reach::Servers)),
            ("commonAnnotations: {docs: https://example.com/a}", Some(Reach::Repository)),
            ("resources: [../..]", None),
            ("Components: [/srv]", None),
        ];
        for (base, expected) in cases {
            let (_parent, files) = checkout(&[
                ("app/kustomization.yaml", "bases: [../base]"),
                ("base/Kustomization", base),
            ]);
            assert_eq!(confine(&files, "app".into()).ok(), expected, "{base}");
        }
    }
}
