//! One pass over a work that is wanted. It claims the work's objects, makes sure of its record (the
//! AppliedManifestWork), applies each manifest, removes what was dropped, and reports.

use std::{collections::BTreeMap, sync::Arc};

use futures::{StreamExt, stream};
use towline_runtime::{Burst, Next, PutOff, telling_if_slow};
use towline_schema::{
    applied::AppliedManifestWorkStatus,
    meta::Meta,
    pull::PullWork,
    work::{ManifestWork, ManifestWorkStatus},
};

use super::{
    enforce::Enforcer,
    newcomer::Newcomer,
    object::{ObjectPass, Presence},
    state::WorkState,
};
use crate::{
    diagnose::Examiner,
    error::Error,
    hub::{
        report::Reporter,
        works::{Works, is_stopped},
    },
    key::Key,
    manifest::{Manifest, may_name},
    remove::{objects::Remover, plan::Cause},
    spoke::{
        objects::Objects,
        originals::HubProbe,
        owners::owns,
        records::{self, Record, Records},
        succession,
    },
    status::{
        conditions::{is_applied, is_complete},
        manifest::status_of,
        waiting::{Wait, waiting},
        work::{blocked, summarize},
    },
};

const READS_AT_ONCE: usize = 8;
/// A record's name is the hub's hash, a dash and the work's name, and has 253 characters at most.
const MAX_NAME_LENGTH: usize = 188;

pub(crate) struct Applier {
    pub(crate) works: Arc<Works>,
    pub(crate) records: Arc<Records>,
    pub(crate) objects: Arc<Objects>,
    pub(crate) enforcer: Enforcer,
    pub(crate) remover: Remover,
    pub(crate) reporter: Reporter,
    pub(crate) newcomers: Burst,
    /// The works whose status waits for the end of a burst of newcomers.
    pub(crate) put_off: PutOff<Key>,
    pub(crate) hub_probe: HubProbe,
    pub(crate) examiner: Option<Examiner>,
    pub(crate) max_json_raw: Option<usize>,
}

impl Applier {
    /// Follows and claims those of a work's objects whose kinds are known, without a request.
    pub(crate) fn first_state(&self, name: &Arc<str>, work: &ManifestWork) -> WorkState {
        let (reported, mut state) = (self.reporter.latest(work), WorkState::default());
        let manifests =
            Manifest::completed(&reported).unwrap_or_else(|| self.objects.known_manifests(work));
        state.follow(&self.objects, &self.enforcer.claims, name, work, &manifests, &reported);
        state
    }

    pub(crate) async fn pass(
        &self,
        name: &Arc<str>,
        work: &ManifestWork,
        state: &mut WorkState,
    ) -> Result<Next, Error> {
        let (key, reported) = (&Key::Work(Arc::clone(name)), &self.reporter.latest(work));
        let mut pass = WorkPass { applier: self, name, key, work, reported, is_first: false };
        let manifests = &match Manifest::completed(reported) {
            Some(manifests) => manifests,
            None => telling_if_slow(self.objects.manifests(work), pass.tell(Wait::Discovery)).await,
        };
        state.follow(&self.objects, &self.enforcer.claims, name, work, manifests, reported);
        self.works.mark_read(name, Some(work));

        if name.len() > MAX_NAME_LENGTH {
            let cause = format!(
                "its name is longer than {MAX_NAME_LENGTH} characters; create it under a shorter one"
            );
            self.reporter.report(name, work, blocked(work, reported, &cause));
            state.withdraw_claims(&self.enforcer.claims, name);
            state.leaving.clear();
            return Ok(Next::Idle);
        }
        match self.records.get(key) {
            Some(record) if record.is_deleting() => {
                let cause = Cause::RecordDeleted(work, manifests);
                let left = self.remover.finalize(key, &record, cause, &mut state.leaving).await;
                return left.failure.map_or(Ok(Next::Idle), Err);
            }
            None if state.newcomer.is_none() => {
                state.newcomer = Newcomer::of(work);
                pass.is_first = state.newcomer.is_some();
            }
            _ => {}
        }
        if pass.is_first {
            self.newcomers.count();
        }

        // Reading ahead takes the reads of a new work off its path.
        let unread = PullWork::new(work).filter(|_| pass.is_first).and_then(PullWork::copy);
        let objects = state.objects.iter().filter(|(id, _)| unread.as_deref() != Some(id));
        let reads =
            stream::iter(objects).for_each_concurrent(READS_AT_ONCE, async |(_, object)| {
                drop(object.tracked.read().await);
            });
        let start = async { tokio::join!(pass.take_charge(manifests), reads).0 };
        match telling_if_slow(start, pass.tell(Wait::Start)).await {
            Ok((record, is_on_hub)) => {
                state.newcomer.iter_mut().for_each(|newcomer| newcomer.is_claimed = true);
                let record =
                    succession::inherit(&self.records, &self.objects, key, work, record).await?;
                pass.apply(manifests, &record, is_on_hub, state).await
            }
            Err(error) => {
                if !error.is_conflict() && !is_applied(&reported.conditions, work.generation()) {
                    self.reporter.report(name, work, blocked(work, reported, &error));
                }
                Err(error.into())
            }
        }
    }

    /// For a work that is no longer wanted. If it went before it had its finalizer, its record is
    /// empty, and must not be taken for one whose eviction needs a person.
    pub(crate) async fn take_back_record(
        &self,
        key: &Key,
        state: &mut WorkState,
    ) -> Result<(), Error> {
        let is_spare = |record: &Record| state.is_unclaimed() && record.status.is_none();
        if let Some(record) = self.records.get(key).filter(is_spare) {
            self.records.delete(record).await?;
        }
        state.newcomer = None;
        Ok(())
    }
}

struct WorkPass<'a> {
    applier: &'a Applier,
    name: &'a Arc<str>,
    key: &'a Key,
    work: &'a ManifestWork,
    /// The work's status when the pass began.
    reported: &'a ManifestWorkStatus,
    /// Whether this is the first pass over a [`Newcomer`].
    is_first: bool,
}

impl WorkPass<'_> {
    /// Makes sure that whatever is applied can be found and removed later. Also returns whether
    /// the work delivers an Application to the hub's own cluster.
    async fn take_charge(
        &self,
        manifests: &[Manifest],
    ) -> Result<(Record, bool), towline_runtime::Error> {
        let (Applier { works, records, hub_probe, .. }, work) = (self.applier, self.work);
        let claim = async {
            if works.on_hub(self.name).is_some() {
                works.add_finalizer(work).await?;
            }
            Ok(PullWork::new(work).is_some() && hub_probe.is_hub(work).await?)
        };
        let record = records.ensure(self.key, work, manifests);
        if self.is_first {
            let (is_on_hub, record) = tokio::join!(claim, record);
            return is_on_hub.and_then(|is_on_hub| Ok((record?, is_on_hub)));
        }
        let is_on_hub = claim.await?;
        Ok((record.await?, is_on_hub))
    }

    async fn apply(
        &self,
        manifests: &[Manifest],
        record: &Record,
        is_on_hub: bool,
        state: &mut WorkState,
    ) -> Result<Next, Error> {
        let Self { applier, name, key, work, reported, is_first } = *self;
        let work_is_complete = is_complete(&reported.conditions);
        let mut listed: BTreeMap<_, _> = records::resources(record)
            .iter()
            .map(|resource| (resource.id(), resource.clone()))
            .collect();
        let (mut statuses, mut failure, mut has_news) = (Vec::new(), None, false);
        for manifest in manifests {
            let pass = ObjectPass {
                enforcer: &applier.enforcer,
                discovery: &applier.objects.discovery,
                examiner: applier.examiner.as_ref(),
                max_json_raw: applier.max_json_raw,
                name,
                work,
                record,
                manifest,
                previous: status_of(reported, &manifest.meta),
                work_is_complete,
                is_on_hub,
            };
            let if_stuck = || self.tell(Wait::Write(&manifest.meta));
            if is_first {
                telling_if_slow(pass.create_copy_unread(state), if_stuck()).await;
            }
            let outcome = pass.run(state, if_stuck()).await;
            has_news |= outcome.is_copy_with_status;
            match (outcome.presence, &manifest.location) {
                (Presence::Present { uid }, Ok(location)) => {
                    listed.insert(location.id.clone(), location.listed_as(&uid));
                }
                (Presence::Absent, Ok(location)) => drop(listed.remove(&location.id)),
                _ => {}
            }
            statuses.push(outcome.status);
            failure = failure.or(outcome.failure);
        }

        let (mut applied_resources, dropped): (Vec<_>, Vec<_>) =
            listed.into_values().partition(|resource| {
                let id = resource.id();
                work_is_complete || state.objects.contains_key(&id) || may_name(manifests, &id)
            });
        let removal =
            applier.remover.remove(key, record, Cause::Dropped(work), dropped, &mut state.leaving);
        let remainder = telling_if_slow(removal, self.tell(Wait::Removal)).await;
        applied_resources.extend(remainder.resources);

        // Nothing was written, so `Applied` would claim a generation that the cluster never got.
        let status = if is_stopped(work) && !is_applied(&reported.conditions, work.generation()) {
            reported.clone()
        } else {
            summarize(work, reported, statuses, &remainder.obstacles)
        };
        if work_is_complete && !is_complete(&status.conditions) {
            applier.enforcer.queue.add(key.clone());
        }
        let failure = failure.or(remainder.failure);
        let has_told = || !applier.reporter.latest(work).conditions.is_empty();
        let can_wait = applier.newcomers.is_on() && failure.is_none() && !has_news && !has_told();
        let newcomer = state.newcomer.filter(|_| can_wait);
        let patience = newcomer.and_then(|newcomer| newcomer.patience(work, &status));

        // Only the list tells what a later edit has dropped, so it never waits if the record owns any.
        let mut recorded = Ok(());
        if patience.is_none() || state.objects.keys().any(|id| owns(&work.spec, id)) {
            let listed = AppliedManifestWorkStatus { applied_resources, eviction_start_time: None };
            recorded = applier.records.edit_status(record, |old| *old = listed).await.map(drop);
        }
        let next = if let Some(patience) = patience {
            applier.put_off.add(key.clone(), patience)
        } else {
            applier.reporter.report(name, work, status);
            Next::Idle
        };
        recorded?;
        failure.map_or(Ok(next), Err)
    }

    /// Tells the hub what the pass is waiting for.
    #[expect(clippy::unused_async, reason = "it must not run until the wait has lasted")]
    async fn tell(&self, wait: Wait<'_>) {
        let status = waiting(self.work, &self.applier.reporter.latest(self.work), wait);
        self.applier.reporter.submit(self.name, self.work, status);
    }
}
