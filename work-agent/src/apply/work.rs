//! One pass over a work that is wanted.

use std::{collections::BTreeMap, sync::Arc};

use futures::{StreamExt, stream};
use towline_schema::{
    applied::{AppliedManifestWorkStatus, AppliedResource},
    meta::Meta,
    pull::PullWork,
    work::{ManifestWork, ManifestWorkStatus, ResourceIdentifier},
};

use crate::{
    apply::{object::Visit, state::WorkState},
    controller::{Agent, Key},
    error::Error,
    manifest::Manifest,
    remove::{objects::Release, teardown},
    spoke::{records as record, records::Record, succession},
    status,
};

const READS_AT_ONCE: usize = 8;
/// A record's name is the hub's hash, a dash and the work's name, and has 253 characters at most.
const MAX_NAME_LENGTH: usize = 188;

/// Follows and claims a work's objects, and returns its manifests.
pub(crate) async fn align(
    agent: &Agent,
    name: &Arc<str>,
    work: &ManifestWork,
    reported: &ManifestWorkStatus,
    memory: &mut WorkState,
) -> Vec<Manifest> {
    if !status::is_complete(&reported.conditions) {
        let manifests = Manifest::all(work, &agent.discovery).await;
        memory.align(agent, name, work, &manifests, reported);
        return manifests;
    }
    // A complete work only reports, and on the objects that it had then.
    let entries = reported.resource_status.manifests.iter();
    let manifests: Vec<_> = entries.map(|entry| Manifest::reported(&entry.resource_meta)).collect();
    memory.align(agent, name, work, &manifests, reported);
    memory.objects.iter().for_each(|(id, followed)| followed.claim(agent, name, id, false));
    manifests
}

pub(crate) async fn pass(
    agent: &Agent,
    name: &Arc<str>,
    work: &ManifestWork,
    memory: &mut WorkState,
) -> Result<(), Error> {
    let (key, reported) = (Key::Work(Arc::clone(name)), agent.reporter.latest(work));
    let manifests = align(agent, name, work, &reported, memory).await;
    agent.works.mark_read(name, Some(work));
    let pass = Pass { agent, name, key, work, reported, manifests };

    if name.len() > MAX_NAME_LENGTH {
        let cause = format!(
            "its name is longer than {MAX_NAME_LENGTH} characters; create it under a shorter one"
        );
        pass.report(status::blocked(work, &pass.reported, &cause));
        memory.abandon(agent, name);
        memory.leaving.clear();
        return Ok(());
    }
    // Someone deleted the record alone. The work stands, so its objects wait for a new one.
    if let Some(record) =
        agent.records.get(&agent.record_key(&pass.key)).filter(|it| it.is_deleting())
    {
        let frozen = record::read_only(&record);
        let keeps = |id: &_| frozen.contains(id) || work.spec.orphans(id) || pass.may_want(id);
        let finished = teardown::finish(agent, &pass.key, &record, &pass.manifests, &keeps, memory);
        return finished.await.failure.map_or(Ok(()), Err);
    }

    // Reading ahead takes the reads of a new work off its path.
    let reads = stream::iter(memory.objects.values()).for_each_concurrent(
        READS_AT_ONCE,
        async |followed| {
            let _ = followed.tracked.read().await;
        },
    );
    match tokio::join!(pass.take_charge(), reads) {
        (Ok((record, is_on_hub)), ()) => {
            let record = succession::inherit(agent, &pass.key, work, record).await?;
            pass.apply(&record, is_on_hub, memory).await
        }
        (Err(error), ()) => {
            if !error.is_conflict()
                && !status::is_applied(&pass.reported.conditions, work.generation())
            {
                pass.report(status::blocked(work, &pass.reported, &error));
            }
            Err(error.into())
        }
    }
}

struct Pass<'a> {
    agent: &'a Agent,
    name: &'a Arc<str>,
    key: Key,
    work: &'a ManifestWork,
    reported: ManifestWorkStatus,
    manifests: Vec<Manifest>,
}

impl Pass<'_> {
    /// Makes sure that whatever is applied can be found and released later. Also returns whether
    /// the work delivers an Application to the hub's own cluster.
    async fn take_charge(&self) -> Result<(Record, bool), towline_runtime::Error> {
        let Self { agent, work, .. } = self;
        if agent.works.on_hub(self.name).is_some() {
            agent.works.add_finalizer(work).await?;
        }
        let is_on_hub = PullWork::new(work).is_some() && agent.hub_probe.is_hub(work).await?;
        Ok((record::ensure(agent, &self.key, work, &self.manifests).await?, is_on_hub))
    }

    async fn apply(
        &self,
        record: &Record,
        is_on_hub: bool,
        memory: &mut WorkState,
    ) -> Result<(), Error> {
        let Self { agent, name, work, reported, .. } = self;
        let was_complete = status::is_complete(&reported.conditions);
        let mut objects: BTreeMap<_, _> =
            record::resources(record).iter().map(|it| (it.id(), it.clone())).collect();
        let (mut entries, mut failure) = (Vec::new(), None);
        for manifest in &self.manifests {
            let previous = status::entry_for(reported, &manifest.meta);
            let visit = Visit {
                agent,
                name,
                work,
                record,
                manifest,
                previous,
                work_is_complete: was_complete,
                is_on_hub,
            };
            let finding = visit.run(memory).await;
            finding.list_in(&mut objects, manifest);
            entries.push(finding.entry);
            failure = failure.or(finding.failure);
        }

        let is_dropped = |it: &AppliedResource| {
            let id = it.id();
            !was_complete && !memory.objects.contains_key(&id) && !self.may_want(&id)
        };
        let (dropped, mut applied_resources): (Vec<_>, Vec<_>) =
            objects.into_values().partition(is_dropped);
        let frozen = record::read_only(record);
        let keeps = |id: &_| frozen.contains(id) || !record::owns(&work.spec, id);
        let release = Release {
            agent,
            key: &self.key,
            record,
            keeps: &keeps,
            unconfirmed: Some(work),
            leaving: &mut memory.leaving,
        };
        let remainder = release.run(dropped).await;
        applied_resources.extend(remainder.resources);
        let listed = AppliedManifestWorkStatus { applied_resources, eviction_start_time: None };
        let recorded = record::set_status(agent, record, listed).await;

        let status = status::of_work(work, reported, entries, &remainder.obstacles);
        if was_complete && !status::is_complete(&status.conditions) {
            agent.queue.add(self.key.clone());
        }
        self.report(status);
        recorded?;
        failure.or(remainder.failure).map_or(Ok(()), Err)
    }

    /// A work without manifests is one that OCM's hub refuses, and so no request to delete.
    fn may_want(&self, id: &ResourceIdentifier) -> bool {
        self.manifests.is_empty() || self.manifests.iter().any(|manifest| manifest.may_be(id))
    }

    fn report(&self, status: ManifestWorkStatus) {
        if let Some(store) = &self.agent.store {
            store.save(self.name, self.work, &status);
        }
        // Compared as of now: the hub may have taken an earlier report during this pass.
        let work = self.agent.works.get(self.name).filter(|it| it.uid_str() == self.work.uid_str());
        let Some(work) = work else { return };
        if status::with_foreign_conditions(&status, &work) == self.agent.reporter.latest(&work) {
            self.agent.reporter.recheck(self.name);
        } else {
            self.agent.reporter.submit(self.name, &work, status);
        }
    }
}
