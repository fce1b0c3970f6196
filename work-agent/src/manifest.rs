//! A work's manifests: which object each one is, and the order to apply them in.

use std::collections::{BTreeSet, HashMap};

use serde_json::Value;
use towline_apply::ServedKind;
use towline_runtime::{Endpoint, Error};
use towline_schema::{
    applied::AppliedResource,
    json::{Extent, MAX_DEPTH, RawJson},
    meta::ObjectKey,
    work::{
        ManifestWork, ManifestWorkStatus, ResourceIdentifier, ResourceMeta,
        wire::condition::COMPLETE,
    },
};

use crate::error::Fault;

/// Kinds by what they depend on. All others come after these.
const RANKS: [&[&str]; 8] = [
    &[
        "PriorityClass",
        "Namespace",
        "CustomResourceDefinition",
        "StorageClass",
        "PersistentVolume",
        "PodSecurityPolicy",
    ],
    // OCM ranks these four alike, but a binding is recreated only for a role that exists.
    &["ClusterRole", "Role"],
    &["ClusterRoleBinding", "RoleBinding"],
    &["NetworkPolicy", "ResourceQuota", "LimitRange", "PodDisruptionBudget", "ServiceAccount"],
    &["Secret", "ConfigMap", "PersistentVolumeClaim"],
    &["Service"],
    &[
        "DaemonSet",
        "Pod",
        "ReplicationController",
        "ReplicaSet",
        "Deployment",
        "HorizontalPodAutoscaler",
        "StatefulSet",
        "Job",
        "CronJob",
    ],
    &[
        "APIService",
        "MutatingWebhookConfiguration",
        "ValidatingWebhookConfiguration",
        "ValidatingAdmissionPolicy",
        "ValidatingAdmissionPolicyBinding",
    ],
];

/// An `apiVersion` and a `kind`.
type Kind = (String, String);
type Served = Result<Option<ServedKind>, Error>;

pub(crate) struct Manifest {
    pub(crate) meta: ResourceMeta,
    /// Null for one that is known only from the work's status.
    pub(crate) text: RawJson,
    pub(crate) location: Result<Location, Fault>,
}

/// An object on the spoke, and where it is served.
#[derive(Clone)]
pub(crate) struct Location {
    pub(crate) id: ResourceIdentifier,
    pub(crate) endpoint: Endpoint,
}

impl From<&AppliedResource> for Location {
    fn from(resource: &AppliedResource) -> Self {
        Self::new(resource.id(), &resource.version)
    }
}

impl Location {
    fn new(id: ResourceIdentifier, version: &str) -> Self {
        let (group, resource) = (id.group.clone(), id.resource.clone());
        Self { id, endpoint: Endpoint { group, version: version.into(), resource } }
    }

    pub(crate) fn key(&self) -> ObjectKey {
        ObjectKey::new(&self.id.namespace, &self.id.name)
    }

    pub(crate) fn listed_as(&self, uid: &str) -> AppliedResource {
        let ResourceIdentifier { group, resource, namespace, name } = self.id.clone();
        let version = self.endpoint.version.clone();
        AppliedResource { group, version, resource, namespace, name, uid: uid.into() }
    }
}

impl Manifest {
    /// A work's manifests, in the order to apply them.
    pub(crate) fn all(work: &ManifestWork, resolve: impl Fn(&Kind) -> Served) -> Vec<Self> {
        let (mut manifests, mut first_of) = (Vec::new(), HashMap::new());
        for (ordinal, text) in (0..).zip(&work.spec.workload.manifests) {
            let object = text.parse::<Value>().ok();
            let mut meta = describe(ordinal, object.as_ref().unwrap_or(&Value::Null));
            let located = match object {
                Some(_) if Extent::of(text.as_str()).depth <= MAX_DEPTH => {
                    locate(&mut meta, &resolve)
                }
                _ => Err(Fault::TooDeep),
            };
            let location = located.and_then(|location| {
                match *first_of.entry(location.id.clone()).or_insert(ordinal) {
                    first if first == ordinal => Ok(location),
                    first => Err(Fault::Duplicate(first)),
                }
            });
            manifests.push(Self { meta, text: text.clone(), location });
        }
        manifests.sort_by_key(|manifest| rank(&manifest.meta.kind));
        manifests
    }

    /// If the work is complete, the objects that it had then. It only reports on them.
    pub(crate) fn completed(status: &ManifestWorkStatus) -> Option<Vec<Self>> {
        status.condition(COMPLETE).filter(|complete| complete.status == "True")?;
        let listed = status.resource_status.manifests.iter();
        Some(listed.map(|manifest| Self::reported(&manifest.resource_meta)).collect())
    }

    /// An object that the work's status lists, whatever its spec says by now.
    pub(crate) fn reported(meta: &ResourceMeta) -> Self {
        let location = match meta.resource.as_str() {
            "" => Err(Fault::UnknownKind(meta.kind.clone())),
            _ => Ok(Location::new(meta.id(), &meta.version)),
        };
        Self { meta: meta.clone(), text: Value::Null.into(), location }
    }

    pub(crate) fn id(&self) -> Option<&ResourceIdentifier> {
        self.location.as_ref().ok().map(|location| &location.id)
    }

    /// Whether this manifest is, or for all we know may be, the object `id`.
    fn may_be(&self, id: &ResourceIdentifier) -> bool {
        match &self.location {
            Ok(location) => location.id == *id,
            Err(Fault::Duplicate(_)) => false,
            Err(Fault::Unidentified(_) | Fault::TooDeep) => true,
            // The slip may be in the group, the kind or the namespace.
            Err(_) => self.meta.name == id.name,
        }
    }
}

/// Whether a work may still want the object. OCM's hub refuses a work without manifests, so that
/// is no request to delete.
pub(crate) fn may_name(manifests: &[Manifest], id: &ResourceIdentifier) -> bool {
    manifests.is_empty() || manifests.iter().any(|manifest| manifest.may_be(id))
}

pub(crate) fn unknown_kinds(manifests: &[Manifest]) -> BTreeSet<Kind> {
    let is_unknown = |manifest: &&Manifest| matches!(manifest.location, Err(Fault::UnknownKind(_)));
    manifests.iter().filter(is_unknown).map(|manifest| kind_of(&manifest.meta)).collect()
}

fn kind_of(ResourceMeta { group, version, kind, .. }: &ResourceMeta) -> Kind {
    (if group.is_empty() { version.clone() } else { format!("{group}/{version}") }, kind.clone())
}

fn describe(ordinal: i32, object: &Value) -> ResourceMeta {
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    let api_version = text(&object["apiVersion"]);
    let (group, version) = api_version.split_once('/').unwrap_or(("", &api_version));
    ResourceMeta {
        ordinal,
        group: group.into(),
        version: version.into(),
        kind: text(&object["kind"]),
        resource: String::new(),
        name: text(&object["metadata"]["name"]),
        namespace: text(&object["metadata"]["namespace"]),
    }
}

/// Completes `meta` with what the cluster says of its kind.
fn locate(meta: &mut ResourceMeta, resolve: impl Fn(&Kind) -> Served) -> Result<Location, Fault> {
    let required =
        [("apiVersion", &meta.version), ("kind", &meta.kind), ("metadata.name", &meta.name)];
    if let Some((field, _)) = required.into_iter().find(|(_, value)| value.is_empty()) {
        return Err(Fault::Unidentified(field));
    }
    let served = resolve(&kind_of(meta))?;
    let served = served.ok_or_else(|| Fault::UnknownKind(meta.kind.clone()))?;
    meta.resource = served.endpoint.resource;
    if !served.namespaced {
        meta.namespace.clear();
    } else if meta.namespace.is_empty() {
        return Err(Fault::NoNamespace);
    }
    Ok(Location::new(meta.id(), &meta.version))
}

fn rank(kind: &str) -> usize {
    RANKS.iter().position(|kinds| kinds.contains(&kind)).unwrap_or(RANKS.len())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_others_depend_on_comes_first() {
        let mut kinds = ["Widget", "Deployment", "RoleBinding", "APIService", "Role", "Namespace"];
        kinds.sort_by_key(|kind| rank(kind));
        assert_eq!(
            kinds,
            ["Namespace", "Role", "RoleBinding", "Deployment", "APIService", "Widget"]
        );
    }

    #[test]
    fn a_broken_manifest_stands_for_whatever_it_may_have_meant() {
        let id = |name: &str| ResourceIdentifier { name: name.into(), ..Default::default() };
        let cases = [
            (Fault::UnknownKind("Deploymnet".into()), "web", true),
            (Fault::UnknownKind("Deploymnet".into()), "db", false),
            (Fault::NoNamespace, "web", true),
            (Fault::Unidentified("kind"), "db", true),
            (Fault::Duplicate(0), "web", false),
        ];
        for (fault, name, expected) in cases {
            let meta = ResourceMeta { name: "web".into(), ..ResourceMeta::default() };
            let manifest =
                Manifest { meta, text: Value::Null.into(), location: Err(fault.clone()) };
            assert_eq!(manifest.may_be(&id(name)), expected, "{fault} and {name}");
        }
    }
}
