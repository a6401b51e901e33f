//! Connections to Postgres, which are all to its primary, also after a failover.
//!
//! They are sqlx's own kind, since its `Any` driver always sends a start-up parameter that PgBouncer refuses.

mod hosts;

use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use sandur_core::error::{Error, Result};
use sqlx::pool::PoolConnection;
use sqlx::{AssertSqlSafe, Executor, PgConnection, PgPool, Postgres};
use tokio::time::timeout;

use self::hosts::find_primary;
pub(super) use self::hosts::{Host, connect_to_primary};
use super::errors::{failed, is_read_only};
use super::pool::{CONNECT_TIMEOUT, ping_if_idle, pool_options};

const CONNECTIONS: u32 = 16;
/// How often the primary is checked, if the URL lists other hosts.
const WATCH_INTERVAL: Duration = Duration::from_secs(1);
/// Fails as a write would. A standby must not even be read, since it may be behind.
pub(super) const REQUIRE_WRITABLE: &str = "DO $$ BEGIN IF current_setting('transaction_read_only')::bool THEN \
    RAISE read_only_sql_transaction USING MESSAGE = 'it is a standby, or read-only, and Sandur needs the primary'; \
    END IF; END $$";

/// When the server behind the pool's connections was last found not to be the primary.
#[derive(Clone, Default)]
pub(super) struct Demotion(Arc<Mutex<Option<Instant>>>);

impl Demotion {
    fn record(&self) {
        *self.0.lock().unwrap_or_else(PoisonError::into_inner) = Some(Instant::now());
    }

    pub fn record_if_shown_by(&self, error: &sqlx::Error) {
        if is_read_only(error) {
            self.record();
        }
    }

    pub fn is_since(&self, since: Instant) -> bool {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).is_some_and(|time| time >= since)
    }

    fn is_within(&self, age: Duration) -> bool {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).is_some_and(|time| time.elapsed() <= age)
    }
}

#[derive(Clone)]
pub(super) struct PrimaryPool {
    pool: PgPool,
    pub demotion: Demotion,
    acquire_timeout: Duration,
}

impl PrimaryPool {
    /// `primary` is the number of the host to start with. Each new connection must pass the statements in `admission`.
    pub fn new(hosts: Vec<Host>, primary: usize, statement_timeout: Duration, admission: &str) -> Self {
        // Postgres may never hear that we gave up, and would keep our statement waiting or its rows locked.
        let millis = statement_timeout.as_millis();
        let setup = format!(
            "SET statement_timeout = {millis}; SET idle_in_transaction_session_timeout = {millis}; \
             {REQUIRE_WRITABLE}; {admission}"
        );
        let acquire_timeout = statement_timeout.min(CONNECT_TIMEOUT);
        let demotion = Demotion::default();
        let on_connect = demotion.clone();
        let on_acquire = demotion.clone();
        let pool = pool_options::<Postgres>(CONNECTIONS, acquire_timeout)
            .after_connect(move |connection, _| {
                let setup = AssertSqlSafe(setup.clone());
                let demotion = on_connect.clone();
                Box::pin(async move {
                    connection
                        .execute(setup)
                        .await
                        .map(drop)
                        .inspect_err(|it| demotion.record_if_shown_by(it))
                })
            })
            .before_acquire(move |connection, usage| {
                let is_outdated = on_acquire.is_within(usage.age);
                Box::pin(async move {
                    if is_outdated {
                        return Ok(false);
                    }
                    ping_if_idle(connection, usage.idle_for, acquire_timeout).await.map(|()| true)
                })
            })
            .connect_lazy_with(hosts[primary].options.clone());
        let this = Self { pool, demotion, acquire_timeout };
        if hosts.len() > 1 {
            tokio::spawn(this.clone().follow_primary(hosts, primary));
        }
        this
    }

    pub async fn acquire(&self) -> Result<PoolConnection<Postgres>> {
        self.pool.acquire().await.map_err(|error| match error {
            sqlx::Error::PoolTimedOut if self.demotion.is_within(self.acquire_timeout) => {
                Error::unavailable("The database is a standby, or read-only, and Sandur needs the primary")
            }
            error => failed(error),
        })
    }

    pub async fn close(&self) {
        self.pool.close().await;
    }

    /// Until the pool is closed. A connection that is being made takes up the new host at its next try.
    async fn follow_primary(self, hosts: Vec<Host>, mut current: usize) {
        // Not one of the pool's, which may all be busy, or waiting for a host that has gone.
        let mut watched: Option<PgConnection> = None;
        while !self.pool.is_closed() {
            tokio::time::sleep(WATCH_INTERVAL).await;
            if let Some(mut connection) = watched.take()
                && let Ok(Ok(_)) = timeout(WATCH_INTERVAL, connection.execute(REQUIRE_WRITABLE)).await
            {
                watched = Some(connection);
                continue;
            }
            // A primary that still takes writes is never left.
            let order = (0..hosts.len()).filter(|number| *number != current);
            let order = std::iter::once(current).chain(order).collect();
            let Ok((found, connection)) = find_primary(&hosts, order, self.acquire_timeout).await else {
                continue;
            };
            if found != current {
                tracing::warn!("The database's primary is now{}", hosts[found].place());
                current = found;
                self.pool.set_connect_options(hosts[found].options.clone());
                self.demotion.record();
            }
            watched = Some(connection);
        }
    }
}
