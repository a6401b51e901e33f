//! A table's first tab: its state in both formats, its size, and its columns in the types of its own format.

use askama::Template;
use sandur_catalog::convert::{Category, ConversionError};
use sandur_catalog::delta_directory::Route as FileRoute;
use sandur_catalog::kinds::format_of;
use sandur_catalog::shortcuts::Format;
use sandur_core::error::{Error, ErrorKind, Result};
use sandur_iceberg::partition::Transform;
use sandur_iceberg::sort::SortDirection;
use sandur_operations::inspect::TableSummary;

use super::state::{FormatStates, checked_summary};
use super::{TablePage, table_route};
use crate::App;
use crate::console::filters;
use crate::console::form::Form;
use crate::console::page::Page;
use crate::console::parts::Failure;
use crate::console::screens::columns::Columns;
use crate::routes::{Route, get};

pub(super) fn routes() -> Vec<Route> {
    vec![get(table_route!(""), show)]
}

#[derive(Template)]
#[template(path = "table/overview.html")]
struct Overview<'a> {
    states: FormatStates<'a>,
    summary: &'a TableSummary,
    definition: Option<Definition>,
    /// Why there is no definition, unless the table's state says that.
    failure: Option<Failure>,
}

/// What the summary lacks, or has only in Iceberg's terms.
struct Definition {
    columns: Columns,
    comment: Option<String>,
    sorted_by: Vec<String>,
}

async fn show(app: App, table: TablePage, form: Form) -> Result<Page> {
    let summary = checked_summary(&app, &table).await?;
    let read = match format_of(&table.entry) {
        _ if summary.current.is_none() => Ok(None),
        Format::Delta => of_delta(&app, &table).await.map(Some),
        Format::Iceberg => of_iceberg(&app, &table).await.map(Some),
    };
    let error = read.as_ref().err().cloned();
    let states = FormatStates::new(&table, &summary, &form);
    let is_converting = states.is_converting;
    let overview = Overview {
        states,
        summary: &summary,
        definition: read.ok().flatten(),
        failure: error.clone().map(|error| Failure::new(error, &table.call.request_id)),
    };
    let page = table.tab(Ok(overview))?.live_if(is_converting);
    Ok(match error.or_else(|| summary.error.as_ref().map(as_error)) {
        Some(error) => page.failed(error),
        None => page,
    })
}

fn as_error(error: &ConversionError) -> Error {
    let kind = match error.category {
        Category::User => ErrorKind::Refused,
        Category::System => ErrorKind::Unavailable,
    };
    Error::new(kind, error.details.as_str())
}

async fn of_delta(app: &App, table: &TablePage) -> Result<Definition> {
    let TablePage { call, warehouse, entry, here, .. } = table;
    let described = Box::pin(app.catalog.delta_entry(call, warehouse, &entry.identifier, FileRoute::Direct));
    let definition = described.await?.definition?;
    Ok(Definition {
        columns: Columns::of_delta(&definition.columns, here)?,
        comment: definition.comment,
        sorted_by: Vec::new(),
    })
}

async fn of_iceberg(app: &App, table: &TablePage) -> Result<Definition> {
    let loaded = app.catalog.open(&table.call, table.entry.clone()).await?;
    let metadata = loaded.document.table().await?;
    let schema = metadata.current_schema()?;
    let term = |transform: &Transform, source_id: i32| {
        let column = schema.name_of(source_id).unwrap_or_else(|| format!("field {source_id}"));
        if *transform == Transform::Identity { column } else { format!("{transform}({column})") }
    };
    let sort_keys = metadata.default_sort_order()?.fields.iter().map(|field| {
        let direction = if field.direction == SortDirection::Desc { " descending" } else { "" };
        format!("{}{direction}", term(&field.transform, field.source_id))
    });
    Ok(Definition {
        columns: Columns::of_iceberg(&schema.fields, &table.here)?,
        comment: metadata.properties.get("comment").cloned(),
        sorted_by: sort_keys.collect(),
    })
}
