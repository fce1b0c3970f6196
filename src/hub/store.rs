//! The hub's database, or the care that a hub without one must take.

use std::{convert::Infallible, future::pending};

use anyhow::{anyhow, ensure};
use tokio::sync::mpsc;
use towline_runtime::{Cache, Client, Shutdown};
use towline_schema::{
    cluster::{HOME_LABEL, ManagedCluster},
    meta::Meta,
};
use towline_status_aggregator::{Access, Board, History, Retention};
use towline_work_store::Steward;

use super::HubArgs;

pub(super) enum Store {
    Database(Box<Steward>),
    /// A dry run reaches it as a command does.
    Borrowed,
    None,
}

impl Store {
    /// It must come before the first cache of works.
    pub(super) async fn add_to(
        hub: &Client,
        namespace: &str,
        args: &HubArgs,
    ) -> anyhow::Result<Self> {
        Ok(match args.store.address().await? {
            _ if args.dry_run => args.store.add_to(hub, namespace).await.map(|_| Self::Borrowed)?,
            Some(address) => {
                ensure!(
                    args.grpc.is_on(),
                    "--work-store needs --grpc-listen, as agents reach its works only there"
                );
                tracing::info!("the works of gRPC clusters are kept at {address}");
                Self::Database(Box::new(Steward::start(hub, namespace, address).await))
            }
            None => Self::None,
        })
    }

    pub(super) fn history(&self, retention: Retention) -> History {
        match self {
            Self::Database(steward) => History::shared(steward.database(), retention),
            _ => History::new(retention),
        }
    }

    /// What every replica does, until shutdown.
    pub(super) async fn tend(&self, board: &Board, shutdown: &Shutdown) {
        if let Self::Database(steward) = self {
            tokio::select! {
                () = steward.run(&board.sources().clusters, shutdown) => {}
                never = board.follow_store(steward.complaints()) => match never {},
            }
        }
    }

    /// What only the leader does.
    pub(super) async fn answer_commands(&self, access: Access) -> Infallible {
        match self {
            Self::Database(steward) => steward.answer_commands(access.askers()).await,
            _ => pending().await,
        }
    }

    /// Returns if this hub is blind to some cluster's works. It would make them again in the API
    /// server, as if they had never been frozen or held.
    pub(super) async fn blindness(&self, clusters: &Cache<ManagedCluster>) -> anyhow::Error {
        if !matches!(self, Self::None) {
            return pending().await;
        }
        let (tell, mut found) = mpsc::channel(1);
        clusters.subscribe(move |_, new| {
            drop(
                new.filter(|it| it.has_stored_works())
                    .map(|it| tell.try_send(it.name().to_owned())),
            );
        });
        let Some(cluster) = found.recv().await else { return pending().await };
        anyhow!(
            "cluster {cluster} has its works in PostgreSQL; start the hub with --work-store. If \
             that database is gone for good, run `kubectl label managedclusters --all {HOME_LABEL}-`, \
             and the hub makes all works anew"
        )
    }
}
