//! Which clusters a placement takes, out of those that it is offered.

use std::collections::BTreeSet;

use jiff::{SignedDuration, Timestamp};
use sha2::{Digest, Sha256};
use towline_schema::{
    cluster::{ManagedCluster, Taint, UNAVAILABLE_TAINT, UNREACHABLE_TAINT},
    meta::{Meta, ObjectKey},
    placement::{
        ClusterSelector, Effect, PlacementSpec, Predicate, Toleration, TolerationOperator,
    },
};

/// How long a chosen cluster may be down, unless a toleration says how long.
const OUTAGE_GRACE: SignedDuration = SignedDuration::from_mins(15);

pub(super) struct Choice {
    pub(super) clusters: BTreeSet<String>,
    /// When the first toleration that it relies on runs out.
    pub(super) until: Option<Timestamp>,
}

/// Those that are `current` stay for as long as they qualify.
pub(super) fn choose<'a>(
    placement: &ObjectKey,
    spec: &PlacementSpec,
    offered: impl Iterator<Item = &'a ManagedCluster>,
    current: &BTreeSet<String>,
    now: Timestamp,
) -> Choice {
    let mut candidates = Vec::new();
    for cluster in offered.filter(|cluster| matches(&spec.predicates, cluster)) {
        let is_current = current.contains(cluster.name());
        let (mut until, mut is_shunned) = (Timestamp::MAX, false);
        for taint in &cluster.spec.taints {
            let end = tolerated_until(&spec.tolerations, taint, is_current);
            match taint.effect {
                Effect::PreferNoSelect => is_shunned |= end <= now,
                Effect::NoSelectIfNew if is_current => {}
                _ => until = until.min(end),
            }
        }
        if until > now {
            candidates.push(((!is_current, is_shunned), cluster.name(), until));
        }
    }
    if let Some(wanted) = spec.number_of_clusters {
        // By name, every placement would pile onto the same few clusters.
        let lot = |cluster| <[u8; 32]>::from(Sha256::digest(format!("{placement}/{cluster}")));
        candidates.sort_by_cached_key(|&(rank, cluster, _)| (rank, lot(cluster)));
        candidates.truncate(wanted);
    }
    Choice {
        until: candidates
            .iter()
            .map(|&(.., until)| until)
            .min()
            .filter(|&soonest| soonest < Timestamp::MAX),
        clusters: candidates.into_iter().map(|(_, cluster, _)| cluster.to_owned()).collect(),
    }
}

/// Whether no placement could tell the two apart.
pub(super) fn are_alike(old: &ManagedCluster, new: &ManagedCluster) -> bool {
    old.metadata.labels == new.metadata.labels
        && old.spec.taints == new.spec.taints
        && old.is_deleting() == new.is_deleting()
        && old.status.claims().eq(new.status.claims())
}

fn matches(predicates: &[Predicate], cluster: &ManagedCluster) -> bool {
    predicates.is_empty()
        || predicates.iter().any(|it| selects(&it.required_cluster_selector, cluster))
}

pub(super) fn selects(selector: &ClusterSelector, cluster: &ManagedCluster) -> bool {
    let claim =
        |key: &str| cluster.status.claims().find(|&(name, _)| name == key).map(|claim| claim.1);
    selector.label_selector.matches(|key| cluster.label(key))
        && selector.claim_selector.matches(claim)
}

fn tolerated_until(tolerations: &[Toleration], taint: &Taint, is_current: bool) -> Timestamp {
    let after = |span: SignedDuration| {
        let span = span.max(SignedDuration::ZERO);
        taint.time_added.map(|added| added.checked_add(span).unwrap_or(Timestamp::MAX))
    };
    let ends =
        tolerations.iter().filter(|toleration| covers(toleration, taint)).map(|toleration| {
            let span = toleration.toleration_seconds.map(SignedDuration::from_secs);
            span.and_then(after).unwrap_or(Timestamp::MAX)
        });
    let is_outage = [UNREACHABLE_TAINT, UNAVAILABLE_TAINT].contains(&taint.key.as_str());
    let grace = after(OUTAGE_GRACE).filter(|_| is_outage && is_current);
    ends.max().or(grace).unwrap_or(Timestamp::MIN)
}

fn covers(toleration: &Toleration, taint: &Taint) -> bool {
    (toleration.key.is_empty() || toleration.key == taint.key)
        && toleration.effect.is_none_or(|effect| effect == taint.effect)
        && (toleration.operator == TolerationOperator::Exists || toleration.value == taint.value)
}
