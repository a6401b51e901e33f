//! Events as plain sentences: the newest on Home, and all of a warehouse's on its own page.

use std::collections::HashSet;

use askama::Template;
use askama::filters::HtmlSafe;
use sandur_core::error::Result;
use sandur_core::names::{Identifier, NamespaceName};
use sandur_state::access::Call;
use sandur_state::events::{CloudEvent, EventFilter, EventType};
use serde::Deserialize;
use serde_json::Value;

use super::filtering::{self, Found, filtered_page};
use super::sentence::Sentence;
use crate::App;
use crate::console::address::Url;
use crate::console::filters;
use crate::console::form::Form;
use crate::console::icon::Icon;
use crate::console::page::{Page, Trail};
use crate::console::parts::Pager;
use crate::extract::InWarehouse;
use crate::routes::{Route, get};

const EVENTS_PER_PAGE: usize = 100;
const EVENTS_ON_HOME: usize = 10;

pub(super) fn routes() -> Vec<Route> {
    vec![get("/console/warehouses/{warehouse}/activity", list)]
}

#[derive(Template)]
#[template(path = "home/activity.html")]
struct ActivityPage {
    url: Url,
    form: Form,
    found: Option<Found<Timeline>>,
    /// One request looks at only so many events, so an empty page need not be the last.
    has_older: bool,
}

#[derive(Template)]
#[template(path = "home/timeline.html")]
pub(super) struct Timeline {
    lines: Vec<Line>,
}

impl HtmlSafe for Timeline {}

struct Line {
    icon: Icon,
    class: &'static str,
    sentence: Sentence,
    /// Empty if the sentence says it all.
    note: String,
    happened_at: String,
}

async fn list(app: App, call: Call, InWarehouse(warehouse): InWarehouse, form: Form) -> Result<Page> {
    app.catalog.namespaces.warehouse(&call, &warehouse).await?;
    let outcome = find(&app, &call, &warehouse, &form).await;
    let has_older = matches!(outcome, Ok((_, true)));
    let url = Url::warehouse(&warehouse).join("activity");
    let content = |form, found| ActivityPage { url, form, found, has_older };
    let page = filtered_page("Activity", form, outcome.map(|(found, _)| found), content)?;
    Ok(page.under(Trail::of(&warehouse, None)))
}

/// Also says whether there is a next page.
async fn find(app: &App, call: &Call, warehouse: &str, form: &Form) -> Result<(Found<Timeline>, bool)> {
    let filter = EventFilter {
        types: form.value("types").split_terminator(',').map(str::to_owned).collect(),
        warehouse: Some(warehouse.to_owned()),
        namespace: filtering::namespace(form)?,
        table: filtering::exact_name(form, "table"),
    };
    let pager = Pager::new(&form.action, "before");
    let before = pager.token();
    let page = app.events.recent(call, &filter, before.as_deref(), EVENTS_PER_PAGE).await?;
    let lines = page.events.into_iter().map(|event| Line::new(event.into(), false)).collect();
    let has_older = page.next.is_some();
    let pager = pager.with_next(page.next.map(|id| id.to_string()));
    Ok((Found { items: Timeline { lines }, pager }, has_older))
}

impl Timeline {
    /// Of all warehouses. It has only each table's newest commit, so that a busy table leaves room for the rest.
    pub async fn recent(app: &App, call: &Call, names_warehouses: bool) -> Result<Self> {
        let page = app.events.recent(call, &EventFilter::default(), None, EVENTS_PER_PAGE).await?;
        let mut committed = HashSet::new();
        let is_news = |event: &CloudEvent| {
            event.r#type != EventType::TableCommitted.as_str()
                || committed.insert(event.data.get("id").map(Value::to_string))
        };
        let events = page.events.into_iter().map(CloudEvent::from).filter(is_news).take(EVENTS_ON_HOME);
        Ok(Self { lines: events.map(|event| Line::new(event, names_warehouses)).collect() })
    }

    pub fn is_empty(&self) -> bool {
        self.lines.is_empty()
    }
}

/// An event of the type `sandur.NOUN.VERB`.
struct Change<'a> {
    noun: &'a str,
    verb: &'a str,
    subject: &'a str,
    data: Value,
}

impl Line {
    fn new(event: CloudEvent, names_warehouse: bool) -> Self {
        let (noun, verb) = event.r#type.trim_start_matches("sandur.").split_once('.').unwrap_or_default();
        let change = Change { noun, verb, subject: &event.subject, data: Value::Object(event.data) };
        let mut sentence = change.sentence();
        if names_warehouse && noun != "warehouse" && !change.field("warehouse").is_empty() {
            sentence = sentence.words(format_args!(" in {}", change.field("warehouse")));
        }
        let note = match (verb, change.field("version")) {
            ("failed", _) => change.field("details").to_owned(),
            ("committed", version) if !version.is_empty() => format!("Version {version}"),
            _ => String::new(),
        };
        let (icon, class) = match (verb, change.field("status")) {
            ("failed", _) | (_, "failed") => (Icon::Alert, "bad"),
            ("recovered", _) => (Icon::Check, "good"),
            _ => (change.icon(), "neutral"),
        };
        Self { icon, class, sentence, note, happened_at: event.time }
    }
}

impl Change<'_> {
    /// Empty if the event has none.
    fn field(&self, name: &str) -> &str {
        self.data[name].as_str().unwrap_or_default()
    }

    /// In braces are the parts of the event, and the fields of its data.
    fn wording(&self) -> &'static str {
        let is_linked = self.data["linked"] == true;
        match (self.noun, self.verb) {
            ("table", "created") if is_linked && self.field("actor") == "system" => {
                "{actor} found the table {subject}"
            }
            ("table", "created") if is_linked => "{actor} linked the table {subject}",
            ("table", "committed") => "{actor} committed to {subject}",
            ("table", "adopted") => "{actor} adopted {subject} as a managed Iceberg table",
            ("table", "discarded") => "The dropped table {subject} can no longer be restored",
            ("view", "committed") => "{actor} changed the view {subject}",
            (_, "renamed") if self.field("previous-name").is_empty() => "{actor} moved a {noun} to {subject}",
            (_, "renamed") => "{actor} renamed the {noun} {previous-name} to {subject}",
            (_, "moved") => "{actor} moved the {noun} {subject} out of its namespace",
            ("shortcut", "created") => "{actor} linked {subject} to a folder",
            ("shortcut", "updated") => "{actor} changed the options of {subject}",
            ("shortcut", "dropped") => "{actor} unlinked {subject} from its folder",
            ("conversion", "failed") => "Sandur could not convert {subject}",
            ("conversion", "recovered") => "Sandur can convert {subject} again",
            ("mirror", _) => "{actor} {verb} the mirror of {subject}",
            ("job", _) if self.field("status") == "cancelled" => "The {subject} was cancelled",
            ("job", _) => "The {subject} {status}",
            ("client", _) if !self.field("change").is_empty() => {
                "{actor} changed the credentials of {subject}"
            }
            ("grant", "saved") => "{actor} granted {level} on {object} to the role {subject}",
            ("grant", "deleted") => "{actor} revoked {level} on {object} from the role {subject}",
            ("schedule", _) => "{actor} {verb} a {subject}",
            _ => "{actor} {verb} the {noun} {subject}",
        }
    }

    fn sentence(&self) -> Sentence {
        let mut sentence = Sentence::default();
        for (position, part) in self.wording().split(['{', '}']).enumerate() {
            sentence = match (part, self.field(part)) {
                _ if position.is_multiple_of(2) => sentence.words(part),
                ("actor", "") if self.verb == "committed" => sentence.words("Another writer"),
                ("actor", "" | "system") => sentence.words("Sandur"),
                ("actor" | "previous-name", name) => sentence.name(name, None),
                ("noun", _) => sentence.words(self.noun),
                ("verb", _) => sentence.words(self.verb),
                ("subject", _) => sentence.name(self.label(), self.url()),
                (_, value) => sentence.words(value),
            };
        }
        sentence
    }

    /// A job and a schedule have only an id.
    fn label(&self) -> String {
        match self.noun {
            "job" => format!("{} job", self.field("kind").replace('-', " ")),
            "schedule" => "schedule".to_owned(),
            _ => self.subject.to_owned(),
        }
    }

    /// The subject's page, unless this change took that away.
    fn url(&self) -> Option<Url> {
        let is_gone = matches!(self.verb, "dropped" | "deleted" | "discarded" | "moved");
        if is_gone && !matches!(self.noun, "shortcut" | "grant") {
            return None;
        }
        let warehouse = Url::warehouse(self.field("warehouse"));
        let name = self.field("name");
        let namespace = NamespaceName::deserialize(&self.data["namespace"]).ok();
        let entry = |namespace: NamespaceName| Identifier { namespace, name: name.to_owned() };
        Some(match (self.noun, namespace) {
            ("function", _) => return None,
            (_, Some(namespace)) if name.is_empty() => warehouse.namespace(&namespace),
            ("view", Some(namespace)) => warehouse.view(&entry(namespace)),
            (_, Some(namespace)) => warehouse.table(&entry(namespace)),
            ("warehouse", _) => warehouse,
            ("import", _) => warehouse.join("imports").name(name),
            ("schedule", _) => warehouse.join("schedules").name(name),
            ("job", _) => Url::at("jobs").name(name),
            ("connection", _) => Url::at("connections").name(name),
            ("client", _) => Url::at("clients").name(name),
            ("role" | "grant", _) => Url::at("roles"),
            ("subscription", _) => Url::at("subscriptions"),
            _ => return None,
        })
    }

    fn icon(&self) -> Icon {
        match self.noun {
            "table" => Icon::Table,
            "view" => Icon::View,
            "namespace" => Icon::Namespace,
            "shortcut" => Icon::Link,
            "mirror" => Icon::Copy,
            "job" => Icon::Refresh,
            "warehouse" => Icon::Warehouse,
            "connection" => Icon::Connection,
            "client" => Icon::Key,
            "role" => Icon::User,
            "grant" => Icon::Shield,
            "import" => Icon::Import,
            "schedule" => Icon::Clock,
            "subscription" => Icon::Bell,
            _ => Icon::Activity,
        }
    }
}
