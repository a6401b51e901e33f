//! The list of warehouses.

use askama::Template;
use sandur_core::error::Result;
use sandur_state::Warehouse;
use sandur_state::access::Call;

use crate::App;
use crate::console::address::Url;
use crate::console::icon::Icon;
use crate::console::page::Page;
use crate::console::parts::Pager;
use crate::routes::{Route, get};

pub(super) fn routes() -> Vec<Route> {
    vec![get("/console/warehouses", list)]
}

#[derive(Template)]
#[template(path = "warehouses.html")]
struct Warehouses {
    warehouses: Vec<Warehouse>,
    can_create: bool,
    pager: Pager,
}

pub(super) async fn list(app: App, call: Call, here: Url) -> Result<Page> {
    let pager = Pager::new(&here, "after");
    let page = app.catalog.namespaces.list_warehouses(&call, &pager.request()?).await?;
    let content = Warehouses {
        warehouses: page.items,
        can_create: call.caller.is_admin,
        pager: pager.with_next(page.next_token),
    };
    Page::new("Warehouses", &content)
}
