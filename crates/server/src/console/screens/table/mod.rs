//! What a table's pages share: finding the table, its header, its tabs and its menu of actions.

mod chart;
mod connect;
mod files;
mod formats;
mod history;
mod overview;
mod preview;
mod snippets;
mod state;

use askama::Template;
use axum::extract::FromRequestParts;
use http::request::Parts;
use sandur_catalog::kinds::format_of;
use sandur_catalog::{EntryType, TableAction};
use sandur_core::error::{Error, Result};
use sandur_core::names::Identifier;
use sandur_state::Entry;
use sandur_state::access::{Call, ExpectedEntry, Level};

use crate::console::address::{ApiPath, Url};
use crate::console::assets;
use crate::console::page::{Page, Trail};
use crate::console::parts::{Badge, Failure, Link};
use crate::console::visit::Visit;
use crate::error::ApiError;
use crate::extract::InWarehouse;
use crate::handler::RouterState;
use crate::routes::Route;

const TABS: &[Item] = &[
    item("Overview", "", &[]),
    item("Preview", "preview", &[]),
    item("Formats", "formats", &[]),
    item("History", "history", &[]),
    item("Files", "files", &[]),
    item("Upkeep", "upkeep", &[]),
    item("Grants", "grants", &[TableAction::Grant]),
    item("Connect", "connect", &[]),
];

/// The menu in the header.
const ACTIONS: &[Item] = &[
    item("Optimize", "optimize", &[TableAction::Optimize]),
    item("Vacuum", "vacuum", &[TableAction::Vacuum]),
    // It starts with the choice of a version.
    item("Roll back", "history", &[TableAction::RollBack]),
    item("Compare", "compare", &[]),
    item("Mirror", "mirror", &[TableAction::Mirror]),
    item("Options", "options", &[TableAction::ChangeOptions, TableAction::SetProperties]),
    item("Adopt", "adopt", &[TableAction::Adopt]),
    item("Rename", "rename", &[TableAction::Rename]),
    item("Drop", "drop", &[TableAction::Drop]),
];

/// A route below a table's, as `table_route!("/history")`.
macro_rules! table_route {
    ($rest:literal) => {
        concat!("/console/warehouses/{warehouse}/namespaces/{namespace}/tables/{table}", $rest)
    };
}
use table_route;

pub(super) fn routes() -> Vec<Route> {
    [
        connect::routes(),
        files::routes(),
        formats::routes(),
        history::routes(),
        overview::routes(),
        preview::routes(),
    ]
    .into_iter()
    .flatten()
    .collect()
}

struct Item {
    label: &'static str,
    path: &'static str,
    /// It is shown to those who may do one of these or, without any, to every reader.
    needs: &'static [TableAction],
}

const fn item(label: &'static str, path: &'static str, needs: &'static [TableAction]) -> Item {
    Item { label, path, needs }
}

/// The table in a page's path. The caller holds `read` on it.
pub(super) struct TablePage {
    pub call: Call,
    pub warehouse: String,
    pub entry: Entry,
    pub here: Url,
    actions: Vec<TableAction>,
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
        let entry = found.map_err(ApiError)?;
        Visit::of(parts)?.expect_entry(ExpectedEntry { name: identifier, id: entry.id });
        let actions = state.0.catalog.actions_on(&call, &warehouse, &entry).await.map_err(ApiError)?;
        Ok(Self { call, warehouse, entry, here, actions })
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

    /// As [`Self::holds`], but also by the table's kind and its connection.
    pub fn offers(&self, action: TableAction) -> bool {
        self.actions.contains(&action)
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
            actions: self.upload_link().into_iter().chain(self.links(ACTIONS)).collect(),
            html: content.render().map_err(Error::internal)?,
        };
        // The first tab is the table's own page.
        let page = match tabs.iter().skip(1).find(|tab| tab.is_current) {
            Some(tab) => Page::new(&tab.label, &shell)?.under(self.trail()),
            None => Page::new(&identifier.name, &shell)?
                .under(Trail::of(&self.warehouse, Some(&identifier.namespace))),
        };
        Ok(page.with_asset(assets::TABLE_TABS_CSS))
    }

    /// A slow section of a tab, for `ui::fragment`. Without scripts it is opened as a page.
    fn section(&self, title: &str, content: &impl Template) -> Result<Page> {
        Ok(Page::new(title, content)?.under(self.trail()).with_asset(assets::TABLE_TABS_CSS))
    }

    fn upload_link(&self) -> Option<Link> {
        let Identifier { namespace, name } = &self.entry.identifier;
        let upload = Url::warehouse(&self.warehouse).join("upload");
        let url = upload.with("namespace", namespace.path()).with("table", name);
        self.offers(TableAction::PostRows).then(|| Link::new("Upload rows", url))
    }

    fn links(&self, items: &[Item]) -> Vec<Link> {
        let url = |item: &Item| if item.path.is_empty() { self.url() } else { self.url().join(item.path) };
        let shown = items
            .iter()
            .filter(|item| item.needs.is_empty() || item.needs.iter().any(|&action| self.offers(action)));
        shown.map(|item| Link::new(item.label, url(item))).collect()
    }
}
