//! An Iceberg table's versions are its snapshots, and a version's history is its ancestors.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use async_trait::async_trait;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use itertools::Itertools;
use roaring::RoaringTreemap;

use super::{Commit, Contents, DataFile, File, Pinned, Step, Steps, Table, Version};
use super::{not_an_ancestor, unavailable};
use crate::error::{Error, Result};
use crate::iceberg::manifest::{ManifestContent, ManifestFile};
use crate::iceberg::metadata::TableMetadata;
use crate::iceberg::name_mapping::NAME_MAPPING_PROPERTY;
use crate::iceberg::scan::{FileTask, ScanOptions, ScanScope, TableReader};
use crate::iceberg::snapshot::Snapshot;
use crate::iceberg::types::{Field, Type};
use crate::rows::{Batches, RowReader, Rows, deleted_positions};

pub(super) const MIRRORED_VERSION: &str = "delta-version";

#[derive(Clone)]
pub(super) struct IcebergTable(Arc<RowReader>);

impl IcebergTable {
    pub fn new(reader: TableReader) -> Result<Self> {
        Ok(Self(Arc::new(RowReader::new(reader)?)))
    }

    fn metadata(&self) -> &TableMetadata {
        self.0.table().metadata()
    }

    fn snapshot(&self, version: Version) -> Result<&Snapshot> {
        self.metadata().snapshot(version).ok_or_else(|| unavailable(version))
    }

    fn ancestors(&self, newest: Version) -> Vec<Commit> {
        // Each is taken out when visited, so that a cycle of parents ends.
        let mut unvisited: HashMap<_, _> =
            self.metadata().snapshots.iter().map(|snapshot| (snapshot.snapshot_id, snapshot)).collect();
        let newest = unvisited.remove(&newest);
        std::iter::successors(newest, |snapshot| unvisited.remove(&snapshot.parent_snapshot_id?))
            .map(|snapshot| Commit {
                version: snapshot.snapshot_id,
                parent: snapshot.parent_snapshot_id,
                time_ms: snapshot.timestamp_ms,
                operation: snapshot.operation().map(str::to_owned),
                changes_data: snapshot.operation() != Some("replace"),
            })
            .collect()
    }

    async fn files_in(&self, reader: &TableReader, manifests: Vec<ManifestFile>) -> Result<Vec<File>> {
        let mut tasks = reader.plan_scope(ScanScope::of(manifests), ScanOptions::default()).await?;
        let mut files = Vec::<File>::new();
        while let Some(mut task) = tasks.try_next().await? {
            task.data.entry.file.metrics = Default::default();
            files.push(Arc::new(IcebergFile { reader: self.0.clone(), task }));
        }
        Ok(files)
    }

    async fn step(self, parent: Option<Version>, commit: Commit) -> Result<Step> {
        let reader = self.0.table().with_new_budget();
        let mut after = reader.manifests(self.snapshot(commit.version)?).await?;
        let mut before = match parent {
            Some(parent) => reader.manifests(self.snapshot(parent)?).await?,
            None => Vec::new(),
        };
        drop_shared_data(&mut before, &mut after);
        let (before, after) =
            futures::try_join!(self.files_in(&reader, before), self.files_in(&reader, after))?;
        Ok(Step { commit, before, after })
    }
}

/// Under the same deletes, a data manifest that both snapshots list holds the same rows in both.
fn drop_shared_data(before: &mut Vec<ManifestFile>, after: &mut Vec<ManifestFile>) {
    let key = |manifest: &ManifestFile| (manifest.path.clone(), manifest.sequence_number);
    let counts = |manifests: &[ManifestFile], content: ManifestContent| {
        manifests.iter().filter(|manifest| manifest.content == content).map(key).counts()
    };
    if counts(before, ManifestContent::Deletes) != counts(after, ManifestContent::Deletes) {
        return;
    }
    let (earlier, later) = (counts(before, ManifestContent::Data), counts(after, ManifestContent::Data));
    let shared: HashSet<_> =
        earlier.iter().filter(|(key, count)| later.get(*key) == Some(*count)).map(|(key, _)| key).collect();
    for manifests in [before, after] {
        manifests.retain(|manifest| !shared.contains(&key(manifest)));
        if manifests.iter().all(|manifest| manifest.content == ManifestContent::Deletes) {
            manifests.clear();
        }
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

    fn commits(&self, newest: Version) -> BoxStream<'static, Result<Commit>> {
        stream::iter(self.ancestors(newest)).map(Ok).boxed()
    }

    async fn pin(&self, version: Option<Version>, schema_id: Option<i32>) -> Result<Pinned> {
        let (table, is_newest) = (self.metadata(), version == self.newest());
        let snapshot = version.map(|version| self.snapshot(version)).transpose()?;
        let own_schema = snapshot.filter(|_| !is_newest).and_then(|snapshot| snapshot.schema_id);
        let schema_id = schema_id.or(own_schema).unwrap_or(table.current_schema_id);
        let schema = table.schema(schema_id).ok_or_else(|| {
            let message =
                format!("The version's schema, {schema_id}, has been removed. Pick a newer version");
            Error::refused("version-unavailable", message)
        })?;
        let mut fields = schema.fields.clone();
        fields.iter_mut().for_each(make_optional);
        let mirrored = table.properties.get(MIRRORED_VERSION).filter(|_| is_newest);
        let mirrored = mirrored.or_else(|| snapshot?.summary.get(MIRRORED_VERSION));
        Ok(Pinned {
            version,
            table_id: table.table_uuid.unwrap_or_default().to_string(),
            schema_id: Some(schema_id),
            fields,
            unreadable: HashMap::new(),
            reading_rules: table.properties.get(NAME_MAPPING_PROPERTY).cloned().unwrap_or_default(),
            mirrored_version: mirrored.and_then(|version| version.parse().ok()),
            contents: Arc::new(self.clone()),
        })
    }
}

#[async_trait]
impl Contents for IcebergTable {
    async fn files(&self, version: Version) -> Result<Vec<File>> {
        let reader = self.0.table().with_new_budget();
        self.files_in(&reader, reader.manifests(self.snapshot(version)?).await?).await
    }

    async fn steps(self: Arc<Self>, from: Option<Version>, to: Version, _: &[String]) -> Result<Steps> {
        let mut commits = self.ancestors(to);
        if let Some(from) = from {
            self.snapshot(from)?;
            let newer = commits.iter().position(|commit| commit.version == from);
            commits.truncate(newer.ok_or_else(|| not_an_ancestor(from, to))?);
        }
        let with_parent = commits
            .into_iter()
            .rev()
            .enumerate()
            .map(|(index, commit)| (commit.parent.filter(|_| index > 0 || from.is_some()), commit));
        let wanted: Vec<_> =
            with_parent.filter(|(parent, commit)| commit.changes_data || parent.is_none()).collect();
        Ok(stream::iter(wanted).then(move |(parent, commit)| Self::clone(&self).step(parent, commit)).boxed())
    }
}

struct IcebergFile {
    reader: Arc<RowReader>,
    task: FileTask,
}

#[async_trait]
impl DataFile for IcebergFile {
    fn data_key(&self) -> String {
        let file = self.task.data.file();
        format!(
            "{:?}",
            (&file.path, file.file_size_in_bytes, file.record_count, file.spec_id, &file.partition)
        )
    }

    fn deletes_key(&self) -> String {
        let deletes = self.task.deletes.iter().map(|delete| {
            let file = delete.file();
            (&file.path, file.file_size_in_bytes, file.content_offset, &file.equality_ids)
        });
        format!("{:?}", deletes.sorted().collect_vec())
    }

    async fn deleted(&self) -> Result<RoaringTreemap> {
        deleted_positions(&self.reader, &self.task).await
    }

    async fn read(&self, fields: &[Field], rows: Rows) -> Result<Batches> {
        self.reader.read_file(&self.task.data, fields, rows).await
    }
}
