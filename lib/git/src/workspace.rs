//! Private directories, and the programs that run in them: `git`, `helm` and the like.

pub(crate) mod archive;
pub(crate) mod budget;
pub(crate) mod checkout;
pub(crate) mod dir;
pub(crate) mod program;
