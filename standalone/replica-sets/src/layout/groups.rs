//! The clusters that a placement has chosen, by decision group.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    sync::Arc,
};

use towline_schema::{
    cluster::PlacementDecision,
    meta::Meta,
    placement::Placement,
    replica_set::{GroupRef, wire::reason},
};

use crate::refusal::Refusal;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Group {
    pub(crate) index: Option<u32>,
    pub(crate) name: String,
    pub(crate) clusters: BTreeSet<String>,
}

/// In order, and at least one. A placement or a decision that is missing is refused rather than
/// read as empty: it may be being restored, and its clusters would lose their works.
pub(crate) fn groups(
    name: &str,
    placement: Option<&Placement>,
    decisions: &[Arc<PlacementDecision>],
) -> Result<Vec<Group>, Refusal> {
    let missing = |what: String| Err(Refusal::new(reason::DECISION_NOT_FOUND, what));
    let Some(placement) = placement.filter(|placement| !placement.is_deleting()) else {
        return missing(format!(
            "there is no Placement {name} in this namespace; create it, or take it out of \
             spec.placementRefs"
        ));
    };
    let mut expected = placement.status.decision_groups.iter().flat_map(|group| &group.decisions);
    if decisions.is_empty() || expected.any(|page| decisions.iter().all(|it| it.name() != page)) {
        return missing(format!("Placement {name} lacks a PlacementDecision; see its conditions"));
    }
    let mut groups = BTreeMap::<_, BTreeSet<_>>::new();
    for decision in decisions {
        let group = (decision.group_index(), decision.group_name());
        groups.entry(group).or_default().extend(decision.clusters().map(str::to_owned));
    }
    let group = |((index, name), clusters): ((_, &str), _)| Group {
        index: Some(index),
        name: name.into(),
        clusters,
    };
    Ok(groups.into_iter().map(group).collect())
}

impl Group {
    pub(super) fn named_by(wanted: &GroupRef) -> Self {
        let index = wanted.group_name.is_empty().then_some(wanted.group_index);
        Self { index, name: wanted.group_name.clone(), clusters: BTreeSet::new() }
    }

    pub(super) fn is(&self, wanted: &GroupRef) -> bool {
        match wanted.group_name.as_str() {
            "" => self.index == Some(wanted.group_index),
            name => self.name == name,
        }
    }
}

impl fmt::Display for Group {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.name.as_str() {
            "" => write!(f, "group {}", self.index.unwrap_or_default()),
            name => write!(f, "group {name}"),
        }
    }
}
