//! Objects that a work no longer wants.

pub(crate) mod eviction;
pub(crate) mod objects;
pub(crate) mod teardown;
