//! Streams a source's rows into a managed table.

use std::sync::Arc;

use futures::TryStreamExt;
use indexmap::IndexMap;
use sandur_catalog::Loaded;
use sandur_catalog::imported::PreparedImport;
use sandur_core::clock::now_ms;
use sandur_core::error::{Error, Result};
use sandur_core::memory::pools;
use sandur_iceberg::commit;
use sandur_iceberg::manifest::{DataFile, ReadBudget};
use sandur_iceberg::metadata::TableMetadata;
use sandur_iceberg::produce::{Change, SnapshotProducer};
use sandur_iceberg::replace::layout_like;
use sandur_iceberg::scan::{PathResolver, TableReader};
use sandur_iceberg::update::Update;
use sandur_state::{Area, Entry, Id};
use sandur_table::rows::{RowWriter, WriteOptions};
use serde::{Deserialize, Serialize};

use super::shape::shape_of_copy;
use super::source::{SourceReader, SourceTable};

const MIN_WRITER_BYTES: usize = 16 << 20;
const MAX_WRITER_BYTES: usize = 192 << 20;
/// In a snapshot's summary: the version of the source that it holds.
const SOURCE_VERSION: &str = "sandur.source-version";
/// Starts the name of the folder, inside a copy's own, that a refresh writes to.
const REFRESH_PREFIX: &str = "refresh-";

/// A copy's snapshot, layout and properties after its last import, by which later changes to it are detected.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct CopyMark {
    snapshot_id: i64,
    /// The ids of its schema, partition spec and sort order.
    layout: [i32; 3],
    /// The source's properties. Where the copy has another value, it was set here. 0.1.0 stored only the keys.
    #[serde(default)]
    source_properties: IndexMap<String, String>,
}

fn layout(table: &TableMetadata) -> [i32; 3] {
    [table.current_schema_id, table.default_spec_id, table.default_sort_order_id]
}

impl CopyMark {
    /// Whether nobody has changed its rows or layout since. Compaction changes neither.
    pub fn still_describes(&self, table: &TableMetadata) -> bool {
        let before_compaction =
            |id: &i64| table.snapshot(*id).filter(|it| it.operation() == Some("replace"))?.parent_snapshot_id;
        let alike = std::iter::successors(table.current_snapshot_id, before_compaction);
        layout(table) == self.layout && alike.take(table.snapshots.len() + 1).any(|id| id == self.snapshot_id)
    }
}

/// A blank entry or an earlier copy, and the folder for its new files, which nothing else uses.
pub struct Destination {
    pub entry: Entry,
    pub scratch: Area,
}

impl Destination {
    pub fn of(entry: Entry) -> Result<Self> {
        let mut scratch = entry.area.clone();
        if entry.pointer.is_some() {
            scratch.folder = scratch.folder.join(&format!("{REFRESH_PREFIX}{}", Id::generate()))?;
        }
        Ok(Self { entry, scratch })
    }
}

pub fn is_of_refresh(scratch: &Area) -> bool {
    scratch.folder.name().starts_with(REFRESH_PREFIX)
}

impl SourceReader<'_> {
    /// `mark`, advanced to the snapshot of the copy's last compaction, before the snapshots between them expire.
    /// `None` if there were none.
    pub async fn mark_after_compaction(&self, entry: Entry, mark: &CopyMark) -> Result<Option<CopyMark>> {
        let loaded = self.imports.catalog.open(self.call, entry).await?;
        let table = loaded.document.table().await?;
        let later =
            table.current_snapshot_id.filter(|id| *id != mark.snapshot_id && mark.still_describes(table));
        Ok(later.map(|snapshot_id| CopyMark { snapshot_id, ..mark.clone() }))
    }

    /// Writes the copy's files, calling `copied` with the number of rows so far; an error from that stops it.
    /// `earlier` is how the import left the destination, unless that is blank. Also returns the number of rows.
    pub async fn copy(
        &self,
        source: &SourceTable,
        Destination { entry, scratch }: Destination,
        earlier: Option<&CopyMark>,
        copied: &(dyn Fn(u64) -> Result<()> + Sync),
    ) -> Result<(PreparedImport, CopyMark, u64)> {
        let (model, _) = shape_of_copy(source)?;
        let source_properties = model.properties.clone();
        let (entry, draft, log) = match earlier {
            Some(mark) => {
                let Loaded { entry, document, .. } = self.imports.catalog.open(self.call, entry).await?;
                let file = document.location.as_deref().unwrap_or_default();
                let (draft, is_new_version) = reshaped(document.table().await?, file, mark, model)?;
                let log = is_new_version.then(|| draft.metadata_log.clone());
                (entry, draft, log)
            }
            None => {
                let table_uuid = Some(entry.id.uuid());
                let location = entry.area.folder.to_string();
                (entry, TableMetadata { table_uuid, location, ..model }, Some(Vec::new()))
            }
        };
        let draft = Arc::new(draft);
        let store = self.imports.catalog.store_of_copy(&entry).await?;
        let options = WriteOptions::for_table(&draft, &scratch.folder)?;
        let memory_bytes = (pools().jobs.largest() / 2).clamp(MIN_WRITER_BYTES, MAX_WRITER_BYTES);
        let memory = pools().jobs.reserve(memory_bytes).await;
        let writer = RowWriter::new(store.clone(), WriteOptions { memory_bytes, ..options })?;
        let files = self.write_rows(source, writer, copied).await?;
        drop(memory);
        let rows = files.iter().map(|file| file.record_count.unsigned_abs()).sum();

        let change = if earlier.is_some() { Change::Overwrite } else { Change::Append };
        let mut producer = SnapshotProducer::new(store.clone(), &draft, &scratch.folder, change, files)?;
        producer.summary.extend(source.version.label().map(|label| (SOURCE_VERSION.to_owned(), label)));
        let reader = TableReader::new(draft.clone(), PathResolver::new(store), ReadBudget::default());
        let mut proposal = producer.propose(&reader).await?;
        self.imports.catalog.actors.sign_snapshots(&self.call.caller.name, &mut proposal.updates);
        let file = entry.pointer.as_ref().map_or("", |pointer| &pointer.location);
        let mut table =
            commit::apply(Some((&draft, file)), &proposal.requirements, &proposal.updates, now_ms())?
                .ok_or_else(|| Error::internal("A copy's snapshot changed nothing"))?;
        // The draft was never written to a file, so the metadata log must not list it.
        if let Some(log) = log {
            table.metadata_log = log;
        }
        let mark =
            CopyMark { snapshot_id: producer.snapshot_id(), layout: layout(&table), source_properties };
        Ok((PreparedImport::copy(entry, table).await?, mark, rows))
    }

    async fn write_rows(
        &self,
        source: &SourceTable,
        mut writer: RowWriter,
        copied: &(dyn Fn(u64) -> Result<()> + Sync),
    ) -> Result<Vec<DataFile>> {
        let streamed = async {
            // A new budget, since these manifests have counted against the job's already.
            let snapshot = source.snapshot(self.limits.budget()).await?;
            let mut files = snapshot.open_files(&source.table.current_schema()?.fields).await?;
            let mut rows = 0_u64;
            while let Some(file) = files.try_next().await? {
                let count = |more: u64| {
                    rows = rows.saturating_add(more);
                    copied(rows)
                };
                writer.copy(file, count).await?;
            }
            Ok::<_, Error>(())
        };
        match streamed.await {
            Ok(()) => writer.finish().await,
            Err(error) => {
                writer.abort().await;
                Err(error)
            }
        }
    }
}

/// An earlier copy, laid out like `model`, and whether that changed it. Properties that were set or removed here
/// stay so.
fn reshaped(
    copy: &TableMetadata,
    file: &str,
    mark: &CopyMark,
    model: TableMetadata,
) -> Result<(TableMetadata, bool)> {
    if !mark.still_describes(copy) {
        let message = "Its source has moved, but it has been written to since it was copied (or the snapshots that \
            would show otherwise have expired), so it isn't replaced. Detach it from the import to keep it, or \
            remove it and import it again";
        return Err(Error::refused("copy-modified", message));
    }
    let mut updates = layout_like(copy, &model)?;
    let follows_source = |key: &String| copy.properties.get(key) == mark.source_properties.get(key);
    let removals = mark.source_properties.keys().filter(|key| follows_source(key)).cloned().collect();
    let carried = model.properties.into_iter().filter(|(key, _)| follows_source(key)).collect();
    updates.push(Update::RemoveProperties { removals });
    updates.push(Update::SetProperties { updates: carried });
    let changed = commit::apply(Some((copy, file)), &[], &updates, now_ms())?;
    Ok(changed.map_or_else(|| (copy.clone(), false), |draft| (draft, true)))
}
