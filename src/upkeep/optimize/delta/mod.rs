//! A Delta table's files, and commits with `dataChange: false`.

mod layout;
mod read;

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use async_trait::async_trait;
use futures::future::BoxFuture;
use futures::{FutureExt, TryStreamExt};

use self::layout::Layout;
use super::outdated::{is_current, run_checks};
use super::table::{
    CLUSTER_BY, Contents, File, Outcome, Rewrite, Survey, Target, Version, clustering_columns,
};
use crate::clock::now_ms;
use crate::delta::table::{Change, Definition, Head, LiveFile};
use crate::delta::write::CommitInfo;
use crate::delta::{Footer, Log, Snapshot, duplicate_file, resolve};
use crate::error::{Error, Result};
use crate::iceberg::types::Field;
use crate::rows::Batches;
use crate::storage::{Location, Store};
use crate::translate::to_iceberg::{Hints, Oddities, Options, Plan, View};
use crate::upkeep::attempts::{Attempts, commit_deadline};

const CLUSTERING_PROVIDER: &str = "sandur";

pub(super) struct DeltaVersion {
    target: Target,
    version: u64,
    definition: Arc<Definition>,
    is_liquid: bool,
    layout: Arc<Layout>,
    live: Arc<[LiveFile]>,
    survey: Survey,
    /// Follows the log from commit to commit. Gone after a failed refresh.
    head: Option<Head>,
}

impl DeltaVersion {
    pub async fn open(target: Target) -> Result<Self> {
        let (store, folder) = (target.writable().await?.store, &target.entry.area.folder);
        let head = Head::open(&store, folder).await?;
        let definition = head.definition().clone();
        let layout = Layout::of(&definition, &store, folder)?;
        let liquid = head.clustering_columns()?;
        let cluster_by = match &liquid {
            Some(paths) => paths.iter().map(|path| layout.logical_name(path)).collect(),
            None => clustering_columns(definition.metadata.property(CLUSTER_BY))?,
        };
        let mut live = head.files(&store).await?;
        live.reverse();
        let mut contents = Contents { version: Some(head.version().to_string()), ..Contents::default() };
        let (mut files, mut partitions, mut paths) = (Vec::new(), HashMap::new(), HashSet::new());
        for file in &live {
            let (add, next) = (file.add()?, partitions.len());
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
                // By the log's own text, which new files repeat: readers differ on what some of it means.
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
            survey: Survey {
                store,
                files,
                contents,
                write,
                cluster_by,
                sort_order: Vec::new(),
                is_untidy: false,
            },
            head: Some(head),
            target,
        })
    }

    /// The caller puts the head back, unless it fails.
    async fn refreshed(&mut self) -> Result<(Store, Head)> {
        let store = self.target.writable().await?.store;
        let head = self.head.take().ok_or_else(|| Error::internal("Reading the log failed earlier"))?;
        let head = head.refresh(&store).await?;
        Ok((store, head))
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
                file.add.partition_values.clone_from(&like.partition_values);
                file.add.clustering_provider =
                    (self.is_liquid && *is_clustered).then_some(CLUSTERING_PROVIDER);
                change.added.push(file);
            }
        }
        Ok(change)
    }

    /// Commits what `change` makes of the newest version, unless it gives the outcome itself.
    async fn commit_with(
        &mut self,
        change: impl Fn(&Self, &Head) -> Result<Result<Change, Outcome>> + Send,
    ) -> Result<Outcome> {
        let mut attempts = Attempts::default();
        loop {
            attempts.next().await?;
            let (store, mut head) = self.refreshed().await?;
            let outcome = match change(self, &head)? {
                Ok(change) => {
                    head.commit(&store, change, commit_deadline()).await?.map(|_| Outcome::Committed)
                }
                Err(outcome) => Some(outcome),
            };
            if outcome == Some(Outcome::Committed)
                && head.is_checkpoint_due()
                && let Err(error) = head.checkpoint(&store).await
            {
                tracing::warn!(table = %self.target.entry.identifier, %error, "cannot write a checkpoint");
            }
            self.head = Some(head);
            if let Some(outcome) = outcome {
                return Ok(outcome);
            }
        }
    }
}

#[async_trait]
impl Version for DeltaVersion {
    fn survey(&self) -> &Survey {
        &self.survey
    }

    async fn outdated(&self) -> Result<HashSet<Location>> {
        let Layout { store, folder, .. } = &*self.layout;
        let log = Log::list_for(store, folder, self.version).await?;
        let snapshot = Snapshot::open(store, &log, self.version).await?;
        let (metadata, protocol) = (snapshot.metadata.clone(), snapshot.protocol.clone());
        let plan =
            Arc::new(Plan::new(&View::default(), metadata, protocol, Hints::default(), &Options::default())?);
        let (mut batches, mut outdated) = (snapshot.files(), HashSet::new());
        while let Some(adds) = batches.try_next().await? {
            let mut checks = Vec::new();
            for (_, add) in adds {
                let (layout, plan, location) =
                    (self.layout.clone(), plan.clone(), resolve(folder, &add.path)?);
                let check = async move {
                    let footer = Footer::read(&layout.store, &location, add.size).await?;
                    let has_columns = is_current(&layout.write, &footer.fields, |_| false);
                    let mut logged = plan.data_file(&add, &location, &mut Oddities::default())?;
                    let facts = plan.correct(&mut logged, footer, add.deletion_vector.is_some());
                    Ok((facts.is_corrected || !has_columns).then_some(location))
                };
                checks.push(check.boxed());
            }
            outdated.extend(run_checks(checks).await?);
        }
        Ok(outdated)
    }

    fn read(&self, file: usize, fields: &[Field]) -> BoxFuture<'static, Result<Batches>> {
        let (layout, live, fields) = (self.layout.clone(), self.live.clone(), fields.to_vec());
        async move { read::rows(&layout, live[file].add()?, &fields).await }.boxed()
    }

    /// Beside the old file, which keeps a partition's folder, unless that is a shallow clone's source.
    fn folder_for(&self, file: usize) -> Result<Location> {
        let table = &self.layout.folder;
        Ok(self.survey.files[file]
            .location
            .parent()
            .filter(|it| table.contains(it))
            .unwrap_or_else(|| table.clone()))
    }

    fn check_clustering_settable(&self) -> Result<()> {
        if !self.is_liquid {
            return Ok(());
        }
        let message = format!(
            "The table has liquid clustering by {:?}. Leave `cluster-by` out, or change the columns with ALTER \
             TABLE … CLUSTER BY",
            self.survey.cluster_by
        );
        Err(Error::refused("liquid-clustering", message))
    }

    /// As a plain property, since the feature `clustering` would lock out the writers that lack it.
    async fn set_clustering(&mut self, value: Option<&str>) -> Result<()> {
        let change = |_: &Self, head: &Head| {
            let properties = serde_json::json!({CLUSTER_BY: value}).to_string();
            let info = CommitInfo {
                operation_parameters: BTreeMap::from([("properties".to_owned(), properties)]),
                ..CommitInfo::new(now_ms(), "SET TBLPROPERTIES")
            };
            let definition = Some(head.definition().with_property(CLUSTER_BY, value)?);
            Ok(Ok(Change { info, definition, ..Change::default() }))
        };
        self.commit_with(change).await.map(drop)
    }

    async fn commit(&mut self, rewrites: &[Rewrite]) -> Result<Outcome> {
        let change = |read: &Self, head: &Head| {
            if !Arc::ptr_eq(head.definition(), &read.definition) {
                return Ok(Err(Outcome::Redefined));
            }
            if !rewrites.iter().flat_map(|rewrite| &rewrite.old).all(|&at| head.has_file(&read.live[at])) {
                return Ok(Err(Outcome::Conflict));
            }
            read.change(rewrites).map(Ok)
        };
        self.commit_with(change).await
    }
}
