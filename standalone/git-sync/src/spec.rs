//! What people wrote: the Application, its AppProject and `argocd-cm`. Nothing here does I/O.

pub(crate) mod application;
pub(crate) mod argocd_cm;
pub(crate) mod ignore;
pub(crate) mod manifest;
pub(crate) mod project;
pub(crate) mod resolved;
pub(crate) mod sync_options;
