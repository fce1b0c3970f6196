//! A set whose clusters answer when a test says so, and whose time passes only then.

use jiff::{SignedDuration, Timestamp};
use towline_schema::{
    argo::ApplicationSet,
    rollout::{Change, Mark, Phase, Reach, Record, Report, Request, SyncPhase, Wait, Wellbeing},
};

use super::{Action, Inputs, Member, Observed, Which, plan};
use crate::{Amount, Annotations, DEFAULT_DEADLINE, Policy, Readiness, Step};

/// What becomes of an Application that runs a commit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Fate {
    Works,
    Degrades,
    FailsToSync,
    FailsToRender,
    Hangs,
}

pub(super) struct App {
    pub(super) member: Member,
    /// An index into [`World::commits`].
    pub(super) commit: Option<usize>,
    pub(super) is_silent: bool,
}

pub(super) struct World {
    pub(super) policy: Policy,
    pub(super) record: Record,
    pub(super) apps: Vec<App>,
    pub(super) commits: Vec<Fate>,
    pub(super) now: Timestamp,
    pub(super) standstill: Option<Wait>,
    pub(super) inputs: Inputs,
    pub(super) request: Option<Request>,
    /// The Applications that have been asked to sync.
    pub(super) syncs: Vec<usize>,
    /// Replacing it stands for a change of leader.
    pub(super) readiness: Readiness,
    wake: Option<Timestamp>,
}

impl World {
    /// `steps` has the size and the `maxUpdate` of each. The annotations lack `towline.dev/`.
    pub(super) fn new(steps: &[(usize, &str)], annotations: &[(&str, &str)]) -> Self {
        let step = |(_, cap): &(usize, &str)| {
            let cap = cap.parse::<Amount>().ok();
            Step {
                cap: cap.filter(|cap| !cap.is_zero()),
                needs_approval: cap.is_some_and(Amount::is_zero),
                deadline: Some(DEFAULT_DEADLINE),
                ..Step::default()
            }
        };
        let mut set = ApplicationSet::default();
        let named = |(key, value): &(&str, &str)| (format!("towline.dev/{key}"), (*value).into());
        set.metadata.annotations = Some(annotations.iter().map(named).collect());
        let annotations = Annotations::of(&set, steps.len()).unwrap();
        let each = (1..).zip(steps).flat_map(|(step, (size, _))| std::iter::repeat_n(step, *size));
        let app = |(n, step): (usize, usize)| {
            let (name, step) = (n.to_string(), Some(step));
            let member = Member { name, step, is_automated: true, ..Member::default() };
            App { member, commit: None, is_silent: false }
        };
        Self {
            policy: Policy {
                steps: annotations.tune(steps.iter().map(step)),
                selectors: "digest".into(),
                rolls_back: annotations.rolls_back,
                ..Policy::default()
            },
            readiness: Readiness::default(),
            record: Record::default(),
            apps: each.enumerate().map(app).collect(),
            commits: Vec::new(),
            now: Timestamp::UNIX_EPOCH,
            standstill: None,
            inputs: Inputs::Read,
            request: None,
            syncs: Vec::new(),
            wake: None,
        }
    }

    /// The same, after a first change has completed.
    pub(super) fn running(steps: &[(usize, &str)], annotations: &[(&str, &str)]) -> Self {
        let mut world = Self::new(steps, annotations);
        world.commit(Fate::Works).finish(|_| {});
        world
    }

    pub(super) fn commit(&mut self, fate: Fate) -> &mut Self {
        self.commits.push(fate);
        self.settle()
    }

    /// Has an Application's cluster report on the commit that it has.
    pub(super) fn hear(&mut self, app: usize) {
        let App { member, commit: Some(commit), is_silent: false } = &mut self.apps[app] else {
            return;
        };
        if member.report.reach == Reach::Reported {
            return;
        }
        let mut report = Report::new("Synced", "Healthy", &[]);
        (report.reach, report.sync_started) =
            (Reach::Reported, member.mark.as_ref().map(|it| it.at));
        report.sync = Some(SyncPhase::Succeeded);
        match self.commits[*commit] {
            Fate::Works => {}
            Fate::Degrades => report.health = Wellbeing::Degraded,
            Fate::FailsToSync => {
                (report.sync, report.is_synced) = (Some(SyncPhase::Failed), Some(false));
            }
            Fate::FailsToRender => {
                (report.error, report.is_synced) = (Some("bad YAML".into()), None);
            }
            Fate::Hangs => report.health = Wellbeing::Undecided,
        }
        member.report = report;
    }

    pub(super) fn answer(&mut self, app: usize) -> &mut Self {
        self.now += SignedDuration::from_secs(1);
        self.hear(app);
        self.settle()
    }

    /// Changes what an Application's cluster says.
    pub(super) fn tell(&mut self, app: usize, change: impl FnOnce(&mut Report)) -> &mut Self {
        change(&mut self.apps[app].member.report);
        self.settle()
    }

    pub(super) fn wait(&mut self, seconds: i64) -> &mut Self {
        self.pass_time(seconds, &mut |_| {});
        self
    }

    /// Makes a pass only when the plan has asked for one, as the controller does.
    pub(super) fn pass_time(&mut self, seconds: i64, check: &mut impl FnMut(&Self)) {
        let end = self.now + SignedDuration::from_secs(seconds);
        while let Some(wake) = self.wake.filter(|wake| *wake <= end) {
            assert!(wake > self.now, "the plan asks for a pass in the past");
            self.now = wake;
            self.settle_with(check);
        }
        self.now = end;
    }

    pub(super) fn settle(&mut self) -> &mut Self {
        self.settle_with(&mut |_| {});
        self
    }

    /// Makes passes until one changes nothing, and calls `check` after each.
    pub(super) fn settle_with(&mut self, check: &mut impl FnMut(&Self)) {
        for _ in 0..20 {
            let has_changed = self.pass();
            check(self);
            if !has_changed {
                return;
            }
        }
        panic!("the passes do not end: {:?}", self.record);
    }

    /// Lets every cluster answer, approves every step and lets time pass, until the rollouts end.
    pub(super) fn finish(&mut self, mut check: impl FnMut(&Self)) {
        for _ in 0..100 {
            let current = &self.record.current;
            let approval = Request::Approve { change: current.change.number, step: current.step };
            self.request = Some(approval).filter(|_| self.record.waiting == Some(Wait::Approval));
            self.now += SignedDuration::from_secs(1);
            (0..self.apps.len()).for_each(|app| self.hear(app));
            self.settle_with(&mut check);
            let is_heard =
                |app: &App| app.commit.is_none() || app.member.report.reach == Reach::Reported;
            if self.apps.iter().all(is_heard) {
                if self.commits.is_empty() || !self.record.current.phase.is_under_way() {
                    return;
                }
                self.pass_time(
                    self.wake.map_or(0, |it| it.duration_since(self.now).as_secs()),
                    &mut check,
                );
            }
        }
        panic!("the rollout does not end: {:?}", self.record);
    }

    /// Whether it has changed anything.
    fn pass(&mut self) -> bool {
        let observe = |app: &App| {
            let mut member = app.member.clone();
            (member.is_in_current, member.is_in_good) = (true, self.record.good.is_some());
            if app.is_silent {
                member.report.reach = Reach::Silent;
            }
            member
        };
        let mut members: Vec<_> = self.apps.iter().map(observe).collect();
        self.readiness.recall(&mut members, self.record.clock.read(self.now), |_| false);
        let Some(head) = self.commits.len().checked_sub(1).map(|it| it.to_string()) else {
            return false;
        };
        let is_new = head != self.record.current.change.snapshot && self.inputs == Inputs::Read;
        let plan = plan(Observed {
            record: self.record.clone(),
            policy: &self.policy,
            members: &members,
            highest_mark: 0,
            newer: is_new.then(|| Change::new(head.clone(), vec![head])),
            request: self.request.take(),
            inputs: self.inputs,
            standstill: self.standstill.clone(),
            now: self.now,
        });
        let mut has_changed = plan.record != self.record || plan.orders.is_none();
        // The record is all that a new leader has, so it is passed on as the set would store it.
        self.record = serde_json::from_str(&serde_json::to_string(&plan.record).unwrap()).unwrap();
        self.wake = plan.wake;
        if let Some(orders) = &plan.orders {
            self.readiness.note(&members, orders);
        }
        for (n, order) in plan.orders.into_iter().flatten().enumerate() {
            let member = &mut self.apps[n].member;
            member.is_confirmed = plan.suspects.contains(&member.name);
            has_changed |= member.is_confirmed != members[n].is_confirmed;
            match order.action {
                Action::Leave | Action::Keep(_) => continue,
                Action::Hand(which, mark) => self.hand(n, which, mark),
                Action::Sync(_, mark) => {
                    member.mark = Some(mark);
                    self.syncs.push(n);
                }
            }
            has_changed = true;
        }
        has_changed
    }

    fn hand(&mut self, app: usize, which: Which, mark: Mark) {
        let change = match which {
            Which::Current => &self.record.current.change,
            Which::Good => self.record.good.as_ref().unwrap(),
        };
        let App { member, commit, .. } = &mut self.apps[app];
        let handed = change.snapshot.parse().ok();
        if *commit != handed {
            member.report = Report::default();
        }
        (*commit, member.exists, member.mark) = (handed, true, Some(mark));
    }

    /// The phase and step, and the commit of each Application, such as `Halted 2: 110-`.
    pub(super) fn state(&self) -> String {
        let commit = |app: &App| app.commit.map_or("-".into(), |commit| commit.to_string());
        let (phase, step): (Phase, _) = (self.record.current.phase, self.record.current.step);
        format!("{phase:?} {step}: {}", self.apps.iter().map(commit).collect::<String>())
    }
}
