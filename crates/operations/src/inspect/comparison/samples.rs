//! Counts and samples the rows in which two sides differ.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::RecordBatch;
use futures::TryStreamExt;
use sandur_core::cpu::compute;
use sandur_core::error::{Error, Result};
use sandur_state::access::Call;
use serde::{Deserialize, Serialize};
use serde_json::Value as Json;
use utoipa::ToSchema;

use super::terms::{Terms, TermsOfSide};
use crate::inspect::Inspector;
use crate::inspect::difference::{Change, difference, identified};
use crate::inspect::digest::{Digest, row_digests};
use crate::inspect::json::row_json;
use crate::inspect::selection::{RowSet, Selection};
use crate::inspect::tally::RowId;

/// Of each kind.
const MAX_SAMPLES: usize = 20;
/// A longer value is shown as the start of its JSON text.
const MAX_SHOWN_BYTES: usize = 1000;

#[derive(Clone, Default, Serialize, Deserialize, ToSchema)]
pub struct DifferenceCounts {
    /// Rows that only the source has.
    pub missing: u64,
    /// Rows that only the target has.
    pub extra: u64,
    /// Keys whose row has other values in the target.
    pub differing: u64,
}

#[derive(Clone, Serialize, Deserialize, ToSchema)]
pub struct DifferenceSamples {
    pub missing: Vec<DifferenceSample>,
    pub extra: Vec<DifferenceSample>,
    pub differing: Vec<DifferenceSample>,
}

#[derive(Clone, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
pub struct DifferenceSample {
    /// The row on each side that has it.
    pub source: Option<Json>,
    pub target: Option<Json>,
    /// Of a differing row: where it differs.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub columns: Vec<String>,
    /// Whether the other side has gained the row since its pin. Null if its newest version couldn't be read.
    pub arrived_since_pin: Option<bool>,
}

struct SampledRow {
    id: RowId,
    json: Json,
    values: Vec<Digest>,
}

impl SampledRow {
    fn new(batch: &RecordBatch, row: usize, selection: &Selection) -> Result<Self> {
        let batch = batch.slice(row, 1);
        let mut json = row_json(&selection.fields, batch.columns(), 0)?;
        for value in json.values_mut() {
            let text = value.to_string();
            if text.len() > MAX_SHOWN_BYTES {
                *value = format!("{}…", &text[..text.floor_char_boundary(MAX_SHOWN_BYTES)]).into();
            }
        }
        let mut values = Vec::new();
        for column in 0..batch.num_columns() {
            values.extend(row_digests(&batch.project(&[column]).map_err(Error::internal)?)?);
        }
        let id = RowId::of_rows(&batch, &selection.key)?.pop().unwrap_or_default();
        Ok(Self { id, json: json.into(), values })
    }
}

#[derive(Default)]
struct Sampler {
    counts: DifferenceCounts,
    missing: Vec<SampledRow>,
    extra: Vec<SampledRow>,
    differing: Vec<SampledRow>,
    /// The target's row for each of `differing`, by key.
    counterparts: HashMap<[u8; 16], SampledRow>,
}

impl Sampler {
    fn take(
        &mut self,
        change: Change,
        batch: &RecordBatch,
        [source, target]: &[Arc<Selection>; 2],
    ) -> Result<()> {
        let (count, samples, selection) = match change {
            Change::Delete => (&mut self.counts.missing, &mut self.missing, source),
            Change::Insert => (&mut self.counts.extra, &mut self.extra, target),
            Change::UpdatePreimage => (&mut self.counts.differing, &mut self.differing, source),
            Change::UpdatePostimage => return self.take_counterparts(batch, target),
        };
        *count += batch.num_rows() as u64;
        for row in 0..batch.num_rows().min(MAX_SAMPLES - samples.len()) {
            samples.push(SampledRow::new(batch, row, selection)?);
        }
        Ok(())
    }

    fn take_counterparts(&mut self, batch: &RecordBatch, selection: &Selection) -> Result<()> {
        if self.counterparts.len() == self.differing.len() {
            return Ok(());
        }
        for (row, id) in RowId::of_rows(batch, &selection.key)?.into_iter().enumerate() {
            if self.differing.iter().any(|sampled| sampled.id.key == id.key) {
                self.counterparts.insert(id.key, SampledRow::new(batch, row, selection)?);
            }
        }
        Ok(())
    }
}

/// How many more times some rows are in a side's newest version than at its pin. `None` if that is unknown.
type Gains = Option<HashMap<RowId, i64>>;

impl Inspector {
    pub(super) async fn sample(
        &self,
        call: &Call,
        terms: &Terms,
        [source, target]: [RowSet; 2],
    ) -> Result<(DifferenceCounts, DifferenceSamples)> {
        let selections = [source.selection.clone(), target.selection.clone()];
        let mut changes = difference(source, target, self.memory.clone()).await?;
        let mut sampler = Sampler::default();
        while let Some((change, batch)) = changes.try_next().await? {
            let selections = selections.clone();
            sampler = compute(move || sampler.take(change, &batch, &selections).map(|()| sampler)).await?;
        }
        let Sampler { counts, missing, extra, differing, counterparts } = sampler;
        let of_source = missing.iter().chain(&differing).map(|row| row.id).collect();
        let of_target = extra.iter().chain(counterparts.values()).map(|row| row.id).collect();
        let in_target = self.gains(call, &terms.target, &selections[1], of_source).await;
        let in_source = self.gains(call, &terms.source, &selections[0], of_target).await;

        let sample = |source: Option<&SampledRow>, target: Option<&SampledRow>| {
            let has_arrived = [(source, &in_target), (target, &in_source)].map(|(row, gains)| match row {
                Some(row) => gains.as_ref().map(|gains| gains.get(&row.id).is_some_and(|&gain| gain > 0)),
                None => Some(false),
            });
            let values =
                source.zip(target).into_iter().flat_map(|(old, new)| old.values.iter().zip(&new.values));
            DifferenceSample {
                source: source.map(|row| row.json.clone()),
                target: target.map(|row| row.json.clone()),
                columns: values
                    .zip(&terms.columns)
                    .filter(|((old, new), _)| old != new)
                    .map(|(_, name)| name.clone())
                    .collect(),
                arrived_since_pin: if has_arrived.contains(&Some(true)) {
                    Some(true)
                } else {
                    has_arrived[0].and(has_arrived[1])
                },
            }
        };
        let samples = DifferenceSamples {
            missing: missing.iter().map(|row| sample(Some(row), None)).collect(),
            extra: extra.iter().map(|row| sample(None, Some(row))).collect(),
            differing: differing.iter().map(|row| sample(Some(row), counterparts.get(&row.id.key))).collect(),
        };
        Ok((counts, samples))
    }

    /// The verdict rests on the pins alone, so a newer version that can't be read doesn't undo it.
    async fn gains(
        &self,
        call: &Call,
        side: &TermsOfSide,
        selection: &Arc<Selection>,
        rows: Vec<RowId>,
    ) -> Gains {
        let mut gains: HashMap<_, _> = rows.into_iter().map(|id| (id, 0)).collect();
        let counted = async {
            let table = self.reopen(call, &side.pin).await?;
            if gains.is_empty() || table.newest == table.snapshot.version {
                return Ok(());
            }
            let before = table.snapshot.files().await?;
            let after = table.snapshot.files_of(table.newest).await?;
            let [old, new] = RowSet::between(before, after, selection);
            for (rows, sign) in [(old, -1), (new, 1)] {
                let mut batches = identified(&rows);
                while let Some((ids, _)) = batches.try_next().await? {
                    for id in ids {
                        gains.entry(id).and_modify(|gain| *gain += sign);
                    }
                }
            }
            Ok::<_, Error>(())
        };
        let counted = counted
            .await
            .inspect_err(|error| tracing::warn!(%error, "cannot look for rows that arrived since a pin"));
        counted.ok().map(|()| gains)
    }
}
