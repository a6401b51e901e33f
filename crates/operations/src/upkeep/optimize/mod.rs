//! Rewrites a table's files without changing its rows.
//!
//! A job lists the files of one [`table::Version`], plans groups of files, rewrites each, and commits those whose files
//! and deletes are still as they were read. It plans again for the others.

mod delta;
mod iceberg;
mod options;
mod order;
mod outdated;
mod plan;
mod rewrite;
mod run;
mod savings;
mod sort;
mod spill;
mod table;

use sandur_catalog::{Catalog, WriteTarget};
use sandur_core::error::Result;
use sandur_core::names::Identifier;
use sandur_state::access::{Actor, Call};
use sandur_state::jobs::{Jobs, Progress, Runner, Work};
use sandur_state::{Db, Id};
use serde::{Deserialize, Serialize};

pub use self::options::OptimizeOptions;
use self::run::{Report, Run};
pub(crate) use self::savings::Savings;
use super::{table_of_job, table_to_maintain};

/// Cheap to clone.
#[derive(Clone)]
pub struct Optimizer {
    catalog: Catalog,
    db: Db,
    jobs: Jobs,
}

#[derive(Serialize, Deserialize)]
struct Optimize {
    actor: Actor,
    warehouse: String,
    entry: Id,
    options: OptimizeOptions,
    #[serde(skip)]
    connection: Option<Id>,
}

impl Work for Optimize {
    const KIND: &'static str = "optimize";

    fn connection(&self) -> Option<Id> {
        self.connection
    }

    fn subject(&self) -> Option<String> {
        Some(self.entry.to_string())
    }
}

impl Optimizer {
    pub fn new(catalog: Catalog, db: Db, jobs: Jobs) -> Self {
        Self { catalog, db, jobs }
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
        let entry = table_to_maintain(&self.catalog, call, warehouse, table).await?;
        let work = Optimize {
            actor: Actor::of(call),
            warehouse: warehouse.to_owned(),
            entry: entry.id,
            options,
            connection: Some(entry.area.connection),
        };
        self.jobs.submit_alone(call, &work, &format!("Table {table}")).await
    }

    async fn work(self, work: Optimize, progress: Progress) -> Result<Report> {
        let Optimize { actor, warehouse, entry, options, .. } = work;
        let target = WriteTarget {
            catalog: self.catalog.clone(),
            call: actor.call(&self.db, progress.job()).await?,
            warehouse,
            entry: table_of_job(&self.db, entry).await?,
        };
        let _eager_release = sandur_core::memory::EagerRelease::begin();
        Run::new(target, options, progress).finish().await
    }
}
