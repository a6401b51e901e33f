//! Brings a conversion up to date: once for each version however many wait, and published by compare-and-swap.

use std::time::Instant;

use tracing::Instrument;
use uuid::Uuid;

use super::direction::Output;
use super::from_delta::FOOTERS_PER_LOAD;
use super::jobs::VerifyFooters;
use super::record::{Attempt, Mark, Record};
use crate::access::Call;
use crate::catalog::Catalog;
use crate::catalog::entries::{MAX_SWAP_ATTEMPTS, too_contended};
use crate::clock::now_ms;
use crate::error::{Error, ErrorKind, Result};
use crate::jobs::Jobs;
use crate::state::{Entry, Garbage, StoredConversion};

/// Footers read between two publications in the background. Loads of a table that moved wait for one batch.
const FOOTERS_IN_BACKGROUND: usize = 4096;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Effort {
    /// Convert if the source has moved, or a failure is due to be tried again.
    Load,
    /// As `Load`, but try again after any failure.
    Retry,
    /// Convert in any case, since a generated file is gone.
    Repair,
    /// Check more footers.
    Verify,
}

impl Effort {
    fn is_met_by(self, record: &Record, seen: &Result<Mark>) -> bool {
        match self {
            Self::Load => record.holds_for(seen, now_ms()),
            Self::Retry => record.failure.is_none() && record.holds_for(seen, now_ms()),
            Self::Repair | Self::Verify => false,
        }
    }
}

/// What a look at the source showed, and when it began.
struct Look {
    began: Instant,
    seen: Result<Mark>,
}

impl Catalog {
    /// Returns the entry with a record that reflects the source as of no earlier than this call.
    /// A conversion that fails is in that record, not in the result.
    pub(super) async fn refresh(&self, call: &Call, entry: Entry, effort: Effort) -> Result<Entry> {
        let record = Record::of(&entry)?;
        let look = self.look(&entry, &record).await;
        if effort.is_met_by(&record, &look.seen) {
            return Ok(entry);
        }
        let (catalog, call) = (self.clone(), call.clone());
        // In a task of its own, so that a caller who hangs up doesn't cancel it for the others.
        tokio::spawn(
            async move { catalog.refresh_in_turn(&call, entry, effort, look).await }.in_current_span(),
        )
        .await?
    }

    async fn look(&self, entry: &Entry, record: &Record) -> Look {
        Look { began: Instant::now(), seen: self.look_at_source(entry, record.known_mark()).await }
    }

    async fn refresh_in_turn(
        &self,
        call: &Call,
        mut entry: Entry,
        effort: Effort,
        mut look: Look,
    ) -> Result<Entry> {
        let arrived = look.began;
        let mut record_is_as_of = self.conversion_queues.turn(entry.id).await;
        for _ in 0..MAX_SWAP_ATTEMPTS {
            let looked_with = revision(&entry);
            let began = Instant::now();
            entry = self.reread(&entry).await?;
            if effort == Effort::Load && record_is_as_of.is_some_and(|time| time > arrived) {
                return Ok(entry);
            }
            let record = Record::of(&entry)?;
            if revision(&entry) != looked_with {
                // A managed table's source is its entry, so the look began when that was read.
                look = Look { began, ..self.look(&entry, &record).await };
            }
            if !effort.is_met_by(&record, &look.seen) {
                match self.attempt(call, &entry, record, effort, look.seen.clone()).await? {
                    Some(conversion) => entry.conversion = Some(conversion),
                    None => continue,
                }
            }
            *record_is_as_of = Some(look.began);
            return Ok(entry);
        }
        Err(too_contended())
    }

    /// Converts and publishes the outcome, good or bad. `None` if another replica published first.
    async fn attempt(
        &self,
        call: &Call,
        entry: &Entry,
        mut record: Record,
        effort: Effort,
        seen: Result<Mark>,
    ) -> Result<Option<StoredConversion>> {
        let (started, invocation_id) = (Instant::now(), Uuid::now_v7());
        let outcome = match &seen {
            Ok(_) => {
                let _slot = self.conversion_slots.acquire().await.map_err(Error::internal)?;
                let footer_budget = match &record.published {
                    // Known to hold a bad file somewhere: a sample could miss it again.
                    Some(published) if published.withdrawn => usize::MAX,
                    _ if effort == Effort::Verify => FOOTERS_IN_BACKGROUND,
                    _ => FOOTERS_PER_LOAD,
                };
                self.convert(entry, record.published.as_ref(), footer_budget, effort).await
            }
            Err(error) => Err(error.clone()),
        };
        crate::metrics::conversion_ended(outcome.is_ok(), started.elapsed());
        let (table, millis) = (&entry.identifier, started.elapsed().as_millis());
        let output = match outcome {
            Ok(output) => {
                tracing::info!(%table, %invocation_id, version = output.published.mark.version, millis, "converted");
                (record.published, record.failure) = (Some(output.published.clone()), None);
                Some(output)
            }
            // The published view still stands, and the job tries again.
            Err(error) if effort == Effort::Verify && error.is_transient() => return Err(error),
            Err(error) => {
                tracing::warn!(%table, %invocation_id, %error, millis, "conversion failed");
                if let Some(published) = &mut record.published {
                    published.withdrawn |=
                        effort == Effort::Verify && seen.as_ref().is_ok_and(|mark| *mark == published.mark);
                }
                record.fail(seen.ok(), error);
                None
            }
        };
        record.last_attempt =
            Some(Attempt { time_ms: now_ms(), invocation_id, request_id: call.request_id.to_string() });
        let published = self.publish(entry, &record, output.as_ref()).await;
        let certainly_unused = published
            .as_ref()
            .map_or_else(|error| error.kind() != ErrorKind::CommitStateUnknown, Option::is_none);
        if let Some(output) = output.filter(|_| certainly_unused)
            && let Err(error) =
                self.delete_garbage(output.area.connection, Garbage::Files(output.written)).await
        {
            tracing::warn!(%table, %error, "cannot delete the files of an unpublished conversion");
        }
        published
    }

    async fn publish(
        &self,
        entry: &Entry,
        record: &Record,
        output: Option<&Output>,
    ) -> Result<Option<StoredConversion>> {
        let claimed = entry.conversion.as_ref().and_then(|conversion| conversion.output.as_ref());
        let conversion = StoredConversion {
            revision: revision(entry) + 1,
            output: output.map(|output| &output.area).or(claimed).cloned(),
            record: serde_json::to_string(record).map_err(Error::internal)?,
        };
        let mut tx = self.db.begin().await?;
        if !tx.swap_conversion(entry.id, &conversion).await? {
            return Ok(None);
        }
        let mut queued = false;
        if let Some(Output { published, area, obsolete, .. }) = output {
            if claimed.is_none() {
                tx.claim_folder(&area.folder, entry.id).await?;
            }
            if !obsolete.is_empty() {
                let due = now_ms() + self.settings.translation_grace_ms;
                tx.discard(area.connection, &Garbage::Files(obsolete.clone()), due).await?;
            }
            queued = published.footers_verified < published.footers_total;
            if queued {
                Jobs::add(&mut tx, &Call::system("conversion"), &VerifyFooters { entry: entry.id }).await?;
            }
        }
        tx.commit().await?;
        if queued {
            self.jobs.wake();
        }
        Ok(Some(conversion))
    }
}

fn revision(entry: &Entry) -> i64 {
    entry.conversion.as_ref().map_or(0, |conversion| conversion.revision)
}
