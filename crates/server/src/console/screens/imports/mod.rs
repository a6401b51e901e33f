//! Imports: the wizard that makes one and brings its tables in, and the pages that keep them current.

/// The route of a page below an import's own.
macro_rules! import_route {
    ($rest:literal) => {
        concat!("/console/warehouses/{warehouse}/imports/{name}", $rest)
    };
}

mod catalog_fields;
mod create;
mod list;
mod listing;
mod overview;
mod pick;
mod progress;
mod review;
mod schedule;
mod settings;
mod steps;
mod tables;

use axum::extract::FromRequestParts;
use http::request::Parts;
use sandur_catalog::PageRequest;
use sandur_core::error::{Error, Result};
use sandur_core::names::Identifier;
use sandur_operations::import::{ImportDetails, ImportSpec, ImportedTable, Mode, Origin};
use sandur_state::Id;
use sandur_state::access::Call;
use sandur_storage::Location;
use serde::Serialize;

use crate::Services;
use crate::console::address::{ApiPath, Url};
use crate::console::page::Trail;
use crate::console::parts::Pager;
use crate::error::ApiError;
use crate::extract::{InWarehouse, Named};
use crate::handler::RouterState;
use crate::routes::Route;

pub(super) fn routes() -> Vec<Route> {
    [
        create::routes(),
        list::routes(),
        listing::routes(),
        overview::routes(),
        pick::routes(),
        progress::routes(),
        review::routes(),
        schedule::routes(),
        settings::routes(),
        tables::routes(),
    ]
    .into_iter()
    .flatten()
    .collect()
}

/// The import in a page's path, which the caller may use.
struct Import {
    call: Call,
    warehouse: String,
    details: ImportDetails,
    connection_id: Id,
    /// The connection's folder.
    root: Location,
}

impl FromRequestParts<RouterState> for Import {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, state: &RouterState) -> Result<Self, ApiError> {
        let call = Call::from_request_parts(parts, state).await?;
        let InWarehouse(warehouse) = InWarehouse::from_request_parts(parts, state).await?;
        let Named(name) = Named::from_request_parts(parts, state).await?;
        Self::find(&state.0, call, warehouse, &name).await.map_err(ApiError)
    }
}

impl Import {
    async fn find(services: &Services, call: Call, warehouse: String, name: &str) -> Result<Self> {
        let details = services.imports.show(&call, &warehouse, name).await?;
        let connection = services.catalog.connections.named(&call, &details.spec.connection).await?;
        Ok(Self { call, warehouse, details, connection_id: connection.id, root: connection.settings.url })
    }

    fn spec(&self) -> &ImportSpec {
        &self.details.spec
    }

    fn name(&self) -> &str {
        &self.details.spec.name
    }

    fn has_catalog(&self) -> bool {
        self.details.spec.catalog.is_some()
    }

    fn tables(&self) -> &[ImportedTable] {
        self.details.tables.as_deref().unwrap_or_default()
    }

    fn url(&self) -> Url {
        list_url(&self.warehouse).name(self.name())
    }

    fn api_path(&self) -> ApiPath {
        ApiPath::warehouse(&self.warehouse).join("imports").name(self.name())
    }

    /// For a page below the import's.
    fn trail(&self) -> Trail {
        list_trail(&self.warehouse).then(self.name(), self.url())
    }

    /// A folder is named by its path in the connection.
    fn label_of(&self, source: &Origin) -> String {
        match source {
            Origin::Catalog(table) => table.to_string(),
            Origin::Folder { folder } => {
                let inside = folder.relative_to(&self.root).filter(|path| !path.is_empty());
                inside.unwrap_or(folder.as_str()).to_owned()
            }
        }
    }

    /// The name under which the browser keeps the picks. Another caller or another source starts with none.
    fn picks_name(&self) -> String {
        let catalog = self.spec().catalog.as_ref();
        let source = catalog.map_or(self.root.as_str(), |catalog| catalog.url.as_str());
        format!("sandur-picks {} {} {source}", self.call.caller.id, self.url().target())
    }
}

fn list_url(warehouse: &str) -> Url {
    Url::warehouse(warehouse).join("imports")
}

fn list_trail(warehouse: &str) -> Trail {
    Trail::of(warehouse, None).then("Imports", list_url(warehouse))
}

/// Each connection that the caller sees, as its name and its folder.
async fn connections(services: &Services, call: &Call) -> Result<Vec<(String, String)>> {
    let all = services.catalog.connections.list(call, &PageRequest::default()).await?;
    Ok(all.map(|settings| (settings.name, settings.url.to_string())).items)
}

fn identifier(namespace: &[String], name: &str) -> Result<Identifier> {
    Identifier::new(namespace.to_vec().try_into()?, name.to_owned())
}

/// What a checkbox stands for, as the API takes it.
fn key_of(value: &impl Serialize) -> Result<String> {
    serde_json::to_string(value).map_err(Error::internal)
}

fn mode_label(mode: Mode) -> &'static str {
    match mode {
        Mode::Copy => "Copy",
        Mode::Link => "Link",
        Mode::Register => "Register",
    }
}

/// The part of a list that `here` asks for.
fn page_of<T>(items: impl IntoIterator<Item = T>, here: &Url) -> Result<(Vec<T>, Pager)> {
    let pager = Pager::new(here, "after");
    let page = pager.request()?.of(items.into_iter().enumerate(), |(position, _)| format!("{position:010}"));
    let page = page.map(|(_, item)| item);
    Ok((page.items, pager.with_next(page.next_token)))
}
