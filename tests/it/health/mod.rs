//! The background check, the report of what is wrong, and its metrics.

mod damage;
mod sharing;
mod unmounted;
mod upkeep;

use std::path::Path;

use serde_json::{Value, json};

use crate::access::{grant, new_client};
use crate::support::*;

const HEALTH: &str = "/admin/v1/warehouses/default/health";
const EVERY_SECOND: [&str; 2] = ["--health-interval-seconds=1", "--health-tables-per-second=1000"];

/// Each problem as `LIST NAME KIND CODE`, sorted. A schedule or a job has no name.
fn lines_of(report: &Value) -> Vec<String> {
    let mut lines = Vec::new();
    for list in ["tables", "folders", "schedules", "imports", "jobs", "connections"] {
        for item in report[list].as_array().unwrap() {
            let name = item["name"].as_str().or(item["namespace"][0].as_str()).unwrap_or("-");
            for problem in item["problems"].as_array().unwrap() {
                let [kind, code, details, remedy] =
                    ["kind", "code", "details", "remedy"].map(|field| problem[field].as_str().unwrap());
                assert!(!details.is_empty() && !remedy.is_empty(), "{problem}");
                lines.push(format!("{list} {name} {kind} {code}"));
            }
        }
    }
    lines.sort();
    lines
}

async fn problems(client: &Client) -> Vec<String> {
    lines_of(&client.get(HEALTH).await.ok())
}

async fn wait_for_problems(client: &Client, expected: &[&str]) {
    let mut expected = expected.to_vec();
    expected.sort_unstable();
    let shown = std::cell::RefCell::new(Vec::new());
    eventually(&format!("the problems are {expected:#?}"), async || {
        let now = problems(client).await;
        if shown.replace(now.clone()) != now {
            println!("problems: {now:#?}");
        }
        now == expected
    })
    .await;
}

async fn metric(client: &Client, series: &str) -> u64 {
    let text = client.get("/metrics").await.text();
    let value = text.lines().find_map(|line| line.strip_prefix(series));
    value.unwrap_or_else(|| panic!("no {series} in {text}")).trim().parse().unwrap()
}

async fn wait_for_counts(client: &Client, counts: &[(&str, u64)]) {
    for &(kind, count) in counts {
        let series = format!("sandur_health_problems{{kind=\"{kind}\"}}");
        eventually(&format!("{series} is {count}"), async || metric(client, &series).await == count).await;
    }
}

async fn wait_for_conversions(client: &Client, count: u64) {
    let series = r#"sandur_conversion_duration_seconds_count{outcome="succeeded"}"#;
    eventually("the tables are converted", async || metric(client, series).await >= count).await;
}

/// Copies the data file of a table that [`copy_delta_table`] made, and returns the action that adds the copy.
fn new_data_file(table: &Path, name: &str) -> Value {
    let first = table.join("part-00000-423bdf7d-6915-48ca-90cc-e9a6dcd556be-c000.snappy.parquet");
    let size = std::fs::copy(first, table.join(name)).unwrap();
    json!({"add": {"path": name, "size": size, "partitionValues": {}, "modificationTime": 0, "dataChange": true}})
}

fn mount(site: &Site) -> String {
    format!("--mount=lake={}", site.path("lake").display())
}

#[tokio::test]
async fn the_check_is_on_by_default_and_the_example_alerts_name_only_series_that_exist() {
    let site = Site::new().await;
    copy_delta_table(&site.path("lake/t"));
    commit_to_delta(&site.path("lake/t"), &[reader_features(&["unheardOf"])]);
    let server =
        site.start_with(site.serve().arg(mount(&site)).env_remove("SANDUR_HEALTH_INTERVAL_SECONDS")).await;
    wait_for_problems(&server, &["tables t failed-conversion unsupported-feature"]).await;

    let metrics = server.get("/metrics").await.text();
    let rules = include_str!("../../../examples/alerts.yml");
    let selectors: Vec<_> = rules
        .match_indices("sandur_")
        .map(|(at, _)| rules[at..].split([' ', ')', '[', '\n']).next().unwrap())
        .collect();
    for selector in &selectors {
        let is_its_series =
            |line: &str| line.strip_prefix(*selector).is_some_and(|rest| rest.starts_with([' ', '{']));
        assert!(metrics.lines().any(is_its_series), "no {selector} in {metrics}");
    }
    for line in metrics.lines().filter(|line| line.starts_with("sandur_health_problems")) {
        assert!(selectors.contains(&line.split(' ').next().unwrap()), "no rule for {line}");
    }
}
