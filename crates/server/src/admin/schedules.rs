//! Schedules of optimize and vacuum.

use axum::Json;
use http::StatusCode;
use sandur_catalog::PageRequest;
use sandur_core::error::{Error, Result};
use sandur_core::names::{Identifier, NamespaceName};
use sandur_operations::upkeep::schedules::{ScheduleDetails, ScheduleSpec};
use sandur_state::access::Call;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use crate::App;
use crate::extract::{Body, InWarehouse, Named, Query};
use crate::routes::{Route, delete, get, post, put};

pub(super) fn routes() -> Vec<Route> {
    const ALL: &str = "/admin/v1/warehouses/{warehouse}/schedules";
    const ONE: &str = "/admin/v1/warehouses/{warehouse}/schedules/{id}";
    vec![
        get(ALL, list)
            .about("List a warehouse's schedules, or those that cover one table")
            .query::<OfTable>()
            .paged()
            .gives::<Schedules>(),
        post(ALL, create)
            .about("Optimize or vacuum a table, a namespace or the warehouse at an interval")
            .takes::<ScheduleSpec>()
            .gives::<ScheduleDetails>(),
        get(ONE, show).about("Show a schedule and its last run").gives::<ScheduleDetails>(),
        put(ONE, replace)
            .about("Replace a schedule's settings")
            .takes::<ScheduleSpec>()
            .gives::<ScheduleDetails>(),
        delete(ONE, remove).about("End a schedule").gives_nothing(),
    ]
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
struct Schedules {
    schedules: Vec<ScheduleDetails>,
    next_page_token: Option<String>,
}

#[derive(Deserialize, IntoParams)]
struct OfTable {
    /// Its levels, joined by `%1F`.
    namespace: Option<String>,
    table: Option<String>,
}

async fn list(
    app: App,
    call: Call,
    InWarehouse(warehouse): InWarehouse,
    Query(of): Query<OfTable>,
    page: PageRequest,
) -> Result<Json<Schedules>> {
    let table = match (of.namespace, of.table) {
        (None, None) => None,
        (Some(namespace), Some(name)) => Some(Identifier::new(NamespaceName::from_path(&namespace)?, name)?),
        _ => return Err(Error::invalid("Give both `namespace` and `table`, or neither")),
    };
    let page = app.schedules.list(&call, &warehouse, table.as_ref(), &page).await?;
    Ok(Json(Schedules { schedules: page.items, next_page_token: page.next_token }))
}

async fn create(
    app: App,
    call: Call,
    InWarehouse(warehouse): InWarehouse,
    Body(spec): Body<ScheduleSpec>,
) -> Result<Json<ScheduleDetails>> {
    app.once(&call, app.schedules.create(&call, &warehouse, spec)).await.map(Json)
}

async fn show(
    app: App,
    call: Call,
    InWarehouse(warehouse): InWarehouse,
    Named(id): Named,
) -> Result<Json<ScheduleDetails>> {
    app.schedules.show(&call, &warehouse, &id).await.map(Json)
}

async fn replace(
    app: App,
    call: Call,
    InWarehouse(warehouse): InWarehouse,
    Named(id): Named,
    Body(spec): Body<ScheduleSpec>,
) -> Result<Json<ScheduleDetails>> {
    app.once(&call, app.schedules.replace(&call, &warehouse, &id, spec)).await.map(Json)
}

async fn remove(
    app: App,
    call: Call,
    InWarehouse(warehouse): InWarehouse,
    Named(id): Named,
) -> Result<StatusCode> {
    app.once(&call, app.schedules.delete(&call, &warehouse, &id)).await.map(|()| StatusCode::NO_CONTENT)
}
