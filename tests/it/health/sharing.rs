//! What the check costs, and how it is shared between replicas and between stores.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use super::*;
use crate::support::mock::Mock;

const CHECKS: &str = r#"sandur_health_checks_total{sweep="linked-tables"}"#;

#[tokio::test]
async fn replicas_check_each_table_once_and_keep_to_one_budget() {
    let site = Site::new().await;
    (0..7).for_each(|number| copy_delta_table(&site.path(&format!("lake/t{number}"))));
    let flags = ["--health-interval-seconds=3600", "--health-tables-per-second=2"];
    let (first, second) = (site.start(&flags).await, site.start(&flags).await);
    let lake = json!({"namespace": ["lake"], "location": first.connect_folder("lake").await});
    let began = Instant::now();
    first.post(&format!("{W}/shortcuts"), lake).await.ok();

    let sum = async |series: &str| metric(&first, series).await + metric(&second, series).await;
    eventually("all tables are converted", async || {
        let checks = sum(CHECKS).await;
        assert!(checks <= 2 * (began.elapsed().as_secs() + 2), "{checks} checks");
        sum(r#"sandur_conversion_duration_seconds_count{outcome="succeeded"}"#).await >= 7
    })
    .await;
    eventually("all checks are counted", async || sum(CHECKS).await >= 7).await;
    assert_eq!(sum(CHECKS).await, 7);
}

#[tokio::test]
async fn an_unchanged_table_takes_four_requests_and_a_store_that_hangs_holds_up_no_other() {
    let server = Server::with_gateway(&EVERY_SECOND).await;
    let names: Vec<_> = (0..17).map(|number| format!("stuck{number}/")).collect();
    names.iter().for_each(|name| copy_delta_table(&server.site.path(&format!("s3/b/lake/{name}"))));
    let store = Mock::s3(server.site.path("s3")).await;
    let connection = json!({
        "name": "s3", "url": "s3://b", "read-only": true, "timeout-seconds": 600,
        "s3": {
            "endpoint": store.url, "region": "us-east-1", "path-style": true, "sts": false,
            "access-key-id": "k", "secret-access-key": "s",
        },
    });
    server.post("/admin/v1/connections", connection).await.ok();
    server
        .post(&format!("{W}/shortcuts"), json!({"namespace": ["far"], "location": "s3://b/lake"}))
        .await
        .ok();
    let near = server.delta_in_lake("near").await;
    wait_for_conversions(&server, 18).await;

    eventually("a check takes two listings, the next commit and the hint", async || {
        tokio::time::sleep(Duration::from_millis(400)).await;
        let mut asked = store.take();
        asked.retain(|it| it.names(&names[0]));
        let listings = asked.iter().filter(|it| it.query.contains_key("list-type")).count();
        let commits = asked.iter().filter(|it| it.path.ends_with(".json")).count();
        let hints = asked.iter().filter(|it| it.names("_last_checkpoint")).count();
        (asked.len(), listings, commits, hints) == (4, 2, 1, 1)
    })
    .await;

    store.hold.send_replace(Some("stuck"));
    store.take();
    let hanging = RefCell::new(BTreeSet::new());
    eventually("16 checks hang", async || {
        let asked = store.take();
        let mut hanging = hanging.borrow_mut();
        hanging.extend(names.iter().filter(|name| asked.iter().any(|it| it.names(name))).cloned());
        hanging.len() >= 16
    })
    .await;
    commit_to_delta(&near, &[reader_features(&["unheardOf"])]);
    wait_for_problems(&server, &["tables near failed-conversion unsupported-feature"]).await;
}
