//! Streams the rows of an Iceberg data file, with its deletes applied.

use roaring::RoaringTreemap;
use sandur_core::error::Result;
use sandur_iceberg::scan::{FileTask, LiveFile, TableReader};
use sandur_iceberg::types::Field;

use super::batches::{Batches, FileRows, Rows};
use super::deletes::DeleteCache;
use super::delta::DeltaRules;
use super::file_reader::{ColumnRules, FileReader};

/// Serves one piece of work on one table. Clones share the delete files that were parsed.
///
/// `fields` are those of any of the table's schemas, or some of them. They are found by id, so their names
/// and order are the caller's to choose.
#[derive(Clone)]
pub struct RowReader {
    files: FileReader,
    deletes: DeleteCache,
}

impl RowReader {
    pub fn new(table: TableReader) -> Result<Self> {
        let columns = ColumnRules::Iceberg(table.metadata().name_mapping()?);
        Ok(Self { files: FileReader::new(table, columns), deletes: DeleteCache::default() })
    }

    /// For manifests that list a Delta table's data files.
    pub(crate) fn with_delta_rules(table: TableReader, rules: DeltaRules) -> Self {
        Self { files: FileReader::new(table, ColumnRules::Delta(rules)), deletes: DeleteCache::default() }
    }

    pub fn table(&self) -> &TableReader {
        &self.files.table
    }

    /// The rows of one data file that its deletes leave, in order.
    pub async fn open_task(&self, task: &FileTask, fields: &[Field]) -> Result<FileRows> {
        let deleted = deleted_positions(self, task).await?;
        self.open_file(&task.data, fields, Rows::Except(deleted)).await
    }

    /// These rows of a data file, in order, whatever its deletes say.
    pub async fn read_file(&self, data: &LiveFile, fields: &[Field], rows: Rows) -> Result<Batches> {
        self.files.read_file(data, fields, rows).await
    }

    /// As [`Self::read_file`], before any row is read.
    pub(crate) async fn open_file(&self, data: &LiveFile, fields: &[Field], rows: Rows) -> Result<FileRows> {
        self.files.open_file(data, fields, rows).await
    }
}

/// Every position of `task.data` that its vector, position deletes or equality deletes remove. The data file
/// is opened only for equality deletes.
pub async fn deleted_positions(reader: &RowReader, task: &FileTask) -> Result<RoaringTreemap> {
    super::deletes::positions(&reader.files, &reader.deletes, task).await
}
