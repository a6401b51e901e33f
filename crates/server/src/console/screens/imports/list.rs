//! A warehouse's imports.

use askama::Template;
use sandur_core::error::Result;
use sandur_operations::import::ImportDetails;
use sandur_state::access::Call;

use super::list_url;
use super::schedule::describe;
use crate::App;
use crate::console::address::Url;
use crate::console::filters;
use crate::console::icon::Icon;
use crate::console::page::{Page, Trail};
use crate::console::parts::{Badge, Pager};
use crate::extract::InWarehouse;
use crate::routes::{Route, get};

pub(super) fn routes() -> Vec<Route> {
    vec![get("/console/warehouses/{warehouse}/imports", list)]
}

#[derive(Template)]
#[template(path = "imports/list.html")]
struct ListPage {
    rows: Vec<Row>,
    pager: Pager,
    new_url: Url,
}

struct Row {
    name: String,
    url: Url,
    catalog_url: Option<String>,
    connection: String,
    schedule: String,
    /// How it ended, and when.
    last_run: Option<(Badge, String)>,
}

async fn list(app: App, call: Call, InWarehouse(warehouse): InWarehouse, here: Url) -> Result<Page> {
    let pager = Pager::new(&here, "after");
    let listed = app.imports.list(&call, &warehouse, &pager.request()?).await?;
    let listed = listed.map(|ImportDetails { spec, last_run, .. }| Row {
        url: list_url(&warehouse).name(&spec.name),
        name: spec.name,
        catalog_url: spec.catalog.map(|catalog| catalog.url.to_string()),
        connection: spec.connection,
        schedule: describe(spec.schedule),
        last_run: last_run.map(|run| (Badge::of_job(run.status), run.finished_at)),
    });
    let content = ListPage {
        rows: listed.items,
        pager: pager.with_next(listed.next_token),
        new_url: Url::warehouse(&warehouse).join("new-import"),
    };
    Ok(Page::new("Imports", &content)?.under(Trail::of(&warehouse, None)))
}
