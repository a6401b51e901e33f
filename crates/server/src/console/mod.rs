//! The web console, under `/console/`. `docs/architecture.md` says how to add a screen.
//!
//! A request passes [`visit::serve`], which finds its session and later puts its answer in the layout; then the gate,
//! as on any route; then [`forgery::check`]. A page reads through the operations in [`Services`]. A form is submitted
//! to the API's own routes, through [`api::Api`].

mod address;
mod api;
mod assets;
mod cookies;
mod filters;
mod forgery;
mod form;
mod icon;
mod json_view;
mod layout;
mod navigation;
mod page;
mod parts;
mod place;
mod screens;
#[cfg(test)]
mod tests;
mod visit;

use std::sync::Arc;

use axum::Router;
use axum::body::Body;
use axum::middleware::{from_fn, from_fn_with_state};
use axum::response::{IntoResponse, Response};
use http::{HeaderMap, Method, Uri, header};

use self::address::Url;
use self::page::Redirect;
#[cfg(feature = "testing")]
pub use self::screens::fuzz;
pub(crate) use self::screens::routes;
use crate::handler::RouterState;
use crate::{Services, error, gate};

const ROOT: &str = "/console";

#[derive(Clone)]
struct Console {
    services: Arc<Services>,
    /// The API's routes, each behind the gate.
    api: Router,
}

pub(crate) fn is_console_path(path: &str) -> bool {
    path.strip_prefix(ROOT).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
}

pub(crate) fn router(services: &Arc<Services>, api: Router) -> Router<RouterState> {
    let console = Console { services: services.clone(), api };
    let assets = assets::route();
    let serve_assets =
        assets.handler.route_layer(from_fn_with_state((services.clone(), assets.admission), gate::admit));
    let mut router = Router::new().route(assets.path, serve_assets);
    for route in routes() {
        // The last layer is the outermost.
        let handler = route
            .handler
            .route_layer(from_fn(forgery::check))
            .route_layer(from_fn_with_state((services.clone(), route.admission), gate::admit))
            .route_layer(from_fn_with_state(console.clone(), visit::serve));
        router = router.route(route.path, handler);
    }
    router
}

/// For a request that matches no route. A browser at the server's root is sent to the console.
pub(crate) async fn enter_or_refuse(method: Method, uri: Uri, headers: HeaderMap, body: Body) -> Response {
    let accepted = headers.get(header::ACCEPT).and_then(|types| types.to_str().ok()).unwrap_or_default();
    let is_entrance = uri.path() == ROOT || (uri.path() == "/" && accepted.contains("text/html"));
    if is_entrance && method == Method::GET {
        return Redirect::to(Url::home()).into_response();
    }
    error::no_such_route(method, uri, headers, body).await.into_response()
}
