//! Plans, as tables of situations and as properties of random histories.

mod histories;
mod world;

use std::time::Duration;

use serde_json::json;
use towline_schema::{
    pull::{HoldReason, PullWork, wire::annotation},
    work::ManifestWork,
};
use towline_switch::State;

use self::world::{CASCADE, World, doubt, pull};
use super::{Action, plan};
use crate::{brake::Clearance, notice::Refusal, routes::Routing};

/// A plan in a few words, such as `update east, delete west`.
fn summary(world: &World) -> String {
    let cluster = |work: &ManifestWork| work.metadata.namespace.clone().unwrap();
    let words = plan(&world.observe()).actions.into_iter().map(|action| match action {
        Action::Create(work) => format!("create {}", cluster(&work)),
        Action::Update(work) => format!("update {}", cluster(&work)),
        Action::Arm(work) => format!("arm {}", cluster(&work)),
        Action::Hold(work) => format!("hold {}", world::pull(&work).hold().unwrap().reason),
        Action::Delete(key) => format!("delete {}", key.namespace),
        Action::Take(..) => "take".into(),
        Action::LetGo(_) => "let go".into(),
        Action::SetConditions(conditions) if conditions.is_empty() => "clear".into(),
        Action::SetConditions(_) => "notify".into(),
    });
    words.collect::<Vec<_>>().join(", ")
}

/// Deletes the Application, and lets the hub arm its work.
fn arm(world: &mut World) {
    world.delete();
    world.step();
}

fn shipped_finalizers(world: &World) -> Vec<String> {
    pull(&world.works[0]).manifest().unwrap().metadata.finalizers.unwrap_or_default()
}

type Change = fn(&mut World);
type Case = (&'static str, Change, &'static str);

/// Each case changes a world in which the Application runs on `east`, and names the next plan.
fn check(cases: &[Case]) {
    for (name, change, expected) in cases {
        let mut world = World::delivered();
        change(&mut world);
        assert_eq!(summary(&world), *expected, "{name}");
    }
}

/// The hub's cache keeps a work decoded, at many times the size, if that is not so.
#[test]
fn a_work_decodes_from_its_own_json_as_it_was() {
    let changes: [Change; 4] =
        [|_| {}, World::request_sync, |w| w.set_labelled(false), World::delete];
    for change in changes {
        let mut world = World::delivered();
        change(&mut world);
        world.step();
        let decode = |work| serde_json::from_str(&serde_json::to_string(work).unwrap()).unwrap();
        let cached: ManifestWork = decode(&world.works[0]);
        assert!(cached.status.is_some());
        assert_eq!(decode(&cached), cached);
    }
}

#[test]
fn what_an_order_has_stopped_stays_frozen_until_a_thaw_although_the_switch_is_on() {
    // Each case names whether the work is frozen in the end, or `None` if it is gone.
    let cases: [(&str, Change, _); 6] = [
        ("left alone", |_| {}, Some(true)),
        ("edited", |w| w.set_revision("v2"), Some(true)),
        ("deleted", World::delete, Some(true)),
        ("thawed ahead of the sweep", World::thaw, Some(false)),
        ("delivered anew", |w| w.works.clear(), Some(false)),
        (
            "deleted and approved",
            |w| {
                w.delete();
                w.settle();
                w.mark_works(annotation::DELETION_APPROVED);
            },
            None,
        ),
    ];
    for (name, change, expected) in cases {
        let mut world = World::delivered();
        world.order.set_id(towline_schema::pull::Model::Basic, Some("1".into()));
        change(&mut world);
        world.settle();
        assert_eq!(world.works.first().map(|work| pull(work).is_frozen()), expected, "{name}");
        assert!(world.works.iter().all(|work| !world.order.stops(pull(work))), "{name}");
    }
}

/// Drops the label, and has agent mode find `cluster`.
fn aim(world: &mut World, cluster: &str) {
    world.set_labelled(false);
    world.app["spec"]["destination"] = json!({"name": cluster});
    world.routing = Routing::To { destination: cluster.into(), cluster: cluster.into() };
}

#[test]
fn only_an_edit_or_a_deletion_of_the_application_ends_a_work_in_agent_mode() {
    fn refused() -> Routing {
        Routing::Refused(Refusal::NotPlaced("east".into()))
    }
    // Each case names what the works are in the end.
    let cases: [Case; 9] = [
        ("converged", |_| {}, "east"),
        ("moved", |w| aim(w, "west"), "west"),
        ("deleted", World::delete, ""),
        ("left the placement", |w| w.routing = refused(), "east"),
        ("not yet read", |w| w.routing = Routing::Unread, "east"),
        ("agent mode is gone", |w| w.routing = Routing::Outside, "east frozen"),
        ("lost its status", |w| w.app["status"] = json!({}), "east"),
        (
            "lost it while unread",
            |w| (w.app["status"], w.routing) = (json!({}), Routing::Unread),
            "east",
        ),
        (
            "lost it while refused",
            |w| (w.app["status"], w.routing) = (json!({}), refused()),
            "east",
        ),
    ];
    let outcome = |world: &World| {
        let all = world.works.iter().map(pull);
        let states = all
            .map(|it| format!("{}{}", it.cluster(), if it.is_frozen() { " frozen" } else { "" }));
        states.collect::<Vec<_>>().join(", ")
    };
    for (name, change, expected) in cases {
        let mut world = World::delivered();
        aim(&mut world, "east");
        world.settle();
        change(&mut world);
        world.settle();
        assert_eq!(outcome(&world), expected, "{name}");
    }

    let mut world = World::delivered();
    aim(&mut world, "west");
    world.settle();
    assert_eq!(outcome(&world), "east frozen, west", "dropping the label is no move");
}

#[test]
fn a_deletion_is_held_if_the_application_had_just_left_agent_mode() {
    let aside = Routing::Aside(towline_schema::gitops::Rival::Principal(String::new()));
    let held = vec![Some(HoldReason::Frozen)];
    let cases = [
        (Routing::Outside, held.clone()),
        (aside, held),
        (Routing::Refused(Refusal::NotPlaced("east".into())), vec![]),
    ];
    for (routing, expected) in cases {
        for finalizers in [&[CASCADE][..], &[]] {
            let mut world = World::delivered();
            aim(&mut world, "east");
            world.set_finalizers(finalizers);
            world.settle();
            world.routing = routing.clone();
            world.delete();
            world.settle();
            let holds = world.works.iter().map(|work| pull(work).hold().map(|it| it.reason));
            assert_eq!(holds.collect::<Vec<_>>(), expected, "{routing:?} {finalizers:?}");
        }
    }
}

#[test]
fn delivery_writes_only_what_differs() {
    check(&[
        ("converged", |_| {}, ""),
        ("edited", |w| w.set_revision("v2"), "update east"),
        ("work lost", |w| w.works.clear(), "create east"),
        ("restored", World::recreate, ""),
        ("refused", |w| w.refusal = Some(Refusal::NoCluster), "notify"),
        ("too large", |w| w.set_revision(&"x".repeat(600_000)), "notify"),
        ("other namespace", |w| w.annotate(annotation::TARGET_NAMESPACE, "other"), "notify"),
        ("other cluster", |w| w.annotate(annotation::CLUSTER, "west"), "update east, create west"),
        ("unlabelled", |w| w.set_labelled(false), "update east"),
        ("sync requested", World::request_sync, "update east, take"),
    ]);
}

#[test]
fn the_switch_stops_delivery() {
    fn off(world: &mut World) {
        world.switch = State::Disabled;
        world.settle();
    }
    check(&[
        ("turned off", |w| w.switch = State::Disabled, "update east"),
        ("off and frozen", off, ""),
        (
            "on again",
            |w| {
                off(w);
                w.switch = State::Enabled;
            },
            "",
        ),
        (
            "edited while frozen",
            |w| {
                off(w);
                w.switch = State::Enabled;
                w.set_revision("v2");
            },
            "notify",
        ),
        (
            "requested while off",
            |w| {
                off(w);
                w.request_sync();
            },
            "notify",
        ),
        (
            "deleted while off",
            |w| {
                off(w);
                w.delete();
            },
            "hold Frozen",
        ),
        ("in doubt", |w| w.switch = doubt(), ""),
        (
            "edited in doubt",
            |w| {
                w.switch = doubt();
                w.set_revision("v2");
            },
            "notify",
        ),
        (
            "unlabelled in doubt",
            |w| {
                w.switch = doubt();
                w.set_labelled(false);
            },
            "",
        ),
        (
            "deleted in doubt",
            |w| {
                w.switch = doubt();
                w.delete();
            },
            "notify",
        ),
    ]);
}

#[test]
fn a_deletion_goes_through_only_when_nothing_speaks_against_it() {
    check(&[
        ("deleted", World::delete, "arm east"),
        ("armed, and not yet confirmed", arm, ""),
        (
            "armed and confirmed",
            |w| {
                arm(w);
                w.run_agent();
            },
            "delete east",
        ),
        (
            "the cluster rejects the armed copy",
            |w| {
                arm(w);
                w.applies = false;
                w.run_agent();
            },
            "hold FinalizersNotApplied",
        ),
        (
            "settling",
            |w| {
                w.delete();
                w.brake = Clearance::Settling(Duration::from_secs(1));
            },
            "",
        ),
        (
            "braked",
            |w| {
                w.delete();
                w.brake = Clearance::Hold;
            },
            "hold Brake",
        ),
        (
            "unreachable",
            |w| {
                w.delete();
                w.reachable = false;
            },
            "hold ClusterUnreachable",
        ),
        (
            "held",
            |w| {
                w.delete();
                w.reachable = false;
                w.step();
            },
            "let go",
        ),
        (
            "work gone",
            |w| {
                arm(w);
                w.run_agent();
                w.step();
            },
            "let go",
        ),
        (
            "no cascade",
            |w| {
                w.set_finalizers(&[]);
                w.delete();
            },
            "arm east",
        ),
        (
            "finalizer stripped",
            |w| {
                w.delete();
                w.set_finalizers(&[]);
            },
            "arm east",
        ),
        (
            "unlabelled at the last moment",
            |w| {
                w.set_labelled(false);
                w.set_finalizers(&[]);
                w.delete();
            },
            "hold Frozen",
        ),
        ("found gone", World::vanish, "hold FoundGone"),
        (
            "found gone, no cascade",
            |w| {
                w.set_finalizers(&[]);
                w.settle();
                w.vanish();
            },
            "arm east",
        ),
    ]);
}

#[test]
fn the_garbage_collectors_finalizer_never_reaches_the_copy() {
    let mut world = World::delivered();
    world.set_finalizers(&[CASCADE, "foregroundDeletion"]);
    arm(&mut world);
    assert_eq!(shipped_finalizers(&world), [CASCADE]);
}

#[test]
fn a_move_can_be_turned_back() {
    let mut world = World::delivered();
    world.healthy = false;
    for cluster in ["west", "east"] {
        world.annotate(annotation::CLUSTER, cluster);
        world.settle();
        assert_eq!(world.works.len(), 2);
    }
    world.healthy = true;
    world.settle();
    let clusters: Vec<_> = world.works.iter().map(|work| world::pull(work).cluster()).collect();
    assert_eq!(clusters, ["east"]);
}

#[test]
fn an_approval_that_predates_a_hold_does_not_count() {
    let mut world = World::delivered();
    world.mark_works(annotation::DELETION_APPROVED);
    world.vanish();
    world.settle();
    let hold = world::pull(&world.works[0]).hold().unwrap();
    assert_eq!((hold.reason, hold.approved), (HoldReason::FoundGone, false));
}

#[test]
fn a_request_is_not_repeated_when_the_hub_stops_before_taking_it() {
    let mut world = World::delivered();
    world.request_sync();
    world.step_partly(1);
    world.run_agent();
    world.run_argo();
    world.run_agent();
    assert_eq!(summary(&world), "take");
    world.settle();
    assert_eq!(world.syncs, 1);
    assert_eq!(world.app["operation"], json!(null));
}

#[test]
fn a_request_that_one_cluster_has_does_not_follow_a_move() {
    let mut world = World::delivered();
    world.request_sync();
    world.step_partly(1);
    world.annotate(annotation::CLUSTER, "west");
    assert_eq!(summary(&world), "take");
    world.step();
    world.step();
    let has_request = |work| pull(work).manifest().unwrap().operation.is_some();
    assert_eq!(world.works.iter().map(has_request).collect::<Vec<_>>(), [true, false]);
}

#[test]
fn an_approval_to_keep_the_workload_does_not_cover_a_cascade() {
    let mut world = World::delivered();
    (world.applies, world.brake) = (false, Clearance::Hold);
    world.set_finalizers(&[]);
    world.delete();
    for expected in ["hold FinalizersNotApplied", "delete east"] {
        world.settle();
        world.mark_works(annotation::DELETION_APPROVED);
        world.step();
        world.run_agent();
        assert_eq!(summary(&world), expected);
    }
}

#[test]
fn deleting_an_application_does_not_delete_a_work_that_was_left_elsewhere() {
    let mut world = World::delivered();
    let mut leftover = world.works[0].clone();
    (leftover.metadata.namespace, leftover.metadata.uid) = (Some("west".into()), Some("x".into()));
    world.works.push(leftover);
    world.delete();
    assert_eq!(summary(&world), "hold SecondWork, arm east");
}

#[test]
fn a_successor_on_another_cluster_takes_no_old_workload_along() {
    for last_finalizers in [&[][..], &[CASCADE]] {
        let mut world = World::delivered();
        world.set_finalizers(last_finalizers);
        world.settle();
        world.recreate();
        world.annotate(annotation::CLUSTER, "west");
        for _ in 0..10 {
            world.step();
            world.run_agent();
            let old = world.works.iter().map(pull).find(|work| work.cluster() == "east");
            match last_finalizers {
                [] => assert!(!old.is_some_and(PullWork::cascades)),
                _ => assert!(old.is_some()),
            }
        }
    }
}

#[test]
fn an_unlabelled_application_is_held_with_its_last_finalizers() {
    let mut world = World::delivered();
    world.set_labelled(false);
    world.settle();
    world.set_finalizers(&[]);
    world.delete();
    world.settle();
    let work = pull(&world.works[0]);
    assert!(work.hold().is_some() && !work.cascades());
}

#[test]
fn a_new_sync_request_replaces_one_that_the_spoke_rejects() {
    let mut world = World::delivered();
    world.applies = false;
    world.request_sync();
    world.app["operation"] = json!({"sync": {"misspelt": true}});
    world.settle();
    world.request_sync();
    world.step();
    world.applies = true;
    world.settle();
    assert_eq!((world.syncs, world.application().operation), (1, None));
}

#[test]
fn a_release_creates_no_copy_that_was_never_applied() {
    let mut world = World::delivered();
    world.works[0].status = None;
    world.set_labelled(false);
    world.mark_works(annotation::RELEASE);
    world.step();
    assert!(pull(&world.works[0]).is_frozen());
}

#[test]
fn whatever_stops_a_deletion_disarms_its_work() {
    let cases: [(&str, Change); 5] = [
        ("recreated", World::recreate),
        ("switched off", |w| w.switch = State::Disabled),
        ("braked", |w| w.brake = Clearance::Hold),
        ("unreachable", |w| w.reachable = false),
        ("released", |w| w.mark_works(annotation::RELEASE)),
    ];
    for (name, stop) in cases {
        let mut world = World::delivered();
        arm(&mut world);
        assert!(pull(&world.works[0]).is_armed());
        stop(&mut world);
        world.step();
        assert!(
            !pull(&world.works[0]).is_armed() && shipped_finalizers(&world).is_empty(),
            "{name}"
        );
    }
}

#[test]
fn a_work_that_was_written_armed_is_disarmed_in_any_state() {
    let cases: [(&str, Change); 6] = [
        ("delivered", |_| {}),
        ("frozen", |w| w.switch = State::Disabled),
        ("unlabelled", |w| w.set_labelled(false)),
        ("refused", |w| w.refusal = Some(Refusal::NoCluster)),
        ("held", World::vanish),
        ("moving", |w| w.annotate(annotation::CLUSTER, "west")),
    ];
    for (name, change) in cases {
        let mut world = World::delivered();
        world.healthy = false;
        change(&mut world);
        world.settle();
        let before = world.works[0].spec.clone();
        towline_schema::pull::arm(&mut world.works[0]);
        world.works[0].metadata.annotations.as_mut().unwrap().remove(annotation::CASCADE);
        world.settle();
        assert!(world.works[0].spec == before && pull(&world.works[0]).cascades(), "{name}");
    }
}

#[test]
fn a_work_that_cluster_remove_has_armed_is_disarmed_once_its_mark_lapses() {
    for (until, is_armed) in [("1970-01-01T00:01:00Z", true), ("1970-01-01T00:00:00Z", false)] {
        let mut world = World::delivered();
        towline_schema::pull::arm(&mut world.works[0]);
        let annotations = world.works[0].metadata.annotations.as_mut().unwrap();
        annotations.insert(annotation::ARMED_UNTIL.into(), until.into());
        world.settle();
        assert_eq!(pull(&world.works[0]).is_armed(), is_armed);
        assert_eq!(plan(&world.observe()).wake, is_armed.then_some(Duration::from_mins(1)));
    }
}

#[test]
fn a_thaw_repeats_no_request_that_the_old_cluster_of_a_move_has() {
    let mut world = World::delivered();
    world.healthy = false;
    for cluster in ["west", "east"] {
        world.annotate(annotation::CLUSTER, cluster);
        world.settle();
    }
    world.request_sync();
    world.step_partly(1);
    world.annotate(annotation::CLUSTER, "west");
    world.thaw();
    let has_request = |work| pull(work).manifest().unwrap().operation.is_some();
    assert_eq!(world.works.iter().map(has_request).collect::<Vec<_>>(), [true, false]);
}

#[test]
fn only_a_new_copy_on_the_hubs_own_cluster_gets_another_name() {
    let name = |world: &World| pull(&world.works[0]).copy().unwrap().name.clone();
    let mut world = World::delivered();
    world.is_aimed_at_hub = true;
    world.settle();
    assert_eq!(name(&world), "web");

    world.works.clear();
    for is_aimed_at_hub in [true, false] {
        world.is_aimed_at_hub = is_aimed_at_hub;
        world.settle();
        assert_eq!(name(&world), "web-hub-copy");
    }
}
