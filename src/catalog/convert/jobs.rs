//! Conversion in the background: checking the footers that a load left, and converting ahead of use.

use futures::{StreamExt, stream};
use serde::{Deserialize, Serialize};

use super::log::{ConversionLog, Status};
use super::record::{Published, Record};
use super::refresh::Effort;
use crate::access::{Call, Level};
use crate::catalog::{Catalog, PageRequest};
use crate::error::{ErrorKind, Result};
use crate::jobs::{Progress, Work};
use crate::names::{Identifier, NamespaceName};
use crate::state::{Entry, Id};

/// Half of the conversion slots, so that loads still find one.
const TABLES_AT_ONCE: usize = 2;

#[derive(Serialize, Deserialize)]
pub(in crate::catalog) struct VerifyFooters {
    pub entry: Id,
}

impl Work for VerifyFooters {
    const KIND: &'static str = "verify-footers";

    fn subject(&self) -> Option<String> {
        Some(self.entry.to_string())
    }
}

pub(in crate::catalog) async fn verify_footers(
    catalog: Catalog,
    work: VerifyFooters,
    progress: Progress,
) -> Result<()> {
    let call = Call::system(progress.job());
    while let Some((entry, published)) = unverified(&catalog, work.entry, &progress).await? {
        catalog.verify_more(&call, &entry, &published).await?;
    }
    // A conversion that is published before this job has ended would take it for its own.
    catalog.db.release_subject(progress.job()).await?;
    if unverified(&catalog, work.entry, &progress).await?.is_some() {
        catalog.jobs.submit(&call, &work).await?;
    }
    Ok(())
}

async fn unverified(catalog: &Catalog, table: Id, progress: &Progress) -> Result<Option<(Entry, Published)>> {
    let Some(entry) = catalog.db.entry(table).await? else { return Ok(None) };
    // After a failure, the next conversion that succeeds queues this job again.
    let Record { published: Some(published), failure: None, .. } = Record::of(&entry)? else {
        return Ok(None);
    };
    progress.report(published.footers_verified, Some(published.footers_total))?;
    Ok((published.footers_verified < published.footers_total).then_some((entry, published)))
}

#[derive(Serialize, Deserialize)]
pub(in crate::catalog) struct ConvertAhead {
    warehouse: String,
    namespace: NamespaceName,
}

impl Work for ConvertAhead {
    const KIND: &'static str = "convert";
}

#[derive(Default, Serialize)]
pub(in crate::catalog) struct Tally {
    succeeded: u64,
    failed: u64,
    failures: Vec<Identifier>,
}

pub(in crate::catalog) async fn convert_ahead(
    catalog: Catalog,
    work: ConvertAhead,
    progress: Progress,
) -> Result<Tally> {
    let (catalog, call) = (&catalog, &Call::system(progress.job()));
    let tables = catalog
        .converted_tables(call, &work.warehouse, Some(&work.namespace), &PageRequest::default(), |_| true)
        .await?
        .items;
    let total = Some(tables.len() as u64);
    let mut tally = Tally::default();
    let mut refreshed = stream::iter(tables)
        .map(|entry| catalog.refresh(call, entry, Effort::Retry))
        .buffered(TABLES_AT_ONCE);
    progress.report(0, total)?;
    while let Some(entry) = refreshed.next().await {
        match entry {
            Ok(entry) if ConversionLog::of(&entry)?.status == Status::Succeeded => tally.succeeded += 1,
            Ok(entry) => {
                tally.failed += 1;
                tally.failures.push(entry.identifier);
            }
            Err(error) if error.kind() == ErrorKind::NoSuchTable => {}
            Err(error) => return Err(error),
        }
        progress.report(tally.succeeded + tally.failed, total)?;
    }
    Ok(tally)
}

impl Catalog {
    /// Queues a job that converts every table in a namespace and below it, trying failed ones again.
    pub async fn convert_ahead(&self, call: &Call, warehouse: &str, namespace: NamespaceName) -> Result<Id> {
        let warehouse = self.warehouse(call, warehouse).await?;
        self.namespace(call, &warehouse, &namespace, Some(Level::Read)).await?;
        self.jobs.submit(call, &ConvertAhead { warehouse: warehouse.name, namespace }).await
    }
}
