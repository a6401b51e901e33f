//! Reviews and runs of folders: what is refused, and that all tables appear or none.

use super::*;
use crate::access::{grant, new_client};
use crate::support::mock::Mock;

/// A mock store with the bucket `s3://b`, and the connection `s3` to it. Returns the bucket's folder too.
pub async fn with_store(server: &Server) -> (Mock, PathBuf) {
    let store = Mock::s3(server.site.path("s3")).await;
    let s3 = json!({
        "endpoint": store.url, "region": "us-east-1", "path-style": true, "access-key-id": "k", "secret-access-key": "s",
    });
    server.post("/admin/v1/connections", json!({"name": "s3", "url": "s3://b", "s3": s3})).await.ok();
    (store, server.site.path("s3/b"))
}

async fn assert_nothing_arrived(server: &Server) {
    server.get(&format!("{V1}/namespaces/to")).await.fails(404, "Namespace does not exist");
    assert_eq!(files_in(&server.site.path("data/warehouse")), []);
}

#[tokio::test]
async fn a_review_describes_each_table_and_a_refusal_hides_no_other() {
    let server = Server::with_namespace().await;
    let import = Import::of_delta(&server, &["good", "odd"]).await;
    let files = server.site.url("files");
    add_column(&server.site.path("files/odd"), "strange", "tensor");
    for name in ["empty", "owned"] {
        server.try_create_table(name, json!({"location": format!("{files}/{name}")})).await.ok();
    }
    server.delete(&format!("{V1}/namespaces/ns/tables/empty")).await.ok();
    let elsewhere = server.site.url("elsewhere/t");

    let review = import.review(folders(&["odd", "empty", "owned", "absent", &elsewhere, "good"])).await;
    let codes =
        json!(["unsupported-type", "no-snapshot", "folder-taken", "not-a-table", "outside-connection", null]);
    assert_eq!(each(&review, "/refusal/code"), codes, "{review}");
    let details = |at: usize| review["tables"][at]["refusal"]["details"].as_str().unwrap();
    assert!(details(0).contains("`strange`") && details(0).contains("leave-out"));
    assert!(details(4).contains(&elsewhere) && details(4).contains(&files));
    let good = &review["tables"][5];
    assert_eq!(json!([good["snapshot-id"], good["data-files"], good["rows"]]), json!(["0", 1, CUSTOMERS]));
    assert_eq!(good["bytes"], first_commit(&server.site.path("files/good"), "add")["add"]["size"]);
    assert_eq!(good["columns"][0]["type"], "long");

    import.try_run(&review, "copy").await.fails(400, "refusal for to.odd");
    import.post("review", json!({"tables": [{"folder": "../data"}]})).await.fails(400, "..");
    import.post("review", json!({"tables": [{"namespace": ["a"]}]})).await.fails(400, "no `catalog`");
}

#[tokio::test]
async fn a_run_copies_the_reviewed_version_though_the_source_has_moved_on() {
    let server = Server::start().await;
    let import = Import::of_delta(&server, &["t"]).await;
    let review = import.review(folders(&["t"])).await;
    grow(&server.site.path("files/t"));
    add_column(&server.site.path("files/t"), "later", "string");

    let result = succeeded(import.try_run(&review, "copy").await);
    assert_eq!(each(&result, "/snapshot-id"), json!(["0"]));
    assert_eq!(rows_in(&server, &imported("t")).await, CUSTOMERS);
    let metadata = server.metadata(&imported("t")).await;
    assert!(!metadata["schemas"].to_string().contains("later"));
    assert_eq!(metadata["properties"], json!({"write.parquet.compression-codec": "zstd"}));
    assert_eq!(import.show().await["last-run"]["result"], result);
}

#[tokio::test]
async fn a_failure_in_the_last_table_leaves_no_table_namespace_or_file() {
    let server = Server::start().await;
    let import = Import::of_delta(&server, &["a", "b"]).await;
    let file = grow(&server.site.path("files/b"));
    let review = import.review(folders(&["a", "b"])).await;
    std::fs::write(file, "not Parquet").unwrap();

    failed(import.try_run(&review, "copy").await, "Cannot import to.b");
    assert_nothing_arrived(&server).await;
    assert_eq!(import.show().await["last-run"]["status"], "failed");
}

/// Starts a run of two tables, and returns its job's route once the first is copied and the second waits.
async fn stall_a_run(server: &Server) -> (Mock, Import, String) {
    let (store, bucket) = with_store(server).await;
    ["first", "second"].iter().for_each(|name| copy_delta_table(&bucket.join(name)));
    let import = Import::create(server, "in", json!({"connection": "s3"})).await;
    let review = import.review(folders(&["first", "second"])).await;
    store.hold.send_replace(Some("second/part-"));
    store.take();
    let job = import
        .post("run", json!({"review-id": review["review-id"], "namespace": ["to"]}))
        .await
        .status_is(202);
    eventually("the run stalls", async || store.take().iter().any(|it| it.path.contains("second/part-")))
        .await;
    assert_ne!(files_in(&server.site.path("data/warehouse")), []);
    (store, import, format!("/admin/v1/jobs/{}", job["id"].as_str().unwrap()))
}

#[tokio::test]
async fn a_cancelled_run_leaves_nothing_behind() {
    let server = Server::start().await;
    let (store, import, job) = stall_a_run(&server).await;
    let halfway = json!({"done": CUSTOMERS, "total": 2 * CUSTOMERS});
    eventually("progress shows", async || server.get(&job).await.ok()["progress"] == halfway).await;
    import.refresh().await.fails(409, "busy with job");
    assert_eq!(import.show().await["job"], server.get(&job).await.ok()["id"]);

    server.delete(&job).await.ok();
    // The job learns of it with its next heartbeat, which nothing shows.
    tokio::time::sleep(std::time::Duration::from_secs(3)).await;
    store.hold.send_replace(None);
    assert_eq!(server.get(&format!("{job}?wait=true")).await.ok()["status"], "cancelled");
    assert_nothing_arrived(&server).await;
    assert_eq!(import.show().await["last-run"]["status"], "cancelled");
    assert!(import.show().await["job"].is_null());
}

#[tokio::test]
async fn a_review_is_shown_again_as_it_was_answered() {
    let server = Server::start().await;
    let import = Import::of_delta(&server, &["a"]).await;
    let review = import.review(folders(&["a", "absent"])).await;
    commit_to_delta(&server.site.path("files/a"), &[]);
    let route = |id: &str| format!("{}/review?id={id}", import.route);
    assert_eq!(server.get(&route(review["review-id"].as_str().unwrap())).await.ok(), review);
    server.get(&route(&uuid::Uuid::nil().to_string())).await.fails(404, "Review does not exist");
}

#[tokio::test]
async fn an_interrupted_run_starts_again_and_deletes_what_it_had_written() {
    let mut server = Server::start().await;
    let (store, _, job) = stall_a_run(&server).await;
    server.terminate();
    store.hold.send_replace(None);
    // What `kill -9` leaves of a file that was being written.
    let written = files_in(&server.site.path("data/warehouse")).remove(0).0;
    std::fs::write(written.with_file_name("next.parquet#1"), "half").unwrap();

    let server = server.kill_and_restart(&[]).await;
    let result = succeeded(server.get(&format!("{job}?wait=true")).await);
    assert_eq!(each(&result, "/rows"), json!([CUSTOMERS, CUSTOMERS]));
    assert_eq!(server.site.path("data/warehouse").read_dir().unwrap().count(), 2);
}

#[tokio::test]
async fn a_table_that_is_not_the_imports_is_never_overwritten_even_if_it_appears_during_the_run() {
    let server = Server::start().await;
    let (store, import, job) = stall_a_run(&server).await;
    server.create_namespace(&["to"]).await;
    let table = json!({"name": "second", "schema": schema()});
    let theirs = server.post(&format!("{V1}/namespaces/to/tables"), table).await.ok()["metadata"].take();
    store.hold.send_replace(None);

    failed(server.get(&format!("{job}?wait=true")).await, "already exists: to.second");
    assert_eq!(server.table_names("to").await, ["second"]);
    assert_eq!(server.metadata(&imported("second")).await, theirs);
    assert_eq!(files_in(&server.site.path("data/warehouse")).len(), 1);
    import.try_run(&import.review(folders(&["second"])).await, "copy").await.fails(409, "not this import's");
}

#[tokio::test]
async fn a_run_adds_and_keeps_tables_and_removing_rows_needs_confirming() {
    let server = Server::start().await;
    let import = Import::of_delta(&server, &["a", "b", "c"]).await;
    import.bring(folders(&["a"]), "copy").await;
    assert_eq!(
        each(&import.bring(folders(&["a", "b"]), "copy").await, "/status"),
        json!(["unchanged", "copied"])
    );
    import.bring(json!([{"folder": "c", "as": "linked"}]), "link").await;
    let other_source = import.review(json!([{"folder": "b", "as": "a"}])).await;
    import.try_run(&other_source, "copy").await.fails(409, "another source");
    grow(&server.site.path("files/c"));
    assert_eq!(rows_in(&server, &imported("linked")).await, 2 * CUSTOMERS);

    let (copy, sources) =
        (local(&server.metadata(&imported("a")).await["location"]), files_in(&server.site.path("files")));
    for name in ["a", "linked"] {
        import.post("remove", json!({"tables": named(name)})).await.fails(400, "\"confirm\": true");
        import.post("remove", json!({"tables": named(name), "confirm": true})).await.ok();
    }
    eventually("the copy's files are gone", async || files_in(&copy).is_empty()).await;
    assert_eq!(files_in(&server.site.path("files")), sources);
    assert_eq!(each(&import.show().await, "/name"), json!(["b"]));
    server.delete(&import.route).await.ok();
    assert_eq!(server.table_names("to").await, ["b"]);
}

#[tokio::test]
async fn an_import_opens_nothing_that_its_caller_has_no_grant_for() {
    let server = Server::start().await;
    let ours = Import::of_delta(&server, &["t"]).await;
    let manager = new_client(&server, "manager").await;
    grant(&server, "manager", "manage", json!({})).await;
    let theirs = Import { client: manager.clone(), route: ours.route.clone() };
    theirs.post("review", json!({"tables": folders(&["t"])})).await.fails(403, "connection");
    manager.post(IMPORTS, json!({"name": "mine", "connection": "files"})).await.fails(404, "Connection");
    assert_eq!(manager.get(IMPORTS).await.ok()["imports"], json!([]));

    let reading = grant(&server, "manager", "read", json!({"connection": "files"})).await;
    theirs.bring(folders(&["t"]), "copy").await;
    let scheduled = json!({"name": "in", "connection": "files", "schedule": {"every-seconds": 1}});
    manager.put(&ours.route, scheduled).await.ok();
    server.delete(&reading).await.ok();
    eventually("a refresh is refused", async || ours.show().await["last-run"]["status"] == "failed").await;
    assert!(ours.show().await["last-run"]["error"]["details"].as_str().unwrap().contains("no `read` grant"));
}

#[tokio::test]
async fn a_delta_copy_has_the_reviewed_comment_and_partitioning_or_the_run_fails() {
    let server = Server::start().await;
    let (import, delta) = (Import::of_delta(&server, &["t"]).await, server.site.path("files/t"));
    let mut metadata = first_commit(&delta, "metaData");
    metadata["metaData"]["description"] = json!("reviewed");
    metadata["metaData"]["configuration"] = json!({"delta.constraints.positive": "id > 0"});
    commit_to_delta(&delta, &[metadata.clone()]);
    let review = import.review(json!([{"folder": "t"}])).await;
    assert!(review["tables"][0]["notes"].to_string().contains("delta.constraints.positive"), "{review}");
    metadata["metaData"]["description"] = json!("later");
    commit_to_delta(&delta, &[metadata.clone()]);
    succeeded(import.try_run(&review, "copy").await);
    assert_eq!(server.metadata(&imported("t")).await["properties"]["comment"], "reviewed");

    let review = import.review(json!([{"folder": "t", "as": "again"}])).await;
    metadata["metaData"]["partitionColumns"] = json!([review["tables"][0]["columns"][0]["name"]]);
    let remove = json!({"remove": {"path": first_commit(&delta, "add")["add"]["path"], "dataChange": true}});
    commit_to_delta(&delta, &[metadata, remove]);
    failed(import.try_run(&review, "copy").await, "partitioning has changed since the review");
}

#[tokio::test]
async fn a_data_file_with_other_rows_than_its_manifest_lists_fails_the_run() {
    let server = Server::start().await;
    let import = Import::of_delta(&server, &["short", "long"]).await;
    grow(&server.site.path("files/long"));
    import.bring(folders(&["short", "long"]), "copy").await;
    let mut data = Vec::new();
    for name in ["short", "long"] {
        let folder = server.site.path(&format!("files/iceberg-{name}"));
        copy_iceberg_table(&server, &imported(name), &folder).await;
        data.push(files_in(&folder.join("data")).remove(0));
    }
    std::fs::write(&data[0].0, &data[1].1).unwrap();
    std::fs::write(&data[1].0, &data[0].1).unwrap();

    for (folder, cause) in
        [("iceberg-short", "6 rows, but its metadata lists 3"), ("iceberg-long", "3 rows, but")]
    {
        let review = import.review(json!([{"folder": folder, "moved": true}])).await;
        failed(import.try_run(&review, "copy").await, cause);
    }
    assert_eq!(server.site.path("data/warehouse").read_dir().unwrap().count(), 2);
}

#[tokio::test]
async fn the_iceberg_copy_of_a_delta_table_is_registered_only_on_the_users_word() {
    let server = Server::start().await;
    let import = Import::of_delta(&server, &["t"]).await;
    let (folder, url) = (server.site.path("files/t"), server.site.url("files/t"));
    let metadata = json!({
        "format-version": 1, "location": url, "last-updated-ms": 1, "last-column-id": 1, "schema": schema(),
        "partition-spec": [], "properties": {"delta-version": "0"},
    });
    std::fs::create_dir(folder.join("metadata")).unwrap();
    std::fs::write(folder.join("metadata/v1.metadata.json"), metadata.to_string()).unwrap();
    grow(&folder);

    let file = "t/metadata/v1.metadata.json";
    let picks =
        json!([{"folder": file}, {"folder": file, "as": "u", "options": {"source-format": "iceberg"}}]);
    let review = import.post("review", json!({"tables": picks, "mode": "register"})).await.ok();
    assert_eq!(each(&review, "/refusal/code"), json!(["cannot-register", null]), "{review}");
}
