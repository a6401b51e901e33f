//! A managed Iceberg table's files, and `replace` commits.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use async_trait::async_trait;
use futures::future::BoxFuture;
use futures::{FutureExt, TryStreamExt};
use sandur_catalog::{IcebergBase, IcebergCommitter, WriteTarget};
use sandur_core::error::{Error, Result};
use sandur_iceberg::manifest::{DataFile, FileFormat, ManifestContent, ManifestFile};
use sandur_iceberg::metadata::TableMetadata;
use sandur_iceberg::name_mapping::NAME_MAPPING_PROPERTY;
use sandur_iceberg::partition::{PartitionSpec, Transform};
use sandur_iceberg::produce::{Change, Proposal, SnapshotProducer, has_manifests_to_merge};
use sandur_iceberg::requirement::Requirement;
use sandur_iceberg::scan::{FileTask, LiveFile, ScanOptions, ScanScope};
use sandur_iceberg::schema::Schema;
use sandur_iceberg::sort::{NullOrder, SortDirection, SortField};
use sandur_iceberg::types::{Field, PrimitiveType};
use sandur_iceberg::update::Update;
use sandur_parquet::Footer;
use sandur_storage::Location;
use sandur_table::commit::{Prepared, RetryPolicy, Transaction, commit};
use sandur_table::rows::{FileRows, RowReader, WriteOptions, lineage_fields};
use uuid::Uuid;

use super::outdated::{is_current, run_checks};
use super::table::{CLUSTER_BY, Contents, File, Outcome, Rewrite, Version, VersionInfo, clustering_columns};

const SORT_ORDER_PROPERTY: &str = "write.sort.order";

pub(super) struct IcebergVersion {
    committer: IcebergCommitter,
    folder: Location,
    reader: RowReader,
    tasks: Arc<[FileTask]>,
    info: VersionInfo,
}

impl IcebergVersion {
    pub async fn open(target: Arc<WriteTarget>) -> Result<Self> {
        let committer = IcebergCommitter::new(target);
        let IcebergBase { table: writable, reader, .. } = committer.load().await?;
        let table = reader.metadata();
        let folder = writable.entry.area.folder;
        if table.properties.contains_key("encryption.key-id") {
            let message = "The table is encrypted. Compact it with an engine that has its keys";
            return Err(Error::refused("encrypted-table", message));
        }
        let mut manifests = match table.current_snapshot() {
            Some(snapshot) => reader.manifests(snapshot).await?,
            None => Vec::new(),
        };
        manifests.retain(ManifestFile::may_have_live_files);
        let planned = reader.plan_scope(ScanScope::of(manifests.clone()), ScanOptions::default()).await?;
        let mut tasks: Vec<FileTask> = planned.try_collect().await?;
        tasks.sort_by_key(|task| task.data.sequence_number());
        let of_deletes = manifests.iter().filter(|manifest| manifest.content == ManifestContent::Deletes);
        let of_deletes = of_deletes.cloned().collect();
        let deletes: Vec<LiveFile> = reader.live_files(of_deletes, false).try_collect().await?;
        let applied: HashSet<_> =
            tasks.iter().flat_map(|task| &task.deletes).map(|delete| Arc::as_ptr(delete).addr()).collect();

        let mut write =
            WriteOptions { spec: PartitionSpec::default(), ..WriteOptions::for_table(table, &folder)? };
        if table.format_version >= 3 {
            write.fields.extend(lineage_fields());
        }
        let info = VersionInfo {
            store: writable.store,
            files: files_of(&tasks)?,
            contents: Contents {
                version: table.current_snapshot_id.map(|id| id.to_string()),
                data_files: tasks.len() as u64,
                delete_files: deletes.len() as u64,
                bytes: tasks
                    .iter()
                    .map(|task| &task.data)
                    .chain(&deletes)
                    .map(size_of_file)
                    .fold(0, u64::saturating_add),
                manifests: Some(manifests.len() as u64),
            },
            write,
            cluster_by: clustering_columns(table.properties.get(CLUSTER_BY).map(String::as_str))?,
            sort_order: sort_order(table)?,
            needs_metadata_cleanup: applied.len() < deletes.len()
                || has_manifests_to_merge(table, &manifests)?,
        };
        Ok(Self { committer, folder, reader: RowReader::new(reader)?, tasks: tasks.into(), info })
    }

    fn table(&self) -> &TableMetadata {
        self.reader.table().metadata()
    }

    /// New files keep the spec and partition of the old, so exactly the same later deletes reach their rows.
    fn producer(&self, rewrites: &[Rewrite]) -> Result<SnapshotProducer> {
        let table = self.table();
        let mut tasks = Vec::new();
        let mut added = Vec::new();
        let is_sorted = !table.default_sort_order()?.fields.is_empty();
        for Rewrite { old, new, is_clustered } in rewrites {
            tasks.extend(old.iter().map(|&at| self.tasks[at].clone()));
            let Some(like) = tasks.last().map(|task| task.data.file()) else { continue };
            added.extend(new.iter().map(|file| DataFile {
                spec_id: like.spec_id,
                partition: like.partition.clone(),
                sort_order_id: (is_sorted && !is_clustered).then_some(table.default_sort_order_id),
                ..file.clone()
            }));
        }
        let sequence_number = table.current_snapshot().map_or(0, |snapshot| snapshot.sequence_number);
        let change = Change::Replace { tasks, sequence_number };
        let mut producer =
            SnapshotProducer::new(self.info.store.clone(), table, &self.folder, change, added)?;
        producer.summary.insert("engine-name".to_owned(), "Sandur".to_owned());
        Ok(producer)
    }
}

#[async_trait]
impl Version for IcebergVersion {
    fn info(&self) -> &VersionInfo {
        &self.info
    }

    async fn outdated(&self) -> Result<HashSet<Location>> {
        let (write, mut checks) = (Arc::new(self.info.write.clone()), Vec::new());
        // Files of another format have no such footer, and can't be rewritten.
        for task in self.tasks.iter().filter(|task| task.data.file().format == FileFormat::Parquet) {
            let spec = self.table().spec(task.data.file().spec_id);
            let identities =
                spec.iter().flat_map(|spec| &spec.fields).filter(|it| it.transform == Transform::Identity);
            let identities: Vec<_> = identities.map(|field| field.source_id).collect();
            let (store, write) = (self.info.store.clone(), write.clone());
            let (location, size) = (task.data.location.clone(), size_of_file(&task.data));
            let check = async move {
                let footer = Footer::read(&store, &location, size).await?;
                let has_values = |field: &Field| has_values_elsewhere(field, &identities);
                Ok((!is_current(&write, &footer, has_values)).then_some(location))
            };
            checks.push(check.boxed());
        }
        run_checks(checks).await
    }

    fn open_file(&self, file: usize, fields: &[Field]) -> BoxFuture<'static, Result<FileRows>> {
        let reader = self.reader.clone();
        let tasks = self.tasks.clone();
        let fields = fields.to_vec();
        async move { reader.open_task(&tasks[file], &fields).await }.boxed()
    }

    fn folder_for(&self, _: usize) -> Result<Location> {
        self.folder.join("data")
    }

    fn check_clustering_settable(&self) -> Result<()> {
        Ok(())
    }

    async fn set_clustering(&mut self, value: Option<&str>) -> Result<()> {
        let transaction = SetClustering { table_uuid: self.table().table_uuid, value };
        commit(&self.committer, &mut None, transaction, RetryPolicy::for_job()).await
    }

    async fn commit(&mut self, rewrites: &[Rewrite]) -> Result<Outcome> {
        let transaction = ReplaceFiles { read: self.table(), producer: self.producer(rewrites)? };
        commit(&self.committer, &mut None, transaction, RetryPolicy::for_job()).await
    }
}

/// The data files belong to the job, which may commit them in another batch after a conflict.
struct ReplaceFiles<'a> {
    /// The version that the rows were read from.
    read: &'a TableMetadata,
    producer: SnapshotProducer,
}

#[async_trait]
impl Transaction<IcebergCommitter> for ReplaceFiles<'_> {
    type Output = Outcome;

    async fn prepare(&mut self, base: &IcebergBase) -> Result<Prepared<Proposal, Outcome>> {
        if definition(base.metadata()) != definition(self.read) {
            return Ok(Prepared::Abort(Outcome::Redefined));
        }
        match self.producer.propose(&base.reader).await {
            Ok(proposal) => Ok(Prepared::Commit(proposal, Outcome::Committed)),
            Err(error) if error.code() == Some("rewrite-conflict") => Ok(Prepared::Abort(Outcome::Conflict)),
            Err(error) => Err(error),
        }
    }

    fn snapshot_id(&self) -> Option<i64> {
        Some(self.producer.snapshot_id())
    }

    async fn committed(self) {
        self.producer.committed().await;
    }

    async fn abandon(self) {
        self.producer.abandon().await;
    }
}

struct SetClustering<'a> {
    table_uuid: Option<Uuid>,
    value: Option<&'a str>,
}

#[async_trait]
impl Transaction<IcebergCommitter> for SetClustering<'_> {
    type Output = ();

    async fn prepare(&mut self, base: &IcebergBase) -> Result<Prepared<Proposal, ()>> {
        let mut requirements = Vec::new();
        if let Some(uuid) = self.table_uuid {
            if base.metadata().table_uuid != Some(uuid) {
                return Err(Error::unavailable(
                    "The table was replaced while its clustering columns were set",
                ));
            }
            requirements.push(Requirement::AssertTableUuid { uuid: uuid.to_string() });
        }
        let update = match self.value {
            Some(value) => {
                Update::SetProperties { updates: [(CLUSTER_BY.to_owned(), value.to_owned())].into() }
            }
            None => Update::RemoveProperties { removals: vec![CLUSTER_BY.to_owned()] },
        };
        Ok(Prepared::Commit(Proposal { requirements, updates: vec![update] }, ()))
    }
}

/// The parts of the metadata that must not change between reading the rows and committing the new files.
fn definition(table: &TableMetadata) -> (Option<Uuid>, i32, u8, Option<&String>) {
    let mapping = table.properties.get(NAME_MAPPING_PROPERTY);
    (table.table_uuid, table.current_schema_id, table.format_version, mapping)
}

/// Whether a file that lacks the column gives it values all the same, by a default or by its partition.
fn has_values_elsewhere(field: &Field, identities: &[i32]) -> bool {
    let has_default = field.initial_default.as_ref().is_some_and(|default| !default.is_null());
    field.field_type.as_primitive() != Some(&PrimitiveType::Unknown)
        && (has_default
            || identities.contains(&field.id)
            || field.field_type.children().into_iter().any(|child| has_values_elsewhere(child, identities)))
}

fn size_of_file(live: &LiveFile) -> u64 {
    live.file().content_size_in_bytes.unwrap_or(live.file().file_size_in_bytes).try_into().unwrap_or(0)
}

fn files_of(tasks: &[FileTask]) -> Result<Vec<File>> {
    let mut partitions = HashMap::new();
    let mut paths = HashSet::new();
    let files = tasks.iter().map(|FileTask { data, deletes }| {
        if !paths.insert(&data.file().path) {
            let message = format!(
                "The table lists {} twice, so its rows count twice. Roll back the commit that added it again",
                data.location
            );
            return Err(Error::refused("duplicate-file", message));
        }
        let next = partitions.len();
        Ok(File {
            location: data.location.clone(),
            bytes: size_of_file(data),
            partition: *partitions.entry((data.file().spec_id, &data.file().partition)).or_insert(next),
            has_deletes: !deletes.is_empty(),
            is_clustered_by_another: false,
        })
    });
    files.collect()
}

/// The table's own, or else the one in its property, which reads like `a, b DESC NULLS FIRST`.
fn sort_order(table: &TableMetadata) -> Result<Vec<SortField>> {
    let own = &table.default_sort_order()?.fields;
    let property = table.properties.get(SORT_ORDER_PROPERTY).filter(|text| !text.trim().is_empty());
    let Some(text) = property else { return Ok(own.clone()) };
    if !own.is_empty() {
        return Ok(own.clone());
    }
    let schema = table.current_schema()?;
    text.split(',').map(|term| sort_field(schema, term)).collect::<Option<_>>().ok_or_else(|| {
        let message = format!(
            "The table property {SORT_ORDER_PROPERTY} must list columns, each with an optional ASC or DESC and \
             NULLS FIRST or NULLS LAST, and is {text:?}. Correct or remove it"
        );
        Error::refused("unsupported-sort-order", message)
    })
}

fn sort_field(schema: &Schema, term: &str) -> Option<SortField> {
    let (name, rest) = match term.trim().strip_prefix('`') {
        Some(quoted) => quoted.split_once('`')?,
        None => term.trim().split_once(char::is_whitespace).unwrap_or((term.trim(), "")),
    };
    let rest = rest.to_ascii_lowercase();
    let words: Vec<_> = rest.split_whitespace().collect();
    let (direction, nulls) = match words.as_slice() {
        ["desc", nulls @ ..] => (SortDirection::Desc, nulls),
        ["asc", nulls @ ..] | nulls => (SortDirection::Asc, nulls),
    };
    let null_order = match (nulls, direction) {
        (["nulls", "first"], _) | ([], SortDirection::Asc) => NullOrder::NullsFirst,
        (["nulls", "last"], _) | ([], SortDirection::Desc) => NullOrder::NullsLast,
        _ => return None,
    };
    let source_id = schema.field_by_name(name, true).or_else(|| schema.field_by_name(name, false))?.id;
    Some(SortField {
        transform: Transform::Identity,
        source_id,
        direction,
        null_order,
        extra: Default::default(),
    })
}
