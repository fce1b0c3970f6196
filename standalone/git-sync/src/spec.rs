//! What people wrote: the Application, its AppProject, `argocd-cm` and the manifests.

mod application;
mod argocd_cm;
mod ignore;
mod manifest;
mod operation;
mod project;
mod resolved;
mod source;
mod sync_options;

pub(crate) use self::{
    application::*, argocd_cm::*, ignore::*, manifest::*, operation::*, project::*, resolved::*,
    source::*, sync_options::*,
};
