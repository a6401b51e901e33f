//! An Iceberg table's versions are its snapshots, and a version's history is its ancestors.

mod files;
mod sizes;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use async_trait::async_trait;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use itertools::Itertools;
use roaring::RoaringTreemap;
use sandur_core::error::{Error, Result};
use sandur_core::memory::pools;
use sandur_iceberg::metadata::TableMetadata;
use sandur_iceberg::name_mapping::NAME_MAPPING_PROPERTY;
use sandur_iceberg::scan::{FileTask, TableReader};
use sandur_iceberg::snapshot::{ACTOR_KEY, Snapshot as IcebergSnapshot};
use sandur_iceberg::types::{Field, Type};
use sandur_storage::Location;

pub use self::files::listing_bytes;
use self::files::{changed_files, data_key, deletes_key, stream_tasks, tasks_in};
use crate::cache::VersionCache;
use crate::delta::DeltaSchema;
use crate::rows::{FileRows, RowReader, Rows, deleted_positions};
use crate::snapshot::{Contents, DataFile, File, MIRRORED_VERSION, Snapshot, Step, Steps};
use crate::table::Table;
use crate::version::{At, ClaimedActor, CommitInfo, Version, not_an_ancestor, unavailable};
use crate::{CommitSize, Histogram, Outline, Size};

#[derive(Clone)]
pub struct IcebergTable {
    reader: Arc<RowReader>,
    cache: VersionCache,
}

impl IcebergTable {
    pub fn new(reader: TableReader) -> Result<Self> {
        Ok(Self { reader: Arc::new(RowReader::new(reader)?), cache: VersionCache::default() })
    }

    pub fn with_cache(self, cache: VersionCache) -> Self {
        Self { cache, ..self }
    }

    /// A Delta table's conversion, whose current snapshot has `schema`. Its manifests and deletion vectors
    /// stand in for the log, and its data files are read by Delta's rules.
    pub fn converted_from(reader: TableReader, schema: &DeltaSchema) -> Result<Self> {
        let rules = schema.reading_rules(&reader.metadata().current_schema()?.fields)?;
        Ok(Self {
            reader: Arc::new(RowReader::with_delta_rules(reader, rules)),
            cache: VersionCache::default(),
        })
    }

    fn metadata(&self) -> &TableMetadata {
        self.reader.table().metadata()
    }

    fn find(&self, version: Version) -> Result<&IcebergSnapshot> {
        self.metadata().snapshot(version).ok_or_else(|| unavailable(version))
    }

    /// Newest first.
    fn lineage(&self, newest: Version) -> Vec<&IcebergSnapshot> {
        // Each is taken out when visited, so that a cycle of parents ends.
        let mut unvisited: HashMap<_, _> =
            self.metadata().snapshots.iter().map(|snapshot| (snapshot.snapshot_id, &**snapshot)).collect();
        let newest = unvisited.remove(&newest);
        std::iter::successors(newest, |snapshot| unvisited.remove(&snapshot.predecessor_id()?)).collect()
    }

    fn ancestors(&self, newest: Version) -> Vec<CommitInfo> {
        self.lineage(newest)
            .into_iter()
            .map(|snapshot| CommitInfo {
                version: snapshot.snapshot_id,
                parent: snapshot.predecessor_id(),
                time_ms: snapshot.timestamp_ms,
                operation: snapshot.operation().map(str::to_owned),
                changes_data: snapshot.operation() != Some("replace"),
                actor: snapshot.summary.get(ACTOR_KEY).map(|signed| ClaimedActor {
                    signed: signed.clone(),
                    place: snapshot.manifest_list.clone().unwrap_or_default(),
                }),
            })
            .collect()
    }

    fn file(&self, task: FileTask) -> File {
        Arc::new(IcebergFile { reader: self.reader.clone(), task })
    }

    async fn step(self, parent: Option<Version>, commit: CommitInfo) -> Result<Step> {
        let old = parent.map(|parent| self.find(parent)).transpose()?;
        let new = self.find(commit.version)?;
        let identity = |snapshot: &IcebergSnapshot| (snapshot.snapshot_id, snapshot.manifest_list.clone());
        let key = (old.map(identity), identity(new));
        let changed = changed_files(self.reader.table().with_new_budget(), old, new);
        let changed = self.cache.get_or_make(key, Box::pin(changed)).await?;
        let [before, after] =
            changed.each_ref().map(|tasks| tasks.iter().map(|task| self.file(task.clone())).collect());
        Ok(Step { commit, before, after })
    }
}

fn make_optional(field: &mut Field) {
    field.required = false;
    field.field_type.children_mut().into_iter().for_each(make_optional);
    if let Type::Map(map) = &mut field.field_type {
        map.key.required = true;
    }
}

#[async_trait]
impl Table for IcebergTable {
    fn newest(&self) -> Option<Version> {
        self.metadata().current_snapshot_id
    }

    fn has_sequential_versions(&self) -> bool {
        false
    }

    async fn id(&self) -> Result<String> {
        Ok(self.metadata().table_uuid.unwrap_or_default().to_string())
    }

    fn history(&self, newest: Version) -> BoxStream<'static, Result<CommitInfo>> {
        stream::iter(self.ancestors(newest)).map(Ok).boxed()
    }

    async fn snapshot(&self, at: At) -> Result<Snapshot> {
        let (version, schema_id) = match at {
            At::Newest => (self.newest(), None),
            At::Version(version) => (Some(version), None),
            At::Pinned { version, schema_id } => (version, schema_id),
        };
        let table = self.metadata();
        let is_newest = version == self.newest();
        let snapshot = version.map(|version| self.find(version)).transpose()?;
        let own_schema = if is_newest { None } else { snapshot.and_then(|snapshot| snapshot.schema_id) };
        let schema_id = schema_id.or(own_schema).unwrap_or(table.current_schema_id);
        let schema = table.schema(schema_id).ok_or_else(|| {
            let message =
                format!("The version's schema, {schema_id}, has been removed. Pick a newer version");
            Error::refused("version-unavailable", message)
        })?;
        let mut fields = schema.fields.clone();
        fields.iter_mut().for_each(make_optional);
        let mirrored = if is_newest { table.properties.get(MIRRORED_VERSION) } else { None };
        let mirrored = mirrored.or_else(|| snapshot?.summary.get(MIRRORED_VERSION));
        Ok(Snapshot {
            version,
            table_id: self.id().await?,
            schema_id: Some(schema_id),
            fields: fields.clone(),
            unreadable: HashMap::new(),
            reading_rules: table.properties.get(NAME_MAPPING_PROPERTY).cloned().unwrap_or_default(),
            mirrored_version: mirrored.and_then(|version| version.parse().ok()),
            store: self.reader.table().paths().store().clone(),
            contents: Arc::new(IcebergContents { table: self.clone(), fields }),
        })
    }

    async fn outline(&self) -> Result<Outline> {
        sizes::outline(self.metadata())
    }

    async fn size(&self) -> Result<Size> {
        Ok(match self.metadata().current_snapshot() {
            Some(snapshot) => sizes::size_at(self.metadata(), snapshot),
            None => Histogram::empty().total(),
        })
    }

    async fn histogram(&self) -> Result<Arc<Histogram>> {
        let Some(snapshot) = self.metadata().current_snapshot() else {
            return Ok(Arc::new(Histogram::empty()));
        };
        let key = (snapshot.snapshot_id, snapshot.manifest_list.clone());
        let make = sizes::histogram(self.reader.table().with_new_budget(), snapshot);
        self.cache.get_or_make(key, Box::pin(make)).await
    }

    async fn commit_sizes(&self, newest: Version, limit: usize) -> Result<Vec<CommitSize>> {
        let lineage = self.lineage(newest);
        let size = |at: usize| sizes::commit_size(self.metadata(), lineage[at], lineage.get(at + 1).copied());
        Ok((0..lineage.len().min(limit)).rev().map(size).collect())
    }
}

struct IcebergContents {
    table: IcebergTable,
    /// The columns of the pinned version.
    fields: Vec<Field>,
}

impl IcebergContents {
    /// Refuses a column that was dropped and added again since `from`. Whoever holds the rows of that snapshot
    /// has its earlier values, and no change would say that they are gone.
    fn check_columns(&self, from: &IcebergSnapshot, columns: &[String]) -> Result<()> {
        let Some(earlier) = from.schema_id.and_then(|id| self.table.metadata().schema(id)) else {
            return Ok(());
        };
        let old = earlier.fields.iter().collect_vec();
        let new = self.fields.iter().collect_vec();
        let wanted: HashSet<_> = columns.iter().collect();
        let mut redefined = redefined(&new, &old).into_iter();
        let Some(field) = redefined.find(|field| wanted.contains(&field.name)) else { return Ok(()) };
        let message = format!(
            "The column `{}`, or a field in it, was dropped and added again after version {}, so it can't show its \
             earlier values. Load the newest version afresh and go on from there, or leave the column out of `columns`",
            field.name, from.snapshot_id
        );
        Err(Error::refused("column-redefined", message))
    }
}

/// Those of the siblings `new` that have the name of a field that was dropped, or that hold such a field. `old` is
/// what was in their place.
fn redefined<'a>(new: &[&'a Field], old: &[&Field]) -> Vec<&'a Field> {
    let old_fields: HashMap<_, _> = old.iter().map(|old| (old.id, old)).collect();
    let kept: HashSet<_> = new.iter().map(|new| new.id).collect();
    let dropped_names: HashSet<_> =
        old.iter().filter(|old| !kept.contains(&old.id)).map(|old| &old.name).collect();
    let is_redefined = |field: &&Field| match old_fields.get(&field.id) {
        Some(same) => !redefined(&field.field_type.children(), &same.field_type.children()).is_empty(),
        None => dropped_names.contains(&field.name),
    };
    new.iter().copied().filter(is_redefined).collect()
}

#[async_trait]
impl Contents for IcebergContents {
    async fn files(&self, version: Version) -> Result<Vec<File>> {
        let table = &self.table;
        let reader = table.reader.table().with_new_budget();
        let manifests = reader.manifests(table.find(version)?).await?;
        let _memory = pools().file_lists.reserve(listing_bytes(&manifests)).await;
        tasks_in(&reader, manifests).await?.map_ok(|task| table.file(task)).try_collect().await
    }

    async fn stream_files(&self, version: Version) -> Result<BoxStream<'static, Result<File>>> {
        let table = self.table.clone();
        let reader = table.reader.table().with_new_budget();
        let tasks = stream_tasks(&reader, table.find(version)?).await?;
        Ok(tasks.map_ok(move |task| table.file(task)).boxed())
    }

    async fn steps(self: Arc<Self>, from: Option<Version>, to: Version, columns: &[String]) -> Result<Steps> {
        let mut commits = self.table.ancestors(to);
        if let Some(from) = from {
            let start = self.table.find(from)?;
            let newer = commits.iter().position(|commit| commit.version == from);
            commits.truncate(newer.ok_or_else(|| not_an_ancestor(from, to))?);
            // Until the next snapshot there is no version to load afresh and go on from.
            if !commits.is_empty() {
                self.check_columns(start, columns)?;
            }
        }
        let mut wanted = Vec::new();
        for (index, commit) in commits.into_iter().rev().enumerate() {
            let parent = if index == 0 && from.is_none() { None } else { commit.parent };
            if commit.changes_data || parent.is_none() {
                wanted.push((parent, commit));
            }
        }
        Ok(stream::iter(wanted).then(move |(parent, commit)| self.table.clone().step(parent, commit)).boxed())
    }
}

struct IcebergFile {
    reader: Arc<RowReader>,
    task: FileTask,
}

#[async_trait]
impl DataFile for IcebergFile {
    fn data_key(&self) -> String {
        data_key(&self.task)
    }

    fn deletes_key(&self) -> String {
        deletes_key(&self.task)
    }

    fn locations(&self) -> Result<Vec<Location>> {
        let deletes = self.task.deletes.iter().map(|delete| delete.file());
        let files = std::iter::once(self.task.data.file()).chain(deletes);
        files.map(|file| self.reader.table().paths().resolve(&file.path)).collect()
    }

    async fn deleted(&self) -> Result<RoaringTreemap> {
        deleted_positions(&self.reader, &self.task).await
    }

    async fn open(&self, fields: &[Field], rows: Rows) -> Result<FileRows> {
        self.reader.open_file(&self.task.data, fields, rows).await
    }
}
