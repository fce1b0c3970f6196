//! Whether one object matches its manifest.
//!
//! An object is in sync if applying its manifest would change nothing. Only the API server can
//! say that for sure, so it is asked by a dry run, and only when the answer is not plain.

use serde_json::{Value, json};
use towline_apply::{
    LiveObject,
    compare::{contains, fingerprint, normalise},
    manifest::{drop_nulls, drop_placeholders, holds, is_built_in, keep_filled_in},
};
use towline_runtime::Error;
use towline_schema::sync::{FIELD_MANAGER, annotation as key};

use crate::{
    cluster::Watched,
    fault::Halt,
    json::{annotation, digest},
    resource::ResourceId,
    spec::{Ignored, MARKS, Manifest, ResolvedSpec, SyncOptions},
};

/// Dry runs to try while another writer keeps changing the object.
const ATTEMPTS: usize = 3;

pub(crate) struct Diff<'a> {
    pub(crate) resolved: &'a ResolvedSpec,
    pub(crate) id: &'a ResourceId,
    pub(crate) manifest: &'a Manifest,
    pub(crate) object: &'a Watched,
}

/// An object as it is and as an apply would leave it, both without what is no difference.
pub(crate) struct Prediction {
    pub(crate) before: Value,
    pub(crate) after: Value,
    /// Whether nobody has written the object between the read and the dry run.
    is_same_version: bool,
}

impl Diff<'_> {
    /// `tree` is `live`, parsed.
    pub(crate) async fn is_synced(&self, live: &LiveObject, tree: Value) -> Result<bool, Halt> {
        let diff_key = self.diff_key(tree.clone());
        if let Some(is_synced) = self.object.known_in_sync(diff_key) {
            return Ok(is_synced);
        }
        match self.judge_locally(live, &tree) {
            Some(is_synced) => Ok(self.object.remember(diff_key, is_synced)),
            None => self.ask_server(tree).await,
        }
    }

    pub(crate) fn ignored(&self) -> Ignored {
        Ignored::of(&self.resolved.ignore, self.id)
    }

    /// What is applied.
    pub(crate) fn desired(&self) -> Value {
        let mut object = self.marked();
        // Under this option, Argo CD too sends the nulls that a custom resource may give a meaning.
        let options = self.manifest.options.or(self.resolved.options);
        if is_built_in(&object) || options.server_side_apply != Some(true) {
            drop_nulls(&mut object);
        }
        object
    }

    /// The manifest, with its place, its marks and its nulls.
    pub(crate) fn marked(&self) -> Value {
        let mut object: Value = self.manifest.json.parse().unwrap_or_default();
        let (metadata, owner) = (&mut object["metadata"], &self.resolved.owner);
        metadata["name"] = self.id.name.as_str().into();
        if let Value::Object(fields) = metadata {
            fields.remove("namespace");
        }
        if !self.id.namespace.is_empty() {
            metadata["namespace"] = self.id.namespace.as_str().into();
        }
        for [field, name, value] in self.configured_marks() {
            metadata[field][name] = value.into();
        }
        let annotations = &mut metadata["annotations"];
        annotations[key::MANIFEST_DIGEST] = self.digest().into();
        if self.manifest.is_tracked {
            annotations[key::TRACKING_ID] = owner.tracking_id(self.id).into();
            annotations[key::APPLICATION_NAMESPACE] = owner.key.namespace.as_str().into();
        }
        drop_placeholders(&mut object);
        object
    }

    /// The marks that `argocd-cm` asks for, beside those that are always set.
    fn configured_marks(&self) -> Vec<[&str; 3]> {
        let owner = &self.resolved.owner;
        if self.manifest.is_tracked { owner.tracking.marks(&owner.instance) } else { Vec::new() }
    }

    /// It covers the configured marks, so that one which is no longer asked for is taken off.
    pub(crate) fn digest(&self) -> String {
        match self.configured_marks().as_slice() {
            [] => self.manifest.digest.clone(),
            marks => digest(json!([self.manifest.digest, marks])),
        }
    }

    pub(crate) fn diff_key(&self, live: Value) -> u64 {
        let options = self.resolved.options;
        let migration = (options.client_side_apply_migration, &self.resolved.predecessor);
        let rules = (&self.resolved.ignore, self.resolved.argocd_cm.known_types());
        fingerprint(&(self.digest(), rules, migration, options.server_side_apply, content(live)))
    }

    fn judge_locally(&self, live: &LiveObject, tree: &Value) -> Option<bool> {
        let applied = annotation(tree, key::MANIFEST_DIGEST);
        if applied == self.digest() {
            let is_untouched = live
                .managers()
                .iter()
                .all(|manager| manager.applies && manager.name == FIELD_MANAGER);
            return (is_untouched && holds(tree, &self.desired())).then_some(true);
        } else if !self.ignored().is_empty() {
            return None;
        } else if !applied.is_empty() {
            return Some(false);
        }
        // A dry run would keep the fields of a client-side apply, which a real one takes over.
        let mut before: Value = serde_json::from_str(annotation(tree, key::LAST_APPLIED)).ok()?;
        self.predecessors(live, self.manifest.options.or(self.resolved.options)).next()?;
        before = without_marks(content(before));
        if let Some(fields) = before.as_object_mut().filter(|_| self.id.is("", "Secret")) {
            fields.remove("stringData");
        }
        (!contains(&self.desired(), &before)).then_some(false)
    }

    async fn ask_server(&self, mut live: Value) -> Result<bool, Halt> {
        let (api, key, ignored) = (&self.object.api, self.id.key(), self.ignored());
        for attempt in 0..ATTEMPTS {
            if attempt > 0 || !ignored.is_empty() {
                let Some(fresh) = api.get(&key).await? else { return Ok(false) };
                live = fresh;
            }
            let diff_key = self.diff_key(live.clone());
            let Prediction { before, after, is_same_version } = match self.predict(&live).await? {
                Ok(prediction) => prediction,
                // Someone has written the object between the two requests of a prediction.
                Err(error) if error.is_conflict() => continue,
                // A sync meets the same refusal, and reports it.
                Err(error) if matches!(error.code(), Some(400 | 422)) => {
                    return Ok(self.object.remember(diff_key, false));
                }
                Err(error) => return Ok(Halt::split(Err(error))?.unwrap_or(false)),
            };
            let is_synced = before == after;
            if is_synced || is_same_version {
                return Ok(self.object.remember(diff_key, is_synced));
            }
        }
        Ok(false)
    }

    /// Asks the server what an apply would make of `live`, which needs its `managedFields` if any
    /// field is ignored. The inner error is the server's refusal.
    pub(crate) async fn predict(&self, live: &Value) -> Result<Result<Prediction, Error>, Halt> {
        let ignored = self.ignored();
        let mut desired = ignored.kept_in(self.desired(), live).await?;
        keep_filled_in(&mut desired, live);
        let predicted = match self.object.tracked.predict(&desired, FIELD_MANAGER).await {
            Ok(predicted) => predicted,
            Err(refusal) => return Ok(Err(refusal)),
        };
        Ok(Ok(Prediction {
            is_same_version: version(&predicted) == version(live),
            after: self.compared(ignored.removed_from(predicted, live).await?),
            before: self.compared(ignored.removed_from(live.clone(), live).await?),
        }))
    }

    /// Whether applying the manifest would change an object in sync, by putting ignored fields back.
    pub(crate) async fn resets_ignored(&self) -> Result<bool, Halt> {
        let tracked = &self.object.tracked;
        let Some(live) = tracked.read().await? else { return Ok(true) };
        let (live, mut desired) = (live.to_value(), self.desired());
        keep_filled_in(&mut desired, &live);
        if holds(&live, &desired) {
            return Ok(false);
        }
        let predicted = tracked.predict(&desired, FIELD_MANAGER).await;
        Ok(!predicted.is_ok_and(|predicted| self.compared(predicted) == self.compared(live)))
    }

    fn compared(&self, object: Value) -> Value {
        without_marks(content(self.resolved.argocd_cm.known_types().normalised(self.id, object)))
    }

    /// The managers of client-side applies whose fields a sync takes over.
    pub(crate) fn predecessors<'s>(
        &'s self,
        live: &LiveObject,
        options: SyncOptions,
    ) -> std::vec::IntoIter<&'s str> {
        let mut names = vec![FIELD_MANAGER, &self.resolved.predecessor];
        names.retain(|name| {
            options.migrates()
                && live.managers().iter().any(|manager| !manager.applies && manager.name == *name)
        });
        names.into_iter()
    }
}

fn version(object: &Value) -> &Value {
    &object["metadata"]["resourceVersion"]
}

/// An object without what changes of its own accord.
fn content(mut object: Value) -> Value {
    if let Some(Value::Object(metadata)) = object.get_mut("metadata") {
        for field in ["generation", "managedFields", "resourceVersion"] {
            metadata.remove(field);
        }
    }
    normalise(&mut object);
    object
}

/// Our own marks are no difference, so that taking over from Argo CD changes nothing.
fn without_marks(mut object: Value) -> Value {
    if let Some(Value::Object(annotations)) = object.pointer_mut("/metadata/annotations") {
        annotations
            .retain(|name, _| !MARKS.contains(&name.as_str()) && name != key::INSTALLATION_ID);
    }
    normalise(&mut object);
    object
}
