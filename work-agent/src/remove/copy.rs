//! A copy whose work is being deleted. Nothing is applied to it any more, but its deletion may
//! wait for a hook or a person, so the hub must still hear of it and be able to answer.

use serde_json::{Map, Value};
use towline_runtime::Error;
use towline_schema::{
    details::{self, Details},
    meta::Meta,
    pull::PullWork,
    sync::annotation::DELETION_DECISIONS,
    work::{ManifestWork, ManifestWorkStatus},
};

use super::objects::Leaving;
use crate::metadata;

/// Gives the copy the decisions that are on its work, and puts what holds it up into `status`.
pub(super) async fn keep_in_touch(
    work: &ManifestWork,
    leaving: &Leaving,
    status: &mut ManifestWorkStatus,
) -> Result<(), Error> {
    let Some(pull) = PullWork::new(work) else { return Ok(()) };
    let Some((id, copy)) = pull.copy().and_then(|id| leaving.get_key_value(&*id)) else {
        return Ok(());
    };
    let live = copy.read().await?.map(|live| live.to_value());
    let Some(live) = live.filter(metadata::is_terminating) else { return Ok(()) };

    let news = |key: &str| {
        let value = work.annotation(key)?;
        (metadata::annotation(&live, key) != Some(value)).then(|| (key.into(), value.into()))
    };
    let decisions: Map<String, Value> = DELETION_DECISIONS.into_iter().filter_map(news).collect();
    if !decisions.is_empty() && !pull.is_frozen() {
        copy.merge_patch(&metadata::patch(&live, "annotations", &decisions.into())).await?;
    }
    if work.annotation(details::ANNOTATION) == Some(details::APPLICATION) {
        let mut entries = status.resource_status.manifests.iter_mut();
        if let Some(entry) = entries.find(|entry| entry.resource_meta.is(id)) {
            Details::of(&live).renew_obstacles(entry);
        }
    }
    Ok(())
}
