//! Reads one group's rows, puts them in order and writes them, within a share of the memory.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};

use arrow::array::RecordBatch;
use futures::future::BoxFuture;
use futures::stream::BoxStream;
use futures::{FutureExt, StreamExt, TryStreamExt, stream};
use sandur_core::cpu::{compute, spawned};
use sandur_core::error::{Error, Result};
use sandur_iceberg::types::Field;
use sandur_state::jobs::Progress;
use sandur_table::rows::{Batches, FileRows, RowWriter, WriteOptions, discard};

use super::order::{Order, Samples};
use super::plan::Planner;
use super::sort::sorted;
use super::table::{Rewrite, Version};

/// A file up to this size is read before its turn, unless its rows take more than the second.
const SMALL_FILE_BYTES: u64 = 1 << 20;
const SMALL_ROWS_BYTES: usize = 8 << 20;
/// One more file is opened before its turn for each this much memory.
const BYTES_PER_FILE_AHEAD: usize = 64 << 20;
const MAX_FILES_AHEAD: usize = 8;

pub(super) struct Rewriter<'a> {
    pub version: &'a dyn Version,
    pub planner: &'a Planner,
    pub order: Option<&'a Order>,
    /// The writer has most of it, or a quarter beside a sort. The rest is for files that are read before their turn.
    pub memory_bytes: usize,
    pub progress: &'a Progress,
}

enum Opened {
    /// A small file's rows.
    Decoded(Vec<RecordBatch>),
    File(FileRows),
}

impl Rewriter<'_> {
    /// If this fails, no new file is left.
    pub async fn rewrite(&self, old: Vec<usize>) -> Result<Rewrite> {
        let info = self.version.info();
        let first = *old.first().ok_or_else(|| Error::internal("A group has no files"))?;
        let folder = self.version.folder_for(first)?;
        let prefix = self.planner.new_prefix();
        let named = AtomicUsize::new(0);
        let options = WriteOptions {
            name_file: Arc::new(move |_| {
                folder.join(&format!("{prefix}-{:05}.parquet", named.fetch_add(1, Ordering::Relaxed)))
            }),
            target_file_bytes: self.planner.target_bytes.try_into().unwrap_or(usize::MAX),
            memory_bytes: self.memory_bytes / 8 * if self.order.is_some() { 2 } else { 7 },
            ..info.write.clone()
        };
        let mut writer = RowWriter::new(info.store.clone(), options)?;
        let written = match self.order {
            Some(order) => self.sort(order, &old, &mut writer).await,
            None => self.copy(&old, &mut writer).await,
        };
        let rows_read = match written {
            Ok(rows) => rows,
            Err(error) => {
                writer.abort().await;
                return Err(error);
            }
        };
        let new = writer.finish().await?;
        let rows_written: i64 = new.iter().map(|file| file.record_count).sum();
        if u64::try_from(rows_written) != Ok(rows_read) {
            discard(&info.store, &new).await;
            return Err(Error::internal(format_args!(
                "{rows_read} rows were read, and {rows_written} written"
            )));
        }
        Ok(Rewrite { old, new, is_clustered: self.order.is_some_and(Order::is_clustering) })
    }

    /// Returns how many rows were read.
    async fn copy(&self, old: &[usize], writer: &mut RowWriter) -> Result<u64> {
        let mut files = self.open(old, &self.version.info().write.fields);
        let mut rows = 0_u64;
        let mut count = |more: u64| {
            rows = rows.saturating_add(more);
            check_wanted(self.progress)
        };
        while let Some(opened) = files.try_next().await? {
            match opened {
                Opened::File(file) => writer.copy(file, &mut count).await?,
                Opened::Decoded(batches) => {
                    for batch in batches {
                        count(batch.num_rows() as u64)?;
                        writer.write(batch).await?;
                    }
                }
            }
        }
        Ok(rows)
    }

    /// Returns how many rows were read.
    async fn sort(&self, order: &Order, old: &[usize], writer: &mut RowWriter) -> Result<u64> {
        let write = &self.version.info().write;
        let keys = order.keys(write.clone(), self.sample(order, old).await?);
        let count = Arc::new(AtomicU64::new(0));
        let counter = count.clone();
        let unsorted = self
            .read(old, &write.fields)
            .inspect_ok(move |batch| _ = counter.fetch_add(batch.num_rows() as u64, Ordering::Relaxed))
            .boxed();
        // The writer is idle while files are read, so those that are read ahead have its quarter.
        let mut rows = sorted(unsorted, keys, self.memory_bytes / 4 * 3).await?;
        while let Some(batch) = rows.try_next().await? {
            check_wanted(self.progress)?;
            writer.write(batch).await?;
        }
        Ok(count.load(Ordering::Relaxed))
    }

    /// A first pass, over the clustering columns alone.
    async fn sample(&self, order: &Order, old: &[usize]) -> Result<Option<Samples>> {
        let Some(mut samples) = order.sampling(&self.version.info().write) else { return Ok(None) };
        let mut rows = self.read(old, samples.fields());
        while let Some(batch) = rows.try_next().await? {
            samples = compute(move || samples.add(&batch).map(|()| samples)).await?;
        }
        Ok(Some(samples))
    }

    fn read(&self, old: &[usize], fields: &[Field]) -> Batches {
        let progress = self.progress.clone();
        let rows = self.open(old, fields).map_ok(Opened::batches).try_flatten();
        rows.map(move |batch| check_wanted(&progress).and(batch)).boxed()
    }

    fn open(&self, old: &[usize], fields: &[Field]) -> BoxStream<'static, Result<Opened>> {
        let open = |&at: &usize| {
            let is_small = self.version.info().files[at].bytes <= SMALL_FILE_BYTES;
            read_ahead(self.version.open_file(at, fields), is_small).boxed()
        };
        let files = stream::iter(old.iter().map(open).collect::<Vec<_>>()).map(spawned).boxed();
        files.buffered((self.memory_bytes / BYTES_PER_FILE_AHEAD).clamp(2, MAX_FILES_AHEAD)).boxed()
    }
}

impl Opened {
    fn batches(self) -> Batches {
        match self {
            Self::Decoded(batches) => stream::iter(batches).map(Ok).boxed(),
            Self::File(file) => file.batches(),
        }
    }
}

/// Reads all of the file's rows or none. A reader that stopped halfway would keep its reservation, which the file
/// whose turn it is may be waiting for.
async fn read_ahead(opening: BoxFuture<'static, Result<FileRows>>, is_small: bool) -> Result<Opened> {
    let file = opening.await?;
    if !is_small {
        return Ok(Opened::File(file));
    }
    let mut rows = file.clone().batches();
    let mut batches = Vec::new();
    let mut bytes = 0;
    while let Some(batch) = rows.try_next().await? {
        bytes += batch.get_array_memory_size();
        if bytes > SMALL_ROWS_BYTES {
            return Ok(Opened::File(file));
        }
        batches.push(batch);
    }
    Ok(Opened::Decoded(batches))
}

fn check_wanted(progress: &Progress) -> Result<()> {
    if progress.is_cancelled() { Err(Error::invalid("The job was cancelled")) } else { Ok(()) }
}
