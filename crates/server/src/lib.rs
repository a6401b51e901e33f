//! Wire types, routing, who is calling, and errors as statuses. No rules of the domain.

mod admin;
mod answers;
mod audit;
mod body;
mod console;
mod error;
mod extract;
mod gate;
pub mod gateway;
mod handler;
mod health;
mod iceberg;
mod large_body;
pub mod listener;
mod observe;
mod openapi;
mod rate_limit;
mod routes;
mod unity;

use std::sync::Arc;

pub use axum::Router;
use axum::middleware::from_fn_with_state;
use sandur_catalog::events::{EventLog, Subscriptions};
use sandur_catalog::{Capacity, Catalog};
use sandur_core::error::Result;
use sandur_operations::health::Health;
use sandur_operations::import::Imports;
use sandur_operations::ingest::rows::RowService;
use sandur_operations::inspect::Inspector;
use sandur_operations::upkeep::adopt::Adopter;
use sandur_operations::upkeep::optimize::Optimizer;
use sandur_operations::upkeep::rollback::Rollbacks;
use sandur_operations::upkeep::schedules::Schedules;
use sandur_operations::upkeep::vacuum::Cleaner;
use sandur_state::Db;
use sandur_state::access::{Access, Call};
use sandur_state::audit::AuditLog;
use sandur_state::jobs::Jobs;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tower_http::compression::CompressionLayer;
use tower_http::compression::predicate::{DefaultPredicate, Predicate, SizeAbove};

pub use self::answers::AnswerMemory;
pub use self::body::BodyMemory;
#[cfg(feature = "testing")]
pub use self::console::fuzz;
use self::gateway::GatewayAddress;
use self::handler::RouterState;
pub use self::rate_limit::RateLimit;
use self::routes::Route;

/// Smaller answers aren't worth compressing.
const COMPRESS_ABOVE_BYTES: u16 = 1024;

/// What handlers work with.
pub struct Services {
    pub catalog: Catalog,
    pub access: Access,
    pub audit: AuditLog,
    pub imports: Imports,
    pub jobs: Jobs,
    pub rows: RowService,
    pub optimizer: Optimizer,
    pub cleaner: Cleaner,
    pub adopter: Adopter,
    pub rollbacks: Rollbacks,
    pub schedules: Schedules,
    pub inspector: Inspector,
    pub events: EventLog,
    pub subscriptions: Subscriptions,
    pub health: Health,
    pub db: Db,
    pub capacity: Arc<Capacity>,
    pub rate_limit: RateLimit,
    pub bodies: BodyMemory,
    pub answers: AnswerMemory,
    pub max_body_bytes: usize,
    /// How long a dropped table can be restored, which the console says before a drop.
    pub undrop_seconds: u32,
    pub gateway: GatewayAddress,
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

/// The one list of the API's routes, which feeds the router and the OpenAPI file.
fn all_routes() -> Vec<Route> {
    [health::routes(), openapi::routes(), iceberg::routes(), unity::routes(), admin::routes()]
        .into_iter()
        .flatten()
        .collect()
}

/// Each as `METHOD /path`. Neither the OpenAPI file nor Iceberg's config lists them.
pub fn unity_routes() -> Vec<String> {
    unity::routes().iter().map(|route| format!("{} {}", route.method, route.path)).collect()
}

/// Likewise, all of the console's but that of its assets.
pub fn console_routes() -> Vec<String> {
    console::routes().iter().map(|route| format!("{} {}", route.method, route.path)).collect()
}

pub fn router(services: Arc<Services>) -> Router {
    let mut router = Router::new();
    for route in all_routes() {
        let handler =
            route.handler.route_layer(from_fn_with_state((services.clone(), route.admission), gate::admit));
        router = router.route(route.path, handler);
    }
    let worth_compressing = DefaultPredicate::new().and(SizeAbove::new(COMPRESS_ABOVE_BYTES));
    let api = router.clone().fallback(error::no_such_route).with_state(RouterState(services.clone()));
    router
        .merge(console::router(&services, api))
        .fallback(console::enter_or_refuse)
        .method_not_allowed_fallback(error::no_such_method)
        // Outermost first. With a call for each, every request would copy the inner ones several times.
        .layer((
            axum::middleware::from_fn(observe::observe),
            CompressionLayer::new()
                .quality(tower_http::CompressionLevel::Fastest)
                .compress_when(worth_compressing),
            axum::middleware::from_fn(unity::in_unity_form),
        ))
        .with_state(RouterState(services))
}
