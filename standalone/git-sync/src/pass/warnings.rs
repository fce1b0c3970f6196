//! The warnings that come of an Application's project and settings.

use std::collections::HashSet;

use serde_json::json;
use towline_schema::{argo::REFRESH, meta::Meta};

use super::Pass;
use crate::{
    cluster::TopLevel,
    compare::Comparison,
    json::{list, text},
    resource::ResourceId,
    spec::{Gravity, Notice, ResolvedSpec, tree},
    status::Condition,
};

const ORPHANS_NAMED: usize = 5;

/// The gravest notice of each type that bears on these objects.
pub(super) fn about_settings<'i>(
    resolved: &ResolvedSpec,
    objects: &(impl Iterator<Item = &'i ResourceId> + Clone),
) -> impl Iterator<Item = (Condition, String)> {
    let (unsupported, invalid): (Vec<_>, Vec<_>) = resolved
        .notices(objects)
        .into_iter()
        .partition(|notice| notice.gravity == Gravity::Unsupported);
    let tell = |type_, notices: Vec<&Notice>| {
        let gravest = notices.iter().min_by_key(|notice| notice.gravity)?;
        Some(match notices.len() - 1 {
            0 => (type_, gravest.to_string()),
            more => (type_, format!("{gravest} (and {more} more)")),
        })
    };
    let invalid = tell(Condition::InvalidSettingWarning, invalid);
    invalid.into_iter().chain(tell(Condition::UnsupportedSettingWarning, unsupported))
}

impl Pass<'_> {
    /// Names the objects in the destination's namespace that no Application deploys.
    pub(super) fn about_orphans(
        &self,
        resolved: &ResolvedSpec,
        comparison: &Comparison,
    ) -> Option<String> {
        let (census, namespace) = (&self.context.census, &resolved.spec.destination.namespace);
        if !resolved.project.warns_of_orphans() || namespace.is_empty() {
            return None;
        }
        let found = census.read(namespace, self.app.key());
        if self.app.annotation(REFRESH).is_some() {
            census.queue.add(namespace.clone());
        }
        let Some(found) = found else { return self.last_said_of_orphans() };
        let own: HashSet<_> = comparison.resources.iter().map(|resource| &resource.id).collect();
        let is_orphan = |object: &&TopLevel| {
            let label = || resolved.owner.tracking.instance_in_label(&object.labelled);
            let instance = object.instance.as_deref().or_else(label);
            !own.contains(&object.id)
                && !self.context.neighbours.deploy(&object.id, instance, &resolved.owner.key)
                && !resolved.argocd_cm.excludes(&object.id)
                && resolved.project.minds_orphan(&object.id)
        };
        let orphans: Vec<_> = found.iter().filter(is_orphan).map(|object| &object.id).collect();
        let named = orphans.iter().take(ORPHANS_NAMED).map(|id| format!("{} {}", id.kind, id.name));
        let named = named.collect::<Vec<_>>().join(", ");
        (!orphans.is_empty()).then(|| {
            format!(
                "orphaned resources in {namespace}: {}, such as {named}; put them in Git, delete \
                 them, or list them in orphanedResources.ignore of AppProject {}",
                orphans.len(),
                resolved.project.key
            )
        })
    }

    /// It stands until the first listing, so that a restart does not make the warning flicker.
    fn last_said_of_orphans(&self) -> Option<String> {
        let (status, type_) = (tree(self.app.status.as_ref()), Condition::OrphanedResourceWarning);
        let said = list(&status["conditions"]).iter().find(|said| said["type"] == json!(type_))?;
        Some(text(&said["message"]).into())
    }
}
