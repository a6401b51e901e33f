//! The Delta format by itself: the log, its checkpoints, statistics and deletion vectors.
//!
//! Every byte is read through a [`Store`](crate::storage::Store), so no path in a log can lead
//! outside the table's folders. `delta_kernel` says what each file in a log is and which
//! checkpoints are whole; it is given no way to reach storage.

mod actions;
mod checkpoint;
mod commit;
mod deletion_vector;
mod footer;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod log;
mod mark;
mod named;
mod origin;
mod path;
mod protocol;
mod quiet;
mod schema;
mod snapshot;
mod stats;
pub mod table;
#[cfg(test)]
pub mod testing;
mod value;
pub mod write;

use std::fmt::Display;

pub use actions::{Add, Metadata};
pub use commit::Commit;
pub use deletion_vector::DeletionVector;
pub use footer::{FileField, FileForm, FileType, Footer, LeafStats};
pub use log::Log;
pub use mark::{Mark, commits_after, probe};
pub use named::NamedFiles;
pub use origin::is_copy;
pub use path::{FileKey, path_hash, resolve};
pub use protocol::Protocol;
pub use schema::{ColumnMapping, DataType, Field, Primitive};
pub use snapshot::{Snapshot, duplicate_file};
pub use stats::{StatsColumn, StatsReader};
pub use value::{Scalar, offset_in, parse_partition_value};

use crate::error::Error;
use crate::storage::Location;

fn damaged(code: &'static str, file: &Location, cause: impl Display) -> Error {
    Error::refused(code, format!("{file} is damaged: {cause}. Restore the file from a backup"))
}

/// For damage that no one file is known to hold.
fn damaged_log(fault: impl Display) -> Error {
    Error::refused("damaged-commit", format!("{fault}. Restore the log from a backup"))
}
