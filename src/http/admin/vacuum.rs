//! Expiring a table's snapshots, and deleting the files that nothing needs.

use axum::response::Response;

use super::jobs::{self, Waiting};
use crate::access::Call;
use crate::error::Result;
use crate::http::App;
use crate::http::extract::{InWarehouse, OptionalBody, Query};
use crate::http::routes::{Route, post};
use crate::names::Identifier;
use crate::upkeep::vacuum::VacuumOptions;

pub(super) fn routes() -> Vec<Route> {
    vec![
        post("/admin/v1/warehouses/{warehouse}/namespaces/{namespace}/tables/{table}/vacuum", start)
            .about("Expire a table's old snapshots, and delete the files that nothing needs")
            .may_take::<VacuumOptions>()
            .starts_job(),
    ]
}

async fn start(
    app: App,
    call: Call,
    InWarehouse(warehouse): InWarehouse,
    table: Identifier,
    Query(waiting): Query<Waiting>,
    OptionalBody(options): OptionalBody<VacuumOptions>,
) -> Result<Response> {
    let job = app.once(&call, app.cleaner.submit(&call, &warehouse, &table, options)).await?;
    jobs::started(&app, &call, job, &waiting).await
}
