//! Walking from an Application to the objects that it manages, and on to those that they own.

mod descendants;

use std::collections::{BTreeSet, HashMap};

use futures::{StreamExt, stream};
use k8s_openapi::{
    Resource,
    api::core::v1::{Event, Pod},
};
use serde::Deserialize;
use serde_json::Value;
use towline_apply::LiveObject;
use towline_runtime::{Api, Error, Scope, off_thread};
use towline_schema::{
    details::clip,
    meta::ObjectKey,
    question::{Cause, LiveTree, Node, Refusal},
};

use super::{
    Inspector, facts,
    ownership::{Installation, deploys_elsewhere},
};
use crate::{
    health::{HealthStatus, Verdict, script_for},
    json::text,
    resource::{Claim, ResourceId},
    spec::{Application, is_original_object},
    status::{ResourceStatus, Status},
};

const MAX_OBJECTS: usize = 2000;
const MAX_DEPTH: usize = 12;
const EVENTS_PER_OBJECT: usize = 3;
const READS_AT_ONCE: usize = 16;

/// A tree in the making. Objects are known by their place in `entries`, the Application's being 0.
pub(super) struct Walk<'a> {
    inspector: &'a Inspector,
    installation: Installation,
    entries: Vec<Entry>,
    /// The objects that are the Application's to tell of.
    by_uid: HashMap<String, usize>,
    /// Applications whose objects are still to be read.
    unopened: Vec<(usize, Value)>,
    gaps: BTreeSet<String>,
}

struct Entry {
    node: Node,
    parent: usize,
    depth: usize,
}

impl<'a> Walk<'a> {
    pub(super) async fn from(inspector: &'a Inspector, key: &ObjectKey) -> Result<Self, Refusal> {
        let client = &inspector.cluster.client;
        let app = Api::<Application>::new(client).decoded_as::<Value>().get(key).await;
        let app = app.map_err(Refusal::failed)?.ok_or_else(|| {
            let why = "the Application is not on the cluster; `towline explain` says why";
            Cause::NotFound.because(why)
        })?;
        let installation = Installation::of(client, key, &app).await.map_err(Refusal::failed)?;
        let (entries, by_uid, unopened, gaps) = Default::default();
        let mut walk = Self { inspector, installation, entries, by_uid, unopened, gaps };
        walk.add(0, id_of(Application::GROUP, Application::KIND, &app), app).await;
        while !walk.unopened.is_empty() {
            let mut owners = Vec::new();
            for (at, app) in std::mem::take(&mut walk.unopened) {
                owners.extend(walk.add_managed(at, app).await);
            }
            walk.add_descendants(&owners).await;
        }
        Ok(walk)
    }

    /// Adds the objects in an Application's status, and returns those that are its own.
    async fn add_managed(&mut self, at: usize, mut app: Value) -> Vec<ResourceStatus> {
        let key = id_of("", "", &app).key();
        let mut listed = Status::read(app["status"].take()).resources;
        if listed.len() > self.room() {
            listed.truncate(self.room());
            self.note_full();
        }
        let inspector = self.inspector;
        let read = async |listed: ResourceStatus| (read(inspector, &listed).await, listed);
        let mut objects = stream::iter(listed).map(read).buffered(READS_AT_ONCE);
        let mut own = Vec::new();
        while let Some((live, listed)) = objects.next().await {
            let id = listed.id.clone();
            let claimed = |live: LiveObject| (self.installation.claim(&key, &id, &live), live);
            let added = match live.map(|live| live.map(claimed)) {
                Ok(Some((Claim::Ours, live))) => {
                    own.push(listed.clone());
                    self.add(at, id, live.to_value()).await
                }
                Ok(Some(_)) => {
                    self.add_bare(at, id, None, "it is not marked as this Application's own")
                }
                Ok(None) if listed.hook => None,
                Ok(None) => self.add_bare(at, id, Some(HealthStatus::Missing), ""),
                Err(error) => {
                    self.add_bare(at, id, Some(HealthStatus::Unknown), &error.to_string())
                }
            };
            if let Some(node) = added.map(|added| &mut self.entries[added].node) {
                node.sync = match listed.status {
                    _ if listed.hook => Some("Hook".into()),
                    _ if listed.requires_pruning => Some("Extra".into()),
                    status => status.map(|status| format!("{status:?}")),
                };
            }
        }
        own
    }

    /// Adds an object that is the Application's to tell of, unless the tree is full.
    async fn add(&mut self, parent: usize, id: ResourceId, live: Value) -> Option<usize> {
        let verdict = self.judge(&id, &live).await;
        let (is_pod, is_app) = (id.is("", Pod::KIND), id.is(Application::GROUP, Application::KIND));
        let health = verdict.health();
        let message = health.map_or("", |health| &health.message);
        let at = self.add_bare(parent, id, health.map(|health| health.status), message)?;
        let node = &mut self.entries[at].node;
        if is_pod {
            node.pod = Pod::deserialize(&live).ok().as_ref().map(facts::of_pod);
        } else if is_app {
            let said = |field| live["status"][field]["status"].as_str().map(clip);
            (node.sync, node.health, node.message) = (said("sync"), said("health"), String::new());
        }
        // An Application may deploy itself.
        let is_new = *self.by_uid.entry(text(&live["metadata"]["uid"]).into()).or_insert(at) == at;
        if is_app && is_new {
            if deploys_elsewhere(&live) || is_original_object(&live) {
                node.message = "its objects are on another cluster".into();
            } else {
                self.unopened.push((at, live));
            }
        }
        Some(at)
    }

    /// Adds an object with no events and nothing below it, unless the tree is full.
    fn add_bare(
        &mut self,
        parent: usize,
        ResourceId { group, kind, namespace, name }: ResourceId,
        health: Option<HealthStatus>,
        message: &str,
    ) -> Option<usize> {
        let depth = self.entries.get(parent).map_or(0, |parent| parent.depth + 1);
        if self.room() == 0 || depth > MAX_DEPTH {
            self.note_full();
            return None;
        }
        let (health, message) = (health.map(|status| format!("{status:?}")), clip(message));
        let node = Node { group, kind, namespace, name, health, message, ..Node::default() };
        self.entries.push(Entry { node, parent, depth });
        Some(self.entries.len() - 1)
    }

    fn room(&self) -> usize {
        MAX_OBJECTS.saturating_sub(self.entries.len())
    }

    fn note_full(&mut self) {
        self.gaps.insert(format!(
            "a tree has at most {MAX_OBJECTS} objects on {MAX_DEPTH} levels, and the rest are left out"
        ));
    }

    async fn judge(&self, id: &ResourceId, live: &Value) -> Verdict {
        match script_for(id, &self.installation.argocd_cm, &self.inspector.health_scripts) {
            None => Verdict::built_in(id, live),
            Some(script) => {
                let (script, live) = (script.clone(), live.clone());
                off_thread(move || Verdict::by_script(&script, &live)).await
            }
        }
    }

    pub(super) async fn add_events(&mut self) {
        // The events of a cluster-scoped object are in the default namespace.
        let namespace = |&at: &usize| match self.entries[at].node.namespace.as_str() {
            "" => "default".to_owned(),
            namespace => namespace.to_owned(),
        };
        let namespaces: BTreeSet<_> = self.by_uid.values().map(namespace).collect();
        let (api, by_uid) = (Api::<Event>::new(&self.inspector.cluster.client), &self.by_uid);
        let ours = |event: Event| {
            Some((*by_uid.get(event.involved_object.uid.as_ref()?)?, facts::of_event(&event)))
        };
        let list = async |namespace| api.list_where(&Scope::namespace(namespace), ours).await;
        let mut lists = stream::iter(namespaces).map(list).buffer_unordered(READS_AT_ONCE);
        while let Some(events) = lists.next().await {
            self.gaps.extend(events.as_ref().err().map(|error| clip(&error.to_string())));
            for (at, event) in events.unwrap_or_default() {
                let events = &mut self.entries[at].node.events;
                events.insert(events.partition_point(|other| other.at <= event.at), event);
                events.drain(..events.len().saturating_sub(EVENTS_PER_OBJECT));
            }
        }
    }

    pub(super) fn finish(mut self) -> LiveTree {
        // A child comes after its parent, so it is whole by the time that it is moved there.
        while let Some(Entry { mut node, parent, .. }) = self.entries.pop() {
            node.children.sort_by(|a, b| (&a.kind, &a.name).cmp(&(&b.kind, &b.name)));
            match self.entries.get_mut(parent) {
                Some(parent) => parent.node.children.push(node),
                None => return LiveTree { root: node, gaps: Vec::from_iter(self.gaps) },
            }
        }
        LiveTree { root: Node::default(), gaps: Vec::new() }
    }
}

async fn read(inspector: &Inspector, listed: &ResourceStatus) -> Result<Option<LiveObject>, Error> {
    let cluster = &inspector.cluster;
    match cluster.serving(&listed.id, &listed.version).await? {
        Some(served) => Api::at(&cluster.client, served.endpoint).get(&listed.id.key()).await,
        None => Ok(None),
    }
}

/// The items of a list do not say what kind they are.
fn id_of(group: &str, kind: &str, object: &Value) -> ResourceId {
    let [namespace, name] = ["namespace", "name"].map(|it| text(&object["metadata"][it]).into());
    ResourceId { group: group.into(), kind: kind.into(), namespace, name }
}
