//! Lists new files in new manifests, a batch at a time.

use std::sync::{Arc, LazyLock};

use futures::stream::{BoxStream, TryChunksError};
use futures::{StreamExt, TryStreamExt, stream};
use sandur_core::cpu::spawned;
use sandur_core::error::{Error, Result};
use sandur_delta::{Add, FileKey};
use sandur_iceberg::manifest::ManifestContent;

use super::context::SnapshotContext;
use super::files::{ListedFile, MANIFEST_ENTRIES, Manifest};
use super::inspect::Inspected;
use super::waiting::Waiting;

/// Enough to hide storage latency, and few enough to bound the memory.
pub const CONCURRENT_BATCHES: usize = 24;
/// On local disk, more batches than keep the cores busy only push each other out of the processor's caches.
static LOCAL_BATCHES: LazyLock<usize> = LazyLock::new(|| {
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    CONCURRENT_BATCHES.min(2 * cores + 2)
});
const CONCURRENT_VECTORS: usize = 16;

/// The entries for some files: one of `data` for each, and one of `deletes` for each vector.
pub struct Translated {
    pub data: Vec<ListedFile>,
    pub deletes: Vec<ListedFile>,
}

#[derive(Default)]
pub struct Added {
    pub manifests: Vec<Manifest>,
    /// Those that are in no manifest yet.
    pub deletes: Vec<ListedFile>,
    pub waiting: Waiting,
}

impl SnapshotContext {
    pub async fn add_all(
        self: &Arc<Self>,
        adds: BoxStream<'static, Result<Vec<(FileKey, Add)>>>,
    ) -> Result<Added> {
        let context = self.clone();
        let list = move |batch: Vec<_>| {
            let context = context.clone();
            spawned(async move {
                let files = context.inspect(batch).await?;
                context.add_batch(files).await
            })
        };
        let files = adds.map_ok(|adds| stream::iter(adds).map(Ok::<_, Error>)).try_flatten().boxed();
        let batches = files.try_chunks(MANIFEST_ENTRIES).map_err(|TryChunksError(_, error)| error);
        let at_once = if self.source.is_on_disk(&self.folder) { *LOCAL_BATCHES } else { CONCURRENT_BATCHES };
        self.gather(batches.map_ok(list).try_buffered(at_once).boxed()).await
    }

    /// Lists the files that need no new copy.
    pub async fn add_batch(self: Arc<Self>, mut files: Vec<Inspected>) -> Result<Added> {
        let waiting = Waiting::of(files.extract_if(.., |file| file.wanted.is_some()).collect());
        // With better hints all files will be listed again, and only their facts are of use.
        if files.is_empty() || self.better_hints().is_some() {
            return Ok(Added { waiting, ..Added::default() });
        }
        let Translated { data, deletes } = self.translate(files).await?;
        let manifest = self.write(ManifestContent::Data, None, data).await?;
        Ok(Added { manifests: vec![manifest], deletes, waiting })
    }

    /// Joins batches, and writes a manifest whenever their deletes fill one.
    pub async fn gather(self: &Arc<Self>, mut batches: BoxStream<'static, Result<Added>>) -> Result<Added> {
        let mut all = Added::default();
        while let Some(batch) = batches.try_next().await? {
            all.manifests.extend(batch.manifests);
            all.deletes.extend(batch.deletes);
            all.waiting.append(batch.waiting, self.max_repair_bytes);
            if all.deletes.len() >= MANIFEST_ENTRIES {
                let full = all.deletes.drain(..MANIFEST_ENTRIES).collect();
                all.manifests.push(self.write(ManifestContent::Deletes, None, full).await?);
            }
        }
        Ok(all)
    }

    /// None of the files may be waiting for a copy.
    pub async fn translate(self: &Arc<Self>, files: Vec<Inspected>) -> Result<Translated> {
        let mut data = Vec::with_capacity(files.len());
        let mut deletes = Vec::new();
        for Inspected { key, source, vector, known, entry, .. } in files {
            if let Some(vector) = vector {
                deletes.push(self.clone().deletes(key, vector, source, entry.file.clone()));
            }
            data.push(ListedFile { path: key.path, entry, known: Some(known) });
        }
        let deletes =
            stream::iter(deletes).map(spawned).buffered(CONCURRENT_VECTORS).boxed().try_collect().await?;
        Ok(Translated { data, deletes })
    }
}
