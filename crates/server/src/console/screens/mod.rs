//! The screens. Each has its routes, its handlers and its templates' types in one module.

mod actions;
mod browse;
mod columns;
mod job;
mod namespaces;
mod search;
mod sign_in;
mod table;
mod view;
mod warehouses;

use sandur_core::error::{Error, ErrorKind, Result};

use super::page::Page;
use crate::routes::{Route, get};

/// The one list of the console's routes, which feeds the router and the access test.
pub(crate) fn routes() -> Vec<Route> {
    [
        vec![get("/console/", warehouses::list), get("/console/{*rest}", no_such_page)],
        actions::routes(),
        browse::routes(),
        job::routes(),
        namespaces::routes(),
        search::routes(),
        sign_in::routes(),
        table::routes(),
        view::routes(),
        warehouses::routes(),
    ]
    .into_iter()
    .flatten()
    .collect()
}

async fn no_such_page() -> Result<Page> {
    Err(Error::new(ErrorKind::NotFound, "The console has no page at this address"))
}
