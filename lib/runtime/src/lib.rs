//! What every towline controller runs on.
//!
//! A [`Cache`] follows one kind through an [`Api`] and tells its subscribers of each change.
//! They add keys to a [`Queue`], whose workers reconcile those keys. A [`store`] can keep some of
//! a kind's objects outside the API server.
//!
//! # Why not kube-runtime
//!
//! kube's client and types are used, but its runtime (as of 5.3) falls short in these ways:
//!
//! - A new list reports no deletions, and the reconciler never hears of an absent object. towline
//!   must tell a deletion that it saw from one that it only inferred.
//! - One object that does not decode fails its whole list, and so stops every other.
//! - Its store cannot take in the answer to a write, so the next pass may act on the state before.
//! - Its queue has no priorities, and a dead watch is noticed only after five minutes.
//! - It has no leader election. The crates that add one compare clocks across hosts, or need an
//!   older kube.

mod api;
mod burst;
mod cache;
mod client;
mod cores;
mod counterpart;
mod crypto;
mod dispatchers;
mod error;
mod events;
mod host;
mod id;
mod leader;
mod lines;
mod managed_fields;
pub mod metrics;
mod queue;
mod secret;
mod server;
mod shutdown;
mod slow;
pub mod store;
mod waking;
mod watch;

pub use api::{Api, Endpoint, Preconditions, Propagation, Scope};
pub use burst::{Burst, PutOff};
pub use cache::{Cache, Index, Viewer};
pub use client::{Client, ClientOptions, ConfigError, RateLimit, Throttle, dial, own_namespace};
pub use cores::{OwnThread, ThreadError, all_cores};
pub use counterpart::Lookout;
pub use crypto::crypto_provider;
pub use dispatchers::DispatcherWatch;
pub use error::{Error, Failure, root_cause};
pub use events::{Events, last_occurrence};
pub use host::is_loopback;
pub use id::random_id;
pub use leader::{Leadership, LeaseTiming, TimingError};
pub use queue::{Next, Priority, Queue};
pub use secret::SecretSource;
pub use server::{Authenticated, Server, ServerError, probes};
pub use shutdown::{Shutdown, shutdown_on_signal};
pub use slow::{TimeSlice, off_thread, telling_if_slow};
pub use waking::when_woken;
pub use watch::{Outage, Watch, WatchEvent, backoff};
