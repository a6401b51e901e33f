//! A Delta table's rollback, which is a `RESTORE` commit.

use std::time::Duration;

use async_trait::async_trait;
use sandur_catalog::{DeltaBase, DeltaCommitter};
use sandur_core::error::{Error, Result};
use sandur_delta::table::{Change, Restore, TOMBSTONE_RETENTION};
use sandur_delta::write;
use sandur_table::commit::{Prepared, RetryPolicy, Transaction, commit};

use super::{RolledBack, Run};

/// With the token, the `appId` whose version is that of the rollback's commit.
const APPLICATION_PREFIX: &str = "sandur-rollback-";
const VACUUM_POLL_INTERVAL: Duration = Duration::from_millis(100);

pub(super) async fn roll_back(run: &Run) -> Result<RolledBack> {
    // A vacuum that is deleting has chosen its files already. Any other gives way to this job.
    while run.db.is_vacuum_running_in(&run.target.entry.area.folder).await? {
        run.progress.report(0, None)?;
        tokio::time::sleep(VACUUM_POLL_INTERVAL).await;
    }
    let committer = DeltaCommitter::new(run.target.clone());
    let mut base = None;
    let result = commit(&committer, &mut base, RestoreVersion { run }, RetryPolicy::for_job()).await?;
    // The commit stands if this fails, so a failure is only logged.
    if let Some(DeltaBase { store, head, .. }) = &mut base
        && result.committed
        && head.is_checkpoint_due()
        && let Err(error) = head.checkpoint(store).await
    {
        tracing::warn!(table = %run.target.entry.identifier, %error, "cannot write a checkpoint");
    }
    Ok(result)
}

struct RestoreVersion<'a> {
    run: &'a Run,
}

#[async_trait]
impl Transaction<DeltaCommitter> for RestoreVersion<'_> {
    type Output = RolledBack;

    async fn prepare(&mut self, base: &DeltaBase) -> Result<Prepared<Change, RolledBack>> {
        let run = self.run;
        let DeltaBase { store, head, .. } = base;
        let app_id = format!("{APPLICATION_PREFIX}{}", run.work.token);
        if let Some((_, version)) = head.transaction(&app_id) {
            return Ok(Prepared::Abort(run.result(version.saturating_sub(1), version)));
        }
        let next = head.next_version()?;
        let newest = next - 1;
        run.check_newest(Some(newest))?;
        if run.work.version == newest {
            return Ok(Prepared::Abort(run.result(newest, newest)));
        }

        let version = u64::try_from(run.work.version).map_err(|_| {
            Error::refused(
                "version-unavailable",
                "No Delta version is negative. Pick one from the table's history",
            )
        })?;
        let Restore { mut change, files, returning } = head.restore(store, version).await?;
        run.check_files(store, files).await?;
        // Nothing shows whether another system is vacuuming a linked table.
        if run.target.entry.shortcut.is_some()
            && !run.work.force
            && let Some(file) = head.first_expired(store, returning).await?
        {
            let message = format!(
                "The version needs {file}, which was removed longer ago than the table's \
                 `{TOMBSTONE_RETENTION}`, so another writer's VACUUM may be deleting it. If none runs, \
                 add \"force\": true"
            );
            return Err(Error::refused("beyond-retention", message));
        }
        let last_updated = Some(change.info.timestamp);
        change.transactions.push(write::Transaction { app_id, version: next, last_updated });
        Ok(Prepared::Commit(change, run.result(newest, next)))
    }
}
