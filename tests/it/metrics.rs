//! `/metrics`, and the reports that engines send.

use http::Method;
use serde_json::{Value, json};

use crate::support::{Client, Server, Site, V1, W, append, set_property};

const LAKE: &str = concat!("lake=", env!("CARGO_MANIFEST_DIR"), "/examples/lake");

async fn assert_has(client: &Client, lines: &[&str]) -> String {
    let text = client.get("/metrics").await.text();
    for expected in lines {
        assert!(text.lines().any(|line| line == *expected), "no {expected} in {text}");
    }
    text
}

fn scan_report(metrics: Value) -> Value {
    json!({
        "report-type": "scan-report", "table-name": "c.ns.t", "snapshot-id": 1, "filter": true, "schema-id": 0,
        "projected-field-ids": [1], "projected-field-names": ["id"], "metrics": metrics,
    })
}

#[tokio::test]
async fn requests_commits_conversions_and_jobs_are_counted_under_labels_that_hold_no_names() {
    let server = Site::new().await.start(&["--mount", LAKE]).await;
    server.create_namespace(&["ns"]).await;
    let table = server.create_table("private").await;
    let empty = server.metadata(&table).await;
    server.post(&table, append(&empty, 1)).await.ok();
    server.post(&table, append(&empty, 2)).await.fails(409, "Requirement failed");
    server.post(&table, set_property("a", "b")).await.ok();
    server.post(&format!("{W}/conversions?wait=true"), json!({"namespace": ["lake"]})).await.ok();
    server.send(Method::from_bytes(b"private").unwrap(), "/private", "").await.status_is(404);
    let route = r#"method="POST",route="/v1/{prefix}/namespaces/{namespace}/tables/{table}""#;
    let expected = [
        &format!(r#"sandur_http_requests_total{{{route},status="200"}} 2"#),
        &format!("sandur_http_request_duration_seconds_count{{{route}}} 3"),
        r#"sandur_http_requests_total{method="other",route="other",status="404"} 1"#,
        r#"sandur_commits_total{outcome="committed"} 2"#,
        r#"sandur_commits_total{outcome="conflict"} 1"#,
        r#"sandur_conversion_duration_seconds_count{outcome="succeeded"} 2"#,
        r#"sandur_job_duration_seconds_count{kind="convert",outcome="succeeded"} 1"#,
        r#"sandur_commits_total{outcome="failed"} 0"#,
        r#"sandur_conversion_duration_seconds_count{outcome="failed"} 0"#,
        r#"sandur_job_duration_seconds_count{kind="vacuum",outcome="failed"} 0"#,
    ];
    let text = assert_has(&server, &expected).await;
    assert!(!text.contains("private"), "{text}");
    server.anonymous().get("/metrics").await.status_is(401);

    let replica = server.site.start(&[]).await;
    for _ in 0..3 {
        replica.get(&table).await.ok();
    }
    assert_has(&replica, &["sandur_metadata_cache_misses_total 1", "sandur_metadata_cache_hits_total 2"])
        .await;
}

#[tokio::test]
async fn reports_are_summed_and_a_malformed_one_counts_for_nothing() {
    let server = Server::with_namespace().await;
    let route = format!("{}/metrics", server.create_table("t").await);
    let files = json!({"unit": "count", "value": 3});
    let timer = |unit| json!({"count": 1, "time-unit": unit, "total-duration": 250});
    let measured =
        |unit| json!({"result-data-files": files, "private": files, "total-planning-duration": timer(unit)});
    for _ in 0..2 {
        server.post(&route, scan_report(measured("milliseconds"))).await.ok();
    }
    let mut commit = json!({
        "report-type": "commit-report", "table-name": "c.ns.t", "snapshot-id": 1, "operation": "append",
        "metrics": {"added-records": files},
    });
    server.post(&route, commit.clone()).await.fails(400, "`sequence-number` is missing");
    commit["sequence-number"] = json!(1);
    server.post(&route, commit.clone()).await.ok();

    server.post(&format!("{V1}/namespaces/ns/tables/u/metrics"), commit).await.fails(404, "ns.u");
    server.post(&route, scan_report(measured("ages"))).await.fails(400, "Invalid time-unit: ages");
    let negative = json!({"result-data-files": {"unit": "count", "value": -1}});
    server.post(&route, scan_report(negative)).await.fails(400, "not negative");
    let expected = [
        r#"sandur_engine_reports_total{report="scan"} 2"#,
        r#"sandur_engine_duration_seconds_sum{report="scan"} 0.5"#,
        r#"sandur_engine_counts_total{report="scan",counter="result-data-files"} 6"#,
        r#"sandur_engine_counts_total{report="commit",counter="added-records"} 3"#,
    ];
    assert!(!assert_has(&server, &expected).await.contains("private"));
}
