//! How one member has taken the change that it was handed.

use jiff::{SignedDuration, Timestamp};
use towline_schema::rollout::{Before, Mark, Reach, Record, SyncPhase, Wellbeing};

use super::Member;
use crate::{DEFAULT_DEADLINE, Policy};

/// How long what was wrong before a change may go on showing after it, and how long the delivery of
/// a change may be refused.
pub(super) const GRACE: SignedDuration = SignedDuration::from_secs(30);
/// How long a cluster gets to try again after a standstill, such as an outage of a repository.
const RECOVERY: SignedDuration = SignedDuration::from_secs(45);
/// How long an automated policy gets to begin a sync by itself.
pub(super) const AUTOMATION: SignedDuration = SignedDuration::from_secs(5);
/// A soak that keeps being interrupted fails after this many times its length, and the deadline.
const SOAK_ATTEMPTS: i32 = 3;

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Verdict {
    Ready,
    /// Unless there is news, it is judged otherwise at this time of the set's clock.
    Underway(Timestamp),
    Held(String),
    Failed(Cause, String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Cause {
    Silence,
    Degraded,
    Sync,
    Error,
    Deadline,
}

/// All times here are on the set's clock.
pub(super) struct Judge<'a> {
    pub(super) now: Timestamp,
    policy: &'a Policy,
    is_backward: bool,
    resumed: Option<Timestamp>,
    /// When a member that keeps leaving Ready has had its last chance.
    last_chance: Timestamp,
}

impl<'a> Judge<'a> {
    pub(super) fn new(record: &Record, policy: &'a Policy, real: Timestamp) -> Self {
        let step = policy.step(Some(record.current.step));
        let patience = step.deadline.map(|deadline| step.soak * SOAK_ATTEMPTS + deadline);
        let soak = record.turn.and_then(|turn| turn.soak).zip(patience);
        Self {
            now: record.clock.read(real),
            policy,
            is_backward: record.current.phase.is_backward(),
            resumed: record.clock.resumed(),
            last_chance: soak
                .map_or(Timestamp::MAX, |(soak, patience)| after(soak.first, patience)),
        }
    }

    /// A rollback always has one, or a member that hangs would strand those of the earlier steps.
    fn deadline(&self, member: &Member) -> SignedDuration {
        let own = self.policy.step(member.step).deadline;
        own.unwrap_or(if self.is_backward { DEFAULT_DEADLINE } else { SignedDuration::MAX })
    }

    pub(super) fn verdict(&self, member: &Member, mark: &Mark) -> Verdict {
        let report = &member.report;
        let because = |what: &str| match &report.reason {
            Some(reason) => format!("{what}: {reason}"),
            None => what.into(),
        };
        if report.reach == Reach::Silent {
            return Verdict::Failed(Cause::Silence, because("it fell silent after the change"));
        } else if report.is_ready() && report.sync != Some(SyncPhase::Failed) {
            return Verdict::Ready;
        }
        let faults = self.faults(member, mark);
        let due = faults.iter().filter(|(_, from)| *from <= self.now);
        // Waiting for a person explains a missed deadline, and nothing else.
        let cause = due
            .map(|(cause, _)| *cause)
            .find(|cause| *cause != Cause::Deadline || report.hold.is_none());
        let reason = match (cause, &report.hold) {
            (None, Some(hold)) => return Verdict::Held(hold.clone()),
            (None, None) => {
                let next = faults.iter().map(|(_, from)| *from).min();
                return Verdict::Underway(next.unwrap_or(Timestamp::MAX));
            }
            (Some(Cause::Degraded), _) => report.reason.clone().unwrap_or("it is Degraded".into()),
            (Some(Cause::Sync), _) => because("its sync failed"),
            (Some(Cause::Error), _) => report.error.clone().unwrap_or_default(),
            (Some(_), _) => {
                because(&format!("it was not Ready within {:#}", self.deadline(member)))
            }
        };
        Verdict::Failed(cause.unwrap_or(Cause::Deadline), reason)
    }

    /// What speaks against it, each with the time from which it counts.
    fn faults(&self, member: &Member, mark: &Mark) -> Vec<(Cause, Timestamp)> {
        let report = &member.report;
        let (is_reported, was_unready) =
            (report.reach == Reach::Reported, mark.before == Before::Unready);
        let grace = |applies| if applies { after(mark.at, GRACE) } else { mark.at };
        let resumed = self.resumed.filter(|resumed| mark.at < *resumed);
        let recovered = |from: Timestamp| match resumed {
            Some(resumed) if from <= resumed => after(resumed, RECOVERY),
            _ => from,
        };
        let has_synced = has_synced(member, mark);

        let mut faults = Vec::new();
        // Start times are whole seconds. If the sync before had not failed, this is another.
        if is_reported && report.sync == Some(SyncPhase::Failed) && (has_synced || !was_unready) {
            faults.push((Cause::Sync, grace(was_unready && mark.last_sync.is_none())));
        }
        // Until it has been synced, its health is that of the change before.
        let is_being_mended = was_unready && report.sync == Some(SyncPhase::Running);
        if report.health == Wellbeing::Degraded
            && (has_synced || (is_reported && report.is_synced == Some(true)))
            && !is_being_mended
        {
            faults.push((Cause::Degraded, grace(was_unready)));
        }
        if report.error.is_some() {
            // A change that has been Ready can be rendered, so this may be a passing outage.
            // An agent tries again to apply a manifest, whose kind or namespace may be on its way.
            // A delivered credential arrives just after the first Application that needs it.
            let first =
                grace(!is_reported || report.sync.is_none() || self.policy.is_of_clusters());
            let from = member.ready_at.map_or(first, |at| after(at, RECOVERY));
            faults.push((Cause::Error, recovered(from)));
        }
        let again =
            member.ready_at.map(|at| after(at, self.deadline(member)).min(self.last_chance));
        let mut deadline =
            again.into_iter().fold(self.first_deadline(member, mark), Timestamp::max);
        // It ran out while no hub was there to deliver the change, or to hear of it.
        if !is_reported && deadline <= member.known_since {
            deadline = after(member.known_since, RECOVERY);
        }
        faults.push((Cause::Deadline, recovered(deadline)));
        faults
    }

    /// Until when one that is under way counts toward `maxUpdate`.
    pub(super) fn first_deadline(&self, member: &Member, mark: &Mark) -> Timestamp {
        after(mark.at, self.deadline(member))
    }

    /// Until when a cluster that is no longer under way keeps its place all the same, as in OCM.
    pub(super) fn lingers_until(
        &self,
        member: &Member,
        mark: &Mark,
        verdict: &Verdict,
    ) -> Option<Timestamp> {
        let until = match verdict {
            Verdict::Ready => after(member.ready_since, self.policy.step(member.step).soak),
            Verdict::Failed(cause, _) if *cause != Cause::Silence => {
                self.first_deadline(member, mark)
            }
            _ => return None,
        };
        (self.policy.is_of_clusters() && self.now < until).then_some(until)
    }
}

/// Whether a sync has begun since the mark was made.
pub(super) fn has_synced(Member { report, .. }: &Member, mark: &Mark) -> bool {
    report.reach == Reach::Reported
        && report.sync.is_some()
        && report.sync_started != mark.last_sync
}

/// Whether it still runs just what the last good change deployed, so there is nothing to soak.
pub(super) fn is_unaffected(member: &Member) -> bool {
    let is_untouched = |mark: &Mark| mark.before == Before::Good && !has_synced(member, mark);
    member.report.is_ready() && member.mark.as_ref().is_some_and(is_untouched)
}

pub(super) fn after(time: Timestamp, duration: SignedDuration) -> Timestamp {
    time.checked_add(duration).unwrap_or(Timestamp::MAX)
}
