//! Encodes the columns of one row group.

use std::collections::VecDeque;
use std::sync::Arc;

use arrow::array::RecordBatch;
use futures::future::try_join_all;
use parquet::arrow::arrow_writer::{ArrowColumnWriter, compute_leaves};
use sandur_core::cpu::compute;
use sandur_core::error::{Error, Result};

use super::file_schema::FileSchema;
use super::layout::Chunk;
use super::{CORES, Shared, size_in_memory};

/// How much is encoded in one turn on a core.
pub(super) const TURN_BYTES: usize = 4 << 20;
/// Fewer rows than this are encoded on one core.
const PARALLEL_BYTES: usize = 1 << 20;
const MAX_ROWS: usize = 1 << 20;

/// The encoders of some of the stored columns.
#[derive(Default)]
pub(super) struct Encoder(Vec<ColumnEncoder>);

struct ColumnEncoder {
    /// Its position among the stored columns.
    column: usize,
    leaves: Vec<ArrowColumnWriter>,
}

/// A chunk, with the position of its column among the stored ones.
pub(super) type ColumnChunk = (usize, Chunk);

impl Encoder {
    pub fn new(schema: &FileSchema, is_wanted: impl Fn(usize) -> bool) -> Result<Self> {
        let mut columns = Vec::<ColumnEncoder>::new();
        for (index, leaf) in schema.leaf_encoders()?.into_iter().enumerate() {
            let column = schema.parquet.get_column_root_idx(index);
            match columns.last_mut() {
                Some(last) if last.column == column => last.leaves.push(leaf),
                _ if is_wanted(column) => columns.push(ColumnEncoder { column, leaves: vec![leaf] }),
                _ => {}
            }
        }
        Ok(Self(columns))
    }

    /// Deals the columns out to at most `count` encoders.
    fn split(self, count: usize) -> Vec<Self> {
        let count = count.min(self.0.len());
        let mut parts: Vec<Self> = std::iter::repeat_with(Self::default).take(count).collect();
        for (index, column) in self.0.into_iter().enumerate() {
            parts[index % count].0.push(column);
        }
        parts
    }

    /// `rows` has all the stored columns.
    pub fn write(&mut self, rows: &RecordBatch) -> Result<()> {
        for ColumnEncoder { column, leaves } in &mut self.0 {
            let values = compute_leaves(rows.schema_ref().field(*column), rows.column(*column));
            for (leaf, values) in leaves.iter_mut().zip(values.map_err(Error::internal)?) {
                leaf.write(&values).map_err(Error::internal)?;
            }
        }
        Ok(())
    }

    pub fn leaf_count(&self) -> usize {
        self.0.iter().map(|column| column.leaves.len()).sum()
    }

    /// Too high, since unfinished pages and dictionaries count as they are before compression.
    pub fn encoded_bytes(&self) -> usize {
        self.0
            .iter()
            .flat_map(|column| &column.leaves)
            .map(ArrowColumnWriter::get_estimated_total_bytes)
            .sum()
    }

    pub fn close(self) -> Result<Vec<ColumnChunk>> {
        let mut chunks = Vec::new();
        for ColumnEncoder { column, leaves } in self.0 {
            for leaf in leaves {
                chunks.push((column, Chunk::Encoded(Box::new(leaf.close().map_err(Error::internal)?))));
            }
        }
        Ok(chunks)
    }
}

/// The leaves of one column keep their order.
pub(super) fn in_file_order(mut chunks: Vec<ColumnChunk>) -> Vec<Chunk> {
    chunks.sort_by_key(|(column, _)| *column);
    chunks.into_iter().map(|(_, chunk)| chunk).collect()
}

/// Takes rows off the front until they make a row group, or seem to fill `room` bytes. There must be a row.
pub(super) async fn encode(
    shared: &Arc<Shared>,
    rows: &mut VecDeque<RecordBatch>,
    row_bytes: usize,
    room: usize,
) -> Result<Vec<Chunk>> {
    let cores = if row_bytes < PARALLEL_BYTES { 1 } else { *CORES };
    let turn_bytes = TURN_BYTES.min(shared.options.target_file_bytes / 4);
    let shared = shared.clone();
    let mut encoders = compute(move || Ok(Encoder::new(&shared.file_schema, |_| true)?.split(cores))).await?;
    let mut rows_left = MAX_ROWS;
    loop {
        let turn: Arc<[RecordBatch]> = next_turn(rows, turn_bytes, &mut rows_left).into();
        let mut working = Vec::new();
        for mut encoder in encoders {
            let turn = turn.clone();
            working.push(compute(move || {
                turn.iter().try_for_each(|batch| encoder.write(batch))?;
                Ok(encoder)
            }));
        }
        encoders = try_join_all(working).await?;
        let encoded_bytes: usize = encoders.iter().map(Encoder::encoded_bytes).sum();
        if rows.is_empty() || rows_left == 0 || encoded_bytes >= room {
            break;
        }
    }
    let mut closing = Vec::new();
    for encoder in encoders {
        closing.push(compute(move || encoder.close()));
    }
    let closed = try_join_all(closing).await?;
    Ok(in_file_order(closed.into_iter().flatten().collect()))
}

/// Takes about this many bytes of rows off the front: at least one row, and at most `rows_left`.
fn next_turn(rows: &mut VecDeque<RecordBatch>, bytes: usize, rows_left: &mut usize) -> Vec<RecordBatch> {
    let mut turn = Vec::new();
    let mut room = bytes.max(1);
    while room > 0
        && *rows_left > 0
        && let Some(batch) = rows.pop_front()
    {
        let size = size_in_memory(&batch);
        let taken = batch.num_rows().div_ceil(size.div_ceil(room).max(1)).min(*rows_left);
        if taken < batch.num_rows() {
            rows.push_front(batch.slice(taken, batch.num_rows() - taken));
        }
        turn.push(batch.slice(0, taken));
        room = room.saturating_sub(size);
        *rows_left -= taken;
    }
    turn
}
