//! Finding a chart's files of values: by path, by pattern, in another source, or at an address.

use std::{
    collections::{HashMap, HashSet},
    path::{Path, PathBuf},
    sync::Arc,
};

use towline_git::{
    Checkout, Credentials, Error, Glob, Http, Remote, header::HeaderMap, holds_password,
};

use crate::{
    fault::Fault,
    render::{documents::MAX_FILE_BYTES, job::Job},
    status::writer::Awaited,
};

const WILDCARDS: [char; 3] = ['*', '?', '['];
const MAX_FILES: usize = 200;
const MAX_ADDRESSES: usize = 10;

/// The content of files, by their address.
pub(super) type Downloads = HashMap<String, Vec<u8>>;

#[derive(Clone)]
pub(super) enum Location {
    File {
        /// The `ref` of the source that has it, if it was named by one.
        reference: Option<String>,
        files: Arc<Checkout>,
        file: PathBuf,
    },
    Address(String),
}

impl PartialEq for Location {
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Address(a), Self::Address(b)) => a == b,
            (Self::File { files, file, .. }, Self::File { files: others, file: other, .. }) => {
                Arc::ptr_eq(files, others) && file == other
            }
            _ => false,
        }
    }
}

impl Location {
    /// Of one file, which must exist.
    pub(super) fn of(job: &Job, written: &str) -> Result<Self, Error> {
        if let Some(url) = address(job, written) {
            return Ok(Self::Address(url));
        }
        let entry = Entry::read(job, written)?;
        Ok(entry.at(entry.files.find(entry.base, &entry.path)?))
    }

    pub(super) fn read(&self, downloads: &Downloads) -> Result<Vec<u8>, Error> {
        match self {
            Self::File { files, file, .. } => files.read(file, MAX_FILE_BYTES),
            Self::Address(url) => {
                downloads.get(url).cloned().ok_or_else(|| Error::NoSuchPath(without_secrets(url)))
            }
        }
    }
}

/// A path or pattern in the chart, `/path` in its repository, or `$ref/path` in another.
struct Entry<'j> {
    reference: Option<&'j str>,
    files: &'j Arc<Checkout>,
    base: &'j Path,
    path: String,
}

impl<'j> Entry<'j> {
    fn read(job: &'j Job, written: &str) -> Result<Self, Error> {
        let reference = written.strip_prefix('$').and_then(|rest| rest.split_once('/'));
        let (reference, files, base, path) =
            match reference.filter(|(name, _)| !name.contains("ARGOCD_")) {
                Some((name, rest)) => {
                    let unknown =
                        || Error::Invalid(format!("{written}: no source has the ref {name:?}"));
                    let (name, files) =
                        job.references.iter().find(|known| known.0 == name).ok_or_else(unknown)?;
                    (Some(name.as_str()), files, Path::new(""), rest)
                }
                None if written.starts_with('/') => (None, &job.files, Path::new(""), written),
                None => (None, &job.files, job.dir.as_path(), written),
            };
        let path = job.variables.expand(path).trim_start_matches('/').to_owned();
        Ok(Self { reference, files, base, path })
    }

    fn at(&self, file: PathBuf) -> Location {
        let (reference, files) = (self.reference.map(Into::into), Arc::clone(self.files));
        Location::File { reference, files, file }
    }
}

/// The files that `valueFiles` names, from the weakest to the strongest, each with a name to show.
///
/// As in Argo CD's `getResolvedValueFiles`, a file counts where it is first named, and a pattern
/// passes over one that is named anywhere by its path.
pub(super) fn files(job: &Job) -> Result<Vec<(String, Location)>, Fault> {
    let options = &job.source.helm;
    let is_pattern = |written: &str| written.contains(WILDCARDS) && address(job, written).is_none();
    let by_path = options.value_files.iter().filter(|written| !is_pattern(written));
    let by_path: Vec<_> = by_path.filter_map(|written| Location::of(job, written).ok()).collect();
    let mut found: Vec<(String, Location)> = Vec::new();
    for written in &options.value_files {
        let named = if is_pattern(written) {
            matches(job, written)
                .map(|all| all.into_iter().filter(|it| !by_path.contains(&it.1)).collect())
        } else {
            Location::of(job, written).map(|location| vec![(without_secrets(written), location)])
        };
        let named = match named {
            Err(Error::NoSuchPath(_)) if options.ignore_missing_value_files => continue,
            named => named?,
        };
        for (name, location) in named {
            if found.len() == MAX_FILES {
                return Err(Fault::Invalid(format!("valueFiles names over {MAX_FILES} files")));
            } else if found.iter().all(|(_, earlier)| *earlier != location) {
                found.push((name, location));
            }
        }
    }
    Ok(found)
}

fn matches(job: &Job, written: &str) -> Result<Vec<(String, Location)>, Error> {
    let entry = Entry::read(job, written)?;
    let files = expand(entry.files, entry.base, &entry.path)?;
    if files.is_empty() {
        return Err(Error::NoSuchPath(format!("a values file that matches {written}")));
    }
    let prefix = entry.reference.map(|name| format!("${name}/")).unwrap_or_default();
    Ok(files
        .into_iter()
        .map(|file| (format!("{prefix}{}", file.display()), entry.at(file)))
        .collect())
}

/// The files that match, in the order of Go's doublestar: by name, and those of a directory before
/// those below it. `**` stands for any number of directories, and follows no link.
fn expand(files: &Checkout, base: &Path, pattern: &str) -> Result<Vec<PathBuf>, Error> {
    let is_dir = |path: &PathBuf| files.root().join(path).is_dir();
    let pattern = pattern.strip_suffix("**").map_or(pattern.into(), |rest| format!("{rest}**/*"));
    let mut reached = vec![base.to_owned()];
    for step in pattern.split('/') {
        let (mut pending, mut seen) = (reached, HashSet::new());
        pending.reverse();
        reached = Vec::new();
        let glob = Glob::new(&step.replace("[^", "[!"))?;
        while let Some(dir) = pending.pop() {
            if !is_dir(&dir) || !seen.insert(dir.clone()) {
                continue;
            }
            if step == "**" {
                files.require_complete(&dir)?;
                let below = files.entries(&dir)?.into_iter().rev();
                pending.extend(below.filter(|path| !files.root().join(path).is_symlink()));
                reached.push(dir);
            } else if step.contains(WILDCARDS) || step.contains('{') {
                for entry in files.entries(&dir)? {
                    let name = entry.file_name().unwrap_or_default().to_string_lossy();
                    if glob.matches(&name) {
                        reached.push(files.resolve(&dir, &name)?);
                    }
                }
            } else {
                reached.push(files.resolve(&dir, step)?);
            }
        }
    }
    reached.retain(|path| files.root().join(path).is_file());
    Ok(reached)
}

fn address(job: &Job, written: &str) -> Option<String> {
    written.contains("://").then(|| job.variables.expand(written))
}

/// An address without its login and its query, either of which may be a token. A path stays as it is.
pub(super) fn without_secrets(written: &str) -> String {
    let Some((scheme, rest)) = written.split_once("://") else { return written.into() };
    let rest = rest.split(['?', '#']).next().unwrap_or_default();
    let (authority, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
    format!("{scheme}://{}{path}", authority.rsplit('@').next().unwrap_or_default())
}

/// Fetches the files that the source names by an address. As in Argo CD, no Secret signs in there.
pub(super) async fn download(job: &Job) -> Result<Downloads, Fault> {
    let options = &job.source.helm;
    let written = options.file_parameters.iter().map(|parameter| &parameter.path);
    let mut downloads = Downloads::new();
    for url in options.value_files.iter().chain(written).filter_map(|it| address(job, it)) {
        if downloads.len() == MAX_ADDRESSES {
            return Err(Fault::Invalid(format!(
                "over {MAX_ADDRESSES} values files are at addresses"
            )));
        } else if holds_password(&url) {
            return Err(Fault::invalid("the address of a values file holds a password"));
        }
        let content = Box::pin(fetch(job, &url)).await;
        downloads.insert(url.clone(), content.map_err(|fault| fault.at(without_secrets(&url)))?);
    }
    Ok(downloads)
}

async fn fetch(job: &Job, url: &str) -> Result<Vec<u8>, Fault> {
    let scheme = url.split(':').next().unwrap_or_default();
    if !job.resolved.argocd_cm.helm_values_file_schemes().contains(&scheme) {
        return Err(Fault::invalid(
            "helm.valuesFileSchemes in argocd-cm does not allow its scheme",
        ));
    } else if !["http", "https"].contains(&scheme) {
        return Err(Fault::unsupported("a values file that needs a Helm plugin"));
    }
    let (server, mut trust) = (Remote::public(&without_secrets(url))?, Credentials::default());
    trust.authorities =
        job.tools.access.authorities(&job.resolved.project.key.namespace, server.host_name());
    let http = Http::new(&trust);
    let answer =
        job.downloading(Awaited::Repository(server.url()), http.get(url, HeaderMap::new()));
    match answer.await? {
        answer if answer.status == 200 => Ok(answer.body),
        answer => Err(Fault::Failed(format!("the server answers HTTP {}", answer.status))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::checkout;

    #[test]
    fn a_pattern_gives_files_in_argo_cds_order() {
        let names = ["env/a.yaml", "env/nested/c.yaml", "env/z.yaml", "env/z.txt", "web/b.yaml"];
        let (_parent, files) = checkout(&names.map(|name| (name, "")));
        let cases = [
            ("*.yaml", Some("web/b.yaml")),
            ("../env/*.yaml", Some("env/a.yaml env/z.yaml")),
            ("../env/**/*.yaml", Some("env/a.yaml env/z.yaml env/nested/c.yaml")),
            ("../env/**/**/[^a].yaml", Some("env/z.yaml env/nested/c.yaml")),
            ("../*/?.{txt,yml}", Some("env/z.txt")),
            ("../env/nested/**", Some("env/nested/c.yaml")),
            ("absent/*.yaml", Some("")),
            ("../../*", None),
        ];
        for (pattern, expected) in cases {
            let found = expand(&files, Path::new("web"), pattern).ok();
            let expected = expected.map(|all| all.split_whitespace().map(PathBuf::from).collect());
            assert_eq!(found, expected, "{pattern}");
        }
    }

    #[test]
    fn an_address_is_shown_without_its_tokens() {
        let shown = without_secrets("https://token@example.com/a@b.yaml?token=x");
        assert_eq!(shown, "https://example.com/a@b.yaml");
    }
}
