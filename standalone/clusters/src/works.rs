//! The writes that get a cluster's works off the hub, with its agent or without.

use std::time::Duration;

use jiff::Timestamp;
use towline_runtime::{Api, Error, Scope};
use towline_schema::{
    meta::Meta,
    patch::without_finalizers,
    pull::{self, PullWork, wire::annotation::ARMED_UNTIL},
    replica_set::{self, Replica},
    work::{ManifestWork, wire::WORK_FINALIZER},
};

/// How long an agent has to finish with its works, in case its credential outlives the namespace.
const AGENTS_TURN: Duration = Duration::from_secs(10);

/// How long a work stays armed after the command that armed it was last heard of.
const ARMED_FOR: Duration = Duration::from_mins(2);

/// Arms the work of an Application or a replica set, or keeps it armed. Returns whether deleting the
/// work would now remove what it is meant to, as is so from the start for any other work.
pub(crate) async fn arm(api: &Api<ManifestWork>, work: &ManifestWork) -> Result<bool, Error> {
    let delivery = PullWork::new(work).filter(|work| !work.is_leaving() && work.copy().is_some());
    let replica =
        Replica::new(work).filter(|it| it.is_ours() && !it.is_releasing() && !work.is_deleting());
    let (mut armed, now) = (work.clone(), Timestamp::now());
    let (until, is_confirmed) = if let Some(it) = delivery {
        pull::arm(&mut armed);
        (it.armed_until(), it.is_confirmed() || (it.answer().is_some() && it.can_have_no_copy()))
    } else if let Some(it) = replica {
        replica_set::arm(&mut armed);
        (it.armed_until(), it.answer().is_some() || it.is_complete())
    } else {
        return Ok(true);
    };
    if until.is_none_or(|until| until < now + ARMED_FOR / 2) {
        let annotations = armed.metadata.annotations.get_or_insert_default();
        annotations.insert(ARMED_UNTIL.into(), format!("{:.0}", now + ARMED_FOR));
    }
    if armed != *work {
        return api.replace(&work.key(), &armed).await.map(|_| false);
    }
    Ok(is_confirmed)
}

/// Takes back what [`arm`] did.
pub(crate) async fn disarm(api: &Api<ManifestWork>, work: &ManifestWork) -> Result<(), Error> {
    let mut disarmed = work.clone();
    if Replica::new(work).is_some() {
        replica_set::disarm(&mut disarmed);
    } else {
        pull::disarm(&mut disarmed);
    }
    disarmed.metadata.annotations.get_or_insert_default().remove(ARMED_UNTIL);
    api.replace(&work.key(), &disarmed).await.map(drop)
}

/// Lets a terminating namespace end. It has taken the agent's account along, so the agent cannot
/// remove its finalizers. An agent deletes nothing for a work that merely vanishes.
pub(crate) async fn unblock_namespace(
    api: &Api<ManifestWork>,
    namespace: &str,
) -> Result<(), Error> {
    let overdue = Timestamp::now() - AGENTS_TURN;
    for work in api.list(&Scope::namespace(namespace)).await? {
        if work.metadata.deletion_timestamp.as_ref().is_some_and(|since| since.0 <= overdue) {
            remove_agents_finalizer(api, &work).await?;
        }
    }
    Ok(())
}

/// Removes the agent's finalizer, unless the work has changed since it was read.
pub(crate) async fn remove_agents_finalizer(
    api: &Api<ManifestWork>,
    work: &ManifestWork,
) -> Result<(), Error> {
    if work.has_finalizer(WORK_FINALIZER) {
        let patch = without_finalizers(&work.metadata, |finalizer| finalizer == WORK_FINALIZER);
        api.merge_patch(&work.key(), &patch).await?;
    }
    Ok(())
}
