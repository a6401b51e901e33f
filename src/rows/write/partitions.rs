//! Applies transforms to a batch: to split it by partition, or to sort it.

use std::sync::Arc;

use arrow::array::{ArrayRef, BinaryArray, RecordBatch, UInt64Array};
use arrow::compute::take_record_batch;
use indexmap::IndexMap;

use super::WriteOptions;
use super::layout::Layout;
use crate::error::{Error, Result};
use crate::iceberg::partition::Transform;
use crate::iceberg::types::PrimitiveType;
use crate::iceberg::value::Value;
use crate::rows::canonical::{column_by_id, value_at};

/// One value for each field of the spec.
pub(super) type PartitionKey = Vec<Option<Value>>;

/// The columns to store, for each partition that has rows.
pub(super) fn split(
    options: &WriteOptions,
    layout: &Layout,
    batch: &RecordBatch,
) -> Result<Vec<(PartitionKey, RecordBatch)>> {
    let stored = layout.stored_columns(batch)?;
    let sources: Vec<_> = options
        .spec
        .fields
        .iter()
        .map(|field| column_by_id(&options.fields, batch.columns(), field.source_id))
        .collect();
    if sources.is_empty() && batch.num_rows() > 0 {
        return Ok(vec![(Vec::new(), stored)]);
    }
    let (mut rows_by_key, mut key) = (IndexMap::<PartitionKey, Vec<u64>>::new(), Vec::new());
    for row in 0..batch.num_rows() {
        key.clear();
        for ((field, source), of_type) in options.spec.fields.iter().zip(&sources).zip(&layout.source_types) {
            key.push(match source.as_ref().and_then(|source| value_at(source, row)) {
                Some(value) => {
                    field.transform.apply(of_type, &value).map_err(|error| error.context(&field.name))?
                }
                None => None,
            });
        }
        match rows_by_key.get_mut(&key) {
            Some(rows) => rows.push(row as u64),
            None => drop(rows_by_key.insert(key.clone(), vec![row as u64])),
        }
    }
    let parts = rows_by_key.into_iter().map(|(key, rows)| {
        if rows.len() == stored.num_rows() {
            return Ok((key, stored.clone()));
        }
        Ok((key, take_record_batch(&stored, &UInt64Array::from(rows)).map_err(Error::internal)?))
    });
    parts.collect()
}

impl WriteOptions {
    /// An array that sorts as `transform` of the field `id` does. The batch has these options' fields.
    pub fn sort_column(
        &self,
        batch: &RecordBatch,
        id: i32,
        of_type: &PrimitiveType,
        transform: &Transform,
    ) -> Result<ArrayRef> {
        let column = column_by_id(&self.fields, batch.columns(), id)
            .ok_or_else(|| Error::internal("The rows lack a column to sort by"))?;
        if *transform == Transform::Identity {
            return Ok(column);
        }
        let unsigned = |number: i128| (number ^ i128::MIN).to_be_bytes().to_vec();
        let keys = (0..column.len()).map(|row| {
            let Some(value) = value_at(&column, row) else { return Ok(None) };
            Ok(transform.apply(of_type, &value)?.map(|value| match value {
                Value::Decimal(unscaled) => unsigned(unscaled),
                other => other.as_i64().map_or_else(|| other.to_bytes(), |number| unsigned(number.into())),
            }))
        });
        Ok(Arc::new(keys.collect::<Result<BinaryArray>>()?))
    }
}
