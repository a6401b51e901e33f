//! Lets commits to one table write their files at the same time.
//!
//! Each is planned on the result of the one ahead of it, before that is stored, and moves the pointer only
//! once that one has. Nothing that was decided on a parent which never became current is ever answered.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use futures::channel::oneshot;
use futures::future::Shared;
use tokio::sync::OwnedMutexGuard;

use super::swap::Swap;
use super::{Catalog, Change, Document, Loaded};
use crate::access::Call;
use crate::error::{Error, Result};
use crate::state::{Entry, Id};

/// Each holds a version of the table's metadata in memory.
const MAX_UNDER_WAY: usize = 8;

/// Succeeds once a commit is current, and fails if it isn't or may not be.
type Landing = Shared<oneshot::Receiver<()>>;

struct Proposed {
    entry: Entry,
    document: Arc<Document>,
    landing: Landing,
}

/// A table's latest commits in this process, oldest first.
#[derive(Default)]
pub(super) struct Line(VecDeque<Proposed>);

impl Line {
    /// Adds a commit. Send on the result once it is current.
    pub fn propose(&mut self, swap: &Swap) -> oneshot::Sender<()> {
        let (landed, landing) = oneshot::channel();
        if let Some(version) = &swap.version {
            let (entry, document) = (swap.after.clone(), version.document.clone());
            self.0.push_back(Proposed { entry, document, landing: landing.shared() });
        }
        landed
    }

    /// Waits until all but the last `kept` commits have ended. One that failed dooms all after it.
    async fn shorten_to(&mut self, kept: usize) {
        while let Some(oldest) = self.0.front() {
            let landing = oldest.landing.clone();
            let outcome = if self.0.len() > kept { Some(landing.await) } else { landing.now_or_never() };
            match outcome {
                Some(Err(_)) => self.0.clear(),
                Some(Ok(())) if self.0.len() > 1 => drop(self.0.pop_front()),
                _ => return,
            }
        }
    }

    fn newer_than(&self, stored: &Entry) -> Option<&Proposed> {
        self.0.back().filter(|last| {
            last.entry.revision > stored.revision && last.entry.identifier == stored.identifier
        })
    }

    /// Waits for the commits under way, and moves `stored` on to what they made.
    pub async fn catch_up(&mut self, stored: &mut Entry) {
        self.shorten_to(0).await;
        if let Some(last) = self.newer_than(stored) {
            *stored = last.entry.clone();
        }
    }
}

/// While it is held, no other commit to its table starts in this process.
pub(super) type Turn = OwnedMutexGuard<Line>;

impl Catalog {
    /// Gives up once the commits ahead have had twice their store's timeout. Behind a store that hangs, the
    /// last in a long queue would otherwise wait out the timeout of each.
    pub(super) async fn commit_turn(&self, table: &Entry) -> Result<Turn> {
        let give_up = async {
            let patience = 2 * self.connections.get(table.area.connection).await?.settings.timeout_seconds;
            tokio::time::sleep(Duration::from_secs(patience)).await;
            Err(Error::unavailable(format!(
                "Other commits to {} kept this one waiting for {patience} s; nothing was changed. Try again",
                table.identifier
            )))
        };
        tokio::select! {
            biased;
            turn = self.commit_queues.turn(table.id) => Ok(turn),
            late = give_up => late,
        }
    }

    /// A turn in which no commit to the table is under way either.
    pub(super) async fn quiet_turn(&self, table: Id) -> Turn {
        let mut line = self.commit_queues.turn(table).await;
        line.shorten_to(0).await;
        line
    }

    /// The entry that `change` made. `None` if its parent lost to another replica, or failed: then nothing
    /// has changed.
    pub(super) async fn commit_overlapping(
        &self,
        call: &Call,
        change: &Change,
        stored: Entry,
        turn: Option<(Id, Turn)>,
    ) -> Result<Option<Entry>> {
        let mut line = match turn.filter(|(table, _)| *table == stored.id) {
            Some((_, line)) => line,
            None => self.commit_turn(&stored).await?,
        };
        // A queue lasts only while someone holds it, and ours must outlast our turn.
        let _queue = OwnedMutexGuard::mutex(&line).clone();
        line.shorten_to(MAX_UNDER_WAY - 1).await;
        let (parent, ahead) = match line.newer_than(&stored) {
            Some(Proposed { entry, document, landing }) => (
                Loaded { entry: entry.clone(), document: document.clone(), notes: Vec::new() },
                Some(landing.clone()),
            ),
            None => (self.open_pointer(stored).await?, None),
        };
        let parent_landed = async {
            match ahead {
                Some(landing) => landing.await.is_ok(),
                None => true,
            }
        };
        let swaps = match self.plan_on(call, change, parent).await {
            Ok(swap) if swap.version.is_some() => [swap],
            refused_or_idle => {
                drop(line);
                return if parent_landed.await {
                    refused_or_idle.map(|swap| Some(swap.after))
                } else {
                    Ok(None)
                };
            }
        };
        let landed = line.propose(&swaps[0]);
        drop(line);

        let entries = vec![swaps[0].after.clone()];
        let move_in_order = async {
            let moved = parent_landed.await && self.move_pointers(call, &swaps, &entries).await?;
            if moved {
                let _ = landed.send(());
            }
            Ok(moved)
        };
        let moved = self.swap_by(&swaps, move_in_order).await?;
        Ok(entries.into_iter().next().filter(|_| moved))
    }
}
