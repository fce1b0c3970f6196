//! Where a Git or Helm repository is, and how to sign in there.

pub(crate) mod access;
pub(crate) mod address;
pub(crate) mod remote;
