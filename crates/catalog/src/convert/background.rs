//! Converting ahead of use: a table that was just linked, and a namespace on request.

use futures::{StreamExt, stream};
use sandur_convert::from_delta;
use sandur_core::error::{ErrorKind, Result};
use sandur_core::names::{Identifier, NamespaceName};
use sandur_state::access::{Call, Level};
use sandur_state::jobs::{Progress, Work};
use sandur_state::{Entry, Id, Kind, Namespace};
use serde::{Deserialize, Serialize};

use super::log::{ConversionLog, Status};
use super::mode::RefreshMode;
use super::record::Record;
use super::{BACKGROUND_CONVERSIONS, Conversions};
use crate::entry_type::EntryType;
use crate::paging::PageRequest;

#[derive(Serialize, Deserialize)]
pub(super) struct ConvertAhead {
    warehouse: String,
    namespace: NamespaceName,
    /// The one table to convert.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    entry: Option<Id>,
    #[serde(skip)]
    connection: Option<Id>,
}

impl Work for ConvertAhead {
    const KIND: &'static str = "convert";

    fn connection(&self) -> Option<Id> {
        self.connection
    }
}

#[derive(Default, Serialize)]
pub(super) struct ConversionCounts {
    succeeded: u64,
    failed: u64,
    failures: Vec<Identifier>,
}

pub(super) async fn convert_ahead(
    conversions: Conversions,
    work: ConvertAhead,
    progress: Progress,
) -> Result<ConversionCounts> {
    let conversions = &conversions;
    let call = &Call::system(progress.job());
    let tables = match work.entry {
        Some(table) => Vec::from_iter(conversions.db.entry(table).await?),
        None => {
            let all = PageRequest::default();
            conversions
                .converted_tables(call, &work.warehouse, Some(&work.namespace), &all, |_| true)
                .await?
                .items
        }
    };
    let total = Some(tables.len() as u64);
    let mut counts = ConversionCounts::default();
    let mut refreshed = stream::iter(tables)
        .map(|entry| conversions.retry_and_mend(call, entry))
        .buffered(BACKGROUND_CONVERSIONS);
    progress.report(0, total)?;
    while let Some(entry) = refreshed.next().await {
        match entry {
            Ok(entry) if ConversionLog::of(&entry)?.status == Status::Succeeded => counts.succeeded += 1,
            Ok(entry) => {
                counts.failed += 1;
                counts.failures.push(entry.identifier);
            }
            Err(error) if error.kind() == ErrorKind::NoSuchTable => {}
            Err(error) => return Err(error),
        }
        progress.report(counts.succeeded + counts.failed, total)?;
    }
    Ok(counts)
}

impl Conversions {
    /// Queues a job that converts every table in a namespace and below it, trying failed ones again.
    pub async fn convert_ahead(&self, call: &Call, warehouse: &str, namespace: NamespaceName) -> Result<Id> {
        let warehouse = self.namespaces.warehouse(call, warehouse).await?;
        let found = self.namespaces.namespace(call, &warehouse, &namespace, Some(Level::Read)).await?;
        let connection = self.likely_connection(&found).await?;
        let work = ConvertAhead { warehouse: warehouse.name, namespace, entry: None, connection };
        self.jobs.submit(call, &work).await
    }

    /// As [`Self::convert_ahead`], for one table.
    pub async fn convert_table(&self, call: &Call, warehouse: &str, table: &Identifier) -> Result<Id> {
        let entry = self.namespaces.entry(call, warehouse, table, EntryType::Table, Level::Read).await?;
        let work = ConvertAhead {
            warehouse: warehouse.to_owned(),
            namespace: entry.identifier.namespace,
            entry: Some(entry.id),
            connection: Some(entry.area.connection),
        };
        self.jobs.submit(call, &work).await
    }

    /// That of the folder which the namespace follows, or else of its first table.
    async fn likely_connection(&self, namespace: &Namespace) -> Result<Option<Id>> {
        if let Some(link) = &namespace.link {
            return Ok(Some(link.area.connection));
        }
        let Some((first, _)) = self.db.entry_names(namespace.id, false, "", 1).await?.pop() else {
            return Ok(None);
        };
        Ok(self.db.entry(first).await?.map(|table| table.area.connection))
    }

    /// Converts tables that were just linked, one after another. It is no job, since the first load does the same
    /// if the server stops first, and so it keeps no purge or optimize waiting.
    pub(crate) fn start_after_link(&self, tables: Vec<Id>) {
        if !self.converts_on_link || tables.is_empty() {
            return;
        }
        let conversions = self.clone();
        let work = async move {
            for table in tables {
                if let Err(error) = conversions.convert_linked(table).await {
                    tracing::warn!(%table, %error, "cannot convert a table that was just linked");
                }
            }
        };
        tokio::spawn(self.stop.clone().run_until_cancelled_owned(work));
    }

    async fn convert_linked(&self, table: Id) -> Result<()> {
        let Some(entry) = self.db.entry(table).await? else { return Ok(()) };
        if entry.kind != Kind::Delta && !self.expects_delta_readers {
            return Ok(());
        }
        match self.refresh_in_background(&Call::system("link"), entry, RefreshMode::Load).await {
            Err(error) if error.kind() != ErrorKind::NoSuchTable => Err(error),
            _ => Ok(()),
        }
    }

    /// Engines read a Delta table's generated files straight from storage, so no load finds out that one is gone.
    async fn retry_and_mend(&self, call: &Call, entry: Entry) -> Result<Entry> {
        let entry = self.refresh_in_background(call, entry, RefreshMode::Retry).await?;
        let record = Record::of(&entry)?;
        if entry.kind != Kind::Delta || record.failure.is_some() {
            return Ok(entry);
        }
        let Some((published, area)) = record.published.zip(entry.generated_area().cloned()) else {
            return Ok(entry);
        };
        let store = self.connections.store_of([&area]).await?;
        if from_delta::is_intact(store, area.folder, &published.state).await? {
            return Ok(entry);
        }
        self.refresh_in_background(call, entry, RefreshMode::Repair).await
    }

    pub(super) async fn refresh_in_background(
        &self,
        call: &Call,
        entry: Entry,
        mode: RefreshMode,
    ) -> Result<Entry> {
        let _slot = self.background_slots.take(Some(entry.area.connection)).await?;
        self.refresh(call, entry, mode).await
    }
}
