//! Waiting until a set's Applications follow its spec and its generators' inputs. Both waits end at
//! once if there is no such set, or if this user may not read it.

use std::time::Duration;

use serde_json::{Value, json};
use tokio::time::sleep;
use towline_runtime::Api;
use towline_schema::{
    argo::{ApplicationSet, set::REFRESH},
    meta::{Meta, ObjectKey},
};

use crate::commands::{rollout::Summary, terminal::printable};

const POLL: Duration = Duration::from_millis(250);

pub(super) async fn until_current(sets: &Api<ApplicationSet>, key: &ObjectKey) {
    while let Ok(Some(set)) = sets.get(key).await
        && (set.is_status_stale() || set.error().is_some())
        && !(set.is_rolling() && Summary::of(&set).has_failed())
    {
        sleep(POLL).await;
    }
}

/// Has the set's Git generators read again. The clusters may have a commit sooner than the hub,
/// which has then yet to add or edit Applications for it.
pub(super) async fn refresh(sets: &Api<ApplicationSet>, key: &ObjectKey) {
    // A refresh that is under way may have begun before the push.
    if !until_refreshed(sets, key).await.is_some_and(|set| may_lag(&set)) {
        return;
    }
    let patch = json!({"metadata": {"annotations": {REFRESH: "true"}}});
    if let Err(error) = sets.merge_patch(key, &patch).await {
        let cause = printable(&error.to_string());
        eprintln!("warning: the Git generators of {key} may not have read the commit yet: {cause}");
    }
    until_refreshed(sets, key).await;
}

async fn until_refreshed(sets: &Api<ApplicationSet>, key: &ObjectKey) -> Option<ApplicationSet> {
    loop {
        match sets.get(key).await.ok()?? {
            set if awaits_refresh(&set) => sleep(POLL).await,
            set => return Some(set),
        }
    }
}

pub(super) fn awaits_refresh(set: &ApplicationSet) -> bool {
    set.annotation(REFRESH).is_some() && may_lag(set)
}

/// In a rollout, no cluster gets a commit before the hub has generated the set from it.
fn may_lag(set: &ApplicationSet) -> bool {
    let spec = set.spec.as_ref().and_then(|spec| spec.parse().ok());
    set.rollouts().is_none() && spec.is_some_and(|spec| has_git_generator(&spec))
}

fn has_git_generator(parent: &Value) -> bool {
    parent["generators"].as_array().into_iter().flatten().any(|it| {
        it["git"].is_object() || has_git_generator(&it["matrix"]) || has_git_generator(&it["merge"])
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_git_generator_is_found_at_any_depth() {
        let (git, list) = (json!({"git": {}}), json!({"list": {"elements": [{"git": {}}]}}));
        let within = |kind: &str, inner: &Value| json!({kind: {"generators": [list, inner]}});
        let cases = [
            (within("merge", &within("matrix", &git)), true),
            (within("matrix", &list), false),
            (git, true),
            (json!(7), false),
        ];
        for (generator, expected) in cases {
            assert_eq!(has_git_generator(&json!({"generators": [generator]})), expected);
        }
    }
}
