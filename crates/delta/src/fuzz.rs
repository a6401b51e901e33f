//! The parsers that are otherwise reached only through a store, for the fuzz targets.

use bytes::Bytes;
use roaring::RoaringTreemap;
use sandur_core::error::{Error, Result};
use sandur_parquet::{Footer, FooterDecoder, parquet_metadata};
use sandur_storage::Location;

use crate::Commit;
use crate::deletion_vector::{decode, unframe};
use crate::json_file::JsonChunk;
use crate::log::LogFile;
use crate::write::commit_path;

pub fn read_commit(lines: &[u8], folder: &Location) -> Result<Commit> {
    let chunk =
        JsonChunk { file: folder.join("0.json")?, lines: Bytes::copy_from_slice(lines), is_last: true };
    let commit = Commit::parse(lines, folder).map_err(|cause| chunk.damaged(cause));
    chunk.header().and(commit)
}

pub fn read_vector(framed: &[u8], cardinality: u64) -> Result<RoaringTreemap> {
    let bitmap = unframe(framed, framed.len().saturating_sub(8));
    bitmap.and_then(|bitmap| decode(bitmap, cardinality)).map_err(Error::invalid)
}

/// Our own reader must give what the `parquet` crate does, also once it knows the schema.
pub fn read_footer(footer: &[u8]) -> Result<()> {
    let expected = format!("{:?}", Footer::decode(footer, 0));
    let decoder = FooterDecoder::default();
    for _ in 0..2 {
        assert_eq!(format!("{:?}", decoder.decode(footer, 0)), expected);
    }
    parquet_metadata(footer).and_then(Footer::from_metadata).map(drop).map_err(Error::invalid)
}

/// A name in `_delta_log`. That of a commit must be the one spelling of its version.
pub fn read_log_name(name: &str) {
    if let Some((version, LogFile::Commit)) = LogFile::parse(name) {
        assert_eq!(commit_path(version), format!("_delta_log/{name}"));
    }
}
