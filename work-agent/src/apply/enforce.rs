//! Bringing one object in line with its manifest: observe, plan, execute.

mod plan;

use std::{sync::Arc, time::Duration};

use serde_json::Value;
use tokio::time::Instant;
use towline_apply::{Applier, LiveObject, Manager};
use towline_runtime::{Client, Error, Queue};
use towline_schema::{
    meta::Meta,
    work::{Executor, wire::FIELD_MANAGER},
};

use self::plan::{Observed, Step, plan};
use super::{
    live::Live,
    protection::Patch,
    rivalry::Delay,
    state::{Conflict, ObjectState, Settled},
};
use crate::{
    claims::Claims,
    error::Fault,
    key::Key,
    manifest::Location,
    metadata::{drop_server_fields, is_paused, is_terminating},
    metrics::METRICS,
    spoke::{
        executor::{Executors, Question},
        finalizers,
        owners::Owner,
        records::{self, Record, Records},
        roles::check_role_of,
        termination,
    },
    strategy::{
        drift::{Diff, History, Residue, Write},
        intent::Strategy,
    },
};

/// How often a write that lost a race is planned again within one pass.
const ATTEMPTS: usize = 4;
const FIELD_CONFLICT_RETRY: Duration = Duration::from_mins(5);

pub(crate) struct Enforcer {
    pub(crate) spoke: Client,
    pub(crate) claims: Claims,
    pub(crate) executors: Executors,
    pub(crate) records: Arc<Records>,
    pub(crate) queue: Queue<Key>,
}

/// One object, during one pass over its work.
pub(super) struct Enforcement<'a> {
    pub(super) enforcer: &'a Enforcer,
    pub(super) work: &'a Arc<str>,
    pub(super) executor: Option<&'a Executor>,
    pub(super) location: &'a Location,
    pub(super) owner: Owner<'a>,
    /// Whether the work's status says that this generation of the manifest was applied.
    pub(super) was_applied: bool,
    /// Whether it says so of any generation.
    pub(super) was_ever_applied: bool,
    pub(super) state: &'a mut ObjectState,
    /// The object as last seen, which every write updates.
    pub(super) live: &'a mut Option<Live>,
}

impl Enforcement<'_> {
    /// Sends a protective patch, unless the object has no need of it.
    pub(super) async fn protect(&mut self, patch: Patch) -> Result<(), Fault> {
        // The hub takes `Applied` as proof that the patch is in place, so a lost race is run again.
        for _ in 1..ATTEMPTS {
            let outcome = self.patch(patch).await;
            if !self.lost_race(&outcome).await? {
                return outcome;
            }
        }
        self.patch(patch).await
    }

    pub(super) async fn enforce(&mut self) -> Result<(), Fault> {
        let started = Instant::now();
        self.review(None).await?;
        if matches!(self.state.intent.strategy, Strategy::ReadOnly) {
            return Ok(());
        }
        for _ in 1..ATTEMPTS {
            let outcome = self.attempt(started).await;
            if !self.lost_race(&outcome).await? {
                return outcome;
            }
        }
        self.attempt(started).await
    }

    /// Writes an object that is presumed absent. It conflicts, and changes nothing, if there is one.
    pub(super) async fn create_if_absent(&mut self) -> Result<(), Fault> {
        self.review(None).await?;
        let intent = Arc::clone(&self.state.intent);
        if let Strategy::ServerSideApply(options) = &intent.strategy
            && let Some(Write::Apply(body)) = self.needed_write(History::Unknown).await?
            && self.enforcer.claims.winner_over(&self.location.id, self.work, None).is_none()
        {
            let created = self.state.tracked.create_by_apply(body, &options.field_manager).await?;
            self.finish_write(created).await?;
        }
        Ok(())
    }

    /// Whether the object changed or vanished under a write. If so, it is read again.
    async fn lost_race(&mut self, outcome: &Result<(), Fault>) -> Result<bool, Fault> {
        let Err(Fault::Request(error)) = outcome else { return Ok(false) };
        let is_lost = error.is_conflict() || (error.is_not_found() && self.live.is_some());
        if is_lost {
            *self.live = self.state.tracked.fetch().await?.map(Live::from);
        }
        Ok(is_lost)
    }

    async fn attempt(&mut self, started: Instant) -> Result<(), Fault> {
        let history = self.history();
        let write = self.needed_write(history).await?;
        let mut needs_review = self.executor.is_some();
        loop {
            match plan(self.observe(write.is_some(), history, needs_review)) {
                Step::Done => return Ok(()),
                Step::AwaitProof(delay) => return Err(Fault::Rival(self.wait(delay))),
                Step::AwaitResume => return Err(Fault::Paused),
                Step::AwaitFinalizers => return Err(Fault::Terminating),
                Step::AwaitFields(delay) => return Err(Fault::FieldConflict(self.wait(delay))),
                Step::Review => self.review(Some(started)).await?,
                Step::Yield(winner) => {
                    self.state.settled = None;
                    self.patch(Patch::Owner).await?;
                    return Err(Fault::Overridden(winner.to_string()));
                }
                Step::BackOff(delay) => {
                    self.note_drift();
                    return Err(Fault::Rival(self.wait(delay)));
                }
                Step::Write => return self.write(write).await,
                Step::Repair => return self.repair(write).await,
            }
            needs_review = false;
        }
    }

    fn observe(&self, content_differs: bool, history: History, needs_review: bool) -> Observed {
        let (object, now) = (self.object(), Instant::now());
        let winner = || self.enforcer.claims.winner_over(&self.location.id, self.work, object);
        let conflict =
            self.state.conflict.as_deref().filter(|conflict| {
                Some(conflict.version) == self.version() && now < conflict.until
            });
        Observed {
            content_differs,
            owner_differs: object.is_some_and(|object| self.owner.patch(object).is_some()),
            is_paused: object.is_some_and(is_paused),
            is_terminating: object.is_some_and(is_terminating),
            needs_review,
            winner: content_differs.then(winner).flatten(),
            is_drift: history != History::Unknown,
            unproven: self.state.rivalry.unproven(now),
            backoff: self.state.rivalry.backoff(self.rival(), now),
            conflict: conflict.map(|conflict| Delay {
                cause: conflict.message.clone(),
                length: conflict.until - now,
            }),
        }
    }

    fn object(&self) -> Option<&Value> {
        self.live.as_ref().map(|live| &*live.object)
    }

    fn version(&self) -> Option<u64> {
        self.live.as_ref().map(Live::version)
    }

    fn rival(&self) -> Option<&str> {
        self.live.as_ref()?.other_manager(self.state.intent.manager())
    }

    fn history(&self) -> History {
        match self.state.settled {
            Some(Settled(residue)) => History::Settled { residue },
            None if self.was_applied => {
                History::Reported { untouched: self.live.is_some() && self.rival().is_none() }
            }
            None => History::Unknown,
        }
    }

    /// Compares the object with its manifest, unless this very version was found to match.
    async fn needed_write(&mut self, history: History) -> Result<Option<Write>, Fault> {
        if self.live.is_some() && self.version() == self.state.clean_at {
            return Ok(None);
        }
        let Diff { write, residue } = self.diff(history).await?;
        if write.is_none() {
            self.settle(residue);
        }
        Ok(write)
    }

    async fn diff(&self, history: History) -> Result<Diff, Fault> {
        let (intent, live) = (Arc::clone(&self.state.intent), self.live.clone());
        let diff = move || intent.diff(live.as_ref().map(|live| &*live.object), history);
        towline_expr::evaluate(diff).await
    }

    fn settle(&mut self, residue: Residue) {
        (self.state.settled, self.state.clean_at) = (Some(Settled(residue)), self.version());
    }

    /// Checks the work's executor, by an answer from after `since` if that is given.
    async fn review(&mut self, since: Option<Instant>) -> Result<(), Fault> {
        let Some(executor) = self.executor else { return Ok(()) };
        let (Enforcer { claims, executors, queue, .. }, location) = (self.enforcer, self.location);
        let question =
            Question { executor, location, intent: &self.state.intent, deletes: self.owner.owns };
        let answer = executors.check(&question, &mut self.state.access, since).await;
        self.state.claim(claims, self.work, &location.id, answer.is_ok());
        if let Some(access) = self.state.access.filter(|_| answer.is_err()) {
            queue.add_after(Key::Work(Arc::clone(self.work)), access.expires_in());
        }
        answer
    }

    /// Asks for another pass after the delay, and returns its cause.
    fn wait(&self, delay: Delay) -> String {
        self.enforcer.queue.add_after(Key::Work(Arc::clone(self.work)), delay.length);
        delay.cause
    }

    fn note_drift(&mut self) {
        let rival = self.rival().map(Box::from);
        self.state.rivalry.drifted(rival, Instant::now());
    }

    async fn repair(&mut self, write: Option<Write>) -> Result<(), Fault> {
        let before = self.version();
        self.note_drift();
        self.write(write).await?;
        // A write that changed nothing only showed that the difference was not ours to mind.
        if before != self.version() {
            tracing::info!(work = &**self.work, "repaired {}", self.location.id);
            METRICS.repairs.inc();
            self.state.rivalry.repaired(Instant::now());
        }
        let unproven = self.state.rivalry.unproven(Instant::now());
        unproven.map_or(Ok(()), |delay| Err(Fault::Rival(self.wait(delay))))
    }

    async fn write(&mut self, write: Option<Write>) -> Result<(), Fault> {
        let Some(write) = write else { return self.patch(Patch::Owner).await };
        let owned = |mut object| {
            self.owner.mark(&mut object);
            object
        };
        let written = match write {
            Write::Create(object) => self.state.tracked.create(&owned(object)).await?,
            Write::Replace(object) => self.replace(&owned(object)).await?,
            Write::Recreate(object) => self.recreate(&owned(object)).await?,
            Write::Apply(body) => self.apply(body).await?,
        };
        self.finish_write(written).await
    }

    /// Notes what the server made of a write, and sends the owner reference.
    async fn finish_write(&mut self, written: LiveObject) -> Result<(), Fault> {
        *self.live = Some(written.into());
        let residue = self.diff(History::Settled { residue: None }).await?.residue;
        self.settle(residue);
        self.patch(Patch::Owner).await
    }

    async fn patch(&mut self, patch: Patch) -> Result<(), Fault> {
        let patch = self.object().and_then(|object| match patch {
            Patch::Owner => self.owner.patch(object),
            Patch::Disarm => finalizers::disarm(object, &self.state.intent.text),
            Patch::Arm => finalizers::arm(object, &self.state.intent.text),
            Patch::Terminate(sync) => termination::patch(object, sync),
        });
        if let Some(patch) = patch {
            *self.live = Some(self.state.tracked.merge_patch(&patch).await?.into());
        }
        Ok(())
    }

    async fn replace(&self, object: &Value) -> Result<LiveObject, Fault> {
        let tracked = &self.state.tracked;
        let refusal = match tracked.replace(object).await {
            Err(refusal) => refusal,
            Ok(written) => return Ok(written),
        };
        match tracked.check_rebinding(object, refusal).await {
            Ok(()) => self.recreate(object).await,
            // A controller may have filled in a field that cannot be removed again.
            Err(error) if error.code() == Some(422) && self.history() != History::Unknown => {
                Ok(tracked.merge_patch(object).await?)
            }
            Err(error) => Err(error.into()),
        }
    }

    async fn recreate(&self, object: &Value) -> Result<LiveObject, Fault> {
        Ok(self.state.tracked.create(&self.make_way(object).await?).await?)
    }

    /// Deletes the live object, and returns `object` as a new one.
    async fn make_way(&self, object: &Value) -> Result<Value, Fault> {
        let (tracked, id, mut successor) = (&self.state.tracked, &self.location.id, object.clone());
        drop_server_fields(&mut successor);
        // The old object must not go for a successor that the server would refuse.
        match tracked.create_dry_run(&successor).await {
            Err(error) if !error.is_conflict() => return Err(error.into()),
            _ => {}
        }
        // In a repair the live binding is somebody else's grant, which must go in any case.
        if self.history() == History::Unknown {
            check_role_of(&successor, &self.enforcer.spoke).await?;
        }
        if let Some(old) = self.object() {
            tracing::warn!(
                work = &**self.work,
                "recreating {id}, which cannot be changed in place"
            );
            tracked.delete(old).await?;
        }
        Ok(successor)
    }

    async fn apply(&mut self, mut body: Value) -> Result<LiveObject, Fault> {
        let ObjectState { intent, tracked, .. } = &*self.state;
        let Strategy::ServerSideApply(options) = &intent.strategy else {
            return Err(Fault::UnknownStrategy);
        };
        let manager = &options.field_manager;
        if let Some(live) = self.live.as_ref().filter(|live| self.inherits_fields(live, manager))
            && let Some(handed) =
                tracked.hand_over_fields(&live.object, FIELD_MANAGER, manager).await?
        {
            let handed = &self.live.insert(handed.into()).object;
            body["metadata"]["resourceVersion"] = handed["metadata"]["resourceVersion"].clone();
        }
        let applier = Applier { manager, force: options.force };
        match tracked.converge(&body, applier).await {
            Err(Error::Refused { message, causes, .. })
                if causes.iter().any(|cause| cause == "FieldManagerConflict") =>
            {
                let (version, length) = (self.version().unwrap_or_default(), FIELD_CONFLICT_RETRY);
                let conflict =
                    Conflict { version, message: message.clone(), until: Instant::now() + length };
                self.state.conflict = Some(Box::new(conflict));
                Err(Fault::FieldConflict(self.wait(Delay { cause: message, length })))
            }
            Err(refusal) => {
                tracked.check_rebinding(&body, refusal).await?;
                Ok(tracked.converge(&self.make_way(&body).await?, applier).await?)
            }
            Ok(written) => Ok(written),
        }
    }

    /// Whether the fields that the agent wrote by plain updates are this work's own, from before it
    /// moved to server-side apply. All works update under one manager, so they may be another's.
    fn inherits_fields(&self, live: &Live, applier: &str) -> bool {
        let has_written = |name, applies| {
            let is_meant = |manager: &Manager| manager.name == name && manager.applies == applies;
            live.source.managers().iter().any(is_meant)
        };
        let has_moved =
            self.state.was_updated || (self.was_ever_applied && !has_written(applier, true));
        let (id, ours) = (&self.location.id, self.owner.record.name());
        let lists_it = |record: &Record| {
            record.name() != ours
                && records::resources(record).iter().any(|listed| listed.id() == *id)
        };
        has_moved
            && has_written(FIELD_MANAGER, false)
            && !self.enforcer.claims.is_updated(id)
            && !self.enforcer.records.cache.all().iter().any(lists_it)
    }
}
