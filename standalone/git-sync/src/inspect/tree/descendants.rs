//! Finding the objects that an Application's own objects own.
//!
//! Kubernetes has no index by owner, so the kinds that could hold any are listed.

use std::collections::{BTreeMap, BTreeSet};

use futures::future::join_all;
use serde::Deserialize;
use serde_json::{Value, json};
use towline_apply::manifest::is_built_in;
use towline_runtime::{Api, Error, Scope};
use towline_schema::{details::clip, json::RawJson};

use super::{Walk, id_of};
use crate::status::ResourceStatus;

/// A kind, as its API version and its name.
type Kind = (String, String);

const POD: (&str, &str) = ("v1", "Pod");
/// The built-in kinds that lead to pods, and what each makes on the way.
const MAKERS: [(&str, &str, Option<&str>); 7] = [
    ("apps/v1", "Deployment", Some("ReplicaSet")),
    ("apps/v1", "ReplicaSet", None),
    ("apps/v1", "StatefulSet", None),
    ("apps/v1", "DaemonSet", None),
    ("batch/v1", "CronJob", Some("Job")),
    ("batch/v1", "Job", None),
    ("v1", "ReplicationController", None),
];
/// What else operators commonly make.
const MADE_BY_OPERATORS: [(&str, &str); 2] = [("v1", "Service"), ("v1", "PersistentVolumeClaim")];

/// An object that has owners, which may yet turn out to be in the tree.
struct Candidate {
    group: String,
    kind: String,
    owners: Vec<String>,
    object: RawJson,
}

impl Walk<'_> {
    pub(super) async fn add_descendants(&mut self, owners: &[ResourceStatus]) {
        let mut namespaces = BTreeMap::<_, BTreeSet<Kind>>::new();
        for ResourceStatus { id, version, .. } in
            owners.iter().filter(|it| !it.id.namespace.is_empty())
        {
            let kind = (id.api_version(version), id.kind.clone());
            namespaces.entry(&id.namespace).or_default().insert(kind);
        }
        for (namespace, present) in namespaces {
            let mut kinds = self.kinds_below(&present).await;
            // Pods are many and own nothing, so they come last, and only the wanted ones are kept.
            let pods = kinds.take(&owned(POD));
            self.add_owned(namespace, kinds, false).await;
            self.add_owned(namespace, pods.into_iter().collect(), true).await;
        }
    }

    async fn kinds_below(&mut self, present: &BTreeSet<Kind>) -> BTreeSet<Kind> {
        let (mut kinds, mut custom) = (BTreeSet::new(), BTreeSet::new());
        for (api_version, kind) in present {
            if let Some(&(api_version, _, made)) = MAKERS.iter().find(|maker| maker.1 == kind) {
                kinds.extend(made.map(|made| owned((api_version, made))));
                kinds.insert(owned(POD));
            }
            if !is_built_in(&json!({"apiVersion": api_version})) {
                custom.extend(api_version.split_once('/'));
            }
        }
        for (group, version) in custom {
            let makers = MAKERS.map(|(api_version, kind, _)| (api_version, kind));
            kinds.extend(makers.into_iter().chain(MADE_BY_OPERATORS).chain([POD]).map(owned));
            match self.inspector.cluster.discovery.kinds(group, version).await {
                Ok(siblings) => {
                    let siblings = siblings.into_iter().filter(|(_, served)| served.namespaced);
                    kinds.extend(siblings.map(|(kind, _)| (format!("{group}/{version}"), kind)));
                }
                Err(error) => drop(self.gaps.insert(clip(&error.to_string()))),
            }
        }
        kinds
    }

    async fn add_owned(&mut self, namespace: &str, kinds: BTreeSet<Kind>, are_leaves: bool) {
        let lists = kinds.iter().map(|kind| self.candidates(namespace, kind, are_leaves));
        let mut candidates = Vec::new();
        for list in join_all(lists).await {
            match list {
                Ok(list) => candidates.extend(list),
                Err(error) => drop(self.gaps.insert(clip(&error.to_string()))),
            }
        }
        // Each round adds one generation.
        loop {
            let found: Vec<_> =
                candidates.extract_if(.., |it| self.parent(&it.owners).is_some()).collect();
            if found.is_empty() {
                return;
            }
            for Candidate { group, kind, owners, object } in found {
                let live: Value = object.parse().unwrap_or_default();
                let is_known = live["metadata"]["uid"]
                    .as_str()
                    .is_some_and(|uid| self.by_uid.contains_key(uid));
                // A Deployment keeps ten such, to go back to.
                let is_spent = kind == "ReplicaSet"
                    && live["spec"]["replicas"] == 0
                    && live["status"]["replicas"] == 0;
                if let Some(parent) = self.parent(&owners).filter(|_| !is_known && !is_spent) {
                    self.add(parent, id_of(&group, &kind, &live), live).await;
                }
            }
        }
    }

    fn parent(&self, owners: &[String]) -> Option<usize> {
        owners.iter().find_map(|uid| self.by_uid.get(uid).copied())
    }

    async fn candidates(
        &self,
        namespace: &str,
        (api_version, kind): &Kind,
        are_leaves: bool,
    ) -> Result<Vec<Candidate>, Error> {
        let cluster = &self.inspector.cluster;
        let Some(served) = cluster.discovery.resolve(api_version, kind).await? else {
            return Ok(Vec::new());
        };
        let candidate = |object: RawJson| {
            let owners = owners_of(&object).filter(|owners| !owners.is_empty())?;
            let (group, kind) = (served.endpoint.group.clone(), kind.clone());
            (!are_leaves || self.parent(&owners).is_some()).then_some(Candidate {
                group,
                kind,
                owners,
                object,
            })
        };
        let api = Api::at(&cluster.client, served.endpoint.clone());
        api.list_where(&Scope::namespace(namespace), candidate).await
    }
}

fn owned((api_version, kind): (&str, &str)) -> Kind {
    (api_version.into(), kind.into())
}

fn owners_of(object: &RawJson) -> Option<Vec<String>> {
    #[derive(Deserialize)]
    struct Object {
        metadata: k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta,
    }
    let owners = object.parse::<Object>().ok()?.metadata.owner_references?;
    Some(owners.into_iter().map(|owner| owner.uid).collect())
}
