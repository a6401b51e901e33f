//! Views, and the name space that they share with tables, in the wording that Java clients expect.

use serde_json::{Value, json};

use crate::support::{Answer, Server, V1, schema, set_property, updates};

const NS: &str = "/v1/default/namespaces/ns";
const VIEW: &str = "/v1/default/namespaces/ns/views/v";

fn version(sql: &str, dialects: &[&str]) -> Value {
    let queries: Vec<_> =
        dialects.iter().map(|it| json!({"type": "sql", "sql": sql, "dialect": it})).collect();
    json!({
        "version-id": 1, "schema-id": 0, "timestamp-ms": 1000, "summary": {},
        "default-namespace": ["ns"], "representations": queries,
    })
}

async fn create(server: &Server, name: &str, dialects: &[&str]) -> Answer {
    let view = json!({"name": name, "schema": schema(), "view-version": version("SELECT 1", dialects)});
    server.post(&format!("{NS}/views"), view).await
}

async fn replace(server: &Server, sql: &str, dialects: &[&str]) -> Answer {
    let edits = json!([
        {"action": "add-view-version", "view-version": version(sql, dialects)},
        {"action": "set-current-view-version", "view-version-id": -1},
    ]);
    server.post(VIEW, updates(edits)).await
}

/// `sort` is `tables` or `views`, and the names are `namespace.name`.
async fn rename(server: &Server, sort: &str, from: &str, to: &str) -> Answer {
    let [source, destination] = [from, to].map(|name| {
        let (namespace, name) = name.split_once('.').unwrap();
        json!({"namespace": [namespace], "name": name})
    });
    server.post(&format!("{V1}/{sort}/rename"), json!({"source": source, "destination": destination})).await
}

/// A server with the view `ns.v` and the table `ns.t`.
async fn with_view_and_table() -> Server {
    let server = Server::with_namespace().await;
    create(&server, "v", &["spark"]).await.ok();
    server.create_table("t").await;
    server
}

#[tokio::test]
async fn a_replacement_adds_a_version_and_the_same_query_again_reuses_its_own() {
    let server = with_view_and_table().await;
    assert_eq!(replace(&server, "SELECT 2", &["spark"]).await.ok()["metadata"]["current-version-id"], 2);
    replace(&server, "SELECT 1", &["spark"]).await.ok();
    let metadata = server.kill_and_restart(&[]).await.metadata(VIEW).await;
    assert_eq!(metadata["versions"].as_array().unwrap().len(), 2);
    let log: Vec<_> =
        metadata["version-log"].as_array().unwrap().iter().map(|it| &it["version-id"]).collect();
    assert_eq!(log, [1, 2, 1]);
}

#[tokio::test]
async fn a_version_may_neither_repeat_a_dialect_nor_drop_one_unasked() {
    let server = with_view_and_table().await;
    let repeated = create(&server, "w", &["trino", "Trino"]).await;
    assert_eq!(repeated.fails(400, "multiple queries for dialect trino"), "IllegalArgumentException");
    replace(&server, "SELECT 2", &["trino"]).await.fails(400, "replace.drop-dialect.allowed");
    server.post(VIEW, set_property("replace.drop-dialect.allowed", "true")).await.ok();
    replace(&server, "SELECT 2", &["trino"]).await.ok();
}

#[tokio::test]
async fn a_change_meant_for_a_dropped_view_does_not_reach_its_successor() {
    let server = with_view_and_table().await;
    let mut change = set_property("a", "b");
    change["requirements"] =
        json!([{"type": "assert-view-uuid", "uuid": server.metadata(VIEW).await["view-uuid"]}]);
    server.delete(VIEW).await.ok();
    assert_eq!(
        server.post(VIEW, change.clone()).await.fails(404, "View does not exist: ns.v"),
        "NoSuchViewException"
    );
    create(&server, "v", &["spark"]).await.ok();
    assert_eq!(server.post(VIEW, change).await.fails(409, "Requirement failed"), "CommitFailedException");
}

#[tokio::test]
async fn a_name_is_a_tables_or_a_views_and_the_other_sorts_routes_do_not_see_it() {
    let server = with_view_and_table().await;
    for (answer, cause) in [
        (create(&server, "v", &["spark"]).await, "View already exists: ns.v"),
        (create(&server, "t", &["spark"]).await, "Table with same name already exists: ns.t"),
        (server.try_create_table("t", json!({})).await, "Table already exists: ns.t"),
        (server.try_create_table("v", json!({})).await, "View with same name already exists: ns.v"),
        (
            server.try_create_table("v", json!({"stage-create": true})).await,
            "View with same name already exists",
        ),
    ] {
        assert_eq!(answer.fails(409, cause), "AlreadyExistsException");
    }
    for (route, cause) in
        [("views/t", "View does not exist: ns.t"), ("tables/v", "Table does not exist: ns.v")]
    {
        server.get(&format!("{NS}/{route}")).await.fails(404, cause);
        server.delete(&format!("{NS}/{route}")).await.fails(404, cause);
    }
    assert_eq!(server.table_names("ns").await, ["t"]);
    let views = server.get(&format!("{NS}/views")).await.ok();
    assert_eq!(views["identifiers"], json!([{"namespace": ["ns"], "name": "v"}]));
}

#[tokio::test]
async fn a_rename_keeps_the_metadata_and_frees_the_old_name() {
    let server = with_view_and_table().await;
    server.create_namespace(&["other"]).await;
    for (sort, name) in [("views", "v"), ("tables", "t")] {
        let before = server.get(&format!("{NS}/{sort}/{name}")).await.ok();
        rename(&server, sort, &format!("ns.{name}"), &format!("other.{sort}")).await.status_is(204);
        assert_eq!(server.get(&format!("{V1}/namespaces/other/{sort}/{sort}")).await.ok(), before);
        server.head(&format!("{NS}/{sort}/{name}")).await.status_is(404);
    }
    server.create_table("v").await;
}

#[tokio::test]
async fn a_rename_that_cannot_be_done_says_which_side_is_at_fault() {
    let server = with_view_and_table().await;
    create(&server, "w", &["spark"]).await.ok();
    server.create_table("u").await;
    for (sort, from, to, status, cause) in [
        ("views", "ns.v", "ns.w", 409, "Cannot rename ns.v to ns.w. View already exists"),
        ("views", "ns.v", "ns.t", 409, "Cannot rename ns.v to ns.t. Table already exists"),
        ("tables", "ns.t", "ns.v", 409, "Cannot rename ns.t to ns.v. View already exists"),
        ("tables", "ns.t", "ns.u", 409, "Cannot rename ns.t to ns.u. Table already exists"),
        ("views", "ns.t", "ns.x", 404, "View does not exist: ns.t"),
        ("tables", "ns.v", "ns.x", 404, "Table does not exist: ns.v"),
        ("views", "ns.v", "absent.v", 404, "Namespace does not exist: absent"),
        ("tables", "ns.t", "absent.t", 404, "Namespace does not exist: absent"),
    ] {
        rename(&server, sort, from, to).await.fails(status, cause);
    }
    assert_eq!(server.table_names("ns").await, ["t", "u"]);
}

#[tokio::test]
async fn a_dropped_view_can_be_registered_from_its_metadata_file() {
    let server = with_view_and_table().await;
    let before = server.get(VIEW).await.ok();
    server.delete(VIEW).await.ok();
    let register = |name| json!({"name": name, "metadata-location": before["metadata-location"]});
    let route = format!("{NS}/register-view");
    server.post(&route, register("t")).await.fails(409, "Table with same name already exists: ns.t");
    server.post(&route, register("v")).await.ok();
    assert_eq!(server.get(VIEW).await.ok(), before);
}
