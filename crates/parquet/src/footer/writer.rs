//! Which program wrote a file, as far as that tells the time zone of its partition values in a Delta log.

use chrono_tz::Tz;

use super::KeyValues;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Writer {
    /// delta-rs, Delta Kernel for Java, or Trino.
    AlwaysUtc,
    /// Spark or another user of Parquet's Java library. Spark records its session's zone in its legacy modes.
    Java { session_zone: Option<Tz> },
    /// A library that many programs use, such as Arrow's.
    Other,
}

impl Writer {
    pub(super) fn of(created_by: &str, keys: &KeyValues<'_>) -> Self {
        // Arrow carries a table's keys from the file that it read to the one that it writes, so this comes first.
        if created_by.starts_with("delta-rs") || created_by.starts_with("parquet-mr-trino") {
            return Self::AlwaysUtc;
        }
        if keys.has("io.delta.kernel.default-parquet-writer") {
            return Self::AlwaysUtc;
        }
        if !created_by.starts_with("parquet-mr") && !keys.has("org.apache.spark.version") {
            return Self::Other;
        }
        let zone = keys.value("org.apache.spark.timeZone");
        Self::Java { session_zone: zone.and_then(|name| name.parse().ok()) }
    }
}
