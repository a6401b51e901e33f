//! Delta's rules for finding columns in a data file, and the files that can't be read exactly.

use std::borrow::Cow;
use std::collections::BTreeMap;

use chrono_tz::Tz;
use sandur_core::error::{Error, Result};
use sandur_iceberg::name_mapping::NameMapping;
use sandur_iceberg::types::Field;
use sandur_storage::{Location, Store};
use serde_json::Value as Json;

use super::batches::{FileRows, Rows};
use super::parquet_file::ParquetFile;
use super::projection::{PartitionValues, Projection, Rules};

pub(crate) struct DeltaRules {
    /// Each field's physical name, in lower case.
    pub names: NameMapping,
    /// Whether a column that has an id in its file is found by that.
    pub by_id: bool,
    /// What fills a column in a file that lacks it, by its id, in Iceberg's JSON form.
    pub defaults: BTreeMap<i32, Json>,
    /// The ids of the fields whose default can't be evaluated. A file that lacks one is refused.
    pub unknown_defaults: Vec<i32>,
    /// For files in Spark's legacy calendar that name no zone.
    pub writer_zone: Option<Tz>,
}

impl DeltaRules {
    /// `size` is what the log says, and may be wrong.
    pub async fn open_file(
        &self,
        store: &Store,
        location: Location,
        size: u64,
        partition: &PartitionValues,
        fields: &[Field],
        rows: Rows,
    ) -> Result<FileRows> {
        let file = ParquetFile::open_at(store, location, Some(size)).await?;
        let (Rows::Except(listed) | Rows::Only(listed)) = &rows;
        if listed.max().is_some_and(|last| last >= file.rows()) {
            let message = format!(
                "The deletion vector of {} names rows that the file lacks. Restore the table to an earlier version",
                file.location
            );
            return Err(Error::refused("damaged-deletion-vector", message));
        }
        let projection = self.project(&file, fields, partition)?;
        FileRows::new(file, projection, None, fields, rows)
    }

    pub(super) fn project(
        &self,
        file: &ParquetFile,
        fields: &[Field],
        partition: &PartitionValues,
    ) -> Result<Projection> {
        let rules = Rules::Delta { by_id: self.by_id, writer_zone: self.writer_zone };
        let mut fields = Cow::Borrowed(fields);
        if !self.defaults.is_empty() {
            for field in fields.to_mut() {
                field.initial_default = self.defaults.get(&field.id).cloned();
            }
        }
        let projection = Projection::new(rules, file, &fields, &self.names, partition)?;
        let needs_default = |id| self.unknown_defaults.contains(&id) && !partition.contains_key(&id);
        if let Some(name) = projection.first_absent(needs_default) {
            let message = format!(
                "{} lacks the column `{name}`, whose default is SQL that Sandur can't evaluate. Run OPTIMIZE in Spark",
                file.location
            );
            return Err(Error::refused("column-default", message));
        }
        Ok(projection)
    }
}
