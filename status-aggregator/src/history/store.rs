//! Where the history is: in a replica's own SQLite file, or in the database that all share.

mod changes;
mod file;
mod shared;

use std::{collections::HashSet, io, time::Duration};

use jiff::Timestamp;
use sqlx::{error::DatabaseError, migrate::MigrateError, sqlite::SqliteError};
use towline_runtime::store::Fault;
use towline_schema::meta::ObjectKey;

pub(super) use self::{file::File, shared::Shared};
use super::{
    Topic,
    event::{Event, Sighting, Timeline},
};

const SQLITE_CORRUPT: u32 = 11;
const SQLITE_FULL: u32 = 13;
const SQLITE_NOTADB: u32 = 26;

#[derive(Debug, thiserror::Error)]
pub(super) enum Error {
    #[error("{0}")]
    Database(#[from] sqlx::Error),
    #[error("{0}")]
    Migration(#[from] MigrateError),
    #[error("{0}")]
    Unavailable(#[from] Fault),
    #[error("the database does not answer")]
    Silent,
    #[error("its directory cannot be created: {0}")]
    Directory(io::Error),
    #[error("its file is damaged, and cannot be renamed: {0}")]
    Rename(io::Error),
    #[error("an event is malformed: {0}")]
    Event(#[from] serde_json::Error),
    #[error("the file is damaged: {0}")]
    Damaged(String),
}

impl Error {
    pub(super) fn is_corruption(&self) -> bool {
        matches!(self, Self::Damaged(_))
            || matches!(self.code(), Some(SQLITE_CORRUPT | SQLITE_NOTADB))
    }

    pub(super) fn is_disk_full(&self) -> bool {
        self.code() == Some(SQLITE_FULL)
    }

    /// SQLite's primary result code.
    fn code(&self) -> Option<u32> {
        let (Self::Database(error) | Self::Migration(MigrateError::Execute(error))) = self else {
            return None;
        };
        let error = error.as_database_error()?.try_downcast_ref::<SqliteError>()?;
        Some(error.code()?.parse::<u32>().ok()? & 0xff)
    }
}

pub(super) enum Store {
    File(File),
    Shared(Shared),
}

impl Store {
    /// Records the sightings that are news, all or none.
    pub(super) async fn record(&mut self, sightings: &[Sighting]) -> Result<(), Error> {
        match self {
            Self::File(file) => file.record(sightings).await,
            Self::Shared(shared) => shared.record(sightings).await,
        }
    }

    /// Records the end of each subject that is not among `present`.
    pub(super) async fn end_all_but(
        &mut self,
        present: &HashSet<String>,
        at: Timestamp,
    ) -> Result<(), Error> {
        let alive = match self {
            Self::File(file) => file.subjects().await?,
            Self::Shared(shared) => shared.subjects().await?,
        };
        let mut ends = Vec::new();
        for (subject, ending) in alive.into_iter().filter(|(subject, _)| !present.contains(subject))
        {
            // A set may only seem gone, as the sets can be listed later than the rest. While it has
            // events, its subjects keep those from being recorded twice.
            if let Some((namespace, name)) = Sighting::set_of(&subject) {
                let set = ObjectKey::new(namespace, name);
                match self {
                    Self::File(file) => file.forget(&subject, &set).await?,
                    Self::Shared(shared) => shared.forget(&subject, &set).await?,
                }
            }
            let ending: Option<Event> = serde_json::from_str(&ending)?;
            ends.extend(ending.map(|event| Sighting { subject, event: Event { at, ..event } }));
        }
        self.record(&ends).await
    }

    /// Drops what is older than `max_age`, then the oldest until the rest fits in `max_bytes`.
    pub(super) async fn prune(
        &mut self,
        now: Timestamp,
        max_age: Duration,
        max_bytes: u64,
    ) -> Result<(), Error> {
        let oldest = now.checked_sub(max_age).unwrap_or(Timestamp::MIN);
        match self {
            Self::File(file) => file.prune(oldest, max_bytes).await,
            Self::Shared(shared) => shared.prune(oldest, max_bytes).await,
        }
    }

    /// The last `limit` events of an Application or set, with the hub's own since its first, and
    /// any gap that may hide earlier ones.
    pub(super) async fn timeline(
        &mut self,
        key: &ObjectKey,
        topic: Topic,
        limit: u16,
    ) -> Result<Timeline, Error> {
        let one_more = i64::from(limit) + 1;
        let rows = match self {
            Self::File(file) => file.latest(key, topic, one_more).await?,
            Self::Shared(shared) => shared.latest(key, topic, one_more).await?,
        };
        let latest = rows.iter().take(limit.into()).rev().map(|row| serde_json::from_str(row));
        let events = latest.collect::<Result<_, _>>()?;
        Ok(Timeline { events, truncated: rows.len() > limit.into(), warning: None })
    }
}

/// An event's namespace, Application and set. That of a rollout has an empty Application.
fn filing(event: &Event) -> (&str, &str, Option<&str>) {
    match (&event.delivery, &event.rollout) {
        (Some(it), _) => (&it.namespace, &it.name, it.set.as_deref()),
        (None, Some(it)) => (&it.namespace, "", Some(&it.set)),
        (None, None) => ("", "", None),
    }
}
