//! Where a Git, Helm or OCI repository is, and how to sign in there.

pub(crate) mod access;
pub(crate) mod address;
pub(crate) mod for_git;
pub(crate) mod for_registries;
pub(crate) mod github_app;
pub(crate) mod remote;
pub(crate) mod scoped;
mod secret;
