//! The only row reader and writer.
//!
//! Rows travel as Arrow batches in one canonical form for each Iceberg type (see [`arrow_type`]), whatever
//! the files hold. A Delta table is read through its Iceberg translation.

mod canonical;
mod convert;
mod deletes;
mod equality;
mod parquet_file;
mod projection;
mod reader;
mod write;

#[cfg(test)]
pub use canonical::value_at;
pub use canonical::{array_from_json, arrow_schema, arrow_type};
pub use deletes::deleted_positions;
pub use reader::{RowReader, lineage_fields, position_field};
pub use write::{RowWriter, WriteOptions, discard};
#[cfg(test)]
mod tests;
