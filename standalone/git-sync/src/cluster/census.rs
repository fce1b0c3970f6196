//! Listing all that is in a namespace, for the projects that want to hear of orphaned objects.
//!
//! A watch on every kind would cost far more than the warning is worth. So one worker lists the
//! namespaces now and then, a request at a time, and no pass ever waits for it.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
    time::Duration,
};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{APIGroupList, APIResourceList};
use parking_lot::Mutex;
use serde::{Deserialize, de::IgnoredAny};
use serde_json::{Value, json};
use tokio::time::{Instant, timeout};
use towline_runtime::{Api, Client, Endpoint, Error, Next, Priority, Queue, Scope};
use towline_schema::{meta::ObjectKey, sync::annotation::TRACKING_ID};

use crate::resource::{ResourceId, tracked_by};

const INTERVAL: Duration = Duration::from_mins(5);
/// Long enough for the namespaces of one round to share a reading of the kinds.
const KINDS_FRESH_FOR: Duration = Duration::from_mins(1);
/// For one kind, or for the kinds of one group. What takes longer is left out.
const PATIENCE: Duration = Duration::from_secs(5);
/// Of one namespace.
const MAX_OBJECTS: usize = 5_000;

/// An object that has no owner among the others.
pub(crate) struct TopLevel {
    pub(crate) id: ResourceId,
    /// The Application in its tracking annotation, as Argo CD names it.
    pub(crate) instance: Option<String>,
    /// The object with nothing but its labels.
    pub(crate) labelled: Value,
}

pub(crate) struct Census {
    client: Client,
    /// The namespaces to list.
    pub(crate) queue: Queue<String>,
    applications: Queue<ObjectKey>,
    namespaces: Mutex<HashMap<String, Count>>,
    kinds: Mutex<Option<(Instant, Arc<[Kind]>)>>,
}

#[derive(Default)]
struct Count {
    objects: Option<Arc<[TopLevel]>>,
    /// The Applications that have asked since the last listing.
    readers: BTreeSet<ObjectKey>,
}

struct Kind {
    name: String,
    endpoint: Endpoint,
}

/// Nothing else of an object is decoded, so no Secret's data is kept.
#[derive(Deserialize)]
struct Listed {
    metadata: Metadata,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Metadata {
    name: String,
    labels: BTreeMap<String, String>,
    annotations: BTreeMap<String, String>,
    owner_references: Vec<IgnoredAny>,
}

impl Census {
    /// The readers of a namespace are added to `applications` when it has been listed.
    pub(crate) fn new(client: &Client, applications: Queue<ObjectKey>) -> Self {
        let (queue, namespaces) = (Queue::new("orphans"), Mutex::default());
        Self { client: client.clone(), queue, applications, namespaces, kinds: Mutex::default() }
    }

    /// What was last found in a namespace, if it has been listed yet.
    pub(crate) fn read(&self, namespace: &str, reader: ObjectKey) -> Option<Arc<[TopLevel]>> {
        let mut namespaces = self.namespaces.lock();
        let count = namespaces.entry(namespace.into()).or_insert_with(|| {
            self.queue.add(namespace.into());
            Count::default()
        });
        count.readers.insert(reader);
        count.objects.clone()
    }

    /// Lists a namespace, or forgets it if nobody has asked since the last time.
    pub(crate) async fn take(&self, namespace: String) -> Result<Next, Error> {
        if self.namespaces.lock().get(&namespace).is_none_or(|count| count.readers.is_empty()) {
            self.namespaces.lock().remove(&namespace);
            return Ok(Next::Idle);
        }
        let objects = Box::pin(self.list(&namespace)).await?;
        let count = Count { objects: Some(objects.into()), readers: BTreeSet::new() };
        for reader in self.namespaces.lock().insert(namespace, count).unwrap_or_default().readers {
            self.applications.add_with(reader, Priority::Background);
        }
        Ok(Next::After(INTERVAL))
    }

    async fn list(&self, namespace: &str) -> Result<Vec<TopLevel>, Error> {
        let (scope, mut found) = (Scope::namespace(namespace), Vec::new());
        for Kind { name: kind, endpoint } in self.kinds().await?.iter() {
            let api = Api::<Listed>::at(&self.client, endpoint.clone());
            let listed = patiently(api.list(&scope)).await.unwrap_or_default();
            let unowned = listed.into_iter().filter(|listed| !has_owner(&listed.metadata));
            for Listed { metadata } in unowned.take(MAX_OBJECTS - found.len()) {
                let id = ResourceId {
                    group: endpoint.group.clone(),
                    kind: kind.clone(),
                    namespace: namespace.into(),
                    name: metadata.name,
                };
                let mark = metadata.annotations.get(TRACKING_ID);
                let instance = mark.and_then(|mark| tracked_by(&id, mark)).map(Into::into);
                let labelled = json!({"metadata": {"labels": metadata.labels}});
                found.push(TopLevel { id, instance, labelled });
            }
        }
        let sets = found.iter().filter(|object| object.id.is("apps", "StatefulSet"));
        let sets: Vec<_> = sets.map(|set| set.id.name.clone()).collect();
        found.retain(|object| !sets.iter().any(|set| is_claim_of(&object.id, set)));
        found.sort_by(|a, b| a.id.cmp(&b.id));
        Ok(found)
    }

    async fn kinds(&self) -> Result<Arc<[Kind]>, Error> {
        let last = self.kinds.lock().clone();
        if let Some((_, kinds)) = last.filter(|(at, _)| at.elapsed() < KINDS_FRESH_FOR) {
            return Ok(kinds);
        }
        let groups = self.client.get_path::<APIGroupList>("/apis").await?.groups.into_iter();
        let groups =
            groups.filter_map(|group| Some((group.name, group.preferred_version?.version)));
        let mut kinds = Vec::new();
        for (group, version) in groups.chain([(String::new(), "v1".into())]) {
            let path = Endpoint::group_path(&group, &version);
            let served: Option<APIResourceList> = patiently(self.client.get_path(&path)).await;
            for resource in served.unwrap_or_default().resources {
                let is_stored = resource.verbs.iter().any(|verb| verb == "watch");
                if resource.namespaced && is_stored && !is_bookkeeping(&group, &resource.kind) {
                    let (group, version) = (group.clone(), version.clone());
                    let endpoint = Endpoint { group, version, resource: resource.name };
                    kinds.push(Kind { name: resource.kind, endpoint });
                }
            }
        }
        Ok(Arc::clone(&self.kinds.lock().insert((Instant::now(), kinds.into())).1))
    }
}

/// A kind that is forbidden, or an APIService that is down, must not hide the other kinds.
async fn patiently<T>(request: impl Future<Output = Result<T, Error>>) -> Option<T> {
    let answer = timeout(PATIENCE, request).await.ok()?;
    answer.inspect_err(|error| tracing::debug!("looking for orphans: {error}")).ok()
}

/// Argo CD's `coreExcludedResources`, and Endpoints, which it takes for their Service's.
fn is_bookkeeping(group: &str, kind: &str) -> bool {
    matches!(
        (group, kind),
        ("events.k8s.io" | "metrics.k8s.io", _)
            | ("", "Event" | "Endpoints")
            | ("coordination.k8s.io", "Lease")
    )
}

/// Argo CD's `resolveResourceReferences` also takes an owner from these two annotations.
fn has_owner(metadata: &Metadata) -> bool {
    let implied = ["kubernetes.io/service-account.uid", "olm.operatorGroup"];
    !metadata.owner_references.is_empty()
        || implied.iter().any(|name| metadata.annotations.contains_key(*name))
}

/// A StatefulSet names its claims `TEMPLATE-SET-ORDINAL`, and by default does not own them.
fn is_claim_of(id: &ResourceId, set: &str) -> bool {
    id.is("", "PersistentVolumeClaim")
        && id.name.rsplit_once('-').is_some_and(|(stem, ordinal)| {
            ordinal.parse::<u32>().is_ok() && stem.ends_with(&format!("-{set}"))
        })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stateful_sets_claims_are_known_by_their_names() {
        let cases =
            [("data-db-0", true), ("a-b-db-12", true), ("db-0", false), ("data-db-x", false)];
        for (name, expected) in cases {
            let kind = "PersistentVolumeClaim".into();
            let id = ResourceId { kind, name: name.into(), ..ResourceId::default() };
            assert_eq!(is_claim_of(&id, "db"), expected, "{name}");
        }
    }
}
