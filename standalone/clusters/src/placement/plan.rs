//! What to write for one placement. Nothing here asks a server.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use jiff::Timestamp;
use towline_schema::{
    cluster::{MADE_BY_LABEL, ManagedCluster, PlacementDecision},
    meta::{Meta, ObjectKey},
    placement::{
        DecisionGroup, ManagedClusterSet, ManagedClusterSetBinding, PAGE_SIZE, Placement,
        PlacementSpec, PlacementStatus, SETS_ANNOTATION, Selector, condition,
    },
};

use super::{
    choose::choose,
    groups::{self, GroupId},
    pages::{Page, Pages, deal, steps},
};
use crate::conditions::Finding;

const MISCONFIGURED: &str = "Misconfigured";

pub(super) struct Observed {
    pub(super) placement: Arc<Placement>,
    /// Those of its namespace.
    pub(super) bindings: Vec<Arc<ManagedClusterSetBinding>>,
    pub(super) sets: Vec<Arc<ManagedClusterSet>>,
    pub(super) clusters: Vec<Arc<ManagedCluster>>,
    /// Those that are labelled with it.
    pub(super) decisions: Vec<Arc<PlacementDecision>>,
    pub(super) now: Timestamp,
}

#[derive(Debug, PartialEq)]
pub(super) enum Action {
    Create {
        key: ObjectKey,
        group: GroupId,
        clusters: Vec<String>,
        sets: String,
    },
    Fill {
        page: Arc<PlacementDecision>,
        clusters: Vec<String>,
    },
    Regroup {
        page: Arc<PlacementDecision>,
        group: GroupId,
    },
    RecordSets {
        page: Arc<PlacementDecision>,
        sets: String,
    },
    /// Takes over a page from an earlier placement of the same name.
    Adopt(Arc<PlacementDecision>),
    Delete(Arc<PlacementDecision>),
}

pub(super) struct Plan {
    /// In order.
    pub(super) actions: Vec<Action>,
    /// The clusters that they take off the pages.
    pub(super) dropped: BTreeSet<String>,
    /// Whether they take any cluster off a page, if only to move it.
    pub(super) removes: bool,
    pub(super) status: PlacementStatus,
    pub(super) wake: Option<Duration>,
}

pub(super) fn plan(seen: &Observed) -> Plan {
    let placement = &*seen.placement;
    let stored: BTreeMap<_, _> = seen
        .decisions
        .iter()
        .filter_map(|decision| Some((page_number(placement, decision)?, decision)))
        .collect();
    let before: Pages = stored.iter().map(|(&number, page)| (number, Page::of(page))).collect();
    let current: BTreeSet<_> = before.values().flat_map(|page| &page.clusters).cloned().collect();
    let mut pages = before.clone();
    let (mut actions, mut dropped, mut wake) = (Vec::new(), BTreeSet::new(), None);

    let satisfied = match understand(seen) {
        Err(obstacle) => {
            Finding::no(obstacle.reason, obstacle.message + ". The last decision stays in place.")
        }
        Ok((spec, sets)) => {
            let mut offered = (seen.clusters.iter().map(Arc::as_ref))
                .filter(|cluster| !cluster.is_deleting())
                .filter(|cluster| sets.values().any(|set| set.matches(|key| cluster.label(key))))
                .peekable();
            let is_offered_any = offered.peek().is_some();
            let choice = choose(&placement.key(), spec, offered, &current, seen.now);
            let chosen = seen.clusters.iter().filter(|it| choice.clusters.contains(it.name()));
            let groups = groups::divide(spec.group_strategy(), chosen.map(Arc::as_ref).collect());
            pages = deal(&before, &groups, PAGE_SIZE);
            let in_use = sets.keys().copied().collect::<Vec<_>>().join(",");
            actions = writes(placement, &stored, steps(&before, &pages), &pages, &in_use);
            dropped = &current - &choice.clusters;
            wake = choice.until.map(|until| until.duration_since(seen.now).unsigned_abs());
            satisfaction(spec.number_of_clusters, choice.clusters.len(), is_offered_any)
        }
    };
    let removes = before.iter().any(|(number, page)| {
        page.clusters
            .iter()
            .any(|it| pages.get(number).is_none_or(|now| !now.clusters.contains(it)))
    });
    Plan { actions, dropped, removes, status: status(placement, &pages, &satisfied), wake }
}

pub(super) fn is_ours(page: &PlacementDecision) -> bool {
    page.label(MADE_BY_LABEL).is_some()
}

/// The UID of the placement that owns a page.
pub(super) fn owner_of(page: &PlacementDecision) -> Option<&str> {
    let mut owners = page.metadata.owner_references.iter().flatten();
    owners.find(|owner| owner.kind == "Placement").map(|owner| owner.uid.as_str())
}

fn page_name(placement: &Placement, number: usize) -> String {
    format!("{}-decision-{number}", placement.name())
}

fn page_number(placement: &Placement, page: &PlacementDecision) -> Option<usize> {
    let number = page.name().rsplit('-').next()?.parse().ok()?;
    (number > 0 && page.name() == page_name(placement, number)).then_some(number)
}

/// The spec and the selectors of the sets to choose from, or why no choice can be made.
fn understand(seen: &Observed) -> Result<(&PlacementSpec, BTreeMap<&str, Selector>), Finding> {
    let wrong = |cause: &str| Finding::no(MISCONFIGURED, format!("Correct the spec: {cause}"));
    let spec = seen.placement.spec.as_ref().map_err(|cause| wrong(cause))?;
    if let Some(field) = spec.advanced_field() {
        return Err(wrong(&format!("remove {field}, which towline does not support")));
    }
    for selector in spec.selectors() {
        let checked = selector.label_selector.check().and(selector.claim_selector.check());
        checked.map_err(|cause| wrong(&cause))?;
    }
    groups::check(spec.group_strategy()).map_err(|cause| wrong(&cause))?;

    let namespace = seen.placement.key().namespace;
    let bound: BTreeSet<_> = seen.bindings.iter().map(|binding| binding.set()).collect();
    let named: BTreeSet<_> = spec.cluster_sets.iter().map(String::as_str).collect();
    let unbound = named.difference(&bound).next();
    if bound.is_empty() || unbound.is_some() {
        let reason =
            if bound.is_empty() { "NoManagedClusterSetBindings" } else { "NoIntersection" };
        let set = unbound.map_or("a set, such as global,".into(), |set| format!("the set {set}"));
        let message =
            format!("Bind {set} to namespace {namespace} with a ManagedClusterSetBinding");
        return Err(Finding::no(reason, message));
    }
    if named.is_empty()
        && let Some(lost) = recorded_sets(seen).find(|set| !bound.contains(set))
    {
        let rest = bound.iter().copied().collect::<Vec<_>>().join(", ");
        let message = format!(
            "Bind the set {lost} to namespace {namespace} again, or give up its clusters by \
             setting spec.clusterSets to [{rest}]"
        );
        return Err(Finding::no("ClusterSetUnbound", message));
    }
    let selectors = if named.is_empty() { &bound } else { &named }.iter().map(|&name| {
        let set = seen.sets.iter().find(|set| set.name() == name).ok_or_else(|| {
            let message = format!("Create the ManagedClusterSet {name:?}, or remove its binding");
            Finding::no("ClusterSetNotFound", message)
        })?;
        set.selector().map(|selector| (name, selector)).map_err(|cause| {
            Finding::no("ClusterSetInvalid", format!("Correct ManagedClusterSet {name}: {cause}"))
        })
    });
    Ok((spec, selectors.collect::<Result<_, _>>()?))
}

fn recorded_sets(seen: &Observed) -> impl Iterator<Item = &str> {
    let records = seen.decisions.iter().filter_map(|page| page.annotation(SETS_ANNOTATION));
    records.flat_map(|record| record.split_terminator(','))
}

fn writes(
    placement: &Placement,
    stored: &BTreeMap<usize, &Arc<PlacementDecision>>,
    steps: Vec<(usize, Page)>,
    pages: &Pages,
    sets: &str,
) -> Vec<Action> {
    let (mut actions, mut written) = (Vec::new(), Pages::new());
    for (number, next) in steps {
        let Page { group, clusters } = next.clone();
        let last = written.insert(number, next);
        let Some(page) = stored.get(&number) else {
            let key = ObjectKey::new(placement.key().namespace, page_name(placement, number));
            actions.push(Action::Create { key, group, clusters, sets: sets.into() });
            continue;
        };
        let last = last.unwrap_or_else(|| Page::of(page));
        if last.group != group {
            actions.push(Action::Regroup { page: Arc::clone(page), group });
        }
        if last.clusters != clusters {
            actions.push(Action::Fill { page: Arc::clone(page), clusters });
        }
    }
    let (kept, surplus): (Vec<_>, Vec<_>) =
        stored.iter().partition(|(number, _)| pages.contains_key(number));
    for (_, page) in kept.into_iter().filter(|(_, page)| is_ours(page)) {
        if page.annotation(SETS_ANNOTATION) != Some(sets) {
            actions.push(Action::RecordSets { page: Arc::clone(page), sets: sets.into() });
        }
        if owner_of(page) != Some(placement.uid_str()) {
            actions.push(Action::Adopt(Arc::clone(page)));
        }
    }
    for (_, page) in surplus {
        if is_ours(page) {
            actions.push(Action::Delete(Arc::clone(page)));
        } else if page.clusters().next().is_some() {
            actions.push(Action::Fill { page: Arc::clone(page), clusters: Vec::new() });
        }
    }
    actions
}

fn satisfaction(wanted: Option<usize>, chosen: usize, is_offered_any: bool) -> Finding {
    match (wanted, chosen) {
        (None | Some(1..), 0) if is_offered_any => Finding::no(
            "NoManagedClusterMatched",
            "No cluster of its sets matches its predicates and tolerations.",
        ),
        (None | Some(1..), 0) => {
            Finding::no("AllManagedClusterSetsEmpty", "Its sets have no clusters.")
        }
        (Some(wanted), _) if chosen < wanted => Finding::no(
            "NotAllDecisionsScheduled",
            format!("It asks for {wanted} clusters, and has {chosen}."),
        ),
        _ => Finding::yes("AllDecisionsScheduled", "It has all the clusters that it asks for."),
    }
}

fn status(placement: &Placement, pages: &Pages, satisfied: &Finding) -> PlacementStatus {
    let mut groups = BTreeMap::<_, DecisionGroup>::new();
    for (&number, Page { group: id, clusters }) in pages {
        let group = groups.entry(id).or_default();
        (group.decision_group_index, group.decision_group_name) = (id.index, id.name.clone());
        group.decisions.push(page_name(placement, number));
        group.cluster_count += clusters.len();
    }

    let mut status = placement.status.clone();
    status.number_of_selected_clusters = groups.values().map(|group| group.cluster_count).sum();
    status.decision_groups = groups.into_values().collect();
    // The odd spelling is OCM's.
    let misconfigured = match satisfied.reason {
        MISCONFIGURED => Finding::yes(MISCONFIGURED, &satisfied.message),
        _ => Finding::no("Succeedconfigured", "Its spec is understood."),
    };
    misconfigured.record(condition::MISCONFIGURED, placement.generation(), &mut status.conditions);
    satisfied.record(condition::SATISFIED, placement.generation(), &mut status.conditions);
    status
}
