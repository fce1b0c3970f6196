//! The status of a whole work.

use std::{collections::BTreeMap, fmt::Display};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use towline_schema::{
    condition::set,
    meta::Meta,
    pull::wire::condition::STOPPED,
    work::{
        ManifestStatus, ManifestWork, ManifestWorkStatus, ResourceIdentifier, ResourceStatus,
        wire::{
            annotation,
            condition::{
                APPLIED, AVAILABLE, DELETING, DELETION_FAILED, PAUSED, POLLED, PROGRESSING,
            },
            reason,
        },
    },
};

use super::{
    conditions::{
        FALSE, TRUE, UNKNOWN, at_generation, carry_over, condition, is_from_rule, is_ours,
    },
    manifest,
};

/// Feedback beyond this would take a work past what etcd stores, and then no status is written.
const MAX_WORK_FEEDBACK_BYTES: usize = 512 * 1024;
/// Likewise for the long messages of all its manifests.
const MAX_WORK_MESSAGE_BYTES: usize = 128 * 1024;

/// Our status, together with the conditions that others have put on the work.
pub(crate) fn with_foreign_conditions(
    ours: &ManifestWorkStatus,
    work: &ManifestWork,
) -> ManifestWorkStatus {
    let mut status = ours.clone();
    let is_foreign = |other: &&Condition| !is_ours(other) && ours.condition(&other.type_).is_none();
    let present = work.status.iter().flat_map(|status| &status.conditions);
    status.conditions.extend(present.filter(is_foreign).cloned());
    status
}

/// What keeps objects that a work has let go of from being deleted.
#[derive(Default)]
pub(crate) struct Obstacles {
    pub(crate) paused: Vec<ResourceIdentifier>,
    /// What the spoke said when it refused.
    pub(crate) refusal: Option<String>,
}

impl Obstacles {
    fn conditions(&self, also_paused: Vec<ResourceIdentifier>) -> impl Iterator<Item = Condition> {
        let paused = name_some(also_paused.into_iter().chain(self.paused.clone())).map(|names| {
            let message = format!(
                "The annotation {} keeps the agent from changing {names}",
                annotation::PAUSED
            );
            condition(PAUSED, TRUE, reason::PAUSED, message)
        });
        let refused = |why| condition(DELETION_FAILED, TRUE, reason::DELETION_REFUSED, why);
        paused.into_iter().chain(self.refusal.as_ref().map(refused))
    }
}

/// Sums up the statuses of a work's manifests.
pub(crate) fn summarize(
    work: &ManifestWork,
    previous: &ManifestWorkStatus,
    mut manifests: Vec<ManifestStatus>,
    obstacles: &Obstacles,
) -> ManifestWorkStatus {
    if manifests.is_empty() {
        return ManifestWorkStatus::default();
    }
    manifests.sort_by_key(|manifest| manifest.resource_meta.ordinal);
    manifest::limit_feedback(&mut manifests, MAX_WORK_FEEDBACK_BYTES, previous);
    manifest::limit_messages(&mut manifests, MAX_WORK_MESSAGE_BYTES);
    let having = |type_| {
        let found = manifests.iter().filter(move |manifest| manifest.condition(type_).is_some());
        found.map(|manifest| manifest.resource_meta.id())
    };

    let mut summaries = from_rules(&manifests);
    if summaries.iter().all(|summary| summary.type_ != AVAILABLE) {
        summaries.insert(0, available(&manifests));
    }
    summaries.extend(obstacles.conditions(having(PAUSED).collect()));
    summaries.extend(name_some(having(POLLED)).map(|names| {
        let message = format!(
            "The agent may not watch the kind of {names}, and polls it; grant it list and watch"
        );
        condition(POLLED, TRUE, reason::WATCH_FORBIDDEN, message)
    }));
    let summaries = summaries.into_iter().map(|new| at_generation(new, work.generation()));
    let fresh = std::iter::once(applied(&manifests)).chain(summaries).collect();
    ManifestWorkStatus {
        conditions: carry_over(&previous.conditions, fresh),
        resource_status: ResourceStatus { manifests },
    }
}

/// For a work that could not be started on.
pub(crate) fn blocked(
    work: &ManifestWork,
    previous: &ManifestWorkStatus,
    cause: &impl Display,
) -> ManifestWorkStatus {
    let message = format!("Failed to apply manifest work: {cause}");
    let failed = condition(APPLIED, FALSE, reason::WORK_APPLY_FAILED, message);
    let mut status = previous.clone();
    status.conditions.retain(is_ours);
    set(&mut status.conditions, at_generation(failed, work.generation()));
    status
}

/// The status of a freeze order that is obeyed.
pub(crate) fn stopped(order: &ManifestWork) -> ManifestWorkStatus {
    let stopped = condition(STOPPED, TRUE, "Obeyed", "The agent enforces no work that it covers");
    let conditions = vec![at_generation(stopped, order.generation())];
    ManifestWorkStatus { conditions, ..ManifestWorkStatus::default() }
}

/// The status of a work that is being deleted. `obstacles` is given once it is known what waits.
pub(crate) fn deleting(work: &ManifestWork, obstacles: Option<&Obstacles>) -> ManifestWorkStatus {
    let mut status = work.status.clone().unwrap_or_default();
    let deleting =
        condition(DELETING, TRUE, reason::WORK_DELETING, "ManifestWork is being deleted");
    set(&mut status.conditions, at_generation(deleting, work.generation()));
    if let Some(obstacles) = obstacles {
        let mut fresh = status.conditions.clone();
        fresh.retain(|old| old.type_ != PAUSED && old.type_ != DELETION_FAILED);
        let current = obstacles.conditions(Vec::new());
        fresh.extend(current.map(|new| at_generation(new, work.generation())));
        status.conditions = carry_over(&status.conditions, fresh);
    }
    status
}

fn applied(manifests: &[ManifestStatus]) -> Condition {
    let each = || manifests.iter().filter_map(|manifest| manifest.condition(APPLIED));
    let summary = if each().all(|applied| applied.status == TRUE) {
        condition(APPLIED, TRUE, reason::WORK_APPLIED, "Apply manifest work complete")
    } else {
        condition(APPLIED, FALSE, reason::WORK_APPLY_FAILED, "Failed to apply manifest work")
    };
    // A complete work applies no later generation, and must not claim to.
    Condition {
        observed_generation: each().filter_map(|applied| applied.observed_generation).min(),
        ..summary
    }
}

fn available(manifests: &[ManifestStatus]) -> Condition {
    let each = || manifests.iter().filter_map(|manifest| manifest.condition(AVAILABLE));
    let count = |status| each().filter(|available| available.status == status).count();
    let total = manifests.len();
    let some = |status, reason, n, what| {
        condition(AVAILABLE, status, reason, format!("{n} of {total} resources {what}"))
    };
    match (count(FALSE), count(UNKNOWN)) {
        (0, 0) => condition(AVAILABLE, TRUE, reason::WORK_AVAILABLE, "All resources are available"),
        (0, n) => some(UNKNOWN, reason::WORK_STATUS_UNKNOWN, n, "have unknown status"),
        (n, _) => some(FALSE, reason::WORK_NOT_AVAILABLE, n, "are not available"),
    }
}

fn from_rules(manifests: &[ManifestStatus]) -> Vec<Condition> {
    let all = || manifests.iter().flat_map(|manifest| &manifest.conditions);
    let mut by_type: BTreeMap<_, Vec<_>> =
        all().filter(|part| is_from_rule(part)).map(|part| (&part.type_, Vec::new())).collect();
    for condition in all() {
        by_type.entry(&condition.type_).and_modify(|parts| parts.push(condition));
    }
    let aggregate = |(type_, parts): (&String, Vec<&Condition>)| {
        let precedence =
            if type_ == PROGRESSING { [TRUE, UNKNOWN, FALSE] } else { [FALSE, UNKNOWN, TRUE] };
        let status =
            precedence.into_iter().find(|status| parts.iter().any(|part| part.status == *status));
        let message = match parts.as_slice() {
            [only] => only.message.clone(),
            _ => format!("Aggregated from {} manifest conditions", parts.len()),
        };
        condition(type_, status.unwrap_or(UNKNOWN), reason::RULES_AGGREGATED, message)
    };
    by_type.into_iter().map(aggregate).collect()
}

fn name_some(mut objects: impl Iterator<Item = impl Display>) -> Option<String> {
    let first = objects.next()?;
    Some(match objects.count() {
        0 => first.to_string(),
        more => format!("{first} and {more} more"),
    })
}
