//! Whether the sync that runs on a cluster is to be stopped.
//!
//! A work asks for that by naming the sync, for as long as the cluster reports it as running. The
//! agent stops no other, so nothing has to be taken or withdrawn as a request for a sync is.

use std::time::Duration;

use jiff::Timestamp;
use serde_json::Value;
use towline_schema::{
    argo::{self, Application},
    details::{Details, Symptom},
    pull::PullWork,
    rollout::Mark,
};

/// A sync counts as stuck once it has run for this long and a new request waits behind it.
const STUCK_AFTER: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Termination {
    /// Of the sync that began at this time.
    Due(Timestamp),
    /// Unless the sync ends meanwhile.
    After(Duration),
    /// A person has asked, but OCM's agent writes no status.
    Impossible,
}

impl Termination {
    /// `is_queued` says that the Application's `operation` waits for its turn.
    pub(crate) fn of(
        app: &Application,
        work: PullWork<'_>,
        is_queued: bool,
        now: Timestamp,
    ) -> Option<Self> {
        let (running, shown) = (work.running_sync()?, &app.status.operation_state);
        let is_asked =
            shown.phase == argo::TERMINATING && shown.started_at.parse().ok() == Some(running);
        let wait = if is_asked || work.sync_to_terminate() == Some(running) {
            Duration::ZERO
        } else if is_queued {
            let details = work.copy_status().map(Details::from_feedback).unwrap_or_default();
            let is_at_work = details.symptoms.iter().any(Symptom::is_hook_at_work);
            until_replaced(app, running, is_at_work, now)?
        } else {
            return None;
        };
        if !work.has_details() {
            return is_asked.then_some(Self::Impossible);
        }
        Some(if wait.is_zero() { Self::Due(running) } else { Self::After(wait) })
    }
}

/// How much longer the sync that began at `running` may keep the Application's request waiting.
fn until_replaced(
    app: &Application,
    running: Timestamp,
    has_hook_at_work: bool,
    now: Timestamp,
) -> Option<Duration> {
    let request: Value = app.operation.as_ref()?.parse().ok()?;
    if request["sync"]["dryRun"] == true {
        None
    } else if request["initiatedBy"]["automated"] == true {
        // A rollout replaces only the sync that it has seen. A later one is of its own change.
        (Mark::of(app)?.last_sync == Some(running)).then_some(Duration::ZERO)
    } else if has_hook_at_work {
        // It may be a migration that is half done, and only `terminate` may cut that short.
        Some(STUCK_AFTER)
    } else {
        let age = now.duration_since(running).try_into().unwrap_or_default();
        Some(STUCK_AFTER.saturating_sub(age))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use towline_schema::rollout::annotation::MARK;

    use super::*;

    #[test]
    fn a_request_replaces_a_sync_that_is_stuck_or_that_its_rollout_has_given_up() {
        let at = |second| Timestamp::from_second(second).unwrap();
        let (manual, automated) =
            (json!({"sync": {}}), json!({"initiatedBy": {"automated": true}}));
        let cases = [
            (&manual, None, false, 104, Some(6)),
            (&manual, None, false, 500, Some(0)),
            (&manual, None, true, 500, Some(10)),
            (&manual, None, false, 50, Some(10)),
            (&json!({"sync": {"dryRun": true}}), None, false, 500, None),
            (&automated, None, false, 500, None),
            (&automated, Some(at(100)), false, 101, Some(0)),
            (&automated, Some(at(90)), false, 500, None),
        ];
        for (operation, seen, is_at_work, now, expected) in cases {
            let mut mark = Mark::default();
            mark.last_sync = seen;
            let metadata = json!({"annotations": {MARK: json!(mark).to_string()}});
            let app = json!({"metadata": metadata, "operation": operation});
            let wait = until_replaced(
                &serde_json::from_str(&app.to_string()).unwrap(),
                at(100),
                is_at_work,
                at(now),
            );
            assert_eq!(wait, expected.map(Duration::from_secs), "{app} at {now}");
        }
    }
}
