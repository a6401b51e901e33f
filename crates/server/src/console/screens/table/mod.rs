//! What a table's pages share: finding the table, its header, its tabs and its menu of actions.

mod overview;

use askama::Template;
use axum::extract::FromRequestParts;
use http::request::Parts;
use sandur_catalog::EntryType;
use sandur_catalog::kinds::format_of;
use sandur_core::error::{Error, Result};
use sandur_core::names::Identifier;
use sandur_state::Entry;
use sandur_state::access::{Call, Level};

use crate::console::address::{ApiPath, Url};
use crate::console::page::{Page, Trail};
use crate::console::parts::{Badge, Failure, Link};
use crate::error::ApiError;
use crate::extract::InWarehouse;
use crate::handler::RouterState;
use crate::routes::Route;

const TABS: &[Item] = &[Item { label: "Columns", path: "", needs: Level::Read, applies: any_table }];

/// The menu in the header. Each leads to a form.
const ACTIONS: &[Item] = &[];

/// A route below a table's, as `table_route!("/history")`.
macro_rules! table_route {
    ($rest:literal) => {
        concat!("/console/warehouses/{warehouse}/namespaces/{namespace}/tables/{table}", $rest)
    };
}
use table_route;

pub(super) fn routes() -> Vec<Route> {
    [overview::routes()].into_iter().flatten().collect()
}

/// A link that is shown to those who hold `needs`, on the tables that it `applies` to.
struct Item {
    label: &'static str,
    path: &'static str,
    needs: Level,
    applies: fn(&Entry) -> bool,
}

fn any_table(_: &Entry) -> bool {
    true
}

/// The table in a page's path. The caller holds `read` on it.
pub(super) struct TablePage {
    pub call: Call,
    pub warehouse: String,
    pub entry: Entry,
    pub here: Url,
}

#[derive(Template)]
#[template(path = "table/shell.html")]
struct Shell<'a> {
    name: &'a str,
    format: Badge,
    kind: Badge,
    tabs: &'a [Link],
    actions: Vec<Link>,
    html: String,
}

impl FromRequestParts<RouterState> for TablePage {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, state: &RouterState) -> Result<Self, ApiError> {
        let call = Call::from_request_parts(parts, state).await?;
        let InWarehouse(warehouse) = InWarehouse::from_request_parts(parts, state).await?;
        let identifier = Identifier::from_request_parts(parts, state).await?;
        let here = Url::from_request_parts(parts, state).await?;
        let namespaces = &state.0.catalog.namespaces;
        let found = namespaces.entry(&call, &warehouse, &identifier, EntryType::Table, Level::Read).await;
        Ok(Self { entry: found.map_err(ApiError)?, call, warehouse, here })
    }
}

impl TablePage {
    pub fn url(&self) -> Url {
        Url::warehouse(&self.warehouse).table(&self.entry.identifier)
    }

    /// Where our own routes for the table are.
    pub fn api_path(&self) -> ApiPath {
        ApiPath::warehouse(&self.warehouse).table(&self.entry.identifier)
    }

    /// For a page below the table's, such as an action's form.
    pub fn trail(&self) -> Trail {
        Trail::of_table(&self.warehouse, &self.entry.identifier)
    }

    /// For choosing what to offer. The API decides what is allowed.
    pub fn holds(&self, level: Level) -> bool {
        self.call.caller.holds(level, &self.entry.lineage)
    }

    /// A tab's page. If its content can't be had, the error takes its place and the other tabs stay within reach.
    pub fn tab(&self, content: Result<impl Template>) -> Result<Page> {
        match content {
            Ok(content) => self.around(&content),
            Err(error) => Ok(self.around(&Failure::new(error.clone(), &self.call.request_id))?.failed(error)),
        }
    }

    fn around(&self, content: &impl Template) -> Result<Page> {
        let Entry { identifier, kind, shortcut, .. } = &self.entry;
        let mut tabs = self.links(TABS);
        Link::mark_nearest(tabs.iter_mut(), &self.here);
        let shell = Shell {
            name: &identifier.name,
            format: Badge::of_format(format_of(&self.entry)),
            kind: Badge::of_kind(*kind, shortcut.is_some()),
            tabs: &tabs,
            actions: self.links(ACTIONS),
            html: content.render().map_err(Error::internal)?,
        };
        // The first tab is the table's own page.
        Ok(match tabs.iter().skip(1).find(|tab| tab.is_current) {
            Some(tab) => Page::new(&tab.label, &shell)?.under(self.trail()),
            None => Page::new(&identifier.name, &shell)?
                .under(Trail::of(&self.warehouse, Some(&identifier.namespace))),
        })
    }

    fn links(&self, items: &[Item]) -> Vec<Link> {
        let url = |item: &Item| if item.path.is_empty() { self.url() } else { self.url().join(item.path) };
        let shown = items.iter().filter(|item| self.holds(item.needs) && (item.applies)(&self.entry));
        shown.map(|item| Link::new(item.label, url(item))).collect()
    }
}
