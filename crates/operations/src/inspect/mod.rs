//! Says what a table holds and how it changed: its summary, first rows and sizes, its history and change feed,
//! fingerprints and comparisons.

mod changes;
mod comparison;
mod cursor;
mod difference;
mod digest;
mod fingerprint;
mod history;
mod json;
mod pin;
mod preview;
mod sample;
mod selection;
mod sizes;
mod summary;
mod tally;

use std::time::Duration;

pub use changes::{Feed, FeedFormat, FeedRequest};
pub use comparison::{Comparison, ComparisonRequest, Verdict};
use difference::Memory;
pub use fingerprint::FingerprintRequest;
pub use history::{HistoryEntry, Watermark};
pub use preview::{Preview, PreviewColumn, PreviewRequest};
pub(crate) use sample::Sample;
pub use sample::SampleRow;
use sandur_catalog::{Catalog, EntryType};
use sandur_core::error::{Error, Result};
use sandur_core::names::Identifier;
use sandur_state::access::{Call, Level};
use sandur_state::jobs::{Jobs, Progress, Runner};
use sandur_state::{Db, Entry};
use sandur_table::Table;
pub use sizes::{CommitEffect, FileSizeBucket, FileSizes, Growth, GrowthPoint, TableSize};
pub use summary::{CurrentVersion, TableColumn, TableSummary};

const CANCEL_POLL: Duration = Duration::from_millis(200);
/// For work that a person waits for.
const TIME_LIMIT: Duration = Duration::from_secs(30);

/// Cheap to clone.
#[derive(Clone)]
pub struct Inspector {
    catalog: Catalog,
    db: Db,
    jobs: Jobs,
    memory: Memory,
}

impl Inspector {
    pub fn new(catalog: Catalog, db: Db, jobs: Jobs, memory_bytes: usize) -> Self {
        Self { catalog, db, jobs, memory: Memory::new(memory_bytes) }
    }

    pub fn handle_jobs(&self, runner: &mut Runner) {
        runner.handle(self, Self::run_fingerprint);
        runner.handle(self, Self::run_comparison);
    }

    async fn entry(&self, call: &Call, warehouse: &str, identifier: &Identifier) -> Result<Entry> {
        self.catalog.namespaces.entry(call, warehouse, identifier, EntryType::Table, Level::Read).await
    }

    async fn open(
        &self,
        call: &Call,
        warehouse: &str,
        identifier: &Identifier,
    ) -> Result<(Entry, Box<dyn Table>)> {
        let entry = self.entry(call, warehouse, identifier).await?;
        Ok((entry.clone(), self.catalog.table(call, entry).await?))
    }
}

/// Drops `work` at the time limit, so it must only read.
async fn in_time<T>(what: &str, work: impl Future<Output = Result<T>>) -> Result<T> {
    let Ok(outcome) = tokio::time::timeout(TIME_LIMIT, work).await else {
        let message = format!("{what} took longer than the limit of {} s", TIME_LIMIT.as_secs());
        return Err(Error::unavailable(message).with_code("timeout"));
    };
    outcome
}

/// For work that only reads, and so can be dropped at any point.
async fn unless_cancelled<T>(progress: &Progress, work: impl Future<Output = Result<T>>) -> Result<T> {
    let cancelled = async {
        while !progress.is_cancelled() {
            tokio::time::sleep(CANCEL_POLL).await;
        }
    };
    tokio::select! {
        outcome = work => outcome,
        () = cancelled => Err(Error::invalid("The job was cancelled")),
    }
}
