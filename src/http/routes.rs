//! The one list of routes, which feeds the router, `/v1/config` and the OpenAPI file.

use std::sync::Arc;

use axum::handler::Handler;
use axum::routing::{MethodFilter, MethodRouter, on};
use http::Method;

use super::gate::Admission;
use super::openapi::{self, Description};
use super::{Services, admin, health, rest};

pub(super) struct Route {
    pub method: Method,
    pub path: &'static str,
    pub handler: MethodRouter<Arc<Services>>,
    pub admission: Admission,
    pub description: Description,
}

macro_rules! route_constructors {
    ($($name:ident $method:ident),*) => {$(
        pub(super) fn $name<T: 'static>(path: &'static str, handler: impl Handler<T, Arc<Services>>) -> Route {
            let (description, handler) = (Description::of(&handler), on(MethodFilter::$method, handler));
            Route { method: Method::$method, path, handler, admission: Admission::Buffered, description }
        }
    )*};
}
route_constructors!(get GET, head HEAD, post POST, put PUT, patch PATCH, delete DELETE);

impl Route {
    pub fn public(self) -> Self {
        Self { admission: Admission::Public, ..self }
    }

    pub fn urgent(self) -> Self {
        Self { admission: Admission::Urgent, ..self }
    }

    pub fn streaming(self) -> Self {
        Self { admission: Admission::Streaming, ..self }
    }
}

pub(super) fn all() -> Vec<Route> {
    [health::routes(), openapi::routes(), rest::routes(), admin::routes()].into_iter().flatten().collect()
}
