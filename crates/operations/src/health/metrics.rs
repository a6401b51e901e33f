//! Counts the problems of all warehouses for the metrics, when those are asked for.

use std::time::{Duration, Instant};

use sandur_catalog::mirror::mirror_failure;
use sandur_core::error::{Error, Result};
use sandur_core::metrics::{health_checked, set_health_problems};
use sandur_state::Sweep;
use serde_json::json;

use super::Health;
use super::problem::ProblemKind;

/// Requests for metrics have no rate limit, so they can make the database count no more often than this.
const COUNT_EVERY: Duration = Duration::from_secs(1);
/// The other metrics are needed most when the database doesn't answer.
const COUNT_TIMEOUT: Duration = Duration::from_secs(2);

pub(super) fn start_at_zero() {
    ProblemKind::ALL.into_iter().for_each(|kind| set(kind, 0));
    Sweep::ALL.into_iter().for_each(|sweep| health_checked(sweep.as_str(), 0));
}

fn set(kind: ProblemKind, count: i64) {
    set_health_problems(json!(kind).as_str().unwrap_or_default(), count);
}

impl Health {
    /// The last counts stay if the database fails.
    pub async fn update_metrics(&self) {
        let Ok(mut counted) = self.counted.try_lock() else { return };
        if counted.is_some_and(|time| time.elapsed() < COUNT_EVERY) {
            return;
        }
        set(ProblemKind::ExpiringCertificate, self.certificate_problem().is_some().into());
        let outcome = tokio::time::timeout(COUNT_TIMEOUT, self.count_problems()).await;
        if let Err(error) = outcome.unwrap_or_else(|_| Err(Error::unavailable("The database is slow"))) {
            tracing::warn!(%error, "cannot count the problems for the metrics");
        }
        *counted = Some(Instant::now());
    }

    #[sandur_core::boxed]
    async fn count_problems(&self) -> Result<()> {
        let counts = self.db.count_problems().await?;
        set(ProblemKind::UnreadableTable, counts.sources);
        set(ProblemKind::FailedConversion, counts.conversions);
        set(ProblemKind::NeedsOptimize, counts.files);
        set(ProblemKind::FailedSchedule, counts.schedules);
        let mut mirrors = 0;
        for record in self.db.failed_mirror_records().await? {
            mirrors += i64::from(mirror_failure(&record)?.is_some());
        }
        set(ProblemKind::StoppedMirror, mirrors);
        set(ProblemKind::UnreadableFolder, self.db.troubled_folders().await?.len() as i64);
        set(ProblemKind::FailedImport, self.failed_imports().await?.len() as i64);
        set(ProblemKind::InterruptedJob, self.interrupted_jobs().await?.len() as i64);
        set(ProblemKind::UnreachableConnection, self.db.troubled_connections().await?.len() as i64);
        Ok(())
    }
}
