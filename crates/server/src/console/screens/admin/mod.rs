//! Administration: clients, roles, grants, subscriptions, and the settings of warehouses.

mod client_forms;
mod clients;
mod credentials;
mod fields;
mod grant_list;
mod grants;
mod object_grants;
mod role_forms;
mod roles;
mod subscription_forms;
mod subscriptions;
mod warehouses;

use std::fmt::Display;

use askama::Template;
use sandur_core::error::{Error, Result};
use serde_json::Value;

use crate::console::address::Url;
use crate::console::assets;
use crate::console::form::Form;
use crate::console::page::Page;
use crate::routes::Route;

pub(super) fn routes() -> Vec<Route> {
    [
        client_forms::routes(),
        clients::routes(),
        credentials::routes(),
        grants::routes(),
        object_grants::routes(),
        role_forms::routes(),
        roles::routes(),
        subscription_forms::routes(),
        subscriptions::routes(),
        warehouses::routes(),
    ]
    .into_iter()
    .flatten()
    .collect()
}

fn styled_page(title: impl Display, content: &impl Template) -> Result<Page> {
    Ok(Page::new(title, content)?.with_asset(assets::ADMIN_CSS))
}

/// Asks before something is removed or revoked.
#[derive(Template)]
#[template(path = "admin/confirmation.html")]
struct Confirmation {
    form: Form,
    /// Also the button's label.
    title: String,
    summary: String,
    losses: Vec<&'static str>,
    /// Empty if nothing needs to be typed.
    name_to_type: String,
    back: Url,
}

/// Answers the form that made a secret.
#[derive(Template)]
#[template(path = "admin/new_secret.html")]
struct NewSecret {
    title: String,
    label: &'static str,
    secret: String,
    /// What a program needs besides the secret, each with its label.
    settings: Vec<(&'static str, String)>,
    usage: String,
    done: Url,
}

/// A field of the API's answer.
fn text_in(answer: &Value, field: &str) -> Result<String> {
    let text = answer[field].as_str().map(str::to_owned);
    text.ok_or_else(|| Error::internal(format!("The API's answer has no `{field}`")))
}
