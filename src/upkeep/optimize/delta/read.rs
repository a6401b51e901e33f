//! Reads the rows of one Delta file, unless a rewrite would change what they mean.

use arrow::array::{Array, AsArray, RecordBatch, make_array};
use arrow::compute::min;
use arrow::datatypes::{DataType, Date32Type, TimestampMicrosecondType};
use futures::StreamExt;
use roaring::RoaringTreemap;

use super::layout::Layout;
use crate::delta::{Add, Footer, resolve};
use crate::error::{Error, Result};
use crate::iceberg::types::Field;
use crate::iceberg::value::MICROS_PER_DAY;
use crate::rows::{Batches, PartitionValues, Rows};
use crate::storage::Location;

/// Spark's two calendars agree on dates from 1582-10-15, and on times from 1900.
const FIRST_GREGORIAN_DAY: i32 = -141_427;
const FIRST_UNSHIFTED_MICROS: i64 = -25_567 * MICROS_PER_DAY;

pub(super) async fn rows(layout: &Layout, add: Add, fields: &[Field]) -> Result<Batches> {
    let location = resolve(&layout.folder, &add.path)?;
    let footer = Footer::read(&layout.store, &location, add.size).await?;
    let deleted = match add.deletion_vector.filter(|vector| vector.cardinality > 0) {
        Some(vector) => vector.read(&layout.store, &layout.folder, &location).await?,
        None => RoaringTreemap::new(),
    };
    if deleted.max() >= Some(footer.rows) {
        let message = format!(
            "The deletion vector of {location} names rows that the file lacks. Restore the table to an earlier version"
        );
        return Err(Error::refused("damaged-deletion-vector", message));
    }
    let (partition, rows) = (PartitionValues::new(), Rows::Except(deleted));
    let batches = layout.reader.read_file(location.clone(), footer.size, &partition, fields, rows).await?;
    if !(footer.is_hybrid_calendar || footer.has_hybrid_int96) {
        return Ok(batches);
    }
    let check = move |batch: RecordBatch| check_calendar(&batch, &location).map(|()| batch);
    Ok(batches.map(move |batch| batch.and_then(&check)).boxed())
}

/// Spark shifts such values as it reads a file that is marked as its own, and wouldn't in a new one.
fn check_calendar(batch: &RecordBatch, location: &Location) -> Result<()> {
    fn has_early_value(array: &dyn Array) -> bool {
        match array.data_type() {
            DataType::Date32 => {
                min(array.as_primitive::<Date32Type>()).is_some_and(|day| day < FIRST_GREGORIAN_DAY)
            }
            DataType::Timestamp(..) => array
                .as_primitive_opt::<TimestampMicrosecondType>()
                .and_then(min)
                .is_some_and(|at| at < FIRST_UNSHIFTED_MICROS),
            _ => array.to_data().child_data().iter().any(|child| has_early_value(&make_array(child.clone()))),
        }
    }
    let Some(at) = batch.columns().iter().position(|column| has_early_value(column)) else { return Ok(()) };
    let message = format!(
        "Column {} of {location} has dates before 1582-10-15 or times before 1900 in Spark's legacy calendar. \
         Rewrite the file in Spark with the rebase mode CORRECTED",
        batch.schema_ref().field(at).name()
    );
    Err(Error::refused("hybrid-calendar", message))
}
