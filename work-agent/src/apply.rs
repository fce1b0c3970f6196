//! A work that is wanted.

pub(crate) mod enforce;
pub(crate) mod object;
pub(crate) mod rivalry;
pub(crate) mod state;
pub(crate) mod work;
