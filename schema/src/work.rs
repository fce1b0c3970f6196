//! `ManifestWork`: the objects that the hub asks one cluster to hold.

mod config;
mod errand;
mod status;
mod store_note;
pub mod wire;

use std::fmt;

pub use config::*;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
pub use status::*;
pub use store_note::{StoreFailure, StoreMark, StoreNote};

use crate::json::{RawJson, tight};

/// What a cluster should hold, and how its agent treats each object.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "work.open-cluster-management.io",
    version = "v1",
    kind = "ManifestWork",
    namespaced,
    status = "ManifestWorkStatus",
    derive = "Default",
    derive = "PartialEq",
    doc = "Objects that the agent of the cluster named by this namespace applies and reports on."
)]
#[serde(remote = "Self", rename_all = "camelCase")]
pub struct ManifestWorkSpec {
    /// The objects.
    #[serde(default, skip_serializing_if = "is_default")]
    pub workload: Workload,
    /// What happens to the objects when they leave the work, or the work is deleted.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub delete_option: Option<DeleteOption>,
    /// How single objects are updated and reported on.
    #[serde(default, skip_serializing_if = "Vec::is_empty", deserialize_with = "tight")]
    pub manifest_configs: Vec<ManifestConfig>,
    /// The identity whose permissions limit what may be applied.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub executor: Option<Executor>,
}

impl Serialize for ManifestWorkSpec {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        Self::serialize(self, serializer)
    }
}

/// OCM's CRD lets a work omit its spec. Decoding it as an option makes serde accept that.
impl<'de> Deserialize<'de> for ManifestWorkSpec {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        struct Present(
            #[serde(deserialize_with = "ManifestWorkSpec::deserialize")] ManifestWorkSpec,
        );
        Ok(Option::<Present>::deserialize(deserializer)?.map(|spec| spec.0).unwrap_or_default())
    }
}

impl ManifestWorkSpec {
    /// The entries of `manifestConfigs` that apply to an object, in order.
    pub fn configs_for<'a>(
        &'a self,
        id: &ResourceIdentifier,
    ) -> impl DoubleEndedIterator<Item = &'a ManifestConfig> {
        self.manifest_configs.iter().filter(|config| config.resource_identifier.selects(id))
    }

    /// The first update strategy that is set for an object.
    pub fn strategy_for(&self, id: &ResourceIdentifier) -> Option<&UpdateStrategy> {
        self.configs_for(id).find_map(|config| config.update_strategy.as_ref())
    }

    /// The first condition rules that are set for an object.
    pub fn rules_for(&self, id: &ResourceIdentifier) -> &[ConditionRule] {
        let mut rules = self.configs_for(id).map(|config| &config.condition_rules[..]);
        rules.find(|rules| !rules.is_empty()).unwrap_or_default()
    }

    /// Whether an object outlives the work.
    pub fn orphans(&self, id: &ResourceIdentifier) -> bool {
        self.delete_option.as_ref().is_some_and(|option| option.orphans(id))
    }
}

/// The objects of a work.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Workload {
    /// Whole Kubernetes objects.
    #[serde(default, skip_serializing_if = "Vec::is_empty", deserialize_with = "tight")]
    #[schemars(extend("items" = {
        "type": "object",
        "x-kubernetes-embedded-resource": true,
        "x-kubernetes-preserve-unknown-fields": true,
    }))]
    pub manifests: Vec<RawJson>,
}

/// What happens to objects that a work lets go of.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct DeleteOption {
    /// Whether objects are deleted, kept, or kept by name.
    #[serde(default)]
    pub propagation_policy: PropagationPolicy,
    /// The objects to keep under `SelectivelyOrphan`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub selectively_orphans: Option<SelectivelyOrphans>,
    /// How long after completing the work may be deleted. The agent does not read it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ttl_seconds_after_finished: Option<i64>,
}

impl DeleteOption {
    /// One that keeps every object.
    pub fn orphan() -> Self {
        Self { propagation_policy: PropagationPolicy::Orphan, ..Self::default() }
    }

    /// One that keeps just these.
    pub fn sparing(mut orphaning_rules: Vec<ResourceIdentifier>) -> Self {
        orphaning_rules.sort();
        orphaning_rules.dedup();
        Self {
            propagation_policy: PropagationPolicy::SelectivelyOrphan,
            selectively_orphans: Some(SelectivelyOrphans { orphaning_rules }),
            ..Self::default()
        }
    }

    /// Whether an object outlives its work.
    pub fn orphans(&self, id: &ResourceIdentifier) -> bool {
        self.spared().is_none_or(|spared| spared.contains(id))
    }

    /// One that keeps what this one does, and what `other` does.
    pub fn keeping_also(&self, other: &Self) -> Self {
        match self.spared().zip(other.spared()) {
            None => Self::orphan(),
            Some((_, [])) => self.clone(),
            Some((own, others)) => Self::sparing([own, others].concat()),
        }
    }

    /// The objects that it keeps, or `None` for all.
    fn spared(&self) -> Option<&[ResourceIdentifier]> {
        match (self.propagation_policy, &self.selectively_orphans) {
            (PropagationPolicy::SelectivelyOrphan, Some(some)) => Some(&some.orphaning_rules),
            (PropagationPolicy::Foreground | PropagationPolicy::SelectivelyOrphan, _) => Some(&[]),
            // Keeping an object is the safe reading of a policy from a later API.
            (PropagationPolicy::Orphan | PropagationPolicy::Unknown, _) => None,
        }
    }
}

/// Whether objects are deleted with their work.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub enum PropagationPolicy {
    /// All are deleted, and the work waits until they are gone.
    #[default]
    Foreground,
    /// All are kept.
    Orphan,
    /// Those in `selectivelyOrphans` are kept.
    SelectivelyOrphan,
    /// A value that this version does not know.
    #[serde(other)]
    #[schemars(skip)]
    Unknown,
}

/// The objects that outlive their work.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct SelectivelyOrphans {
    /// Exact names; `*` means nothing here.
    #[serde(default, skip_serializing_if = "Vec::is_empty", deserialize_with = "tight")]
    pub orphaning_rules: Vec<ResourceIdentifier>,
}

/// The identity whose permissions limit a work.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Executor {
    /// Who that is.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub subject: Option<ExecutorSubject>,
}

/// An identity on the spoke.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ExecutorSubject {
    /// The kind of identity.
    #[serde(rename = "type")]
    pub type_: ExecutorType,
    /// The service account, for that type.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub service_account: Option<ServiceAccountRef>,
}

/// The kinds of identity that can execute a work.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub enum ExecutorType {
    /// A service account.
    ServiceAccount,
    /// A value that this version does not know.
    #[serde(other)]
    #[schemars(skip)]
    Unknown,
}

/// Names a service account.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct ServiceAccountRef {
    /// Its namespace.
    #[schemars(length(min = 1, max = 253))]
    pub namespace: String,
    /// Its name.
    #[schemars(length(min = 1, max = 253))]
    pub name: String,
}

/// Names an object on the spoke, whatever its API version.
#[derive(
    Clone, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
pub struct ResourceIdentifier {
    /// The API group; empty for the core group.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub group: String,
    /// The plural resource name.
    pub resource: String,
    /// Empty for a cluster-scoped object.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub namespace: String,
    /// The object's name.
    pub name: String,
}

impl ResourceIdentifier {
    /// Whether this pattern selects `id`. In namespace and name, `*` matches any run of characters.
    pub fn selects(&self, id: &Self) -> bool {
        self.group == id.group
            && self.resource == id.resource
            && wildcard_match(&self.namespace, &id.namespace)
            && wildcard_match(&self.name, &id.name)
    }
}

/// Reads as kubectl's `resource.group namespace/name`.
impl fmt::Display for ResourceIdentifier {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { group, resource, namespace, name } = self;
        let dot = if group.is_empty() { "" } else { "." };
        let slash = if namespace.is_empty() { "" } else { "/" };
        write!(f, "{resource}{dot}{group} {namespace}{slash}{name}")
    }
}

fn wildcard_match(pattern: &str, text: &str) -> bool {
    let Some((head, tail)) = pattern.split_once('*') else { return pattern == text };
    let (middle, end) = tail.rsplit_once('*').unwrap_or(("", tail));
    let between = text.strip_prefix(head).and_then(|rest| rest.strip_suffix(end));
    between
        .and_then(|rest| {
            middle.split('*').try_fold(rest, |rest, part| Some(rest.split_once(part)?.1))
        })
        .is_some()
}

pub(crate) fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_star_matches_any_run_of_characters() {
        let cases = [
            ("web", "web", true),
            ("web", "web-1", false),
            ("*", "", true),
            ("web-*", "web-1", true),
            ("*-db", "web-db", true),
            ("a*a", "a", false),
            ("a*b*c", "a-c-b", false),
            ("a*b*c", "a-b-b-c", true),
            ("a**c", "ac", true),
            ("w.b", "web", false),
        ];
        for (pattern, text, expected) in cases {
            assert_eq!(wildcard_match(pattern, text), expected, "{pattern} on {text}");
        }
    }

    #[test]
    fn orphaning_follows_the_policy() {
        let rules = json!({"orphaningRules": [{"resource": "namespaces", "name": "kept"}]});
        let cases = [
            ("Foreground", "kept", false),
            ("Orphan", "other", true),
            ("SelectivelyOrphan", "kept", true),
            ("SelectivelyOrphan", "other", false),
            ("FromALaterRelease", "other", true),
        ];
        for (policy, name, expected) in cases {
            let option = json!({"propagationPolicy": policy, "selectivelyOrphans": rules});
            let spec: ManifestWorkSpec =
                serde_json::from_value(json!({"deleteOption": option})).unwrap();
            let id =
                serde_json::from_value(json!({"resource": "namespaces", "name": name})).unwrap();
            assert_eq!(spec.orphans(&id), expected, "{policy} on {name}");
        }
    }

    #[test]
    fn a_work_without_a_spec_is_empty() {
        let work: ManifestWork = serde_json::from_str(r#"{"metadata":{"name":"w"}}"#).unwrap();
        assert_eq!(work.spec, ManifestWorkSpec::default());
    }
}
