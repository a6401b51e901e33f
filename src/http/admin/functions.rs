//! Storing and removing functions, for which the Iceberg API has no route.

use http::StatusCode;
use serde::Deserialize;
use serde_json::Value;
use utoipa::ToSchema;

use crate::access::Call;
use crate::error::Result;
use crate::http::App;
use crate::http::extract::{Body, InWarehouse};
use crate::names::Identifier;

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Function {
    /// Function metadata, as Iceberg's UDF specification defines it.
    #[schema(value_type = Object)]
    metadata: Value,
}

pub(super) async fn store(
    app: App,
    call: Call,
    InWarehouse(warehouse): InWarehouse,
    identifier: Identifier,
    Body(function): Body<Function>,
) -> Result<StatusCode> {
    app.once(&call, app.catalog.store_function(&call, &warehouse, &identifier, &function.metadata)).await?;
    Ok(StatusCode::NO_CONTENT)
}

pub(super) async fn remove(
    app: App,
    call: Call,
    InWarehouse(warehouse): InWarehouse,
    identifier: Identifier,
) -> Result<StatusCode> {
    app.once(&call, app.catalog.drop_function(&call, &warehouse, &identifier)).await?;
    Ok(StatusCode::NO_CONTENT)
}
