//! Dividing the chosen clusters into decision groups, as OCM does.

use std::collections::BTreeSet;

use towline_schema::{cluster::ManagedCluster, meta::Meta, placement::GroupStrategy};

use super::choose::selects;

/// What the labels of a page say of its group.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct GroupId {
    pub(super) index: u32,
    pub(super) name: String,
}

#[derive(Debug, Default)]
pub(super) struct Group {
    pub(super) id: GroupId,
    pub(super) clusters: BTreeSet<String>,
}

/// Fails for a name that could not be a label's value.
pub(super) fn check(strategy: &GroupStrategy) -> Result<(), String> {
    let is_end = |char: char| char.is_ascii_alphanumeric();
    let is_valid = |name: &str| {
        name.len() <= 63
            && name.starts_with(is_end)
            && name.ends_with(is_end)
            && name.chars().all(|char| is_end(char) || "-_.".contains(char))
    };
    match strategy.decision_groups.iter().find(|group| !is_valid(&group.group_name)) {
        None => Ok(()),
        Some(group) => Err(format!(
            "the groupName {:?} must have 1 to 63 letters and digits, with only -, _ or . between",
            group.group_name
        )),
    }
}

/// At least one group. One that no cluster joins is left out, and takes no index.
pub(super) fn divide(strategy: &GroupStrategy, mut rest: Vec<&ManagedCluster>) -> Vec<Group> {
    let size = strategy.clusters_per_decision_group.of(rest.len());
    rest.sort_by_key(|cluster| cluster.name());
    let mut parts = Vec::new();
    for group in &strategy.decision_groups {
        let members = rest.extract_if(.., |it| selects(&group.group_cluster_selector, it));
        parts.push((group.group_name.as_str(), members.collect()));
    }
    parts.push(("", rest));

    let split = parts.iter().flat_map(|(name, all)| all.chunks(size).map(move |it| (*name, it)));
    let groups: Vec<_> = (split.zip(0..))
        .map(|((name, members), index)| Group {
            id: GroupId { index, name: name.into() },
            clusters: members.iter().map(|cluster| cluster.name().into()).collect(),
        })
        .collect();
    if groups.is_empty() { vec![Group::default()] } else { groups }
}
