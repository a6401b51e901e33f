//! Brings a Parquet column's values to their canonical type, exactly or not at all.

use arrow::array::{ArrayRef, AsArray, Int64Array, new_null_array};
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::{DataType, Int64Type, TimeUnit};
use sandur_core::error::{Error, Result};
use sandur_iceberg::value::NANOS_PER_DAY;

use super::canonical::{invalid, relabel};

#[derive(Clone, Copy, Debug)]
pub(super) enum Conversion {
    Same,
    Nulls,
    /// A cast that fails on a value which doesn't fit.
    Cast,
    /// A count of one unit of time as a count of another. Units are in nanoseconds.
    Rescale {
        from: i64,
        to: i64,
    },
}

impl Conversion {
    /// `None` if the two types don't hold the same kind of value.
    pub(super) fn between(stored: &DataType, wanted: &DataType) -> Option<Self> {
        use DataType::*;
        let rescale = |from, to: &TimeUnit| Self::Rescale { from, to: nanos(to) };
        Some(match (stored, wanted) {
            _ if stored == wanted => Self::Same,
            (Null, _) => Self::Nulls,
            (_, Int32 | Int64) if stored.is_integer() => Self::Cast,
            (Float16 | Float32, Float32 | Float64) | (Int32, Date32) => Self::Cast,
            (Decimal128(_, from) | Decimal256(_, from), Decimal128(_, to)) if from == to => Self::Cast,
            (Binary, Utf8 | FixedSizeBinary(_)) | (Utf8 | FixedSizeBinary(_), Binary) => Self::Cast,
            // The table's type says what a timestamp means; writers' marks for its zone are unreliable.
            (Timestamp(from, _), Timestamp(to, _)) | (Time32(from) | Time64(from), Time64(to)) => {
                rescale(nanos(from), to)
            }
            (Int64, Timestamp(unit, _) | Time64(unit)) => rescale(nanos(unit), unit),
            (Date32, Timestamp(to, None)) => rescale(NANOS_PER_DAY, to),
            _ => return None,
        })
    }

    /// As [`Self::between`], with the widenings that Delta has and Iceberg lacks.
    pub(super) fn in_delta(stored: &DataType, wanted: &DataType) -> Option<Self> {
        use DataType::*;
        match (stored, wanted) {
            (Int8 | Int16 | Int32 | UInt8 | UInt16 | UInt32, Float64) => Some(Self::Cast),
            (_, Decimal128(..)) if stored.is_integer() => Some(Self::Cast),
            (Decimal128(_, from), Decimal128(_, to)) if from < to => Some(Self::Cast),
            _ => Self::between(stored, wanted),
        }
    }

    /// Whether every value keeps its bits.
    pub(super) fn changes_nothing(self) -> bool {
        match self {
            Self::Same => true,
            Self::Rescale { from, to } => from == to,
            Self::Nulls | Self::Cast => false,
        }
    }

    pub(super) fn apply(self, stored: &ArrayRef, wanted: &DataType) -> Result<ArrayRef> {
        match self {
            Self::Same => Ok(stored.clone()),
            Self::Nulls => Ok(new_null_array(wanted, stored.len())),
            Self::Cast => checked_cast(stored, wanted),
            Self::Rescale { from, to } if from == to => relabel(stored, wanted),
            Self::Rescale { from, to } => {
                let counts = match stored.data_type().primitive_width() {
                    Some(4) => checked_cast(&relabel(stored, &DataType::Int32)?, &DataType::Int64)?,
                    _ => relabel(stored, &DataType::Int64)?,
                };
                let rescaled: Int64Array = counts.as_primitive::<Int64Type>().try_unary(|count| {
                    let exact = if from > to {
                        count.checked_mul(from / to)
                    } else {
                        (count % (to / from) == 0).then(|| count / (to / from))
                    };
                    exact.ok_or_else(|| {
                        Error::invalid(format!("the {} value {count} has no exact equal", stored.data_type()))
                    })
                })?;
                relabel(&rescaled, wanted)
            }
        }
    }
}

fn checked_cast(array: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
    cast_with_options(array, to, &CastOptions { safe: false, ..CastOptions::default() }).map_err(invalid)
}

fn nanos(unit: &TimeUnit) -> i64 {
    match unit {
        TimeUnit::Second => 1_000_000_000,
        TimeUnit::Millisecond => 1_000_000,
        TimeUnit::Microsecond => 1000,
        TimeUnit::Nanosecond => 1,
    }
}
