//! `towline cluster list`: one line for each cluster.

use std::collections::{BTreeMap, HashMap};

use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::Lease;
use serde::Serialize;
use towline_clusters::upgrade::{Progress, progress_by_cluster};
use towline_runtime::{Api, Scope};
use towline_schema::{
    cluster::{AGENT_VERSION, HEARTBEAT_LEASE, KUBERNETES_VERSION, ManagedCluster, last_heartbeat},
    meta::{Meta, ObjectKey},
};
use towline_status_aggregator::age;

use crate::commands::{common::Common, terminal::table, works::Works};

/// The last column is shown only where an upgrade has been ordered.
const HEADER: [&str; 7] =
    ["NAME", "AVAILABLE", "HEARTBEAT", "KUBERNETES", "AGENT", "APPLICATIONS", "UPGRADE"];

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Row<'a> {
    name: &'a str,
    /// `True`, `False` or `Unknown`.
    available: &'a str,
    last_heartbeat: Option<Timestamp>,
    kubernetes_version: Option<&'a str>,
    agent_version: Option<&'a str>,
    applications: usize,
    labels: BTreeMap<String, String>,
    upgrade: Option<&'a Progress>,
}

/// How many agents run one version, from one image.
#[derive(Serialize)]
struct Share<'a> {
    version: Option<&'a str>,
    /// Known only of an agent that has answered an order to upgrade.
    image: Option<&'a str>,
    clusters: usize,
}

pub(super) async fn run(common: &Common) -> anyhow::Result<()> {
    let hub = common.connect().await?;
    let clusters = Api::<ManagedCluster>::new(&hub).list(&Scope::all()).await?;
    let in_every_namespace = Scope::object(&ObjectKey::new("", HEARTBEAT_LEASE));
    let leases = Api::<Lease>::new(&hub).list(&in_every_namespace).await?;
    let leases: HashMap<_, _> = leases.iter().map(|lease| (lease.key().namespace, lease)).collect();
    let works = Works::list(&hub).await?;
    let upgrades = progress_by_cluster(&hub).await?;
    let mut applications = HashMap::<_, usize>::new();
    for work in works.within(None) {
        *applications.entry(work.cluster()).or_default() += 1;
    }

    let rows: Vec<_> = (clusters.iter())
        .map(|cluster| {
            let lease = leases.get(cluster.name()).copied();
            let reported = |key| lease.and_then(|lease| lease.annotation(key));
            Row {
                name: cluster.name(),
                available: cluster.availability().map_or("Unknown", |verdict| &verdict.status),
                last_heartbeat: lease.and_then(last_heartbeat),
                kubernetes_version: reported(KUBERNETES_VERSION)
                    .or(cluster.status.kubernetes_version()),
                agent_version: reported(AGENT_VERSION),
                applications: applications.get(cluster.name()).copied().unwrap_or_default(),
                labels: cluster.metadata.labels.clone().unwrap_or_default(),
                upgrade: upgrades.get(cluster.name()),
            }
        })
        .collect();
    let skew = skew(&rows);
    common.print(&serde_json::json!({"clusters": rows, "skew": skew}), || {
        if rows.is_empty() {
            return "No clusters. Add one with `towline cluster add NAME`.".into();
        }
        let [header @ .., _] = HEADER;
        let listing = if rows.iter().any(|row| row.upgrade.is_some()) {
            table(HEADER, rows.iter().map(Row::cells))
        } else {
            table(header, rows.iter().map(Row::cells).map(|[cells @ .., _]| cells))
        };
        let known = skew.iter().filter(|share| share.version.or(share.image).is_some());
        let shares: Vec<_> = known.map(Share::describe).collect();
        if shares.len() < 2 {
            return listing;
        }
        format!("{listing}\n\nThe agents differ: {}.", shares.join(", "))
    })
}

fn skew<'a>(rows: &[Row<'a>]) -> Vec<Share<'a>> {
    let mut counts = BTreeMap::<_, usize>::new();
    for row in rows {
        let image = row.upgrade.and_then(|upgrade| upgrade.running.as_deref());
        *counts.entry((row.agent_version, image)).or_default() += 1;
    }
    let share = |((version, image), clusters)| Share { version, image, clusters };
    counts.into_iter().map(share).collect()
}

impl Share<'_> {
    fn describe(&self) -> String {
        let image = self.image.map(|image| format!(" ({image})")).unwrap_or_default();
        format!("{} on {}{image}", self.clusters, self.version.unwrap_or("an unknown version"))
    }
}

impl Row<'_> {
    fn cells(&self) -> [String; 7] {
        [
            self.name.into(),
            self.available.into(),
            self.last_heartbeat.map_or("never".into(), ago),
            self.kubernetes_version.unwrap_or("-").into(),
            self.agent_version.unwrap_or("-").into(),
            self.applications.to_string(),
            self.upgrade.map_or("-".into(), |it| format!("{:?} ({})", it.state, it.image)),
        ]
    }
}

fn ago(time: Timestamp) -> String {
    format!("{} ago", age(time, Timestamp::now()))
}
