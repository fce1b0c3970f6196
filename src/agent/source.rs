//! Where the agent's works come from.

use std::path::PathBuf;

use clap::Args;
use towline_cloudevents::Driver;
use towline_runtime::{Client, ClientOptions};

#[derive(Args)]
pub(super) struct SourceArgs {
    /// The hub's kubeconfig, or OCM's file for the driver
    #[arg(
        long = "workload-source-config",
        default_value = "/spoke/hub-kubeconfig/kubeconfig",
        value_name = "FILE"
    )]
    pub(super) file: PathBuf,
    /// How works are fetched: kube, grpc or mqtt
    #[arg(long = "workload-source-driver", default_value = "kube", value_parser = way, value_name = "DRIVER")]
    way: Way,
    /// The agent's name at a gRPC server or an MQTT broker [default: one for each process]
    #[arg(long, value_name = "ID")]
    cloudevents_client_id: Option<String>,
}

#[derive(Clone, Copy)]
enum Way {
    Kube,
    Events(Driver),
}

impl SourceArgs {
    pub(super) fn is_api_server(&self) -> bool {
        matches!(self.way, Way::Kube)
    }

    /// Also returns whether the file is a kubeconfig, whose token can be renewed.
    pub(super) async fn connect(
        &self,
        cluster: &str,
        options: ClientOptions,
    ) -> anyhow::Result<(Client, bool)> {
        let Way::Events(driver) = self.way else {
            return Ok((Client::connect(options).await?, true));
        };
        let id = self.cloudevents_client_id.as_deref().filter(|id| !id.is_empty());
        let hub = towline_cloudevents::connect(driver, &self.file, cluster, id, options).await?;
        Ok((hub.client, hub.has_api))
    }
}

fn way(text: &str) -> Result<Way, String> {
    match text {
        "kube" => Ok(Way::Kube),
        "grpc" => Ok(Way::Events(Driver::Grpc)),
        "mqtt" => Ok(Way::Events(Driver::Mqtt)),
        other => Err(format!(
            "towline has no {other:?} driver; use kube, grpc or mqtt, or keep OCM's agent for this \
             cluster"
        )),
    }
}
