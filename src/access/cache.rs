//! Callers as they were a moment ago, so that most requests cost no query for sign-in.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use moka::future::Cache;

use super::Caller;
use super::oidc::Identity;
use crate::error::Result;
use crate::state::Id;

/// How long a change made on another replica can go unnoticed.
const PERIOD: Duration = Duration::from_secs(2);
const MAX_CALLERS: u64 = 10_000;

/// What a bearer token or a signature has been shown to stand for.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) enum Proof {
    /// The secret that a session token was issued for.
    Secret(Id),
    /// The hash of a long-lived token.
    Token(String),
    Oidc(Identity),
    /// The id of the key that a request to the gateway was signed with.
    AccessKey(String),
}

/// Taken before the database is read, so that a slow read can't bring back what has since changed.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Moment {
    period: u64,
    changes: u64,
}

pub(super) struct Callers {
    cache: Cache<(Moment, Proof), Arc<Caller>>,
    started: Instant,
    changes: AtomicU64,
}

impl Callers {
    pub fn new() -> Self {
        let cache = Cache::builder()
            .max_capacity(MAX_CALLERS)
            .eviction_policy(moka::policy::EvictionPolicy::lru())
            .time_to_live(PERIOD)
            .build();
        Self { cache, started: Instant::now(), changes: AtomicU64::new(0) }
    }

    /// Requests that arrive together share one `load`. A failure is not kept.
    pub async fn get(
        &self,
        proof: &Proof,
        load: impl Future<Output = Result<Caller>>,
    ) -> Result<Arc<Caller>> {
        let moment = Moment {
            period: self.started.elapsed().as_secs() / PERIOD.as_secs(),
            changes: self.changes.load(Ordering::SeqCst),
        };
        let loaded = self.cache.try_get_with((moment, proof.clone()), async { load.await.map(Arc::new) });
        loaded.await.map_err(Arc::unwrap_or_clone)
    }

    pub fn forget(&self) {
        self.changes.fetch_add(1, Ordering::SeqCst);
    }
}
