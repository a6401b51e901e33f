//! The list of connections, and one connection: its settings, its test and its removal.

mod edit;
mod stores;

use askama::Template;
use axum::response::Response;
use sandur_core::error::{Error, Result};
use sandur_state::access::{Call, Level};
use sandur_storage::ConnectionSettings;
use serde_json::Value;

use self::stores::Store;
use super::fields::{Field, Input};
use crate::App;
use crate::console::address::{ApiPath, Url};
use crate::console::api::Api;
use crate::console::form::Form;
use crate::console::icon::Icon;
use crate::console::page::{Page, Redirect, Trail};
use crate::console::parts::Pager;
use crate::extract::Named;
use crate::routes::{Route, get, post};

pub(super) fn routes() -> Vec<Route> {
    const ONE: &str = "/console/connections/{name}";
    const REMOVE: &str = "/console/connections/{name}/remove";
    let mut routes = vec![
        get("/console/connections", list),
        get(ONE, show),
        post(ONE, test_connection),
        get(REMOVE, ask_to_remove),
        post(REMOVE, remove),
    ];
    routes.extend(edit::routes());
    routes
}

#[derive(Template)]
#[template(path = "connections/list.html")]
struct List {
    connections: Vec<Shown>,
    can_add: bool,
    pager: Pager,
}

#[derive(Template)]
#[template(path = "connections/show.html")]
struct Details {
    connection: Shown,
    settings: Vec<Setting>,
    can_edit: bool,
    can_grant: bool,
    form: Form,
}

#[derive(Template)]
#[template(path = "connections/remove.html")]
struct Removal {
    connection: Shown,
    form: Form,
}

/// A connection as a page may have it: without its secrets.
struct Shown {
    name: String,
    page: Url,
    location: String,
    is_read_only: bool,
    store: &'static Store,
    store_label: &'static str,
    /// As the API gives them.
    settings: Value,
}

struct Setting {
    label: &'static str,
    value: String,
    is_code: bool,
}

impl Shown {
    fn new(settings: &ConnectionSettings) -> Result<Self> {
        Ok(Self {
            name: settings.name.clone(),
            page: Url::at("connections").name(&settings.name),
            location: settings.url.to_string(),
            is_read_only: settings.read_only,
            store: Store::of(&settings.url),
            store_label: Store::label_of(&settings.url),
            settings: serde_json::to_value(settings.without_secrets()).map_err(Error::internal)?,
        })
    }

    /// For a page that only an administrator gets. `action` completes "Only an administrator may".
    async fn for_admin(app: &App, call: &Call, name: &str, action: &str) -> Result<Self> {
        let stored = app.catalog.connections.named(call, name).await?;
        call.caller.require_admin(action)?;
        Self::new(&stored.settings)
    }

    fn sign_in_label(&self) -> &'static str {
        self.store.sign_in_of(&self.settings).map_or("None needed", |sign_in| sign_in.label)
    }

    fn listed_settings(&self) -> Vec<Setting> {
        let listed = |field: &Field| {
            let is_code = matches!(field.input, Input::Text | Input::Location | Input::Endpoint);
            field.describe(&self.settings).map(|value| Setting { label: field.label, value, is_code })
        };
        self.store.fields(self.store.sign_in_of(&self.settings)).iter().filter_map(listed).collect()
    }

    /// For a page below the connection's own.
    fn trail(&self) -> Trail {
        list_trail().then(&self.name, self.page.clone())
    }
}

fn list_trail() -> Trail {
    Trail::start("Connections", Url::at("connections"))
}

async fn list(app: App, call: Call, here: Url) -> Result<Page> {
    let pager = Pager::new(&here, "after");
    let page = app.catalog.connections.list(&call, &pager.request()?).await?;
    let content = List {
        connections: page.items.iter().map(Shown::new).collect::<Result<_>>()?,
        can_add: call.caller.is_admin,
        pager: pager.with_next(page.next_token),
    };
    Page::new("Connections", &content)
}

async fn show(app: App, call: Call, Named(name): Named, form: Form) -> Result<Page> {
    let stored = app.catalog.connections.named(&call, &name).await?;
    let connection = Shown::new(&stored.settings)?;
    let content = Details {
        settings: connection.listed_settings(),
        connection,
        can_edit: call.caller.is_admin,
        can_grant: call.caller.holds(Level::Manage, &[stored.id]),
        form,
    };
    Ok(Page::new(name, &content)?.under(list_trail()))
}

async fn test_connection(app: App, call: Call, api: Api, name: Named, form: Form) -> Result<Response> {
    let path = ApiPath::admin("connections").name(&name.0).join("test");
    let tested = api.call::<Value>(http::Method::POST, &path, None).await;
    let outcome = tested.map(|_| Redirect::to(form.action.clone()).notice("The connection works"));
    form.answer(outcome, |form| show(app, call, name, form)).await
}

async fn ask_to_remove(app: App, call: Call, Named(name): Named, form: Form) -> Result<Page> {
    let form = form.tie(app.catalog.connections.named(&call, &name).await?.id);
    let connection = Shown::for_admin(&app, &call, &name, "remove a connection").await?;
    let content = Removal { connection, form };
    Ok(Page::new("Remove", &content)?.under(content.connection.trail()))
}

async fn remove(app: App, call: Call, api: Api, name: Named, form: Form) -> Result<Response> {
    form.check_tie(app.catalog.connections.named(&call, &name.0).await?.id, &name.0)?;
    let outcome = try_remove(&api, &name.0, &form).await;
    form.answer(outcome, |form| ask_to_remove(app, call, name, form)).await
}

async fn try_remove(api: &Api, name: &str, form: &Form) -> Result<Redirect> {
    form.confirm(name)?;
    api.delete(&ApiPath::admin("connections").name(name)).await?;
    Ok(Redirect::to(Url::at("connections")).notice(format!("Removed {name}")))
}
