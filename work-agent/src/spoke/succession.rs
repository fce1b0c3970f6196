//! Taking over a work's predecessors: the AppliedManifestWorks ("records") that were made for it
//! while the hub had another address.

use serde_json::{Value, json};
use towline_runtime::{Error, Preconditions};
use towline_schema::{applied::AppliedResource, meta::Meta, work::ManifestWork};

use super::{
    objects::Objects,
    owners::{self, Owner, records_owning},
    records::{Record, Records, read_only, resources},
};
use crate::{key::Key, manifest::Location, metadata};

/// Moves the objects of a work's predecessors to its `record`, and deletes the predecessors.
pub(crate) async fn inherit(
    records: &Records,
    objects: &Objects,
    key: &Key,
    work: &ManifestWork,
    mut record: Record,
) -> Result<Record, Error> {
    for old in records.predecessors(work) {
        if !records.is_ours(&old) {
            adopt_siblings(records, &old).await?;
        }
        let is_new = |resource: &&AppliedResource| {
            resources(&record).iter().all(|listed| listed.id() != resource.id())
        };
        let new = resources(&old).iter().filter(is_new).cloned();
        record =
            records.edit_status(&record, |status| status.applied_resources.extend(new)).await?;

        let frozen = read_only(&old);
        for resource in resources(&old) {
            let owns = !frozen.contains(&resource.id()) && owners::owns(&work.spec, &resource.id());
            let mut tracked = objects.track(&Location::from(resource), key);
            let was_owned = |live: &Value| records_owning(live).any(|owner| owner == old.uid_str());
            if let Some(mut live) =
                objects.fetch(key, resource, &mut tracked).await?.filter(was_owned)
            {
                Owner { record: &old, owns: false }.mark(&mut live);
                Owner { record: &record, owns }.mark(&mut live);
                let owners = &live["metadata"]["ownerReferences"];
                tracked.merge_patch(&metadata::patch(&live, "ownerReferences", owners)).await?;
            }
        }
        // It owns nothing any more, so there is nothing for its finalizer to protect.
        records.remove_finalizer(&old).await?;
        let same = Preconditions { uid: old.uid_str(), resource_version: None };
        records.cache.api().delete(&old.key(), same).await?;
        records.candidates.remove(&old);
        tracing::info!(work = %key, "took over {}, its record under another address of the hub", old.name());
    }
    Ok(record)
}

/// Marks the old agent ID's other records as ours, so that those without a work are evicted.
async fn adopt_siblings(records: &Records, old: &Record) -> Result<(), Error> {
    for sibling in records.cache.all() {
        if sibling.spec.agent_id == old.spec.agent_id && sibling.uid_str() != old.uid_str() {
            let (uid, agent_id) = (sibling.uid_str(), &records.agent_id);
            let patch = json!({"metadata": {"uid": uid}, "spec": {"agentID": agent_id}});
            records.patch(&sibling, &patch).await?;
        }
    }
    Ok(())
}
