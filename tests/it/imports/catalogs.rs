//! Imports from a second server, through OAuth2.

use super::*;
use crate::access::{grant, new_client};

/// Another catalog with the table `to.t`, and an import of ours that reaches it.
struct Pair {
    theirs: Server,
    /// Fills their table from the Delta table in their `files/t`.
    feed: Import,
    ours: Server,
    import: Import,
}

impl Pair {
    async fn start() -> Self {
        let theirs = Server::start().await;
        let feed = Import::of_delta(&theirs, &["t"]).await;
        feed.bring(folders(&["t"]), "copy").await;
        let ours = Site::new().await.start(&LOOPBACK).await;
        let connection = json!({"name": "theirs", "url": theirs.site.url("data/warehouse")});
        ours.post("/admin/v1/connections", connection).await.ok();
        let import = Import::create(&ours, "in", spec(&theirs.url, Some(ADMIN_SECRET))).await;
        Self { theirs, feed, ours, import }
    }

    async fn grow_theirs(&self) {
        grow(&self.theirs.site.path("files/t"));
        succeeded(self.feed.refresh().await);
    }
}

fn spec(url: &str, secret: Option<&str>) -> Value {
    let sign_in = json!({"type": "oauth2", "client-id": "admin", "client-secret": secret});
    json!({"name": "in", "connection": "theirs", "catalog": {"url": format!("{url}/v1/"), "sign-in": sign_in}})
}

/// Every page of a listing.
pub async fn pages(import: &Import, query: &str, key: &str) -> Vec<Value> {
    let (mut pages, mut token) = (Vec::new(), Some(String::new()));
    while let Some(next) = token {
        let mut page = import.client.get(&format!("{}/{query}&pageToken={next}", import.route)).await.ok();
        token = page["next-page-token"].as_str().map(str::to_owned);
        pages.push(page[key].take());
        assert!(pages.len() < 20, "the listing doesn't end");
    }
    pages
}

#[tokio::test]
async fn nested_namespaces_are_browsed_in_small_pages_and_copied_with_their_nesting() {
    let pair = Pair::start().await;
    let Pair { theirs, feed, ours, import } = &pair;
    let review = feed.review(json!([{"folder": "t", "as": "a b+c/d"}])).await;
    let nested = json!({"review-id": review["review-id"], "namespace": ["to", "in ner"]});
    succeeded(feed.post("run?wait=true", nested).await);
    theirs.create_namespace(&["to", "other"]).await;

    let listed = pages(import, "namespaces?parent=to&pageSize=1", "namespaces").await;
    assert_eq!(listed, [json!([["to", "in ner"]]), json!([["to", "other"]])]);
    let listed = pages(import, "namespaces/to%1Fin%20ner/tables?pageSize=1", "identifiers").await;
    assert_eq!(listed, [json!([{"namespace": ["to", "in ner"], "name": "a b+c/d"}])]);

    let review = import.review(json!([{"namespace": ["to"]}])).await;
    pair.grow_theirs().await;
    let result = succeeded(import.try_run(&review, "copy").await);
    assert_eq!(each(&result, "/namespace"), json!([["to"], ["to", "in ner"]]));
    assert_eq!(each(&result, "/snapshot-id"), each(&review, "/snapshot-id"));
    assert_eq!(rows_in(ours, &imported("t")).await, CUSTOMERS);
    succeeded(import.refresh().await);
    assert_eq!(rows_in(ours, &imported("t")).await, 2 * CUSTOMERS);
}

#[tokio::test]
async fn secrets_are_hidden_encrypted_and_kept_by_an_edit_unless_the_url_changes() {
    let Pair { theirs, ours, import, .. } = &Pair::start().await;
    ours.put(&import.route, spec(&theirs.url, Some("wrong"))).await.fails(400, "Cannot sign in");
    ours.put(&import.route, spec(&ours.url, None)).await.fails(400, "needs `client-secret`");
    let edited = ours.put(&import.route, spec(&theirs.url, None)).await.ok();
    assert_eq!(pages(import, "namespaces?pageSize=5", "namespaces").await, [json!([["to"]])]);

    let stored =
        files_in(&ours.site.path("data")).into_iter().map(|it| String::from_utf8_lossy(&it.1).into_owned());
    for text in stored.chain([edited.to_string(), import.show().await.to_string(), ours.log()]) {
        assert!(!text.contains(ADMIN_SECRET));
    }
}

#[tokio::test]
async fn a_link_follows_the_catalogs_pointer_and_not_the_newest_file() {
    let pair = Pair::start().await;
    let Pair { theirs, ours, import, .. } = &pair;
    import.bring(named("t"), "link").await;
    pair.grow_theirs().await;
    let current = theirs.get(&imported("t")).await.ok();
    let file = local(&current["metadata-location"]);
    std::fs::write(file.with_file_name("00099-uncommitted.metadata.json"), "{}").unwrap();

    let linked = ours.get(&imported("t")).await.ok();
    assert_eq!(linked["metadata-location"], current["metadata-location"]);
    assert_eq!(linked["metadata"]["properties"]["gc.enabled"], "false");
    assert_eq!(rows_in(ours, &imported("t")).await, 2 * CUSTOMERS);
    assert_eq!(ours.get(&format!("{W}/namespaces/to/tables/t/conversion")).await.ok()["status"], "succeeded");
    ours.post(&imported("t"), set_property("k", "v")).await.fails(400, "read-only");
    ours.delete(&import.route).await.fails(409, "still links to.t");

    // Made again, it lies in a folder that nobody has checked yet.
    theirs.delete(&imported("t")).await.ok();
    ours.get(&imported("t")).await.fails(400, "not-in-catalog");
    pair.feed.bring(folders(&["t"]), "copy").await;
    ours.get(&imported("t")).await.fails(400, "Refresh its import");
    assert_eq!(each(&succeeded(import.refresh().await), "/status"), json!(["linked"]));
    assert_eq!(rows_in(ours, &imported("t")).await, 2 * CUSTOMERS);
}

#[tokio::test]
async fn register_takes_over_history_and_views_unless_a_table_moved_or_may_not_be_owned() {
    let pair = Pair::start().await;
    let Pair { theirs, ours, import, .. } = &pair;
    let version = json!({
        "version-id": 1, "schema-id": 0, "timestamp-ms": 1, "summary": {}, "default-namespace": [],
        "representations": [{"type": "sql", "sql": "SELECT 1", "dialect": "spark"}],
    });
    let view = json!({"name": "v", "schema": schema(), "view-version": version});
    let view = theirs.post(&format!("{V1}/namespaces/to/views"), view).await.ok()["metadata"].take();
    let stale = import.review(json!([{"namespace": ["to"]}])).await;
    pair.grow_theirs().await;
    failed(import.try_run(&stale, "register").await, "changed-since-review");

    let review = import.review(json!([{"namespace": ["to"]}])).await;
    let reader = Import { client: new_client(ours, "reader").await, route: import.route.clone() };
    grant(ours, "reader", "manage", json!({})).await;
    grant(ours, "reader", "read", json!({"connection": "theirs"})).await;
    failed(reader.try_run(&review, "register").await, "no `write` grant");

    let result = succeeded(import.try_run(&review, "register").await);
    assert!(result["warning"].as_str().unwrap().contains("Stop every writer"));
    let (old, new) = (theirs.get(&imported("t")).await.ok(), ours.get(&imported("t")).await.ok());
    assert_eq!((&new["metadata-location"], &new["metadata"]), (&old["metadata-location"], &old["metadata"]));
    assert_eq!(new["metadata"]["snapshots"].as_array().unwrap().len(), 2);
    ours.post(&imported("t"), set_property("k", "v")).await.ok();
    let taken = ours.metadata(&format!("{V1}/namespaces/to/views/v")).await;
    assert_eq!((&taken["view-uuid"], &taken["versions"]), (&view["view-uuid"], &view["versions"]));
}
