//! A table's state in each format, with its repairs, its conversion log and its mirror.

use askama::Template;
use sandur_catalog::convert::{ConversionLog, Note, Status};
use sandur_catalog::mirror::Mirror;
use sandur_core::error::Result;

use super::state::{FormatStates, checked_summary, convert_url, mirror_badge};
use super::{TablePage, table_route};
use crate::App;
use crate::console::address::Url;
use crate::console::filters;
use crate::console::form::Form;
use crate::console::icon::Icon;
use crate::console::page::Page;
use crate::console::parts::Badge;
use crate::routes::{Route, get};

/// A wide table may have one for each column.
const MAX_NOTES: usize = 200;

pub(super) fn routes() -> Vec<Route> {
    vec![get(table_route!("/formats"), show)]
}

#[derive(Template)]
#[template(path = "table/formats.html")]
struct Formats<'a> {
    states: FormatStates<'a>,
    form: &'a Form,
    log: &'a ConversionLog,
    /// Unless a conversion is running, or the table's state has the button.
    convert: Option<Url>,
    repairs: Vec<Repair>,
    notes: &'a [Note],
    lacks_notes: bool,
    mirror: Option<(&'a Mirror, Badge)>,
}

struct Repair {
    code: String,
    cause: &'static str,
    change: &'static str,
    files: u64,
    stored_bytes: u64,
}

async fn show(app: App, table: TablePage, form: Form) -> Result<Page> {
    let summary = checked_summary(&app, &table).await?;
    let log = &summary.conversion;
    let content = Formats {
        states: FormatStates::new(&table, &summary, &form),
        form: &form,
        log,
        convert: matches!(log.status, Status::Succeeded | Status::Failed).then(|| convert_url(&table)),
        repairs: repairs_of(log),
        notes: &log.notes[..log.notes.len().min(MAX_NOTES)],
        lacks_notes: log.notes.len() > MAX_NOTES,
        mirror: summary.mirror.as_ref().map(|mirror| (mirror, mirror_badge(mirror))),
    };
    let is_converting = content.states.is_converting;
    Ok(table.tab(Ok(content))?.live_if(is_converting))
}

fn repairs_of(log: &ConversionLog) -> Vec<Repair> {
    let mut repairs = Vec::new();
    for counted in &log.repairs.by_reason {
        let code = counted.reason.to_string();
        let keeps_pages = serde_json::to_value(counted.kind).is_ok_and(|kind| kind == "footer");
        repairs.push(Repair {
            cause: cause_of(&code),
            code,
            change: if keeps_pages { "Footer only" } else { "Values too" },
            files: counted.files,
            stored_bytes: counted.bytes,
        });
    }
    repairs
}

fn cause_of(code: &str) -> &'static str {
    match code {
        "field-ids" => "Field ids are missing, or aren't the table's",
        "column-names" => "Columns have other names than the table's",
        "partition-value" => "A reader would not supply a partition's value exactly",
        "default-value" => "A column with a default is missing",
        "legacy-calendar" => "Dates or times are in Spark's legacy calendar",
        "int96" => "Timestamps are stored as INT96",
        "unsigned" => "Integers are stored unsigned",
        "column-type" => "A column is stored as another type than the table's",
        "unsupported-type" => "The other format lacks a column's type",
        "legacy-nesting" => "Lists or maps have the layout of old writers",
        "struct-fields" => "A struct has other fields than the table's",
        "required-field" => "A struct that may be NULL has a required field",
        "nan-bounds" => "Readers would skip a NaN by its bounds",
        "file-path" => "Some reader wouldn't find the file by its path",
        _ => "",
    }
}
