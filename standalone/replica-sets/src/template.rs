//! One version of a set's `manifestWorkTemplate`, checked and ready to be handed out.

use std::{collections::HashSet, fmt};

use serde::Deserialize;
use sha2::{Digest, Sha256};
use towline_schema::{
    json::RawJson,
    meta::{Meta, ObjectKey},
    replica_set::{ManifestWorkReplicaSet, wire::reason},
    text::prefix,
    work::{DeleteOption, ManifestWorkSpec, ResourceIdentifier, ResourceMeta},
};

use crate::{refusal::Refusal, rules};

const MAX_LABEL_BYTES: usize = 63;
/// What a Secret holds.
const MAX_STORED_BYTES: usize = 1 << 20;

pub(crate) struct Template {
    /// That of the Secret that holds it. It ends in a digest of `json`.
    pub(crate) name: String,
    /// As its author wrote it.
    pub(crate) json: Vec<u8>,
    /// With our rules added. Unless it has a `deleteOption`, it spares [containers](is_container).
    pub(crate) spec: ManifestWorkSpec,
    /// One for each manifest.
    pub(crate) objects: Vec<Named>,
}

/// What a manifest says that it is.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Named {
    pub(crate) api_version: String,
    pub(crate) kind: String,
    metadata: Name,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default)]
struct Name {
    namespace: String,
    name: String,
}

impl Template {
    /// The set's present one. `limit` is the most bytes that the manifests of a work may have.
    pub(crate) fn of(set: &ManifestWorkReplicaSet, limit: usize) -> Result<Self, Refusal> {
        check_names(set)?;
        let spec = &set.spec.manifest_work_template;
        let json = serde_json::to_vec(spec).map_err(invalid)?;
        let size: usize = spec.workload.manifests.iter().map(|it| it.as_str().len()).sum();
        let excess =
            [("manifests have", size, limit), ("template has", json.len(), MAX_STORED_BYTES)];
        if let Some((what, size, limit)) = excess.into_iter().find(|(_, size, limit)| size > limit)
        {
            let why = format!("its {what} {size} bytes, and a work takes {limit}; split the set");
            return Err(Refusal::new(reason::TOO_LARGE, why));
        }
        // The garbage collector may yet delete the Secrets of an earlier set of this name.
        let name = format!("{}-change-{}-{}", set.name(), prefix(set.uid_str(), 4), digest(&json));
        let template = Self::new(name, json, spec.clone());
        template.check_manifests()?;
        Ok(template)
    }

    /// `None` unless it is what its name says, since fewer people may edit a set than its Secrets.
    pub(crate) fn unpack(name: &str, json: Vec<u8>) -> Option<Self> {
        name.strip_suffix(&digest(&json))?;
        let spec = serde_json::from_slice(&json).ok()?;
        Some(Self::new(name.into(), json, spec))
    }

    fn new(name: String, json: Vec<u8>, mut spec: ManifestWorkSpec) -> Self {
        let objects: Vec<_> = spec.workload.manifests.iter().map(Named::of).collect();
        rules::add(&mut spec, &objects);
        let containers = objects.iter().filter(|it| is_container(it.group(), &it.kind));
        let containers: Vec<_> = containers
            .map(|it| ResourceIdentifier { namespace: String::new(), ..it.id() })
            .collect();
        if !containers.is_empty() {
            spec.delete_option.get_or_insert_with(|| DeleteOption::sparing(containers));
        }
        Self { name, json, spec, objects }
    }

    fn check_manifests(&self) -> Result<(), Refusal> {
        const PLACE: &str = "spec.manifestWorkTemplate.workload.manifests";
        if self.objects.is_empty() {
            return Err(invalid(format!("{PLACE} is empty; add a manifest, or delete the set")));
        }
        let mut seen = HashSet::new();
        for (index, object) in self.objects.iter().enumerate() {
            if [&object.api_version, &object.kind, &object.metadata.name].contains(&&String::new())
            {
                let needed = "give it an apiVersion, a kind and a metadata.name";
                return Err(invalid(format!("{PLACE}[{index}] is incomplete; {needed}")));
            } else if !seen.insert((object.group(), &object.kind, &object.metadata)) {
                return Err(invalid(format!("{PLACE}[{index}] repeats {object}; remove one")));
            }
        }
        Ok(())
    }
}

impl Named {
    pub(crate) fn of(manifest: &RawJson) -> Self {
        manifest.parse().unwrap_or_default()
    }

    pub(crate) fn group(&self) -> &str {
        self.api_version.split_once('/').map_or("", |(group, _)| group)
    }

    pub(crate) fn is(&self, group: &str, kind: &str) -> bool {
        self.group() == group && self.kind == kind
    }

    /// This is right for the kinds that the hub knows of, whose resources all take an `s`.
    pub(crate) fn id(&self) -> ResourceIdentifier {
        let Name { namespace, name } = self.metadata.clone();
        let resource = format!("{}s", self.kind.to_lowercase());
        ResourceIdentifier { group: self.group().into(), resource, namespace, name }
    }

    /// Whether an agent's report could be about it. An agent fills in or drops a namespace, and
    /// one object may be served in two groups. In doubt they are the same, which deletes nothing.
    pub(crate) fn may_be(&self, reported: &ResourceMeta) -> bool {
        let Name { namespace, name } = &self.metadata;
        (&self.kind, name) == (&reported.kind, &reported.name)
            && (*namespace == reported.namespace
                || namespace.is_empty()
                || reported.namespace.is_empty())
    }
}

impl fmt::Display for Named {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.kind, ObjectKey::new(&self.metadata.namespace, &self.metadata.name))
    }
}

/// Whether deleting an object of this kind deletes others, which the hub cannot know of.
pub(crate) fn is_container(group: &str, kind: &str) -> bool {
    matches!(
        (group, kind),
        ("", "Namespace") | ("apiextensions.k8s.io", "CustomResourceDefinition")
    )
}

/// The value of the label by which works name a set.
pub(crate) fn label_of(set: &ObjectKey) -> String {
    format!("{}.{}", set.namespace, set.name)
}

fn check_names(set: &ManifestWorkReplicaSet) -> Result<(), Refusal> {
    let placements = set.spec.placement_refs.iter().map(|it| it.name.clone());
    let mut labels = [label_of(&set.key())].into_iter().chain(placements);
    labels.find(|label| label.len() > MAX_LABEL_BYTES).map_or(Ok(()), |label| {
        let why = format!(
            "its works must be labelled with {label}, and a label takes {MAX_LABEL_BYTES} \
             characters; use a shorter name"
        );
        Err(Refusal::new(reason::INVALID_NAME, why))
    })
}

fn invalid(cause: impl fmt::Display) -> Refusal {
    Refusal::new(reason::INVALID_TEMPLATE, cause)
}

pub(crate) fn digest(bytes: &[u8]) -> String {
    hex::encode(&Sha256::digest(bytes)[..16])
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{set_of, template};

    #[test]
    fn what_no_work_could_carry_is_refused_by_name() {
        let big = format!("ConfigMap/{}", "a".repeat(500));
        let cases: [(&str, &[&str], &str); 5] = [
            ("web", &[], "manifests is empty"),
            ("web", &["ConfigMap/a", "Secret/"], "manifests[1] is incomplete"),
            ("web", &["Secret/a", "Secret/b", "Secret/a"], "manifests[2] repeats Secret shop/a"),
            ("web", &[&big], "its manifests have 580 bytes, and a work takes 500"),
            (&"w".repeat(59), &["ConfigMap/a"], "a label takes 63 characters"),
        ];
        for (name, objects, expected) in cases {
            let mut set = set_of(objects, "{}");
            set.metadata.name = Some(name.into());
            let said = Template::of(&set, 500).err().unwrap().message;
            assert!(said.contains(expected), "{said}");
        }
    }

    #[test]
    fn only_the_content_that_a_name_stands_for_is_unpacked() {
        let (one, other) = (template(&["Deployment/a"], "{}"), template(&["Deployment/b"], "{}"));
        assert_eq!(Template::unpack(&one.name, one.json.clone()).unwrap().spec, one.spec);
        assert!(Template::unpack(&one.name, other.json).is_none());
    }
}
