//! The pass over a work that is wanted: `work` runs `object` for each manifest, which asks
//! `protection` what may be written and has `enforce` write it.

pub(crate) mod enforce;
mod live;
mod object;
mod protection;
mod rivalry;
pub(crate) mod state;
pub(crate) mod work;
