//! What people decide about works. Each decision is recorded on the work itself.

use std::time::Duration;

use futures::{StreamExt, stream};
use serde_json::json;
use towline_runtime::{Api, Client, Error};
use towline_schema::{
    meta::Meta,
    patch::guarded,
    pull::{self, PullWork, Route, wire::annotation},
    work::{ManifestWork, wire::condition},
};
use towline_switch::{State, States};

use crate::{
    Caches, Options,
    brake::Clearance,
    draft::Draft,
    execute,
    fleet::Fleet,
    notice::Notice,
    observed::Presence,
    plan::{self, Action, release_step},
    routes::{Routes, Routing},
};

/// How often a write is tried when an agent's status keeps getting in between.
const ATTEMPTS: usize = 8;
const POLL: Duration = Duration::from_millis(200);
/// A thaw may follow right on the edit that moves an Application into agent mode.
const ROUTING_POLL: Duration = Duration::from_secs(1);

/// Why a frozen work was not thawed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum NotThawed {
    /// There is nothing to rebuild it from.
    #[error("its Application is gone; see `towline deletions list`")]
    Gone,
    /// Its Application has left the pull model.
    #[error(
        "its Application has no pull label or no cluster; restore them, or use `towline release`"
    )]
    Unlabelled,
    /// Agent mode would deliver its Application, but the hub has not recorded that yet.
    #[error("the hub has not yet taken its Application into agent mode; check that it is running")]
    NotRouted,
    /// The switch is not on for its Application.
    #[error("{0}")]
    SwitchedOff(String),
    /// Its Application wants another cluster or namespace.
    #[error("its Application is aimed elsewhere, at namespace {namespace} of cluster {cluster}")]
    AimedElsewhere {
        /// The cluster that it wants.
        cluster: String,
        /// The namespace that it wants there.
        namespace: String,
    },
    /// Its Application cannot be delivered as it stands.
    #[error("{0}")]
    Refused(String),
    /// A request failed.
    #[error(transparent)]
    Request(#[from] Error),
}

/// Rebuilds frozen works from their current Applications, and says how each fared, in order.
///
/// The caller checks that the switch is on: while it is off, the hub freezes them again.
pub async fn thaw(
    client: &Client,
    works: &[PullWork<'_>],
    options: Options,
) -> Result<Vec<Result<(), NotThawed>>, Error> {
    thaw_under(client, works, &States::both(State::Enabled), options).await
}

/// As [`thaw`], but passes over the works for whose Application the switch is not on.
pub async fn thaw_under(
    client: &Client,
    works: &[PullWork<'_>],
    switch: &States,
    options: Options,
) -> Result<Vec<Result<(), NotThawed>>, Error> {
    let mut fleet = Fleet::new(Caches::start(client), options.manifest_limit);
    fleet.caches.first_attempt().await?;
    let mut apps =
        works.iter().filter_map(|work| fleet.caches.applications.get(&work.application()));
    if apps.any(|app| !pull::is_labelled(&app)) {
        // One who may not read what decides a route goes by the hub's record of it.
        let routes = Routes::start(client, &fleet.caches);
        fleet.routes = routes.first_attempt().await.ok().map(|()| routes);
    }
    let fleet = &fleet;
    let thaws = works.iter().map(|&work| async move {
        for _ in 1..ATTEMPTS {
            match thaw_once(fleet, switch, work).await {
                Err(NotThawed::Request(error)) if error.is_conflict() => {
                    tokio::time::sleep(POLL).await;
                }
                Err(NotThawed::NotRouted) => tokio::time::sleep(ROUTING_POLL).await,
                outcome => return outcome,
            }
        }
        thaw_once(fleet, switch, work).await
    });
    Ok(stream::iter(thaws).buffered(options.workers.max(1)).collect().await)
}

async fn thaw_once(fleet: &Fleet, switch: &States, work: PullWork<'_>) -> Result<(), NotThawed> {
    let seen = fleet.observe(&work.application(), switch, Presence::Missing, |_| Clearance::Hold);
    let app = seen.app.stored().filter(|app| !app.is_deleting()).ok_or(NotThawed::Gone)?;
    match &seen.routing {
        Routing::Refused(refusal) => return Err(NotThawed::Refused(refusal.to_string())),
        Routing::Aside(rival) => return Err(NotThawed::Refused(rival.to_string())),
        routing @ Routing::To { .. } if routing.route(app) != Route::of(app) => {
            return Err(NotThawed::NotRouted);
        }
        _ => {}
    }
    let target = pull::target(app).ok_or(NotThawed::Unlabelled)?;
    if !seen.switch.is_enabled() {
        return Err(NotThawed::SwitchedOff(format!(
            "the switch is not on for {}; see `towline pull-model status`",
            seen.model.title()
        )));
    }
    if !work.serves(target) {
        let (cluster, namespace) = (target.cluster.into(), target.namespace.into());
        return Err(NotThawed::AimedElsewhere { cluster, namespace });
    }
    let writes = plan::thaw(&seen, app, target).map_err(|notice| match notice {
        Notice::Refused(refusal) => NotThawed::Refused(refusal.to_string()),
        notice => NotThawed::Refused(notice.to_string()),
    })?;
    let works = &fleet.caches.works;
    for work in writes {
        works.replace(&work.key(), &work).await?;
    }
    Ok(())
}

/// Whether every manifest of a work is `ReadOnly`, and its agent has seen that.
pub fn is_freeze_confirmed(work: PullWork<'_>) -> bool {
    // An agent that has begun to delete a work answers no later generation of it.
    let status = work.work().status.as_ref();
    let is_too_late = status.is_some_and(|status| status.condition(condition::DELETING).is_some());
    (work.answer().is_some() || is_too_late) && Draft::of(work).freeze().changes().is_none()
}

/// Approves a held deletion, which the hub then carries out. Returns false if the work is no
/// longer held as it was when `work` was read.
pub async fn approve(client: &Client, work: PullWork<'_>) -> Result<bool, Error> {
    let held_since = |work: PullWork<'_>| work.hold().map(|hold| hold.since);
    let is_same_hold =
        |live: PullWork<'_>| held_since(live).is_some() && held_since(live) == held_since(work);
    mark(client, work, annotation::DELETION_APPROVED, is_same_hold).await
}

/// Starts to hand a work's copy over to its spoke. Returns false if it is too late for that,
/// because the work is being deleted.
pub async fn begin_release(client: &Client, work: PullWork<'_>) -> Result<bool, Error> {
    mark(client, work, annotation::RELEASE, |live| {
        live.is_releasing() || !live.work().is_deleting()
    })
    .await
}

/// Sees a release through, and returns once the work is gone. That takes as long as the agent
/// does. A running hub takes the same steps, so this may be dropped at any time.
pub async fn finish_release(client: &Client, work: PullWork<'_>) -> Result<(), Error> {
    let (api, key) = (Api::<ManifestWork>::new(client), work.work().key());
    while let Some(live) = reread(&api, work).await? {
        let written =
            match PullWork::new(&live).filter(|pull| pull.is_releasing()).and_then(release_step) {
                Some(Action::Update(changed)) => api.replace(&key, &changed).await.map(drop),
                Some(Action::Delete(_)) => execute::delete(&api, &live).await,
                _ => Ok(()),
            };
        match written {
            Err(error) if !error.is_conflict() && !error.is_not_found() => return Err(error),
            _ => tokio::time::sleep(POLL).await,
        }
    }
    Ok(())
}

/// Sets an annotation to `true`, at a moment when `applies` holds for the work.
async fn mark(
    client: &Client,
    work: PullWork<'_>,
    key: &str,
    applies: impl Fn(PullWork<'_>) -> bool,
) -> Result<bool, Error> {
    let api = Api::<ManifestWork>::new(client);
    let mut attempt = 1;
    loop {
        let live = reread(&api, work).await?;
        let Some(live) = live.filter(|live| PullWork::new(live).is_some_and(&applies)) else {
            return Ok(false);
        };
        let patch = guarded(&live.metadata, json!({"metadata": {"annotations": {key: "true"}}}));
        match api.merge_patch(&live.key(), &patch).await {
            Err(error) if error.is_conflict() && attempt < ATTEMPTS => attempt += 1,
            written => return written.map(|_| true),
        }
    }
}

/// The same work as it is now; a successor of the same name is not it.
async fn reread(
    api: &Api<ManifestWork>,
    work: PullWork<'_>,
) -> Result<Option<ManifestWork>, Error> {
    let key = work.work().key();
    Ok(api.get(&key).await?.filter(|live| live.uid_str() == work.work().uid_str()))
}
