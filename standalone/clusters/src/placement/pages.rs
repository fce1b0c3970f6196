//! Dealing the groups' clusters onto pages, and the order in which to write those.
//!
//! Sets prune a cluster that is on no page, and rollouts go by a page's group. So between any two
//! writes, a cluster that stays chosen is on some page, and only in its old group or its new one.

use std::collections::{BTreeMap, BTreeSet};

use towline_schema::cluster::PlacementDecision;

use super::groups::{Group, GroupId};

/// What one PlacementDecision says.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Page {
    pub(super) group: GroupId,
    pub(super) clusters: Vec<String>,
}

impl Page {
    pub(super) fn of(decision: &PlacementDecision) -> Self {
        let group = GroupId { index: decision.group_index(), name: decision.group_name().into() };
        Self { group, clusters: decision.clusters().map(str::to_owned).collect() }
    }
}

/// By their numbers, from 1.
pub(super) type Pages = BTreeMap<usize, Page>;

/// As few pages of `size` as hold each group, and at least one. A cluster stays on its page if it can.
pub(super) fn deal(current: &Pages, groups: &[Group], size: usize) -> Pages {
    let mut pages = Pages::new();
    for group in groups {
        let count = group.clusters.len().div_ceil(size).max(1);
        let numbers: Vec<_> = match groups {
            [_] => (1..=count).collect(),
            _ => numbers_for(group, current)
                .filter(|it| !pages.contains_key(it))
                .take(count)
                .collect(),
        };
        let mut left: BTreeSet<_> = group.clusters.iter().collect();
        let mut dealt = Vec::new();
        for number in numbers {
            let listed = current.get(&number).into_iter().flat_map(|page| &page.clusters);
            let staying = listed.filter(|name| left.remove(name)).take(size);
            dealt.push((number, staying.cloned().collect::<Vec<_>>()));
        }
        let mut left = left.into_iter().cloned();
        for (number, mut clusters) in dealt {
            clusters.extend(left.by_ref().take(size - clusters.len()));
            clusters.sort();
            pages.insert(number, Page { group: group.id.clone(), clusters });
        }
    }
    pages
}

/// The pages that a group may use, best first: its own, those that list only its clusters, and new ones.
fn numbers_for<'a>(group: &'a Group, current: &'a Pages) -> impl Iterator<Item = usize> + 'a {
    let own = current.iter().filter(|(_, page)| page.group == group.id);
    let fitting = current.iter().filter(|(_, page)| {
        page.group != group.id && page.clusters.iter().all(|it| group.clusters.contains(it))
    });
    let new = (1..=usize::MAX).filter(|number| !current.contains_key(number));
    own.chain(fitting).map(|(&number, _)| number).chain(new)
}

/// The states to take the pages through. The surplus ones may go after the last.
///
/// First each page gains its clusters, and keeps those that have not reached their new page yet.
/// So two full pages that trade clusters hold more than their size for a moment.
pub(super) fn steps(current: &Pages, dealt: &Pages) -> Vec<(usize, Page)> {
    let homes: BTreeMap<_, _> = (dealt.iter())
        .flat_map(|(&number, page)| page.clusters.iter().map(move |name| (name, number)))
        .collect();
    let (mut gains, mut losses) = (Vec::new(), Vec::new());
    for (&number, page) in dealt {
        let listed = current.get(&number).into_iter().flat_map(|page| &page.clusters);
        let waiting = listed.filter(|name| homes.get(name).is_some_and(|&home| home > number));
        let mut meanwhile = page.clone();
        meanwhile.clusters.extend(waiting.cloned());
        meanwhile.clusters.sort();
        if meanwhile != *page {
            losses.push((number, page.clone()));
        }
        gains.push((number, meanwhile));
    }
    gains.extend(losses);
    gains
}

#[cfg(test)]
mod tests {
    use proptest::{
        collection::{btree_map, vec},
        prelude::*,
        test_runner::RngSeed,
    };

    use super::*;

    fn groups(choice: &BTreeMap<String, u8>) -> Vec<Group> {
        let names: BTreeSet<_> = choice.values().collect();
        let group = |(name, index): (&u8, u32)| Group {
            id: GroupId { index, name: name.to_string() },
            clusters: choice.iter().filter(|it| it.1 == name).map(|it| it.0.clone()).collect(),
        };
        if choice.is_empty() {
            vec![Group::default()]
        } else {
            names.into_iter().zip(0..).map(group).collect()
        }
    }

    fn places(pages: &Pages) -> BTreeSet<(String, GroupId)> {
        let of_page = |page: &Page| {
            page.clusters.iter().map(|it| (it.clone(), page.group.clone())).collect::<Vec<_>>()
        };
        pages.values().flat_map(of_page).collect()
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn a_cluster_that_stays_chosen_is_never_missing_or_in_a_third_group(
            choices in vec((1..4u8).prop_flat_map(|most| btree_map("[a-p]", 0..most, 0..14)), 1..6)
        ) {
            let listed = |pages: &Pages| places(pages).into_iter().map(|it| it.0).collect::<BTreeSet<_>>();
            let mut stored = Pages::new();
            for choice in choices {
                let (groups, chosen) = (groups(&choice), choice.keys().cloned().collect());
                let staying = &listed(&stored) & &chosen;
                let dealt = deal(&stored, &groups, 3);
                let allowed = &places(&stored) | &places(&dealt);
                let is_sound = |pages: &Pages| {
                    listed(pages).is_superset(&staying)
                        && places(pages).iter().all(|it| allowed.contains(it) || !chosen.contains(&it.0))
                };
                for (number, page) in steps(&stored, &dealt) {
                    // The labels are written first, and the clusters second.
                    stored.entry(number).and_modify(|it| it.group = page.group.clone());
                    prop_assert!(is_sound(&stored));
                    stored.insert(number, page);
                    prop_assert!(is_sound(&stored));
                }
                stored.retain(|number, _| dealt.contains_key(number));
                prop_assert_eq!(&stored, &dealt);
                prop_assert_eq!(&listed(&stored), &chosen);
                prop_assert!(stored.values().all(|page| page.clusters.len() <= 3));
                prop_assert_eq!(stored.values().map(|page| page.clusters.len()).sum::<usize>(), chosen.len());
                prop_assert_eq!(&deal(&stored, &groups, 3), &stored);
            }
        }
    }
}
