//! Spark's legacy calendar: the marks that it leaves in a footer, and the values that Spark reads from it.
//!
//! The legacy calendar is Java's old one, which is Julian before 1582-10-15 and has other zone offsets
//! before 1900. Spark keeps the date and time of day that a stored value shows in it.

mod julian;
#[cfg(test)]
mod tests;
mod zone;

use chrono_tz::Tz;
use parquet::file::metadata::FileMetaData;
use sandur_core::error::Error;
use sandur_storage::Location;

use self::zone::WriterZone;
use crate::FileType;
use crate::footer::KeyValues;

/// The default is the proleptic Gregorian calendar, which the Parquet format prescribes.
#[derive(Clone, Copy, Debug, Default)]
pub struct SparkCalendar {
    /// Whether dates, and timestamps of 64 bits, are in the legacy calendar.
    pub is_hybrid: bool,
    /// The same for INT96 timestamps, which have a setting of their own.
    pub has_hybrid_int96: bool,
    zone: WriterZone,
}

/// Why Spark's value for an old date or time can't be known.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NotRebased {
    NoZone,
    UnknownZone,
    /// Releases of Java or of the time zone database give different offsets.
    UncertainOffset(Tz),
    OutOfRange,
}

impl SparkCalendar {
    pub fn of(file: &FileMetaData) -> Self {
        Self::from_keys(&KeyValues::of(file))
    }

    pub(crate) fn from_keys(keys: &KeyValues<'_>) -> Self {
        let is_before = |release: &str| match keys.value("org.apache.spark.version") {
            // Spark compares them as text too.
            Some(version) => version < release,
            // The oldest releases wrote their schema, but not their version.
            None => keys.has("org.apache.spark.sql.parquet.row.metadata"),
        };
        let is_hybrid = keys.has("org.apache.spark.legacyDateTime") || is_before("3.0.0");
        let has_hybrid_int96 = keys.has("org.apache.spark.legacyINT96") || is_before("3.1.0");
        if !is_hybrid && !has_hybrid_int96 {
            return Self::default();
        }
        let zone = keys.value("org.apache.spark.timeZone").map(WriterZone::parse).unwrap_or_default();
        Self { is_hybrid, has_hybrid_int96, zone }
    }

    /// Whether the footer names the writer's time zone, as Spark does since 3.2.1.
    pub fn has_zone(self) -> bool {
        self.zone != WriterZone::Unrecorded
    }

    /// Takes `zone` as the writer's if the footer names none.
    pub fn or_zone(self, zone: Option<Tz>) -> Self {
        match zone {
            Some(zone) if !self.has_zone() => Self { zone: WriterZone::named(zone), ..self },
            _ => self,
        }
    }

    /// The least stored day or microsecond from which on Spark shifts no value of such a leaf. `None` if it
    /// shifts none at all.
    pub fn first_unshifted(self, kind: FileType, is_local: bool) -> Option<i64> {
        match kind {
            FileType::Date if self.is_hybrid => Some(julian::FIRST_GREGORIAN_DAY),
            FileType::Timestamp if self.is_hybrid && !is_local => Some(self.zone.first_unshifted()),
            FileType::Int96 if self.has_hybrid_int96 => Some(self.zone.first_unshifted()),
            _ => None,
        }
    }

    /// The day that Spark reads from a leaf for which [`Self::first_unshifted`] has a value.
    pub fn rebase_day(day: i32) -> Result<i32, NotRebased> {
        julian::rebase(day.into()).try_into().map_err(|_| NotRebased::OutOfRange)
    }

    /// The same for a timestamp.
    pub fn rebase_micros(self, micros: i64) -> Result<i64, NotRebased> {
        self.zone.rebase(micros)
    }
}

impl NotRebased {
    pub fn refusal(self, file: &Location, column: &str) -> Error {
        let rewrite = "Rewrite the file in Spark with the rebase mode CORRECTED";
        let cause = match self {
            Self::NoZone => {
                "They depend on the writer's time zone, which the file doesn't name. Set the option \
                             time-zone to it, or rewrite the file in Spark with the rebase mode CORRECTED"
                    .to_owned()
            }
            Self::UnknownZone => {
                format!("They depend on the writer's time zone, whose name is unknown. {rewrite}")
            }
            Self::UncertainOffset(zone) => {
                format!(
                    "They depend on offsets of {zone} on which releases of Spark and Java disagree. {rewrite}"
                )
            }
            Self::OutOfRange => format!("Some are out of range. {rewrite}"),
        };
        let message = format!(
            "Column {column} of {file} has dates before 1582-10-15 or times before 1900 in Spark's legacy \
             calendar. {cause}"
        );
        Error::refused("hybrid-calendar", message)
    }
}
