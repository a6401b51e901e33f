//! A table's first tab: its columns and how it is laid out, read in its own format with no conversion.

use askama::Template;
use sandur_catalog::delta_directory::Route as FileRoute;
use sandur_catalog::kinds::format_of;
use sandur_catalog::shortcuts::Format;
use sandur_core::error::Result;
use sandur_iceberg::partition::Transform;
use sandur_iceberg::sort::SortDirection;
use sandur_state::Properties;

use super::{TablePage, table_route};
use crate::App;
use crate::console::page::Page;
use crate::console::screens::columns::Columns;
use crate::routes::{Route, get};

pub(super) fn routes() -> Vec<Route> {
    vec![get(table_route!(""), show)]
}

#[derive(Template)]
#[template(path = "table/overview.html")]
struct Overview {
    columns: Columns,
    comment: Option<String>,
    location: String,
    format_version: Option<u8>,
    partitioned_by: Vec<String>,
    sorted_by: Vec<String>,
    properties: Properties,
}

async fn show(app: App, table: TablePage) -> Result<Page> {
    let overview = match format_of(&table.entry) {
        Format::Delta => of_delta(&app, &table).await,
        Format::Iceberg => of_iceberg(&app, &table).await,
    };
    table.tab(overview)
}

async fn of_delta(app: &App, table: &TablePage) -> Result<Overview> {
    let TablePage { call, warehouse, entry, here } = table;
    let described = Box::pin(app.catalog.delta_entry(call, warehouse, &entry.identifier, FileRoute::Direct));
    let definition = described.await?.definition?;
    Ok(Overview {
        columns: Columns::of_delta(&definition.columns, here)?,
        comment: definition.comment,
        location: entry.area.folder.to_string(),
        format_version: None,
        partitioned_by: definition.partition_columns,
        sorted_by: Vec::new(),
        properties: Properties::new(),
    })
}

async fn of_iceberg(app: &App, table: &TablePage) -> Result<Overview> {
    let loaded = app.catalog.open(&table.call, table.entry.clone()).await?;
    let metadata = loaded.document.table().await?;
    let schema = metadata.current_schema()?;
    let term = |transform: &Transform, source_id: i32| {
        let column = schema.name_of(source_id).unwrap_or_else(|| format!("field {source_id}"));
        if *transform == Transform::Identity { column } else { format!("{transform}({column})") }
    };
    let partitions =
        metadata.default_spec()?.fields.iter().filter(|field| field.transform != Transform::Void);
    let sort_keys = metadata.default_sort_order()?.fields.iter().map(|field| {
        let direction = if field.direction == SortDirection::Desc { " descending" } else { "" };
        format!("{}{direction}", term(&field.transform, field.source_id))
    });
    Ok(Overview {
        columns: Columns::of_iceberg(&schema.fields, &table.here)?,
        comment: metadata.properties.get("comment").cloned(),
        location: table.entry.area.folder.to_string(),
        format_version: Some(metadata.format_version),
        partitioned_by: partitions.map(|field| term(&field.transform, field.source_id)).collect(),
        sorted_by: sort_keys.collect(),
        properties: metadata.properties.clone(),
    })
}
