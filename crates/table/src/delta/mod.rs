//! A Delta table's schema, versions and data files, in the terms of the row reader and writer.

mod constraints;
mod evolution;
mod files;
mod live;
mod partition;
mod reader;
mod rules;
mod schema;
mod sizes;
mod stats;
mod table;
mod types;
mod versions;
mod zone;

pub use self::constraints::{ValueRules, text_lengths};
pub use self::files::DeltaFiles;
pub use self::partition::{HIVE_NULL, partition_text, partition_value};
pub use self::reader::DeltaReader;
pub use self::schema::{DeltaSchema, nested_id};
pub use self::stats::StatsWriter;
pub use self::table::DeltaTable;
pub use self::types::{delta_columns, delta_type, iceberg_type, iceberg_value, readable_type};
pub use self::zone::{shown_offset, stored_offset, unknown_zone};
