//! Whether the sync that runs on a cluster is to be stopped.
//!
//! A work asks for that by naming the sync, for as long as the cluster reports it as running. The
//! agent stops no other, so nothing has to be taken or withdrawn as a request for a sync is.

use std::time::Duration;

use jiff::Timestamp;
use serde_json::Value;
use towline_schema::{
    argo::{self, Application},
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
        } else {
            until_replaced(app, running, now).filter(|_| is_queued)?
        };
        if !work.has_details() {
            return is_asked.then_some(Self::Impossible);
        }
        Some(if wait.is_zero() { Self::Due(running) } else { Self::After(wait) })
    }
}

/// How much longer the sync that began at `running` may keep the Application's request waiting.
fn until_replaced(app: &Application, running: Timestamp, now: Timestamp) -> Option<Duration> {
    let request: Value = app.operation.as_ref()?.parse().ok()?;
    if request["sync"]["dryRun"] == true {
        None
    } else if request["initiatedBy"]["automated"] == true {
        // A rollout replaces only the sync that it has seen. A later one is of its own change.
        (Mark::of(app)?.last_sync == Some(running)).then_some(Duration::ZERO)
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
            (&manual, None, 104, Some(6)),
            (&manual, None, 500, Some(0)),
            (&manual, None, 50, Some(10)),
            (&json!({"sync": {"dryRun": true}}), None, 500, None),
            (&automated, None, 500, None),
            (&automated, Some(at(100)), 101, Some(0)),
            (&automated, Some(at(90)), 500, None),
        ];
        for (operation, seen, now, expected) in cases {
            let mut mark = Mark::default();
            mark.last_sync = seen;
            let metadata = json!({"annotations": {MARK: json!(mark).to_string()}});
            let app = json!({"metadata": metadata, "operation": operation});
            let wait =
                until_replaced(&serde_json::from_str(&app.to_string()).unwrap(), at(100), at(now));
            assert_eq!(wait, expected.map(Duration::from_secs), "{app} at {now}");
        }
    }
}
