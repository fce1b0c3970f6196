//! Remembering what happened. Nothing else waits for this, or fails with it.

mod event;
mod hold;
mod onset;
mod store;
#[cfg(test)]
mod tests;
mod writing;

use std::{
    path::PathBuf,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::{
    sync::{Notify, watch},
    time::{sleep, timeout},
};
use towline_runtime::Shutdown;
use towline_schema::{
    meta::ObjectKey,
    pull::{self, Model},
    subject::Kind,
};
use towline_work_store::Database;

pub use self::event::{Change, Delivery, Event, Timeline};
use self::{
    event::Sighting,
    onset::Onsets,
    store::{Error, Store},
};
use crate::{Board, Position, Standing, Verdict, rollout::RollingSet};

/// How many events may wait for the disk.
const MAX_BACKLOG: usize = 10_000;
/// How long a start waits to learn where the switch stands.
const FIRST_READING: Duration = Duration::from_secs(10);
const READ_DEADLINE: Duration = Duration::from_secs(30);
/// How long a slow disk may hold up a shutdown.
const LAST_WRITE: Duration = Duration::from_secs(2);

/// Where the history is kept, and how much of it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Retention {
    /// The directory of the file. Without one, a short history is kept in memory.
    pub dir: Option<PathBuf>,
    /// How long an event is kept.
    pub max_age: Duration,
    /// How large the file may be. Past that, the oldest events go.
    pub max_bytes: u64,
}

impl Default for Retention {
    fn default() -> Self {
        Self { dir: None, max_age: Duration::from_hours(30 * 24), max_bytes: 256 << 20 }
    }
}

/// Which events a timeline has.
#[derive(Clone, Copy)]
pub(crate) enum Topic {
    /// Those of the Application and of the set that have a name.
    Everything,
    /// Those of the one or the other alone.
    Only(Kind),
    /// Those of a set's rollouts alone, which its Applications' would otherwise drown.
    Rollouts,
}

/// Each change of status, each rollout, each hold and each move of the switch. Clones share it.
#[derive(Clone)]
pub struct History(Arc<Shared>);

struct Shared {
    retention: Retention,
    /// Where all replicas have one history, if they do.
    database: Option<Database>,
    /// Whether this replica records. Two that shared a history would each undo the other's news.
    is_recording: AtomicBool,
    store: tokio::sync::Mutex<Option<Store>>,
    backlog: Mutex<Backlog>,
    onsets: Mutex<Onsets>,
    wake: Notify,
    /// Cuts the pause between two writes short.
    hurry: Notify,
    /// Why the last write failed, if it did. Every write is announced here.
    failure: watch::Sender<Option<String>>,
}

#[derive(Clone, Default)]
struct Backlog {
    sightings: Vec<Sighting>,
    dropped: u64,
    /// Whether the store and these sightings together have missed nothing of the present.
    is_complete: bool,
}

impl History {
    /// A history that has nothing to tell until it is [run](History::run).
    pub fn new(retention: Retention) -> Self {
        Self::kept_in(None, retention)
    }

    /// One in the work store's database, which only the [leader](History::lead) records. It starts
    /// with what that replica's own file has.
    pub fn shared(database: &Database, retention: Retention) -> Self {
        Self::kept_in(Some(database.clone()), retention)
    }

    /// Tells it that this replica leads from now on.
    pub fn lead(&self) {
        if !self.0.is_recording.swap(true, Ordering::Relaxed) {
            self.0.backlog.lock().is_complete = false;
            self.0.wake.notify_one();
        }
    }

    fn kept_in(database: Option<Database>, retention: Retention) -> Self {
        Self(Arc::new(Shared {
            retention,
            is_recording: database.is_none().into(),
            database,
            store: tokio::sync::Mutex::default(),
            backlog: Mutex::default(),
            onsets: Mutex::default(),
            wake: Notify::new(),
            hurry: Notify::new(),
            failure: watch::Sender::new(None),
        }))
    }

    /// Records until shutdown. A standby runs it too, so that a change of leader loses nothing.
    pub async fn run(&self, board: &Board, switch: &Position, shutdown: &Shutdown) {
        let mut moves = switch.states.subscribe();
        let ready = async {
            board.fill().await;
            // Or a new history would show the first reading as a move in every timeline.
            drop(timeout(FIRST_READING, moves.wait_for(Option::is_some)).await);
        };
        if shutdown.run_until_cancelled(ready).await.is_none() {
            return;
        }
        if !self.is_lasting() {
            tracing::info!("the history is short and ends with this process; --state-dir keeps it");
        }
        self.listen(board);
        let of_switch = || sightings_of_switch(board, switch);
        let note_switch = || {
            for sighting in of_switch() {
                self.note(sighting);
            }
        };
        note_switch();
        let follow_switch = async {
            while moves.changed().await.is_ok() {
                note_switch();
            }
        };
        let present = || {
            let (now, standings, holds) = (Timestamp::now(), board.all(), board.held_deletions());
            let standings = standings.iter().map(|standing| Sighting::of_standing(standing, now));
            let holds = holds.iter().map(|hold| Sighting::of_hold(hold, now));
            let sets = board.rolling_sets(None);
            let rollouts = sets.iter().flat_map(|set| Sighting::of_rollouts(set, now));
            of_switch().into_iter().chain(rollouts).chain(standings).chain(holds).collect()
        };
        let patience = async {
            shutdown.run_until_cancelled(follow_switch).await;
            shutdown.cancelled().await;
            sleep(LAST_WRITE).await;
        };
        tokio::select! {
            () = self.keep_writing(&present, shutdown) => {}
            () = patience => {}
        }
    }

    /// The latest events of an Application or set, or why there are none to be had.
    pub(crate) async fn timeline(
        &self,
        key: &ObjectKey,
        topic: Topic,
        limit: u16,
    ) -> Result<Timeline, String> {
        let mut store = self.0.store.lock().await;
        let Some(open) = store.as_mut() else {
            let opening = || "The history is being opened. Try again.".into();
            return Err(self.failure().unwrap_or_else(opening));
        };
        let timeline = timeout(READ_DEADLINE, open.timeline(key, topic, limit)).await;
        match timeline.unwrap_or(Err(Error::Silent)) {
            Ok(timeline) => Ok(Timeline { warning: self.failure(), ..timeline }),
            Err(error) => {
                if error.is_corruption() {
                    *store = None;
                    self.0.wake.notify_one();
                }
                Err(format!("The history cannot be read: {error}."))
            }
        }
    }

    /// A failing Application with the time of its first failure. Its cluster only tells when the
    /// status last changed.
    pub(crate) fn backdate(&self, standing: Arc<Standing>) -> Arc<Standing> {
        if standing.verdict() != Verdict::Failing {
            return standing;
        }
        let since = self.0.onsets.lock().get(&standing.key()).or(standing.since);
        Arc::new(Standing { since, ..Arc::unwrap_or_clone(standing) })
    }

    /// Why nothing is being recorded, if that is so.
    pub(crate) fn failure(&self) -> Option<String> {
        self.0.failure.borrow().clone()
    }

    /// Tells of each write, and each failure to.
    pub(crate) fn writes(&self) -> watch::Receiver<Option<String>> {
        self.0.failure.subscribe()
    }

    fn listen(&self, board: &Board) {
        let history = self.clone();
        board.subscribe(move |old, new| {
            let now = Timestamp::now();
            history.0.onsets.lock().note(old, new, now);
            let [old, new] = [old, new]
                .map(|standing| standing.map(|standing| Sighting::of_standing(standing, now)));
            history.note_change(old, new);
        });
        let history = self.clone();
        board.sources().works.subscribe_to_changes(move |old, new| {
            for news in hold::news(old, new, Timestamp::now()) {
                history.note(news);
            }
        });
        let history = self.clone();
        board.subscribe_to_rollouts(move |old, new| {
            history.note_rollouts(old.as_ref(), new.as_ref());
        });
        // Subscribing has replayed the present, which the first write takes in whole anyway.
        *self.0.backlog.lock() = Backlog::default();
    }

    fn note_change(&self, old: Option<Sighting>, new: Option<Sighting>) {
        if let Some(news) = Sighting::news(old, new) {
            self.note(news);
        }
    }

    fn note_rollouts(&self, old: Option<&RollingSet>, new: Option<&RollingSet>) {
        if let (Some(gone), None) = (old, new) {
            return self.note(Sighting::end_of_rollouts(gone, Timestamp::now()));
        }
        let see = |set| Sighting::of_rollouts(set, Timestamp::now());
        let [old, new] = [old, new].map(|set| set.map(see).unwrap_or_default());
        let is_news = |new: &Sighting| old.iter().all(|old| old.state() != new.state());
        new.into_iter().filter(is_news).for_each(|news| self.note(news));
    }

    fn note(&self, sighting: Sighting) {
        let mut backlog = self.0.backlog.lock();
        if backlog.sightings.len() < MAX_BACKLOG {
            backlog.sightings.push(sighting);
        } else {
            backlog.dropped += 1;
            backlog.is_complete = false;
        }
        if backlog.sightings.len() >= MAX_BACKLOG / 10 {
            self.0.hurry.notify_one();
        }
        self.0.wake.notify_one();
    }
}

/// `pull-model disable` moves both keys, which is no news of agent mode on a hub without it.
fn sightings_of_switch(board: &Board, switch: &Position) -> Vec<Sighting> {
    let (Some(states), now) = (switch.states.borrow().clone(), Timestamp::now()) else {
        return Vec::new();
    };
    let is_routed = |app: &Arc<_>| pull::model(app) == Some(Model::Agent);
    let matters =
        states.agent.is_enabled() || board.sources().applications.all().iter().any(is_routed);
    let of_agent_mode = matters.then(|| Sighting::of_agent_switch(&states.agent, now));
    [Sighting::of_switch(&states.basic, now)].into_iter().chain(of_agent_mode).collect()
}
