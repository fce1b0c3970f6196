//! Reading Git repositories with the `git` program.

mod clone;
pub(crate) mod refs;
pub(crate) mod repository;
