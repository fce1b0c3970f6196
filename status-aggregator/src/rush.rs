//! Letting a burst of deliveries go ahead of the writes that would only say "on its way".

use std::{sync::Arc, time::Duration};

use jiff::{SignedDuration, Timestamp};
use parking_lot::Mutex;
use tokio::time::Instant;
use towline_schema::{argo::Application, pull::PullWork};

use crate::{Board, Stage, Standing, Verdict};

/// A burst has at least this many writes to unanswered works, none further apart than [`LULL`].
const LEAST: u32 = 20;
/// It is also when a write that has given way looks again.
pub(crate) const LULL: Duration = Duration::from_secs(1);
/// No Application goes without a status for longer, however long the burst lasts.
const LONGEST: SignedDuration = SignedDuration::from_secs(30);

/// Knows whether many new works are being delivered. Clones share it.
#[derive(Clone, Default)]
pub(crate) struct Rush(Arc<Mutex<Option<(Instant, u32)>>>);

impl Rush {
    pub(crate) fn on(board: &Board) -> Self {
        let rush = Self::default();
        let counter = rush.clone();
        board.sources().works.subscribe_to_changes(move |_, new| {
            if new.and_then(PullWork::new).is_some_and(|work| work.work().status.is_none()) {
                counter.count();
            }
        });
        rush
    }

    fn count(&self) {
        let mut last = self.0.lock();
        let earlier = last.filter(|(at, _)| at.elapsed() < LULL).map_or(0, |(_, count)| count);
        *last = Some((Instant::now(), earlier.saturating_add(1)));
    }

    /// Whether it can wait to be told of an Application. Only that of a new one can, about which
    /// nothing has been claimed and nothing is known yet.
    pub(crate) fn goes_before(
        &self,
        app: &Application,
        standing: &Standing,
        now: Timestamp,
    ) -> bool {
        let created = app.metadata.creation_timestamp.as_ref();
        self.0.lock().is_some_and(|(at, count)| count >= LEAST && at.elapsed() < LULL)
            && standing.verdict() == Verdict::Pending
            && standing.stage != Stage::Reported
            && app.status.health.status.is_empty()
            && created.is_some_and(|created| now.duration_since(created.0).abs() < LONGEST)
    }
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
        rush.count();
        assert!(!rush.goes_before(&new, &on_its_way, now));
        (0..LEAST).for_each(|_| rush.count());
        let cases = [
            (app("59", ""), Stage::NotApplied, true),
            (app("59", ""), Stage::ApplyFailed, false),
            (app("59", ""), Stage::Reported, false),
            (app("59", "Healthy"), Stage::NotApplied, false),
            (app("20", ""), Stage::NotApplied, false),
        ];
        for (app, stage, expected) in cases {
            assert_eq!(rush.goes_before(&app, &at(stage), now), expected, "{stage:?}");
        }
        tokio::time::advance(LULL).await;
        assert!(!rush.goes_before(&new, &on_its_way, now));
    }
}
