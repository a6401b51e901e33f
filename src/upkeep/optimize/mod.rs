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
use crate::access::{Actor, Call, Level};
use crate::catalog::{Catalog, Sort};
use crate::error::{Error, ErrorKind, Result};
use crate::jobs::{Jobs, Progress, Runner, Work};
use crate::names::Identifier;
use crate::state::{Db, Id, Kind};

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

    /// Refused with the code `not-managed` or `read-only` for a table that isn't ours to rewrite, and with
    /// [`ErrorKind::InUse`] while the table has an unfinished optimize job.
    pub async fn submit(
        &self,
        call: &Call,
        warehouse: &str,
        table: &Identifier,
        options: OptimizeOptions,
    ) -> Result<Id> {
        options.check()?;
        let entry = self.catalog.entry(call, warehouse, table, Sort::Table, Level::Write).await?;
        if !matches!(entry.kind, Kind::Managed | Kind::Delta) {
            let message = format!(
                "{table} is an Iceberg table that Sandur doesn't manage. Compact it with its own engine, or import it"
            );
            return Err(Error::refused("not-managed", message));
        }
        self.catalog.writable(call, warehouse, &entry).await?;
        let work =
            Optimize { actor: Actor::of(call), warehouse: warehouse.to_owned(), entry: entry.id, options };
        self.jobs.submit_alone(call, &work, &format!("Table {table}")).await
    }

    async fn work(self, work: Optimize, progress: Progress) -> Result<Report> {
        let Optimize { actor, warehouse, entry, options } = work;
        let dropped = || Error::new(ErrorKind::NoSuchTable, "The table has been dropped");
        let target = Target {
            catalog: self.catalog.clone(),
            call: actor.call(&self.db, progress.job()).await?,
            warehouse,
            entry: self.db.entry(entry).await?.ok_or_else(dropped)?,
        };
        let _frugal = crate::memory::Frugal::begin();
        Run::new(self, target, options, progress).finish().await
    }
}
