//! What the row groups' statistics say about one leaf.

use std::ops::RangeInclusive;

use parquet::basic::{ColumnOrder, Type as PhysicalType};
use parquet::data_type::Int96;
use parquet::file::metadata::{ColumnChunkMetaData, ParquetMetaData};
use parquet::schema::types::ColumnDescPtr;

use super::fields::{is_local, leaf_form, leaf_type};
use super::{FileForm, FileType};
use crate::{Scalar, SparkCalendar, int96};

/// The microseconds that 64 bits of nanoseconds can hold with any fraction: the years 1677 to 2262.
const NANOS_RANGE: RangeInclusive<i64> = i64::MIN / 1000..=i64::MAX / 1000 - 1;

#[derive(Clone, Debug)]
pub struct LeafStats {
    column: ColumnDescPtr,
    pub(super) kind: FileType,
    pub(super) form: Option<FileForm>,
    /// The least value that Spark doesn't shift, if it shifts any.
    first_unshifted: Option<i64>,
    /// The least and greatest value known to be in the file, in the calendar that it is stored in. Times and
    /// timestamps are in microseconds, rounded down, and an unsigned integer is a `Long`.
    pub range: Option<(Scalar, Scalar)>,
    /// Whether no value lies outside `range`, other than NaN.
    pub is_range_complete: bool,
    /// Whether a null is known to be in the file. Inside a list or map, an empty one counts as a null too.
    pub has_null: bool,
    /// Whether a value is known to be in the file.
    pub has_value: bool,
    /// Whether the file is known to have no null in it or above it.
    pub is_null_free: bool,
    pub(super) hidden_nan: Option<bool>,
}

/// What a footer says of one leaf in one row group. The bounds are encoded.
#[derive(Default)]
pub(super) struct ChunkStats<'a> {
    /// With the nulls.
    pub values: i64,
    pub nulls: Option<u64>,
    pub min: Option<&'a [u8]>,
    pub max: Option<&'a [u8]>,
    /// Whether the bounds are in the fields of old writers, which sorted everything as signed.
    pub is_deprecated: bool,
    /// Whether both bounds are marked as exact.
    pub is_exact: bool,
}

impl<'a> ChunkStats<'a> {
    fn of(chunk: &'a ColumnChunkMetaData) -> Self {
        let values = chunk.num_values();
        let Some(stats) = chunk.statistics() else { return Self { values, ..Self::default() } };
        Self {
            values,
            nulls: stats.null_count_opt(),
            min: stats.min_bytes_opt(),
            max: stats.max_bytes_opt(),
            is_deprecated: stats.is_min_max_deprecated(),
            is_exact: stats.min_is_exact() && stats.max_is_exact(),
        }
    }
}

impl LeafStats {
    pub(crate) fn of(metadata: &ParquetMetaData, leaf: usize, calendar: SparkCalendar) -> Self {
        let file = metadata.file_metadata();
        let mut found = Self::without_rows(file.schema_descr().column(leaf));
        found.set_calendar(calendar);
        let order = file.column_orders().and_then(|orders| orders.get(leaf));
        let is_int96_ordered = order == Some(&ColumnOrder::INT96_TIMESTAMP_ORDER);
        for chunk in metadata.row_groups().iter().filter_map(|group| group.columns().get(leaf)) {
            found.include_chunk(&ChunkStats::of(chunk), is_int96_ordered);
        }
        found
    }

    pub(super) fn without_rows(column: ColumnDescPtr) -> Self {
        let kind = leaf_type(column.self_type());
        Self {
            kind,
            form: leaf_form(column.self_type(), kind),
            first_unshifted: None,
            column,
            range: None,
            is_range_complete: true,
            has_null: false,
            has_value: false,
            is_null_free: true,
            hidden_nan: Some(false),
        }
    }

    pub(super) fn set_calendar(&mut self, calendar: SparkCalendar) {
        self.first_unshifted = calendar.first_unshifted(self.kind, is_local(self.column.self_type()));
    }

    pub(super) fn physical_type(&self) -> PhysicalType {
        self.column.physical_type()
    }

    pub(super) fn include_chunk(&mut self, chunk: &ChunkStats<'_>, is_int96_ordered: bool) {
        self.is_null_free &= chunk.nulls == Some(0) || chunk.values == 0;
        let nulls = chunk.nulls.unwrap_or(0);
        self.has_null |= nulls > 0;
        let bounds = self.bounds(chunk, is_int96_ordered);
        let values = u64::try_from(chunk.values).unwrap_or(0).saturating_sub(nulls);
        let is_float = matches!(self.kind, FileType::Float | FileType::Double);
        if is_float && values > 1 && bounds.as_ref().is_some_and(|(min, max)| min == max) {
            self.hidden_nan = None;
        }
        match bounds {
            Some((min, max)) if min <= max => self.include(min, max),
            _ => self.is_range_complete &= u64::try_from(chunk.values) == Ok(nulls),
        }
    }

    /// The names in the Parquet schema, with the middle levels of lists and maps.
    pub fn path(&self) -> &[String] {
        self.column.path().parts()
    }

    /// Whether the leaf lies in a list or a map.
    pub fn is_repeated(&self) -> bool {
        self.column.max_rep_level() > 0
    }

    /// Whether it holds values in Spark's legacy calendar that are old enough to shift. `None` if only
    /// [`Footer::scan_ranges`](super::Footer::scan_ranges) can tell.
    pub fn has_shifted_values(&self) -> Option<bool> {
        match self.first_unshifted {
            Some(first) => self.has_value_outside(first..=i64::MAX),
            None => Some(false),
        }
    }

    /// Whether it holds INT96 values that wrap around when read as nanoseconds. `None` as above.
    pub fn has_int96_beyond_nanos(&self) -> Option<bool> {
        match self.kind {
            FileType::Int96 => self.has_value_outside(NANOS_RANGE),
            _ => Some(false),
        }
    }

    /// Whether it holds NaN, and a chunk's bounds make readers take all its values for one number. `None` as above.
    pub fn has_hidden_nan(&self) -> Option<bool> {
        self.hidden_nan
    }

    fn has_value_outside(&self, allowed: RangeInclusive<i64>) -> Option<bool> {
        let is_outside = |bound: &Scalar| match *bound {
            Scalar::Int(value) => !allowed.contains(&value.into()),
            Scalar::Long(value) => !allowed.contains(&value),
            _ => false,
        };
        if self.range.as_ref().is_some_and(|(min, max)| is_outside(min) || is_outside(max)) {
            return Some(true);
        }
        self.is_range_complete.then_some(false)
    }

    pub(super) fn include(&mut self, min: Scalar, max: Scalar) {
        self.has_value = true;
        let Some((least, greatest)) = &mut self.range else {
            self.range = Some((min, max));
            return;
        };
        if min < *least {
            *least = min;
        }
        if max > *greatest {
            *greatest = max;
        }
    }

    fn bounds(&self, chunk: &ChunkStats<'_>, is_int96_ordered: bool) -> Option<(Scalar, Scalar)> {
        let (min, max) = chunk.min.zip(chunk.max)?;
        let physical = self.physical_type();
        let is_sound = match physical {
            _ if chunk.is_deprecated && self.form == Some(FileForm::Unsigned) => false,
            PhysicalType::INT96 => is_int96_ordered || min == max,
            // Writers may cut bytes, so bounds prove something only if they are marked as exact or are equal.
            PhysicalType::BYTE_ARRAY | PhysicalType::FIXED_LEN_BYTE_ARRAY => {
                (chunk.is_exact && !chunk.is_deprecated) || min == max
            }
            _ => true,
        };
        if !is_sound {
            return None;
        }
        Some((self.bound(physical, min)?, self.bound(physical, max)?))
    }

    fn bound(&self, physical: PhysicalType, bytes: &[u8]) -> Option<Scalar> {
        match physical {
            PhysicalType::BOOLEAN => Some(Scalar::Boolean(*bytes.first()? != 0)),
            PhysicalType::INT32 => Some(self.int32(i32::from_le_bytes(*bytes.first_chunk()?))),
            PhysicalType::INT64 => self.int64(i64::from_le_bytes(*bytes.first_chunk()?)),
            PhysicalType::FLOAT => Some(Scalar::Float(f32::from_le_bytes(*bytes.first_chunk()?))),
            PhysicalType::DOUBLE => Some(Scalar::Double(f64::from_le_bytes(*bytes.first_chunk()?))),
            PhysicalType::INT96 => {
                let (&[low, high, day], []) = bytes.as_chunks::<4>() else { return None };
                let mut value = Int96::new();
                value.set_data(u32::from_le_bytes(low), u32::from_le_bytes(high), u32::from_le_bytes(day));
                Some(Scalar::Long(int96::micros(&value)))
            }
            PhysicalType::BYTE_ARRAY | PhysicalType::FIXED_LEN_BYTE_ARRAY => self.bytes(bytes),
        }
    }

    pub(super) fn int32(&self, value: i32) -> Scalar {
        match (self.kind, self.form) {
            (FileType::Decimal { .. }, _) => Scalar::Decimal(value.into()),
            (_, Some(FileForm::Unsigned)) => Scalar::Long(value.cast_unsigned().into()),
            (_, Some(FileForm::Millis)) => Scalar::Long(i64::from(value) * 1000),
            _ => Scalar::Int(value),
        }
    }

    pub(super) fn int64(&self, value: i64) -> Option<Scalar> {
        match (self.kind, self.form) {
            (FileType::Decimal { .. }, _) => Some(Scalar::Decimal(value.into())),
            (_, Some(FileForm::Unsigned)) if value < 0 => None,
            (_, Some(FileForm::Millis)) => value.checked_mul(1000).map(Scalar::Long),
            (FileType::TimestampNanos, _) | (_, Some(FileForm::Nanos)) => {
                Some(Scalar::Long(value.div_euclid(1000)))
            }
            _ => Some(Scalar::Long(value)),
        }
    }

    fn bytes(&self, bytes: &[u8]) -> Option<Scalar> {
        match self.kind {
            FileType::Decimal { .. } => unscaled(bytes).map(Scalar::Decimal),
            _ => Some(Scalar::String(std::str::from_utf8(bytes).ok()?.to_owned())),
        }
    }
}

/// A decimal's big-endian bytes as a number, if it fits.
pub(crate) fn unscaled(bytes: &[u8]) -> Option<i128> {
    let sign = -i128::from(*bytes.first()? >> 7);
    bytes.iter().try_fold(sign, |value, &byte| Some(value.checked_mul(256)? | i128::from(byte)))
}
