//! Functions: stored through the admin API, listed and loaded through Iceberg's.

use serde_json::{Value, json};

use crate::support::{Answer, Client, Server, V1, W};

pub fn function(sql: &str) -> Value {
    json!({
        "function-uuid": "42fd3f91-bc10-41c1-8a52-92b57dd0a9b2", "format-version": 1, "definition-log": [],
        "definitions": [{
            "definition-id": "int", "parameters": [{"name": "x", "type": "int"}],
            "return-type": "int", "function-type": "udf", "current-version-id": 1,
            "versions": [{"version-id": 1, "timestamp-ms": 1,
                "representations": [{"type": "sql", "dialect": "trino", "sql": sql}]}],
        }],
    })
}

async fn store(client: &Client, name: &str, metadata: Value) -> Answer {
    client.put(&format!("{W}/namespaces/ns/functions/{name}"), json!({"metadata": metadata})).await
}

#[tokio::test]
async fn a_function_loads_as_it_was_last_stored_and_keeps_its_namespace_from_being_dropped() {
    let server = Server::with_namespace().await;
    let (namespace, route) = (format!("{V1}/namespaces/ns"), format!("{V1}/namespaces/ns/functions/f"));
    for sql in ["x + 1", "'\0冰' || x"] {
        store(&server, "f", function(sql)).await.ok();
        assert_eq!(server.get(&route).await.ok(), json!({"metadata": function(sql)}));
    }
    assert_eq!(server.delete(&namespace).await.fails(409, "is not empty"), "NamespaceNotEmptyException");

    let remove = format!("{W}/namespaces/ns/functions/f");
    server.delete(&remove).await.ok();
    server.delete(&remove).await.fails(404, "Function does not exist: ns.f");
    assert_eq!(server.get(&route).await.fails(404, "ns.f"), "NoSuchFunctionException");
    server.delete(&namespace).await.ok();
    assert_eq!(server.get(&route).await.fails(404, "ns"), "NoSuchNamespaceException");
}

#[tokio::test]
async fn functions_are_listed_in_pages_apart_from_tables_of_the_same_name() {
    let server = Server::with_namespace().await;
    server.create_table("a").await;
    for name in ["b", "a", "C"] {
        store(&server, name, function("x")).await.ok();
    }
    let list = format!("{V1}/namespaces/ns/functions?pageSize=2&pageToken=");
    let first = server.get(&list).await.ok();
    assert_eq!(first["identifiers"], json!([["ns", "C"], ["ns", "a"]]));
    let second = server.get(&format!("{list}{}", first["next-page-token"].as_str().unwrap())).await.ok();
    assert_eq!(second, json!({"identifiers": [["ns", "b"]], "next-page-token": null}));
    assert_eq!(server.table_names("ns").await, ["a"]);
}

#[tokio::test]
async fn invalid_or_oversized_metadata_is_refused_and_the_stored_function_stays() {
    let server = Server::with_namespace().await;
    store(&server, "f", function("x")).await.ok();
    let mut invalid = function("y");
    invalid["definitions"][0]["current-version-id"] = json!(2);
    store(&server, "f", invalid).await.fails(400, "definitions[0].current-version-id must be");
    store(&server, "f", function(&"y".repeat(4 << 20))).await.fails(413, "can't exceed 4194304 bytes");
    assert_eq!(server.metadata(&format!("{V1}/namespaces/ns/functions/f")).await, function("x"));
}
