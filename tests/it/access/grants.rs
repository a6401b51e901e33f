//! What grants show, where they reach, and who may give them.

use super::*;

async fn namespaces(client: &Client, parent: &str) -> Value {
    client.get(&format!("{V1}/namespaces?parent={parent}")).await.ok()["namespaces"].take()
}

#[tokio::test]
async fn lists_show_only_what_is_granted_and_the_way_to_it() {
    let server = Server::with_namespace().await;
    for levels in [&["ns", "hidden"][..], &["a", "granted", "below"], &["a", "hidden"], &["hidden"]] {
        server.create_namespace(levels).await;
    }
    server.post(&format!("{V1}/namespaces/ns/properties"), json!({"updates": {"k": "v"}})).await.ok();
    for name in ["a", "b", "shown", "z"] {
        server.create_table(name).await;
    }
    let files = server.connect_folder("files").await;
    server.post("/admin/v1/warehouses", json!({"name": "other", "location": files})).await.ok();
    let lake = format!("file://{}/examples/lake", env!("CARGO_MANIFEST_DIR"));
    server.post("/admin/v1/connections", json!({"name": "lake", "url": lake, "read-only": true})).await.ok();
    let shortcut = json!({"namespace": ["ns"], "name": "linked", "location": lake + "/customers"});
    server.post(&format!("{W}/shortcuts"), shortcut).await.ok();
    let user = new_client(&server, "user").await;
    assert_eq!(namespaces(&user, "").await, json!([]));

    grant(&server, "user", "read", on_table("shown")).await;
    grant(&server, "user", "read", json!({"namespace": ["a", "granted"]})).await;
    grant(&server, "user", "read", json!({"connection": "files"})).await;
    assert_eq!(namespaces(&user, "").await, json!([["a"], ["ns"]]));
    assert_eq!(namespaces(&user, "ns").await, json!([]));
    assert_eq!(namespaces(&user, "a").await, json!([["a", "granted"]]));
    assert_eq!(namespaces(&user, "a%1Fgranted").await, json!([["a", "granted", "below"]]));
    assert_eq!(user.get(&format!("{V1}/namespaces/ns")).await.ok()["properties"], json!({}));
    let page = user.get(&format!("{V1}/namespaces/ns/tables?pageSize=1&pageToken=")).await;
    assert_eq!(listed(&page, "identifiers", "name"), ["shown"]);
    assert_eq!(page.ok()["next-page-token"], Value::Null, "a page token would name a hidden table");
    assert_eq!(listed(&user.get("/admin/v1/warehouses").await, "warehouses", "name"), ["default"]);
    assert_eq!(listed(&user.get("/admin/v1/connections").await, "connections", "name"), ["files"]);
    for route in [format!("{W}/shortcuts"), format!("{W}/conversions")] {
        assert!(server.get(&route).await.ok().to_string().contains("linked"));
        assert!(!user.get(&route).await.ok().to_string().contains("linked"));
    }
    assert_eq!(user.get(GRANTS).await.ok()["grants"], json!([]));
    user.get("/v1/config?warehouse=other").await.fails(404, "Warehouse does not exist: other");
}

#[tokio::test]
async fn a_tables_grant_follows_it_into_another_namespace_and_its_old_namespaces_does_not() {
    let server = Server::with_namespace().await;
    server.create_namespace(&["other"]).await;
    let old_route = server.create_table("t").await;
    let (of_table, of_namespace) =
        (new_client(&server, "table").await, new_client(&server, "namespace").await);
    grant(&server, "table", "read", on_table("t")).await;
    grant(&server, "namespace", "read", json!({"namespace": ["ns"]})).await;
    assert_eq!(namespaces(&of_table, "").await, json!([["ns"]]));

    server.post(&format!("{V1}/tables/rename"), renaming(("ns", "t"), ("other", "u"))).await.ok();
    assert_eq!(namespaces(&of_table, "").await, json!([["other"]]));
    of_table.get(&format!("{V1}/namespaces/other/tables/u")).await.ok();
    of_namespace.get(&format!("{V1}/namespaces/other/tables/u")).await.fails(404, "does not exist");
    let shown = server.get(&format!("{GRANTS}?role=table")).await.ok()["grants"][0].take();
    assert_eq!((&shown["namespace"], &shown["table"]), (&json!(["other"]), &json!("u")));

    server.create_table("t").await;
    of_table.get(&old_route).await.fails(404, "does not exist");
}

#[tokio::test]
async fn grants_end_with_their_object_and_a_namesake_inherits_none() {
    let server = Server::with_namespace().await;
    let user = new_client(&server, "user").await;
    let files = server.connect_folder("files").await;
    server.post("/admin/v1/warehouses", json!({"name": "other", "location": files})).await.ok();
    let (dropped, purged) = (server.create_table("dropped").await, server.create_table("purged").await);
    server.create_namespace(&["empty"]).await;
    let objects = [
        (on_table("dropped"), dropped.clone()),
        (on_table("purged"), purged + "?purgeRequested=true"),
        (json!({"namespace": ["empty"]}), format!("{V1}/namespaces/empty")),
        (json!({"warehouse": "other"}), "/admin/v1/warehouses/other".to_owned()),
        (json!({"connection": "files"}), "/admin/v1/connections/files".to_owned()),
    ];
    for (object, route) in objects {
        grant(&server, "user", "read", object).await;
        user.get(&route).await.ok();
        server.delete(&route).await.ok();
        assert_eq!(server.get(GRANTS).await.ok()["grants"], json!([]), "{route}");
    }
    server.create_table("dropped").await;
    user.get(&dropped).await.fails(404, "Table does not exist");
}

#[tokio::test]
async fn a_manager_grants_below_its_object_and_nowhere_else() {
    let server = Server::with_namespace().await;
    server.create_namespace(&["other"]).await;
    let table = server.create_table("t").await;
    let (manager, user) = (new_client(&server, "manager").await, new_client(&server, "user").await);
    let own = grant(&server, "manager", "manage", json!({"namespace": ["ns"]})).await;
    let foreign = grant(&server, "user", "read", json!({"namespace": ["other"]})).await;

    let given = grant(&manager, "user", "write", on_table("t")).await;
    user.post(&table, set_property("k", "v")).await.ok();
    assert_eq!(
        grant(&manager, "user", "read", on_table("t")).await,
        given,
        "one grant for a role and object"
    );
    user.post(&table, set_property("k", "w")).await.fails(403, "no `write` grant");
    let ids = listed(&manager.get(GRANTS).await, "grants", "id");
    assert_eq!(
        ids.iter().map(|id| format!("{GRANTS}/{}", id.as_str().unwrap())).collect::<Vec<_>>(),
        [&*own, &*given]
    );

    try_grant(&manager, "manager", "manage", json!({}))
        .await
        .fails(403, "no `manage` grant on warehouse default");
    try_grant(&manager, "manager", "read", json!({"namespace": ["other"]}))
        .await
        .fails(404, "does not exist");
    try_grant(&manager, "manager", "read", json!({"connection": "default"}))
        .await
        .fails(404, "does not exist");
    try_grant(&manager, "user", "read", json!({"table": "t"})).await.fails(400, "A grant names");
    manager.delete(&foreign).await.fails(404, "Grant does not exist");

    manager.delete(&given).await.ok();
    user.get(&table).await.fails(404, "Table does not exist");
}

#[tokio::test]
async fn a_role_gives_nothing_to_holders_of_a_similar_name_or_after_it_is_deleted() {
    let server = Server::with_namespace().await;
    let table = server.create_table("t").await;
    let holder = new_client(&server, "a_b").await;
    grant(&server, "a_b", "read", json!({})).await;
    for similar in ["A_B", "axb", "a_b2", "a"] {
        new_client(&server, similar).await.get(&table).await.fails(404, "does not exist");
    }
    holder.get(&table).await.ok();
    server.delete(&format!("{ROLES}/a_b")).await.ok();
    holder.get(&table).await.fails(404, "does not exist");
}

#[tokio::test]
async fn a_transaction_or_rename_needs_grants_on_all_that_it_touches() {
    let server = Server::with_namespace().await;
    server.create_namespace(&["other"]).await;
    let (own, _) = (server.create_table("own").await, server.create_table("readable").await);
    let user = new_client(&server, "user").await;
    grant(&server, "user", "read", json!({})).await;
    grant(&server, "user", "manage", on_table("own")).await;
    let changes = ["own", "readable"].map(|name| {
        json!({"identifier": {"namespace": ["ns"], "name": name}, "updates": set_property("k", "v")["updates"]})
    });
    let refused = user.post(&format!("{V1}/transactions/commit"), json!({"table-changes": changes})).await;
    refused.fails(403, "no `write` grant on ns.readable");
    assert_eq!(server.metadata(&own).await["properties"]["k"], Value::Null);
    let refused = user.post(&format!("{V1}/tables/rename"), renaming(("ns", "own"), ("other", "own"))).await;
    refused.fails(403, "no `write` grant on namespace other");
}
