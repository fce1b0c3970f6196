//! The held deletions of replica sets, for `towline deletions` and `towline release`.

use anyhow::ensure;
use serde::Serialize;
use towline_replica_sets::admin;
use towline_runtime::Client;
use towline_schema::{
    meta::{Meta, ObjectKey},
    replica_set::{Replica, SHORT_NAME},
    text::some_of,
};

use super::without_kind;
use crate::commands::{common::Common, terminal::table, works::Works};

const NAMED: usize = 3;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Held<'a> {
    #[serde(skip)]
    source: Replica<'a>,
    namespace: String,
    /// The set's, which may be gone.
    name: String,
    pub(crate) cluster: &'a str,
    work: &'a str,
    /// What would be deleted, as far as the agent has reported it.
    objects: Vec<String>,
    reason: &'static str,
    message: &'a str,
    since: Option<String>,
    approved: bool,
}

impl<'a> Held<'a> {
    /// Those of one namespace, or of all, by set and cluster.
    pub(crate) fn within(works: &'a Works, namespace: Option<&str>) -> Vec<Self> {
        let mut held: Vec<_> = works.replicas().filter_map(Self::of).collect();
        held.retain(|it| namespace.is_none_or(|namespace| namespace == it.namespace));
        held.sort_by_key(|it| (it.source.set(), it.cluster));
        held
    }

    /// Those that a name stands for. `None` if it stands for an Application.
    pub(crate) fn named(
        works: &'a Works,
        common: &Common,
        client: &Client,
        name: &str,
    ) -> anyhow::Result<Option<Vec<Self>>> {
        if common.key(client, name).is_ok_and(|key| works.of(&key).is_ok()) {
            return Ok(None);
        }
        let key = common.key(client, without_kind(name).unwrap_or(name))?;
        let mut held = Self::within(works, Some(&key.namespace));
        held.retain(|it| it.name == key.name);
        let is_set = without_kind(name).is_some() || works.replicas().any(|it| it.set() == key);
        ensure!(
            !is_set || !held.is_empty(),
            "no deletion of ManifestWorkReplicaSet {key} is held; see `towline deletions list -A`. \
             To end the set and keep its objects, delete it with --cascade=orphan"
        );
        Ok(is_set.then_some(held))
    }

    fn of(work: Replica<'a>) -> Option<Self> {
        let (hold, option) = (work.hold()?, work.delete_option());
        let objects = work.objects().iter().map(|object| &object.resource_meta);
        let objects = objects.filter(|it| !option.orphans(&it.id()));
        let ObjectKey { namespace, name } = work.set();
        Some(Self {
            source: work,
            namespace,
            name,
            cluster: work.cluster(),
            work: work.work().name(),
            objects: objects
                .map(|it| format!("{} {}", it.kind, ObjectKey::new(&it.namespace, &it.name)))
                .collect(),
            reason: hold.reason.as_str(),
            message: hold.message,
            since: hold.since.map(|since| since.to_string()),
            approved: hold.approved,
        })
    }

    /// Returns a line that tells what was done.
    pub(crate) async fn approve(&mut self, client: &Client) -> anyhow::Result<String> {
        self.approved = admin::approve(client, self.source).await?;
        Ok(self.told(self.approved, "Approved deleting"))
    }

    fn told(&self, is_done: bool, deed: &str) -> String {
        let Self { namespace, name, cluster, .. } = self;
        let what = format!("{SHORT_NAME}/{namespace}/{name} on {cluster}");
        if is_done {
            format!("{deed} {what}")
        } else {
            format!("Skipped {what}: it is no longer held")
        }
    }
}

pub(crate) fn overview(held: &[Held<'_>]) -> Option<String> {
    let cells = |it: &Held<'_>| {
        [
            it.namespace.clone(),
            format!("{SHORT_NAME}/{}", it.name),
            it.cluster.into(),
            some_of(&it.objects, NAMED),
            format!("{}{}", it.reason, if it.approved { " (approved)" } else { "" }),
            it.since.clone().unwrap_or_default(),
        ]
    };
    let header = ["NAMESPACE", "NAME", "CLUSTER", "WOULD REMOVE", "HELD BECAUSE", "SINCE"];
    (!held.is_empty()).then(|| table(header, held.iter().map(cells)))
}

pub(crate) fn ways_out(held: &[Held<'_>]) -> Option<String> {
    (!held.is_empty()).then(|| {
        "`towline deletions approve NAME` deletes a replica set's objects, `towline release NAME` \
         keeps them,\nand a set that chooses the cluster again cancels its hold."
            .into()
    })
}

/// Has the hub remove held works, and leave their objects.
pub(crate) async fn release(
    common: &Common,
    client: &Client,
    mut held: Vec<Held<'_>>,
    cluster: Option<&str>,
) -> anyhow::Result<()> {
    #[derive(Serialize)]
    #[serde(rename_all = "camelCase")]
    struct Outcome<'a> {
        replica_sets: Vec<Held<'a>>,
    }
    held.retain(|it| cluster.is_none_or(|cluster| cluster == it.cluster));
    ensure!(!held.is_empty(), "no such deletion is held; see `towline deletions list -A`");
    let clusters = some_of(held.iter().map(|it| it.cluster), NAMED);
    common.confirm(&format!(
        "Stop managing the set's objects on {clusters}, and leave them there?"
    ))?;
    let (mut lines, mut replica_sets) = (Vec::new(), Vec::new());
    for held in held {
        let is_released = admin::release(client, held.source).await?;
        lines.push(held.told(is_released, "Released"));
        replica_sets.extend(is_released.then_some(held));
    }
    common.print(&Outcome { replica_sets }, || lines.join("\n"))
}
