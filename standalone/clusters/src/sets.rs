//! The set `global`, and the status of sets and their bindings.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube::Resource;
use serde::de::DeserializeOwned;
use serde_json::json;
use towline_runtime::{Cache, Error, Next, Priority, Queue, Shutdown};
use towline_schema::{
    cluster::{MADE_BY_LABEL, ManagedCluster},
    meta::{Meta, ObjectKey},
    placement::{GLOBAL_SET, ManagedClusterSet, ManagedClusterSetBinding, condition},
};

use crate::conditions::{Finding, write_status};

/// Runs until shutdown. The caches must have synced.
pub(crate) async fn run(
    sets: &Cache<ManagedClusterSet>,
    bindings: &Cache<ManagedClusterSetBinding>,
    clusters: &Cache<ManagedCluster>,
    shutdown: &Shutdown,
) {
    let (set_queue, binding_queue) = (Queue::new("cluster-sets"), Queue::new("set-bindings"));
    set_queue.add(ObjectKey::cluster_scoped(GLOBAL_SET));

    let (queue, every_set) = (set_queue.clone(), sets.index(|_| [()]));
    clusters.subscribe(move |old, new| {
        if old.map(|cluster| &cluster.metadata.labels)
            != new.map(|cluster| &cluster.metadata.labels)
        {
            for set in every_set.keys(&()) {
                queue.add_with(set, Priority::Background);
            }
        }
    });
    let queues = (set_queue.clone(), binding_queue.clone());
    let bindings_of = bindings.index(|binding| [binding.set().to_owned()]);
    sets.subscribe(move |old, new| {
        if let Some(set) = new.or(old) {
            queues.0.add(set.key());
            bindings_of.keys(set.name()).into_iter().for_each(|key| queues.1.add(key));
        }
    });
    let queue = binding_queue.clone();
    bindings.subscribe(move |_, new| new.into_iter().for_each(|binding| queue.add(binding.key())));

    tokio::join!(
        set_queue.run(1, shutdown, |key| reconcile_set(sets, clusters, key)),
        binding_queue.run(1, shutdown, |key| reconcile_binding(sets, bindings, key)),
    );
}

async fn reconcile_set(
    sets: &Cache<ManagedClusterSet>,
    clusters: &Cache<ManagedCluster>,
    key: ObjectKey,
) -> Result<Next, Error> {
    let Some(set) = sets.get(&key) else {
        if key.name == GLOBAL_SET {
            let global = json!({
                "apiVersion": ManagedClusterSet::api_version(&()),
                "kind": ManagedClusterSet::kind(&()),
                "metadata": {"name": GLOBAL_SET, "labels": {MADE_BY_LABEL: "placement"}},
                "spec": {"clusterSelector": {"selectorType": "LabelSelector", "labelSelector": {}}},
            });
            sets.create(&key, &global).await?;
        }
        return Ok(Next::Idle);
    };
    let has_members = set.selector().map(|selector| {
        clusters.all().iter().any(|cluster| selector.matches(|key| cluster.label(key)))
    });
    let empty = match has_members {
        Ok(true) => Finding::no("ClustersSelected", "It has clusters."),
        Ok(false) => Finding::yes("NoClusterMatched", "No cluster has the labels that it selects."),
        Err(cause) => Finding::yes("Misconfigured", format!("Correct the spec: {cause}.")),
    };
    report(sets, &set, &set.status.conditions, condition::SET_EMPTY, &empty).await
}

async fn reconcile_binding(
    sets: &Cache<ManagedClusterSet>,
    bindings: &Cache<ManagedClusterSetBinding>,
    key: ObjectKey,
) -> Result<Next, Error> {
    let Some(binding) = bindings.get(&key) else { return Ok(Next::Idle) };
    let bound = match sets.get(&ObjectKey::cluster_scoped(binding.set())) {
        Some(_) => Finding::yes("ClusterSetBound", "Placements in this namespace may use the set."),
        None => Finding::no(
            "ClusterSetNotFound",
            format!(
                "Create the ManagedClusterSet {:?}, or correct spec.clusterSet.",
                binding.set()
            ),
        ),
    };
    report(bindings, &binding, &binding.status.conditions, condition::BOUND, &bound).await
}

async fn report<K: Resource + DeserializeOwned + Send + Sync + 'static>(
    cache: &Cache<K>,
    object: &K,
    before: &[Condition],
    type_: &str,
    finding: &Finding,
) -> Result<Next, Error> {
    let mut conditions = before.to_vec();
    finding.record(type_, object.generation(), &mut conditions);
    if conditions != before {
        write_status(cache, object, json!({"conditions": conditions})).await?;
    }
    Ok(Next::Idle)
}
