//! The flags of the hub's port for agents.

use std::{future::pending, net::SocketAddr, path::PathBuf};

use anyhow::{Context, bail};
use clap::Args;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::task::JoinSet;
use towline_runtime::{Cache, Client, Server, ServerError, all_cores};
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

    /// Opens the port, if there is to be one. It is served on all cores until the future is dropped.
    pub(super) async fn serve(
        &self,
        hub: &Client,
        namespace: &str,
        works: &Cache<ManifestWork>,
    ) -> anyhow::Result<impl Future<Output = ()> + use<>> {
        let files = self.grpc_tls_cert_file.clone().zip(self.grpc_tls_key_file.clone());
        let mut port = JoinSet::new();
        if let Some((address, files)) = self.grpc_listen.zip(files) {
            let (hub, namespace, works) = (hub.clone(), namespace.to_owned(), works.clone());
            // A socket stays with the runtime that has opened it.
            let opened = all_cores().spawn(async move {
                let routes = towline_gateway::routes(&hub, &works, &namespace).await?;
                anyhow::Ok(bind(address, files).await?.serve_exposed(routes))
            });
            port.spawn_on(opened.await??, all_cores());
        }
        Ok(async move {
            if port.join_next().await.is_none() {
                pending::<()>().await;
            }
        })
    }
}

async fn bind(
    address: SocketAddr,
    (certificate, key): (PathBuf, PathBuf),
) -> anyhow::Result<Server> {
    let server = match Server::bind(address).await {
        Err(ServerError::Bind(_, cause)) => {
            bail!("cannot listen on {address}: {cause}; choose another address with --grpc-listen")
        }
        server => server?.with_tls(&certificate, &key).context("cannot serve gRPC")?,
    };
    // Each agent holds connections, and a container often starts with a soft limit of 1,024.
    let maximum = getrlimit(Resource::Nofile).maximum;
    if let Err(cause) = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }) {
        tracing::warn!("the limit on open files stays, and may turn agents away: {cause}");
    }
    tracing::info!("serving agents on {}", server.address());
    Ok(server)
}
