//! What a change to a work tells of its held deletion, and above all how the hold ended.

use jiff::Timestamp;
use towline_schema::{meta::Meta, pull::PullWork, work::ManifestWork};

use super::{Change, event::Sighting};
use crate::HeldDeletion;

pub(super) fn news(
    old: Option<&ManifestWork>,
    new: Option<&ManifestWork>,
    now: Timestamp,
) -> Vec<Sighting> {
    let [before, after] = [old, new].map(|work| HeldDeletion::of(work?));
    let see = |hold: &Option<HeldDeletion>| hold.as_ref().map(|it| Sighting::of_hold(it, now));
    let Some(mut news) = Sighting::news(see(&before), see(&after)) else { return Vec::new() };
    if !news.is_end() {
        return vec![news];
    }
    let is_released = new.and_then(PullWork::new).is_some_and(PullWork::is_releasing);
    let release = is_released.then(|| {
        let mut release = news.clone();
        release.event.change = Change::Released;
        release
    });
    let outcome = if is_released {
        "The cluster keeps the Application, and the hub lets go of it."
    } else if new.is_some_and(|work| !work.is_deleting()) {
        "The deletion was called off."
    } else if before.is_some_and(|hold| hold.approved) {
        "The deletion goes ahead, as approved."
    } else {
        "The work was deleted without an approval."
    };
    news.event.message = Some(outcome.into());
    release.into_iter().chain([news]).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};
    use towline_schema::pull::wire::{annotation, label};

    use super::*;
    use crate::testing::{decode, merged};

    fn work(metadata: &Value) -> ManifestWork {
        let held = json!({
            "labels": {label::PULL: "true", label::HELD: "Brake"},
            "annotations": {annotation::HUB_NAME: "web"},
        });
        decode(&json!({"metadata": merged(held, metadata), "spec": {}}))
    }

    #[test]
    fn the_end_of_a_hold_says_how_it_came() {
        let marked = |key: &str| work(&json!({"annotations": {key: "true"}}));
        let (held, approved) = (work(&json!({})), marked(annotation::DELETION_APPROVED));
        let wanted_again = work(&json!({"labels": {label::HELD: null}}));
        let cases: [(_, _, &[&str], _); 6] = [
            (&held, Some(held.clone()), &[], ""),
            (&held, Some(approved.clone()), &["Approved"], ""),
            (&approved, None, &["Hold ended"], "as approved"),
            (&held, None, &["Hold ended"], "without an approval"),
            (&held, Some(wanted_again), &["Hold ended"], "called off"),
            (&held, Some(marked(annotation::RELEASE)), &["Released", "Hold ended"], "keeps"),
        ];
        for (old, new, titles, words) in cases {
            let news = news(Some(old), new.as_ref(), Timestamp::UNIX_EPOCH);
            let found: Vec<_> = news.iter().map(|it| it.event.change.title()).collect();
            assert_eq!(found, titles);
            let message = news.last().and_then(|it| it.event.message.clone()).unwrap_or_default();
            assert!(message.contains(words), "{message}");
        }
    }
}
