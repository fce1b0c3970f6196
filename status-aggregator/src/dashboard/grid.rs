//! Standings arranged as sets by clusters, with the worst off first along both.

use std::{collections::HashMap, hash::Hash, sync::Arc};

use crate::{Standing, Verdict};

/// The Applications of one column.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(super) enum Group<'a> {
    /// A set, or the Applications of a namespace that belong to none.
    Delivered { namespace: &'a str, set: Option<&'a str> },
    /// Each cluster has its mirrors in a namespace of its own, which would be a column each.
    Mirrors,
}

/// Some Applications, of which the worst off speaks for all.
#[derive(Clone, Copy)]
pub(super) struct Tally<'a> {
    pub(super) worst: &'a Standing,
    pub(super) verdict: Verdict,
    pub(super) ready: usize,
    pub(super) frozen: usize,
    pub(super) all: usize,
}

pub(super) struct Grid<'a> {
    pub(super) groups: Vec<(Group<'a>, Tally<'a>)>,
    pub(super) clusters: Vec<(&'a str, Tally<'a>)>,
    pub(super) cells: HashMap<(Group<'a>, &'a str), Tally<'a>>,
}

impl<'a> Grid<'a> {
    pub(super) fn of(standings: &'a [Arc<Standing>]) -> Self {
        let group = |it: &'a Standing| match it.mirror_of {
            Some(_) => Group::Mirrors,
            None => Group::Delivered { namespace: &it.namespace, set: it.set.as_deref() },
        };
        Self {
            groups: by_urgency(tally(standings, group)),
            clusters: by_urgency(tally(standings, |standing| standing.cluster.as_str())),
            cells: tally(standings, |standing| (group(standing), standing.cluster.as_str())),
        }
    }
}

fn tally<'a, K: Eq + Hash>(
    standings: &'a [Arc<Standing>],
    key: impl Fn(&'a Standing) -> K,
) -> HashMap<K, Tally<'a>> {
    let mut tallies = HashMap::new();
    for standing in standings {
        let verdict = standing.verdict();
        let first = Tally { worst: standing, verdict, ready: 0, frozen: 0, all: 0 };
        let tally = tallies.entry(key(standing)).or_insert(first);
        if verdict < tally.verdict {
            (tally.worst, tally.verdict) = (standing, verdict);
        }
        tally.ready += usize::from(verdict == Verdict::Ready);
        tally.frozen += usize::from(standing.frozen);
        tally.all += 1;
    }
    tallies
}

fn by_urgency<K: Copy + Ord>(tallies: HashMap<K, Tally<'_>>) -> Vec<(K, Tally<'_>)> {
    let mut sorted: Vec<_> = tallies.into_iter().collect();
    sorted.sort_unstable_by_key(|(key, tally)| (tally.verdict, *key));
    sorted
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::reported;

    #[test]
    fn the_worst_speaks_for_a_cell_and_comes_first() {
        let alone = Standing { set: None, ..reported("alone", "east", "Synced", "Healthy") };
        let mirror = |cluster: &str| Standing {
            namespace: cluster.into(),
            cluster: cluster.into(),
            mirror_of: Some(alone.key()),
            ..alone.clone()
        };
        let standings = [
            mirror("east"),
            mirror("west"),
            alone,
            reported("api", "west", "Synced", "Healthy"),
            reported("db", "west", "Synced", "Degraded"),
            reported("web", "west", "OutOfSync", "Healthy"),
        ]
        .map(Arc::new);
        let grid = Grid::of(&standings);
        assert_eq!(
            grid.clusters.iter().map(|column| column.0).collect::<Vec<_>>(),
            ["west", "east"]
        );
        let of_team = |set| Group::Delivered { namespace: "team", set };
        assert_eq!(
            grid.groups.iter().map(|row| row.0).collect::<Vec<_>>(),
            [of_team(Some("shop")), of_team(None), Group::Mirrors]
        );
        let cell = grid.cells[&(grid.groups[0].0, "west")];
        assert_eq!((cell.worst.name.as_str(), cell.ready, cell.all), ("db", 1, 3));
        assert_eq!(grid.cells.len(), 4);
    }
}
