//! Sources that are Helm charts.

mod call;
pub(super) mod client;
mod contents;
mod diagnosis;
mod reproduction;
mod schema;

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use towline_git::{Checkout, Protocol, Remote};

use self::{
    call::{Call, Input},
    client::HelmClient,
    contents::Contents,
    diagnosis::{Cause, ChartFault},
};
use super::{
    documents::{Found, read_yaml},
    failure::{Place, Reproduction},
    job::{Job, Tools, output_of},
};
use crate::{
    fault::Fault,
    json::{list, text},
    status::writer::Awaited,
};

/// The files in which a chart names its dependencies.
const DEPENDENCY_FILES: [&str; 4] =
    ["Chart.yaml", "Chart.lock", "requirements.yaml", "requirements.lock"];

pub(super) async fn render(job: &Arc<Job>) -> Result<Found, Fault> {
    let (version, Tools { capabilities, programs, .. }) = (&job.source.helm.version, &*job.tools);
    if !matches!(version.as_str(), "" | "v3" | "v4") {
        return Err(Fault::unsupported(format!("helm.version {version:?}")));
    }
    let served = job.writer.waiting_for(Awaited::Discovery, capabilities.get()).await;
    let served = served.map_err(|error| Fault::Failed(error.to_string()))?;
    let mut permit = programs.acquire().await;
    let call = job.on_disk(move |job| Call::prepare(job, &served)).await?;

    let mut files = Arc::clone(&job.files);
    let mut result = call.template(&files).await?;
    let fetches = result.as_ref().is_err_and(|printed| {
        matches!(diagnosis::of_chart(printed), Cause::Chart(ChartFault::DependenciesNotFetched))
    });
    if fetches {
        drop(permit);
        files = job.downloading(Awaited::ChartDependencies, with_dependencies(job)).await?;
        permit = programs.acquire().await;
        result = call.template(&files).await?;
    }
    let found = job
        .on_disk(move |job| match result {
            Ok(output) => read_output(&output),
            Err(printed) => {
                let reproduction = reproduction::template(&call, fetches)?;
                Err(explain(job, &files, &printed, &call.inputs, &reproduction))
            }
        })
        .await;
    drop(permit);
    found
}

fn read_output(output: &[u8]) -> Result<Found, Fault> {
    let text = String::from_utf8_lossy(output);
    // Helm's own comment follows a separator. One anywhere else could be part of a value.
    let headers = text.lines().zip(text.lines().enumerate().skip(1));
    let templates: Vec<_> = headers
        .filter(|(before, _)| *before == "---")
        .filter_map(|(_, (at, line))| Some((at, line.strip_prefix("# Source: ")?)))
        .collect();
    let origin =
        |line| templates.iter().rfind(|(at, _)| *at < line).map_or("helm", |(_, name)| name);
    let mut found = Found::default();
    found.read(output, |line| origin(line).to_owned())?;
    Ok(found)
}

/// Says why a run on the chart in `files` failed.
fn explain(
    job: &Job,
    files: &Checkout,
    printed: &str,
    inputs: &[Input],
    how: &Reproduction,
) -> Fault {
    let (place, cause) = diagnosis::diagnose(printed, &Contents { files, dir: &job.dir }, inputs);
    how.fault(&place, cause)
}

/// Says why a chart could not be pulled from the repository at `url`.
pub(super) fn pull_fault(printed: &str, url: &str, chart: &str, versions: &str) -> Fault {
    reproduction::pull(url, chart, versions).fault(&Place::of(chart), diagnosis::of_chart(printed))
}

/// A copy of the files, after `helm dependency build`.
async fn with_dependencies(job: &Arc<Job>) -> Result<Arc<Checkout>, Fault> {
    let remotes = job.on_disk(|job| permitted_remotes(job)).await?;
    let (parent, passes_credentials) = (&job.tools.options.dir, job.source.helm.pass_credentials);
    let client = HelmClient::sign_in(parent, remotes, passes_credentials).await?;
    let files = job.on_disk(|job| Ok(job.files.copy()?)).await?;
    let build = client.helm().args(["dependency", "build", "--skip-refresh", "--"]);
    let Err(printed) = output_of(build.args([files.root().join(&job.dir)])).await? else {
        return Ok(Arc::new(files));
    };
    let reproduction = reproduction::dependency_build(job)?;
    job.on_disk(move |job| Err(explain(job, &files, &printed, &[], &reproduction))).await
}

/// The repositories of the chart's dependencies, if the project permits each.
fn permitted_remotes(job: &Job) -> Result<Vec<Remote>, Fault> {
    let files = &job.files;
    let mut remotes = Vec::new();
    for (file, url) in dependency_repositories(files, &job.dir)? {
        if let Some(path) = url.strip_prefix("file://") {
            files.require_complete(&files.resolve_as_go(&job.dir, path)?)?;
        } else if !url.is_empty() {
            let located = |fault: Fault| fault.at(file.display());
            let remote = job.tools.remote(&job.resolved, Protocol::Helm, &url).map_err(located)?;
            job.resolved.project.permit_source(remote.url()).map_err(located)?;
            if !remotes.contains(&remote) {
                remotes.push(remote);
            }
        }
    }
    Ok(remotes)
}

fn dependency_repositories(
    files: &Checkout,
    chart: &Path,
) -> Result<Vec<(PathBuf, String)>, Fault> {
    let mut found = Vec::new();
    for file in DEPENDENCY_FILES.map(|name| chart.join(name)) {
        if files.root().join(&file).exists() {
            let document = read_yaml(files, &file)?;
            // Helm reads field names in any case.
            let field = |of: &serde_json::Value, name: &str| {
                let fields = of.as_object().into_iter().flatten();
                let named = fields.filter(|(key, _)| key.eq_ignore_ascii_case(name));
                named.map(|(_, value)| value.clone()).collect::<Vec<_>>()
            };
            let dependencies = field(&document, "dependencies");
            let urls = dependencies
                .iter()
                .flat_map(list)
                .flat_map(|dependency| field(dependency, "repository"));
            found.extend(urls.map(|url| (file.clone(), text(&url).to_owned())));
        }
    }
    Ok(found)
}
