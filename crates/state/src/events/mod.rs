//! What the event log holds. Each event is stored in the transaction of its change.

mod filter;
mod id;
mod new_event;
mod types;

pub use filter::EventFilter;
pub use id::EventId;
pub use new_event::NewEvent;
use sandur_core::clock::format_ms;
use sandur_core::names::NamespaceName;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
pub use types::EventType;
use utoipa::ToSchema;

use crate::Id;
use crate::access::{Caller, Level};

/// Also the stored form, which every later release must read.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Content {
    namespace: Option<NamespaceName>,
    /// Of what is neither a warehouse nor a namespace.
    name: Option<String>,
    /// As it was at the change. Whoever holds `read` on any of it sees the event; if it is empty, administrators alone.
    lineage: Vec<Id>,
    /// The id of a caller who sees the event without a grant.
    owner: Option<String>,
    data: Map<String, Value>,
}

/// An event that has its place in the log.
#[derive(Debug)]
pub struct Event {
    pub id: EventId,
    /// Text, since a later release may have stored it.
    pub(crate) event_type: String,
    pub(crate) recorded_at_ms: i64,
    pub(crate) warehouse: Option<String>,
    pub(crate) content: Content,
}

impl Event {
    pub fn is_visible_to(&self, caller: &Caller) -> bool {
        if self.content.owner.as_ref() == Some(&caller.id) {
            return true;
        }
        let lineage = &self.content.lineage;
        // A grant on a table that has moved must not show the namespace that it came from.
        let sees_parent =
            lineage.split_last().is_none_or(|(_, above)| above.is_empty() || caller.sees(above));
        sees_parent && caller.holds(Level::Read, lineage)
    }
}

/// An event in the JSON format of CloudEvents 1.0.
#[derive(Serialize, ToSchema)]
pub struct CloudEvent {
    pub specversion: &'static str,
    pub id: String,
    pub r#type: String,
    /// `/warehouses/NAME`, or `/` for what belongs to no warehouse.
    pub source: String,
    /// The name of what has changed, such as `namespace.table`.
    pub subject: String,
    /// When Sandur made the change, or saw it.
    pub time: String,
    #[schema(value_type = Object)]
    pub data: Map<String, Value>,
}

impl From<Event> for CloudEvent {
    fn from(event: Event) -> Self {
        let Content { namespace, name, data: details, .. } = event.content;
        let subject = match (&namespace, &name) {
            (Some(namespace), Some(name)) => format!("{namespace}.{name}"),
            (Some(namespace), None) => namespace.to_string(),
            (None, Some(name)) => name.clone(),
            (None, None) => event.warehouse.clone().unwrap_or_else(|| "warehouse".to_owned()),
        };
        let source =
            event.warehouse.as_ref().map_or_else(|| "/".to_owned(), |name| format!("/warehouses/{name}"));
        let mut data = Map::new();
        let names =
            [("warehouse", json!(event.warehouse)), ("namespace", json!(namespace)), ("name", json!(name))];
        for (key, value) in names {
            if !value.is_null() {
                data.insert(key.to_owned(), value);
            }
        }
        data.extend(details);
        Self {
            specversion: "1.0",
            id: event.id.to_string(),
            r#type: event.event_type,
            source,
            subject,
            time: format_ms(event.recorded_at_ms),
            data,
        }
    }
}
