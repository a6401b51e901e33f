//! Clears away what has expired. Every replica does this, and any step may be repeated.

use std::time::Duration;

use sandur_core::clock::{DAY_MS, HOUR_MS, MINUTE_MS, SECOND_MS, now_ms};
use sandur_core::error::Result;
use sandur_state::access::Call;
use tokio_util::sync::CancellationToken;

use crate::Catalog;
use crate::versions::EntryChange;

const STAGED_TABLE_LIFETIME_MS: i64 = 7 * DAY_MS;
const FINISHED_JOB_LIFETIME_MS: i64 = 30 * DAY_MS;
const REPEATED_JOBS_KEPT: i64 = 100;

impl Catalog {
    pub async fn run_housekeeping(self, stop: CancellationToken) {
        let undrop_ms = if self.settings.undrop_ms > 0 { self.settings.undrop_ms } else { MINUTE_MS };
        let interval =
            self.settings.translation_grace_ms.min(undrop_ms).clamp(SECOND_MS, MINUTE_MS).unsigned_abs();
        let rounds = async {
            loop {
                tokio::time::sleep(Duration::from_millis(interval)).await;
                if let Err(error) = self.clear_expired().await {
                    tracing::warn!(%error, "housekeeping failed");
                }
            }
        };
        stop.run_until_cancelled(rounds).await;
    }

    async fn clear_expired(&self) -> Result<()> {
        let now = now_ms();
        self.db.record_served_at(now).await?;
        self.db.forget_expired_receipts(now).await?;
        self.db.forget_expired_sessions(now).await?;
        self.db.forget_expired_appended_keys(now).await?;
        self.db.forget_expired_plans(now).await?;
        self.db.forget_surplus_plans().await?;
        let abandoned = EntryChange::ReleaseAbandoned { staged_before_ms: now - STAGED_TABLE_LIFETIME_MS };
        self.versions.publish(&Call::system("housekeeping"), abandoned, None).await?.into_result()?;
        self.db.forget_expired_retirements(now).await?;
        self.db.forget_inherited_files_of_absent_tables(now - DAY_MS).await?;
        self.db.forget_borrowed_folders_of_absent_tables().await?;
        self.db.forget_jobs_finished_before(now - FINISHED_JOB_LIFETIME_MS).await?;
        self.db.forget_repeated_jobs(REPEATED_JOBS_KEPT).await?;
        self.conversions.discard_interrupted().await?;
        while let Some((id, connection, garbage)) = self.db.take_garbage(now, now + HOUR_MS).await? {
            match self.folders.delete_garbage(connection, garbage).await {
                Ok(()) => self.db.forget_garbage(id).await?,
                Err(error) => {
                    tracing::warn!(%error, "cannot delete generated files; trying again in an hour");
                    if error.is_transient() {
                        // Otherwise the other connections would wait out the timeout of each of this one's items.
                        self.db.postpone_garbage(connection, now_ms() + MINUTE_MS).await?;
                    }
                }
            }
        }
        self.versions.give_up_expired_tables().await
    }
}
