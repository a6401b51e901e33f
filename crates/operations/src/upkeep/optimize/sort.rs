//! Sorts any number of rows in bounded memory, by merging sorted runs that were spilled to disk.
//!
//! In here every batch has its rows' keys as its last column.

use std::collections::VecDeque;
use std::sync::Arc;

use arrow::array::{BinaryArray, RecordBatch};
use arrow::datatypes::{DataType, Field, Schema};
use futures::{StreamExt, TryStreamExt, stream};
use sandur_core::cpu::{compute, spawned};
use sandur_core::error::{Error, Result};
use sandur_table::rows::Batches;
use tokio::sync::mpsc;

use super::spill::{CHUNK_BYTES, Chunks, Run, Runs, gather, keys_of, row_bytes, spill, start_of};

/// The memory is divided between runs that are sorted at once, but not into smaller ones than this: more runs could
/// take another pass to merge.
const MIN_RUN_BYTES: usize = 32 << 20;
const MAX_BATCH_BYTES: usize = 1 << 20;

/// Gives the keys of a batch's rows. No key may be the start of another.
pub(super) type Keys = Arc<dyn Fn(&RecordBatch) -> Result<BinaryArray> + Send + Sync>;

/// The start of a row's key, its batch and its position there.
type Place = (u64, u32, u32);

/// Takes in all the rows before it returns.
pub(super) async fn sorted(mut rows: Batches, keys: Keys, memory_bytes: usize) -> Result<Batches> {
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let runs_at_once = (memory_bytes / MIN_RUN_BYTES).clamp(1, cores);
    let mut runs = Runs::new(memory_bytes / 2);
    let mut spilling = VecDeque::new();
    // Nothing is spilled until all the memory is full.
    let mut full = Vec::new();
    let mut held = Vec::new();
    let mut held_bytes = 0;
    while let Some(batch) = rows.try_next().await? {
        let keys = keys.clone();
        let batch = compute(move || with_keys(&batch, keys(&batch)?)).await?;
        held_bytes += batch.get_array_memory_size() + batch.num_rows() * size_of::<Place>();
        held.push(batch);
        if held_bytes < memory_bytes / runs_at_once {
            continue;
        }
        full.push(std::mem::take(&mut held));
        held_bytes = 0;
        if full.len() == runs_at_once || !runs.is_empty() {
            for batches in std::mem::take(&mut full) {
                spilling.push_back(spawned(sort_and_spill(batches)));
            }
        }
        if spilling.len() == runs_at_once
            && let Some(oldest) = spilling.pop_front()
        {
            let run = oldest.await?;
            runs.add(run).await?;
        }
    }
    let batch_bytes = (memory_bytes / 16).clamp(CHUNK_BYTES, MAX_BATCH_BYTES);
    if runs.is_empty() {
        let all: Vec<_> = full.into_iter().flatten().chain(held).collect();
        let chunks = compute(move || Ok(in_memory(all, batch_bytes))).await?;
        return Ok(made_ahead(chunks, 1));
    }
    if !held.is_empty() {
        spilling.push_back(spawned(sort_and_spill(held)));
    }
    while let Some(oldest) = spilling.pop_front() {
        let run = oldest.await?;
        runs.add(run).await?;
    }
    let chunks = runs.merge(batch_bytes).await?;
    Ok(made_ahead(chunks, memory_bytes / 3 / batch_bytes))
}

fn with_keys(batch: &RecordBatch, keys: BinaryArray) -> Result<RecordBatch> {
    let mut fields = batch.schema().fields().to_vec();
    let mut columns = batch.columns().to_vec();
    fields.push(Arc::new(Field::new("key", DataType::Binary, false)));
    columns.push(Arc::new(keys));
    RecordBatch::try_new(Arc::new(Schema::new(fields)), columns).map_err(Error::internal)
}

async fn sort_and_spill(batches: Vec<RecordBatch>) -> Result<Run> {
    let chunks = compute(move || Ok(in_memory(batches, CHUNK_BYTES))).await?;
    spill(chunks).await
}

fn in_memory(batches: Vec<RecordBatch>, chunk_bytes: usize) -> Chunks {
    let keys: Vec<_> = batches.iter().map(keys_of).collect();
    let mut places: Vec<Place> = Vec::with_capacity(batches.iter().map(RecordBatch::num_rows).sum());
    for (keys, batch) in keys.iter().zip(0..) {
        let starts = keys.iter().flatten().map(|key| u64::from_be_bytes(start_of(key)));
        places.extend(starts.zip(0..).map(|(start, row)| (start, batch, row)));
    }
    let key = |&(_, batch, row): &Place| keys[batch as usize].value(row as usize);
    places.sort_unstable_by(|a, b| a.0.cmp(&b.0).then_with(|| key(a).cmp(key(b))));
    let row_bytes: Vec<_> = batches.iter().map(row_bytes).collect();
    let mut places = places.into_iter();
    Box::new(std::iter::from_fn(move || {
        let mut picks = Vec::new();
        let mut bytes = 0;
        while bytes < chunk_bytes
            && let Some((_, batch, row)) = places.next()
        {
            bytes += row_bytes[batch as usize];
            picks.push((batch as usize, row as usize));
        }
        (!picks.is_empty()).then(|| gather(&batches, &picks))
    }))
}

/// The rows without their keys. About `count` batches are made while the consumer is busy with earlier ones.
fn made_ahead(chunks: Chunks, count: usize) -> Batches {
    let (sender, receiver) = mpsc::channel(count.max(1));
    let producer = spawned(produce(chunks, sender));
    let batches = stream::try_unfold((receiver, producer), |(mut receiver, producer)| async move {
        let next = receiver.recv().await;
        match next {
            Some(batch) => Ok(Some((batch, (receiver, producer)))),
            None => producer.await.map(|()| None),
        }
    });
    batches.boxed()
}

async fn produce(mut chunks: Chunks, sender: mpsc::Sender<RecordBatch>) -> Result<()> {
    loop {
        let next;
        (next, chunks) = compute(move || Ok((chunks.next().transpose()?, chunks))).await?;
        let Some(mut batch) = next else { return Ok(()) };
        batch.remove_column(batch.num_columns() - 1);
        if sender.send(batch).await.is_err() {
            return Ok(());
        }
    }
}
