//! Compares two pinned versions, of two tables or of one, and keeps the outcome.

mod record;
mod samples;
mod terms;

use record::Outcome;
pub use record::{Comparison, Verdict};
use sandur_core::clock::now_ms;
use sandur_core::error::{Error, Result, ensure};
use sandur_core::names::{Identifier, NamespaceName};
use sandur_core::secret::sha256_hex;
use sandur_state::access::{Actor, Call};
use sandur_state::jobs::{Jobs, Progress, Work};
use sandur_state::{Id, StoredComparison};
use sandur_table::Snapshot;
use serde::{Deserialize, Serialize};
use terms::{Terms, TermsOfSide};
use utoipa::ToSchema;

use super::history::LastDataChange;
use super::pin::Pin;
use super::selection::{ColumnRange, RowSet};
use super::{Inspector, unless_cancelled};

#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "kebab-case", deny_unknown_fields)]
pub struct ComparisonRequest {
    source: TableToCompare,
    target: TableToCompare,
    /// By default, all of them.
    columns: Option<Vec<String>>,
    /// The columns that identify a row. With them, rows that differ are counted and sampled.
    #[serde(default)]
    key: Vec<String>,
    range: Option<ColumnRange>,
    /// Answer `no-new-data` if neither side's data has changed since the same comparison was last made.
    #[serde(default)]
    only_if_changed: bool,
    /// Answer `not-ready` while one side's `delta-version` property is behind the other's Delta version.
    #[serde(default)]
    wait_for_mirror: bool,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct TableToCompare {
    namespace: NamespaceName,
    name: String,
    /// By default, the newest.
    version: Option<String>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) struct ComparisonJob {
    actor: Actor,
    terms: Terms,
    only_if_changed: bool,
    is_mirror_behind: bool,
}

impl Work for ComparisonJob {
    const KIND: &'static str = "comparison";

    fn connection(&self) -> Option<Id> {
        self.terms.source.pin.connection
    }
}

/// One side, as a comparison finds it at its start.
struct PinnedSide {
    terms: TermsOfSide,
    snapshot: Snapshot,
    /// A mirror names the version that it shows, which says how far behind it is only if versions count up.
    is_sequential: bool,
}

impl PinnedSide {
    /// A mirror that names no version has not written its first, and so counts as behind.
    fn is_behind(&self, source: &Self) -> bool {
        source.is_sequential && self.snapshot.mirrored_version < source.snapshot.version
    }

    fn has(&self, column: &str) -> bool {
        self.snapshot.fields.iter().any(|field| field.name == column)
    }
}

impl Inspector {
    pub async fn start_comparison(
        &self,
        call: &Call,
        warehouse: &str,
        request: ComparisonRequest,
    ) -> Result<Id> {
        let source = self.pin_side(call, warehouse, request.source).await?;
        let target = self.pin_side(call, warehouse, request.target).await?;
        ensure!(request.columns.as_ref().is_none_or(|columns| !columns.is_empty()), "`columns` is empty");
        ensure!(
            !request.wait_for_mirror || source.is_sequential || target.is_sequential,
            "`wait-for-mirror` needs a Delta table on one side"
        );
        let source_is_mirror = !source.is_sequential
            || (target.is_sequential
                && source.snapshot.mirrored_version.is_some()
                && target.snapshot.mirrored_version.is_none());
        let is_behind = if source_is_mirror { source.is_behind(&target) } else { target.is_behind(&source) };

        let (columns, unmatched_columns) =
            request.columns.map(|named| (named, Vec::new())).unwrap_or_else(|| {
                let extra = target.snapshot.fields.iter().filter(|field| !source.has(&field.name));
                let names = source.snapshot.fields.iter().chain(extra).map(|field| field.name.clone());
                names.partition(|name| source.has(name) && target.has(name))
            });
        let key = request.key;
        let range = request.range;
        let terms =
            Terms { source: source.terms, target: target.terms, columns, unmatched_columns, key, range };
        let selections =
            [terms.select(&terms.source, &source.snapshot)?, terms.select(&terms.target, &target.snapshot)?];
        let sides = [&terms.source, &terms.target].map(|side| (side.pin.entry, &side.pin.table_id));
        let fields = selections.each_ref().map(|selection| &selection.fields);
        // A commit without data can change these, and with them the values, as when a column is replaced.
        let rules = [&source.snapshot.reading_rules, &target.snapshot.reading_rules];
        let subject =
            serde_json::to_vec(&(sides, fields, rules, &terms.unmatched_columns, &terms.key, &terms.range));
        let subject = sha256_hex(&subject.map_err(Error::internal)?);

        let warehouse = self.catalog.namespaces.warehouse(call, warehouse).await?.id;
        let job = ComparisonJob {
            actor: Actor::of(call),
            terms,
            only_if_changed: request.only_if_changed,
            is_mirror_behind: request.wait_for_mirror && is_behind,
        };
        let terms = serde_json::to_value(&job.terms).map_err(Error::internal)?;
        let mut tx = self.db.begin().await?;
        self.jobs.check_room(&mut tx, call).await?;
        let id = Jobs::add(&mut tx, call, &job).await?;
        let stored = StoredComparison {
            id,
            warehouse,
            terms,
            outcome: serde_json::Value::Null,
            created_at_ms: now_ms(),
        };
        tx.insert_comparison(&stored, &subject).await?;
        tx.commit_with(call.receipt(), id).await.inspect(|_| self.jobs.wake())
    }

    async fn pin_side(&self, call: &Call, warehouse: &str, side: TableToCompare) -> Result<PinnedSide> {
        let (entry, table) = self.open(call, warehouse, &Identifier::new(side.namespace, side.name)?).await?;
        let (pin, snapshot) = Pin::take(&entry, &*table, side.version.as_deref()).await?;
        let data_version = LastDataChange::at(&*table, pin.version).await?.version;
        let terms = TermsOfSide { pin, lineage: entry.lineage, data_version };
        Ok(PinnedSide { terms, snapshot, is_sequential: table.has_sequential_versions() })
    }

    /// The job's result has no samples: its owner can read it even after losing their grants.
    pub(super) async fn run_comparison(self, job: ComparisonJob, progress: Progress) -> Result<Comparison> {
        let id = progress.job();
        let compared = unless_cancelled(&progress, Box::pin(self.compare(&job, &progress))).await;
        let failed =
            |error: &Error| Outcome { error: Some(error.message().to_owned()), ..Outcome::default() };
        let outcome = compared.as_ref().map_or_else(failed, Outcome::clone);
        let has_read =
            matches!(outcome.verdict, Some(Verdict::Pass | Verdict::FailCount | Verdict::FailField));
        let stored = self.db.finish_comparison(id, &outcome, has_read).await?;
        compared?;
        let stored = stored.ok_or_else(|| record::absent(id))?;
        Ok(record::Record::of(stored)?.shown(false))
    }

    async fn compare(&self, job: &ComparisonJob, progress: &Progress) -> Result<Outcome> {
        let _eager_release = sandur_core::memory::EagerRelease::begin();
        let terms = &job.terms;
        let call = job.actor.call(&self.db, progress.job()).await?;
        let source = self.reopen(&call, &terms.source.pin).await?;
        let target = self.reopen(&call, &terms.target.pin).await?;
        if job.is_mirror_behind {
            return Ok(Outcome { verdict: Some(Verdict::NotReady), ..Outcome::default() });
        }
        if job.only_if_changed
            && let Some(previous) = self.unchanged_since(progress.job(), terms).await?
        {
            return Ok(Outcome {
                verdict: Some(Verdict::NoNewData),
                previous: Some(previous),
                ..Outcome::default()
            });
        }
        let of_source = terms.select(&terms.source, &source.snapshot)?;
        let of_target = terms.select(&terms.target, &target.snapshot)?;
        let source_files = source.snapshot.files().await?;
        let target_files = target.snapshot.files().await?;
        let first = source_files.len() as u64;
        let total = (source_files.len() + target_files.len()) as u64;
        let report = |done| progress.report(done, Some(total));
        let old = self.fingerprint(&source, &source_files, &of_source, &report).await?;
        let new = self.fingerprint(&target, &target_files, &of_target, &|done| report(first + done)).await?;

        let verdict = if old.rows != new.rows {
            Verdict::FailCount
        } else if old.hash != new.hash || !terms.unmatched_columns.is_empty() {
            Verdict::FailField
        } else {
            Verdict::Pass
        };
        let mut outcome = Outcome { verdict: Some(verdict), ..Outcome::default() };
        if old.hash != new.hash && !terms.key.is_empty() {
            let rows = [RowSet::of(source_files, &of_source), RowSet::of(target_files, &of_target)];
            let (counts, samples) = self.sample(&call, terms, rows).await?;
            outcome.differences = Some(counts);
            outcome.samples = Some(samples);
        }
        Ok(Outcome { source: Some(old), target: Some(new), ..outcome })
    }
}
