//! Deciding whether to sync, and changing the cluster.
//!
//! These decide, and have no client or clock: `policy` whether to sync, `hold`, `confirmation` and
//! `removal` what may be pruned, `lifecycle` when to retry, `steps` the order, `progress` which task
//! is next, and `task` and `force` what its object needs. These carry that out: `attempt`, `dry_run`,
//! `preview`, `apply`, `handover` and `termination`.

mod apply;
mod attempt;
mod confirmation;
mod dry_run;
mod force;
mod handover;
mod hold;
mod lifecycle;
pub(crate) mod policy;
mod preview;
mod progress;
mod removal;
mod steps;
mod task;
mod termination;

pub(crate) use self::{
    apply::scrubbed, attempt::*, confirmation::*, handover::*, hold::*, lifecycle::*, policy::*,
    preview::changed_hooks, progress::*, removal::*, steps::*, termination::*,
};
