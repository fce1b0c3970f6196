//! An agent's first write to a work.

use serde_json::{Value, json};

use super::PullWork;
use crate::{
    patch::{no_managers, with_finalizer},
    work::{ManifestWork, wire::WORK_FINALIZER},
};

/// The guarded patch that adds the agent's finalizer to a work.
///
/// It also drops the `managedFields` of a work that delivers an Application, as hubs replace those
/// whole. Any other work may be applied by its author, who relies on them.
pub fn claim(work: &ManifestWork) -> Value {
    let mut patch = with_finalizer(&work.metadata, WORK_FINALIZER);
    if PullWork::new(work).is_some() {
        patch["metadata"]["managedFields"] = json!(no_managers());
    }
    patch
}
