//! The parsers that are otherwise reached only through a store, for the fuzz targets.

use bytes::Bytes;
use roaring::RoaringTreemap;

use super::commit::Piece;
use super::deletion_vector::{decode, unframe};
use super::{Commit, Footer};
use crate::error::{Error, Result};
use crate::guard::parquet_metadata;
use crate::storage::Location;

pub fn read_commit(lines: &[u8], folder: &Location) -> Result<Commit> {
    let piece = Piece { file: folder.join("0.json")?, lines: Bytes::copy_from_slice(lines) };
    piece.header().and(piece.parse(folder))
}

pub fn read_vector(framed: &[u8], cardinality: u64) -> Result<RoaringTreemap> {
    let bitmap = unframe(framed, framed.len().saturating_sub(8));
    bitmap.and_then(|bitmap| decode(bitmap, cardinality)).map_err(Error::invalid)
}

pub fn read_footer(footer: &[u8]) -> Result<()> {
    parquet_metadata(footer).and_then(Footer::from_metadata).map(drop).map_err(Error::invalid)
}
