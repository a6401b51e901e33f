//! Creating a role, changing who holds it through OIDC, and removing it.

use askama::Template;
use axum::response::Response;
use sandur_core::error::{Error, Result, ensure};
use sandur_state::access::{Call, RoleHolders, Subject};
use serde_json::{Value, json};

use super::fields::{blame_if_taken, plain_name};
use super::roles::{holders_of, role_url, roles_trail};
use super::{Confirmation, styled_page};
use crate::App;
use crate::console::address::{ApiPath, Url};
use crate::console::api::Api;
use crate::console::form::Form;
use crate::console::page::{Page, Redirect};
use crate::extract::Named;
use crate::routes::{Route, get, post};

pub(super) fn routes() -> Vec<Route> {
    const NEW: &str = "/console/new-role";
    const HOLDERS: &str = "/console/roles/{name}/holders";
    const REMOVE: &str = "/console/roles/{name}/remove";
    vec![
        get(NEW, ask_to_create),
        post(NEW, create),
        get(HOLDERS, ask_for_holders),
        post(HOLDERS, set_holders),
        get(REMOVE, ask_to_remove),
        post(REMOVE, remove),
    ]
}

#[derive(Template)]
#[template(path = "admin/role_form.html")]
struct RoleForm {
    form: Form,
    title: String,
    is_new: bool,
    back: Url,
}

fn lines(text: &str) -> impl Iterator<Item = &str> {
    text.lines().map(str::trim).filter(|line| !line.is_empty())
}

fn parse_subject(line: &str) -> Result<Subject> {
    let (issuer, subject) = line
        .split_once(char::is_whitespace)
        .ok_or_else(|| Error::invalid(format!("Expected an issuer, a space and a subject: {line:.200}")))?;
    Ok(Subject { issuer: issuer.to_owned(), subject: subject.trim_start().to_owned() })
}

fn role_in(form: &Form, name: &str) -> Result<Value> {
    let claim_values: Vec<&str> = lines(form.value("claim-values")).collect();
    let subjects: Result<Vec<Subject>> = lines(form.value("subjects")).map(parse_subject).collect();
    let subjects = subjects.map_err(|error| form.blame("subjects", error))?;
    Ok(json!({"name": name, "claim-values": claim_values, "subjects": subjects}))
}

/// Saving a value that doesn't come back from its line unchanged would give the role to someone else.
fn fits_in_lines(holders: &RoleHolders) -> bool {
    let fits = |text: &str| text == text.trim() && !text.contains(char::is_control);
    let subject_fits = |listed: &Subject| {
        fits(&listed.issuer) && !listed.issuer.contains(char::is_whitespace) && fits(&listed.subject)
    };
    holders.claim_values.iter().all(|value| fits(value.as_str())) && holders.subjects.iter().all(subject_fits)
}

async fn ask_to_create(call: Call, form: Form) -> Result<Page> {
    call.caller.require_admin("manage roles")?;
    let content = RoleForm { form, title: "New role".to_owned(), is_new: true, back: Url::at("roles") };
    Ok(styled_page("New role", &content)?.under(roles_trail()))
}

async fn create(call: Call, api: Api, form: Form) -> Result<Response> {
    let outcome = try_create(&api, &form).await;
    form.answer(outcome, |form| ask_to_create(call, form)).await
}

async fn try_create(api: &Api, form: &Form) -> Result<Redirect> {
    let name = plain_name(form, "role")?;
    let role = role_in(form, name)?;
    api.post(&ApiPath::admin("roles"), &role).await.map_err(|error| blame_if_taken(form, error))?;
    Ok(Redirect::to(role_url(name)).notice(format!("Created the role {name}")))
}

async fn ask_for_holders(app: App, call: Call, Named(name): Named, form: Form) -> Result<Page> {
    let holders = holders_of(&app, &call, &name).await?;
    ensure!(
        fits_in_lines(&holders),
        "{name} lists a value with spaces or line breaks that this form would lose. Change it with \
         PUT /admin/v1/roles/{name}"
    );
    let subjects: Vec<String> =
        holders.subjects.iter().map(|listed| format!("{} {}", listed.issuer, listed.subject)).collect();
    let content = RoleForm {
        form: form
            .preset("claim-values", holders.claim_values.join("\n"))
            .preset("subjects", subjects.join("\n")),
        title: format!("Who holds {name} through OIDC"),
        is_new: false,
        back: role_url(&name),
    };
    Ok(styled_page("OIDC", &content)?.under(roles_trail().then(&name, role_url(&name))))
}

async fn set_holders(app: App, call: Call, api: Api, name: Named, form: Form) -> Result<Response> {
    let outcome = try_set_holders(&api, &name.0, &form).await;
    form.answer(outcome, |form| ask_for_holders(app, call, name, form)).await
}

async fn try_set_holders(api: &Api, name: &str, form: &Form) -> Result<Redirect> {
    let role = role_in(form, name)?;
    api.put(&ApiPath::admin("roles").name(name), &role).await?;
    Ok(Redirect::to(role_url(name)).notice(format!("Saved who holds {name}")))
}

async fn ask_to_remove(app: App, call: Call, Named(name): Named, form: Form) -> Result<Page> {
    let id = app.access.role_id(&call, &name).await?;
    let content = Confirmation {
        form: form.tie(id),
        title: "Remove role".to_owned(),
        summary: format!("This removes the role {name}. It can't be undone."),
        losses: vec![
            "All its grants are revoked. A new role with the same name starts with none.",
            "The clients and people who hold it lose what no other role gives them.",
        ],
        name_to_type: name.clone(),
        back: role_url(&name),
    };
    Ok(styled_page("Remove", &content)?.under(roles_trail().then(&name, role_url(&name))))
}

async fn remove(app: App, call: Call, api: Api, name: Named, form: Form) -> Result<Response> {
    form.check_tie(app.access.role_id(&call, &name.0).await?, &name.0)?;
    let outcome = try_remove(&api, &name.0, &form).await;
    form.answer(outcome, |form| ask_to_remove(app, call, name, form)).await
}

async fn try_remove(api: &Api, name: &str, form: &Form) -> Result<Redirect> {
    form.confirm(name)?;
    api.delete(&ApiPath::admin("roles").name(name)).await?;
    Ok(Redirect::to(Url::at("roles")).notice(format!("Removed the role {name}")))
}
