//! The `ServerSideApply` strategy: the agent owns only the fields of the manifest.

use serde_json::Value;
use towline_apply::{
    compare::project,
    manifest::{drop_placeholders, keep_filled_in},
    secret,
};
use towline_schema::{
    json::RawJson,
    work::{ServerSideApply, wire::annotation::CONFIG_HASH},
};

use super::{
    drift::{Diff, History, Write, compare},
    ignore,
};
use crate::{
    error::Fault,
    metadata::{annotate, annotation},
};

pub(super) fn diff(
    mut body: Value,
    manifest: &RawJson,
    options: &ServerSideApply,
    live: Option<&Value>,
    history: History,
) -> Result<Diff, Fault> {
    drop_null_creation_times(&mut body);
    if !options.ignore_fields.is_empty() {
        let mut hashed = manifest.parse().unwrap_or_default();
        drop_null_creation_times(&mut hashed);
        let hash = ignore::ocm_hash(hashed, &options.ignore_fields)?;
        ignore::honour(&mut body, options, hash, live, history)?;
    }
    drop_placeholders(&mut body);
    secret::fold(&mut body, secret::OnConflict::Refuse)?;
    let Some(live) = live else {
        return Ok(Diff { write: Some(Write::Apply(body)), residue: None });
    };

    keep_filled_in(&mut body, live);
    let mut stored = body.clone();
    // Works with different field managers share this annotation, and must not fight over it.
    if let Some(hash) = annotation(live, CONFIG_HASH).filter(|_| !options.ignore_fields.is_empty())
    {
        annotate(&mut stored, CONFIG_HASH, hash.into());
    }
    let seen = project(&stored, live);
    let (residue, is_drift) = compare(stored, seen, history);
    // A new manifest is sent even if the values match: it may drop fields, or change who owns them.
    if !is_drift && history != History::Unknown {
        return Ok(Diff { write: None, residue });
    }
    // The body may carry values that were read from this version.
    for field in ["uid", "resourceVersion"] {
        body["metadata"][field] = live["metadata"][field].clone();
    }
    Ok(Diff { write: Some(Write::Apply(body)), residue })
}

/// Go writes these into every template, and applying one bumps the object's generation.
fn drop_null_creation_times(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(drop_null_creation_times),
        Value::Object(fields) => {
            if let Some(Value::Object(metadata)) = fields.get_mut("metadata") {
                metadata.retain(|field, value| field != "creationTimestamp" || !value.is_null());
            }
            fields.values_mut().for_each(drop_null_creation_times);
        }
        _ => {}
    }
}
