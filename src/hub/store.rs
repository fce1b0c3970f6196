//! The hub's database, or the care that a hub without one must take.

use std::{convert::Infallible, future::pending, sync::Arc};

use anyhow::{anyhow, ensure};
use tokio::sync::Notify;
use towline_propagation::Caches;
use towline_runtime::{Cache, Client, Shutdown};
use towline_schema::{
    cluster::HOME_LABEL,
    work::{ManifestWork, StoreNote},
};
use towline_status_aggregator::{Access, Board, History, Retention};
use towline_work_store::Steward;

use super::HubArgs;

pub(super) enum WorkStore {
    Database(Box<Steward>),
    /// A dry run reaches it as a command does.
    Borrowed,
    None,
}

impl WorkStore {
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

    pub(super) fn note(&self) -> Option<Cache<ManifestWork>> {
        match self {
            Self::Database(steward) => Some(steward.note().clone()),
            _ => None,
        }
    }

    /// What every replica does, until shutdown. `watched` must be no view: delivery could know of a
    /// new cluster before that does, and its works would then go to the wrong store.
    pub(super) async fn tend(&self, watched: &Caches, board: &Board, shutdown: &Shutdown) {
        if let Self::Database(steward) = self {
            tokio::join!(
                steward.run(&watched.clusters, &watched.works, shutdown),
                shutdown.run_until_cancelled(board.complete())
            );
        }
    }

    /// What only the leader does.
    pub(super) async fn answer_commands(&self, access: Access) -> Infallible {
        match self {
            Self::Database(steward) => steward.answer_commands(access.askers()).await,
            _ => pending().await,
        }
    }

    /// Returns if this hub is blind to some works. It would make them again in the API server, as
    /// if they had never been frozen or held.
    pub(super) async fn blindness(&self, caches: &Caches) -> anyhow::Error {
        if !matches!(self, Self::None) {
            return pending().await;
        }
        let found = Arc::new(Notify::new());
        let [by_label, by_note] = [(); 2].map(|()| Arc::clone(&found));
        caches.clusters.subscribe(move |_, new| {
            new.filter(|cluster| cluster.has_stored_works()).inspect(|_| by_label.notify_one());
        });
        caches.works.subscribe(move |_, new| {
            new.and_then(StoreNote::of)
                .filter(StoreNote::has_works)
                .inspect(|_| by_note.notify_one());
        });
        found.notified().await;
        anyhow!(
            "some works are in PostgreSQL; start the hub with --work-store. If that database is \
             gone for good, run `kubectl label managedclusters --all {HOME_LABEL}-` and `kubectl \
             delete manifestworks -A --field-selector metadata.name={}`, and the hub makes all \
             works anew",
            StoreNote::NAME
        )
    }
}
