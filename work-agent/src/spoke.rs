//! The spoke's side: its objects, the AppliedManifestWorks that own them, and who may write them.

pub(crate) mod executor;
pub(crate) mod finalizers;
pub(crate) mod objects;
pub(crate) mod originals;
pub(crate) mod owners;
mod predecessors;
pub(crate) mod records;
pub(crate) mod roles;
pub(crate) mod succession;
pub(crate) mod termination;
