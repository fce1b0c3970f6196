//! Which task of a sync comes next.

use super::steps::{Action, Step, Task, TaskState, Wait};
use crate::{cluster::AT_ONCE, spec::SyncPhase};

/// A step is given up after this many failures, whose messages must all fit in the status.
pub(super) const MAX_FAILURES: usize = 20;

/// How far one pass has taken an attempt.
pub(crate) enum Progress {
    Waiting(Wait),
    Succeeded,
    Failed(String),
}

/// The numbers are those of a step, and of a task in it.
#[derive(Debug, PartialEq)]
pub(super) enum Next {
    Start(usize, usize),
    Check(usize, usize),
    Wait(Wait),
    End,
}

/// `has_failed` tells of a failure in an earlier pass. After any failure, only the SyncFail hooks
/// start, and only the hooks that have begun are waited for.
pub(super) fn next_task(steps: &[Step], mut has_failed: bool) -> Next {
    let regular =
        steps.partition_point(|step| step.iter().all(|task| task.phase != SyncPhase::SyncFail));
    for (at, step) in steps.iter().enumerate() {
        // Nothing else is tried meanwhile, as a failure would end the sync with the object gone.
        for task in step {
            if let TaskState::Blocked(wait @ Wait::Recreation(_)) = &task.state {
                return Next::Wait(wait.clone());
            }
        }
        let is_for_failure = at >= regular;
        if is_for_failure == has_failed
            && let Some(task) = startable(step)
        {
            return Next::Start(at, task);
        }
        // No step waits for the last one's objects, so the sync does not either.
        let is_awaited = |task: &Task| at + 1 < regular || task.action == Action::RunHook;
        if let Some(task) =
            step.iter().position(|task| task.state == TaskState::Started && is_awaited(task))
        {
            return Next::Check(at, task);
        }
        has_failed |= step.iter().any(|task| task.state == TaskState::Failed);
        let is_on_course = is_for_failure || !has_failed;
        let waits = step.iter().filter_map(|task| match &task.state {
            TaskState::Blocked(wait) if is_on_course => Some((0, wait)),
            TaskState::Unfinished(wait) if task.action == Action::RunHook => Some((1, wait)),
            TaskState::Unfinished(wait) if is_on_course => Some((2, wait)),
            _ => None,
        });
        if let Some((_, wait)) = waits.min_by_key(|(rank, _)| *rank) {
            return Next::Wait(wait.clone());
        }
    }
    Next::End
}

/// How many tasks start together, from a step's `first` on. As in Argo CD, they are
/// of one kind. None may delete its object, as another's failure would then leave it deleted.
pub(super) fn companions(step: &Step, first: usize, is_in_place: impl Fn(&Task) -> bool) -> usize {
    let failures = step.iter().filter(|task| task.state == TaskState::Failed).count();
    let kind = &step[first].resource.id;
    let may_join = |task: &&Task| {
        (task.action, &task.state) == (Action::Apply, &TaskState::Pending)
            && task.resource.id.is(&kind.group, &kind.kind)
            && is_in_place(task)
    };
    let room = AT_ONCE.min(MAX_FAILURES.saturating_sub(failures));
    step[first..].iter().take(room).take_while(may_join).count().max(1)
}

/// Nothing is pruned behind a task that has failed or cannot start.
fn startable(step: &Step) -> Option<usize> {
    let (mut is_clear, mut failures) = (true, 0);
    for (at, task) in step.iter().enumerate() {
        match task.state {
            TaskState::Pending if is_clear || task.action != Action::Prune => {
                return (failures < MAX_FAILURES).then_some(at);
            }
            TaskState::Blocked(_) => is_clear = false,
            TaskState::Failed => (is_clear, failures) = (false, failures + 1),
            _ => {}
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::testing::wanted;

    /// Steps are apart by `|`. A task is `a` to apply, `p` to prune, `h` for a hook or `f` for a
    /// SyncFail hook. Then `!` blocked, `>` started, `~` unfinished, `+` succeeded or `x` failed.
    /// `-` is deleted, to be created again.
    /// `b` applies an object of another kind.
    fn with_steps<T>(steps: &str, then: impl Fn(&[Step]) -> T) -> T {
        let [pod, other] = &["Pod", "Service"].map(|kind| wanted(kind, "a", json!({})));
        let task = |word: &str| {
            let resource = if word == "b" { other } else { pod };
            let (phase, action) = match &word[..1] {
                "a" | "b" => (SyncPhase::Sync, Action::Apply),
                "p" => (SyncPhase::Sync, Action::Prune),
                "h" => (SyncPhase::Sync, Action::RunHook),
                _ => (SyncPhase::SyncFail, Action::RunHook),
            };
            let state = match &word[1..] {
                "!" => TaskState::Blocked(Wait::For(word.into(), None)),
                "-" => TaskState::Blocked(Wait::Recreation(resource.id.clone())),
                ">" => TaskState::Started,
                "~" => TaskState::Unfinished(Wait::For(word.into(), None)),
                "+" => TaskState::Succeeded,
                "x" => TaskState::Failed,
                _ => TaskState::Pending,
            };
            Task { resource, phase, action, state }
        };
        let steps: Vec<Step> =
            steps.split(" | ").map(|step| step.split(' ').map(task).collect()).collect();
        then(&steps)
    }

    fn next_in(steps: &str, has_failed: bool) -> Next {
        with_steps(steps, |steps| next_task(steps, has_failed))
    }

    #[test]
    fn only_plain_applies_of_one_kind_start_together() {
        let too_many = format!("{}a", "a ".repeat(AT_ONCE));
        let nearly_given_up = format!("{}a a a", "ax ".repeat(MAX_FAILURES - 2));
        let cases = [
            ("a a a", 0, true, 3),
            ("a a a", 0, false, 1),
            ("a> a a b a", 1, true, 2),
            ("a a> a", 0, true, 1),
            ("a h a", 0, true, 1),
            ("h h", 0, true, 1),
            ("p p", 0, true, 1),
            (&too_many, 0, true, AT_ONCE),
            (&nearly_given_up, MAX_FAILURES - 2, true, 2),
        ];
        for (step, first, is_in_place, expected) in cases {
            let count = with_steps(step, |steps| companions(&steps[0], first, |_| is_in_place));
            assert_eq!(count, expected, "{step}");
        }
    }

    #[test]
    fn nothing_can_fail_while_an_object_is_being_recreated() {
        for steps in ["a- a", "a> a- | a"] {
            assert!(matches!(next_in(steps, false), Next::Wait(Wait::Recreation(_))), "{steps}");
        }
    }

    #[test]
    fn a_sync_goes_step_by_step_and_a_failure_stops_all_but_its_hooks() {
        let wait = |task: &str| Next::Wait(Wait::For(task.into(), None));
        let too_many = format!("{}a", "ax ".repeat(MAX_FAILURES));
        let cases = [
            ("a> a | a", false, Next::Start(0, 1)),
            ("a> a> | a", false, Next::Check(0, 0)),
            ("a+ a~ | a", false, wait("a~")),
            ("a+ | a", false, Next::Start(1, 0)),
            ("a+ | a> | f", false, Next::End),
            ("a+ | a> h>", false, Next::Check(1, 1)),
            ("a~ h~ a! | a", false, wait("a!")),
            ("a~ h~ | a", false, wait("h~")),
            ("a> p", false, Next::Start(0, 1)),
            ("a! p", false, wait("a!")),
            ("p! p", false, wait("p!")),
            ("ax p", false, Next::End),
            ("ax a p", false, Next::Start(0, 1)),
            ("ax a p", true, Next::End),
            ("ax a~ a! | a | p", false, Next::End),
            ("ax h~ | f", true, wait("h~")),
            ("ax | a | f", false, Next::Start(2, 0)),
            ("a | f! | f", true, wait("f!")),
            ("ax | fx | f", true, Next::Start(2, 0)),
            (&too_many, false, Next::End),
        ];
        for (steps, has_failed, expected) in cases {
            assert_eq!(next_in(steps, has_failed), expected, "{steps}");
        }
    }
}
