//! A second home for the objects of one kind, beside the API server.
//!
//! Once a [`Client`](crate::Client) has a [`Store`], each [`Api`](crate::Api) and
//! [`Cache`](crate::Cache) of that kind covers both homes, so no controller needs to know of it.
//! Where both have an object of one name, as in the middle of a move, the store's counts.

use futures::future::BoxFuture;
use serde::{Deserialize, Serialize};
use towline_schema::{json::RawJson, meta::ObjectKey};

use crate::Error;

/// Every version in a store is above this, and no etcd counts so far.
pub const LOWEST_VERSION: u64 = 1_000_000_000_000_000;

/// What a store answers, in time.
pub type Reply<'a, T> = BoxFuture<'a, Result<T, Fault>>;

/// Keeps objects by the rules of an API server, and gives each change the next version.
pub trait Store: Send + Sync {
    /// Whether it may have, or take, objects of a namespace. If not, it is not asked about them,
    /// and its failures do not concern them.
    fn covers(&self, _namespace: &str) -> bool {
        true
    }

    /// An object as it is now.
    fn get<'a>(&'a self, key: &'a ObjectKey) -> Reply<'a, Option<RawJson>>;

    /// The next objects by key, starting after `after`.
    fn page<'a>(&'a self, filter: &'a Filter, after: Option<&'a ObjectKey>) -> Reply<'a, Page>;

    /// The next changes after a version. It waits a while if there are none.
    fn changes<'a>(&'a self, filter: &'a Filter, after: u64) -> Reply<'a, Changes>;

    /// Returns the object as it then is, or as it last was. `None` leaves the write to the API
    /// server: the store has no such object, or takes no new ones in that namespace.
    fn write<'a>(&'a self, key: &'a ObjectKey, write: Write) -> Reply<'a, Option<RawJson>>;
}

/// Which objects are meant. An empty field allows all.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Filter {
    /// Their namespace.
    pub namespace: String,
    /// Their name.
    pub name: String,
    /// The key of a label that they have.
    pub label: String,
    /// That label's value.
    pub value: String,
}

/// Part of a list.
#[derive(Default, Serialize, Deserialize)]
pub struct Page {
    /// The store's version when it was read. Later pages may be newer, so the changes after the
    /// first page's version are what completes a list.
    pub version: u64,
    /// The objects.
    pub objects: Vec<(ObjectKey, RawJson)>,
    /// Whether another page may follow.
    pub has_more: bool,
}

/// Changes, in their order.
#[derive(Default, Serialize, Deserialize)]
pub struct Changes {
    /// The version to go on from.
    pub reached: u64,
    /// Those up to that version.
    pub changes: Vec<Change>,
}

/// One change to one object.
#[derive(Serialize, Deserialize)]
pub struct Change {
    /// Which object.
    pub key: ObjectKey,
    /// The version that it has led to.
    pub version: u64,
    /// The object, unless it is gone.
    pub object: Option<RawJson>,
}

/// A write to one object. A UID or a version in it must be the object's.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Write {
    /// Makes it, with a new UID and no status.
    Create(RawJson),
    /// Replaces all but its status.
    Replace(RawJson),
    /// A merge patch to all but its status.
    Merge(RawJson),
    /// A merge patch to its status.
    MergeStatus(RawJson),
    /// An RFC 6902 patch to all but its status.
    Patch(RawJson),
    /// Deletes it, once it has no finalizers.
    #[expect(missing_docs, reason = "they are the preconditions")]
    Delete { uid: String, version: Option<String> },
    /// Takes it in from the API server as it is, in place of this version or else of nothing.
    #[expect(missing_docs, reason = "the sentence above names them")]
    MoveIn { object: RawJson, replacing: Option<String> },
    /// Gives up this version of it, whatever its finalizers.
    MoveOut(String),
}

/// Why a store has not done what it was asked.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[non_exhaustive]
pub enum Fault {
    /// The name is taken.
    #[error("it exists already")]
    Exists,
    /// The object is no longer the one that was read.
    #[error("it has changed since it was read")]
    Changed,
    /// The changes that were asked for are no longer kept.
    #[error("its changes are no longer kept")]
    Expired,
    /// The request will never succeed.
    #[error("{0}")]
    Invalid(String),
    /// The caller lacks a right.
    #[error("{0}")]
    Forbidden(String),
    /// The store is away, or cannot be trusted. A write may still have happened.
    #[error("{0}")]
    Unavailable(String),
}

impl Fault {
    /// The error that an API server would have given.
    pub fn during(self, action: String) -> Error {
        let (code, reason) = match self {
            Self::Exists => (409, "AlreadyExists"),
            Self::Changed => (409, "Conflict"),
            Self::Expired => (410, "Expired"),
            Self::Invalid(_) => (422, "Invalid"),
            Self::Forbidden(_) => (403, "Forbidden"),
            Self::Unavailable(_) => (503, "ServiceUnavailable"),
        };
        let (reason, message) = (reason.into(), self.to_string());
        Error::Refused { action, code, reason, message, causes: Box::default(), retry_after: None }
    }
}

/// Whether an object came from a store.
pub fn is_stored(object: &impl kube::Resource) -> bool {
    let version = object.meta().resource_version.as_deref();
    version.and_then(|version| version.parse().ok()).is_some_and(|it: u64| it > LOWEST_VERSION)
}
