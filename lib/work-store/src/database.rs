//! The tables, as a store.
//!
//! Each statement reads the head along with its rows, so nothing is ever taken from a database that
//! has just been restored. `link` keeps the connections, `reader` has the queries, and `writer`
//! commits many writes at a time.

mod link;
mod reader;
mod writer;

use std::{sync::Arc, time::Duration};

use parking_lot::Mutex;
use sqlx::{PgPool, migrate::MigrateError, postgres::PgRow};
use tokio::{
    sync::{mpsc, watch},
    task::JoinSet,
    time::{Instant, timeout},
};
use towline_runtime::{
    all_cores,
    store::{Changes, Fault, Filter, Page, Reply, Store, Write},
};
use towline_schema::{json::RawJson, meta::ObjectKey, work::StoreMark};

pub(crate) use self::link::{connect, migrate};
use crate::{
    Address, edit,
    head::{Doubt, Head},
};

/// The longest wait for any answer.
const DEADLINE: Duration = Duration::from_secs(15);
/// How long a reader waits for a change, before it is told that there is none.
const LONG_POLL: Duration = Duration::from_secs(20);
/// How many changes are kept. A replica that is further behind lists all works again.
const KEPT_CHANGES: i64 = 20_000;
/// Each commit announces its last version here.
const CHANNEL: &str = "towline_works";
const UNDEFINED_TABLE: &str = "42P01";

/// The works in one PostgreSQL database. Clones share its connections.
#[derive(Clone)]
pub struct Database {
    pub(crate) shared: Arc<Shared>,
    writes: mpsc::Sender<writer::Job>,
    _tasks: Arc<JoinSet<()>>,
}

pub(crate) struct Shared {
    pub(crate) address: Address,
    pub(crate) state: watch::Sender<State>,
    /// The last version that has been announced.
    latest: watch::Sender<i64>,
    pub(crate) seen: Mutex<Option<StoreMark>>,
}

#[derive(Clone, Default)]
pub(crate) struct State {
    /// `None` until the first attempt to connect has ended.
    link: Option<Result<PgPool, Trouble>>,
    /// Why the last write failed, and when, if it did. A full disk can still be read.
    unwritable: Option<(String, Instant)>,
}

/// Why the database cannot be used.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Trouble {
    Failing(String),
    InDoubt(Doubt),
}

impl Database {
    /// Starts to connect, for a command. It is used only if it is the one that the hub has `seen`.
    pub fn open(address: Address, seen: StoreMark) -> Self {
        Self::start(address, Some(seen), false)
    }

    /// For a hub, which brings the tables up to date, and knows how far they had come.
    pub(crate) fn start(address: Address, seen: Option<StoreMark>, migrates: bool) -> Self {
        let (state, latest) = (watch::Sender::default(), watch::Sender::default());
        let shared = Arc::new(Shared { address, state, latest, seen: Mutex::new(seen) });
        let (mut tasks, (writes, jobs)) = (JoinSet::new(), mpsc::channel(writer::BATCH));
        tasks.spawn_on(link::keep(Arc::clone(&shared), migrates), all_cores());
        tasks.spawn_on(writer::run(Arc::clone(&shared), jobs), all_cores());
        Self { shared, writes, _tasks: Arc::new(tasks) }
    }

    /// Connections for the other tables, or why there are none.
    pub async fn pool(&self) -> Result<PgPool, Fault> {
        self.shared.pool().await.map_err(|trouble| self.shared.fault(&trouble))
    }

    /// Runs a query of `reader`.
    async fn read<T, F>(&self, query: impl FnOnce(PgPool) -> F) -> Result<T, Fault>
    where
        F: Future<Output = Result<T, Trouble>>,
    {
        let answer = within_deadline(async { query(self.shared.pool().await?).await }).await;
        answer.map_err(|trouble| self.shared.fault(&trouble))
    }
}

impl Store for Database {
    fn get<'a>(&'a self, key: &'a ObjectKey) -> Reply<'a, Option<RawJson>> {
        Box::pin(async {
            if !edit::is_possible(key) {
                return Ok(None);
            }
            self.read(|pool| reader::get(&self.shared, pool, key)).await
        })
    }

    fn page<'a>(&'a self, filter: &'a Filter, after: Option<&'a ObjectKey>) -> Reply<'a, Page> {
        Box::pin(self.read(move |pool| reader::page(&self.shared, pool, filter, after)))
    }

    fn changes<'a>(&'a self, filter: &'a Filter, after: u64) -> Reply<'a, Changes> {
        Box::pin(async move {
            let after = i64::try_from(after).map_err(|_| Fault::Expired)?;
            let (mut latest, mut state) =
                (self.shared.latest.subscribe(), self.shared.state.subscribe());
            tokio::select! {
                _ = latest.wait_for(|latest| *latest > after) => {}
                _ = state.wait_for(|state| matches!(state.link, Some(Err(_)))) => {}
                () = tokio::time::sleep(LONG_POLL) => {}
            }
            let changes = self.read(|pool| reader::changes(&self.shared, pool, filter, after));
            changes.await?.ok_or(Fault::Expired)
        })
    }

    fn write<'a>(&'a self, key: &'a ObjectKey, write: Write) -> Reply<'a, Option<RawJson>> {
        Box::pin(async move {
            match write {
                _ if edit::is_possible(key) => writer::submit(&self.writes, key, write).await,
                Write::Create(_) | Write::MoveIn { .. } => {
                    Err(Fault::Invalid("that is not a valid name".into()))
                }
                _ => Ok(None),
            }
        })
    }
}

impl Shared {
    async fn pool(&self) -> Result<PgPool, Trouble> {
        drop(self.state.subscribe().wait_for(|state| state.link.is_some()).await);
        self.state.borrow().link.clone().unwrap_or(Err(Trouble::Failing("not connected".into())))
    }

    /// Runs a statement whose rows all begin with the head, and returns them if that is trusted.
    async fn trusted(
        &self,
        rows: impl Future<Output = Result<Vec<PgRow>, sqlx::Error>>,
    ) -> Result<(StoreMark, Vec<PgRow>), Trouble> {
        let seen = *self.seen.lock();
        let rows = rows.await?;
        let head = Head::of(rows.first().ok_or(Trouble::InDoubt(Doubt::Strange))?)?;
        let mark = head.judge(seen).map_err(Trouble::InDoubt)?;
        self.advance(mark);
        Ok((mark, rows))
    }

    fn advance(&self, mark: StoreMark) {
        let mut seen = self.seen.lock();
        *seen = seen.max(Some(mark));
        self.announce(mark.version);
    }

    fn announce(&self, version: i64) {
        self.latest
            .send_if_modified(|latest| std::mem::replace(latest, version.max(*latest)) < version);
    }

    fn note_write(&self, failure: Option<&Trouble>) {
        if failure.is_some() || self.state.borrow().unwritable.is_some() {
            let unwritable = failure.map(|trouble| (self.describe(trouble), Instant::now()));
            self.state.send_modify(|state| state.unwritable = unwritable);
        }
    }

    pub(crate) fn fault(&self, trouble: &Trouble) -> Fault {
        Fault::Unavailable(self.describe(trouble))
    }

    fn describe(&self, trouble: &Trouble) -> String {
        let address = &self.address;
        match trouble {
            Trouble::Failing(cause) => format!("the work store at {address} fails: {cause}"),
            Trouble::InDoubt(doubt) => format!(
                "the work store at {address} {doubt}, so it is left alone; check --work-store, \
                 bring back its latest state, or run `towline works recover`"
            ),
        }
    }

    /// What is wrong with the database right now, if anything is.
    pub(crate) fn complaint(&self) -> Option<String> {
        match &*self.state.borrow() {
            State { link: Some(Err(trouble)), .. } => Some(self.describe(trouble)),
            State { unwritable, .. } => unwritable.clone().map(|(why, _)| why),
        }
    }

    pub(crate) fn is_in_doubt(&self) -> bool {
        matches!(self.state.borrow().link, Some(Err(Trouble::InDoubt(_))))
    }
}

async fn within_deadline<T>(step: impl Future<Output = Result<T, Trouble>>) -> Result<T, Trouble> {
    let silence = |_| Err(Trouble::Failing(format!("no answer within {DEADLINE:?}")));
    timeout(DEADLINE, step).await.unwrap_or_else(silence)
}

impl From<sqlx::Error> for Trouble {
    fn from(error: sqlx::Error) -> Self {
        match error {
            sqlx::Error::Database(it) if it.code().is_some_and(|code| code == UNDEFINED_TABLE) => {
                Self::InDoubt(Doubt::Strange)
            }
            sqlx::Error::Database(refusal) => Self::Failing(refusal.message().into()),
            other => Self::Failing(towline_runtime::root_cause(&other)),
        }
    }
}

impl From<MigrateError> for Trouble {
    fn from(error: MigrateError) -> Self {
        Self::Failing(format!("its tables cannot be brought up to date: {error}"))
    }
}
