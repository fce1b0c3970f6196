//! How an original is doing, in the terms of a work's feedback.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde_json::Value;

use super::REPORT;
use crate::{
    argo::Application,
    details::{Details, clip},
    meta::Meta,
    pull::wire::feedback,
    work::{FeedbackValue, FieldValue, ManifestStatus},
};

const OUTDATED: &str = "outdated";
const SINCE: &str = "since";
/// The hub reads no longer report. An agent's are far shorter.
const MAX_BYTES: usize = 64 * 1024;

/// What a mirror tells of its original: the values that a work would feed back about a copy.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Report(BTreeMap<String, String>);

impl Report {
    /// Reads a whole Application on a spoke.
    pub fn of(original: &Value) -> Self {
        let mut details = Details::of(original);
        // An inline password could be guessed from a fingerprint of the spec, so none is sent.
        let compared_to = details.compared_to.take();
        let is_outdated = compared_to.is_some_and(|it| !it.is_about(&original["spec"]));
        // The hub decides nothing for an original.
        (details.spec, details.held_prune, details.unconfirmed) = (None, None, None);

        let paths = feedback::RULES.into_iter();
        let paths = paths.chain([(SINCE, ".status.health.lastTransitionTime")]);
        let read = paths.filter_map(|(name, path)| {
            let value = original.pointer(&path.replace('.', "/"))?.as_str()?;
            Some((name.to_owned(), clip(value)))
        });
        let details = details.to_feedback().into_iter().filter_map(|value| {
            let text = value.field_value.as_str()?.to_owned();
            Some((value.name, text))
        });
        let outdated = is_outdated.then(|| (OUTDATED.to_owned(), "true".to_owned()));
        Self(read.chain(details).chain(outdated).collect())
    }

    /// Reads the report on a mirror. One that is missing, malformed or too long tells nothing.
    pub fn on(mirror: &Application) -> Self {
        let text = mirror.annotation(REPORT).filter(|text| text.len() <= MAX_BYTES);
        Self(text.and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default())
    }

    /// The value of the annotation.
    pub fn to_annotation(&self) -> String {
        serde_json::to_string(&self.0).unwrap_or_default()
    }

    /// One of the values that [`feedback::RULES`] names, unless it is empty.
    pub fn value(&self, name: &str) -> Option<String> {
        self.0.get(name).filter(|value| !value.is_empty()).map(|value| clip(value))
    }

    /// Whether the original's status is about an older spec.
    pub fn is_outdated(&self) -> bool {
        self.0.contains_key(OUTDATED)
    }

    /// When the original's health last changed, if its status tells.
    pub fn since(&self) -> Option<Timestamp> {
        self.0.get(SINCE)?.parse().ok()
    }

    /// The rest, within the bounds of any feedback.
    pub fn details(&self) -> Details {
        let value = |(name, text): (&String, &String)| FeedbackValue {
            name: name.clone(),
            field_value: FieldValue::String(text.clone()),
        };
        let mut status = ManifestStatus::default();
        status.status_feedback.values = self.0.iter().map(value).collect();
        Details::from_feedback(&status)
    }
}
