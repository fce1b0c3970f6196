use std::fs;

use serde_json::json;
use towline_switch::State;

use super::{
    writing::{DAMAGED_FILE, FILE, WRITE_PAUSE},
    *,
};
use crate::{
    Standing,
    rollout::tests::{in_phase, shop, waiting_for},
    testing::reported,
};

fn web(sync: &str, revision: &str) -> Sighting {
    let standing =
        Standing { revision: Some(revision.into()), ..reported("web", "east", sync, "Healthy") };
    Sighting::of_standing(&standing, Timestamp::now())
}

fn on_disk(dir: &tempfile::TempDir) -> History {
    History::new(Retention { dir: Some(dir.path().into()), ..Retention::default() })
}

async fn write(history: &History, present: &[Sighting]) -> Result<(), Error> {
    history.write(&|| present.to_vec()).await
}

fn connection(store: &mut Option<Store>) -> &mut sqlx::SqliteConnection {
    let Some(Store::File(file)) = store else { panic!("the file should be open") };
    &mut file.0
}

async fn titles(history: &History, name: &str) -> Vec<&'static str> {
    let timeline =
        history.timeline(&ObjectKey::new("team", name), Topic::Everything, u16::MAX).await.unwrap();
    timeline.events.iter().map(|event| event.change.title()).collect()
}

#[test]
fn only_verdict_sync_health_revision_cluster_and_failure_are_news() {
    let failing = |reason: &str| Standing {
        reason: Some(reason.into()),
        ..reported("web", "east", "Synced", "Degraded")
    };
    let before = failing("a.yaml: pod web-5d4-x7k has restarted 6 times in 40s");
    let cases = [
        (failing("a.yaml: pod web-bcdfg has restarted 17 times in 1m20s"), false),
        (failing("b.yaml: pod web-5d4-x7k has restarted 6 times in 40s"), true),
        (Standing { frozen: true, ..before.clone() }, false),
        (Standing { sync: "OutOfSync".into(), ..before.clone() }, true),
        (Standing { health: "Healthy".into(), ..before.clone() }, true),
        (Standing { revision: None, ..before.clone() }, true),
        (Standing { cluster: "west".into(), ..before.clone() }, true),
    ];
    let see = |standing| Some(Sighting::of_standing(standing, Timestamp::UNIX_EPOCH));
    for (after, expected) in &cases {
        assert_eq!(Sighting::news(see(&before), see(after)).is_some(), *expected, "{after:?}");
    }
}

#[test]
fn an_event_of_a_later_release_still_reads() {
    let event = r#"{"at": "2026-01-01T00:00:00Z", "kind": "Moved", "to": "west"}"#;
    let event: Event = serde_json::from_str(event).unwrap();
    assert_eq!((event.change, event.delivery), (Change::Other, None));
}

#[tokio::test]
async fn the_same_events_are_news_however_the_sightings_are_batched() {
    let (ready, behind) = (web("Synced", "r1"), web("OutOfSync", "r1"));
    let gone = ready.end().unwrap();
    let sightings = [&gone, &ready, &ready, &behind, &gone, &gone, &behind, &ready, &ready];
    for size in 1..=sightings.len() {
        let history = History::new(Retention::default());
        write(&history, &[]).await.unwrap();
        for batch in sightings.chunks(size) {
            batch.iter().copied().cloned().for_each(|sighting| history.note(sighting));
            write(&history, &[]).await.unwrap();
        }
        let expected = ["Ready", "Pending", "Gone", "Pending", "Ready"];
        assert_eq!(titles(&history, "web").await, expected, "in batches of {size}");
    }
}

#[tokio::test]
async fn a_restart_records_only_what_changed_meanwhile() {
    let dir = tempfile::tempdir().unwrap();
    let on = Sighting::of_switch(&State::Enabled, Timestamp::now());
    let off = Sighting::of_switch(&State::Disabled, Timestamp::now());
    let starts = [
        (vec![on.clone(), web("Synced", "r1")], vec!["Ready"]),
        (vec![on, web("Synced", "r1")], vec!["Ready"]),
        (vec![off.clone(), web("OutOfSync", "r1")], vec!["Ready", "Switch off", "Pending"]),
        (vec![off.clone()], vec!["Ready", "Switch off", "Pending", "Gone"]),
        (vec![off], vec!["Ready", "Switch off", "Pending", "Gone"]),
    ];
    for (present, expected) in starts {
        let history = on_disk(&dir);
        write(&history, &present).await.unwrap();
        assert_eq!(titles(&history, "web").await, expected);
        assert_eq!(titles(&history, "shop").await, expected);
        assert!(titles(&history, "web' OR ''='").await.is_empty());
    }
}

#[tokio::test]
async fn agent_modes_key_is_news_only_once_it_has_left_on() {
    let dir = tempfile::tempdir().unwrap();
    write(&on_disk(&dir), &[web("Synced", "r1")]).await.unwrap();
    let starts = [
        (State::Enabled, vec!["Ready"]),
        (State::Disabled, vec!["Ready", "Agent mode off"]),
        (State::Disabled, vec!["Ready", "Agent mode off"]),
        (State::Enabled, vec!["Ready", "Agent mode off", "Agent mode on"]),
    ];
    for (state, expected) in starts {
        let (history, key) = (on_disk(&dir), Sighting::of_agent_switch(&state, Timestamp::now()));
        write(&history, &[key, web("Synced", "r1")]).await.unwrap();
        assert_eq!(titles(&history, "web").await, expected);
    }
}

#[tokio::test]
async fn age_and_size_bound_the_file_and_the_newest_stay() {
    const MAX_BYTES: u64 = 512 << 10;
    let dir = tempfile::tempdir().unwrap();
    let retention = Retention { max_bytes: MAX_BYTES, ..on_disk(&dir).0.retention.clone() };
    let history = History::new(retention);
    let mut ancient = web("OutOfSync", "r0");
    ancient.event.at -= Duration::from_hours(31 * 24);
    history.note(ancient);
    write(&history, &[web("Synced", "r0")]).await.unwrap();
    assert_eq!(titles(&history, "web").await, ["Ready"]);

    (1..=3000).for_each(|number| history.note(web("Synced", &format!("r{number}"))));
    write(&history, &[]).await.unwrap();
    assert!(fs::metadata(dir.path().join(FILE)).unwrap().len() <= MAX_BYTES);
    let timeline =
        history.timeline(&ObjectKey::new("team", "web"), Topic::Everything, 1).await.unwrap();
    assert_eq!(timeline.events[0].change, web("Synced", "r3000").event.change);
    assert!(timeline.truncated);
}

#[tokio::test(start_paused = true)]
async fn a_backlog_that_fills_up_cuts_the_pause_between_writes_short() {
    for (sightings, pause) in [(1, WRITE_PAUSE), (MAX_BACKLOG / 10, Duration::ZERO)] {
        let (history, started) = (History::new(Retention::default()), tokio::time::Instant::now());
        (0..sightings).for_each(|_| history.note(web("Synced", "r1")));
        history.until_write_is_due().await;
        assert_eq!(started.elapsed(), pause);
    }
}

#[tokio::test]
async fn a_write_waits_for_somebody_elses_lock() {
    let dir = tempfile::tempdir().unwrap();
    let history = on_disk(&dir);
    write(&history, &[web("Synced", "r1")]).await.unwrap();
    let mut other = store::File::open(Some(&dir.path().join(FILE))).await.unwrap().0;
    sqlx::query("BEGIN IMMEDIATE").execute(&mut other).await.unwrap();

    history.note(web("OutOfSync", "r1"));
    let mut writing = std::pin::pin!(write(&history, &[]));
    assert!(timeout(Duration::from_millis(200), &mut writing).await.is_err());
    sqlx::query("ROLLBACK").execute(&mut other).await.unwrap();
    writing.await.unwrap();
    assert_eq!(titles(&history, "web").await, ["Ready", "Pending"]);
}

#[tokio::test]
async fn a_full_disk_can_be_read_and_what_it_cost_is_marked() {
    let history = History::new(Retention::default());
    let limit_pages = async |sql: &'static str| {
        let mut store = history.0.store.lock().await;
        sqlx::query(sql).execute(connection(&mut store)).await.unwrap();
    };
    write(&history, &[web("OutOfSync", "r0")]).await.unwrap();
    limit_pages("PRAGMA max_page_count = 1").await;
    (0..MAX_BACKLOG + 2)
        .for_each(|number| history.note(web("Synced", &format!("r{}", number / 50))));
    let last = [web("OutOfSync", "last")];
    assert!(write(&history, &last).await.unwrap_err().is_disk_full());
    assert_eq!(titles(&history, "web").await, ["Pending"]);

    limit_pages("PRAGMA max_page_count = 100000").await;
    write(&history, &last).await.unwrap();
    let titles = titles(&history, "web").await;
    assert_eq!(titles.len(), 1 + MAX_BACKLOG / 50 + 2);
    assert_eq!(titles[titles.len() - 3..], ["Ready", "Pending", "Gap"]);
}

#[tokio::test]
async fn a_damaged_file_is_kept_and_a_new_one_begun() {
    for from in [0, 4096] {
        let dir = tempfile::tempdir().unwrap();
        write(&on_disk(&dir), &[web("OutOfSync", "r1")]).await.unwrap();
        let mut bytes = fs::read(dir.path().join(FILE)).unwrap();
        bytes[from..].fill(0x5a);
        fs::write(dir.path().join(FILE), &bytes).unwrap();

        let history = on_disk(&dir);
        write(&history, &[web("Synced", "r2")]).await.unwrap();
        assert_eq!(titles(&history, "web").await, ["Gap", "Ready"]);
        assert_eq!(fs::read(dir.path().join(DAMAGED_FILE)).unwrap(), bytes);
    }
}

#[tokio::test]
async fn each_milestone_of_a_rollout_is_recorded_once() {
    let dir = tempfile::tempdir().unwrap();
    let next = json!({"current": {"change": {"number": 3}, "step": 1}, "history": [
        {"change": {"number": 2, "revisions": ["r2"]}, "phase": "RolledBack"},
    ]});
    let failed_and_replaced = json!({"current": {"change": {"number": 4}, "step": 1}, "history": [
        {"change": {"number": 3}, "phase": "Halted"},
    ]});
    let course = [
        (waiting_for("Approval"), vec!["Completed", "Rollout began", "Needs approval"]),
        (waiting_for("Resume"), vec![]),
        (waiting_for("Approval"), vec![]),
        (json!({}), vec!["Step opened"]),
        (json!({"current": {"step": 3}}), vec!["Step opened"]),
        (in_phase("Halted"), vec!["Halted"]),
        (in_phase("RollingBack"), vec!["Rolling back"]),
        (next, vec!["Rolled back", "Rollout began", "Step opened"]),
        (failed_and_replaced, vec!["Halted", "Rollout began", "Step opened"]),
    ];
    let (running, mut before, mut expected) = (on_disk(&dir), None, Vec::<&str>::new());
    for (changes, news) in course {
        // The record's times are in 1970.
        let retention = Retention { max_age: Duration::MAX, ..on_disk(&dir).0.retention.clone() };
        let (set, restarted) = (shop(&changes), History::new(retention));
        write(&restarted, &Sighting::of_rollouts(&set, Timestamp::now())).await.unwrap();
        expected.extend(&news);
        assert_eq!(titles(&restarted, "shop").await, expected, "{changes}");

        running.note_rollouts(before.as_ref(), Some(&set));
        let noted = std::mem::take(&mut running.0.backlog.lock().sightings);
        let noted: Vec<_> = noted.iter().map(|it| it.event.change.title()).collect();
        assert!(news.iter().all(|title| noted.contains(title)), "{changes}: {noted:?}");
        before = Some(set);
    }
}

#[tokio::test]
async fn nothing_stays_for_good_of_a_set_that_is_gone() {
    let (dir, set) = (tempfile::tempdir().unwrap(), shop(&json!({})));
    let present = Sighting::of_rollouts(&set, Timestamp::UNIX_EPOCH);
    let start = |max_age| History::new(Retention { max_age, ..on_disk(&dir).0.retention.clone() });
    let subjects = async |history: &History, present: &[Sighting]| {
        write(history, present).await.unwrap();
        let mut store = history.0.store.lock().await;
        let count = sqlx::query_scalar::<_, u64>("SELECT count(*) FROM subjects");
        count.fetch_one(connection(&mut store)).await.unwrap()
    };
    let running = start(Duration::MAX);
    assert_eq!(subjects(&running, &present).await, 3);
    running.note_rollouts(Some(&set), None);
    assert_eq!(subjects(&running, &[]).await, 0);
    assert_eq!(titles(&running, "shop").await.len(), 3);

    // One that goes while the hub is down is forgotten at a start after its events have expired.
    assert_eq!(subjects(&start(Duration::MAX), &present).await, 3);
    assert_eq!(subjects(&start(Duration::ZERO), &[]).await, 3);
    assert_eq!(subjects(&start(Duration::ZERO), &[]).await, 0);
}

#[test]
fn a_state_is_spelled_as_in_released_files() {
    let state = json!(web("Synced", "r1").state());
    let status = json!({
        "kind": "Status", "verdict": "Ready", "sync": "Synced", "health": "Healthy", "revision": "r1",
    });
    assert_eq!(state, json!(["east", status]));
}
