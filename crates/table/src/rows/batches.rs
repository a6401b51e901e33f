//! Turns a data file's decoded columns into canonical batches of the wanted rows.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BooleanArray, Int64Array, RecordBatch, RecordBatchOptions};
use arrow::compute::filter_record_batch;
use arrow::datatypes::{Int64Type, SchemaRef};
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt, future};
use roaring::RoaringTreemap;
use sandur_core::error::{Error, Result};
use sandur_iceberg::puffin::ROW_POSITION_FIELD_ID;
use sandur_iceberg::types::{Field, PrimitiveType};
use sandur_storage::Location;

use super::canonical::{arrow_schema, invalid};
use super::decoding;
use super::parquet_file::ParquetFile;
use super::projection::{Projection, unreadable};
use super::row_group::RowGroup;

const ROW_ID: i32 = i32::MAX - 107;
const LAST_UPDATED_ID: i32 = i32::MAX - 108;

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

/// What the rows of a version 3 data file inherit.
#[derive(Clone, Copy)]
pub(super) struct Lineage {
    pub first_row_id: i64,
    pub sequence_number: i64,
}

/// The wanted rows of a data file of which only the footer has been read.
#[derive(Clone)]
pub struct FileRows {
    groups: Vec<RowGroup>,
    builder: Arc<BatchBuilder>,
}

/// The wanted rows of one row group.
#[derive(Clone)]
pub(super) struct GroupRows {
    pub group: RowGroup,
    builder: Arc<BatchBuilder>,
}

impl FileRows {
    pub(super) fn new(
        file: ParquetFile,
        projection: Projection,
        lineage: Option<Lineage>,
        fields: &[Field],
        rows: Rows,
    ) -> Result<Self> {
        let location = file.location.clone();
        let groups = file.row_groups(&projection.leaves, |group| rows.any_in(group))?;
        let ids = fields.iter().map(|field| field.id).collect();
        let builder = BatchBuilder { location, schema: arrow_schema(fields), ids, projection, rows, lineage };
        Ok(Self { groups, builder: Arc::new(builder) })
    }

    pub fn batches(self) -> Batches {
        let Self { groups, builder } = self;
        let batches = decoding::batches(groups, move |batch, first| builder.batch(batch, first));
        batches.try_filter(|batch| future::ready(batch.num_rows() > 0)).boxed()
    }

    pub(super) fn row_groups(self) -> Vec<GroupRows> {
        let Self { groups, builder } = self;
        groups.into_iter().map(|group| GroupRows { group, builder: builder.clone() }).collect()
    }
}

impl GroupRows {
    pub fn batches(self) -> Batches {
        FileRows { groups: vec![self.group], builder: self.builder }.batches()
    }

    /// Whether every row of the group is wanted.
    pub fn is_whole(&self) -> bool {
        self.builder.rows.count_in(&self.group.rows) == self.group.row_count()
    }

    /// See [`Projection::unchanged_leaf`].
    pub fn unchanged_leaf(&self, column: usize) -> Option<usize> {
        self.builder.projection.unchanged_leaf(column)
    }

    /// The canonical form of a batch that the group's decoder gave, with the position of its first row.
    pub fn canonical(&self, decoded: RecordBatch, first: u64) -> Result<RecordBatch> {
        self.builder.batch(decoded, first)
    }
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
struct BatchBuilder {
    location: Location,
    schema: SchemaRef,
    ids: Vec<i32>,
    projection: Projection,
    rows: Rows,
    lineage: Option<Lineage>,
}

impl BatchBuilder {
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
