//! Letting go of objects: `teardown` for a work that is deleted, and `eviction` for one that is
//! missing. Both end in `objects`, as does an edit that drops a manifest.

mod copy;
pub(crate) mod eviction;
pub(crate) mod objects;
pub(crate) mod plan;
pub(crate) mod teardown;
