//! The store's SQLite file.

use std::{
    collections::{HashMap, HashSet},
    fs::Permissions,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    sync::Arc,
};

use sqlx::{
    ConnectOptions, Connection, SqlStr, SqliteConnection,
    migrate::{MigrateError, Migration, MigrationType, Migrator},
    sqlite::{SqliteAutoVacuum, SqliteConnectOptions},
};
use tokio::fs;

use crate::metrics::METRICS;

const NAME: &str = "works.sqlite";
const MIGRATIONS: [(&str, &str); 1] =
    [("last known works", include_str!("../../../migrations/0001_last_known_works.sql"))];
/// SQLite's codes for a damaged file, and for one that is no database.
const DAMAGED: [i32; 2] = [11, 26];

/// Changes that are written together.
#[derive(Default)]
pub(super) struct Batch {
    /// Applied first.
    pub(super) keep_only: Option<HashSet<Arc<str>>>,
    /// `None` removes the work.
    pub(super) works: HashMap<Arc<str>, Option<String>>,
}

impl Batch {
    /// Takes in an earlier batch that could not be written.
    pub(super) fn take_back(&mut self, earlier: Self) {
        for (name, json) in earlier.works {
            if self.keep_only.as_ref().is_none_or(|kept| kept.contains(&name)) {
                self.works.entry(name).or_insert(json);
            }
        }
        self.keep_only = self.keep_only.take().or(earlier.keep_only);
    }
}

pub(super) struct File {
    dir: PathBuf,
    origin: (String, String),
    connection: Option<SqliteConnection>,
}

impl File {
    pub(super) fn new(dir: &Path, hub_hash: &str, cluster: &str) -> Self {
        Self { dir: dir.into(), origin: (hub_hash.into(), cluster.into()), connection: None }
    }

    /// Every work's name and JSON.
    pub(super) async fn read(&mut self) -> sqlx::Result<Vec<(String, String)>> {
        sqlx::query_as("SELECT name, work FROM works").fetch_all(self.connection().await?).await
    }

    pub(super) async fn write(&mut self, batch: &Batch) -> sqlx::Result<()> {
        let mut transaction = self.connection().await?.begin().await?;
        let mut strangers: Vec<String> = Vec::new();
        if let Some(kept) = &batch.keep_only {
            strangers =
                sqlx::query_scalar("SELECT name FROM works").fetch_all(&mut *transaction).await?;
            strangers.retain(|name| !kept.contains(name.as_str()));
        }
        let removals = strangers.iter().map(|name| (name.as_str(), None));
        let changes: Vec<_> = removals
            .chain(batch.works.iter().map(|(name, json)| (&**name, json.as_deref())))
            .collect();
        for (name, json) in changes {
            let query = match json {
                Some(json) => {
                    sqlx::query("INSERT OR REPLACE INTO works (work, name) VALUES (?, ?)")
                        .bind(json)
                }
                None => sqlx::query("DELETE FROM works WHERE name = ?"),
            };
            query.bind(name).execute(&mut *transaction).await?;
        }
        transaction.commit().await
    }

    /// Reports a failure, and removes the file if it is damaged. Returns whether it may be empty now.
    pub(super) async fn recover(&mut self, error: &sqlx::Error) -> bool {
        if let Some(connection) = self.connection.take() {
            let _ = connection.close().await;
        }
        let path = self.dir.join(NAME);
        let is_new = METRICS.store_failing.set(1) == 0;
        if is_damage(error) && fs::remove_file(&path).await.is_ok() {
            let _ = fs::remove_file(self.dir.join(format!("{NAME}-journal"))).await;
            tracing::warn!("the store {} is corrupt ({error}); starting a new one", path.display());
            return true;
        }
        if is_new {
            tracing::warn!(
                "cannot use the store {}: {error}. Delivery goes on, but would wait for the hub after a \
                 restart; make --state-dir writable, with room to spare",
                path.display()
            );
        }
        !fs::metadata(&path).await.is_ok_and(|file| file.len() > 0)
    }

    async fn connection(&mut self) -> sqlx::Result<&mut SqliteConnection> {
        let connection = match self.connection.take() {
            Some(connection) => connection,
            None => self.open().await?,
        };
        Ok(self.connection.insert(connection))
    }

    async fn open(&self) -> sqlx::Result<SqliteConnection> {
        // Works can hold Secrets. SQLite gives its journal the permissions of the file.
        let path = self.dir.join(NAME);
        fs::DirBuilder::new().recursive(true).mode(0o700).create(&self.dir).await?;
        fs::OpenOptions::new().create(true).append(true).mode(0o600).open(&path).await?;
        fs::set_permissions(&path, Permissions::from_mode(0o600)).await?;

        // With no write-ahead log and these two, a removed work leaves no bytes behind.
        let options =
            SqliteConnectOptions::new().filename(&path).auto_vacuum(SqliteAutoVacuum::Full);
        let options = options
            .pragma("secure_delete", "ON")
            .pragma("cache_size", "-256")
            .disable_statement_logging();
        let mut connection = options.connect().await?;
        let migrations = (1..).zip(MIGRATIONS).map(|(version, (description, sql))| {
            Migration::new(
                version,
                description.into(),
                MigrationType::Simple,
                SqlStr::from_static(sql),
                false,
            )
        });
        Migrator::with_migrations(migrations.collect()).run(&mut connection).await?;
        self.claim(&mut connection).await?;
        Ok(connection)
    }

    async fn claim(&self, connection: &mut SqliteConnection) -> sqlx::Result<()> {
        let mut transaction = connection.begin().await?;
        let origin: Option<(String, String)> =
            sqlx::query_as("SELECT hub_hash, cluster FROM origin")
                .fetch_optional(&mut *transaction)
                .await?;
        if origin.as_ref() != Some(&self.origin) {
            if origin.is_some() {
                tracing::warn!(
                    "the store in {} is from another hub or cluster; emptying it",
                    self.dir.display()
                );
            }
            sqlx::query("DELETE FROM works; DELETE FROM origin; INSERT INTO origin VALUES (?, ?)")
                .bind(&self.origin.0)
                .bind(&self.origin.1)
                .execute(&mut *transaction)
                .await?;
        }
        transaction.commit().await
    }
}

fn is_damage(error: &sqlx::Error) -> bool {
    match error {
        sqlx::Error::Database(error) => {
            let code = error.code().and_then(|code| code.parse::<i32>().ok());
            code.is_some_and(|code| DAMAGED.contains(&(code & 0xff)))
        }
        sqlx::Error::Migrate(error) => {
            matches!(&**error, MigrateError::Execute(cause) | MigrateError::ExecuteMigration(cause, _) if is_damage(cause))
        }
        sqlx::Error::ColumnDecode { .. } => true,
        _ => false,
    }
}
