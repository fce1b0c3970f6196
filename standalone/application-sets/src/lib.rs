//! Generates Applications from Argo CD's ApplicationSets.
//!
//! Generators turn clusters, decisions, repositories and the answers of forges and plugins into
//! rows of parameters, and the set's template turns each row into an Application. Both steps are
//! pure, and either succeeds whole or yields a [`Problem`]. [`run`] is the controller, on a hub or
//! a spoke, and [`Previewer`] takes the same steps without writing. `rollout` hands a set's
//! changes to its Applications in steps.

mod body;
mod budget;
mod conditions;
mod controller;
mod execute;
mod feeds;
mod generate;
mod generator;
mod inputs;
mod options;
mod params;
mod patch;
mod pattern;
mod plan;
mod preview;
mod problem;
mod pruning;
mod resources;
mod rollout;
mod service;
mod spec;
mod template;
#[cfg(test)]
mod testing;
mod waits;

pub use controller::{run, run_on_hub};
pub use options::{Options, Site};
pub use preview::{Preview, Previewer, Transition};
pub use problem::Problem;
pub use rollout::{Fleet, Reports};
pub use service::TokenHost;
