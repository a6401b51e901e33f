//! A Delta table is read from its own log, so every version that is still there can be pinned.

use std::collections::HashMap;
use std::sync::Arc;

use async_trait::async_trait;
use chrono_tz::Tz;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt, future};
use roaring::RoaringTreemap;
use sandur_core::cpu::spawned;
use sandur_core::error::{Error, Result};
use sandur_core::memory::pools;
use sandur_delta::{Add, DataType, FileKey, Log, Metadata, Primitive, Protocol};
use sandur_iceberg::types::Field;
use sandur_storage::{FileInfo, Location, Store};
use serde_json::Value as Json;

use super::live::{LiveFile, LiveFiles};
use super::reader::DeltaReader;
use super::schema::{DeltaSchema, Purpose};
use super::versions::{Header, Versions};
use super::zone::PartitionColumn;
use crate::cache::VersionCache;
use crate::rows::{FileRows, PartitionValues, Rows};
use crate::snapshot::{Contents, DataFile, File, MIRRORED_VERSION, Snapshot, Step, Steps};
use crate::table::Table;
use crate::version::{At, ClaimedActor, CommitInfo, Version, not_an_ancestor, unavailable};
use crate::{Column, CommitSize, Histogram, Outline, Size};

const COMMITS_AHEAD: usize = 8;
/// Operations that are believed when they say that their files change no data.
const REARRANGING: [&str; 4] = ["OPTIMIZE", "REORG", "COMPUTE STATS", "ROW TRACKING"];

#[derive(Clone)]
pub struct DeltaTable {
    versions: Arc<Versions>,
    zone: Option<Tz>,
    newest: u64,
}

impl DeltaTable {
    /// It has the versions that `log` lists.
    pub fn new(
        store: Store,
        folder: Location,
        log: Log,
        zone: Option<Tz>,
        cache: VersionCache,
    ) -> Result<Self> {
        Ok(Self {
            newest: log.mark()?.version,
            versions: Arc::new(Versions { store, folder, log, cache }),
            zone,
        })
    }

    /// Where the log stood when the table was opened.
    pub fn mark(&self) -> Result<sandur_delta::Mark> {
        self.versions.log.mark()
    }

    fn readable(&self, version: Version) -> Result<u64> {
        // If the newest version can't be read, the log's own refusal says what is missing.
        let is_there = |number: &u64| {
            *number == self.newest || (*number < self.newest && self.versions.log.can_read(*number))
        };
        u64::try_from(version).ok().filter(is_there).ok_or_else(|| unavailable(version))
    }

    async fn header(&self, version: Version) -> Result<Arc<Header>> {
        self.versions.header(self.readable(version)?).await
    }

    fn read_commits(
        &self,
        files: Vec<(u64, FileInfo)>,
    ) -> BoxStream<'static, Result<(CommitInfo, sandur_delta::Commit)>> {
        let store = self.versions.store.clone();
        let folder = self.versions.folder.clone();
        let read = move |(version, file): (u64, FileInfo)| {
            let actions = sandur_delta::Commit::read(store.clone(), folder.clone(), file);
            let folder = folder.clone();
            spawned(async move {
                actions.await.map(|actions| (describe(version as Version, &folder, &actions), actions))
            })
        };
        stream::iter(files).map(read).buffered(COMMITS_AHEAD).boxed()
    }

    fn commits_between(
        &self,
        after: Version,
        to: Version,
    ) -> BoxStream<'static, Result<(CommitInfo, sandur_delta::Commit)>> {
        let newer = self.versions.log.commits_up_to(to as u64).filter(|(version, _)| *version > after as u64);
        self.read_commits(newer.map(|(version, file)| (version, file.clone())).collect())
    }
}

fn describe(version: Version, folder: &Location, actions: &sandur_delta::Commit) -> CommitInfo {
    let operation = actions.header.operation.clone();
    let signed_actor = actions.header.signed_actor.clone();
    let has_files = !(actions.adds.is_empty() && actions.removes.is_empty());
    let rearranges =
        operation.as_ref().is_some_and(|name| REARRANGING.iter().any(|known| name.starts_with(known)));
    CommitInfo {
        version,
        parent: (version > 0).then(|| version - 1),
        time_ms: actions.header.timestamp_ms.unwrap_or_default(),
        operation,
        changes_data: actions.changes_data || (has_files && !rearranges),
        actor: signed_actor.map(|signed| ClaimedActor { signed, place: folder.as_str().to_owned() }),
    }
}

#[async_trait]
impl Table for DeltaTable {
    fn newest(&self) -> Option<Version> {
        Some(self.newest as Version)
    }

    fn has_sequential_versions(&self) -> bool {
        true
    }

    async fn id(&self) -> Result<String> {
        Ok(self.header(self.newest as Version).await?.metadata.id.clone())
    }

    fn history(&self, newest: Version) -> BoxStream<'static, Result<CommitInfo>> {
        let files = u64::try_from(newest)
            .into_iter()
            .flat_map(|newest| self.versions.log.commits_up_to(newest).rev());
        let files = files.map(|(version, file)| (version, file.clone())).collect();
        self.read_commits(files).map_ok(|(commit, _)| commit).boxed()
    }

    async fn snapshot(&self, at: At) -> Result<Snapshot> {
        let version = match at {
            At::Newest => self.newest as Version,
            At::Version(version) | At::Pinned { version: Some(version), .. } => version,
            At::Pinned { version: None, .. } => {
                return Err(Error::internal("A Delta table is pinned without a version"));
            }
        };
        let Header { metadata, protocol, .. } = &*self.header(version).await?;
        let Versions { store, folder, .. } = &*self.versions;
        let schema = DeltaSchema::of(metadata, protocol)?.with_writer_zone(self.zone);
        let mapped = schema.map(Purpose::Read, &Json::Null)?;
        let reader = DeltaReader::new(store.clone(), folder.clone(), &schema, &mapped.fields)?;
        // Stored fingerprints are keyed by this text.
        let mut reading_rules = format!(
            "{:?} {} {:?} {}",
            schema.mapping,
            self.zone.map_or("none", |zone| zone.name()),
            metadata.partition_columns,
            reader.rules.names.to_json()?
        );
        reading_rules.extend(reader.rules.defaults.iter().map(|(id, value)| format!(" {id}={value}")));
        let mut primitives = HashMap::new();
        for (declared, field) in schema.declared.iter().zip(&mapped.fields) {
            if let DataType::Primitive(kind) = &declared.data_type {
                primitives.insert(schema.physical_name(declared), (field.id, kind.clone()));
            }
        }
        let reader = VersionReader { table: self.clone(), schema, files: reader, primitives };
        Ok(Snapshot {
            version: Some(version),
            schema_id: None,
            fields: mapped.fields,
            unreadable: mapped.unreadable,
            reading_rules,
            mirrored_version: metadata.property(MIRRORED_VERSION).and_then(|version| version.parse().ok()),
            table_id: metadata.id.clone(),
            store: store.clone(),
            contents: Arc::new(DeltaContents(Arc::new(reader))),
        })
    }

    async fn outline(&self) -> Result<Outline> {
        let header = self.header(self.newest as Version).await?;
        let Header { metadata, protocol, timestamp_ms } = &*header;
        Ok(Outline {
            time_ms: Some(*timestamp_ms),
            format_version: None,
            columns: Column::list_delta(&metadata.schema(protocol)?.0),
            partitioning: metadata.partition_columns.clone(),
            properties: metadata
                .properties()
                .map(|(key, value)| (key.to_owned(), value.to_owned()))
                .collect(),
        })
    }

    async fn size(&self) -> Result<Size> {
        self.versions.size(self.newest).await
    }

    async fn histogram(&self) -> Result<Arc<Histogram>> {
        self.versions.histogram(self.newest).await
    }

    async fn commit_sizes(&self, newest: Version, limit: usize) -> Result<Vec<CommitSize>> {
        self.versions.commit_sizes(self.readable(newest)?, limit).await
    }
}

/// Reads the files of any version with the columns of one.
struct VersionReader {
    table: DeltaTable,
    schema: DeltaSchema,
    files: DeltaReader,
    /// The id and type of each column that could be a partition column, by its physical name.
    primitives: HashMap<String, (i32, Primitive)>,
}

struct DeltaContents(Arc<VersionReader>);

#[async_trait]
impl Contents for DeltaContents {
    async fn files(&self, version: Version) -> Result<Vec<File>> {
        let table = &self.0.table;
        let header = table.header(version).await?;
        let partitions = partitions_of(&header.metadata, &header.protocol)?;
        let files = table.versions.replay(version as u64).await?;
        Ok(files.values().map(|live| self.0.file(live, &partitions)).collect())
    }

    async fn stream_files(&self, version: Version) -> Result<BoxStream<'static, Result<File>>> {
        let header = self.0.table.header(version).await?;
        let partitions = partitions_of(&header.metadata, &header.protocol)?;
        let Versions { store, log, .. } = &*self.0.table.versions;
        let memory = pools().file_lists.reserve(log.header_bytes(version as u64)).await;
        let batches = sandur_delta::Snapshot::open(store, log, version as u64).await?.files();
        let reader = self.0.clone();
        let files = move |adds: Vec<(FileKey, Add)>| {
            let _held = &memory;
            let mut files: Vec<Result<File>> = Vec::with_capacity(adds.len());
            for (_, add) in adds {
                let file =
                    DeltaFile { reader: reader.clone(), partitions: partitions.clone(), add: Arc::new(add) };
                files.push(Ok(Arc::new(file)));
            }
            stream::iter(files)
        };
        Ok(batches.map_ok(files).try_flatten().boxed())
    }

    async fn steps(self: Arc<Self>, from: Option<Version>, to: Version, columns: &[String]) -> Result<Steps> {
        let table = &self.0.table;
        let start = from.unwrap_or_else(|| table.versions.log.oldest_readable(to as u64) as Version);
        let snapshot = table.header(start).await?;
        if start > to || !table.versions.log.has_commits(start as u64 + 1..=to as u64) {
            return Err(not_an_ancestor(start, to));
        }
        let wanted =
            self.0.schema.physical_names(columns)?.into_iter().zip(columns.iter().cloned()).collect();
        check_schemas(&snapshot, table.commits_between(start, to), wanted).await?;
        let oldest = CommitInfo {
            version: start,
            parent: None,
            time_ms: snapshot.timestamp_ms,
            operation: None,
            changes_data: true,
            actor: None,
        };
        let files = table.versions.shared_files(start as u64).await?;
        let partitions = partitions_of(&snapshot.metadata, &snapshot.protocol)?;
        let first = from.is_none().then(|| {
            let after = files.values().map(|live| self.0.file(live, &partitions)).collect();
            Ok(Step { commit: oldest, before: Vec::new(), after })
        });
        let live = LiveFiles::new(files, partitions.clone());
        let mut stepper =
            Stepper { reader: self.0.clone(), protocol: snapshot.protocol.clone(), partitions, live };
        let later = table
            .commits_between(start, to)
            .map(move |read| read.and_then(|(commit, actions)| stepper.step(commit, actions)))
            .try_filter(|step| future::ready(step.commit.changes_data));
        Ok(stream::iter(first).chain(later).boxed())
    }
}

/// Refuses a range in which a column became another, before any of its rows is sent. `wanted` has the names of
/// the columns that matter, by their physical names.
async fn check_schemas(
    start: &Header,
    mut commits: BoxStream<'static, Result<(CommitInfo, sandur_delta::Commit)>>,
    wanted: HashMap<String, String>,
) -> Result<()> {
    let mut protocol = start.protocol.clone();
    // The first commit of some tables has no schema, and no files either.
    let mut earlier = DeltaSchema::of(&start.metadata, &protocol).ok();
    while let Some((CommitInfo { version, .. }, actions)) = commits.try_next().await? {
        protocol = actions.header.protocol.unwrap_or(protocol);
        protocol.check_readable()?;
        let Some(metadata) = actions.header.metadata else { continue };
        let mut columns = DeltaSchema::of(&metadata, &protocol)?;
        let redefined = earlier.as_ref().map(|earlier| columns.redefined_since(earlier)).unwrap_or_default();
        if let Some(name) = redefined.iter().find_map(|physical_name| wanted.get(physical_name)) {
            let message = format!(
                "Version {version} replaced the column `{name}` with one that can't show its earlier values. Read \
                 the changes up to version {}, load version {version} afresh and go on from there, or leave the \
                 column out of `columns`",
                version - 1
            );
            return Err(Error::refused("column-redefined", message));
        }
        if let Some(earlier) = earlier {
            columns.remember_removed(earlier);
        }
        earlier = Some(columns);
    }
    Ok(())
}

/// The physical names of the columns by which files are partitioned.
type Partitions = Arc<[String]>;

fn partitions_of(metadata: &Metadata, protocol: &Protocol) -> Result<Partitions> {
    Ok(match &metadata.partition_columns[..] {
        [] => Arc::default(),
        names => DeltaSchema::of(metadata, protocol)?.physical_names(names)?.into(),
    })
}

impl VersionReader {
    fn file(self: &Arc<Self>, live: &LiveFile, partitions: &Partitions) -> File {
        Arc::new(DeltaFile { reader: self.clone(), partitions: partitions.clone(), add: live.add.clone() })
    }
}

/// Turns commits into steps, one after another.
struct Stepper {
    reader: Arc<VersionReader>,
    protocol: Protocol,
    /// Of new files.
    partitions: Partitions,
    live: LiveFiles<Partitions>,
}

impl Stepper {
    fn step(&mut self, commit: CommitInfo, mut actions: sandur_delta::Commit) -> Result<Step> {
        if let Some(protocol) = actions.header.protocol.take() {
            self.protocol = protocol;
        }
        if let Some(metadata) = &actions.header.metadata {
            self.partitions = partitions_of(metadata, &self.protocol)?;
        }
        let sides = self.live.apply(actions, &self.partitions)?;
        let [before, after] = sides
            .map(|files| files.iter().map(|(live, partitions)| self.reader.file(live, partitions)).collect());
        Ok(Step { commit, before, after })
    }
}

struct DeltaFile {
    reader: Arc<VersionReader>,
    partitions: Partitions,
    add: Arc<Add>,
}

#[async_trait]
impl DataFile for DeltaFile {
    fn data_key(&self) -> String {
        format!("{:?}", (&self.add.path, self.add.size, &self.add.partition_values))
    }

    fn deletes_key(&self) -> String {
        format!("{:?}", self.add.deletion_vector)
    }

    fn locations(&self) -> Result<Vec<Location>> {
        self.reader.files.locations(&self.add)
    }

    async fn deleted(&self) -> Result<RoaringTreemap> {
        self.reader.files.deleted(&self.add).await
    }

    async fn open(&self, fields: &[Field], rows: Rows) -> Result<FileRows> {
        let VersionReader { table, files, primitives, .. } = &*self.reader;
        let mut partition = PartitionValues::new();
        for physical_name in self.partitions.iter() {
            let Some((id, kind)) = primitives.get(physical_name) else { continue };
            let Some(field) = fields.iter().find(|field| field.id == *id) else { continue };
            let column = PartitionColumn { name: &field.name, physical_name, kind };
            let file = sandur_delta::resolve(&table.versions.folder, &self.add.path)?;
            partition.insert(*id, column.value(&table.versions.store, &file, &self.add, table.zone).await?);
        }
        files.open(&self.add, &partition, fields, rows).await
    }
}
