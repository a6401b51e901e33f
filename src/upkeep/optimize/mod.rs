//! Rewrites a table's files without changing its rows.
//!
//! A job surveys one [`table::Version`], plans groups of files, rewrites each, and commits those whose files
//! and deletes are still as they were read. It plans again for the others.

mod delta;
mod iceberg;
mod options;
mod order;
mod outdated;
mod plan;
mod rewrite;
mod run;
mod sort;
mod table;

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tokio::sync::Semaphore;

pub use self::options::OptimizeOptions;
use self::run::{Report, Run};
use self::table::Target;
use super::{table_of_job, table_to_tidy};
use crate::access::{Actor, Call};
use crate::catalog::Catalog;
use crate::error::Result;
use crate::jobs::{Jobs, Progress, Runner, Work};
use crate::names::Identifier;
use crate::state::{Db, Id};

/// How many groups the process rewrites at once, each with an equal share of the memory.
const CONCURRENT_GROUPS: usize = 2;
const MIN_SHARE_BYTES: usize = 1 << 20;

/// Cheap to clone.
#[derive(Clone)]
pub struct Optimizer {
    catalog: Catalog,
    db: Db,
    jobs: Jobs,
    shares: Arc<Semaphore>,
    share_bytes: usize,
}

#[derive(Serialize, Deserialize)]
struct Optimize {
    actor: Actor,
    warehouse: String,
    entry: Id,
    options: OptimizeOptions,
}

impl Work for Optimize {
    const KIND: &'static str = "optimize";

    fn subject(&self) -> Option<String> {
        Some(self.entry.to_string())
    }
}

impl Optimizer {
    pub fn new(catalog: Catalog, db: Db, jobs: Jobs, memory_bytes: usize) -> Self {
        let shares = Arc::new(Semaphore::new(CONCURRENT_GROUPS));
        Self {
            catalog,
            db,
            jobs,
            shares,
            share_bytes: (memory_bytes / CONCURRENT_GROUPS).max(MIN_SHARE_BYTES),
        }
    }

    pub fn handle_jobs(&self, runner: &mut Runner) {
        runner.handle(self, Self::work);
    }

    /// Refused while the table has an unfinished optimize job.
    pub async fn submit(
        &self,
        call: &Call,
        warehouse: &str,
        table: &Identifier,
        options: OptimizeOptions,
    ) -> Result<Id> {
        options.check()?;
        let entry = table_to_tidy(&self.catalog, call, warehouse, table).await?;
        let work = Optimize { actor: Actor::of(call), warehouse: warehouse.to_owned(), entry, options };
        self.jobs.submit_alone(call, &work, &format!("Table {table}")).await
    }

    async fn work(self, work: Optimize, progress: Progress) -> Result<Report> {
        let Optimize { actor, warehouse, entry, options } = work;
        let target = Target {
            catalog: self.catalog.clone(),
            call: actor.call(&self.db, progress.job()).await?,
            warehouse,
            entry: table_of_job(&self.db, entry).await?,
        };
        let _frugal = crate::memory::Frugal::begin();
        Run::new(self, target, options, progress).finish().await
    }
}
