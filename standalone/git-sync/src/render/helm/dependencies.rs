//! The repositories that a chart's dependencies come from.

use std::path::{Path, PathBuf};

use serde_json::Value;
use towline_git::{Checkout, Protocol};

use super::client::ChartRepository;
use crate::{
    fault::Fault,
    json::{list, text},
    render::{documents::read_yaml, job::Job},
};

/// The files in which a chart names its dependencies.
const DEPENDENCY_FILES: [&str; 4] =
    ["Chart.yaml", "Chart.lock", "requirements.yaml", "requirements.lock"];

struct Dependency {
    file: PathBuf,
    name: String,
    repository: String,
}

/// Those that are not in the chart's own repository.
pub(super) fn repositories(job: &Job) -> Result<Vec<ChartRepository>, Fault> {
    let (files, mut found) = (&job.files, Vec::new());
    for dependency in dependencies(files, &job.dir)? {
        if let Some(path) = dependency.repository.strip_prefix("file://") {
            files.require_complete(&files.resolve_as_go(&job.dir, path)?)?;
        } else if !dependency.repository.is_empty() {
            let repository = repository(job, &dependency);
            let repository = repository.map_err(|fault| fault.at(dependency.file.display()))?;
            if !found.contains(&repository) {
                found.push(repository);
            }
        }
    }
    // Helm finds an address under any name, and its index need not be fetched twice.
    let aliased = found.iter().filter(|it| it.alias.is_some());
    let aliased: Vec<_> = aliased.map(|it| it.remote.clone()).collect();
    found.retain(|it| it.alias.is_some() || !aliased.contains(&it.remote));
    Ok(found)
}

fn repository(job: &Job, dependency: &Dependency) -> Result<ChartRepository, Fault> {
    let Dependency { name, repository: written, .. } = dependency;
    let alias = written.strip_prefix('@').or_else(|| written.strip_prefix("alias:"));
    let url = alias.map_or_else(|| Ok(written.clone()), |alias| address_of(job, alias))?;
    let remote_at = |url: &str| job.tools.remote(&job.resolved, Protocol::Helm, url);
    let (mut remote, mut spellings) = (remote_at(&url)?, Vec::new());
    spellings.push(remote.url().to_owned());
    if let Some(bare) = remote.url().strip_prefix("oci://") {
        if let Some(alias) = alias {
            let way_out = "Helm has no aliases for those, so write its oci:// address";
            return Err(Fault::Invalid(format!("@{alias} is an OCI registry; {way_out}")));
        }
        // Projects and Secrets name a registry with its scheme or without, or the chart itself.
        spellings.extend([bare.into(), remote.below(name).url().into()]);
        remote = remote_at(remote.below(name).url())?;
    }
    // As in Argo CD, a project need list only the repositories that a Secret signs in to.
    let permits = spellings.iter().map(|url| job.resolved.project.permit_source(url));
    if remote.has_login() {
        permits.reduce(|first, next| first.or_else(|refusal| next.or(Err(refusal)))).transpose()?;
    }
    Ok(ChartRepository { remote, alias: alias.map(Into::into) })
}

/// As in Argo CD, an alias is the `name` of a repository Secret.
fn address_of(job: &Job, alias: &str) -> Result<String, Fault> {
    let project = &job.resolved.project.key;
    // Helm names a file after it.
    let url = job.tools.access.address_of(alias, &project.namespace, &project.name);
    url.filter(|_| !alias.contains('/')).ok_or_else(|| {
        let way_out = "add one, or write the repository's address";
        Fault::Invalid(format!("no repository Secret has the name {alias:?}; {way_out}"))
    })
}

fn dependencies(files: &Checkout, chart: &Path) -> Result<Vec<Dependency>, Fault> {
    let mut found = Vec::new();
    for file in DEPENDENCY_FILES.map(|name| chart.join(name)) {
        if !files.root().join(&file).exists() {
            continue;
        }
        let document = read_yaml(files, &file)?;
        for dependency in fields(&document, "dependencies").flat_map(list) {
            let name = fields(dependency, "name").map(text).next().unwrap_or_default();
            found.extend(fields(dependency, "repository").map(|repository| Dependency {
                file: file.clone(),
                name: name.into(),
                repository: text(repository).into(),
            }));
        }
    }
    Ok(found)
}

/// Helm reads field names in any case.
fn fields<'v>(of: &'v Value, name: &str) -> impl Iterator<Item = &'v Value> {
    let fields = of.as_object().into_iter().flatten();
    fields.filter(move |(key, _)| key.eq_ignore_ascii_case(name)).map(|(_, value)| value)
}
