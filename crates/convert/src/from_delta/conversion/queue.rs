//! Reads commits ahead of the one that is being translated.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use futures::FutureExt;
use futures::future::BoxFuture;
use sandur_core::cpu::spawned;
use sandur_core::error::{Error, Result};
use sandur_delta::{Commit, Log};
use sandur_storage::Store;

use super::super::Request;

/// The most JSON that is held in memory. For a larger commit, the table's files are streamed anew.
pub const MAX_COMMIT_BYTES: u64 = 64 << 20;
const COMMITS_AHEAD: u64 = 32;

pub struct CommitQueue<'a> {
    source: Store,
    log: &'a Log,
    reading: BTreeMap<u64, BoxFuture<'static, Result<Commit>>>,
}

impl<'a> CommitQueue<'a> {
    pub fn new(request: &Request, log: &'a Log) -> Self {
        Self { source: request.source.clone(), log, reading: BTreeMap::new() }
    }

    /// The net effect of these commits, all of which must be in the log.
    pub async fn take(&mut self, versions: RangeInclusive<u64>) -> Result<Commit> {
        let mut net = Commit::default();
        for version in versions {
            self.read_from(version);
            let read =
                self.reading.remove(&version).ok_or_else(|| Error::internal("A commit was not listed"))?;
            net.then(read.await?);
        }
        Ok(net)
    }

    fn read_from(&mut self, first: u64) {
        self.reading = self.reading.split_off(&first);
        let mut bytes = 0_u64;
        for version in first..=first.saturating_add(COMMITS_AHEAD) {
            let Some(file) = self.log.commit(version) else { break };
            bytes = bytes.saturating_add(file.size);
            if bytes > MAX_COMMIT_BYTES {
                break;
            }
            let read = || spawned(Commit::read_listed(&self.source, self.log, file)).boxed();
            self.reading.entry(version).or_insert_with(read);
        }
    }
}
