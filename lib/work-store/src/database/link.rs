//! Staying connected: listening for commits, and starting over when that ends.

use std::{convert::Infallible, sync::Arc, time::Duration};

use sqlx::{
    ConnectOptions, Executor, PgConnection, PgPool, SqlSafeStr,
    migrate::{Migration, MigrationType, Migrator},
    postgres::{PgListener, PgPoolOptions},
    query, query_as, query_scalar,
};
use tokio::time::{Instant, sleep, timeout_at};
use towline_runtime::backoff;

use super::{CHANNEL, Shared, Trouble, within_deadline};
use crate::{
    Address,
    head::{Doubt, head_columns},
};

const MIGRATIONS: [(i64, &str, &str); 2] = [
    (1, "works", include_str!("../../migrations/0001_works.sql")),
    (2, "history", include_str!("../../migrations/0002_history.sql")),
];
/// One listens, one writes works, one writes the history, and the others read.
const CONNECTIONS: u32 = 8;
/// A listener hears nothing of a dead link.
const PROBE_INTERVAL: Duration = Duration::from_secs(10);
const AUDIT_INTERVAL: Duration = Duration::from_secs(20);
/// A replica that hangs in the middle of a write must not keep the head locked.
const SETTINGS: &str = "SET idle_in_transaction_session_timeout = '10s'; \
    SET lock_timeout = '12s'; SET client_min_messages = error; SET jit = off";

pub(super) async fn keep(shared: Arc<Shared>, mut migrates: bool) {
    let pauses = || backoff(Duration::from_millis(100), Duration::from_secs(2));
    let mut retries = pauses();
    loop {
        let Err(trouble) = follow(&shared, &mut migrates).await;
        if matches!(shared.state.borrow().link, Some(Ok(_))) {
            retries = pauses();
        }
        shared.state.send_modify(|state| state.link = Some(Err(trouble)));
        sleep(retries.next().unwrap_or_default()).await;
    }
}

async fn follow(shared: &Shared, migrates: &mut bool) -> Result<Infallible, Trouble> {
    // A pool would hide why it cannot connect, and only say that it has timed out.
    let mut first = connect(&shared.address).await?;
    // Tables that were there once may be in the middle of a restore, which new ones would spoil.
    let is_new = shared.seen.lock().is_none();
    if *migrates && (is_new || within_deadline(has_tables(&mut first)).await?) {
        migrate(&mut first).await?;
        *migrates = false;
    }
    drop(sqlx::Connection::close(first).await);
    // A new pool each time, as the old one's connections may all be waiting for a dead server.
    let pool = PgPoolOptions::new()
        .max_connections(CONNECTIONS)
        .after_connect(|it, _| Box::pin(async { it.execute(SETTINGS).await.map(drop) }))
        .connect_lazy_with(shared.address.options().await?);
    let mut listener = within_deadline(async {
        let mut listener = PgListener::connect_with(&pool).await?;
        listener.eager_reconnect(false);
        listener.listen(CHANNEL).await?;
        probe(shared, &mut listener).await.map(|()| listener)
    })
    .await?;
    within_deadline(audit(shared, &pool)).await?;
    shared.state.send_modify(|state| state.link = Some(Ok(pool.clone())));
    let audits = async {
        loop {
            sleep(AUDIT_INTERVAL).await;
            within_deadline(audit(shared, &pool)).await?;
        }
    };
    tokio::select! {
        end = listen(shared, &mut listener) => end,
        end = audits => end,
    }
}

async fn listen(shared: &Shared, listener: &mut PgListener) -> Result<Infallible, Trouble> {
    loop {
        let due = Instant::now() + PROBE_INTERVAL;
        while let Ok(news) = timeout_at(due, listener.try_recv()).await {
            let news = news?.ok_or_else(|| Trouble::Failing("the connection was lost".into()))?;
            news.payload().parse().into_iter().for_each(|version| shared.announce(version));
        }
        within_deadline(probe(shared, listener)).await?;
    }
}

/// Also announces the version, and so whatever was committed while nobody listened.
async fn probe(shared: &Shared, listener: &mut PgListener) -> Result<(), Trouble> {
    const PROBE: &str = concat!("SELECT ", head_columns!(), " FROM work_head AS head");
    const REWOUND: &str = "UPDATE work_head SET is_rewound = true
        WHERE id = $1 AND (base, version) < ($2, $3) AND NOT is_rewound";
    let seen = *shared.seen.lock();
    let probed = shared.trusted(query(PROBE).fetch_all(&mut *listener)).await;
    if let (Err(Trouble::InDoubt(Doubt::Rewound)), Some(seen)) = (&probed, seen) {
        // For those who have not seen as much. It fails on a standby, which may yet catch up.
        drop(
            query(REWOUND).bind(seen.id).bind(seen.base).bind(seen.version).execute(listener).await,
        );
    }
    probed.map(drop)
}

/// Looks for what no notification tells: rows that were deleted by hand, a new password, and room
/// on a disk that was full.
async fn audit(shared: &Shared, pool: &PgPool) -> Result<(), Trouble> {
    const COUNT: &str = "SELECT (SELECT count(*) FROM works), works FROM work_head";
    // No change has this version. The text cannot be compressed much, so it needs new pages.
    const TRIAL: &str = "INSERT INTO work_changes
        SELECT 0, '', '', '{}', string_agg(gen_random_uuid()::text, '') FROM generate_series(1, 2000)";
    pool.set_connect_options(shared.address.options().await?);
    let (found, written) = query_as(COUNT).fetch_one(pool).await?;
    if found != written {
        return Err(Trouble::InDoubt(Doubt::Miscounted { found, written }));
    }
    let failed = shared.state.borrow().unwritable.as_ref().map(|(_, time)| *time);
    // A write that succeeds clears the complaint too, but there may be none left to make.
    if failed.is_some_and(|time| time.elapsed() > AUDIT_INTERVAL) {
        let mut trial = pool.begin().await?;
        let outcome = query(TRIAL).execute(&mut *trial).await;
        trial.rollback().await?;
        shared.note_write(outcome.err().map(Trouble::from).as_ref());
    }
    Ok(())
}

pub(crate) async fn connect(address: &Address) -> Result<PgConnection, Trouble> {
    within_deadline(async { Ok(address.options().await?.connect().await?) }).await
}

async fn has_tables(connection: &mut PgConnection) -> Result<bool, Trouble> {
    Ok(query_scalar("SELECT to_regclass('work_head') IS NOT NULL").fetch_one(connection).await?)
}

pub(crate) async fn migrate(connection: &mut PgConnection) -> Result<(), Trouble> {
    let migration = |(version, name, sql): (i64, &'static str, &'static str)| {
        Migration::new(version, name.into(), MigrationType::Simple, sql.into_sql_str(), false)
    };
    connection.execute(SETTINGS).await?;
    let migrator = Migrator::with_migrations(MIGRATIONS.map(migration).into());
    Ok(migrator.run_direct(None, connection, false).await?)
}
