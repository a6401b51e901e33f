//! Wire types, routing, who is calling, and errors as statuses. No rules of the domain.

mod admin;
mod audit;
mod body;
mod error;
mod extract;
mod gate;
pub mod gateway;
mod health;
mod observe;
mod openapi;
mod rest;
mod routes;
pub mod server;

use std::sync::Arc;

use axum::Router;
use axum::middleware::from_fn_with_state;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tower_http::compression::CompressionLayer;
use tower_http::compression::predicate::{DefaultPredicate, Predicate, SizeAbove};

pub use self::body::BodyMemory;
use crate::access::{Access, Call};
use crate::catalog::{Capacity, Catalog};
use crate::error::Result;
use crate::import::Imports;
use crate::ingest::rows::RowService;
use crate::inspect::Inspector;
use crate::jobs::Jobs;
use crate::state::Db;
use crate::upkeep::optimize::Optimizer;
use crate::upkeep::schedules::Schedules;
use crate::upkeep::vacuum::Cleaner;

/// Smaller answers aren't worth compressing.
const COMPRESS_ABOVE_BYTES: u16 = 1024;

/// What handlers work with.
pub struct Services {
    pub catalog: Catalog,
    pub access: Access,
    pub imports: Imports,
    pub jobs: Jobs,
    pub rows: RowService,
    pub optimizer: Optimizer,
    pub cleaner: Cleaner,
    pub schedules: Schedules,
    pub inspector: Inspector,
    pub db: Db,
    pub capacity: Arc<Capacity>,
    pub bodies: BodyMemory,
    pub max_body_bytes: usize,
    /// Everyone is an administrator, and only requests meant for this machine are served.
    pub no_auth: bool,
}

type App = axum::extract::State<Arc<Services>>;

impl Services {
    /// Runs a change, unless its `Idempotency-Key` shows that it has been run.
    async fn once<T>(&self, call: &Call, change: impl Future<Output = Result<T>>) -> Result<T>
    where
        T: Serialize + DeserializeOwned + Sync,
    {
        self.db.once(call.receipt(), Box::pin(change)).await
    }
}

pub fn router(services: Arc<Services>) -> Router {
    let mut router = Router::new();
    for route in routes::all() {
        let handler =
            route.handler.route_layer(from_fn_with_state((services.clone(), route.admission), gate::admit));
        router = router.route(route.path, handler);
    }
    let worth_compressing = DefaultPredicate::new().and(SizeAbove::new(COMPRESS_ABOVE_BYTES));
    router
        .fallback(error::no_such_route)
        .method_not_allowed_fallback(error::no_such_method)
        .layer(
            CompressionLayer::new()
                .quality(tower_http::CompressionLevel::Fastest)
                .compress_when(worth_compressing),
        )
        .layer(axum::middleware::from_fn(observe::observe))
        .with_state(services)
}
