//! History, watermarks, change feeds, fingerprints and comparisons.

mod changes;

use axum::Json;
use axum::response::Response;
use sandur_catalog::PageRequest;
use sandur_core::error::Result;
use sandur_core::names::Identifier;
use sandur_operations::inspect::{
    Comparison, ComparisonRequest, FingerprintRequest, HistoryEntry, Watermark,
};
use sandur_state::access::Call;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::jobs::{self, Waiting};
use crate::App;
use crate::extract::{Body, InWarehouse, Named, OptionalBody, Query, flag};
use crate::routes::{Route, get, post};

pub(super) fn routes() -> Vec<Route> {
    const COMPARISONS: &str = "/admin/v1/warehouses/{warehouse}/comparisons";
    vec![
        get("/admin/v1/warehouses/{warehouse}/namespaces/{namespace}/tables/{table}/history", history)
            .about("List a table's commits, newest first")
            .query::<HistoryQuery>()
            .paged()
            .gives::<History>(),
        get("/admin/v1/warehouses/{warehouse}/namespaces/{namespace}/tables/{table}/watermark", watermark)
            .about("Show a table's newest commit, and the newest that changed data")
            .query::<OfColumn>()
            .gives::<Watermark>(),
        changes::route(),
        post(
            "/admin/v1/warehouses/{warehouse}/namespaces/{namespace}/tables/{table}/fingerprint",
            fingerprint,
        )
        .about("Count and hash the rows of a version")
        .may_take::<FingerprintRequest>()
        .starts_job(),
        post(COMPARISONS, compare)
            .about("Compare two tables, or two versions of one")
            .takes::<ComparisonRequest>()
            .starts_job(),
        get(COMPARISONS, list_comparisons)
            .about("List the comparisons of tables that the caller may read, newest first")
            .paged()
            .gives::<Comparisons>(),
        get("/admin/v1/warehouses/{warehouse}/comparisons/{id}", show_comparison)
            .about("Show a comparison, with its samples")
            .gives::<Comparison>(),
    ]
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
struct History {
    commits: Vec<HistoryEntry>,
    next_page_token: Option<String>,
}

#[derive(Deserialize, IntoParams)]
struct HistoryQuery {
    /// Also give each commit's `effect`, and the table's `size` after it.
    #[serde(default, deserialize_with = "flag")]
    sizes: bool,
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
struct OfColumn {
    /// Also give this column's maximum at the pin.
    column: Option<String>,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
struct Comparisons {
    comparisons: Vec<Comparison>,
    next_page_token: Option<String>,
}

async fn history(
    app: App,
    call: Call,
    InWarehouse(warehouse): InWarehouse,
    identifier: Identifier,
    Query(query): Query<HistoryQuery>,
    page: PageRequest,
) -> Result<Json<History>> {
    let page = app.inspector.history(&call, &warehouse, &identifier, &page, query.sizes).await?;
    Ok(Json(History { commits: page.items, next_page_token: page.next_token }))
}

async fn watermark(
    app: App,
    call: Call,
    InWarehouse(warehouse): InWarehouse,
    identifier: Identifier,
    Query(query): Query<OfColumn>,
) -> Result<Json<Watermark>> {
    app.inspector.watermark(&call, &warehouse, &identifier, query.column).await.map(Json)
}

async fn fingerprint(
    app: App,
    call: Call,
    InWarehouse(warehouse): InWarehouse,
    identifier: Identifier,
    Query(waiting): Query<Waiting>,
    OptionalBody(request): OptionalBody<FingerprintRequest>,
) -> Result<Response> {
    let job =
        app.once(&call, app.inspector.start_fingerprint(&call, &warehouse, &identifier, request)).await?;
    jobs::started(&app, &call, job, &waiting).await
}

async fn compare(
    app: App,
    call: Call,
    InWarehouse(warehouse): InWarehouse,
    Query(waiting): Query<Waiting>,
    Body(request): Body<ComparisonRequest>,
) -> Result<Response> {
    let job = app.once(&call, app.inspector.start_comparison(&call, &warehouse, request)).await?;
    jobs::started(&app, &call, job, &waiting).await
}

async fn list_comparisons(
    app: App,
    call: Call,
    InWarehouse(warehouse): InWarehouse,
    page: PageRequest,
) -> Result<Json<Comparisons>> {
    let page = app.inspector.comparisons(&call, &warehouse, &page).await?;
    Ok(Json(Comparisons { comparisons: page.items, next_page_token: page.next_token }))
}

async fn show_comparison(
    app: App,
    call: Call,
    InWarehouse(warehouse): InWarehouse,
    Named(id): Named,
) -> Result<Json<Comparison>> {
    app.inspector.comparison(&call, &warehouse, &id).await.map(Json)
}
