use towline_schema::rollout::{Reach, Report, Request, SyncPhase, Wait, Wellbeing};

use super::{
    Inputs, Observed, plan,
    world::{Fate::*, World},
};

const THREE: [(usize, &str); 3] = [(1, "null"); 3];
const ROLLBACK: (&str, &str) = ("on-failure", "rollback");

#[test]
fn every_kind_of_failure_rolls_back_from_the_first_step() {
    let cases = [
        (Degrades, 0, "it is Degraded"),
        (FailsToSync, 0, "its sync failed"),
        (FailsToRender, 0, "bad YAML"),
        (Hangs, 899, "it was not Ready within 15m"),
    ];
    for (fate, seconds, reason) in cases {
        let mut world = World::running(&THREE, &[ROLLBACK]);
        assert_eq!(world.commit(fate).state(), "Progressing 1: 100");
        assert_eq!(world.answer(0).wait(seconds).state(), "RollingBack 1: 000", "{fate:?}");
        assert_eq!(world.answer(0).wait(9999).state(), "RolledBack 1: 000");
        let current = &world.record.current;
        assert_eq!((&*current.failures[0].reason, current.unrecovered.len()), (reason, 0));
    }
}

#[test]
fn a_rollback_takes_the_steps_in_reverse_and_names_who_does_not_recover() {
    let mut world = World::running(&THREE, &[ROLLBACK]);
    world.commit(Works).answer(0).answer(1).answer(2);
    world.request = Some(Request::Undo { change: 2, to: None });
    assert_eq!(world.settle().state(), "RollingBack 3: 110");
    assert_eq!(world.wait(899).state(), "RollingBack 3: 110");
    assert_eq!(world.wait(1).state(), "RollingBack 2: 100");
    assert_eq!(world.answer(1).answer(0).state(), "RolledBack 1: 000");
    assert_eq!(world.record.current.unrecovered[0].application, "2");
    assert_eq!(world.answer(2).record.current.unrecovered, []);
}

#[test]
fn a_newer_change_replaces_only_one_that_has_failed_waits_for_a_person_or_has_just_begun() {
    type Lead = fn(&mut World) -> &mut World;
    let cases: [(&str, Lead, &str); 5] = [
        ("first step", |world| world, "Progressing 1: 200"),
        ("second step", |world| world.answer(0), "Progressing 2: 110"),
        ("approval", |world| world.answer(0).answer(1), "Progressing 1: 210"),
        ("halted", |world| world.answer(0).wait(900), "Progressing 1: 210"),
        (
            "held",
            |world| world.answer(0).tell(1, |it| it.hold = Some("a prune".into())),
            "Progressing 1: 210",
        ),
    ];
    for (name, lead, expected) in cases {
        let mut world = World::running(&THREE, &[("approve-steps", "3")]);
        lead(world.commit(Works)).commit(Works);
        assert_eq!(world.state(), expected, "{name}");
        assert_eq!(world.record.queued.is_some(), name == "second step");
    }
}

#[test]
fn a_rollback_that_a_newer_change_cuts_short_is_still_finished() {
    let mut world = World::running(&THREE, &[ROLLBACK]);
    assert_eq!(world.commit(Works).answer(0).answer(1).wait(900).state(), "RollingBack 3: 110");
    assert_eq!(world.commit(Works).state(), "Progressing 1: 200");
}

#[test]
fn time_stands_still_in_a_pause_an_outage_and_a_freeze() {
    type Stop = fn(&mut World, bool);
    let stops: [Stop; 3] = [
        |world, is| world.standstill = is.then_some(Wait::Switch),
        |world, is| world.inputs = if is { Inputs::Unreadable } else { Inputs::Read },
        |world, is| world.apps[0].member.report.hold = is.then(|| "frozen".into()),
    ];
    for stop in stops {
        let mut world = World::running(&THREE, &[]);
        stop(world.commit(Hangs).wait(800), true);
        stop(world.settle().wait(9999).settle(), false);
        assert_eq!(world.settle().wait(99).state(), "Progressing 1: 100");
        assert_eq!(world.wait(1).state(), "Halted 1: 100");
    }
}

#[test]
fn a_render_that_failed_in_an_outage_gets_time_to_be_tried_again() {
    let mut world = World::running(&THREE, &[]);
    world.commit(FailsToRender).wait(1).inputs = Inputs::Unreadable;
    world.answer(0).wait(9999).inputs = Inputs::Read;
    assert_eq!(world.settle().wait(44).state(), "Progressing 1: 100");
    assert_eq!(world.wait(1).state(), "Halted 1: 100");
}

#[test]
fn what_was_wrong_before_a_change_is_not_held_against_it_at_once() {
    let mut world = World::running(&THREE, &[]);
    world.commit(Degrades).answer(0).commit(Degrades).answer(0);
    assert_eq!(world.wait(28).state(), "Progressing 1: 200");
    assert_eq!(world.wait(1).state(), "Halted 1: 200");
}

#[test]
fn a_soak_begins_anew_when_it_is_interrupted_but_not_for_ever() {
    let flicker = |world: &mut World| {
        world
            .tell(0, |it| it.health = Wellbeing::Undecided)
            .tell(0, |it| it.health = Wellbeing::Healthy);
    };
    let annotations = [("soak", "100s"), ("deadline", "10s")];
    let mut world = World::running(&THREE, &annotations);
    flicker(world.commit(Works).answer(0).wait(99));
    assert_eq!(world.wait(99).state(), "Progressing 1: 100");
    assert_eq!(world.wait(1).state(), "Progressing 2: 110");

    world.answer(1);
    // A step that has passed counts no more, unless it is Degraded.
    flicker(&mut world);
    assert_eq!(world.tell(0, |it| it.health = Wellbeing::Degraded).state(), "Halted 2: 110");

    let mut world = World::running(&THREE, &annotations);
    world.commit(Works).answer(0);
    for _ in 0..4 {
        flicker(world.wait(90));
    }
    assert_eq!(world.state(), "Halted 1: 100");
}

#[test]
fn a_change_that_needed_no_sync_needs_no_soak() {
    let mut world = World::running(&THREE, &[("soak", "1h")]);
    let before: Vec<_> = world.apps.iter().map(|app| app.member.report.clone()).collect();
    world.commit(Works).tell(0, |it| it.clone_from(&before[0])).answer(1);
    assert_eq!(world.wait(3599).state(), "Progressing 2: 110");
}

#[test]
fn a_sync_is_requested_once_and_only_where_none_would_begin() {
    let out_of_sync = |report: &mut Report| {
        *report = Report::new("OutOfSync", "Healthy", &[]);
        report.reach = Reach::Reported;
    };
    for is_automated in [true, false] {
        let mut world = World::running(&THREE, &[]);
        world.apps[0].member.is_automated = is_automated;
        world.commit(Works).tell(0, out_of_sync).wait(60).settle();
        assert_eq!(world.syncs, if is_automated { vec![] } else { vec![0] });
    }
    // An automated policy does not repeat a sync that has failed.
    let mut world = World::running(&THREE, &[]);
    world.commit(FailsToSync).answer(0).request = Some(Request::Retry { change: 2 });
    assert_eq!(
        (world.settle().wait(60).state().as_str(), &world.syncs[..]),
        ("Progressing 1: 100", &[0][..])
    );
    let now = world.now;
    world.tell(0, |it| (it.sync, it.sync_started) = (Some(SyncPhase::Failed), Some(now)));
    assert_eq!(world.state(), "Halted 1: 100");
}

#[test]
fn a_sync_that_a_failed_change_has_left_running_is_replaced() {
    // With a stuck PreSync hook, nothing of the bad change has been applied.
    for (is_automated, sync) in [(false, "OutOfSync"), (true, "OutOfSync"), (false, "Synced")] {
        for (annotations, has_failed) in [(&[ROLLBACK][..], true), (&[], true), (&[], false)] {
            let mut world = World::running(&THREE, annotations);
            world.apps[0].member.is_automated = is_automated;
            let started = world.commit(Hangs).wait(1).now;
            let stuck = |report: &mut Report| {
                *report = Report::new(sync, "Healthy", &[]);
                report.reach = Reach::Reported;
                report.add_sync("Running", Some(started));
            };
            world.tell(0, stuck).wait(if has_failed { 900 } else { 1 });
            if annotations.is_empty() {
                world.commit(Works);
            }
            assert_eq!(world.syncs.len(), 0);
            let case = format!("{is_automated} {sync} {annotations:?} {has_failed}");
            assert_eq!(
                world.tell(0, stuck).wait(60).syncs.len(),
                usize::from(has_failed),
                "{case}"
            );
        }
    }
}

#[test]
fn a_lost_record_counts_on_from_the_marks() {
    let world = World::new(&THREE, &[]);
    let plan = plan(Observed {
        record: world.record,
        policy: &world.policy,
        members: &[],
        highest_mark: 7,
        newer: Some(towline_schema::rollout::Change::default()),
        request: None,
        inputs: Inputs::Read,
        standstill: None,
        now: world.now,
    });
    assert_eq!(plan.record.current.change.number, 8);
}

#[test]
fn a_change_that_no_step_selects_waits_and_new_selectors_stage_it() {
    let mut world = World::new(&THREE, &[]);
    let select = |world: &mut World, steps: [Option<usize>; 3]| {
        world.apps.iter_mut().zip(steps).for_each(|(app, step)| app.member.step = step);
        world.record.selectors.clear();
        world.settle().state()
    };
    select(&mut world, [None; 3]);
    assert_eq!(world.commit(Works).wait(9999).state(), "Progressing 1: ---");
    select(&mut world, [Some(1), None, None]);
    assert_eq!(world.answer(0).state(), "Completed 3: 0--");
    assert_eq!(select(&mut world, [Some(1), Some(2), Some(3)]), "Progressing 2: 00-");
}

#[test]
fn a_held_prune_holds_up_no_rollback() {
    let mut world = World::running(&[(1, "null"), (2, "1")], &[]);
    world.commit(Works).finish(|_| {});
    world.request = Some(Request::Undo { change: 2, to: None });
    assert_eq!(world.settle().state(), "RollingBack 2: 101");
    for app in [1, 2] {
        world.hear(app);
        world.tell(app, |it| (it.is_synced, it.hold) = (Some(false), Some("a claim".into())));
    }
    assert_eq!(world.answer(0).state(), "RolledBack 1: 000");
    assert_eq!(world.record.current.unrecovered.len(), 2);
}

#[test]
fn what_is_no_fault_of_a_change_gets_time_to_pass() {
    // A fetch fails during the soak.
    let mut world = World::running(&THREE, &[("soak", "1h")]);
    world
        .commit(Works)
        .answer(0)
        .wait(99)
        .tell(0, |it| (it.is_synced, it.error) = (None, Some("?".into())));
    assert_eq!(world.wait(44).state(), "Progressing 1: 100");
    assert_eq!(world.wait(1).state(), "Halted 1: 100");

    // The first fetch of a new Application is ahead of its credential.
    let mut world = World::new(&THREE, &[]);
    world.commit(Works).tell(0, |it| (it.reach, it.error) = (Reach::Reported, Some("?".into())));
    assert!(world.wait(29).state().starts_with("Progressing 1"));
    assert!(world.wait(1).state().starts_with("Halted 1"));

    // The sync of a fix takes long.
    let mut world = World::running(&THREE, &[]);
    world
        .commit(Degrades)
        .answer(0)
        .commit(Degrades)
        .answer(0)
        .tell(0, |it| it.sync = Some(SyncPhase::Running));
    assert_eq!(world.wait(800).state(), "Progressing 1: 200");

    // The hub was away until after the deadline.
    let mut world = World::running(&THREE, &[]);
    world.commit(Works).now += jiff::SignedDuration::from_hours(1);
    world.readiness = crate::Readiness::default();
    assert_eq!(world.settle().wait(44).state(), "Progressing 1: 100");
    assert_eq!(world.wait(1).state(), "Halted 1: 100");
}

#[test]
fn drift_that_the_policy_would_leave_is_synced() {
    let mut world = World::running(&THREE, &[]);
    let drifted = world.tell(0, |it| it.is_synced = Some(false)).apps[0].member.report.clone();
    assert_eq!(world.commit(Works).tell(0, |it| *it = drifted).wait(5).syncs, [0]);
}

#[test]
fn an_edited_record_stays_within_the_steps() {
    let mut world = World::running(&THREE, &[]);
    world.commit(Works);
    (world.record.steps, world.record.current.step) = (usize::MAX, usize::MAX - 1);
    assert_eq!(world.settle().record.current.step, 3);
}
