//! The SQLite database.

use std::path::Path;

use jiff::Timestamp;
use sqlx::{
    ConnectOptions, Connection, QueryBuilder, SqlSafeStr, Sqlite, SqliteConnection,
    migrate::{Migration, MigrationType, Migrator},
    query, query_as, query_scalar,
    sqlite::SqliteConnectOptions,
};
use towline_schema::{meta::ObjectKey, subject::Kind};

use super::{
    Error,
    changes::{BATCH, Changes},
    filing,
};
use crate::history::{Topic, event::Sighting};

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
        // One that begins with a read would not wait for somebody else's lock.
        let mut transaction = self.0.begin_with("BEGIN IMMEDIATE").await?;
        for batch in sightings.chunks(BATCH) {
            record(&mut transaction, batch).await?;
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

/// Each statement is a round trip to SQLite's thread, so all sightings share them. Their text
/// differs with the number of rows, which is why none is kept prepared.
async fn record(to: &mut SqliteConnection, sightings: &[Sighting]) -> Result<(), Error> {
    const END_ROLLOUTS: &str = "DELETE FROM subjects WHERE instr(subject, ?) = 1";
    let subjects = || sightings.iter().map(|it| it.subject.as_str());
    let mut select = among("SELECT subject, state FROM subjects", subjects());
    let stored = select.build_query_as().persistent(false).fetch_all(&mut *to).await?;
    let Changes { ended_prefixes, ended, states, events } =
        Changes::of(subjects().zip(sightings), stored)?;
    for prefix in ended_prefixes {
        query(END_ROLLOUTS).bind(prefix).execute(&mut *to).await?;
    }
    let mut writes = Vec::new();
    if !ended.is_empty() {
        writes.push(among("DELETE FROM subjects", ended));
    }
    if !states.is_empty() {
        let mut set = QueryBuilder::new("INSERT OR REPLACE INTO subjects ");
        set.push_values(states, |mut row, (subject, it)| {
            row.push_bind(subject).push_bind(it.state).push_bind(it.ending);
        });
        writes.push(set);
    }
    if !events.is_empty() {
        let texts: Vec<_> = events.iter().map(serde_json::to_string).collect::<Result<_, _>>()?;
        let mut insert = QueryBuilder::new("INSERT INTO events ");
        insert.push_values(events.into_iter().zip(texts), |mut row, (event, text)| {
            let (namespace, application, set) = filing(event);
            row.push("NULL").push_bind(event.at.as_millisecond());
            row.push_bind(namespace).push_bind(application).push_bind(set).push_bind(text);
        });
        writes.push(insert);
    }
    for mut write in writes {
        write.build().persistent(false).execute(&mut *to).await?;
    }
    Ok(())
}

/// A statement that is limited to some subjects.
fn among<'a>(statement: &str, subjects: impl IntoIterator<Item = &'a str>) -> QueryBuilder<Sqlite> {
    let mut builder = QueryBuilder::new(format!("{statement} WHERE subject IN ("));
    let mut list = builder.separated(", ");
    for subject in subjects {
        list.push_bind(subject);
    }
    builder.push(")");
    builder
}
