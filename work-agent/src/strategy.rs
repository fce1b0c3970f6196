//! OCM's update strategies: which write brings an object in line. Nothing here does I/O.

pub(crate) mod drift;
mod ignore;
pub(crate) mod intent;
mod server_side;
mod spec_hash;
#[cfg(test)]
mod tests;
mod update;
