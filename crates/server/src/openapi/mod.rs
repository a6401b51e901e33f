//! The OpenAPI file of our own routes, made from the list that builds the router, and its page for people.

mod page;

use std::collections::{BTreeMap, HashSet};
use std::sync::LazyLock;

use axum::response::{Html, IntoResponse, Response};
use http::header;
use sandur_core::error::{Error, Result};
use serde_json::{Map, Value, json};

use super::error::ErrorEnvelope;
use super::gate::Admission;
use super::routes::{Route, get};
use crate::all_routes;
use crate::unity::is_unity_path;

const SUMMARY: &str = "Sandur's own routes. Those under /v1 follow the Apache Iceberg REST specification, \
                       and only the token route is repeated here. Those under /api follow Unity Catalog's.";

static DOCUMENT: LazyLock<Result<Value>> = LazyLock::new(|| document(all_routes()));

pub(super) fn routes() -> Vec<Route> {
    vec![
        get("/openapi.json", file).public().about("This description, as OpenAPI").gives::<Value>(),
        get("/docs", docs).public().about("This description, as a page").gives_text("text/html"),
    ]
}

async fn file() -> Result<Response> {
    let text = format!("{:#}\n", DOCUMENT.as_ref().map_err(Error::clone)?);
    Ok(([(header::CONTENT_TYPE, "application/json")], text).into_response())
}

async fn docs() -> Result<Response> {
    let html = page::render(DOCUMENT.as_ref().map_err(Error::clone)?);
    let policy = [(header::CONTENT_SECURITY_POLICY, "default-src 'none'; style-src 'unsafe-inline'")];
    Ok((policy, Html(html)).into_response())
}

fn document(routes: Vec<Route>) -> Result<Value> {
    let mut paths = json!({});
    let mut schemas = BTreeMap::new();
    let mut ids = HashSet::new();
    for mut route in routes {
        let is_specified_elsewhere = route.path.starts_with("/v1/") || is_unity_path(route.path);
        if is_specified_elsewhere && route.description.summary.is_none() {
            continue;
        }
        let failure = route.description.content::<ErrorEnvelope>("application/json");
        for (name, schema) in route.description.schemas.iter().flat_map(|make| make()) {
            if schemas.insert(name.clone(), schema.clone()).is_some_and(|other| other != schema) {
                return Err(Error::internal(format_args!(
                    "Two types are described as {name}; rename one with #[schema(as = …)]"
                )));
            }
        }
        let method = route.method.as_str().to_ascii_lowercase();
        let (topic, handler) = route.description.topic_and_handler();
        let mut id = format!("{topic}_{handler}");
        while !ids.insert(id.clone()) {
            id = format!("{id}_{method}");
        }
        let path = route.path.replace("{*", "{");
        paths[&path][method] = operation(&route, id, &path, failure);
    }
    Ok(json!({
        "openapi": "3.1.0",
        "info": {"title": "Sandur", "version": env!("CARGO_PKG_VERSION"), "description": SUMMARY},
        "security": [{"bearer": []}],
        "paths": paths,
        "components": {
            "securitySchemes": {"bearer": {"type": "http", "scheme": "bearer"}},
            "schemas": schemas,
        },
    }))
}

fn operation(route: &Route, id: String, path: &str, failure: Map<String, Value>) -> Value {
    let description = &route.description;
    let placeholders = path.split('/').filter_map(|part| part.strip_prefix('{')?.strip_suffix('}'));
    let mut parameters: Vec<_> = placeholders.map(path_parameter).collect();
    parameters.extend(description.parameters.iter().flat_map(|make| make()));
    if !route.method.is_safe() && route.admission != Admission::Public {
        parameters.push(json!({
            "name": "Idempotency-Key", "in": "header", "schema": {"type": "string"},
            "description": "A repeat of the request with the same key gets the first answer, and changes nothing.",
        }));
    }
    let mut responses = Map::new();
    for (status, content) in &description.answers {
        let mut response = json!({"description": status.canonical_reason()});
        if !content.is_empty() {
            response["content"] = content.clone().into();
        }
        responses.insert(status.as_str().to_owned(), response);
    }
    responses.insert("default".to_owned(), json!({"description": "An error", "content": failure}));
    let mut operation = json!({
        "operationId": id,
        "tags": [description.topic_and_handler().0],
        "summary": description.summary,
        "parameters": parameters,
    });
    if !description.request.is_empty() {
        operation["requestBody"] =
            json!({"required": !description.body_is_optional, "content": description.request});
    }
    operation["responses"] = responses.into();
    if route.admission == Admission::Public {
        operation["security"] = json!([]);
    }
    operation
}

fn path_parameter(name: &str) -> Value {
    let mut parameter = json!({"name": name, "in": "path", "required": true, "schema": {"type": "string"}});
    if name == "namespace" {
        parameter["description"] = "Its levels, joined by `%1F`.".into();
    }
    parameter
}
