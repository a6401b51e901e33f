//! Reads a Delta table's data files by Delta's own rules, with no translation between.

use super::parquet_file::ParquetFile;
use super::projection::{PartitionValues, Projection, Rules};
use super::reader::{Batches, Rows, batches};
use crate::error::Result;
use crate::iceberg::name_mapping::NameMapping;
use crate::iceberg::types::Field;
use crate::storage::{Location, Store};

pub struct DeltaRowReader {
    pub store: Store,
    /// Each field's physical name, in lower case.
    pub mapping: NameMapping,
    /// Whether a column that has an id in its file is found by that.
    pub by_id: bool,
}

impl DeltaRowReader {
    pub async fn read_file(
        &self,
        location: Location,
        size: u64,
        partition: &PartitionValues,
        fields: &[Field],
        rows: Rows,
    ) -> Result<Batches> {
        let file = ParquetFile::open_at(&self.store, location, Some(size)).await?;
        let rules = Rules::Delta { by_id: self.by_id };
        let projection = Projection::new(rules, &file, fields, &self.mapping, partition)?;
        batches(file, projection, None, fields, rows)
    }
}
