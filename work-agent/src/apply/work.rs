//! One pass over a work that is wanted. It claims the work's objects, makes sure of its record (the
//! AppliedManifestWork), applies each manifest, removes what was dropped, and reports.

use std::{collections::BTreeMap, mem, sync::Arc};

use futures::{StreamExt, stream};
use towline_runtime::{Burst, Next, PutOff, telling_if_slow};
use towline_schema::{
    applied::{AppliedManifestWorkStatus, AppliedResource},
    meta::Meta,
    pull::PullWork,
    work::{ManifestWork, ManifestWorkStatus},
};

use super::{
    enforce::Enforcer,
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
    newcomer::{LONGEST_WAIT, has_no_news, is_newcomer},
    remove::{objects::Remover, plan::Cause},
    spoke::{
        objects::Objects,
        originals::HubProbe,
        owners::owns_nothing,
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
    /// The works whose records wait for the end of that burst.
    pub(crate) unrecorded: PutOff<Key>,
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
        let has_record = self.records.get(key).is_some();
        let is_first =
            !mem::replace(&mut state.has_had_pass, true) && is_newcomer(work) && !has_record;
        if is_first {
            self.newcomers.count();
        }
        let pass = WorkPass { applier: self, name, key, work, reported, is_first };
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
        if let Some(record) = self.records.get(key).filter(|record| record.is_deleting()) {
            let cause = Cause::RecordDeleted(work, manifests);
            let remainder = self.remover.finalize(key, &record, cause, &mut state.leaving).await;
            return remainder.failure.map_or(Ok(Next::Idle), Err);
        }

        // Reading ahead takes the reads of a new work off its path. A newcomer's copy needs none.
        let copy = PullWork::new(work).filter(|_| is_first).and_then(PullWork::copy);
        let objects = state.objects.iter().filter(|(id, _)| copy.as_deref() != Some(id));
        let reads = stream::iter(objects)
            .for_each_concurrent(READS_AT_ONCE, async |(_, it)| drop(it.tracked.read().await));
        // The record of a disarmed Application owns nothing, so the objects need not wait for it.
        let is_disarmed = PullWork::new(work).is_some() && owns_nothing(&work.spec);
        let needs_record =
            has_record || !is_disarmed || !self.records.predecessors(work).is_empty();
        let start = async { tokio::join!(pass.take_charge(manifests, needs_record), reads).0 };
        match telling_if_slow(start, pass.tell(Wait::Start)).await {
            Ok((None, is_on_hub)) => pass.apply(manifests, None, is_on_hub, state).await,
            Ok((Some(record), is_on_hub)) => {
                let record =
                    succession::inherit(&self.records, &self.objects, key, work, record).await?;
                pass.apply(manifests, Some(record), is_on_hub, state).await
            }
            Err(error) => {
                if !error.is_conflict() && !is_applied(&reported.conditions, work.generation()) {
                    self.reporter.report(name, work, blocked(work, reported, &error));
                }
                Err(error.into())
            }
        }
    }
}

struct WorkPass<'a> {
    applier: &'a Applier,
    name: &'a Arc<str>,
    key: &'a Key,
    work: &'a ManifestWork,
    /// The work's status when the pass began.
    reported: &'a ManifestWorkStatus,
    /// Whether this is the first pass over a [newcomer](crate::newcomer).
    is_first: bool,
}

impl WorkPass<'_> {
    /// Makes sure that whatever is applied can be found and removed later. Also returns whether
    /// the work delivers an Application to the hub's own cluster.
    async fn take_charge(
        &self,
        manifests: &[Manifest],
        needs_record: bool,
    ) -> Result<(Option<Record>, bool), towline_runtime::Error> {
        let (Applier { works, records, hub_probe, .. }, work) = (self.applier, self.work);
        // A work that is only remembered has its finalizer, though the stored copy may not show it.
        if works.cache.is_synced() || works.on_hub(self.name).is_some() {
            works.add_finalizer(work).await?;
        }
        let is_on_hub = PullWork::new(work).is_some() && hub_probe.is_hub(work).await?;
        let record = if needs_record {
            Some(records.ensure(self.key, work, manifests).await?)
        } else {
            None
        };
        Ok((record, is_on_hub))
    }

    async fn apply(
        &self,
        manifests: &[Manifest],
        made: Option<Record>,
        is_on_hub: bool,
        state: &mut WorkState,
    ) -> Result<Next, Error> {
        let Self { applier, name, key, work, reported, is_first } = *self;
        let record = &made.clone().unwrap_or_else(|| applier.records.blank(key));
        let work_is_complete = is_complete(&reported.conditions);
        let mut listed: BTreeMap<_, _> = records::resources(record)
            .iter()
            .map(|resource| (resource.id(), resource.clone()))
            .collect();
        let (mut statuses, mut failure) = (Vec::new(), None);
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
                telling_if_slow(pass.create_copy_if_absent(state), if_stuck()).await;
            }
            let outcome = pass.run(state, if_stuck()).await;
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
        let next = self.conclude(manifests, made, applied_resources, status).await?;
        failure.or(remainder.failure).map_or(Ok(next), Err)
    }

    /// Lists the objects in the record, which may have yet to be made, and reports.
    async fn conclude(
        &self,
        manifests: &[Manifest],
        made: Option<Record>,
        applied_resources: Vec<AppliedResource>,
        status: ManifestWorkStatus,
    ) -> Result<Next, Error> {
        let (Applier { records, reporter, newcomers, unrecorded, .. }, work) =
            (self.applier, self.work);
        let report = |status| reporter.report(self.name, work, status);
        let record = match made {
            Some(record) => record,
            None if newcomers.is_on() && has_no_news(work, &status) => {
                report(status);
                return Ok(unrecorded.add(self.key.clone(), LONGEST_WAIT));
            }
            None => self.make_record_late(manifests, &status).await?,
        };
        let listed = AppliedManifestWorkStatus { applied_resources, eviction_start_time: None };
        let recorded = records.edit_status(&record, |status| *status = listed).await;
        report(status);
        Ok(recorded.map(|_| Next::Idle)?)
    }

    /// Makes the record after the objects. A refusal is reported along with their `status`.
    async fn make_record_late(
        &self,
        manifests: &[Manifest],
        status: &ManifestWorkStatus,
    ) -> Result<Record, towline_runtime::Error> {
        let Self { applier, name, key, work, reported, .. } = *self;
        let making = applier.records.ensure(key, work, manifests);
        let made = telling_if_slow(making, self.tell(Wait::Start)).await;
        if let Err(error) = &made
            && !error.is_conflict()
        {
            // The work's own conditions stand, or each pass would change them twice.
            let status =
                ManifestWorkStatus { conditions: reported.conditions.clone(), ..status.clone() };
            applier.reporter.report(name, work, blocked(work, &status, error));
        }
        made
    }

    /// Tells the hub what the pass is waiting for.
    #[expect(clippy::unused_async, reason = "it must not run until the wait has lasted")]
    async fn tell(&self, wait: Wait<'_>) {
        let status = waiting(self.work, &self.applier.reporter.latest(self.work), wait);
        self.applier.reporter.submit(self.name, self.work, status);
    }
}
