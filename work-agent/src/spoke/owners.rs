//! The owner reference that ties an object to a work's AppliedManifestWork, its "record".

use serde_json::{Value, json};
use towline_schema::{
    applied::AppliedManifestWork,
    meta::Meta,
    work::{ManifestWorkSpec, PropagationPolicy, ResourceIdentifier, StrategyType},
};

use crate::metadata;

const API_VERSION: &str = "work.open-cluster-management.io/v1";
const KIND: &str = "AppliedManifestWork";

/// A record, and whether an object should name it as an owner.
#[derive(Clone, Copy)]
pub(crate) struct Owner<'a> {
    pub(crate) record: &'a AppliedManifestWork,
    pub(crate) owns: bool,
}

impl Owner<'_> {
    /// Puts the reference right in an object that is about to be written whole.
    pub(crate) fn mark(self, object: &mut Value) {
        if let Some(references) = self.corrected(object)
            && let Some(Value::Object(metadata)) = object.get_mut("metadata")
        {
            metadata.insert("ownerReferences".into(), references);
        }
    }

    /// The patch that puts the reference right, unless it is.
    pub(crate) fn patch(self, live: &Value) -> Option<Value> {
        self.corrected(live).map(|references| metadata::patch(live, "ownerReferences", &references))
    }

    fn corrected(self, object: &Value) -> Option<Value> {
        let name = self.record.name();
        let ours = json!({"apiVersion": API_VERSION, "kind": KIND, "name": name, "uid": self.record.uid_str()});
        let is_ours = |reference: &&Value| is_record(reference) && reference["name"] == name;
        let (present, others): (Vec<_>, Vec<_>) = references(object).partition(is_ours);
        let wanted = Vec::from_iter(self.owns.then_some(&ours));
        (present != wanted).then(|| others.into_iter().chain(wanted).cloned().collect())
    }
}

/// Whether an object should have its work's record as an owner. A read-only one must not, because
/// the garbage collector would delete it with the record.
pub(crate) fn owns(spec: &ManifestWorkSpec, id: &ResourceIdentifier) -> bool {
    !spec.orphans(id) && !is_read_only(spec, id)
}

/// Whether a work leaves all its objects behind, as a disarmed one does.
pub(crate) fn owns_nothing(spec: &ManifestWorkSpec) -> bool {
    spec.delete_option.as_ref().is_some_and(|it| it.propagation_policy == PropagationPolicy::Orphan)
}

/// A strategy that this agent does not know counts as `ReadOnly`.
pub(crate) fn is_read_only(spec: &ManifestWorkSpec, id: &ResourceIdentifier) -> bool {
    let writers = [StrategyType::Update, StrategyType::ServerSideApply, StrategyType::CreateOnly];
    spec.strategy_for(id).is_some_and(|strategy| !writers.contains(&strategy.type_))
}

/// The UIDs of the records that own an object.
pub(crate) fn records_owning(object: &Value) -> impl Iterator<Item = &str> {
    references(object).filter(|owner| is_record(owner)).filter_map(|owner| owner["uid"].as_str())
}

fn references(object: &Value) -> impl Iterator<Item = &Value> {
    object["metadata"]["ownerReferences"].as_array().into_iter().flatten()
}

fn is_record(reference: &Value) -> bool {
    reference["kind"] == KIND && reference["apiVersion"] == API_VERSION
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_our_own_reference_changes() {
        let mut record = AppliedManifestWork::new(
            "a",
            towline_schema::applied::AppliedManifestWorkSpec::default(),
        );
        record.metadata.uid = Some("2".into());
        let by =
            |name, uid| json!({"apiVersion": API_VERSION, "kind": KIND, "name": name, "uid": uid});
        let foreign = json!({"apiVersion": "v1", "kind": "ConfigMap", "name": "a", "uid": "9"});
        let cases = [
            (json!([foreign]), true, Some(json!([foreign, by("a", "2")]))),
            (json!([by("a", "2"), foreign]), true, None),
            (json!([by("a", "1")]), true, Some(json!([by("a", "2")]))),
            (json!([by("a", "2"), by("b", "3")]), false, Some(json!([by("b", "3")]))),
            (json!(null), false, None),
        ];
        for (before, owns, after) in cases {
            let live = json!({"metadata": {"ownerReferences": before}});
            assert_eq!(Owner { record: &record, owns }.corrected(&live), after, "{before}");
        }
    }
}
