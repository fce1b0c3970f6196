//! `towline agent --sync-applications`, on real repositories.

mod aliases;
mod applying;
mod comparing;
mod deleting;
mod fleet;
mod handover;
mod health;
mod held_prunes;
mod jsonnet;
mod kubectl_apply;
mod kustomize;
mod kustomize_edit;
mod leaks;
mod namespaces;
mod options;
mod order;
mod plugins;
mod policy;
mod projects;
mod refusals;
mod remotes;
mod rollbacks;
mod running;
mod self_management;
mod settings;
mod shop;
mod sources;
mod stalls;
pub(crate) mod web_server;
mod windows;
mod workloads;

pub(crate) use self::shop::with_tools;
use self::shop::*;
use crate::harness::*;
