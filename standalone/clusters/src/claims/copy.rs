//! The hub's half: copying what a heartbeat says into its ManagedCluster's status.

use std::collections::BTreeSet;

use k8s_openapi::api::coordination::v1::Lease;
use serde_json::{Value, json};
use towline_runtime::{Cache, Error, Next, Queue, Shutdown};
use towline_schema::{
    cluster::{HEARTBEAT_LABEL, HEARTBEAT_LEASE, KUBERNETES_VERSION, ManagedCluster, claim},
    meta::{Meta, ObjectKey},
    patch::guarded,
};

use super::{Claims, limit};
use crate::conditions::write_status;

/// Runs until shutdown.
pub(crate) async fn copy_claims(
    clusters: &Cache<ManagedCluster>,
    leases: &Cache<Lease>,
    shutdown: &Shutdown,
) {
    let queue = Queue::new("cluster-claims");
    let (of_clusters, of_leases) = (queue.clone(), queue.clone());
    clusters.subscribe(move |_, new| new.into_iter().for_each(|it| of_clusters.add(it.key().name)));
    leases.subscribe(move |old, new| {
        let [before, now] = [old, new].map(|it| it.map(told_by));
        if let Some(lease) = new.filter(|_| before != now) {
            of_leases.add(lease.key().namespace);
        }
    });
    queue.run(2, shutdown, |name| reconcile(clusters, leases, name)).await;
}

/// All that [`plan`] reads of a heartbeat. Its other annotations can change with every beat.
fn told_by(lease: &Lease) -> [Option<&str>; 3] {
    [
        lease.label(HEARTBEAT_LABEL),
        lease.annotation(KUBERNETES_VERSION),
        lease.annotation(claim::REPORT),
    ]
}

async fn reconcile(
    clusters: &Cache<ManagedCluster>,
    leases: &Cache<Lease>,
    name: String,
) -> Result<Next, Error> {
    let lease = leases.get(&ObjectKey::new(&name, HEARTBEAT_LEASE));
    let Some((cluster, lease)) = clusters.get(&ObjectKey::cluster_scoped(name)).zip(lease) else {
        return Ok(Next::Idle);
    };
    match plan(&cluster, &lease) {
        None => {}
        Some(Step::Status(status)) => write_status(clusters, &cluster, status).await?,
        Some(Step::Note(names)) => {
            let note = json!({"metadata": {"annotations": {claim::COPIED: names}}});
            let patch = guarded(&cluster.metadata, note);
            clusters.merge_patch(&cluster.key(), &patch).await?;
        }
    }
    Ok(Next::Idle)
}

#[derive(Debug, PartialEq)]
enum Step {
    /// Records which claims are copies.
    Note(String),
    Status(Value),
}

/// The next write. A claim is noted before it is copied, and until it has been removed, so that
/// it is never mistaken for one that somebody else wrote. Those stay.
fn plan(cluster: &ManagedCluster, lease: &Lease) -> Option<Step> {
    lease.label(HEARTBEAT_LABEL).filter(|_| !cluster.is_deleting())?;
    let version = lease.annotation(KUBERNETES_VERSION)?;
    let noted: BTreeSet<_> =
        cluster.annotation(claim::COPIED).unwrap_or_default().split_terminator(',').collect();
    let stored =
        || cluster.status.claims().map(|(name, value)| (name.to_owned(), value.to_owned()));
    let (copies, mut wanted): (Claims, Claims) =
        stored().partition(|it| noted.contains(it.0.as_str()));

    // A heartbeat that tells of no claims, or of unreadable ones, withdraws none.
    let report = lease.annotation(claim::REPORT).and_then(|it| serde_json::from_str(it).ok());
    let mut said: Claims = report.unwrap_or(copies);
    said.insert(claim::KUBERNETES_VERSION.into(), version.into());
    limit(&mut said);
    let version = said.get(claim::KUBERNETES_VERSION).map(String::as_str);
    let names: BTreeSet<_> = said.keys().map(String::as_str).collect();
    wanted.extend(said.clone());

    let note = |names: BTreeSet<&str>| Step::Note(Vec::from_iter(names).join(","));
    if !names.is_subset(&noted) {
        Some(note(&names | &noted))
    } else if wanted != stored().collect() || cluster.status.kubernetes_version() != version {
        let claims = wanted.iter().map(|(name, value)| json!({"name": name, "value": value}));
        let claims: Value = claims.collect();
        Some(Step::Status(json!({"clusterClaims": claims, "version": {"kubernetes": version}})))
    } else {
        (names != noted).then(|| note(names))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The claims that a cluster ends with, besides its version. It has the copy `a`, and `b` by hand.
    fn outcome(is_ours: bool, report: Option<&str>) -> String {
        let labels = if is_ours { json!({HEARTBEAT_LABEL: "true"}) } else { json!({}) };
        let mut annotations = json!({KUBERNETES_VERSION: "v1"});
        if let Some(report) = report {
            annotations[claim::REPORT] = report.into();
        }
        let lease = json!({"metadata": {"labels": labels, "annotations": annotations}});
        let lease = serde_json::from_value(lease).unwrap();
        let mut object = json!({
            "metadata": {"annotations": {claim::COPIED: "a"}},
            "status": {"clusterClaims": [{"name": "a", "value": "1"}, {"name": "b", "value": "1"}]},
        });
        for _ in 0..4 {
            let cluster: ManagedCluster = serde_json::from_str(&object.to_string()).unwrap();
            match plan(&cluster, &lease) {
                Some(Step::Note(names)) => {
                    object["metadata"]["annotations"][claim::COPIED] = names.into();
                }
                Some(Step::Status(status)) => object["status"] = status,
                None => {
                    assert_eq!(cluster.status.kubernetes_version(), is_ours.then_some("v1"));
                    let claims = cluster
                        .status
                        .claims()
                        .filter(|it| *it != (claim::KUBERNETES_VERSION, "v1"));
                    return claims.flat_map(|(name, value)| [name, value]).collect();
                }
            }
        }
        panic!("{object} does not settle");
    }

    #[test]
    fn only_a_readable_report_removes_a_claim_and_only_a_copied_one() {
        let cases = [
            (true, Some(r#"{"a": "2", "c": "3"}"#), "a2b1c3"),
            (true, Some(r#"{"b": "2", "c,d": "3"}"#), "b2"),
            (true, Some(r#"{"kubeversion.open-cluster-management.io": "v9"}"#), "b1"),
            (true, Some("[]"), "a1b1"),
            (true, None, "a1b1"),
            (false, Some("{}"), "a1b1"),
        ];
        for (is_ours, report, expected) in cases {
            assert_eq!(outcome(is_ours, report), expected, "{report:?}");
        }
    }
}
