//! Deleting a work: first its objects, then its record, and only then the work's finalizer.

use std::{collections::BTreeSet, sync::Arc};

use towline_schema::{
    applied::{AppliedResource, FINALIZER},
    meta::Meta,
    work::{ManifestWork, ResourceIdentifier, wire::WORK_FINALIZER},
};

use crate::{
    apply::state::WorkState,
    controller::{Agent, Key},
    error::Error,
    hub::report,
    manifest::Manifest,
    remove::objects::{Release, Remainder},
    spoke::{records as record, records::Record, succession},
    status,
};

/// One pass over a work that is being deleted. Each step's own event asks for the next.
pub(crate) async fn pass(
    agent: &Agent,
    key: &Key,
    mut work: Arc<ManifestWork>,
    memory: &mut WorkState,
) -> Result<(), Error> {
    if !work.has_finalizer(WORK_FINALIZER) {
        return Ok(());
    }
    agent.works.connected_since().ok_or(Error::Unconfirmed)?;
    work = report::write(agent, &work, &status::deleting(&work, None)).await?;

    if !succession::predecessors(agent, &work).is_empty() {
        let manifests = Manifest::all(&work, &agent.discovery).await;
        let record = record::ensure(agent, key, &work, &manifests).await?;
        succession::inherit(agent, key, &work, record).await?;
    }

    let record_key = agent.record_key(key);
    let record = match agent.records.get(&record_key) {
        None => agent.records.api().get(&record_key).await?.map(Arc::new),
        cached => cached,
    };
    match record {
        None => {
            memory.leaving.clear();
            Ok(agent.works.remove_finalizer(&work).await?)
        }
        Some(record) if !record.is_deleting() => Ok(record::delete(agent, record).await?),
        Some(record) => {
            let manifests = Manifest::all(&work, &agent.discovery).await;
            let mut frozen = record::read_only(&record);
            // The spec is newer than the record, for the objects that it still names.
            frozen.retain(|id| manifests.iter().all(|manifest| manifest.id() != Some(id)));
            let keeps = |id: &_| !record::owns(&work.spec, id) || frozen.contains(id);
            let remainder = finish(agent, key, &record, &manifests, &keeps, memory).await;
            report::write(agent, &work, &status::deleting(&work, Some(&remainder.obstacles)))
                .await?;
            remainder.failure.map_or(Ok(()), Err)
        }
    }
}

/// Releases the objects of a record that is being deleted, and lets it go once they are gone.
pub(crate) async fn finish(
    agent: &Agent,
    key: &Key,
    record: &Record,
    manifests: &[Manifest],
    keeps: &dyn Fn(&ResourceIdentifier) -> bool,
    memory: &mut WorkState,
) -> Remainder {
    if !record.has_finalizer(FINALIZER) {
        return Remainder::default();
    }
    let mut resources = record::resources(record).to_vec();
    // An agent that stopped in the middle of a pass has objects that it never recorded.
    let recorded: BTreeSet<_> = resources.iter().map(AppliedResource::id).collect();
    let targets = manifests.iter().filter_map(|manifest| manifest.target.as_ref().ok());
    resources.extend(targets.filter(|it| !recorded.contains(&it.id)).map(|it| it.recorded_as("")));

    let release =
        Release { agent, key, record, keeps, unconfirmed: None, leaving: &mut memory.leaving };
    let mut remainder = release.run(resources).await;
    let noted = if remainder.resources.is_empty() {
        record::remove_finalizer(agent, record).await
    } else if remainder.resources.len() < recorded.len() {
        let mut status = record.status.clone().unwrap_or_default();
        status.applied_resources = std::mem::take(&mut remainder.resources);
        record::set_status(agent, record, status).await.map(drop)
    } else {
        Ok(())
    };
    remainder.failure = remainder.failure.or(noted.err().map(Error::from));
    remainder
}
