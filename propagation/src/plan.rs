//! What to do about one Application and its works. Nothing here reads a clock or a server.

mod delivery;
mod removal;
mod routing;
#[cfg(test)]
mod tests;

use std::time::Duration;

pub(crate) use delivery::thaw;
use jiff::Timestamp;
use removal::Cause;
pub(crate) use removal::release_step;
use towline_schema::{
    argo::{self, Application, ApplicationCondition},
    meta::{Meta, ObjectKey},
    pull::{self, HoldReason, PullWork, Target, wire::annotation},
    work::ManifestWork,
};
use towline_switch::State;

use crate::{
    draft::Draft,
    notice::{self, Notice},
    observed::{Observed, Presence, SeenWork},
    requests::Request,
};

/// How long a wait or a passing fault may last before the Application tells of it.
const PATIENCE: Duration = Duration::from_secs(10);

#[derive(Debug, PartialEq)]
pub(crate) enum Action {
    Create(ManifestWork),
    Update(ManifestWork),
    /// An update that arms the work, which is deleted once its agent has confirmed that.
    Arm(ManifestWork),
    /// An update that records a hold.
    Hold(ManifestWork),
    /// Deletes the work, provided that it is still exactly as it was observed.
    Delete(ObjectKey),
    /// Removes from the Application the requests that this work now carries.
    Take(ObjectKey, Vec<Request>),
    /// Leaves the Application with only these finalizers.
    LetGo(Vec<String>),
    SetConditions(Vec<ApplicationCondition>),
}

#[derive(Debug, Default, PartialEq)]
pub(crate) struct Plan {
    /// In order. Each relies on those before it.
    pub(crate) actions: Vec<Action>,
    /// The UIDs of works whose deletion counts toward the brake.
    pub(crate) doomed: Vec<String>,
    /// The UID of the work that the Application wants to keep.
    pub(crate) kept: Option<String>,
    /// Whether it takes the Application's route away, after which its works are frozen.
    pub(crate) leaves_agent_mode: bool,
    /// When to plan again, even if nothing changes.
    pub(crate) wake: Option<Duration>,
}

pub(crate) fn plan(seen: &Observed) -> Plan {
    let mut planner = Planner { seen, plan: Plan::default(), notice: None };
    if seen.switch.is_enabled() && planner.finish_sweep() {
        return planner.plan;
    }
    match &seen.app {
        Presence::Stored(app) => planner.stored(app),
        // No read could confirm that an Application with an impossible name is gone.
        Presence::Missing if !is_name(&seen.key.namespace) || !is_name(&seen.key.name) => {
            seen.works().for_each(|work| planner.leave(work));
        }
        Presence::Missing => planner.remove_all(&Cause::FoundGone, None),
        Presence::SeenDeleted(app) => {
            planner.remove_all(&Cause::deletion(app, &seen.routing, false), pull::target(app));
        }
    }
    if seen.switch.is_enabled() {
        planner.exempt_writes();
    }
    planner.plan
}

impl Observed {
    fn works(&self) -> impl Iterator<Item = PullWork<'_>> + Clone {
        self.works.iter().filter_map(|seen| PullWork::new(&seen.work))
    }

    fn is_reachable(&self, work: PullWork<'_>) -> bool {
        self.facts(work).is_some_and(|facts| facts.reachable)
    }

    fn facts(&self, work: PullWork<'_>) -> Option<&SeenWork> {
        self.works.iter().find(|seen| seen.work.uid_str() == work.work().uid_str())
    }
}

/// Whether a work stays only until its Application runs on another cluster.
fn is_moving(work: PullWork<'_>) -> bool {
    work.work().annotation(annotation::MOVING_TO).is_some()
}

fn is_name(text: &str) -> bool {
    let is_allowed = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || ".-".contains(c);
    text.starts_with(char::is_alphanumeric) && text.chars().all(is_allowed)
}

struct Planner<'a> {
    seen: &'a Observed,
    plan: Plan,
    notice: Option<Notice>,
}

impl<'a> Planner<'a> {
    /// Freezes the works that an order stopped before the switch went on again. Returns whether
    /// there are any, in which case all else is left to the pass that follows.
    fn finish_sweep(&mut self) -> bool {
        for work in self.seen.works() {
            let order = self.seen.orders.get(work.cluster());
            let frozen = order.and_then(|order| order.apply_to(work.work()));
            let frozen = frozen.filter(|frozen| frozen.spec != work.work().spec);
            self.plan
                .actions
                .extend(frozen.map(|it| Action::Update(ManifestWork { status: None, ..it })));
        }
        !self.plan.actions.is_empty()
    }

    /// An order that still stands for other works must not stop what is delivered from now on.
    fn exempt_writes(&mut self) {
        for action in &mut self.plan.actions {
            if let Action::Create(work)
            | Action::Update(work)
            | Action::Arm(work)
            | Action::Hold(work) = action
                && let Some(order) = self.seen.orders.get(&work.key().namespace)
            {
                order.exempt(work);
            }
        }
    }

    fn stored(&mut self, app: &'a Application) {
        if self.reroute(app) {
            return;
        }
        match pull::target(app) {
            _ if app.is_deleting() && pull::model(app).is_some() => {
                if self.finalize(app) {
                    return;
                }
            }
            Some(target) => {
                self.deliver(app, target);
                if let Some(why) = &self.seen.credential_trouble {
                    self.notify(Notice::NoCredential(why.clone()));
                }
            }
            None => self.pass_over(app),
        }
        let conditions = notice::conditions(app, self.notice.as_ref(), self.seen.now);
        self.plan.actions.extend(conditions.map(Action::SetConditions));
    }

    /// Removes the works of an Application that waits on its finalizers. Returns whether its
    /// conditions should be left as they are.
    fn finalize(&mut self, app: &Application) -> bool {
        self.remove_all(&Cause::deletion(app, &self.seen.routing, true), pull::target(app));
        if let State::Doubt(doubt) = &self.seen.switch {
            self.notify(Notice::Doubt(doubt.clone()));
            return false;
        }
        let is_enabled = self.seen.switch.is_enabled();
        for work in self.seen.works().filter(|work| is_enabled && work.work().is_deleting()) {
            self.update(Draft::of(work).pass_on_decisions(app));
        }
        let is_pending = |work: &PullWork<'_>| work.hold().is_none() && !work.is_releasing();
        let Some(pending) = self.seen.works().find(is_pending) else {
            let all = app.metadata.finalizers.clone().unwrap_or_default();
            let (argos, others): (Vec<_>, _) =
                all.into_iter().partition(|finalizer| argo::finalizes(finalizer));
            if !argos.is_empty() {
                self.plan.actions.push(Action::LetGo(others));
            }
            return !argos.is_empty();
        };
        let deleted = app.metadata.deletion_timestamp.as_ref().map_or(self.seen.now, |time| time.0);
        let is_stuck = self.has_lasted(deleted) && self.plan.wake.is_none();
        if is_stuck {
            self.notify(Notice::AwaitingAgent(pending.work().key()));
        }
        !is_stuck
    }

    /// Whether a work's deletion is in other hands: the API server's, or those of `cluster remove`.
    /// If that command is abandoned its mark lapses, and this asks for a pass by then.
    fn is_being_deleted(&mut self, work: PullWork<'_>) -> bool {
        let left = work
            .armed_until()
            .and_then(|until| until.duration_since(self.seen.now).try_into().ok());
        let left = left.filter(|left: &Duration| !left.is_zero());
        left.inspect(|&left| self.wake_in(left)).is_some() || work.work().is_deleting()
    }

    /// Whether something has gone on long enough to mention. If not, asks for a pass by then.
    fn has_lasted(&mut self, since: Timestamp) -> bool {
        let waited = self.seen.now.duration_since(since).try_into().unwrap_or_default();
        let rest = PATIENCE.saturating_sub(waited);
        if !rest.is_zero() {
            self.wake_in(rest);
        }
        rest.is_zero()
    }

    /// Removes the works of a deleted Application. Stray works on other clusters are held instead.
    fn remove_all(&mut self, cause: &Cause, target: Option<Target<'_>>) {
        let home = target.filter(|&target| self.seen.works().any(|work| work.serves(target)));
        let is_stray = |work: PullWork<'_>| {
            home.is_some_and(|home| home.cluster != work.cluster()) && !is_moving(work)
        };
        // Strays first: once the other work is gone, nothing would tell that they are.
        let mut works: Vec<_> = self.seen.works().collect();
        works.sort_by_key(|&work| !is_stray(work));
        for work in works {
            if self.continue_removal(work) || self.in_doubt() {
                continue;
            }
            if is_stray(work) {
                self.hold(work, HoldReason::SecondWork, Draft::of(work));
            } else {
                self.remove(work, cause);
            }
        }
    }

    /// Leaves a work as it is, but disarmed, and frozen if the switch demands that.
    fn leave(&mut self, work: PullWork<'_>) {
        if !self.in_doubt() {
            self.update(Draft::of(work).disarm().freeze_if(self.is_disabled()));
        }
    }

    fn hold(&mut self, work: PullWork<'_>, reason: HoldReason, draft: Draft<'_>) {
        let because = notice::hold_message(reason, work);
        let held = draft.freeze_if(self.is_disabled()).hold(reason, &because, self.seen.now);
        self.plan.actions.extend(held.changes().map(Action::Hold));
    }

    /// Returns whether there is anything to write.
    fn update(&mut self, draft: Draft<'_>) -> bool {
        let changes = draft.changes();
        let writes = changes.is_some();
        self.plan.actions.extend(changes.map(Action::Update));
        writes
    }

    /// The first notice of a pass is the one that is shown.
    fn notify(&mut self, notice: Notice) {
        self.notice.get_or_insert(notice);
    }

    fn wake_in(&mut self, delay: Duration) {
        self.plan.wake = Some(self.plan.wake.map_or(delay, |sooner| sooner.min(delay)));
    }

    fn is_disabled(&self) -> bool {
        self.seen.switch == State::Disabled
    }

    fn in_doubt(&self) -> bool {
        matches!(self.seen.switch, State::Doubt(_))
    }
}
