//! Listings of a followed folder whose disk is not mounted.

use std::fs::{create_dir, remove_dir, remove_dir_all, rename, write};

use super::*;

/// The namespace `ns` follows the folder `lake`, which holds `t` and `dbo/u`. The client may read both tables.
async fn followed_lake() -> (Server, Client) {
    let server = Site::new().await.start(&["--health-interval-seconds=0", "--no-convert-on-link"]).await;
    let lake = server.connect_folder("lake").await;
    for table in ["lake/t", "lake/dbo/u"] {
        copy_delta_table(&server.site.path(table));
    }
    server.post(&format!("{W}/shortcuts"), json!({"namespace": ["ns"], "location": lake})).await.ok();
    assert_eq!(server.table_names("ns").await, ["t"]);
    assert_eq!(server.table_names("ns%1Fdbo").await, ["u"]);
    let reader = new_client(&server, "reader").await;
    grant(&server, "reader", "read", json!({"namespace": ["ns"], "table": "t"})).await;
    grant(&server, "reader", "read", json!({"namespace": ["ns", "dbo"], "table": "u"})).await;
    (server, reader)
}

async fn child_namespaces(server: &Server) -> Value {
    server.get(&format!("{V1}/namespaces?parent=ns")).await.ok()["namespaces"].take()
}

/// Fails unless the client may read both tables.
async fn table_ids(client: &Client) -> Vec<String> {
    let mut ids = Vec::new();
    for table in ["ns/tables/t", "ns%1Fdbo/tables/u"] {
        let summary = client.get(&format!("{W}/namespaces/{table}")).await.ok();
        ids.push(summary["id"].as_str().unwrap().to_owned());
    }
    ids
}

#[tokio::test]
async fn listings_show_no_table_of_an_unmounted_disk_and_forget_none() {
    let (server, reader) = followed_lake().await;
    let (lake, away) = (server.site.path("lake"), server.site.path("away"));
    let ids = table_ids(&reader).await;
    server.create_table("a").await;
    server.create_table("b").await;

    rename(&lake, &away).unwrap();
    assert_eq!(server.table_names("ns").await, ["a", "b"], "the mount point is missing");
    create_dir(&lake).unwrap();
    assert_eq!(server.table_names("ns").await, ["a", "b"], "the mount point is empty");
    assert_eq!(server.table_names("ns%1Fdbo").await, [""; 0]);
    assert_eq!(child_namespaces(&server).await, json!([]));
    let pages = format!("{V1}/namespaces/ns/tables?pageSize=1&pageToken=");
    let first = server.get(&pages).await.ok();
    let last = server.get(&format!("{pages}{}", first["next-page-token"].as_str().unwrap())).await.ok();
    assert_eq!(last["identifiers"][0]["name"], "b");
    assert!(last["next-page-token"].is_null(), "{last}");
    server.try_create_table("t", json!({})).await.fails(409, "Mount its disk again");

    let own = json!({"name": "own", "schema": schema()});
    server.post(&format!("{V1}/namespaces/ns%1Fdbo/tables"), own).await.ok();
    assert_eq!(child_namespaces(&server).await, json!([["ns", "dbo"]]), "it holds a managed table");

    remove_dir(&lake).unwrap();
    rename(&away, &lake).unwrap();
    assert_eq!(server.table_names("ns").await, ["a", "b", "t"]);
    assert_eq!(server.table_names("ns%1Fdbo").await, ["own", "u"]);
    assert_eq!(table_ids(&reader).await, ids);
}

#[tokio::test]
async fn a_subfolder_may_be_a_mount_point_too() {
    let (server, reader) = followed_lake().await;
    let (dbo, away) = (server.site.path("lake/dbo"), server.site.path("away"));
    let ids = table_ids(&reader).await;

    rename(&dbo, &away).unwrap();
    create_dir(&dbo).unwrap();
    assert_eq!(server.table_names("ns").await, ["t"]);
    assert_eq!(child_namespaces(&server).await, json!([["ns", "dbo"]]));
    assert_eq!(server.table_names("ns%1Fdbo").await, [""; 0]);

    remove_dir(&dbo).unwrap();
    rename(&away, &dbo).unwrap();
    assert_eq!(table_ids(&reader).await, ids);
}

#[tokio::test]
async fn tables_that_were_removed_on_purpose_are_forgotten_as_the_message_says() {
    let (server, reader) = followed_lake().await;
    let lake = server.site.path("lake");
    let table = format!("{V1}/namespaces/ns/tables/t");
    remove_dir_all(&lake).unwrap();
    create_dir(&lake).unwrap();
    server.head(&table).await.status_is(404);
    server.try_create_table("t", json!({})).await.fails(409, "put any file in that folder");

    write(lake.join("README"), "").unwrap();
    assert_eq!(server.table_names("ns").await, [""; 0]);
    copy_delta_table(&lake.join("t"));
    assert_eq!(server.table_names("ns").await, ["t"]);
    reader.head(&table).await.status_is(404);

    remove_dir_all(&lake).unwrap();
    server.delete(&format!("{V1}/namespaces/ns")).await.ok();
}
