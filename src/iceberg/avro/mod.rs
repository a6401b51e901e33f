//! As much of Avro as manifests need.
//!
//! Records are written by `apache-avro`. Reading is ours, because other writers' files must be read by
//! field id and within [`ReadLimits`], and that crate inflates a block whatever its size.

mod decoder;
mod limits;
mod reader;
mod schema;
mod writer;

#[cfg(test)]
mod tests;

pub(super) use decoder::{Decoder, Scalar};
pub(super) use limits::check as check_limit;
pub use limits::{ReadBudget, ReadLimits};
pub(super) use reader::ContainerReader;
pub(super) use schema::{Field, Node};
pub(super) use writer::ContainerWriter;

const MAGIC: &[u8] = b"Obj\x01";
const SYNC_BYTES: usize = 16;
const SCHEMA_KEY: &str = "avro.schema";
const CODEC_KEY: &str = "avro.codec";
