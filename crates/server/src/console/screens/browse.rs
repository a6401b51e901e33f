//! A warehouse or a namespace, with what is in it.

use askama::Template;
use sandur_catalog::kinds::format_of_kind;
use sandur_catalog::{ChildNamespace, ContentsRequest, FollowedFolder};
use sandur_core::error::Result;
use sandur_core::names::{Identifier, NamespaceName};
use sandur_state::access::{Call, Level};
use sandur_state::{ListedEntry, Properties};

use crate::App;
use crate::console::address::Url;
use crate::console::icon::Icon;
use crate::console::page::{Page, Trail};
use crate::console::parts::{Badge, Failure, Pager};
use crate::extract::InWarehouse;
use crate::routes::{Route, get};

pub(super) fn routes() -> Vec<Route> {
    vec![
        get("/console/warehouses/{warehouse}", warehouse),
        get("/console/warehouses/{warehouse}/namespaces/{namespace}", namespace),
    ]
}

#[derive(Template)]
#[template(path = "warehouse.html")]
struct WarehousePage {
    name: String,
    url: Url,
    location: String,
    can_manage: bool,
    lists: Lists,
}

#[derive(Template)]
#[template(path = "namespace.html")]
struct NamespacePage {
    name: String,
    url: Url,
    folder: Option<FollowedFolder>,
    properties: Properties,
    can_add: bool,
    can_drop: bool,
    lists: Lists,
}

/// Shown by `parts/lists.html`.
struct Lists {
    namespaces: Vec<(Url, ChildNamespace)>,
    tables: Vec<TableRow>,
    views: Vec<(Url, String)>,
    namespace_pager: Pager,
    table_pager: Pager,
    view_pager: Pager,
    folder_failure: Option<Failure>,
}

struct TableRow {
    name: String,
    url: Url,
    format: Badge,
    kind: Badge,
}

async fn warehouse(app: App, call: Call, InWarehouse(name): InWarehouse, here: Url) -> Result<Page> {
    let found = app.catalog.namespaces.warehouse(&call, &name).await?;
    let lists = Lists::read(&app, &call, &name, None, &here).await?;
    let content = WarehousePage {
        url: Url::warehouse(&name),
        location: found.area.folder.to_string(),
        can_manage: call.caller.holds(Level::Manage, &[found.id]),
        name,
        lists,
    };
    Ok(Page::new(&content.name, &content)?.under(Trail::start("Warehouses", Url::at("warehouses"))))
}

async fn namespace(
    app: App,
    call: Call,
    InWarehouse(warehouse): InWarehouse,
    name: NamespaceName,
    here: Url,
) -> Result<Page> {
    let facts = app.catalog.namespaces.facts(&call, &warehouse, &name).await?;
    let lists = Lists::read(&app, &call, &warehouse, Some(&name), &here).await?;
    let can_manage = call.caller.holds(Level::Manage, &facts.lineage);
    let content = NamespacePage {
        name: name.last_level().to_owned(),
        url: Url::warehouse(&warehouse).namespace(&name),
        can_add: can_manage && facts.folder.as_ref().is_none_or(|folder| !folder.is_read_only),
        can_drop: can_manage && facts.folder.as_ref().is_none_or(|folder| !folder.is_discovered),
        folder: facts.folder,
        properties: facts.properties,
        lists,
    };
    Ok(Page::new(&content.name, &content)?.under(Trail::of(&warehouse, name.parent().as_ref())))
}

impl Lists {
    async fn read(
        app: &App,
        call: &Call,
        warehouse: &str,
        namespace: Option<&NamespaceName>,
        here: &Url,
    ) -> Result<Self> {
        let namespace_pager = Pager::new(here, "namespaces-after");
        let table_pager = Pager::new(here, "tables-after");
        let view_pager = Pager::new(here, "views-after");
        let request = ContentsRequest {
            namespaces: namespace_pager.request()?,
            tables: table_pager.request()?,
            views: view_pager.request()?,
        };
        let contents = app.catalog.namespaces.contents(call, warehouse, namespace, &request).await?;
        let root = Url::warehouse(warehouse);
        let children = contents.namespaces.items.into_iter();
        let mut lists = Self {
            namespaces: children.map(|child| (root.namespace(&child.name), child)).collect(),
            tables: Vec::new(),
            views: Vec::new(),
            namespace_pager: namespace_pager.with_next(contents.namespaces.next_token),
            table_pager: table_pager.with_next(contents.tables.next_token),
            view_pager: view_pager.with_next(contents.views.next_token),
            folder_failure: contents.folder_failure.map(|error| Failure::new(error, &call.request_id)),
        };
        let Some(namespace) = namespace else { return Ok(lists) };
        let identifier = |name: &str| Identifier { namespace: namespace.clone(), name: name.to_owned() };
        for ListedEntry { name, kind, is_linked, .. } in contents.tables.items {
            lists.tables.push(TableRow {
                url: root.table(&identifier(&name)),
                format: Badge::of_format(format_of_kind(kind)),
                kind: Badge::of_kind(kind, is_linked),
                name,
            });
        }
        for view in contents.views.items {
            lists.views.push((root.view(&identifier(&view.name)), view.name));
        }
        Ok(lists)
    }

    /// A later page that has become empty keeps its card, for the link to the first.
    fn has_namespaces(&self) -> bool {
        !self.namespaces.is_empty() || self.namespace_pager.token().is_some()
    }

    fn has_tables(&self) -> bool {
        !self.tables.is_empty() || self.table_pager.token().is_some()
    }

    fn has_views(&self) -> bool {
        !self.views.is_empty() || self.view_pager.token().is_some()
    }

    fn is_empty(&self) -> bool {
        !(self.has_namespaces() || self.has_tables() || self.has_views())
    }
}
