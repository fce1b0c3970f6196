//! Stopping a copy's sync, by the phase that both Argo CD and towline's own sync look for.

use jiff::Timestamp;
use serde_json::{Value, json};
use towline_schema::{
    argo::{RUNNING, TERMINATING},
    patch::guarded,
};

use crate::metadata::is_paused;

/// The request names its sync by the time at which that began. So it may stay on the work, and be
/// seen any number of times, without ever stopping a later one.
pub(crate) fn patch(copy: &Value, sync: Timestamp) -> Option<Value> {
    let state = &copy["status"]["operationState"];
    let started = state["startedAt"].as_str()?.parse::<Timestamp>().ok()?;
    (state["phase"] == RUNNING && started == sync && !is_paused(copy))
        .then(|| guarded(copy, json!({"status": {"operationState": {"phase": TERMINATING}}})))
}

#[cfg(test)]
mod tests {
    use towline_schema::work::wire::annotation::PAUSED;

    use super::*;

    #[test]
    fn only_the_sync_that_was_named_is_stopped() {
        let (named, later) = ("2026-01-01T10:00:00Z", "2026-01-01T10:00:01Z");
        let cases = [
            ("Running", named, "false", true),
            ("Running", later, "false", false),
            ("Running", named, "true", false),
            ("Terminating", named, "false", false),
            ("Succeeded", named, "false", false),
        ];
        for (phase, started, paused, expected) in cases {
            let status = json!({"operationState": {"phase": phase, "startedAt": started}});
            let copy = json!({"metadata": {"annotations": {PAUSED: paused}}, "status": status});
            assert_eq!(patch(&copy, named.parse().unwrap()).is_some(), expected, "{copy}");
        }
    }
}
