//! Brings a conversion up to date, once for each version however many wait.

use std::time::Instant;

use futures::future::join;
use sandur_core::error::Result;
use sandur_core::{cpu, trace};
use sandur_state::Entry;
use sandur_state::access::Call;
use tracing::Instrument;

use super::Conversions;
use super::direction::SourceCheck;
use super::mode::RefreshMode;
use super::record::Record;
use super::run::conversion_revision;
use crate::attempts::{MAX_SWAP_ATTEMPTS, too_contended};
use crate::events::Sighting;

impl Conversions {
    /// Returns the entry with a record that reflects the source as of no earlier than this call.
    /// A conversion that fails is in that record, not in the result.
    #[sandur_core::boxed]
    pub(super) async fn refresh(&self, call: &Call, entry: Entry, mode: RefreshMode) -> Result<Entry> {
        let record = Record::of(&entry)?;
        let look = self.look(&entry, &record).await;
        if mode.is_met_by(&record, &self.options_key(&entry)?, &look.seen)
            && !is_move_due(&entry, &record, &look)
        {
            self.record_delta_commits(&entry, &look).await;
            return Ok(entry);
        }
        // Side by side, so that the events add nothing to the wait for a conversion.
        let sighting = self.record_delta_commits(&entry, &look);
        join(self.wait_and_refresh(call, entry.clone(), mode, look), sighting).await.0
    }

    /// Turns the commits that a look at a Delta log has found into events. `Sources` does that for Iceberg tables.
    pub(super) fn record_delta_commits<'a>(
        &'a self,
        entry: &'a Entry,
        look: &SourceCheck,
    ) -> impl Future<Output = ()> + Send + use<'a> {
        let sighting = look.log.clone().and_then(|log| Sighting::of_delta_log(log, look.began).ok());
        async move {
            if let Some(sighting) = sighting {
                self.sources.sightings.record(entry, sighting).await;
            }
        }
    }

    async fn wait_and_refresh(
        &self,
        call: &Call,
        entry: Entry,
        mode: RefreshMode,
        look: SourceCheck,
    ) -> Result<Entry> {
        // A caller who gives up leaves the queue, so retries don't pile up behind a long conversion.
        let mut turn = self.queues.turn(entry.id).await;
        let conversions = self.clone();
        let call = call.clone();
        // In a task of its own, so that a caller who gives up doesn't cancel it for the others.
        let work = async move { conversions.refresh_in_turn(&call, entry, mode, look, &mut turn).await };
        self.tasks.spawn_on(trace::in_current(work.in_current_span()), &cpu::foreground()).await?
    }

    async fn refresh_in_turn(
        &self,
        call: &Call,
        mut entry: Entry,
        mut mode: RefreshMode,
        mut look: SourceCheck,
        record_is_as_of: &mut Option<Instant>,
    ) -> Result<Entry> {
        let arrived = look.began;
        for _ in 0..MAX_SWAP_ATTEMPTS {
            let began = Instant::now();
            let current = self.versions.reread(&entry).await?;
            let has_changed = conversion_revision(&current) != conversion_revision(&entry)
                || current.shortcut != entry.shortcut;
            entry = current;
            let record = Record::of(&entry)?;
            let options = self.options_key(&entry)?;
            let is_recent = record_is_as_of.is_some_and(|time| time > arrived);
            if mode == RefreshMode::Load && is_recent && record.is_for(&options) {
                return Ok(entry);
            }
            if has_changed {
                // A managed table's source is its entry, so the look began when that was read.
                look = SourceCheck { began, ..self.look(&entry, &record).await };
                self.record_delta_commits(&entry, &look).await;
            }
            if !mode.is_met_by(&record, &options, &look.seen) || is_move_due(&entry, &record, &look) {
                if self.wait_for_other_replicas(entry.id).await? {
                    continue;
                }
                let Some(conversion) = self.attempt(call, &entry, record, mode, &look).await? else {
                    continue;
                };
                // A move converts nothing, so it neither catches up with the source nor ends a failure.
                if look.placement.moves(&entry) && conversion.output.as_ref() != entry.generated_area() {
                    if mode == RefreshMode::Load {
                        mode = RefreshMode::Retry;
                    }
                    continue;
                }
                entry.conversion = Some(conversion);
            }
            *record_is_as_of = Some(look.began);
            return Ok(entry);
        }
        Err(too_contended())
    }
}

/// After a failure, the files move with the next attempt.
fn is_move_due(entry: &Entry, record: &Record, look: &SourceCheck) -> bool {
    record.failure.is_none() && look.placement.moves(entry)
}
