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

/// Applies the manifest. `hook_run` marks a hook as created for that run.
pub(super) async fn apply(
    diff: &Diff<'_>,
    options: SyncOptions,
    hook_run: Option<&str>,
) -> Result<(), Halt> {
    let (tracked, mut desired) = (&diff.object.tracked, diff.desired());
    if let Some(run) = hook_run {
        desired["metadata"]["annotations"][HOOK_RUN] = run.into();
    }
    let mut live = tracked.read().await?;
    let replaces = options.replace == Some(true) && live.is_some();
    for updater in live.as_ref().map(|live| diff.predecessors(live, options)).unwrap_or_default() {
        let seen = live.as_ref().map(LiveObject::to_value).unwrap_or_default();
        live = tracked.hand_over_fields(&seen, updater, FIELD_MANAGER).await?.or(live);
    }
    let mut base = live.filter(|_| replaces).map(|live| live.to_value());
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
    let written = if replaces {
        tracked.replace(&desired).await
    } else {
        tracked.apply(&desired, FIELD_MANAGER, true).await
    };
    let written = written.map_err(|error| discreetly(diff.id, error))?;
    diff.object.remember(diff.diff_key(written.to_value()), true);
    diff.object.note_write();
    Ok(())
}

/// The server quotes the values that it refuses.
fn discreetly(id: &ResourceId, error: Error) -> Halt {
    match error.code().filter(|_| id.is("", "Secret")) {
        Some(code @ (400 | 422 | 500)) => Halt::Fault(Fault::Failed(format!(
            "the API server refused it with status {code}; its words may quote the Secret, \
             so run `kubectl apply --server-side --dry-run=server` to see them"
        ))),
        _ => error.into(),
    }
}
