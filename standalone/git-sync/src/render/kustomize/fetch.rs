//! Getting what a kustomization names outside its repository, within the limits of any source.

use std::sync::Arc;

use towline_git::{Checkout, Protocol, Remote};

use super::{plan::Pull, remote::Pinned, survey::Fetched};
use crate::{
    fault::Fault,
    render::{Renderer, charts::Wanted, job::Job},
    status::writer::Awaited,
};

const MAX_REPOSITORIES: usize = 20;

/// Adds the `wanted` repositories to `fetched`. The next survey judges any that has failed.
pub(super) async fn bases(
    job: &Job,
    renderer: &Renderer,
    wanted: Vec<(Pinned, String)>,
    fetched: &mut Vec<Fetched>,
) -> Result<(), Fault> {
    for (pinned, wanted_by) in wanted {
        if fetched.iter().any(|(known, _)| *known == pinned) {
            continue;
        }
        if fetched.len() == MAX_REPOSITORIES {
            let why = format!("the build has remote bases in over {MAX_REPOSITORIES} repositories");
            return Err(Fault::Invalid(format!("{why}; split it")).at(wanted_by));
        }
        let files = base(job, renderer, &pinned).await;
        fetched.push((pinned, files));
    }
    Ok(())
}

async fn base(job: &Job, renderer: &Renderer, pinned: &Pinned) -> Result<Arc<Checkout>, Fault> {
    let mut remote = remote(job, Protocol::Git, &pinned.url)?;
    // As in Argo CD, a base inherits the credentials of the source, but only on the same server.
    if remote == remote.anonymous()
        && let Ok(own) = job.tools.remote(&job.resolved, Protocol::Git, &job.source.repo_url)
    {
        remote = remote.signed_in_as(&own);
    }
    let repository = renderer.repositories.open(&remote, || {})?;
    let files = async {
        let commit = repository.resolve(&pinned.revision).await?;
        let remote_at = |url: &str| job.tools.submodule(&job.resolved, url);
        repository.checkout_with_submodules(&commit, &remote_at).await
    };
    Ok(job.downloading(Awaited::Repository(remote.url()), files).await?)
}

/// The files of each chart.
pub(super) async fn charts(
    job: &Job,
    renderer: &Renderer,
    pulls: &[Pull],
) -> Result<Vec<Arc<Checkout>>, Fault> {
    let mut charts = Vec::new();
    for pull in pulls {
        charts.push(chart(job, renderer, pull).await.map_err(|fault| fault.at(&pull.wanted_by))?);
    }
    Ok(charts)
}

async fn chart(job: &Job, renderer: &Renderer, pull: &Pull) -> Result<Arc<Checkout>, Fault> {
    let remote = remote(job, Protocol::Helm, pull.repository.trim_end_matches('/'))?;
    let wanted = Wanted::new(remote.clone(), &pull.name, &pull.versions)?;
    let shared = renderer.charts.share(&wanted);
    let pulled = shared.get(&job.tools, &wanted, None);
    Ok(Arc::clone(&job.downloading(Awaited::Repository(remote.url()), pulled).await?.files))
}

/// Argo CD holds none of these to the project's `sourceRepos`. Neither do we, but the Secret of a
/// repository is only for the projects that may use it.
fn remote(job: &Job, protocol: Protocol, url: &str) -> Result<Remote, Fault> {
    let remote = job.tools.remote(&job.resolved, protocol, url)?;
    // Argo CD writes the address of a registry without a scheme.
    let spellings = [remote.url(), remote.url().trim_start_matches("oci://")];
    let is_permitted = spellings.iter().any(|url| job.resolved.project.permit_source(url).is_ok());
    Ok(if is_permitted { remote } else { remote.anonymous() })
}
