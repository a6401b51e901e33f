//! How to read a table from each engine, with this server's addresses filled in.

use std::net::SocketAddr;

use askama::Template;
use axum::extract::{ConnectInfo, FromRequestParts};
use http::request::Parts;
use http::uri::Authority;
use sandur_core::error::{Error, ErrorKind, Result};

use super::snippets::{DELTA_ENGINES, Engine, ICEBERG_ENGINES, Snippet, Target};
use super::{TablePage, table_route};
use crate::App;
use crate::console::icon::Icon;
use crate::console::page::Page;
use crate::console::parts::Link;
use crate::console::visit::{Visit, header_text};
use crate::console::{ROOT, filters};
use crate::error::ApiError;
use crate::handler::RouterState;
use crate::routes::{Route, get};

pub(super) fn routes() -> Vec<Route> {
    vec![get(table_route!("/connect"), show)]
}

#[derive(Template)]
#[template(path = "table/connect.html")]
struct Connect {
    groups: [(&'static str, Vec<Link>); 2],
    title: String,
    credentials: &'static str,
    snippets: Vec<Snippet>,
    /// Why there are no snippets.
    obstacle: Option<Error>,
}

/// As the browser's machine reaches them, or why it doesn't.
struct Addresses {
    catalog: Result<String>,
    gateway: Result<String>,
}

impl FromRequestParts<RouterState> for Addresses {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, state: &RouterState) -> Result<Self, ApiError> {
        let visit = Visit::of(parts)?;
        let peer = parts.extensions.get::<ConnectInfo<SocketAddr>>().map(|peer| peer.0);
        Ok(Self {
            catalog: catalog_url(&visit, parts),
            gateway: state.0.gateway.url_for(peer, &parts.headers),
        })
    }
}

fn catalog_url(visit: &Visit, parts: &Parts) -> Result<String> {
    let hosts = header_text(&parts.headers, "x-forwarded-host").or(header_text(&parts.headers, "host"));
    // Each proxy may add a host. The first is the one that the browser asked for.
    let named = hosts.and_then(|hosts| hosts.split(',').next()?.trim().parse::<Authority>().ok());
    let host = named.or_else(|| parts.uri.authority().cloned());
    let host =
        host.ok_or_else(|| Error::invalid("The request names no host, so the catalog's address is unknown"))?;
    let scheme = if visit.cookies.is_secure { "https" } else { "http" };
    Ok(format!("{scheme}://{host}{}", visit.root.strip_suffix(ROOT).unwrap_or_default()))
}

async fn show(app: App, table: TablePage, addresses: Addresses) -> Result<Page> {
    table.tab(Connect::new(&table, addresses, app.no_auth))
}

impl Connect {
    fn new(table: &TablePage, addresses: Addresses, is_sign_in_off: bool) -> Result<Self> {
        let key = table.here.parameter("engine");
        let mut engines = ICEBERG_ENGINES.iter().chain(DELTA_ENGINES);
        let chosen = engines.find(|engine| key.as_deref().is_none_or(|key| key == engine.key));
        let chosen =
            chosen.ok_or_else(|| Error::new(ErrorKind::NotFound, "There is no snippet for that engine"))?;
        let reads_delta = DELTA_ENGINES.iter().any(|engine| engine.key == chosen.key);

        let (format, url) =
            if reads_delta { ("Delta", addresses.gateway) } else { ("Iceberg", addresses.catalog) };
        let target = url.map(|url| Target {
            url,
            warehouse: table.warehouse.clone(),
            table: table.entry.identifier.clone(),
            signs_in: !is_sign_in_off,
        });
        let credentials = match (is_sign_in_off, reads_delta) {
            (true, true) => "Sign-in is off, so any key works.",
            (true, false) => "Sign-in is off, so no credential is needed.",
            (false, true) => {
                "Replace MY_KEY_ID and MY_KEY_SECRET with a gateway key of a client that may read the table."
            }
            (false, false) => {
                "Replace MY_ID and MY_SECRET with the id and the secret of a client that may read the table."
            }
        };
        let link = |engine: &Engine| {
            Link::new(engine.name, table.here.with("engine", engine.key)).current_if(engine.key == chosen.key)
        };
        Ok(Self {
            groups: [
                ("As Iceberg", ICEBERG_ENGINES.iter().map(link).collect()),
                ("As Delta", DELTA_ENGINES.iter().map(link).collect()),
            ],
            title: format!("Read it as {format} with {}", chosen.name),
            credentials,
            snippets: target.as_ref().map(chosen.snippets).unwrap_or_default(),
            obstacle: target.err(),
        })
    }
}
