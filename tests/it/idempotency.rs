//! `Idempotency-Key`: a repeat has no effect and gets the first answer.

use futures::future::join_all;
use http::Method;
use serde_json::{Value, json};

use crate::access::{grant, new_client, on_table};
use crate::support::*;

fn with_new_key(client: &Client) -> Client {
    client.with_header("idempotency-key", &uuid::Uuid::now_v7().to_string())
}

/// Run again without a key, each of these would fail or answer differently.
async fn repeated(client: &Client, method: Method, path: &str, body: Value) -> Value {
    let client = with_new_key(client);
    let first = client.send(method.clone(), path, body.to_string()).await.ok();
    assert_eq!(client.send(method, path, body.to_string()).await.ok(), first, "{path}");
    first
}

#[tokio::test]
async fn every_kind_of_change_can_be_repeated() {
    let server = Server::start().await;
    let post = async |path: &str, body| repeated(&server, Method::POST, path, body).await;
    let delete = async |path: &str| repeated(&server, Method::DELETE, path, Value::Null).await;
    let ns = format!("{V1}/namespaces/ns");
    let named = |name| json!({"namespace": ["ns"], "name": name});

    post(&format!("{V1}/namespaces"), json!({"namespace": ["ns"], "properties": {"k": "v"}})).await;
    post(&format!("{ns}/properties"), json!({"removals": ["k"]})).await;
    post(&format!("{ns}/tables"), json!({"name": "s", "schema": schema(), "stage-create": true})).await;
    let created = post(&format!("{ns}/tables"), json!({"name": "t", "schema": schema()})).await;
    let committed = post(&format!("{ns}/tables/t"), append(&created["metadata"], 1)).await;
    let mut change = append(&committed["metadata"], 2);
    change["identifier"] = named("t");
    post(&format!("{V1}/transactions/commit"), json!({"table-changes": [change]})).await;
    post(&format!("{V1}/tables/rename"), json!({"source": named("t"), "destination": named("u")})).await;
    let last = post(&format!("{ns}/tables/u/unregister"), Value::Null).await;
    post(&format!("{ns}/register"), json!({"name": "t", "metadata-location": last["metadata-location"]}))
        .await;
    delete(&format!("{ns}/tables/t?purgeRequested=true")).await;

    copy_delta_table(&server.site.path("lake/t"));
    post("/admin/v1/connections", json!({"name": "lake", "url": server.site.url("lake")})).await;
    post("/admin/v1/warehouses", json!({"name": "second", "location": server.site.url("lake/second")})).await;
    post(&format!("{W}/shortcuts"), json!({"namespace": ["ns"], "location": server.site.url("lake")})).await;
    post(&format!("{W}/conversions?wait=true"), json!({"namespace": ["ns"]})).await;
    delete(&ns).await;
    delete("/admin/v1/warehouses/second").await;
    delete("/admin/v1/connections/lake").await;
}

#[tokio::test]
async fn twins_that_race_on_two_replicas_commit_once_and_the_key_outlives_a_kill() {
    let first = Server::with_namespace().await;
    let second = first.site.start(&[]).await;
    let table = first.create_table("t").await;
    let commit = append(&first.metadata(&table).await, 1);
    let twins = [&first, &second].map(|server| server.with_header("idempotency-key", "key"));
    let answers = join_all((0..8).map(|n| twins[n % 2].post(&table, commit.clone()))).await;
    let outcome = answers[0].ok();
    assert!(answers.iter().all(|answer| answer.ok() == outcome));

    let restarted = first.kill_and_restart(&[]).await;
    assert_eq!(restarted.with_header("idempotency-key", "key").post(&table, commit).await.ok(), outcome);
    assert_eq!(restarted.metadata(&table).await, outcome["metadata"]);
}

#[tokio::test]
async fn a_key_is_bound_to_its_request_and_a_refusal_is_final() {
    let server = Server::with_namespace().await;
    let keyed = with_new_key(&server);
    let table = format!("{V1}/namespaces/ns/tables/t");
    keyed.post(&table, set_property("k", "v")).await.fails(404, "Table does not exist");
    server.create_table("t").await;
    keyed.post(&table, set_property("k", "v")).await.fails(404, "Table does not exist");
    keyed.post(&table, set_property("k", "w")).await.fails(422, "different request");
    keyed.delete(&table).await.fails(422, "different request");
    assert_eq!(server.metadata(&table).await["properties"]["k"], Value::Null);
}

#[tokio::test]
async fn a_create_that_is_repeated_after_its_table_was_purged_makes_nothing() {
    let server = Server::with_namespace().await;
    let created = server.with_header("idempotency-key", "key").try_create_table("t", json!({})).await.ok();
    server.delete(&format!("{V1}/namespaces/ns/tables/t?purgeRequested=true")).await.ok();
    eventually("the files are gone", async || !local(&created["metadata-location"]).exists()).await;
    let server = server.kill_and_restart(&[]).await;
    server.with_header("idempotency-key", "key").try_create_table("t", json!({})).await.fails(404, "ns.t");
    assert!(server.table_names("ns").await.is_empty());
}

#[tokio::test]
async fn a_repeat_gets_its_own_answer_after_its_grant_has_gone_but_never_a_later_version() {
    let server = Server::with_namespace().await;
    let (user, table) = (new_client(&server, "user").await, server.create_table("t").await);
    let granted = grant(&server, "user", "write", on_table("t")).await;
    let keyed = with_new_key(&user);
    let first = keyed.post(&table, set_property("k", "mine")).await.ok();
    server.delete(&granted).await.ok();
    server.post(&table, set_property("k", "later")).await.ok();
    assert_eq!(keyed.post(&table, set_property("k", "mine")).await.ok(), first);

    // A refusal would make an engine delete the files that it has committed.
    std::fs::remove_file(local(&first["metadata-location"])).unwrap();
    let restarted = server.kill_and_restart(&[]).await;
    let mut keyed = keyed;
    keyed.url.clone_from(&restarted.url);
    let kind = keyed.post(&table, set_property("k", "mine")).await.fails(500, "The change was made");
    assert_eq!(kind, "CommitStateUnknownException");
}
