//! Creating, changing and removing a subscription.

use askama::Template;
use axum::response::Response;
use sandur_catalog::PageRequest;
use sandur_core::error::Result;
use sandur_state::access::Call;
use sandur_state::events::EventType;
use serde_json::{Value, json};

use super::fields::{blame_if_taken, plain_name};
use super::subscriptions::{subscription_url, subscriptions_trail};
use super::{Confirmation, NewSecret, styled_page, text_in};
use crate::App;
use crate::console::address::{ApiPath, Url};
use crate::console::api::Api;
use crate::console::form::Form;
use crate::console::page::{Page, Redirect, Trail};
use crate::console::screens::names;
use crate::extract::Named;
use crate::routes::{Route, get, post};

pub(super) fn routes() -> Vec<Route> {
    const NEW: &str = "/console/new-subscription";
    const EDIT: &str = "/console/subscriptions/{name}/edit";
    const REMOVE: &str = "/console/subscriptions/{name}/remove";
    vec![
        get(NEW, ask_to_create),
        post(NEW, create),
        get(EDIT, ask_to_edit),
        post(EDIT, edit),
        get(REMOVE, ask_to_remove),
        post(REMOVE, remove),
    ]
}

#[derive(Template)]
#[template(path = "admin/subscription_form.html")]
struct SubscriptionForm {
    form: Form,
    title: String,
    is_new: bool,
    warehouses: Vec<(String, String)>,
    families: Vec<TypeFamily>,
    /// Patterns that were given through the API, and that have no box among the families.
    other_patterns: Vec<String>,
    back: Url,
}

/// The types that differ only in their last word.
struct TypeFamily {
    /// Such as `sandur.table.*`.
    pattern: String,
    label: String,
    /// Each with its last word.
    types: Vec<(&'static str, &'static str)>,
}

fn type_families() -> Vec<TypeFamily> {
    let mut families: Vec<TypeFamily> = Vec::new();
    for &name in EventType::NAMES {
        let Some((start, word)) = name.rsplit_once('.') else { continue };
        let pattern = format!("{start}.*");
        match families.iter_mut().find(|family| family.pattern == pattern) {
            Some(family) => family.types.push((name, word)),
            None => {
                let label = pattern.trim_start_matches("sandur.").to_owned();
                families.push(TypeFamily { pattern, label, types: vec![(name, word)] });
            }
        }
    }
    families
}

impl SubscriptionForm {
    /// `name` is `None` for a new one.
    async fn new(app: &App, call: &Call, name: Option<&str>, form: Form) -> Result<Self> {
        let existing = app.catalog.namespaces.list_warehouses(call, &PageRequest::default()).await?;
        let mut warehouses = vec![(String::new(), "Any".to_owned())];
        warehouses.extend(existing.items.into_iter().map(|found| (found.name.clone(), found.name)));
        // A filter may name one that doesn't exist. Without its option, saving would widen the filter.
        let chosen = form.value("warehouse");
        if !warehouses.iter().any(|(value, _)| value == chosen) {
            warehouses.push((chosen.to_owned(), format!("{chosen} (doesn't exist)")));
        }
        let families = type_families();
        let mut other_patterns: Vec<String> = form.values("types").into_iter().map(str::to_owned).collect();
        other_patterns.retain(|pattern| !EventType::NAMES.contains(&pattern.as_str()));
        other_patterns.retain(|pattern| families.iter().all(|family| family.pattern != *pattern));
        Ok(Self {
            title: name.map_or_else(|| "New subscription".to_owned(), |name| format!("Edit {name}")),
            is_new: name.is_none(),
            back: name.map_or_else(|| Url::at("subscriptions"), subscription_url),
            form,
            warehouses,
            families,
            other_patterns,
        })
    }
}

/// The table's name is taken exactly, since it may start or end with a space.
fn spec_in(form: &Form, name: &str) -> Result<Value> {
    let exact = |field: &str| Some(form.value(field).to_owned()).filter(|text| !text.is_empty());
    let namespace = names::namespace_in(form, "namespace")?;
    let url = form.required("url")?;
    Ok(json!({
        "name": name, "url": url, "types": form.values("types"), "warehouse": exact("warehouse"),
        "namespace": namespace, "table": exact("table"), "after": form.optional("after"),
    }))
}

fn trail_of(name: &str) -> Trail {
    subscriptions_trail().then(name, subscription_url(name))
}

async fn ask_to_create(app: App, call: Call, form: Form) -> Result<Page> {
    call.caller.require_admin("manage subscriptions")?;
    let content = SubscriptionForm::new(&app, &call, None, form).await?;
    Ok(styled_page("New subscription", &content)?.under(subscriptions_trail()))
}

async fn create(app: App, call: Call, api: Api, form: Form) -> Result<Response> {
    let outcome = try_create(&api, &form).await;
    form.answer(outcome, |form| ask_to_create(app, call, form)).await
}

async fn try_create(api: &Api, form: &Form) -> Result<Page> {
    let name = plain_name(form, "subscription")?;
    let spec = spec_in(form, name)?;
    let created = api.post(&ApiPath::admin("subscriptions"), &spec).await;
    let answer = created.map_err(|error| blame_if_taken(form, error))?;
    let content = NewSecret {
        title: format!("Created {name}"),
        label: "Signing secret",
        secret: text_in(&answer, "secret")?,
        settings: Vec::new(),
        usage: "Each request is signed with it as Standard Webhooks defines, so the receiver can check it with any \
                of that standard's libraries."
            .to_owned(),
        done: subscription_url(name),
    };
    Ok(styled_page("Secret", &content)?.under(trail_of(name)))
}

async fn ask_to_edit(app: App, call: Call, Named(name): Named, form: Form) -> Result<Page> {
    let stored = app.subscriptions.show(&call, &name).await?;
    let form = form
        .preset("url", stored.url)
        .preset_all("types", stored.types)
        .preset_all("warehouse", stored.warehouse)
        .preset_all("namespace", stored.namespace.as_ref().map(names::namespace_text))
        .preset_all("table", stored.table);
    let content = SubscriptionForm::new(&app, &call, Some(&name), form).await?;
    Ok(styled_page("Edit", &content)?.under(trail_of(&name)))
}

async fn edit(app: App, call: Call, api: Api, name: Named, form: Form) -> Result<Response> {
    let outcome = try_edit(&api, &name.0, &form).await;
    form.answer(outcome, |form| ask_to_edit(app, call, name, form)).await
}

async fn try_edit(api: &Api, name: &str, form: &Form) -> Result<Redirect> {
    let spec = spec_in(form, name)?;
    api.put(&ApiPath::admin("subscriptions").name(name), &spec).await?;
    Ok(Redirect::to(subscription_url(name)).notice(format!("Saved {name}")))
}

async fn ask_to_remove(app: App, call: Call, Named(name): Named, form: Form) -> Result<Page> {
    let id = app.subscriptions.id_of(&call, &name).await?;
    let stored = app.subscriptions.show(&call, &name).await?;
    let content = Confirmation {
        form: form.tie(id),
        title: "Remove subscription".to_owned(),
        summary: format!(
            "This removes the subscription {name}, which has come as far as the event {}. It can't be undone.",
            stored.after
        ),
        losses: vec![
            "The receiver gets no more events, not even those that are waiting.",
            "Its signing secret is lost. A new subscription gets another.",
        ],
        name_to_type: stored.name,
        back: subscription_url(&name),
    };
    Ok(styled_page("Remove", &content)?.under(trail_of(&name)))
}

async fn remove(app: App, call: Call, api: Api, name: Named, form: Form) -> Result<Response> {
    form.check_tie(app.subscriptions.id_of(&call, &name.0).await?, &name.0)?;
    let outcome = try_remove(&api, &name.0, &form).await;
    form.answer(outcome, |form| ask_to_remove(app, call, name, form)).await
}

async fn try_remove(api: &Api, name: &str, form: &Form) -> Result<Redirect> {
    form.confirm(name)?;
    api.delete(&ApiPath::admin("subscriptions").name(name)).await?;
    Ok(Redirect::to(Url::at("subscriptions")).notice(format!("Removed the subscription {name}")))
}
