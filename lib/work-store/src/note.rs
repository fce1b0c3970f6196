//! Keeping the hub's [`StoreNote`] true. Every replica does, as each has its own link to the database.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use tokio::time::{Instant, sleep, timeout};
use towline_runtime::{Api, Cache, Client, Error, Outage, Scope, Shutdown};
use towline_schema::{
    meta::{Meta, ObjectKey},
    work::{ManifestWork, StoreFailure, StoreMark, StoreNote},
};

use crate::Database;

/// A restore to within this time of the end of the last replica goes unnoticed.
const INTERVAL: Duration = Duration::from_secs(2);
/// A failure that nobody has confirmed for this long was that of a replica which has gone.
const ABANDONED: Duration = Duration::from_secs(20);

/// The note of whichever hub uses this API server, if it has a database.
pub async fn find_note(hub: &Client) -> Result<Option<StoreNote>, Error> {
    match Api::new(&hub.without_store()).any(&everywhere()).await {
        Err(Error::NotServed { .. }) => Ok(None),
        found => Ok(found?.as_ref().and_then(StoreNote::of)),
    }
}

/// Starts to follow that note.
pub fn follow_note(hub: &Client) -> Cache<ManifestWork> {
    Cache::start(Api::new(&hub.without_store().unrestrained()), everywhere())
}

fn everywhere() -> Scope {
    Scope::object(&ObjectKey::new("", StoreNote::NAME))
}

pub(crate) struct Scribe {
    pub(crate) notes: Cache<ManifestWork>,
    pub(crate) key: ObjectKey,
}

/// What one replica knows at one moment.
struct View {
    seen: Option<StoreMark>,
    /// Its own complaint, with the time at which its complaints began.
    complaint: Option<(String, Timestamp)>,
    /// Whether the note's failure is its own, or has been abandoned.
    may_clear: bool,
    now: Timestamp,
}

impl Scribe {
    /// `namespace` is the hub's own.
    pub(crate) fn start(hub: &Client, namespace: &str) -> Self {
        Self { notes: follow_note(hub), key: ObjectKey::new(namespace, StoreNote::NAME) }
    }

    /// How far earlier processes have seen the database come. It waits for the API server.
    pub(crate) async fn load(&self) -> Option<StoreMark> {
        self.notes.synced().await;
        StoreNote::of(&*self.notes.get(&self.key)?)?.seen
    }

    /// A replica that was cut off must not trust a state that others have seen pass.
    pub(crate) fn share_with(&self, database: &Database) {
        let (shared, key) = (Arc::downgrade(&database.shared), self.key.clone());
        self.notes.subscribe(move |_, new| {
            let theirs =
                new.filter(|work| work.key() == key).and_then(|it| StoreNote::of(it)?.seen);
            if let Some((theirs, shared)) = theirs.zip(shared.upgrade()) {
                let mut own = shared.seen.lock();
                if supersedes(theirs, *own) {
                    *own = Some(theirs);
                }
            }
        });
    }

    pub(crate) async fn run(&self, database: &Database, shutdown: &Shutdown) {
        let (mut outage, mut since, mut is_mine) = (Outage::default(), None, false);
        let mut unchanged = (None, Instant::now());
        drop(shutdown.run_until_cancelled(database.pool()).await);
        loop {
            let (is_last, live, now) =
                (shutdown.is_cancelled(), self.notes.get(&self.key), Timestamp::now());
            let note = live.as_deref().and_then(StoreNote::of).unwrap_or_default();
            if unchanged.0 != note.failure {
                unchanged = (note.failure.clone(), Instant::now());
            }
            let complaint = database.shared.complaint();
            since = complaint.as_ref().map(|_| since.unwrap_or(now));
            let view = View {
                seen: *database.shared.seen.lock(),
                complaint: complaint.zip(since),
                may_clear: is_mine || unchanged.1.elapsed() > ABANDONED,
                now,
            };
            match timeout(INTERVAL, self.write(live.as_deref(), &revise(note, view))).await {
                Ok(Ok(())) => is_mine = since.is_some(),
                Ok(Err(error)) if !error.is_conflict() && !is_last => outage.endure(&error).await,
                _ => {}
            }
            if is_last {
                return;
            }
            shutdown.run_until_cancelled(sleep(INTERVAL)).await;
        }
    }

    async fn write(&self, live: Option<&ManifestWork>, note: &StoreNote) -> Result<(), Error> {
        let mut work = note.to_work(&self.key);
        match live {
            Some(live) if StoreNote::of(live).as_ref() == Some(note) => Ok(()),
            Some(live) => {
                work.metadata.uid = Some(live.uid_str().into());
                work.metadata.resource_version.clone_from(&live.metadata.resource_version);
                self.notes.replace(&self.key, &work).await.map(drop)
            }
            None => self.notes.create(&self.key, &work).await.map(drop),
        }
    }
}

fn revise(note: StoreNote, View { seen, complaint, may_clear, now }: View) -> StoreNote {
    // A replica that was pointed at another database must not vouch for that.
    let failure = match (complaint, note.failure) {
        (Some((message, since)), earlier) => {
            let since = earlier.map_or(since, |earlier| earlier.since.min(since));
            Some(StoreFailure { message, since, until: now })
        }
        (None, earlier) => earlier.filter(|_| !may_clear),
    };
    StoreNote { seen: seen.filter(|own| supersedes(*own, note.seen)).or(note.seen), failure }
}

/// Whether a mark is the first that is known, or a later state of the same database.
fn supersedes(mark: StoreMark, known: Option<StoreMark>) -> bool {
    known.is_none_or(|known| known.id == mark.id && known < mark)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_replica_takes_back_nothing_that_another_knows() {
        let mark = |id, version| Some(StoreMark { id, base: 1, version, works: 0 });
        let at = |second| Timestamp::from_second(second).unwrap();
        let failure = StoreFailure { message: "theirs".into(), since: at(10), until: at(20) };
        let note = StoreNote { seen: mark(1, 5), failure: Some(failure) };
        let cases = [
            (mark(1, 6), None, false, 6, Some(10)),
            (mark(1, 4), None, true, 5, None),
            (mark(2, 9), Some(15), false, 5, Some(20)),
            (None, Some(5), true, 5, Some(25)),
        ];
        for (seen, since, may_clear, version, length) in cases {
            let complaint = since.map(|since| ("ours".into(), at(since)));
            let revised = revise(note.clone(), View { seen, complaint, may_clear, now: at(30) });
            assert_eq!(revised.seen, mark(1, version));
            assert_eq!(revised.failure.as_ref().map(|it| it.length().as_secs()), length);
            let work = revised.to_work(&ObjectKey::new("towline", StoreNote::NAME));
            assert_eq!(StoreNote::of(&work), Some(revised));
        }
    }
}
