//! Finding the AppliedManifestWorks ("records") that were made while the hub had another address.
//!
//! A record is named after the hash of the hub's address, and by default so is the agent's ID. After
//! a change of address, the old records would look like another agent's, and go on owning their
//! objects for ever. An old record of the very same work proves that they are ours.

use std::{collections::HashMap, sync::Arc};

use parking_lot::Mutex;
use towline_schema::{
    applied::{
        AppliedManifestWork,
        annotation::{WORK_REVISION, WORK_UID},
    },
    meta::Meta,
    pull::PullWork,
    work::ManifestWork,
};

use super::originals::is_of_application;

type Record = Arc<AppliedManifestWork>;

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

    pub(crate) fn remove(&self, record: &Record) {
        if let Some(named) = self.0.lock().get_mut(&record.spec.manifest_work_name) {
            named.retain(|other| other.uid_str() != record.uid_str());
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
        || (PullWork::new(work).is_some() && is_of_application(record))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};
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
