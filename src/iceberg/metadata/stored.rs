//! The bytes of a metadata file, as they are stored.

use std::io::Read;

use bytes::Bytes;
use flate2::read::MultiGzDecoder;

use crate::error::{Error, ErrorKind, Result};

/// Of one metadata file, inflated.
pub const MAX_METADATA_BYTES: u64 = 256 << 20;

/// The JSON in a metadata file, which may be gzip whatever its name says.
pub fn json_of_file(stored: Bytes) -> Result<Bytes> {
    let mut json = stored;
    if json.starts_with(&[0x1f, 0x8b]) {
        let mut inflated = Vec::new();
        MultiGzDecoder::new(&json[..])
            .take(MAX_METADATA_BYTES + 1)
            .read_to_end(&mut inflated)
            .map_err(|error| Error::invalid(format!("Damaged gzip: {error}")))?;
        json = within_limit(inflated)?;
    }
    Ok(if json.starts_with("\u{feff}".as_bytes()) { json.slice(3..) } else { json })
}

pub fn within_limit(json: Vec<u8>) -> Result<Bytes> {
    if json.len() as u64 > MAX_METADATA_BYTES {
        let message =
            format!("The metadata has more than {MAX_METADATA_BYTES} bytes. Expire snapshots to shrink it");
        return Err(Error::new(ErrorKind::TooLarge, message));
    }
    Ok(json.into())
}
