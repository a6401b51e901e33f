//! The list of roles, and one role with its grants and those who hold it.

use askama::Template;
use sandur_core::error::{Error, ErrorKind, Result};
use sandur_state::Client;
use sandur_state::access::{Call, RoleHolders};

use super::grant_list::GrantList;
use super::styled_page;
use crate::App;
use crate::console::address::Url;
use crate::console::icon::Icon;
use crate::console::page::{Page, Trail};
use crate::console::parts::Pager;
use crate::extract::Named;
use crate::routes::{Route, get};

pub(super) fn routes() -> Vec<Route> {
    vec![get("/console/roles", list), get("/console/roles/{name}", show)]
}

#[derive(Template)]
#[template(path = "admin/roles.html")]
struct Roles {
    roles: Vec<(String, RoleHolders)>,
    pager: Pager,
}

#[derive(Template)]
#[template(path = "admin/role.html")]
struct RolePage {
    name: String,
    url: Url,
    holders: RoleHolders,
    grants: GrantList,
    clients: Vec<Client>,
    client_pager: Pager,
}

pub(super) fn role_url(name: &str) -> Url {
    Url::at("roles").name(name)
}

pub(super) fn roles_trail() -> Trail {
    Trail::start("Roles", Url::at("roles"))
}

async fn all_roles(app: &App, call: &Call) -> Result<Vec<(String, RoleHolders)>> {
    app.access.roles(call, String::new(), i64::MAX).await
}

pub(super) async fn role_names(app: &App, call: &Call) -> Result<Vec<String>> {
    Ok(all_roles(app, call).await?.into_iter().map(|(name, _)| name).collect())
}

/// The options of a field that names a role, after an empty one. `None` for a caller who may not list roles, and so
/// types the name.
pub(super) async fn role_options(
    app: &App,
    call: &Call,
    empty_label: &str,
) -> Result<Option<Vec<(String, String)>>> {
    if !call.caller.is_admin {
        return Ok(None);
    }
    let names = role_names(app, call).await?;
    let mut options = vec![(String::new(), empty_label.to_owned())];
    options.extend(names.into_iter().map(|name| (name.clone(), name)));
    Ok(Some(options))
}

pub(super) async fn holders_of(app: &App, call: &Call, role: &str) -> Result<RoleHolders> {
    let found = all_roles(app, call).await?.into_iter().find(|(name, _)| name == role);
    let absent = || Error::new(ErrorKind::NotFound, format!("Role does not exist: {role}"));
    found.map(|(_, holders)| holders).ok_or_else(absent)
}

async fn list(app: App, call: Call, here: Url) -> Result<Page> {
    let pager = Pager::new(&here, "after");
    let request = pager.request()?;
    let fetch = |after, limit| app.access.roles(&call, after, limit);
    let page = request.collect(fetch, |(name, _): &(String, RoleHolders)| name.clone(), |_| true).await?;
    styled_page("Roles", &Roles { roles: page.items, pager: pager.with_next(page.next_token) })
}

async fn show(app: App, call: Call, Named(name): Named, here: Url) -> Result<Page> {
    let holders = holders_of(&app, &call, &name).await?;
    let grants = GrantList::managed(&app, &call, Some(&name), &here).await?.without_roles();
    let client_pager = Pager::new(&here, "clients-after");
    let request = client_pager.request()?;
    let fetch = |after, limit| app.access.clients(&call, after, limit);
    let holds_role = |client: &Client| client.roles.contains(&name);
    let clients = request.collect(fetch, |client: &Client| client.name.clone(), holds_role).await?;
    let content = RolePage {
        name: name.clone(),
        url: role_url(&name),
        holders,
        grants,
        clients: clients.items,
        client_pager: client_pager.with_next(clients.next_token),
    };
    Ok(styled_page(&name, &content)?.under(roles_trail()))
}
