//! Gives a chunk that is passed through the statistics and the column index of its decoded values.

use std::collections::VecDeque;

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::datatypes::{
    ArrowNativeTypeOp, ArrowPrimitiveType, DataType, Date32Type, Decimal128Type, Float32Type, Float64Type,
    Int32Type, Int64Type, Time64MicrosecondType, TimeUnit, TimestampMicrosecondType, TimestampNanosecondType,
};
use parquet::basic::Type as Physical;
use parquet::data_type::ByteArray;
use parquet::file::metadata::ColumnIndexBuilder;
use parquet::file::statistics::{Statistics, ValueStatistics};
use parquet::schema::types::ColumnDescriptor;
use sandur_core::error::{Error, Result};
use sandur_iceberg::value::Value;
use sandur_parquet::pages::PortableChunk;

use super::layout::Chunk;
use super::metrics::{at_least, prefix};
use crate::rows::value_at;

/// Bounds are cut to this length, as the encoder cuts them.
const BOUND_BYTES: usize = 64;

pub(super) struct PassedColumn {
    chunk: PortableChunk,
    /// For each page that has values still to come, how many.
    rows_left: VecDeque<usize>,
    page: Summary,
    finished_pages: Summary,
    index: ColumnIndexBuilder,
}

#[derive(Default)]
struct Summary {
    nulls: usize,
    nans: usize,
    /// Of strings and binary values.
    value_bytes: usize,
    /// Of the values that are neither null nor NaN.
    range: Option<(Value, Value)>,
}

impl PassedColumn {
    pub fn new(chunk: PortableChunk) -> Self {
        Self {
            rows_left: chunk.page_rows.iter().copied().collect(),
            page: Summary::default(),
            finished_pages: Summary::default(),
            index: ColumnIndexBuilder::new(chunk.description.metadata.column_type()),
            chunk,
        }
    }

    /// The chunk's next values, in their canonical form.
    pub fn add(&mut self, values: &ArrayRef) -> Result<()> {
        let mut start = 0;
        while start < values.len() {
            let left = self.rows_left.front_mut().ok_or_else(miscounted)?;
            let count = (values.len() - start).min(*left);
            self.page.merge(Summary::of(values.slice(start, count).as_ref())?);
            start += count;
            *left -= count;
            if *left == 0 {
                self.rows_left.pop_front();
                self.finish_page();
            }
        }
        Ok(())
    }

    fn finish_page(&mut self) {
        let page = std::mem::take(&mut self.page);
        let statistics = page.statistics(self.chunk.description.metadata.column_descr());
        // A page of nothing but NaN and null has no bounds to list, and isn't a page of nulls either.
        if page.range.is_none() && page.nans > 0 {
            self.index.to_invalid();
        }
        self.index.append(
            page.range.is_none(),
            statistics.min_bytes_opt().unwrap_or_default().to_vec(),
            statistics.max_bytes_opt().unwrap_or_default().to_vec(),
            page.nulls as i64,
            statistics.nan_count_opt().map(u64::cast_signed),
        );
        self.finished_pages.merge(page);
    }

    pub fn close(self) -> Result<Chunk> {
        if !self.rows_left.is_empty() {
            return Err(miscounted());
        }
        let PortableChunk { pieces, mut description, .. } = self.chunk;
        let statistics = self.finished_pages.statistics(description.metadata.column_descr());
        let has_bytes = description.metadata.column_type() == Physical::BYTE_ARRAY;
        description.metadata = (description.metadata.into_builder())
            .set_statistics(statistics)
            .set_unencoded_byte_array_data_bytes(has_bytes.then_some(self.finished_pages.value_bytes as i64))
            .build()
            .map_err(Error::internal)?;
        if self.index.valid() {
            description.column_index = Some(self.index.build().map_err(Error::internal)?);
        }
        Ok(Chunk::Passed(pieces, Box::new(description)))
    }
}

impl Summary {
    fn of(array: &dyn Array) -> Result<Self> {
        Ok(match array.data_type() {
            DataType::Int32 => Self::of_numbers::<Int32Type>(array),
            DataType::Int64 => Self::of_numbers::<Int64Type>(array),
            DataType::Float32 => Self::of_numbers::<Float32Type>(array),
            DataType::Float64 => Self::of_numbers::<Float64Type>(array),
            DataType::Decimal128(..) => Self::of_numbers::<Decimal128Type>(array),
            DataType::Date32 => Self::of_numbers::<Date32Type>(array),
            DataType::Time64(TimeUnit::Microsecond) => Self::of_numbers::<Time64MicrosecondType>(array),
            DataType::Timestamp(TimeUnit::Microsecond, _) => {
                Self::of_numbers::<TimestampMicrosecondType>(array)
            }
            DataType::Timestamp(TimeUnit::Nanosecond, _) => {
                Self::of_numbers::<TimestampNanosecondType>(array)
            }
            DataType::Utf8 => {
                Self::of_bytes(array, array.as_string::<i32>().iter().map(|text| text.map(str::as_bytes)))
            }
            DataType::Binary => Self::of_bytes(array, array.as_binary::<i32>().iter()),
            other => return Err(Error::internal(format_args!("A column of {other} was passed through"))),
        })
    }

    fn of_numbers<T: ArrowPrimitiveType>(array: &dyn Array) -> Self {
        let mut nans = 0;
        let numbers = array.as_primitive::<T>().iter().map(|number| {
            let is_nan = number.is_some_and(|number| number.partial_cmp(&number).is_none());
            nans += usize::from(is_nan);
            if is_nan { None } else { number }
        });
        // This order puts -0.0 below 0.0.
        let range = range_of(array, numbers, <T::Native as ArrowNativeTypeOp>::is_lt);
        Self { nulls: array.null_count(), nans, value_bytes: 0, range }
    }

    fn of_bytes<'a>(array: &dyn Array, values: impl Iterator<Item = Option<&'a [u8]>>) -> Self {
        let mut value_bytes = 0;
        let values = values.inspect(|value| value_bytes += value.map_or(0, <[u8]>::len));
        let range = range_of(array, values, |a, b| a < b);
        Self { nulls: array.null_count(), nans: 0, value_bytes, range }
    }

    fn merge(&mut self, other: Self) {
        self.nulls += other.nulls;
        self.nans += other.nans;
        self.value_bytes += other.value_bytes;
        self.range = match (self.range.take(), other.range) {
            (Some(own), Some(other)) => Some((own.0.min(other.0), own.1.max(other.1))),
            (own, other) => own.or(other),
        };
    }

    fn statistics(&self, column: &ColumnDescriptor) -> Statistics {
        let integer = |value: Value| match value {
            Value::Decimal(unscaled) => i64::try_from(unscaled).ok(),
            other => other.as_i64(),
        };
        let nans = Some(self.nans as u64);
        match column.physical_type() {
            Physical::INT32 => {
                Statistics::Int32(self.typed(column, |value| i32::try_from(integer(value)?).ok()))
            }
            Physical::INT64 => Statistics::Int64(self.typed(column, integer)),
            Physical::FLOAT => Statistics::Float(
                self.typed(column, |value| Some(value.as_f64()? as f32)).with_nan_count(nans),
            ),
            Physical::DOUBLE => {
                Statistics::Double(self.typed(column, |value| value.as_f64()).with_nan_count(nans))
            }
            _ => Statistics::ByteArray(self.typed(column, |value| Some(ByteArray::from(value.to_bytes())))),
        }
    }

    fn typed<T>(&self, column: &ColumnDescriptor, stored: impl Fn(Value) -> Option<T>) -> ValueStatistics<T> {
        let nulls = Some(self.nulls as u64);
        let Some((least, greatest)) = &self.range else {
            return ValueStatistics::new(None, None, None, nulls, false);
        };
        let lower = prefix(least, bound_length(least));
        let upper = at_least(greatest.clone(), bound_length(greatest)).unwrap_or_else(|| greatest.clone());
        let is_lower_exact = lower == *least;
        let is_upper_exact = upper == *greatest;
        ValueStatistics::new(stored(lower), stored(upper), None, nulls, false)
            .with_min_is_exact(is_lower_exact)
            .with_max_is_exact(is_upper_exact)
            .with_backwards_compatible_min_max(column.sort_order().is_signed())
    }
}

/// The least and the greatest value of `array`. `values` has an item for each row, and `None` for those to leave out.
fn range_of<T: Copy>(
    array: &dyn Array,
    values: impl Iterator<Item = Option<T>>,
    is_less: impl Fn(T, T) -> bool,
) -> Option<(Value, Value)> {
    let mut present = values.enumerate().filter_map(|(row, value)| Some((row, value?)));
    let mut least = present.next()?;
    let mut greatest = least;
    for next in present {
        if is_less(next.1, least.1) {
            least = next;
        } else if is_less(greatest.1, next.1) {
            greatest = next;
        }
    }
    value_at(array, least.0).zip(value_at(array, greatest.0))
}

/// How many of a string's characters, or else of a value's bytes, a bound keeps.
fn bound_length(value: &Value) -> usize {
    let Value::String(text) = value else { return BOUND_BYTES };
    text.char_indices().take_while(|(start, character)| start + character.len_utf8() <= BOUND_BYTES).count()
}

fn miscounted() -> Error {
    Error::internal("A chunk's pages don't have the rows that were decoded")
}
