//! The grants on all that the caller manages, and finding the object for a new one.

use askama::Template;
use sandur_catalog::{DEFAULT_WAREHOUSE, PageRequest, SearchResult, SearchResultKind};
use sandur_core::error::Result;
use sandur_core::names::Identifier;
use sandur_state::ObjectName;
use sandur_state::access::{Call, Level};

use super::grant_list::{GrantList, ShownObject};
use super::roles::role_options;
use super::styled_page;
use crate::App;
use crate::console::address::Url;
use crate::console::form::Form;
use crate::console::icon::Icon;
use crate::console::page::{Page, Trail};
use crate::console::parts::{Failure, Pager};
use crate::routes::{Route, get};

/// Few, since each may have to be looked up to see whether the caller manages it.
const MATCHES_PER_PAGE: u64 = 25;

pub(super) fn routes() -> Vec<Route> {
    vec![get("/console/grants", list), get("/console/new-grant", find_object)]
}

#[derive(Template)]
#[template(path = "admin/grants.html")]
struct Grants {
    form: Form,
    new_url: Url,
    role_options: Option<Vec<(String, String)>>,
    grants: Option<GrantList>,
    failure: Option<Failure>,
}

#[derive(Template)]
#[template(path = "admin/find_object.html")]
struct FindObject {
    form: Form,
    warehouses: Vec<(String, String)>,
    /// Each with the address of its form.
    objects: Vec<(Url, ShownObject)>,
    pager: Pager,
}

/// Carries the role that was chosen on to the next page.
fn with_role(url: Url, form: &Form) -> Url {
    match form.optional("role") {
        Some(role) => url.with("role", role),
        None => url,
    }
}

async fn list(app: App, call: Call, form: Form) -> Result<Page> {
    let role_options = role_options(&app, &call, "All roles").await?;
    let (grants, error) = match GrantList::managed(&app, &call, form.optional("role"), &form.action).await {
        Ok(grants) => (Some(grants), None),
        Err(error) => (None, Some(error)),
    };
    let failure = error.clone().map(|error| Failure::new(error, &call.request_id));
    let new_url = with_role(Url::at("new-grant"), &form);
    let page = styled_page("Grants", &Grants { form, new_url, role_options, grants, failure })?;
    Ok(match error {
        Some(error) => page.failed(error),
        None => page,
    })
}

async fn find_object(app: App, call: Call, form: Form) -> Result<Page> {
    let all = PageRequest::default();
    let warehouses = app.catalog.namespaces.list_warehouses(&call, &all).await?.map(|found| found.name).items;
    let form = form.preset("warehouse", DEFAULT_WAREHOUSE);
    let mut pager = Pager::new(&form.action, "after");
    let mut candidates = Vec::new();
    if let Some(text) = form.optional("q") {
        let warehouse = form.value("warehouse");
        let request = PageRequest::always_paged(pager.token().as_deref(), Some(MATCHES_PER_PAGE))?;
        let page = Box::pin(app.catalog.search.find(&call, warehouse, text, &request)).await?;
        candidates.extend(page.items.into_iter().map(|found| name_of(warehouse, found)));
        pager = pager.with_next(page.next_token);
    } else {
        let connections = app.catalog.connections.list(&call, &all).await?.items;
        candidates.extend(warehouses.iter().cloned().map(ObjectName::Warehouse));
        candidates.extend(connections.into_iter().map(|settings| ObjectName::Connection(settings.name)));
    }
    let mut objects = Vec::new();
    for name in candidates {
        if manages(&app, &call, &name).await? {
            let shown = ShownObject::new(&name);
            objects.push((with_role(shown.grants_url(), &form), shown));
        }
    }
    let warehouses = warehouses.into_iter().map(|name| (name.clone(), name)).collect();
    let content = FindObject { form, warehouses, objects, pager };
    Ok(styled_page("New grant", &content)?.under(Trail::start("Grants", Url::at("grants"))))
}

fn name_of(warehouse: &str, found: SearchResult) -> ObjectName {
    let warehouse = warehouse.to_owned();
    let Some(name) = found.name else { return ObjectName::Namespace(warehouse, found.namespace) };
    let identifier = Identifier { namespace: found.namespace, name };
    if found.kind == SearchResultKind::View {
        ObjectName::View(warehouse, identifier)
    } else {
        ObjectName::Table(warehouse, identifier)
    }
}

async fn manages(app: &App, call: &Call, name: &ObjectName) -> Result<bool> {
    if call.caller.is_admin {
        return Ok(true);
    }
    match Box::pin(app.catalog.object(call, name.clone())).await {
        Ok(object) => Ok(call.caller.holds(Level::Manage, &object.lineage)),
        Err(error) if error.is_transient() => Err(error),
        // It has gone since it was found.
        Err(_) => Ok(false),
    }
}
