//! The flags of the hub's port for agents.

use std::{future::pending, net::SocketAddr, path::PathBuf};

use anyhow::{Context, bail};
use clap::Args;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use towline_runtime::{Cache, Client, Server, ServerError};
use towline_schema::work::ManifestWork;

use crate::flags::listen_address;

#[derive(Args)]
#[command(next_help_heading = "The port for clusters that cannot reach the API server")]
#[expect(clippy::struct_field_names, reason = "they name the flags")]
pub(super) struct GrpcArgs {
    /// Where to serve works over gRPC, such as :8090 [default: nowhere]
    #[arg(long, env = "TOWLINE_GRPC_LISTEN", value_parser = listen_address, requires_all = ["grpc_tls_cert_file", "grpc_tls_key_file"], conflicts_with = "dry_run", value_name = "ADDRESS")]
    grpc_listen: Option<SocketAddr>,
    /// That port's certificate, as PEM. A renewal needs no restart
    #[arg(long, env = "TOWLINE_GRPC_TLS_CERT_FILE", value_name = "FILE")]
    grpc_tls_cert_file: Option<PathBuf>,
    /// The certificate's key, as PEM
    #[arg(long, env = "TOWLINE_GRPC_TLS_KEY_FILE", value_name = "FILE")]
    grpc_tls_key_file: Option<PathBuf>,
}

impl GrpcArgs {
    pub(super) fn is_on(&self) -> bool {
        self.grpc_listen.is_some()
    }

    /// Opens the port, if there is to be one, and returns what serves it.
    pub(super) async fn bind(
        &self,
        hub: &Client,
        works: &Cache<ManifestWork>,
    ) -> anyhow::Result<impl Future<Output = ()> + use<>> {
        let files = self.grpc_tls_cert_file.as_ref().zip(self.grpc_tls_key_file.as_ref());
        let mut gateway = None;
        if let Some((address, (certificate, key))) = self.grpc_listen.zip(files) {
            let server = match Server::bind(address).await {
                Err(ServerError::Bind(_, cause)) => bail!(
                    "cannot listen on {address}: {cause}; choose another address with --grpc-listen"
                ),
                server => server?.with_tls(certificate, key).context("cannot serve gRPC")?,
            };
            // Each agent holds connections, and a container often starts with a soft limit of 1,024.
            let maximum = getrlimit(Resource::Nofile).maximum;
            if let Err(cause) = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }) {
                tracing::warn!("the limit on open files stays, and may turn agents away: {cause}");
            }
            tracing::info!("serving agents on {}", server.address());
            gateway = Some((server, towline_gateway::routes(hub, works).await?));
        }
        Ok(async move {
            match gateway {
                Some((server, routes)) => server.serve_exposed(routes).await,
                None => pending().await,
            }
        })
    }
}
