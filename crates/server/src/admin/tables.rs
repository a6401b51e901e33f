//! A namespace and a table as a person wants to see them.

use axum::Json;
use axum::response::Response;
use sandur_catalog::{NamespaceListing, PageRequest};
use sandur_core::error::Result;
use sandur_core::names::{Identifier, NamespaceName};
use sandur_operations::inspect::{FileSizes, Growth, Preview, PreviewRequest, TableSummary};
use sandur_state::access::Call;
use serde::Deserialize;
use utoipa::IntoParams;

use crate::App;
use crate::extract::{InWarehouse, Query, flag};
use crate::routes::{Route, get};

macro_rules! table {
    ($rest:literal) => {
        concat!("/admin/v1/warehouses/{warehouse}/namespaces/{namespace}/tables/{table}", $rest)
    };
}

pub(super) fn routes() -> Vec<Route> {
    vec![
        get("/admin/v1/warehouses/{warehouse}/namespaces/{namespace}", browse)
            .about("Show a namespace, and a page of the namespaces, tables and views in it")
            .query::<ItemPage>()
            .gives::<NamespaceListing>(),
        get(table!(""), summary)
            .about("Show a table's definition, size and state in both formats, converting nothing")
            .query::<SummaryQuery>()
            .gives::<TableSummary>(),
        get(table!("/preview"), preview)
            .about("Show a table's first rows")
            .query::<PreviewQuery>()
            .gives::<Preview>(),
        get(table!("/file-sizes"), file_sizes)
            .about("Count a table's data files by their size")
            .gives::<FileSizes>(),
        get(table!("/growth"), growth)
            .about("Show a table's rows, files and bytes over time")
            .query::<GrowthQuery>()
            .gives::<Growth>(),
    ]
}

#[derive(Deserialize, IntoParams)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct ItemPage {
    /// The `next-page-token` of the page before.
    page_token: Option<String>,
    /// 100 by default, and at most 1,000.
    #[param(minimum = 1)]
    page_size: Option<u64>,
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
struct SummaryQuery {
    /// Gives only what the database knows, and so no `current`.
    #[serde(default, deserialize_with = "flag")]
    brief: bool,
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
struct PreviewQuery {
    /// By default, the newest.
    version: Option<String>,
    /// At most 200, joined by commas. By default, the first 200 that can be read.
    columns: Option<String>,
    /// The most rows in the answer. 100 by default.
    #[param(minimum = 1, maximum = 1000)]
    limit: Option<usize>,
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
struct GrowthQuery {
    /// The most points in the answer. 200 by default.
    #[param(minimum = 2, maximum = 1000)]
    points: Option<usize>,
}

async fn browse(
    app: App,
    call: Call,
    InWarehouse(warehouse): InWarehouse,
    namespace: NamespaceName,
    Query(query): Query<ItemPage>,
) -> Result<Json<NamespaceListing>> {
    let page = PageRequest::always_paged(query.page_token.as_deref(), query.page_size)?;
    app.catalog.browse(&call, &warehouse, &namespace, &page).await.map(Json)
}

async fn summary(
    app: App,
    call: Call,
    InWarehouse(warehouse): InWarehouse,
    identifier: Identifier,
    Query(query): Query<SummaryQuery>,
) -> Result<Response> {
    let summary = app.inspector.summary(&call, &warehouse, &identifier, !query.brief).await?;
    app.answers.json(summary).await
}

async fn preview(
    app: App,
    call: Call,
    InWarehouse(warehouse): InWarehouse,
    identifier: Identifier,
    Query(query): Query<PreviewQuery>,
) -> Result<Response> {
    let columns = query.columns.map(|list| list.split(',').map(str::to_owned).collect());
    let request = PreviewRequest { version: query.version, columns, limit: query.limit };
    let preview = app.inspector.preview(&call, &warehouse, &identifier, request).await?;
    app.answers.json(preview).await
}

async fn file_sizes(
    app: App,
    call: Call,
    InWarehouse(warehouse): InWarehouse,
    identifier: Identifier,
) -> Result<Json<FileSizes>> {
    app.inspector.file_sizes(&call, &warehouse, &identifier).await.map(Json)
}

async fn growth(
    app: App,
    call: Call,
    InWarehouse(warehouse): InWarehouse,
    identifier: Identifier,
    Query(query): Query<GrowthQuery>,
) -> Result<Json<Growth>> {
    app.inspector.growth(&call, &warehouse, &identifier, query.points).await.map(Json)
}
