//! Taking over the records that were made while the hub had another address.
//!
//! A record is named after the hash of the hub's address, and by default so is the agent's ID. After
//! a change of address, the old records would look like another agent's, and go on owning their
//! objects for ever. An old record of the very same work proves that they are ours.

use std::collections::HashMap;

use parking_lot::Mutex;
use serde_json::json;
use towline_runtime::Preconditions;
use towline_schema::{
    applied::{
        AppliedManifestWork, AppliedResource,
        annotation::{WORK_REVISION, WORK_UID},
    },
    meta::Meta,
    pull::PullWork,
    work::ManifestWork,
};

use crate::{
    controller::{Agent, Key},
    error::Error,
    manifest::Location,
    remove::objects as release,
    spoke::{
        owners::{Owner, records_owning},
        records as record,
        records::Record,
    },
    strategy::guarded,
};

/// By the name of their work, the records of other hub addresses that were there at the start.
///
/// A record that appears later belongs to an agent that is running, and taking it would start a
/// fight. A change of address always restarts the agent.
#[derive(Default)]
pub(crate) struct Candidates(Mutex<HashMap<String, Vec<Record>>>);

impl Candidates {
    pub(crate) fn gather(&self, records: Vec<Record>, hub_hash: &str, agent_id: &str) {
        let mut candidates = self.0.lock();
        for record in records {
            let spec = &record.spec;
            if spec.hub_hash != hub_hash && [agent_id, &spec.hub_hash].contains(&&*spec.agent_id) {
                candidates.entry(spec.manifest_work_name.clone()).or_default().push(record);
            }
        }
    }

    /// The candidates that were made for this very work, as they were at the start.
    pub(crate) fn of(&self, work: &ManifestWork) -> Vec<Record> {
        let candidates = self.0.lock();
        let named = candidates.get(work.name()).into_iter().flatten();
        named.filter(|record| is_record_of(record, work)).cloned().collect()
    }
}

fn is_record_of(record: &AppliedManifestWork, work: &ManifestWork) -> bool {
    let revision = || record.annotation(WORK_REVISION)?.split('/').next();
    // The name of an Application's work has a part of its UID in it, and survives a restore.
    record.annotation(WORK_UID).or_else(revision) == Some(work.uid_str())
        || (PullWork::new(work).is_some() && record::is_of_application(record))
}

/// The records that a work had under earlier addresses of the hub, as they are now.
pub(crate) fn predecessors(agent: &Agent, work: &ManifestWork) -> Vec<Record> {
    let now =
        |then: Record| agent.records.get(&then.key()).filter(|now| now.uid_str() == then.uid_str());
    agent.candidates.of(work).into_iter().filter_map(now).collect()
}

/// Moves the objects of a work's predecessors to its `record`, and deletes the predecessors.
pub(crate) async fn inherit(
    agent: &Agent,
    key: &Key,
    work: &ManifestWork,
    mut record: Record,
) -> Result<Record, Error> {
    for old in predecessors(agent, work) {
        if old.spec.agent_id != agent.id {
            claim_siblings(agent, &old).await?;
        }
        let mut status = record.status.clone().unwrap_or_default();
        let is_new = |resource: &&AppliedResource| {
            record::resources(&record).iter().all(|listed| listed.id() != resource.id())
        };
        status.applied_resources.extend(record::resources(&old).iter().filter(is_new).cloned());
        record = record::set_status(agent, &record, status).await?;

        let frozen = record::read_only(&old);
        for resource in record::resources(&old) {
            let id = resource.id();
            let heir = Owner {
                record: &record,
                owns: !frozen.contains(&id) && record::owns(&work.spec, &id),
            };
            hand_over(agent, key, resource, &old, heir).await?;
        }
        // It owns nothing any more, so there is nothing for its finalizer to protect.
        record::remove_finalizer(agent, &old).await?;
        let same = Preconditions { uid: old.uid_str(), resource_version: None };
        agent.records.api().delete(&old.key(), same).await?;
        agent
            .candidates
            .0
            .lock()
            .entry(work.name().into())
            .or_default()
            .retain(|other| other.uid_str() != old.uid_str());
        tracing::info!(work = %key, "took over {}, its record under another address of the hub", old.name());
    }
    Ok(record)
}

/// Marks the old agent ID's other records as ours, so that those without a work are evicted.
async fn claim_siblings(agent: &Agent, old: &AppliedManifestWork) -> Result<(), Error> {
    for sibling in agent.records.all() {
        if sibling.spec.agent_id == old.spec.agent_id && sibling.uid_str() != old.uid_str() {
            let patch =
                json!({"metadata": {"uid": sibling.metadata.uid}, "spec": {"agentID": agent.id}});
            agent.records.record(agent.records.api().merge_patch(&sibling.key(), &patch).await?);
        }
    }
    Ok(())
}

async fn hand_over(
    agent: &Agent,
    key: &Key,
    resource: &AppliedResource,
    old: &AppliedManifestWork,
    heir: Owner<'_>,
) -> Result<(), Error> {
    let target = Location::new(resource.id(), &resource.version);
    let mut tracked = agent.track(&target, key.clone());
    let live = release::fetch(agent, key, target, &mut tracked).await?;
    if let Some(mut live) =
        live.filter(|live| records_owning(live).any(|owner| owner == old.uid_str()))
    {
        Owner { record: old, owns: false }.mark(&mut live);
        heir.mark(&mut live);
        let owners = live["metadata"]["ownerReferences"].clone();
        tracked.merge_patch(&guarded(&live, "ownerReferences", owners)).await?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use serde_json::Value;
    use towline_schema::pull::wire::{annotation, label};

    use super::*;

    #[test]
    fn only_a_record_of_the_very_same_work_is_a_predecessor() {
        let pull =
            json!({"labels": {label::PULL: "true"}, "annotations": {annotation::HUB_NAME: "web"}});
        let noted = |key: &str, value: &str| json!({"annotations": {key: value}});
        // The record's hub, agent and metadata, and the work's metadata.
        let cases = [
            ("old", "old", noted(WORK_UID, "1"), json!({}), true),
            ("old", "ours", noted(WORK_REVISION, "1/7"), json!({}), true),
            ("old", "old", pull.clone(), pull.clone(), true),
            ("old", "old", noted(WORK_UID, "2"), json!({}), false),
            ("old", "old", json!({}), json!({}), false),
            ("old", "theirs", noted(WORK_UID, "1"), json!({}), false),
            ("new", "ours", noted(WORK_UID, "1"), json!({}), false),
        ];
        for (hub, agent, metadata, mut of_work, expected) in cases {
            let spec = json!({"hubHash": hub, "agentID": agent, "manifestWorkName": "web"});
            let record: Value = json!({"metadata": metadata, "spec": spec});
            (of_work["name"], of_work["uid"]) = (json!("web"), json!("1"));
            let work = serde_json::from_str(&json!({"metadata": of_work, "spec": {}}).to_string());
            let candidates = Candidates::default();
            candidates.gather(vec![serde_json::from_value(record.clone()).unwrap()], "new", "ours");
            assert_eq!(!candidates.of(&work.unwrap()).is_empty(), expected, "{record}");
        }
    }
}
