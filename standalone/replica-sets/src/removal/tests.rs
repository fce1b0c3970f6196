use towline_schema::{pull::wire::annotation::DELETION_APPROVED, work::ResourceIdentifier};

use super::*;
use crate::testing::{answer, delivered, parse, store};

const NOW: Timestamp = Timestamp::constant(100, 0);

fn running(rest: &str) -> ManifestWork {
    let mut work = delivered(&["Secret/a", "Secret/b"], rest);
    answer(&mut work);
    work
}

fn unwanted(work: &ManifestWork) -> Unwanted<'_> {
    let work = Replica::new(work).unwrap();
    Unwanted { work, cause: Cause::Intended, is_reachable: true, present_option: None }
}

/// What is done to a work until nothing is left to do, with an agent that answers each write.
fn course(work: &mut ManifestWork, plan: impl Fn(Unwanted<'_>) -> Step) -> String {
    let mut told = Vec::new();
    loop {
        let (deed, next) = match plan(unwanted(work)) {
            Step::Wait(_) => return told.join(" "),
            Step::Delete => return [told, vec!["delete".into()]].concat().join(" "),
            Step::Update(next) => ("update".into(), next),
            Step::Hold(next) => (format!("hold:{}", Hold::of(&next).unwrap().reason), next),
            Step::Arm(next) => ("arm".into(), next),
        };
        told.push(deed);
        let generation = work.generation();
        assert!(store(work, next), "a write changed nothing");
        if work.generation() != generation {
            assert_eq!(plan(unwanted(work)), Step::Wait(None), "it did not wait for the agent");
        }
        answer(work);
    }
}

/// The names of the objects that deleting the work would delete.
fn owned(work: &ManifestWork) -> String {
    let ids = Replica::new(work).unwrap().objects().iter().map(|it| it.resource_meta.id());
    ids.filter(|id| !work.spec.orphans(id)).map(|id| id.name).collect()
}

#[test]
fn a_work_takes_its_objects_along_only_if_nothing_speaks_for_asking_a_person() {
    use Cause::*;
    use Clearance::{Go, Settling};
    let cases = [
        (Intended, true, Go, "arm delete", "ab"),
        (Intended, true, Settling(Duration::from_secs(1)), "", ""),
        (Intended, true, Clearance::Hold, "hold:Brake", ""),
        (Intended, false, Go, "hold:ClusterUnreachable", ""),
        (FoundGone, true, Go, "hold:FoundGone", ""),
        (Released, false, Clearance::Hold, "update delete", ""),
    ];
    for (cause, is_reachable, brake, expected, deleted) in cases {
        let mut work = running("{}");
        let plan = |it: Unwanted<'_>| Unwanted { cause, is_reachable, ..it }.plan(brake, NOW);
        assert_eq!((&*course(&mut work, plan), &*owned(&work)), (expected, deleted));
        if expected.starts_with("hold") {
            assert_eq!(course(&mut work, |it| it.plan(Go, NOW)), "", "a hold never lapses");
            for (decision, expected) in [(DELETION_APPROVED, "ab"), (RELEASE, "")] {
                let mut work = work.clone();
                work.metadata.annotations.as_mut().unwrap().insert(decision.into(), "true".into());
                assert!(course(&mut work, plan).ends_with(" delete"));
                assert_eq!(owned(&work), expected, "{decision}");
            }
        }
    }
}

#[test]
fn an_object_stays_if_the_work_or_the_present_template_says_so() {
    let sparing = |name: &str| {
        let id: ResourceIdentifier =
            parse(&format!("{{resource: secrets, namespace: shop, name: {name}}}"));
        DeleteOption::sparing(vec![id])
    };
    let cases = [
        (DeleteOption::default(), sparing("a"), "b"),
        (sparing("a"), DeleteOption::default(), "b"),
        (sparing("a"), sparing("b"), ""),
        (DeleteOption::default(), DeleteOption::orphan(), ""),
        (DeleteOption::orphan(), sparing("a"), ""),
    ];
    for (own, present, expected) in cases {
        let mut work = running(&serde_json::json!({"deleteOption": own}).to_string());
        let present_option = Some(&present);
        let told =
            course(&mut work, |it| Unwanted { present_option, ..it }.plan(Clearance::Go, NOW));
        assert!(told.ends_with("delete"), "{told}");
        assert_eq!(owned(&work), expected, "{own:?} {present:?}");
    }
}

#[test]
fn a_work_that_the_brake_catches_armed_is_disarmed_again() {
    let mut work = running("{}");
    replica_set::arm(&mut work);
    assert_eq!(course(&mut work, |it| it.plan(Clearance::Hold, NOW)), "hold:Brake");
    assert_eq!(owned(&work), "");
}

#[test]
fn a_work_that_ocm_left_on_a_cluster_that_is_not_placed_is_held() {
    let mut work = running("{}");
    work.metadata.labels.as_mut().unwrap().remove(towline_schema::cluster::MADE_BY_LABEL);
    assert_eq!(course(&mut work, |it| it.plan(Clearance::Go, NOW)), "hold:FoundGone");
}

#[test]
fn a_work_that_no_agent_has_taken_up_goes_at_once_and_counts_for_nothing() {
    let work = delivered(&["Secret/a"], "{}");
    assert_eq!(unwanted(&work).plan(Clearance::Hold, NOW), Step::Delete);
    assert!(!unwanted(&work).is_destructive() && unwanted(&running("{}")).is_destructive());
}

#[test]
fn a_fresh_failure_to_apply_the_armed_work_gets_time_to_pass() {
    let mut work = running("{}");
    replica_set::arm(&mut work);
    work.status.as_mut().unwrap().conditions[0].status = "False".into();
    let at = |second| unwanted(&work).plan(Clearance::Go, Timestamp::constant(second, 0));
    assert_eq!([at(4), at(10)], [Step::Wait(Some(Duration::from_secs(6))), Step::Delete]);
}
