//! Fetches one row group of a Parquet file, once there is memory to decode it.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::RecordBatch;
use bytes::Bytes;
use parquet::DecodeResult;
use parquet::arrow::ProjectionMask;
use parquet::arrow::push_decoder::{ParquetPushDecoder, ParquetPushDecoderBuilder};
use parquet::file::metadata::ColumnChunkMetaData;
use sandur_core::cpu::compute;
use sandur_core::error::{Error, Result};
use sandur_core::memory::{Reservation, pools};
use sandur_parquet::decoding;
use sandur_parquet::pages::{ChunkSizes, longest_value, range_of};
use sandur_storage::failed;

use super::parquet_file::{DAMAGED, ParquetFile, damaged};

const BATCH_ROWS: u64 = 8192;
/// Batches of wide rows are shorter, to be about this large.
const BATCH_BYTES: u64 = 8 << 20;
/// And at most this large if each of their rows has the longest values of the dictionaries.
const WORST_BATCH_BYTES: u64 = 16 << 20;
/// The batch that is being decoded, and those that its consumer may still hold.
const BATCHES_HELD: u64 = 4;
/// About what a number, or a string's offset, takes once decoded.
const VALUE_BYTES: i64 = 8;

#[derive(Clone)]
pub(super) struct RowGroup {
    pub file: Arc<ParquetFile>,
    pub columns: Arc<ProjectionMask>,
    pub index: usize,
    /// Their positions in the file. Never empty.
    pub rows: Range<u64>,
}

/// A row group in memory. The same group always gives the same batches.
pub(super) struct GroupDecoder {
    group: RowGroup,
    decoder: ParquetPushDecoder,
    /// The bytes of each chunk, which the decoder shares.
    fetched: Vec<Bytes>,
    position: u64,
    pub memory: Reservation,
}

#[derive(Clone, Copy)]
struct BatchSize {
    rows: u64,
    /// Of all the batches that are in memory at once.
    held_bytes: usize,
}

impl RowGroup {
    /// Waits for memory, so the caller must hold none for reading.
    pub async fn fetch(&self) -> Result<GroupDecoder> {
        let ParquetFile { store, location, size, .. } = &*self.file;
        let ranges: Vec<_> = self.chunks().map(range_of).collect();
        if ranges.iter().any(|range| range.is_empty() || range.end > *size) {
            return Err(damaged(location, "a column lies outside the file"));
        }
        let sizes = Arc::new(ChunkSizes::new(location.clone(), DAMAGED, self.chunks())?);
        let (client, path) = store.client(location)?;
        let mut expected = sizes.estimate(&ranges)?.saturating_add(self.batch_size(0).held_bytes);
        loop {
            let mut memory = pools().reading.reserve(expected).await;
            let mut fetched = Vec::new();
            if !ranges.is_empty() {
                fetched = client.get_ranges(&path, &ranges).await.map_err(failed(location))?;
            }
            let group = self.clone();
            let sizes = sizes.clone();
            let chunks = fetched.clone();
            let (decoder, needed) = compute(move || group.decoder(&sizes, chunks)).await?;
            if needed > expected {
                // The pages take more than the footer says. If that means waiting, they are dropped first.
                drop(memory);
                expected = needed;
                let Some(more) = pools().reading.try_reserve(needed) else { continue };
                memory = more;
            }
            memory.shrink_to(needed);
            let position = self.rows.start;
            return Ok(GroupDecoder { group: self.clone(), decoder, fetched, position, memory });
        }
    }

    /// The chunks that are read, each with the number of its leaf.
    pub fn leaves(&self) -> impl Iterator<Item = (usize, &ColumnChunkMetaData)> {
        let all = self.file.metadata.metadata().row_group(self.index).columns().iter().enumerate();
        all.filter(|(leaf, _)| self.columns.leaf_included(*leaf))
    }

    fn chunks(&self) -> impl Iterator<Item = &ColumnChunkMetaData> {
        self.leaves().map(|(_, chunk)| chunk)
    }

    pub fn row_count(&self) -> u64 {
        self.rows.end - self.rows.start
    }

    /// Also gives the memory that it will take. `fetched` has the bytes of each chunk.
    fn decoder(&self, sizes: &ChunkSizes, fetched: Vec<Bytes>) -> Result<(ParquetPushDecoder, usize)> {
        let ranges: Vec<_> = self.chunks().map(range_of).collect();
        let page_bytes = sizes.measure(&ranges, &fetched)?;
        let longest = self.chunks().zip(&fetched).map(|(chunk, pages)| {
            let values_in_row = chunk.num_values().unsigned_abs().div_ceil(self.row_count());
            values_in_row.saturating_mul(longest_value(chunk, pages) as u64)
        });
        let batch = self.batch_size(longest.fold(0, u64::saturating_add));
        let decoder = decoding(|| {
            let mut decoder = ParquetPushDecoderBuilder::new_with_metadata(self.file.metadata.clone())
                .with_projection(ProjectionMask::clone(&self.columns))
                .with_row_groups(vec![self.index])
                .with_batch_size(batch.rows as usize)
                .build()?;
            decoder.push_ranges(ranges, fetched).map(|()| decoder)
        });
        let decoder = decoder.map_err(|cause| damaged(&self.file.location, cause))?;
        Ok((decoder, page_bytes.saturating_add(batch.held_bytes)))
    }

    fn batch_size(&self, longest_row_bytes: u64) -> BatchSize {
        let decoded = self.chunks().map(|chunk| {
            let strings = chunk.unencoded_byte_array_data_bytes().unwrap_or(0);
            let values = chunk.num_values().saturating_mul(VALUE_BYTES);
            chunk.uncompressed_size().max(strings).max(values).unsigned_abs()
        });
        let row_bytes = (decoded.fold(0, u64::saturating_add) / self.row_count()).max(1);
        let fitting = (BATCH_BYTES / row_bytes).min(WORST_BATCH_BYTES / longest_row_bytes.max(1));
        let rows = fitting.clamp(1, BATCH_ROWS.min(self.row_count()));
        let bytes = (rows * row_bytes).max((rows * longest_row_bytes).min(BATCH_BYTES));
        BatchSize { rows, held_bytes: bytes.saturating_mul(BATCHES_HELD).try_into().unwrap_or(usize::MAX) }
    }
}

impl GroupDecoder {
    /// The next batch, with the position of its first row. The group must have more rows.
    pub fn next_batch(&mut self) -> Result<(RecordBatch, u64)> {
        let first = self.position;
        let batch = self.decode()?.ok_or_else(|| self.miscounted())?;
        self.position = first.saturating_add(batch.num_rows() as u64);
        if self.position > self.group.rows.end || (self.is_finished() && self.decode()?.is_some()) {
            return Err(self.miscounted());
        }
        Ok((batch, first))
    }

    /// The stored bytes of each chunk that is decoded, with the number of its leaf.
    pub fn stored_chunks(&self) -> impl Iterator<Item = (usize, &Bytes)> {
        self.group.leaves().map(|(leaf, _)| leaf).zip(&self.fetched)
    }

    pub fn is_finished(&self) -> bool {
        self.position == self.group.rows.end
    }

    fn decode(&mut self) -> Result<Option<RecordBatch>> {
        let decoded = decoding(|| self.decoder.try_decode());
        match decoded.map_err(|cause| damaged(&self.group.file.location, cause))? {
            DecodeResult::Data(batch) => Ok(Some(batch)),
            DecodeResult::Finished => Ok(None),
            DecodeResult::NeedsData(_) => Err(Error::internal("A decoder wants more than its row group")),
        }
    }

    /// Deletes go by position, so a row group must have exactly the rows that it claims.
    fn miscounted(&self) -> Error {
        damaged(&self.group.file.location, "a row group doesn't have the rows that the footer counts")
    }
}
