//! The life of a managed table: names, listing, staging, registering, loading, dropping.

use std::io::Read;

use futures::future::join_all;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};

use crate::support::*;

const REGISTER: &str = "/v1/default/namespaces/ns/register";

#[tokio::test]
async fn names_may_hold_anything_printable_and_never_reach_storage() {
    let server = Server::start().await;
    let encoded = |name| utf8_percent_encode(name, NON_ALPHANUMERIC).to_string();
    for name in ["a.b", "a b", "a+b", "a/../b", "50%25", "données 表 🦀", "'; DROP TABLE entries; --", "A.B"]
    {
        server.create_namespace(&[name, name]).await;
        let tables = format!("{V1}/namespaces/{0}%1F{0}/tables", encoded(name));
        server.post(&tables, json!({"name": name, "schema": schema()})).await.ok();
        assert_eq!(
            server.get(&tables).await.ok()["identifiers"],
            json!([{"namespace": [name, name], "name": name}])
        );
        let metadata = server.metadata(&format!("{tables}/{}", encoded(name))).await;
        assert!(
            uuid::Uuid::try_parse(local(&metadata["location"]).file_name().unwrap().to_str().unwrap())
                .is_ok()
        );
    }
}

#[tokio::test]
async fn pages_are_stable_while_tables_are_created_and_dropped() {
    let server = Server::with_namespace().await;
    for name in ["b", "D", "f", "h", "é", "j"] {
        server.create_table(name).await;
    }
    let (mut token, mut seen) = (json!(""), Vec::new());
    while let Some(current) = token.as_str() {
        let mut page =
            server.get(&format!("{V1}/namespaces/ns/tables?pageSize=2&pageToken={current}")).await.ok();
        seen.extend(page["identifiers"].as_array().unwrap().iter().map(|table| table["name"].clone()));
        if seen.len() == 2 {
            server.create_table("A").await;
            server.delete(&format!("{V1}/namespaces/ns/tables/b")).await.ok();
        }
        token = page["next-page-token"].take();
    }
    assert_eq!(seen, ["D", "b", "f", "h", "j", "é"]);
    let unpaged = server.get(&format!("{V1}/namespaces/ns/tables?pageSize=2")).await.ok();
    assert_eq!(
        (unpaged["identifiers"].as_array().unwrap().len(), &unpaged["next-page-token"]),
        (6, &Value::Null)
    );
}

#[tokio::test]
async fn of_many_creates_of_one_name_one_wins_and_the_rest_leave_no_file() {
    let server = Server::with_namespace().await;
    let answers = join_all((0..8).map(|_| server.try_create_table("t", json!({})))).await;
    let mut statuses: Vec<_> = answers.iter().map(|answer| answer.status).collect();
    statuses.sort();
    assert_eq!(statuses, [200, 409, 409, 409, 409, 409, 409, 409]);
    assert_eq!(files_in(&server.site.path("data/warehouse")).len(), 1);
}

fn commit_of_staged(staged: &Value) -> Value {
    let metadata = &staged["metadata"];
    json!({"requirements": [{"type": "assert-create"}], "updates": [
        {"action": "assign-uuid", "uuid": metadata["table-uuid"]},
        {"action": "add-schema", "schema": metadata["schemas"][0]},
        {"action": "set-current-schema", "schema-id": -1},
        {"action": "add-spec", "spec": metadata["partition-specs"][0]},
        {"action": "set-default-spec", "spec-id": -1},
        {"action": "add-sort-order", "sort-order": metadata["sort-orders"][0]},
        {"action": "set-default-sort-order", "sort-order-id": -1},
        {"action": "set-location", "location": metadata["location"]},
    ]})
}

#[tokio::test]
async fn a_staged_table_exists_only_once_committed_and_the_first_commit_wins() {
    let server = Server::with_namespace().await;
    let table = format!("{V1}/namespaces/ns/tables/t");
    let first = server.try_create_table("t", json!({"stage-create": true})).await.ok();
    let second = server.try_create_table("t", json!({"stage-create": true})).await.ok();
    assert_eq!(first["metadata-location"], Value::Null);
    server.head(&table).await.status_is(404);

    server.post(&table, commit_of_staged(&first)).await.ok();
    server
        .post(&table, commit_of_staged(&second))
        .await
        .fails(409, "Requirement failed: table already exists");
    assert_eq!(server.metadata(&table).await["location"], first["metadata"]["location"]);
}

#[tokio::test]
async fn a_create_that_was_staged_and_abandoned_does_not_block_its_retry_or_its_namespace() {
    let server = Server::with_namespace().await;
    let request =
        json!({"stage-create": true, "location": format!("{}/t", server.connect_folder("lake").await)});
    server.try_create_table("t", request.clone()).await.ok();
    server.try_create_table("t", request).await.ok();
    server.delete(&format!("{V1}/namespaces/ns")).await.ok();
}

#[tokio::test]
async fn an_unregistered_table_takes_no_commit_and_can_be_registered_again() {
    let server = Server::with_namespace().await;
    let table = server.create_table("t").await;
    let first_file = server.get(&table).await.ok()["metadata-location"].take();
    let committed = server.post(&table, set_property("k", "v")).await.ok();
    let register = |name, file: &Value, overwrite| json!({"name": name, "metadata-location": file, "overwrite": overwrite});
    server.post(REGISTER, register("twin", &first_file, false)).await.fails(400, "another table");

    assert_eq!(server.post(&format!("{table}/unregister"), json!({})).await.ok(), committed);
    server.post(&table, set_property("k", "w")).await.fails(404, "Table does not exist: ns.t");
    let registered = server.post(REGISTER, register("t", &committed["metadata-location"], false)).await.ok();
    assert_eq!(registered["metadata"], committed["metadata"]);
    server.post(REGISTER, register("t", &first_file, false)).await.fails(409, "Table already exists: ns.t");
    server.post(REGISTER, register("t", &first_file, true)).await.ok();
    assert_eq!(server.metadata(&table).await["properties"]["k"], Value::Null);
}

#[tokio::test]
async fn purge_deletes_the_tables_own_folder_and_nothing_else() {
    let server = Server::with_namespace().await;
    let lake = server.connect_folder("lake").await;
    let tables = format!("{V1}/namespaces/ns/tables");
    for name in ["a", "ab", "kept"] {
        server.try_create_table(name, json!({"location": format!("{lake}/{name}")})).await.ok();
    }
    std::fs::write(server.site.path("lake/a/data/part.parquet"), "rows").unwrap();
    let sibling = files_in(&server.site.path("lake/ab"));
    server.delete(&format!("{tables}/kept")).await.ok();
    server.delete(&format!("{tables}/a?purgeRequested=True")).await.ok();
    eventually("the folder is gone", async || !server.site.path("lake/a").exists()).await;
    assert_eq!(files_in(&server.site.path("lake/ab")), sibling);
    assert_eq!(files_in(&server.site.path("lake/kept")).len(), 1);

    server.post(&format!("{tables}/ab"), set_property("gc.enabled", "false")).await.ok();
    server.delete(&format!("{tables}/ab?purgeRequested=true")).await.fails(400, "gc.enabled=false");
}

#[tokio::test]
async fn purge_leaves_a_folder_that_held_files_before_the_table_got_it() {
    let server = Server::with_namespace().await;
    let lake = server.connect_folder("lake").await;
    let tables = format!("{V1}/namespaces/ns/tables");
    let occupied = ["location", "data-path", "moved-to", "registered-data"];
    occupied.iter().for_each(|name| copy_delta_table(&server.site.path(&format!("lake/{name}/theirs"))));
    let theirs = || occupied.map(|name| files_in(&server.site.path(&format!("lake/{name}/theirs"))));
    let before = theirs();
    let data_in = |folder| json!({"properties": {"write.data.path": format!("{lake}/{folder}")}});

    server.try_create_table("a", json!({"location": format!("{lake}/location")})).await.ok();
    let b = server.try_create_table("b", data_in("data-path")).await.ok();
    let c = server.try_create_table("c", json!({})).await.ok();
    let relocate = json!([{"action": "set-location", "location": format!("{lake}/moved-to")}]);
    server.post(&format!("{tables}/c"), updates(relocate)).await.ok();
    let d = server.try_create_table("d", data_in("registered-data")).await.ok();
    server.delete(&format!("{tables}/d")).await.ok();
    server.post(REGISTER, json!({"name": "d", "metadata-location": d["metadata-location"]})).await.ok();

    for name in ["a", "b", "c", "d"] {
        server.delete(&format!("{tables}/{name}?purgeRequested=true")).await.ok();
    }
    // A claim waits for the purge that has the folder.
    for name in occupied {
        server.try_create_table(name, json!({"location": format!("{lake}/{name}")})).await.ok();
    }
    assert_eq!(theirs(), before);
    assert!([b, c, d].iter().all(|table| !local(&table["metadata"]["location"]).exists()));
}

#[tokio::test]
async fn a_purge_that_fails_gives_up_its_folder() {
    let server = Site::new().await.start(&["--translation-grace-seconds", "1"]).await;
    server.create_namespace(&["ns"]).await;
    let lake = server.connect_folder("lake").await;
    server.try_create_table("t", json!({"location": format!("{lake}/db/t")})).await.ok();
    std::fs::rename(server.site.path("lake/db/t"), server.site.path("elsewhere")).unwrap();
    std::os::unix::fs::symlink(server.site.path("elsewhere"), server.site.path("lake/db/t")).unwrap();
    server.delete(&format!("{V1}/namespaces/ns/tables/t?purgeRequested=true")).await.ok();

    server.try_create_table("around", json!({"location": format!("{lake}/db")})).await.ok();
    assert_eq!(files_in(&server.site.path("elsewhere")).len(), 1);
}

#[tokio::test]
async fn a_path_that_local_disk_cannot_have_is_the_callers_fault() {
    let server = Server::with_namespace().await;
    let lake = server.connect_folder("lake").await;
    std::fs::write(server.site.path("lake/file"), "text").unwrap();
    for (name, cause) in [("x".repeat(300), "too long"), ("file".to_owned(), "Not a directory")] {
        let folder = format!("{lake}/{name}");
        server.try_create_table("t", json!({"location": folder})).await.fails(400, cause);
        let register = json!({"name": "t", "metadata-location": format!("{folder}/v1.metadata.json")});
        server.post(REGISTER, register).await.fails(400, "does not exist");
        let link = json!({"namespace": ["ns"], "name": "t", "location": folder});
        server.post("/admin/v1/warehouses/default/shortcuts", link).await.fails(400, "no such folder");
    }
}

#[tokio::test]
async fn a_load_has_an_etag_for_each_form_and_compresses_to_the_same_bytes() {
    let server = Server::with_namespace().await;
    let table = server.create_table("t").await;
    let mut tag = String::new();
    for id in 1..=5 {
        tag = server.post(&table, append(&server.metadata(&table).await, id)).await.header("etag").to_owned();
    }
    let conditional = server.with_header("if-none-match", &tag);
    conditional.get(&table).await.status_is(304);
    let refs = conditional.get(&format!("{table}?snapshots=refs")).await.ok();
    assert_eq!(refs["metadata"]["snapshots"].as_array().unwrap().len(), 1);

    let compressed = server.with_header("accept-encoding", "br, gzip;q=0.5").get(&table).await;
    assert_eq!(compressed.header("content-encoding"), "gzip");
    let mut inflated = Vec::new();
    flate2::read::GzDecoder::new(&compressed.body[..]).read_to_end(&mut inflated).unwrap();
    assert_eq!(inflated, server.get(&table).await.body);

    server.post(&table, set_property("k", "v")).await.ok();
    conditional.get(&table).await.status_is(200);
}
