//! Reading and changing a table of either format.

mod cache;
pub mod commit;
pub mod delta;
mod first_rows;
mod iceberg;
mod outline;
pub mod rows;
mod size;
mod snapshot;
mod table;
mod version;

pub use self::cache::VersionCache;
pub use self::delta::DeltaTable;
pub use self::iceberg::{IcebergTable, listing_bytes};
pub use self::outline::{Column, Outline};
pub use self::size::{Bucket, CommitSize, Effect, Histogram, Size};
pub use self::snapshot::{DataFile, File, Snapshot, Step, Steps};
pub use self::table::Table;
pub use self::version::{At, ClaimedActor, CommitInfo, Version, parse_version};
