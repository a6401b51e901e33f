//! A table's own tabs. Their looks and their snippets are tested in a browser.

use super::*;
use crate::access::{grant, on_table};
use crate::support::mock::Mock;

const TABLE: &str = "/console/warehouses/default/namespaces/ns/tables/t";

#[tokio::test]
async fn a_tables_state_is_live_while_its_conversion_runs() {
    let server = Server::with_namespace().await;
    let store = Mock::s3(server.site.path("s3")).await;
    let folder = server.site.path("s3/b/t");
    copy_delta_table(&folder);
    let connection = json!({
        "name": "s3", "url": "s3://b", "translation-location": "s3://b/generated", "timeout-seconds": 600,
        "s3": {
            "endpoint": store.url, "region": "us-east-1", "path-style": true, "sts": false,
            "access-key-id": "k", "secret-access-key": "s",
        },
    });
    server.post("/admin/v1/connections", connection).await.ok();
    let shortcut = json!({"namespace": ["ns"], "name": "t", "location": "s3://b/t"});
    server.post(&format!("{W}/shortcuts"), shortcut).await.ok();
    server.get(&format!("{V1}/namespaces/ns/tables/t")).await.ok();

    // The page itself starts the conversion of this commit, which can't store its output.
    let version = commit_to_delta(&folder, &[]);
    store.hold.send_replace(Some("generated"));
    let script = Browser::of_admin(&server).await.with_header("x-fragment", "true");
    for path in [TABLE.to_owned(), format!("{TABLE}/formats")] {
        let running = script.clone().get(&path).await;
        assert_eq!(running.header("x-fragment"), "live");
        assert_holds(&running.text(), &["Converting<", "<progress"]);
    }
    server.create_table("u").await;
    let listed = async || server.get(&format!("{W}/namespaces/ns")).await.ok()["items"].take();
    // A run is stored with its first heartbeat.
    eventually("the listing shows the run", async || listed().await[0]["conversion"] == "running").await;
    assert_ne!(listed().await[1]["conversion"], "running");

    store.hold.send_replace(None);
    eventually("the page is final", async || script.clone().get(TABLE).await.header("x-fragment") == "final")
        .await;
    let shown = format!(r#"<dt>From version</dt><dd class="mono">{version}</dd>"#);
    assert_holds(&script.clone().page(TABLE, 200).await, &["Up to date<", shown.as_str()]);
}

#[tokio::test]
async fn history_comes_in_pages_and_only_a_writer_is_offered_changes() {
    let server = Server::with_namespace().await;
    server.create_table("t").await;
    let route = format!("{V1}/namespaces/ns/tables/t");
    let mut metadata = server.metadata(&route).await;
    for id in 1001..=1052 {
        metadata = server.post(&route, append(&metadata, id)).await.ok()["metadata"].take();
    }
    let history = format!("{TABLE}/history");
    let mut admin = Browser::of_admin(&server).await;
    let first = admin.page(&history, 200).await;
    assert_eq!(first.matches("/rollback?version=").count(), 49);
    assert_holds(&first, &[">1052<", ">Current<", "/t/optimize", "/t/drop", "/t/grants", "/upload?"]);
    let token = first.split("/history?after=").nth(1).unwrap().split('"').next().unwrap();
    let second = admin.page(&format!("{history}?after={token}"), 200).await;
    assert_holds(&second, &["/rollback?version=1002", "/rollback?version=1001"]);
    assert!(!second.contains(">1003<") && !second.contains(">Current<"), "{second}");

    let mut reader = Browser::of_new_client(&server, "reader").await;
    grant(&server, "reader", "read", on_table("t")).await;
    let page = reader.page(&history, 200).await;
    assert_holds(&page, &[">1052<", "/t/compare"]);
    for offer in ["/t/rollback", "/t/optimize", "/t/drop", "/t/grants", "/upload?"] {
        assert!(!page.contains(offer), "{offer} is in {page}");
    }
}

#[tokio::test]
async fn a_preview_is_audited_as_a_read_of_rows() {
    let server = Server::with_gateway(&[]).await;
    server.delta_in_lake("t").await;
    let mut admin = Browser::of_admin(&server).await;
    assert_holds(&admin.page(&format!("{TABLE}/preview/rows"), 200).await, &["customer_id"]);
    let has_record = async || {
        let page = server.get("/admin/v1/audit?kind=data-access").await.ok();
        page["records"].as_array().unwrap().iter().any(|record| record["access"] == "rows")
    };
    eventually("the read is recorded", has_record).await;
}

#[tokio::test]
async fn snippets_have_the_address_that_the_browser_used_and_never_guess_the_gateways() {
    let server = Server::with_gateway(&["--path-prefix", "/lake"]).await;
    server.create_table("t").await;
    let mut admin = Browser::of_admin(&server).await;
    let spark = format!("{TABLE}/connect?engine=spark");
    assert_holds(&admin.page(&spark, 200).await, &[&format!("sandur.uri={}\n", server.url)]);
    admin.page(&format!("{TABLE}/connect?engine=none"), 404).await;

    let mut proxied = admin.with_header("x-forwarded-host", "data.example, inner.example");
    assert_holds(&proxied.page(&spark, 200).await, &["sandur.uri=http://data.example/lake\n"]);
    let delta = proxied.page(&format!("{TABLE}/connect?engine=deltalake"), 200).await;
    assert!(delta.contains("--gateway-url") && !delta.contains("AWS_ENDPOINT_URL"), "{delta}");
}
