//! Where the clusters of a replica set are paced otherwise than Applications.

use towline_schema::rollout::{Members, Request, Wait, Wellbeing};

use super::world::{Fate::*, World};

/// A replica set whose first change has completed. It has a deadline only if it is given one.
fn running(steps: &[(usize, &str)], annotations: &[(&str, &str)]) -> World {
    let mut world = World::running(steps, annotations);
    world.policy.members = Members::Clusters;
    if annotations.iter().all(|(key, _)| *key != "deadline") {
        world.policy.steps.iter_mut().for_each(|step| step.deadline = None);
    }
    world
}

#[test]
fn a_cluster_keeps_its_place_through_its_own_soak() {
    let mut world = running(&[(3, "1")], &[("soak", "100s")]);
    assert_eq!(world.commit(Works).answer(0).wait(99).state(), "Progressing 1: 100");
    assert_eq!(world.wait(1).state(), "Progressing 1: 110");

    world.answer(1).wait(99).tell(1, |it| it.health = Wellbeing::Undecided).wait(50);
    world.tell(1, |it| it.health = Wellbeing::Healthy);
    assert_eq!(world.wait(99).state(), "Progressing 1: 110");
    assert_eq!(world.wait(1).answer(2).wait(99).state(), "Progressing 1: 111");
    assert_eq!(world.wait(1).state(), "Completed 1: 111");
}

#[test]
fn a_tolerated_failure_keeps_its_place_until_the_deadline_if_there_is_one() {
    let mut world = running(&[(2, "1")], &[("max-failures", "1"), ("deadline", "60s")]);
    assert_eq!(world.commit(Degrades).answer(0).wait(58).state(), "Progressing 1: 10");
    assert_eq!(world.wait(1).state(), "Progressing 1: 11");

    let mut world = running(&[(2, "1")], &[("max-failures", "1")]);
    assert_eq!(world.commit(Degrades).answer(0).wait(999_999).state(), "Progressing 1: 10");
    assert_eq!(world.tell(0, |it| it.health = Wellbeing::Healthy).state(), "Progressing 1: 11");
}

#[test]
fn a_manifest_that_is_refused_gets_time_to_be_applied() {
    let mut world = running(&[(2, "1")], &[]);
    assert_eq!(world.commit(FailsToRender).answer(0).wait(28).state(), "Progressing 1: 10");
    assert_eq!(world.wait(1).state(), "Halted 1: 10");
}

#[test]
fn a_cluster_that_hangs_keeps_out_neither_a_fix_nor_a_rollback() {
    let steps = [(1, "null"); 3];
    let mut world = running(&steps, &[]);
    assert_eq!(world.commit(Works).answer(0).wait(999_999).state(), "Progressing 2: 110");
    assert_eq!(world.commit(Works).state(), "Progressing 1: 210");

    world.request = Some(Request::Undo { change: 3, to: None });
    assert_eq!(world.settle().wait(899).state(), "RollingBack 2: 200");
    assert_eq!(world.wait(1).state(), "RollingBack 1: 000");
}

#[test]
fn a_mandatory_step_waits_while_it_is_empty() {
    for (is_mandatory, expected) in [(false, "Progressing 2: 1"), (true, "Progressing 1: 0")] {
        let mut world = running(&[(0, "null"), (1, "null")], &[]);
        world.policy.steps[0].is_mandatory = is_mandatory;
        assert_eq!(world.commit(Works).state(), expected);
        assert_eq!(world.record.waiting == Some(Wait::Answer), is_mandatory);
    }
}

#[test]
fn a_patient_step_neither_passes_nor_fails_until_its_clusters_recover() {
    let mut world = running(&[(2, "null"), (1, "null")], &[]);
    world.policy.steps[0].is_patient = true;
    assert_eq!(world.commit(Degrades).answer(0).answer(1).wait(9999).state(), "Progressing 1: 110");
    assert_eq!(world.record.current.failures.len(), 2);
    assert_eq!(world.commit(Degrades).record.good.as_ref().unwrap().number, 1);

    for cluster in [0, 1] {
        world.answer(cluster).tell(cluster, |it| it.health = Wellbeing::Healthy);
    }
    assert_eq!((&*world.state(), world.record.current.failures.len()), ("Progressing 2: 222", 0));
}
