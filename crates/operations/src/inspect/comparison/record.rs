//! What is kept of a comparison, and who may see it.

use std::collections::HashMap;
use std::fmt::Display;

use sandur_catalog::{Page, PageRequest};
use sandur_core::clock::format_ms;
use sandur_core::error::{Error, ErrorKind, Result};
use sandur_core::names::NamespaceName;
use sandur_state::access::{Call, Level};
use sandur_state::{Id, StoredComparison};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::samples::{DifferenceCounts, DifferenceSamples};
use super::terms::{Terms, TermsOfSide};
use crate::inspect::Inspector;
use crate::inspect::fingerprint::Fingerprint;
use crate::inspect::selection::ColumnRange;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
#[schema(as = ComparisonVerdict)]
pub enum Verdict {
    Pass,
    FailCount,
    FailField,
    NoNewData,
    NotReady,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Outcome {
    pub verdict: Option<Verdict>,
    pub error: Option<String>,
    pub source: Option<Fingerprint>,
    pub target: Option<Fingerprint>,
    pub differences: Option<DifferenceCounts>,
    pub samples: Option<DifferenceSamples>,
    pub previous: Option<EarlierComparison>,
}

#[derive(Clone, Serialize, Deserialize, ToSchema)]
pub struct EarlierComparison {
    pub id: String,
    pub verdict: Verdict,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
pub struct Comparison {
    /// Also the id of its job.
    pub id: String,
    pub created_at: String,
    /// Null until it has finished, and if it failed or was cancelled.
    pub verdict: Option<Verdict>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    pub source: ComparedTable,
    pub target: ComparedTable,
    /// Those that are compared.
    pub columns: Vec<String>,
    /// Those that only one side has. With any, the comparison can't pass.
    pub unmatched_columns: Vec<String>,
    pub key: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub range: Option<ColumnRange>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub differences: Option<DifferenceCounts>,
    /// Only where one comparison is shown.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub samples: Option<DifferenceSamples>,
    /// With `no-new-data`: the comparison whose verdict still holds.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub previous: Option<EarlierComparison>,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
pub struct ComparedTable {
    pub namespace: NamespaceName,
    pub name: String,
    /// The pin.
    pub version: Option<String>,
    pub data_version: Option<String>,
    pub fingerprint: Option<Fingerprint>,
}

pub(super) struct Record {
    id: Id,
    created_at_ms: i64,
    terms: Terms,
    outcome: Outcome,
}

impl Record {
    pub fn of(stored: StoredComparison) -> Result<Self> {
        let outcome: Option<Outcome> = serde_json::from_value(stored.outcome).map_err(Error::internal)?;
        let terms = serde_json::from_value(stored.terms).map_err(Error::internal)?;
        Ok(Self {
            id: stored.id,
            created_at_ms: stored.created_at_ms,
            terms,
            outcome: outcome.unwrap_or_default(),
        })
    }

    pub fn shown(self, with_samples: bool) -> Comparison {
        let Self { id, created_at_ms, terms, outcome } = self;
        let side = |TermsOfSide { pin, data_version, .. }, fingerprint| ComparedTable {
            namespace: pin.identifier.namespace,
            name: pin.identifier.name,
            version: pin.version.map(|version| version.to_string()),
            data_version: data_version.map(|version| version.to_string()),
            fingerprint,
        };
        Comparison {
            id: id.to_string(),
            created_at: format_ms(created_at_ms),
            verdict: outcome.verdict,
            error: outcome.error,
            source: side(terms.source, outcome.source),
            target: side(terms.target, outcome.target),
            columns: terms.columns,
            unmatched_columns: terms.unmatched_columns,
            key: terms.key,
            range: terms.range,
            differences: outcome.differences,
            samples: if with_samples { outcome.samples } else { None },
            previous: outcome.previous,
        }
    }
}

pub(super) fn absent(id: impl Display) -> Error {
    Error::new(ErrorKind::NotFound, format!("Comparison does not exist: {id}"))
}

impl Inspector {
    /// Newest first.
    pub async fn comparisons(
        &self,
        call: &Call,
        warehouse: &str,
        page: &PageRequest,
    ) -> Result<Page<Comparison>> {
        let warehouse = self.catalog.namespaces.warehouse(call, warehouse).await?.id;
        let fetch = |before: String, limit| async move {
            let mut judged = Vec::new();
            let mut readable = HashMap::new();
            for stored in self.db.comparisons(warehouse, &before, limit).await? {
                let record = Record::of(stored)?;
                let is_visible = self.may_see(call, &record.terms, &mut readable).await?;
                judged.push((record.shown(false), is_visible));
            }
            Ok(judged)
        };
        let judged =
            page.collect(fetch, |(shown, _)| shown.id.clone(), |(_, is_visible)| *is_visible).await?;
        Ok(judged.map(|(shown, _)| shown))
    }

    pub async fn comparison(&self, call: &Call, warehouse: &str, id: &str) -> Result<Comparison> {
        let warehouse = self.catalog.namespaces.warehouse(call, warehouse).await?.id;
        let stored = self.db.comparison(id.parse().map_err(|_| absent(id))?).await?;
        let record =
            Record::of(stored.filter(|stored| stored.warehouse == warehouse).ok_or_else(|| absent(id))?)?;
        let mut readable = HashMap::new();
        if !self.may_see(call, &record.terms, &mut readable).await? {
            return Err(absent(id).into_denial());
        }
        // A dropped table may have moved to a namespace with other grants first, but never out of its warehouse.
        let both_exist = readable.values().all(Option::is_some);
        Ok(record.shown(both_exist || call.caller.holds(Level::Read, &[warehouse])))
    }

    /// `readable` remembers the answer for each table that is still there.
    async fn may_see(
        &self,
        call: &Call,
        terms: &Terms,
        readable: &mut HashMap<Id, Option<bool>>,
    ) -> Result<bool> {
        for side in [&terms.source, &terms.target] {
            let now = match readable.get(&side.pin.entry) {
                Some(&known) => known,
                None => self
                    .db
                    .entry(side.pin.entry)
                    .await?
                    .map(|entry| call.caller.holds(Level::Read, &entry.lineage)),
            };
            readable.insert(side.pin.entry, now);
            if !now.unwrap_or_else(|| call.caller.holds(Level::Read, &side.lineage)) {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// The last comparison with the same terms that read its tables, if neither table's data has changed since.
    pub(super) async fn unchanged_since(&self, id: Id, terms: &Terms) -> Result<Option<EarlierComparison>> {
        let Some(last) = self.db.last_read_comparison_like(id).await?.map(Record::of).transpose()? else {
            return Ok(None);
        };
        let marks = |terms: &Terms| [terms.source.data_version, terms.target.data_version];
        if marks(&last.terms) != marks(terms) {
            return Ok(None);
        }
        Ok(last.outcome.verdict.map(|verdict| EarlierComparison { id: last.id.to_string(), verdict }))
    }
}
