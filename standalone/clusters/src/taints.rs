//! Tainting a cluster for as long as it is silent.

use jiff::Timestamp;
use serde_json::{Value, json};
use towline_runtime::{Cache, Error, Next, Queue, Shutdown};
use towline_schema::{
    cluster::{ManagedCluster, TAINTED_AT, UNREACHABLE_TAINT},
    meta::{Meta, ObjectKey},
    patch::guarded,
    placement::Effect,
};

#[derive(Debug, PartialEq, Eq)]
enum Action {
    Add,
    /// Removes our taint, which has this position.
    Remove(usize),
}

pub(crate) async fn run(clusters: &Cache<ManagedCluster>, shutdown: &Shutdown) {
    let queue = Queue::new("taints");
    let of_clusters = queue.clone();
    clusters.subscribe(move |_, new| {
        new.filter(|cluster| plan(cluster).is_some())
            .into_iter()
            .for_each(|cluster| of_clusters.add(cluster.key()));
    });
    queue.run(4, shutdown, |key| reconcile(clusters, key)).await;
}

fn plan(cluster: &ManagedCluster) -> Option<Action> {
    let mut taints = cluster.spec.taints.iter();
    if cluster.availability()?.status == "True" {
        let ours = cluster.annotation(TAINTED_AT)?.parse().ok()?;
        let found = taints
            .position(|taint| taint.key == UNREACHABLE_TAINT && taint.time_added == Some(ours));
        found.map(Action::Remove)
    } else {
        taints.all(|taint| taint.key != UNREACHABLE_TAINT).then_some(Action::Add)
    }
}

async fn reconcile(clusters: &Cache<ManagedCluster>, key: ObjectKey) -> Result<Next, Error> {
    let Some(cluster) = clusters.get(&key) else { return Ok(Next::Idle) };
    let Some(action) = plan(&cluster) else { return Ok(Next::Idle) };
    // The list is replaced whole, and the others must stay exactly as they were written.
    let live = clusters.api().decoded_as::<Value>().get(&key).await?.unwrap_or_default();
    let mut taints = live["spec"]["taints"].as_array().cloned().unwrap_or_default();
    if taints.len() != cluster.spec.taints.len() {
        return Ok(Next::Idle);
    }
    let tainted_at = match action {
        Action::Add => {
            let now = format!("{:.0}", Timestamp::now());
            taints.push(
                json!({"key": UNREACHABLE_TAINT, "effect": Effect::NoSelect, "timeAdded": now}),
            );
            Some(now)
        }
        Action::Remove(position) => {
            taints.remove(position);
            None
        }
    };
    let patch = json!({
        "metadata": {"annotations": {TAINTED_AT: tainted_at}},
        "spec": {"taints": Some(taints).filter(|taints| !taints.is_empty())},
    });
    let patch = guarded(&cluster.metadata, patch);
    clusters.merge_patch(&key, &patch).await?;
    Ok(Next::Idle)
}

#[cfg(test)]
mod tests {
    use towline_schema::cluster::AVAILABLE;

    use super::*;

    #[test]
    fn only_our_own_taint_is_removed() {
        let taint = |time| json!({"key": UNREACHABLE_TAINT, "timeAdded": time});
        let (ours, theirs) = ("2030-01-01T00:00:00Z", "2020-01-01T00:00:00Z");
        let cases = [
            (None, json!([]), None),
            (Some("Unknown"), json!([{"key": "gpu"}]), Some(Action::Add)),
            (Some("Unknown"), json!([taint(theirs)]), None),
            (Some("True"), json!([taint(theirs)]), None),
            (Some("True"), json!([taint(theirs), taint(ours)]), Some(Action::Remove(1))),
        ];
        for (status, taints, expected) in cases {
            let verdict = status.map(|status| json!({"type": AVAILABLE, "status": status}));
            let cluster = json!({
                "metadata": {"annotations": {TAINTED_AT: ours}},
                "spec": {"taints": taints},
                "status": {"conditions": Vec::from_iter(verdict)},
            });
            let planned = plan(&serde_json::from_str(&cluster.to_string()).unwrap());
            assert_eq!(planned, expected, "{cluster}");
        }
    }
}
