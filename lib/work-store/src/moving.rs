//! Moving a cluster's works between the API server and the database, while all goes on running.
//!
//! A work is copied first and removed second, and the database's hides the other meanwhile. So it is
//! never missing, no agent sees a deletion begin, and a move that is cut short can be run again.

use std::time::Duration;

use kube::core::ObjectMeta;
use serde::Serialize;
use serde_json::json;
use towline_runtime::{
    Api, Client, Error, Preconditions, Scope,
    store::{Fault, Store, Write, is_stored},
};
use towline_schema::{
    cluster::{ManagedCluster, WorkHome},
    gitops::install,
    json::RawJson,
    meta::{Meta, ObjectKey},
    patch::guarded,
    pull::PullWork,
    replica_set::Replica,
    text::some_of,
    work::{ManifestWork, wire::ERRAND_LABEL},
};

use crate::homes::labelling;

/// A work that is being deleted, or is written to in the middle of its move, waits for the next round.
const ROUNDS: usize = 30;
const BETWEEN_ROUNDS: Duration = Duration::from_millis(300);

/// Where works are to go.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Destination {
    /// The API server.
    Kube,
    /// The database.
    Postgres,
}

/// What a move has done.
#[derive(Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Moved {
    /// How many works it has moved.
    pub moved: usize,
    /// The works that somebody else has written, which stay where kubectl can change them.
    pub left: Vec<String>,
}

/// Why a move has not ended. What it has done stands, and all works are still delivered.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum MoveError {
    /// The hub does not know the cluster.
    #[error("there is no cluster {0}; see `towline cluster list`")]
    NoCluster(String),
    /// Its agent would not see works in the database.
    #[error(
        "cluster {0} is not known to use the gRPC port, and its agent would miss its works; run \
         `towline cluster add {0} --transport grpc` first, and apply the output"
    )]
    NotGrpc(String),
    /// Some works were changed at every attempt, or are being deleted.
    #[error(
        "these works are being deleted, or keep changing: {0}; run this again once that is over"
    )]
    Busy(String),
    /// A request failed.
    #[error("{0}; run this again to go on")]
    Request(#[from] Error),
}

/// Moves the works that the hub has made for a cluster, and has it make new ones there too.
/// `store` must be the one that `hub` has been given.
pub async fn move_works(
    hub: &Client,
    store: &dyn Store,
    cluster: &str,
    to: Destination,
) -> Result<Moved, MoveError> {
    let (clusters, key) = (Api::<ManagedCluster>::new(hub), ObjectKey::cluster_scoped(cluster));
    let found = clusters.get(&key).await?.ok_or_else(|| MoveError::NoCluster(cluster.into()))?;
    let label = async |home| clusters.merge_patch(&key, &labelling(home)).await.map(drop);
    let mover = Mover { both: Api::new(hub), served: Api::new(&hub.without_store()), store };
    match to {
        Destination::Postgres if !found.uses_grpc() => Err(MoveError::NotGrpc(cluster.into())),
        Destination::Postgres => {
            // A hub that has no database would refuse to run with such a label.
            store
                .get(&ObjectKey::new(cluster, cluster))
                .await
                .map_err(|it| it.during("use the work store".into()))?;
            label(WorkHome::Postgres).await?;
            mover.repeat(cluster, to).await
        }
        Destination::Kube if !found.has_stored_works() => {
            label(WorkHome::Kube).await?;
            mover.repeat(cluster, to).await
        }
        Destination::Kube => {
            label(WorkHome::LeavingPostgres).await?;
            let outcome = mover.repeat(cluster, to).await?;
            label(WorkHome::Kube).await?;
            Ok(outcome)
        }
    }
}

struct Mover<'a> {
    both: Api<ManifestWork>,
    served: Api<ManifestWork>,
    store: &'a dyn Store,
}

impl Mover<'_> {
    /// Goes on until a list finds nothing to move, which also catches what a lagging hub creates.
    async fn repeat(&self, cluster: &str, to: Destination) -> Result<Moved, MoveError> {
        let (scope, mut moved, mut stuck) = (Scope::namespace(cluster), 0, Vec::new());
        for _ in 0..ROUNDS {
            let (due, left): (Vec<_>, _) = match to {
                Destination::Postgres => {
                    self.served.list(&scope).await?.into_iter().partition(is_the_hubs)
                }
                Destination::Kube => (
                    self.both.list_where(&scope, |it| is_stored(&it).then_some(it)).await?,
                    Vec::new(),
                ),
            };
            if due.is_empty() {
                return Ok(Moved { moved, left: left.iter().map(|it| it.name().into()).collect() });
            }
            stuck.clear();
            for work in &due {
                let outcome = match to {
                    // Its copy could outlive it.
                    _ if work.is_deleting() => Err(changed()),
                    Destination::Postgres => self.move_in(&work.key()).await,
                    Destination::Kube => self.move_out(&work.key()).await,
                };
                match outcome {
                    Err(error) if error.is_conflict() || error.is_not_found() => {
                        stuck.push(work.key());
                    }
                    outcome => moved += outcome.map(|()| 1)?,
                }
            }
            if !stuck.is_empty() {
                tokio::time::sleep(BETWEEN_ROUNDS).await;
            }
        }
        Err(MoveError::Busy(some_of(stuck, 3)))
    }

    /// From its first write on, everybody writes to the database's copy. A write that was already
    /// on its way to the API server is brought over, unless that copy has been written to as well.
    async fn move_in(&self, key: &ObjectKey) -> Result<(), Error> {
        let mut copy: Option<ManifestWork> = None;
        while let Some(work) = self.served.get(key).await? {
            let object = RawJson::of(&work).map_err(|it| Fault::Invalid(it.to_string()));
            let replacing = copy.take().and_then(|copy| copy.metadata.resource_version);
            let write =
                async { self.store.write(key, Write::MoveIn { object: object?, replacing }).await };
            copy = match write.await {
                Ok(Some(written)) => written.parse().ok(),
                Err(Fault::Exists | Fault::Changed) => None,
                // The hub has yet to see the cluster's label.
                Ok(None) => return Err(changed()),
                Err(fault) => return Err(fault.during(format!("move the work {key}"))),
            };
            match take_off_server(&self.served, &work).await {
                Err(error) if error.is_conflict() && copy.is_some() => {}
                outcome => return outcome,
            }
        }
        // Another move has been quicker. Or it was deleted just now, and the hub will do that again.
        Ok(())
    }

    /// An API server gives each new object its own UID, and counts its generations from 1.
    async fn move_out(&self, key: &ObjectKey) -> Result<(), Error> {
        let work = self.both.get(key).await?.filter(|it| is_stored(it) && !it.is_deleting());
        let work = work.ok_or_else(changed)?;
        if let Some(earlier) = self.served.get(key).await? {
            take_off_server(&self.served, &earlier).await?;
        }
        let mut copy = self.served.create(key, &afresh(&work)).await?;
        if let Some(mut status) = work.status.clone() {
            let entries = status.resource_status.manifests.iter_mut();
            for it in status.conditions.iter_mut().chain(entries.flat_map(|it| &mut it.conditions))
            {
                // What was said of an earlier generation must not pass for current.
                let recount = |said| if said == work.generation() { copy.generation() } else { 0 };
                it.observed_generation = it.observed_generation.map(recount);
            }
            let patch = guarded(&copy.metadata, json!({"status": status}));
            copy = self.served.merge_patch_status(key, &patch).await?;
        }
        let version = work.metadata.resource_version.unwrap_or_default();
        match self.store.write(key, Write::MoveOut(version)).await {
            // The work may be about to go, and this stale copy must not take its place.
            Err(Fault::Changed) => take_off_server(&self.served, &copy).await.and(Err(changed())),
            removed => removed.map(drop).map_err(|it| it.during(format!("move the work {key}"))),
        }
    }
}

/// Removes this very version of a work, without its deletion ever being seen to begin.
pub(crate) async fn take_off_server(
    served: &Api<ManifestWork>,
    work: &ManifestWork,
) -> Result<(), Error> {
    let (key, mut version) = (work.key(), work.metadata.resource_version.clone());
    if work.metadata.finalizers.is_some() {
        let patch = guarded(&work.metadata, json!({"metadata": {"finalizers": null}}));
        version = served.merge_patch(&key, &patch).await?.metadata.resource_version;
    }
    let this = Preconditions { uid: work.uid_str(), resource_version: version.as_deref() };
    served.delete(&key, this).await
}

/// A work as it would be created.
pub(crate) fn afresh(work: &ManifestWork) -> ManifestWork {
    let ObjectMeta { namespace, name, labels, annotations, finalizers, owner_references, .. } =
        work.metadata.clone();
    let metadata = ObjectMeta {
        namespace,
        name,
        labels,
        annotations,
        finalizers,
        owner_references,
        ..ObjectMeta::default()
    };
    ManifestWork { metadata, spec: work.spec.clone(), status: None }
}

/// Whether the hub's controllers look after a work, so that nobody needs kubectl for it.
fn is_the_hubs(work: &ManifestWork) -> bool {
    PullWork::new(work).is_some()
        || Replica::new(work).is_some_and(Replica::is_ours)
        || work.label(ERRAND_LABEL).or(work.label(install::LABEL)).is_some()
}

fn changed() -> Error {
    Fault::Changed.during("move a work".into())
}
