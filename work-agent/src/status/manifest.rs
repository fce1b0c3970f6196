//! The status of one manifest.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use towline_schema::work::{
    FeedbackValue, FieldValue, ManifestStatus, ManifestWorkStatus, ResourceMeta, StatusFeedback,
    wire::{
        annotation,
        condition::{APPLIED, AVAILABLE, FEEDBACK_SYNCED, PAUSED, POLLED},
        reason,
    },
};

use super::{
    FALSE, TRUE, UNKNOWN, at_generation, carry_over, condition, entry_for, is_from_rule, now,
    shorten,
};
use crate::{error::Fault, status::feedback::Feedback};

/// What a pass found out about a manifest.
pub(crate) struct Entry {
    pub(crate) applied: Condition,
    pub(crate) sight: Availability,
    pub(crate) is_paused: bool,
    pub(crate) is_polled: bool,
}

/// What was seen of its object.
pub(crate) enum Availability {
    Unidentified,
    Failed(String),
    Absent {
        rules: Vec<Condition>,
    },
    /// It exists, but the work's executor may not read it.
    Withheld,
    Present {
        feedback: Option<Feedback>,
        rules: Vec<Condition>,
    },
}

/// The `Applied` condition, given the fault and its description if there was one.
pub(crate) fn applied(failed: Option<(&Fault, String)>, generation: i64) -> Condition {
    let applied = match failed {
        None => condition(APPLIED, TRUE, reason::APPLIED, "Apply manifest complete"),
        Some((Fault::IgnoreFields(_), why)) => condition(
            APPLIED,
            FALSE,
            reason::IGNORE_FIELDS_FAILED,
            format!("Failed to process ignoreFields: {why}"),
        ),
        Some((Fault::WouldOverwriteOriginal, why)) => condition(
            APPLIED,
            FALSE,
            reason::WOULD_OVERWRITE_ORIGINAL,
            format!("Not applied: {why}"),
        ),
        Some((_, why)) => condition(
            APPLIED,
            FALSE,
            reason::APPLY_FAILED,
            format!("Failed to apply manifest: {why}"),
        ),
    };
    at_generation(applied, generation)
}

impl Entry {
    pub(crate) fn finish(
        self,
        meta: &ResourceMeta,
        previous: Option<&ManifestStatus>,
        generation: i64,
    ) -> ManifestStatus {
        let old_conditions = previous.map_or(&[][..], |entry| &entry.conditions);
        let old_values = previous.map_or(&[][..], |entry| &entry.status_feedback.values);
        let applied_generation = self.applied.observed_generation;
        let mut fresh = vec![self.applied, self.sight.availability()];
        let (mut values, mut rules) = (Vec::new(), Vec::new());
        match self.sight {
            Availability::Unidentified => {}
            Availability::Failed(_) => {
                values = old_values.to_vec();
                let still_said = |it: &&Condition| {
                    it.type_ == FEEDBACK_SYNCED || (is_from_rule(it) && it.type_ != AVAILABLE)
                };
                fresh.extend(old_conditions.iter().filter(still_said).cloned());
            }
            Availability::Absent { rules: left } => {
                rules.extend(left.into_iter().filter(|it| it.type_ != AVAILABLE));
            }
            Availability::Withheld => {
                fresh.push(feedback_failed("the work's executor may not read this object"));
            }
            Availability::Present { feedback, rules: evaluated } => {
                fresh.push(feedback_synced(feedback.as_ref()));
                (values, rules) = (feedback.map(|it| it.values).unwrap_or_default(), evaluated);
            }
        }
        if self.is_paused {
            let message = format!(
                "The object has the annotation {}; remove it to resume",
                annotation::PAUSED
            );
            rules.push(condition(PAUSED, TRUE, reason::PAUSED, message));
        }
        if self.is_polled {
            rules.push(condition(
                POLLED,
                TRUE,
                reason::WATCH_FORBIDDEN,
                "The agent may not watch this kind, and polls it",
            ));
        }
        for derived in rules {
            fresh.retain(|it| it.type_ != derived.type_);
            fresh.push(Condition {
                last_transition_time: now(),
                ..at_generation(derived, generation)
            });
        }

        // Readers tell a new generation and new values by these times.
        let is_carried =
            |it: &&Condition| it.type_ != APPLIED || it.observed_generation == applied_generation;
        let mut conditions = carry_over(old_conditions.iter().filter(is_carried), fresh);
        if let Some(synced) =
            conditions.iter_mut().find(|it| it.type_ == FEEDBACK_SYNCED && it.status == TRUE)
            && values != old_values
        {
            synced.last_transition_time = now();
        }
        ManifestStatus {
            resource_meta: meta.clone(),
            status_feedback: StatusFeedback { values },
            conditions,
        }
    }
}

impl Availability {
    fn availability(&self) -> Condition {
        match self {
            Self::Unidentified => condition(
                AVAILABLE,
                UNKNOWN,
                reason::INCOMPLETE_META,
                "Resource meta is incomplete",
            ),
            Self::Failed(why) => condition(
                AVAILABLE,
                UNKNOWN,
                reason::FETCH_FAILED,
                format!("Failed to fetch resource: {why}"),
            ),
            Self::Absent { .. } => {
                condition(AVAILABLE, FALSE, reason::NOT_AVAILABLE, "Resource is not available")
            }
            Self::Withheld | Self::Present { .. } => {
                condition(AVAILABLE, TRUE, reason::AVAILABLE, "Resource is available")
            }
        }
    }
}

fn feedback_synced(feedback: Option<&Feedback>) -> Condition {
    match feedback.map(|feedback| feedback.errors.as_slice()) {
        None => condition(FEEDBACK_SYNCED, TRUE, reason::NO_FEEDBACK, ""),
        Some([]) => condition(FEEDBACK_SYNCED, TRUE, reason::FEEDBACK_SYNCED, ""),
        Some([only]) => feedback_failed(only),
        Some(several) => feedback_failed(&format!("[{}]", several.join(", "))),
    }
}

fn feedback_failed(why: &str) -> Condition {
    condition(
        FEEDBACK_SYNCED,
        FALSE,
        reason::FEEDBACK_FAILED,
        format!("Sync status feedback failed with error {why}"),
    )
}

/// Drops the feedback of the entries that do not fit in `limit` bytes, and says so on each.
pub(super) fn limit_feedback(
    entries: &mut [ManifestStatus],
    limit: usize,
    previous: &ManifestWorkStatus,
) {
    let mut room = limit;
    for entry in entries {
        if let Some(left) = room.checked_sub(entry.status_feedback.values.iter().map(size).sum()) {
            room = left;
            continue;
        }
        entry.status_feedback.values.clear();
        let mut failed =
            feedback_failed(&format!("the work's feedback exceeds {limit} bytes; ask for less"));
        let earlier =
            entry_for(previous, &entry.resource_meta).and_then(|it| it.condition(FEEDBACK_SYNCED));
        if let Some(earlier) = earlier.filter(|it| it.status == FALSE) {
            failed.last_transition_time = earlier.last_transition_time.clone();
        }
        entry
            .conditions
            .iter_mut()
            .filter(|it| it.type_ == FEEDBACK_SYNCED)
            .for_each(|it| *it = failed.clone());
    }
}

/// Gives each long message an equal share of `limit` bytes. A second call changes nothing.
pub(super) fn limit_messages(entries: &mut [ManifestStatus], limit: usize) {
    const LONG: usize = 128;
    let conditions = entries.iter_mut().flat_map(|entry| &mut entry.conditions);
    let long: Vec<_> = conditions.filter(|it| it.message.len() >= LONG).collect();
    let share = limit.checked_div(long.len()).unwrap_or(limit).max(LONG);
    for condition in long {
        shorten(&mut condition.message, share);
    }
}

fn size(value: &FeedbackValue) -> usize {
    const FRAME: usize = 64;
    match &value.field_value {
        FieldValue::String(text) | FieldValue::JsonRaw(text) => {
            FRAME + value.name.len() + text.len()
        }
        _ => FRAME + value.name.len(),
    }
}
