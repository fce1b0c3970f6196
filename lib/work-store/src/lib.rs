//! Keeps the works of gRPC clusters in PostgreSQL, so that a large fleet does not outgrow etcd.
//!
//! Everything here is a [`Store`](towline_runtime::store::Store), which a client puts beside its
//! API server. So controllers and commands read and write works as they always do.
//!
//! | Store | Job |
//! |---|---|
//! | [`Database`] | The tables. `edit` has the rules of a write, and `head` says when to trust them |
//! | [`Homes`] | In front of a database: which cluster's works go there |
//! | [`ThroughHub`] | For a command that has only a kubeconfig. [`Steward`] answers it on the hub |
//!
//! [`move_works`] takes a cluster's works from one home to the other, and `recovery` takes a
//! database back into use after a restore. `note` keeps what is known of the database in the API
//! server, where every replica and every command finds it.

mod address;
mod database;
mod edit;
mod head;
mod homes;
mod moving;
mod note;
mod recovery;
mod steward;
mod through_hub;
mod wire;

pub use address::{Address, AddressError, PASSWORD_VARIABLE};
pub use database::Database;
pub use homes::Homes;
pub use moving::{Destination, MoveError, Moved, move_works};
pub use note::{find_note, follow_note};
pub use recovery::Recovery;
pub use steward::Steward;
pub use through_hub::ThroughHub;
