//! Encodes what a Delta table is made of: commits, classic checkpoints and deletion-vector files. No I/O.

mod checkpoint;
mod schema;
#[cfg(test)]
mod tests;
mod vectors;

pub use checkpoint::{CheckpointWriter, with_protocol};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
pub use vectors::VectorFileWriter;

pub use crate::actions::write::{Action, AddFile, CommitInfo, RemoveFile, TableDefinition, Transaction};

pub const LAST_CHECKPOINT_PATH: &str = "_delta_log/_last_checkpoint";

/// `+` is encoded too, since some readers would take it for a space.
const ESCAPED_IN_PATHS: &AsciiSet =
    &NON_ALPHANUMERIC.remove(b'/').remove(b'=').remove(b'-').remove(b'_').remove(b'.').remove(b'~');

/// Without the reserved characters that deltalake leaves as they are.
const ESCAPED_FOR_WRITERS: &AsciiSet = &ESCAPED_IN_PATHS
    .remove(b'!')
    .remove(b'$')
    .remove(b'&')
    .remove(b'\'')
    .remove(b'(')
    .remove(b')')
    .remove(b'+')
    .remove(b',')
    .remove(b';')
    .remove(b':')
    .remove(b'@');

pub fn commit_path(version: u64) -> String {
    format!("_delta_log/{version:020}.json")
}

pub fn checkpoint_path(version: u64) -> String {
    format!("_delta_log/{version:020}.checkpoint.parquet")
}

/// The URI by which a log names the file at this path in the table's folder.
pub fn encode_path(relative: &str) -> String {
    utf8_percent_encode(relative, ESCAPED_IN_PATHS).to_string()
}

/// As [`encode_path`], for a log that Delta writers commit to. deltalake spells the path anew in its `remove`
/// action, which then removes nothing unless the `add` action has that very spelling.
pub fn encode_path_for_writers(relative: &str) -> String {
    utf8_percent_encode(relative, ESCAPED_FOR_WRITERS).to_string()
}
