//! Running a `helm` that knows some repositories. Their credentials reach it in private files.

use std::{fs, path::Path};

use serde_json::json;
use towline_git::{Checkout, Program, RegistryLogin, Remote};
use towline_runtime::off_thread;

use crate::{fault::Fault, render::job::output_of};

/// A Helm repository or an OCI registry.
#[derive(PartialEq, Eq)]
pub(in crate::render) struct ChartRepository {
    pub(super) remote: Remote,
    /// The name by which a chart refers to it, as `@name`.
    pub(super) alias: Option<String>,
}

impl From<Remote> for ChartRepository {
    fn from(remote: Remote) -> Self {
        Self { remote, alias: None }
    }
}

pub(in crate::render) struct HelmClient {
    home: Checkout,
    /// The Helm repositories, each with the name that Helm knows it by.
    indexed: Vec<(String, Remote)>,
    registries: RegistryLogin,
}

impl HelmClient {
    /// Makes a home under `parent`, and fetches the index of each Helm repository.
    pub(in crate::render) async fn sign_in(
        parent: &Path,
        repositories: Vec<ChartRepository>,
        pass_credentials: bool,
    ) -> Result<Self, Fault> {
        let home = Checkout::empty(parent)?;
        let client = off_thread(move || {
            let remotes: Vec<_> = repositories.iter().map(|it| it.remote.clone()).collect();
            let registries = RegistryLogin::new(home.root(), &remotes)?;
            let indexed = repositories.into_iter().filter(|it| !it.remote.is_oci()).enumerate();
            let indexed = indexed.map(|(index, ChartRepository { remote, alias })| {
                (alias.unwrap_or_else(|| format!("repository-{index}")), remote)
            });
            Self { home, indexed: indexed.collect(), registries }.configure(pass_credentials)
        });
        let client = client.await?;
        for (name, remote) in &client.indexed {
            let update = remote.credentials().prepare(client.plain_helm());
            let updated = output_of(update.args(["repo", "update", "--", name])).await?;
            // Helm 3 succeeds even so, and Helm 4 prints the cause where it is not seen.
            if updated.is_err()
                || !client.home.root().join(format!("cache/{name}-index.yaml")).exists()
            {
                let (url, advice) = (remote.url(), "its certificate and its repository Secret");
                return Err(Fault::Failed(format!(
                    "helm cannot read {url}/index.yaml; check its address, {advice}"
                )));
            }
        }
        Ok(client)
    }

    fn configure(self, pass_credentials: bool) -> Result<Self, Fault> {
        let (home, mut entries) = (self.home.root(), Vec::new());
        for (index, (name, remote)) in self.indexed.iter().enumerate() {
            let credentials = remote.credentials();
            let mut entry = json!({
                "name": name,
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
                let file = home.join(format!("{field}-{index}"));
                fs::write(&file, pem)?;
                entry[field] = file.to_string_lossy().into();
            }
            entries.push(entry);
        }
        fs::write(home.join("repositories.yaml"), json!({"repositories": entries}).to_string())?;
        Ok(self)
    }

    /// A `helm` that runs `command`, which downloads charts.
    pub(in crate::render) fn helm(&self, command: &[&str]) -> Program {
        let helm = self.plain_helm().args(command);
        let helm = self.registries.give_to(helm, "--insecure-skip-tls-verify");
        self.indexed.iter().fold(helm, |helm, (_, remote)| remote.credentials().prepare(helm))
    }

    /// What Helm calls a chart of the first Helm repository.
    pub(in crate::render) fn chart_in_first(&self, chart: &str) -> String {
        format!("{}/{chart}", self.indexed.first().map_or("", |(name, _)| name))
    }

    fn plain_helm(&self) -> Program {
        let home = self.home.root();
        Program::new("helm", home)
            .env("HELM_REPOSITORY_CONFIG", home.join("repositories.yaml"))
            .env("HELM_REPOSITORY_CACHE", home.join("cache"))
    }
}
