//! Server-side scan planning. A plan is complete when it is answered, never `submitted`.

use axum::Json;
use http::{HeaderMap, StatusCode};
use serde::{Deserialize, Serialize};

use crate::access::Call;
use crate::catalog::{PlanPage, ScanRequest, Sort};
use crate::error::{Error, ErrorKind, Result};
use crate::http::App;
use crate::http::extract::{Body, InWarehouse, Named, OptionalBody, is_from_java};
use crate::iceberg::scan::BoundsForm;
use crate::names::Identifier;

#[derive(Serialize)]
#[serde(tag = "status", rename_all = "kebab-case", rename_all_fields = "kebab-case")]
pub(super) enum Planning {
    Completed {
        #[serde(skip_serializing_if = "Option::is_none")]
        plan_id: Option<String>,
        #[serde(flatten)]
        page: PlanPage,
    },
    Cancelled,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) struct TaskRequest {
    plan_task: String,
}

fn bounds_form(headers: &HeaderMap) -> BoundsForm {
    if is_from_java(headers) { BoundsForm::Binary } else { BoundsForm::Typed }
}

pub(super) async fn plan(
    app: App,
    call: Call,
    InWarehouse(warehouse): InWarehouse,
    identifier: Identifier,
    headers: HeaderMap,
    OptionalBody(request): OptionalBody<ScanRequest>,
) -> Result<Json<Planning>> {
    let table = app.catalog.load(&call, &warehouse, &identifier, Sort::Table).await?;
    let id = app.once(&call, app.catalog.create_plan(&call, &table, request)).await?.to_string();
    let page = app.catalog.first_page(&call, &table, &id, bounds_form(&headers)).await?.ok_or_else(|| {
        Error::new(ErrorKind::NoSuchPlanId, "The plan that this Idempotency-Key made was cancelled")
    })?;
    Ok(Json(Planning::Completed { plan_id: Some(id), page }))
}

pub(super) async fn result(
    app: App,
    call: Call,
    InWarehouse(warehouse): InWarehouse,
    identifier: Identifier,
    Named(id): Named,
    headers: HeaderMap,
) -> Result<Json<Planning>> {
    let table = app.catalog.load(&call, &warehouse, &identifier, Sort::Table).await?;
    let page = app.catalog.first_page(&call, &table, &id, bounds_form(&headers)).await?;
    Ok(Json(page.map_or(Planning::Cancelled, |page| Planning::Completed { plan_id: None, page })))
}

pub(super) async fn tasks(
    app: App,
    call: Call,
    InWarehouse(warehouse): InWarehouse,
    identifier: Identifier,
    headers: HeaderMap,
    Body(request): Body<TaskRequest>,
) -> Result<Json<PlanPage>> {
    let table = app.catalog.load(&call, &warehouse, &identifier, Sort::Table).await?;
    app.catalog.task_page(&call, &table, &request.plan_task, bounds_form(&headers)).await.map(Json)
}

pub(super) async fn cancel(
    app: App,
    call: Call,
    InWarehouse(warehouse): InWarehouse,
    identifier: Identifier,
    Named(id): Named,
) -> Result<StatusCode> {
    app.once(&call, app.catalog.cancel_plan(&call, &warehouse, &identifier, &id)).await?;
    Ok(StatusCode::NO_CONTENT)
}
