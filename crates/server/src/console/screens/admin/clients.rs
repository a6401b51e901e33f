//! The list of clients, and one client with its tokens and keys.

use askama::Template;
use sandur_core::error::Result;
use sandur_state::Client;
use sandur_state::access::Call;

use super::credentials::{CredentialKind, CredentialList};
use super::styled_page;
use crate::App;
use crate::console::address::Url;
use crate::console::filters;
use crate::console::icon::Icon;
use crate::console::page::{Page, Trail};
use crate::console::parts::Pager;
use crate::extract::Named;
use crate::routes::{Route, get};

pub(super) fn routes() -> Vec<Route> {
    vec![get("/console/clients", list), get("/console/clients/{name}", show)]
}

#[derive(Template)]
#[template(path = "admin/clients.html")]
struct Clients {
    clients: Vec<Client>,
    pager: Pager,
}

#[derive(Template)]
#[template(path = "admin/client.html")]
struct ClientPage {
    client: Client,
    url: Url,
    tokens: CredentialList,
    keys: CredentialList,
}

/// All that a client which is no administrator may see and change of itself.
#[derive(Template)]
#[template(path = "admin/own_keys.html")]
struct OwnKeys {
    name: String,
    keys: CredentialList,
}

pub(super) fn client_url(name: &str) -> Url {
    Url::at("clients").name(name)
}

pub(super) fn clients_trail(call: &Call) -> Trail {
    if call.caller.is_admin { Trail::start("Clients", Url::at("clients")) } else { Trail::default() }
}

/// For a page below the client's.
pub(super) fn client_trail(call: &Call, name: &str) -> Trail {
    clients_trail(call).then(name, client_url(name))
}

async fn list(app: App, call: Call, here: Url) -> Result<Page> {
    let pager = Pager::new(&here, "after");
    let request = pager.request()?;
    let fetch = |after, limit| app.access.clients(&call, after, limit);
    let page = request.collect(fetch, |client: &Client| client.name.clone(), |_| true).await?;
    styled_page("Clients", &Clients { clients: page.items, pager: pager.with_next(page.next_token) })
}

async fn show(app: App, call: Call, Named(name): Named, here: Url) -> Result<Page> {
    let keys = CredentialList::read(&app, &call, CredentialKind::Key, &name, &here).await?;
    if !call.caller.is_admin {
        return styled_page(&name, &OwnKeys { name: name.clone(), keys });
    }
    let tokens = CredentialList::read(&app, &call, CredentialKind::Token, &name, &here).await?;
    let client = app.access.client(&call, &name).await?;
    let content = ClientPage { client, url: client_url(&name), tokens, keys };
    Ok(styled_page(&name, &content)?.under(clients_trail(&call)))
}
