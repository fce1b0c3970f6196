//! A set's status: OCM's three conditions and its counts, and our two conditions. No I/O.

use jiff::Timestamp;
use towline_schema::{
    condition::{set as set_condition, standard},
    meta::Meta,
    replica_set::{
        ManifestWorkReplicaSet, PlacementSummary, Replica, ReplicaSetStatus, Summary,
        wire::{condition, reason},
    },
    rollout::{Members, Phase, ProgressStatus, Record},
    text::some_of,
    work::wire::condition::{APPLIED, AVAILABLE, DEGRADED, PROGRESSING},
};

use crate::{
    layout::Layout,
    members::{Row, Works},
    refusal::Refusal,
    report::holds,
};

const NAMED: usize = 5;

/// A set's status, as it is brought up to date.
pub(crate) struct Draft<'a> {
    set: &'a ManifestWorkReplicaSet,
    now: Timestamp,
    pub(crate) status: ReplicaSetStatus,
}

impl<'a> Draft<'a> {
    /// It begins with the held deletions, which are told whatever else is the matter.
    pub(crate) fn new(set: &'a ManifestWorkReplicaSet, works: &Works, now: Timestamp) -> Self {
        let mut draft = Self { set, now, status: set.status.clone().unwrap_or_default() };
        let held = works.all().filter_map(|work| Some((work.cluster(), work.hold()?)));
        let held: Vec<_> = held.filter(|(_, hold)| !hold.approved).collect();
        match held.first() {
            None => draft.clear(condition::DELETION_HELD),
            Some((_, first)) => {
                let message = format!(
                    "The deletion of its objects is held on {}; see `towline deletions list -n {}`",
                    some_of(held.iter().map(|(cluster, _)| cluster), NAMED),
                    set.key().namespace,
                );
                draft.say(condition::DELETION_HELD, true, first.reason.as_str(), &message);
            }
        }
        draft
    }

    /// The counts stay, as the works do.
    pub(crate) fn refused(mut self, Refusal { reason, message }: &Refusal) -> Self {
        let message = &format!("No work is changed, because {message}");
        self.say(condition::REFUSED, true, reason, message);
        self.say(condition::ROLLED_OUT, false, reason::PROGRESSING, message);
        if *reason == reason::DECISION_NOT_FOUND {
            self.say(condition::VERIFIED, false, reason, message);
            self.say(condition::APPLIED, false, reason::NOT_AS_EXPECTED, message);
        } else {
            self.say(condition::APPLIED, false, reason, message);
            self.clear(condition::VERIFIED);
        }
        self
    }

    pub(crate) fn deleting(mut self, works: &Works) -> Self {
        let clusters = some_of(works.own.keys(), NAMED);
        let message = format!("It is being deleted, and waits for its works on {clusters}");
        self.say(condition::ROLLED_OUT, false, reason::PROGRESSING, &message);
        self
    }

    pub(crate) fn served(
        mut self,
        layout: &Layout,
        works: &Works,
        rows: &[Row],
        record: &Record,
    ) -> Self {
        self.clear(condition::REFUSED);
        self.count(layout, works, rows, record);
        let is_empty = layout.seats.is_empty();
        if is_empty {
            let message = "Its placements choose no cluster; see their conditions";
            self.say(condition::VERIFIED, false, reason::DECISION_EMPTY, message);
            self.say(condition::APPLIED, false, reason::DECISION_EMPTY, message);
        } else {
            self.say(condition::VERIFIED, true, reason::AS_EXPECTED, "");
            self.say_how_applied(rows);
        }

        let is_complete = !is_empty
            && (record.current.phase, &record.queued) == (Phase::Completed, &None)
            && rows.iter().all(|row| row.progress == ProgressStatus::Healthy);
        let vacancies = layout.vacancies.iter().filter(|_| record.current.phase.is_under_way());
        let vacancies = vacancies.map(|group| format!("The mandatory {group} has no cluster."));
        let advice = record.current.phase.has_failed().then(|| {
            format!("See `towline status {}`.", Members::Clusters.argument(&self.set.key()))
        });
        let sentences = [record.headline()].into_iter().chain(vacancies).chain(record.remarks());
        let message = sentences.chain(advice).collect::<Vec<_>>().join(" ");
        let reason = match record.current.phase {
            _ if is_complete => reason::COMPLETE,
            phase if phase.has_failed() => phase.as_str(),
            _ => reason::PROGRESSING,
        };
        self.say(condition::ROLLED_OUT, is_complete, reason, &message);
        self
    }

    fn count(&mut self, layout: &Layout, works: &Works, rows: &[Row], record: &Record) {
        let updated = rows.iter().filter(|row| row.change == Some(record.current.change.number));
        let on = |placement: Option<&String>| {
            let is_there =
                |row: &&Row| placement.is_none_or(|it| row.placement.as_ref() == Some(it));
            summary(
                &updated
                    .clone()
                    .filter(is_there)
                    .filter_map(|row| works.on(&row.cluster))
                    .collect::<Vec<_>>(),
            )
        };
        let of_placement = |(name, groups): &(String, usize)| {
            let placed = layout.seats.values().filter(|seat| seat.placement == *name).count();
            let summary = on(Some(name));
            let told = format!("{groups} ({} / {placed} clusters applied)", summary.total);
            PlacementSummary { name: name.clone(), available_decision_groups: told, summary }
        };
        self.status.summary = on(None);
        self.status.placement_summary = layout.placements.iter().map(of_placement).collect();
    }

    fn say_how_applied(&mut self, rows: &[Row]) {
        let Summary { total, applied, available, progressing, degraded, .. } = self.status.summary;
        let failing: Vec<_> = rows.iter().filter(|row| row.failing).collect();
        let reason = match (degraded + failing.len(), progressing) {
            (0, 0) if total > 0 && [applied, available] == [total; 2] => reason::AS_EXPECTED,
            (0, 1..) => reason::PROCESSING,
            _ => reason::NOT_AS_EXPECTED,
        };
        let ready = rows.iter().filter(|row| row.progress == ProgressStatus::Healthy).count();
        let worst_first = failing.into_iter().chain(rows.iter().filter(|row| !row.failing));
        let troubles = worst_first.filter_map(|row| {
            Some(format!("{}: {}.", row.cluster, row.message.as_ref()?.trim_end_matches('.')))
        });
        let tally = format!("Ready clusters: {ready} of {}.", rows.len());
        let message = [tally].into_iter().chain(troubles.take(NAMED)).collect::<Vec<_>>().join(" ");
        self.say(condition::APPLIED, reason == reason::AS_EXPECTED, reason, &message);
    }

    fn say(&mut self, type_: &str, holds: bool, reason: &str, message: &str) {
        let new = standard(type_, holds, reason, message, self.set.generation(), self.now);
        set_condition(&mut self.status.conditions, new);
    }

    fn clear(&mut self, type_: &str) {
        self.status.conditions.retain(|condition| condition.type_ != type_);
    }
}

fn summary(works: &[Replica<'_>]) -> Summary {
    let count = |type_| works.iter().filter(|work| holds(**work, type_)).count();
    let mut summary = Summary::default();
    (summary.total, summary.applied) = (works.len(), count(APPLIED));
    (summary.available, summary.progressing) = (count(AVAILABLE), count(PROGRESSING));
    summary.degraded = count(DEGRADED);
    summary
}
