//! Reading the event log.

use std::time::Duration;

use axum::Json;
use sandur_catalog::events::{EventRequest, MAX_PAGE_EVENTS};
use sandur_core::error::Result;
use sandur_core::names::NamespaceName;
use sandur_state::access::Call;
use sandur_state::events::{CloudEvent, EventFilter};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use crate::App;
use crate::extract::Query;
use crate::routes::{Route, get};

const DEFAULT_RECENT_EVENTS: usize = 100;

pub(super) fn routes() -> Vec<Route> {
    vec![
        get("/admin/v1/events", list)
            .about("List the events that follow another, oldest first, and wait for some if there are none")
            .query::<EventQuery>()
            .gives::<Events>(),
        get("/admin/v1/events/recent", recent)
            .about("List the newest events, newest first")
            .query::<RecentQuery>()
            .gives::<RecentEvents>(),
    ]
}

#[derive(Deserialize, IntoParams)]
#[serde(rename_all = "kebab-case", deny_unknown_fields)]
struct EventQuery {
    /// The `next` of an earlier answer, an event's `id`, or `latest`. Without it, the oldest events come first.
    after: Option<String>,
    /// How long to wait if there is no event yet.
    #[param(maximum = 60)]
    wait_seconds: Option<u32>,
    /// The most events in the answer. 1,000 by default.
    #[param(minimum = 1, maximum = 1000)]
    limit: Option<usize>,
    /// Parted by commas. Each is a type, or the start of some and then `*`.
    types: Option<String>,
    warehouse: Option<String>,
    /// This namespace and those below it, with levels joined by `%1F`.
    namespace: Option<String>,
    /// One table or view of `namespace`.
    table: Option<String>,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
struct Events {
    events: Vec<CloudEvent>,
    /// The `after` of the next request.
    next: String,
    /// Whether the log is known to go on after `next`.
    has_more: bool,
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
struct RecentQuery {
    /// The `next` of an earlier answer, or an event's `id`.
    before: Option<String>,
    /// The most events in the answer. 100 by default.
    #[param(minimum = 1, maximum = 1000)]
    limit: Option<usize>,
    /// Parted by commas. Each is a type, or the start of some and then `*`.
    types: Option<String>,
    warehouse: Option<String>,
    /// This namespace and those below it, with levels joined by `%1F`.
    namespace: Option<String>,
    /// One table or view of `namespace`.
    table: Option<String>,
}

#[derive(Serialize, ToSchema)]
struct RecentEvents {
    events: Vec<CloudEvent>,
    /// The `before` of the next request. Null at the start of the log.
    next: Option<String>,
}

fn filter_of(
    types: Option<String>,
    warehouse: Option<String>,
    namespace: Option<String>,
    table: Option<String>,
) -> Result<EventFilter> {
    Ok(EventFilter {
        types: types.iter().flat_map(|types| types.split(',')).map(str::to_owned).collect(),
        warehouse,
        namespace: namespace.as_deref().map(NamespaceName::from_path).transpose()?,
        table,
    })
}

async fn recent(app: App, call: Call, Query(query): Query<RecentQuery>) -> Result<Json<RecentEvents>> {
    let filter = filter_of(query.types, query.warehouse, query.namespace, query.table)?;
    let limit = query.limit.unwrap_or(DEFAULT_RECENT_EVENTS);
    let page = app.events.recent(&call, &filter, query.before.as_deref(), limit).await?;
    let events = page.events.into_iter().map(CloudEvent::from).collect();
    Ok(Json(RecentEvents { events, next: page.next.map(|id| id.to_string()) }))
}

async fn list(app: App, call: Call, Query(query): Query<EventQuery>) -> Result<Json<Events>> {
    let filter = filter_of(query.types, query.warehouse, query.namespace, query.table)?;
    let wait = Duration::from_secs(query.wait_seconds.unwrap_or(0).into());
    let request =
        EventRequest { after: query.after, filter, limit: query.limit.unwrap_or(MAX_PAGE_EVENTS), wait };
    let page = app.events.read(&call, request).await?;
    let events = page.events.into_iter().map(CloudEvent::from).collect();
    Ok(Json(Events { events, next: page.next.to_string(), has_more: page.has_more }))
}
