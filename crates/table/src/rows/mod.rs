//! The only row reader and writer.
//!
//! Rows travel as Arrow batches in one canonical form for each Iceberg type (see [`arrow_type`]), whatever
//! the files hold. The rules for deletes, defaults and calendars are here and nowhere else.

mod batches;
mod calendar;
mod canonical;
mod convert;
mod decoding;
mod delete_limits;
mod deletes;
mod delta;
mod equality;
mod file_reader;
mod parquet_file;
mod projection;
mod reader;
mod row_group;
mod write;

pub use batches::{Batches, FileRows, Rows, lineage_fields, position_field};
pub use canonical::{array_from_json, arrow_schema, arrow_type, value_at, values_size};
pub use deletes::{all_listed_positions, listed_positions};
pub(crate) use delta::DeltaRules;
pub use projection::PartitionValues;
pub use reader::{RowReader, deleted_positions};
pub use write::{RowWriter, WriteOptions, discard, measure_file};
#[cfg(test)]
mod tests;
