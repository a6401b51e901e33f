//! A comparison's samples, as tables.

use sandur_operations::inspect::Comparison;
use serde::Deserialize;
use serde_json::Value;

/// Of a row that only one side has, and of the columns in which one row differs.
const MAX_COLUMNS: usize = 20;

/// The API's answer for one comparison.
#[derive(Deserialize)]
pub(super) struct WithSamples {
    samples: Option<Samples>,
}

#[derive(Deserialize)]
struct Samples {
    missing: Vec<Sample>,
    extra: Vec<Sample>,
    differing: Vec<Sample>,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct Sample {
    source: Value,
    target: Value,
    #[serde(default)]
    columns: Vec<String>,
    arrived_since_pin: Option<bool>,
}

pub(super) struct SampleTable {
    pub title: &'static str,
    pub headings: Vec<String>,
    pub rows: Vec<SampleRow>,
    /// Some columns aren't shown.
    pub is_cut: bool,
}

pub(super) struct SampleRow {
    pub cells: Vec<String>,
    /// The other side has gained the row since the comparison began.
    pub has_arrived: bool,
}

impl WithSamples {
    /// Only those that have rows.
    pub fn tables(&self, comparison: &Comparison) -> Vec<SampleTable> {
        let Some(Samples { missing, extra, differing }) = &self.samples else { return Vec::new() };
        let tables = [
            differences(differing, &comparison.key),
            rows_of_one_side("Samples of rows only in the source", missing, comparison),
            rows_of_one_side("Samples of rows only in the target", extra, comparison),
        ];
        tables.into_iter().filter(|table| !table.rows.is_empty()).collect()
    }
}

impl Sample {
    fn row(&self, cells: Vec<String>) -> SampleRow {
        SampleRow { cells, has_arrived: self.arrived_since_pin == Some(true) }
    }
}

/// Text is quoted where it would otherwise look like another value.
fn cell(value: &Value) -> String {
    match value {
        Value::Null => "NULL".to_owned(),
        Value::String(text) if !text.is_empty() && text != "NULL" && text.trim() == text => text.clone(),
        other => other.to_string(),
    }
}

/// A line for each value that differs.
fn differences(samples: &[Sample], key: &[String]) -> SampleTable {
    let mut rows = Vec::new();
    for sample in samples {
        for column in sample.columns.iter().take(MAX_COLUMNS) {
            let mut cells: Vec<String> = key.iter().map(|name| cell(&sample.source[name])).collect();
            cells.extend([column.clone(), cell(&sample.source[column]), cell(&sample.target[column])]);
            rows.push(sample.row(cells));
        }
    }
    let others = ["Column", "In the source", "In the target"].map(str::to_owned);
    SampleTable {
        title: "Samples of values that differ",
        headings: key.iter().cloned().chain(others).collect(),
        rows,
        is_cut: samples.iter().any(|sample| sample.columns.len() > MAX_COLUMNS),
    }
}

fn rows_of_one_side(title: &'static str, samples: &[Sample], comparison: &Comparison) -> SampleTable {
    let Comparison { key, columns, .. } = comparison;
    let others = columns.iter().filter(|&column| !key.contains(column));
    let headings: Vec<String> = key.iter().chain(others).take(MAX_COLUMNS).cloned().collect();
    let row = |sample: &Sample| {
        let values = if sample.source.is_null() { &sample.target } else { &sample.source };
        sample.row(headings.iter().map(|name| cell(&values[name])).collect())
    };
    let rows = samples.iter().map(row).collect();
    SampleTable { title, is_cut: headings.len() < columns.len(), headings, rows }
}
