//! Reading Git repositories with the `git` program.

pub(crate) mod ancestry;
mod clone;
mod lfs;
pub(crate) mod refs;
pub(crate) mod repository;
pub(crate) mod snapshot;
pub(crate) mod submodules;
