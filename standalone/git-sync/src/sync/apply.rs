//! Making one object match its manifest.

use serde_json::Value;
use towline_apply::LiveObject;
use towline_runtime::Error;
use towline_schema::sync::{FIELD_MANAGER, annotation::HOOK_RUN};

use crate::{
    compare::Diff,
    fault::{Fault, Halt},
    resource::ResourceId,
    spec::SyncOptions,
};

/// The server's answer to a write.
pub(super) type Answer = Result<(), Error>;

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
    let replaced = live.filter(|_| options.replace == Some(true));
    let mut desired = body(diff, options, replaced.as_ref()).await?;
    if let Some(run) = run {
        desired["metadata"]["annotations"][HOOK_RUN] = run.into();
    }
    let written = if replaced.is_some() {
        tracked.replace(&desired).await
    } else {
        tracked.apply(&desired, FIELD_MANAGER, true).await
    };
    Ok(written.map(|written| {
        diff.object.remember(diff.diff_key(written.to_value()), true);
        diff.object.note_write();
    }))
}

/// Asks the server about the same write, which it does not store.
pub(super) async fn rehearse(diff: &Diff<'_>, options: SyncOptions) -> Result<Answer, Halt> {
    let replaced = diff.object.tracked.read().await?.filter(|_| options.replace == Some(true));
    let desired = body(diff, options, replaced.as_ref()).await?;
    let (api, key) = (&diff.object.api, diff.id.key());
    let answer = if replaced.is_some() {
        api.replace_dry_run(&key, &desired).await
    } else {
        api.apply_dry_run(&key, &desired, FIELD_MANAGER).await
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

/// What to send. `replaced` is the live object, if it is replaced and not applied to.
async fn body(
    diff: &Diff<'_>,
    options: SyncOptions,
    replaced: Option<&LiveObject>,
) -> Result<Value, Halt> {
    let (mut desired, mut base) = (diff.desired(), replaced.map(LiveObject::to_value));
    // A kind with no status subresource, such as Application, would lose its status.
    if let Some(status) = base.as_ref().and_then(|live| live.get("status")) {
        desired["status"] = status.clone();
    }
    if options.respect_ignore_differences == Some(true)
        && !diff.ignored().is_empty()
        && let Some(live) = diff.object.api.get(&diff.id.key()).await?
    {
        desired = diff.ignored().kept_in(desired, &live).await?;
        base = Some(live);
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
             so run `kubectl apply --server-side --dry-run=server` to see them"
        ))),
        _ => error.into(),
    }
}
