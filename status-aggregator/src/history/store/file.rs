//! The SQLite database.

use std::path::Path;

use jiff::Timestamp;
use sqlx::{
    ConnectOptions, Connection, SqlSafeStr, SqliteConnection,
    migrate::{Migration, MigrationType, Migrator},
    query, query_as, query_scalar,
    sqlite::SqliteConnectOptions,
};
use towline_schema::{meta::ObjectKey, subject::Kind};

use super::{Effect, Error, filing};
use crate::history::{
    Topic,
    event::{Event, Sighting},
};

const MIGRATIONS: [(i64, &str, &str); 1] =
    [(1, "history", include_str!("../../../migrations/0001_history.sql"))];

pub(in crate::history) struct File(pub(in crate::history) SqliteConnection);

impl File {
    /// Opens or creates a file, or else a database in memory.
    pub(in crate::history) async fn open(file: Option<&Path>) -> Result<Self, Error> {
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

    pub(super) async fn record(&mut self, sightings: &[Sighting]) -> Result<(), Error> {
        let mut transaction = self.0.begin().await?;
        for sighting in sightings {
            if is_news(&mut transaction, sighting).await? {
                insert(&mut transaction, &sighting.event).await?;
            }
        }
        Ok(transaction.commit().await?)
    }

    /// Each subject, and the event that would end it.
    pub(super) async fn subjects(&mut self) -> Result<Vec<(String, String)>, Error> {
        Ok(query_as("SELECT subject, ending FROM subjects").fetch_all(&mut self.0).await?)
    }

    /// Forgets a subject of a set, unless the set still has events.
    pub(super) async fn forget(&mut self, subject: &str, set: &ObjectKey) -> Result<(), Error> {
        const FORGET: &str = "DELETE FROM subjects WHERE subject = ? AND NOT EXISTS \
            (SELECT 1 FROM events WHERE namespace = ? AND application = '' AND set_name = ?)";
        let forget = query(FORGET).bind(subject).bind(&set.namespace).bind(&set.name);
        Ok(forget.execute(&mut self.0).await.map(drop)?)
    }

    /// The next events after one, with their numbers.
    pub(super) async fn events_after(&mut self, id: i64) -> Result<Vec<(i64, String)>, Error> {
        let next = query_as("SELECT id, event FROM events WHERE id > ? ORDER BY id LIMIT 1000");
        Ok(next.bind(id).fetch_all(&mut self.0).await?)
    }

    /// Each subject, with its state and its end.
    pub(super) async fn states(&mut self) -> Result<Vec<(String, String, String)>, Error> {
        Ok(query_as("SELECT subject, state, ending FROM subjects").fetch_all(&mut self.0).await?)
    }

    pub(super) async fn prune(&mut self, oldest: Timestamp, max_bytes: u64) -> Result<(), Error> {
        const SIZE: &str = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size";
        // The last 500 stay, in case the subjects alone fill the file.
        const DROP_A_TENTH: &str = "DELETE FROM events WHERE id <= (SELECT \
            min(min(id) + (max(id) - min(id)) / 10, max(id) - 500) FROM events)";
        let oldest = oldest.as_millisecond();
        query("DELETE FROM events WHERE at < ?").bind(oldest).execute(&mut self.0).await?;
        while query_scalar::<_, u64>(SIZE).fetch_one(&mut self.0).await? > max_bytes
            && query(DROP_A_TENTH).execute(&mut self.0).await?.rows_affected() > 0
        {}
        Ok(())
    }

    pub(super) async fn latest(
        &mut self,
        key: &ObjectKey,
        topic: Topic,
        limit: i64,
    ) -> Result<Vec<String>, Error> {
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
        let select = |sql| query_scalar(sql).bind(&key.namespace).bind(&key.name).bind(limit);
        let rows = match topic {
            Topic::Everything => select(TIMELINE).bind(true).bind(true),
            Topic::Only(kind) => {
                select(TIMELINE).bind(kind == Kind::Application).bind(kind == Kind::ApplicationSet)
            }
            Topic::Rollouts => select(ROLLOUTS),
        };
        Ok(rows.fetch_all(&mut self.0).await?)
    }
}

/// Brings the subject's last state up to date, and tells whether that changed it.
async fn is_news(connection: &mut SqliteConnection, sighting: &Sighting) -> Result<bool, Error> {
    const UPSERT: &str = "INSERT INTO subjects VALUES (?, ?, ?) ON CONFLICT DO UPDATE \
        SET state = excluded.state, ending = excluded.ending WHERE state != excluded.state";
    let statement = match Effect::of(sighting)? {
        Effect::None => return Ok(true),
        Effect::EndsRollouts => {
            let forget = query("DELETE FROM subjects WHERE subject GLOB ? || ' *'");
            forget.bind(&sighting.subject).execute(connection).await?;
            return Ok(false);
        }
        Effect::Ends => query("DELETE FROM subjects WHERE subject = ?").bind(&sighting.subject),
        Effect::Sets { state, ending } => {
            query(UPSERT).bind(&sighting.subject).bind(state).bind(ending)
        }
    };
    Ok(statement.execute(connection).await?.rows_affected() > 0)
}

async fn insert(connection: &mut SqliteConnection, event: &Event) -> Result<(), Error> {
    let (namespace, application, set) = filing(event);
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
