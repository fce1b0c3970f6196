//! Sources that are Helm charts.

mod call;
pub(super) mod client;
mod contents;
mod dependencies;
mod diagnosis;
mod reproduction;
mod schema;
mod values;

use std::{path::Path, sync::Arc};

use towline_git::{Checkout, Remote};

use self::{
    call::{Call, Input},
    client::HelmClient,
    contents::Contents,
    diagnosis::{Cause, ChartFault},
};
use super::{
    documents::Found,
    failure::{Place, Reproduction, quoted},
    job::{Job, output_of},
};
use crate::{fault::Fault, status::writer::Awaited};

pub(super) async fn render(job: &Arc<Job>) -> Result<Found, Fault> {
    let version = &job.source.helm.version;
    if !matches!(version.as_str(), "" | "v3" | "v4") {
        return Err(Fault::unsupported(format!("helm.version {version:?}")));
    }
    let served = job.served().await?;
    let downloads = values::download(job).await?;
    let call = job.on_disk(move |job| Call::prepare(job, &served, &downloads)).await?;

    let mut files = Arc::clone(&job.files);
    let mut result = template(job, &call, &files).await?;
    let fetches = result.as_ref().is_err_and(|printed| {
        matches!(diagnosis::of_chart(printed), Cause::Chart(ChartFault::DependenciesNotFetched))
    });
    if fetches {
        files = job.downloading(Awaited::ChartDependencies, with_dependencies(job)).await?;
        result = template(job, &call, &files).await?;
    }
    job.on_disk(move |job| match result {
        Ok(output) => read_output(&output),
        Err(printed) => {
            let reproduction = reproduction::template(&call, fetches)?;
            Err(explain(job, &files, &printed, &call.inputs, &reproduction))
        }
    })
    .await
}

async fn template(
    job: &Arc<Job>,
    call: &Call,
    files: &Arc<Checkout>,
) -> Result<Result<Vec<u8>, String>, Fault> {
    let chart = Arc::clone(files);
    let downloads = !job.source.helm.skip_schema_validation
        && job.on_disk(move |job| Ok(has_web_schema(&chart, &job.dir))).await?;
    if downloads {
        return job.downloading(Awaited::Schemas, call.template(files)).await;
    }
    let _permit = job.tools.programs.acquire().await;
    call.template(files).await
}

/// Whether Helm will fetch a schema from the web to check the values of the chart in `dir`.
pub(super) fn has_web_schema(files: &Checkout, dir: &Path) -> bool {
    let schemas = Contents { files, dir }.read(&|path| path.ends_with("values.schema.json"));
    schemas.iter().any(|file| schema::refers_to_the_web(&file.text))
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
    let quoted = quoted(job, &cause, printed, files.root());
    quoted.map_or_else(|| how.fault(&place, &cause), |fault| fault.at(&place))
}

/// Says why a chart could not be pulled from its Helm repository, or its own one in a registry.
pub(super) fn pull_fault(printed: &str, from: &Remote, chart: &str, versions: &str) -> Fault {
    reproduction::pull(from, chart, versions).fault(&Place::of(chart), diagnosis::of_chart(printed))
}

/// A copy of the files, after `helm dependency build`.
async fn with_dependencies(job: &Arc<Job>) -> Result<Arc<Checkout>, Fault> {
    let repositories = job.on_disk(|job| dependencies::repositories(job)).await?;
    let (parent, passes_credentials) = (&job.tools.options.dir, job.source.helm.pass_credentials);
    let client = HelmClient::sign_in(parent, repositories, passes_credentials).await?;
    let files = job.on_disk(|job| Ok(job.files.copy()?)).await?;
    let build = client.helm(&["dependency", "build", "--skip-refresh"]).args(["--"]);
    let Err(printed) = output_of(build.args([files.root().join(&job.dir)])).await? else {
        return Ok(Arc::new(files));
    };
    let reproduction = reproduction::dependency_build(job)?;
    job.on_disk(move |job| Err(explain(job, &files, &printed, &[], &reproduction))).await
}
