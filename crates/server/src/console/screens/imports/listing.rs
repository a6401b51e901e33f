//! One page of a remote namespace or of a folder, with a checkbox for each table. It is a fragment of the picks' page.

use std::collections::HashSet;

use askama::Template;
use sandur_catalog::remote::{Listing, RemotePage};
use sandur_core::error::Result;
use sandur_core::names::{Identifier, NamespaceName};
use sandur_operations::import::Origin;
use sandur_operations::ingest::files::{Deadline, Target};
use sandur_state::access::Level;
use serde_json::json;

use super::{Import, key_of};
use crate::App;
use crate::console::address::Url;
use crate::console::icon::Icon;
use crate::console::page::Page;
use crate::console::parts::{Badge, Link, Pager, Tone};
use crate::routes::{Route, get};

const PAGE_SIZE: usize = 100;
/// The parameter with the namespace, or with the path in the connection.
const INSIDE: &str = "in";
const NAMESPACES_AFTER: &str = "namespaces-after";
const AFTER: &str = "after";
/// The top of a lakehouse isn't listed: an empty path there means its `Files`.
const LAKEHOUSE_FOLDERS: [&str; 2] = ["Tables", "Files"];

pub(super) fn routes() -> Vec<Route> {
    vec![get(import_route!("/listing"), show)]
}

#[derive(Template)]
#[template(path = "imports/listing.html")]
struct ListingPart {
    /// From the top down to what is listed.
    path: Vec<Link>,
    sections: Vec<Section>,
    /// Why the namespaces in this one are not listed. Some catalogs have no nested ones, and refuse.
    nested_failure: Option<String>,
}

struct Section {
    title: &'static str,
    rows: Vec<Row>,
    pager: Pager,
}

impl Section {
    /// An empty page keeps its section if it leads to another.
    fn unless_empty(
        title: &'static str,
        rows: Vec<Row>,
        pager: Pager,
        next_token: Option<String>,
    ) -> Option<Self> {
        let is_shown = !rows.is_empty() || next_token.is_some() || pager.token().is_some();
        is_shown.then(|| Self { title, rows, pager: pager.with_next(next_token) })
    }
}

struct Row {
    name: String,
    icon: Icon,
    /// `None` for what can't be ticked.
    key: Option<String>,
    /// `None` for a table.
    url: Option<Url>,
    badges: Vec<Badge>,
}

/// `page`, showing the same part of the source as `other`.
pub(super) fn at_position_of(mut page: Url, other: &Url) -> Url {
    for parameter in [INSIDE, NAMESPACES_AFTER, AFTER] {
        if let Some(value) = other.parameter(parameter) {
            page = page.with(parameter, value);
        }
    }
    page
}

async fn show(app: App, import: Import, here: Url) -> Result<Page> {
    // Its links lead to the page that it is a part of.
    let here = at_position_of(import.url().join("pick"), &here);
    let mut content = if import.has_catalog() {
        of_catalog(&app, &import, &here).await?
    } else {
        of_folder(&app, &import, &here).await?
    };
    let imported = import.tables().iter().map(|table| key_of(&table.source));
    let imported = imported.collect::<Result<HashSet<_>>>()?;
    for row in content.sections.iter_mut().flat_map(|section| &mut section.rows) {
        if row.key.as_ref().is_some_and(|key| imported.contains(key)) {
            row.badges.push(Badge::new("Imported", Tone::Good));
        }
    }
    if let Some(last) = content.path.last_mut() {
        last.is_current = true;
    }
    Ok(Page::new("Source", &content)?.under(import.trail()))
}

fn inside(import: &Import, path: &str) -> Url {
    import.url().join("pick").with(INSIDE, path)
}

async fn browse(app: &App, import: &Import, listing: Listing<'_>, pager: &Pager) -> Result<RemotePage> {
    let names = (import.warehouse.as_str(), import.name());
    let token = pager.token();
    app.imports.browse(&import.call, names, listing, token.as_deref(), Some(PAGE_SIZE)).await
}

async fn of_catalog(app: &App, import: &Import, here: &Url) -> Result<ListingPart> {
    let parent = here.parameter(INSIDE).filter(|path| !path.is_empty());
    let parent = parent.map(|path| NamespaceName::from_path(&path)).transpose()?;
    let mut path = vec![Link::new("Catalog", inside(import, ""))];
    for level in parent.iter().flat_map(NamespaceName::prefixes) {
        path.push(Link::new(level.last_level(), inside(import, &level.path())));
    }
    let namespaces = namespaces_in(app, import, parent.as_ref(), here).await;
    let Some(parent) = parent else {
        return Ok(ListingPart { path, sections: namespaces?.into_iter().collect(), nested_failure: None });
    };
    let tables = tables_in(app, import, &parent, here).await?;
    let nested_failure = namespaces.as_ref().err().map(|error| error.message().to_owned());
    let sections = namespaces.ok().flatten().into_iter().chain(tables).collect();
    Ok(ListingPart { path, sections, nested_failure })
}

async fn namespaces_in(
    app: &App,
    import: &Import,
    parent: Option<&NamespaceName>,
    here: &Url,
) -> Result<Option<Section>> {
    let pager = Pager::new(here, NAMESPACES_AFTER);
    let page = browse(app, import, Listing::Namespaces(parent), &pager).await?;
    let mut rows = Vec::new();
    for name in page.names {
        let namespace = match parent {
            Some(parent) => parent.child(&name)?,
            None => NamespaceName::try_from(vec![name.clone()])?,
        };
        rows.push(Row {
            name,
            icon: Icon::Namespace,
            key: Some(key_of(&json!({"namespace": namespace}))?),
            url: Some(inside(import, &namespace.path())),
            badges: Vec::new(),
        });
    }
    Ok(Section::unless_empty("Namespaces", rows, pager, page.next_token))
}

async fn tables_in(
    app: &App,
    import: &Import,
    namespace: &NamespaceName,
    here: &Url,
) -> Result<Option<Section>> {
    let pager = Pager::new(here, AFTER);
    let page = browse(app, import, Listing::Tables(namespace), &pager).await?;
    let mut rows = Vec::new();
    for name in page.names {
        let source = Origin::Catalog(Identifier::new(namespace.clone(), name.clone())?);
        rows.push(Row {
            name,
            icon: Icon::Table,
            key: Some(key_of(&source)?),
            url: None,
            badges: Vec::new(),
        });
    }
    Ok(Section::unless_empty("Tables", rows, pager, page.next_token))
}

async fn of_folder(app: &App, import: &Import, here: &Url) -> Result<ListingPart> {
    let directory = here.parameter(INSIDE).unwrap_or_default();
    let mut path = vec![Link::new(&import.spec().connection, inside(import, ""))];
    let mut levels = Vec::new();
    for level in directory.split('/').filter(|level| !level.is_empty()) {
        levels.push(level);
        path.push(Link::new(level, inside(import, &levels.join("/"))));
    }
    let pager = Pager::new(here, AFTER);
    let folders = if levels.is_empty() && import.root.is_onelake_item() {
        let row = |name: &str| Row {
            name: name.to_owned(),
            icon: Icon::Namespace,
            key: None,
            url: Some(inside(import, name)),
            badges: Vec::new(),
        };
        Section::unless_empty("Folders", LAKEHOUSE_FOLDERS.map(row).into(), pager, None)
    } else {
        folders_in(app, import, &directory, pager).await?
    };
    Ok(ListingPart { path, sections: folders.into_iter().collect(), nested_failure: None })
}

async fn folders_in(app: &App, import: &Import, directory: &str, pager: Pager) -> Result<Option<Section>> {
    let connection = &import.spec().connection;
    let deadline = Deadline::after(None)?;
    let target =
        Target::open(&app.catalog, &import.call, connection, directory, Level::Read, deadline).await?;
    let page = target.folders(&pager.request()?).await?;
    let mut rows = Vec::new();
    for folder in page.items {
        let is_table = folder.format.is_some();
        // One that couldn't be looked at may be a table, and its review says more.
        let may_be_table = is_table || folder.error.is_some();
        let unreadable = folder.error.map(|_| Badge::new("Can't be read", Tone::Warning));
        rows.push(Row {
            name: folder.location.name().to_owned(),
            icon: if is_table { Icon::Table } else { Icon::Namespace },
            key: may_be_table.then_some(key_of(&Origin::Folder { folder: folder.location })?),
            url: (!is_table).then(|| inside(import, &folder.path)),
            badges: folder.format.map(Badge::of_format).into_iter().chain(unreadable).collect(),
        });
    }
    Ok(Section::unless_empty("Folders", rows, pager, page.next_token))
}
