//! A table that follows another catalog is rolled back by a commit to that catalog.

use super::*;

/// A server on which `ns.t` is a link to that of `theirs`, whose files are in `lake`.
async fn follower_of(theirs: &Server, lake: &str) -> Server {
    let ours = Site::new().await.start(&["--allow-outbound", "127.0.0.1/32"]).await;
    ours.post("/admin/v1/connections", json!({"name": "lake", "url": lake})).await.ok();
    let sign_in = json!({"type": "oauth2", "client-id": "admin", "client-secret": ADMIN_SECRET});
    let import =
        json!({"name": "i", "connection": "lake", "catalog": {"url": theirs.url, "sign-in": sign_in}});
    ours.post(&format!("{W}/imports"), import).await.ok();
    let tables = json!({"tables": [{"namespace": ["ns"], "name": "t"}], "mode": "link"});
    let review = ours.post(&format!("{W}/imports/i/review"), tables).await.ok();
    let run = json!({"review-id": review["review-id"], "namespace": ["ns"], "mode": "link"});
    assert_eq!(ours.post(&format!("{W}/imports/i/run?wait=true"), run).await.ok()["status"], "succeeded");
    ours
}

#[tokio::test]
async fn the_other_catalog_gets_the_rows_and_columns_back_once_or_nothing_changes() {
    let theirs = Server::with_namespace().await;
    let lake = theirs.connect_folder("lake").await;
    let good = post_row(&theirs, "t", &format!("location={lake}/t"), 1).await;
    let good_rows = fingerprint(&theirs, "t").await;
    let mut files = files_in(&theirs.site.path("lake")).into_iter().map(|(file, _)| file);
    let data_file = files.find(|file| file.extension().is_some_and(|it| it == "parquet")).unwrap();
    let ours = follower_of(&theirs, &lake).await;
    let replace = at("t", "rows?mode=replace&add-columns=true");
    let bad = theirs.post(&replace, json!({"id": 9, "note": "x"})).await.ok()["version"].take();

    let undoer = ours.with_header("idempotency-key", "undo");
    let result = roll_back(&undoer, "t", &good).await.ok();
    assert_eq!(roll_back(&undoer, "t", &good).await.ok(), result);
    assert_eq!(result["previous-version"], bad);
    let undone = result["version"].clone();
    assert_eq!(history(&theirs, "t").await, [undone.clone(), bad.clone(), good.clone()]);
    assert_eq!(theirs.metadata(&route("t")).await["current-schema-id"], 0);
    assert_eq!(fingerprint(&theirs, "t").await, good_rows);
    assert_eq!(fingerprint(&ours, "t").await, good_rows);

    let unseen = post_row(&theirs, "t", REPLACE, 10).await;
    let stale = json!({"version": good, "expected-version": undone});
    ours.post(&at("t", "rollback"), stale).await.fails(409, "table-changed");
    std::fs::remove_file(data_file).unwrap();
    roll_back(&ours, "t", &good).await.fails(400, "file-missing");
    assert_eq!(history(&theirs, "t").await, [unseen, undone, bad, good]);
}
