//! What the log says of one data file, before its footer is known.

use chrono_tz::Tz;
use sandur_core::error::Result;
use sandur_delta::{Add, path_hash};
use sandur_iceberg::manifest::{Bounds, Counts, DataFile, Metrics};
use sandur_iceberg::value::Value;
use sandur_storage::Location;
use sandur_table::delta::{iceberg_value, partition_value};

use super::Plan;
use super::columns::Column;

pub struct LoggedFile {
    pub location: Location,
    pub size: u64,
    /// A hash of all that is held against the footer. Facts hold for as long as this stays the same.
    pub claims: u64,
    /// 0 if the log has none.
    pub rows: i64,
    pub(super) metrics: Metrics,
    /// One for each of the plan's partition columns.
    pub(super) partition: Vec<LoggedValue>,
    /// With a deletion vector the log may rightly describe the remaining rows only.
    pub(super) has_vector: bool,
    /// Kept only if a partition value names no time zone.
    pub(super) add: Option<Box<Add>>,
}

pub(super) struct LoggedValue {
    /// A timestamp without a zone is in that of the option `time-zone`, or else in UTC.
    pub value: Option<Value>,
    /// Set for a timestamp without a zone.
    pub as_utc: Option<i64>,
}

impl Plan {
    pub fn logged(&self, add: Add, location: Location) -> Result<LoggedFile> {
        let stats = self.stats.read(&add);
        let rows = stats.rows.and_then(|rows| i64::try_from(rows).ok()).unwrap_or(0);
        let described = if rows > 0 { self.leaves.as_slice() } else { &[] };
        // A wide table has statistics for few of its columns.
        let columns = stats.columns.iter().take(described.len());
        let counted = columns.clone().filter(|column| column.nulls.is_some()).count();
        let bounded = columns.filter(|column| column.lower.is_some()).count();
        let mut metrics = Metrics {
            value_counts: Counts::with_capacity(counted),
            null_value_counts: Counts::with_capacity(counted),
            lower_bounds: Bounds::with_capacity(bounded),
            upper_bounds: Bounds::with_capacity(bounded),
            ..Metrics::default()
        };
        for (leaf, column) in described.iter().zip(stats.columns) {
            if let Some(nulls) = column.nulls.and_then(|nulls| i64::try_from(nulls).ok()) {
                metrics.value_counts.push(leaf.id, rows);
                metrics.null_value_counts.push(leaf.id, nulls);
            }
            if let Some(lower) = column.lower {
                metrics.lower_bounds.push(leaf.id, &iceberg_value(lower));
            }
            if let Some(upper) = column.upper {
                metrics.upper_bounds.push(leaf.id, &iceberg_value(upper));
            }
        }
        let partition = self.partition_columns.iter().map(|column| self.logged_value(&add, column));
        let partition: Vec<_> = partition.collect::<Result<_>>()?;
        let lacks_zone = partition.iter().any(|value| value.as_utc.is_some());
        Ok(LoggedFile {
            location,
            size: add.size,
            claims: claims(&add),
            rows,
            metrics,
            partition,
            has_vector: add.deletion_vector.is_some(),
            add: lacks_zone.then(|| Box::new(Add { stats: None, ..add })),
        })
    }

    /// Takes a manifest's entry for the log's word, in order to check it. No log entry has its `claims`.
    pub fn listed(&self, file: &DataFile) -> Result<LoggedFile> {
        let value =
            |position| LoggedValue { value: file.partition.get(position).cloned().flatten(), as_utc: None };
        Ok(LoggedFile {
            location: Location::parse(&file.path)?,
            size: file.file_size_in_bytes.unsigned_abs(),
            claims: 0,
            rows: file.record_count,
            metrics: file.metrics.clone(),
            partition: (0..self.partition_columns.len()).map(value).collect(),
            has_vector: false,
            add: None,
        })
    }

    fn logged_value(&self, add: &Add, column: &Column) -> Result<LoggedValue> {
        let Some(kind) = column.primitive() else { return Ok(LoggedValue { value: None, as_utc: None }) };
        let read_in = |zone| partition_value(add, &column.name, &column.physical_name, kind, zone);
        Ok(match read_in(Tz::UTC)? {
            (Some(Value::Long(micros)), true) => {
                let value = read_in(self.options.time_zone.unwrap_or(Tz::UTC))?.0;
                LoggedValue { value, as_utc: Some(micros) }
            }
            (value, _) => LoggedValue { value, as_utc: None },
        })
    }
}

fn claims(add: &Add) -> u64 {
    // A new deletion vector changes only this member, which writers put last.
    let stats = add.stats.as_deref().unwrap_or_default().trim_end_matches('}');
    let without = |member| stats.strip_suffix(member);
    let stats =
        without(r#","tightBounds":true"#).or_else(|| without(r#","tightBounds":false"#)).unwrap_or(stats);
    let values = add.partition_values.iter().flat_map(|(name, value)| [Some(name), value.as_ref()]);
    let texts = values.map(|text| text.map_or("", String::as_str)).chain([stats.trim_end_matches('}')]);
    texts.fold(add.size, |hash, text| hash.rotate_left(7).wrapping_add(path_hash(text) as u64)) | 1
}
