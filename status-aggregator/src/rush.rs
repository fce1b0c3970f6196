//! Letting a burst of deliveries go ahead of the writes that would only say "on its way".

use std::{collections::HashSet, mem, sync::Arc, time::Duration};

use jiff::{SignedDuration, Timestamp};
use parking_lot::Mutex;
use tokio::{
    sync::Notify,
    time::{Instant, sleep_until},
};
use towline_schema::{argo::Application, meta::ObjectKey, pull::PullWork};

use crate::{Board, Stage, Standing, Verdict};

/// A burst has at least this many writes to unanswered works, none further apart than [`LULL`].
const LEAST: u32 = 20;
const LULL: Duration = Duration::from_secs(1);
/// No Application goes without a status for longer, however long the burst lasts.
const LONGEST: SignedDuration = SignedDuration::from_secs(30);

/// Knows whether many new works are being delivered. Clones share one count.
#[derive(Clone, Default)]
pub(crate) struct Rush {
    /// When the last write to an unanswered work was, and how many have come with no lull.
    writes: Arc<Mutex<Option<(Instant, u32)>>>,
}

/// The keys of one queue that wait for the end of a burst.
#[derive(Default)]
pub(crate) struct PutOff {
    keys: Mutex<HashSet<ObjectKey>>,
    has_keys: Notify,
}

impl Rush {
    pub(crate) fn on(board: &Board) -> Self {
        let rush = Self::default();
        let writes = Arc::clone(&rush.writes);
        board.sources().works.subscribe_to_changes(move |_, new| {
            if new.and_then(PullWork::new).is_some_and(|work| work.work().status.is_none()) {
                count(&mut writes.lock());
            }
        });
        rush
    }

    /// When the burst ends unless more comes, if there is one.
    fn end(&self) -> Option<Instant> {
        let (last, count) = (*self.writes.lock())?;
        Some(last + LULL).filter(|end| count >= LEAST && Instant::now() < *end)
    }

    /// How long it can wait at most to be told of an Application, if at all. Only that of a new one
    /// can, about which nothing has been claimed and nothing is known yet.
    pub(crate) fn patience(
        &self,
        app: &Application,
        standing: &Standing,
        now: Timestamp,
    ) -> Option<Duration> {
        let age = now.duration_since(app.metadata.creation_timestamp.as_ref()?.0).abs();
        let can_wait = self.end().is_some()
            && standing.verdict() == Verdict::Pending
            && standing.stage != Stage::Reported
            && app.status.health.status.is_empty()
            && age < LONGEST;
        can_wait.then(|| (LONGEST - age).unsigned_abs())
    }
}

impl PutOff {
    pub(crate) fn add(&self, key: ObjectKey) {
        self.keys.lock().insert(key);
        self.has_keys.notify_one();
    }

    /// For a key that has its pass, so that a long burst does not gather those that no longer wait.
    pub(crate) fn forget(&self, key: &ObjectKey) {
        self.keys.lock().remove(key);
    }

    /// Hands the keys to `resume` after each burst. It never returns.
    pub(crate) async fn resume_after(&self, rush: &Rush, resume: impl Fn(ObjectKey)) {
        loop {
            self.has_keys.notified().await;
            while let Some(end) = rush.end() {
                sleep_until(end).await;
            }
            let keys = mem::take(&mut *self.keys.lock());
            keys.into_iter().for_each(&resume);
        }
    }
}

fn count(writes: &mut Option<(Instant, u32)>) {
    let earlier = writes.filter(|(at, _)| at.elapsed() < LULL).map_or(0, |(_, count)| count);
    *writes = Some((Instant::now(), earlier.saturating_add(1)));
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::testing::{decode, reported};

    #[tokio::test(start_paused = true)]
    async fn only_the_lack_of_news_about_a_new_application_waits_for_a_burst() {
        let now: Timestamp = "2026-01-01T00:01:00Z".parse().unwrap();
        let app = |created: &str, health: &str| -> Application {
            let metadata = json!({"creationTimestamp": format!("2026-01-01T00:00:{created}Z")});
            decode(&json!({"metadata": metadata, "status": {"health": {"status": health}}}))
        };
        let at = |stage| Standing { stage, ..reported("web", "east", "Unknown", "Unknown") };
        let (rush, new, on_its_way) = (Rush::default(), app("59", ""), at(Stage::NotApplied));
        count(&mut rush.writes.lock());
        assert_eq!(rush.patience(&new, &on_its_way, now), None);
        (0..LEAST).for_each(|_| count(&mut rush.writes.lock()));
        let cases = [
            (app("59", ""), Stage::NotApplied, Some(Duration::from_secs(29))),
            (app("59", ""), Stage::ApplyFailed, None),
            (app("59", ""), Stage::Reported, None),
            (app("59", "Healthy"), Stage::NotApplied, None),
            (app("20", ""), Stage::NotApplied, None),
        ];
        for (app, stage, expected) in cases {
            assert_eq!(rush.patience(&app, &at(stage), now), expected, "{stage:?}");
        }
        tokio::time::advance(LULL).await;
        assert_eq!(rush.patience(&new, &on_its_way, now), None);
    }

    #[tokio::test(start_paused = true)]
    async fn what_still_waits_is_resumed_once_after_the_lull() {
        let (rush, started, resumed) = (Rush::default(), Instant::now(), Mutex::new(Vec::new()));
        let put_off = PutOff::default();
        let [waits, gives_up] = ["waits", "gives-up"].map(ObjectKey::cluster_scoped);
        let burst = async {
            for _ in 0..3 {
                (0..LEAST).for_each(|_| count(&mut rush.writes.lock()));
                for key in [&waits, &gives_up] {
                    put_off.add(key.clone());
                }
                tokio::time::sleep(LULL / 2).await;
            }
            put_off.forget(&gives_up);
            tokio::time::sleep(LULL * 9).await;
        };
        tokio::select! {
            () = burst => {}
            () = put_off.resume_after(&rush, |key| resumed.lock().push((key, started.elapsed()))) => {}
        }
        assert_eq!(*resumed.lock(), [(waits, LULL * 2)]);
    }
}
