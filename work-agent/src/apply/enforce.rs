//! Bringing one object in line with its manifest.

use std::{sync::Arc, time::Duration};

use serde_json::Value;
use tokio::time::Instant;
use towline_apply::{LiveObject, compare::fingerprint};
use towline_runtime::Api;
use towline_schema::{
    meta::Meta,
    work::{
        Executor,
        wire::{FIELD_MANAGER, annotation::PAUSED},
    },
};

use crate::{
    apply::state::{Conflict, ObjectState, Settled},
    controller::{Agent, Key, off_thread},
    error::Fault,
    manifest::Location,
    metrics::METRICS,
    spoke::{executor::Question, owners::Owner, records as record, records::Record},
    strategy::{History, Plan, Residue, Strategy, Write, annotation},
};

/// How often a write that lost a race is planned again within one pass.
pub(crate) const ATTEMPTS: usize = 4;
const FIELD_CONFLICT_RETRY: Duration = Duration::from_mins(5);

/// An object as it was read, both whole and as a tree.
#[derive(Clone)]
pub(crate) struct Live {
    pub(crate) object: Arc<Value>,
    source: LiveObject,
}

impl From<LiveObject> for Live {
    fn from(source: LiveObject) -> Self {
        Self { object: Arc::new(source.to_value()), source }
    }
}

impl Live {
    pub(crate) fn version(&self) -> &str {
        self.object["metadata"]["resourceVersion"].as_str().unwrap_or_default()
    }

    /// The last writer of the object's content, other than `own`.
    fn other_manager(&self, own: Option<&str>) -> Option<&str> {
        let others = self.source.managers().iter().filter(|it| Some(it.name.as_str()) != own);
        others.max_by_key(|it| it.time.as_ref()).map(|it| it.name.as_str())
    }
}

pub(crate) fn is_paused(object: &Value) -> bool {
    let is_no = |text: &str| {
        ["false", "no", "off", "0"].iter().any(|no| text.trim().eq_ignore_ascii_case(no))
    };
    annotation(object, PAUSED).is_some_and(|text| !is_no(text))
}

pub(crate) fn is_terminating(object: &Value) -> bool {
    !object["metadata"]["deletionTimestamp"].is_null()
}

/// One object, during one pass over its work.
pub(crate) struct Enforcer<'a> {
    pub(crate) agent: &'a Agent,
    pub(crate) work: &'a Arc<str>,
    pub(crate) executor: Option<&'a Executor>,
    pub(crate) target: &'a Location,
    pub(crate) owner: Owner<'a>,
    /// Whether the work's status says that this generation of the manifest was applied.
    pub(crate) reported: bool,
    /// Whether it says so of any generation.
    pub(crate) was_ever_applied: bool,
    pub(crate) followed: &'a mut ObjectState,
    /// The object as last seen, which every write updates.
    pub(crate) live: Option<Live>,
}

impl Enforcer<'_> {
    pub(crate) async fn run(&mut self) -> Result<(), Fault> {
        let started = Instant::now();
        self.authorise(None).await?;
        if matches!(self.followed.intent.method, Strategy::ReadOnly) {
            return Ok(());
        }
        for _ in 1..ATTEMPTS {
            match self.attempt(started).await {
                Err(Fault::Request(error)) if error.is_conflict() || self.has_vanished(&error) => {
                    self.live = self.followed.tracked.fetch().await?.map(Live::from);
                }
                outcome => return outcome,
            }
        }
        self.attempt(started).await
    }

    fn has_vanished(&self, error: &towline_runtime::Error) -> bool {
        error.is_not_found() && self.live.is_some()
    }

    /// Checks the work's executor, by an answer from after `since` if that is given.
    async fn authorise(&mut self, since: Option<Instant>) -> Result<(), Fault> {
        let Some(executor) = self.executor else { return Ok(()) };
        let question = Question {
            executor,
            target: self.target,
            intent: &self.followed.intent,
            deletes: self.owner.owns,
        };
        let verdict = self.agent.executors.check(&question, &mut self.followed.permit, since).await;
        self.followed.claim(self.agent, self.work, &self.target.id, verdict.is_ok());
        if let Some(permit) = self.followed.permit.filter(|_| verdict.is_err()) {
            self.wake_after(permit.expires_in());
        }
        verdict
    }

    async fn attempt(&mut self, started: Instant) -> Result<(), Fault> {
        let history = self.history();
        let mut write = None;
        if self.version().is_none() || self.version() != self.followed.clean_at {
            let plan = self.plan(history).await?;
            write = plan.write;
            if write.is_none() {
                self.settle(plan.residue);
            }
        }
        if write.is_none() && self.owner_patch().is_none() {
            return self.hold_back(self.followed.rivalry.unproven(Instant::now()));
        }
        if self.object().is_some_and(is_paused) {
            return Err(Fault::Paused);
        }
        self.authorise(Some(started)).await?;

        if write.is_some()
            && let Some(winner) =
                self.agent.claims.winner_over(&self.target.id, self.work, self.object())
        {
            self.followed.settled = None;
            // The object must outlive the winner, as this work still wants it.
            self.set_owner().await?;
            return Err(Fault::Overridden(winner.to_string()));
        }
        if self.object().is_some_and(is_terminating) {
            return write.map_or(Ok(()), |_| Err(Fault::Terminating));
        }
        if history == History::Unknown {
            return self.write(write).await;
        }
        self.repair(write).await
    }

    async fn repair(&mut self, write: Option<Write>) -> Result<(), Fault> {
        let before = self.live.clone();
        let rival = before.as_ref().and_then(|it| it.other_manager(self.followed.intent.manager()));
        let pause = self.followed.rivalry.drifted(rival, Instant::now());
        self.hold_back(pause)?;
        self.write(write).await?;
        // A write that changed nothing only showed that the difference was not ours to mind.
        if before.as_ref().map(Live::version) != self.live.as_ref().map(Live::version) {
            tracing::info!(work = &**self.work, "repaired {}", self.target.id);
            METRICS.repairs.inc();
            self.followed.rivalry.repaired(Instant::now());
        }
        self.hold_back(self.followed.rivalry.unproven(Instant::now()))
    }

    fn hold_back(&self, pause: Option<(String, Duration)>) -> Result<(), Fault> {
        let Some((rival, pause)) = pause else { return Ok(()) };
        self.wake_after(pause);
        Err(Fault::Rival(rival))
    }

    fn wake_after(&self, delay: Duration) {
        self.agent.queue.add_after(Key::Work(Arc::clone(self.work)), delay);
    }

    fn object(&self) -> Option<&Value> {
        self.live.as_ref().map(|seen| &*seen.object)
    }

    fn version(&self) -> Option<u64> {
        self.live
            .as_ref()
            .map(|seen| fingerprint(&(seen.version(), seen.object["metadata"]["uid"].as_str())))
    }

    fn settle(&mut self, residue: Residue) {
        (self.followed.settled, self.followed.clean_at) = (Some(Settled(residue)), self.version());
    }

    fn history(&self) -> History {
        let manager = self.followed.intent.manager();
        match self.followed.settled {
            Some(Settled(residue)) => History::Settled { residue },
            None if self.reported => History::Reported {
                untouched: self.live.as_ref().is_some_and(|it| it.other_manager(manager).is_none()),
            },
            None => History::Unknown,
        }
    }

    async fn plan(&self, history: History) -> Result<Plan, Fault> {
        let (intent, live) = (Arc::clone(&self.followed.intent), self.live.clone());
        off_thread(intent.is_slow(), move || {
            intent.plan(live.as_ref().map(|it| &*it.object), history)
        })
        .await
    }

    /// Sends a write, then the owner reference, and notes what the server made of them.
    async fn write(&mut self, write: Option<Write>) -> Result<(), Fault> {
        let Some(write) = write else { return self.set_owner().await };
        let tracked = &self.followed.tracked;
        let owned = |mut object| {
            self.owner.mark(&mut object);
            object
        };
        let written = match write {
            Write::Create(object) => tracked.create(&owned(object)).await?,
            Write::Replace(object) => self.replace(&owned(object)).await?,
            Write::Recreate(object) => self.recreate(&owned(object)).await?,
            Write::Apply(body) => self.apply(body).await?,
        };
        self.live = Some(written.into());
        let residue = self.plan(History::Settled { residue: None }).await?.residue;
        self.settle(residue);
        self.set_owner().await
    }

    async fn replace(&self, object: &Value) -> Result<LiveObject, Fault> {
        match self.followed.tracked.replace(object).await {
            // A controller may have filled in a field that cannot be removed again.
            Err(error) if error.code() == Some(422) && self.history() != History::Unknown => {
                Ok(self.followed.tracked.merge_patch(object).await?)
            }
            outcome => Ok(outcome?),
        }
    }

    async fn recreate(&self, object: &Value) -> Result<LiveObject, Fault> {
        // The old object must not go for a successor that the server would refuse.
        let api = Api::<Value>::at(&self.agent.spoke, self.target.endpoint.clone());
        match api.create_dry_run(&self.target.key(), object).await {
            Err(error) if !error.is_conflict() => return Err(error.into()),
            _ => {}
        }
        if let Some(old) = self.object() {
            tracing::warn!(
                work = &**self.work,
                "recreating {}, which cannot be changed in place",
                self.target.id
            );
            self.followed.tracked.delete(old).await?;
        }
        Ok(self.followed.tracked.create(object).await?)
    }

    async fn apply(&mut self, mut body: Value) -> Result<LiveObject, Fault> {
        let intent = Arc::clone(&self.followed.intent);
        let Strategy::Apply(options) = &intent.method else { return Err(Fault::UnknownStrategy) };
        if let Some(live) = &self.live {
            let is_current =
                |it: &&Conflict| it.resource_version == live.version() && Instant::now() < it.until;
            if let Some(conflict) = self.followed.conflict.as_deref().filter(is_current) {
                self.wake_after(conflict.until.saturating_duration_since(Instant::now()));
                return Err(Fault::FieldConflict(conflict.message.clone()));
            }
            if self.inherits_fields(live, &options.field_manager) {
                let handed = self.followed.tracked.hand_over_fields(
                    &live.object,
                    FIELD_MANAGER,
                    &options.field_manager,
                );
                if let Some(handed) = handed.await?.map(Live::from) {
                    body["metadata"]["resourceVersion"] = handed.version().into();
                    self.live = Some(handed);
                }
            }
        }
        match self.followed.tracked.apply(&body, &options.field_manager, options.force).await {
            Err(towline_runtime::Error::Refused { code: 409, message, .. })
                if message.starts_with("Apply failed with") =>
            {
                self.followed.conflict = Some(Box::new(Conflict {
                    resource_version: self
                        .live
                        .as_ref()
                        .map(Live::version)
                        .unwrap_or_default()
                        .into(),
                    message: message.clone(),
                    until: Instant::now() + FIELD_CONFLICT_RETRY,
                }));
                self.wake_after(FIELD_CONFLICT_RETRY);
                Err(Fault::FieldConflict(message))
            }
            outcome => Ok(outcome?),
        }
    }

    /// Whether the fields that the agent wrote by plain updates are this work's own, from before it
    /// moved to server-side apply. All works update under one manager, so they may be another's.
    fn inherits_fields(&self, live: &Live, applier: &str) -> bool {
        let has_written = |name, applies| {
            live.source.managers().iter().any(|it| it.name == name && it.applies == applies)
        };
        let has_moved =
            self.followed.was_updated || (self.was_ever_applied && !has_written(applier, true));
        let (id, ours) = (&self.target.id, self.owner.record.name());
        let lists_it = |record: &Record| {
            record.name() != ours && record::resources(record).iter().any(|it| it.id() == *id)
        };
        has_moved
            && has_written(FIELD_MANAGER, false)
            && !self.agent.claims.is_updated(id)
            && !self.agent.records.all().iter().any(lists_it)
    }

    fn owner_patch(&self) -> Option<Value> {
        self.owner.patch(self.object()?)
    }

    async fn set_owner(&mut self) -> Result<(), Fault> {
        if let Some(patch) = self.owner_patch() {
            self.live = Some(self.followed.tracked.merge_patch(&patch).await?.into());
        }
        Ok(())
    }
}
