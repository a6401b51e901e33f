//! When a mirror's rounds run: after each commit that this replica takes, and whenever one is due.

use std::collections::{HashMap, HashSet, VecDeque};
use std::time::{Duration, Instant};

use sandur_core::clock::{SECOND_MS, now_ms};
use sandur_core::error::{Error, Result};
use sandur_state::access::Call;
use sandur_state::jobs::TasksByConnection;
use sandur_state::{Db, Id, StoredMirror};
use tokio_util::sync::CancellationToken;

use super::Mirrors;
use crate::versions::Committed;

/// How long a mirror stands still when the replica that was working on it dies.
const LEASE_MS: i64 = 10 * SECOND_MS;
const RENEW_EVERY: Duration = Duration::from_secs(3);
const RETRY_LEASE_EVERY: Duration = Duration::from_millis(50);
/// A busy table is asked about this often at most.
const COMMIT_BATCH: Duration = Duration::from_millis(20);
const LOOK_FOR_DUE_EVERY: Duration = Duration::from_millis(500);
const CONCURRENT_POLLS: usize = 16;

pub(super) struct Lease {
    pub mirror: StoredMirror,
    pub holder: Id,
}

impl Lease {
    async fn take(db: &Db, table: Id, holder: Id, due_by: i64) -> Result<Option<Self>> {
        let mirror = db.lease_mirror(table, holder, now_ms() + LEASE_MS, due_by).await?;
        Ok(mirror.map(|mirror| Self { mirror, holder }))
    }

    /// Gives `work` up if the lease is lost, or runs out while the database is away.
    pub async fn hold_during<T>(&self, db: &Db, work: impl Future<Output = Result<T>>) -> Result<T> {
        let renew = async {
            let term = Duration::from_millis(LEASE_MS.unsigned_abs());
            let mut held_until = tokio::time::Instant::now() + term;
            loop {
                tokio::time::sleep(RENEW_EVERY).await;
                let asked = tokio::time::Instant::now();
                let renewal = Self::take(db, self.mirror.entry, self.holder, i64::MAX);
                match tokio::time::timeout_at(held_until, renewal).await {
                    Ok(Ok(Some(_))) => held_until = asked + term,
                    Ok(Ok(None)) => return Error::unavailable("Another replica has taken the mirror over"),
                    Ok(Err(_)) if tokio::time::Instant::now() + RENEW_EVERY < held_until => {}
                    _ => return Error::unavailable("The mirror's lease could not be renewed"),
                }
            }
        };
        tokio::select! { biased; outcome = work => outcome, lost = renew => Err(lost) }
    }
}

impl Mirrors {
    pub(crate) async fn follow(&self, stop: CancellationToken) {
        stop.run_until_cancelled(futures::future::join(self.follow_commits(), self.poll_mirrors())).await;
    }

    async fn follow_commits(&self) {
        loop {
            let commits = self.versions.recent_commits().take().await;
            tokio::spawn(self.clone().follow_mirrored(commits));
            tokio::time::sleep(COMMIT_BATCH).await;
        }
    }

    /// Few tables have a mirror, so one query sorts out the others.
    async fn follow_mirrored(self, commits: HashSet<Committed>) {
        let mut tables = Vec::new();
        for committed in commits {
            match committed {
                Committed::Table(table) => tables.push(table),
                Committed::Folder(_) => self.start_following(committed),
            }
        }
        if tables.is_empty() {
            return;
        }
        let mirrored = self.db.mirrored_among(&tables).await;
        for &table in mirrored.iter().flatten() {
            self.start_following(Committed::Table(table));
        }
        log_failure(mirrored.map(drop));
    }

    fn start_following(&self, committed: Committed) {
        let mirrors = self.clone();
        tokio::spawn(async move { log_failure(mirrors.follow_commit(committed).await) });
    }

    async fn follow_commit(&self, committed: Committed) -> Result<()> {
        let arrived = Instant::now();
        let table = match committed {
            Committed::Table(table) => Some(table),
            Committed::Folder(folder) => self.db.table_mirrored_in(&folder).await?,
        };
        let Some(table) = table else { return Ok(()) };
        let mut last_began = self.queues.turn(table).await;
        if last_began.is_some_and(|began| began > arrived) {
            return Ok(());
        }
        *last_began = Some(Instant::now());
        match self.wait_for_lease(table).await? {
            Some(lease) => self.run_round(&Call::system("mirror"), lease).await.map(drop),
            None => Ok(()),
        }
    }

    async fn poll_mirrors(&self) {
        let mut rounds = TasksByConnection::new(CONCURRENT_POLLS);
        loop {
            let mut next_look = std::pin::pin!(tokio::time::sleep(LOOK_FOR_DUE_EVERY));
            let mut due = self.due_by_connection().await;
            loop {
                for (&connection, tables) in &mut due {
                    while rounds.has_room_for(Some(connection))
                        && let Some(table) = tables.pop_front()
                    {
                        let mirrors = self.clone();
                        rounds.spawn(Some(connection), async move { log_failure(mirrors.poll(table).await) });
                    }
                }
                tokio::select! {
                    () = &mut next_look => break,
                    Some(()) = rounds.join_next() => {}
                }
            }
        }
    }

    async fn due_by_connection(&self) -> HashMap<Id, VecDeque<Id>> {
        let mut due = HashMap::<_, VecDeque<_>>::new();
        let found = self.db.due_mirrors().await;
        for &(connection, table) in found.iter().flatten() {
            due.entry(connection).or_default().push_back(table);
        }
        log_failure(found.map(drop));
        due
    }

    async fn poll(&self, table: Id) -> Result<()> {
        match Lease::take(&self.db, table, Id::generate(), now_ms()).await? {
            Some(lease) => self.run_round(&Call::system("mirror"), lease).await.map(drop),
            None => Ok(()),
        }
    }

    /// `None` if the table has no mirror.
    pub(super) async fn wait_for_lease(&self, table: Id) -> Result<Option<Lease>> {
        while self.db.mirror(table).await?.is_some() {
            if let Some(lease) = Lease::take(&self.db, table, Id::generate(), i64::MAX).await? {
                return Ok(Some(lease));
            }
            tokio::time::sleep(RETRY_LEASE_EVERY).await;
        }
        Ok(None)
    }
}

fn log_failure(outcome: Result<()>) {
    if let Err(error) = outcome {
        tracing::warn!(%error, "cannot follow mirrors");
    }
}
