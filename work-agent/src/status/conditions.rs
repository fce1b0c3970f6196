//! Making and reading the conditions of works and their manifests.

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use towline_schema::{
    condition::Condition as _,
    text::clip,
    work::wire::{
        condition::{APPLIED, AVAILABLE, COMPLETE, DELETION_FAILED, PAUSED, POLLED},
        reason,
    },
};

pub(crate) const TRUE: &str = "True";
pub(crate) const FALSE: &str = "False";
pub(crate) const UNKNOWN: &str = "Unknown";

const MAX_MESSAGE_BYTES: usize = 4096;

/// The present, as precisely as an API server keeps it.
pub(crate) fn now() -> Time {
    Time(Timestamp::from_second(Timestamp::now().as_second()).unwrap_or_default())
}

pub(super) fn condition(
    type_: &str,
    status: &str,
    reason: &str,
    text: impl AsRef<str>,
) -> Condition {
    Condition {
        type_: type_.into(),
        status: status.into(),
        reason: reason.into(),
        message: clip(text.as_ref(), MAX_MESSAGE_BYTES),
        last_transition_time: now(),
        observed_generation: None,
    }
}

pub(super) fn at_generation(condition: Condition, generation: i64) -> Condition {
    Condition { observed_generation: Some(generation), ..condition }
}

pub(crate) fn is_complete(conditions: &[Condition]) -> bool {
    conditions.iter().any(|condition| condition.type_ == COMPLETE && condition.status == TRUE)
}

pub(crate) fn is_applied(conditions: &[Condition], generation: i64) -> bool {
    conditions.iter().any(|applied| {
        applied.type_ == APPLIED
            && applied.status == TRUE
            && applied.observed_generation == Some(generation)
    })
}

pub(crate) fn is_from_rule(condition: &Condition) -> bool {
    condition.reason.starts_with(reason::RULE_PREFIX)
}

pub(super) fn is_ours(condition: &Condition) -> bool {
    [APPLIED, AVAILABLE, DELETION_FAILED, PAUSED, POLLED].contains(&condition.type_.as_str())
        || is_from_rule(condition)
}

/// Gives fresh conditions the order of the previous ones, and their times if the status is the same.
pub(super) fn carry_over<'a>(
    previous: impl IntoIterator<Item = &'a Condition>,
    mut fresh: Vec<Condition>,
) -> Vec<Condition> {
    let mut conditions = Vec::with_capacity(fresh.len());
    for old in previous {
        let Some(index) = fresh.iter().position(|new| new.type_ == old.type_) else { continue };
        let mut new = fresh.remove(index);
        new.keep_time_of(old);
        conditions.push(new);
    }
    conditions.extend(fresh);
    conditions
}
