//! Getting the backlog into the store, and opening that again when it fails.

use std::{collections::HashSet, path::Path, sync::atomic::Ordering, time::Duration};

use jiff::Timestamp;
use tokio::time::{sleep, timeout};
use towline_runtime::{Shutdown, backoff};
use towline_work_store::Database;

use super::{
    Backlog, History, Retention, Topic,
    event::Sighting,
    store::{self, Error, File, Store},
};
use crate::metrics::METRICS;

pub(super) const FILE: &str = "history.db";
/// Where a damaged file is put, in place of any earlier one.
pub(super) const DAMAGED_FILE: &str = "history.db.damaged";
const MAX_BYTES_IN_MEMORY: u64 = 2 << 20;
/// A burst shares transactions, unless the backlog fills up meanwhile.
pub(super) const WRITE_PAUSE: Duration = Duration::from_millis(500);
const FIRST_RETRY: Duration = Duration::from_secs(1);
const SLOWEST_RETRY: Duration = Duration::from_mins(1);
/// How often a hub on which nothing happens drops old events.
const PRUNE_INTERVAL: Duration = Duration::from_mins(10);
/// How far back a start looks for the first failure of an Application.
const RECALLED_EVENTS: u16 = 200;
/// The longest that a write to the shared database may take, with a whole file to take over.
const SHARED_DEADLINE: Duration = Duration::from_mins(3);

impl History {
    pub(super) async fn keep_writing(
        &self,
        present: &impl Fn() -> Vec<Sighting>,
        shutdown: &Shutdown,
    ) {
        let mut retries = backoff(FIRST_RETRY, SLOWEST_RETRY);
        loop {
            let written = self.write(present).await;
            self.report(written.as_ref().err());
            let pause = async {
                if written.is_ok() {
                    retries = backoff(FIRST_RETRY, SLOWEST_RETRY);
                    self.until_write_is_due().await;
                } else {
                    sleep(retries.next().unwrap_or(SLOWEST_RETRY)).await;
                }
            };
            if shutdown.run_until_cancelled(pause).await.is_none() {
                return self.report(self.write(present).await.err().as_ref());
            }
        }
    }

    pub(super) async fn until_write_is_due(&self) {
        drop(timeout(WRITE_PAUSE, self.0.hurry.notified()).await);
        drop(timeout(PRUNE_INTERVAL, self.0.wake.notified()).await);
    }

    fn report(&self, error: Option<&Error>) {
        let advice = match self.0.database {
            Some(_) => "",
            None => {
                " Check that --state-dir is a writable directory with free space. Delivery \
                is not affected."
            }
        };
        let failure = error.map(|it| format!("The history is not being recorded: {it}.{advice}"));
        METRICS.history_failing.set(failure.is_some().into());
        let before = self.0.failure.send_replace(failure.clone());
        match failure {
            _ if failure == before => {}
            Some(failure) => tracing::warn!(dir = ?self.0.retention.dir, "{failure}"),
            None => tracing::info!("the history is being recorded again"),
        }
    }

    pub(super) async fn write(&self, present: &impl Fn() -> Vec<Sighting>) -> Result<(), Error> {
        let mut slot = self.0.store.lock().await;
        let written = match (&self.0.database, &mut *slot) {
            (None, Some(file)) => self.write_to(file, present).await,
            (None, None) => {
                self.write_to(slot.insert(Store::File(self.open().await?)), present).await
            }
            (Some(database), _) => {
                let written = timeout(SHARED_DEADLINE, self.share(database, &mut slot, present));
                let written = written.await.unwrap_or(Err(Error::Silent));
                self.0.backlog.lock().is_complete &= written.is_ok();
                return written;
            }
        };
        // A full disk can still be read. Anything else may be cured by opening the file anew.
        if written.as_ref().is_err_and(|error| !error.is_disk_full()) {
            *slot = None;
        }
        written
    }

    async fn write_to(
        &self,
        store: &mut Store,
        present: &impl Fn() -> Vec<Sighting>,
    ) -> Result<(), Error> {
        let flushed = self.flush(store, present).await;
        self.0.backlog.lock().is_complete &= flushed.is_ok();
        // Also after a failure: on a full disk, old events may be what is in the way.
        let Retention { max_age, max_bytes, .. } = &self.0.retention;
        let max_bytes = if self.is_lasting() { *max_bytes } else { MAX_BYTES_IN_MEMORY };
        flushed.and(store.prune(Timestamp::now(), *max_age, max_bytes).await)
    }

    pub(super) fn is_lasting(&self) -> bool {
        self.0.database.is_some() || self.0.retention.dir.is_some()
    }

    async fn share(
        &self,
        database: &Database,
        slot: &mut Option<Store>,
        present: &impl Fn() -> Vec<Sighting>,
    ) -> Result<(), Error> {
        // Its connections are replaced after each outage.
        *slot = None;
        let shared = store::Shared(database.pool().await?);
        if !self.0.is_recording.load(Ordering::Relaxed) {
            let caught_up = Backlog { is_complete: true, ..Backlog::default() };
            let is_new = !std::mem::replace(&mut *self.0.backlog.lock(), caught_up).is_complete;
            let store = slot.insert(Store::Shared(shared));
            return if is_new { self.recall_onsets(store).await } else { Ok(()) };
        }
        let file = self.0.retention.dir.as_ref().map(|dir| dir.join(FILE));
        let is_first = !self.0.backlog.lock().is_complete;
        if let Some(file) = file.filter(|file| is_first && file.exists())
            && shared.is_unused().await?
        {
            match File::open(Some(&file)).await {
                Ok(file) => shared.adopt(file).await?,
                Err(error) => {
                    tracing::warn!(?file, "the earlier history is not taken over: {error}");
                }
            }
        }
        self.write_to(slot.insert(Store::Shared(shared)), present).await
    }

    async fn open(&self) -> Result<File, Error> {
        self.0.backlog.lock().is_complete = false;
        let Some(dir) = &self.0.retention.dir else { return File::open(None).await };
        tokio::fs::create_dir_all(dir).await.map_err(Error::Directory)?;
        match File::open(Some(&dir.join(FILE))).await {
            Err(error) if error.is_corruption() => self.start_over(dir, &error).await,
            opened => opened,
        }
    }

    async fn start_over(&self, dir: &Path, damage: &Error) -> Result<File, Error> {
        let file = dir.join(FILE);
        tokio::fs::rename(&file, dir.join(DAMAGED_FILE)).await.map_err(Error::Rename)?;
        let why = format!("The earlier history was damaged, and is kept as {DAMAGED_FILE}.");
        tracing::warn!(?dir, "{why} SQLite said: {damage}");
        METRICS.history_gaps.inc();
        self.0.backlog.lock().sightings.push(Sighting::gap(why, Timestamp::now()));
        File::open(Some(&file)).await
    }

    /// Sightings leave the backlog only once they are stored, so a failure loses none.
    async fn flush(
        &self,
        store: &mut Store,
        present: &impl Fn() -> Vec<Sighting>,
    ) -> Result<(), Error> {
        let Backlog { sightings: mut batch, dropped, is_complete } = {
            let mut backlog = self.0.backlog.lock();
            let taken = backlog.clone();
            backlog.is_complete = true;
            taken
        };
        let (now, taken) = (Timestamp::now(), batch.len());
        let present = (!is_complete).then(present);
        let subjects: Option<HashSet<_>> = present
            .as_ref()
            .map(|all| all.iter().map(|sighting| sighting.subject.clone()).collect());
        batch.extend(present.into_iter().flatten());
        if dropped > 0 {
            let why = format!("{dropped} events could not be written in time.");
            batch.push(Sighting::gap(why, now));
        }
        store.record(&batch).await?;
        METRICS.history_gaps.inc_by((dropped > 0).into());
        {
            let mut backlog = self.0.backlog.lock();
            backlog.sightings = backlog.sightings.split_off(taken);
            backlog.dropped -= dropped;
        }
        if let Some(subjects) = subjects {
            store.end_all_but(&subjects, now).await?;
            self.recall_onsets(store).await?;
        }
        Ok(())
    }

    async fn recall_onsets(&self, store: &mut Store) -> Result<(), Error> {
        let failing = self.0.onsets.lock().applications();
        for key in failing {
            let past = store.timeline(&key, Topic::Everything, RECALLED_EVENTS).await?;
            self.0.onsets.lock().recall(&key, &past.events);
        }
        Ok(())
    }
}
