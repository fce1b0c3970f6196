//! Letting go of the objects of a record, which is a work's AppliedManifestWork. Objects are
//! deleted only here, and where `apply` recreates one that cannot be changed in place.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
};

use serde_json::Value;
use towline_apply::Tracked;
use towline_runtime::{Priority, Queue};
use towline_schema::{
    applied::{AppliedResource, FINALIZER},
    meta::Meta,
    work::ResourceIdentifier,
};

use super::plan::{Cause, Observed, Step, plan};
use crate::{
    claims::Claims,
    error::Error,
    hub::works::{Works, revision},
    key::Key,
    manifest::Location,
    spoke::{
        objects::Objects,
        originals::{is_hub_application, is_of_application},
        owners::Owner,
        records::{self, Record, Records},
    },
    status::work::Obstacles,
};

/// Objects that a work has let go of and that are not gone yet. A change asks for another pass.
pub(crate) type Leaving = HashMap<ResourceIdentifier, Tracked>;

#[derive(Clone)]
pub(crate) struct Remover {
    pub(crate) works: Arc<Works>,
    pub(crate) records: Arc<Records>,
    pub(crate) objects: Arc<Objects>,
    pub(crate) claims: Claims,
    pub(crate) queue: Queue<Key>,
}

/// What is not removed yet, and why.
#[derive(Default)]
pub(crate) struct Remainder {
    pub(crate) resources: Vec<AppliedResource>,
    pub(crate) obstacles: Obstacles,
    pub(crate) failure: Option<Error>,
}

impl Remover {
    /// Deletes or disowns each of `resources`.
    pub(crate) async fn remove(
        &self,
        key: &Key,
        record: &Record,
        cause: Cause<'_>,
        resources: Vec<AppliedResource>,
        leaving: &mut Leaving,
    ) -> Remainder {
        let (frozen, is_confirmed) =
            (records::read_only(record), !matches!(cause, Cause::Dropped(_)));
        let mut removal = Removal { remover: self, key, record, cause, frozen, is_confirmed };
        let mut remainder = Remainder::default();
        for resource in resources {
            match removal.remove(&resource, self.track(key, &resource, leaving)).await {
                Ok(Step::Forget | Step::Disown) => continue,
                Ok(Step::AwaitResume) => remainder.obstacles.paused.push(resource.id()),
                Ok(_) => {}
                Err(error) => {
                    if matches!(&error, Error::Request(refusal) if refusal.is_lasting()) {
                        remainder.obstacles.refusal.get_or_insert_with(|| error.to_string());
                    }
                    remainder.failure.get_or_insert(error);
                }
            }
            remainder.resources.push(resource);
        }
        let remaining: BTreeSet<_> = remainder.resources.iter().map(AppliedResource::id).collect();
        leaving.retain(|id, _| remaining.contains(id));
        remainder
    }

    /// Removes the objects of a record that is being deleted, and lets it go once they are gone.
    pub(crate) async fn finalize(
        &self,
        key: &Key,
        record: &Record,
        cause: Cause<'_>,
        leaving: &mut Leaving,
    ) -> Remainder {
        if !record.has_finalizer(FINALIZER) {
            return Remainder::default();
        }
        let mut resources = records::resources(record).to_vec();
        let listed: BTreeSet<_> = resources.iter().map(AppliedResource::id).collect();
        // An agent that stopped in the middle of a pass has objects that it never listed.
        if let Cause::WorkDeleted(_, manifests) | Cause::RecordDeleted(_, manifests) = cause {
            let named = manifests.iter().filter_map(|manifest| manifest.location.as_ref().ok());
            let unlisted = named.filter(|location| !listed.contains(&location.id));
            resources.extend(unlisted.map(|location| location.listed_as("")));
        }
        let mut remainder = self.remove(key, record, cause, resources, leaving).await;
        let noted = match std::mem::take(&mut remainder.resources) {
            left if left.is_empty() => self.records.remove_finalizer(record).await,
            left if left.len() < listed.len() => {
                let edit =
                    self.records.edit_status(record, |status| status.applied_resources = left);
                edit.await.map(drop)
            }
            _ => Ok(()),
        };
        remainder.failure = remainder.failure.or(noted.err().map(Error::from));
        remainder
    }

    pub(super) fn track<'a>(
        &self,
        key: &Key,
        resource: &AppliedResource,
        leaving: &'a mut Leaving,
    ) -> &'a mut Tracked {
        leaving
            .entry(resource.id())
            .or_insert_with(|| self.objects.track(&Location::from(resource), key))
    }

    /// Whether an object stays whatever its work says: another work wants it, or it is a hub
    /// Application that an earlier agent on the hub's own cluster took for its copy.
    pub(super) fn is_spared(&self, record: &Record, id: &ResourceIdentifier, live: &Value) -> bool {
        self.claims.is_wanted(id) || (is_of_application(record) && is_hub_application(live))
    }
}

struct Removal<'a> {
    remover: &'a Remover,
    key: &'a Key,
    record: &'a Record,
    cause: Cause<'a>,
    frozen: BTreeSet<ResourceIdentifier>,
    is_confirmed: bool,
}

impl Removal<'_> {
    /// Returns the step that it took.
    async fn remove(
        &mut self,
        resource: &AppliedResource,
        tracked: &mut Tracked,
    ) -> Result<Step, Error> {
        let Some(live) = self.remover.objects.fetch(self.key, resource, tracked).await? else {
            return Ok(Step::Forget);
        };
        let mut step = plan(&self.observe(resource, &live));
        if step == Step::Confirm {
            self.confirm().await?;
            step = plan(&self.observe(resource, &live));
        }
        match (&step, Owner { record: self.record, owns: false }.patch(&live)) {
            (Step::Defer(work), _) => {
                self.remover.queue.add_with(Key::Work(Arc::clone(work)), Priority::Urgent);
                return Err(Error::Contested(Arc::clone(work)));
            }
            (Step::Disown, Some(patch)) => {
                tracked.merge_patch(&patch).await?;
                tracing::info!(work = %self.key, "let go of {}, which stays", resource.id());
            }
            (Step::Delete, _) => {
                tracked.delete(&live).await?;
                tracing::info!(work = %self.key, "deleted {}", resource.id());
            }
            _ => {}
        }
        Ok(step)
    }

    fn observe<'a>(&'a self, resource: &'a AppliedResource, live: &'a Value) -> Observed<'a> {
        let (Self { remover, record, cause, frozen, .. }, id) = (self, resource.id());
        Observed {
            live,
            record_uid: record.uid_str(),
            listed_uid: &resource.uid,
            is_kept: cause.keeps(&id, frozen.contains(&id)) || remover.is_spared(record, &id, live),
            is_confirmed: self.is_confirmed,
            unread_work: remover.works.unread_naming(&id.name),
        }
    }

    /// Fails unless the hub itself has the very version of the work that dropped the objects.
    async fn confirm(&mut self) -> Result<(), Error> {
        if let Cause::Dropped(work) = self.cause {
            self.remover.works.connected_since().ok_or(Error::Unconfirmed)?;
            let live = self.remover.works.fetch(work.name()).await?;
            self.is_confirmed = live.is_some_and(|live| revision(&live) == revision(work));
        }
        self.is_confirmed.then_some(()).ok_or(Error::Unconfirmed)
    }
}
