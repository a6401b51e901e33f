//! A table of grants, and how an object that takes grants is shown.

use askama::Template;
use askama::filters::HtmlSafe;
use sandur_core::error::Result;
use sandur_state::access::{Call, Level};
use sandur_state::{Grant, ObjectName};

use super::roles::role_url;
use crate::App;
use crate::console::address::Url;
use crate::console::icon::Icon;
use crate::console::parts::{Badge, Pager, Tone};

pub(super) struct ShownObject {
    pub icon: Icon,
    pub what: &'static str,
    /// Within its warehouse.
    pub name: String,
    /// Empty unless it is inside one.
    pub warehouse: String,
    pub url: Url,
}

impl ShownObject {
    pub fn new(object: &ObjectName) -> Self {
        let shown = |icon: Icon, what: &'static str, name: String, warehouse: &str, url: Url| Self {
            icon,
            what,
            name,
            warehouse: warehouse.to_owned(),
            url,
        };
        match object {
            ObjectName::Connection(name) => {
                shown(Icon::Connection, "Connection", name.clone(), "", Url::at("connections").name(name))
            }
            ObjectName::Warehouse(name) => {
                shown(Icon::Warehouse, "Warehouse", name.clone(), "", Url::warehouse(name))
            }
            ObjectName::Namespace(warehouse, name) => {
                let url = Url::warehouse(warehouse).namespace(name);
                shown(Icon::Namespace, "Namespace", name.to_string(), warehouse, url)
            }
            ObjectName::Table(warehouse, name) => shown(
                Icon::Table,
                "Table",
                name.to_string(),
                warehouse,
                Url::warehouse(warehouse).table(name),
            ),
            ObjectName::View(warehouse, name) => {
                shown(Icon::View, "View", name.to_string(), warehouse, Url::warehouse(warehouse).view(name))
            }
        }
    }

    pub fn grants_url(&self) -> Url {
        self.url.join("grants")
    }
}

/// Goes straight into a card.
#[derive(Template)]
#[template(path = "admin/grant_list.html")]
pub(super) struct GrantList {
    rows: Vec<Row>,
    shows_roles: bool,
    /// What is said if there are none.
    empty_text: &'static str,
    pager: Pager,
}

impl HtmlSafe for GrantList {}

struct Row {
    role: String,
    /// Only an administrator may open a role's page.
    role_url: Option<Url>,
    level: Badge,
    target: ShownObject,
    is_inherited: bool,
    revoke_url: Url,
}

impl GrantList {
    /// Those on all that the caller manages.
    pub async fn managed(app: &App, call: &Call, role: Option<&str>, here: &Url) -> Result<Self> {
        let pager = Pager::new(here, "after");
        let request = pager.request()?;
        let fetch = |after, limit| app.access.grants(call, role, after, limit);
        let page = request.collect(fetch, |grant: &Grant| grant.id.to_string(), |_| true).await?;
        let empty_text = if call.caller.is_admin {
            "A role gives no access until it has a grant."
        } else {
            "You see the grants on what you manage."
        };
        Ok(Self {
            rows: page.items.into_iter().map(|grant| Row::new(call, grant, false, here)).collect(),
            shows_roles: true,
            empty_text,
            pager: pager.with_next(page.next_token),
        })
    }

    /// Its own, and those that it inherits.
    pub async fn of_object(app: &App, call: &Call, object: &ObjectName, here: &Url) -> Result<Self> {
        let pager = Pager::new(here, "after");
        let request = pager.request()?;
        let page = Box::pin(app.catalog.grants_on(call, object.clone(), None, &request)).await?;
        let row = |grant: Grant| {
            let is_inherited = grant.object.name != *object;
            Row::new(call, grant, is_inherited, here)
        };
        Ok(Self {
            rows: page.items.into_iter().map(row).collect(),
            shows_roles: true,
            empty_text: "Administrators need no grant. Everyone else gets access through a role.",
            pager: pager.with_next(page.next_token),
        })
    }

    /// For the page of one role.
    pub fn without_roles(self) -> Self {
        Self { shows_roles: false, ..self }
    }
}

impl Row {
    fn new(call: &Call, grant: Grant, is_inherited: bool, here: &Url) -> Self {
        let target = ShownObject::new(&grant.object.name);
        let revoke = target.grants_url().join("revoke");
        Self {
            role_url: call.caller.is_admin.then(|| role_url(&grant.role)),
            level: match grant.level {
                Level::Read => Badge::new("Read", Tone::Neutral),
                Level::Write => Badge::new("Write", Tone::Info),
                Level::Manage => Badge::new("Manage", Tone::Warning),
            },
            revoke_url: revoke.with("id", grant.id).with("from", here.target()),
            role: grant.role,
            target,
            is_inherited,
        }
    }
}
