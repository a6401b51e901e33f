//! Says whether tables convert, with no database and no writes.

use std::sync::Arc;

use futures::future::join_all;
use sandur_convert::rules::{Note, RepairSummary};
use sandur_convert::{from_delta, to_delta};
use sandur_core::error::{Error, Result};
use sandur_core::memory::pools;
use sandur_delta::Log;
use sandur_iceberg::folder::{MetadataListing, split_location};
use sandur_iceberg::manifest::ReadBudget;
use sandur_iceberg::scan::TableReader;
use sandur_storage::{Connection, ConnectionSettings, Location, Store};
use serde::Serialize;
use utoipa::ToSchema;

use super::direction::{NEW_FILE_BYTES, snapshot_of};
use super::log::{ConversionError, Status};
use crate::documents::total_files;
use crate::kinds::format_of_kind;
use crate::shortcuts::{
    CONCURRENT_LOOKS, Content, Detector, Format, LinkedIceberg, ShortcutOptions, candidates_in,
};

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
#[schema(as = CheckedTable)]
pub struct Verdict {
    /// The table's path below the folder that was checked.
    pub name: String,
    pub location: Location,
    /// The table's own. Null if that wasn't found out.
    pub format: Option<Format>,
    pub status: Status,
    pub source_version: Option<String>,
    pub error: Option<ConversionError>,
    pub notes: Vec<Note>,
    /// What a server would repair. The sizes are estimates.
    pub repairs: RepairSummary,
}

#[derive(Default)]
struct Findings {
    version: Option<String>,
    notes: Vec<Note>,
    repairs: RepairSummary,
}

pub struct Checker {
    pub(super) root: Location,
    /// Set if a metadata file was named, and then `root` is its table.
    pub(super) pinned: Option<Location>,
    pub(super) store: Store,
    pub(super) extra_roots: Store,
    pub(super) options: ShortcutOptions,
}

impl Checker {
    /// Signs in to storage from the environment.
    pub async fn new(location: Location, options: ShortcutOptions) -> Result<Self> {
        options.check()?;
        let (root, pinned) = split_location(&location);
        let mut extra_roots = Store::default();
        for extra in &options.extra_roots {
            extra_roots = extra_roots.and(&open_read_only(extra).await?);
        }
        Ok(Self { store: open_read_only(&root).await?, root, pinned, extra_roots, options })
    }

    fn detector(&self) -> Detector<'_> {
        Detector { store: &self.store, options: &self.options }
    }

    /// The root itself if it is a table, or else what a folder shortcut to it would show.
    pub async fn tables(&self) -> Result<Vec<Location>> {
        let detector = self.detector();
        if self.pinned.is_some() || !matches!(detector.table_at(&self.root).await, Ok(None)) {
            return Ok(vec![self.root.clone()]);
        }
        detector.expect_tables(&self.root).await?;
        let tables = self.tables_below(usize::MAX).await?;
        if tables.is_empty() {
            return Err(Error::invalid(format!("Found no table in {}", self.root)));
        }
        Ok(tables)
    }

    /// The first `limit` tables in the root, and one level below it. A folder that can't be told counts as one.
    pub(super) async fn tables_below(&self, limit: usize) -> Result<Vec<Location>> {
        let mut tables = Vec::new();
        let children = candidates_in(&self.store, &self.root).await?;
        for some in children.chunks(CONCURRENT_LOOKS) {
            for (child, content) in self.look_at(some, true).await {
                match content {
                    Ok(Content::Nothing) => {}
                    Ok(Content::Tables) => self.add_tables_in(&child, &mut tables, limit).await?,
                    Ok(Content::Table(_)) | Err(_) => tables.push(child),
                }
                if tables.len() >= limit {
                    tables.truncate(limit);
                    return Ok(tables);
                }
            }
        }
        Ok(tables)
    }

    /// Stops soon after `tables` has `limit`.
    async fn add_tables_in(&self, folder: &Location, tables: &mut Vec<Location>, limit: usize) -> Result<()> {
        let children = candidates_in(&self.store, folder).await?;
        for some in children.chunks(CONCURRENT_LOOKS) {
            for (child, content) in self.look_at(some, false).await {
                if !matches!(content, Ok(Content::Nothing)) {
                    tables.push(child);
                }
            }
            if tables.len() >= limit {
                break;
            }
        }
        Ok(())
    }

    async fn look_at(&self, folders: &[Location], nested: bool) -> Vec<(Location, Result<Content>)> {
        let detector = self.detector();
        let looks: Vec<_> = folders.iter().map(|folder| detector.content_of(folder, nested)).collect();
        let contents = join_all(looks).await;
        folders.iter().cloned().zip(contents).collect()
    }

    pub(super) fn unchecked(&self, table: Location) -> Verdict {
        let name =
            table.relative_to(&self.root).filter(|path| !path.is_empty()).unwrap_or(table.name()).to_owned();
        Verdict {
            name,
            location: table,
            format: None,
            status: Status::Pending,
            source_version: None,
            error: None,
            notes: Vec::new(),
            repairs: RepairSummary::default(),
        }
    }

    /// Converts the table into memory, and writes no repair.
    pub async fn check(&self, table: Location) -> Verdict {
        let (format, outcome) = match self.format_of(&table).await {
            Ok(Format::Iceberg) => (Some(Format::Iceberg), self.convert_iceberg(&table).await),
            Ok(Format::Delta) => (Some(Format::Delta), self.convert_delta(&table).await),
            Err(error) => (None, Err(error)),
        };
        let error = outcome.as_ref().err().map(ConversionError::from);
        let status = if error.is_none() { Status::Succeeded } else { Status::Failed };
        let Findings { version, notes, repairs } = outcome.unwrap_or_default();
        Verdict { format, status, source_version: version, error, notes, repairs, ..self.unchecked(table) }
    }

    async fn format_of(&self, table: &Location) -> Result<Format> {
        if self.pinned.is_some() {
            return Ok(Format::Iceberg);
        }
        self.detector().expect_table(table).await.map(format_of_kind)
    }

    fn source(&self, table: &Location) -> Result<Store> {
        Ok(self.store.confined_to(table)?.and(&self.extra_roots))
    }

    async fn convert_iceberg(&self, table: &Location) -> Result<Findings> {
        let source = self.source(table)?;
        let look = MetadataListing::at(&source, table, self.pinned.as_ref()).await?;
        let linked = LinkedIceberg::read(look, source, table, &self.options).await?;
        let version = snapshot_of(&linked.table);
        let files = total_files(&linked.table).unwrap_or(0);
        let _memory = pools().file_lists.reserve(files.saturating_mul(NEW_FILE_BYTES)).await;
        let reader = TableReader::new(Arc::new(linked.table), linked.paths, ReadBudget::default());
        let converted =
            to_delta::convert(to_delta::Request::in_memory(reader, table, self.options.to_delta())?).await?;
        let notes = [linked.notes, converted.notes].concat();
        Ok(Findings { version: Some(version), notes, repairs: converted.repairs })
    }

    async fn convert_delta(&self, table: &Location) -> Result<Findings> {
        let source = self.source(table)?;
        let log = Log::probe(&source, table, None).await?;
        let _memory = pools().file_lists.reserve(log.replay_bytes(log.mark()?.version)).await;
        let request = from_delta::Request::in_memory(source, table, self.options.to_iceberg()?)?;
        let prefetched = from_delta::Prefetched { log: Some(Arc::new(log)), recent: None };
        let converted = from_delta::convert_with(request, prefetched).await?;
        let version = Some(converted.mark.version.to_string());
        Ok(Findings { version, notes: converted.notes, repairs: converted.repairs })
    }
}

async fn open_read_only(folder: &Location) -> Result<Store> {
    let connection = Connection::open(ConnectionSettings::ambient("check".to_owned(), folder.clone(), true))?;
    connection.test().await?;
    Ok(connection.store().clone())
}
