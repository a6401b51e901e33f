//! What is wrong in a warehouse, or in all.

use axum::Json;
use sandur_catalog::PageRequest;
use sandur_core::error::Result;
use sandur_operations::health::Report;
use sandur_state::access::Call;
use serde::Deserialize;
use utoipa::IntoParams;

use crate::App;
use crate::extract::{InWarehouse, Query};
use crate::routes::{Route, get};

pub(super) fn routes() -> Vec<Route> {
    vec![
        get("/admin/v1/warehouses/{warehouse}/health", show)
            .about("List what is wrong in a warehouse, each problem with its remedy")
            .query::<TablePage>()
            .gives::<Report>(),
        get("/admin/v1/health", show_all)
            .about("List what is wrong in all warehouses that the caller sees")
            .query::<TablePage>()
            .gives::<Report>(),
    ]
}

/// Unlike other lists, this one is always paged, since one store that is down may fill it with every table.
#[derive(Deserialize, IntoParams)]
#[serde(rename_all = "camelCase")]
struct TablePage {
    /// The `next-page-token` of the page before.
    page_token: Option<String>,
    /// How many tables: 1,000 by default, and at most 10,000.
    #[param(minimum = 1)]
    page_size: Option<u64>,
}

impl TablePage {
    fn request(&self) -> Result<PageRequest> {
        PageRequest::new(Some(self.page_token.as_deref().unwrap_or_default()), self.page_size)
    }
}

async fn show_all(app: App, call: Call, Query(page): Query<TablePage>) -> Result<Json<Report>> {
    app.health.report_all(&call, &page.request()?).await.map(Json)
}

async fn show(
    app: App,
    call: Call,
    InWarehouse(warehouse): InWarehouse,
    Query(page): Query<TablePage>,
) -> Result<Json<Report>> {
    app.health.report(&call, &warehouse, &page.request()?).await.map(Json)
}
