//! AppliedManifestWorks ("records") whose work is missing from the hub. Absence is not intent: they
//! wait out a grace period, and a person must approve evictions that are many or would cascade.
//!
//! While an eviction is held, the record owns nothing, so that deleting it cannot make the garbage
//! collector carry the eviction out. It lists what it owned, and takes that back when it is evicted.

mod held;
mod plan;

use std::{collections::BTreeSet, time::Duration};

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::Resource;
use serde_json::{Value, json};
use towline_runtime::{Events, Next};
use towline_schema::{
    applied::{
        AppliedManifestWork, AppliedManifestWorkStatus,
        annotation::{EVICTION_APPROVED, EVICTION_HELD, HELD_OBJECTS},
    },
    argo,
    meta::Meta,
    work::ResourceIdentifier,
};

use self::plan::{Census, Doubt, Loss, Observed, Step, plan};
use super::{
    objects::{Leaving, Remover},
    plan::{Cause, is_recreated},
};
use crate::{
    error::Error,
    key::Key,
    metrics::METRICS,
    spoke::{
        finalizers,
        owners::{Owner, records_owning},
        records::{self, Record},
    },
    status::conditions::now,
};

/// How often a held record is checked, in memory, for having been superseded.
const HOLD_REVIEW: Duration = Duration::from_secs(10);
/// The words around the reason, in the message of a hold.
const BEFORE_DOUBT: &str = "Eviction is held: ";
const AFTER_DOUBT: &str = ". Restore the work on the hub";

pub(crate) struct Evictor {
    pub(crate) remover: Remover,
    pub(crate) events: Events,
    /// `None` if eviction is turned off.
    pub(crate) grace: Option<Duration>,
    pub(crate) has_brake: bool,
}

impl Evictor {
    pub(crate) async fn pass(&self, key: &Key, tracked: &mut Leaving) -> Result<Next, Error> {
        let remover @ Remover { works, records, .. } = &self.remover;
        let is_ours = |record: &Record| {
            records.is_ours(record) && records.key_of(record, works).as_ref() == Some(key)
        };
        let Some(record) = records.get(key).filter(is_ours) else {
            tracked.clear();
            return Ok(Next::Idle);
        };
        if record.is_deleting() {
            let remainder = remover.finalize(key, &record, Cause::Evicted, tracked).await;
            return remainder.failure.map_or(Ok(Next::Idle), Err);
        }
        let mut eviction =
            Eviction { evictor: self, remover, key, record, tracked, objects: Vec::new() };
        eviction.read_objects().await?;
        let (seen, missing) = eviction.observe();
        eviction.execute(plan(&seen), missing).await
    }
}

struct Eviction<'a> {
    evictor: &'a Evictor,
    remover: &'a Remover,
    key: &'a Key,
    record: Record,
    tracked: &'a mut Leaving,
    /// The objects that the record owns, or owned before it was held.
    objects: Vec<Object>,
}

struct Object {
    id: ResourceIdentifier,
    live: Value,
    /// Whether evicting the record is meant to delete it.
    is_doomed: bool,
}

impl Eviction<'_> {
    async fn read_objects(&mut self) -> Result<(), Error> {
        let Self { remover, key, record, .. } = self;
        let (frozen, held) = (records::read_only(record), held_objects(record));
        for resource in records::resources(record) {
            let (id, tracked) = (resource.id(), remover.track(key, resource, self.tracked));
            let live = match tracked.read().await {
                Ok(live) => live.map(|live| live.to_value()),
                Err(_) => remover.objects.fetch(key, resource, tracked).await?,
            };
            let is_ours = |live: &Value| {
                held.contains(&id) || records_owning(live).any(|owner| owner == record.uid_str())
            };
            let Some(live) = live.filter(is_ours) else { continue };
            let stays = frozen.contains(&id)
                || is_recreated(&live, &resource.uid)
                || remover.is_spared(record, &id, &live);
            self.objects.push(Object { id, live, is_doomed: !stays });
        }
        Ok(())
    }

    /// Also returns the agent's records that have no work.
    fn observe(&self) -> (Observed, Vec<Key>) {
        let (Remover { works, records, .. }, record) = (self.remover, &self.record);
        let all = records.cache.all();
        let ours = all.iter().filter(|record| records.is_ours(record) && !record.is_deleting());
        let mut keys: Vec<_> = ours.filter_map(|record| records.key_of(record, works)).collect();
        let total = keys.len();
        keys.retain(|key| !matches!(key, Key::Work(name) if works.get(name).is_some()));

        let stamp = record.status.as_ref().and_then(|status| status.eviction_start_time.as_ref());
        let approval = record.annotation(EVICTION_APPROVED).unwrap_or_default();
        let seen = Observed {
            grace: self.evictor.grace,
            has_brake: self.evictor.has_brake,
            connected_for: works.connected_since().map(|since| since.elapsed()),
            missing_for: stamp.map(|since| {
                Timestamp::now().duration_since(since.0).try_into().unwrap_or_default()
            }),
            is_held: self.is_held(),
            is_approved: approval.trim().eq_ignore_ascii_case("true"),
            census: Census { missing: keys.len(), total },
            loss: self.loss(),
        };
        (seen, keys)
    }

    fn loss(&self) -> Loss {
        let resources = records::resources(&self.record);
        let cascades = |object: &&Object| finalizers::of(&object.live).any(argo::cascades);
        if let Some(application) = self.doomed().find(cascades) {
            Loss::Workload(application.id.clone())
        // An agent that stopped in the middle of its first pass has objects that it never listed.
        } else if resources.is_empty() || self.doomed().next().is_some() {
            Loss::Objects
        } else if resources.iter().all(|resource| self.remover.claims.is_wanted(&resource.id())) {
            Loss::Superseded
        } else {
            Loss::Nothing
        }
    }

    fn doomed(&self) -> impl Iterator<Item = &Object> {
        self.objects.iter().filter(|object| object.is_doomed)
    }

    fn is_held(&self) -> bool {
        self.record.annotation(EVICTION_HELD).is_some()
    }

    async fn execute(mut self, step: Step, missing: Vec<Key>) -> Result<Next, Error> {
        let mut wake = None;
        match step {
            Step::Evict => return self.evict().await.map(|()| Next::Idle),
            Step::Wait(rest) => wake = rest,
            Step::Cancel => {
                self.stamp(None).await?;
                self.annotate(EVICTION_HELD, None).await?;
            }
            Step::Stamp => {
                self.confirm_missing().await?;
                self.stamp(Some(now())).await?;
                let grace = self.evictor.grace.unwrap_or_default();
                tracing::warn!(work = %self.key, "the hub does not have this work; its objects may be evicted in {grace:?}");
            }
            Step::Hold(doubt) => {
                // They must be held too, before approvals make their number look harmless.
                for key in missing {
                    self.remover.queue.add(key);
                }
                self.hold(&doubt).await?;
            }
        }
        self.shield().await?;
        Ok(wake.or(self.is_held().then_some(HOLD_REVIEW)).map_or(Next::Idle, Next::After))
    }

    /// Takes from the garbage collector what must stay: everything, if the eviction is held.
    async fn shield(&mut self) -> Result<(), Error> {
        let is_held = self.is_held();
        if is_held {
            let ids: BTreeSet<_> = self.doomed().map(|object| &object.id).collect();
            self.annotate(HELD_OBJECTS, Some(&json!(ids).to_string())).await?;
        }
        for object in self.objects.iter().filter(|object| is_held || !object.is_doomed) {
            self.set_owner(object, false).await?;
        }
        Ok(())
    }

    async fn set_owner(&self, object: &Object, owns: bool) -> Result<(), Error> {
        let patch = Owner { record: &self.record, owns }.patch(&object.live);
        if let Some((tracked, patch)) = self.tracked.get(&object.id).zip(patch) {
            tracked.merge_patch(&patch).await?;
        }
        Ok(())
    }

    async fn annotate(&mut self, name: &str, value: Option<&str>) -> Result<(), Error> {
        self.record = self.remover.records.annotate(&self.record, name, value).await?;
        Ok(())
    }

    async fn stamp(&mut self, since: Option<Time>) -> Result<(), Error> {
        let stamp = |status: &mut AppliedManifestWorkStatus| status.eviction_start_time = since;
        self.record = self.remover.records.edit_status(&self.record, stamp).await?;
        Ok(())
    }

    async fn confirm_missing(&self) -> Result<(), Error> {
        match self.key {
            Key::Work(name) if self.remover.works.fetch(name).await?.is_some() => {
                Err(Error::Unconfirmed)
            }
            _ => Ok(()),
        }
    }

    async fn hold(&mut self, doubt: &Doubt) -> Result<(), Error> {
        let why = match doubt {
            Doubt::TooMany(Census { missing, total }) => {
                format!(
                    "{missing} of this cluster's {total} works are missing from the hub at once"
                )
            }
            Doubt::Cascades(application) => format!(
                "the work is missing from the hub, and deleting {application} would delete its workload"
            ),
        };
        let message = format!(
            "{BEFORE_DOUBT}{why}{AFTER_DOUBT}, or decide there with `towline evictions`. Without the hub, \
             approve with `kubectl annotate appliedmanifestwork {} {EVICTION_APPROVED}=true`",
            self.record.name()
        );
        self.annotate(EVICTION_HELD, Some(&message)).await?;
        tracing::warn!(work = %self.key, "{message}");
        self.evictor.events.warning(self.record.object_ref(&()), "EvictionHeld", &message).await;
        Ok(())
    }

    async fn evict(self) -> Result<(), Error> {
        self.confirm_missing().await?;
        // An object that two held records share waits for both approvals.
        let records = self.remover.records.cache.all();
        let others = records
            .iter()
            .filter(|other| other.name() != self.record.name() && !other.is_deleting());
        let held_by_others: BTreeSet<_> = others.flat_map(|other| held_objects(other)).collect();
        for object in self.doomed().filter(|object| !held_by_others.contains(&object.id)) {
            self.set_owner(object, true).await?;
        }
        let outcome = if self.doomed().next().is_some() {
            "are deleted"
        } else {
            "stay, unmanaged unless another work has them"
        };
        let message =
            format!("The hub no longer has the work {}, and its objects {outcome}", self.key);
        let about = self.record.object_ref(&());
        self.remover.records.delete(self.record).await?;
        METRICS.evictions.inc();
        tracing::warn!("{message}");
        self.evictor.events.normal(about, "Evicted", &message).await;
        Ok(())
    }
}

/// The objects that a record owned when its eviction was held.
fn held_objects(record: &AppliedManifestWork) -> BTreeSet<ResourceIdentifier> {
    record
        .annotation(HELD_OBJECTS)
        .and_then(|list| serde_json::from_str(list).ok())
        .unwrap_or_default()
}
