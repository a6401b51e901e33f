//! The screens. Each has its routes, its handlers and its templates' types in one module.

mod actions;
mod admin;
mod browse;
mod columns;
mod connections;
mod destination;
mod fields;
mod home;
mod imports;
mod job;
mod link;
mod names;
mod namespaces;
mod problems;
mod search;
mod shortcut_options;
mod sign_in;
mod table;
mod upload;
mod view;
mod view_changes;
mod warehouses;

use sandur_core::error::{Error, ErrorKind, Result};

#[cfg(feature = "testing")]
pub use self::names::fuzz;
use super::page::Page;
use crate::routes::{Route, get};

/// The one list of the console's routes, which feeds the router and the access test.
pub(crate) fn routes() -> Vec<Route> {
    [
        vec![get("/console/{*rest}", no_such_page)],
        actions::routes(),
        admin::routes(),
        browse::routes(),
        connections::routes(),
        home::routes(),
        imports::routes(),
        job::routes(),
        link::routes(),
        namespaces::routes(),
        problems::routes(),
        search::routes(),
        sign_in::routes(),
        table::routes(),
        upload::routes(),
        view::routes(),
        view_changes::routes(),
        warehouses::routes(),
    ]
    .into_iter()
    .flatten()
    .collect()
}

async fn no_such_page() -> Result<Page> {
    Err(Error::new(ErrorKind::NotFound, "The console has no page at this address"))
}
