//! Rolling a set's changes out in steps, and back.
//!
//! A set with the strategy `RollingSync` is generated like any other, but that pass writes no
//! Application. It pins their sources, and leaves the result as a [`Proposal`]. A pass of a second
//! queue, which waits for no repository, decides who gets which change.
//!
//! | Module | Job |
//! |---|---|
//! | `policy` | Reads the steps and the annotations |
//! | `pins` | Replaces branches and ranges by what they name now |
//! | `proposal` | Generates the newest change, and brings older ones up to date with who is there |
//! | `snapshot`, `store` | Hold a change's Applications, in a ControllerRevision |
//! | `observe`, `fleet`, `memory` | Gather what is known of each Application |
//! | `writes`, `status` | Turn the plan of `towline_rollout` into the writes to Applications, and to the set |
//! | `pass`, `controller` | Do all that for one set, whenever there is news |
//! | `deletion` | Deletes a set's Applications from the last step to the first |

mod controller;
pub(crate) mod deletion;
mod fleet;
mod memory;
mod observe;
mod pass;
mod pins;
mod policy;
mod proposal;
mod snapshot;
mod status;
mod store;
mod writes;

pub(crate) use controller::Rollouts;
pub use fleet::{Fleet, Reports};
pub(crate) use pins::{Pointer, pinned};
pub(crate) use policy::{Policy, Strategy};
pub(crate) use proposal::Proposal;
