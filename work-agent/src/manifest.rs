//! A work's manifests: which object each one is, and the order to apply them in.

use std::collections::HashMap;

use serde_json::Value;
use towline_apply::Discovery;
use towline_runtime::Endpoint;
use towline_schema::{
    applied::AppliedResource,
    json::{Extent, MAX_DEPTH, RawJson},
    meta::ObjectKey,
    work::{ManifestWork, ResourceIdentifier, ResourceMeta},
};

use crate::error::Fault;

/// Kinds by what they depend on. All others come after these.
const RANKS: [&[&str]; 7] = [
    &[
        "PriorityClass",
        "Namespace",
        "CustomResourceDefinition",
        "StorageClass",
        "PersistentVolume",
        "PodSecurityPolicy",
    ],
    &["ClusterRole", "ClusterRoleBinding", "Role", "RoleBinding"],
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

pub(crate) struct Manifest {
    pub(crate) meta: ResourceMeta,
    /// Null for an entry that is known only from the work's status.
    pub(crate) text: RawJson,
    pub(crate) target: Result<Location, Fault>,
}

/// An object on the spoke, and where it is served.
#[derive(Clone)]
pub(crate) struct Location {
    pub(crate) id: ResourceIdentifier,
    pub(crate) endpoint: Endpoint,
}

impl Location {
    pub(crate) fn new(id: ResourceIdentifier, version: &str) -> Self {
        let endpoint = Endpoint {
            group: id.group.clone(),
            version: version.into(),
            resource: id.resource.clone(),
        };
        Self { id, endpoint }
    }

    fn of(meta: &ResourceMeta) -> Self {
        let ResourceMeta { group, resource, namespace, name, .. } = meta.clone();
        Self::new(ResourceIdentifier { group, resource, namespace, name }, &meta.version)
    }

    pub(crate) fn key(&self) -> ObjectKey {
        ObjectKey::new(&self.id.namespace, &self.id.name)
    }

    pub(crate) fn recorded_as(&self, uid: &str) -> AppliedResource {
        let ResourceIdentifier { group, resource, namespace, name } = self.id.clone();
        AppliedResource {
            group,
            version: self.endpoint.version.clone(),
            resource,
            namespace,
            name,
            uid: uid.into(),
        }
    }
}

impl Manifest {
    /// A work's manifests, in the order to apply them.
    pub(crate) async fn all(work: &ManifestWork, discovery: &Discovery) -> Vec<Self> {
        let (mut manifests, mut first_of) = (Vec::new(), HashMap::new());
        for (ordinal, text) in (0..).zip(&work.spec.workload.manifests) {
            let object = text.parse::<Value>().ok();
            let mut meta = describe(ordinal, object.as_ref().unwrap_or(&Value::Null));
            let located = match object {
                Some(_) if Extent::of(text.as_str()).depth <= MAX_DEPTH => {
                    locate(&mut meta, discovery).await
                }
                _ => Err(Fault::TooDeep),
            };
            let target = located.and_then(|target| {
                match *first_of.entry(target.id.clone()).or_insert(ordinal) {
                    first if first == ordinal => Ok(target),
                    first => Err(Fault::Duplicate(first)),
                }
            });
            manifests.push(Self { meta, text: text.clone(), target });
        }
        manifests.sort_by_key(|manifest| rank(&manifest.meta.kind));
        manifests
    }

    /// An object that the work's status lists, whatever its spec says by now.
    pub(crate) fn reported(meta: &ResourceMeta) -> Self {
        let target = match meta.resource.as_str() {
            "" => Err(Fault::UnknownKind(meta.kind.clone())),
            _ => Ok(Location::of(meta)),
        };
        Self { meta: meta.clone(), text: Value::Null.into(), target }
    }

    pub(crate) fn id(&self) -> Option<&ResourceIdentifier> {
        self.target.as_ref().ok().map(|target| &target.id)
    }

    /// Whether this manifest is, or for all we know may be, the object `id`.
    pub(crate) fn may_be(&self, id: &ResourceIdentifier) -> bool {
        match &self.target {
            Ok(target) => target.id == *id,
            Err(Fault::Duplicate(_)) => false,
            Err(Fault::Unidentified(_) | Fault::TooDeep) => true,
            // The slip may be in the group, the kind or the namespace.
            Err(_) => self.meta.name == id.name,
        }
    }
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
async fn locate(meta: &mut ResourceMeta, discovery: &Discovery) -> Result<Location, Fault> {
    let required =
        [("apiVersion", &meta.version), ("kind", &meta.kind), ("metadata.name", &meta.name)];
    if let Some((field, _)) = required.into_iter().find(|(_, value)| value.is_empty()) {
        return Err(Fault::Unidentified(field));
    }
    let api_version = match meta.group.as_str() {
        "" => meta.version.clone(),
        group => format!("{group}/{}", meta.version),
    };
    let served = discovery.resolve(&api_version, &meta.kind).await?;
    let served = served.ok_or_else(|| Fault::UnknownKind(meta.kind.clone()))?;
    meta.resource = served.endpoint.resource;
    if !served.namespaced {
        meta.namespace.clear();
    } else if meta.namespace.is_empty() {
        return Err(Fault::NoNamespace);
    }
    Ok(Location::of(meta))
}

fn rank(kind: &str) -> usize {
    RANKS.iter().position(|kinds| kinds.contains(&kind)).unwrap_or(RANKS.len())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_others_depend_on_comes_first() {
        let mut kinds = ["Widget", "Deployment", "Secret", "APIService", "Role", "Namespace"];
        kinds.sort_by_key(|kind| rank(kind));
        assert_eq!(kinds, ["Namespace", "Role", "Secret", "Deployment", "APIService", "Widget"]);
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
            let manifest = Manifest { meta, text: Value::Null.into(), target: Err(fault.clone()) };
            assert_eq!(manifest.may_be(&id(name)), expected, "{fault} and {name}");
        }
    }
}
