//! Argo CD's `status.applicationStatus`, and its two conditions about a rollout.

use std::collections::HashMap;

use jiff::Timestamp;
use towline_rollout::{Member, Order};
use towline_schema::{
    argo::{
        ApplicationSet,
        set::{Condition, reason},
    },
    condition::set as set_condition,
    rollout::{ApplicationProgress, Phase, ProgressStatus, Record, condition},
    text::{MAX_MESSAGE_BYTES, clip},
};

use super::{Strategy, observe::Changes, pins::revisions};
use crate::problem::some_of;

/// This many fit into etcd's limit beside `status.resources`.
const MOST_LISTED: usize = 2000;

/// The list that a set has now.
pub(super) fn listed(set: &ApplicationSet) -> Vec<ApplicationProgress> {
    set.status.application_status.as_ref().and_then(|list| list.parse().ok()).unwrap_or_default()
}

/// The list that follows `before`.
pub(super) fn progress(
    before: &[ApplicationProgress],
    changes: &Changes,
    members: &[Member],
    orders: &[Order],
    now: Timestamp,
) -> Vec<ApplicationProgress> {
    let before: HashMap<_, _> = before.iter().map(|entry| (&entry.application, entry)).collect();
    let entry = |(member, order): (&Member, &Order)| {
        let mut entry = ApplicationProgress::default();
        entry.target_revisions = revisions(changes.body(order.goal, &member.name)?);
        (entry.application, entry.status) = (member.name.clone(), order.progress);
        entry.step = member.step.map_or("-1".into(), |step| step.to_string());
        entry.message = message(member, order.progress).into();
        let same = before.get(&member.name).filter(|before| before.status == entry.status);
        let since = same.and_then(|same| same.last_transition_time);
        entry.last_transition_time = since.or(Timestamp::from_second(now.as_second()).ok());
        Some(entry)
    };
    // One that is in neither, or that was dropped and has gone, is no part of the set any more.
    let present = members.iter().zip(orders).filter(|(it, _)| it.is_in_current || it.exists);
    present.filter_map(entry).take(MOST_LISTED).collect()
}

fn message(member: &Member, progress: ProgressStatus) -> &'static str {
    match progress {
        ProgressStatus::Waiting if member.step.is_none() => "No step selects it",
        ProgressStatus::Waiting => "It waits for its turn",
        ProgressStatus::Pending => "Its cluster has not reported on the change",
        ProgressStatus::Progressing => "It has the change, and is not Ready",
        ProgressStatus::Healthy => "It has become Ready on the change",
    }
}

/// What is odd about the steps. None of it holds a rollout, as fleets grow and shrink.
pub(super) fn oddity(strategy: &Strategy, changes: &Changes) -> Option<String> {
    let applications = &changes.current.as_ref()?.content.applications;
    let twice = applications.iter().filter(|(_, it)| strategy.selecting(&it.labels).count() > 1);
    let twice = some_of(twice.map(|(name, _)| name.as_str()));
    let used: Vec<_> =
        applications.values().filter_map(|it| strategy.selecting(&it.labels).next()).collect();
    let empty = (1..=strategy.steps.len()).find(|step| !used.contains(step));
    let twice = (!twice.is_empty())
        .then(|| format!("More than one step selects {twice}, and the first counts."));
    let empty = empty.map(|step| format!("Step {step} has no Application."));
    twice.into_iter().chain(empty).reduce(|one, other| format!("{one} {other}"))
}

/// The set's conditions, with those of its rollout brought up to date.
pub(super) fn conditions(
    set: &ApplicationSet,
    record: Option<&Record>,
    fault: Option<&str>,
    now: Timestamp,
) -> Vec<Condition> {
    let progressing = record.map(|record| {
        let phase = record.current.phase;
        let reason = match phase {
            Phase::Completed => condition::COMPLETE,
            _ if phase.has_failed() => condition::FAILED,
            _ => reason::MODIFIED,
        };
        let message = [vec![record.headline()], record.remarks()].concat().join(" ");
        (condition::PROGRESSING, phase.is_under_way(), reason, message)
    });
    let invalid = match fault {
        Some(fault) => (condition::INVALID_CONFIG, true, condition::INVALID, fault.into()),
        None => (condition::INVALID_CONFIG, false, condition::VALID, "The steps are valid".into()),
    };
    let mut conditions = set.status.conditions.clone();
    for (type_, holds, reason, message) in progressing.into_iter().chain([invalid]) {
        let message = clip(&message, MAX_MESSAGE_BYTES);
        set_condition(&mut conditions, Condition::new(type_, holds, reason, message, now));
    }
    conditions
}
