//! A hub's gRPC port, and the place where it keeps the works of the clusters that use it.

use std::{fs, path::PathBuf, process::Command};

use clap::ValueEnum;
use serde::Serialize;
use towline_sandbox::{Certificate, Port, Postgres, Sandbox};

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum, Serialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum WorkStore {
    /// A PostgreSQL of the benchmark's own
    Postgres,
    /// The hub's API server
    Kube,
}

pub(crate) struct Gateway {
    pub(crate) port: Port,
    pub(crate) certificate: Certificate,
    pub(crate) postgres: Option<Postgres>,
    password_file: PathBuf,
}

impl Gateway {
    pub(crate) async fn prepare(sandbox: &Sandbox, store: WorkStore) -> anyhow::Result<Self> {
        let password_file = sandbox.dir().join("work-store-password");
        let postgres = match store {
            WorkStore::Kube => None,
            WorkStore::Postgres => {
                let postgres = sandbox.start_postgres("works", drop).await?;
                fs::write(&password_file, postgres.password())?;
                Some(postgres)
            }
        };
        let (port, certificate) = (Port::reserve()?, sandbox.certificate("gateway")?);
        Ok(Self { port, certificate, postgres, password_file })
    }

    pub(crate) fn url(&self) -> String {
        format!("https://{}", self.port.address())
    }

    /// Adds the flags that make `towline hub` serve it.
    pub(crate) fn configure(&self, hub: &mut Command) {
        hub.arg(format!("--grpc-listen={}", self.port.address()));
        hub.arg("--grpc-tls-cert-file").arg(&self.certificate.cert_file);
        hub.arg("--grpc-tls-key-file").arg(&self.certificate.key_file);
        if let Some(postgres) = &self.postgres {
            hub.arg("--work-store").arg(postgres.url());
            hub.arg("--work-store-password-file").arg(&self.password_file);
        }
    }
}
