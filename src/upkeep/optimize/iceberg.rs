//! A managed Iceberg table's files, and `replace` commits.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use async_trait::async_trait;
use futures::future::BoxFuture;
use futures::{FutureExt, TryStreamExt};
use uuid::Uuid;

use super::outdated::{is_current, run_checks};
use super::table::{
    CLUSTER_BY, Contents, File, Outcome, Rewrite, Survey, Target, Version, clustering_columns,
};
use crate::catalog::{IcebergBase, Writable};
use crate::delta::Footer;
use crate::error::{Error, ErrorKind, Result};
use crate::iceberg::manifest::{DataFile, FileFormat, ManifestContent, ManifestFile};
use crate::iceberg::metadata::TableMetadata;
use crate::iceberg::name_mapping::NAME_MAPPING_PROPERTY;
use crate::iceberg::partition::{PartitionSpec, Transform};
use crate::iceberg::produce::{Change, Proposal, SnapshotProducer, has_manifests_to_merge};
use crate::iceberg::requirement::Requirement;
use crate::iceberg::scan::{FileTask, LiveFile, ScanOptions, ScanScope};
use crate::iceberg::schema::Schema;
use crate::iceberg::sort::{NullOrder, SortDirection, SortField};
use crate::iceberg::types::{Field, PrimitiveType};
use crate::iceberg::update::Update;
use crate::rows::{Batches, RowReader, WriteOptions, lineage_fields};
use crate::storage::Location;
use crate::upkeep::attempts::{Attempts, commit_deadline};

const SORT_ORDER_PROPERTY: &str = "write.sort.order";

pub(super) struct IcebergVersion {
    target: Target,
    folder: Location,
    reader: RowReader,
    tasks: Arc<[FileTask]>,
    survey: Survey,
}

async fn load(target: &Target) -> Result<(Writable, IcebergBase)> {
    let writable = target.writable().await?;
    let base = target.catalog.iceberg_base(&target.call, &writable).await?;
    Ok((writable, base))
}

impl IcebergVersion {
    pub async fn open(target: Target) -> Result<Self> {
        let (writable, IcebergBase { reader, .. }) = load(&target).await?;
        let (table, folder) = (reader.metadata(), writable.entry.area.folder);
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
        let survey = Survey {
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
            is_untidy: applied.len() < deletes.len() || has_manifests_to_merge(table, &manifests)?,
        };
        Ok(Self { target, folder, reader: RowReader::new(reader)?, tasks: tasks.into(), survey })
    }

    fn table(&self) -> &TableMetadata {
        self.reader.table().metadata()
    }

    /// New files keep the spec and partition of the old, so exactly the same later deletes reach their rows.
    fn producer(&self, rewrites: &[Rewrite]) -> Result<SnapshotProducer> {
        let (table, mut tasks, mut added) = (self.table(), Vec::new(), Vec::new());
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
            SnapshotProducer::new(self.survey.store.clone(), table, &self.folder, change, added)?;
        producer.summary.insert("engine-name".to_owned(), "Sandur".to_owned());
        Ok(producer)
    }

    async fn propose_until_settled(&self, producer: &mut SnapshotProducer) -> Result<Outcome> {
        let Target { catalog, call, .. } = &self.target;
        let mut attempts = Attempts::default();
        loop {
            attempts.next().await?;
            let writable = self.target.writable().await?;
            let base = attempts.base(catalog, call, &writable).await?;
            if definition(base.reader.metadata()) != definition(self.table()) {
                return Ok(Outcome::Redefined);
            }
            let proposal = match producer.propose(&base.reader).await {
                Err(error) if error.code() == Some("rewrite-conflict") => return Ok(Outcome::Conflict),
                proposed => proposed?,
            };
            match catalog.commit_proposal(call, &writable, &base, proposal, commit_deadline()).await {
                Ok(true) => return Ok(Outcome::Committed),
                Ok(false) => {}
                // An answer can be lost after the commit was made.
                Err(doubt) if doubt.kind() == ErrorKind::CommitStateUnknown => {
                    let (id, now) = (producer.snapshot_id(), load(&self.target).await);
                    let has_landed = now.is_ok_and(|(_, now)| now.reader.metadata().snapshot(id).is_some());
                    return if has_landed { Ok(Outcome::Committed) } else { Err(doubt) };
                }
                Err(error) => return Err(error),
            }
        }
    }
}

#[async_trait]
impl Version for IcebergVersion {
    fn survey(&self) -> &Survey {
        &self.survey
    }

    async fn outdated(&self) -> Result<HashSet<Location>> {
        let (write, mut checks) = (Arc::new(self.survey.write.clone()), Vec::new());
        // Files of another format have no such footer, and can't be rewritten.
        for task in self.tasks.iter().filter(|task| task.data.file().format == FileFormat::Parquet) {
            let spec = self.table().spec(task.data.file().spec_id);
            let identities =
                spec.iter().flat_map(|spec| &spec.fields).filter(|it| it.transform == Transform::Identity);
            let identities: Vec<_> = identities.map(|field| field.source_id).collect();
            let (store, write) = (self.survey.store.clone(), write.clone());
            let (location, size) = (task.data.location.clone(), size_of_file(&task.data));
            let check = async move {
                let footer = Footer::read(&store, &location, size).await?;
                let has_values = |field: &Field| has_values_elsewhere(field, &identities);
                Ok((!is_current(&write, &footer.fields, has_values)).then_some(location))
            };
            checks.push(check.boxed());
        }
        run_checks(checks).await
    }

    fn read(&self, file: usize, fields: &[Field]) -> BoxFuture<'static, Result<Batches>> {
        let (reader, tasks, fields) = (self.reader.clone(), self.tasks.clone(), fields.to_vec());
        async move { reader.read_task(&tasks[file], &fields).await }.boxed()
    }

    fn folder_for(&self, _: usize) -> Result<Location> {
        self.folder.join("data")
    }

    fn check_clustering_settable(&self) -> Result<()> {
        Ok(())
    }

    async fn set_clustering(&mut self, value: Option<&str>) -> Result<()> {
        let update = match value {
            Some(value) => {
                Update::SetProperties { updates: [(CLUSTER_BY.to_owned(), value.to_owned())].into() }
            }
            None => Update::RemoveProperties { removals: vec![CLUSTER_BY.to_owned()] },
        };
        let same_table =
            self.table().table_uuid.map(|uuid| Requirement::AssertTableUuid { uuid: uuid.to_string() });
        let proposal = Proposal { requirements: Vec::from_iter(same_table), updates: vec![update] };
        let (writable, base) = load(&self.target).await?;
        let Target { catalog, call, .. } = &self.target;
        match catalog.commit_proposal(call, &writable, &base, proposal, commit_deadline()).await? {
            true => Ok(()),
            false => Err(Error::unavailable("The table was replaced while its clustering columns were set")),
        }
    }

    async fn commit(&mut self, rewrites: &[Rewrite]) -> Result<Outcome> {
        let mut producer = self.producer(rewrites)?;
        let outcome = self.propose_until_settled(&mut producer).await;
        match &outcome {
            Ok(Outcome::Committed) => producer.committed().await,
            Err(error) if error.kind() == ErrorKind::CommitStateUnknown => {}
            _ => producer.abandon().await,
        }
        outcome
    }
}

/// What rows were read by, and new files written for.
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
    let (mut partitions, mut paths) = (HashMap::new(), HashSet::new());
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
    let Some(text) = property.filter(|_| own.is_empty()) else { return Ok(own.clone()) };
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
