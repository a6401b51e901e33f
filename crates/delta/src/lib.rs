//! The Delta format by itself: the log, its checkpoints, statistics and deletion vectors.
//!
//! Every byte is read through a [`Store`](sandur_storage::Store), so no path in a log can lead
//! outside the table's folders.

mod actions;
mod checkpoint;
mod commit;
mod default;
mod deletion_vector;
#[cfg(feature = "testing")]
pub mod fuzz;
mod json_file;
mod log;
mod named;
mod origin;
mod path;
mod replay;
mod schema;
mod snapshot;
mod stats;
pub mod table;
#[cfg(feature = "testing")]
pub mod testing;
mod tombstones;
mod value;
pub mod write;

use std::fmt::Display;

pub use actions::{Add, EngineSnapshot, FileKey, Metadata, Protocol, duplicate_file};
pub use commit::Commit;
pub use default::ExistenceDefault;
pub use deletion_vector::DeletionVector;
pub use log::{Log, LogWatch, Mark, Served, commits_after, probe};
pub use named::NamedFiles;
pub use origin::is_copy;
pub use path::resolve;
use sandur_core::error::Error;
pub use sandur_parquet::Scalar;
use sandur_parquet::damaged;
pub use sandur_storage::path_hash;
pub use schema::{ColumnMapping, DataType, Field, Primitive};
use serde::{Deserialize, Deserializer};
pub use snapshot::Snapshot;
pub use stats::{StatsColumn, StatsReader};
pub use value::parse_partition_value;

/// For damage that no one file is known to hold.
fn damaged_log(fault: impl Display) -> Error {
    Error::refused("damaged-commit", format!("{fault}. Restore the log from a backup"))
}

fn null_as_default<'de, D, T>(deserializer: D) -> Result<T, D::Error>
where
    D: Deserializer<'de>,
    T: Deserialize<'de> + Default,
{
    Ok(Option::deserialize(deserializer)?.unwrap_or_default())
}
