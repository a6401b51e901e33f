//! Plans a scan: the data files that may hold matching rows, each with its deletes.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use tokio::task::spawn_blocking;

use super::reader::{CONCURRENT_READS, locate};
use super::{DeleteIndex, FileTask, TableReader};
use crate::error::{Error, Result};
use crate::iceberg::expression::{Filter, PartitionFilter};
use crate::iceberg::manifest::{EntryStatus, ManifestContent, ManifestEntry, ManifestFile};
use crate::iceberg::snapshot::Snapshot;

#[derive(Clone, Debug, Default)]
pub struct ScanOptions {
    pub filter: Filter,
    /// Whether the tasks need their data files' metrics. Planning is faster if not.
    pub metrics: bool,
}

/// Tasks always come in the same order. The first error ends the plan.
type Tasks = BoxStream<'static, Result<FileTask>>;

/// A filter's projection for each spec id.
struct PartitionFilters(HashMap<i32, PartitionFilter>);

impl PartitionFilters {
    fn admit(&self, entry: &ManifestEntry) -> bool {
        self.0.get(&entry.file.spec_id).is_none_or(|filter| filter.matches(&entry.file.partition))
    }
}

impl TableReader {
    pub async fn plan(&self, snapshot: &Snapshot, options: ScanOptions) -> Result<Tasks> {
        self.plan_manifests(self.manifests(snapshot).await?, options).await
    }

    /// Plans a part of a snapshot: any of its data manifests, together with all of its delete manifests.
    pub async fn plan_manifests(&self, manifests: Vec<ManifestFile>, options: ScanOptions) -> Result<Tasks> {
        self.plan_entries(manifests, options, |_| true).await
    }

    /// The files that were appended after the snapshot `start`, up to and including `end`, oldest first.
    /// As in Iceberg Java, snapshots of other operations are passed over and no deletes apply.
    pub async fn plan_appends(&self, start: i64, end: &Snapshot, options: ScanOptions) -> Result<Tasks> {
        let appends = self.appends_between(start, end)?;
        let ids: HashSet<_> = appends.iter().map(|snapshot| snapshot.snapshot_id).collect();
        let lists: Vec<_> = appends.into_iter().map(|snapshot| self.manifests_added_by(snapshot)).collect();
        let mut manifests: Vec<_> = stream::iter(lists).buffered(CONCURRENT_READS).try_concat().await?;
        let mut seen = HashSet::new();
        manifests.retain(|manifest| seen.insert(manifest.path.clone()));
        let was_appended = move |entry: &ManifestEntry| {
            entry.status == EntryStatus::Added && entry.snapshot_id.is_some_and(|id| ids.contains(&id))
        };
        self.plan_entries(manifests, options, was_appended).await
    }

    fn appends_between<'a>(&'a self, start: i64, end: &'a Snapshot) -> Result<Vec<&'a Snapshot>> {
        // Each is taken out when visited, so that a cycle of parents ends.
        let mut unvisited: HashMap<_, _> =
            self.metadata.snapshots.iter().map(|snapshot| (snapshot.snapshot_id, &**snapshot)).collect();
        let (mut appends, mut next) = (Vec::new(), Some(end.snapshot_id));
        while next != Some(start) {
            let snapshot = next.and_then(|id| unvisited.remove(&id)).ok_or_else(|| {
                Error::invalid(format!(
                    "Starting snapshot (exclusive) {start} is not a parent ancestor of end snapshot {}",
                    end.snapshot_id
                ))
            })?;
            if snapshot.operation() == Some("append") {
                appends.push(snapshot);
            }
            next = snapshot.parent_snapshot_id;
        }
        appends.reverse();
        Ok(appends)
    }

    async fn manifests_added_by(&self, snapshot: &Snapshot) -> Result<Vec<ManifestFile>> {
        let mut manifests = self.manifests(snapshot).await?;
        let adders = [snapshot.snapshot_id, ManifestFile::UNKNOWN_SNAPSHOT_ID];
        manifests.retain(|manifest| {
            manifest.content == ManifestContent::Data && adders.contains(&manifest.added_snapshot_id)
        });
        Ok(manifests)
    }

    async fn plan_entries(
        &self,
        manifests: Vec<ManifestFile>,
        ScanOptions { filter, metrics }: ScanOptions,
        wanted: impl Fn(&ManifestEntry) -> bool + Send + Sync + 'static,
    ) -> Result<Tasks> {
        let (reader, filter) = (self.clone(), Arc::new(filter));
        let pruning = spawn_blocking({
            let filter = filter.clone();
            move || reader.prune(manifests, &filter)
        });
        let (manifests, partitions) = pruning.await??;
        let partitions = Arc::new(partitions);
        let (data, deletes) =
            manifests.into_iter().partition(|manifest| manifest.content == ManifestContent::Data);
        let index = self.delete_index(deletes, partitions.clone()).await?;
        let metrics = metrics || !filter.matches_everything() || index.has_equality_deletes();
        let paths = self.paths.clone();
        let task = move |entry: ManifestEntry| {
            if !(wanted(&entry) && partitions.admit(&entry) && filter.may_match_file(&entry.file)) {
                return Ok(None);
            }
            let data = locate(&paths, entry)?;
            Ok(Some(FileTask { deletes: index.deletes_for(&data)?, data }))
        };
        Ok(self.select(data, metrics, Arc::new(task)))
    }

    fn prune(
        &self,
        mut manifests: Vec<ManifestFile>,
        filter: &Filter,
    ) -> Result<(Vec<ManifestFile>, PartitionFilters)> {
        manifests.retain(ManifestFile::may_have_live_files);
        let mut filters = HashMap::new();
        for spec_id in manifests.iter().map(|manifest| manifest.spec_id).collect::<HashSet<_>>() {
            let spec = self.spec(spec_id)?;
            filters.insert(spec_id, filter.project(spec, &self.partition_type(spec)));
        }
        manifests
            .retain(|manifest| filters.get(&manifest.spec_id).is_none_or(|f| f.may_match_manifest(manifest)));
        Ok((manifests, PartitionFilters(filters)))
    }

    /// Deletes are pruned by partition alone. The other columns of an equality delete needn't be those of
    /// the rows that it removes, so their bounds prove nothing.
    async fn delete_index(
        &self,
        manifests: Vec<ManifestFile>,
        partitions: Arc<PartitionFilters>,
    ) -> Result<DeleteIndex> {
        let paths = self.paths.clone();
        let admitted = move |entry| partitions.admit(&entry).then(|| locate(&paths, entry)).transpose();
        let mut stream = self.select(manifests, true, Arc::new(admitted));
        let (mut files, mut held) = (Vec::new(), 0);
        while let Some(delete) = stream.try_next().await? {
            held += delete.file().size_in_memory();
            self.budget.check_held(held)?;
            files.push(delete);
        }
        let metadata = self.metadata.clone();
        Ok(spawn_blocking(move || DeleteIndex::new(&metadata, files)).await?)
    }
}
