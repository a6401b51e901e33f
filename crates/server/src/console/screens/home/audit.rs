//! The audit log.

use askama::Template;
use sandur_core::error::{ErrorKind, Result};
use sandur_state::access::Call;
use sandur_state::audit::{
    AuditFilter, AuditKind, AuditObject, AuditOutcome, AuditRecord, AuditedAction, AuditedRequest, DataAccess,
};
use serde_json::Value;

use super::filtering::{self, Found, filtered_by_namespace, filtered_page};
use super::sentence::Sentence;
use crate::App;
use crate::console::address::Url;
use crate::console::filters;
use crate::console::form::Form;
use crate::console::icon::Icon;
use crate::console::json_view::JsonView;
use crate::console::page::Page;
use crate::console::parts::{Badge, Link, Pager, Tone};
use crate::routes::{Route, get};

pub(super) fn routes() -> Vec<Route> {
    vec![get("/console/audit", list)]
}

#[derive(Template)]
#[template(path = "home/audit.html")]
struct AuditPage {
    has_more_filters: bool,
    form: Form,
    found: Option<Found<Vec<Row>>>,
}

/// Its actor and its object each lead to all of their records.
struct Row {
    first_ms: i64,
    last_ms: i64,
    occurrences: i64,
    is_repeated: bool,
    actor: Option<Link>,
    actor_id: Option<String>,
    action: &'static str,
    object: Sentence,
    outcome: Badge,
    request: Option<AuditedRequest>,
    detail: Option<JsonView>,
}

async fn list(app: App, call: Call, form: Form) -> Result<Page> {
    let found = match find(&app, &call, &form).await {
        // No other filter would help.
        Err(error) if error.kind() == ErrorKind::Forbidden => return Err(error),
        found => found,
    };
    let has_more_filters = filtering::has_any(&form, &["view", "connection", "client", "role", "actor-id"]);
    filtered_page("Audit", form, found, |form, found| AuditPage { has_more_filters, form, found })
}

async fn find(app: &App, call: &Call, form: &Form) -> Result<Found<Vec<Row>>> {
    let filter = AuditFilter {
        kind: filtering::choice(form, "kind")?,
        outcome: filtering::choice(form, "outcome")?,
        actor: filtering::text(form, "actor"),
        actor_id: filtering::text(form, "actor-id"),
        object: AuditObject {
            warehouse: filtering::text(form, "warehouse"),
            namespace: filtering::namespace(form)?,
            table: filtering::exact_name(form, "table"),
            view: filtering::exact_name(form, "view"),
            connection: filtering::text(form, "connection"),
            client: filtering::text(form, "client"),
            role: filtering::text(form, "role"),
        },
        since_ms: filtering::time_ms(form, "since")?,
        until_ms: filtering::time_ms(form, "until")?,
    };
    let pager = Pager::new(&form.action, "after");
    let request = pager.request()?;
    let fetch = |before, limit| app.audit.records(call, &filter, before, limit);
    let page = request.collect(fetch, |record| record.tally.id.to_string(), |_| true).await?.map(Row::new);
    Ok(Found { items: page.items, pager: pager.with_next(page.next_token) })
}

impl Row {
    fn new(AuditRecord { tally, action }: AuditRecord) -> Self {
        let outcome = match action.outcome {
            AuditOutcome::Done => Badge::new("Done", Tone::Neutral),
            AuditOutcome::Denied => Badge::new("Denied", Tone::Bad),
            AuditOutcome::Unknown => Badge::new("Unknown", Tone::Warning),
        };
        // A detail that was cut is no JSON.
        let as_json = |text: String| serde_json::from_str::<Value>(&text).unwrap_or(Value::String(text));
        Self {
            first_ms: tally.id.created_ms(),
            last_ms: tally.last_ms,
            occurrences: tally.count,
            is_repeated: tally.count > 1,
            action: action_label(&action),
            object: describe(&action.object),
            outcome,
            actor: action.actor.map(|name| Link::new(&name, Url::at("audit").with("actor", &name))),
            actor_id: action.actor_id,
            request: action.request,
            detail: action.detail.map(as_json).as_ref().map(JsonView::new),
        }
    }
}

fn action_label(action: &AuditedAction) -> &'static str {
    let is_delete = action.request.as_ref().is_some_and(|request| request.method == "DELETE");
    match (action.kind, action.access) {
        (AuditKind::Change, _) if is_delete => "Delete",
        (AuditKind::Change, _) => {
            action.request.as_ref().and_then(|sent| change_label(&sent.path)).unwrap_or("Change")
        }
        (AuditKind::SignIn, _) => "Sign in",
        (AuditKind::Read, _) => "Read",
        (AuditKind::Gap, _) => "Lost records",
        (AuditKind::DataAccess, None) => "Access data",
        (AuditKind::DataAccess, Some(DataAccess::Load)) => "Load metadata",
        (AuditKind::DataAccess, Some(DataAccess::Credentials)) => "Get credentials",
        (AuditKind::DataAccess, Some(DataAccess::Signatures)) => "Sign requests",
        (AuditKind::DataAccess, Some(DataAccess::Plan)) => "Plan a scan",
        (AuditKind::DataAccess, Some(DataAccess::Rows)) => "Read rows",
        (AuditKind::DataAccess, Some(DataAccess::Files)) => "Read files",
    }
}

/// What a request other than a DELETE does at this path of the API.
fn change_label(path: &str) -> Option<&'static str> {
    let rest =
        path.strip_prefix("/admin/v1/").or_else(|| Some(path.strip_prefix("/v1/")?.split_once('/')?.1))?;
    let segments: Vec<&str> = rest.split('?').next()?.split('/').collect();
    // A route's words alternate with names, so a name is never taken for a word.
    let last = match segments.as_slice() {
        ["tables" | "views", "rename"] => return Some("Rename"),
        ["connections", _, "files", ..] => return Some("Write a file"),
        all => all.chunks(2).next_back()?,
    };
    Some(match last {
        ["tables" | "transactions", _] => "Commit",
        ["views", _] => "Replace",
        ["namespaces" | "tables" | "views" | "warehouses" | "connections" | "clients" | "roles"] => "Create",
        ["imports"] => "Create an import",
        ["imports", _] => "Edit an import",
        ["schedules"] => "Create a schedule",
        ["schedules", _] => "Edit a schedule",
        ["subscriptions"] => "Create a subscription",
        ["subscriptions", _] => "Edit a subscription",
        ["keys"] => "Create a key",
        ["tokens"] => "Create a token",
        ["secret"] => "Rotate the secret",
        ["grants"] => "Give a grant",
        ["properties"] => "Set properties",
        ["register" | "register-view"] => "Register",
        ["unregister"] => "Unregister",
        ["shortcuts"] => "Link",
        ["shortcut"] => "Set options",
        ["rows"] => "Upload rows",
        ["mirror"] => "Set a mirror",
        ["run"] => "Run an import",
        ["refresh"] => "Refresh an import",
        ["detach"] => "Detach tables",
        ["remove"] => "Remove tables",
        ["optimize"] => "Optimize",
        ["vacuum"] => "Vacuum",
        ["rollback"] => "Roll back",
        ["adopt"] => "Adopt",
        ["restore"] => "Restore",
        _ => return None,
    })
}

/// Empty for a request that was about no object.
fn describe(object: &AuditObject) -> Sentence {
    let mut url = Url::at("audit");
    let mut innermost = None;
    if let Some(warehouse) = &object.warehouse {
        url = url.with("warehouse", warehouse);
        innermost = Some(("Warehouse ", warehouse.clone()));
    }
    if let Some(namespace) = &object.namespace {
        url = filtered_by_namespace(&url, namespace);
        innermost = Some(("Namespace ", namespace.to_string()));
    }
    let above = object.namespace.as_ref().map(|namespace| format!("{namespace}.")).unwrap_or_default();
    let leaves = [
        ("table", "Table ", &object.table),
        ("view", "View ", &object.view),
        ("connection", "Connection ", &object.connection),
        ("client", "Client ", &object.client),
        ("role", "Role ", &object.role),
    ];
    for (field, what, name) in leaves {
        let Some(name) = name else { continue };
        url = url.with(field, name);
        innermost = Some((what, format!("{above}{name}")));
    }
    let Some((what, name)) = innermost else { return Sentence::default() };
    let sentence = Sentence::default().words(what).name(name, Some(url));
    match (&object.warehouse, &object.namespace) {
        (Some(warehouse), Some(_)) => sentence.words(" in ").name(warehouse, None),
        _ => sentence,
    }
}

#[cfg(test)]
mod tests {
    use super::change_label;

    #[test]
    fn a_change_is_named_by_its_route_and_never_by_an_objects_name() {
        for (path, label) in [
            ("/v1/w/tables/rename", Some("Rename")),
            ("/v1/w/namespaces/n/tables/rename", Some("Commit")),
            ("/v1/w/namespaces/tables/tables", Some("Create")),
            ("/admin/v1/warehouses/w/namespaces/n/tables/t/vacuum?wait=true", Some("Vacuum")),
            ("/admin/v1/connections/c/files/a/vacuum", Some("Write a file")),
            ("/admin/v1/roles/vacuum", None),
            ("/console/sign-out", None),
        ] {
            assert_eq!(change_label(path), label, "{path}");
        }
    }
}
