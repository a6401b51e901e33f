//! Bad input gets a 4xx that names its cause, and changes nothing.

use http::Method;
use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::support::*;

#[tokio::test]
async fn a_bad_commit_is_refused_by_cause_and_changes_nothing() {
    let server = Server::with_namespace().await;
    let table = server.create_table("t").await;
    let before = files_in(&server.site.path("data/warehouse"));
    let after_a_good_update =
        |bad| updates(json!([{"action": "set-properties", "updates": {"k": "v"}}, bad])).to_string();
    let deep = format!(r#"{{"updates": [{{"action": "add-schema", "schema": {}"#, "[".repeat(100_000));
    for (body, status, cause) in [
        ("{\"updates\": [".to_owned(), 400, "Malformed JSON"),
        (String::new(), 400, "empty"),
        ("{}".to_owned(), 400, "missing field `updates`"),
        (deep, 400, "nested more than 128"),
        ("[[[[]]]],".repeat(300_000), 400, "too many arrays"),
        (after_a_good_update(json!({"action": "explode"})), 400, "explode"),
        (after_a_good_update(json!({"action": "set-current-schema", "schema-id": 7})), 400, "unknown schema"),
        (
            after_a_good_update(json!({"action": "set-location", "location": "file:///nowhere"})),
            400,
            "outside every connection",
        ),
        (json!({"requirements": [{"type": "assert-luck"}], "updates": []}).to_string(), 400, "assert-luck"),
        (set_property("k", &"v".repeat(16 << 20)).to_string(), 413, "--max-body-bytes"),
    ] {
        server.send(Method::POST, &table, body).await.fails(status, cause);
    }
    assert_eq!(files_in(&server.site.path("data/warehouse")), before);
}

#[tokio::test]
async fn bad_names_tokens_and_routes_are_refused_by_cause() {
    let server = Server::with_namespace().await;
    for (path, status, cause) in [
        ("/v1/default/namespaces?pageToken=nonsense", 400, "pageToken"),
        ("/v1/default/namespaces?pageToken=&pageSize=0", 400, "pageSize"),
        ("/v1/default/namespaces?pageSize=many", 400, "pageSize"),
        ("/v1/default/namespaces/a%00b", 400, "control character"),
        ("/v1/default/namespaces/%FF", 400, "UTF-8"),
        ("/v1/default/namespaces/ns/tables/t?snapshots=some", 400, "snapshots"),
        ("/v1/no%00where/namespaces/ns/tables/t", 404, "Warehouse does not exist"),
        ("/v1/config?warehouse=other", 404, "Warehouse does not exist: other"),
        ("/v1/default/nothing", 404, "No such route"),
        ("/v1/default/tables/rename", 405, "GET"),
    ] {
        server.get(path).await.fails(status, cause);
    }
    let with_fragment = json!({"location": server.site.url("data/warehouse/a#1")});
    server.try_create_table("t", with_fragment).await.fails(400, "holds a `#`");
    server.try_create_table(&"n".repeat(1025), json!({})).await.fails(400, "longer than 1024");
    server
        .try_create_table("t", json!({"location": "s3://bucket/t"}))
        .await
        .fails(400, "outside every connection");
    server
        .post("/admin/v1/warehouses", json!({"name": "abc", "location": "/x", "colour": 1}))
        .await
        .fails(400, "colour");
    assert!(server.table_names("ns").await.is_empty());
}

#[tokio::test]
async fn the_body_limit_is_a_setting_and_a_body_at_the_limit_is_accepted() {
    let server = Site::new().await.start(&["--max-body-bytes", "100"]).await;
    let padded = |length: usize| format!("{:<length$}", r#"{"namespace": ["ns"]}"#);
    server.send(Method::POST, &format!("{V1}/namespaces"), padded(101)).await.fails(413, "100 bytes");
    server.send(Method::POST, &format!("{V1}/namespaces"), padded(100)).await.ok();
}

#[tokio::test]
async fn a_request_refused_before_its_body_is_needed_leaves_the_connection_usable() {
    let server = Server::start().await;
    let mut connection =
        tokio::net::TcpStream::connect(server.url.trim_start_matches("http://")).await.unwrap();
    let body = " ".repeat(1 << 20);
    for path in ["/v1/default/namespaces", "/nothing", "/v1/config"] {
        let request =
            format!("POST {path} HTTP/1.1\r\nhost: x\r\ncontent-length: {}\r\n\r\n{body}", body.len());
        connection.write_all(request.as_bytes()).await.unwrap();
    }
    connection.write_all(b"GET /health HTTP/1.1\r\nhost: x\r\nconnection: close\r\n\r\n").await.unwrap();
    let mut answers = String::new();
    connection.read_to_string(&mut answers).await.unwrap();
    let statuses: Vec<_> = answers.split("HTTP/1.1 ").skip(1).map(|answer| &answer[..3]).collect();
    assert_eq!(statuses, ["401", "404", "405", "200"]);
}
