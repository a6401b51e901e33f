//! A few rows as JSON, within a limit of bytes however large their values are.

use std::ops::Range;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use arrow::datatypes::DataType;
use sandur_core::error::Result;
use sandur_iceberg::types::Field;
use serde::Serialize;
use serde_json::Value as Json;
use utoipa::ToSchema;

use super::json::value_json;

const MAX_VALUE_BYTES: usize = 4 << 10;
/// No row is added once the values take this much.
const MAX_SAMPLE_BYTES: usize = 1 << 20;
/// What each value counts as beside its text or bytes.
const VALUE_BYTES: usize = 8;

#[derive(Serialize, ToSchema)]
pub struct SampleRow {
    /// In the order of the columns, and in the form that a change feed has.
    pub values: Vec<Json>,
    /// The positions of the values that take over 4 KiB. Each is replaced by `…`, after its start if it is a string.
    pub shortened: Vec<usize>,
}

pub(crate) struct Sample {
    fields: Vec<Field>,
    max_rows: usize,
    bytes: usize,
    pub rows: Vec<SampleRow>,
    /// Whether a row was left out.
    pub has_more: bool,
}

impl Sample {
    pub fn new(fields: Vec<Field>, max_rows: usize) -> Self {
        Self { fields, max_rows, bytes: 0, rows: Vec::new(), has_more: false }
    }

    /// Takes as many rows as fit. `batch` is canonical, and has the sample's fields.
    pub fn take_from(&mut self, batch: &RecordBatch) -> Result<()> {
        for row in 0..batch.num_rows() {
            if self.rows.len() == self.max_rows || self.bytes >= MAX_SAMPLE_BYTES {
                self.has_more = true;
                break;
            }
            self.take_row(batch, row)?;
        }
        Ok(())
    }

    fn take_row(&mut self, batch: &RecordBatch, row: usize) -> Result<()> {
        let mut taken = SampleRow { values: Vec::new(), shortened: Vec::new() };
        for (position, (field, column)) in self.fields.iter().zip(batch.columns()).enumerate() {
            let bytes = if column.is_null(row) { VALUE_BYTES } else { bytes_of(column, row..row + 1) };
            self.bytes += bytes.min(MAX_VALUE_BYTES);
            if bytes > MAX_VALUE_BYTES {
                let text = column.as_string_opt::<i32>().map_or("", |texts| texts.value(row));
                taken.values.push(
                    format!("{}…", &text[..text.floor_char_boundary(MAX_VALUE_BYTES - VALUE_BYTES)]).into(),
                );
                taken.shortened.push(position);
                continue;
            }
            let value = value_json(&field.field_type, column, row);
            taken.values.push(value.map_err(|error| error.context(format_args!("Column `{}`", field.name)))?);
        }
        self.rows.push(taken);
        Ok(())
    }
}

/// About what the values of `rows` take as JSON. It goes by offsets, so a huge value costs no more than a small one.
fn bytes_of(array: &ArrayRef, rows: Range<usize>) -> usize {
    let inner = |offsets: &[i32]| offsets[rows.start] as usize..offsets[rows.end] as usize;
    let content = match array.data_type() {
        DataType::Utf8 => inner(array.as_string::<i32>().value_offsets()).len(),
        DataType::Binary => inner(array.as_binary::<i32>().value_offsets()).len(),
        DataType::FixedSizeBinary(length) => rows.len() * length.unsigned_abs() as usize,
        DataType::List(_) => {
            let list = array.as_list::<i32>();
            bytes_of(list.values(), inner(list.value_offsets()))
        }
        DataType::Map(..) => {
            let map = array.as_map();
            let entries = inner(map.value_offsets());
            bytes_of(map.keys(), entries.clone()) + bytes_of(map.values(), entries)
        }
        DataType::Struct(fields) => {
            let members = fields.iter().zip(array.as_struct().columns());
            members
                .map(|(field, member)| rows.len() * field.name().len() + bytes_of(member, rows.clone()))
                .sum()
        }
        _ => 0,
    };
    content + rows.len() * VALUE_BYTES
}
