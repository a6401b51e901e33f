//! Sorted runs of rows in nameless temporary files, and their merging.
//!
//! In here every batch has its rows' keys as its last column.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::collections::binary_heap::PeekMut;
use std::fmt::Display;
use std::fs::File;
use std::io::{BufWriter, Seek};
use std::os::unix::fs::OpenOptionsExt;

use arrow::array::{Array, AsArray, BinaryArray, RecordBatch};
use arrow::compute::interleave_record_batch;
use arrow::ipc::CompressionType;
use arrow::ipc::reader::StreamReader;
use arrow::ipc::writer::{IpcWriteOptions, StreamWriter};
use sandur_core::cpu::compute;
use sandur_core::error::{Error, Result};
use sandur_table::rows::values_size;
use uuid::Uuid;

/// Small, so that many runs can be merged at once.
pub(super) const CHUNK_BYTES: usize = 128 << 10;
/// What a run takes while it is merged: its chunk, and the one before until the output has that one's rows.
const OPEN_RUN_BYTES: usize = 2 * CHUNK_BYTES + (32 << 10);
const MAX_OPEN_RUNS: usize = 256;
/// How many chunks are written in one turn on a core.
const CHUNKS_IN_TURN: usize = 32;
const WRITE_BYTES: usize = 512 << 10;

/// Rows in order, in batches that aren't empty.
pub(super) type Chunks = Box<dyn Iterator<Item = Result<RecordBatch>> + Send>;

pub(super) struct Run(File);

/// Once a level has `fan_in` runs, they become one of the next level.
pub(super) struct Runs {
    levels: Vec<Vec<Run>>,
    fan_in: usize,
}

impl Runs {
    /// `memory_bytes` is for merging.
    pub fn new(memory_bytes: usize) -> Self {
        Self { levels: Vec::new(), fan_in: (memory_bytes / OPEN_RUN_BYTES).clamp(2, MAX_OPEN_RUNS) }
    }

    pub fn is_empty(&self) -> bool {
        self.levels.is_empty()
    }

    pub async fn add(&mut self, mut run: Run) -> Result<()> {
        for level in &mut self.levels {
            level.push(run);
            if level.len() < self.fan_in {
                return Ok(());
            }
            run = merge_into_run(std::mem::take(level)).await?;
        }
        self.levels.push(vec![run]);
        Ok(())
    }

    /// All the rows, in batches of about `batch_bytes`.
    pub async fn merge(self, batch_bytes: usize) -> Result<Chunks> {
        let mut runs: Vec<_> = self.levels.into_iter().flatten().collect();
        while runs.len() > self.fan_in {
            let count = self.fan_in.min(runs.len() - self.fan_in + 1);
            let smallest = runs.drain(..count).collect();
            let merged = merge_into_run(smallest).await?;
            runs.push(merged);
        }
        compute(move || Merge::of(runs, batch_bytes)).await
    }
}

async fn merge_into_run(runs: Vec<Run>) -> Result<Run> {
    let chunks = compute(move || Merge::of(runs, CHUNK_BYTES)).await?;
    spill(chunks).await
}

/// There must be a row.
pub(super) async fn spill(chunks: Chunks) -> Result<Run> {
    let mut writer = compute(move || RunWriter::start(chunks)).await?;
    while !writer.is_done {
        writer = compute(move || writer.take_turn()).await?;
    }
    compute(move || writer.finish()).await
}

struct RunWriter {
    chunks: Chunks,
    output: StreamWriter<BufWriter<File>>,
    is_done: bool,
}

impl RunWriter {
    fn start(mut chunks: Chunks) -> Result<Self> {
        let first = chunks.next().ok_or_else(|| Error::internal("A sorted run has no rows"))??;
        let path = std::env::temp_dir().join(format!("sandur-sort-{}", Uuid::new_v4()));
        let file = File::options().read(true).write(true).create_new(true).mode(0o600).open(&path);
        let file = file.and_then(|file| std::fs::remove_file(&path).map(|()| file)).map_err(disk_failed)?;
        // Each chunk is compressed by itself, so an open run needs no decompressor of its own.
        let options = IpcWriteOptions::default().try_with_compression(Some(CompressionType::LZ4_FRAME));
        let options = options.map_err(Error::internal)?;
        let file = BufWriter::with_capacity(WRITE_BYTES, file);
        let mut output =
            StreamWriter::try_new_with_options(file, first.schema_ref(), options).map_err(disk_failed)?;
        output.write(&first).map_err(disk_failed)?;
        Ok(Self { chunks, output, is_done: false })
    }

    fn take_turn(mut self) -> Result<Self> {
        for _ in 0..CHUNKS_IN_TURN {
            let Some(chunk) = self.chunks.next().transpose()? else {
                self.is_done = true;
                break;
            };
            self.output.write(&chunk).map_err(disk_failed)?;
        }
        Ok(self)
    }

    fn finish(self) -> Result<Run> {
        let buffered = self.output.into_inner().map_err(disk_failed)?;
        let mut file = buffered.into_inner().map_err(disk_failed)?;
        file.rewind().map_err(disk_failed)?;
        Ok(Run(file))
    }
}

fn disk_failed(cause: impl Display) -> Error {
    Error::unavailable(format!(
        "Sorting needs temporary files, and they failed: {cause}. Point TMPDIR at a disk with room"
    ))
}

struct Merge {
    cursors: Vec<Cursor>,
    heap: BinaryHeap<Reverse<Head>>,
    batch_bytes: usize,
}

/// Where a run's next row is.
struct Cursor {
    rest: StreamReader<File>,
    chunk: RecordBatch,
    keys: BinaryArray,
    row_bytes: usize,
    row: usize,
}

/// A run's next key, in two parts so that most comparisons are of numbers.
#[derive(Default, PartialEq, Eq, PartialOrd, Ord)]
struct Head {
    start: u64,
    rest: Vec<u8>,
    run: usize,
}

impl Merge {
    fn of(runs: Vec<Run>, batch_bytes: usize) -> Result<Chunks> {
        let mut merge = Self { cursors: Vec::new(), heap: BinaryHeap::new(), batch_bytes };
        for (run, Run(file)) in runs.into_iter().enumerate() {
            let mut rest = StreamReader::try_new(file, None).map_err(disk_failed)?;
            let chunk = rest.next().ok_or_else(|| disk_failed("one is empty"))?.map_err(disk_failed)?;
            let cursor =
                Cursor { rest, keys: keys_of(&chunk).clone(), row_bytes: row_bytes(&chunk), chunk, row: 0 };
            let mut head = Head { run, ..Head::default() };
            head.set(cursor.keys.value(0));
            merge.cursors.push(cursor);
            merge.heap.push(Reverse(head));
        }
        Ok(Box::new(std::iter::from_fn(move || (!merge.heap.is_empty()).then(|| merge.next_batch()))))
    }

    fn next_batch(&mut self) -> Result<RecordBatch> {
        let mut sources: Vec<_> = self.cursors.iter().map(|cursor| cursor.chunk.clone()).collect();
        let mut source_of_run: Vec<usize> = (0..sources.len()).collect();
        let mut picks = Vec::new();
        let mut bytes = 0;
        while bytes < self.batch_bytes
            && let Some(mut least) = self.heap.peek_mut()
        {
            let run = least.0.run;
            let cursor = &mut self.cursors[run];
            picks.push((source_of_run[run], cursor.row));
            bytes += cursor.row_bytes;
            cursor.row += 1;
            if cursor.row == cursor.keys.len() {
                if !cursor.next_chunk()? {
                    PeekMut::pop(least);
                    continue;
                }
                source_of_run[run] = sources.len();
                sources.push(cursor.chunk.clone());
            }
            least.0.set(cursor.keys.value(cursor.row));
        }
        gather(&sources, &picks)
    }
}

impl Cursor {
    /// False at the end of the run.
    fn next_chunk(&mut self) -> Result<bool> {
        let Some(chunk) = self.rest.next().transpose().map_err(disk_failed)? else { return Ok(false) };
        self.keys = keys_of(&chunk).clone();
        self.row_bytes = row_bytes(&chunk);
        self.chunk = chunk;
        self.row = 0;
        Ok(true)
    }
}

impl Head {
    fn set(&mut self, key: &[u8]) {
        self.start = u64::from_be_bytes(start_of(key));
        self.rest.clear();
        self.rest.extend_from_slice(key.get(size_of::<u64>()..).unwrap_or_default());
    }
}

/// A key's first bytes, with zeros after its end. A lower key never has a higher start.
pub(super) fn start_of<const N: usize>(key: &[u8]) -> [u8; N] {
    if let Some(start) = key.first_chunk::<N>() {
        return *start;
    }
    let mut start = [0; N];
    start[..key.len()].copy_from_slice(key);
    start
}

pub(super) fn keys_of(batch: &RecordBatch) -> &BinaryArray {
    batch.column(batch.num_columns() - 1).as_binary()
}

/// The mean, which the offsets of the keys keep above 0.
pub(super) fn row_bytes(batch: &RecordBatch) -> usize {
    values_size(batch) / batch.num_rows().max(1)
}

pub(super) fn gather(batches: &[RecordBatch], picks: &[(usize, usize)]) -> Result<RecordBatch> {
    interleave_record_batch(&batches.iter().collect::<Vec<_>>(), picks).map_err(Error::internal)
}
