//! Connections to the database. Getting one and each statement on it have a timeout.

use std::io;
use std::time::{Duration, Instant};

use futures::FutureExt;
use sandur_core::error::Result;
use sandur_core::trace::Span;
use sqlx::any::AnyRow;
use sqlx::pool::PoolOptions;
use sqlx::{Any, AnyPool, Executor};
use tokio::time::error::Elapsed;
use tokio::time::timeout;

use super::connection::{Connection, Statement};
use super::errors::{failed, is_read_only, is_refused_value, unconfirmed};
use super::move_marker::refuse_if_moved;
use super::postgres::{PrimaryPool, REQUIRE_WRITABLE};

pub(super) const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
pub(super) const PING_AFTER_IDLE: Duration = Duration::from_secs(1);
/// No limit: SQLite has no network connection that could hang, and a retry would only wait for the same lock.
const SQLITE_STATEMENT_TIMEOUT: Duration = Duration::MAX;

#[derive(Clone, Copy, PartialEq)]
enum Use {
    Read,
    /// Each statement is final by itself.
    Write,
    Transaction,
}

#[derive(Clone)]
enum Connections {
    Sqlite(AnyPool),
    Postgres(PrimaryPool),
}

#[derive(Clone)]
pub(super) struct Pool {
    connections: Connections,
    statement_timeout: Duration,
    used_to: Use,
}

pub(super) fn pool_options<D: sqlx::Database>(size: u32, acquire_timeout: Duration) -> PoolOptions<D> {
    PoolOptions::new().max_connections(size).acquire_timeout(acquire_timeout).test_before_acquire(false)
}

pub(super) async fn ping_if_idle(
    connection: &mut impl sqlx::Connection,
    idle_for: Duration,
    acquire_timeout: Duration,
) -> sqlx::Result<()> {
    if idle_for < PING_AFTER_IDLE {
        return Ok(());
    }
    // Leaves time to connect anew.
    let limit = acquire_timeout / 4;
    timeout(limit, connection.ping()).await.map_err(|_| timed_out(limit))?
}

impl Pool {
    /// For reading. Each new connection runs `setup`.
    pub fn sqlite(url: &str, size: u32, setup: &'static str) -> Result<Self> {
        let options = pool_options::<Any>(size, CONNECT_TIMEOUT)
            .after_connect(move |connection, _| {
                Box::pin(async move {
                    connection.execute(setup).await?;
                    // A move to Postgres can run whenever no connection is open, so each new one checks for it.
                    refuse_if_moved(connection).await.map_err(|it| sqlx::Error::Configuration(it.into()))
                })
            })
            .before_acquire(|connection, usage| {
                Box::pin(async move {
                    ping_if_idle(connection, usage.idle_for, CONNECT_TIMEOUT).await.map(|()| true)
                })
            });
        Ok(Self {
            connections: Connections::Sqlite(options.connect_lazy(url).map_err(failed)?),
            statement_timeout: SQLITE_STATEMENT_TIMEOUT,
            used_to: Use::Read,
        })
    }

    /// For reading.
    pub fn postgres(pool: PrimaryPool, statement_timeout: Duration) -> Self {
        Self { connections: Connections::Postgres(pool), statement_timeout, used_to: Use::Read }
    }

    /// The same connections, for statements whose failure leaves open whether they took effect.
    pub fn for_writing(&self) -> Self {
        Self { used_to: Use::Write, ..self.clone() }
    }

    pub fn is_postgres(&self) -> bool {
        matches!(self.connections, Connections::Postgres(_))
    }

    /// Whether a connection that was taken at this time may lead to a server that is no longer the primary.
    pub fn was_demoted_since(&self, since: Instant) -> bool {
        matches!(&self.connections, Connections::Postgres(pool) if pool.demotion.is_since(since))
    }

    #[sandur_core::boxed]
    pub async fn session(&self) -> Result<Session> {
        sandur_core::cpu::in_foreground(self.clone().acquire()).await?
    }

    async fn acquire(self) -> Result<Session> {
        let connection = match &self.connections {
            Connections::Sqlite(pool) => Connection::Sqlite(pool.acquire().boxed().await.map_err(failed)?),
            Connections::Postgres(pool) => {
                Connection::Postgres(pool.acquire().boxed().await?, pool.demotion.clone())
            }
        };
        Ok(Session {
            connection: Some(connection),
            statement_timeout: self.statement_timeout,
            used_to: self.used_to,
            has_refused_value: false,
        })
    }

    pub async fn transaction(&self, begin: &'static str) -> Result<Session> {
        let mut session = self.session().await?;
        session.begin(begin).await?;
        Ok(session)
    }

    /// Fails unless the database answers, and would take a write.
    pub async fn ping(&self) -> Result<()> {
        let check = match self.connections {
            Connections::Sqlite(_) => "SELECT 1",
            Connections::Postgres(_) => REQUIRE_WRITABLE,
        };
        self.session().await?.command(check).await.map_err(failed)
    }

    pub async fn close(&self) {
        match &self.connections {
            Connections::Sqlite(pool) => pool.close().await,
            Connections::Postgres(pool) => pool.close().await,
        }
    }
}

/// One connection, until it is dropped. An open transaction is then rolled back.
pub(super) struct Session {
    /// `None` once it has failed to answer.
    connection: Option<Connection>,
    statement_timeout: Duration,
    used_to: Use,
    has_refused_value: bool,
}

impl Session {
    /// Whether the last statement failed because of one of its values. It then had no effect.
    pub fn has_refused_value(&self) -> bool {
        self.has_refused_value
    }

    pub async fn begin(&mut self, begin: &'static str) -> Result<()> {
        // First, so that a caller who gives up halfway leaves no transaction open.
        self.used_to = Use::Transaction;
        self.command(begin).await.map_err(failed)
    }

    /// As [`Self::commit`], for a session that holds a lock beyond its transaction.
    pub async fn commit_and_stay_open(&mut self) -> Result<()> {
        self.command("COMMIT").await.map_err(unconfirmed)?;
        self.used_to = Use::Write;
        Ok(())
    }

    /// The number of rows changed.
    #[sandur_core::boxed]
    pub async fn execute(&mut self, statement: Statement) -> Result<u64> {
        let answer =
            timeout(self.statement_timeout, self.connection().map_err(failed)?.execute(statement)).await;
        self.outcome(answer)
    }

    #[sandur_core::boxed]
    pub async fn fetch(&mut self, statement: Statement) -> Result<Vec<AnyRow>> {
        let answer =
            timeout(self.statement_timeout, self.connection().map_err(failed)?.fetch(statement)).await;
        self.outcome(answer)
    }

    pub async fn commit(mut self) -> Result<()> {
        let span = Span::client("COMMIT");
        let committed = self.command("COMMIT").await.map_err(unconfirmed);
        span.set_outcome(&committed);
        committed?;
        self.used_to = Use::Write;
        Ok(())
    }

    #[sandur_core::boxed]
    async fn command(&mut self, text: &'static str) -> sqlx::Result<()> {
        let answer = timeout(self.statement_timeout, self.connection()?.command(text)).await;
        self.close_unless_answered(answer)
    }

    fn connection(&mut self) -> sqlx::Result<&mut Connection> {
        self.connection.as_mut().ok_or_else(|| io::Error::from(io::ErrorKind::NotConnected).into())
    }

    fn outcome<T>(&mut self, answer: Result<sqlx::Result<T>, Elapsed>) -> Result<T> {
        let is_final = self.used_to == Use::Write;
        self.close_unless_answered(answer).map_err(|error| {
            let is_refusal = is_read_only(&error)
                || error
                    .as_database_error()
                    .is_some_and(|cause| cause.is_unique_violation() || cause.is_foreign_key_violation());
            if is_final && !is_refusal { unconfirmed(error) } else { failed(error) }
        })
    }

    fn close_unless_answered<T>(&mut self, answer: Result<sqlx::Result<T>, Elapsed>) -> sqlx::Result<T> {
        let answer = answer.unwrap_or_else(|_| Err(timed_out(self.statement_timeout)));
        self.has_refused_value = answer.as_ref().is_err_and(is_refused_value);
        match &answer {
            Err(error) if error.as_database_error().is_some() => {
                self.connection.iter().for_each(|it| it.report(error))
            }
            Err(_) => self.connection.take().into_iter().for_each(Connection::discard),
            Ok(_) => {}
        }
        answer
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        let Some(mut connection) = self.connection.take() else { return };
        let statement_timeout = self.statement_timeout;
        let is_open = self.used_to == Use::Transaction;
        tokio::spawn(async move {
            if is_open
                && !matches!(timeout(statement_timeout, connection.command("ROLLBACK")).await, Ok(Ok(_)))
            {
                connection.discard();
                return;
            }
            // Left to itself, sqlx would wait for ever on the ping that it sends here. Giving up closes it.
            timeout(statement_timeout, connection.return_to_pool()).await.ok();
        });
    }
}

pub(super) fn timed_out(limit: Duration) -> sqlx::Error {
    io::Error::new(io::ErrorKind::TimedOut, format!("no answer within {} s", limit.as_secs_f32())).into()
}
