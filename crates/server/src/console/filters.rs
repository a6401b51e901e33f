//! How templates show numbers, sizes, times and messages. A template's module must `use` this one.
//!
//! An id or a version needs no filter: integers display with all their digits.

use std::fmt::Display;

use askama::Values;
use askama::filters::{Html, Safe, escape};
use sandur_core::clock::{DAY_MS, HOUR_MS, MINUTE_MS, SECOND_MS, format_ms, now_ms, parse_ms};

const BYTE_UNITS: [&str; 6] = ["KiB", "MiB", "GiB", "TiB", "PiB", "EiB"];
const TIME_UNITS: [(i64, &str); 4] = [(DAY_MS, "d"), (HOUR_MS, "h"), (MINUTE_MS, "min"), (SECOND_MS, "s")];

pub trait Integer {
    fn wide(&self) -> i128;
}

macro_rules! integers {
    ($($type:ty),*) => {$(
        impl Integer for $type {
            fn wide(&self) -> i128 {
                *self as i128
            }
        }
    )*};
}
integers!(i32, i64, u32, u64, usize);

impl<T: Integer> Integer for &T {
    fn wide(&self) -> i128 {
        T::wide(self)
    }
}

/// Milliseconds since 1970, or a time as the API writes it.
pub trait Time {
    fn ms(&self) -> Option<i64>;
}

impl Time for i64 {
    fn ms(&self) -> Option<i64> {
        Some(*self)
    }
}

impl Time for str {
    fn ms(&self) -> Option<i64> {
        parse_ms(self)
    }
}

impl Time for String {
    fn ms(&self) -> Option<i64> {
        parse_ms(self)
    }
}

impl<T: Time + ?Sized> Time for &T {
    fn ms(&self) -> Option<i64> {
        T::ms(self)
    }
}

/// `1,234,567`.
#[askama::filter_fn]
pub fn count(value: impl Integer, _: &dyn Values) -> askama::Result<String> {
    Ok(grouped(value.wide()))
}

/// `1.2 MiB`, with the exact number as its title.
#[askama::filter_fn]
pub fn bytes(value: impl Integer, _: &dyn Values) -> askama::Result<Safe<String>> {
    let exact = value.wide();
    Ok(Safe(format!(r#"<span class="nowrap" title="{} bytes">{}</span>"#, grouped(exact), size(exact))))
}

/// `2026-01-31 09:00:00 UTC`, in the zone of the API and the logs.
#[askama::filter_fn]
pub fn time(value: impl Time, _: &dyn Values) -> askama::Result<Safe<String>> {
    Ok(time_element(value.ms(), utc))
}

/// `5 min ago` or `in 2 h`, with the time as its title.
#[askama::filter_fn]
pub fn relative(value: impl Time, _: &dyn Values) -> askama::Result<Safe<String>> {
    Ok(time_element(value.ms(), |ms| from_now(ms.saturating_sub(now_ms()))))
}

/// Milliseconds, as `2 min 5 s`.
#[askama::filter_fn]
pub fn duration(value: impl Integer, _: &dyn Values) -> askama::Result<String> {
    Ok(span_of_time(i64::try_from(value.wide()).unwrap_or(i64::MAX), 2))
}

/// A message of the API, with what it has between backticks as code.
#[askama::filter_fn]
pub fn prose(value: impl Display, _: &dyn Values) -> askama::Result<Safe<String>> {
    Ok(with_code(&value.to_string()))
}

/// The filter `prose`, for a macro, whose callers may not have the filters in scope.
pub fn with_code(text: &str) -> Safe<String> {
    let Ok(Safe(escaped)) = escape(text, Html);
    let escaped = escaped.to_string();
    // Backticks that don't pair up are part of a name, and nothing tells which.
    if escaped.contains("``") || !escaped.matches('`').count().is_multiple_of(2) {
        return Safe(escaped);
    }
    let mut html = String::new();
    for (position, part) in escaped.split('`').enumerate() {
        if position.is_multiple_of(2) {
            html.push_str(part);
        } else {
            html.extend([r#"<code class="term">"#, part, "</code>"]);
        }
    }
    Safe(html)
}

pub fn grouped(number: i128) -> String {
    let digits = number.unsigned_abs().to_string();
    let mut text = String::from(if number < 0 { "-" } else { "" });
    for (position, digit) in digits.char_indices() {
        if position > 0 && (digits.len() - position).is_multiple_of(3) {
            text.push(',');
        }
        text.push(digit);
    }
    text
}

/// `1 file` or `1,200 files`.
pub fn counted(count: u64, singular: &str) -> String {
    format!("{} {singular}{}", grouped(count.into()), if count == 1 { "" } else { "s" })
}

pub fn size(byte_count: i128) -> String {
    let mut text = format!("{} B", grouped(byte_count));
    let mut scale = 1024;
    for unit in BYTE_UNITS {
        if byte_count < scale {
            break;
        }
        let tenths = (byte_count * 10 + scale / 2) / scale;
        text = format!("{}.{} {unit}", tenths / 10, tenths % 10);
        scale *= 1024;
    }
    text
}

fn utc(ms: i64) -> String {
    let iso = format_ms(ms);
    format!("{} UTC", iso.split('.').next().unwrap_or_default().replace('T', " "))
}

fn time_element(ms: Option<i64>, text: impl Fn(i64) -> String) -> Safe<String> {
    let Some(ms) = ms else { return Safe("—".to_owned()) };
    let iso = format_ms(ms);
    Safe(format!(r#"<time datetime="{iso}" title="{iso}">{}</time>"#, text(ms)))
}

fn from_now(offset_ms: i64) -> String {
    let distance = offset_ms.saturating_abs();
    if distance < SECOND_MS {
        return "just now".to_owned();
    }
    let span = span_of_time(distance, 1);
    if offset_ms < 0 { format!("{span} ago") } else { format!("in {span}") }
}

/// In the largest unit that fits, and those that follow it up to `units` in all.
fn span_of_time(ms: i64, units: usize) -> String {
    if ms < SECOND_MS {
        return format!("{ms} ms");
    }
    let mut rest = ms;
    let mut parts = Vec::new();
    for (length, unit) in TIME_UNITS.into_iter().skip_while(|&(length, _)| ms < length).take(units) {
        if rest >= length {
            parts.push(format!("{} {unit}", grouped(i128::from(rest / length))));
        }
        rest %= length;
    }
    parts.join(" ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_keep_every_digit_and_sizes_and_times_read_plainly() {
        assert_eq!([0, 999, -1000].map(grouped), ["0", "999", "-1,000"]);
        assert_eq!(grouped(u64::MAX.into()), "18,446,744,073,709,551,615");
        assert_eq!([1023, 1024, 1_572_864].map(size), ["1,023 B", "1.0 KiB", "1.5 MiB"]);
        assert_eq!(size(u64::MAX.into()), "16.0 EiB");
        assert_eq!([5, 125_000, HOUR_MS + 5000].map(|ms| span_of_time(ms, 2)), ["5 ms", "2 min 5 s", "1 h"]);
        assert_eq!([-90_000, 10, DAY_MS].map(from_now), ["1 min ago", "just now", "in 1 d"]);
        assert_eq!(utc(1_769_850_000_123), "2026-01-31 09:00:00 UTC");
    }

    #[test]
    fn paired_backticks_become_code_and_all_text_is_escaped() {
        assert_eq!(with_code("<i> `<b>` x").0, r#"&#60;i&#62; <code class="term">&#60;b&#62;</code> x"#);
        assert_eq!(with_code("`a` b`<").0, "`a` b`&#60;");
        assert_eq!(with_code("a``b").0, "a``b");
    }
}
