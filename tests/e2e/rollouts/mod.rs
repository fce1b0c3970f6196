//! Sets with the strategy `RollingSync`, from a commit to the Pods and back.

#![expect(clippy::needless_pass_by_value, reason = "callers pass `json!` literals")]

mod commands;
mod estate;
mod failing;
mod members;
mod seeing;
mod standstills;
mod steps;

use estate::*;

use crate::harness::*;
