use std::{sync::Arc, time::Duration};

use serde_json::json;
use tokio::time::Instant;
use towline_schema::{
    details::Details,
    meta::{Meta, ObjectKey},
    report::{CUT_ANNOTATION, Problem, SET_LABEL},
};

use super::{
    Report,
    build::build,
    pace::Pace,
    plan::{Action, Observed, Owner, plan},
};
use crate::{
    Standing,
    testing::{decode, reported},
};

fn created(key: &ObjectKey, members: &[Arc<Standing>], owner: Owner<'_>) -> Report {
    match plan(&Observed { key, members, owner, live: None }) {
        Some(Action::Create(report)) => report,
        other => panic!("expected a creation, not {other:?}"),
    }
}

#[test]
fn entries_are_applications_and_totals_are_clusters() {
    let members = [
        reported("web", "west", "Synced", "Healthy"),
        reported("db", "east", "OutOfSync", "Progressing"),
        reported("api", "east", "Synced", "Healthy"),
    ];
    let (statuses, cut) = build(&members.map(Arc::new));
    let apps: Vec<_> = statuses.cluster_conditions.iter().map(|entry| &entry.app).collect();
    assert_eq!(
        apps,
        ["team/api/east/api-0a1b2", "team/db/east/db-0a1b2", "team/web/west/web-0a1b2"]
    );
    let totals = json!({"clusters": "2", "synced": "1", "notSynced": "1", "healthy": "1", "notHealthy": "1", "inProgress": "1"});
    assert_eq!((json!(statuses.summary), cut), (totals, None));
}

#[test]
fn resources_are_those_of_all_applications_without_repeats() {
    let deploying = |name, objects: &[&str]| {
        let objects: Vec<_> =
            objects.iter().map(|name| json!({"kind": "Service", "name": name})).collect();
        let resources = Details::of(&json!({"status": {"resources": objects}})).resources;
        Arc::new(Standing { resources, ..reported(name, "east", "Synced", "Healthy") })
    };
    let (statuses, _) = build(&[deploying("one", &["c", "b"]), deploying("two", &["b", "a"])]);
    assert_eq!(
        statuses.resources.iter().map(|resource| &resource.name).collect::<Vec<_>>(),
        ["a", "b", "c"]
    );
}

#[test]
fn five_thousand_failing_clusters_fit_with_exact_totals() {
    let problem = Problem { kind: "SyncError".into(), message: "<".repeat(1000) };
    let healthy = (0..1000).map(|n| reported("web", &format!("a-{n}"), "Synced", "Healthy"));
    let failing = (0..5000).map(|n| Standing {
        problems: vec![problem.clone()],
        ..reported("web", &format!("z-{n}"), "OutOfSync", "Degraded")
    });
    let members: Vec<_> = healthy.chain(failing).map(Arc::new).collect();
    let report = created(&ObjectKey::new("team", "shop"), &members, Owner::Unknown);

    assert!(json!(report).to_string().replace('<', r"\u003c").len() < 1024 * 1024);
    let (summary, entries) = (report.statuses.summary, &report.statuses.cluster_conditions);
    assert_eq!((summary.clusters.0, summary.healthy.0, summary.not_synced.0), (6000, 1000, 5000));
    assert!(entries.len() > 100 && entries.iter().all(|entry| entry.health_status == "Degraded"));
    let cut = format!("{} of 6000 entries", 6000 - entries.len());
    assert!(report.annotation(CUT_ANNOTATION).unwrap().starts_with(&cut));
}

#[test]
fn a_report_lives_as_long_as_its_set() {
    let key = ObjectKey::new("team", "shop");
    let set = decode(&json!({"metadata": {"uid": "1"}}));
    let (present, none) = (Owner::Present(&set), &[][..]);
    let some = &[Arc::new(reported("web", "east", "Synced", "Healthy"))][..];
    let (owned, unowned) = (created(&key, some, present), created(&key, some, Owner::Absent));
    let cases = [
        ("converged", some, present, Some(&owned), "nothing"),
        ("a set without pull Applications", none, present, None, "nothing"),
        ("the last deletion", none, present, Some(&owned), "replace"),
        ("the set arrives late", some, present, Some(&unowned), "replace"),
        ("the set never arrives", some, Owner::Absent, Some(&unowned), "nothing"),
        ("nothing is left", none, Owner::Absent, Some(&unowned), "delete"),
        ("deleted while the hub was down", some, Owner::Absent, Some(&owned), "delete"),
        ("deleted, with Applications lingering", some, Owner::Deleted, None, "nothing"),
        ("sets cannot be read", some, Owner::Unknown, Some(&owned), "nothing"),
    ];
    for (name, members, owner, live, expected) in cases {
        let action = match plan(&Observed { key: &key, members, owner, live }) {
            None => "nothing",
            Some(Action::Create(_)) => "create",
            Some(Action::Replace(_)) => "replace",
            Some(Action::Delete { .. }) => "delete",
        };
        assert_eq!(action, expected, "{name}");
    }
}

#[test]
fn a_cut_label_is_still_a_valid_one() {
    let key = ObjectKey::new("n".repeat(62), "shop");
    let members = [Arc::new(reported("web", "east", "Synced", "Healthy"))];
    assert_eq!(created(&key, &members, Owner::Unknown).label(SET_LABEL), Some(&*key.namespace));
}

#[test]
fn a_burst_is_coalesced_and_a_lone_change_is_not() {
    for (entries, expected) in [(500, 12), (1000, 7), (3500, 4), (100_000, 4)] {
        let (start, mut pace, mut writes) = (Instant::now(), Pace::default(), 0);
        for now in (0..1000).map(|change| start + Duration::from_millis(10) * change) {
            if pace.pause(now).is_none() {
                pace.charge(entries, now);
                writes += 1;
            }
        }
        assert_eq!(writes, expected, "{entries}");
        assert_eq!(pace.pause(start + Duration::from_secs(15)), None, "{entries}");
    }
}

#[test]
fn a_head_start_delays_the_first_write_and_no_other() {
    let (now, head_start) = (Instant::now(), Duration::from_millis(100));
    let mut pace = Pace::starting_at(now + head_start);
    assert_eq!([now, now + head_start].map(|at| pace.pause(at)), [Some(head_start), None]);
    pace.charge(500, now + head_start);
    assert_eq!(pace.pause(now + head_start), None);
}
