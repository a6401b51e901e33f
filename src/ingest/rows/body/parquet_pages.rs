//! Looks over a Parquet body before it is read. The reader goes by each page's header, whatever sizes the
//! footer gives, and keeps those headers to itself.

use std::collections::HashMap;
use std::io::{Read, copy, sink};
use std::sync::Arc;

use bytes::Bytes;
use parquet::basic::{Compression, Encoding, Type as Physical};
use parquet::column::reader::ColumnReaderImpl;
use parquet::data_type::ByteArrayType;
use parquet::file::metadata::{ColumnChunkMetaData, ParquetMetaData, ParquetMetaDataReader};
use parquet::file::serialized_reader::SerializedPageReader;

use super::{several_in_one, unreadable};
use crate::error::{Error, Result};
use crate::ingest::rows::budget::Budget;

pub(super) const MAGIC: &[u8] = b"PAR1";
pub(super) const VALUE_BYTES: usize = 8;
const LZ4_FRAME_MAGIC: &[u8] = &[0x04, 0x22, 0x4d, 0x18];
const MAX_SEAMS: usize = 16;

/// The id of a struct in a page's header, or 0 for the header itself, and the id of a field in that.
type FieldId = (u64, u64);
const UNPACKED_SIZE: FieldId = (0, 2);
const STORED_SIZE: FieldId = (0, 3);
const VALUE_COUNTS: [FieldId; 3] = [(5, 1), (7, 1), (8, 1)];
const LEVEL_SIZES: [FieldId; 2] = [(8, 5), (8, 6)];
const IS_COMPRESSED: FieldId = (8, 7);

fn damaged() -> Error {
    unreadable("Parquet", "a page is damaged, or is not where the footer says")
}

/// Of joined files, the reader would take the last one's footer and the first one's pages.
pub(super) fn check_single(bytes: &Bytes) -> Result<()> {
    let is_end =
        |at: usize| ParquetMetaDataReader::new().parse_and_finish(&bytes.slice(..at + MAGIC.len())).is_ok();
    if memchr::memmem::find_iter(bytes, b"PAR1PAR1").take(MAX_SEAMS).any(is_end) {
        return Err(several_in_one("Parquet file"));
    }
    Ok(())
}

pub(super) fn check_sizes(bytes: &Bytes, metadata: &ParquetMetaData, mut budget: Budget) -> Result<()> {
    for chunk in metadata.row_groups().iter().flat_map(|group| group.columns()) {
        let start = chunk.dictionary_page_offset().unwrap_or(chunk.data_page_offset());
        let range = usize::try_from(start).ok().zip(usize::try_from(chunk.compressed_size()).ok());
        let mut pages =
            range.and_then(|(start, length)| bytes.get(start..)?.get(..length)).ok_or_else(damaged)?;
        while !pages.is_empty() {
            pages = skip_page(pages, chunk, &mut budget)?;
        }
        let shares_prefixes = chunk.encodings().any(|encoding| encoding == Encoding::DELTA_BYTE_ARRAY);
        if shares_prefixes && chunk.column_type() == Physical::BYTE_ARRAY {
            spend_strings(bytes, chunk, &mut budget)?;
        }
    }
    Ok(())
}

fn skip_page<'b>(pages: &'b [u8], chunk: &ColumnChunkMetaData, budget: &mut Budget) -> Result<&'b [u8]> {
    let mut header = Header { rest: pages, numbers: HashMap::new() };
    header.read_struct(0, 0).ok_or_else(damaged)?;
    let number = |id: FieldId| header.numbers.get(&id).copied();
    let sum = |ids: &[FieldId]| ids.iter().filter_map(|id| number(*id)).fold(0, usize::saturating_add);
    let (unpacked, stored) = number(UNPACKED_SIZE).zip(number(STORED_SIZE)).ok_or_else(damaged)?;
    let (page, rest) = header.rest.split_at_checked(stored).ok_or_else(damaged)?;
    let width = usize::try_from(chunk.column_descr().type_length()).unwrap_or(0).max(VALUE_BYTES);
    budget.spend(sum(&VALUE_COUNTS).saturating_mul(width).max(unpacked), 1)?;

    // These codecs go on past the announced size.
    let packed = page.get(sum(&LEVEL_SIZES)..).ok_or_else(damaged)?;
    let may_overrun = match chunk.compression() {
        _ if number(IS_COMPRESSED) == Some(0) => false,
        Compression::GZIP(_) => overruns(flate2::read::MultiGzDecoder::new(packed), unpacked),
        Compression::BROTLI(_) => overruns(brotli::Decompressor::new(packed, 4096), unpacked),
        Compression::LZ4 => packed.starts_with(LZ4_FRAME_MAGIC),
        _ => false,
    };
    if may_overrun { Err(damaged()) } else { Ok(rest) }
}

/// A page that can't be unpacked at all is left to the reader, which says why.
fn overruns(page: impl Read, size: usize) -> bool {
    copy(&mut page.take(size as u64 + 1), &mut sink()).is_ok_and(|count| count > size as u64)
}

/// A string that repeats the start of the one before takes no room in its page, so these are counted row by row.
fn spend_strings(bytes: &Bytes, chunk: &ColumnChunkMetaData, budget: &mut Budget) -> Result<()> {
    let failed = |cause| unreadable("Parquet", cause);
    let pages = SerializedPageReader::new(Arc::new(bytes.clone()), chunk, 0, None).map_err(failed)?;
    let mut reader = ColumnReaderImpl::<ByteArrayType>::new(chunk.column_descr_ptr(), Box::new(pages));
    let (mut definitions, mut repetitions, mut values) = (Vec::new(), Vec::new(), Vec::new());
    while reader
        .read_records(1, Some(&mut definitions), Some(&mut repetitions), &mut values)
        .map_err(failed)?
        .2
        > 0
    {
        budget.spend(values.drain(..).map(|value| value.len()).sum(), 1)?;
        definitions.clear();
        repetitions.clear();
    }
    Ok(())
}

/// As much of Thrift's compact protocol as page headers use.
struct Header<'b> {
    rest: &'b [u8],
    /// Flags are 0 or 1.
    numbers: HashMap<FieldId, usize>,
}

impl Header<'_> {
    fn byte(&mut self) -> Option<u8> {
        self.rest.split_off_first().copied()
    }

    fn varint(&mut self) -> Option<u64> {
        let mut value = 0;
        for shift in (0..u64::BITS).step_by(7) {
            let byte = self.byte()?;
            value |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Some(value);
            }
        }
        None
    }

    /// Keeps the numbers of the header and of its own structs. Statistics lie one level deeper.
    fn read_struct(&mut self, own_id: u64, depth: u8) -> Option<()> {
        let mut id = 0;
        loop {
            let tag = self.byte()?;
            if tag == 0 {
                return Some(());
            }
            id += Some(u64::from(tag >> 4)).filter(|&step| step > 0)?;
            let number = match tag & 0xf {
                1 => Some(1),
                2 => Some(0),
                // Zigzag: the odd ones are negative, which only a checksum may be.
                4..=6 => Some(self.varint()?).filter(|zigzag| zigzag % 2 == 0).map(|zigzag| zigzag / 2),
                8 => {
                    let length = usize::try_from(self.varint()?).ok()?;
                    self.rest = self.rest.get(length..)?;
                    None
                }
                12 if depth < 2 => self.read_struct(id, depth + 1).map(|()| None)?,
                _ => return None,
            };
            if let Some(number) = number.filter(|_| depth < 2) {
                self.numbers.insert((own_id, id), number.try_into().ok()?);
            }
        }
    }
}
