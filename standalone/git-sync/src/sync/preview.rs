//! What a sync would do to each object, field by field. It goes by the same dry runs as `dry_run`.

use std::collections::BTreeMap;

use serde_json::Value;
use towline_runtime::{Error, off_thread};
use towline_schema::{
    details::clip,
    question::{self, ObjectChange},
};

use super::{
    apply::discreetly,
    attempt::Attempt,
    dry_run::{CHANGED, CREATED},
    steps::{Action, Task, plan_steps},
};
use crate::{
    compare::{Diff, ResourceState, patch::patch},
    fault::Halt,
    render::Rendered,
    resource::ResourceId,
    spec::{Manifest, ResolvedSpec},
};

/// Of all the patches of one Application. Past that, objects are only named.
const MAX_PATCH_BYTES: usize = 256 << 10;

impl Attempt<'_> {
    /// Hooks are left to [`changed_hooks`].
    pub(crate) async fn preview(&self) -> Result<Vec<ObjectChange>, Error> {
        let (mut changes, mut bytes) = (Vec::new(), 0);
        for task in plan_steps(&self.pruning(), &self.extent).iter().flatten() {
            let Some(mut change) = self.foresee(task).await? else { continue };
            bytes += change.patch.len();
            if bytes > MAX_PATCH_BYTES && !change.patch.is_empty() {
                change.patch.clear();
                change.note.get_or_insert(format!(
                    "its fields are left out, as one diff shows at most {} KiB",
                    MAX_PATCH_BYTES >> 10
                ));
            }
            changes.push(change);
        }
        Ok(changes)
    }

    async fn foresee(&self, task: &Task<'_>) -> Result<Option<ObjectChange>, Error> {
        use question::Action::{Create, Fail, Keep, Prune, Update};
        let (resource, policy) = (task.resource, &self.resolved.spec.sync_policy);
        let told = |action, note: Option<&str>| change(self.resolved, &resource.id, action, note);
        Ok(Some(match task.action {
            Action::RunHook => return Ok(None),
            Action::Apply if resource.state == ResourceState::Synced => return Ok(None),
            Action::Keep(why) => told(Keep, Some(why)),
            Action::Prune if self.is_unconfirmed(task) => {
                told(Prune, Some("once that is confirmed"))
            }
            Action::Prune if policy.automated().is_some_and(|automated| automated.prune) => {
                told(Prune, None)
            }
            Action::Prune => told(Prune, Some("only by a sync that is asked to prune")),
            Action::Apply => match self.about(task, self.rehearse_write(task)).await? {
                Err(fault) => told(Fail, Some(&fault.to_string())),
                Ok(foreseen) => {
                    let is_ours = resource.is_ours()
                        || resource.wanted.as_ref().is_some_and(|it| !it.is_tracked);
                    let (action, note) = match &resource.live {
                        None => (Create, Some(foreseen).filter(|&it| it != CREATED)),
                        Some(_) if is_ours => (Update, Some(foreseen).filter(|&it| it != CHANGED)),
                        Some(_) => (Update, Some("it would be taken over, with this manifest")),
                    };
                    // What others have put on the cluster is not this Application's to show.
                    let is_compared = action == Update && note.is_none();
                    match self.about(task, self.patch(task, is_compared)).await? {
                        Ok(patch) if patch.is_empty() && is_compared => return Ok(None),
                        Ok(patch) => ObjectChange { patch, ..told(action, note) },
                        Err(fault) => told(action, Some(&fault.to_string())),
                    }
                }
            },
        }))
    }

    /// A new object is shown by its manifest, since a dry run would fill in what differs from
    /// cluster to cluster, such as a Service's address.
    async fn patch(&self, task: &Task<'_>, is_compared: bool) -> Result<String, Halt> {
        let (resource, id) = (task.resource, &task.resource.id);
        let Some(manifest) = resource.wanted.as_deref() else { return Ok(String::new()) };
        let mut sides = (Value::Null, manifest.json.parse().unwrap_or_default());
        if let Some(object) = resource.object.as_deref().filter(|_| is_compared)
            && let Some(live) = object.api.get(&id.key()).await?
        {
            let diff = Diff { resolved: self.resolved, id, manifest, object };
            let prediction = diff.predict(&live).await?;
            let prediction = prediction.map_err(|refusal| discreetly(id, refusal))?;
            sides = (prediction.before, prediction.after);
        }
        let id = id.clone();
        Ok(off_thread(move || patch(&id, sides.0, sides.1)).await)
    }
}

/// How the hooks of two revisions differ. A hook is made anew in each sync, so what is on the
/// cluster would tell nothing.
pub(crate) fn changed_hooks(
    resolved: &ResolvedSpec,
    own: &Rendered,
    other: &Rendered,
) -> Vec<ObjectChange> {
    use question::Action::{Create, Prune, Update};
    let mut hooks = BTreeMap::<&ResourceId, [Option<&Manifest>; 2]>::new();
    for (side, rendered) in [own, other].into_iter().enumerate() {
        let runs = |it: &&Manifest| it.hook.as_ref().is_some_and(|hook| !hook.phases.is_empty());
        for manifest in rendered.manifests.iter().map(AsRef::as_ref).filter(runs) {
            hooks.entry(&manifest.id).or_default()[side] = Some(manifest);
        }
    }
    let tree =
        |side: Option<&Manifest>| side.and_then(|it| it.json.parse().ok()).unwrap_or_default();
    let changes = hooks.into_iter().filter_map(|(id, [before, after])| {
        let (action, note) = match (before, after) {
            (_, None) => {
                return Some(change(
                    resolved,
                    id,
                    Prune,
                    Some("a hook, which would no longer run"),
                ));
            }
            (None, _) => (Create, "a hook, which each sync would run"),
            _ => (Update, "a hook, which the next sync would run"),
        };
        let patch = Some(patch(id, tree(before), tree(after))).filter(|patch| !patch.is_empty())?;
        Some(ObjectChange { patch, ..change(resolved, id, action, Some(note)) })
    });
    changes.collect()
}

fn change(
    resolved: &ResolvedSpec,
    id: &ResourceId,
    action: question::Action,
    note: Option<&str>,
) -> ObjectChange {
    let ResourceId { group, kind, mut namespace, name } = id.clone();
    let mut note = note.map(clip);
    if namespace == resolved.spec.destination.namespace {
        note = note.map(|note| note.replace(&format!(" {}:", id.key()), &format!(" {name}:")));
        namespace.clear();
    }
    let patch = String::new();
    ObjectChange { action, group, kind, namespace, name, patch, note }
}
