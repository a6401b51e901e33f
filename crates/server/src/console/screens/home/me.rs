//! The caller's own roles and grants.

use askama::Template;
use sandur_core::error::Result;
use sandur_state::access::{Call, Level};
use sandur_state::{Grant, Id, ObjectName};

use crate::App;
use crate::console::address::Url;
use crate::console::icon::Icon;
use crate::console::page::Page;
use crate::console::parts::Pager;
use crate::routes::{Route, get};

pub(super) fn routes() -> Vec<Route> {
    vec![get("/console/me", show)]
}

#[derive(Template)]
#[template(path = "home/me.html")]
struct MePage {
    name: String,
    id: String,
    is_admin: bool,
    /// Only a client has keys. Someone from an identity provider has none.
    keys_url: Option<Url>,
    roles: Vec<String>,
    rows: Vec<Row>,
    pager: Pager,
}

struct Row {
    icon: Icon,
    name: String,
    url: Url,
    what: String,
    level: &'static str,
    role: String,
}

async fn show(app: App, call: Call, here: Url) -> Result<Page> {
    let profile = app.access.profile(&call).await?;
    let pager = Pager::new(&here, "after");
    let page = pager.request()?.of(profile.grants, |grant| grant.id.to_string()).map(Row::new);
    let content = MePage {
        name: call.caller.name.clone(),
        id: call.caller.id.clone(),
        is_admin: call.caller.is_admin,
        keys_url: call.caller.id.parse::<Id>().ok().map(|_| Url::at("clients").name(&call.caller.name)),
        roles: profile.roles,
        rows: page.items,
        pager: pager.with_next(page.next_token),
    };
    Page::new("Your access", &content)
}

impl Row {
    fn new(grant: Grant) -> Self {
        let (icon, name, url, what) = match &grant.object.name {
            ObjectName::Connection(name) => {
                (Icon::Connection, name.clone(), Url::at("connections").name(name), "Connection".to_owned())
            }
            ObjectName::Warehouse(name) => {
                (Icon::Warehouse, name.clone(), Url::warehouse(name), "Warehouse".to_owned())
            }
            ObjectName::Namespace(warehouse, name) => {
                let url = Url::warehouse(warehouse).namespace(name);
                (Icon::Namespace, name.to_string(), url, format!("Namespace in {warehouse}"))
            }
            ObjectName::Table(warehouse, name) => {
                let url = Url::warehouse(warehouse).table(name);
                (Icon::Table, name.to_string(), url, format!("Table in {warehouse}"))
            }
            ObjectName::View(warehouse, name) => {
                let url = Url::warehouse(warehouse).view(name);
                (Icon::View, name.to_string(), url, format!("View in {warehouse}"))
            }
        };
        let level = match grant.level {
            Level::Read => "Read",
            Level::Write => "Write",
            Level::Manage => "Manage",
        };
        Self { icon, name, url, what, level, role: grant.role }
    }
}
