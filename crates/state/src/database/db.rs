//! Opening the database, migrating it, and transactions.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use sandur_core::error::{Error, Result, ensure};
use sandur_core::secret::{Secret, SecretKey};
use sqlx::migrate::{Migrate, MigrateError, Migration, MigrationType, Migrator};
use sqlx::{AnyConnection, Connection, Executor, SqlSafeStr};

use super::batches::Batches;
use super::errors::{cause_of, failed};
use super::exclusive::{Sharing, admit_to_postgres, lock_folder, refuse_earlier_release};
use super::lookups::Lookup;
use super::move_marker::{refuse_if_moved, setting};
use super::pointer_swaps::PointerSwap;
use super::pool::{CONNECT_TIMEOUT, Pool, Session};
use super::postgres::{Host, PrimaryPool, connect_to_primary};
use super::sql::sql;

/// In order. A released migration is never edited.
pub(super) const MIGRATIONS: &[(&str, &str)] = &[
    ("catalog", include_str!("../../migrations/0001_catalog.sql")),
    ("safe defaults", include_str!("../../migrations/0002_safe_defaults.sql")),
];

/// The one thing that the two dialects can't say alike. SQLite takes the name for its own `TEXT`.
pub(super) const POSTGRES_PRELUDE: &str = "DO $$ BEGIN CREATE DOMAIN sorted_text AS TEXT COLLATE \"C\"; \
    EXCEPTION WHEN duplicate_object OR unique_violation THEN NULL; END $$";
pub(super) const SQLITE_PRAGMAS: &str = "PRAGMA busy_timeout = 10000; PRAGMA journal_mode = WAL; \
    PRAGMA synchronous = FULL; PRAGMA foreign_keys = ON";

const SQLITE_READERS: u32 = 4;

/// Also part of a statement, so it holds no quote.
pub(super) const WRONG_KEY: &str = "The secret key is not the one that opens this database. Set SANDUR_SECRET_KEY to \
    that key, which is the new one after `sandur rotate-key`; if Sandur made it, it is in the file secret.key in the \
    first data folder";

pub enum Database {
    Sqlite(PathBuf),
    /// Its URL, and how long it may take to answer a statement.
    Postgres(Secret, Duration),
}

impl Database {
    /// Whether no server has been started on it. Asking changes nothing.
    pub async fn is_new(&self) -> Result<bool> {
        match self {
            Self::Sqlite(path) => Ok(!path.metadata().is_ok_and(|file| file.len() > 0)),
            Self::Postgres(url, _) => {
                let (_, mut connection) = connect_to_primary(&Host::all_in(url)?).await?;
                let lacks_tables = sqlx::query_scalar("SELECT to_regclass('settings') IS NULL");
                let is_new = lacks_tables.fetch_one(&mut connection).await.map_err(failed)?;
                connection.close().await.map_err(failed)?;
                Ok(is_new)
            }
        }
    }

    /// Whether `key` is its secret key, for a database that isn't new. Asking changes nothing.
    pub async fn opens_with(&self, key: &SecretKey) -> Result<bool> {
        sqlx::any::install_default_drivers();
        let stored: Option<String> = match self {
            Self::Sqlite(path) => {
                let mut connection = connect(&sqlite_url(path)?).await?;
                let stored = setting(&mut connection, "key-check").await?;
                connection.close().await.map_err(failed)?;
                stored
            }
            Self::Postgres(url, _) => {
                let (_, mut connection) = connect_to_primary(&Host::all_in(url)?).await?;
                let select = sqlx::query_scalar("SELECT value FROM settings WHERE name = 'key-check'");
                let stored = select.fetch_optional(&mut connection).await.map_err(failed)?;
                connection.close().await.map_err(failed)?;
                stored
            }
        };
        Ok(stored == Some(key_check(key)))
    }
}

#[derive(Clone)]
pub struct Db {
    pub(super) readers: Pool,
    /// On SQLite a single connection, so that writers queue here instead of polling its lock.
    pub(super) writers: Pool,
    pub(super) lookups: Batches<Lookup>,
    pub(super) pointer_swaps: Batches<PointerSwap>,
    pub(super) key: SecretKey,
    begin: &'static str,
    /// The embedded database's folder, locked for as long as a clone of this lasts.
    _folder_lock: Option<Arc<File>>,
}

/// Rolls back when dropped. Never hold one across storage I/O, nor write through [`Db`] meanwhile.
pub struct Tx {
    session: Session,
    pub(super) key: SecretKey,
}

impl Db {
    /// Connects, brings the schema up to date, and checks that `key` is the one its secrets were stored with.
    pub async fn open(database: &Database, key: SecretKey) -> Result<Self> {
        let mut db = Self::attach(database, key, Sharing::WithServers).await?;
        db.check_key().await?;
        Ok(db)
    }

    /// As [`Self::open`], but for [`Self::check_key`].
    pub(super) async fn attach(database: &Database, key: SecretKey, sharing: Sharing) -> Result<Self> {
        sqlx::any::install_default_drivers();
        let (readers, writers, begin, folder_lock) = match database {
            Database::Sqlite(path) => {
                let url = sqlite_url(path)?;
                let folder_lock = lock_folder(path, sharing).await?.map(Arc::new);
                let mut connection = connect(&url).await?;
                migrate_on(&mut connection, SQLITE_PRAGMAS).await?;
                refuse_if_moved(&mut connection).await?;
                connection.close().await.map_err(failed)?;
                let pool = |size| Pool::sqlite(&url, size, SQLITE_PRAGMAS);
                (pool(SQLITE_READERS)?, pool(1)?.for_writing(), "BEGIN IMMEDIATE", folder_lock)
            }
            Database::Postgres(url, statement_timeout) => {
                let hosts = Host::all_in(url)?;
                let (primary, mut connection) = connect_to_primary(&hosts).await?;
                if sharing == Sharing::Alone {
                    refuse_earlier_release(&mut connection).await?;
                }
                connection.execute(POSTGRES_PRELUDE).await.map_err(failed)?;
                run_migrations(&mut connection).await?;
                let admission = match sharing {
                    Sharing::WithServers => admit_to_postgres(&mut connection, &key).await?,
                    Sharing::Alone => String::new(),
                };
                connection.close().await.map_err(failed)?;
                let pool = PrimaryPool::new(hosts, primary, *statement_timeout, &admission);
                let readers = Pool::postgres(pool, *statement_timeout);
                let writers = readers.for_writing();
                (readers, writers, "BEGIN", None)
            }
        };
        let lookups = Batches::start(readers.clone());
        let pointer_swaps = Batches::start(writers.clone());
        Ok(Self { readers, writers, lookups, pointer_swaps, key, begin, _folder_lock: folder_lock })
    }

    /// Also gives the key what it needs for the hashes that were stored before a rotation.
    pub(super) async fn check_key(&mut self) -> Result<()> {
        let ours = key_check(&self.key);
        sql("INSERT INTO settings (name, value) VALUES ('key-check', $1) ON CONFLICT DO NOTHING")
            .bind(ours.as_str())
            .run(&self.writers)
            .await?;
        let stored = sql("SELECT value FROM settings WHERE name = 'key-check'")
            .optional(&self.readers, |row| row.get::<String>("value"))
            .await?;
        ensure!(stored == Some(ours), "{WRONG_KEY}");
        let hash_keys = self.hash_keys().await?;
        self.key = self.key.clone().with_hash_keys(&hash_keys)?;
        Ok(())
    }

    pub fn key(&self) -> &SecretKey {
        &self.key
    }

    pub async fn ping(&self) -> Result<()> {
        self.readers.ping().await
    }

    pub async fn close(&self) {
        self.readers.close().await;
        self.writers.close().await;
    }

    #[sandur_core::boxed]
    pub async fn begin(&self) -> Result<Tx> {
        Ok(Tx { session: self.writers.transaction(self.begin).await?, key: self.key.clone() })
    }
}

impl Tx {
    pub(super) fn connection(&mut self) -> &mut Session {
        &mut self.session
    }

    /// A failure is [`ErrorKind::CommitStateUnknown`]: the answer may be all that was lost.
    pub async fn commit(self) -> Result<()> {
        self.session.commit().await
    }
}

/// What a database keeps of its secret key, to know it by.
pub(super) fn key_check(key: &SecretKey) -> String {
    hex::encode(key.derive("key check", ""))
}

pub(super) fn sqlite_url(path: &Path) -> Result<String> {
    let path = url::Url::from_file_path(path)
        .map_err(|()| Error::invalid(format!("{} is not an absolute path", path.display())))?;
    Ok(format!("sqlite://{}?mode=rwc", path.path()))
}

pub(super) async fn connect(url: &str) -> Result<AnyConnection> {
    let unreachable =
        |cause: String| Error::unavailable(format!("Cannot reach the database{}: {cause}", place(url)));
    tokio::time::timeout(CONNECT_TIMEOUT, AnyConnection::connect(url))
        .await
        .map_err(|_| unreachable(format!("no answer within {} s", CONNECT_TIMEOUT.as_secs())))?
        .map_err(|error| unreachable(cause_of(&error)))
}

pub(super) async fn migrate_on(connection: &mut AnyConnection, prelude: &'static str) -> Result<()> {
    connection.execute(prelude).await.map_err(failed)?;
    run_migrations(connection).await
}

async fn run_migrations(connection: &mut impl Migrate) -> Result<()> {
    let migrations = MIGRATIONS.iter().zip(1..).map(|(&(name, text), version)| {
        Migration::new(version, name.into(), MigrationType::Simple, text.into_sql_str(), false)
    });
    Migrator::with_migrations(migrations.collect()).run_direct(None, connection, false).await.map_err(|error| match error {
        MigrateError::VersionMissing(version) => Error::invalid(format!(
            "The database was written by a newer Sandur (schema version {version}; this one knows {}). Upgrade Sandur",
            MIGRATIONS.len()
        )),
        MigrateError::Execute(error) | MigrateError::ExecuteMigration(error, _) => {
            Error::unavailable(format!("Cannot migrate the database: {}", cause_of(&error)))
        }
        other => Error::unavailable(format!("Cannot migrate the database: {other}")),
    })
}

/// Where a database URL points, without its user, password or options.
pub(super) fn place(url: &str) -> String {
    let Ok(url) = url::Url::parse(url) else { return String::new() };
    let port = url.port().map(|port| format!(":{port}")).unwrap_or_default();
    format!(" at {}{port}{}", url.host_str().unwrap_or_default(), url.path())
}
