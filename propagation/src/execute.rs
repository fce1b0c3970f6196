//! Carries out a plan. It decides nothing.

use kube::Resource;
use serde_json::{Value, json};
use towline_runtime::{Api, Client, Error, Events, Preconditions, Scope, telling_if_slow};
use towline_schema::{
    argo::{Application, ApplicationCondition, ApplicationSet},
    cluster::PlacementDecision,
    meta::{Meta, ObjectKey},
    patch::guarded,
    pull::{self, PullWork, wire::annotation},
    work::ManifestWork,
};

use crate::{
    fleet::{Caches, application_of, is_reachable},
    notice::{self, Notice, Refusal},
    observed::Observed,
    plan::Action,
    requests::{Kind, Request},
};

pub(crate) struct Executor {
    caches: Caches,
    sets: Api<ApplicationSet>,
    events: Events,
}

impl Executor {
    pub(crate) fn new(client: &Client, caches: Caches) -> Self {
        Self { caches, sets: Api::new(client), events: Events::new(client, "towline-hub") }
    }

    /// Whether live reads agree with what the plan was made from, as far as it holds steps that
    /// cannot be taken back, or refuses a new Application. What they find goes into the caches, for
    /// the next plan.
    pub(crate) async fn confirm(&self, seen: &Observed, actions: &[Action]) -> Result<bool, Error> {
        if seen.works.is_empty()
            && matches!(actions, [Action::SetConditions(_)])
            && let Err(refusal) = &seen.admission
            // The refusal is shown all the same if the read fails, as for a name that cannot exist.
            && self.finds_what_is_lacking(refusal).await.unwrap_or(false)
        {
            return Ok(false);
        }
        let is_reversible = |action: &Action| {
            matches!(action, Action::Create(_) | Action::Update(_) | Action::SetConditions(_))
        };
        if actions.iter().all(is_reversible) {
            return Ok(true);
        }
        let Caches { applications, works, clusters, .. } = &self.caches;
        let live = applications.fetch(&seen.key).await?;
        let mut agrees = version(live.as_deref()) == version(seen.app.stored());
        for action in actions {
            match action {
                Action::Delete(doomed) => {
                    // The work's own version is the deletion's precondition. The others may be
                    // the reason for it, as the healthy end of a move is.
                    for seen in &seen.works {
                        let key = seen.work.key();
                        if key != *doomed {
                            let live = works.fetch(&key).await?;
                            agrees &= version(live.as_deref()) == version(Some(&*seen.work));
                        }
                        let live =
                            clusters.fetch(&ObjectKey::cluster_scoped(key.namespace)).await?;
                        agrees &= is_reachable(live.as_deref()) == seen.reachable;
                    }
                }
                Action::LetGo(_) => agrees &= !self.has_unseen_work(seen).await?,
                _ => {}
            }
        }
        Ok(agrees)
    }

    /// An Application is often created right after its cluster, placement or project, and its watch
    /// may be ahead of theirs. A refusal would then count as a failure in reports and the history.
    async fn finds_what_is_lacking(&self, refusal: &Refusal) -> Result<bool, Error> {
        let Caches { clusters, decisions, projects, .. } = &self.caches;
        match refusal {
            Refusal::UnknownCluster(name) => {
                let live = clusters.fetch(&ObjectKey::cluster_scoped(name)).await?;
                Ok(live.is_some_and(|live| !live.is_deleting()))
            }
            Refusal::NotPermitted { cluster, namespace } => {
                let permitting = |it: PlacementDecision| {
                    Some(it).filter(|it| it.clusters().any(|listed| listed == cluster))
                };
                let scope = Scope::namespace(namespace);
                let mut live = decisions.api().list_where(&scope, permitting).await?;
                Ok(live.pop().map(|live| decisions.record(live)).is_some())
            }
            Refusal::NoProject { project, searched } => {
                for namespace in searched {
                    if projects.fetch(&ObjectKey::new(namespace, project)).await?.is_some() {
                        return Ok(true);
                    }
                }
                Ok(false)
            }
            _ => Ok(false),
        }
    }

    /// Whether a work was created, and the answer lost, just before its Application was deleted.
    async fn has_unseen_work(&self, seen: &Observed) -> Result<bool, Error> {
        let Some(app) = seen.app.stored() else { return Ok(false) };
        let registered =
            |cluster| self.caches.clusters.get(&ObjectKey::cluster_scoped(cluster)).is_some();
        let Some(target) = pull::target(app).filter(|target| registered(target.cluster)) else {
            return Ok(false);
        };
        let key = ObjectKey::new(target.cluster, pull::work_name(app));
        if seen.works.iter().any(|seen| seen.work.key() == key) {
            return Ok(false);
        }
        self.catch_up_with(&key, &seen.key).await
    }

    /// Reads a work into the cache. Returns whether it exists and belongs to `app`.
    async fn catch_up_with(&self, work: &ObjectKey, app: &ObjectKey) -> Result<bool, Error> {
        let live = self.caches.works.fetch(work).await?;
        Ok(live.and_then(|work| application_of(&work)).as_ref() == Some(app))
    }

    /// Runs the actions until one fails. A write to a work that the hub refuses, or is slow to
    /// accept, is shown on the Application.
    pub(crate) async fn run(&self, seen: &Observed, actions: &[Action]) -> Result<(), Error> {
        for action in actions {
            if matches!(action, Action::Take(..) | Action::LetGo(_) | Action::SetConditions(_)) {
                self.execute(seen, action).await?;
                continue;
            }
            let tell = async {
                if seen.app.stored().and_then(notice::shown_type).is_none() {
                    tracing::info!(application = %seen.key, "a pass is waiting for the API server");
                    // The write itself reports whatever is wrong with the server.
                    let _ = self.show(seen, &Notice::WriteIsSlow).await;
                }
            };
            let Err(error) = telling_if_slow(self.execute(seen, action), tell).await else {
                continue;
            };
            let notice = match action {
                Action::Create(work)
                    if error.is_not_found() || error.is_namespace_terminating() =>
                {
                    Refusal::NoClusterNamespace(work.key().namespace).into()
                }
                // The name is taken by a work that is not this Application's.
                Action::Create(work)
                    if error.is_conflict()
                        && !self.catch_up_with(&work.key(), &seen.key).await? =>
                {
                    Notice::WriteFailed(error.to_string())
                }
                _ if error.is_lasting() => Notice::WriteFailed(error.to_string()),
                _ => return Err(error),
            };
            self.show(seen, &notice).await?;
            return Err(error);
        }
        Ok(())
    }

    async fn show(&self, seen: &Observed, notice: &Notice) -> Result<(), Error> {
        if let Some(app) =
            self.caches.applications.get(&seen.key).filter(|app| pull::target(app).is_some())
            && let Some(conditions) = notice::conditions(&app, Some(notice), seen.now)
        {
            self.set_conditions(&app, &conditions).await?;
        }
        Ok(())
    }

    async fn execute(&self, seen: &Observed, action: &Action) -> Result<(), Error> {
        let (works, application) = (&self.caches.works, &seen.key);
        match (action, seen.app.stored()) {
            (Action::Create(work), _) => {
                works.create(&work.key(), work).await?;
                tracing::debug!(%application, work = %work.key(), "created");
            }
            (Action::Update(work), _) => {
                works.replace(&work.key(), work).await?;
                tracing::debug!(%application, work = %work.key(), "updated");
            }
            (Action::Arm(work), _) => {
                works.replace(&work.key(), work).await?;
                tracing::info!(%application, work = %work.key(), "armed the work for its deletion");
            }
            (Action::Hold(work), _) => {
                works.replace(&work.key(), work).await?;
                self.announce_hold(work).await;
            }
            (Action::Delete(key), _) => {
                for seen in seen.works.iter().filter(|seen| seen.work.key() == *key) {
                    delete(works.api(), &seen.work).await?;
                    if PullWork::new(&seen.work).is_some_and(PullWork::is_releasing) {
                        tracing::info!(%application, work = %key, "released the copy");
                    } else {
                        tracing::info!(%application, work = %key, "deleted the work");
                    }
                }
            }
            (Action::Take(work, requests), Some(app)) => self.take(app, work, requests).await?,
            (Action::LetGo(finalizers), Some(app)) => {
                let patch = guarded(&app.metadata, json!({"metadata": {"finalizers": finalizers}}));
                self.caches.applications.api().merge_patch(application, &patch).await?;
            }
            (Action::SetConditions(conditions), Some(app)) => {
                self.set_conditions(app, conditions).await?;
            }
            (_, None) => {}
        }
        Ok(())
    }

    /// Neither write is guarded by a version. Until both are through, a repeat of the request
    /// would be taken for the first, so no unrelated edit may delay them.
    async fn take(
        &self,
        app: &Application,
        work: &ObjectKey,
        requests: &[Request],
    ) -> Result<(), Error> {
        let Caches { applications, works, .. } = &self.caches;
        let mut patch =
            vec![json!({"op": "test", "path": "/metadata/uid", "value": app.uid_str()})];
        for Request { kind, value } in requests {
            patch.push(json!({"op": "test", "path": kind.pointer(), "value": value}));
            patch.push(json!({"op": "remove", "path": kind.pointer()}));
            if *kind == Kind::Operation && !app.status.reconciled_at.is_empty() {
                // Or else `argocd app sync` would take the end of the last sync for that of this.
                patch.push(json!({"op": "add", "path": "/status/reconciledAt", "value": null}));
            }
        }
        applications.json_patch(&app.key(), &patch).await?;
        let unmark = json!({"metadata": {"annotations": {annotation::REQUEST_TAKEN: Value::Null}}});
        works.merge_patch(work, &unmark).await?;
        Ok(())
    }

    /// The list is shared with other controllers and replaced whole, hence the guard.
    async fn set_conditions(
        &self,
        app: &Application,
        conditions: &[ApplicationCondition],
    ) -> Result<(), Error> {
        let conditions = Some(conditions).filter(|list| !list.is_empty());
        let patch = guarded(&app.metadata, json!({"status": {"conditions": conditions}}));
        let applications = &self.caches.applications;
        applications.merge_patch(&app.key(), &patch).await?;
        Ok(())
    }

    /// The Application is about to go, so the hold is shown on what remains: its work and its set.
    async fn announce_hold(&self, work: &ManifestWork) {
        const REASON: &str = "DeletionHeld";
        let Some((pull, hold)) = PullWork::new(work).and_then(|pull| Some((pull, pull.hold()?)))
        else {
            return;
        };
        tracing::warn!(work = %work.key(), "{}", hold.message);
        self.events.warning(work.object_ref(&()), REASON, hold.message).await;
        if let Some(set) = pull.application_set()
            && let Ok(Some(set)) = self.sets.get(&set).await
        {
            self.events.warning(set.object_ref(&()), REASON, hold.message).await;
        }
    }
}

/// Deletes a work, unless it has changed in any way since it was read.
pub(crate) async fn delete(api: &Api<ManifestWork>, work: &ManifestWork) -> Result<(), Error> {
    let resource_version = work.metadata.resource_version.as_deref();
    api.delete(&work.key(), Preconditions { uid: work.uid_str(), resource_version }).await
}

fn version<K: Resource>(object: Option<&K>) -> Option<(&str, Option<&str>)> {
    object.map(|object| (object.uid_str(), object.meta().resource_version.as_deref()))
}
