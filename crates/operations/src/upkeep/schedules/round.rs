//! One round of a schedule: an ordinary job for each table and step, one at a time.

use std::time::Duration;

use sandur_core::clock::{format_ms, now_ms};
use sandur_core::error::{Error, ErrorKind, Result};
use sandur_core::names::Identifier;
use sandur_state::access::{Actor, Call};
use sandur_state::jobs::{Progress, Work};
use sandur_state::{Entry, Id, JobStatus};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{ScheduleDetails, ScheduleSpec, Schedules};

const TABLES_PER_QUERY: usize = 500;
const FAILURES_LISTED: usize = 100;
const CANCEL_CHECK: Duration = Duration::from_millis(500);

#[derive(Serialize, Deserialize)]
pub(super) struct Round {
    pub schedule: Id,
    pub warehouse: String,
    pub actor: Actor,
}

impl Work for Round {
    const KIND: &'static str = "upkeep";

    fn subject(&self) -> Option<String> {
        Some(self.schedule.to_string())
    }
}

#[derive(Clone, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
#[schema(as = ScheduleLastRun)]
pub struct LastRound {
    #[schema(value_type = String)]
    pub job: Id,
    /// `failed` if the round itself failed, or any table did.
    pub status: JobStatus,
    pub finished_at: String,
    #[serde(flatten)]
    pub tally: Tally,
    /// Why the round ended early.
    pub error: Option<String>,
}

#[derive(Clone, Default, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
#[schema(as = ScheduleTally)]
pub struct Tally {
    pub tables_done: u64,
    /// Those that are read-only, linked, or of a kind that another system keeps.
    pub tables_skipped: u64,
    pub tables_failed: u64,
    /// The first 100.
    pub failures: Vec<Failure>,
}

#[derive(Clone, Serialize, Deserialize, ToSchema)]
#[schema(as = ScheduleFailure)]
pub struct Failure {
    #[schema(value_type = Object)]
    pub table: Identifier,
    pub code: Option<String>,
    pub details: String,
}

impl Tally {
    fn count(&mut self, table: Identifier, outcome: Result<()>) {
        let Err(error) = outcome else {
            self.tables_done += 1;
            return;
        };
        self.tables_failed += 1;
        if self.failures.len() < FAILURES_LISTED {
            let code = error.code().map(str::to_owned);
            let details = error.message().to_owned();
            self.failures.push(Failure { table, code, details });
        }
    }

    fn tables(&self) -> u64 {
        self.tables_done + self.tables_skipped + self.tables_failed
    }
}

/// The code and details of each failure in a stored last round.
pub(crate) fn schedule_failures(last_run: &serde_json::Value) -> Result<Vec<(String, String)>> {
    let LastRound { error, tally, .. } = LastRound::deserialize(last_run).map_err(Error::internal)?;
    let mut failures = Vec::from_iter(error.map(|details| ("run-failed".to_owned(), details)));
    for Failure { table, code, details } in tally.failures {
        failures.push((code.unwrap_or_else(|| "table-failed".to_owned()), format!("{table}: {details}")));
    }
    Ok(failures)
}

pub(super) async fn run(schedules: Schedules, round: Round, progress: Progress) -> Result<Tally> {
    let mut tally = Tally::default();
    let outcome =
        Visitor { schedules: &schedules, round: &round, progress: &progress }.visit(&mut tally).await;
    let status = match &outcome {
        Ok(()) if tally.tables_failed == 0 => JobStatus::Succeeded,
        Err(_) if progress.is_cancelled() => JobStatus::Cancelled,
        _ => JobStatus::Failed,
    };
    let last = LastRound {
        job: progress.job(),
        status,
        finished_at: format_ms(now_ms()),
        tally: tally.clone(),
        error: outcome.as_ref().err().map(Error::to_string),
    };
    schedules.db.record_upkeep(round.schedule, &last).await?;
    outcome.map(|()| tally)
}

struct Visitor<'a> {
    schedules: &'a Schedules,
    round: &'a Round,
    progress: &'a Progress,
}

impl Visitor<'_> {
    async fn settings(&self) -> Result<Option<serde_json::Value>> {
        Ok(self.schedules.db.upkeep(self.round.schedule).await?.map(|stored| stored.settings))
    }

    async fn call(&self) -> Result<Call> {
        self.round.actor.call(&self.schedules.db, self.progress.job()).await
    }

    async fn visit(&self, tally: &mut Tally) -> Result<()> {
        let Schedules { db, .. } = self.schedules;
        let Some(stored) = db.upkeep(self.round.schedule).await? else {
            // The schedule's settings were deleted with its warehouse.
            let mut tx = db.begin().await?;
            tx.delete_schedule(self.round.schedule).await?;
            return tx.commit().await;
        };
        let at_start = Some(stored.settings.clone());
        let spec = ScheduleDetails::try_from(stored)?.settings;
        let scope = self.schedules.managed_scope(&self.call().await?, &self.round.warehouse, &spec).await?;
        let Some(&warehouse) = scope.first() else { return Ok(()) };
        let Some(root) = scope.last() else { return Ok(()) };
        if let (Some(namespace), Some(name)) = (&spec.namespace, &spec.table) {
            let table = Identifier::new(namespace.clone(), name.clone())?;
            let outcome = self.maintain(&table, &spec).await;
            tally.count(table, outcome);
            return self.progress.report(1, Some(1));
        }
        let mut after = (spec.namespace.as_ref().map(|name| name.path()).unwrap_or_default(), String::new());
        loop {
            let tables =
                db.tables_of_warehouse(warehouse, (&after.0, &after.1), TABLES_PER_QUERY as i64).await?;
            let Some(last) = tables.last() else { return Ok(()) };
            after = (last.identifier.namespace.path(), last.identifier.name.clone());
            for entry in tables.into_iter().filter(|entry| entry.lineage.contains(root)) {
                if self.settings().await? != at_start {
                    return Ok(());
                }
                if self.is_covered(&entry, &spec).await? {
                    let outcome = self.maintain(&entry.identifier, &spec).await;
                    tally.count(entry.identifier, outcome);
                } else {
                    tally.tables_skipped += 1;
                }
                self.progress.report(tally.tables(), None)?;
            }
        }
    }

    async fn is_covered(&self, entry: &Entry, spec: &ScheduleSpec) -> Result<bool> {
        if !spec.covers(entry) {
            return Ok(false);
        }
        let writable =
            self.schedules.catalog.writable(&self.call().await?, &self.round.warehouse, entry).await;
        // Any other fault shows as that table's failure.
        Ok(!writable
            .is_err_and(|error| error.code() == Some("read-only") || error.kind() == ErrorKind::NoSuchTable))
    }

    /// Vacuum comes first, so that running queries keep the files that optimize replaces until the next round.
    async fn maintain(&self, table: &Identifier, spec: &ScheduleSpec) -> Result<()> {
        let Schedules { optimizer, cleaner, .. } = self.schedules;
        let call = self.call().await?;
        let warehouse = &self.round.warehouse;
        let mut vacuumed = Ok(());
        let mut optimized = Ok(());
        if let Some(options) = &spec.vacuum {
            vacuumed = self.finish(cleaner.submit(&call, warehouse, table, options.clone()).await).await;
        }
        if let Some(options) = &spec.optimize
            && !self.progress.is_cancelled()
        {
            optimized = self.finish(optimizer.submit(&call, warehouse, table, options.clone()).await).await;
        }
        vacuumed.and(optimized)
    }

    async fn finish(&self, submitted: Result<Id>) -> Result<()> {
        let id = submitted?;
        let jobs = &self.schedules.jobs;
        let system = Call::system(self.progress.job());
        loop {
            if let Ok(job) = tokio::time::timeout(CANCEL_CHECK, jobs.wait(&system, id)).await {
                let cancelled = || Err(Error::invalid(format!("Job {id} was cancelled")));
                return job?.outcome.map_or_else(cancelled, |outcome| outcome.map(drop));
            }
            if self.progress.is_cancelled() {
                jobs.cancel(&system, id).await?;
            }
        }
    }
}
