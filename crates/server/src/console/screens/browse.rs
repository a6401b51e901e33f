//! A warehouse or a namespace, with what is in it.

use askama::Template;
use askama::filters::HtmlSafe;
use sandur_catalog::convert::Status;
use sandur_catalog::shortcuts::Format;
use sandur_catalog::{FollowedFolder, NamespaceFacts, NamespaceItem, SearchResultKind};
use sandur_core::error::Result;
use sandur_core::names::{Identifier, NamespaceName};
use sandur_state::Properties;
use sandur_state::access::{Call, Level};

use super::home::filtered_by_namespace;
use super::problems::Problems;
use crate::App;
use crate::console::address::Url;
use crate::console::form::Form;
use crate::console::icon::Icon;
use crate::console::page::{Page, Trail};
use crate::console::parts::{Badge, Link, Pager, Tone};
use crate::extract::InWarehouse;
use crate::routes::{Route, get};

const LINK: &str = "Link a table or a folder";
const UPLOAD: &str = "Upload a file";
const IMPORT: &str = "Import tables";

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
    location: String,
    buttons: Buttons,
    rows: Vec<Row>,
    pager: Pager,
}

#[derive(Template)]
#[template(path = "namespace.html")]
struct NamespacePage {
    name: String,
    folder: Option<FollowedFolder>,
    /// Those of its folder.
    problems: Problems,
    properties: Properties,
    buttons: Buttons,
    rows: Vec<Row>,
    pager: Pager,
}

#[derive(Template)]
#[template(path = "parts/browse_buttons.html")]
struct Buttons {
    new_namespace: Option<Url>,
    add_tables: Vec<Link>,
    more: Vec<Link>,
}

impl HtmlSafe for Buttons {}

/// A namespace, a table or a view.
struct Row {
    icon: Icon,
    name: String,
    url: Url,
    format: Option<Badge>,
    kind: Badge,
    /// That a table is unreadable, or else how its last conversion went.
    state: Option<Badge>,
    /// Where to read what is wrong.
    cause: Option<Url>,
}

async fn warehouse(app: App, call: Call, InWarehouse(name): InWarehouse, here: Url) -> Result<Page> {
    let found = app.catalog.namespaces.warehouse(&call, &name).await?;
    let pager = Pager::new(&here, "after");
    let page = app.catalog.browse_warehouse(&call, &name, &pager.request()?).await?;
    let root = Url::warehouse(&name);
    let rows = page.items.into_iter().map(|item| -> Result<Row> {
        Ok(Row::of_namespace(&root, &NamespaceName::try_from(vec![item.name])?, item.linked))
    });
    let content = WarehousePage {
        location: found.area.folder.to_string(),
        buttons: Buttons::of_warehouse(&call, &name, call.caller.holds(Level::Manage, &[found.id])),
        rows: rows.collect::<Result<Vec<Row>>>()?,
        pager: pager.with_next(page.next_token),
        name,
    };
    Ok(Page::new(&content.name, &content)?.under(Trail::start("Warehouses", Url::at("warehouses"))))
}

async fn namespace(
    app: App,
    call: Call,
    InWarehouse(warehouse): InWarehouse,
    name: NamespaceName,
    form: Form,
) -> Result<Page> {
    let facts = app.catalog.namespaces.facts(&call, &warehouse, &name).await?;
    let pager = Pager::new(&form.action, "after");
    let listing = app.catalog.browse(&call, &warehouse, &name, &pager.request()?).await?;
    let root = Url::warehouse(&warehouse);
    let rows = listing.items.into_iter().map(|item| Row::of_item(&root, &name, item));
    let content = NamespacePage {
        name: name.last_level().to_owned(),
        buttons: Buttons::of_namespace(&call, &warehouse, &name, &facts),
        folder: facts.folder,
        problems: Problems::of_folder(listing.problem.as_ref(), &form),
        properties: facts.properties,
        rows: rows.collect::<Result<Vec<Row>>>()?,
        pager: pager.with_next(listing.next_page_token),
    };
    Ok(Page::new(&content.name, &content)?.under(Trail::of(&warehouse, name.parent().as_ref())))
}

/// The links whose condition holds.
fn offered<const N: usize>(links: [(bool, &str, Url); N]) -> Vec<Link> {
    links.into_iter().filter(|link| link.0).map(|(_, label, url)| Link::new(label, url)).collect()
}

impl Buttons {
    fn of_warehouse(call: &Call, warehouse: &str, manages: bool) -> Self {
        let root = Url::warehouse(warehouse);
        let is_admin = call.caller.is_admin;
        Self {
            new_namespace: manages.then(|| root.join("new-namespace")),
            add_tables: offered([
                (manages, LINK, root.join("link")),
                (manages, UPLOAD, root.join("upload")),
                (manages, IMPORT, root.join("new-import")),
            ]),
            more: offered([
                (manages, "Grants", root.join("grants")),
                (true, "Dropped tables", root.join("dropped-tables")),
                (is_admin, "Audit log", Url::at("audit").with("warehouse", warehouse)),
                (is_admin, "Settings", root.join("settings")),
            ]),
        }
    }

    fn of_namespace(call: &Call, warehouse: &str, name: &NamespaceName, facts: &NamespaceFacts) -> Self {
        let root = Url::warehouse(warehouse);
        let url = root.namespace(name);
        let caller = &call.caller;
        let manages = caller.holds(Level::Manage, &facts.lineage);
        let writes = caller.holds(Level::Write, &facts.lineage);
        let manages_warehouse = facts.lineage.first().is_some_and(|id| caller.holds(Level::Manage, &[*id]));
        let takes_more = facts.folder.as_ref().is_none_or(|folder| !folder.is_read_only);
        let is_discovered = facts.folder.as_ref().is_some_and(|folder| folder.is_discovered);
        let audit = Url::at("audit").with("warehouse", warehouse);
        Self {
            new_namespace: (manages && takes_more).then(|| url.join("new-namespace")),
            add_tables: offered([
                (manages && takes_more, LINK, root.join("link").with("namespace", name.path())),
                (writes && takes_more, UPLOAD, root.join("upload").with("namespace", name.path())),
                (manages_warehouse && takes_more, IMPORT, root.join("new-import")),
            ]),
            more: offered([
                (true, "Activity", filtered_by_namespace(&root.join("activity"), name)),
                (manages && facts.folder.is_some() && !is_discovered, "Options", url.join("options")),
                (manages, "Grants", url.join("grants")),
                (manages, "Dropped tables", root.join("dropped-tables")),
                (caller.is_admin, "Audit log", filtered_by_namespace(&audit, name)),
                (manages && !is_discovered, "Drop", url.join("drop")),
            ]),
        }
    }
}

impl Row {
    fn new(icon: Icon, name: &str, url: Url, kind: Badge) -> Self {
        Self { icon, name: name.to_owned(), url, format: None, kind, state: None, cause: None }
    }

    fn of_namespace(root: &Url, name: &NamespaceName, is_linked: bool) -> Self {
        let kind = Badge::new(if is_linked { "Linked folder" } else { "Namespace" }, Tone::Neutral);
        Self::new(Icon::Namespace, name.last_level(), root.namespace(name), kind)
    }

    fn of_item(root: &Url, parent: &NamespaceName, item: NamespaceItem) -> Result<Self> {
        if item.kind == SearchResultKind::Namespace {
            return Ok(Self::of_namespace(root, &parent.child(&item.name)?, item.linked));
        }
        let entry = Identifier { namespace: parent.clone(), name: item.name };
        let (Some(kind), Some(format)) = (item.table_kind, item.format) else {
            return Ok(Self::new(
                Icon::View,
                &entry.name,
                root.view(&entry),
                Badge::new("View", Tone::Neutral),
            ));
        };
        let url = root.table(&entry);
        let has_failed = item.conversion == Some(Status::Failed);
        let (state, cause) = if item.problem.is_some() {
            (Some(Badge::new("Unreadable table", Tone::Bad)), Some(url.clone()))
        } else {
            let badge = item.conversion.and_then(|status| conversion_badge(format, status));
            (badge, has_failed.then(|| url.join("formats")))
        };
        Ok(Self {
            format: Some(Badge::of_format(format)),
            state,
            cause,
            ..Self::new(Icon::Table, &entry.name, url, Badge::of_kind(kind, item.linked))
        })
    }
}

/// `None` for a table that nobody has asked for in its other format.
fn conversion_badge(own: Format, status: Status) -> Option<Badge> {
    let other = match own {
        Format::Delta => "Iceberg",
        Format::Iceberg => "Delta",
    };
    match status {
        Status::Pending => None,
        Status::Running => Some(Badge::new(format!("Converting to {other}"), Tone::Info)),
        Status::Succeeded => Some(Badge::new(format!("Ready as {other}"), Tone::Good)),
        Status::Failed => Some(Badge::new(format!("Failed as {other}"), Tone::Bad)),
    }
}
