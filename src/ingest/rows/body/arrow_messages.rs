//! Looks over an Arrow body before it is read, for what the reader would skip or unpack without a limit.

use arrow::ipc::{root_as_footer, root_as_message};

use super::{several_in_one, unreadable};
use crate::error::{Error, Result};
use crate::ingest::rows::budget::Budget;

pub(super) const FILE_MAGIC: &[u8] = b"ARROW1";
/// Comes before each message.
pub(super) const MARKER: &[u8] = &[0xff; 4];

fn cut_short() -> Error {
    unreadable("Arrow", "it is cut short or damaged")
}

pub(super) fn check(bytes: &[u8], mut budget: Budget) -> Result<()> {
    if bytes.starts_with(FILE_MAGIC) {
        return check_file(bytes, budget);
    }
    let mut rest = bytes;
    while !rest.is_empty() {
        let (is_end, after) = skip_message(rest, &mut budget)?;
        if is_end {
            return if after.trim_ascii().is_empty() { Ok(()) } else { Err(several_in_one("Arrow stream")) };
        }
        rest = after;
    }
    Ok(())
}

fn check_file(bytes: &[u8], mut budget: Budget) -> Result<()> {
    if memchr::memmem::find(bytes, b"ARROW1ARROW1\0\0").is_some() {
        return Err(several_in_one("Arrow file"));
    }
    let (rest, length) =
        bytes.strip_suffix(FILE_MAGIC).and_then(<[u8]>::split_last_chunk).ok_or_else(cut_short)?;
    let start = rest.len().checked_sub(u32::from_le_bytes(*length) as usize).ok_or_else(cut_short)?;
    let footer = root_as_footer(&rest[start..]).map_err(|cause| unreadable("Arrow", cause))?;
    for block in footer.dictionaries().into_iter().chain(footer.recordBatches()).flatten() {
        skip_message(split(bytes, block.offset())?.1, &mut budget)?;
    }
    Ok(())
}

fn split(bytes: &[u8], at: i64) -> Result<(&[u8], &[u8])> {
    usize::try_from(at).ok().and_then(|at| bytes.split_at_checked(at)).ok_or_else(cut_short)
}

/// Spends what the first message's buffers take once unpacked. Gives whether it ends a stream, and what follows.
fn skip_message<'b>(bytes: &'b [u8], budget: &mut Budget) -> Result<(bool, &'b [u8])> {
    let (length, rest) =
        bytes.strip_prefix(MARKER).unwrap_or(bytes).split_first_chunk().ok_or_else(cut_short)?;
    let (header, rest) = split(rest, i32::from_le_bytes(*length).into())?;
    if header.is_empty() {
        return Ok((true, rest));
    }
    let message = root_as_message(header).map_err(|cause| unreadable("Arrow", cause))?;
    let (body, rest) = split(rest, message.bodyLength())?;
    if let Some(batch) =
        message.header_as_record_batch().or_else(|| message.header_as_dictionary_batch()?.data())
    {
        for buffer in batch.buffers().into_iter().flatten() {
            let stored = split(split(body, buffer.offset())?.1, buffer.length())?.0;
            let unpacked =
                batch.compression().and(stored.first_chunk()).map(|size| i64::from_le_bytes(*size));
            budget.spend(unpacked.and_then(|size| size.try_into().ok()).unwrap_or(stored.len()), 1)?;
        }
    }
    Ok((false, rest))
}
