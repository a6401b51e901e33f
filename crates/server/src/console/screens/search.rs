//! Finding a warehouse's namespaces, tables and views by part of their name.

use askama::Template;
use sandur_catalog::{SearchResult, SearchResultKind};
use sandur_core::error::Result;
use sandur_core::names::Identifier;
use sandur_state::access::Call;

use crate::App;
use crate::console::address::Url;
use crate::console::icon::Icon;
use crate::console::page::{Page, Trail};
use crate::console::parts::{Badge, Pager, Tone};
use crate::extract::InWarehouse;
use crate::routes::{Route, get};

pub(super) fn routes() -> Vec<Route> {
    vec![get("/console/warehouses/{warehouse}/search", search)]
}

#[derive(Template)]
#[template(path = "search.html")]
struct SearchPage {
    warehouse: String,
    text: String,
    matches: Vec<Match>,
    pager: Pager,
}

struct Match {
    icon: Icon,
    name: String,
    url: Url,
    /// The namespace that it is in, or nothing at the top.
    within: String,
    what: &'static str,
    badges: Vec<Badge>,
}

async fn search(app: App, call: Call, InWarehouse(warehouse): InWarehouse, here: Url) -> Result<Page> {
    let text = here.parameter("q").unwrap_or_default().trim().to_owned();
    let mut pager = Pager::new(&here, "after");
    let mut matches = Vec::new();
    if text.is_empty() {
        app.catalog.namespaces.warehouse(&call, &warehouse).await?;
    } else {
        let page = app.catalog.search.find(&call, &warehouse, &text, &pager.request()?).await?;
        let root = Url::warehouse(&warehouse);
        matches.extend(page.items.into_iter().map(|found| Match::new(&root, found)));
        pager = pager.with_next(page.next_token);
    }
    let trail = Trail::of(&warehouse, None);
    Ok(Page::new("Search", &SearchPage { warehouse, text, matches, pager })?.under(trail))
}

impl Match {
    fn new(root: &Url, found: SearchResult) -> Self {
        let mut badges: Vec<Badge> = found.format.into_iter().map(Badge::of_format).collect();
        if found.linked {
            badges.push(Badge::new("Linked", Tone::Neutral));
        }
        let Some(name) = found.name else {
            return Self {
                icon: Icon::Namespace,
                name: found.namespace.last_level().to_owned(),
                url: root.namespace(&found.namespace),
                within: found.namespace.parent().map(|parent| parent.to_string()).unwrap_or_default(),
                what: "Namespace",
                badges,
            };
        };
        let entry = Identifier { namespace: found.namespace, name };
        let (icon, what, url) = match found.kind {
            SearchResultKind::View => (Icon::View, "View", root.view(&entry)),
            SearchResultKind::Table | SearchResultKind::Namespace => {
                (Icon::Table, "Table", root.table(&entry))
            }
        };
        Self { icon, within: entry.namespace.to_string(), name: entry.name, url, what, badges }
    }
}
