//! A set's clusters, each with its step and its work. No I/O.

use std::{
    collections::{BTreeMap, HashSet, btree_map::Entry},
    sync::Arc,
};

use serde::Serialize;
use towline_rollout::Member;
use towline_schema::{
    meta::Meta,
    replica_set::Replica,
    rollout::{Mark, Phase, ProgressStatus, Reach, Record, Wellbeing},
    work::ManifestWork,
};

use crate::{layout::Layout, report::report};

/// The works that are labelled as one set's.
#[derive(Clone, Default)]
pub(crate) struct Works {
    /// By cluster.
    pub(crate) own: BTreeMap<String, Arc<ManifestWork>>,
    /// Those beside another on their cluster. OCM makes one for each placement that chooses it.
    pub(crate) surplus: Vec<Arc<ManifestWork>>,
}

impl Works {
    pub(crate) fn new(mut all: Vec<Arc<ManifestWork>>) -> Self {
        let rank = |it: Replica<'_>| (it.work().is_deleting(), it.is_releasing(), !it.is_ours());
        all.sort_by_cached_key(|work| (Replica::new(work).map(rank), work.key()));
        let mut works = Self::default();
        for work in all {
            match works.own.entry(work.key().namespace) {
                Entry::Occupied(_) => works.surplus.push(work),
                Entry::Vacant(place) => drop(place.insert(work)),
            }
        }
        works
    }

    pub(crate) fn on(&self, cluster: &str) -> Option<Replica<'_>> {
        Replica::new(self.own.get(cluster)?)
    }

    pub(crate) fn all(&self) -> impl Iterator<Item = Replica<'_>> {
        self.own.values().chain(&self.surplus).filter_map(|work| Replica::new(work))
    }
}

/// By name. What only the controller remembers of them is left blank.
pub(crate) fn members(
    layout: &Layout,
    works: &Works,
    silent: &HashSet<String>,
    record: &Record,
) -> Vec<Member> {
    // A placement drops a cluster that falls silent. If this change silenced it, it must go on
    // counting as a failure of its step, or the next cluster would get the change too.
    let is_casualty = |cluster: &&String| {
        let mark = works.on(cluster).and_then(|work| Mark::of(work.work()));
        mark.zip(record.turn).is_some_and(|(mark, turn)| {
            mark.change == record.current.change.number && mark.at >= turn.opened
        })
    };
    let casualties = silent.iter().filter(is_casualty).map(|it| (it, record.current.step));
    let placed = layout.seats.iter().map(|(cluster, seat)| (cluster, seat.step));
    let steps: BTreeMap<_, _> = casualties.chain(placed).collect();

    let member = |(cluster, step): (&String, usize)| {
        let work = works.on(cluster);
        let mut member = Member {
            name: cluster.clone(),
            step: Some(step),
            is_in_current: true,
            is_in_good: record.good.is_some() && record.current.phase != Phase::Completed,
            exists: work.is_some(),
            is_automated: true,
            // No repository could explain its failure.
            is_confirmed: true,
            ..Member::default()
        };
        match work {
            Some(work) if work.work().is_deleting() => {
                member.obstacle = Some("its work is being deleted".into());
            }
            Some(work) => (member.mark, member.report) = (Mark::of(work.work()), report(work)),
            None => {}
        }
        if silent.contains(cluster) {
            member.report.reach = Reach::Silent;
        }
        member
    };
    steps.into_iter().map(member).collect()
}

/// How one cluster of a set stands.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Row {
    /// Its name.
    pub cluster: String,
    /// The Placement that has chosen it. It has none if it fell silent and was dropped.
    pub placement: Option<String>,
    /// Its step, from 1.
    pub step: usize,
    /// The number of the change that it has.
    pub change: Option<u64>,
    /// How far it has come with the newest change, or with the rollback of that.
    pub progress: ProgressStatus,
    /// Whether it is Degraded, or its manifests or its work are refused.
    pub failing: bool,
    /// What is amiss, if anything is.
    pub message: Option<String>,
}

impl Row {
    pub(crate) fn all(layout: &Layout, members: &[Member], record: &Record) -> Vec<Self> {
        let returning = record.good.as_ref().filter(|_| record.current.phase.is_backward());
        let goal = returning.unwrap_or(&record.current.change).number;
        let row = |Member { name, step, mark, report, obstacle, .. }: &Member| {
            let change = mark.as_ref().map(|mark| mark.change);
            let error = obstacle.as_ref().or(report.error.as_ref());
            let is_reported = report.reach == Reach::Reported;
            let message = match report.reach {
                Reach::Silent => Some("it has stopped sending heartbeats".into()),
                _ => error.or(report.hold.as_ref()).or(report.reason.as_ref()).cloned(),
            };
            Self {
                cluster: name.clone(),
                placement: layout.seats.get(name).map(|seat| seat.placement.clone()),
                step: step.unwrap_or_default(),
                change,
                progress: match change {
                    _ if change != Some(goal) => ProgressStatus::Waiting,
                    _ if report.is_ready() => ProgressStatus::Healthy,
                    _ if is_reported => ProgressStatus::Progressing,
                    _ => ProgressStatus::Pending,
                },
                failing: error.is_some() || (is_reported && report.health == Wellbeing::Degraded),
                message,
            }
        };
        members.iter().map(row).collect()
    }
}

#[cfg(test)]
mod tests {
    use jiff::Timestamp;
    use towline_schema::rollout::{Change, Turn};

    use super::*;
    use crate::testing::delivered;

    #[test]
    fn a_cluster_that_the_change_has_silenced_counts_although_its_placement_drops_it() {
        let at = |second| Timestamp::from_second(second).unwrap();
        let works = Works::new(vec![Arc::new(delivered(&["ConfigMap/a"], "{}"))]);
        // Its work has change 1, which it was handed at second 0.
        let cases = [(true, 1, 0, 1), (false, 1, 0, 0), (true, 2, 0, 0), (true, 1, 5, 0)];
        for (is_silent, changes, opened, expected) in cases {
            let mut record = Record::default();
            (0..changes).for_each(|_| record.begin(Change::default(), at(0)));
            record.turn = Some(Turn::new(at(opened)));
            let silent = is_silent.then(|| "east".into()).into_iter().collect();
            assert_eq!(members(&Layout::default(), &works, &silent, &record).len(), expected);
        }
    }
}
