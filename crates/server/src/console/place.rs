//! The warehouse in a page's path, and the namespace if the route has one.

use std::fmt::{self, Display};

use axum::extract::{FromRequestParts, MatchedPath};
use http::request::Parts;
use sandur_core::names::NamespaceName;

use super::address::Url;
use super::page::Trail;
use crate::error::ApiError;
use crate::extract::InWarehouse;
use crate::handler::RouterState;

/// Only names: nothing has been looked up, and no grant checked. Displays as the innermost of them.
pub(crate) struct Place {
    pub warehouse: String,
    pub namespace: Option<NamespaceName>,
}

impl FromRequestParts<RouterState> for Place {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, state: &RouterState) -> Result<Self, ApiError> {
        let InWarehouse(warehouse) = InWarehouse::from_request_parts(parts, state).await?;
        let route = parts.extensions.get::<MatchedPath>().map_or("", MatchedPath::as_str);
        if !route.contains("{namespace}") {
            return Ok(Self { warehouse, namespace: None });
        }
        Ok(Self { warehouse, namespace: Some(NamespaceName::from_request_parts(parts, state).await?) })
    }
}

impl Place {
    pub fn url(&self) -> Url {
        let warehouse = Url::warehouse(&self.warehouse);
        match &self.namespace {
            Some(namespace) => warehouse.namespace(namespace),
            None => warehouse,
        }
    }

    pub fn trail(&self) -> Trail {
        Trail::of(&self.warehouse, self.namespace.as_ref())
    }
}

impl Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.namespace {
            Some(namespace) => write!(f, "{namespace}"),
            None => f.write_str(&self.warehouse),
        }
    }
}
