//! Streams the rows of a snapshot, or of one data file.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BooleanArray, Int64Array, RecordBatch, RecordBatchOptions};
use arrow::compute::filter_record_batch;
use arrow::datatypes::{Int64Type, SchemaRef};
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt, future};
use roaring::RoaringTreemap;

use super::canonical::{arrow_schema, invalid};
use super::deletes::{DeleteCache, deleted_positions};
use super::parquet_file::ParquetFile;
use super::projection::{PartitionValues, Projection, Rules, unreadable};
use crate::cpu::ahead;
use crate::error::{Error, Result};
use crate::iceberg::metadata::TableMetadata;
use crate::iceberg::name_mapping::{MappedField, NameMapping};
use crate::iceberg::partition::Transform;
use crate::iceberg::puffin::ROW_POSITION_FIELD_ID;
use crate::iceberg::scan::{FileTask, LiveFile, ScanOptions, TableReader};
use crate::iceberg::snapshot::Snapshot;
use crate::iceberg::types::{Field, PrimitiveType};
use crate::storage::{Location, Store};

const ROW_ID: i32 = i32::MAX - 107;
const LAST_UPDATED_ID: i32 = i32::MAX - 108;
/// How many files have their footer and deletes read before their turn.
const FILES_AHEAD: usize = 8;

/// Canonical batches, none of them empty. The first error ends the rows.
pub type Batches = BoxStream<'static, Result<RecordBatch>>;

/// Ask for this field to get each row's position in its file.
pub fn position_field() -> Field {
    Field::required(ROW_POSITION_FIELD_ID, "_pos", PrimitiveType::Long)
}

/// Ask for these fields to get version 3's row lineage, and write them to keep it.
pub fn lineage_fields() -> [Field; 2] {
    [(ROW_ID, "_row_id"), (LAST_UPDATED_ID, "_last_updated_sequence_number")]
        .map(|(id, name)| Field::optional(id, name, PrimitiveType::Long))
}

/// Serves one piece of work on one table. Clones share the delete files that were parsed.
///
/// `fields` are those of any of the table's schemas, or some of them. They are found by id, so their names
/// and order are the caller's to choose.
#[derive(Clone)]
pub struct RowReader {
    table: TableReader,
    mapping: Arc<Option<NameMapping>>,
    pub(super) deletes: DeleteCache,
}

impl RowReader {
    pub fn new(table: TableReader) -> Result<Self> {
        let mapping = Arc::new(table.metadata().name_mapping()?);
        Ok(Self { table, mapping, deletes: DeleteCache::default() })
    }

    pub fn table(&self) -> &TableReader {
        &self.table
    }

    pub(super) fn store(&self) -> &Store {
        self.table.paths().store()
    }

    /// The rows of each data file in turn, with its deletes applied.
    pub async fn read_snapshot(&self, snapshot: &Snapshot, fields: &[Field]) -> Result<Batches> {
        let tasks = self.table.plan(snapshot, ScanOptions::default()).await?;
        let (reader, fields) = (self.clone(), Arc::<[Field]>::from(fields));
        let open = move |task: FileTask| {
            let (reader, fields) = (reader.clone(), fields.clone());
            ahead(async move { reader.read_task(&task, &fields).await })
        };
        Ok(tasks.map_ok(open).try_buffered(FILES_AHEAD).try_flatten().boxed())
    }

    /// The rows of one data file that its deletes leave, in order.
    pub async fn read_task(&self, task: &FileTask, fields: &[Field]) -> Result<Batches> {
        let deleted = deleted_positions(self, task).await?;
        self.read_file(&task.data, fields, Rows::Except(deleted)).await
    }

    /// These rows of a data file, in order, whatever its deletes say.
    pub async fn read_file(&self, data: &LiveFile, fields: &[Field], rows: Rows) -> Result<Batches> {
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
        batches(file, projection, lineage, fields, rows)
    }

    pub(super) fn project(
        &self,
        file: &ParquetFile,
        fields: &[Field],
        partition: &PartitionValues,
    ) -> Result<Projection> {
        match &*self.mapping {
            Some(mapping) => Projection::new(Rules::Iceberg, file, fields, mapping, partition),
            None => Projection::new(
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

/// What the rows of a version 3 data file inherit.
#[derive(Clone, Copy)]
pub(super) struct Lineage {
    first_row_id: i64,
    sequence_number: i64,
}

pub(super) fn batches(
    file: ParquetFile,
    projection: Projection,
    lineage: Option<Lineage>,
    fields: &[Field],
    rows: Rows,
) -> Result<Batches> {
    let (leaves, rows) = (projection.leaves.clone(), Arc::new(rows));
    let assembly = Assembly {
        location: file.location.clone(),
        schema: arrow_schema(fields),
        ids: fields.iter().map(|field| field.id).collect(),
        projection,
        rows: rows.clone(),
        lineage,
    };
    let batches =
        file.decode(&leaves, |group| rows.any_in(group), move |batch, first| assembly.batch(batch, first))?;
    Ok(batches.try_filter(|batch| future::ready(batch.num_rows() > 0)).boxed())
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

/// Which positions of a file to read.
pub enum Rows {
    Except(RoaringTreemap),
    Only(RoaringTreemap),
}

impl Rows {
    fn count_in(&self, range: &Range<u64>) -> u64 {
        let (Self::Except(listed) | Self::Only(listed)) = self;
        let below = |end: u64| end.checked_sub(1).map_or(0, |last| listed.rank(last));
        let listed = below(range.end) - below(range.start);
        if matches!(self, Self::Only(_)) { listed } else { range.end - range.start - listed }
    }

    fn any_in(&self, range: &Range<u64>) -> bool {
        self.count_in(range) > 0
    }

    fn contains(&self, position: u64) -> bool {
        match self {
            Self::Except(listed) => !listed.contains(position),
            Self::Only(listed) => listed.contains(position),
        }
    }
}

/// Makes canonical batches of one data file's decoded ones.
struct Assembly {
    location: Location,
    schema: SchemaRef,
    ids: Vec<i32>,
    projection: Projection,
    rows: Arc<Rows>,
    lineage: Option<Lineage>,
}

impl Assembly {
    fn batch(&self, mut decoded: RecordBatch, first: u64) -> Result<RecordBatch> {
        let range = first..first + decoded.num_rows() as u64;
        let is_whole = self.rows.count_in(&range) == decoded.num_rows() as u64;
        if !is_whole {
            let kept: Vec<_> = range.clone().map(|position| self.rows.contains(position)).collect();
            decoded = filter_record_batch(&decoded, &BooleanArray::from(kept)).map_err(invalid)?;
        }
        let positions =
            range.filter(|&position| is_whole || self.rows.contains(position)).map(|at| at as i64);
        let mut columns = self.projection.apply(&decoded)?;
        for ((column, id), field) in columns.iter_mut().zip(&self.ids).zip(self.schema.fields()) {
            match (*id, self.lineage) {
                (ROW_POSITION_FIELD_ID, _) => {
                    *column = Arc::new(Int64Array::from_iter_values(positions.clone()))
                }
                (ROW_ID, Some(Lineage { first_row_id, .. })) => {
                    *column = inherit(column, positions.clone().map(|at| first_row_id.wrapping_add(at)))
                }
                (LAST_UPDATED_ID, Some(Lineage { sequence_number, .. })) => {
                    *column = inherit(column, std::iter::repeat(sequence_number))
                }
                _ if !field.is_nullable() && column.null_count() > 0 => {
                    return Err(unreadable(&self.location, field.name(), "it is required and has nulls"));
                }
                _ => {}
            }
        }
        let options = RecordBatchOptions::new().with_row_count(Some(decoded.num_rows()));
        RecordBatch::try_new_with_options(self.schema.clone(), columns, &options).map_err(Error::internal)
    }
}

/// A lineage column, with what a row inherits wherever the file has null.
fn inherit(stored: &ArrayRef, inherited: impl Iterator<Item = i64>) -> ArrayRef {
    let Some(values) = stored.as_primitive_opt::<Int64Type>() else { return stored.clone() };
    Arc::new(Int64Array::from_iter_values(
        values.iter().zip(inherited).map(|(own, other)| own.unwrap_or(other)),
    ))
}
