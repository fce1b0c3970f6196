//! Charts from Helm repositories.

use std::{
    collections::HashMap,
    path::Path,
    sync::{Arc, Weak},
};

use parking_lot::Mutex;
use tokio::{sync::Mutex as AsyncMutex, time::Instant};
use towline_git::{Checkout, Remote};
use towline_runtime::off_thread;

use super::{
    documents::read_yaml,
    helm::{
        client::{HelmClient, repository_name},
        pull_fault,
    },
    job::{Tools, output_of},
};
use crate::{fault::Fault, spec::Source};

/// A chart, unpacked into a directory of its name.
pub(super) struct Chart {
    pub(super) files: Arc<Checkout>,
    pub(super) version: String,
}

/// A chart as a source names it.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Wanted {
    remote: Remote,
    name: String,
    /// A version, or a range of them.
    versions: String,
    pass_credentials: bool,
}

impl Wanted {
    pub(super) fn of_source(
        remote: Remote,
        source: &Source,
        versions: &str,
    ) -> Result<Self, Fault> {
        let pass_credentials = source.helm.pass_credentials;
        Ok(Self { pass_credentials, ..Self::new(remote, &source.chart, versions)? })
    }

    /// `remote` comes from [`Tools::remote`], and is a Helm repository or an OCI registry.
    pub(super) fn new(remote: Remote, name: &str, versions: &str) -> Result<Self, Fault> {
        if !name.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
            || name.starts_with('.')
        {
            return Err(Fault::Invalid(format!("{name:?} is not the name of a chart")));
        } else if versions.is_empty() {
            return Err(Fault::invalid("a chart needs a targetRevision, such as 1.2.3 or 1.*"));
        }
        Ok(Self { remote, name: name.into(), versions: versions.into(), pass_credentials: false })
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
        let (at, pulled) = (Instant::now(), pull(&tools.options.dir, wanted).await.map(Arc::new));
        *last = Some((at, pulled.clone()));
        pulled
    }
}

/// Downloads a chart into a new directory under `parent`.
pub(super) async fn pull(parent: &Path, wanted: &Wanted) -> Result<Chart, Fault> {
    let Wanted { remote, name, versions, pass_credentials } = wanted.clone();
    let client = HelmClient::sign_in(parent, vec![remote], pass_credentials).await?;
    let files = Checkout::empty(parent)?;
    let options =
        [format!("--version={versions}"), format!("--untardir={}", files.root().display())];
    let chart = format!("{}/{name}", repository_name(0));
    let pull = client.helm().args(["pull", "--untar"]).args(options).args(["--", &chart]);
    if let Err(printed) = output_of(pull).await? {
        return Err(pull_fault(&printed, wanted.remote.url(), &name, &versions));
    }
    off_thread(move || {
        let file = files.find(Path::new(""), &name)?.join("Chart.yaml");
        let version = &read_yaml(&files, &file)?["version"];
        let version = version.as_str().map_or_else(|| version.to_string(), str::to_owned);
        Ok(Chart { files: Arc::new(files), version })
    })
    .await
}
