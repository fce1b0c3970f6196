//! The SQLite database.

use std::{collections::HashSet, io, path::Path, time::Duration};

use jiff::Timestamp;
use sqlx::{
    ConnectOptions, Connection, SqlSafeStr, SqliteConnection,
    migrate::{MigrateError, Migration, MigrationType, Migrator},
    query, query_as, query_scalar,
    sqlite::SqliteConnectOptions,
};
use towline_schema::{meta::ObjectKey, subject::Kind};

use super::{
    Topic,
    event::{Change, Event, Sighting, Timeline},
};

const MIGRATIONS: [(i64, &str, &str); 1] =
    [(1, "history", include_str!("../../migrations/0001_history.sql"))];

const SQLITE_CORRUPT: u32 = 11;
const SQLITE_FULL: u32 = 13;
const SQLITE_NOTADB: u32 = 26;

#[derive(Debug, thiserror::Error)]
pub(super) enum Error {
    #[error("{0}")]
    Database(#[from] sqlx::Error),
    #[error("{0}")]
    Migration(#[from] MigrateError),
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
        Some(error.as_database_error()?.code()?.parse::<u32>().ok()? & 0xff)
    }
}

pub(super) struct Store(pub(super) SqliteConnection);

impl Store {
    /// Opens or creates a file, or else a database in memory.
    pub(super) async fn open(file: Option<&Path>) -> Result<Self, Error> {
        // The default journal works on every kind of volume, which a write-ahead log does not.
        let options = SqliteConnectOptions::new()
            .pragma("cache_size", "-256")
            .pragma("temp_store", "memory")
            .disable_statement_logging();
        let options = match file {
            Some(file) => options.filename(file).create_if_missing(true),
            None => options.filename(":memory:"),
        };
        let mut connection = options.connect().await?;
        let check: String =
            query_scalar("PRAGMA quick_check(1)").fetch_one(&mut connection).await?;
        if check != "ok" {
            return Err(Error::Damaged(check));
        }
        // Setting it is a write, which an old file on a full disk must be spared.
        if query_scalar::<_, u64>("PRAGMA page_count").fetch_one(&mut connection).await? == 0 {
            query("PRAGMA auto_vacuum = FULL").execute(&mut connection).await?;
        }
        let migration = |(version, name, sql): (i64, &'static str, &'static str)| {
            Migration::new(version, name.into(), MigrationType::Simple, sql.into_sql_str(), false)
        };
        Migrator::with_migrations(MIGRATIONS.map(migration).into()).run(&mut connection).await?;
        Ok(Self(connection))
    }

    /// Records the sightings that are news, all or none.
    pub(super) async fn record(&mut self, sightings: &[Sighting]) -> Result<(), Error> {
        let mut transaction = self.0.begin().await?;
        for sighting in sightings {
            if is_news(&mut transaction, sighting).await? {
                insert(&mut transaction, &sighting.event).await?;
            }
        }
        Ok(transaction.commit().await?)
    }

    /// Records the end of each subject that is not among `present`.
    pub(super) async fn end_all_but(
        &mut self,
        present: &HashSet<String>,
        at: Timestamp,
    ) -> Result<(), Error> {
        // A set may only seem gone, as the sets can be listed later than the rest. While it has
        // events, its subjects keep those from being recorded twice.
        const FORGET_SET: &str = "DELETE FROM subjects WHERE subject = ? AND NOT EXISTS \
            (SELECT 1 FROM events WHERE namespace = ? AND application = '' AND set_name = ?)";
        let alive: Vec<(String, String)> =
            query_as("SELECT subject, ending FROM subjects").fetch_all(&mut self.0).await?;
        let mut ends = Vec::new();
        for (subject, ending) in alive.into_iter().filter(|(subject, _)| !present.contains(subject))
        {
            if let Some((namespace, set)) = Sighting::set_of(&subject) {
                let forget = query(FORGET_SET).bind(&subject).bind(namespace).bind(set);
                forget.execute(&mut self.0).await?;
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
        const SIZE: &str = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size";
        // The last 500 stay, in case the subjects alone fill the file.
        const DROP_A_TENTH: &str = "DELETE FROM events WHERE id <= (SELECT \
            min(min(id) + (max(id) - min(id)) / 10, max(id) - 500) FROM events)";
        let oldest = now.checked_sub(max_age).unwrap_or(Timestamp::MIN).as_millisecond();
        query("DELETE FROM events WHERE at < ?").bind(oldest).execute(&mut self.0).await?;
        while query_scalar::<_, u64>(SIZE).fetch_one(&mut self.0).await? > max_bytes
            && query(DROP_A_TENTH).execute(&mut self.0).await?.rows_affected() > 0
        {}
        Ok(())
    }

    /// The last `limit` events of an Application or set, with the hub's own since its first, and
    /// any gap that may hide earlier ones.
    pub(super) async fn timeline(
        &mut self,
        key: &ObjectKey,
        topic: Topic,
        limit: u16,
    ) -> Result<Timeline, Error> {
        // Each branch stops at the limit, so that a long history costs no more than a short one.
        const TIMELINE: &str = "
            WITH own AS (
                SELECT * FROM (SELECT id FROM events WHERE namespace = ?1 AND application = ?2 AND ?4
                               ORDER BY id DESC LIMIT ?3)
                UNION
                SELECT * FROM (SELECT id FROM events WHERE namespace = ?1 AND set_name = ?2 AND ?5
                               ORDER BY id DESC LIMIT ?3)
            ), hubs AS (
                SELECT id FROM events
                WHERE namespace = '' AND application = '' AND EXISTS (SELECT 1 FROM own)
                  AND (id > (SELECT min(id) FROM own) OR event ->> 'kind' = 'Gap')
                ORDER BY id DESC LIMIT ?3
            )
            SELECT event FROM events WHERE id IN (SELECT id FROM own UNION SELECT id FROM hubs)
            ORDER BY id DESC LIMIT ?3";
        const ROLLOUTS: &str = "
            SELECT event FROM events INDEXED BY events_by_application
            WHERE namespace = ?1 AND application = '' AND set_name = ?2 ORDER BY id DESC LIMIT ?3";
        let select =
            |sql| query_scalar(sql).bind(&key.namespace).bind(&key.name).bind(i64::from(limit) + 1);
        let rows = match topic {
            Topic::Everything => select(TIMELINE).bind(true).bind(true),
            Topic::Only(kind) => {
                select(TIMELINE).bind(kind == Kind::Application).bind(kind == Kind::ApplicationSet)
            }
            Topic::Rollouts => select(ROLLOUTS),
        };
        let rows: Vec<String> = rows.fetch_all(&mut self.0).await?;
        let latest = rows.iter().take(limit.into()).rev().map(|row| serde_json::from_str(row));
        let events = latest.collect::<Result<_, _>>()?;
        Ok(Timeline { events, truncated: rows.len() > limit.into(), warning: None })
    }
}

/// Brings the subject's last state up to date, and tells whether that changed it.
async fn is_news(connection: &mut SqliteConnection, sighting: &Sighting) -> Result<bool, Error> {
    const UPSERT: &str = "INSERT INTO subjects VALUES (?, ?, ?) ON CONFLICT DO UPDATE \
        SET state = excluded.state, ending = excluded.ending WHERE state != excluded.state";
    let statement = match sighting.event.change {
        Change::Gap => return Ok(true),
        Change::Gone if sighting.event.rollout.is_some() => {
            let forget = query("DELETE FROM subjects WHERE subject GLOB ? || ' *'");
            forget.bind(&sighting.subject).execute(connection).await?;
            return Ok(false);
        }
        _ if sighting.is_end() => {
            query("DELETE FROM subjects WHERE subject = ?").bind(&sighting.subject)
        }
        _ => query(UPSERT)
            .bind(&sighting.subject)
            .bind(serde_json::to_string(&sighting.state())?)
            .bind(serde_json::to_string(&sighting.end().map(|end| end.event))?),
    };
    Ok(statement.execute(connection).await?.rows_affected() > 0)
}

async fn insert(connection: &mut SqliteConnection, event: &Event) -> Result<(), Error> {
    // The event of a rollout is filed under its set, with an empty Application.
    let (namespace, application, set) = match (&event.delivery, &event.rollout) {
        (Some(it), _) => (it.namespace.as_str(), it.name.as_str(), it.set.as_deref()),
        (None, Some(it)) => (it.namespace.as_str(), "", Some(it.set.as_str())),
        (None, None) => ("", "", None),
    };
    query("INSERT INTO events VALUES (NULL, ?, ?, ?, ?, ?)")
        .bind(event.at.as_millisecond())
        .bind(namespace)
        .bind(application)
        .bind(set)
        .bind(serde_json::to_string(event)?)
        .execute(connection)
        .await?;
    Ok(())
}
