//! A view: its columns and its SQL.

use askama::Template;
use sandur_catalog::EntryType;
use sandur_core::cpu::compute;
use sandur_core::error::Result;
use sandur_core::names::Identifier;
use sandur_iceberg::view::ViewMetadata;
use sandur_state::Properties;
use sandur_state::access::{Call, Level};

use super::columns::Columns;
use crate::App;
use crate::console::address::Url;
use crate::console::filters;
use crate::console::page::{Page, Trail};
use crate::console::parts::Link;
use crate::extract::InWarehouse;
use crate::routes::{Route, get};

pub(super) fn routes() -> Vec<Route> {
    vec![get("/console/warehouses/{warehouse}/namespaces/{namespace}/views/{view}", show)]
}

#[derive(Template)]
#[template(path = "view.html")]
struct ViewPage<'a> {
    name: &'a str,
    actions: Vec<Link>,
    columns: Columns,
    /// Each with a title that names its dialect.
    queries: Vec<(String, &'a str)>,
    version: i32,
    changed_ms: i64,
    default_namespace: String,
    location: &'a str,
    properties: &'a Properties,
}

async fn show(
    app: App,
    call: Call,
    InWarehouse(warehouse): InWarehouse,
    identifier: Identifier,
    here: Url,
) -> Result<Page> {
    let loaded = app.catalog.load(&call, &warehouse, &identifier, EntryType::View).await?;
    let mut actions = Vec::new();
    if call.caller.holds(Level::Manage, &loaded.entry.lineage) {
        let url = Url::warehouse(&warehouse).view(&identifier);
        actions = vec![
            Link::new("Grants", url.join("grants")),
            Link::new("Rename", url.join("rename")),
            Link::new("Drop", url.join("drop")),
        ];
    }
    let json = loaded.document.json.clone();
    let view = compute(move || ViewMetadata::parse(&json)).await?;
    let version = view.current_version()?;
    let schema = view.schemas.iter().find(|schema| schema.schema_id == version.schema_id);
    let queries = version
        .representations
        .iter()
        .filter_map(|query| Some((format!("SQL for {}", query.dialect.as_deref()?), query.sql.as_deref()?)));
    let content = ViewPage {
        name: &identifier.name,
        actions,
        columns: Columns::of_iceberg(
            schema.map(|schema| schema.fields.as_slice()).unwrap_or_default(),
            &here,
        )?,
        queries: queries.collect(),
        version: version.version_id,
        changed_ms: version.timestamp_ms,
        default_namespace: version.default_namespace.join("."),
        location: &view.location,
        properties: &view.properties,
    };
    Ok(Page::new(&identifier.name, &content)?.under(Trail::of(&warehouse, Some(&identifier.namespace))))
}
