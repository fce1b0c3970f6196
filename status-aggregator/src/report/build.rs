//! The content of a report: exact totals, and as many entries as fit.

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    sync::Arc,
};

use serde::Serialize;
use towline_schema::{
    argo::{HEALTHY, PROGRESSING, SYNCED},
    report::{Count, Entry, Problem, ResourceRef, Statuses, Summary},
};

use crate::{Stage, Standing};

/// Together they leave room for metadata within 1 MiB.
const ENTRIES_BYTES: usize = 832 * 1024;
const RESOURCES_BYTES: usize = 128 * 1024;

/// How many clusters are in each state. A cluster counts as healthy or synced only if all of
/// its Applications are.
pub(crate) fn summarize(standings: &[Arc<Standing>]) -> Summary {
    let mut clusters: HashMap<&str, Vec<&Standing>> = HashMap::new();
    for standing in standings {
        clusters.entry(&standing.cluster).or_default().push(standing);
    }
    let count = |test: fn(&[&Standing]) -> bool| {
        clusters.values().filter(|on_cluster| test(on_cluster)).count()
    };
    let synced = count(|on_cluster| on_cluster.iter().all(|standing| standing.sync == SYNCED));
    let healthy = count(|on_cluster| on_cluster.iter().all(|standing| standing.health == HEALTHY));
    Summary {
        clusters: Count(clusters.len()),
        synced: Count(synced),
        not_synced: Count(clusters.len() - synced),
        healthy: Count(healthy),
        not_healthy: Count(clusters.len() - healthy),
        in_progress: Count(count(|on_cluster| {
            on_cluster.iter().any(|standing| standing.health == PROGRESSING)
        })),
    }
}

/// A report's content, and a note of what had to be left out.
pub(super) fn build(members: &[Arc<Standing>]) -> (Statuses, Option<String>) {
    let mut by_urgency: Vec<_> = members.iter().collect();
    by_urgency
        .sort_by_cached_key(|standing| (standing.verdict(), &standing.cluster, &standing.name));
    let mut entries =
        fitting(by_urgency.into_iter().map(|standing| entry(standing)), ENTRIES_BYTES);
    entries.sort_unstable_by(|a, b| (&a.cluster, &a.app).cmp(&(&b.cluster, &b.app)));

    // Most clusters of a set run the same objects, so few lists need decoding.
    let lists: HashSet<_> = members.iter().map(|standing| &standing.resources).collect();
    let known: BTreeSet<ResourceRef> = lists.iter().flat_map(|list| list.list()).collect();
    let known_count = known.len();
    let resources = fitting(known.into_iter(), RESOURCES_BYTES);
    let unsent = lists.iter().map(|list| list.omitted() as usize).max().unwrap_or(0);

    let entries_cut = Some(members.len() - entries.len()).filter(|&cut| cut > 0).map(|cut| {
        let all = members.len();
        format!("{cut} of {all} entries are left out, failures last; `towline status` shows all.")
    });
    let resources_cut = Some(known_count - resources.len() + unsent)
        .filter(|&cut| cut > 0)
        .map(|cut| format!("At least {cut} resources are left out."));
    let notes: Vec<_> = entries_cut.into_iter().chain(resources_cut).collect();
    let statuses = Statuses { cluster_conditions: entries, resources, summary: summarize(members) };
    (statuses, (!notes.is_empty()).then(|| notes.join(" ")))
}

fn entry(standing: &Standing) -> Entry {
    let Standing { namespace, name, cluster, work, operation, .. } = standing;
    let kind = match standing.stage {
        Stage::ClusterSilent => Some("ClusterUnavailableWarning"),
        Stage::CopyMissing => Some("ApplicationMissingError"),
        _ => None,
    };
    let doubt = kind.zip(standing.reason.clone());
    let doubt = doubt.map(|(kind, message)| Problem { kind: kind.into(), message });
    let started_at = operation.as_ref().and_then(|operation| operation.started_at);
    Entry {
        app: format!("{namespace}/{name}/{cluster}/{work}"),
        cluster: cluster.clone(),
        conditions: doubt.into_iter().chain(standing.problems.iter().cloned()).collect(),
        health_status: standing.health.clone(),
        operation_state_phase: operation
            .as_ref()
            .map(|operation| operation.phase.clone())
            .unwrap_or_default(),
        operation_state_started_at: started_at.map(|time| time.to_string()).unwrap_or_default(),
        sync_revision: standing.revision.clone().unwrap_or_default(),
        sync_status: standing.sync.clone(),
    }
}

/// The leading items whose JSON fits in `budget` bytes.
fn fitting<T: Serialize>(items: impl Iterator<Item = T>, budget: usize) -> Vec<T> {
    let mut used = 0;
    let fits = |item: &T| {
        used += stored_size(item) + ",".len();
        used <= budget
    };
    items.take_while(fits).collect()
}

/// The API server spells each of a few characters in six bytes.
fn stored_size(item: &impl Serialize) -> usize {
    let json = serde_json::to_string(item).unwrap_or_default();
    json.len() + 5 * json.matches(['<', '>', '&', '\u{2028}', '\u{2029}']).count()
}
