//! Takes a column chunk's compressed pages over into another file, in the form that Sandur itself writes.
//!
//! The pages get new headers of version 1, so nothing that the source says about their values is carried over.

use bytes::Bytes;
use parquet::basic::{Compression, Encoding, PageType, Type, ZstdLevel};
use parquet::column::writer::ColumnCloseResult;
use parquet::file::metadata::{ColumnChunkMetaData, OffsetIndexBuilder, PageEncodingStats};
use parquet::schema::types::{ColumnDescPtr, ColumnDescriptor};

use super::{PageHeader, frame};
use crate::thrift::Reader;

/// A chunk may have this many pages, and one more for each so many rows or stored bytes.
const FEW_PAGES: usize = 4;
const ROWS_FOR_PAGE: usize = 1000;
const BYTES_FOR_PAGE: usize = 16 << 10;

/// Thrift's tags for the next field as a 32-bit integer, and for the two kinds of header after a page's sizes.
const NEXT_NUMBER: u8 = 0x15;
const DATA_HEADER: u8 = 0x2c;
const DICTIONARY_HEADER: u8 = 0x4c;

/// A chunk whose values the caller must still decode, since only its headers have been looked at.
pub struct PortableChunk {
    /// The chunk's bytes in the new file.
    pub pieces: Vec<Bytes>,
    /// The rows of each data page. None is 0.
    pub page_rows: Vec<usize>,
    /// With offsets from the chunk's first byte, and without statistics or a column index.
    pub description: ColumnCloseResult,
}

struct NewPage {
    kind: PageType,
    encoding: Encoding,
    values: usize,
    unpacked_bytes: usize,
    /// The pieces of its zstd frame.
    body: Vec<Bytes>,
}

impl PortableChunk {
    /// Whether a footer shows nothing against taking `chunk` over as a chunk of `column`.
    pub fn is_possible(chunk: &ColumnChunkMetaData, column: &ColumnDescriptor) -> bool {
        let source = chunk.column_descr();
        let is_unusual = |encoding: Encoding| {
            matches!(
                encoding,
                Encoding::DELTA_BINARY_PACKED
                    | Encoding::DELTA_LENGTH_BYTE_ARRAY
                    | Encoding::DELTA_BYTE_ARRAY
                    | Encoding::BYTE_STREAM_SPLIT
            )
        };
        // Our reader forgives malformed pages of fixed-length values, which others would misread.
        matches!(
            source.physical_type(),
            Type::INT32 | Type::INT64 | Type::FLOAT | Type::DOUBLE | Type::BYTE_ARRAY
        ) && source.physical_type() == column.physical_type()
            && source.max_def_level() == column.max_def_level()
            && source.max_rep_level() == 0
            && column.max_rep_level() == 0
            && matches!(chunk.compression(), Compression::ZSTD(_))
            && !chunk.encodings().any(is_unusual)
    }

    /// `stored` has the bytes of a chunk of `rows` rows that passed [`Self::is_possible`]. `None` if its values must be
    /// encoded anew. An error says how it is damaged.
    pub fn of(stored: &Bytes, rows: usize, column: ColumnDescPtr) -> Result<Option<Self>, String> {
        let max_pages = FEW_PAGES + rows / ROWS_FOR_PAGE + stored.len() / BYTES_FOR_PAGE;
        let mut pages = Vec::<NewPage>::new();
        let mut rest = Reader(stored);
        while !rest.0.is_empty() {
            let header = PageHeader::read(&mut rest).ok_or("a page has no valid header")?;
            let body = rest.take(header.stored_bytes as u64).ok_or("a page is cut short")?;
            check_checksum(&header, body)?;
            match NewPage::of(&header, stored.slice_ref(body), &column) {
                Some(page) if pages.len() < max_pages && page.may_follow(pages.last()) => pages.push(page),
                _ => return Ok(None),
            }
        }
        let data_pages = pages.iter().filter(|page| page.kind == PageType::DATA_PAGE);
        let page_rows: Vec<_> = data_pages.map(|page| page.values).collect();
        if page_rows.iter().copied().fold(0, usize::saturating_add) != rows {
            return Err("a row group doesn't have the rows that the footer counts".to_owned());
        }
        let (pieces, description) = assemble(pages, rows, column).map_err(|cause| cause.to_string())?;
        Ok(Some(Self { pieces, page_rows, description }))
    }
}

fn check_checksum(header: &PageHeader, body: &[u8]) -> Result<(), &'static str> {
    let Some(expected) = header.codes.checksum else { return Ok(()) };
    let mut checksum = flate2::Crc::new();
    checksum.update(body);
    if i64::from(checksum.sum().cast_signed()) == expected {
        Ok(())
    } else {
        Err("a page has a wrong checksum")
    }
}

fn assemble(
    pages: Vec<NewPage>,
    rows: usize,
    column: ColumnDescPtr,
) -> parquet::errors::Result<(Vec<Bytes>, ColumnCloseResult)> {
    let mut pieces = Vec::new();
    let mut offsets = OffsetIndexBuilder::new();
    let mut counts = Vec::<PageEncodingStats>::new();
    let mut dictionary_bytes = 0;
    let mut stored_bytes = 0;
    let mut unpacked_bytes = 0;
    for page in pages {
        let header = page.header();
        let size = header.len() + page.stored_bytes();
        if page.kind == PageType::DICTIONARY_PAGE {
            dictionary_bytes = size;
        } else {
            offsets.append_row_count(page.values as i64);
            offsets.append_offset_and_size(stored_bytes as i64, size.try_into()?);
        }
        match counts.last_mut() {
            Some(last) if last.page_type == page.kind && last.encoding == page.encoding => last.count += 1,
            _ => counts.push(PageEncodingStats { page_type: page.kind, encoding: page.encoding, count: 1 }),
        }
        stored_bytes += size;
        unpacked_bytes += header.len() + page.unpacked_bytes;
        pieces.push(header);
        pieces.extend(page.body);
    }
    let mut encodings: Vec<_> = counts.iter().map(|count| count.encoding).collect();
    if column.max_def_level() > 0 {
        encodings.push(Encoding::RLE);
    }
    let metadata = ColumnChunkMetaData::builder(column)
        .set_compression(Compression::ZSTD(ZstdLevel::default()))
        .set_encodings(encodings)
        .set_page_encoding_stats(counts)
        .set_num_values(rows as i64)
        .set_total_compressed_size(stored_bytes as i64)
        .set_total_uncompressed_size(unpacked_bytes as i64)
        .set_dictionary_page_offset((dictionary_bytes > 0).then_some(0))
        .set_data_page_offset(dictionary_bytes as i64)
        .build()?;
    let description = ColumnCloseResult {
        bytes_written: stored_bytes as u64,
        rows_written: rows as u64,
        metadata,
        bloom_filter: None,
        column_index: None,
        offset_index: Some(offsets.build()),
    };
    Ok((pieces, description))
}

impl NewPage {
    /// `body` is what follows the header in the source.
    fn of(header: &PageHeader, body: Bytes, column: &ColumnDescriptor) -> Option<Self> {
        let codes = header.codes;
        let has_levels = column.max_def_level() > 0;
        let is_of = |kind: PageType| codes.page_type == Some(kind as i64);
        let whole_frame =
            || Some((frame::join(&[], Some(&body), header.unpacked_bytes)?, header.unpacked_bytes));
        let (kind, encoding, (body, unpacked_bytes)) =
            match (codes.dictionary_encoding, codes.v1_encoding, codes.v2_encoding) {
                (Some(code), None, None) if is_of(PageType::DICTIONARY_PAGE) => {
                    let is_plain =
                        code == Encoding::PLAIN as i64 || code == Encoding::PLAIN_DICTIONARY as i64;
                    (PageType::DICTIONARY_PAGE, is_plain.then_some(Encoding::PLAIN)?, whole_frame()?)
                }
                (None, Some(code), None) if is_of(PageType::DATA_PAGE) => {
                    if has_levels && codes.v1_definition_encoding != Some(Encoding::RLE as i64) {
                        return None;
                    }
                    (PageType::DATA_PAGE, data_encoding(code)?, whole_frame()?)
                }
                (None, None, Some(code)) if is_of(PageType::DATA_PAGE_V2) => {
                    (PageType::DATA_PAGE, data_encoding(code)?, frame_of_v2(header, &body, has_levels)?)
                }
                _ => return None,
            };
        (header.values > 0).then_some(Self { kind, encoding, values: header.values, unpacked_bytes, body })
    }

    /// A dictionary comes first, then the pages that use it, and then the plain ones.
    fn may_follow(&self, previous: Option<&Self>) -> bool {
        if self.kind == PageType::DICTIONARY_PAGE {
            return previous.is_none();
        }
        self.encoding == Encoding::PLAIN
            || previous
                .is_some_and(|page| page.kind == PageType::DICTIONARY_PAGE || page.encoding == self.encoding)
    }

    fn stored_bytes(&self) -> usize {
        self.body.iter().map(Bytes::len).sum()
    }

    fn header(&self) -> Bytes {
        let mut header = Vec::new();
        write_numbers(&mut header, &[self.kind as usize, self.unpacked_bytes, self.stored_bytes()]);
        let numbers = [self.values, self.encoding as usize, Encoding::RLE as usize, Encoding::RLE as usize];
        if self.kind == PageType::DICTIONARY_PAGE {
            header.push(DICTIONARY_HEADER);
            write_numbers(&mut header, &numbers[..2]);
        } else {
            header.push(DATA_HEADER);
            write_numbers(&mut header, &numbers);
        }
        // Ends both structs.
        header.extend([0, 0]);
        header.into()
    }
}

/// `PLAIN_DICTIONARY` is an older name for the same layout.
fn data_encoding(code: i64) -> Option<Encoding> {
    if code == Encoding::RLE_DICTIONARY as i64 || code == Encoding::PLAIN_DICTIONARY as i64 {
        return Some(Encoding::RLE_DICTIONARY);
    }
    (code == Encoding::PLAIN as i64).then_some(Encoding::PLAIN)
}

/// A data page of version 2 as the frame of one of version 1, which has its levels' length, its levels and its values.
/// Also gives the size of those.
fn frame_of_v2(header: &PageHeader, body: &Bytes, has_levels: bool) -> Option<(Vec<Bytes>, usize)> {
    let level_bytes = header.level_bytes;
    if header.codes.v2_repetition_bytes != Some(0)
        || has_levels != (level_bytes > 0)
        || level_bytes > body.len()
    {
        return None;
    }
    let values = body.slice(level_bytes..);
    let value_bytes =
        if header.is_uncompressed { values.len() } else { header.unpacked_bytes.checked_sub(level_bytes)? };
    // A page of nulls may lack the width of its dictionary indexes, which readers of version 1 expect.
    if value_bytes == 0 && header.codes.v2_encoding != Some(Encoding::PLAIN as i64) {
        return None;
    }
    let mut raw = Vec::new();
    if has_levels {
        let length = u32::try_from(level_bytes).ok()?.to_le_bytes();
        raw.push(Bytes::from([&length[..], &body[..level_bytes]].concat()));
    }
    let content_bytes = raw.iter().map(Bytes::len).sum::<usize>() + value_bytes;
    // The decoder doesn't look at a frame that is said to be empty.
    let is_packed = !header.is_uncompressed && value_bytes > 0;
    if header.is_uncompressed {
        raw.push(values.clone());
    }
    Some((frame::join(&raw, is_packed.then_some(&values), content_bytes)?, content_bytes))
}

/// The first fields of a Thrift struct.
fn write_numbers(out: &mut Vec<u8>, numbers: &[usize]) {
    for &number in numbers {
        out.push(NEXT_NUMBER);
        let mut zigzag = number << 1;
        while zigzag >= 0x80 {
            out.push(zigzag as u8 | 0x80);
            zigzag >>= 7;
        }
        out.push(zigzag as u8);
    }
}
