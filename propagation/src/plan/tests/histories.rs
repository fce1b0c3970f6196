//! What holds of every plan, whatever has happened before.

use proptest::{prelude::*, sample::select, test_runner::RngSeed};
use towline_schema::{
    meta::Meta,
    pull::{self, PullWork, Target, wire::annotation},
};
use towline_switch::State;

use super::world::{CASCADE, Life, World, doubt, pull};
use crate::{
    brake::Clearance,
    plan::{Action, plan},
};

#[derive(Clone, Copy, Debug)]
enum Event {
    Pass,
    /// The hub dies after the first write of a pass.
    Crash,
    Agent,
    Argo,
    Edit,
    Sync,
    Off,
    Doubt,
    On,
    Thaw,
    Label(bool),
    Cascade(bool),
    Aim(&'static str, &'static str),
    Delete,
    Vanish,
    Recreate,
    Reachable(bool),
    Brake(Clearance),
    Approve,
    Release,
}
use Event::*;

const ROUTINE: &[Event] =
    &[Pass, Pass, Pass, Crash, Agent, Agent, Argo, Edit, Sync, Sync, Off, Doubt, On, On, Thaw];
const UPHEAVAL: &[Event] = &[
    Label(true),
    Label(false),
    Cascade(true),
    Cascade(false),
    Aim("east", ""),
    Aim("west", ""),
    Aim("east", "other"),
    Delete,
    Vanish,
    Recreate,
    Reachable(true),
    Reachable(false),
    Brake(Clearance::Hold),
    Brake(Clearance::Go),
    Approve,
    Release,
];

fn apply(world: &mut World, event: Event, index: usize) {
    match event {
        Pass => drop(world.step()),
        Crash => drop(world.step_partly(1)),
        Agent => world.run_agent(),
        Argo => world.run_argo(),
        Off => world.switch = State::Disabled,
        Doubt => world.switch = doubt(),
        On => world.switch = State::Enabled,
        Vanish => world.vanish(),
        Recreate => world.recreate(),
        Reachable(reachable) => world.reachable = reachable,
        Brake(clearance) => world.brake = clearance,
        Approve => world.mark_works(annotation::DELETION_APPROVED),
        Release => world.mark_works(annotation::RELEASE),
        _ if world.life != Life::Stored => {}
        Edit => world.set_revision(&index.to_string()),
        Sync => world.request_sync(),
        Thaw => world.thaw(),
        Label(labelled) => world.set_labelled(labelled),
        Cascade(cascade) => world.set_finalizers(if cascade { &[CASCADE] } else { &[] }),
        Aim(cluster, namespace) => {
            world.annotate(annotation::CLUSTER, cluster);
            world.annotate(annotation::TARGET_NAMESPACE, namespace);
        }
        Delete => world.delete(),
    }
}

fn assert_may_go(world: &World, work: PullWork<'_>, wanted: Option<Target<'_>>) {
    assert!(world.switch.is_enabled(), "deleted while off");
    assert!(!wanted.is_some_and(|target| work.serves(target)), "deleted a wanted work");
    if !work.hold().is_some_and(|hold| hold.approved) {
        assert!(work.hold().is_none() && !work.is_frozen());
        assert!(world.reachable && world.brake == Clearance::Go);
    }
}

fn assert_safe(world: &World) {
    let app = world.application();
    let wanted = pull::target(&app).filter(|_| world.life == Life::Stored && !app.is_deleting());
    let live = |key| pull(world.works.iter().find(|work| work.key() == key).unwrap());
    for action in plan(&world.observe()).actions {
        let is_condition = matches!(action, Action::SetConditions(_));
        let is_arming = matches!(action, Action::Arm(_));
        assert!(is_condition || !matches!(world.switch, State::Doubt(_)), "wrote in doubt");
        match action {
            Action::Create(_) | Action::Take(..) => assert!(world.switch.is_enabled()),
            Action::Update(next) | Action::Arm(next) | Action::Hold(next) => {
                let (before, after) = (live(next.key()), pull(&next));
                if is_arming {
                    assert_may_go(world, before, wanted);
                }
                assert_eq!(after.is_armed(), is_arming, "only a deletion arms a work");
                let is_decided =
                    before.is_releasing() || before.hold().is_some_and(|hold| hold.approved);
                assert_eq!(before.copy(), after.copy(), "an update dropped the copy");
                assert!(after.is_frozen() || !before.is_frozen() || is_decided, "thawed unasked");
                assert!(after.is_frozen() || world.switch.is_enabled() || before.is_releasing());
            }
            Action::Delete(key) => {
                let work = live(key);
                if work.is_releasing() {
                    assert!(work.is_confirmed() && work.work().spec.orphans(&work.copy().unwrap()));
                    continue;
                }
                assert_may_go(world, work, wanted);
                let is_approved = work.hold().is_some_and(|hold| hold.approved);
                let is_untouched = work.work().status.is_none();
                assert!(
                    !work.cascades() || world.life == Life::Stored || is_approved || is_untouched,
                    "cascaded on no evidence"
                );
                assert!(
                    (work.is_armed() && work.is_confirmed()) || work.work().status.is_none(),
                    "deleted ahead of the spoke"
                );
            }
            Action::LetGo(_) => assert!(pull::is_labelled(&app)),
            Action::SetConditions(_) => {}
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 100,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn no_history_leads_to_an_unsafe_write_or_to_endless_ones(
        events in prop::collection::vec(prop_oneof![select(ROUTINE), select(UPHEAVAL)], 0..40),
    ) {
        let mut world = World::delivered();
        for (index, event) in events.into_iter().enumerate() {
            apply(&mut world, event, index);
            assert_safe(&world);
        }
        world.settle();
        let is_in_doubt = matches!(world.switch, State::Doubt(_));
        prop_assert!(is_in_doubt || !world.works.iter().any(|work| pull(work).is_armed()));
    }

    #[test]
    fn each_request_runs_exactly_once(events in prop::collection::vec(select(ROUTINE), 0..60)) {
        let (mut world, mut requests) = (World::delivered(), 0);
        for (index, event) in events.into_iter().enumerate() {
            // Asking for what is still on the hub Application changes nothing there.
            requests += usize::from(matches!(event, Sync) && world.app["operation"].is_null());
            apply(&mut world, event, index);
        }
        world.switch = State::Enabled;
        world.thaw();
        world.settle();
        prop_assert_eq!(world.syncs, requests);
    }
}
