//! Charts from Helm repositories and OCI registries, and the other artifacts of a registry.

use std::{
    collections::HashMap,
    fs,
    path::{Path, PathBuf},
    sync::{Arc, Weak},
};

use parking_lot::Mutex;
use tokio::{sync::Mutex as AsyncMutex, time::Instant};
use towline_git::{Checkout, Registry, Remote, VersionRange, is_digest};
use towline_runtime::off_thread;

use super::{
    documents::read_yaml,
    helm::{client::HelmClient, pull_fault},
    job::{Tools, output_of},
};
use crate::{fault::Fault, spec::Source};

/// A chart, unpacked into a directory of its name, or the files of an artifact.
pub(super) struct Chart {
    pub(super) files: Arc<Checkout>,
    /// What would pull it again: a version or a digest.
    pub(super) version: String,
}

/// A chart or an artifact, as a source names it.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Wanted {
    remote: Remote,
    /// Empty for an artifact.
    name: String,
    /// A version or a range of them, or in a registry a digest. An artifact may have any tag.
    versions: String,
    pass_credentials: bool,
    /// Argo CD takes a `repoURL` with `oci://` for that of the chart itself, whatever `chart` says.
    /// Helm's users write that of the registry.
    may_be_own_address: bool,
}

impl Wanted {
    pub(super) fn of_source(
        remote: Remote,
        source: &Source,
        versions: &str,
    ) -> Result<Self, Fault> {
        let wanted = if source.chart.is_empty() {
            Self::unchecked(remote, "", versions)
        } else {
            Self::new(remote, &source.chart, versions)?
        };
        let may_be_own_address = source.repo_url.trim().starts_with("oci://");
        Ok(Self { pass_credentials: source.helm.pass_credentials, may_be_own_address, ..wanted })
    }

    /// `remote` comes from [`Tools::remote`], and is a Helm repository or an OCI registry.
    pub(super) fn new(remote: Remote, name: &str, versions: &str) -> Result<Self, Fault> {
        let is_plain = |step: &str| {
            step.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
                && !(step.is_empty() || step.starts_with('.'))
        };
        if !(is_plain(name) || remote.is_oci() && name.split('/').all(is_plain)) {
            return Err(Fault::Invalid(format!("{name:?} is not the name of a chart")));
        } else if versions.is_empty() {
            return Err(Fault::invalid("a chart needs a targetRevision, such as 1.2.3 or 1.*"));
        } else if !(remote.is_oci() || remote.url().starts_with("http")) {
            let way_out = "for a chart in a Git repository, set path in place of chart";
            return Err(Fault::Invalid(format!("{remote:?} is no Helm repository; {way_out}")));
        }
        Ok(Self::unchecked(remote, name, versions))
    }

    fn unchecked(remote: Remote, name: &str, versions: &str) -> Self {
        let (name, versions) = (name.into(), versions.into());
        Self { remote, name, versions, pass_credentials: false, may_be_own_address: false }
    }

    pub(super) fn is_exactly(&self, chart: &Chart) -> bool {
        self.versions.trim_start_matches('v') == chart.version.trim_start_matches('v')
    }
}

/// The charts that are in use, each shared by all who want it.
#[derive(Default)]
pub(super) struct Charts(Mutex<HashMap<Wanted, Weak<SharedChart>>>);

type Pulled = Result<Arc<Chart>, Fault>;

/// Its lock is held during a pull, but only against those who wait for the same chart.
#[derive(Default)]
pub(super) struct SharedChart(AsyncMutex<Option<(Instant, Pulled)>>);

impl Charts {
    pub(super) fn share(&self, wanted: &Wanted) -> Arc<SharedChart> {
        let mut charts = self.0.lock();
        charts.get(wanted).and_then(Weak::upgrade).unwrap_or_else(|| {
            let chart = Arc::default();
            charts.retain(|_, chart| chart.strong_count() > 0);
            charts.insert(wanted.clone(), Arc::downgrade(&chart));
            chart
        })
    }
}

impl SharedChart {
    /// The chart, as pulled at `since` or later.
    pub(super) async fn get(
        &self,
        tools: &Tools,
        wanted: &Wanted,
        since: Option<Instant>,
    ) -> Pulled {
        let mut last = self.0.lock().await;
        let is_current = |(at, pulled): &&(Instant, Pulled)| {
            let is_fresh = match pulled {
                Ok(chart) => wanted.is_exactly(chart) || at.elapsed() < tools.options.poll_interval,
                Err(_) => at.elapsed() < tools.retry(),
            };
            is_fresh && Some(*at) >= since
        };
        if let Some((_, pulled)) = last.as_ref().filter(is_current) {
            return pulled.clone();
        }
        let at = Instant::now();
        let before = last.as_ref().and_then(|(_, pulled)| pulled.as_deref().ok());
        let pulled = Box::pin(update(&tools.options.dir, wanted, before)).await.map(Arc::new);
        *last = Some((at, pulled.clone()));
        pulled
    }
}

/// Downloads a chart into a new directory under `parent`. It keeps the files that were pulled
/// `before` if a registry has nothing newer.
async fn update(parent: &Path, wanted: &Wanted, before: Option<&Chart>) -> Result<Chart, Fault> {
    let Wanted { remote, name, versions, .. } = wanted;
    if !remote.is_oci() {
        return download(parent, wanted, remote, versions).await;
    } else if name.is_empty() {
        let registry = Registry::open(remote, parent).await?;
        let version = registry.resolve(versions).await?;
        let files = match before.filter(|before| before.version == version) {
            Some(before) => Arc::clone(&before.files),
            None => Arc::new(registry.pull(&version).await?),
        };
        return Ok(Chart { files, version });
    }
    if wanted.may_be_own_address {
        let own = from_registry(parent, wanted, remote, before).await;
        if own.is_ok() {
            return own;
        } else if remote.url().trim_end_matches('/').ends_with(&format!("/{name}")) {
            // The address was most likely meant as the chart's own, so its error says more.
            return from_registry(parent, wanted, &remote.below(name), before).await.or(own);
        }
    }
    from_registry(parent, wanted, &remote.below(name), before).await
}

/// `chart` is the chart's own repository in the registry.
async fn from_registry(
    parent: &Path,
    wanted: &Wanted,
    chart: &Remote,
    before: Option<&Chart>,
) -> Result<Chart, Fault> {
    let mut version = wanted.versions.clone();
    if let Some(range) = VersionRange::of_revision(&version) {
        // Helm's own search would pass over a tag such as `v1.2.3`, and Argo CD's does not.
        version = Registry::open(chart, parent).await?.highest(&range).await?;
        if let Some(before) = before.filter(|before| before.version == version) {
            return Ok(Chart { files: Arc::clone(&before.files), version });
        }
    }
    // The tag need not be the version that `Chart.yaml` has.
    Ok(Chart { files: download(parent, wanted, chart, &version).await?.files, version })
}

/// `from` is the chart's Helm repository, or its own repository in a registry.
async fn download(
    parent: &Path,
    wanted: &Wanted,
    from: &Remote,
    versions: &str,
) -> Result<Chart, Fault> {
    let client = HelmClient::sign_in(parent, vec![from.clone().into()], wanted.pass_credentials);
    let (client, name) = (client.await?, wanted.name.clone());
    let (unpacked, files) = (Checkout::empty(parent)?, Checkout::empty(parent)?);
    let address = if from.is_oci() { from.url().into() } else { client.chart_in_first(&name) };
    let pull = client
        .helm(&["pull", "--untar"])
        .args([format!("--untardir={}", unpacked.root().display())]);
    if let Err(printed) = output_of(pull.args(selector(&address, versions))).await? {
        return Err(pull_fault(&printed, from, &name, versions));
    }
    off_thread(move || {
        // The directory has the name in `Chart.yaml`, which need not be that in the address.
        let is_chart = |dir: &&PathBuf| unpacked.root().join(dir).join("Chart.yaml").exists();
        let dirs = unpacked.entries(Path::new(""))?;
        let dir = dirs
            .iter()
            .find(is_chart)
            .ok_or_else(|| Fault::invalid("it has no Chart.yaml").at(&name))?;
        fs::create_dir_all(files.root().join(&name))?;
        fs::rename(unpacked.root().join(dir), files.root().join(&name))?;
        let version = &read_yaml(&files, &Path::new(&name).join("Chart.yaml"))?["version"];
        let version = version.as_str().map_or_else(|| version.to_string(), str::to_owned);
        Ok(Chart { files: Arc::new(files), version })
    })
    .await
}

/// The last arguments of `helm pull`. Of `1.2.3@sha256:…`, only the digest counts.
pub(super) fn selector(address: &str, versions: &str) -> Vec<String> {
    match versions.rsplit('@').next().filter(|digest| is_digest(digest)) {
        Some(digest) => vec!["--".into(), format!("{address}@{digest}")],
        None => vec![format!("--version={versions}"), "--".into(), address.into()],
    }
}
