//! Writes canonical batches as zstd Parquet data files, a series of them for each partition.

mod copies;
mod encoder;
mod file;
mod file_schema;
mod group_copy;
mod layout;
mod measure;
mod metrics;
mod open_partition;
mod options;
mod partitions;
mod passed;
mod sort_key;

use std::collections::VecDeque;
use std::sync::{Arc, LazyLock, Mutex, PoisonError};

use arrow::array::RecordBatch;
use futures::{StreamExt, stream};
use indexmap::IndexMap;
use sandur_core::cpu::compute;
use sandur_core::error::{Error, ErrorKind, Result};
use sandur_iceberg::manifest::DataFile;
use sandur_storage::{Location, Store};

use self::copies::Copies;
use self::file_schema::FileSchema;
pub use self::measure::measure_file;
use self::open_partition::{Partition, Then};
pub use self::options::WriteOptions;
use self::partitions::PartitionKey;
use super::values_size;

/// The most rows, measured in memory, that make one row group.
const ROW_GROUP_BYTES: usize = 128 << 20;
/// What an array costs beside its values, which counts when batches are split many ways.
const ARRAY_OVERHEAD_BYTES: usize = 256;
const MAX_PARTITIONS: usize = 100_000;
const CONCURRENT_FILES: usize = 8;

static CORES: LazyLock<usize> = LazyLock::new(|| std::thread::available_parallelism().map_or(1, usize::from));

/// Rows keep their order within a partition. A writer that is dropped unfinished aborts in the background.
pub struct RowWriter {
    shared: Arc<Shared>,
    partitions: IndexMap<PartitionKey, Partition>,
    /// By the partitions, apart from parts that are on their way to the store.
    held_bytes: usize,
    /// The partitions that have such parts, oldest first, each with their bytes.
    uploading: VecDeque<(usize, usize)>,
    copies: Copies,
    files: Vec<DataFile>,
    /// Set while a write is under way, so that one which failed or was cancelled can't pass unnoticed.
    is_broken: bool,
}

struct Shared {
    store: Store,
    options: WriteOptions,
    file_schema: FileSchema,
    /// Every file that was started and that the caller hasn't been given.
    started: Mutex<Vec<Location>>,
}

impl RowWriter {
    pub fn new(store: Store, options: WriteOptions) -> Result<Self> {
        let shared = Arc::new(Shared {
            store,
            file_schema: FileSchema::new(&options)?,
            options,
            started: Mutex::default(),
        });
        Ok(Self {
            shared,
            partitions: IndexMap::new(),
            held_bytes: 0,
            uploading: VecDeque::new(),
            copies: Copies::default(),
            files: Vec::new(),
            is_broken: false,
        })
    }

    /// Columns are taken by position, and must have the canonical types of the options' fields.
    pub async fn write(&mut self, batch: RecordBatch) -> Result<()> {
        self.check_intact()?;
        self.is_broken = true;
        self.finish_copies().await?;
        self.add_rows(batch).await?;
        self.is_broken = false;
        Ok(())
    }

    async fn add_rows(&mut self, batch: RecordBatch) -> Result<()> {
        let shared = self.shared.clone();
        let split = move || partitions::split(&shared.options, &shared.file_schema, &batch);
        let parts =
            if self.shared.options.spec.fields.is_empty() { split()? } else { compute(split).await? };
        for (key, rows) in parts {
            let bytes = size_in_memory(&rows);
            let index = self.index_of(key)?;
            let partition = &mut self.partitions[index];
            partition.pending.push_back(rows);
            partition.pending_bytes += bytes;
            self.held_bytes += bytes;
            if partition.pending_bytes >= ROW_GROUP_BYTES {
                self.flush(index, Then::Stay).await?;
            }
        }
        self.make_room().await
    }

    fn index_of(&mut self, key: PartitionKey) -> Result<usize> {
        let entry = self.partitions.entry(key);
        let index = entry.index();
        if index >= MAX_PARTITIONS {
            let message = format!("The rows fall into more than {MAX_PARTITIONS} partitions");
            return Err(Error::new(ErrorKind::TooLarge, message).with_code("too-many-partitions"));
        }
        entry.or_default();
        Ok(index)
    }

    async fn make_room(&mut self) -> Result<()> {
        let budget = self.shared.options.memory_bytes;
        if self.held_bytes > budget {
            self.free_half().await?;
        }
        while !self.uploading.is_empty() && self.held_bytes + self.uploading_bytes() > budget {
            self.finish_oldest_upload().await?;
        }
        Ok(())
    }

    /// Empties the fullest partitions until half of the budget is free.
    async fn free_half(&mut self) -> Result<()> {
        let mut fullest: Vec<_> = self.partitions.values().map(Partition::held_bytes).zip(0..).collect();
        fullest.sort_unstable_by(|a, b| b.cmp(a));
        for close in [false, true] {
            for &(_, index) in &fullest {
                if self.held_bytes <= self.shared.options.memory_bytes / 2 {
                    return Ok(());
                }
                self.flush(index, if close { Then::Close } else { Then::Stay }).await?;
            }
        }
        Ok(())
    }

    fn uploading_bytes(&self) -> usize {
        self.uploading.iter().map(|(_, bytes)| bytes).sum()
    }

    async fn finish_oldest_upload(&mut self) -> Result<()> {
        let Some((index, _)) = self.uploading.pop_front() else { return Ok(()) };
        match &mut self.partitions[index].file {
            Some(file) => file.finish_parts().await,
            None => Ok(()),
        }
    }

    async fn flush(&mut self, index: usize, then: Then) -> Result<()> {
        let Some((key, partition)) = self.partitions.get_index_mut(index) else { return Ok(()) };
        self.held_bytes -= partition.held_bytes();
        self.files.extend(partition.flush(&self.shared, key, then).await?);
        self.held_bytes += partition.held_bytes();
        self.uploading.retain(|(other, _)| *other != index);
        let in_flight = partition.file.as_ref().map_or(0, |file| file.in_flight_bytes());
        if in_flight > 0 {
            self.uploading.push_back((index, in_flight));
        }
        Ok(())
    }

    /// The files, which are now the caller's to commit or [`discard`]. If this fails, none is left.
    pub async fn finish(mut self) -> Result<Vec<DataFile>> {
        match self.close_all().await {
            Ok(()) => {
                self.shared.take_started();
                Ok(std::mem::take(&mut self.files))
            }
            Err(error) => {
                self.abort().await;
                Err(error)
            }
        }
    }

    async fn close_all(&mut self) -> Result<()> {
        self.check_intact()?;
        self.finish_copies().await?;
        let shared = &self.shared;
        let closing: Vec<_> = self
            .partitions
            .iter_mut()
            .map(|(key, partition)| partition.flush(shared, key, Then::Close))
            .collect();
        // All are awaited even after a failure, or a file could land after the clean-up.
        for files in stream::iter(closing).buffered(CONCURRENT_FILES).collect::<Vec<_>>().await {
            self.files.extend(files?);
        }
        Ok(())
    }

    /// Removes whatever was written.
    pub async fn abort(mut self) {
        self.clean_up().await;
    }

    fn clean_up(&mut self) -> impl Future<Output = ()> + Send + use<> {
        self.copies = Copies::default();
        let open: Vec<_> = self.partitions.drain(..).filter_map(|(_, partition)| partition.file).collect();
        let store = self.shared.store.clone();
        let started = self.shared.take_started();
        async move {
            for file in open {
                file.abort().await;
            }
            store.delete_unused(started).await;
        }
    }

    fn check_intact(&self) -> Result<()> {
        if self.is_broken { Err(Error::internal("An earlier write of these rows failed")) } else { Ok(()) }
    }
}

impl Drop for RowWriter {
    fn drop(&mut self) {
        let has_files = !self.shared.started().is_empty();
        if has_files && let Ok(runtime) = tokio::runtime::Handle::try_current() {
            runtime.spawn(self.clean_up());
        }
    }
}

/// Removes a writer's files. Only for those of a commit that certainly didn't happen.
pub async fn discard(store: &Store, files: &[DataFile]) {
    let locations = files.iter().filter_map(|file| Location::parse(&file.path).ok()).collect();
    store.delete_unused(locations).await;
}

impl Shared {
    fn started(&self) -> std::sync::MutexGuard<'_, Vec<Location>> {
        self.started.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn take_started(&self) -> Vec<Location> {
        std::mem::take(&mut *self.started())
    }
}

fn size_in_memory(batch: &RecordBatch) -> usize {
    values_size(batch) + batch.num_columns() * ARRAY_OVERHEAD_BYTES
}
