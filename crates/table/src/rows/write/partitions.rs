//! Splits a batch by partition.

use arrow::array::{ArrayRef, RecordBatch, UInt64Array};
use arrow::compute::take_record_batch;
use indexmap::IndexMap;
use sandur_core::error::{Error, Result};
use sandur_iceberg::value::Value;

use super::WriteOptions;
use super::file_schema::FileSchema;
use crate::rows::canonical::{column_by_id, value_at};

/// One value for each field of the spec.
pub(super) type PartitionKey = Vec<Option<Value>>;

/// The columns to store, for each partition that has rows.
pub(super) fn split(
    options: &WriteOptions,
    file_schema: &FileSchema,
    batch: &RecordBatch,
) -> Result<Vec<(PartitionKey, RecordBatch)>> {
    let stored = file_schema.stored_columns(batch)?;
    let sources: Vec<_> = options
        .spec
        .fields
        .iter()
        .map(|field| column_by_id(&options.fields, batch.columns(), field.source_id))
        .collect();
    // The rows of a file that is copied are mostly all in one partition.
    let is_uniform = sources.iter().flatten().all(has_one_value);
    let examined = if is_uniform { batch.num_rows().min(1) } else { batch.num_rows() };
    let (mut rows_by_key, mut key) = (IndexMap::<PartitionKey, Vec<u64>>::new(), Vec::new());
    let mut last = 0;
    for row in 0..examined {
        key.clear();
        for ((field, source), of_type) in
            options.spec.fields.iter().zip(&sources).zip(&file_schema.source_types)
        {
            key.push(match source.as_ref().and_then(|source| value_at(source, row)) {
                Some(value) => {
                    field.transform.apply(of_type, &value).map_err(|error| error.context(&field.name))?
                }
                None => None,
            });
        }
        if rows_by_key.get_index(last).is_none_or(|(other, _)| *other != key) {
            last = match rows_by_key.get_index_of(&key) {
                Some(index) => index,
                None => rows_by_key.insert_full(key.clone(), Vec::new()).0,
            };
        }
        rows_by_key[last].push(row as u64);
    }
    let is_one_part = rows_by_key.len() == 1;
    let parts = rows_by_key.into_iter().map(|(key, rows)| {
        if is_one_part {
            return Ok((key, stored.clone()));
        }
        Ok((key, take_record_batch(&stored, &UInt64Array::from(rows)).map_err(Error::internal)?))
    });
    parts.collect()
}

/// Whether each row has the bits of the one before.
fn has_one_value(column: &ArrayRef) -> bool {
    let pairs = column.len().saturating_sub(1);
    pairs == 0 || column.slice(0, pairs).to_data() == column.slice(1, pairs).to_data()
}
