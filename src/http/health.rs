//! Probes for whatever supervises the server.

use axum::Json;
use serde_json::{Value, json};

use super::App;
use super::routes::{Route, get};
use crate::error::{Error, Result};

pub(super) fn routes() -> Vec<Route> {
    vec![get("/health", health).public(), get("/ready", ready).public()]
}

/// The process answers.
async fn health() -> Json<Value> {
    Json(json!({"status": "ok"}))
}

/// The database answers too.
async fn ready(app: App) -> Result<Json<Value>> {
    app.db.ping().await.map_err(|error| {
        tracing::warn!(%error, "not ready");
        Error::unavailable("The database doesn't answer")
    })?;
    Ok(health().await)
}
