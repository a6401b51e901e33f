//! The rows that wait to be written in one partition, and its open file.

use std::collections::VecDeque;
use std::sync::Arc;

use arrow::array::RecordBatch;
use sandur_core::error::Result;
use sandur_iceberg::manifest::DataFile;

use super::Shared;
use super::file::OpenFile;
use super::layout::Chunk;
use super::partitions::PartitionKey;

/// Rows wait as they came, since an encoder for each column of each partition would cost far more.
#[derive(Default)]
pub(super) struct Partition {
    pub pending: VecDeque<RecordBatch>,
    pub pending_bytes: usize,
    pub file: Option<Box<OpenFile>>,
}

/// What follows once a partition's waiting rows are encoded.
pub(super) enum Then {
    Stay,
    /// A row group that is ready.
    Append(Vec<Chunk>),
    Close,
}

impl Partition {
    pub fn held_bytes(&self) -> usize {
        self.pending_bytes + self.file.as_ref().map_or(0, |file| file.held_bytes())
    }

    /// Encodes the waiting rows, and returns the files that this completed.
    pub async fn flush(
        &mut self,
        shared: &Arc<Shared>,
        key: &PartitionKey,
        then: Then,
    ) -> Result<Vec<DataFile>> {
        let mut done = Vec::new();
        self.pending_bytes = 0;
        while !self.pending.is_empty() {
            let file = open(&mut self.file, shared, key)?;
            file.append_rows(shared, &mut self.pending).await?;
            if file.is_full(shared) {
                done.extend(self.close(shared, key).await?);
            }
        }
        let must_close = match then {
            Then::Stay => false,
            Then::Close => true,
            Then::Append(chunks) => {
                let file = open(&mut self.file, shared, key)?;
                file.append_group(chunks).await?;
                file.is_full(shared)
            }
        };
        if must_close {
            done.extend(self.close(shared, key).await?);
        }
        Ok(done)
    }

    /// If this fails the file stays, for the clean-up to abort.
    async fn close(&mut self, shared: &Shared, key: &PartitionKey) -> Result<Option<DataFile>> {
        let Some(file) = &mut self.file else { return Ok(None) };
        let closed = file.close(shared, key).await?;
        self.file = None;
        Ok(Some(closed))
    }
}

fn open<'a>(
    file: &'a mut Option<Box<OpenFile>>,
    shared: &Shared,
    key: &PartitionKey,
) -> Result<&'a mut OpenFile> {
    let file = match file {
        Some(file) => file,
        none => none.insert(Box::new(OpenFile::start(shared, key)?)),
    };
    Ok(file.as_mut())
}
