//! Expires snapshots, and deletes the files that nothing needs.
//!
//! A run lists the table's folders first and reads its metadata afterwards, so whatever was committed in
//! between counts. Only a file that was in that listing, and that nothing then claimed, is deleted.

mod delta;
mod expiry;
mod iceberg;
mod inventory;
mod options;

use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

pub use self::options::VacuumOptions;
use super::{table_of_job, table_to_tidy};
use crate::access::{Actor, Call};
use crate::catalog::{Catalog, Sweep, Writable};
use crate::clock::now_ms;
use crate::error::{Error, Result};
use crate::jobs::{Jobs, Progress, Runner, Work};
use crate::names::Identifier;
use crate::state::{Db, Id, Kind};
use crate::storage::Location;

const LOOK_FOR_JOBS_EVERY: Duration = Duration::from_millis(250);
/// A queued job may be waiting for the very slot that the vacuum holds.
const MAX_WAIT_FOR_QUEUED_JOB: Duration = Duration::from_secs(3);

/// Cheap to clone.
#[derive(Clone)]
pub struct Cleaner {
    catalog: Catalog,
    db: Db,
    jobs: Jobs,
}

#[derive(Serialize, Deserialize)]
struct Vacuum {
    warehouse: String,
    entry: Id,
    actor: Actor,
    options: VacuumOptions,
}

impl Work for Vacuum {
    const KIND: &'static str = "vacuum";

    fn subject(&self) -> Option<String> {
        Some(self.entry.to_string())
    }
}

/// What was done, or in a dry run what would be.
#[derive(Default, Serialize)]
#[serde(rename_all = "kebab-case")]
struct Report {
    dry_run: bool,
    retention_seconds: i64,
    orphan_retention_seconds: i64,
    snapshots_expired: usize,
    refs_expired: Vec<String>,
    files_before: u64,
    bytes_before: u64,
    files_deleted: u64,
    bytes_deleted: u64,
    files_after: u64,
    bytes_after: u64,
    /// Those that nothing names, and that a later run may delete.
    files_too_young: u64,
    skipped_folders: Vec<Location>,
    /// The first of the deleted files.
    deleted: Vec<Location>,
}

impl Cleaner {
    pub fn new(catalog: Catalog, db: Db, jobs: Jobs) -> Self {
        Self { catalog, db, jobs }
    }

    pub fn handle_jobs(&self, runner: &mut Runner) {
        runner.handle(self, run);
    }

    /// Refused while the table has an unfinished vacuum.
    pub async fn submit(
        &self,
        call: &Call,
        warehouse: &str,
        table: &Identifier,
        options: VacuumOptions,
    ) -> Result<Id> {
        options.check()?;
        let entry = table_to_tidy(&self.catalog, call, warehouse, table).await?;
        let work = Vacuum { warehouse: warehouse.to_owned(), entry, actor: Actor::of(call), options };
        self.jobs.submit_alone(call, &work, &format!("Table {table}")).await
    }
}

fn refuse_if_gc_disabled(setting: Option<&str>) -> Result<()> {
    match setting {
        Some(value) if !value.eq_ignore_ascii_case("true") => {
            let message = format!(
                "The table has gc.enabled={value:.20}, so other tables may use its files. If none does, set it to true"
            );
            Err(Error::refused("gc-disabled", message))
        }
        _ => Ok(()),
    }
}

struct Run {
    cleaner: Cleaner,
    call: Call,
    work: Vacuum,
    progress: Progress,
    /// Ages count from here, so that no file that is written during the run is old enough.
    started_ms: i64,
}

async fn run(cleaner: Cleaner, work: Vacuum, progress: Progress) -> Result<Report> {
    vacuum(cleaner, work, progress).await.map_err(|error| match error.code().map(str::to_owned) {
        Some(code) => error.context(format_args!("Cannot vacuum ({code})")),
        None => error,
    })
}

async fn vacuum(cleaner: Cleaner, work: Vacuum, progress: Progress) -> Result<Report> {
    let call = work.actor.call(&cleaner.db, progress.job()).await?;
    let run = Run { cleaner, call, work, progress, started_ms: now_ms() };
    let table = run.table().await?;
    let sweep = run.cleaner.catalog.sweep_of(&table.entry).await?;
    run.wait_for_other_jobs(&sweep).await?;
    let mut report = Report { dry_run: run.work.options.dry_run, ..Report::default() };
    let inventory = match table.entry.kind {
        Kind::Delta => Box::pin(delta::survey(&run, &table, &sweep)).await?,
        _ => Box::pin(iceberg::survey(&run, &table, &sweep, &mut report)).await?,
    };
    // A survey takes time, in which the table may have been dropped, or another linked into its folder.
    let sweep = run.cleaner.catalog.sweep_of(&run.table().await?.entry).await?;
    inventory.delete_unneeded(&sweep, &run.progress, &mut report).await?;
    Ok(report)
}

impl Run {
    /// As it is now.
    async fn table(&self) -> Result<Writable> {
        let entry = table_of_job(&self.cleaner.db, self.work.entry).await?;
        self.cleaner.catalog.writable(&self.call, &self.work.warehouse, &entry).await
    }

    fn stop_if_cancelled(&self) -> Result<()> {
        self.progress.report(0, None)
    }

    /// Waits for the jobs that may need files which the table doesn't name. True if there were any.
    async fn wait_for_other_jobs(&self, sweep: &Sweep) -> Result<bool> {
        if self.work.options.dry_run {
            return Ok(false);
        }
        let (mut has_waited, mut last_running) = (false, Instant::now());
        loop {
            let mut others = Vec::new();
            for &table in &sweep.tables {
                others.extend(self.cleaner.db.jobs_using_files_of(table).await?);
            }
            let Some((other, _)) = others.first() else { return Ok(has_waited) };
            if others.iter().any(|&(_, is_running)| is_running) {
                last_running = Instant::now();
            } else if last_running.elapsed() > MAX_WAIT_FOR_QUEUED_JOB {
                let message =
                    format!("The queued job {other} may need the table's files. Vacuum when it has ended");
                return Err(Error::unavailable(message).with_code("table-busy"));
            }
            has_waited = true;
            self.stop_if_cancelled()?;
            tokio::time::sleep(LOOK_FOR_JOBS_EVERY).await;
        }
    }
}
