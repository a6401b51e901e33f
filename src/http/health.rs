//! Probes for whatever supervises the server.

use axum::Json;
use serde::Serialize;
use utoipa::ToSchema;

use super::App;
use super::routes::{Route, get};
use crate::error::{Error, Result};

#[derive(Serialize, ToSchema)]
struct Health {
    /// Always `ok`.
    status: &'static str,
}

pub(super) fn routes() -> Vec<Route> {
    vec![
        get("/health", health).public().about("Whether the process answers").gives::<Health>(),
        get("/ready", ready).public().about("Whether the database answers too").gives::<Health>(),
    ]
}

async fn health() -> Json<Health> {
    Json(Health { status: "ok" })
}

async fn ready(app: App) -> Result<Json<Health>> {
    app.db.ping().await.map_err(|error| {
        tracing::warn!(%error, "not ready");
        Error::unavailable("The database doesn't answer")
    })?;
    Ok(health().await)
}
