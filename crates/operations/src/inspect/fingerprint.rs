//! A row count and a sum of row hashes, added up from those of each file.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, stream};
use sandur_core::clock::{DAY_MS, now_ms};
use sandur_core::cpu::{compute, spawned};
use sandur_core::error::{Error, Result, ensure};
use sandur_core::names::Identifier;
use sandur_core::secret::sha256_hex;
use sandur_state::access::{Actor, Call};
use sandur_state::jobs::{Progress, Work};
use sandur_state::{FileSum, Id, Shape};
use sandur_storage::{Location, Store};
use sandur_table::File;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::digest::{Sum, row_digests};
use super::pin::{Pin, PinnedVersion};
use super::selection::{RowSet, Selection};
use super::{Inspector, unless_cancelled};

const CONCURRENT_FILES: usize = 4;
const CONCURRENT_HEADS: usize = 32;
/// How many files' sums are stored or forgotten in one transaction.
const FILES_PER_WRITE: usize = 200;
const UNUSED_SHAPE_LIFETIME_MS: i64 = 30 * DAY_MS;

#[derive(Default, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct FingerprintRequest {
    /// By default, the newest.
    version: Option<String>,
    /// By default, all of them.
    columns: Option<Vec<String>>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct FingerprintJob {
    actor: Actor,
    pin: Pin,
    columns: Vec<String>,
}

impl Work for FingerprintJob {
    const KIND: &'static str = "fingerprint";

    fn connection(&self) -> Option<Id> {
        self.pin.connection
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
pub struct Fingerprint {
    pub rows: u64,
    pub hash: String,
    pub files_hashed: u64,
    pub files_reused: u64,
}

#[derive(Serialize)]
pub(super) struct FingerprintResult {
    version: Option<String>,
    #[serde(flatten)]
    fingerprint: Fingerprint,
    columns: Vec<String>,
}

impl Inspector {
    pub async fn start_fingerprint(
        &self,
        call: &Call,
        warehouse: &str,
        identifier: &Identifier,
        request: FingerprintRequest,
    ) -> Result<Id> {
        let (entry, table) = self.open(call, warehouse, identifier).await?;
        ensure!(request.columns.as_ref().is_none_or(|columns| !columns.is_empty()), "`columns` is empty");
        let (pin, snapshot) = Pin::take(&entry, &*table, request.version.as_deref()).await?;
        let columns = Selection::new(&snapshot, request.columns.as_deref())?.names();
        self.jobs.submit(call, &FingerprintJob { actor: Actor::of(call), pin, columns }).await
    }

    pub(super) async fn run_fingerprint(
        self,
        job: FingerprintJob,
        progress: Progress,
    ) -> Result<FingerprintResult> {
        let table = self.reopen(&job.actor.call(&self.db, progress.job()).await?, &job.pin).await?;
        let selection = Arc::new(Selection::new(&table.snapshot, Some(&job.columns))?);
        let files = table.snapshot.files().await?;
        let report = |done| progress.report(done, Some(files.len() as u64));
        let fingerprint =
            unless_cancelled(&progress, self.fingerprint(&table, &files, &selection, &report)).await?;
        let version = job.pin.version.map(|version| version.to_string());
        Ok(FingerprintResult { version, fingerprint, columns: job.columns })
    }

    /// `report` is told how many of the files are done.
    pub(super) async fn fingerprint(
        &self,
        table: &PinnedVersion,
        files: &[File],
        selection: &Arc<Selection>,
        report: &(dyn Fn(u64) -> Result<()> + Sync),
    ) -> Result<Fingerprint> {
        let mut cache = self.cache(table, selection).await?;
        let identities = match cache.shape {
            Some(_) => identities(&table.snapshot.store, files).await?,
            None => vec![None; files.len()],
        };
        let files = files.to_vec();
        let key = |file: &File| sha256_hex(format!("{} {}", file.data_key(), file.deletes_key()).as_bytes());
        let keyed: Vec<_> =
            compute(move || Ok(files.into_iter().map(|file| (key(&file), file)).collect())).await?;
        let mut rows = 0;
        let mut sum = Sum::default();
        let mut files_reused = 0;
        let mut files_hashed = 0;
        let mut unknown = Vec::new();
        let mut fresh = Vec::new();
        for ((key, file), identity) in keyed.into_iter().zip(identities) {
            match cache.unused.remove(&key).filter(|known| still_holds(known, identity.as_deref())) {
                Some(known) => {
                    rows += known.rows;
                    files_reused += 1;
                    sum += known.hash.parse()?;
                    if known.identity.is_none() {
                        fresh.push(FileSum { identity, ..known });
                    }
                }
                None => unknown.push((key, identity, RowSet::of([file], selection))),
            }
        }
        report(files_reused)?;
        let hashing =
            stream::iter(unknown).map(|(key, identity, file)| spawned(hash_file(key, identity, file)));
        let mut hashing = hashing.buffer_unordered(CONCURRENT_FILES).boxed();
        while let Some(file) = hashing.try_next().await? {
            rows += file.rows;
            files_hashed += 1;
            sum += file.hash.parse()?;
            fresh.push(file);
            if fresh.len() >= FILES_PER_WRITE {
                self.remember(&cache, std::mem::take(&mut fresh)).await?;
            }
            report(files_reused + files_hashed)?;
        }
        self.remember(&cache, fresh).await?;
        if let Some(shape) = &cache.shape
            && table.snapshot.version == table.newest
        {
            let gone: Vec<_> = cache.unused.into_keys().collect();
            for files in gone.chunks(FILES_PER_WRITE) {
                self.db.forget_file_sums(shape, files).await?;
            }
        }
        Ok(Fingerprint { rows, hash: sum.to_string(), files_hashed, files_reused })
    }

    async fn cache(&self, table: &PinnedVersion, selection: &Selection) -> Result<Cache> {
        if !selection.has_every_row() {
            return Ok(Cache::default());
        }
        let mut fields: Vec<_> = selection.fields.iter().collect();
        fields.sort_by_key(|field| &field.name);
        let described =
            serde_json::to_vec(&(&table.snapshot.table_id, &table.snapshot.reading_rules, fields));
        let shape = Shape { entry: table.entry, key: sha256_hex(&described.map_err(Error::internal)?) };
        self.db.use_shape(&shape, now_ms()).await?;
        self.db.forget_shapes_unused_since(now_ms() - UNUSED_SHAPE_LIFETIME_MS).await?;
        let unused =
            self.db.file_sums(&shape).await?.into_iter().map(|sum| (sum.file.clone(), sum)).collect();
        Ok(Cache { shape: Some(shape), unused })
    }

    async fn remember(&self, cache: &Cache, sums: Vec<FileSum>) -> Result<()> {
        let Some(shape) = &cache.shape else { return Ok(()) };
        for sums in sums.chunks(FILES_PER_WRITE) {
            self.db.save_file_sums(shape, sums).await?;
        }
        Ok(())
    }
}

#[derive(Default)]
struct Cache {
    /// `None` for a range of rows, whose sums aren't kept.
    shape: Option<Shape>,
    unused: HashMap<String, FileSum>,
}

/// For each file, a hash of the sizes and ETags that the store has for it and its delete files. `None` if one
/// of them is missing.
async fn identities(store: &Store, files: &[File]) -> Result<Vec<Option<String>>> {
    let mut locations = HashSet::new();
    for file in files {
        locations.extend(file.locations()?);
    }
    let store = store.clone();
    let head = move |location: Location| {
        let store = store.clone();
        async move { store.head(&location).await.map(|info| (location, info.map(|info| info.identity()))) }
    };
    let heads = stream::iter(locations).map(head).buffer_unordered(CONCURRENT_HEADS).boxed();
    let stored: HashMap<_, _> = heads.try_collect().await?;
    let identity = move |file: &File| {
        let mut locations = file.locations()?;
        locations.sort();
        let parts: Option<Vec<_>> =
            locations.iter().map(|location| stored.get(location)?.as_deref()).collect();
        Ok(parts.map(|parts| sha256_hex(parts.join("\n").as_bytes())))
    };
    let files = files.to_vec();
    compute(move || files.iter().map(identity).collect()).await
}

/// Whether a kept sum is that of the files which are stored now. A sum without a recorded identity is given that of
/// those files.
fn still_holds(known: &FileSum, identity: Option<&str>) -> bool {
    let Some(identity) = identity else { return false };
    known.identity.as_deref().is_none_or(|known| known == identity)
}

async fn hash_file(file: String, identity: Option<String>, contents: RowSet) -> Result<FileSum> {
    let mut batches = contents.map(|batch| {
        let mut sum = Sum::default();
        row_digests(&batch)?.into_iter().for_each(|digest| sum += digest.into());
        Ok((batch.num_rows() as u64, sum))
    });
    let mut rows = 0;
    let mut sum = Sum::default();
    while let Some((count, part)) = batches.try_next().await? {
        rows += count;
        sum += part;
    }
    Ok(FileSum { file, rows, hash: sum.to_string(), identity })
}
