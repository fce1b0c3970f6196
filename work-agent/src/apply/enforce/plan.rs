//! Whether an object that differs from its manifest is written now. Nothing here reads a clock or
//! a server.

use std::sync::Arc;

use crate::apply::rivalry::Delay;

#[derive(Clone, Debug, Default)]
#[expect(clippy::struct_excessive_bools, reason = "the facts are independent")]
pub(super) struct Observed {
    pub(super) content_differs: bool,
    pub(super) owner_differs: bool,
    pub(super) is_paused: bool,
    pub(super) is_terminating: bool,
    /// Whether the work has an executor, whose access was last reviewed before this pass.
    pub(super) needs_review: bool,
    /// A newer work that wants other content.
    pub(super) winner: Option<Arc<str>>,
    /// Whether this very manifest was applied before, so that a difference is drift.
    pub(super) is_drift: bool,
    /// Set while a rival may yet undo the last repair.
    pub(super) unproven: Option<Delay>,
    /// Set while the next repair must wait, because a rival undid too many.
    pub(super) backoff: Option<Delay>,
    /// Set while other field managers would block a server-side apply again.
    pub(super) conflict: Option<Delay>,
}

#[derive(Debug, PartialEq)]
pub(super) enum Step {
    Done,
    AwaitProof(Delay),
    AwaitResume,
    /// Review the executor's access, and then plan again.
    Review,
    /// Write only the owner reference: the object must outlive this winner.
    Yield(Arc<str>),
    AwaitFinalizers,
    BackOff(Delay),
    AwaitFields(Delay),
    Write,
    Repair,
}

pub(super) fn plan(seen: Observed) -> Step {
    match seen {
        Observed { content_differs: false, owner_differs: false, unproven, .. } => {
            unproven.map_or(Step::Done, Step::AwaitProof)
        }
        Observed { is_paused: true, .. } => Step::AwaitResume,
        Observed { needs_review: true, .. } => Step::Review,
        Observed { content_differs: true, winner: Some(work), .. } => Step::Yield(work),
        Observed { content_differs: true, is_terminating: true, .. } => Step::AwaitFinalizers,
        Observed { is_terminating: true, .. } => Step::Done,
        Observed { is_drift: true, backoff: Some(delay), .. } => Step::BackOff(delay),
        Observed { content_differs: true, conflict: Some(delay), .. } => Step::AwaitFields(delay),
        Observed { is_drift: true, .. } => Step::Repair,
        Observed { is_drift: false, .. } => Step::Write,
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::{Step::*, *};

    #[test]
    fn a_difference_is_written_unless_something_stands_in_the_way() {
        let delay = || Delay { cause: "hpa".into(), length: Duration::from_secs(1) };
        let same = Observed::default;
        let new = || Observed { content_differs: true, ..same() };
        let drifted = || Observed { is_drift: true, ..new() };
        let unowned = || Observed { owner_differs: true, ..same() };
        let winner = || Some(Arc::from("newer"));
        let cases = [
            (same(), Done),
            (Observed { is_paused: true, needs_review: true, ..same() }, Done),
            (Observed { unproven: Some(delay()), ..same() }, AwaitProof(delay())),
            (new(), Write),
            (unowned(), Write),
            (drifted(), Repair),
            (Observed { is_paused: true, needs_review: true, ..new() }, AwaitResume),
            (Observed { is_paused: true, ..unowned() }, AwaitResume),
            (Observed { needs_review: true, winner: winner(), ..new() }, Review),
            (Observed { needs_review: true, ..unowned() }, Review),
            (Observed { winner: winner(), ..drifted() }, Yield("newer".into())),
            (Observed { winner: winner(), ..unowned() }, Write),
            (Observed { is_terminating: true, ..new() }, AwaitFinalizers),
            (Observed { is_terminating: true, ..unowned() }, Done),
            (Observed { backoff: Some(delay()), ..drifted() }, BackOff(delay())),
            (Observed { backoff: Some(delay()), ..new() }, Write),
            (Observed { conflict: Some(delay()), ..new() }, AwaitFields(delay())),
            (Observed { conflict: Some(delay()), ..unowned() }, Write),
        ];
        for (seen, expected) in cases {
            assert_eq!(plan(seen.clone()), expected, "{seen:?}");
        }
    }
}
