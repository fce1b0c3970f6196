//! Automated prunes that a cluster holds, as its works tell of them.

use serde_json::json;
use towline_runtime::{Api, Client, Error};
use towline_schema::{
    argo::Application,
    details::{Details, HeldPrune},
    meta::Meta,
    pull::{self, PullWork},
    sync::annotation::PRUNE_APPROVED,
};

/// The prune that the work's copy holds, unless the copy is on its way out.
pub(super) fn held(work: PullWork<'_>) -> Option<HeldPrune> {
    let stays = work.hold().is_none() && !work.is_leaving();
    Details::from_feedback(work.copy_status().filter(|_| stays)?).held_prune
}

/// Whether the work carries the approval to its cluster.
pub(super) fn is_approved(work: PullWork<'_>, prune: &HeldPrune) -> bool {
    work.manifest().is_some_and(|copy| copy.annotation(PRUNE_APPROVED) == Some(&prune.id))
}

/// Puts the approval on the hub Application, from where it travels to the copy. Returns false if
/// that Application is no longer delivered by this work.
pub(super) async fn approve(
    client: &Client,
    work: PullWork<'_>,
    prune: &HeldPrune,
) -> Result<bool, Error> {
    annotate_application(client, work, PRUNE_APPROVED, &prune.id).await
}

pub(super) async fn annotate_application(
    client: &Client,
    work: PullWork<'_>,
    annotation: &str,
    value: &str,
) -> Result<bool, Error> {
    let (api, key) = (Api::<Application>::new(client), work.application());
    let app = api.get(&key).await?;
    if !app.as_ref().and_then(pull::target).is_some_and(|target| work.serves(target)) {
        return Ok(false);
    }
    let patch = json!({"metadata": {"annotations": {annotation: value}}});
    api.merge_patch(&key, &patch).await.map(|_| true)
}

/// The objects that the prune would remove, one on each line.
pub(super) fn objects(prune: &HeldPrune) -> String {
    let unnamed = prune.count.saturating_sub(prune.objects.len());
    let more = (unnamed > 0).then(|| format!("and {unnamed} more"));
    let lines: Vec<_> = prune.objects.iter().chain(&more).map(|line| format!("  {line}")).collect();
    lines.join("\n")
}
