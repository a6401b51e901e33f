//! One data file while it is being written. A big one is uploaded in parts as its row groups are done.

use std::collections::VecDeque;
use std::sync::Arc;

use arrow::array::RecordBatch;
use bytes::Bytes;
use sandur_core::cpu::compute;
use sandur_core::error::{Error, Result};
use sandur_core::memory::pools;
use sandur_iceberg::manifest::DataFile;
use sandur_storage::{Location, Upload};

use super::layout::{Chunk, FileLayout};
use super::partitions::PartitionKey;
use super::{Shared, encoder, metrics, size_in_memory};

/// What the footer will need of each column of each row group.
const CHUNK_METADATA_BYTES: usize = 1024;

pub(super) struct OpenFile {
    location: Location,
    /// Away while it works on another thread.
    layout: Option<FileLayout>,
    /// Gone once the file is closed.
    upload: Option<Upload>,
    size: usize,
    chunk_count: usize,
}

impl OpenFile {
    pub(super) fn start(shared: &Shared, key: &PartitionKey) -> Result<Self> {
        let location = (shared.options.name_file)(key)?;
        let upload = Some(shared.store.upload(&location)?);
        shared.started().push(location.clone());
        let layout = Some(FileLayout::new(&shared.file_schema)?);
        Ok(Self { location, layout, upload, size: 0, chunk_count: 0 })
    }

    /// Without [`Self::in_flight_bytes`].
    pub(super) fn held_bytes(&self) -> usize {
        self.chunk_count * CHUNK_METADATA_BYTES + self.upload.as_ref().map_or(0, Upload::held_bytes)
    }

    /// What [`Self::finish_parts`] would free.
    pub(super) fn in_flight_bytes(&self) -> usize {
        self.upload.as_ref().map_or(0, Upload::in_flight_bytes)
    }

    pub(super) async fn finish_parts(&mut self) -> Result<()> {
        self.upload.as_mut().ok_or_else(failed_earlier)?.flush().await
    }

    /// Sizes before compression are too high, so only the real one decides.
    pub(super) fn is_full(&self, shared: &Shared) -> bool {
        let target = shared.options.target_file_bytes;
        self.size >= target - target / 8
    }

    /// Makes a row group of as many of the rows as fit.
    pub(super) async fn append_rows(
        &mut self,
        shared: &Arc<Shared>,
        rows: &mut VecDeque<RecordBatch>,
    ) -> Result<()> {
        let row_bytes: usize = rows.iter().map(size_in_memory).sum();
        let memory = pools().writing.reserve(shared.file_schema.encoder_bytes(row_bytes)).await;
        let room = shared.options.target_file_bytes.saturating_sub(self.size);
        let chunks = encoder::encode(shared, rows, row_bytes, room).await?;
        let pieces = self.add_row_group(chunks).await?;
        drop(memory);
        self.send(pieces).await
    }

    pub(super) async fn append_group(&mut self, chunks: Vec<Chunk>) -> Result<()> {
        let pieces = self.add_row_group(chunks).await?;
        self.send(pieces).await
    }

    pub(super) async fn close(&mut self, shared: &Shared, key: &PartitionKey) -> Result<DataFile> {
        let (footer, pieces) = self.lay_out(FileLayout::finish).await?;
        self.send(pieces).await?;
        let upload = self.upload.take().ok_or_else(failed_earlier)?;
        upload.finish().await?;
        let starts = footer
            .row_groups()
            .iter()
            .filter_map(|group| Some(group.columns().first()?.byte_range().0 as i64));
        Ok(DataFile {
            path: self.location.to_string(),
            spec_id: shared.options.spec.spec_id,
            partition: key.clone(),
            record_count: footer.file_metadata().num_rows(),
            file_size_in_bytes: self.size as i64,
            metrics: metrics::of_file(&footer, &shared.file_schema.leaves, &shared.options.metrics),
            split_offsets: starts.collect(),
            ..DataFile::default()
        })
    }

    pub(super) async fn abort(self) {
        if let Some(upload) = self.upload {
            upload.abort().await;
        }
    }

    async fn add_row_group(&mut self, chunks: Vec<Chunk>) -> Result<Vec<Bytes>> {
        self.chunk_count += chunks.len();
        self.lay_out(move |layout| layout.add_row_group(chunks)).await
    }

    /// Returns while the last parts are still on their way.
    async fn send(&mut self, pieces: Vec<Bytes>) -> Result<()> {
        let upload = self.upload.as_mut().ok_or_else(failed_earlier)?;
        for piece in pieces {
            upload.write(&piece).await?;
        }
        Ok(())
    }

    async fn lay_out<T: Send + 'static>(
        &mut self,
        work: impl FnOnce(&mut FileLayout) -> parquet::errors::Result<T> + Send + 'static,
    ) -> Result<T> {
        let mut layout = self.layout.take().ok_or_else(failed_earlier)?;
        let (result, layout) =
            compute(move || Ok((work(&mut layout).map_err(Error::internal)?, layout))).await?;
        self.size = layout.size();
        self.layout = Some(layout);
        Ok(result)
    }
}

fn failed_earlier() -> Error {
    Error::internal("Writing the file failed earlier")
}
