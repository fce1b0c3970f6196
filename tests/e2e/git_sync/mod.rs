//! `towline agent --sync-applications`, on real repositories.

mod aliases;
mod comparing;
mod fleet;
mod leaks;
mod order;
mod policy;
mod refusals;
mod remotes;
mod running;
mod shop;
mod sources;
mod web_server;

use self::shop::*;
use crate::harness::*;
