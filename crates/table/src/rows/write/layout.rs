//! Lays encoded column chunks out as a Parquet file, whose bytes are taken as they become ready.
//!
//! The `parquet` crate keeps the offsets and writes the footer. It would copy every page that it is given, so for a
//! chunk that is passed through it gets zeros, and the pages take their place in the output.

use std::collections::VecDeque;
use std::io::{self, Write};
use std::ops::Range;

use bytes::Bytes;
use parquet::arrow::arrow_writer::ArrowColumnChunk;
use parquet::column::writer::ColumnCloseResult;
use parquet::errors::{ParquetError, Result};
use parquet::file::metadata::ParquetMetaData;
use parquet::file::reader::{ChunkReader, Length};
use parquet::file::writer::SerializedFileWriter;

use super::file_schema::FileSchema;

/// One leaf of one row group.
pub(super) enum Chunk {
    Encoded(Box<ArrowColumnChunk>),
    /// Its bytes, and their description with offsets from the first.
    Passed(Vec<Bytes>, Box<ColumnCloseResult>),
}

pub(super) struct FileLayout(SerializedFileWriter<Output>);

#[derive(Default)]
struct Output {
    position: usize,
    ready: Vec<Bytes>,
    /// The places of the passed chunks that are still to come, each with its bytes.
    passed: VecDeque<(Range<usize>, Vec<Bytes>)>,
}

struct Zeros;

impl FileLayout {
    pub fn new(schema: &FileSchema) -> sandur_core::error::Result<Self> {
        schema.file_writer(Output::default()).map(Self)
    }

    /// The file's size so far.
    pub fn size(&self) -> usize {
        self.0.bytes_written()
    }

    /// `chunks` has every leaf, in order. Returns the file's next bytes.
    pub fn add_row_group(&mut self, mut chunks: Vec<Chunk>) -> Result<Vec<Bytes>> {
        let mut start = self.size();
        for chunk in &mut chunks {
            match chunk {
                Chunk::Encoded(encoded) => start += encoded.close().metadata.compressed_size() as usize,
                Chunk::Passed(pieces, _) => {
                    let end = start + pieces.iter().map(Bytes::len).sum::<usize>();
                    self.0.inner_mut().passed.push_back((start..end, std::mem::take(pieces)));
                    start = end;
                }
            }
        }
        let mut group = self.0.next_row_group()?;
        for chunk in chunks {
            match chunk {
                Chunk::Encoded(encoded) => encoded.append_to_row_group(&mut group)?,
                Chunk::Passed(_, description) => group.append_column(&Zeros, *description)?,
            }
        }
        group.close()?;
        self.0.flush()?;
        if self.size() != start || !self.0.inner().passed.is_empty() {
            return Err(ParquetError::General(
                "A row group's chunks are not where they were planned".to_owned(),
            ));
        }
        Ok(std::mem::take(&mut self.0.inner_mut().ready))
    }

    /// Returns the footer, and the file's last bytes.
    pub fn finish(&mut self) -> Result<(ParquetMetaData, Vec<Bytes>)> {
        Ok((self.0.finish()?, std::mem::take(&mut self.0.inner_mut().ready)))
    }
}

impl Write for Output {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let next = self.passed.front().map_or(usize::MAX..usize::MAX, |(place, _)| place.clone());
        let is_passed = next.contains(&self.position);
        let boundary = if is_passed { next.end } else { next.start };
        let count = bytes.len().min(boundary.saturating_sub(self.position));
        self.position += count;
        if !is_passed {
            self.ready.push(Bytes::copy_from_slice(&bytes[..count]));
        } else if self.position == next.end
            && let Some((_, pieces)) = self.passed.pop_front()
        {
            self.ready.extend(pieces);
        }
        Ok(count)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Length for Zeros {
    fn len(&self) -> u64 {
        u64::MAX
    }
}

impl ChunkReader for Zeros {
    type T = io::Repeat;

    fn get_read(&self, _: u64) -> Result<io::Repeat> {
        Ok(io::repeat(0))
    }

    fn get_bytes(&self, _: u64, length: usize) -> Result<Bytes> {
        Ok(vec![0_u8; length].into())
    }
}
