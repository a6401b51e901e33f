//! The caller, the list of jobs, search, and the grants, schedules and events about one object.

use serde_json::{Value, json};

use crate::access::{grant, new_client, on_table};
use crate::support::*;

/// Every item of a list, fetched two at a time.
async fn all_pages(client: &Client, route: &str, list: &str) -> Vec<Value> {
    let (mut items, mut token) = (Vec::new(), json!(""));
    while let Some(current) = token.as_str() {
        let mut page = client.get(&format!("{route}&pageSize=2&pageToken={current}")).await.ok();
        assert!(page[list].as_array().unwrap().len() <= 2);
        items.extend(page[list].as_array().unwrap().clone());
        token = page["next-page-token"].take();
    }
    items
}

/// The full names.
async fn found(client: &Client, text: &str) -> Vec<String> {
    let route = format!("{W}/search?{}", serde_urlencoded::to_string([("q", text)]).unwrap());
    let full_name = |result: &Value| {
        let parts = result["namespace"].as_array().unwrap().iter().chain([&result["name"]]);
        parts.filter_map(Value::as_str).collect::<Vec<_>>().join(".")
    };
    all_pages(client, &route, "results").await.iter().map(full_name).collect()
}

#[tokio::test]
async fn search_finds_what_the_caller_sees_by_any_part_of_its_name() {
    let lake = format!("lake={}/examples/lake", env!("CARGO_MANIFEST_DIR"));
    let server = Site::new().await.start(&["--mount", &lake]).await;
    server.create_namespace(&["ns", "Ordered", "deep"]).await;
    for name in ["orders", "ORDERS_2", "orders%!", "ordersx2", "ОтчётПродаж"] {
        server.create_table(name).await;
    }
    server.try_create_table("staged_orders", json!({"stage-create": true})).await.ok();
    let deep = format!("{V1}/namespaces/ns%1FOrdered%1Fdeep");
    server.post(&format!("{deep}/tables"), json!({"name": "border", "schema": schema()})).await.ok();
    let version = json!({
        "version-id": 1, "schema-id": 0, "timestamp-ms": 1, "summary": {}, "default-namespace": [],
        "representations": [{"type": "sql", "sql": "SELECT 1", "dialect": "spark"}],
    });
    let view = json!({"name": "recorder", "schema": schema(), "view-version": version});
    server.post(&format!("{deep}/views"), view).await.ok();

    // Nothing has listed the mount yet.
    let matching = [
        "ns.Ordered",
        "lake.orders",
        "ns.ORDERS_2",
        "ns.orders",
        "ns.orders%!",
        "ns.ordersx2",
        "ns.Ordered.deep.border",
        "ns.Ordered.deep.recorder",
    ];
    assert_eq!(found(&server, "oRDer").await, matching);
    let results = server.get(&format!("{W}/search?q=order")).await.ok()["results"].take();
    let described =
        |place: usize| json!([results[place]["kind"], results[place]["format"], results[place]["linked"]]);
    assert_eq!(described(0), json!(["namespace", null, false]));
    assert_eq!(described(1), json!(["table", "delta", true]));
    assert_eq!(described(2), json!(["table", "iceberg", false]));
    assert_eq!(described(7), json!(["view", "iceberg", false]));
    for (text, expected) in [
        ("s_2", vec!["ns.ORDERS_2"]),
        ("%!", vec!["ns.orders%!"]),
        ("ОТЧЁТпродаж", vec!["ns.ОтчётПродаж"]),
        ("отчётпрадож", vec![]),
        ("LAKE.ord", vec!["lake.orders"]),
        ("deep", vec!["ns.Ordered.deep"]),
        ("ed.deep", vec!["ns.Ordered.deep", "ns.Ordered.deep.border", "ns.Ordered.deep.recorder"]),
        ("' OR 1=1 --\\", vec![]),
    ] {
        assert_eq!(found(&server, text).await, expected, "{text}");
    }

    let user = new_client(&server, "user").await;
    assert!(found(&user, "").await.is_empty());
    grant(&server, "user", "read", on_table("ordersx2")).await;
    assert_eq!(found(&user, "").await, ["ns", "ns.ordersx2"]);
    grant(&server, "user", "read", json!({"namespace": ["ns", "Ordered"]})).await;
    assert_eq!(found(&user, "order").await, [matching[0], matching[5], matching[6], matching[7]]);
    grant(&server, "user", "read", json!({})).await;
    assert_eq!(found(&user, "order").await, matching);

    server.get(&format!("{W}/search")).await.fails(400, "missing field `q`");
    server.get(&format!("{W}/search?q=%00")).await.fails(400, "control character");
    server.get(&format!("{W}/search?q={}", "x".repeat(1025))).await.fails(400, "1024 bytes");
}

#[tokio::test]
async fn callers_see_their_own_grants_and_jobs_and_administrators_all_jobs() {
    let server = Server::with_namespace().await;
    server.create_table("t").await;
    server.try_create_table("kept", json!({"properties": {"gc.enabled": "false"}})).await.ok();
    let user = new_client(&server, "user").await;
    new_client(&server, "other").await;
    grant(&server, "other", "read", on_table("t")).await;
    let given = grant(&server, "user", "write", json!({"namespace": ["ns"]})).await;

    let me = user.get("/admin/v1/me").await.ok();
    let id = given.rsplit('/').next().unwrap();
    let own =
        json!({"id": id, "role": "user", "level": "write", "warehouse": "default", "namespace": ["ns"]});
    assert_eq!(
        me,
        json!({"id": me["id"], "name": "user", "admin": false, "roles": ["user"], "grants": [own]})
    );
    let admin = server.get("/admin/v1/me").await.ok();
    assert_eq!(admin, json!({"id": admin["id"], "name": "admin", "admin": true, "roles": [], "grants": []}));

    let mut started = Vec::new();
    for (client, work) in [(&*server, "t/vacuum"), (&user, "t/fingerprint"), (&user, "kept/vacuum")] {
        started
            .push(client.post(&format!("{W}/namespaces/ns/tables/{work}?wait=true"), json!({})).await.ok());
    }
    let listed = async |client: &Client, query: &str| -> Vec<usize> {
        let jobs = all_pages(client, &format!("/admin/v1/jobs?{query}"), "jobs").await;
        jobs.iter().map(|job| started.iter().position(|it| it["id"] == job["id"]).unwrap()).collect()
    };
    let second = started[1]["created-at"].as_str().unwrap();
    for (query, of_admin, of_user) in [
        (String::new(), vec![2, 1, 0], vec![2, 1]),
        ("kind=vacuum".to_owned(), vec![2, 0], vec![2]),
        ("status=failed".to_owned(), vec![2], vec![2]),
        ("actor=admin".to_owned(), vec![0], vec![]),
        (format!("actor={}", me["id"].as_str().unwrap()), vec![2, 1], vec![2, 1]),
        ("warehouse=default&namespace=ns&table=t".to_owned(), vec![1, 0], vec![1]),
        (format!("since={second}"), vec![2, 1], vec![2, 1]),
        (format!("until={second}"), vec![0], vec![]),
    ] {
        assert_eq!(
            (listed(&server, &query).await, listed(&user, &query).await),
            (of_admin, of_user),
            "{query}"
        );
    }
    let failed = server.get("/admin/v1/jobs").await.ok()["jobs"][0].take();
    assert_eq!((&failed["actor"], &failed["actor-id"]), (&me["name"], &me["id"]));
    assert!(failed["error"]["message"].as_str().unwrap().contains("gc-disabled"));
    server.get("/admin/v1/jobs?table=t").await.fails(400, "or none");
    server.get("/admin/v1/jobs?kind=%00").await.fails(400, "control character");
}

#[tokio::test]
async fn the_grants_and_schedules_of_a_table_include_those_from_above_that_the_caller_manages() {
    let server = Server::with_namespace().await;
    server.create_namespace(&["other"]).await;
    server.create_table("t").await;
    server.create_table("u").await;
    let owner = new_client(&server, "owner").await;
    new_client(&server, "all").await;
    grant(&server, "all", "read", json!({})).await;
    grant(&server, "owner", "manage", json!({"namespace": ["ns"]})).await;
    grant(&server, "all", "write", on_table("t")).await;
    grant(&server, "all", "manage", on_table("u")).await;
    let mut schedules = Vec::new();
    for mut scope in [
        json!({}),
        json!({"namespace": ["ns"]}),
        on_table("t"),
        on_table("u"),
        json!({"namespace": ["other"]}),
    ] {
        scope["every-seconds"] = json!(86400);
        scope["vacuum"] = json!({});
        schedules.push(server.post(&format!("{W}/schedules"), scope).await.ok());
    }

    let grants = "/admin/v1/grants?warehouse=default&namespace=ns&table=t";
    let levels = async |client: &Client, route: &str| {
        all_pages(client, route, "grants").await.iter().map(|it| it["level"].clone()).collect::<Vec<_>>()
    };
    assert_eq!(levels(&server, grants).await, ["read", "manage", "write"]);
    assert_eq!(levels(&server, &format!("{grants}&role=all")).await, ["read", "write"]);
    assert_eq!(levels(&owner, grants).await, ["manage", "write"]);
    server.get("/admin/v1/grants?table=t").await.fails(400, "A grant names");

    let covering = format!("{W}/schedules?namespace=ns&table=t");
    assert_eq!(all_pages(&server, &covering, "schedules").await, schedules[..3]);
    assert_eq!(all_pages(&owner, &covering, "schedules").await, schedules[1..3]);
}

#[tokio::test]
async fn recent_events_are_the_log_from_its_end() {
    let server = Server::with_namespace().await;
    let user = new_client(&server, "user").await;
    for name in ["a", "b", "c"] {
        server.create_table(name).await;
    }
    grant(&server, "user", "read", on_table("b")).await;
    for client in [&*server, &user] {
        let mut recent = Vec::new();
        let mut route = Some("/admin/v1/events/recent?limit=2".to_owned());
        while let Some(next) = route {
            let page = client.get(&next).await.ok();
            recent.extend(page["events"].as_array().unwrap().iter().cloned());
            route = page["next"].as_str().map(|id| format!("/admin/v1/events/recent?limit=2&before={id}"));
        }
        recent.reverse();
        assert!(!recent.is_empty());
        assert_eq!(client.get("/admin/v1/events").await.ok()["events"], json!(recent));
    }
    let newest = server.get("/admin/v1/events/recent?limit=1&types=sandur.table.*").await.ok();
    assert_eq!(newest["events"][0]["subject"], "ns.c");
    server.get("/admin/v1/events/recent?before=x").await.fails(400, "`before` is");
}
