//! Dates and times as senders spell them.

use chrono::{DateTime, Datelike, NaiveDate, NaiveDateTime, NaiveTime, Offset, TimeZone, Timelike};
use chrono_tz::Tz;

use crate::delta::{Primitive, Scalar, parse_partition_value};
use crate::iceberg::value::{MICROS_PER_DAY, parse_decimal};
use crate::ingest::rows::cell::{Cell, time_at};

/// As seconds these are the years 1973 to 5138, and as milliseconds 1970 to 1973.
const LIKE_SECONDS: std::ops::Range<f64> = 1e8..1e11;
/// Shorter text, such as `20240102`, is more likely a date than a count.
const MIN_COUNT_DIGITS: usize = 9;
/// The years in which a run of digits is taken for a date.
const LIKELY_YEARS: std::ops::Range<i32> = 1900..2200;
const MAX_OFFSET_HOURS: u8 = 18;

/// Microseconds since 1970.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::ingest::rows) enum Moment {
    Instant(i64),
    /// What a clock showed, somewhere.
    Local(i64),
}

impl Moment {
    pub fn of(cell: &Cell) -> Option<Self> {
        match cell {
            Cell::Timestamp { nanos, has_zone } => {
                let micros = nanos.div_euclid(1000).try_into().ok()?;
                Some(if *has_zone { Self::Instant(micros) } else { Self::Local(micros) })
            }
            Cell::Date(days) => i64::from(*days).checked_mul(MICROS_PER_DAY).map(Self::Local),
            // As a count, 14 digits would be centuries away. 12 would be in the 1970s, so they could be either.
            Cell::Text(text) if digits_as_time(text).is_some() => {
                let local = digits_as_time(text).filter(|_| text.trim().len() == 14)?;
                Some(Self::Local(local.and_utc().timestamp_micros()))
            }
            _ => match (count(cell), cell) {
                (Some(millis), _) => {
                    let exact = parse_decimal(cell.text()?.trim(), 3);
                    let micros = exact.unwrap_or((millis * 1000.0).floor() as i128);
                    let is_plausible = (1..=9999).contains(&time_at(micros.checked_mul(1000)?)?.year());
                    is_plausible.then_some(Self::Instant(micros as i64))
                }
                (None, Cell::Text(text)) => {
                    Self::parse(text).or_else(|| Self::parse_with_month_name(text.trim()))
                }
                _ => None,
            },
        }
    }

    /// ISO 8601 and its everyday relatives. The year comes first, since any other order would be a guess.
    pub fn parse(text: &str) -> Option<Self> {
        let text = text.trim();
        // Java names the zone after its offset in brackets, and Go after a space.
        let bracketed = text.strip_suffix(']').and_then(|text| text.split_once('['));
        let is_abbreviation =
            |name: &str| (3..=5).contains(&name.len()) && name.bytes().all(|it| it.is_ascii_uppercase());
        let named = bracketed.or_else(|| text.rsplit_once(' ').filter(|(_, name)| is_abbreviation(name)));
        let instant =
            named.and_then(|(text, _)| Self::parse_plain(text)).filter(|it| matches!(it, Self::Instant(_)));
        instant.or_else(|| Self::parse_plain(text))
    }

    fn parse_plain(text: &str) -> Option<Self> {
        if !text.is_ascii() || text.len() > 64 || !text.as_bytes().get(..4)?.iter().all(u8::is_ascii_digit) {
            return None;
        }
        let mut text = text.to_ascii_uppercase().replace('/', "-").replace(',', ".").replace("GMT", "UTC");
        let is_digits = |text: &str, range| {
            text.as_bytes().get(range).is_some_and(|part: &[u8]| part.iter().all(u8::is_ascii_digit))
        };
        if is_digits(&text, 0..8) {
            if is_digits(&text, 9..15) {
                [13, 11].into_iter().for_each(|at| text.insert(at, ':'));
            }
            [6, 4].into_iter().for_each(|at| text.insert(at, '-'));
        }
        if text.as_bytes().get(4) != Some(&b'-') || !has_sound_clock(&text) {
            return None;
        }
        match parse_partition_value(&text, &Primitive::Timestamp, Tz::UTC)? {
            (Scalar::Long(micros), true) => Some(Self::Local(micros)),
            (Scalar::Long(micros), false) => Some(Self::Instant(micros)),
            _ => None,
        }
    }

    /// `2 Jan 2024`, `January 2, 2024`, and the dates of mail and HTTP. None of them can be misread.
    fn parse_with_month_name(text: &str) -> Option<Self> {
        let words = text.replace([',', '-'], " ");
        let date =
            ["%d %B %Y", "%B %d %Y"].iter().find_map(|form| NaiveDate::parse_from_str(&words, form).ok());
        match date {
            Some(date) => Self::of(&Cell::Date(date.to_epoch_days())).filter(|_| date.year() >= 1000),
            None => DateTime::parse_from_rfc2822(text).ok().map(|at| Self::Instant(at.timestamp_micros())),
        }
    }

    /// A local time that happened twice is the first, and one that was skipped has the offset from before.
    pub fn instant(self, zone: Tz) -> Option<i64> {
        match self {
            Self::Instant(micros) => Some(micros),
            Self::Local(micros) => {
                let local = time_at(i128::from(micros) * 1000)?.naive_utc();
                micros.checked_sub(i64::from(crate::delta::offset_in(zone, local)?) * 1_000_000)
            }
        }
    }

    pub fn local(self, zone: Tz) -> Option<i64> {
        match self {
            Self::Local(micros) => Some(micros),
            Self::Instant(micros) => {
                let offset = zone.offset_from_utc_datetime(&time_at(i128::from(micros) * 1000)?.naive_utc());
                micros.checked_add(i64::from(offset.fix().local_minus_utc()) * 1_000_000)
            }
        }
    }

    /// Only for a midnight, since any other time would lose something.
    pub fn date(self, zone: Tz) -> Option<i32> {
        let micros = self.local(zone).filter(|micros| micros % MICROS_PER_DAY == 0)?;
        (micros / MICROS_PER_DAY).try_into().ok()
    }
}

/// The log's parser, which does the rest, would take any three characters for hours of offset, and a fraction of a
/// minute for one of a second.
fn has_sound_clock(text: &str) -> bool {
    let Some((_, rest)) = text.split_once(['T', ' ']) else { return true };
    let (clock, zone) = rest.split_at(rest.find(['Z', '+', '-', ' ']).unwrap_or(rest.len()));
    let is_sound_fraction = |(whole, fraction): (&str, &str)| {
        whole.matches(':').count() == 2 && fraction.bytes().all(|it| it.is_ascii_digit())
    };
    let hours = |offset: &str| offset.strip_prefix(['+', '-'])?.get(..2)?.parse::<u8>().ok();
    let zone = zone.trim_start();
    clock.split_once('.').is_none_or(is_sound_fraction)
        && (matches!(zone, "" | "Z" | "UTC") || hours(zone).is_some_and(|hours| hours <= MAX_OFFSET_HOURS))
}

/// `20240102030405`, or the same without seconds.
fn digits_as_time(text: &str) -> Option<NaiveDateTime> {
    let text = text.trim();
    if !matches!(text.len(), 12 | 14) || !text.bytes().all(|it| it.is_ascii_digit()) {
        return None;
    }
    let local = NaiveDateTime::parse_from_str(&format!("{text:0<14}"), "%Y%m%d%H%M%S").ok();
    local.filter(|local| LIKELY_YEARS.contains(&local.year()))
}

/// The milliseconds since 1970 that a number, or numeric text, stands for.
fn count(cell: &Cell) -> Option<f64> {
    let count = match cell {
        Cell::Float(count) => *count,
        Cell::Single(count) => (*count).into(),
        Cell::Number(text) => text.parse().ok()?,
        Cell::Text(text) if text.trim().len() >= MIN_COUNT_DIGITS => text.trim().parse().ok()?,
        _ => return None,
    };
    count.is_finite().then_some(count)
}

pub(super) fn looks_like_seconds(cell: &Cell) -> bool {
    count(cell).is_some_and(|count| LIKE_SECONDS.contains(&count))
}

/// Microseconds since midnight.
pub(super) fn time_of_day(text: &str) -> Option<i64> {
    let time: NaiveTime = text.trim().parse().ok()?;
    let micros =
        i64::from(time.num_seconds_from_midnight()) * 1_000_000 + i64::from(time.nanosecond() / 1000);
    (micros < MICROS_PER_DAY).then_some(micros)
}
