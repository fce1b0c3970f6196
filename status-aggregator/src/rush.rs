//! Letting a burst of deliveries go ahead of the writes that would only say "on its way".

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use towline_runtime::Burst;
use towline_schema::{argo::Application, pull::PullWork};

use crate::{Board, Stage, Standing, Verdict};

/// No Application goes without a status for longer, however long the burst lasts.
const LONGEST: SignedDuration = SignedDuration::from_secs(30);

/// Knows whether many new works are being delivered. Clones share one count.
#[derive(Clone, Default)]
pub(crate) struct Rush {
    /// Of the writes to unanswered works.
    pub(crate) burst: Burst,
}

impl Rush {
    pub(crate) fn on(board: &Board) -> Self {
        let rush = Self::default();
        let burst = rush.burst.clone();
        board.sources().works.subscribe_to_changes(move |_, new| {
            if new.and_then(PullWork::new).is_some_and(|work| work.work().status.is_none()) {
                burst.count();
            }
        });
        rush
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
        let can_wait = self.burst.is_on()
            && standing.verdict() == Verdict::Pending
            && standing.stage != Stage::Reported
            && app.status.health.status.is_empty()
            && age < LONGEST;
        can_wait.then(|| (LONGEST - age).unsigned_abs())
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
        rush.burst.count();
        assert_eq!(rush.patience(&new, &on_its_way, now), None);
        while !rush.burst.is_on() {
            rush.burst.count();
        }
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
        tokio::time::advance(Duration::from_secs(1)).await;
        assert_eq!(rush.patience(&new, &on_its_way, now), None);
    }
}
