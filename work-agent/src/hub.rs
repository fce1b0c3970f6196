//! The hub's side: reading works, reporting on them, and keeping them for when the hub is away.

pub(crate) mod order;
pub(crate) mod report;
pub(crate) mod signal;
pub(crate) mod store;
pub(crate) mod works;
