//! Linking a table or a folder of tables. The form links only the values whose check it has shown.

mod check;
mod folders;

use askama::Template;
use axum::response::{IntoResponse, Response};
use sandur_catalog::shortcuts::{ShortcutOptions, ShortcutSpec};
use sandur_core::error::{Error, ErrorKind, Result};
use sandur_core::names::{Identifier, NamespaceName};
use sandur_core::secret::sha256_hex;
use sandur_iceberg::folder::split_location;
use sandur_state::access::{Call, Level};
use sandur_storage::Location;

use self::check::Check;
use super::destination::{Destination, NAMESPACE_FIELD, typed_or_given};
use super::fields::{self, Fields, Section, fields_of, with_values};
use super::{names, shortcut_options};
use crate::App;
use crate::console::address::{ApiPath, Url};
use crate::console::api::Api;
use crate::console::assets;
use crate::console::form::Form;
use crate::console::icon::Icon;
use crate::console::page::{Page, Redirect};
use crate::extract::InWarehouse;
use crate::routes::{Route, get, post};

pub(super) fn routes() -> Vec<Route> {
    const LINK: &str = "/console/warehouses/{warehouse}/link";
    vec![
        get(LINK, ask),
        post(LINK, submit),
        get("/console/warehouses/{warehouse}/link/folders", folders::browse),
    ]
}

#[derive(Template)]
#[template(path = "link/form.html")]
struct LinkForm {
    form: Form,
    check: Option<Check>,
    sections: &'static [Section],
    back: Url,
}

enum Step {
    Checked(Check),
    Linked(Redirect),
}

/// Whoever can link nothing in the warehouse gets no form.
async fn require_linker(app: &App, call: &Call, warehouse: &str) -> Result<()> {
    let found = app.catalog.namespaces.warehouse(call, warehouse).await?;
    call.caller.require_within(Level::Manage, found.id, format!("warehouse {warehouse}"))
}

async fn ask(app: App, call: Call, InWarehouse(warehouse): InWarehouse, form: Form) -> Result<Page> {
    require_linker(&app, &call, &warehouse).await?;
    page(&Destination::new(warehouse, &form.action)?, form, None)
}

fn page(destination: &Destination, form: Form, check: Option<Check>) -> Result<Page> {
    let form = destination.preset(form).preset("what", "table");
    let content = LinkForm { form, check, sections: shortcut_options::ALL, back: destination.back() };
    Ok(Page::new("Link", &content)?.under(destination.trail()).with_asset(assets::ADD_DATA_CSS))
}

async fn submit(
    app: App,
    call: Call,
    api: Api,
    InWarehouse(warehouse): InWarehouse,
    form: Form,
) -> Result<Response> {
    require_linker(&app, &call, &warehouse).await?;
    let destination = Destination::new(warehouse, &form.action)?;
    if form.has("step", "browse") {
        return Ok(Redirect::to(browsing_url(&destination, &form)).into_response());
    }
    let step = check_or_link(&app, &call, &api, &destination, &form).await;
    let outcome = match step {
        Ok(Step::Checked(check)) => return Ok(page(&destination, form, Some(check))?.into_response()),
        Ok(Step::Linked(redirect)) => Ok(redirect),
        Err(error) if error.kind() == ErrorKind::AlreadyExists => Err(form.blame("name", error)),
        Err(error) => Err(fields::blame(&form, &fields_of(shortcut_options::ALL), error)),
    };
    form.answer(outcome, |form| std::future::ready(page(&destination, form, None))).await
}

/// It leads back to the form with what has been typed. The location is left out, since a pasted one may hold a secret.
fn browsing_url(destination: &Destination, form: &Form) -> Url {
    let link = Url::warehouse(&destination.warehouse).join("link");
    let filled = destination.add_to(link.with(NAMESPACE_FIELD, form.value(NAMESPACE_FIELD)));
    link.join("folders")
        .with("then", with_values(filled, form, &["what", "name"], shortcut_options::ALL).target())
}

async fn check_or_link(
    app: &App,
    call: &Call,
    api: &Api,
    destination: &Destination,
    form: &Form,
) -> Result<Step> {
    let warehouse = &destination.warehouse;
    let spec = read_spec(form)?;
    let body = serde_json::to_value(&spec).map_err(Error::internal)?;
    let fingerprint = sha256_hex(body.to_string().as_bytes());
    let asks_to_link = form.has("step", "link");
    if !asks_to_link || !form.has("checked", &fingerprint) {
        let found = app.catalog.conversions.check_link(call, warehouse, spec.clone()).await?;
        return Ok(Step::Checked(Check::new(&spec, found, fingerprint, asks_to_link)));
    }
    api.post(&ApiPath::warehouse(warehouse).join("shortcuts"), &body).await?;
    let root = Url::warehouse(warehouse);
    let linked = match &spec.name {
        Some(name) => root.table(&Identifier::new(spec.namespace.clone(), name.clone())?),
        None => root.namespace(&spec.namespace),
    };
    Ok(Step::Linked(Redirect::to(linked).notice(format!("Linked {}", full_name(&spec)))))
}

/// The name is that of the table, or of the namespace that follows the folder.
fn read_spec(form: &Form) -> Result<ShortcutSpec> {
    let typed = typed_or_given(form, "location", "location").unwrap_or_default();
    let location = Location::parse(typed).map_err(|error| form.blame("location", error))?;
    let (folder, _) = split_location(&location);
    let name = form.optional("name").unwrap_or(folder.name()).to_owned();
    let above = names::namespace_in(form, NAMESPACE_FIELD)?;
    let options = fields::read(form, &fields_of(shortcut_options::ALL))?;
    let options: ShortcutOptions = serde_json::from_value(options.into())
        .map_err(|error| Error::invalid(format!("An option is not valid: {error}")))?;
    if form.has("what", "folder") {
        let mut levels = above.map(|above| above.levels().to_vec()).unwrap_or_default();
        levels.push(name);
        let namespace = NamespaceName::try_from(levels).map_err(|error| form.blame("name", error))?;
        return Ok(ShortcutSpec { namespace, name: None, location, options });
    }
    let namespace =
        above.ok_or_else(|| form.blame(NAMESPACE_FIELD, Error::invalid("A table needs a namespace")))?;
    Ok(ShortcutSpec { namespace, name: Some(name), location, options })
}

fn full_name(spec: &ShortcutSpec) -> String {
    match &spec.name {
        Some(name) => format!("{}.{name}", spec.namespace),
        None => spec.namespace.to_string(),
    }
}
