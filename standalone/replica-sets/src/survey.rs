//! Reading a set's clusters for a command, which judges them as the hub itself does.

use std::{collections::HashSet, sync::Arc};

use towline_runtime::{Api, Client, Error, Scope};
use towline_schema::{
    cluster::{ManagedCluster, PlacementDecision},
    meta::Meta,
    placement::{self, Placement},
    replica_set::{ManifestWorkReplicaSet, wire::label},
    rollout::Record,
};

use crate::{
    layout::{Group, Layout, groups},
    members::{Row, Works, members},
    refusal::Refusal,
    template::label_of,
};

/// How each cluster of a set stands, by name. There is none while the set's steps are refused.
pub async fn survey(client: &Client, set: &ManifestWorkReplicaSet) -> Result<Vec<Row>, Error> {
    let layout = read_groups(client, set).await?.and_then(|groups| Layout::of(set, &groups));
    let (Ok(layout), Some(record)) = (layout, Record::of(set)) else { return Ok(Vec::new()) };
    let scope = Scope::all().labels(format!("{}={}", label::SET, label_of(&set.key())));
    let works = Api::new(client).list(&scope).await?.into_iter().map(Arc::new);
    let clusters = Api::<ManagedCluster>::new(client).list(&Scope::all()).await?;
    let members = members(&layout, &Works::new(works.collect()), &silent(&clusters), &record);
    Ok(Row::all(&layout, &members, &record))
}

/// The groups of each of a set's placements, by live reads.
pub(crate) async fn read_groups(
    client: &Client,
    set: &ManifestWorkReplicaSet,
) -> Result<Result<Vec<Vec<Group>>, Refusal>, Error> {
    let mut all = Vec::new();
    for key in set.placements() {
        let placement = Api::<Placement>::new(client).get(&key).await?;
        let selector = format!("{}={}", placement::label::PLACEMENT, key.name);
        let scope = Scope::namespace(key.namespace).labels(selector);
        let decisions = Api::<PlacementDecision>::new(client).list(&scope).await?;
        let decisions: Vec<_> = decisions.into_iter().map(Arc::new).collect();
        all.push(groups(&key.name, placement.as_ref(), &decisions));
    }
    Ok(all.into_iter().collect())
}

fn silent(clusters: &[ManagedCluster]) -> HashSet<String> {
    clusters.iter().filter(|it| !it.is_reachable()).map(|it| it.name().to_owned()).collect()
}
