//! Reads the footers of many files on local disk into one buffer.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::ops::Range;

use sandur_storage::{Location, Store};

use super::{Footer, FooterDecoder};
use crate::fetch::{TRAILER_BYTES, footer_length};

/// On local disk a second read costs less than copying bytes that aren't needed.
const TAIL_BYTES: u64 = 8 << 10;
const USUAL_FOOTER_BYTES: usize = 2 << 10;
/// No footer is added to a buffer that is larger than this.
const MAX_BYTES: usize = 64 << 20;

pub struct LocalFooters {
    bytes: Vec<u8>,
    /// For each file, where its footer is in `bytes`, and the file's size.
    files: Vec<Option<(Range<usize>, u64)>>,
}

impl LocalFooters {
    /// It blocks.
    pub fn read<'a>(store: &Store, locations: impl ExactSizeIterator<Item = &'a Location>) -> Self {
        let mut disk = store.local_files();
        let mut tail = [0; TAIL_BYTES as usize];
        let mut bytes = Vec::with_capacity(locations.len() * USUAL_FOOTER_BYTES);
        let mut files = Vec::with_capacity(locations.len());
        for location in locations {
            let start = bytes.len();
            let file = if start <= MAX_BYTES { disk.open(location) } else { None };
            let size = file.and_then(|file| append_footer(file, location, &mut tail, &mut bytes));
            files.push(size.map(|size| (start..bytes.len(), size)));
        }
        Self { bytes, files }
    }

    /// One for each location. After `None`, [`Footer::read`] gives the footer or says what is wrong.
    pub fn decode(&self) -> impl Iterator<Item = Option<Footer>> {
        // Not shared with other threads, which would compete for the counts of references to its schemas.
        let decoder = FooterDecoder::default();
        self.files.iter().map(move |file| {
            let (range, size) = file.clone()?;
            decoder.decode(&self.bytes[range], size).ok()
        })
    }
}

/// Gives the file's size.
fn append_footer(mut file: File, location: &Location, tail: &mut [u8], bytes: &mut Vec<u8>) -> Option<u64> {
    let size = file.seek(SeekFrom::End(0)).ok()?;
    let mut read_before = |end: u64, into: &mut [u8]| {
        file.seek(SeekFrom::Start(end - into.len() as u64)).ok()?;
        file.read_exact(into).ok()
    };
    let tail = &mut tail[..size.min(TAIL_BYTES) as usize];
    read_before(size, tail)?;
    let length = footer_length(location, tail, size).ok()? as usize;
    let end = tail.len() - TRAILER_BYTES as usize;
    if length <= end {
        bytes.extend_from_slice(&tail[end - length..end]);
    } else {
        let start = bytes.len();
        bytes.resize(start + length, 0);
        read_before(size - TRAILER_BYTES, &mut bytes[start..])?;
    }
    Some(size)
}
