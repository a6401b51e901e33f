//! Compacting and clustering a table's files.

use axum::response::Response;

use super::jobs::{self, Waiting};
use crate::access::Call;
use crate::error::Result;
use crate::http::App;
use crate::http::extract::{InWarehouse, OptionalBody, Query};
use crate::http::routes::{Route, post};
use crate::names::Identifier;
use crate::upkeep::optimize::OptimizeOptions;

pub(super) fn routes() -> Vec<Route> {
    vec![
        post("/admin/v1/warehouses/{warehouse}/namespaces/{namespace}/tables/{table}/optimize", start)
            .about("Compact, sort or cluster a table's files, and apply their deletes")
            .may_take::<OptimizeOptions>()
            .starts_job(),
    ]
}

async fn start(
    app: App,
    call: Call,
    InWarehouse(warehouse): InWarehouse,
    table: Identifier,
    Query(waiting): Query<Waiting>,
    OptionalBody(options): OptionalBody<OptimizeOptions>,
) -> Result<Response> {
    let job = app.once(&call, app.optimizer.submit(&call, &warehouse, &table, options)).await?;
    jobs::started(&app, &call, job, &waiting).await
}
