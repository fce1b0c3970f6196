//! One pass over a set's rollout: observe, plan, then write the record, the Applications and the status.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use serde_json::{Value, json};
use tokio::time::Instant;
use towline_rollout::{Inputs, Member, Observed, Plan, plan, stand_still};
use towline_runtime::{Error, Next, off_thread};
use towline_schema::{
    argo::ApplicationSet,
    meta::Meta,
    patch::guarded,
    pull::{
        self, Model,
        wire::{annotation::CLUSTER, label::PULL},
    },
    rollout::{
        ApplicationProgress, Change, Mark, Phase, Record, Request, Wait,
        annotation::{RECORD, REQUEST},
        condition,
    },
};

use super::{
    Policy, Proposal, Rollouts, deletion,
    memory::Memory,
    observe::{Changes, Heard, members},
    status,
    writes::writes,
};
use crate::{body::Body, execute::Executor, plan::Live, spec::Spec};

/// The queue's timers do not follow the real time while a machine is suspended.
const LONGEST_SLEEP: Duration = Duration::from_hours(1);
/// A newer change replaces one that is held, which a server's single error must not bring about.
const REFUSALS_TO_HOLD: u32 = 5;

pub(super) struct Pass<'a> {
    pub(super) rollouts: &'a Rollouts,
    /// As it was last read or written. Every write to it is guarded by that.
    pub(super) set: Arc<ApplicationSet>,
    pub(super) memory: &'a mut Memory,
}

impl Pass<'_> {
    pub(super) async fn run(mut self, policy: Policy) -> Result<Next, Error> {
        let Some(spec) = self.spec() else { return self.hold(None).await };
        if let Some(patch) = deletion::guard(&self.set, &policy.strategy) {
            self.patch(&patch).await?;
        }
        let exchange = self.rollouts.exchange(&self.set);
        let proposal = exchange.as_ref().and_then(|exchange| exchange.proposal.clone());
        let inputs = match &proposal {
            Some(proposal) if !proposal.is_empty() => Inputs::Read,
            None if exchange.is_some() => Inputs::Unreadable,
            _ => Inputs::Unread,
        };
        let mut record = self.set.rollouts().unwrap_or_default();
        let changes = self.load(&mut record, proposal.as_deref()).await?;
        if inputs == Inputs::Read {
            record.generation = self.set.generation();
        }
        let head = proposal.as_deref().filter(|_| inputs == Inputs::Read);
        let newer = head.and_then(|proposal| self.newer(proposal, &changes));

        let (live, mut members) = self.observe(&policy, &changes, proposal.clone()).await;
        let (listed, now) = (status::listed(&self.set), Timestamp::now());
        let answered = exchange.and_then(|exchange| exchange.answered);
        self.memory.recall(&mut members, &record, &listed, answered, now);
        let marks = live.values().filter_map(|app| Mark::of(&**app));
        let mut plan = plan(Observed {
            record,
            policy: &policy.terms,
            members: &members,
            highest_mark: marks.map(|mark| mark.change).max().unwrap_or_default(),
            newer,
            request: self.request(),
            inputs,
            standstill: self.standstill(&changes, proposal.as_deref(), &live),
            now,
        });
        self.commit(&mut plan, proposal.as_deref()).await?;
        let Plan { record, orders: Some(orders), wake, .. } = plan else {
            return Ok(Next::After(Duration::ZERO));
        };
        self.memory.readiness.note(&members, &orders);

        let set = Arc::clone(&self.set);
        let oddity = status::oddity(&policy.strategy, &changes);
        let (writes, progress) = off_thread(move || {
            let progress = status::progress(&listed, &changes, &members, &orders, now);
            let writes = writes(&set, &spec, &changes, &members, &orders, &live);
            (writes, Some(progress).filter(|progress| *progress != listed))
        })
        .await;
        let (written, fault) = match writes {
            Ok(writes) => (self.write(&writes).await, oddity),
            Err(problem) => (Ok(()), Some(problem.message)),
        };
        let record = Some(&record).filter(|record| record.current.change.number > 0);
        let pause = self.show(record, fault.as_deref(), progress).await?;
        written?;
        self.tidy(record).await?;
        let wake =
            wake.map(|wake| Timestamp::now().duration_until(wake).try_into().unwrap_or_default());
        let soonest = wake.into_iter().chain(pause).min();
        Ok(soonest.map_or(Next::Idle, |delay| Next::After(delay.min(LONGEST_SLEEP))))
    }

    /// For a set that cannot be understood. `fault` is set if that is its steps or annotations.
    pub(super) async fn hold(mut self, fault: Option<&str>) -> Result<Next, Error> {
        let mut record = self.set.rollouts();
        if let Some(record) = &mut record {
            stand_still(record, Wait::Error, false, Timestamp::now());
            self.save(record, false).await?;
        }
        self.show(record.as_ref(), fault, None).await?;
        Ok(Next::Idle)
    }

    /// Removes all trace of rollouts from a set that has no steps any more. The record goes last.
    pub(super) async fn clear(mut self) -> Result<Next, Error> {
        let mut conditions = self.set.status.conditions.clone();
        conditions.retain(|it| !condition::TYPES.contains(&it.type_.as_str()));
        let has_record = self.set.annotation(RECORD).is_some();
        if (!has_record && conditions == self.set.status.conditions) || self.spec().is_none() {
            return Ok(Next::Idle);
        }
        self.patch_status(json!({"conditions": conditions, "applicationStatus": null})).await?;
        self.rollouts.store.tidy(&self.set, &Record::default()).await?;
        let patch = json!({"metadata": {"annotations": {RECORD: null, REQUEST: null}}});
        self.patch(&guarded(&self.set.metadata, patch)).await?;
        Ok(Next::Idle)
    }

    /// `None` if it is refused, which the pass that generates reports.
    fn spec(&mut self) -> Option<Arc<Spec>> {
        let generation = self.set.generation();
        let known = self.memory.spec.take().filter(|known| known.0 == generation);
        let read =
            || Some((generation, Arc::new(Spec::of(&self.set, self.rollouts.options.site).ok()?)));
        self.memory.spec = known.or_else(read);
        self.memory.spec.as_ref().map(|known| Arc::clone(&known.1))
    }

    /// Fetches the record's snapshots, and has it name those that the proposal has amended.
    async fn load(
        &self,
        record: &mut Record,
        proposal: Option<&Proposal>,
    ) -> Result<Changes, Error> {
        let (store, key) = (&self.rollouts.store, self.set.key());
        let fetch = async |change: &mut Change| {
            if let Some(amended) = proposal.and_then(|it| it.amended.get(&change.snapshot)) {
                store.put(&self.set, amended).await?;
                change.snapshot.clone_from(&amended.name);
            }
            store.get(&key, &change.snapshot).await
        };
        let mut changes = Changes::default();
        if record.current.change.number == 0 {
            return Ok(changes);
        }
        changes.current = fetch(&mut record.current.change).await?;
        if let Some(good) =
            record.good.as_mut().filter(|_| record.current.phase != Phase::Completed)
        {
            changes.good = fetch(good).await?;
            record.good.take_if(|_| changes.good.is_none());
        }
        // With a snapshot lost, its steps would be empty, and pass.
        match record.current.phase {
            Phase::Progressing if changes.current.is_none() && proposal.is_some() => {
                record.end(Phase::Replaced, Timestamp::now());
            }
            Phase::RollingBack if changes.good.is_none() => {
                record.end(Phase::Halted, Timestamp::now());
            }
            _ => {}
        }
        Ok(changes)
    }

    fn newer(&mut self, Proposal { head, .. }: &Proposal, changes: &Changes) -> Option<Change> {
        let current = changes.current.as_deref();
        let names = [head.name.clone(), current.map(|it| it.name.clone()).unwrap_or_default()];
        let known = self.memory.newer.take().filter(|known| known.0 == names);
        let known = known.unwrap_or_else(|| {
            let is_same = current.is_some_and(|current| current.grows_into(head));
            (names, (!is_same).then(|| head.change(current)))
        });
        self.memory.newer.insert(known).1.clone()
    }

    async fn observe(
        &self,
        policy: &Policy,
        changes: &Changes,
        proposal: Option<Arc<Proposal>>,
    ) -> (Live, Vec<Member>) {
        let (key, fleet) = (self.set.key(), self.rollouts.fleet.as_ref());
        let live = self.rollouts.live(&key, changes.bodies().into_keys());
        let heard = fleet.map(|fleet| Heard::from(fleet, &key, changes)).unwrap_or_default();
        let (set, strategy, changes) =
            (Arc::clone(&self.set), policy.strategy.clone(), changes.clone());
        off_thread(move || {
            let members = members(&set, &strategy, &changes, proposal.as_deref(), &live, heard);
            (live, members)
        })
        .await
    }

    fn request(&self) -> Option<Request> {
        let request = Request::of(&*self.set)?;
        let set = self.set.key();
        request.inspect_err(|cause| tracing::warn!(%set, "ignoring {REQUEST}: {cause}")).ok()
    }

    fn standstill(
        &self,
        changes: &Changes,
        proposal: Option<&Proposal>,
        live: &Live,
    ) -> Option<Wait> {
        let is_off = |model| self.rollouts.fleet.as_ref().is_some_and(|it| !it.is_on(model));
        let is_labelled =
            |body: &Body| body.labels.contains_key(PULL) && body.annotations.contains_key(CLUSTER);
        // The change that drops the label is how a set leaves a basic model that stays off.
        let is_basic = || {
            changes.bodies().into_values().any(is_labelled)
                && proposal.is_none_or(|it| {
                    it.is_empty() || it.head.content.applications.values().any(is_labelled)
                })
        };
        let is_routed = || live.values().any(|app| pull::model(app) == Some(Model::Agent));
        let is_stopped =
            (is_off(Model::Basic) && is_basic()) || (is_off(Model::Agent) && is_routed());
        self.set.is_paused().then_some(Wait::Resume).or(is_stopped.then_some(Wait::Switch))
    }

    /// Makes the plan's record the set's. If the set has changed since it was read, that fails.
    async fn commit(&mut self, plan: &mut Plan, proposal: Option<&Proposal>) -> Result<(), Error> {
        let (key, now) = (self.set.key(), Instant::now());
        if let Some(refusal) = &plan.refusal {
            tracing::warn!(set = %key, "ignoring {REQUEST}: {refusal}");
        }
        let head = proposal.map(|proposal| &proposal.head);
        if let Some(head) = head.filter(|head| head.name == plan.record.current.change.snapshot) {
            self.rollouts.store.put(&self.set, head).await?;
        }
        self.save(&plan.record, true).await?;
        if self.memory.note_suspects(std::mem::take(&mut plan.suspects), now) {
            self.rollouts.ask(&key, now);
        }
        Ok(())
    }

    async fn save(&mut self, record: &Record, consumes_request: bool) -> Result<(), Error> {
        let before = self.set.rollouts();
        let Some(patch) = record.patch_for(&*self.set, consumes_request) else { return Ok(()) };
        self.patch(&guarded(&self.set.metadata, patch)).await?;
        if before.is_none_or(|before| before.headline() != record.headline()) {
            tracing::info!(set = %self.set.key(), state = ?record.headline(), "a rollout has moved");
        }
        Ok(())
    }

    async fn write(&mut self, plan: &crate::plan::Plan) -> Result<(), Error> {
        let Rollouts { sets, applications, .. } = self.rollouts;
        let key = self.set.key();
        // They may have been orphaned a moment ago, so that they outlive the set.
        if plan.adopts(&self.set) {
            let live = sets.api().get(&key).await?;
            if !live.is_some_and(|live| live.uid_str() == self.set.uid_str() && !live.is_deleting())
            {
                return Ok(());
            }
        }
        let executor = Executor { applications, namespace: &key.namespace };
        let failed = executor.write_all(&plan.writes).await.err();
        let refused = failed.as_ref().filter(|failed| failed.error.is_lasting());
        self.memory.refusals = refused.map_or(0, |_| self.memory.refusals.saturating_add(1));
        let refused = refused.filter(|_| self.memory.refusals >= REFUSALS_TO_HOLD);
        self.memory.refused =
            refused.and_then(|it| Some((it.application.clone(), it.problem()?.message)));
        failed.map_or(Ok(()), |failed| Err(failed.error))
    }

    /// Writes the status. A list that alone has changed may have to wait, for the time returned.
    async fn show(
        &mut self,
        record: Option<&Record>,
        fault: Option<&str>,
        progress: Option<Vec<ApplicationProgress>>,
    ) -> Result<Option<Duration>, Error> {
        // The pass that generates may have written its own conditions while we wrote Applications.
        let is_same = |set: &Arc<ApplicationSet>| set.uid_str() == self.set.uid_str();
        let Some(set) = self.rollouts.sets.get(&self.set.key()).filter(is_same) else {
            return Ok(None);
        };
        self.set = set;
        let conditions = status::conditions(&self.set, record, fault, Timestamp::now());
        if conditions == self.set.status.conditions {
            let Some(progress) = &progress else { return Ok(None) };
            // Each write holds the whole list, so a long one is written less often.
            let pace = Duration::from_millis(200 + progress.len() as u64);
            let passed = self.memory.status_written.map_or(pace, |at| at.elapsed());
            if passed < pace {
                return Ok(Some(pace.saturating_sub(passed)));
            }
        }
        let mut status = json!({"conditions": conditions});
        if let Some(progress) = progress {
            status["applicationStatus"] = json!(progress);
        }
        self.patch_status(status).await?;
        self.memory.status_written = Some(Instant::now());
        Ok(None)
    }

    async fn tidy(&mut self, record: Option<&Record>) -> Result<(), Error> {
        let Some(record) = record else { return Ok(()) };
        let named = [Some(&record.current.change), record.good.as_ref()];
        let named = Some(named.map(|change| change.map(|change| change.snapshot.clone())));
        if self.memory.tidied != named {
            self.rollouts.store.tidy(&self.set, record).await?;
            self.memory.tidied = named;
        }
        Ok(())
    }

    async fn patch(&mut self, patch: &Value) -> Result<(), Error> {
        let sets = &self.rollouts.sets;
        self.set = sets.merge_patch(&self.set.key(), patch).await?;
        Ok(())
    }

    async fn patch_status(&mut self, status: Value) -> Result<(), Error> {
        let (sets, patch) =
            (&self.rollouts.sets, guarded(&self.set.metadata, json!({"status": status})));
        self.set = sets.merge_patch_status(&self.set.key(), &patch).await?;
        Ok(())
    }
}
