//! Letting go of objects. This is the only place where an object is deleted for good.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use serde_json::Value;
use towline_apply::Tracked;
use towline_runtime::Priority;
use towline_schema::{
    applied::{AppliedManifestWork, AppliedResource},
    meta::Meta,
    work::{ManifestWork, ResourceIdentifier},
};

use crate::{
    apply::enforce::{is_paused, is_terminating},
    controller::{Agent, Key},
    error::Error,
    manifest::Location,
    spoke::{
        originals::is_hub_application,
        owners::{Owner, records_owning},
        records as record,
    },
    status::Obstacles,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Verdict {
    Forget,
    /// It stays, and must lose our reference or the garbage collector would take it.
    Disown,
    Paused,
    Terminating,
    Delete,
}

/// What becomes of an object that `record` lets go of. `uid` is empty if it was never recorded.
pub(crate) fn verdict(live: &Value, record: &str, uid: &str, keep: bool) -> Verdict {
    if !records_owning(live).any(|owner| owner == record) {
        Verdict::Forget
    } else if keep || is_successor(live, uid) || records_owning(live).any(|owner| owner != record) {
        Verdict::Disown
    } else if is_terminating(live) {
        Verdict::Terminating
    } else if is_paused(live) {
        Verdict::Paused
    } else {
        Verdict::Delete
    }
}

/// Whether an object has taken the place of the one that was recorded with `uid`.
pub(crate) fn is_successor(live: &Value, uid: &str) -> bool {
    !uid.is_empty() && live["metadata"]["uid"] != uid
}

/// Whether an object stays whatever its work says: another work wants it, or it is a hub
/// Application that an earlier agent on the hub's own cluster took for its copy.
pub(crate) fn is_spared(
    agent: &Agent,
    record: &AppliedManifestWork,
    id: &ResourceIdentifier,
    live: &Value,
) -> bool {
    agent.claims.is_wanted(id) || (record::is_of_application(record) && is_hub_application(live))
}

pub(crate) struct Release<'a> {
    pub(crate) agent: &'a Agent,
    pub(crate) key: &'a Key,
    pub(crate) record: &'a AppliedManifestWork,
    /// Which objects outlive the work.
    pub(crate) keeps: &'a dyn Fn(&ResourceIdentifier) -> bool,
    /// The work whose edit dropped the objects, until the hub has confirmed that version.
    pub(crate) unconfirmed: Option<&'a ManifestWork>,
    pub(crate) leaving: &'a mut HashMap<ResourceIdentifier, Tracked>,
}

/// What is not released yet. A change to any of it asks for another pass.
#[derive(Default)]
pub(crate) struct Remainder {
    pub(crate) resources: Vec<AppliedResource>,
    pub(crate) obstacles: Obstacles,
    pub(crate) failure: Option<Error>,
}

impl Release<'_> {
    pub(crate) async fn run(mut self, resources: Vec<AppliedResource>) -> Remainder {
        let mut remainder = Remainder::default();
        for resource in resources {
            match self.release(&resource).await {
                Ok(Verdict::Forget | Verdict::Disown) => continue,
                Ok(Verdict::Paused) => remainder.obstacles.paused.push(resource.id()),
                Ok(Verdict::Terminating | Verdict::Delete) => {}
                Err(error) => {
                    if matches!(&error, Error::Request(it) if it.code().is_some_and(|code| !matches!(code, 404 | 409 | 429)))
                    {
                        remainder.obstacles.refusal.get_or_insert_with(|| error.to_string());
                    }
                    remainder.failure.get_or_insert(error);
                }
            }
            remainder.resources.push(resource);
        }
        let remaining: HashSet<_> = remainder.resources.iter().map(AppliedResource::id).collect();
        self.leaving.retain(|id, _| remaining.contains(id));
        remainder
    }

    async fn release(&mut self, resource: &AppliedResource) -> Result<Verdict, Error> {
        let (agent, id) = (self.agent, resource.id());
        let target = Location::new(id.clone(), &resource.version);
        let tracked = self
            .leaving
            .entry(id.clone())
            .or_insert_with(|| agent.track(&target, self.key.clone()));
        let Some(live) = fetch(agent, self.key, target, tracked).await? else {
            return Ok(Verdict::Forget);
        };

        let judge = || {
            let keep = (self.keeps)(&id) || is_spared(agent, self.record, &id, &live);
            verdict(&live, self.record.uid_str(), &resource.uid, keep)
        };
        if let Some(work) = self.unconfirmed.filter(|_| judge() == Verdict::Delete) {
            confirm(agent, work).await?;
            self.unconfirmed = None;
        }
        let verdict = judge();
        // An object moves by being added to one work and then dropped from another.
        if verdict == Verdict::Delete
            && let Some(work) = agent.works.unread_naming(&id.name)
        {
            agent.queue.add_with(Key::Work(Arc::clone(&work)), Priority::Urgent);
            return Err(Error::Contested(work));
        }
        match (verdict, Owner { record: self.record, owns: false }.patch(&live)) {
            (Verdict::Disown, Some(patch)) => {
                tracked.merge_patch(&patch).await?;
                tracing::info!(work = %self.key, "let go of {id}, which stays");
            }
            (Verdict::Delete, _) => {
                tracked.delete(&live).await?;
                tracing::info!(work = %self.key, "deleted {id}");
            }
            _ => {}
        }
        Ok(verdict)
    }
}

/// Reads an object live, in whichever version its kind is still served.
pub(crate) async fn fetch(
    agent: &Agent,
    key: &Key,
    target: Location,
    tracked: &mut Tracked,
) -> Result<Option<Value>, Error> {
    let live = match tracked.fetch().await {
        Err(towline_runtime::Error::NotServed { .. }) => {
            let Some(endpoint) = agent.discovery.relocate(tracked.endpoint()).await? else {
                return Ok(None);
            };
            *tracked = agent.track(&Location { endpoint, ..target }, key.clone());
            tracked.fetch().await?
        }
        outcome => outcome?,
    };
    Ok(live.map(|live| live.to_value()))
}

async fn confirm(agent: &Agent, work: &ManifestWork) -> Result<(), Error> {
    agent.works.connected_since().ok_or(Error::Unconfirmed)?;
    let live = agent.works.fetch(work.name()).await?;
    let is_same = live.is_some_and(|live| {
        (live.uid_str(), live.generation()) == (work.uid_str(), work.generation())
    });
    is_same.then_some(()).ok_or(Error::Unconfirmed)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::{Verdict::*, *};

    #[test]
    fn only_what_is_ours_alone_is_deleted() {
        let record = |uid| json!({"apiVersion": "work.open-cluster-management.io/v1", "kind": "AppliedManifestWork", "uid": uid});
        let (ours, theirs) = (record("ours"), record("theirs"));
        let other_kind = json!({"apiVersion": "v1", "kind": "ConfigMap", "uid": "x"});
        let paused = json!({"towline.dev/paused": "true"});
        let cases = [
            (json!({"ownerReferences": [ours]}), "1", false, Delete),
            (json!({"ownerReferences": [ours]}), "", false, Delete),
            (json!({"ownerReferences": [other_kind, ours]}), "1", false, Delete),
            (json!({}), "1", false, Forget),
            (json!({"ownerReferences": [theirs]}), "1", false, Forget),
            (json!({"ownerReferences": [ours, theirs]}), "1", false, Disown),
            (json!({"ownerReferences": [ours]}), "2", false, Disown),
            (json!({"ownerReferences": [ours]}), "1", true, Disown),
            (json!({"ownerReferences": [ours], "annotations": paused}), "1", false, Paused),
            (json!({"ownerReferences": [ours], "annotations": paused}), "1", true, Disown),
            (
                json!({"ownerReferences": [ours], "deletionTimestamp": "now"}),
                "1",
                false,
                Terminating,
            ),
        ];
        for (mut metadata, recorded_uid, keep, expected) in cases {
            metadata["uid"] = "1".into();
            let live = json!({"metadata": metadata});
            assert_eq!(
                verdict(&live, "ours", recorded_uid, keep),
                expected,
                "{live} {recorded_uid} {keep}"
            );
        }
    }
}
