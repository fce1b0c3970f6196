//! What a work reports, in OCM's words. Nothing here does I/O.

pub(crate) mod conditions;
pub(crate) mod feedback;
pub(crate) mod manifest;
pub(crate) mod rules;
pub(crate) mod waiting;
pub(crate) mod work;
