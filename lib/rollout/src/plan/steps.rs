//! Moving a rollout from step to step, forward or back.

use std::ops::ControlFlow::{self, Break, Continue};

use jiff::Timestamp;
use towline_schema::rollout::{Failure, Phase, Reach, Record, Soak, Turn, Wait};

use super::{
    Member, Plan, Policy,
    hand_out::is_owed_a_rollback,
    judge::{Cause, Judge, Verdict, after, is_unaffected},
};

const NOT_IN_GOOD: &str = "the last good change does not have it, and a rollback deletes no \
                           Application; revert the change to remove it";

/// Takes every step that is due, and says what the next one waits for.
pub(super) fn advance(plan: &mut Plan, policy: &Policy, members: &[Member], now: Timestamp) {
    if !matches!(plan.record.waiting, Some(Wait::Held { .. })) {
        plan.record.clock.run(now);
    }
    let waiting = loop {
        let judge = Judge::new(&plan.record, policy, now);
        let mut step = Step { plan, policy, members, judge, now };
        let outcome = match step.plan.record.current.phase {
            Phase::Progressing => step.forward(),
            Phase::RollingBack => step.backward(),
            _ => break None,
        };
        if let Break(wait) = outcome {
            break Some(wait);
        }
    };
    let record = &mut plan.record;
    match waiting {
        Some(Wait::Held { .. }) => record.clock.stop(now),
        _ => record.clock.run(now),
    }
    record.waiting = waiting;
    let is_still_unwell = |failure: &Failure| {
        let member = members.iter().find(|member| member.name == failure.application);
        member.is_some_and(|member| !(member.is_in_good && member.report.is_ready()))
    };
    record.current.unrecovered.retain(is_still_unwell);
}

struct Step<'a> {
    plan: &'a mut Plan,
    policy: &'a Policy,
    members: &'a [Member],
    judge: Judge<'a>,
    /// The real time.
    now: Timestamp,
}

/// How the Applications of a step stand.
#[derive(Default)]
struct Tally {
    size: usize,
    skipped: usize,
    /// They have not been handed the change, and their clusters are not silent.
    waiting: usize,
    /// They are on their way, and have not been Ready yet.
    arriving: usize,
    /// They have left Ready.
    relapsed: usize,
    held: Option<Wait>,
    failures: Vec<Failure>,
    has_answer: bool,
    is_affected: bool,
}

impl<'a> Step<'a> {
    fn of_the_change(&self, step: usize) -> impl Iterator<Item = &'a Member> + use<'a> {
        self.members.iter().filter(move |member| member.is_in_current && member.step == Some(step))
    }

    fn forward(&mut self) -> ControlFlow<Wait> {
        let step = self.plan.record.current.step;
        let terms = self.policy.step(Some(step));
        if let Some(failures) = (1..step).find_map(|passed| self.relapses(passed)) {
            return self.fail(failures);
        }
        // Steps that select nothing at all would complete a change that nobody has run.
        if !self.members.iter().any(|member| member.is_in_current && member.step.is_some()) {
            return Break(Wait::Answer);
        }
        let record = &mut self.plan.record;
        let was_open = record.turn.is_some();
        if !was_open {
            if terms.needs_approval && !record.current.approved.contains(&step) {
                return Break(Wait::Approval);
            }
            record.turn = Some(Turn::new(self.judge.now));
        }

        let mut tally = self.tally(step);
        let tolerated = self.policy.tolerated(step, tally.size - tally.skipped);
        let failed = tally.failures.len();
        self.plan.record.current.failures.retain(|failure| failure.step < step);
        if failed > tolerated && !terms.is_patient {
            return self.fail(tally.failures);
        }
        let record = &mut self.plan.record;
        list(&mut record.current.failures, tally.failures.drain(..));
        let turn = record.turn.get_or_insert_default();
        turn.is_handed_out = tally.waiting == 0;
        if let Some(held) = tally.held {
            return Break(held);
        }
        let has_arrived = tally.waiting + tally.arriving == 0 && failed <= tolerated;
        // An empty step passes as it opens. One that has emptied since has proven nothing.
        if has_arrived && !tally.has_answer && (tally.size > 0 || was_open || terms.is_mandatory) {
            turn.soak = None;
            return Break(Wait::Answer);
        } else if !has_arrived && turn.soak.is_none() {
            return Break(Wait::Applications);
        }

        let now = self.judge.now;
        let soak = turn.soak.get_or_insert(Soak::new(now));
        if tally.waiting > 0 || failed + tally.arriving + tally.relapsed > tolerated {
            soak.interrupted.get_or_insert(now);
            return Break(Wait::Applications);
        } else if soak.interrupted.take().is_some() {
            soak.since = now;
        }
        let end = after(soak.since, terms.soak);
        if tally.is_affected && now < end {
            let until = record.clock.real(end);
            self.plan.wake = Some(until);
            return Break(Wait::Soak { until });
        }
        if step < record.steps {
            (record.current.step, record.turn) = (step + 1, None);
        } else {
            record.end(Phase::Completed, self.now);
        }
        Continue(())
    }

    fn tally(&mut self, step: usize) -> Tally {
        let mut tally = Tally::default();
        for member in self.of_the_change(step) {
            tally.size += 1;
            let mark =
                member.mark.as_ref().filter(|_| member.has(&self.plan.record.current.change));
            let Some(mark) = mark else {
                if member.report.reach == Reach::Silent {
                    tally.skipped += 1;
                } else {
                    tally.waiting += 1;
                    tally.held =
                        tally.held.or(member.obstacle.clone().map(|why| held(member, why)));
                }
                continue;
            };
            tally.has_answer |= member.report.reach == Reach::Reported;
            tally.is_affected |= !is_unaffected(member);
            let verdict = self.judge.verdict(member, mark);
            let is_suspect = matches!(verdict, Verdict::Failed(Cause::Error | Cause::Deadline, _));
            if is_suspect {
                self.plan.suspects.push(member.name.clone());
            }
            match verdict {
                Verdict::Ready => {}
                Verdict::Held(why) => tally.held = tally.held.or(Some(held(member, why))),
                Verdict::Failed(_, why) if !is_suspect || member.is_confirmed => {
                    tally.failures.push(failure(member, step, &why));
                }
                _ if member.ready_at.is_some() => tally.relapsed += 1,
                _ => tally.arriving += 1,
            }
        }
        tally
    }

    /// The Applications of a passed step that are Degraded, if those are too many. Silence does not
    /// count any more, as a later step may wait days for its approval.
    fn relapses(&self, step: usize) -> Option<Vec<Failure>> {
        let change = &self.plan.record.current.change;
        let degraded = self.of_the_change(step).filter(|it| it.has(change)).filter_map(|member| {
            match self.judge.verdict(member, member.mark.as_ref()?) {
                Verdict::Failed(Cause::Degraded, why) => Some(failure(member, step, &why)),
                _ => None,
            }
        });
        let degraded: Vec<_> = degraded.collect();
        let tolerated = self.policy.tolerated(step, self.of_the_change(step).count());
        (degraded.len() > tolerated).then_some(degraded)
    }

    fn fail(&mut self, mut failures: Vec<Failure>) -> ControlFlow<Wait> {
        let record = &mut self.plan.record;
        failures.truncate(Failure::MOST_LISTED);
        list(&mut failures, record.current.failures.drain(..));
        record.current.failures = failures;
        if self.policy.rolls_back && record.good.is_some() {
            record.roll_back();
        } else {
            record.end(Phase::Halted, self.now);
        }
        Continue(())
    }

    /// One that does not recover holds up no other's return.
    fn backward(&mut self) -> ControlFlow<Wait> {
        let record = &mut self.plan.record;
        let step = record.current.step;
        let (mut wait, mut unrecovered) = (None, Vec::new());
        for member in self.members.iter().filter(|member| member.step == Some(step)) {
            let mut give_up = |why: &str| unrecovered.push(failure(member, step, why));
            match returning(record, member, &self.judge) {
                Verdict::Ready => {}
                Verdict::Underway(_) => wait = wait.or(Some(Wait::Applications)),
                // Its work is frozen, so its turn has to wait.
                Verdict::Held(why) if member.report.reach != Reach::Reported => {
                    wait = Some(held(member, why));
                }
                Verdict::Held(why) | Verdict::Failed(_, why) => give_up(&why),
            }
        }
        if let Some(wait) = wait {
            return Break(wait);
        }
        list(&mut record.current.unrecovered, unrecovered);
        if step > 1 {
            record.current.step = step - 1;
        } else {
            record.end(Phase::RolledBack, self.now);
        }
        Continue(())
    }
}

/// How far a member has come in a rollback. One that it does not concern is Ready.
fn returning(record: &Record, member: &Member, judge: &Judge<'_>) -> Verdict {
    let failed = |why: &str| Verdict::Failed(Cause::Error, why.into());
    let change = &record.current.change;
    match (&member.mark, &member.obstacle) {
        (_, Some(obstacle)) if is_owed_a_rollback(record, member) => failed(obstacle),
        _ if is_owed_a_rollback(record, member) => Verdict::Underway(Timestamp::MAX),
        (Some(mark), _) if mark.rollback_of == Some(change.number) => judge.verdict(member, mark),
        _ if member.has(change) => failed(NOT_IN_GOOD),
        _ => Verdict::Ready,
    }
}

fn held(member: &Member, reason: String) -> Wait {
    Wait::Held { application: member.name.clone(), reason }
}

fn failure(member: &Member, step: usize, reason: &str) -> Failure {
    Failure::new(&member.name, &member.report.cluster, step, reason)
}

/// Adds those that are not listed yet, while there is room.
fn list(listed: &mut Vec<Failure>, more: impl IntoIterator<Item = Failure>) {
    for failure in more {
        let is_new = listed.iter().all(|known| known.application != failure.application);
        if is_new && listed.len() < Failure::MOST_LISTED {
            listed.push(failure);
        }
    }
}
