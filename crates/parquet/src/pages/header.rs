//! The sizes that a page's header claims, which the `parquet` crate keeps to itself.

use std::io::{Read, copy, sink};

use parquet::basic::{Compression, Encoding};

use crate::thrift::Form::{self, Flag, Number, Struct};
use crate::thrift::{FieldId, Reader};

const LZ4_FRAME_MAGIC: &[u8] = &[0x04, 0x22, 0x4d, 0x18];

const PAGE_HEADER: &[Form] = &[
    Number,
    Number,
    Number,
    Number,
    Struct(&[Number; 4]),
    Struct(&[]),
    Struct(&[Number, Number, Flag]),
    Struct(&[Number, Number, Number, Number, Number, Number, Flag]),
];
const PAGE_TYPE: FieldId = (0, 1);
const UNPACKED_SIZE: FieldId = (0, 2);
const STORED_SIZE: FieldId = (0, 3);
const CHECKSUM: FieldId = (0, 4);
const V1_VALUES: FieldId = (5, 1);
const V1_ENCODING: FieldId = (5, 2);
const V1_DEFINITION_ENCODING: FieldId = (5, 3);
const DICTIONARY_VALUES: FieldId = (7, 1);
const DICTIONARY_ENCODING: FieldId = (7, 2);
const V2_VALUES: FieldId = (8, 1);
const V2_ENCODING: FieldId = (8, 4);
const DEFINITION_BYTES: FieldId = (8, 5);
const REPETITION_BYTES: FieldId = (8, 6);
const IS_COMPRESSED: FieldId = (8, 7);

#[derive(Clone, Copy, Debug, Default)]
pub struct PageHeader {
    pub stored_bytes: usize,
    pub unpacked_bytes: usize,
    /// With the nulls.
    pub values: usize,
    pub is_dictionary: bool,
    /// Whether [`shared_bytes`](super::shared_bytes) has to measure the page too.
    pub has_delta_strings: bool,
    pub(super) level_bytes: usize,
    pub(super) is_uncompressed: bool,
    pub(super) codes: PageCodes,
}

/// Numbers that a header has, as Parquet's Thrift definition assigns them.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct PageCodes {
    pub page_type: Option<i64>,
    pub checksum: Option<i64>,
    pub v1_encoding: Option<i64>,
    pub v1_definition_encoding: Option<i64>,
    pub v2_encoding: Option<i64>,
    pub v2_repetition_bytes: Option<i64>,
    pub dictionary_encoding: Option<i64>,
}

impl PageCodes {
    fn note(&mut self, id: FieldId, number: i64) {
        match id {
            PAGE_TYPE => self.page_type = Some(number),
            CHECKSUM => self.checksum = Some(number),
            V1_ENCODING => self.v1_encoding = Some(number),
            V1_DEFINITION_ENCODING => self.v1_definition_encoding = Some(number),
            DICTIONARY_ENCODING => self.dictionary_encoding = Some(number),
            V2_ENCODING => self.v2_encoding = Some(number),
            REPETITION_BYTES => self.v2_repetition_bytes = Some(number),
            _ => {}
        }
    }
}

impl PageHeader {
    /// `None` if it is damaged or cut short.
    pub fn read(pages: &mut Reader<'_>) -> Option<Self> {
        let delta_strings = [Encoding::DELTA_BYTE_ARRAY as usize, Encoding::DELTA_LENGTH_BYTE_ARRAY as usize];
        let mut header = Self::default();
        let mut stored = None;
        let mut unpacked = None;
        pages.read_struct(PAGE_HEADER, &mut |id, number| {
            header.codes.note(id, number);
            let Ok(number) = usize::try_from(number) else { return };
            match id {
                STORED_SIZE => stored = Some(number),
                UNPACKED_SIZE => unpacked = Some(number),
                V1_VALUES | V2_VALUES | DICTIONARY_VALUES => {
                    header.values = header.values.saturating_add(number);
                    header.is_dictionary |= id == DICTIONARY_VALUES;
                }
                V1_ENCODING | V2_ENCODING => header.has_delta_strings |= delta_strings.contains(&number),
                DEFINITION_BYTES | REPETITION_BYTES => {
                    header.level_bytes = header.level_bytes.saturating_add(number)
                }
                IS_COMPRESSED => header.is_uncompressed = number == 0,
                _ => {}
            }
        })?;
        Some(Self { stored_bytes: stored?, unpacked_bytes: unpacked?, ..header })
    }

    /// Whether unpacking `page` could give more than the header says: some codecs don't stop there. It takes
    /// time in proportion to `unpacked_bytes`.
    pub fn may_overrun(&self, page: &[u8], compression: Compression) -> bool {
        let Some(packed) = page.get(self.level_bytes..) else { return true };
        match compression {
            _ if self.is_uncompressed => false,
            Compression::GZIP(_) => overruns(flate2::read::MultiGzDecoder::new(packed), self.unpacked_bytes),
            Compression::BROTLI(_) => overruns(brotli::Decompressor::new(packed, 4096), self.unpacked_bytes),
            Compression::LZ4 => packed.starts_with(LZ4_FRAME_MAGIC),
            _ => false,
        }
    }
}

/// A page that can't be unpacked at all is left to the reader, which says why.
fn overruns(page: impl Read, size: usize) -> bool {
    copy(&mut page.take(size as u64 + 1), &mut sink()).is_ok_and(|count| count > size as u64)
}
