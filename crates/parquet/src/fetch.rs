//! Fetches the footer of a Parquet file, mostly in one request.

use bytes::Bytes;
use object_store::{GetOptions, GetRange};
use sandur_core::error::{Error, ErrorKind, Result};
use sandur_storage::{FileInfo, Location, Store, failed};

use crate::damaged;

/// Enough for nearly every footer to come in one request.
pub(crate) const TAIL_BYTES: u64 = 64 << 10;
pub(crate) const MAX_FOOTER_BYTES: u64 = 256 << 20;
/// The footer's length and the magic number.
pub(crate) const TRAILER_BYTES: u64 = 8;

/// The end of a Parquet file.
pub(crate) struct Tail {
    pub file: FileInfo,
    /// The last bytes, which needn't hold all of the footer.
    pub bytes: Bytes,
    pub footer: Bytes,
}

/// The encoded footer and the file's real size, which `expected_size` needn't be. An error of the kind
/// `Invalid` says how the file is damaged.
pub async fn parquet_footer(
    store: &Store,
    file: &Location,
    expected_size: Option<u64>,
) -> Result<(Bytes, u64)> {
    let tail = fetch_tail(store, file, expected_size, TAIL_BYTES).await?;
    Ok((tail.footer, tail.file.size))
}

/// As [`parquet_footer`], with a first request for the last `length` bytes.
#[sandur_core::boxed]
pub(crate) async fn fetch_tail(
    store: &Store,
    file: &Location,
    expected_size: Option<u64>,
    length: u64,
) -> Result<Tail> {
    let (info, bytes) = last_bytes(store, file, expected_size, length).await?;
    let length = footer_length(file, &bytes, info.size)?;
    let end = info.size - TRAILER_BYTES;
    let footer = match footer_within(&bytes, length) {
        Some(footer) => footer,
        None => store.get_range(file, end - length..end).await?,
    };
    Ok(Tail { file: info, bytes, footer })
}

async fn last_bytes(
    store: &Store,
    file: &Location,
    expected_size: Option<u64>,
    length: u64,
) -> Result<(FileInfo, Bytes)> {
    let tail_of = |size: u64| size.saturating_sub(length)..size;
    if let Some(size) = expected_size.filter(|&size| size > 0) {
        let (client, path) = store.client(file)?;
        let options = GetOptions { range: Some(GetRange::Bounded(tail_of(size))), ..GetOptions::default() };
        match client.get_opts(&path, options).await.map_err(failed(file)) {
            Ok(found) if found.meta.size == size => {
                let info = FileInfo::of(file.clone(), &found.meta);
                return Ok((info, found.bytes().await.map_err(failed(file))?));
            }
            Err(error) if error.kind() == ErrorKind::NoSuchFile => return Err(error),
            // The size may be wrong; a real failure will show again below.
            _ => {}
        }
    }
    let Some(info) = store.head(file).await? else {
        return Err(
            Error::new(ErrorKind::NoSuchFile, format!("{file} does not exist")).with_code("file-missing")
        );
    };
    if info.size == 0 {
        return Err(Error::invalid("it is empty"));
    }
    let bytes = store.get_range(file, tail_of(info.size)).await?;
    Ok((info, bytes))
}

pub(crate) fn footer_length(file: &Location, tail: &[u8], size: u64) -> Result<u64> {
    let length = match tail.last_chunk::<8>() {
        Some(&[a, b, c, d, b'P', b'A', b'R', b'1']) => u64::from(u32::from_le_bytes([a, b, c, d])),
        Some([.., b'P', b'A', b'R', b'E']) => {
            let message = format!("{file} is encrypted. Rewrite the table without Parquet encryption");
            return Err(Error::refused("unsupported-file-format", message));
        }
        _ => return Err(Error::invalid("it doesn't end as a Parquet file does")),
    };
    if length + TRAILER_BYTES > size.min(MAX_FOOTER_BYTES) {
        return Err(Error::invalid(format!("it claims a footer of {length} bytes")));
    }
    Ok(length)
}

fn footer_within(tail: &Bytes, length: u64) -> Option<Bytes> {
    let end = tail.len() - TRAILER_BYTES as usize;
    Some(tail.slice(end.checked_sub(length as usize)?..end))
}

/// Turns a failure to fetch a table's file into a refusal, if the file is missing or damaged.
pub(crate) fn unreadable(code: &'static str, file: &Location, error: Error) -> Error {
    match error.kind() {
        ErrorKind::NoSuchFile => {
            let message = format!(
                "{file} is part of the table but does not exist. Restore it, or take it out of the table: in \
                 Delta with FSCK REPAIR TABLE, and in Iceberg by rolling back"
            );
            Error::refused("file-missing", message)
        }
        ErrorKind::Invalid => damaged(code, file, error),
        _ => error,
    }
}
