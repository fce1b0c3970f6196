//! The hub's port for agents.

use std::{fs, net::SocketAddr, path::PathBuf};

use towline_sandbox::{Certificate, Port};

use super::{Daemon, Launch, SANDBOX, json, unique};

/// An address and a certificate for a hub's port.
#[derive(Debug)]
pub(crate) struct Gateway {
    port: Port,
    certificate: Certificate,
}

impl Gateway {
    pub(crate) fn new() -> Self {
        let certificate = SANDBOX.certificate(&unique("gateway")).unwrap();
        Self { port: Port::reserve().unwrap(), certificate }
    }

    /// Another port with the same certificate, for another replica.
    pub(crate) fn beside(&self) -> Self {
        Self { port: Port::reserve().unwrap(), certificate: self.certificate.clone() }
    }

    pub(crate) fn address(&self) -> SocketAddr {
        self.port.address()
    }

    pub(crate) fn authority(&self) -> PathBuf {
        self.certificate.cert_file.clone()
    }

    pub(crate) fn open_on(&self, hub: Launch) -> Launch {
        hub.flag("--grpc-listen", self.address().to_string())
            .flag("--grpc-tls-cert-file", self.authority())
            .flag("--grpc-tls-key-file", &self.certificate.key_file)
    }

    /// Starts a hub with this port, and waits until it is open.
    pub(crate) fn start(&self, hub: Launch) -> Daemon {
        let hub = self.open_on(hub).start();
        hub.wait_for_log("serving agents on");
        hub
    }

    /// The flags by which `cluster add` sends an agent here.
    pub(crate) fn flags(&self) -> [String; 3] {
        let server = format!("--hub-server=https://{}", self.address());
        ["--transport=grpc".into(), server, format!("--hub-ca={}", self.authority().display())]
    }

    /// OCM's file for its driver.
    pub(crate) fn config(&self, token: &str) -> PathBuf {
        let (file, url) = (SANDBOX.dir().join(unique("config")), self.address());
        let config = json!({"url": url.to_string(), "caFile": self.authority(), "token": token});
        fs::write(&file, config.to_string()).unwrap();
        file
    }
}
