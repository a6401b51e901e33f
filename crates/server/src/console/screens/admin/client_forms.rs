//! Creating a client, changing its roles, rotating its secret, and removing it.

use askama::Template;
use axum::response::Response;
use sandur_core::error::Result;
use sandur_state::Client;
use sandur_state::access::Call;
use serde_json::{Value, json};

use super::clients::{client_trail, client_url, clients_trail};
use super::fields::{blame_if_taken, plain_name};
use super::roles::role_names;
use super::{Confirmation, NewSecret, styled_page, text_in};
use crate::App;
use crate::console::address::{ApiPath, Url};
use crate::console::api::Api;
use crate::console::form::Form;
use crate::console::page::{Page, Redirect};
use crate::console::screens::fields::{Field, Fields, Input};
use crate::extract::Named;
use crate::routes::{Route, get, post};

const OVERLAP: Field = Field::new(
    "overlap-seconds",
    "Overlap",
    Input::IN_HOURS,
    "How long the old secret goes on working. If empty, it stops at once.",
);

pub(super) fn routes() -> Vec<Route> {
    const NEW: &str = "/console/new-client";
    const ROLES: &str = "/console/clients/{name}/roles";
    const SECRET: &str = "/console/clients/{name}/secret";
    const REMOVE: &str = "/console/clients/{name}/remove";
    vec![
        get(NEW, ask_to_create),
        post(NEW, create),
        get(ROLES, ask_for_roles),
        post(ROLES, set_roles),
        get(SECRET, ask_to_rotate),
        post(SECRET, rotate),
        get(REMOVE, ask_to_remove),
        post(REMOVE, remove),
    ]
}

#[derive(Template)]
#[template(path = "admin/client_form.html")]
struct ClientForm {
    form: Form,
    title: String,
    is_new: bool,
    roles: Vec<String>,
    back: Url,
}

#[derive(Template)]
#[template(path = "admin/rotate_secret.html")]
struct RotateSecret {
    form: Form,
    name: String,
    is_caller: bool,
    overlap: &'static [Field],
    back: Url,
}

fn is_caller(call: &Call, client: &Client) -> bool {
    call.caller.id == client.id.to_string()
}

fn access_in(form: &Form) -> Value {
    json!({"admin": form.is_checked("admin"), "roles": form.values("roles")})
}

fn secret_page(call: &Call, title: String, name: &str, answer: &Value) -> Result<Page> {
    let content = NewSecret {
        title,
        label: "Client secret",
        secret: text_in(answer, "client-secret")?,
        settings: vec![("Client id", name.to_owned())],
        usage: format!(
            "An Iceberg engine takes both as its credential, in the form {name}:SECRET. They also sign in to this \
             console."
        ),
        done: client_url(name),
    };
    Ok(styled_page("Secret", &content)?.under(client_trail(call, name)))
}

async fn ask_to_create(app: App, call: Call, form: Form) -> Result<Page> {
    call.caller.require_admin("manage clients")?;
    let roles = role_names(&app, &call).await?;
    let content =
        ClientForm { form, title: "New client".to_owned(), is_new: true, roles, back: Url::at("clients") };
    Ok(styled_page("New client", &content)?.under(clients_trail(&call)))
}

async fn create(app: App, call: Call, api: Api, form: Form) -> Result<Response> {
    let outcome = try_create(&call, &api, &form).await;
    form.answer(outcome, |form| ask_to_create(app, call, form)).await
}

async fn try_create(call: &Call, api: &Api, form: &Form) -> Result<Page> {
    let name = plain_name(form, "client")?;
    let mut body = access_in(form);
    body["name"] = json!(name);
    let created = api.post(&ApiPath::admin("clients"), &body).await;
    let answer = created.map_err(|error| blame_if_taken(form, error))?;
    secret_page(call, format!("Created {name}"), name, &answer)
}

async fn ask_for_roles(app: App, call: Call, Named(name): Named, form: Form) -> Result<Page> {
    let client = app.access.client(&call, &name).await?;
    let roles = role_names(&app, &call).await?;
    let form = form.preset_all("roles", client.roles).preset_all("admin", client.is_admin.then_some("on"));
    let content =
        ClientForm { form, title: format!("Roles of {name}"), is_new: false, roles, back: client_url(&name) };
    Ok(styled_page("Roles", &content)?.under(client_trail(&call, &name)))
}

async fn set_roles(app: App, call: Call, api: Api, name: Named, form: Form) -> Result<Response> {
    let saved = api.patch(&ApiPath::admin("clients").name(&name.0), &access_in(&form)).await;
    let outcome =
        saved.map(|_| Redirect::to(client_url(&name.0)).notice(format!("Saved the roles of {}", name.0)));
    form.answer(outcome, |form| ask_for_roles(app, call, name, form)).await
}

async fn ask_to_rotate(app: App, call: Call, Named(name): Named, form: Form) -> Result<Page> {
    let client = app.access.client(&call, &name).await?;
    let content = RotateSecret {
        form: form.tie(client.id),
        is_caller: is_caller(&call, &client),
        name: client.name,
        overlap: &[OVERLAP],
        back: client_url(&name),
    };
    Ok(styled_page("Rotate secret", &content)?.under(client_trail(&call, &name)))
}

async fn rotate(app: App, call: Call, api: Api, name: Named, form: Form) -> Result<Response> {
    form.check_tie(app.access.client(&call, &name.0).await?.id, &name.0)?;
    let outcome = try_rotate(&call, &api, &name.0, &form).await;
    form.answer(outcome, |form| ask_to_rotate(app, call, name, form)).await
}

async fn try_rotate(call: &Call, api: &Api, name: &str, form: &Form) -> Result<Page> {
    let overlap = OVERLAP.seconds(form)?.unwrap_or(0);
    let path = ApiPath::admin("clients").name(name).join("secret");
    let answer = api.post(&path, &json!({"overlap-seconds": overlap})).await?;
    secret_page(call, format!("New secret of {name}"), name, &answer)
}

async fn ask_to_remove(app: App, call: Call, Named(name): Named, form: Form) -> Result<Page> {
    let client = app.access.client(&call, &name).await?;
    let mut losses = vec![
        "Its secret, long-lived tokens and gateway keys stop working, and its sessions end.",
        "Schedules and imports that it saved last can't run until someone else saves them.",
    ];
    if is_caller(&call, &client) {
        losses.push("You are signed in as this client, and will be signed out.");
    }
    let content = Confirmation {
        form: form.tie(client.id),
        title: "Remove client".to_owned(),
        summary: format!("This removes the client {name}. It can't be undone."),
        losses,
        name_to_type: client.name,
        back: client_url(&name),
    };
    Ok(styled_page("Remove", &content)?.under(client_trail(&call, &name)))
}

async fn remove(app: App, call: Call, api: Api, name: Named, form: Form) -> Result<Response> {
    form.check_tie(app.access.client(&call, &name.0).await?.id, &name.0)?;
    let outcome = try_remove(&api, &name.0, &form).await;
    form.answer(outcome, |form| ask_to_remove(app, call, name, form)).await
}

async fn try_remove(api: &Api, name: &str, form: &Form) -> Result<Redirect> {
    form.confirm(name)?;
    api.delete(&ApiPath::admin("clients").name(name)).await?;
    Ok(Redirect::to(Url::at("clients")).notice(format!("Removed the client {name}")))
}
