//! The only row reader and writer.
//!
//! Rows travel as Arrow batches in one canonical form for each Iceberg type (see [`arrow_type`]), whatever
//! the files hold. A Delta table is read through its Iceberg translation, or a file at a time by [`DeltaRowReader`].

mod canonical;
mod convert;
mod deletes;
mod delta;
mod equality;
mod parquet_file;
mod projection;
mod reader;
mod write;

pub use canonical::{array_from_json, arrow_schema, arrow_type, value_at, values_size};
pub use deletes::deleted_positions;
pub use delta::DeltaRowReader;
pub use projection::PartitionValues;
pub use reader::{Batches, RowReader, Rows, lineage_fields, position_field};
pub use write::{RowWriter, WriteOptions, discard};
#[cfg(test)]
mod tests;
