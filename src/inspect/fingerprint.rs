//! A row count and a sum of row hashes, added up from those of each file.

use std::collections::HashMap;
use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, stream};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::digest::{Sum, row_digests};
use super::pin::{Pin, Reopened};
use super::selection::{RowSet, Selection};
use super::table::File;
use super::{Inspector, unless_cancelled};
use crate::access::{Actor, Call};
use crate::clock::{DAY_MS, now_ms};
use crate::cpu::{ahead, compute};
use crate::error::{Error, Result, ensure};
use crate::jobs::{Progress, Work};
use crate::names::Identifier;
use crate::secret::sha256_hex;
use crate::state::{FileSum, Id, Shape};

const CONCURRENT_FILES: usize = 4;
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
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
pub struct Fingerprint {
    pub rows: u64,
    pub hash: String,
    files_hashed: u64,
    files_reused: u64,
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
        let (pin, pinned) = Pin::take(&entry, &*table, request.version.as_deref()).await?;
        let columns = Selection::new(&pinned, request.columns.as_deref())?.names();
        self.jobs.submit(call, &FingerprintJob { actor: Actor::of(call), pin, columns }).await
    }

    pub(super) async fn run_fingerprint(
        self,
        job: FingerprintJob,
        progress: Progress,
    ) -> Result<FingerprintResult> {
        let table = self.reopen(&job.actor.call(&self.db, progress.job()).await?, &job.pin).await?;
        let selection = Arc::new(Selection::new(&table.pinned, Some(&job.columns))?);
        let files = table.pinned.files().await?;
        let report = |done| progress.report(done, Some(files.len() as u64));
        let fingerprint =
            unless_cancelled(&progress, self.fingerprint(&table, &files, &selection, &report)).await?;
        let version = job.pin.version.map(|version| version.to_string());
        Ok(FingerprintResult { version, fingerprint, columns: job.columns })
    }

    /// `report` is told how many of the files are done.
    pub(super) async fn fingerprint(
        &self,
        table: &Reopened,
        files: &[File],
        selection: &Arc<Selection>,
        report: &(dyn Fn(u64) -> Result<()> + Sync),
    ) -> Result<Fingerprint> {
        let mut cache = self.cache(table, selection).await?;
        let files = files.to_vec();
        let key = |file: &File| sha256_hex(format!("{} {}", file.data_key(), file.deletes_key()).as_bytes());
        let keyed: Vec<_> =
            compute(move || Ok(files.into_iter().map(|file| (key(&file), file)).collect())).await?;
        let (mut rows, mut sum, mut files_reused, mut files_hashed) = (0, Sum::default(), 0, 0);
        let mut unknown = Vec::new();
        for (key, file) in keyed {
            match cache.unused.remove(&key) {
                Some(known) => {
                    (rows, files_reused) = (rows + known.rows, files_reused + 1);
                    sum += known.hash.parse()?;
                }
                None => unknown.push((key, RowSet::of([file], selection))),
            }
        }
        report(files_reused)?;
        let hashing = stream::iter(unknown).map(|(key, file)| ahead(hash_file(key, file)));
        let (mut hashing, mut fresh) = (hashing.buffer_unordered(CONCURRENT_FILES).boxed(), Vec::new());
        while let Some(file) = hashing.try_next().await? {
            (rows, files_hashed) = (rows + file.rows, files_hashed + 1);
            sum += file.hash.parse()?;
            fresh.push(file);
            if fresh.len() == FILES_PER_WRITE {
                self.remember(&cache, std::mem::take(&mut fresh)).await?;
            }
            report(files_reused + files_hashed)?;
        }
        self.remember(&cache, fresh).await?;
        if let Some(shape) = cache.shape.as_ref().filter(|_| table.pinned.version == table.newest) {
            let gone: Vec<_> = cache.unused.into_keys().collect();
            for files in gone.chunks(FILES_PER_WRITE) {
                self.db.forget_file_sums(shape, files).await?;
            }
        }
        Ok(Fingerprint { rows, hash: sum.to_string(), files_hashed, files_reused })
    }

    async fn cache(&self, table: &Reopened, selection: &Selection) -> Result<Cache> {
        if !selection.has_every_row() {
            return Ok(Cache::default());
        }
        let mut fields: Vec<_> = selection.fields.iter().collect();
        fields.sort_by_key(|field| &field.name);
        let described = serde_json::to_vec(&(&table.pinned.table_id, &table.pinned.reading_rules, fields));
        let shape = Shape { entry: table.entry, key: sha256_hex(&described.map_err(Error::internal)?) };
        self.db.use_shape(&shape, now_ms()).await?;
        self.db.forget_shapes_unused_since(now_ms() - UNUSED_SHAPE_LIFETIME_MS).await?;
        let unused =
            self.db.file_sums(&shape).await?.into_iter().map(|sum| (sum.file.clone(), sum)).collect();
        Ok(Cache { shape: Some(shape), unused })
    }

    async fn remember(&self, cache: &Cache, sums: Vec<FileSum>) -> Result<()> {
        match &cache.shape {
            Some(shape) if !sums.is_empty() => self.db.insert_file_sums(shape, &sums).await,
            _ => Ok(()),
        }
    }
}

#[derive(Default)]
struct Cache {
    /// `None` for a range of rows, whose sums aren't kept.
    shape: Option<Shape>,
    unused: HashMap<String, FileSum>,
}

async fn hash_file(file: String, contents: RowSet) -> Result<FileSum> {
    let mut batches = contents.map(|batch| {
        let mut sum = Sum::default();
        row_digests(&batch)?.into_iter().for_each(|digest| sum += digest.into());
        Ok((batch.num_rows() as u64, sum))
    });
    let (mut rows, mut sum) = (0, Sum::default());
    while let Some((count, part)) = batches.try_next().await? {
        rows += count;
        sum += part;
    }
    Ok(FileSum { file, rows, hash: sum.to_string() })
}
