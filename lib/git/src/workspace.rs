//! Private directories, and the programs that run in them: `git`, `helm` and `kustomize`.

pub(crate) mod checkout;
pub(crate) mod dir;
pub(crate) mod program;
