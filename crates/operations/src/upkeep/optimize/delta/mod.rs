//! A Delta table's files, and commits with `dataChange: false`.

mod layout;

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use async_trait::async_trait;
use futures::future::BoxFuture;
use futures::{FutureExt, TryStreamExt};
use sandur_catalog::{DeltaBase, DeltaCommitter, WriteTarget};
use sandur_convert::rules::to_iceberg::{Hints, Inspector, Options, View};
use sandur_core::clock::now_ms;
use sandur_core::error::{Error, Result};
use sandur_delta::table::{Change, Definition, LiveFile};
use sandur_delta::write::CommitInfo;
use sandur_delta::{Log, Snapshot, duplicate_file, resolve};
use sandur_iceberg::types::Field;
use sandur_parquet::Footer;
use sandur_storage::Location;
use sandur_table::commit::{Prepared, RetryPolicy, Transaction, commit};
use sandur_table::rows::FileRows;

use self::layout::DeltaFileLayout;
use super::outdated::{is_current, run_checks};
use super::table::{CLUSTER_BY, Contents, File, Outcome, Rewrite, Version, VersionInfo, clustering_columns};

const CLUSTERING_PROVIDER: &str = "sandur";

pub(super) struct DeltaVersion {
    target: Arc<WriteTarget>,
    version: u64,
    definition: Arc<Definition>,
    is_liquid: bool,
    layout: Arc<DeltaFileLayout>,
    live: Arc<[LiveFile]>,
    info: VersionInfo,
    /// Kept between commits, so that each reads only the new part of the log. `None` after a failure.
    base: Option<DeltaBase>,
}

impl DeltaVersion {
    pub async fn open(target: Arc<WriteTarget>) -> Result<Self> {
        let base = DeltaCommitter::new(target.clone()).load().await?;
        let DeltaBase { store, folder, head } = &base;
        let definition = head.definition().clone();
        let (_, zone) = target.catalog.delta_source(&target.entry).await?;
        let layout = DeltaFileLayout::of(&definition, store, folder, zone)?;
        let liquid = head.clustering_columns()?;
        let cluster_by = match &liquid {
            Some(paths) => paths.iter().map(|path| layout.logical_name(path)).collect(),
            None => clustering_columns(definition.metadata.property(CLUSTER_BY))?,
        };
        let mut live = head.files(store).await?;
        live.reverse();
        let mut contents = Contents { version: Some(head.version().to_string()), ..Contents::default() };
        let mut files = Vec::new();
        let mut partitions = HashMap::new();
        let mut paths = HashSet::new();
        for file in &live {
            let add = file.add()?;
            let next = partitions.len();
            if !paths.insert(file.key.path) {
                return Err(duplicate_file(&add.path));
            }
            let vector = add.deletion_vector.filter(|vector| vector.cardinality > 0);
            let vector_bytes = vector.as_ref().map_or(0, |vector| vector.size_in_bytes.into());
            contents.data_files += 1;
            contents.delete_files += u64::from(vector.is_some());
            contents.bytes = contents.bytes.saturating_add(add.size).saturating_add(vector_bytes);
            let provider = file.clustering_provider.as_deref().filter(|name| !name.is_empty());
            files.push(File {
                location: resolve(folder, &add.path)?,
                bytes: add.size,
                // Grouped by the text of the partition values, which new files repeat, since readers parse some
                // differently.
                partition: *partitions.entry(add.partition_values).or_insert(next),
                has_deletes: vector.is_some(),
                is_clustered_by_another: liquid.is_some()
                    && provider.is_some_and(|name| name != CLUSTERING_PROVIDER),
            });
        }
        let write = layout.write.clone();
        Ok(Self {
            version: head.version(),
            definition,
            is_liquid: liquid.is_some(),
            layout: Arc::new(layout),
            live: live.into(),
            info: VersionInfo {
                store: store.clone(),
                files,
                contents,
                write,
                cluster_by,
                sort_order: Vec::new(),
                needs_metadata_cleanup: false,
            },
            base: Some(base),
            target,
        })
    }

    fn change(&self, rewrites: &[Rewrite]) -> Result<Change> {
        let mut change = Change {
            info: CommitInfo::new(now_ms(), "OPTIMIZE"),
            only_rearranges: true,
            ..Change::default()
        };
        for Rewrite { old, new, is_clustered } in rewrites {
            change.removed.extend(old.iter().map(|&at| self.live[at].clone()));
            let Some(like) = change.removed.last().map(LiveFile::add).transpose()? else { continue };
            for mut file in self.layout.files.describe(&self.layout.folder, new)? {
                file.add.partition_values = self.layout.files.partition_values_like(&like);
                file.add.clustering_provider =
                    (self.is_liquid && *is_clustered).then_some(CLUSTERING_PROVIDER);
                change.added.push(file);
            }
        }
        Ok(change)
    }

    async fn checkpoint_if_due(&mut self) {
        if self.base.as_ref().is_some_and(|base| base.head.is_checkpoint_due()) {
            self.checkpoint().await;
        }
    }
}

#[async_trait]
impl Version for DeltaVersion {
    fn info(&self) -> &VersionInfo {
        &self.info
    }

    async fn outdated(&self) -> Result<HashSet<Location>> {
        let DeltaFileLayout { store, folder, .. } = &*self.layout;
        let log = Log::list_for(store, folder, self.version).await?;
        let snapshot = Snapshot::open(store, &log, self.version).await?;
        let metadata = snapshot.metadata.clone();
        let protocol = snapshot.protocol.clone();
        // A schema that converts only with `leave-out` has its statistics unchecked.
        let plan = View::default().next_plan(metadata, protocol, Hints::default(), &Options::default());
        let plan = plan.ok().map(Arc::new);
        let mut batches = snapshot.files();
        let mut outdated = HashSet::new();
        while let Some(adds) = batches.try_next().await? {
            let mut checks = Vec::new();
            for (_, add) in adds {
                let layout = self.layout.clone();
                let plan = plan.clone();
                let location = resolve(folder, &add.path)?;
                let check = async move {
                    let footer = Footer::read(&layout.store, &location, add.size).await?;
                    if !is_current(&layout.write, &footer, |_| false) {
                        return Ok(Some(location));
                    }
                    let Some(plan) = plan else { return Ok(None) };
                    let logged = plan.logged(add, location.clone())?;
                    Ok(Inspector::new(plan).facts(&logged, footer).contradict_log().then_some(location))
                };
                checks.push(check.boxed());
            }
            outdated.extend(run_checks(checks).await?);
        }
        Ok(outdated)
    }

    fn open_file(&self, file: usize, fields: &[Field]) -> BoxFuture<'static, Result<FileRows>> {
        let layout = self.layout.clone();
        let live = self.live.clone();
        let fields = fields.to_vec();
        async move { layout.reader.rows(&live[file].add()?, &fields).await }.boxed()
    }

    /// Beside the old file, which keeps a partition's folder, unless that is a shallow clone's source or has an
    /// empty segment.
    fn folder_for(&self, file: usize) -> Result<Location> {
        let table = &self.layout.folder;
        Ok(self.info.files[file]
            .location
            .parent()
            .filter(|it| table.contains(it) && !it.has_empty_segment())
            .unwrap_or_else(|| table.clone()))
    }

    async fn check_committable(&mut self) -> Result<()> {
        match &mut self.base {
            Some(base) => base.head.check_committable(&self.info.store).await,
            None => Ok(()),
        }
    }

    /// The commits stand if this fails, so a failure is only logged.
    async fn checkpoint(&mut self) {
        if let Some(DeltaBase { store, head, .. }) = &mut self.base
            && let Err(error) = head.checkpoint(store).await
        {
            tracing::warn!(table = %self.target.entry.identifier, %error, "cannot write a checkpoint");
        }
    }

    fn check_clustering_settable(&self) -> Result<()> {
        if !self.is_liquid {
            return Ok(());
        }
        let message = format!(
            "The table has liquid clustering by {:?}. Leave `cluster-by` out, or change the columns with ALTER \
             TABLE … CLUSTER BY",
            self.info.cluster_by
        );
        Err(Error::refused("liquid-clustering", message))
    }

    /// As a plain property, since the feature `clustering` would lock out the writers that lack it.
    async fn set_clustering(&mut self, value: Option<&str>) -> Result<()> {
        let committer = DeltaCommitter::new(self.target.clone());
        commit(&committer, &mut self.base, SetClustering { value }, RetryPolicy::for_job()).await?;
        self.checkpoint_if_due().await;
        Ok(())
    }

    async fn commit(&mut self, rewrites: &[Rewrite]) -> Result<Outcome> {
        let committer = DeltaCommitter::new(self.target.clone());
        let mut base = self.base.take();
        let transaction = ReplaceFiles { read: self, rewrites };
        let outcome = commit(&committer, &mut base, transaction, RetryPolicy::for_job()).await?;
        self.base = base;
        if outcome == Outcome::Committed {
            self.checkpoint_if_due().await;
        }
        Ok(outcome)
    }
}

/// The data files belong to the job, which may commit them in another batch after a conflict.
struct ReplaceFiles<'a> {
    /// The version that the rows were read from.
    read: &'a DeltaVersion,
    rewrites: &'a [Rewrite],
}

#[async_trait]
impl Transaction<DeltaCommitter> for ReplaceFiles<'_> {
    type Output = Outcome;

    async fn prepare(&mut self, base: &DeltaBase) -> Result<Prepared<Change, Outcome>> {
        if !Arc::ptr_eq(base.head.definition(), &self.read.definition) {
            return Ok(Prepared::Abort(Outcome::Redefined));
        }
        let mut old_files = self.rewrites.iter().flat_map(|rewrite| &rewrite.old);
        if !old_files.all(|&at| base.head.has_file(&self.read.live[at])) {
            return Ok(Prepared::Abort(Outcome::Conflict));
        }
        Ok(Prepared::Commit(self.read.change(self.rewrites)?, Outcome::Committed))
    }
}

struct SetClustering<'a> {
    value: Option<&'a str>,
}

#[async_trait]
impl Transaction<DeltaCommitter> for SetClustering<'_> {
    type Output = ();

    async fn prepare(&mut self, base: &DeltaBase) -> Result<Prepared<Change, ()>> {
        let properties = serde_json::json!({CLUSTER_BY: self.value}).to_string();
        let info = CommitInfo {
            operation_parameters: BTreeMap::from([("properties".to_owned(), properties)]),
            ..CommitInfo::new(now_ms(), "SET TBLPROPERTIES")
        };
        let definition = Some(base.head.definition().with_property(CLUSTER_BY, self.value)?);
        Ok(Prepared::Commit(Change { info, definition, ..Change::default() }, ()))
    }
}
