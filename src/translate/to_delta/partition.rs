//! Delta's text for the value of a column that files hold only as their partition.

use super::REWRITE;
use super::columns::{Column, Kind, identity_position};
use super::stats::{date, time};
use crate::decimal::Decimal;
use crate::error::{Error, Result};
use crate::iceberg::manifest::DataFile;
use crate::iceberg::metadata::TableMetadata;
use crate::iceberg::types::PrimitiveType as T;
use crate::iceberg::value::Value;

pub(super) fn value(metadata: &TableMetadata, column: &Column, file: &DataFile) -> Result<Option<String>> {
    let position = identity_position(metadata, file.spec_id, column.id);
    let (Some(Some(value)), Kind::Primitive(of_type, _)) =
        (position.and_then(|at| file.partition.get(at)), &column.kind)
    else {
        return Ok(None);
    };
    // Delta reads the empty text as NULL.
    text(of_type, value).filter(|text| !text.is_empty()).map(Some).ok_or_else(|| {
        let message = format!(
            "{} has the partition value {value:?} for `{}`, which a Delta log can't hold. {REWRITE}",
            file.path, column.name
        );
        Error::refused("invalid-partition-value", message)
    })
}

pub fn text(of_type: &T, value: &Value) -> Option<String> {
    Some(match (of_type, value) {
        (T::Date, Value::Int(days)) => date(*days)?.to_string(),
        // Without a zone, readers would take an instant to be in their own.
        (T::Timestamptz, Value::Long(micros)) => time(*micros)?.format("%Y-%m-%dT%H:%M:%S%.6fZ").to_string(),
        (T::Timestamp, Value::Long(micros)) => time(*micros)?.format("%Y-%m-%d %H:%M:%S%.6f").to_string(),
        (T::Decimal { scale, .. }, Value::Decimal(unscaled)) => {
            Decimal(*unscaled, (*scale).try_into().ok()?).to_string()
        }
        (T::Int | T::Long, _) => value.as_i64()?.to_string(),
        (_, Value::Boolean(value)) => value.to_string(),
        (_, Value::Float(number)) if number.is_finite() => format!("{:?}", f64::from(*number)),
        (_, Value::Double(number)) if number.is_finite() => format!("{number:?}"),
        (T::Float | T::Double, _) => value.as_f64()?.to_string().replace("inf", "Infinity"),
        (_, Value::String(text)) => text.clone(),
        // Readers disagree on what other characters stand for.
        (_, Value::Bytes(bytes)) if bytes.is_ascii() => String::from_utf8(bytes.clone()).ok()?,
        _ => return None,
    })
}
