//! A comparison's verdict in words, with samples of the rows that differ, and lists of comparisons.

use askama::Template;
use askama::filters::HtmlSafe;
use http::Method;
use sandur_core::error::Result;
use sandur_core::names::Identifier;
use sandur_operations::inspect::{Comparison, Verdict};
use sandur_state::Id;
use sandur_state::access::Call;
use serde_json::Value;

use super::samples::{SampleTable, WithSamples};
use super::{counted, page};
use crate::App;
use crate::console::address::{ApiPath, Url};
use crate::console::api::Api;
use crate::console::filters;
use crate::console::form::Form;
use crate::console::icon::Icon;
use crate::console::page::{Page, Trail};
use crate::console::parts::{Badge, Pager, Tone};
use crate::console::screens::fields::plain_text;
use crate::console::screens::names;
use crate::extract::{InWarehouse, Named};
use crate::routes::{Route, get};

const LIST_TITLE: &str = "Comparisons";

pub(super) fn routes() -> Vec<Route> {
    vec![
        get("/console/warehouses/{warehouse}/comparisons", list),
        get("/console/warehouses/{warehouse}/comparisons/{id}", show),
    ]
}

#[derive(Template)]
#[template(path = "actions/comparisons.html")]
struct ComparisonsPage {
    list: ComparisonList,
    pager: Pager,
}

#[derive(Template)]
#[template(path = "actions/comparison_list.html")]
pub(super) struct ComparisonList {
    rows: Vec<Row>,
}

impl HtmlSafe for ComparisonList {}

struct Row {
    url: Url,
    source: String,
    target: String,
    verdict: Badge,
    created_at: String,
}

#[derive(Template)]
#[template(path = "actions/comparison.html")]
struct ComparisonPage {
    verdict: Badge,
    /// That of the callout around `sentence`.
    mood: &'static str,
    mood_icon: Icon,
    sentence: String,
    /// The job's page, while it runs and the caller sees it.
    running: Option<Url>,
    /// The form again, where a key would show more.
    with_key: Option<Url>,
    previous: Option<Url>,
    sides: [Side; 2],
    range: Option<String>,
    samples: Vec<SampleTable>,
    comparison: Comparison,
    form: Form,
}

struct Side {
    name: String,
    url: Url,
    version: String,
    rows: Option<u64>,
    hash: Option<String>,
}

pub(super) fn list_url(warehouse: &str) -> Url {
    Url::warehouse(warehouse).join("comparisons")
}

/// The source's and the target's, as they were then.
fn names_in(comparison: &Comparison) -> [Identifier; 2] {
    [&comparison.source, &comparison.target]
        .map(|side| Identifier { namespace: side.namespace.clone(), name: side.name.clone() })
}

/// That of the comparison which last read the tables.
fn verdict_in_force(comparison: &Comparison) -> Option<Verdict> {
    comparison.previous.as_ref().map(|previous| previous.verdict).or(comparison.verdict)
}

fn badge(comparison: &Comparison) -> Badge {
    match verdict_in_force(comparison) {
        Some(Verdict::Pass) => Badge::new("Same", Tone::Good),
        Some(Verdict::FailCount | Verdict::FailField) => Badge::new("Different", Tone::Bad),
        Some(Verdict::NoNewData | Verdict::NotReady) => Badge::new("Skipped", Tone::Neutral),
        None if comparison.error.is_some() => Badge::new("Failed", Tone::Warning),
        None => Badge::new("No verdict", Tone::Neutral),
    }
}

impl ComparisonList {
    pub fn new(warehouse: &str, comparisons: &[Comparison]) -> Self {
        let row = |comparison: &Comparison| {
            let [source, target] = names_in(comparison).map(|name| name.to_string());
            Row {
                url: list_url(warehouse).name(&comparison.id),
                source,
                target,
                verdict: badge(comparison),
                created_at: comparison.created_at.clone(),
            }
        };
        Self { rows: comparisons.iter().map(row).collect() }
    }
}

async fn list(app: App, call: Call, InWarehouse(warehouse): InWarehouse, here: Url) -> Result<Page> {
    let pager = Pager::new(&here, "after");
    let listed = app.inspector.comparisons(&call, &warehouse, &pager.request()?).await?;
    let content = ComparisonsPage {
        list: ComparisonList::new(&warehouse, &listed.items),
        pager: pager.with_next(listed.next_token),
    };
    page(LIST_TITLE, &content, Trail::of(&warehouse, None))
}

fn sentence(comparison: &Comparison, [source, target]: &[Side; 2], is_running: bool) -> String {
    let rows = |side: &Side| counted(side.rows.unwrap_or_default(), "row");
    let has_same_values = source.hash == target.hash;
    match (comparison.verdict, &comparison.error) {
        (Some(Verdict::Pass), _) => format!("Both hold the same {} in the compared columns.", rows(source)),
        (Some(Verdict::FailCount), _) => {
            format!("{} has {}, but {} has {}.", source.name, rows(source), target.name, rows(target))
        }
        (Some(Verdict::FailField), _) if has_same_values => {
            format!(
                "Both have {} that agree in the columns they share, but their columns differ.",
                rows(source)
            )
        }
        (Some(Verdict::FailField), _) => format!("Both have {}, but values differ.", rows(source)),
        (Some(Verdict::NoNewData), _) => {
            "Neither table's data has changed, so the last verdict holds.".to_owned()
        }
        (Some(Verdict::NotReady), _) => {
            "Nothing was compared, since the mirror was behind its source.".to_owned()
        }
        (None, Some(error)) => format!("The comparison failed: {error}"),
        (None, None) if is_running => "The tables are being read. The verdict appears here.".to_owned(),
        (None, None) => "The comparison hasn't finished, or it was cancelled.".to_owned(),
    }
}

async fn show(
    app: App,
    call: Call,
    api: Api,
    InWarehouse(warehouse): InWarehouse,
    Named(id): Named,
    form: Form,
) -> Result<Page> {
    // Before the comparison, so that a job which has ended has stored its verdict. Only its owner sees the job.
    let job = match id.parse::<Id>() {
        Ok(id) => app.jobs.get(&call, id).await.ok(),
        Err(_) => None,
    };
    let comparison = app.inspector.comparison(&call, &warehouse, &id).await?;
    let has_outcome = comparison.verdict.is_some() || comparison.error.is_some();
    let is_running = !has_outcome && job.is_some_and(|job| job.finished_at_ms.is_none());
    let mut with_samples = None;
    // They are rows of the tables, so they come through the API's route.
    if comparison.samples.is_some() {
        let path = ApiPath::warehouse(&warehouse).join("comparisons").name(&id);
        with_samples = Some(api.call::<WithSamples>(Method::GET, &path, None).await?);
    }

    let sides = [&comparison.source, &comparison.target].map(|side| {
        let name = Identifier { namespace: side.namespace.clone(), name: side.name.clone() };
        Side {
            name: name.to_string(),
            url: Url::warehouse(&warehouse).table(&name),
            version: side.version.clone().unwrap_or_else(|| "None".to_owned()),
            rows: side.fingerprint.as_ref().map(|fingerprint| fingerprint.rows),
            hash: side.fingerprint.as_ref().map(|fingerprint| fingerprint.hash.clone()),
        }
    });
    let [source, target] = &sides;
    let (mood, mood_icon) = match verdict_in_force(&comparison) {
        Some(Verdict::Pass) => ("good", Icon::Check),
        Some(Verdict::FailCount | Verdict::FailField) => ("bad", Icon::Alert),
        None if has_outcome => ("warning", Icon::Alert),
        _ => ("info", Icon::Clock),
    };
    let other = names::full_name(&comparison.target.namespace, &comparison.target.name);
    let lacks_key = comparison.key.is_empty() && source.hash != target.hash;
    let bound = |value: &Option<Value>| value.as_ref().map_or_else(|| "any".to_owned(), plain_text);
    let content = ComparisonPage {
        verdict: if is_running { Badge::new("Running", Tone::Info) } else { badge(&comparison) },
        mood,
        mood_icon,
        sentence: sentence(&comparison, &sides, is_running),
        running: is_running.then(|| Url::job(&id, &form.action)),
        with_key: lacks_key.then(|| source.url.join("compare").with("other", other)),
        previous: comparison.previous.as_ref().map(|previous| list_url(&warehouse).name(&previous.id)),
        range: comparison
            .range
            .as_ref()
            .map(|range| format!("{} from {} to {}", range.column, bound(&range.min), bound(&range.max))),
        samples: with_samples.map(|found| found.tables(&comparison)).unwrap_or_default(),
        sides,
        comparison,
        form,
    };
    let trail = Trail::of(&warehouse, None).then(LIST_TITLE, list_url(&warehouse));
    Ok(page("Comparison", &content, trail)?.live_if(is_running))
}
