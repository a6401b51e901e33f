//! A written file's counts and bounds, from the statistics of its row groups.

use std::collections::HashMap;

use indexmap::IndexMap;
use parquet::file::metadata::{ColumnChunkMetaData, ParquetMetaData};
use parquet::file::statistics::Statistics;
use sandur_core::error::{Error, Result};
use sandur_iceberg::manifest::Metrics;
use sandur_iceberg::schema::Schema;
use sandur_iceberg::types::PrimitiveType;
use sandur_iceberg::value::Value;

const DEFAULT_PROPERTY: &str = "write.metadata.metrics.default";
const COLUMN_PREFIX: &str = "write.metadata.metrics.column.";
const INFERRED_PROPERTY: &str = "write.metadata.metrics.max-inferred-column-defaults";
const INFERRED_COLUMNS: usize = 100;

/// How much is recorded of each column. The default is counts, and bounds cut to 16 characters or bytes.
#[derive(Clone, Debug, Default)]
pub struct MetricsModes {
    default: Mode,
    by_id: HashMap<i32, Mode>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Mode {
    None,
    Counts,
    Truncate(usize),
}

impl Default for Mode {
    fn default() -> Self {
        Self::Truncate(16)
    }
}

impl Mode {
    fn parse(property: &str, text: &str) -> Result<Self> {
        let length = |text: &str| text.strip_prefix("truncate(")?.strip_suffix(')')?.parse().ok();
        match text.trim().to_ascii_lowercase().as_str() {
            "none" => Ok(Self::None),
            "counts" => Ok(Self::Counts),
            "full" => Ok(Self::Truncate(usize::MAX)),
            other => length(other).filter(|&length| length > 0).map(Self::Truncate).ok_or_else(|| {
                Error::invalid(format!(
                    "Property {property} must be none, counts, truncate(N) or full: {text}"
                ))
            }),
        }
    }
}

impl MetricsModes {
    pub(super) fn of_table(properties: &IndexMap<String, String>, schema: &Schema) -> Result<Self> {
        let mut modes = Self::default();
        if let Some(text) = properties.get(DEFAULT_PROPERTY) {
            modes.default = Mode::parse(DEFAULT_PROPERTY, text)?;
        } else {
            let inferred = properties.get(INFERRED_PROPERTY).and_then(|count| count.parse().ok());
            let leaves = schema.all_fields().filter(|field| field.field_type.as_primitive().is_some());
            modes.by_id.extend(
                leaves.skip(inferred.unwrap_or(INFERRED_COLUMNS)).map(|field| (field.id, Mode::None)),
            );
        }
        let find = schema.field_finder(true);
        for (property, text) in properties {
            if let Some(field) = property.strip_prefix(COLUMN_PREFIX).and_then(&find) {
                modes.by_id.insert(field.id, Mode::parse(property, text)?);
            }
        }
        Ok(modes)
    }
}

pub(super) fn of_file(
    footer: &ParquetMetaData,
    leaves: &[Option<(i32, PrimitiveType)>],
    modes: &MetricsModes,
) -> Metrics {
    let mut metrics = Metrics::default();
    for (index, leaf) in leaves.iter().enumerate() {
        let Some((id, of_type)) = leaf else { continue };
        let mode = *modes.by_id.get(id).unwrap_or(&modes.default);
        if mode == Mode::None {
            continue;
        }
        let chunks: Vec<_> =
            footer.row_groups().iter().filter_map(|group| group.columns().get(index)).collect();
        metrics.column_sizes.push(*id, chunks.iter().map(|chunk| chunk.compressed_size()).sum());
        // Inside a list or a map, Parquet counts an empty one as a null.
        if chunks.iter().any(|chunk| chunk.column_descr().max_rep_level() > 0) {
            continue;
        }
        metrics.value_counts.push(*id, chunks.iter().map(|chunk| chunk.num_values()).sum());
        if let Some(nulls) = chunks.iter().map(|chunk| null_count(chunk)).sum() {
            metrics.null_value_counts.push(*id, nulls);
        }
        if let (PrimitiveType::Float | PrimitiveType::Double, Some(nans)) =
            (of_type, chunks.iter().map(|chunk| nan_count(chunk)).sum())
        {
            metrics.nan_value_counts.push(*id, nans);
        }
        if let (Mode::Truncate(length), Some((lower, upper))) = (mode, range(&chunks, of_type)) {
            let length = if *of_type == PrimitiveType::Uuid { usize::MAX } else { length };
            metrics.lower_bounds.push(*id, &prefix(&lower, length));
            if let Some(upper) = at_least(upper, length) {
                metrics.upper_bounds.push(*id, &upper);
            }
        }
    }
    metrics
}

fn null_count(chunk: &ColumnChunkMetaData) -> Option<i64> {
    chunk.statistics()?.null_count_opt()?.try_into().ok()
}

fn nan_count(chunk: &ColumnChunkMetaData) -> Option<i64> {
    match chunk.statistics()?.nan_count_opt() {
        Some(count) => count.try_into().ok(),
        None => (null_count(chunk)? == chunk.num_values()).then_some(0),
    }
}

/// Bounds of the values that are neither null nor NaN, if every row group that has some gives them.
fn range(chunks: &[&ColumnChunkMetaData], of_type: &PrimitiveType) -> Option<(Value, Value)> {
    let has_values = |chunk: &&&ColumnChunkMetaData| {
        null_count(chunk).unwrap_or(0) + nan_count(chunk).unwrap_or(0) < chunk.num_values()
    };
    let ranges = chunks.iter().filter(has_values).map(|chunk| {
        let stats = chunk.statistics()?;
        Some((bound(stats, stats.min_bytes_opt()?, of_type)?, bound(stats, stats.max_bytes_opt()?, of_type)?))
    });
    let (lowers, uppers): (Vec<_>, Vec<_>) = ranges.collect::<Option<_>>()?;
    // Iceberg Java compares UUIDs as signed numbers and others don't, so no range is right for all.
    lowers
        .into_iter()
        .min()
        .zip(uppers.into_iter().max())
        .filter(|(lower, upper)| *of_type != PrimitiveType::Uuid || lower == upper)
}

/// Parquet's plain encoding is Iceberg's binary form, except for decimals that are stored as integers.
fn bound(stats: &Statistics, bytes: &[u8], of_type: &PrimitiveType) -> Option<Value> {
    match (of_type, stats) {
        (PrimitiveType::Decimal { .. }, Statistics::Int32(_) | Statistics::Int64(_)) => {
            Some(Value::Decimal(Value::from_bytes(&PrimitiveType::Long, bytes).ok()?.as_i64()?.into()))
        }
        _ => Value::from_bytes(of_type, bytes).ok().filter(|value| !value.is_nan()),
    }
}

pub(super) fn prefix(value: &Value, length: usize) -> Value {
    match value {
        Value::String(text) => Value::String(text.chars().take(length).collect()),
        Value::Bytes(bytes) => Value::Bytes(bytes.iter().copied().take(length).collect()),
        other => other.clone(),
    }
}

/// A value of at most this length that is not below `value`, if there is one.
pub(super) fn at_least(value: Value, length: usize) -> Option<Value> {
    match prefix(&value, length) {
        whole if whole == value => Some(whole),
        Value::String(mut text) => loop {
            if let Some(next) = (text.pop()?..=char::MAX).nth(1) {
                text.push(next);
                return Some(Value::String(text));
            }
        },
        Value::Bytes(mut bytes) => loop {
            if let Some(next) = bytes.pop()?.checked_add(1) {
                bytes.push(next);
                return Some(Value::Bytes(bytes));
            }
        },
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cut_upper_bound_is_raised_or_left_out() {
        let text = |text: &str| Value::String(text.to_owned());
        for (value, expected) in [
            (text("ab"), Some(text("ab"))),
            (text("aéz"), Some(text("aê"))),
            (text("a\u{D7FF}z"), Some(text("a\u{E000}"))),
            (text("a\u{10FFFF}z"), Some(text("b"))),
            (text("\u{10FFFF}\u{10FFFF}z"), None),
            (Value::Bytes(vec![1, 255, 0]), Some(Value::Bytes(vec![2]))),
            (Value::Bytes(vec![255, 255, 0]), None),
        ] {
            assert_eq!(at_least(value, 2), expected);
        }
    }
}
