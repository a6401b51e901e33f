//! The list of subscriptions, and one of them with the state of its delivery.

use askama::Template;
use axum::response::Response;
use sandur_catalog::events::{SubscriptionDetails, SubscriptionStatus};
use sandur_core::error::Result;
use sandur_state::access::Call;
use serde_json::json;

use super::styled_page;
use crate::App;
use crate::console::address::{ApiPath, Url};
use crate::console::api::Api;
use crate::console::filters;
use crate::console::form::Form;
use crate::console::icon::Icon;
use crate::console::page::{Page, Redirect, Trail};
use crate::console::parts::{Badge, Pager, Tone};
use crate::extract::Named;
use crate::routes::{Route, get, post};

pub(super) fn routes() -> Vec<Route> {
    const ONE: &str = "/console/subscriptions/{name}";
    vec![get("/console/subscriptions", list), get(ONE, show), post(ONE, resume)]
}

#[derive(Template)]
#[template(path = "admin/subscriptions.html")]
struct Subscriptions {
    rows: Vec<Shown>,
    pager: Pager,
}

#[derive(Template)]
#[template(path = "admin/subscription.html")]
struct SubscriptionPage {
    form: Form,
    shown: Shown,
}

struct Shown {
    details: SubscriptionDetails,
}

impl Shown {
    fn url(&self) -> Url {
        subscription_url(&self.details.name)
    }

    fn status(&self) -> Badge {
        match self.details.status {
            SubscriptionStatus::Active => Badge::new("Active", Tone::Good),
            SubscriptionStatus::Failing => Badge::new("Failing", Tone::Warning),
            SubscriptionStatus::Stopped => Badge::new("Stopped", Tone::Bad),
        }
    }

    fn is_failing(&self) -> bool {
        matches!(self.details.status, SubscriptionStatus::Failing)
    }

    fn is_stopped(&self) -> bool {
        matches!(self.details.status, SubscriptionStatus::Stopped)
    }

    fn last_error(&self) -> &str {
        self.details.last_error.as_deref().unwrap_or_default()
    }

    /// Without the path and the query, which may be secret, and so are left to the subscription's own page.
    fn receiver(&self) -> String {
        url::Url::parse(&self.details.url).map(|url| url.origin().ascii_serialization()).unwrap_or_default()
    }

    fn scope(&self) -> String {
        let SubscriptionDetails { warehouse, namespace, table, .. } = &self.details;
        let parts = [warehouse.clone(), namespace.as_ref().map(ToString::to_string), table.clone()];
        let parts: Vec<String> = parts.into_iter().flatten().collect();
        if parts.is_empty() { "The whole catalog".to_owned() } else { parts.join(" / ") }
    }
}

pub(super) fn subscription_url(name: &str) -> Url {
    Url::at("subscriptions").name(name)
}

pub(super) fn subscriptions_trail() -> Trail {
    Trail::start("Subscriptions", Url::at("subscriptions"))
}

async fn list(app: App, call: Call, here: Url) -> Result<Page> {
    let pager = Pager::new(&here, "after");
    let page = app.subscriptions.list(&call, &pager.request()?).await?.map(|details| Shown { details });
    styled_page("Subscriptions", &Subscriptions { rows: page.items, pager: pager.with_next(page.next_token) })
}

async fn show(app: App, call: Call, Named(name): Named, form: Form) -> Result<Page> {
    let shown = Shown { details: app.subscriptions.show(&call, &name).await? };
    Ok(styled_page(&name, &SubscriptionPage { form, shown })?.under(subscriptions_trail()))
}

async fn resume(app: App, call: Call, api: Api, name: Named, form: Form) -> Result<Response> {
    let outcome = try_resume(&app, &call, &api, &name.0).await;
    form.answer(outcome, |form| show(app, call, name, form)).await
}

/// Saving a subscription as it is has its delivery go on at once.
async fn try_resume(app: &App, call: &Call, api: &Api, name: &str) -> Result<Redirect> {
    let SubscriptionDetails { url, types, warehouse, namespace, table, .. } =
        app.subscriptions.show(call, name).await?;
    let spec = json!({
        "name": name, "url": url, "types": types, "warehouse": warehouse, "namespace": namespace, "table": table,
    });
    api.put(&ApiPath::admin("subscriptions").name(name), &spec).await?;
    Ok(Redirect::to(subscription_url(name)).notice("Delivery goes on where it was"))
}
