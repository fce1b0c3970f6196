//! An Application's work that has just arrived. It takes a shorter way than other works:
//!
//! - Its record is created while the hub takes its finalizer.
//! - Its copy is created without being read first.
//! - In a burst, the writes that would only say "applied" wait until all are delivered.

use std::time::Duration;

use tokio::time::Instant;
use towline_schema::{
    meta::Meta,
    pull::PullWork,
    work::{ManifestWork, ManifestWorkStatus},
};

use crate::{hub::works::is_stopped, status::conditions::is_applied};

/// No work goes without a status for longer, however long a burst lasts.
const LONGEST_WAIT: Duration = Duration::from_secs(15);

#[derive(Clone, Copy)]
pub(super) struct Newcomer {
    arrived: Instant,
    /// Whether the work is known to have its finalizer. Until then nothing is applied, and nothing
    /// makes the work's deletion wait for that of its record.
    pub(super) is_claimed: bool,
}

impl Newcomer {
    /// For a work that has no record.
    pub(super) fn of(work: &ManifestWork) -> Option<Self> {
        is_new(work).then(|| Self { arrived: Instant::now(), is_claimed: false })
    }

    /// How long a pass's `status` can wait at most, if at all. The hub claims nothing of a work
    /// that has none, and a later pass finds the same again.
    pub(super) fn patience(
        self,
        work: &ManifestWork,
        status: &ManifestWorkStatus,
    ) -> Option<Duration> {
        let can_wait = is_new(work) && is_applied(&status.conditions, work.generation());
        LONGEST_WAIT.checked_sub(self.arrived.elapsed()).filter(|rest| can_wait && !rest.is_zero())
    }
}

/// Whether it is an Application's, and has been neither edited, answered nor stopped.
fn is_new(work: &ManifestWork) -> bool {
    PullWork::new(work).is_some()
        && work.generation() == 1
        && work.status.is_none()
        && !is_stopped(work)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};
    use towline_schema::pull::wire::{annotation, label};

    use super::*;

    fn work(change: &Value) -> ManifestWork {
        let annotations = json!({annotation::HUB_NAMESPACE: "shop", annotation::HUB_NAME: "web"});
        let metadata =
            json!({"generation": 1, "labels": {label::PULL: "true"}, "annotations": annotations});
        let mut work = json!({"metadata": metadata, "spec": {}});
        json_patch::merge(&mut work, change);
        serde_json::from_str(&work.to_string()).unwrap()
    }

    fn applied(status: &str) -> ManifestWorkStatus {
        let condition = json!({
            "type": "Applied", "status": status, "observedGeneration": 1, "reason": "", "message": "",
            "lastTransitionTime": "2026-01-01T00:00:00Z",
        });
        serde_json::from_value(json!({"conditions": [condition]})).unwrap()
    }

    #[tokio::test(start_paused = true)]
    async fn only_the_first_success_of_an_applications_work_can_wait() {
        let new = work(&json!({}));
        let newcomer = Newcomer::of(&new).unwrap();
        tokio::time::advance(Duration::from_secs(5)).await;
        assert_eq!(newcomer.patience(&new, &applied("True")), Some(Duration::from_secs(10)));
        assert_eq!(newcomer.patience(&new, &applied("False")), None);
        for change in [
            json!({"metadata": {"generation": 2}}),
            json!({"metadata": {"labels": null}}),
            json!({"metadata": {"annotations": {"towline.dev/stopped": "true"}}}),
            json!({"status": {}}),
        ] {
            assert!(Newcomer::of(&work(&change)).is_none(), "{change}");
            assert_eq!(newcomer.patience(&work(&change), &applied("True")), None, "{change}");
        }
        tokio::time::advance(Duration::from_secs(10)).await;
        assert_eq!(newcomer.patience(&new, &applied("True")), None);
    }
}
