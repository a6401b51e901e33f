//! What an upload would store and what it would remove, with the button that writes it.

use std::iter::Peekable;
use std::vec::IntoIter;

use askama::Template;
use sandur_catalog::shortcuts::Format;
use sandur_operations::inspect::TableSummary;
use serde::Deserialize;
use serde_json::Value;

use super::Upload;
use crate::console::address::Url;
use crate::console::filters;
use crate::console::form::Form;
use crate::console::icon::Icon;
use crate::console::parts::Badge;
use crate::console::screens::fields::plain_text;

const MAX_COLUMNS: usize = 200;

/// The API's answer to a check.
#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) struct RowsCheck {
    creates_table: bool,
    format: Format,
    /// Each is followed by the fields that it holds.
    columns: Vec<CheckedField>,
    new_columns: Vec<String>,
    row_count: u64,
    rows: Vec<CheckedRow>,
    parse_failures: u64,
    parse_failure_examples: Vec<BadValue>,
    rounded_values: u64,
    ignored_fields: Vec<String>,
}

#[derive(Clone, Deserialize)]
struct CheckedField {
    name: String,
    depth: usize,
    #[serde(rename = "type")]
    type_name: String,
    required: bool,
}

#[derive(Deserialize)]
struct CheckedRow {
    values: Vec<Value>,
}

#[derive(Deserialize)]
struct BadValue {
    row: u64,
    column: String,
    value: String,
    expected: String,
}

impl RowsCheck {
    /// A file without rows makes no table, and then there are no columns.
    pub fn has_table(&self) -> bool {
        !self.creates_table && !self.columns.is_empty()
    }
}

/// The rows that replacing removes.
pub(super) struct Loss {
    /// Such as `the 12 rows`.
    rows: String,
    version: Option<String>,
}

impl Loss {
    pub fn of(summary: TableSummary) -> Self {
        let Some(current) = summary.current else {
            return Self { rows: "every row".to_owned(), version: None };
        };
        let rows = match current.size.rows {
            Some(count) if current.size.rows_are_upper_bound => {
                format!("every row (up to {})", row_count(count))
            }
            Some(count) => format!("the {}", row_count(count)),
            None => "every row".to_owned(),
        };
        Self { rows, version: current.version }
    }
}

pub(super) fn row_count(count: u64) -> String {
    format!("{} {}", filters::grouped(count.into()), if count == 1 { "row" } else { "rows" })
}

#[derive(Template)]
#[template(path = "upload/preview.html")]
pub(super) struct Preview {
    full_name: String,
    name: String,
    table_url: Url,
    format: Badge,
    /// Such as `12 rows`.
    all_rows: String,
    columns: Vec<Column>,
    /// How many columns are not shown, if any.
    more_columns: Option<usize>,
    /// `None` stands for null.
    rows: Vec<Vec<Option<String>>>,
    check: RowsCheck,
    loss: Option<Loss>,
    /// Its address writes the rows.
    form: Form,
}

struct Column {
    name: String,
    type_name: String,
    is_required: bool,
    is_new: bool,
}

impl Preview {
    pub fn new(upload: &Upload, check: RowsCheck, loss: Option<Loss>, form: Form) -> Self {
        let mut fields = check.columns.clone().into_iter().peekable();
        let mut columns = Vec::new();
        while columns.len() < MAX_COLUMNS
            && let Some(field) = fields.next()
        {
            columns.push(Column {
                type_name: full_type(&field, &mut fields),
                is_required: field.required,
                is_new: check.new_columns.contains(&field.name),
                name: field.name,
            });
        }
        let left_out = fields.filter(|field| field.depth == 0).count();
        let cell = |value: &Value| (!value.is_null()).then(|| plain_text(value));
        let rows =
            check.rows.iter().map(|row| row.values.iter().take(MAX_COLUMNS).map(cell).collect()).collect();
        Self {
            full_name: upload.table.to_string(),
            name: upload.table.name.clone(),
            table_url: upload.table_url(),
            format: Badge::of_format(check.format),
            all_rows: row_count(check.row_count),
            columns,
            more_columns: (left_out > 0).then_some(left_out),
            rows,
            check,
            loss,
            form,
        }
    }

    fn has_rows(&self) -> bool {
        self.check.row_count > 0
    }

    fn has_more_rows(&self) -> bool {
        self.check.row_count > self.rows.len() as u64
    }

    fn has_bad_values(&self) -> bool {
        self.check.parse_failures > 0
    }

    fn has_rounded_values(&self) -> bool {
        self.check.rounded_values > 0
    }
}

/// Such as `list<struct<x: double>>`. Takes the fields that `field` holds from `following`.
fn full_type(field: &CheckedField, following: &mut Peekable<IntoIter<CheckedField>>) -> String {
    let mut parts = Vec::new();
    while let Some(inner) = following.next_if(|next| next.depth > field.depth) {
        let of_inner = full_type(&inner, following);
        parts.push(if field.type_name == "struct" {
            format!("{}: {of_inner}", inner.name)
        } else {
            of_inner
        });
    }
    if parts.is_empty() {
        field.type_name.clone()
    } else {
        format!("{}<{}>", field.type_name, parts.join(", "))
    }
}
