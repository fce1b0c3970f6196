//! The life of a sync: which revisions it means, when it is tried again, and how it ends.

use std::time::Duration;

use jiff::Timestamp;
use serde_json::Value;
use towline_schema::details::clip;

use super::{progress::Progress, steps::Wait};
use crate::{
    fault::Fault,
    json::list,
    spec::Operation,
    status::{OperationPhase, OperationState, Pinned, Stage},
};

/// The sources that an operation means, at the revisions that it names. Those may be branches.
pub(crate) fn requested_sources(operation: &Operation, spec: &Value) -> Result<Pinned, Fault> {
    let (sync, _) = operation.request()?;
    let brings_sources = sync.source.is_some() || !sync.sources.is_empty();
    let holder = if brings_sources { &operation.written["sync"] } else { spec };
    let asked = if sync.revisions.is_empty() {
        std::slice::from_ref(&sync.revision)
    } else {
        &sync.revisions
    };
    if asked.len() < list(&holder["sources"]).len() && asked.iter().any(|name| !name.is_empty()) {
        return Err(Fault::invalid(
            "with several sources, operation.sync.revisions needs one for each",
        ));
    }
    Ok(Pinned::new(holder, asked))
}

/// Makes a sync ready for a pass, or else says how much longer its retry must wait.
pub(crate) fn before_pass(state: &mut OperationState, now: Timestamp) -> Result<(), Duration> {
    let Stage::AwaitingRetry(failed_at) = state.stage() else { return Ok(()) };
    let waited = Duration::try_from(now.duration_since(failed_at)).unwrap_or_default();
    let delay = state.operation.fields.retry.delay(state.retry_count).unwrap_or_default();
    delay.checked_sub(waited).map_or(Ok(()), Err)?;
    (state.finished_at, state.retry_count) = (None, state.retry_count.saturating_add(1));
    state.forget_tasks();
    state.set_overtaken(false);
    Ok(())
}

/// Records how far a pass came, and says when the next is due if no watch would bring it.
pub(crate) fn after_pass(
    state: &mut OperationState,
    progress: &Progress,
    now: Timestamp,
) -> Option<Duration> {
    match (progress, state.operation.fields.retry.delay(state.retry_count)) {
        (Progress::Waiting(Wait::For(what, poll)), _) => {
            state.message = clip(&format!("waiting for {what}"));
            return *poll;
        }
        (Progress::Waiting(Wait::Recreation(id)), _) => {
            state.message = format!("waiting for {id} to be gone, to create it again");
        }
        (Progress::Waiting(Wait::Handover(delay)), _) => {
            state.message = delay.to_string();
            return Some(delay.at_most);
        }
        (Progress::Waiting(Wait::Confirmation(objects)), _) => {
            state.message = format!("waiting for the confirmation of {} prunes", objects.len());
        }
        (Progress::Failed(why), Some(delay)) => {
            let (number, pause) = (state.retry_count.saturating_add(1), delay.as_secs());
            state.message = clip(&format!("retry {number} follows after {pause} s: {why}"));
            state.finished_at = Some(now);
            return Some(delay);
        }
        (Progress::Failed(why), None) => state.end(OperationPhase::Failed, why, now),
        (Progress::Succeeded, _) => {
            state.end(OperationPhase::Succeeded, "successfully synced", now);
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::status::ResourceResult;

    fn at(second: i64) -> Timestamp {
        Timestamp::from_second(second).unwrap()
    }

    fn with_retries(limit: u32) -> OperationState {
        let operation = json!({"sync": {}, "retry": {"limit": limit}});
        OperationState::begin(operation.into(), Some(Pinned::default()))
    }

    #[test]
    fn a_pass_ends_a_sync_unless_it_waits_or_has_a_retry_left() {
        let (failed, second) = (|| Progress::Failed("no".into()), Duration::from_secs(1));
        let waiting = Progress::Waiting(Wait::For("it".into(), Some(second)));
        let cases = [
            (0, Progress::Succeeded, Stage::Ended, OperationPhase::Succeeded, None),
            (0, failed(), Stage::Ended, OperationPhase::Failed, None),
            (1, failed(), Stage::AwaitingRetry(at(7)), OperationPhase::Running, Some(5 * second)),
            (0, waiting, Stage::Starting, OperationPhase::Running, Some(second)),
        ];
        for (limit, progress, stage, phase, wake) in cases {
            let mut state = with_retries(limit);
            assert_eq!(after_pass(&mut state, &progress, at(7)), wake, "{}", state.message);
            assert_eq!((state.stage(), state.phase), (stage, phase), "{}", state.message);
        }
    }

    #[test]
    fn a_retry_waits_out_its_delay_and_then_starts_afresh() {
        let mut state = with_retries(1);
        state.sync_result.as_mut().unwrap().resources.push(ResourceResult::default());
        state.set_overtaken(true);
        after_pass(&mut state, &Progress::Failed("no".into()), at(0));
        assert_eq!(before_pass(&mut state, at(2)), Err(Duration::from_secs(3)));
        assert_eq!(before_pass(&mut state, at(6)), Ok(()));
        assert_eq!(
            (state.stage(), state.retry_count, state.is_overtaken()),
            (Stage::Starting, 1, false)
        );
    }

    #[test]
    fn an_operation_may_name_its_own_sources_and_revisions() {
        let (one, two) = (json!({"source": {"path": "spec"}}), json!({"sources": [{}, {}]}));
        let cases = [
            (
                json!({"revision": "v1"}),
                &one,
                Some(json!({"revision": "v1", "source": {"path": "spec"}})),
            ),
            (
                json!({"source": {"path": "own"}}),
                &two,
                Some(json!({"revision": "", "source": {"path": "own"}})),
            ),
            (json!({"revision": "v1"}), &two, None),
        ];
        for (sync, spec, expected) in cases {
            let pinned = requested_sources(&json!({"sync": sync}).into(), spec);
            assert_eq!(pinned.ok().map(|pinned| json!(pinned)), expected, "{sync}");
        }
    }
}
