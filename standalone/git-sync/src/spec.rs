//! What people wrote: the Application, its AppProject, `argocd-cm` and the manifests.

mod admission;
mod application;
mod argocd_cm;
mod health_scripts;
mod ignore;
mod installation;
mod known_types;
mod manifest;
mod notice;
mod operation;
mod pattern;
mod project;
mod resolved;
mod source;
mod sync_options;
mod windows;

pub(crate) use self::health_scripts::HealthScript;
pub use self::{admission::admit, health_scripts::HealthScripts};
pub(crate) use self::{
    application::*, argocd_cm::*, ignore::*, installation::*, manifest::*, notice::*, operation::*,
    pattern::*, resolved::*, source::*, sync_options::*, windows::*,
};
