//! Makes one row group of a new file out of one row group of a source.
//!
//! Every value is decoded and checked as on any other read, so damage is found and statistics are computed afresh. What
//! is saved is the encoding: a column whose stored values are the wanted ones keeps its pages.

use std::collections::HashMap;
use std::sync::Arc;

use parquet::schema::types::ColumnDescPtr;
use sandur_core::cpu::compute;
use sandur_core::error::Result;
use sandur_core::memory::{Reservation, pools};
use sandur_parquet::pages::PortableChunk;

use super::encoder::{Encoder, TURN_BYTES, in_file_order};
use super::file_schema::OPEN_PAGE_BYTES;
use super::layout::Chunk;
use super::partitions::{PartitionKey, split};
use super::passed::PassedColumn;
use super::{Shared, size_in_memory};
use crate::rows::batches::GroupRows;
use crate::rows::parquet_file::damaged;
use crate::rows::row_group::GroupDecoder;

/// A row group is large enough to stay by itself with this many stored bytes, or with this many rows. A writer with
/// little memory makes smaller ones itself, and asks for an eighth of that memory.
const LARGE_BYTES: usize = 8 << 20;
const LARGE_ROWS: usize = 512 << 10;
/// Allows for the columns that the source lacks, such as row ids.
const NEW_BYTES_IN_ROW: usize = 4;

/// How a row group will be copied, as far as its footer tells.
pub(super) struct CopyPlan {
    source: GroupRows,
    /// By the source's leaf: the position among the stored columns, and the new leaf.
    passable: HashMap<usize, (usize, ColumnDescPtr)>,
    rows: usize,
    stored_bytes: usize,
    /// Allowed for the columns that are encoded anew.
    encoded_bytes: usize,
}

pub(super) struct CopiedGroup {
    pub key: PartitionKey,
    pub chunks: Vec<Chunk>,
}

struct Copier {
    shared: Arc<Shared>,
    source: GroupRows,
    decoder: GroupDecoder,
    /// By the position among the stored columns.
    passed: HashMap<usize, PassedColumn>,
    encoder: Encoder,
    max_encoded_bytes: usize,
    key: Option<PartitionKey>,
}

impl CopyPlan {
    /// `None` if the rows should join others in a new row group.
    pub fn of(shared: &Shared, source: &GroupRows) -> Option<Self> {
        let options = &shared.options;
        let rows = usize::try_from(source.group.row_count()).ok()?;
        let chunks: HashMap<_, _> = source.group.leaves().collect();
        let size_of_leaf =
            |leaf: &usize| usize::try_from(chunks[leaf].compressed_size()).unwrap_or(usize::MAX);
        let stored_bytes = chunks.keys().map(size_of_leaf).fold(0, usize::saturating_add);
        let is_large = stored_bytes >= LARGE_BYTES.min(options.memory_bytes / 8) || rows >= LARGE_ROWS;
        if !is_large || !source.is_whole() {
            return None;
        }
        let mut passable = HashMap::new();
        for (column, new_leaf) in shared.file_schema.flat_columns() {
            if let Some(leaf) = source.unchanged_leaf(shared.file_schema.stored[column])
                && chunks.get(&leaf).is_some_and(|chunk| PortableChunk::is_possible(chunk, new_leaf))
            {
                passable.insert(leaf, (column, new_leaf.clone()));
            }
        }
        let others = chunks.keys().filter(|leaf| !passable.contains_key(*leaf));
        let other_bytes = others.map(size_of_leaf).fold(0, usize::saturating_add);
        let new_bytes = rows.saturating_mul(NEW_BYTES_IN_ROW);
        let encoded_bytes = other_bytes.saturating_add(other_bytes / 2).saturating_add(new_bytes);
        // A larger row group could take a file far beyond its target.
        let fits = stored_bytes <= options.target_file_bytes / 3 && encoded_bytes <= options.memory_bytes / 2;
        fits.then(|| Self { source: source.clone(), passable, rows, stored_bytes, encoded_bytes })
    }

    /// What the copy holds until it is written.
    pub fn memory_bytes(&self) -> usize {
        self.stored_bytes + self.encoded_bytes
    }

    /// `None` if the rows turn out to be in several partitions, or to take more memory than was planned. The
    /// reservation is for the source's bytes, which the chunks share.
    pub async fn run(self, shared: Arc<Shared>) -> Result<Option<(CopiedGroup, Reservation)>> {
        let decoder = self.source.group.fetch().await?;
        let encoder_bytes = shared.file_schema.encoder_bytes(shared.options.memory_bytes / 2);
        let _encoders = pools().writing.reserve(encoder_bytes).await;
        let mut copier = compute(move || Copier::new(shared, self, decoder)).await?;
        while !copier.decoder.is_finished() {
            let Some(advanced) = compute(move || copier.take_turn()).await? else { return Ok(None) };
            copier = advanced;
        }
        compute(move || copier.close()).await
    }
}

impl Copier {
    fn new(shared: Arc<Shared>, plan: CopyPlan, decoder: GroupDecoder) -> Result<Self> {
        let CopyPlan { source, passable, rows, encoded_bytes, .. } = plan;
        let mut passed = HashMap::new();
        for (leaf, stored) in decoder.stored_chunks() {
            let Some((column, new_leaf)) = passable.get(&leaf) else { continue };
            let chunk = PortableChunk::of(stored, rows, new_leaf.clone());
            if let Some(chunk) = chunk.map_err(|cause| damaged(&source.group.file.location, cause))? {
                passed.insert(*column, PassedColumn::new(chunk));
            }
        }
        let encoder = Encoder::new(&shared.file_schema, |column| !passed.contains_key(&column))?;
        // Unfinished pages are in the reservation for encoders.
        let open_page_bytes = (encoder.leaf_count() * OPEN_PAGE_BYTES).min(shared.options.memory_bytes / 2);
        let max_encoded_bytes = encoded_bytes + open_page_bytes;
        Ok(Self { shared, source, decoder, passed, encoder, max_encoded_bytes, key: None })
    }

    /// `None` if the copy is given up.
    fn take_turn(mut self) -> Result<Option<Self>> {
        let mut bytes = 0;
        while bytes < TURN_BYTES && !self.decoder.is_finished() {
            let (decoded, first) = self.decoder.next_batch()?;
            let batch = self.source.canonical(decoded, first)?;
            let mut parts = split(&self.shared.options, &self.shared.file_schema, &batch)?;
            let Some((key, rows)) = parts.pop() else { continue };
            if !parts.is_empty() || self.key.as_ref().is_some_and(|earlier| *earlier != key) {
                return Ok(None);
            }
            self.key = Some(key);
            for (column, passed) in &mut self.passed {
                passed.add(rows.column(*column))?;
            }
            self.encoder.write(&rows)?;
            bytes += size_in_memory(&rows);
        }
        let fits = self.encoder.encoded_bytes() <= self.max_encoded_bytes;
        Ok(fits.then_some(self))
    }

    fn close(self) -> Result<Option<(CopiedGroup, Reservation)>> {
        let Some(key) = self.key else { return Ok(None) };
        let mut chunks = self.encoder.close()?;
        for (column, passed) in self.passed {
            chunks.push((column, passed.close()?));
        }
        Ok(Some((CopiedGroup { key, chunks: in_file_order(chunks) }, self.decoder.memory)))
    }
}
