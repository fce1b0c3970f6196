//! Committing writes. All that are waiting share a transaction, as each one locks the head.

use std::{collections::HashMap, sync::Arc, time::Duration};

use jiff::Timestamp;
use serde_json::json;
use sqlx::{PgConnection, query};
use tokio::{
    sync::{mpsc, oneshot},
    time::sleep,
};
use towline_runtime::store::{Fault, Write};
use towline_schema::{json::RawJson, meta::ObjectKey, work::StoreMark};

use super::{CHANNEL, KEPT_CHANGES, Shared, Trouble, reader, within_deadline};
use crate::{
    edit::{self, Outcome},
    head::head_columns,
};

/// The most writes in one transaction.
pub(super) const BATCH: usize = 256;
/// The pause after a transaction that writes have shared, in which the next one's gather. Most of
/// a transaction's cost is the same for one write as for many, and every replica reads after each.
const GATHER: Duration = Duration::from_millis(20);

type Answer = Result<Option<RawJson>, Fault>;

pub(super) struct Job {
    key: ObjectKey,
    write: Write,
    answer: oneshot::Sender<Answer>,
}

pub(super) async fn submit(jobs: &mpsc::Sender<Job>, key: &ObjectKey, write: Write) -> Answer {
    let (answer, answered) = oneshot::channel();
    drop(jobs.send(Job { key: key.clone(), write, answer }).await);
    answered.await.unwrap_or_else(|_| Err(Fault::Unavailable("the work store is closed".into())))
}

pub(super) async fn run(shared: Arc<Shared>, mut jobs: mpsc::Receiver<Job>) {
    let mut batch = Vec::new();
    while jobs.recv_many(&mut batch, BATCH).await > 0 {
        // Whoever has given up on a write may have decided otherwise since.
        batch.retain(|job| !job.answer.is_closed());
        let answers = match shared.pool().await {
            Ok(pool) => {
                let committed = within_deadline(commit(&shared, &pool, &batch)).await;
                committed.inspect_err(|trouble| shared.note_write(Some(trouble)))
            }
            Err(trouble) => Err(trouble),
        };
        let answers = answers.unwrap_or_else(|it| vec![Err(shared.fault(&it)); batch.len()]);
        let is_worth_a_pause = (2..BATCH).contains(&batch.len());
        batch.drain(..).zip(answers).for_each(|(job, answer)| drop(job.answer.send(answer)));
        // A lone writer has nobody to wait for, and a full batch has no room for more.
        if is_worth_a_pause {
            sleep(GATHER).await;
        }
    }
}

async fn commit(
    shared: &Shared,
    pool: &sqlx::PgPool,
    jobs: &[Job],
) -> Result<Vec<Answer>, Trouble> {
    const LOCK: &str = concat!("SELECT ", head_columns!(), " FROM work_head AS head FOR UPDATE");
    const READ: &str = "SELECT (SELECT object FROM works WHERE (cluster, name) = (c, n))
        FROM unnest($1::text[], $2::text[]) WITH ORDINALITY AS key (c, n, place) ORDER BY place";
    let mut transaction = pool.begin().await?;
    let (start, _) = shared.trusted(query(LOCK).fetch_all(&mut *transaction)).await?;
    let (clusters, names): (Vec<_>, Vec<_>) =
        jobs.iter().map(|Job { key, .. }| (&*key.namespace, &*key.name)).unzip();
    let rows = query(READ).bind(clusters).bind(names).fetch_all(&mut *transaction).await?;
    let mut batch = Batch { reached: start.version, ..Batch::default() };
    for (job, row) in jobs.iter().zip(&rows) {
        batch.works.extend(reader::object(row)?.map(|work| (&job.key, work)));
    }
    let (before, now) = (batch.works.len(), Timestamp::now());
    let answers = jobs.iter().map(|job| batch.take(&job.key, &job.write, now)).collect();
    if batch.reached == start.version {
        transaction.rollback().await?;
        return Ok(answers);
    }
    let works = start.works + (batch.works.len().cast_signed() - before.cast_signed()) as i64;
    let end = StoreMark { version: batch.reached, works, ..start };
    batch.save(&mut transaction, start, end).await?;
    transaction.commit().await?;
    shared.advance(end);
    shared.note_write(None);
    Ok(answers)
}

#[derive(Default)]
struct Batch<'a> {
    /// Those that are written to, as they are after the changes so far.
    works: HashMap<&'a ObjectKey, RawJson>,
    /// Each has the work's labels as JSON, and the work unless it is gone.
    changes: Vec<(&'a ObjectKey, String, Option<RawJson>)>,
    reached: i64,
}

impl<'a> Batch<'a> {
    fn take(&mut self, key: &'a ObjectKey, write: &Write, now: Timestamp) -> Answer {
        let old = self.works.get(key).cloned();
        let (work, text) =
            match edit::apply(old.as_ref().map(edit::read).transpose()?, key, write, now)? {
                Outcome::Absent | Outcome::Unchanged => return Ok(old),
                Outcome::Removed(work) => (work, None),
                Outcome::Stored(mut work) => {
                    let text = edit::seal(&mut work, self.reached + 1)?;
                    (work, Some(text))
                }
            };
        match &text {
            Some(text) => self.works.insert(key, text.clone()),
            None => self.works.remove(key),
        };
        self.reached += 1;
        let labels = json!(work.metadata.labels.unwrap_or_default()).to_string();
        self.changes.push((key, labels, text.clone()));
        Ok(text.or(old))
    }

    async fn save(
        &self,
        to: &mut PgConnection,
        start: StoreMark,
        end: StoreMark,
    ) -> Result<(), Trouble> {
        const SAVE: &str = "
            WITH batch AS (
                SELECT $5 + place AS version, cluster, name, labels::jsonb, object
                FROM unnest($1::text[], $2::text[], $3::text[], $4::text[])
                    WITH ORDINALITY AS change (cluster, name, labels, object, place)
            ), last AS (
                SELECT cluster, name, labels, object FROM batch
                WHERE version IN (SELECT max(version) FROM batch GROUP BY cluster, name)
            ), logged AS (
                INSERT INTO work_changes SELECT * FROM batch
            ), trimmed AS (
                DELETE FROM work_changes WHERE version > $5 - $8 AND version <= $6 - $8
            ), stored AS (
                INSERT INTO works SELECT * FROM last WHERE object IS NOT NULL
                ON CONFLICT (cluster, name)
                DO UPDATE SET labels = excluded.labels, object = excluded.object
            ), removed AS (
                DELETE FROM works USING last WHERE last.object IS NULL
                    AND (works.cluster, works.name) = (last.cluster, last.name)
            ), moved AS (
                UPDATE work_head SET version = $6, works = $7
            )
            SELECT pg_notify($9, $6::text)";
        let columns = self.changes.iter().map(|(key, labels, text)| {
            (&*key.namespace, &*key.name, labels.as_str(), text.as_ref().map(RawJson::as_str))
        });
        let (clusters, names, labels, objects): (Vec<_>, Vec<_>, Vec<_>, Vec<_>) =
            columns.collect();
        let save = query(SAVE).bind(clusters).bind(names).bind(labels).bind(objects);
        let save = save.bind(start.version).bind(end.version).bind(end.works).bind(KEPT_CHANGES);
        Ok(save.bind(CHANNEL).execute(to).await.map(drop)?)
    }
}
