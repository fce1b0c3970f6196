//! The tables in the work store's database. Only the leader writes them.

use jiff::Timestamp;
use sqlx::{PgConnection, PgPool, query, query_as, query_scalar};
use towline_schema::{meta::ObjectKey, subject::Kind};

use super::{
    Error, File,
    changes::{BATCH, Changes},
    filing,
};
use crate::history::{
    Topic,
    event::{Change, Event, Sighting},
};

pub(in crate::history) struct Shared(pub(in crate::history) PgPool);

impl Shared {
    /// Takes over what a file has, unless there is a history here already.
    pub(in crate::history) async fn adopt(&self, mut file: File) -> Result<(), Error> {
        let (mut transaction, mut last) = (self.0.begin().await?, 0);
        loop {
            let rows = file.events_after(last).await?;
            let Some((id, _)) = rows.last() else { break };
            let events = rows.iter().map(|(_, event)| serde_json::from_str(event));
            let events: Vec<Event> = events.collect::<Result<_, _>>()?;
            insert(&mut transaction, &Vec::from_iter(&events)).await?;
            last = *id;
        }
        for states in file.states().await?.chunks(BATCH) {
            set_states(&mut transaction, states.iter().map(|(a, b, c)| (&**a, &**b, &**c))).await?;
        }
        Ok(transaction.commit().await?)
    }

    pub(in crate::history) async fn is_unused(&self) -> Result<bool, Error> {
        let none = query_scalar("SELECT NOT EXISTS (SELECT FROM history_subjects)");
        Ok(none.fetch_one(&self.0).await?)
    }

    pub(super) async fn record(&self, sightings: &[Sighting]) -> Result<(), Error> {
        let mut transaction = self.0.begin().await?;
        for chunk in sightings.chunks(BATCH) {
            record(&mut transaction, chunk).await?;
        }
        Ok(transaction.commit().await?)
    }

    pub(super) async fn subjects(&self) -> Result<Vec<(String, String)>, Error> {
        Ok(query_as("SELECT subject, ending FROM history_subjects").fetch_all(&self.0).await?)
    }

    pub(super) async fn forget(&self, subject: &str, set: &ObjectKey) -> Result<(), Error> {
        const FORGET: &str = "DELETE FROM history_subjects WHERE subject = $1 AND NOT EXISTS
            (SELECT FROM history_events WHERE namespace = $2 AND application = '' AND set_name = $3)";
        let forget = query(FORGET).bind(subject).bind(&set.namespace).bind(&set.name);
        Ok(forget.execute(&self.0).await.map(drop)?)
    }

    pub(super) async fn prune(&self, oldest: Timestamp, max_bytes: u64) -> Result<(), Error> {
        // A table does not shrink when rows go, so its size is worked out from the latest events.
        // A row's other columns and its index entries take about 250 bytes.
        const PRUNE: &str = "
            WITH latest AS (SELECT id, event FROM history_events ORDER BY id DESC LIMIT 50),
            aged AS (DELETE FROM history_events WHERE at < $1)
            DELETE FROM history_events WHERE at >= $1 AND id <= (
                SELECT (max(id) - greatest(500, $2 / (avg(octet_length(event)) + 250)))::bigint
                FROM latest)";
        let prune = query(PRUNE).bind(oldest.as_millisecond());
        let prune = prune.bind(i64::try_from(max_bytes).unwrap_or(i64::MAX));
        // A plan that was made for an empty table would read all of it each time.
        Ok(prune.persistent(false).execute(&self.0).await.map(drop)?)
    }

    pub(super) async fn latest(
        &self,
        key: &ObjectKey,
        topic: Topic,
        limit: i64,
    ) -> Result<Vec<String>, Error> {
        // Each branch stops at the limit, so that a long history costs no more than a short one.
        const TIMELINE: &str = "
            WITH own AS (
                (SELECT id FROM history_events WHERE namespace = $1 AND application = $2 AND $4
                 ORDER BY id DESC LIMIT $3)
                UNION
                (SELECT id FROM history_events WHERE namespace = $1 AND set_name = $2 AND $5
                 ORDER BY id DESC LIMIT $3)
            ), hubs AS (
                SELECT id FROM history_events
                WHERE namespace = '' AND application = '' AND EXISTS (SELECT FROM own)
                  AND (id > (SELECT min(id) FROM own) OR is_gap)
                ORDER BY id DESC LIMIT $3
            )
            SELECT event FROM history_events
            WHERE id = ANY (ARRAY(SELECT id FROM own UNION SELECT id FROM hubs))
            ORDER BY id DESC LIMIT $3";
        const ROLLOUTS: &str = "SELECT event FROM history_events
            WHERE namespace = $1 AND application = '' AND set_name = $2 ORDER BY id DESC LIMIT $3";
        // PostgreSQL takes no text with this character, and no name has it.
        if key.to_string().contains('\0') {
            return Ok(Vec::new());
        }
        let select = |sql| query_scalar(sql).bind(&key.namespace).bind(&key.name).bind(limit);
        let rows = match topic {
            Topic::Everything => select(TIMELINE).bind(true).bind(true),
            Topic::Only(kind) => {
                select(TIMELINE).bind(kind == Kind::Application).bind(kind == Kind::ApplicationSet)
            }
            Topic::Rollouts => select(ROLLOUTS),
        };
        Ok(rows.fetch_all(&self.0).await?)
    }
}

async fn record(to: &mut PgConnection, sightings: &[Sighting]) -> Result<(), Error> {
    const STATES: &str = "SELECT subject, state FROM history_subjects WHERE subject = ANY ($1)";
    const END: &str = "DELETE FROM history_subjects WHERE subject = ANY ($1)";
    const END_ROLLOUTS: &str = "DELETE FROM history_subjects WHERE starts_with(subject, $1)";
    let subjects: Vec<_> = sightings.iter().map(|it| plain(&it.subject)).collect();
    let stored = query_as(STATES).bind(&subjects).fetch_all(&mut *to).await?;
    let changes = Changes::of(subjects.iter().map(String::as_str).zip(sightings), stored)?;
    for prefix in changes.ended_prefixes {
        query(END_ROLLOUTS).bind(prefix).execute(&mut *to).await?;
    }
    if !changes.ended.is_empty() {
        query(END).bind(changes.ended).execute(&mut *to).await?;
    }
    let states = changes.states.iter().map(|(subject, it)| (*subject, &*it.state, &*it.ending));
    set_states(to, states).await?;
    insert(to, &changes.events).await
}

/// Each of `states` is a subject, its state and its end.
async fn set_states(
    to: &mut PgConnection,
    states: impl Iterator<Item = (&str, &str, &str)>,
) -> Result<(), Error> {
    const SET: &str = "INSERT INTO history_subjects
        SELECT * FROM unnest($1::text[], $2::text[], $3::text[])
        ON CONFLICT (subject) DO UPDATE SET state = excluded.state, ending = excluded.ending";
    let (subjects, states, endings): (Vec<_>, Vec<_>, Vec<_>) = states.collect();
    Ok(query(SET).bind(subjects).bind(states).bind(endings).execute(to).await.map(drop)?)
}

async fn insert(to: &mut PgConnection, events: &[&Event]) -> Result<(), Error> {
    const INSERT: &str = "INSERT INTO history_events (at, namespace, application, set_name, is_gap, event)
        SELECT * FROM unnest($1::bigint[], $2::text[], $3::text[], $4::text[], $5::bool[], $6::text[])";
    let times: Vec<_> = events.iter().map(|it| it.at.as_millisecond()).collect();
    let gaps: Vec<_> = events.iter().map(|it| it.change == Change::Gap).collect();
    let texts: Vec<_> = events.iter().map(serde_json::to_string).collect::<Result<_, _>>()?;
    let places =
        events.iter().copied().map(filing).map(|(a, b, set)| (plain(a), plain(b), set.map(plain)));
    let (namespaces, applications, sets): (Vec<_>, Vec<_>, Vec<_>) = places.collect();
    let insert = query(INSERT).bind(times).bind(namespaces).bind(applications).bind(sets);
    Ok(insert.bind(gaps).bind(texts).execute(to).await.map(drop)?)
}

/// An owner's name or an annotation can hold anything, and one NUL would fail every later write.
fn plain(text: &str) -> String {
    text.replace('\0', "")
}
