//! What the demo adds for works in PostgreSQL: that server, and the hub's gRPC port.

use std::process::Command;

use towline_sandbox::{Certificate, Port, Postgres, Sandbox};

use super::screen::Screen;

pub(super) struct Gateway {
    pub(super) postgres: Postgres,
    port: Port,
    certificate: Certificate,
}

impl Gateway {
    pub(super) async fn prepare(sandbox: &Sandbox, screen: &Screen) -> anyhow::Result<Self> {
        let report = |step| screen.installing("PostgreSQL", &step);
        Ok(Self {
            postgres: sandbox.start_postgres("works", report).await?,
            port: Port::reserve()?,
            certificate: sandbox.certificate("gateway")?,
        })
    }

    /// Where agents connect.
    pub(super) fn url(&self) -> String {
        format!("https://{}", self.port.address())
    }

    pub(super) fn configure_hub(&self, hub: &mut Command) {
        hub.arg(format!("--grpc-listen={}", self.port.address()));
        hub.arg("--grpc-tls-cert-file").arg(&self.certificate.cert_file);
        hub.arg("--grpc-tls-key-file").arg(&self.certificate.key_file);
        hub.arg("--work-store").arg(self.postgres.url());
        hub.env("TOWLINE_WORK_STORE_PASSWORD", self.postgres.password());
    }

    /// For `cluster add`, run in the sandbox's directory, whose own path may have spaces.
    pub(super) fn join_flags(&self) -> String {
        let authority = self.certificate.cert_file.file_name().unwrap_or_default().display();
        format!(" --transport grpc --hub-server {} --hub-ca {authority}", self.url())
    }
}
