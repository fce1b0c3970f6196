//! Turning each Placement into PlacementDecisions.

mod choose;
mod groups;
mod pages;
mod plan;
#[cfg(test)]
mod tests;

use std::{collections::HashMap, sync::Arc, time::Duration};

use jiff::Timestamp;
use kube::Resource;
use serde_json::{Value, json};
use towline_runtime::{
    Api, Cache, Client, Error, Index, Next, Preconditions, Priority, Queue, Scope, Shutdown,
};
use towline_schema::{
    cluster::{MADE_BY_LABEL, ManagedCluster, PlacementDecision},
    meta::{Meta, ObjectKey},
    patch::guarded,
    placement::{
        ManagedClusterSet, ManagedClusterSetBinding, Placement, SETS_ANNOTATION, condition, label,
    },
};

use self::{
    groups::GroupId,
    plan::{Action, Observed, Plan, plan},
};
use crate::{
    conditions::{Finding, write_status},
    sets, taints,
};

const WORKERS: usize = 4;
/// When to look again if a live read contradicts the caches, and no event has come by then.
const CACHE_LAG: Duration = Duration::from_millis(250);

/// Keeps decisions, cluster sets and the taints of silent clusters, until shutdown.
pub async fn run_placement(
    client: &Client,
    clusters: &Cache<ManagedCluster>,
    decisions: &Cache<PlacementDecision>,
    shutdown: &Shutdown,
) {
    let bindings: Cache<ManagedClusterSetBinding> = Cache::start(Api::new(client), Scope::all());
    let controller = Controller {
        placements: Cache::start(Api::new(client), Scope::all()),
        sets: Cache::start(Api::new(client), Scope::all()),
        bindings_in: bindings.index(|binding| [binding.key().namespace]),
        bindings,
        clusters: clusters.clone(),
        decisions_of: decisions.index(PlacementDecision::placement),
        decisions: decisions.clone(),
    };
    let Controller { placements, sets, bindings, .. } = &controller;
    let synced = async {
        tokio::join!(placements.synced(), sets.synced(), bindings.synced());
        tokio::join!(clusters.synced(), decisions.synced());
    };
    let place = async {
        if shutdown.run_until_cancelled(synced).await.is_some() {
            let queue = controller.follow();
            tokio::join!(
                queue.run(WORKERS, shutdown, |key| controller.reconcile(key)),
                sets::run(sets, bindings, clusters, shutdown),
            );
        }
    };
    tokio::join!(place, taints::run(clusters, shutdown));
}

fn versions<'a>(
    pages: impl Iterator<Item = &'a PlacementDecision>,
) -> HashMap<&'a str, Option<&'a str>> {
    pages.map(|page| (page.name(), page.metadata.resource_version.as_deref())).collect()
}

fn group_labels(group: &GroupId) -> Value {
    json!({label::GROUP_INDEX: group.index.to_string(), label::GROUP_NAME: group.name})
}

struct Controller {
    placements: Cache<Placement>,
    sets: Cache<ManagedClusterSet>,
    bindings: Cache<ManagedClusterSetBinding>,
    bindings_in: Index<String, ManagedClusterSetBinding>,
    clusters: Cache<ManagedCluster>,
    decisions: Cache<PlacementDecision>,
    decisions_of: Index<ObjectKey, PlacementDecision>,
}

impl Controller {
    fn follow(&self) -> Queue<ObjectKey> {
        let queue = Queue::new("placements");
        // Filed twice: under its namespace, and under `None` with all the others.
        let placements = self.placements.index(|placement| [Some(placement.key().namespace), None]);
        let add_all_in = {
            let queue = queue.clone();
            move |namespace: Option<String>| {
                for key in placements.keys(&namespace) {
                    queue.add_with(key, Priority::Background);
                }
            }
        };

        let add = add_all_in.clone();
        self.bindings
            .subscribe(move |old, new| add(new.or(old).map(|binding| binding.key().namespace)));
        let add = add_all_in.clone();
        self.sets.subscribe(move |_, _| add(None));
        self.clusters.subscribe(move |old, new| {
            if !old.zip(new).is_some_and(|(old, new)| choose::are_alike(old, new)) {
                add_all_in(None);
            }
        });
        let of_decisions = queue.clone();
        self.decisions.subscribe(move |old, new| {
            let owners = old.into_iter().chain(new).filter_map(PlacementDecision::placement);
            owners.for_each(|key| of_decisions.add(key));
        });
        let of_placements = queue.clone();
        self.placements.subscribe(move |old, new| {
            new.or(old).into_iter().for_each(|placement| of_placements.add(placement.key()));
        });
        queue
    }

    async fn reconcile(&self, key: ObjectKey) -> Result<Next, Error> {
        let Some(placement) = self.placements.get(&key) else {
            return self.clear_away(&key).await;
        };
        if placement.is_deleting() {
            return Ok(Next::Idle);
        }
        let seen = Observed {
            placement,
            bindings: self.bindings_in.get(&key.namespace),
            sets: self.sets.all(),
            clusters: self.clusters.all(),
            decisions: self.decisions_of.get(&key),
            now: Timestamp::now(),
        };
        let planned = plan(&seen);
        if planned.removes && !self.confirm(&seen, &planned).await? {
            return Ok(Next::After(CACHE_LAG));
        }

        let Plan { actions, mut status, wake, dropped, .. } = planned;
        let placement = &*seen.placement;
        let mut outcome = Ok(wake.map_or(Next::Idle, Next::After));
        match self.execute(placement, actions).await {
            Ok(()) if dropped.is_empty() => {}
            Ok(()) => tracing::info!(placement = %key, ?dropped, "no longer selects clusters"),
            Err(error) if error.blocks_creation() => {
                status.clone_from(&placement.status);
                let failed = Finding::no("DecisionNotWritten", error.to_string());
                failed.record(condition::SATISFIED, placement.generation(), &mut status.conditions);
                outcome = Err(error);
            }
            Err(error) => return Err(error),
        }
        if status != placement.status {
            write_status(&self.placements, placement, status).await?;
        }
        outcome
    }

    /// Whether live reads lead to the same writes. A generator deletes the Applications of a
    /// cluster that leaves a decision, so no cache is trusted with that.
    async fn confirm(&self, seen: &Observed, planned: &Plan) -> Result<bool, Error> {
        let key = seen.placement.key();
        let Some(placement) = self.placements.api().get(&key).await? else { return Ok(false) };
        let nearby = Scope::namespace(&key.namespace);
        let bindings = self.bindings.api().list(&nearby).await?;
        let its_own = nearby.labels(format!("{}={}", label::PLACEMENT, key.name));
        let decisions = self.decisions.api().list(&its_own).await?;
        if versions(decisions.iter()) != versions(seen.decisions.iter().map(Arc::as_ref)) {
            return Ok(false);
        }
        let sets = self.sets.api().list(&Scope::all()).await?;
        let mut clusters = seen.clusters.clone();
        clusters.retain(|cluster| !planned.dropped.contains(cluster.name()));
        for name in &planned.dropped {
            let live = self.clusters.api().get(&ObjectKey::cluster_scoped(name)).await?;
            clusters.extend(live.map(Arc::new));
        }
        let live = Observed {
            placement: Arc::new(placement),
            bindings: bindings.into_iter().map(Arc::new).collect(),
            sets: sets.into_iter().map(Arc::new).collect(),
            clusters,
            decisions: seen.decisions.clone(),
            now: seen.now,
        };
        Ok(plan(&live).actions == planned.actions)
    }

    async fn execute(&self, placement: &Placement, actions: Vec<Action>) -> Result<(), Error> {
        let owners = [placement.controller_owner_ref(&())];
        // A page may be written twice, and the second write must name what the first has left.
        let mut written = HashMap::new();
        for action in actions {
            let latest =
                |page: Arc<PlacementDecision>| written.get(&page.key()).cloned().unwrap_or(page);
            let page = match action {
                Action::Create { key, group, clusters, sets } => {
                    let mut labels = group_labels(&group);
                    labels[label::PLACEMENT] = placement.name().into();
                    labels[MADE_BY_LABEL] = "placement".into();
                    let page = json!({
                        "apiVersion": PlacementDecision::api_version(&()),
                        "kind": PlacementDecision::kind(&()),
                        "metadata": {
                            "name": key.name,
                            "labels": labels,
                            "annotations": {SETS_ANNOTATION: sets},
                            "ownerReferences": owners,
                        },
                    });
                    let page = self.decisions.create(&key, &page).await?;
                    self.fill(&page, &clusters).await?
                }
                Action::Fill { page, clusters } => self.fill(&latest(page), &clusters).await?,
                Action::Regroup { page, group } => {
                    self.mark(&latest(page), json!({"labels": group_labels(&group)})).await?
                }
                Action::RecordSets { page, sets } => {
                    self.mark(&latest(page), json!({"annotations": {SETS_ANNOTATION: sets}}))
                        .await?
                }
                Action::Adopt(page) => {
                    self.mark(&latest(page), json!({"ownerReferences": owners})).await?
                }
                Action::Delete(page) => {
                    self.delete(&page).await?;
                    continue;
                }
            };
            written.insert(page.key(), page);
        }
        Ok(())
    }

    async fn fill(
        &self,
        page: &PlacementDecision,
        clusters: &[String],
    ) -> Result<Arc<PlacementDecision>, Error> {
        let decisions: Vec<_> =
            clusters.iter().map(|name| json!({"clusterName": name, "reason": ""})).collect();
        let patch = guarded(&page.metadata, json!({"status": {"decisions": decisions}}));
        self.decisions.merge_patch_status(&page.key(), &patch).await
    }

    async fn mark(
        &self,
        page: &PlacementDecision,
        metadata: Value,
    ) -> Result<Arc<PlacementDecision>, Error> {
        let patch = guarded(&page.metadata, json!({"metadata": metadata}));
        self.decisions.merge_patch(&page.key(), &patch).await
    }

    async fn delete(&self, page: &PlacementDecision) -> Result<(), Error> {
        let resource_version = page.metadata.resource_version.as_deref();
        let unchanged = Preconditions { uid: page.uid_str(), resource_version };
        self.decisions.api().delete(&page.key(), unchanged).await
    }

    /// Deletes the pages of a deleted placement, but not those that `--cascade=orphan` has freed.
    async fn clear_away(&self, key: &ObjectKey) -> Result<Next, Error> {
        let mut pages = self.decisions_of.get(key);
        pages.retain(|page| plan::is_ours(page) && plan::owner_of(page).is_some());
        if !pages.is_empty() && self.placements.api().get(key).await?.is_none() {
            for page in pages {
                self.delete(&page).await?;
            }
        }
        Ok(Next::Idle)
    }
}
