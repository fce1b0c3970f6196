//! What is worth a notification.

use std::time::Duration;

use jiff::Timestamp;
use serde::Serialize;
use sha2::{Digest, Sha256};
use towline_schema::{
    cluster::ManagedCluster,
    meta::{Meta, ObjectKey},
    text::clip,
};

use crate::{
    Board, Change, HeldDeletion, Standing, Verdict,
    metrics::is_silent,
    rollout::{Milestone, RollingSet},
};

/// A record remembers old rollouts, which are no news to a webhook that has just been set up.
const STALE: Duration = Duration::from_hours(1);
const MAX_MESSAGE_BYTES: usize = 1000;

/// The most urgent sorts first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub(super) enum Kind {
    RolloutHalted,
    RollbackBegan,
    RolledBack,
    ApprovalNeeded,
    DeletionHeld,
    RolloutCompleted,
    ClusterSilent,
    ApplicationFailing,
}

/// Tells one piece of news from another.
pub(super) type Id = u64;

#[derive(Clone, Debug, Serialize)]
pub(super) struct News {
    #[serde(skip)]
    pub(super) id: Id,
    pub(super) kind: Kind,
    /// Empty for a cluster.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub(super) namespace: String,
    /// Of the set, the Application or the cluster.
    pub(super) name: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) cluster: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    change: Option<u64>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    revisions: Vec<String>,
    pub(super) message: String,
    pub(super) commands: Vec<String>,
}

impl News {
    /// All that is so now, be it new or not, with the most urgent first.
    pub(super) fn of(board: &Board, now: Timestamp) -> Vec<Self> {
        let (sets, clusters) = (board.rolling_sets(None), board.sources().clusters.all());
        let mut news: Vec<_> = sets.iter().flat_map(|set| Self::of_rollouts(set, now)).collect();
        news.extend(board.held_deletions().iter().filter_map(Self::of_hold));
        news.extend(clusters.iter().filter_map(|cluster| Self::of_cluster(cluster)));
        news.extend(board.all().iter().filter_map(|standing| Self::of_standing(standing)));
        news.sort_by(|a, b| (a.kind, &a.namespace, &a.name).cmp(&(b.kind, &b.namespace, &b.name)));
        news
    }

    pub(super) fn of_rollouts(set: &RollingSet, now: Timestamp) -> Vec<Self> {
        let oldest = now.checked_sub(STALE).unwrap_or(Timestamp::MIN);
        let news = |Milestone { kind, attempt, at, message }| {
            let kind = match kind {
                _ if at.is_some_and(|at| at < oldest) => return None,
                Change::RolloutHalted => Kind::RolloutHalted,
                Change::RollbackBegan => Kind::RollbackBegan,
                Change::RolledBack => Kind::RolledBack,
                Change::ApprovalNeeded => Kind::ApprovalNeeded,
                Change::RolloutCompleted => Kind::RolloutCompleted,
                _ => return None,
            };
            let occasion = (attempt.change, attempt.started, attempt.step, at);
            let is_current = attempt.change == set.record.current.change.number;
            Some(Self {
                change: Some(attempt.change),
                revisions: attempt.revisions,
                commands: if is_current { set.record.commands(&set.key) } else { Vec::new() },
                ..Self::new(kind, set.key.clone(), &occasion, &message)
            })
        };
        set.awaited_approval().into_iter().chain(set.outcomes()).filter_map(news).collect()
    }

    fn of_hold(held: &HeldDeletion) -> Option<Self> {
        let key = ObjectKey::new(&held.namespace, &held.name);
        let occasion = (&held.cluster, &held.work, held.since);
        (!held.approved).then(|| Self {
            cluster: Some(held.cluster.clone()),
            commands: vec!["towline deletions list -A".into()],
            ..Self::new(Kind::DeletionHeld, key, &occasion, &held.message)
        })
    }

    fn of_cluster(cluster: &ManagedCluster) -> Option<Self> {
        let message = "Nothing is known of its Applications until it answers again.";
        is_silent(cluster).then(|| Self {
            commands: vec!["towline cluster list".into()],
            ..Self::new(Kind::ClusterSilent, cluster.key(), &(), message)
        })
    }

    pub(super) fn of_standing(it: &Standing) -> Option<Self> {
        (it.verdict() == Verdict::Failing).then(|| {
            let status = format!("It is {} and {}.", it.sync, it.health);
            let message = it.headline().unwrap_or(&status);
            Self {
                cluster: Some(it.cluster.clone()),
                commands: vec![format!("towline explain {} -n {}", it.name, it.namespace)],
                ..Self::new(Kind::ApplicationFailing, it.key(), &it.cluster, message)
            }
        })
    }

    /// News of one kind and object is the same news, whatever its message, unless `occasion` differs.
    fn new(kind: Kind, key: ObjectKey, occasion: &impl Serialize, message: &str) -> Self {
        let ObjectKey { namespace, name } = key;
        let identity = serde_json::json!([kind, namespace, name, occasion]).to_string();
        let digest = Sha256::digest(identity);
        let id = digest.iter().take(8).fold(0, |id: Id, &byte| id << 8 | Id::from(byte));
        Self {
            id,
            kind,
            namespace,
            name,
            cluster: None,
            change: None,
            revisions: Vec::new(),
            message: clip(message, MAX_MESSAGE_BYTES),
            commands: Vec::new(),
        }
    }
}
