//! A work's status, in OCM's words. Nothing here does I/O.

pub(crate) mod feedback;
pub(crate) mod manifest;
pub(crate) mod rules;

use std::{collections::BTreeMap, fmt::Display};

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use towline_schema::{
    meta::Meta,
    work::{
        ManifestStatus, ManifestWork, ManifestWorkStatus, ResourceIdentifier, ResourceMeta,
        ResourceStatus,
        wire::{
            annotation,
            condition::{
                APPLIED, AVAILABLE, COMPLETE, DELETING, DELETION_FAILED, PAUSED, POLLED,
                PROGRESSING,
            },
            reason,
        },
    },
};

pub(crate) const TRUE: &str = "True";
pub(crate) const FALSE: &str = "False";
pub(crate) const UNKNOWN: &str = "Unknown";

const MAX_MESSAGE_BYTES: usize = 4096;
/// Feedback beyond this would take a work past what etcd stores, and then no status is written.
const MAX_WORK_FEEDBACK_BYTES: usize = 512 * 1024;
/// Likewise for the long messages of all its manifests.
const MAX_WORK_MESSAGE_BYTES: usize = 128 * 1024;

/// The present, as precisely as an API server keeps it.
pub(crate) fn now() -> Time {
    Time(Timestamp::from_second(Timestamp::now().as_second()).unwrap_or_default())
}

pub(crate) fn condition(
    type_: &str,
    status: &str,
    reason: &str,
    message: impl Into<String>,
) -> Condition {
    let mut message = message.into();
    shorten(&mut message, MAX_MESSAGE_BYTES);
    let (type_, status, reason) = (type_.into(), status.into(), reason.into());
    Condition {
        type_,
        status,
        reason,
        message,
        last_transition_time: now(),
        observed_generation: None,
    }
}

fn shorten(message: &mut String, limit: usize) {
    if message.len() > limit {
        message.truncate(message.floor_char_boundary(limit));
        message.push('…');
    }
}

fn at_generation(condition: Condition, generation: i64) -> Condition {
    Condition { observed_generation: Some(generation), ..condition }
}

pub(crate) fn is_complete(conditions: &[Condition]) -> bool {
    conditions.iter().any(|it| it.type_ == COMPLETE && it.status == TRUE)
}

pub(crate) fn is_applied(conditions: &[Condition], generation: i64) -> bool {
    conditions.iter().any(|it| {
        it.type_ == APPLIED && it.status == TRUE && it.observed_generation == Some(generation)
    })
}

pub(crate) fn is_from_rule(condition: &Condition) -> bool {
    condition.reason.starts_with(reason::RULE_PREFIX)
}

fn is_ours(condition: &Condition) -> bool {
    [APPLIED, AVAILABLE, DELETION_FAILED, PAUSED, POLLED].contains(&condition.type_.as_str())
        || is_from_rule(condition)
}

/// The entry for the same object as `meta`, wherever in the work it stood.
pub(crate) fn entry_for<'a>(
    status: &'a ManifestWorkStatus,
    meta: &ResourceMeta,
) -> Option<&'a ManifestStatus> {
    let is_same = |entry: &&ManifestStatus| {
        let it = &entry.resource_meta;
        (&it.name, &it.namespace, &it.kind, &it.group)
            == (&meta.name, &meta.namespace, &meta.kind, &meta.group)
    };
    let entries = &status.resource_status.manifests;
    let in_place = usize::try_from(meta.ordinal).ok().and_then(|ordinal| entries.get(ordinal));
    in_place.filter(is_same).or_else(|| entries.iter().find(is_same))
}

/// Gives fresh conditions the order of the previous ones, and their times if the status is the same.
fn carry_over<'a>(
    previous: impl IntoIterator<Item = &'a Condition>,
    mut fresh: Vec<Condition>,
) -> Vec<Condition> {
    let mut conditions = Vec::with_capacity(fresh.len());
    for old in previous {
        let Some(index) = fresh.iter().position(|new| new.type_ == old.type_) else { continue };
        let mut new = fresh.remove(index);
        if new.status == old.status {
            new.last_transition_time = old.last_transition_time.clone();
        }
        conditions.push(new);
    }
    conditions.extend(fresh);
    conditions
}

/// Our status, together with the conditions that others have put on the work.
pub(crate) fn with_foreign_conditions(
    ours: &ManifestWorkStatus,
    work: &ManifestWork,
) -> ManifestWorkStatus {
    let mut status = ours.clone();
    let present = work.status.iter().flat_map(|status| &status.conditions);
    status
        .conditions
        .extend(present.filter(|it| !is_ours(it) && ours.condition(&it.type_).is_none()).cloned());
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
    fn conditions(
        &self,
        also_paused: impl Iterator<Item = ResourceIdentifier>,
    ) -> impl Iterator<Item = Condition> {
        let refusal = self
            .refusal
            .as_ref()
            .map(|why| condition(DELETION_FAILED, TRUE, reason::DELETION_REFUSED, why));
        pause_of(also_paused.chain(self.paused.iter().cloned())).into_iter().chain(refusal)
    }
}

/// Sums up a work's entries.
pub(crate) fn of_work(
    work: &ManifestWork,
    previous: &ManifestWorkStatus,
    mut entries: Vec<ManifestStatus>,
    obstacles: &Obstacles,
) -> ManifestWorkStatus {
    if entries.is_empty() {
        return ManifestWorkStatus::default();
    }
    entries.sort_by_key(|entry| entry.resource_meta.ordinal);
    manifest::limit_feedback(&mut entries, MAX_WORK_FEEDBACK_BYTES, previous);
    manifest::limit_messages(&mut entries, MAX_WORK_MESSAGE_BYTES);
    let having =
        |type_| entries.iter().filter(move |entry| entry.condition(type_).is_some()).map(describe);

    let mut summaries = from_rules(&entries);
    if summaries.iter().all(|it| it.type_ != AVAILABLE) {
        summaries.insert(0, available(&entries));
    }
    summaries.extend(obstacles.conditions(having(PAUSED)));
    summaries.extend(name_some(having(POLLED)).map(|names| {
        let message = format!(
            "The agent may not watch the kind of {names}, and polls it; grant it list and watch"
        );
        condition(POLLED, TRUE, reason::WATCH_FORBIDDEN, message)
    }));
    let summaries = summaries.into_iter().map(|it| at_generation(it, work.generation()));
    let fresh = std::iter::once(applied(&entries)).chain(summaries).collect();
    ManifestWorkStatus {
        conditions: carry_over(&previous.conditions, fresh),
        resource_status: ResourceStatus { manifests: entries },
    }
}

/// For a work that could not be started on.
pub(crate) fn blocked(
    work: &ManifestWork,
    previous: &ManifestWorkStatus,
    cause: &impl Display,
) -> ManifestWorkStatus {
    let failed = condition(
        APPLIED,
        FALSE,
        reason::WORK_APPLY_FAILED,
        format!("Failed to apply manifest work: {cause}"),
    );
    let mut status = previous.clone();
    status.conditions.retain(is_ours);
    set(&mut status.conditions, at_generation(failed, work.generation()));
    status
}

/// The status of a work that is being deleted. `obstacles` is given once it is known what waits.
pub(crate) fn deleting(work: &ManifestWork, obstacles: Option<&Obstacles>) -> ManifestWorkStatus {
    let mut status = work.status.clone().unwrap_or_default();
    let deleting =
        condition(DELETING, TRUE, reason::WORK_DELETING, "ManifestWork is being deleted");
    set(&mut status.conditions, at_generation(deleting, work.generation()));
    if let Some(obstacles) = obstacles {
        let others =
            status.conditions.iter().filter(|it| it.type_ != PAUSED && it.type_ != DELETION_FAILED);
        let current =
            obstacles.conditions(std::iter::empty()).map(|it| at_generation(it, work.generation()));
        status.conditions =
            carry_over(&status.conditions, others.cloned().chain(current).collect());
    }
    status
}

fn set(conditions: &mut Vec<Condition>, new: Condition) {
    let mut fresh: Vec<_> = conditions.iter().filter(|it| it.type_ != new.type_).cloned().collect();
    fresh.push(new);
    *conditions = carry_over(&*conditions, fresh);
}

fn applied(entries: &[ManifestStatus]) -> Condition {
    let each = || entries.iter().filter_map(|entry| entry.condition(APPLIED));
    let summary = if each().all(|it| it.status == TRUE) {
        condition(APPLIED, TRUE, reason::WORK_APPLIED, "Apply manifest work complete")
    } else {
        condition(APPLIED, FALSE, reason::WORK_APPLY_FAILED, "Failed to apply manifest work")
    };
    // A complete work applies no later generation, and must not claim to.
    Condition {
        observed_generation: each().filter_map(|it| it.observed_generation).min(),
        ..summary
    }
}

fn available(entries: &[ManifestStatus]) -> Condition {
    let count = |status| {
        entries
            .iter()
            .filter_map(|it| it.condition(AVAILABLE))
            .filter(|it| it.status == status)
            .count()
    };
    let total = entries.len();
    match (count(FALSE), count(UNKNOWN)) {
        (0, 0) => condition(AVAILABLE, TRUE, reason::WORK_AVAILABLE, "All resources are available"),
        (0, n) => condition(
            AVAILABLE,
            UNKNOWN,
            reason::WORK_STATUS_UNKNOWN,
            format!("{n} of {total} resources have unknown status"),
        ),
        (n, _) => condition(
            AVAILABLE,
            FALSE,
            reason::WORK_NOT_AVAILABLE,
            format!("{n} of {total} resources are not available"),
        ),
    }
}

fn from_rules(entries: &[ManifestStatus]) -> Vec<Condition> {
    let all = || entries.iter().flat_map(|entry| &entry.conditions);
    let mut by_type: BTreeMap<_, Vec<_>> =
        all().filter(|it| is_from_rule(it)).map(|it| (&it.type_, Vec::new())).collect();
    for condition in all() {
        by_type.entry(&condition.type_).and_modify(|parts| parts.push(condition));
    }
    let aggregate = |(type_, parts): (&String, Vec<&Condition>)| {
        let precedence =
            if type_ == PROGRESSING { [TRUE, UNKNOWN, FALSE] } else { [FALSE, UNKNOWN, TRUE] };
        let status =
            precedence.into_iter().find(|status| parts.iter().any(|it| it.status == *status));
        let message = match parts.as_slice() {
            [only] => only.message.clone(),
            _ => format!("Aggregated from {} manifest conditions", parts.len()),
        };
        condition(type_, status.unwrap_or(UNKNOWN), reason::RULES_AGGREGATED, message)
    };
    by_type.into_iter().map(aggregate).collect()
}

fn pause_of(objects: impl Iterator<Item = ResourceIdentifier>) -> Option<Condition> {
    let message = format!(
        "The annotation {} keeps the agent from changing {}",
        annotation::PAUSED,
        name_some(objects)?
    );
    Some(condition(PAUSED, TRUE, reason::PAUSED, message))
}

fn describe(entry: &ManifestStatus) -> ResourceIdentifier {
    let ResourceMeta { group, resource, namespace, name, .. } = entry.resource_meta.clone();
    ResourceIdentifier { group, resource, namespace, name }
}

fn name_some(mut objects: impl Iterator<Item = ResourceIdentifier>) -> Option<String> {
    let first = objects.next()?;
    Some(match objects.count() {
        0 => first.to_string(),
        more => format!("{first} and {more} more"),
    })
}
