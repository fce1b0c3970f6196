//! What holds in every history of commits, answers, outages and requests.

use std::collections::{HashMap, HashSet};

use jiff::Timestamp;
use proptest::{prelude::*, test_runner::RngSeed};
use towline_schema::rollout::{Members, Phase, Reach, Request, SyncPhase, Wait, Wellbeing};

use super::{
    Inputs,
    world::{App, Fate, World},
};

#[derive(Clone, Copy, Debug)]
enum Event {
    Commit(Fate),
    Answer(usize),
    AllAnswer,
    /// An Application leaves Ready until its next answer.
    Flicker(usize),
    Silence(usize, bool),
    Wait(i64),
    Pause(bool),
    Outage(bool),
    Approve,
    Retry,
    Undo,
}

fn event() -> impl Strategy<Value = Event> {
    let bad = vec![Fate::Degrades, Fate::FailsToSync, Fate::FailsToRender, Fate::Hangs];
    let rarely = || prop::bool::weighted(0.3);
    prop_oneof![
        3 => Just(Event::Commit(Fate::Works)),
        2 => prop::sample::select(bad).prop_map(Event::Commit),
        6 => (0..12_usize).prop_map(Event::Answer),
        12 => Just(Event::AllAnswer),
        1 => (0..12_usize).prop_map(Event::Flicker),
        3 => (0..12_usize, any::<bool>()).prop_map(|(app, is)| Event::Silence(app, is)),
        6 => (1..90_i64).prop_map(Event::Wait),
        1 => rarely().prop_map(Event::Pause),
        1 => rarely().prop_map(Event::Outage),
        3 => Just(Event::Approve),
        1 => Just(Event::Retry),
        1 => Just(Event::Undo),
    ]
}

/// Watches the Applications alone, so that it does not take the plan's word for anything.
#[derive(Default)]
struct Witness {
    marks: HashMap<usize, u64>,
    /// By change, the Applications that have been Ready on it.
    ready: HashSet<(u64, usize)>,
    /// By change and step, when enough of its Applications had first been Ready.
    proven: HashMap<(u64, usize), Timestamp>,
}

impl Witness {
    fn check(&mut self, world: &World) {
        let (record, policy) = (&world.record, &world.policy);
        let (change, now) = (record.current.change.number, record.clock.read(world.now));
        let number = |app: &App| app.member.mark.as_ref().map(|mark| mark.change);
        let of_step =
            |step| world.apps.iter().enumerate().filter(move |it| it.1.member.step == Some(step));
        for (n, app) in world.apps.iter().enumerate() {
            if number(app) == Some(change) && app.member.report.is_ready() && !app.is_silent {
                self.ready.insert((change, n));
            }
        }
        for step in 1..=record.steps {
            let is_skipped = |app: &App| app.is_silent && number(app) != Some(change);
            let unproven = of_step(step)
                .filter(|(n, app)| !self.ready.contains(&(change, *n)) && !is_skipped(app));
            let has_answer = of_step(step).any(|(_, app)| {
                number(app) == Some(change)
                    && app.member.report.reach == Reach::Reported
                    && !app.is_silent
            });
            if has_answer && unproven.count() <= policy.tolerated(step, of_step(step).count()) {
                self.proven.entry((change, step)).or_insert(now);
            }
        }

        for (n, app) in world.apps.iter().enumerate() {
            let Some(handed) = number(app).filter(|it| self.marks.insert(n, *it) != Some(*it))
            else {
                continue;
            };
            let (step, terms) = (app.member.step.unwrap(), policy.step(app.member.step));
            assert_eq!(world.standstill, None, "{n} was changed in a pause");
            if handed != change {
                assert_eq!(Some(handed), record.good.as_ref().map(|good| good.number));
                continue;
            }
            assert!(!record.current.phase.has_failed() && !app.is_silent, "{n} got {change}");
            assert!(!terms.needs_approval || record.current.approved.contains(&step));
            for earlier in (1..step).filter(|earlier| of_step(*earlier).count() > 0) {
                let since = self.proven.get(&(change, earlier));
                assert!(
                    since.is_some_and(|it| *it + terms.soak <= now),
                    "step {step} opened early"
                );
            }
            let is_on_its_way = |(n, app): &(usize, &App)| {
                let (report, mark) = (&app.member.report, app.member.mark.as_ref());
                let has_failed = app.is_silent
                    || report.health == Wellbeing::Degraded
                    || report.sync == Some(SyncPhase::Failed)
                    || report.error.is_some();
                let deadline = terms.deadline.unwrap();
                mark.is_some_and(|mark| mark.change == change && now < mark.at + deadline)
                    && !self.ready.contains(&(change, *n))
                    && !has_failed
            };
            let cap = policy.cap(step, of_step(step).count());
            let is_capped = record.current.phase == Phase::Progressing;
            assert!(
                !is_capped || of_step(step).filter(is_on_its_way).count() <= cap,
                "past maxUpdate"
            );
        }
    }
}

fn apply(world: &mut World, event: Event, witness: &mut Witness) {
    let (change, step) = (world.record.current.change.number, world.record.current.step);
    let count = world.apps.len();
    world.pass_time(1, &mut |world| witness.check(world));
    match event {
        Event::Commit(fate) => world.commits.push(fate),
        Event::Answer(app) => world.hear(app % count),
        Event::AllAnswer => (0..count).for_each(|app| world.hear(app)),
        Event::Flicker(app) => world.apps[app % count].member.report.reach = Reach::Unreported,
        Event::Silence(app, is_silent) => world.apps[app % count].is_silent = is_silent,
        Event::Wait(seconds) => world.pass_time(seconds, &mut |world| witness.check(world)),
        Event::Pause(is_paused) => world.standstill = is_paused.then_some(Wait::Resume),
        Event::Outage(is_out) => {
            world.inputs = if is_out { Inputs::Unreadable } else { Inputs::Read }
        }
        Event::Approve => world.request = Some(Request::Approve { change, step }),
        Event::Retry => world.request = Some(Request::Retry { change }),
        Event::Undo => world.request = Some(Request::Undo { change, to: None }),
    }
    world.settle_with(&mut |world| witness.check(world));
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 300,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn no_step_opens_early_no_cap_is_passed_and_every_rollout_ends(
        first in 1..4_usize,
        mut steps in prop::collection::vec((0..5_usize, prop::sample::select(vec!["null", "0", "1", "2", "50%"])), 1..4),
        soak in prop::sample::select(vec!["0s", "20s"]),
        max_failures in prop::sample::select(vec!["0", "0", "1", "50%"]),
        on_failure in prop::sample::select(vec!["halt", "rollback"]),
        approve in prop::sample::select(vec!["", "2"]),
        members in prop::sample::select(vec![Members::Applications, Members::Clusters]),
        events in prop::collection::vec(event(), 0..80),
    ) {
        steps.insert(0, (first, "null"));
        let annotations = [
            ("soak", soak),
            ("deadline", "2m"),
            ("max-failures", max_failures),
            ("on-failure", on_failure),
            ("approve-steps", approve),
        ];
        let (mut world, mut witness) = (World::new(&steps, &annotations), Witness::default());
        world.policy.members = members;
        world.commits.push(Fate::Works);
        for event in events {
            apply(&mut world, event, &mut witness);
        }

        let returns = (0..world.apps.len()).map(|app| Event::Silence(app, false));
        for event in returns.chain([Event::Pause(false), Event::Outage(false)]) {
            apply(&mut world, event, &mut witness);
        }
        world.finish(|world| witness.check(world));
        // Those that were skipped catch up, as `maxUpdate` allows.
        for _ in 0..world.apps.len() {
            apply(&mut world, Event::AllAnswer, &mut witness);
            apply(&mut world, Event::Wait(200), &mut witness);
        }

        let record = &world.record;
        prop_assert_eq!(&record.current.change.snapshot, &(world.commits.len() - 1).to_string());
        let everywhere = match record.current.phase {
            Phase::Completed => Some(&record.current.change),
            Phase::RolledBack => record.good.as_ref(),
            _ => None,
        };
        let is_there = |app: &App| everywhere.is_none_or(|change| app.member.has(change));
        prop_assert!(world.apps.iter().all(is_there), "{}", world.state());
    }
}
