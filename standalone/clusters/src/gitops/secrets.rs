//! Blank cluster Secrets: a name and an address for generators, and no credential.

use std::{collections::BTreeMap, sync::Arc};

use serde_json::{Value, json};
use towline_schema::{
    argo::{IN_CLUSTER_SERVER, SKIP_RECONCILE},
    cluster::{MADE_BY_LABEL, ManagedCluster},
    gitops::{COPIED_LABELS, ClusterSecret, label},
    meta::{Meta, ObjectKey},
};

const MAX_LABEL_BYTES: usize = 63;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Purpose {
    Generators,
    /// Applications are aimed at it too, and an Argo CD on the hub is told to skip those.
    AgentMode,
    /// Applications that are aimed at it are synced by whatever syncs on the hub.
    OwnCluster,
}

#[derive(Debug, PartialEq)]
pub(super) enum Action {
    Create(Value),
    Patch(ObjectKey, Value),
    /// The Secret of this name stands for a cluster that is none of the fleet's.
    Refuse(String),
}

/// What to do for `cluster`, given the Secrets that already use its name.
pub(super) fn plan(
    name: &str,
    cluster: &ManagedCluster,
    purpose: Purpose,
    existing: &[Arc<ClusterSecret>],
) -> Option<Action> {
    let is_own = |secret: &ClusterSecret| purpose == Purpose::OwnCluster && secret.is_local();
    if let Some(other) = existing.iter().find(|it| !it.is_of_the_fleet() && !is_own(it)) {
        return Some(Action::Refuse(other.name().into()));
    }
    let host = format!("{}-control-plane", cluster.name());
    let short_host = host[..host.floor_char_boundary(MAX_LABEL_BYTES)].trim_end_matches('-');
    let fixed = BTreeMap::from([
        (label::SECRET_TYPE, "cluster"),
        (label::MANAGED, "true"),
        (label::CLUSTER_NAME, cluster.name()),
        (label::CLUSTER_SERVER, short_host),
        (label::DATA_SOURCE, "blank"),
        (MADE_BY_LABEL, "gitops-cluster"),
    ]);
    let mut labels: BTreeMap<_, _> = (cluster.metadata.labels.iter().flatten())
        .map(|(key, value)| (key.as_str(), Some(value.as_str())))
        .filter(|(key, _)| !fixed.contains_key(key))
        .collect();
    let copied = labels.keys().copied().collect::<Vec<_>>().join(",");
    labels.extend(fixed.into_iter().map(|(key, value)| (key, Some(value))));

    let mut annotations = json!({COPIED_LABELS: copied});
    if purpose == Purpose::AgentMode {
        annotations[SKIP_RECONCILE] = "true".into();
    }

    if existing.is_empty() {
        let server = match purpose {
            Purpose::OwnCluster => IN_CLUSTER_SERVER.into(),
            _ => format!("https://{host}"),
        };
        return Some(Action::Create(json!({
            "metadata": {"name": name, "labels": labels, "annotations": annotations},
            "type": "Opaque",
            "stringData": {"name": cluster.name(), "server": server},
        })));
    }
    let ours = existing.iter().find(|secret| secret.made_for().is_some())?;
    // Labels that someone put on the Secret itself stay.
    for key in ours.annotation(COPIED_LABELS).unwrap_or_default().split_terminator(',') {
        labels.entry(key).or_default();
    }
    labels.retain(|key, wanted| ours.label(key) != *wanted);
    let mut patch = json!({"metadata": {"labels": labels, "annotations": annotations}});
    let lacks_skip = purpose == Purpose::AgentMode && !ours.is_skipped();
    let lacks_address = purpose == Purpose::OwnCluster && !ours.is_local();
    if lacks_address {
        patch["stringData"] = json!({"server": IN_CLUSTER_SERVER});
    }
    (!labels.is_empty() || lacks_skip || lacks_address).then(|| Action::Patch(ours.key(), patch))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn plan(
        name: &str,
        cluster: &ManagedCluster,
        existing: &[Arc<ClusterSecret>],
    ) -> Option<Action> {
        super::plan(name, cluster, Purpose::Generators, existing)
    }

    fn cluster(name: &str, labels: &Value) -> ManagedCluster {
        serde_json::from_str(&json!({"metadata": {"name": name, "labels": labels}}).to_string())
            .unwrap()
    }

    fn created(cluster: &ManagedCluster) -> Value {
        let Some(Action::Create(secret)) = plan("s", cluster, &[]) else { panic!("not created") };
        secret
    }

    fn stored(secret: Value) -> [Arc<ClusterSecret>; 1] {
        [Arc::new(serde_json::from_value(secret).unwrap())]
    }

    #[test]
    fn labels_follow_the_cluster_and_spare_the_secrets_own() {
        let before = cluster("a", &json!({"env": "dev", "old": "x", label::DATA_SOURCE: "clash"}));
        let mut secret = created(&before);
        assert_eq!(secret["metadata"]["labels"][label::DATA_SOURCE], "blank");
        secret["metadata"]["labels"]["team"] = json!("web");
        let secret = stored(secret);
        assert_eq!(plan("s", &before, &secret), None);

        let after = cluster("a", &json!({"env": "prod"}));
        let Some(Action::Patch(_, patch)) = plan("s", &after, &secret) else { panic!("no patch") };
        assert_eq!(patch["metadata"]["labels"], json!({"env": "prod", "old": null}));
    }

    #[test]
    fn the_secrets_of_others_are_left_alone() {
        let cluster = cluster("a", &json!({"env": "dev"}));
        let secret = |labels| stored(json!({"metadata": {"name": "theirs", "labels": labels}}));
        assert_eq!(plan("s", &cluster, &secret(json!({label::MANAGED: "true"}))), None);
        assert_eq!(plan("s", &cluster, &secret(json!({}))), Some(Action::Refuse("theirs".into())));
    }

    #[test]
    fn a_long_name_still_makes_a_valid_label() {
        let name = "a".repeat(62);
        let secret = created(&cluster(&name, &json!({})));
        assert_eq!(secret["metadata"]["labels"][label::CLUSTER_SERVER], name);
    }
}
