//! Reads a Delta table's data files by Delta's own rules, with no translation between.

use super::parquet_file::ParquetFile;
use super::projection::{PartitionValues, Projection, Rules};
use super::reader::{Batches, Rows, batches};
use crate::error::{Error, Result};
use crate::iceberg::name_mapping::NameMapping;
use crate::iceberg::types::Field;
use crate::storage::{Location, Store};

pub struct DeltaRowReader {
    pub store: Store,
    /// Each field's physical name, in lower case.
    pub mapping: NameMapping,
    /// Whether a column that has an id in its file is found by that.
    pub by_id: bool,
    /// The ids of the fields whose default may fill the rows of a file that lacks them. Such a file is refused.
    pub existence_defaults: Vec<i32>,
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
        if let Some(name) = projection.first_absent(|id| self.existence_defaults.contains(&id)) {
            let message = format!(
                "{} lacks the column `{name}`, whose default is SQL that Sandur can't evaluate. Run OPTIMIZE in Spark",
                file.location
            );
            return Err(Error::refused("column-default", message));
        }
        batches(file, projection, None, fields, rows)
    }
}
