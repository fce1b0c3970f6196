//! The commands that people and scripts run, one to a file.

pub(crate) mod check;
pub(crate) mod cluster;
pub(crate) mod colour;
pub(crate) mod common;
pub(crate) mod completions;
pub(crate) mod crds;
pub(crate) mod deletions;
pub(crate) mod demo;
pub(crate) mod explain;
pub(crate) mod health;
pub(crate) mod history;
mod input;
pub(crate) mod install;
mod interruption;
pub(crate) mod pull_model;
pub(crate) mod release;
pub(crate) mod render;
pub(crate) mod request;
pub(crate) mod rollout;
pub(crate) mod status;
mod suggest;
pub(crate) mod survey;
mod symptoms;
pub(crate) mod terminal;
pub(crate) mod thaw;
pub(crate) mod wait;
mod works;
