//! A count over time, as steps in SVG. Positions are percentages, so the plot fits any width and its text keeps its size.

use std::ops::Range;

use askama::Template;
use askama::filters::HtmlSafe;
use sandur_core::clock::{DAY_MS, HOUR_MS, format_ms};

use crate::console::filters::grouped;

const MAX_INTERVALS: u128 = 4;
/// With more points than this, each shows only under the pointer.
const MAX_SHOWN_POINTS: usize = 40;

pub(super) struct Point {
    pub time_ms: i64,
    /// `None` leaves a gap.
    pub value: Option<u64>,
}

#[derive(Template)]
#[template(path = "table/chart.html")]
pub(super) struct Chart {
    title: &'static str,
    /// What screen readers get in place of the picture.
    description: String,
    levels: Vec<Level>,
    times: Vec<Time>,
    /// The paths of each run of known values.
    runs: Vec<Run>,
    dots: Vec<Dot>,
    is_dense: bool,
}

impl HtmlSafe for Chart {}

struct Level {
    y: String,
    label: String,
}

struct Time {
    x: i64,
    anchor: &'static str,
    label: String,
}

struct Run {
    line: String,
    area: String,
}

struct Dot {
    x: String,
    y: String,
    label: String,
}

impl Chart {
    /// `points` are in the order of their commits.
    pub fn new(title: &'static str, points: &[Point]) -> Self {
        let values: Vec<u64> = points.iter().filter_map(|point| point.value).collect();
        let highest = u128::from(values.iter().copied().max().unwrap_or(0));
        let step = round_step(highest);
        let intervals = highest.div_ceil(step).max(1);
        let y_of = |value: u128| percent(1.0 - value as f64 / (step * intervals) as f64);

        let start_ms = points.first().map_or(0, |point| point.time_ms);
        let end_ms = points.iter().map(|point| point.time_ms).max().unwrap_or(0);
        let span_ms = end_ms.saturating_sub(start_ms);
        let mut dots = Vec::new();
        let mut elapsed_ms = 0;
        for point in points {
            // Writers' clocks differ, and the line never goes back.
            elapsed_ms = point.time_ms.saturating_sub(start_ms).max(elapsed_ms);
            let x = percent(if span_ms == 0 { 0.5 } else { elapsed_ms as f64 / span_ms as f64 });
            dots.push(point.value.map(|value| Dot {
                x,
                y: y_of(value.into()),
                label: format!("{} at {}", grouped(value.into()), format_ms(point.time_ms)),
            }));
        }
        Self {
            title,
            description: describe(title, &values),
            levels: (0..=intervals)
                .map(|at| Level { y: y_of(at * step), label: compact(at * step) })
                .collect(),
            times: times_between(start_ms, span_ms),
            runs: dots.split(Option::is_none).filter_map(Run::through).collect(),
            dots: dots.into_iter().flatten().collect(),
            is_dense: values.len() > MAX_SHOWN_POINTS,
        }
    }
}

impl Run {
    /// A value holds until the next commit.
    fn through(dots: &[Option<Dot>]) -> Option<Self> {
        let mut dots = dots.iter().flatten();
        let first = dots.next()?;
        let mut line = format!("M{} {}", first.x, first.y);
        line.extend(dots.map(|dot| format!("H{}V{}", dot.x, dot.y)));
        Some(Self { area: format!("{line}V100H{}Z", first.x), line })
    }
}

fn percent(share: f64) -> String {
    format!("{:.2}", share * 100.0)
}

/// The least of 1, 2, 5, 10, 20 and so on with which the axis reaches `highest`.
fn round_step(highest: u128) -> u128 {
    let mut steps = (0..=19).flat_map(|power| [1, 2, 5].map(|digit: u128| digit * 10_u128.pow(power)));
    steps.find(|step| step * MAX_INTERVALS >= highest).unwrap_or(highest)
}

/// `1.5M`. It is exact for the multiples of a round step.
fn compact(number: u128) -> String {
    let units: [(u128, &str); 4] =
        [(1_000_000_000_000, "T"), (1_000_000_000, "B"), (1_000_000, "M"), (1000, "k")];
    match units.into_iter().find(|&(unit, _)| number >= unit) {
        Some((unit, suffix)) => format!("{}{suffix}", number as f64 / unit as f64),
        None => number.to_string(),
    }
}

fn times_between(start_ms: i64, span_ms: i64) -> Vec<Time> {
    // The part of `2026-01-31T09:00:00.000Z` that tells the labels apart.
    let part: Range<usize> = match span_ms {
        _ if span_ms >= 3 * DAY_MS => 0..10,
        _ if span_ms >= HOUR_MS => 5..16,
        _ => 11..19,
    };
    let time = |x: i64, anchor: &'static str| {
        let iso = format_ms(start_ms.saturating_add(span_ms / 2 * (x / 50)));
        Time { x, anchor, label: iso.get(part.clone()).unwrap_or_default().replace('T', " ") }
    };
    if span_ms == 0 {
        return vec![time(50, "middle")];
    }
    vec![time(0, "start"), time(50, "middle"), time(100, "end")]
}

fn describe(title: &str, values: &[u64]) -> String {
    let text =
        |value: Option<&u64>| value.map_or_else(|| "unknown".to_owned(), |&value| grouped(value.into()));
    format!(
        "{title} over time: {} at the start, {} at most, {} at the end",
        text(values.first()),
        text(values.iter().max()),
        text(values.last())
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    fn chart(points: &[(i64, Option<u64>)]) -> Chart {
        let points: Vec<_> = points.iter().map(|&(time_ms, value)| Point { time_ms, value }).collect();
        Chart::new("Rows", &points)
    }

    fn levels(chart: &Chart) -> Vec<&str> {
        chart.levels.iter().map(|level| level.label.as_str()).collect()
    }

    #[test]
    fn an_unknown_value_leaves_a_gap_and_a_late_clock_does_not_turn_the_line_back() {
        let days = [(0, Some(500)), (2, Some(2000)), (1, Some(1000)), (3, None), (4, Some(0))];
        let drawn = chart(&days.map(|(day, value): (i64, Option<u64>)| (day * DAY_MS, value)));
        let lines: Vec<_> = drawn.runs.iter().map(|run| run.line.as_str()).collect();
        assert_eq!(lines, ["M0.00 75.00H50.00V0.00H50.00V50.00", "M100.00 100.00"]);
        assert_eq!(levels(&drawn), ["0", "500", "1k", "1.5k", "2k"]);
        let times: Vec<_> = drawn.times.iter().map(|time| time.label.as_str()).collect();
        assert_eq!(times, ["1970-01-01", "1970-01-03", "1970-01-05"]);
        assert_eq!(drawn.description, "Rows over time: 500 at the start, 2,000 at most, 0 at the end");
    }

    #[test]
    fn any_points_can_be_drawn() {
        assert_eq!(levels(&chart(&[(7, Some(0))])), ["0", "1"]);
        for drawn in
            [chart(&[]), chart(&[(7, None)]), chart(&[(i64::MIN, Some(u64::MAX)), (i64::MAX, Some(1))])]
        {
            let svg = drawn.render().unwrap();
            assert!(!svg.contains("NaN") && !svg.contains("inf%"), "{svg}");
            assert!(drawn.levels.len() <= 5);
        }
    }
}
