//! One pass over a set: observe, plan, then write the record, the works and the status.

mod hand_out;
mod remove;

use std::{collections::HashMap, sync::Arc, time::Duration};

use jiff::Timestamp;
use kube::Resource;
use serde_json::{Value, json};
use tokio::time::Instant;
use towline_rollout::{Inputs, Member, Observed, Plan, Readiness, plan, stand_still};
use towline_runtime::{Error, off_thread};
use towline_schema::{
    meta::{Meta, ObjectKey},
    patch::{guarded, with_finalizer, without_finalizers},
    replica_set::{
        CascadePolicy, ManifestWorkReplicaSet, Replica, ReplicaSetStatus,
        wire::{FINALIZER, reason},
    },
    rollout::{Change, Mark, Phase, Record, Request, Wait, is_paused},
};

use self::hand_out::Templates;
use crate::{
    controller::Controller,
    layout::{Layout, groups},
    members::{Row, Works, members},
    refusal::Refusal,
    removal::Cause,
    status::Draft,
    template::Template,
};

/// The queue's timers do not follow the real time while a machine is suspended.
const LONGEST_SLEEP: Duration = Duration::from_hours(1);
/// Each write of the status stores the whole set again, so mere counts are written this seldom.
const COUNTS_PACE: Duration = Duration::from_millis(500);

/// When to make another pass, if no news comes first.
pub(crate) type Wake = Option<Duration>;

/// What the leader remembers of a set between passes. The next leader does without.
#[derive(Default)]
pub(crate) struct Memory {
    /// The set's template, by its generation.
    head: Option<(i64, Result<Arc<Template>, Refusal>)>,
    /// The last good template.
    good: Option<Arc<Template>>,
    /// The template that was last stored.
    stored: Option<Arc<Template>>,
    /// The change that was current when the templates of no further use were last deleted.
    tidied: u64,
    readiness: Readiness,
    /// By cluster, why its work could not be written last time.
    refused: HashMap<String, String>,
    status_written: Option<Instant>,
}

pub(crate) struct Pass<'a> {
    controller: &'a Controller,
    /// As it was last read or written. Every write to it is guarded by that.
    set: Arc<ManifestWorkReplicaSet>,
    memory: &'a mut Memory,
}

impl<'a> Pass<'a> {
    pub(crate) fn new(
        controller: &'a Controller,
        set: Arc<ManifestWorkReplicaSet>,
        memory: &'a mut Memory,
    ) -> Self {
        Self { controller, set, memory }
    }

    pub(crate) async fn run(mut self) -> Result<Wake, Error> {
        if self.set.is_deleting() {
            return self.finalize().await;
        }
        match self.head().await.and_then(|head| Ok((head, self.layout()?))) {
            Ok((head, layout)) => self.serve(head, Arc::new(layout)).await,
            Err(refusal) => self.refuse(&refusal).await,
        }
    }

    async fn head(&mut self) -> Result<Arc<Template>, Refusal> {
        let (set, limit) = (Arc::clone(&self.set), self.controller.hub.manifest_limit);
        let head = match self.memory.head.take().filter(|known| known.0 == set.generation()) {
            Some((_, known)) => known,
            None => off_thread(move || Template::of(&set, limit).map(Arc::new)).await,
        };
        self.memory.head.insert((self.set.generation(), head)).1.clone()
    }

    fn layout(&self) -> Result<Layout, Refusal> {
        let Controller { placements, decisions, .. } = self.controller;
        let of = |key: ObjectKey| {
            groups(&key.name, placements.get(&key).as_deref(), &decisions.get(&key))
        };
        Layout::of(&self.set, &self.set.placements().map(of).collect::<Result<Vec<_>, _>>()?)
    }

    fn works(&self) -> Works {
        Works::new(self.controller.works.get(&self.set.key()))
    }

    async fn refuse(&mut self, refusal: &Refusal) -> Result<Wake, Error> {
        if let Some(mut record) = Record::of(&*self.set) {
            stand_still(&mut record, Wait::Error, false, Timestamp::now());
            self.save(&record, false).await?;
        }
        let status = Draft::new(&self.set, &self.works(), Timestamp::now()).refused(refusal).status;
        self.show(status).await
    }

    async fn serve(&mut self, head: Arc<Template>, layout: Arc<Layout>) -> Result<Wake, Error> {
        if !self.set.has_finalizer(FINALIZER) {
            self.patch(with_finalizer(&self.set.metadata, FINALIZER)).await?;
        }
        let mut record = Record::of(&*self.set).unwrap_or_default();
        record.generation = self.set.generation();
        let good = self.load_good(&mut record).await?;
        let works = Arc::new(self.works());
        let members = self.members(&layout, &works, &record).await;

        let is_new = head.name != record.current.change.snapshot;
        let version = vec![format!("generation {}", self.set.generation())];
        let marks = works.all().filter_map(|work| Mark::of(work.work()));
        let Plan { record, refusal, orders, wake, .. } = plan(Observed {
            record,
            policy: &layout.policy,
            members: &members,
            highest_mark: marks.map(|mark| mark.change).max().unwrap_or_default(),
            newer: is_new.then(|| Change::new(head.name.clone(), version)),
            request: Request::of(&*self.set)
                .and_then(|it| it.inspect_err(|why| self.ignore(why)).ok()),
            inputs: Inputs::Read,
            standstill: is_paused(&*self.set).then_some(Wait::Resume),
            now: Timestamp::now(),
        });
        refusal.inspect(|why| self.ignore(why));
        let is_current = record.current.change.snapshot == head.name;
        if is_current && self.memory.stored.as_ref().is_none_or(|it| it.name != head.name) {
            self.store(&head, &record).await?;
        }
        self.save(&record, true).await?;
        let Some(orders) = orders else { return Ok(Some(Duration::ZERO)) };
        self.memory.readiness.note(&members, &orders);

        let templates = Templates { current: is_current.then_some(head), good };
        let handed = self.hand_out(&layout, &works, templates, members, orders).await;
        let removed = self.remove_unplaced(&layout).await;
        let works = Arc::new(self.works());
        let rows = Row::all(&layout, &self.members(&layout, &works, &record).await, &record);
        let draft = Draft::new(&self.set, &works, Timestamp::now());
        let shown = self.show(draft.served(&layout, &works, &rows, &record).status).await?;
        if self.memory.tidied != record.current.change.number {
            self.controller.store.tidy(&self.set, &record).await?;
            self.memory.tidied = record.current.change.number;
        }

        let due =
            wake.map(|wake| Timestamp::now().duration_until(wake).try_into().unwrap_or_default());
        // A failed write is tried again after a while, which must not put off a deadline.
        let soonest = [due, shown].into_iter().flatten().min().map(|it| it.min(LONGEST_SLEEP));
        soonest.inspect(|delay| self.controller.queue.add_after(self.set.key(), *delay));
        Ok([handed?, removed?].into_iter().flatten().min())
    }

    /// A rollback whose template has been lost has nothing to return to, so it halts.
    async fn load_good(&mut self, record: &mut Record) -> Result<Option<Arc<Template>>, Error> {
        let wanted = record.good.as_ref().filter(|_| record.current.phase != Phase::Completed);
        let Some(name) = wanted.map(|good| good.snapshot.clone()) else {
            self.memory.good = None;
            return Ok(None);
        };
        if self.memory.good.as_ref().is_none_or(|known| known.name != name) {
            let key = ObjectKey::new(self.set.key().namespace, name);
            self.memory.good = self.controller.store.get(&key).await?.map(Arc::new);
        }
        if self.memory.good.is_none() {
            tracing::warn!(set = %self.set.key(), "the Secret of a change is missing or altered");
            record.good = None;
            if record.current.phase == Phase::RollingBack {
                record.end(Phase::Halted, Timestamp::now());
            }
        }
        Ok(self.memory.good.clone())
    }

    async fn members(
        &mut self,
        layout: &Arc<Layout>,
        works: &Arc<Works>,
        record: &Record,
    ) -> Vec<Member> {
        let silent = self.controller.silent.lock().clone();
        let seen = (Arc::clone(layout), Arc::clone(works), record.clone());
        let mut members = off_thread(move || members(&seen.0, &seen.1, &silent, &seen.2)).await;
        self.memory.readiness.recall(&mut members, record.clock.read(Timestamp::now()), |_| false);
        for member in &mut members {
            member.obstacle =
                member.obstacle.take().or(self.memory.refused.get(&member.name).cloned());
        }
        members
    }

    /// No cluster gets a change that could not be returned to later.
    async fn store(&mut self, head: &Arc<Template>, record: &Record) -> Result<(), Error> {
        // Its Secret may have been deleted since, and is needed from now on.
        let is_good = |it: &&Arc<Template>| record.good.iter().any(|good| good.snapshot == it.name);
        if let Some(outgoing) = self.memory.stored.as_ref().filter(is_good) {
            self.controller.store.put(&self.set, outgoing).await?;
        }
        let stored = self.controller.store.put(&self.set, head).await;
        match &stored {
            Ok(()) => self.memory.stored = Some(Arc::clone(head)),
            Err(error) if error.is_lasting() => {
                self.refuse(&Refusal::new(reason::NOT_STORED, format!("the hub {error}"))).await?;
            }
            Err(_) => {}
        }
        stored
    }

    async fn remove_unplaced(&self, layout: &Layout) -> Result<Wake, Error> {
        let works = self.works();
        let (placed, unplaced): (Vec<_>, Vec<_>) =
            (works.own.values().filter_map(|it| Replica::new(it)))
                .partition(|work| layout.seats.contains_key(work.cluster()));
        self.controller.cancel_deletions(&placed).await?;
        if is_paused(&*self.set) {
            return Ok(None);
        }
        let unplaced = unplaced.into_iter().map(|work| (work, Cause::Intended));
        self.controller
            .remove(&self.set.key(), Some(&self.set), unplaced.chain(surplus(&works)))
            .await
    }

    /// Sees to a deleted set's works, and then lets it go.
    async fn finalize(&mut self) -> Result<Wake, Error> {
        let (controller, works) = (self.controller, self.works());
        let is_orphaned = controller.store.is_orphaned(&self.set).await?;
        let cause = if is_orphaned { Cause::Released } else { Cause::Intended };
        let own = works.own.values().filter_map(|work| Some((Replica::new(work)?, cause)));
        let wake =
            controller.remove(&self.set.key(), Some(&self.set), own.chain(surplus(&works))).await?;

        // Such a work says all that is needed to finish with it.
        let is_settled = |work: Replica<'_>| {
            self.set.spec.cascade_deletion_policy == CascadePolicy::Background
                && (work.work().is_deleting() || work.is_releasing() || work.hold().is_some())
        };
        let works = self.works();
        if !works.all().all(is_settled) {
            let status = Draft::new(&self.set, &works, Timestamp::now()).deleting(&works).status;
            return Ok(wake.into_iter().chain(self.show(status).await?).min());
        }
        if self.set.has_finalizer(FINALIZER) {
            controller.store.tidy(&self.set, &Record::default()).await?;
            let patch = without_finalizers(&self.set.metadata, |it| it == FINALIZER);
            controller.sets.api().merge_patch(&self.set.key(), &patch).await?;
        }
        Ok(wake)
    }

    fn ignore(&self, why: &impl std::fmt::Display) {
        tracing::warn!(set = %self.set.key(), "ignoring a request to its rollout: {why}");
    }

    async fn save(&mut self, record: &Record, consumes_request: bool) -> Result<(), Error> {
        let before = Record::of(&*self.set).unwrap_or_default();
        let Some(patch) = record.patch_for(&*self.set, consumes_request) else { return Ok(()) };
        self.patch(patch).await?;
        let state = record.headline();
        if before.headline() != state {
            tracing::info!(set = %self.set.key(), ?state, "a rollout has moved");
        }
        if record.current.phase.has_failed() && !before.current.phase.has_failed() {
            self.controller.events.warning(self.set.object_ref(&()), "RolloutFailed", &state).await;
        }
        Ok(())
    }

    /// Writes the status. Counts and messages that alone have changed may have to wait.
    async fn show(&mut self, status: ReplicaSetStatus) -> Result<Wake, Error> {
        let shown = self.set.status.clone().unwrap_or_default();
        let verdicts = |status: &ReplicaSetStatus| -> Vec<_> {
            let each = status.conditions.iter();
            each.map(|it| (it.status.clone(), it.reason.clone(), it.observed_generation)).collect()
        };
        let passed = self.memory.status_written.map_or(COUNTS_PACE, |at| at.elapsed());
        if status == shown {
            return Ok(None);
        } else if verdicts(&status) == verdicts(&shown) && passed < COUNTS_PACE {
            return Ok(COUNTS_PACE.checked_sub(passed));
        }
        let (sets, patch) =
            (&self.controller.sets, guarded(&self.set.metadata, json!({"status": status})));
        self.set = sets.merge_patch_status(&self.set.key(), &patch).await?;
        self.memory.status_written = Some(Instant::now());
        Ok(None)
    }

    async fn patch(&mut self, patch: Value) -> Result<(), Error> {
        let (sets, patch) = (&self.controller.sets, guarded(&self.set.metadata, patch));
        self.set = sets.merge_patch(&self.set.key(), &patch).await?;
        Ok(())
    }
}

fn surplus(works: &Works) -> impl Iterator<Item = (Replica<'_>, Cause)> {
    works.surplus.iter().filter_map(|work| Some((Replica::new(work)?, Cause::Released)))
}
