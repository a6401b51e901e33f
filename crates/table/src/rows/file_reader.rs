//! Reads the data files that Iceberg manifests list, without regard to their deletes.

use std::sync::Arc;

use sandur_core::error::{Error, Result};
use sandur_iceberg::metadata::TableMetadata;
use sandur_iceberg::name_mapping::{MappedField, NameMapping};
use sandur_iceberg::partition::Transform;
use sandur_iceberg::puffin::ROW_POSITION_FIELD_ID;
use sandur_iceberg::scan::{LiveFile, TableReader};
use sandur_iceberg::types::Field;
use sandur_storage::Store;

use super::batches::{Batches, FileRows, Lineage, Rows};
use super::delta::DeltaRules;
use super::parquet_file::ParquetFile;
use super::projection::{PartitionValues, Projection, Rules};

#[derive(Clone)]
pub(super) struct FileReader {
    pub table: TableReader,
    columns: Arc<ColumnRules>,
}

/// How fields are found in a data file.
pub(super) enum ColumnRules {
    /// By id, or else by the table's name mapping.
    Iceberg(Option<NameMapping>),
    Delta(DeltaRules),
}

impl FileReader {
    pub fn new(table: TableReader, columns: ColumnRules) -> Self {
        Self { table, columns: Arc::new(columns) }
    }

    pub fn store(&self) -> &Store {
        self.table.paths().store()
    }

    pub async fn read_file(&self, data: &LiveFile, fields: &[Field], rows: Rows) -> Result<Batches> {
        Ok(self.open_file(data, fields, rows).await?.batches())
    }

    pub async fn open_file(&self, data: &LiveFile, fields: &[Field], rows: Rows) -> Result<FileRows> {
        let file = ParquetFile::open(self.store(), data).await?;
        // Positions come from no file, so they mustn't be required of it.
        let mut stored = fields.to_vec();
        stored
            .iter_mut()
            .filter(|field| field.id == ROW_POSITION_FIELD_ID)
            .for_each(|field| field.required = false);
        let projection = self.project(&file, &stored, &self.partition_values(data)?)?;
        let lineage = data
            .file()
            .first_row_id
            .map(|first_row_id| Lineage { first_row_id, sequence_number: data.sequence_number() });
        FileRows::new(file, projection, lineage, fields, rows)
    }

    pub fn project(
        &self,
        file: &ParquetFile,
        fields: &[Field],
        partition: &PartitionValues,
    ) -> Result<Projection> {
        match &*self.columns {
            ColumnRules::Delta(rules) => rules.project(file, fields, partition),
            ColumnRules::Iceberg(Some(mapping)) => {
                Projection::new(Rules::Iceberg, file, fields, mapping, partition)
            }
            ColumnRules::Iceberg(None) => Projection::new(
                Rules::Iceberg,
                file,
                fields,
                &mapping_by_position(self.table.metadata(), file),
                partition,
            ),
        }
    }

    fn partition_values(&self, data: &LiveFile) -> Result<PartitionValues> {
        let file = data.file();
        let spec = self.table.metadata().spec(file.spec_id);
        let spec =
            spec.ok_or_else(|| Error::invalid(format!("{} has an unknown partition spec", file.path)))?;
        let identities = spec
            .fields
            .iter()
            .zip(&file.partition)
            .filter(|(field, _)| field.transform == Transform::Identity);
        Ok(identities.map(|(field, value)| (field.source_id, value.clone())).collect())
    }
}

/// With neither ids nor a mapping, Iceberg Java numbers a file's columns from 1 and other readers go by
/// name. Only where both come to the same for every column is that more than a guess.
fn mapping_by_position(table: &TableMetadata, file: &ParquetFile) -> NameMapping {
    let mapped = file.fields().iter().zip(1..).map(|(column, id)| {
        let is_it = |field: &Field| field.id == id && field.name == *column.name();
        let agrees = column.metadata().is_empty()
            && table.schemas.iter().any(|schema| schema.fields.iter().any(is_it));
        agrees.then(|| MappedField {
            field_id: Some(id),
            names: vec![column.name().clone()],
            ..Default::default()
        })
    });
    NameMapping(mapped.collect::<Option<_>>().unwrap_or_default())
}
