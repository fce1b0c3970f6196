//! Making one object match its manifest.

use serde_json::{Value, json};
use towline_apply::{
    Applier, LiveObject,
    manifest::{drop_nulls, keep_filled_in},
    secret::scrub,
};
use towline_runtime::Error;
use towline_schema::sync::{
    FIELD_MANAGER,
    annotation::{HOOK_RUN, MANIFEST_DIGEST},
};

use super::force::Force;
use crate::{
    compare::{Diff, ManagedResource},
    fault::{Fault, Halt},
    json::annotation,
    resource::ResourceId,
    spec::SyncOptions,
};

/// The server's answer to a write.
type Answer = Result<(), Error>;

/// Applies the manifest. `run` marks the object as written by that attempt.
pub(super) async fn apply(
    diff: &Diff<'_>,
    options: SyncOptions,
    run: Option<&str>,
) -> Result<Answer, Halt> {
    let tracked = &diff.object.tracked;
    let mut live = tracked.read().await?;
    for updater in live.as_ref().map(|live| diff.predecessors(live, options)).unwrap_or_default() {
        let seen = live.as_ref().map(LiveObject::to_value).unwrap_or_default();
        live = tracked.hand_over_fields(&seen, updater, FIELD_MANAGER).await?.or(live);
    }
    let mut loan = None;
    if live.as_ref().is_some_and(|live| may_share_dropped(diff, options, live)) {
        let mut written = diff.marked();
        // Under this option, Argo CD leaves what others wrote where the manifest has a null.
        if options.server_side_apply == Some(true) {
            drop_nulls(&mut written);
        }
        loan = tracked.release_dropped(&written, FIELD_MANAGER).await?;
    }
    let answer = Box::pin(send(diff, options, run, live.is_some())).await;
    if let Some(loan) = loan.filter(|_| !matches!(answer, Ok(Ok(())))) {
        tracked.give_back(loan).await;
    }
    answer
}

async fn send(
    diff: &Diff<'_>,
    options: SyncOptions,
    run: Option<&str>,
    exists: bool,
) -> Result<Answer, Halt> {
    let tracked = &diff.object.tracked;
    let mut desired = body(diff, options).await?;
    if let Some(run) = run {
        desired["metadata"]["annotations"][HOOK_RUN] = run.into();
    }
    let written = if exists && options.replace == Some(true) {
        tracked.replace(&desired).await
    } else {
        tracked.converge(&desired, Applier { manager: FIELD_MANAGER, force: true }).await
    };
    Ok(written.map(|written| {
        diff.object.remember(diff.diff_key(written.to_value()), true);
        diff.object.note_write();
    }))
}

/// Whether the manifest has changed, and a plain update may have a share in a field that it removes.
fn may_share_dropped(diff: &Diff<'_>, options: SyncOptions, live: &LiveObject) -> bool {
    // Keeping the value of an ignored field gives a share in it, which says nothing about Git.
    let keeps_ignored =
        options.respect_ignore_differences == Some(true) && !diff.ignored().is_empty();
    options.migrates()
        && !keeps_ignored
        && live.managers().iter().any(|manager| !manager.applies && !manager.is_indirect)
        && annotation(&live.to_value(), MANIFEST_DIGEST) != diff.digest()
}

/// Succeeds if a refused write is made good by recreating the object: by force, or because it is
/// a binding whose role changes.
pub(super) async fn check_recreation(
    diff: &Diff<'_>,
    force: Force,
    refusal: Error,
) -> Result<(), Halt> {
    if force.overrides(&refusal) {
        return Ok(());
    }
    let rebinding = diff.object.tracked.check_rebinding(&diff.desired(), refusal).await;
    rebinding.map_err(|refusal| refused(diff.id, force, refusal))
}

/// A refused write, and why force was no help.
fn refused(id: &ResourceId, force: Force, refusal: Error) -> Halt {
    let would_help = Force::IfRefused.overrides(&refusal);
    match (discreetly(id, refusal), force) {
        (Halt::Fault(fault), Force::Withheld(why)) if would_help => {
            fault.at(format!("it is not recreated by force, as {why}")).into()
        }
        (halt, _) => halt,
    }
}

/// Whether a rehearsal may have been refused for what a real apply clears away.
pub(super) async fn has_conflicts(diff: &Diff<'_>, refusal: &Error) -> Result<bool, Error> {
    let tracked = &diff.object.tracked;
    Ok(refusal.code() == Some(422) && tracked.has_conflicts(&diff.desired(), FIELD_MANAGER).await?)
}

/// Asks the server about the same write, which it does not store.
pub(super) async fn rehearse(diff: &Diff<'_>, options: SyncOptions) -> Result<Answer, Halt> {
    let (tracked, desired) = (&diff.object.tracked, body(diff, options).await?);
    let answer = if options.replace == Some(true) && tracked.read().await?.is_some() {
        diff.object.api.replace_dry_run(&diff.id.key(), &desired).await
    } else {
        tracked.predict(&desired, FIELD_MANAGER).await
    };
    Ok(answer.map(drop))
}

/// Fails unless the object could be created if its name were free, which the server checks last.
pub(super) async fn rehearse_creation(diff: &Diff<'_>) -> Result<(), Halt> {
    match diff.object.tracked.create_dry_run(&diff.desired()).await {
        Err(error) if !error.is_conflict() => Err(discreetly(diff.id, error)),
        _ => Ok(()),
    }
}

/// What to send. If it carries values of the live object, it names the version that they are from.
async fn body(diff: &Diff<'_>, options: SyncOptions) -> Result<Value, Halt> {
    let (mut desired, replaces) = (diff.desired(), options.replace == Some(true));
    let live = diff.object.tracked.read().await?.map(|live| live.to_value());
    let mut base = live.filter(|live| keep_filled_in(&mut desired, live) || replaces);
    // A kind with no status subresource, such as Application, would lose its status.
    if let Some(status) = base.as_ref().and_then(|live| live.get("status")).filter(|_| replaces) {
        desired["status"] = status.clone();
    }
    if options.respect_ignore_differences == Some(true)
        && !diff.ignored().is_empty()
        && let Some(live) = diff.object.api.get(&diff.id.key()).await?
    {
        desired = diff.ignored().kept_in(desired, &live).await?;
        // A cached version that is older must still fail the write.
        base = base.filter(|_| !replaces).or(Some(live));
    }
    if let Some((base, Value::Object(metadata))) = base.zip(desired.get_mut("metadata")) {
        metadata.insert("resourceVersion".into(), base["metadata"]["resourceVersion"].clone());
    }
    Ok(desired)
}

/// The server quotes the values that it refuses.
pub(super) fn discreetly(id: &ResourceId, error: Error) -> Halt {
    match error.code().filter(|_| id.is("", "Secret")) {
        Some(code @ (400 | 422 | 500)) => Halt::Fault(Fault::Failed(format!(
            "the API server refused it with status {code}; its words may quote the Secret, \
             so run `kubectl apply --server-side --dry-run=server` on any cluster to see them"
        ))),
        _ => error.into(),
    }
}

/// Blanks a Secret's values, in Git and on the cluster. A policy may quote either, with any status
/// and to any request.
pub(crate) async fn scrubbed(resource: &ManagedResource, mut halt: Halt) -> Halt {
    let Some(object) = resource.object.as_ref().filter(|_| resource.id.is("", "Secret")) else {
        return halt;
    };
    let wanted = resource.wanted.as_ref().and_then(|manifest| manifest.json.parse().ok());
    let live = object.tracked.read().await.ok().flatten().map(|live| live.to_value());
    // In one go, since a value of one may be part of a value of the other.
    let [wanted, live] = [wanted, live].map(Option::<Value>::unwrap_or_default);
    let data = json!([wanted["data"], wanted["stringData"], live["data"]]);
    let both = json!({"kind": "Secret", "data": data});
    match &mut halt {
        Halt::Fault(fault) => *fault = Fault::Failed(scrub(fault.to_string(), &both)),
        Halt::Retry(Error::Refused { message, .. }) => *message = scrub(message.clone(), &both),
        Halt::Retry(_) => {}
    }
    halt
}
