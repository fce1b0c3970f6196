//! Objects with `Prune=confirm` or `Delete=confirm` that wait for a person, as works tell of them.

use jiff::Timestamp;
use serde_json::json;
use towline_runtime::{Api, Client, Error};
use towline_schema::{
    details::{Details, HeldPrune},
    meta::Meta,
    pull::PullWork,
    sync::annotation::DELETION_CONFIRMED,
    work::ManifestWork,
};

use super::prune::annotate_application;

/// What the work's copy waits to remove.
pub(super) fn asked(work: PullWork<'_>) -> Option<HeldPrune> {
    let is_heard = work.work().is_deleting() || work.hold().is_none();
    let copy = work.copy_status().filter(|_| is_heard && !work.is_releasing())?;
    Details::from_feedback(copy).unconfirmed
}

/// Whether the work carries the confirmation to its cluster.
pub(super) fn is_given(work: PullWork<'_>, asked: &HeldPrune) -> bool {
    let copy = work.manifest().unwrap_or_default();
    let mut times =
        [copy.annotation(DELETION_CONFIRMED), work.work().annotation(DELETION_CONFIRMED)]
            .into_iter()
            .filter_map(|time| time?.parse::<Timestamp>().ok());
    times.any(|time| time >= asked.since)
}

/// Confirms with the time at which the cluster asked, so that this machine's clock plays no part
/// and nothing that is asked later is covered. Returns false if the work no longer delivers.
pub(super) async fn give(
    client: &Client,
    work: PullWork<'_>,
    asked: &HeldPrune,
) -> Result<bool, Error> {
    let time = asked.since.to_string();
    if !work.work().is_deleting() {
        return annotate_application(client, work, DELETION_CONFIRMED, &time).await;
    }
    // The Application may be gone, or be aimed at another cluster.
    let metadata = json!({"uid": work.work().uid_str(), "annotations": {DELETION_CONFIRMED: time}});
    let api = Api::<ManifestWork>::new(client);
    api.merge_patch(&work.work().key(), &json!({"metadata": metadata})).await.map(|_| true)
}
