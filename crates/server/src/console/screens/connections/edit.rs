//! Adding a connection, and editing one.
//!
//! The API replaces all of a connection's settings, so an edit starts from the stored ones and changes only those that
//! the form shows. A blank secret is left out, which makes the API keep it.

use askama::Template;
use axum::response::Response;
use sandur_core::error::{Error, ErrorKind, Result};
use sandur_state::access::Call;
use sandur_storage::{Location, Scheme};
use serde_json::{Value, json};

use super::stores::{ACCESS, DEFAULT_SIGN_IN, S3, STORES, SignIn, Store};
use super::{Shown, list_trail};
use crate::App;
use crate::console::address::{ApiPath, Url};
use crate::console::api::Api;
use crate::console::assets;
use crate::console::form::Form;
use crate::console::page::{Page, Redirect};
use crate::console::parts::Link;
use crate::console::screens::fields::{Field, Fields, blame};
use crate::extract::Named;
use crate::routes::{Route, get, post};

const SIGN_IN_FIELD: &str = "sign-in";
const SKIP_TEST: &str = "skip-test";

pub(super) fn routes() -> Vec<Route> {
    const NEW: &str = "/console/new-connection";
    const EDIT: &str = "/console/connections/{name}/edit";
    vec![get(NEW, ask_for_new), post(NEW, create), get(EDIT, ask_to_edit), post(EDIT, replace)]
}

#[derive(Template)]
#[template(path = "connections/edit.html")]
struct Editor {
    title: String,
    is_new: bool,
    /// The kinds of storage, for a new connection.
    tabs: Vec<Link>,
    store: &'static Store,
    access: &'static [Field],
    form: Form,
    back: Url,
}

fn chosen_store(here: &Url) -> &'static Store {
    let id = here.parameter("store").unwrap_or_default();
    STORES.into_iter().find(|store| store.id == id).unwrap_or(&S3)
}

/// The page that asked for a new connection.
fn origin(here: &Url) -> Option<Url> {
    Url::parse(&here.parameter("then")?)
}

async fn ask_for_new(call: Call, form: Form) -> Result<Page> {
    call.caller.require_admin("create a connection")?;
    let here = form.action.clone();
    let store = chosen_store(&here);
    let tab =
        |other: &Store| Link::new(other.label, here.with("store", other.id)).current_if(other.id == store.id);
    let content = Editor {
        title: "New connection".to_owned(),
        is_new: true,
        tabs: STORES.into_iter().map(tab).collect(),
        store,
        access: ACCESS,
        form: form.preset_all(SIGN_IN_FIELD, store.sign_ins.first().map(|sign_in| sign_in.id)),
        back: origin(&here).unwrap_or_else(|| Url::at("connections")),
    };
    Ok(Page::new(&content.title, &content)?.under(list_trail()).with_asset(assets::ADD_DATA_CSS))
}

async fn create(call: Call, api: Api, form: Form) -> Result<Response> {
    let outcome = try_create(&api, &form).await;
    form.answer(outcome, |form| ask_for_new(call, form)).await
}

async fn try_create(api: &Api, form: &Form) -> Result<Redirect> {
    let store = chosen_store(&form.action);
    let name = form.required("name")?;
    let sign_in = chosen_sign_in(store, form)?;
    let settings = filled_in(json!({"name": name}), store, sign_in, form)?;
    let path = ApiPath::admin("connections").with(SKIP_TEST, form.is_checked(SKIP_TEST));
    api.post(&path, &settings).await.map_err(|error| match error.kind() {
        ErrorKind::AlreadyExists => form.blame("name", error),
        _ => blame(form, &store.fields(sign_in), error),
    })?;
    let next = match origin(&form.action) {
        Some(page) => page.with("connection", name),
        None => Url::at("connections").name(name),
    };
    Ok(Redirect::to(next).notice(saved_notice(name, form)))
}

async fn ask_to_edit(app: App, call: Call, Named(name): Named, form: Form) -> Result<Page> {
    let stored = Shown::for_admin(&app, &call, &name, "change a connection").await?;
    let content = Editor {
        title: format!("Edit {name}"),
        is_new: false,
        tabs: Vec::new(),
        store: stored.store,
        access: ACCESS,
        form: preset(form, stored.store, &stored.settings),
        back: stored.page.clone(),
    };
    Ok(Page::new("Edit", &content)?.under(stored.trail()).with_asset(assets::ADD_DATA_CSS))
}

fn preset(mut form: Form, store: &Store, settings: &Value) -> Form {
    let current = store.sign_in_of(settings);
    for field in store.fields(current) {
        form = field.preset(form, settings);
    }
    // Each other sign-in shows what would be left if it were chosen.
    let rest = without_sign_in(settings.clone(), current);
    for field in store.sign_ins.iter().flat_map(|sign_in| sign_in.fields) {
        form = field.preset(form, &rest);
    }
    form.preset_all(SIGN_IN_FIELD, current.map(|sign_in| sign_in.id))
}

async fn replace(app: App, call: Call, api: Api, name: Named, form: Form) -> Result<Response> {
    let stored = Shown::for_admin(&app, &call, &name.0, "change a connection").await?;
    let outcome = try_replace(&api, stored, &form).await;
    form.answer(outcome, |form| ask_to_edit(app, call, name, form)).await
}

async fn try_replace(api: &Api, stored: Shown, form: &Form) -> Result<Redirect> {
    let Shown { name, page, store, mut settings, .. } = stored;
    let current = store.sign_in_of(&settings);
    let sign_in = chosen_sign_in(store, form)?;
    if sign_in.map(|chosen| chosen.id) != current.map(|before| before.id) {
        settings = without_sign_in(settings, current);
    }
    let settings = filled_in(settings, store, sign_in, form)?;
    let path = ApiPath::admin("connections").name(&name).with(SKIP_TEST, form.is_checked(SKIP_TEST));
    api.put(&path, &settings).await.map_err(|error| blame(form, &store.fields(sign_in), error))?;
    Ok(Redirect::to(page).notice(saved_notice(&name, form)))
}

/// `None` on local disk.
fn chosen_sign_in(store: &Store, form: &Form) -> Result<Option<&'static SignIn>> {
    let chosen = store.sign_ins.iter().find(|sign_in| form.has(SIGN_IN_FIELD, sign_in.id));
    if chosen.is_none() && !store.sign_ins.is_empty() {
        return Err(form.blame(SIGN_IN_FIELD, Error::invalid("Choose how to sign in")));
    }
    Ok(chosen)
}

fn without_sign_in(mut settings: Value, sign_in: Option<&SignIn>) -> Value {
    for field in sign_in.map(|former| former.fields).unwrap_or_default() {
        field.remove_from(&mut settings);
    }
    settings
}

fn filled_in(mut settings: Value, store: &Store, sign_in: Option<&SignIn>, form: &Form) -> Result<Value> {
    for field in store.fields(sign_in) {
        field.apply(form, &mut settings)?;
    }
    // The API would reach another kind of store with the server's own identity, which nobody has chosen.
    if let Some(url) = settings["url"].as_str()
        && Location::parse(url)?.scheme() != store.scheme
    {
        let message =
            format!("This form is for {}, and the location is in another kind of storage", store.label);
        return Err(form.blame("url", Error::invalid(message)));
    }
    // S3's follows from its keys. And without settings of its own, any store has the default one.
    if let Some(chosen) = sign_in
        && store.scheme != Scheme::S3
        && (chosen.id != DEFAULT_SIGN_IN || settings.get(store.part).is_some())
    {
        settings[store.part]["sign-in"] = Value::from(chosen.id);
    }
    Ok(settings)
}

fn saved_notice(name: &str, form: &Form) -> String {
    if form.is_checked(SKIP_TEST) {
        format!("Saved {name} without a test")
    } else {
        format!("Tested and saved {name}")
    }
}
