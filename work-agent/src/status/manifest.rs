//! The status of one manifest.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use towline_schema::{
    text::clip,
    work::{
        FeedbackValue, FieldValue, ManifestStatus, ManifestWorkStatus, ResourceMeta,
        StatusFeedback,
        wire::{
            annotation,
            condition::{APPLIED, AVAILABLE, FEEDBACK_SYNCED, PAUSED, POLLED},
            reason,
        },
    },
};

use super::{
    conditions::{FALSE, TRUE, UNKNOWN, at_generation, carry_over, condition, is_from_rule, now},
    feedback::Feedback,
};
use crate::error::Fault;

/// What a pass found out about a manifest.
pub(crate) struct Findings {
    pub(crate) applied: Condition,
    pub(crate) availability: Availability,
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
    let (status, reason, message) = match failed {
        None => (TRUE, reason::APPLIED, "Apply manifest complete".into()),
        Some((Fault::IgnoreFields(_), why)) => {
            (FALSE, reason::IGNORE_FIELDS_FAILED, format!("Failed to process ignoreFields: {why}"))
        }
        Some((Fault::WouldOverwriteOriginal, why)) => {
            (FALSE, reason::WOULD_OVERWRITE_ORIGINAL, format!("Not applied: {why}"))
        }
        Some((_, why)) => (FALSE, reason::APPLY_FAILED, format!("Failed to apply manifest: {why}")),
    };
    at_generation(condition(APPLIED, status, reason, message), generation)
}

/// The status of the same object as `meta`, wherever in the work it stood.
pub(crate) fn status_of<'a>(
    work: &'a ManifestWorkStatus,
    meta: &ResourceMeta,
) -> Option<&'a ManifestStatus> {
    let is_same = |status: &&ManifestStatus| is_same_object(&status.resource_meta, meta);
    let statuses = &work.resource_status.manifests;
    let in_place = usize::try_from(meta.ordinal).ok().and_then(|ordinal| statuses.get(ordinal));
    in_place.filter(is_same).or_else(|| statuses.iter().find(is_same))
}

pub(super) fn is_same_object(a: &ResourceMeta, b: &ResourceMeta) -> bool {
    (&a.name, &a.namespace, &a.kind, &a.group) == (&b.name, &b.namespace, &b.kind, &b.group)
}

impl Findings {
    pub(crate) fn into_status(
        self,
        meta: &ResourceMeta,
        previous: Option<&ManifestStatus>,
        generation: i64,
    ) -> ManifestStatus {
        let old_conditions = previous.map_or(&[][..], |manifest| &manifest.conditions);
        let old_values = previous.map_or(&[][..], |manifest| &manifest.status_feedback.values);
        let applied_generation = self.applied.observed_generation;
        let mut fresh = vec![self.applied, self.availability.condition()];
        let (mut values, mut rules) = (Vec::new(), Vec::new());
        match self.availability {
            Availability::Unidentified => {}
            Availability::Failed(_) => {
                values = old_values.to_vec();
                let still_said = |old: &&Condition| {
                    old.type_ == FEEDBACK_SYNCED || (is_from_rule(old) && old.type_ != AVAILABLE)
                };
                fresh.extend(old_conditions.iter().filter(still_said).cloned());
            }
            Availability::Absent { rules: left } => {
                rules.extend(left.into_iter().filter(|rule| rule.type_ != AVAILABLE));
            }
            Availability::Withheld => {
                fresh.push(feedback_failed("the work's executor may not read this object"));
            }
            Availability::Present { feedback, rules: evaluated } => {
                fresh.push(feedback_synced(feedback.as_ref()));
                (values, rules) = (feedback.map(|read| read.values).unwrap_or_default(), evaluated);
            }
        }
        if self.is_paused {
            let key = annotation::PAUSED;
            let message = format!("The object has the annotation {key}; remove it to resume");
            rules.push(condition(PAUSED, TRUE, reason::PAUSED, message));
        }
        if self.is_polled {
            let message = "The agent may not watch this kind, and polls it";
            rules.push(condition(POLLED, TRUE, reason::WATCH_FORBIDDEN, message));
        }
        for derived in rules {
            fresh.retain(|other| other.type_ != derived.type_);
            fresh.push(Condition {
                last_transition_time: now(),
                ..at_generation(derived, generation)
            });
        }

        // Readers tell a new generation and new values by these times.
        let is_carried = |old: &&Condition| {
            old.type_ != APPLIED || old.observed_generation == applied_generation
        };
        let mut conditions = carry_over(old_conditions.iter().filter(is_carried), fresh);
        if let Some(synced) =
            conditions.iter_mut().find(|new| new.type_ == FEEDBACK_SYNCED && new.status == TRUE)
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
    fn condition(&self) -> Condition {
        let available =
            |status, reason, message: &str| condition(AVAILABLE, status, reason, message);
        match self {
            Self::Unidentified => {
                available(UNKNOWN, reason::INCOMPLETE_META, "Resource meta is incomplete")
            }
            Self::Failed(why) => available(
                UNKNOWN,
                reason::FETCH_FAILED,
                &format!("Failed to fetch resource: {why}"),
            ),
            Self::Absent { .. } => {
                available(FALSE, reason::NOT_AVAILABLE, "Resource is not available")
            }
            Self::Withheld | Self::Present { .. } => {
                available(TRUE, reason::AVAILABLE, "Resource is available")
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
    let message = format!("Sync status feedback failed with error {why}");
    condition(FEEDBACK_SYNCED, FALSE, reason::FEEDBACK_FAILED, message)
}

/// Drops the feedback of the manifests that do not fit in `limit` bytes, and says so on each.
pub(super) fn limit_feedback(
    manifests: &mut [ManifestStatus],
    limit: usize,
    previous: &ManifestWorkStatus,
) {
    let mut room = limit;
    for manifest in manifests {
        if let Some(left) = room.checked_sub(manifest.status_feedback.values.iter().map(size).sum())
        {
            room = left;
            continue;
        }
        manifest.status_feedback.values.clear();
        let why = format!("the work's feedback exceeds {limit} bytes; ask for less");
        let earlier =
            status_of(previous, &manifest.resource_meta).map_or(&[][..], |old| &old.conditions);
        if let Some(synced) =
            manifest.conditions.iter_mut().find(|old| old.type_ == FEEDBACK_SYNCED)
        {
            *synced = carry_over(earlier, vec![feedback_failed(&why)]).remove(0);
        }
    }
}

/// Gives each long message an equal share of `limit` bytes. A second call changes nothing.
pub(super) fn limit_messages(manifests: &mut [ManifestStatus], limit: usize) {
    const LONG: usize = 128;
    let conditions = manifests.iter_mut().flat_map(|manifest| &mut manifest.conditions);
    let long: Vec<_> = conditions.filter(|condition| condition.message.len() >= LONG).collect();
    let share = limit.checked_div(long.len()).unwrap_or(limit).max(LONG + 4);
    for condition in long {
        condition.message = clip(&condition.message, share);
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
