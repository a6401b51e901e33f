//! A table's first rows. They are read through the API, so that the audit log has the read.

use askama::Template;
use http::Method;
use sandur_core::error::Result;
use serde::Deserialize;
use serde_json::Value;

use super::{TablePage, table_route};
use crate::console::address::Url;
use crate::console::api::Api;
use crate::console::filters;
use crate::console::icon::Icon;
use crate::console::page::Page;
use crate::routes::{Route, get};

const MAX_NAMED_COLUMNS: usize = 10;
/// Where Unicode's pictures of the ASCII control characters start.
const CONTROL_PICTURES: u32 = 0x2400;

pub(super) fn routes() -> Vec<Route> {
    vec![get(table_route!("/preview"), show), get(table_route!("/preview/rows"), show_rows)]
}

#[derive(Template)]
#[template(path = "table/preview.html")]
struct Preview {
    rows: Url,
    /// One that the address names.
    version: Option<String>,
    newest: Url,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct Sample {
    version: Option<String>,
    columns: Vec<Column>,
    left_out: Vec<String>,
    rows: Vec<SampleRow>,
    has_more: bool,
}

#[derive(Deserialize)]
struct Column {
    name: String,
    #[serde(rename = "type")]
    type_name: String,
}

#[derive(Deserialize)]
struct SampleRow {
    values: Vec<Value>,
    shortened: Vec<usize>,
}

#[derive(Template)]
#[template(path = "table/preview_rows.html")]
struct Rows {
    sample: Sample,
    rows: Vec<Vec<Cell>>,
}

struct Cell {
    text: String,
    /// What the text can't say. It looks unlike any value.
    mark: Option<&'static str>,
    is_number: bool,
}

async fn show(table: TablePage) -> Result<Page> {
    let newest = table.url().join("preview");
    let version = table.here.parameter("version");
    let rows = newest.join("rows");
    let rows = match &version {
        Some(version) => rows.with("version", version),
        None => rows,
    };
    table.tab(Ok(Preview { rows, version, newest }))
}

async fn show_rows(api: Api, table: TablePage) -> Result<Page> {
    let mut path = table.api_path().join("preview");
    if let Some(version) = table.here.parameter("version") {
        path = path.with("version", version);
    }
    let sample = api.call::<Sample>(Method::GET, &path, None).await?;
    let rows = sample.rows.iter().map(|row| cells_of(row, &sample.columns)).collect();
    table.section("Rows", &Rows { sample, rows })
}

fn cells_of(row: &SampleRow, columns: &[Column]) -> Vec<Cell> {
    let mut cells = Vec::new();
    for (position, (value, column)) in row.values.iter().zip(columns).enumerate() {
        let mark = match value {
            _ if row.shortened.contains(&position) => Some("shortened"),
            Value::Null => Some("NULL"),
            Value::String(text) if text.is_empty() => Some("empty"),
            _ => None,
        };
        cells.push(Cell { text: text_of(value, column), mark, is_number: column.is_number() });
    }
    cells
}

fn text_of(value: &Value, column: &Column) -> String {
    match (value, value.as_f64()) {
        (Value::Null, _) => String::new(),
        (Value::String(text), _) => text.chars().map(visible).collect(),
        // The API widens a `float`, which turns 0.1 into 0.10000000149011612.
        (_, Some(widened)) if column.type_name == "float" => format!("{:?}", widened as f32),
        _ => value.to_string(),
    }
}

/// A browser would drop a control character, or show nothing for it.
fn visible(character: char) -> char {
    match character {
        '\n' | '\t' => character,
        '\0'..='\x1f' => char::from_u32(CONTROL_PICTURES + u32::from(character)).unwrap_or(character),
        _ => character,
    }
}

impl Column {
    fn is_number(&self) -> bool {
        let name = self.type_name.as_str();
        matches!(name, "int" | "long" | "float" | "double") || name.starts_with("decimal")
    }
}

impl Rows {
    fn extent(&self) -> String {
        match (self.sample.has_more, self.rows.len()) {
            (true, 1) => "The first row".to_owned(),
            (true, rows) => format!("The first {rows} rows"),
            (false, 1) => "The only row".to_owned(),
            (false, rows) => format!("All {rows} rows"),
        }
    }

    fn left_out(&self) -> String {
        let names = &self.sample.left_out;
        let named = names[..names.len().min(MAX_NAMED_COLUMNS)].join(", ");
        match names.len().saturating_sub(MAX_NAMED_COLUMNS) {
            0 => named,
            others => format!("{named} and {} more", filters::grouped(others as i128)),
        }
    }
}
