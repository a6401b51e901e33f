//! The grants of one warehouse, namespace, table, view or connection: giving one, and revoking one.

use askama::Template;
use axum::extract::{FromRequestParts, MatchedPath};
use axum::response::Response;
use http::request::Parts;
use sandur_catalog::PageRequest;
use sandur_core::error::{Error, ErrorKind, Result};
use sandur_core::names::Identifier;
use sandur_state::access::Call;
use sandur_state::{Id, ObjectName};
use serde_json::{Value, json};

use super::grant_list::{GrantList, ShownObject};
use super::roles::role_options;
use super::{Confirmation, styled_page};
use crate::App;
use crate::console::address::{ApiPath, Url};
use crate::console::api::Api;
use crate::console::assets;
use crate::console::form::Form;
use crate::console::page::{Page, Redirect, Trail};
use crate::console::place::Place;
use crate::console::screens::table::TablePage;
use crate::error::ApiError;
use crate::extract::Named;
use crate::handler::RouterState;
use crate::routes::{Route, get, post};

macro_rules! grant_paths {
    ($($object:literal,)*) => {
        [$((concat!($object, "/grants"), concat!($object, "/grants/revoke"))),*]
    };
}

const PATHS: [(&str, &str); 5] = grant_paths! {
    "/console/connections/{name}",
    "/console/warehouses/{warehouse}",
    "/console/warehouses/{warehouse}/namespaces/{namespace}",
    "/console/warehouses/{warehouse}/namespaces/{namespace}/tables/{table}",
    "/console/warehouses/{warehouse}/namespaces/{namespace}/views/{view}",
};

pub(super) fn routes() -> Vec<Route> {
    let mut routes = Vec::new();
    for (grants, revocation) in PATHS {
        routes.extend([get(grants, show), post(grants, give)]);
        routes.extend([get(revocation, ask_to_revoke), post(revocation, revoke)]);
    }
    routes
}

/// The object in a page's path. Only a table has been looked up.
struct Target {
    name: ObjectName,
    table: Option<TablePage>,
}

impl FromRequestParts<RouterState> for Target {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, state: &RouterState) -> Result<Self, ApiError> {
        let route = parts.extensions.get::<MatchedPath>().map_or("", MatchedPath::as_str).to_owned();
        if route.contains("{table}") {
            let table = TablePage::from_request_parts(parts, state).await?;
            let name = ObjectName::Table(table.warehouse.clone(), table.entry.identifier.clone());
            return Ok(Self { name, table: Some(table) });
        }
        if route.contains("{name}") {
            let Named(name) = Named::from_request_parts(parts, state).await?;
            return Ok(Self { name: ObjectName::Connection(name), table: None });
        }
        let Place { warehouse, namespace } = Place::from_request_parts(parts, state).await?;
        let name = if route.contains("{view}") {
            ObjectName::View(warehouse, Identifier::from_request_parts(parts, state).await?)
        } else if let Some(namespace) = namespace {
            ObjectName::Namespace(warehouse, namespace)
        } else {
            ObjectName::Warehouse(warehouse)
        };
        Ok(Self { name, table: None })
    }
}

impl Target {
    fn grants_url(&self) -> Url {
        ShownObject::new(&self.name).grants_url()
    }

    /// Down to and including the object.
    fn trail(&self) -> Trail {
        let url = ShownObject::new(&self.name).url;
        match &self.name {
            ObjectName::Connection(name) => {
                Trail::start("Connections", Url::at("connections")).then(name, url)
            }
            ObjectName::Warehouse(name) => Trail::of(name, None),
            ObjectName::Namespace(warehouse, name) => Trail::of(warehouse, Some(name)),
            ObjectName::Table(warehouse, entry) | ObjectName::View(warehouse, entry) => {
                Trail::of(warehouse, Some(&entry.namespace)).then(&entry.name, url)
            }
        }
    }

    /// Those with which the API names it.
    fn fields(&self) -> Value {
        match &self.name {
            ObjectName::Connection(name) => json!({"connection": name}),
            ObjectName::Warehouse(name) => json!({"warehouse": name}),
            ObjectName::Namespace(warehouse, name) => json!({"warehouse": warehouse, "namespace": name}),
            ObjectName::Table(warehouse, entry) => {
                json!({"warehouse": warehouse, "namespace": entry.namespace, "table": entry.name})
            }
            ObjectName::View(warehouse, entry) => {
                json!({"warehouse": warehouse, "namespace": entry.namespace, "view": entry.name})
            }
        }
    }

    fn level_hints(&self) -> LevelHints {
        match self.name {
            ObjectName::Connection(_) => LevelHints {
                read: "Read its files, and link or import tables from it",
                write: "Also change its files, and put tables in its folders",
                manage: "Also give and revoke grants on it",
            },
            ObjectName::Warehouse(_) | ObjectName::Namespace(..) => LevelHints {
                read: "List and read everything in it",
                write: "Also create tables and views, and commit to them",
                manage: "Also drop, rename and link, change namespaces, and give grants",
            },
            ObjectName::Table(..) => LevelHints {
                read: "Read its rows and its history",
                write: "Also commit, optimize, vacuum and roll back",
                manage: "Also drop and rename it, and give grants",
            },
            ObjectName::View(..) => LevelHints {
                read: "Load its SQL. Its tables need grants of their own",
                write: "Also replace it",
                manage: "Also drop and rename it, and give grants",
            },
        }
    }
}

struct LevelHints {
    read: &'static str,
    write: &'static str,
    manage: &'static str,
}

#[derive(Template)]
#[template(path = "admin/object_grants.html")]
struct ObjectGrants {
    form: Form,
    target: ShownObject,
    /// A table's own header is above it then.
    is_tab: bool,
    may_miss_inherited: bool,
    grants: GrantList,
    role_options: Option<Vec<(String, String)>>,
    levels: LevelHints,
}

impl ObjectGrants {
    async fn read(app: &App, call: &Call, target: &Target, form: Form) -> Result<Self> {
        let grants = GrantList::of_object(app, call, &target.name, &form.action).await?;
        let role_options = role_options(app, call, "Choose a role").await?;
        let shown = ShownObject::new(&target.name);
        Ok(Self {
            form: form.preset("level", "read"),
            is_tab: target.table.is_some(),
            may_miss_inherited: !call.caller.is_admin && !shown.warehouse.is_empty(),
            target: shown,
            grants,
            role_options,
            levels: target.level_hints(),
        })
    }
}

async fn show(app: App, call: Call, target: Target, form: Form) -> Result<Page> {
    let content = ObjectGrants::read(&app, &call, &target, form).await;
    match &target.table {
        Some(table) => Ok(table.tab(content)?.with_asset(assets::ADMIN_CSS)),
        None => Ok(styled_page("Grants", &content?)?.under(target.trail())),
    }
}

async fn give(app: App, call: Call, api: Api, target: Target, form: Form) -> Result<Response> {
    let outcome = try_give(&api, &target, &form).await;
    form.answer(outcome, |form| show(app, call, target, form)).await
}

async fn try_give(api: &Api, target: &Target, form: &Form) -> Result<Redirect> {
    let role = form.required("role")?;
    let level = form.required("level")?;
    let mut grant = target.fields();
    grant["role"] = json!(role);
    grant["level"] = json!(level);
    api.post(&ApiPath::admin("grants"), &grant).await.map_err(|error| {
        if error.kind() == ErrorKind::NotFound { form.blame("role", error) } else { error }
    })?;
    Ok(Redirect::to(target.grants_url()).notice(format!("Gave {role} {level} on the {}", target.name)))
}

fn grant_id(here: &Url) -> Result<Id> {
    here.parameter("id").unwrap_or_default().parse()
}

/// The list in which the grant was chosen.
fn way_back(target: &Target, here: &Url) -> Url {
    here.parameter("from").and_then(|from| Url::parse(&from)).unwrap_or_else(|| target.grants_url())
}

async fn ask_to_revoke(app: App, call: Call, target: Target, form: Form) -> Result<Page> {
    let all = PageRequest::default();
    let grants = Box::pin(app.catalog.grants_on(&call, target.name.clone(), None, &all)).await?;
    let id = grant_id(&form.action)?;
    let grant = grants.items.into_iter().find(|grant| grant.id == id);
    let grant =
        grant.ok_or_else(|| Error::new(ErrorKind::NotFound, format!("Grant does not exist: {id}")))?;
    let mut losses = vec!["Whoever holds the role loses that access, unless another grant gives it."];
    if matches!(grant.object.name, ObjectName::Warehouse(_) | ObjectName::Namespace(..)) {
        losses.push("That goes for every namespace, table and view in it too.");
    }
    let content = Confirmation {
        title: "Revoke grant".to_owned(),
        summary: format!(
            "This revokes the {} grant on the {} from the role {}.",
            grant.level, grant.object.name, grant.role
        ),
        losses,
        name_to_type: String::new(),
        back: way_back(&target, &form.action),
        form,
    };
    Ok(styled_page("Revoke", &content)?.under(target.trail().then("Grants", target.grants_url())))
}

async fn revoke(app: App, call: Call, api: Api, target: Target, form: Form) -> Result<Response> {
    let outcome = try_revoke(&api, &target, &form.action).await;
    form.answer(outcome, |form| ask_to_revoke(app, call, target, form)).await
}

async fn try_revoke(api: &Api, target: &Target, here: &Url) -> Result<Redirect> {
    let id = grant_id(here)?;
    api.delete(&ApiPath::admin("grants").name(id)).await?;
    Ok(Redirect::to(way_back(target, here)).notice("Revoked the grant"))
}
