//! Standings as people and scripts are shown them: totals for each set, and problems first.

use std::{collections::BTreeMap, sync::Arc};

use jiff::Timestamp;
use serde::Serialize;

use crate::{Standing, Verdict, report::summarize};

/// Some Applications and their sets, each list with the most urgent first.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Overview {
    /// The sets that own any of the Applications.
    pub sets: Vec<SetTotals>,
    /// The Applications.
    pub applications: Vec<Row>,
}

/// How one set is doing, counted as in its report.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct SetTotals {
    /// The set's namespace.
    pub namespace: String,
    /// The set's name.
    pub name: String,
    /// The most urgent verdict among its Applications.
    pub verdict: Verdict,
    /// Clusters with at least one of them.
    pub clusters: usize,
    /// Clusters on which all are Synced.
    pub synced: usize,
    /// Clusters on which all are Healthy.
    pub healthy: usize,
}

/// A standing with its verdict.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Row {
    /// The standing in one word.
    pub verdict: Verdict,
    /// The rest.
    #[serde(flatten)]
    pub standing: Arc<Standing>,
}

impl From<Arc<Standing>> for Row {
    fn from(standing: Arc<Standing>) -> Self {
        Self { verdict: standing.verdict(), standing }
    }
}

impl FromIterator<Arc<Standing>> for Overview {
    fn from_iter<I: IntoIterator<Item = Arc<Standing>>>(standings: I) -> Self {
        fn order(Row { verdict, standing: it }: &Row) -> impl Ord {
            (verdict, &it.namespace, &it.set, &it.cluster, &it.name)
        }
        let mut applications: Vec<Row> = standings.into_iter().map(Row::from).collect();
        applications.sort_unstable_by(|a, b| order(a).cmp(&order(b)));

        let mut members = BTreeMap::new();
        for Row { verdict, standing } in &applications {
            if let Some(set) = standing.set_key() {
                members.entry(set).or_insert((*verdict, Vec::new())).1.push(Arc::clone(standing));
            }
        }
        let totals = members.into_iter().map(|(set, (verdict, members))| {
            let summary = summarize(&members);
            SetTotals {
                namespace: set.namespace,
                name: set.name,
                verdict,
                clusters: summary.clusters.0,
                synced: summary.synced.0,
                healthy: summary.healthy.0,
            }
        });
        let mut sets: Vec<_> = totals.collect();
        sets.sort_by_key(|set| set.verdict);
        Self { sets, applications }
    }
}

/// How long ago something was, in its largest unit: `45s`, `12m`, `3h` or `9d`.
pub fn age(since: Timestamp, now: Timestamp) -> String {
    const UNITS: [(i64, char); 3] = [(86_400, 'd'), (3600, 'h'), (60, 'm')];
    let seconds = now.duration_since(since).as_secs().max(0);
    let (size, unit) = UNITS.into_iter().find(|(size, _)| seconds >= 2 * size).unwrap_or((1, 's'));
    format!("{}{unit}", seconds / size)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::reported;

    #[test]
    fn problems_come_first() {
        let standings = [
            reported("a", "east", "Synced", "Healthy"),
            reported("b", "east", "OutOfSync", "Healthy"),
            reported("c", "west", "Synced", "Degraded"),
        ];
        let overview: Overview = standings.into_iter().map(Arc::new).collect();
        let names: Vec<_> = overview.applications.iter().map(|row| &row.standing.name).collect();
        assert_eq!(names, ["c", "b", "a"]);
        let set = &overview.sets[0];
        assert_eq!((set.verdict, set.clusters, set.synced), (Verdict::Failing, 2, 1));
    }

    #[test]
    fn an_age_uses_the_largest_unit_that_fits_twice() {
        for (seconds, expected) in [(-5, "0s"), (119, "119s"), (120, "2m"), (200_000, "2d")] {
            let now = Timestamp::from_second(seconds).unwrap();
            assert_eq!(age(Timestamp::UNIX_EPOCH, now), expected);
        }
    }
}
