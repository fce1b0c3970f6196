//! A server-side apply that accepts what `kubectl apply` does, and ends in the same object.
//!
//! It is one request, unless the manifest repeats a key, empties a map or a list, or is refused.

use std::time::Duration;

use serde_json::{Value, json};
use tokio::time::Instant;
use towline_runtime::{Api, Error};
use towline_schema::patch::guarded;

use super::{Loan, Tracked};
use crate::{
    LiveObject,
    compare::fingerprint,
    emptied::{Emptied, has_empty},
    manifest::drop_nulls,
    ownership::{self, Reach},
    repeats,
};

const INVALID: Option<u16> = Some(422);
const SETBACK_LASTS: Duration = Duration::from_secs(5);

/// What a server-side apply is sent with.
#[derive(Clone, Copy, Debug)]
pub struct Applier<'a> {
    /// The field manager.
    pub manager: &'a str,
    /// Whether fields are taken from other managers.
    pub force: bool,
}

/// An object to write whole, in place of an apply.
struct Successor {
    object: Value,
    /// The `managedFields` that an apply would have left, if they are known.
    owners: Option<Value>,
}

/// A manifest that was refused in spite of a change of owners. That change and its undoing wake
/// whoever follows the object, who would otherwise make them again without end.
pub(super) struct Setback {
    manifest: u64,
    refusal: Error,
    at: Instant,
}

impl Tracked {
    /// Applies a manifest. If the server finds the result invalid, it tries again without the
    /// manifest's nulls, and so that what conflicts with the manifest goes. If that fails too, all
    /// fields keep their owners.
    pub async fn converge(
        &self,
        manifest: &Value,
        applier: Applier<'_>,
    ) -> Result<LiveObject, Error> {
        let refusal = match self.send(manifest, applier).await {
            Err(refusal) if refusal.code() == INVALID => refusal,
            outcome => return outcome,
        };
        let asked = fingerprint(&guarded(&Value::Null, manifest.clone()));
        let is_known =
            |last: &&Setback| last.manifest == asked && last.at.elapsed() < SETBACK_LASTS;
        if let Some(last) = self.setback.lock().as_deref().filter(is_known) {
            return Err(last.refusal.clone());
        }
        let mut loans = Vec::new();
        let outcome = Box::pin(self.insist(manifest, applier, refusal, &mut loans)).await;
        if let Err(error) = &outcome {
            while let Some(loan) = loans.pop() {
                self.give_back(loan).await;
                let setback =
                    Setback { manifest: asked, refusal: error.clone(), at: Instant::now() };
                *self.setback.lock() = error.is_lasting().then(|| Box::new(setback));
            }
        }
        outcome
    }

    /// Sends a refused manifest again, and takes no more fields from others than that needs.
    async fn insist(
        &self,
        manifest: &Value,
        applier: Applier<'_>,
        mut refusal: Error,
        loans: &mut Vec<Loan>,
    ) -> Result<LiveObject, Error> {
        let mut next = without_nulls(manifest);
        for reach in [Reach::Conflicts, Reach::DroppedMaps] {
            if let Some((live, owners)) = self.claim(&next, applier, reach).await? {
                // A manifest that names a version carries values that were read from that version.
                let (loan, claimed) =
                    self.borrow(exists(&next).then_some(&next), live, owners).await?;
                loans.push(loan);
                next = guarded(&claimed.to_value(), next);
            } else if reach == Reach::DroppedMaps || next == *manifest {
                continue;
            }
            refusal = match self.send(&next, applier).await {
                Err(refusal) if refusal.code() == INVALID => refusal,
                outcome => return outcome,
            };
        }
        Err(refusal)
    }

    /// What [`Self::converge`] would make of the object, by force. It stores nothing, and so is
    /// refused wherever a conflict would have to go first: see [`Self::has_conflicts`].
    pub async fn predict(&self, manifest: &Value, manager: &str) -> Result<Value, Error> {
        let applier = Applier { manager, force: true };
        match self.rehearse(manifest, applier).await {
            Err(refusal) if refusal.code() == INVALID && without_nulls(manifest) != *manifest => {
                self.rehearse(&without_nulls(manifest), applier).await
            }
            outcome => outcome,
        }
    }

    /// Whether the object has anything that [`Self::converge`] would remove after a refusal.
    pub async fn has_conflicts(&self, manifest: &Value, manager: &str) -> Result<bool, Error> {
        let applier = Applier { manager, force: true };
        Ok(self.claim(manifest, applier, Reach::DroppedMaps).await?.is_some())
    }

    /// The object as it is now, and the `managedFields` under which its conflicts would go.
    async fn claim(
        &self,
        manifest: &Value,
        Applier { manager, force }: Applier<'_>,
        reach: Reach,
    ) -> Result<Option<(Value, Vec<Value>)>, Error> {
        let Some(live) = self.trees().get(&self.key).await? else { return Ok(None) };
        let manifest = repeats::thinned(manifest).unwrap_or_else(|| manifest.clone());
        Ok(ownership::claimed(&live, &manifest, manager, force, reach).map(|owners| (live, owners)))
    }

    async fn send(&self, manifest: &Value, applier: Applier<'_>) -> Result<LiveObject, Error> {
        let Some(Successor { object, owners }) = self.successor(manifest, applier).await? else {
            return self.apply(manifest, applier.manager, applier.force).await;
        };
        let written = if exists(&object) {
            self.replace(&object).await?
        } else {
            self.create(&object).await?
        };
        let Some(owners) = owners else { return Ok(written) };
        // Its controller is about to write its status, so a guard on the version would seldom hold.
        let uid = written.to_value()["metadata"]["uid"].take();
        self.merge_patch(&json!({"metadata": {"uid": uid, "managedFields": owners}})).await
    }

    async fn rehearse(&self, manifest: &Value, applier: Applier<'_>) -> Result<Value, Error> {
        let (api, key) = (self.trees(), &self.key);
        match self.successor(manifest, applier).await? {
            None => api.apply_dry_run(key, manifest, applier.manager).await,
            Some(next) if exists(&next.object) => api.replace_dry_run(key, &next.object).await,
            Some(next) => api.create_dry_run(key, &next.object).await,
        }
    }

    /// For a manifest that repeats a key or empties something, the server merges the rest in a dry
    /// run, and those parts are put right.
    async fn successor(
        &self,
        manifest: &Value,
        Applier { manager, force }: Applier<'_>,
    ) -> Result<Option<Successor>, Error> {
        let (api, has_repeats) = (self.trees(), repeats::thinned(manifest).is_some());
        let needs_live = (has_repeats || has_empty(manifest)) && self.read().await?.is_some();
        let live = if needs_live { api.get(&self.key).await? } else { None };
        // Their variables cannot change, so the server refuses even a dry run without the repeats.
        let is_fixed = has_repeats && matches!(manifest["kind"].as_str(), Some("Job" | "Pod"));
        let emptied = match live {
            Some(live) if is_fixed => {
                let mut object = ownership::without_dropped(live, manifest, manager);
                repeats::overlay(&mut object, manifest);
                return Ok(Some(Successor { object, owners: None }));
            }
            Some(live) => Emptied::find(live, manifest, manager),
            None => Emptied::default(),
        };
        if !has_repeats && emptied.is_none() {
            return Ok(None);
        }
        let thinned = |manifest: Value| repeats::thinned(&manifest).unwrap_or(manifest);
        let (key, sent) = (&self.key, thinned(manifest.clone()));
        let mut merged = match api.apply_dry_run_with(key, &sent, manager, force).await {
            Err(refusal) if refusal.code() == INVALID && !emptied.is_none() => {
                let padded = thinned(emptied.padded(manifest));
                api.apply_dry_run_with(key, &padded, manager, force).await.or(Err(refusal))?
            }
            outcome => outcome?,
        };
        emptied.restore(&mut merged, manifest, manager);
        repeats::restore(&mut merged, manifest);
        let owners = merged["metadata"].get("managedFields").cloned();
        // What a dry run makes up for a new object, such as a Job's selector, is not to be kept.
        let object = if exists(&merged) { merged } else { manifest.clone() };
        Ok(Some(Successor { object, owners }))
    }

    /// It conflicts unless the object is still exactly `seen`.
    pub(super) async fn set_owners(
        &self,
        seen: &Value,
        owners: Vec<Value>,
    ) -> Result<LiveObject, Error> {
        self.merge_patch(&guarded(seen, json!({"metadata": {"managedFields": owners}}))).await
    }

    /// For the reads that need `managedFields`.
    pub(super) fn trees(&self) -> Api<Value> {
        self.api().decoded_as()
    }
}

fn exists(object: &Value) -> bool {
    object["metadata"]["resourceVersion"].is_string()
}

fn without_nulls(manifest: &Value) -> Value {
    let mut manifest = manifest.clone();
    drop_nulls(&mut manifest);
    manifest
}
