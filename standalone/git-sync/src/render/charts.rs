//! Charts from Helm repositories.

use std::{
    collections::HashMap,
    fs,
    path::{Path, PathBuf},
    sync::{Arc, Weak},
};

use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::{sync::Mutex as AsyncMutex, time::Instant};
use towline_git::{Checkout, Program, Protocol, Remote};
use towline_schema::yaml;

use super::{MAX_FILE_BYTES, Renderer, helm::pull_fault, run};
use crate::{
    fault::Fault,
    spec::{application::Source, resolved::ResolvedSpec},
};

/// A chart, unpacked.
pub(super) struct Chart {
    pub(super) files: Arc<Checkout>,
    pub(super) dir: PathBuf,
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
    pub(super) fn new(remote: Remote, source: &Source, versions: &str) -> Result<Self, Fault> {
        let name = source.chart.clone();
        if !name.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
            || name.starts_with('.')
        {
            return Err(Fault(format!("{name:?} is not the name of a chart")));
        } else if versions.is_empty() {
            return Err(Fault("a chart needs a targetRevision, such as 1.2.3 or 1.*".into()));
        }
        let pass_credentials = source.helm.pass_credentials;
        Ok(Self { remote, name, versions: versions.into(), pass_credentials })
    }

    pub(super) fn is_exactly(&self, chart: &Chart) -> bool {
        self.versions.trim_start_matches('v') == chart.version.trim_start_matches('v')
    }
}

/// The charts that are in use, each shared by all who want it.
#[derive(Default)]
pub(super) struct Charts(Mutex<HashMap<Wanted, Weak<Slot>>>);

type Pulled = Result<Arc<Chart>, Fault>;

#[derive(Default)]
pub(super) struct Slot(AsyncMutex<Option<(Instant, Pulled)>>);

impl Charts {
    pub(super) fn slot(&self, wanted: &Wanted) -> Arc<Slot> {
        let mut slots = self.0.lock();
        slots.get(wanted).and_then(Weak::upgrade).unwrap_or_else(|| {
            let slot = Arc::default();
            slots.retain(|_, slot| slot.strong_count() > 0);
            slots.insert(wanted.clone(), Arc::downgrade(&slot));
            slot
        })
    }
}

impl Slot {
    /// The chart, as pulled at `since` or later.
    pub(super) async fn get(
        &self,
        renderer: &Renderer,
        wanted: &Wanted,
        since: Option<Instant>,
    ) -> Pulled {
        let mut last = self.0.lock().await;
        let is_current = |(at, pulled): &&(Instant, Pulled)| {
            let is_fresh = match pulled {
                Ok(chart) => {
                    wanted.is_exactly(chart) || at.elapsed() < renderer.options.poll_interval
                }
                Err(_) => at.elapsed() < renderer.retry(),
            };
            is_fresh && Some(*at) >= since
        };
        if let Some((_, pulled)) = last.as_ref().filter(is_current) {
            return pulled.clone();
        }
        let (at, pulled) =
            (Instant::now(), pull(&renderer.options.dir, wanted).await.map(Arc::new));
        *last = Some((at, pulled.clone()));
        pulled
    }
}

async fn pull(parent: &Path, wanted: &Wanted) -> Result<Chart, Fault> {
    let (home, files) = (Checkout::empty(parent)?, Checkout::empty(parent)?);
    let client =
        HelmClient::sign_in(&home, std::slice::from_ref(&wanted.remote), wanted.pass_credentials)
            .await?;
    let options = [
        format!("--version={}", wanted.versions),
        format!("--untardir={}", files.root().display()),
    ];
    let chart = format!("{}/{}", repository_name(0), wanted.name);
    let pull = client.helm().args(["pull", "--untar"]).args(options).args(["--", &chart]);
    if let Err(printed) = run(pull).await? {
        return Err(pull_fault(&printed, wanted.remote.url(), &wanted.name, &wanted.versions));
    }

    let dir = files.find(Path::new(""), &wanted.name)?;
    let version = match &read_yaml(&files, &dir.join("Chart.yaml"))?["version"] {
        Value::String(version) => version.clone(),
        other => other.to_string(),
    };
    Ok(Chart { files: Arc::new(files), dir, version })
}

/// The first document of a file.
pub(super) fn read_yaml(files: &Checkout, file: &Path) -> Result<Value, Fault> {
    let documents = yaml::documents(&files.read(file, MAX_FILE_BYTES)?);
    let documents = documents.map_err(|error| Fault(format!("{}, {error}", file.display())))?;
    Ok(documents.into_iter().next().map(|document| document.value).unwrap_or_default())
}

/// The Helm repository at `url`, with its credentials.
pub(super) fn remote(
    renderer: &Renderer,
    resolved: &ResolvedSpec,
    url: &str,
) -> Result<Remote, Fault> {
    if !url.starts_with("https://") && !url.starts_with("http://") {
        return Err(Fault::unsupported("a chart that is not at an http(s) address, as with OCI,"));
    }
    let remote = renderer.remote(resolved, Protocol::Helm, url)?;
    if !remote.credentials().bearer_token.is_empty() {
        return Err(Fault::unsupported("a bearerToken for a Helm repository"));
    }
    Ok(remote)
}

fn repository_name(index: usize) -> String {
    format!("repository-{index}")
}

/// Runs a `helm` that knows some repositories. Their credentials reach it in private files.
pub(super) struct HelmClient<'a> {
    home: &'a Checkout,
    remotes: &'a [Remote],
}

impl<'a> HelmClient<'a> {
    /// Also fetches each repository's index.
    pub(super) async fn sign_in(
        home: &'a Checkout,
        remotes: &'a [Remote],
        pass_credentials: bool,
    ) -> Result<Self, Fault> {
        let mut entries = Vec::new();
        for (index, remote) in remotes.iter().enumerate() {
            let credentials = remote.credentials();
            let mut entry = json!({
                "name": repository_name(index),
                "url": remote.url(),
                "username": credentials.username,
                "password": credentials.password,
                "insecure_skip_tls_verify": credentials.insecure,
                "pass_credentials_all": pass_credentials,
            });
            let files = [
                ("caFile", &credentials.authorities),
                ("certFile", &credentials.client_certificate),
                ("keyFile", &credentials.client_key),
            ];
            for (field, pem) in files.into_iter().filter(|(_, pem)| !pem.is_empty()) {
                let file = home.root().join(format!("{field}-{index}"));
                fs::write(&file, pem)?;
                entry[field] = file.to_string_lossy().into();
            }
            entries.push(entry);
        }
        fs::write(
            home.root().join("repositories.yaml"),
            json!({"repositories": entries}).to_string(),
        )?;

        let client = Self { home, remotes };
        for (index, remote) in remotes.iter().enumerate() {
            let update = client.helm().args(["repo", "update", &repository_name(index)]);
            let updated = run(update).await?;
            // Helm 3 succeeds even so, and Helm 4 prints the cause where it is not seen.
            let index_file =
                home.root().join(format!("cache/{}-index.yaml", repository_name(index)));
            if updated.is_err() || !index_file.exists() {
                let advice = "check its address, its certificate and its repository Secret";
                return Err(Fault(format!(
                    "helm cannot read {}/index.yaml; {advice}",
                    remote.url()
                )));
            }
        }
        Ok(client)
    }

    pub(super) fn helm(&self) -> Program {
        let home = self.home.root();
        let helm = Program::new("helm", home)
            .env("HELM_REPOSITORY_CONFIG", home.join("repositories.yaml"))
            .env("HELM_REPOSITORY_CACHE", home.join("cache"));
        self.remotes.iter().fold(helm, |helm, remote| remote.credentials().prepare(helm))
    }
}
