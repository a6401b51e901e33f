//! Makes a zstd frame (RFC 8878) out of plain bytes and the blocks of another frame, without compressing anything.
//!
//! A page of version 2 has its levels before its frame, and may have no frame. One of version 1 has everything in it.
//! Raw blocks change none of a decoder's tables, and a block refers only to its own frame's earlier bytes, so a frame's
//! blocks decode to the same bytes after any raw ones.

use bytes::Bytes;

use crate::thrift::Reader;

/// The largest window that the RFC asks every decoder to support. Our frames' window is their content.
const MAX_CONTENT_BYTES: usize = 8 << 20;
const MAX_BLOCK_BYTES: usize = 128 << 10;
const MAGIC: [u8; 4] = [0x28, 0xb5, 0x2f, 0xfd];

/// The flags of a frame's header.
const FOUR_BYTE_SIZE: u8 = 2 << 6;
const SINGLE_SEGMENT: u8 = 1 << 5;
const HAS_CHECKSUM: u8 = 1 << 2;
const RESERVED_OR_DICTIONARY: u8 = 0b1011;

/// The kinds of block.
const RAW: usize = 0;
const REPEATED_BYTE: usize = 1;
const COMPRESSED: usize = 2;

/// The pieces of a frame of `content_bytes`, which are those of `raw` and then what the frame `packed` holds. `None` if
/// that is too much or nothing, or if `packed` is anything but one ordinary frame.
pub(super) fn join(raw: &[Bytes], packed: Option<&Bytes>, content_bytes: usize) -> Option<Vec<Bytes>> {
    if !(1..=MAX_CONTENT_BYTES).contains(&content_bytes) {
        return None;
    }
    let mut header = MAGIC.to_vec();
    header.push(FOUR_BYTE_SIZE | SINGLE_SEGMENT);
    header.extend((content_bytes as u32).to_le_bytes());
    let mut pieces = vec![Bytes::from(header)];
    let mut raw_left: usize = raw.iter().map(Bytes::len).sum();
    for bytes in raw {
        for block in bytes.chunks(MAX_BLOCK_BYTES) {
            raw_left -= block.len();
            let is_last = raw_left == 0 && packed.is_none();
            // The two bits between these are 0 for a raw block.
            let block_header = (block.len() << 3) | usize::from(is_last);
            pieces.push(Bytes::copy_from_slice(&block_header.to_le_bytes()[..3]));
            pieces.push(bytes.slice_ref(block));
        }
    }
    if let Some(frame) = packed {
        pieces.push(frame.slice_ref(blocks_of(frame, content_bytes.min(MAX_BLOCK_BYTES))?));
    }
    Some(pieces)
}

/// What lies between a frame's header and its checksum.
fn blocks_of(frame: &[u8], max_block_bytes: usize) -> Option<&[u8]> {
    let mut rest = Reader(frame.strip_prefix(&MAGIC)?);
    let flags = rest.byte().filter(|flags| flags & RESERVED_OR_DICTIONARY == 0)?;
    let is_single_segment = flags & SINGLE_SEGMENT != 0;
    let size_bytes = [u64::from(is_single_segment), 2, 4, 8][usize::from(flags >> 6)];
    rest.take(u64::from(!is_single_segment) + size_bytes)?;
    let blocks = rest.0;
    loop {
        let header = rest.take(3)?.iter().rev().fold(0, |high: usize, &byte| (high << 8) | usize::from(byte));
        let size = header >> 3;
        match (header >> 1) & 3 {
            _ if size > max_block_bytes => return None,
            RAW | COMPRESSED => rest.take(size as u64)?,
            REPEATED_BYTE => rest.take(1)?,
            _ => return None,
        };
        if header & 1 == 1 {
            break;
        }
    }
    let checksum_bytes = if flags & HAS_CHECKSUM == 0 { 0 } else { 4 };
    (rest.0.len() == checksum_bytes).then(|| &blocks[..blocks.len() - checksum_bytes])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_one_whole_frame_without_a_dictionary_gives_its_blocks() {
        let block = [(5 << 3) | 3, 0, 0, b'a'];
        let frame = |header: &[u8], end: &[u8]| [&MAGIC[..], header, &block[..], end].concat();
        for whole in
            [frame(&[0x20, 5], &[]), frame(&[0x04, 0x48], &[1, 2, 3, 4]), frame(&[0x40, 0, 0, 0], &[])]
        {
            assert_eq!(blocks_of(&whole, 5), Some(&block[..]));
            assert_eq!(blocks_of(&whole, 4), None);
            assert_eq!(blocks_of(&whole[..whole.len() - 1], 5), None);
            assert_eq!(blocks_of(&whole.repeat(2), 5), None);
        }
        assert_eq!(blocks_of(&frame(&[0x21, 7, 5], &[]), 5), None);
    }
}
