//! Picking the location to link: first a connection, and then one of its folders.

use askama::Template;
use sandur_core::error::Result;
use sandur_operations::ingest::files::{Deadline, Folder, Target};
use sandur_state::access::{Call, Level};
use sandur_storage::{ConnectionSettings, Location};

use super::require_linker;
use crate::App;
use crate::console::address::Url;
use crate::console::assets;
use crate::console::icon::Icon;
use crate::console::page::{Page, Trail};
use crate::console::parts::{Badge, Link, Pager};
use crate::extract::InWarehouse;

/// With this parameter, the page is only its list of folders, for which the store may be slow.
const LISTING: &str = "listing";
const AFTER: &str = "after";
/// How many of the folders above have a link.
const MAX_LINKED_LEVELS: usize = 16;

#[derive(Template)]
#[template(path = "link/connections.html")]
struct Connections {
    connections: Vec<(Url, ConnectionSettings)>,
    pager: Pager,
    add: Option<Url>,
    back: Url,
}

#[derive(Template)]
#[template(path = "link/directory.html")]
struct Directory {
    /// From the list of connections down to this directory.
    path: Vec<Link>,
    location: Location,
    choose: Url,
    listing: Url,
    back: Url,
}

#[derive(Template)]
#[template(path = "link/folders.html")]
struct Folders {
    rows: Vec<Row>,
    pager: Pager,
}

struct Row {
    name: String,
    /// `None` unless it is a table.
    format: Option<Badge>,
    /// Why that is not known.
    doubt: Option<String>,
    open: Url,
    choose: Url,
}

/// The addresses that the pages lead to.
struct Picker {
    here: Url,
    form: Url,
}

impl Picker {
    fn directory(&self, path: &str) -> Url {
        self.here.without(AFTER).with("path", path)
    }

    fn choice(&self, location: &Location, is_table: bool) -> Url {
        self.form.with("location", location).with("what", if is_table { "table" } else { "folder" })
    }

    fn row(&self, folder: Folder) -> Row {
        Row {
            name: folder.location.name().to_owned(),
            format: folder.format.map(Badge::of_format),
            open: self.directory(&folder.path),
            choose: self.choice(&folder.location, folder.format.is_some() || folder.error.is_some()),
            doubt: folder.error.map(|error| error.details),
        }
    }
}

pub(super) async fn browse(
    app: App,
    call: Call,
    InWarehouse(warehouse): InWarehouse,
    here: Url,
) -> Result<Page> {
    require_linker(&app, &call, &warehouse).await?;
    let form = here.parameter("then").and_then(|target| Url::parse(&target));
    let form = form.unwrap_or_else(|| Url::warehouse(&warehouse).join("link"));
    let picker = Picker { here: here.without(LISTING), form };
    let page = match here.parameter("connection") {
        Some(connection) => {
            show_directory(&app, &call, &picker, &connection, here.parameter(LISTING).is_some()).await?
        }
        None => list_connections(&app, &call, &picker).await?,
    };
    Ok(page.under(Trail::of(&warehouse, None).then("Link", picker.form)).with_asset(assets::ADD_DATA_CSS))
}

async fn list_connections(app: &App, call: &Call, picker: &Picker) -> Result<Page> {
    let pager = Pager::new(&picker.here, AFTER);
    let page = app.catalog.connections.list(call, &pager.request()?).await?;
    let first_page = picker.here.without(AFTER);
    let with_url = |settings: ConnectionSettings| (first_page.with("connection", &settings.name), settings);
    let content = Connections {
        connections: page.items.into_iter().map(with_url).collect(),
        pager: pager.with_next(page.next_token),
        add: call.caller.is_admin.then(|| Url::at("new-connection").with("then", first_page.target())),
        back: picker.form.clone(),
    };
    Page::new("Choose a connection", &content)
}

async fn show_directory(
    app: &App,
    call: &Call,
    picker: &Picker,
    connection: &str,
    is_listing: bool,
) -> Result<Page> {
    let root = app.catalog.connections.named(call, connection).await?.settings.url;
    let top = if root.is_onelake_item() { "Tables" } else { "" };
    let path = picker.here.parameter("path").unwrap_or_else(|| top.to_owned());
    if is_listing {
        return list_folders(app, call, picker, connection, &path).await;
    }
    let start = picker.here.without(AFTER).without("path");
    let mut links = vec![Link::new("Connections", start.without("connection")), Link::new(connection, start)];
    let names: Vec<&str> = path.split('/').filter(|name| !name.is_empty()).collect();
    let location = root.join(&names.join("/"))?;
    for (depth, name) in names.iter().enumerate().skip(names.len().saturating_sub(MAX_LINKED_LEVELS)) {
        links.push(Link::new(name, picker.directory(&names[..=depth].join("/"))));
    }
    let content = Directory {
        path: links,
        choose: picker.choice(&location, false),
        location,
        listing: picker.here.with(LISTING, true),
        back: picker.form.clone(),
    };
    Page::new("Choose a folder", &content)
}

async fn list_folders(app: &App, call: &Call, picker: &Picker, connection: &str, path: &str) -> Result<Page> {
    let pager = Pager::new(&picker.here, AFTER);
    let request = pager.request()?;
    let target =
        Target::open(&app.catalog, call, connection, path, Level::Read, Deadline::after(None)?).await?;
    let page = target.folders(&request).await?;
    let rows = page.items.into_iter().map(|folder| picker.row(folder)).collect();
    Page::new("Folders", &Folders { rows, pager: pager.with_next(page.next_token) })
}
