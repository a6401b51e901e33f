//! Single values, as their columns' types.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, BinaryArray, BooleanArray, Decimal128Array, FixedSizeBinaryArray, Float32Array,
    Float64Array, Int32Array, Int64Array, StringArray, make_array, new_null_array,
};
use arrow::datatypes::DataType;
use arrow::error::ArrowError;
use base64::Engine;
use base64::prelude::{BASE64_STANDARD_NO_PAD, BASE64_URL_SAFE_NO_PAD};
use chrono_tz::Tz;
use uuid::Uuid;

use super::time::{Moment, time_of_day};
use crate::iceberg::types::PrimitiveType as T;
use crate::iceberg::value::{Value, parse_decimal};
use crate::ingest::rows::cell::Cell;

/// `None` if the type can't hold the value.
pub(super) fn value(cell: &Cell, of_type: &T, zone: Tz) -> Option<Value> {
    let nanos = |micros: Option<i64>| {
        let beyond_micros = match cell {
            Cell::Timestamp { nanos, .. } => nanos.rem_euclid(1000) as i64,
            Cell::Text(text) => {
                let digits = text.split_once(['.', ',']).map_or("", |parts| parts.1).chars();
                format!("{:0<3}", digits.take_while(char::is_ascii_digit).skip(6).take(3).collect::<String>())
                    .parse()
                    .ok()?
            }
            _ => 0,
        };
        micros?.checked_mul(1000)?.checked_add(beyond_micros)
    };
    let value = match (of_type, cell) {
        (T::String, _) => Value::String(cell.text()?.into_owned()),
        (T::Boolean, Cell::Boolean(value)) => Value::Boolean(*value),
        (T::Boolean, Cell::Text(text)) if text.trim().eq_ignore_ascii_case("true") => Value::Boolean(true),
        (T::Boolean, Cell::Text(text)) if text.trim().eq_ignore_ascii_case("false") => Value::Boolean(false),
        (T::Boolean, _) => Value::Boolean(unscaled(cell, 0).filter(|number| matches!(number, 0 | 1))? == 1),
        (T::Int, _) => Value::Int(unscaled(cell, 0)?.try_into().ok()?),
        (T::Long, _) => Value::Long(unscaled(cell, 0)?.try_into().ok()?),
        (T::Decimal { scale, .. }, _) => Value::Decimal(unscaled(cell, *scale)?),
        (T::Double, _) => Value::Double(float(cell)?),
        (T::Float, _) => {
            Value::Float(float(cell).filter(|&wide| (wide as f32).is_finite() == wide.is_finite())? as f32)
        }
        (T::Date, _) => Value::Int(Moment::of(cell)?.date(zone)?),
        (T::Time, Cell::Text(text)) => Value::Long(time_of_day(text)?),
        (T::Timestamp, _) => Value::Long(Moment::of(cell)?.local(zone)?),
        (T::Timestamptz, _) => Value::Long(Moment::of(cell)?.instant(zone)?),
        (T::TimestampNs, _) => Value::Long(nanos(Moment::of(cell)?.local(zone))?),
        (T::TimestamptzNs, _) => Value::Long(nanos(Moment::of(cell)?.instant(zone))?),
        (T::Uuid, Cell::Text(text)) => Value::Bytes(Uuid::try_parse(text.trim()).ok()?.into()),
        (T::Uuid | T::Fixed(_) | T::Binary, Cell::Bytes(bytes)) => Value::Bytes(bytes.to_vec()),
        (T::Fixed(_) | T::Binary, Cell::Text(text)) => {
            let text = text.trim().trim_end_matches('=');
            Value::Bytes(
                BASE64_STANDARD_NO_PAD.decode(text).or_else(|_| BASE64_URL_SAFE_NO_PAD.decode(text)).ok()?,
            )
        }
        _ => return None,
    };
    value.is_of(of_type).then_some(value)
}

/// Exactly, or not at all.
fn unscaled(cell: &Cell, scale: u32) -> Option<i128> {
    match cell {
        Cell::Number(text) | Cell::Text(text) => parse_decimal(text.trim(), scale),
        // The shortest text of a large whole number has zeros in place of its last digits.
        Cell::Float(number) if number.fract() == 0.0 => parse_decimal(&format!("{number:.0}"), scale),
        Cell::Float(number) => parse_decimal(&format!("{number:e}"), scale),
        Cell::Single(number) if number.fract() == 0.0 => unscaled(&Cell::Float((*number).into()), scale),
        Cell::Single(number) => parse_decimal(&format!("{number:e}"), scale),
        _ => None,
    }
}

fn float(cell: &Cell) -> Option<f64> {
    match cell {
        Cell::Float(number) => Some(*number),
        Cell::Single(number) => Some((*number).into()),
        // Digits that parse as infinite have overflowed.
        Cell::Number(text) | Cell::Text(text) => {
            let is_digits = || text.contains(|character: char| character.is_ascii_digit());
            text.trim().parse().ok().filter(|number: &f64| number.is_finite() || !is_digits())
        }
        _ => None,
    }
}

/// `values` are all of the type that `data_type` is the canonical form of.
pub(super) fn array(values: &[Option<Value>], data_type: &DataType) -> Result<ArrayRef, ArrowError> {
    macro_rules! each {
        ($variant:ident($inner:ident) => $taken:expr) => {
            values.iter().map(|value| match value {
                Some(Value::$variant($inner)) => Some($taken),
                _ => None,
            })
        };
    }
    let plain: ArrayRef = match values.iter().flatten().next() {
        None => return Ok(new_null_array(data_type, values.len())),
        Some(Value::Boolean(_)) => Arc::new(BooleanArray::from_iter(each!(Boolean(value) => *value))),
        Some(Value::Int(_)) => Arc::new(Int32Array::from_iter(each!(Int(value) => *value))),
        Some(Value::Long(_)) => Arc::new(Int64Array::from_iter(each!(Long(value) => *value))),
        Some(Value::Float(_)) => Arc::new(Float32Array::from_iter(each!(Float(value) => *value))),
        Some(Value::Double(_)) => Arc::new(Float64Array::from_iter(each!(Double(value) => *value))),
        Some(Value::Decimal(_)) => Arc::new(Decimal128Array::from_iter(each!(Decimal(value) => *value))),
        Some(Value::String(_)) => Arc::new(StringArray::from_iter(each!(String(text) => text))),
        Some(Value::Bytes(_)) => match *data_type {
            DataType::FixedSizeBinary(length) => Arc::new(
                FixedSizeBinaryArray::try_from_sparse_iter_with_size(each!(Bytes(bytes) => bytes), length)?,
            ),
            _ => Arc::new(BinaryArray::from_iter(each!(Bytes(bytes) => bytes))),
        },
    };
    if plain.data_type() == data_type {
        return Ok(plain);
    }
    plain.to_data().into_builder().data_type(data_type.clone()).build().map(make_array)
}
