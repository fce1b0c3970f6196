//! An Application's work that has just arrived. It takes a shorter way than other works:
//!
//! - Its copy is created without being read first.
//! - In a burst, a status that would only say "applied" waits until all are delivered.
//! - So does its record, if the work is disarmed.

use std::time::Duration;

use towline_schema::{
    meta::Meta,
    pull::{PullWork, wire::feedback},
    work::{ManifestStatus, ManifestWork, ManifestWorkStatus},
};

use crate::status::conditions::is_applied;

/// No work goes without a status for longer, however long a burst lasts.
pub(crate) const LONGEST_WAIT: Duration = Duration::from_secs(15);

/// Whether a work is an Application's, and has been neither edited nor answered.
pub(crate) fn is_newcomer(work: &ManifestWork) -> bool {
    PullWork::new(work).is_some() && work.generation() == 1 && work.status.is_none()
}

/// Whether `status` only says that a newcomer is applied. Until the hub hears that, it claims
/// nothing of the work, and a status that is lost is made again.
pub(crate) fn has_no_news(work: &ManifestWork, status: &ManifestWorkStatus) -> bool {
    let tells_of_a_sync = |manifest: &ManifestStatus| {
        feedback::RULES.iter().any(|(name, _)| manifest.feedback(name).is_some())
    };
    is_newcomer(work)
        && is_applied(&status.conditions, work.generation())
        && !status.resource_status.manifests.iter().any(tells_of_a_sync)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};
    use towline_schema::pull::wire::{annotation, label};

    use super::*;

    fn work(change: &Value) -> ManifestWork {
        let metadata = json!({
            "generation": 1, "labels": {label::PULL: "true"}, "annotations": {annotation::HUB_NAME: "web"},
        });
        let mut work = json!({"metadata": metadata, "spec": {}});
        json_patch::merge(&mut work, change);
        serde_json::from_str(&work.to_string()).unwrap()
    }

    fn status(applied: &str, feedback: &str) -> ManifestWorkStatus {
        let conditions = json!([{
            "type": "Applied", "status": applied, "observedGeneration": 1, "reason": "", "message": "",
            "lastTransitionTime": "2026-01-01T00:00:00Z",
        }]);
        let values = json!([{"name": feedback, "fieldValue": {"type": "String", "string": "any"}}]);
        let copy = json!({
            "resourceMeta": {"ordinal": 2}, "conditions": [], "statusFeedback": {"values": values},
        });
        let status = json!({"conditions": conditions, "resourceStatus": {"manifests": [copy]}});
        serde_json::from_str(&status.to_string()).unwrap()
    }

    #[test]
    fn only_the_first_success_of_an_applications_work_is_no_news() {
        let cases = [
            (json!({}), "True", "other", true),
            (json!({}), "False", "other", false),
            (json!({}), "Unknown", "other", false),
            (json!({}), "True", feedback::HEALTH, false),
            (json!({}), "True", feedback::SYNC, false),
            (json!({"metadata": {"generation": 2}}), "True", "other", false),
            (json!({"metadata": {"labels": null}}), "True", "other", false),
            (json!({"status": {}}), "True", "other", false),
        ];
        for (change, applied, feedback, expected) in cases {
            let found = has_no_news(&work(&change), &status(applied, feedback));
            assert_eq!(found, expected, "{change} {applied} {feedback}");
        }
    }
}
