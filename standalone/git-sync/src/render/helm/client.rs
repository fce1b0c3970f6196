//! Running a `helm` that knows some repositories. Their credentials reach it in private files.

use std::{fs, path::Path};

use serde_json::json;
use towline_git::{Checkout, Program, Remote};
use towline_runtime::off_thread;

use crate::{fault::Fault, render::job::output_of};

pub(in crate::render) fn repository_name(index: usize) -> String {
    format!("repository-{index}")
}

pub(in crate::render) struct HelmClient {
    home: Checkout,
    remotes: Vec<Remote>,
}

impl HelmClient {
    /// Makes a home under `parent`, and fetches each repository's index.
    pub(in crate::render) async fn sign_in(
        parent: &Path,
        remotes: Vec<Remote>,
        pass_credentials: bool,
    ) -> Result<Self, Fault> {
        let client = Self { home: Checkout::empty(parent)?, remotes };
        let client = off_thread(move || client.configure(pass_credentials)).await?;
        for (index, remote) in client.remotes.iter().enumerate() {
            let name = repository_name(index);
            let updated = output_of(client.helm().args(["repo", "update", &name])).await?;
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
        for (index, remote) in self.remotes.iter().enumerate() {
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
                let file = home.join(format!("{field}-{index}"));
                fs::write(&file, pem)?;
                entry[field] = file.to_string_lossy().into();
            }
            entries.push(entry);
        }
        fs::write(home.join("repositories.yaml"), json!({"repositories": entries}).to_string())?;
        Ok(self)
    }

    pub(in crate::render) fn helm(&self) -> Program {
        let home = self.home.root();
        let helm = Program::new("helm", home)
            .env("HELM_REPOSITORY_CONFIG", home.join("repositories.yaml"))
            .env("HELM_REPOSITORY_CACHE", home.join("cache"));
        self.remotes.iter().fold(helm, |helm, remote| remote.credentials().prepare(helm))
    }
}
