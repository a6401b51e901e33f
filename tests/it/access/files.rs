//! The file routes don't get around the grants on tables.

use http::Method;

use super::*;

const FILES: &str = "/admin/v1/connections/lake/files";

async fn listed(client: &Client, query: &str) -> Vec<String> {
    let page = client.get(&format!("{FILES}?{query}")).await.ok();
    page["files"].as_array().unwrap().iter().map(|file| file["name"].as_str().unwrap().to_owned()).collect()
}

#[tokio::test]
async fn not_even_an_administrator_changes_a_managed_table_or_generated_files() {
    let server = Server::with_namespace().await;
    let lake = server.connect_folder("lake").await;
    server.try_create_table("t", json!({"location": format!("{lake}/area/t")})).await.ok();
    std::fs::write(server.site.path("lake/area/plain.txt"), "text").unwrap();
    let before = files_in(&server.site.path("lake"));
    for (method, path) in [
        (Method::PUT, "area/t/data/part.parquet"),
        (Method::PUT, "area/t/new?directory"),
        (Method::PUT, "area%2Ft%2Fdata/part.parquet"),
        (Method::PUT, "_translations/x/file"),
        (Method::DELETE, "area/t/metadata?recursive"),
        (Method::DELETE, "area?recursive"),
    ] {
        server.send(method, &format!("{FILES}/{path}"), "x").await.fails(403, "can't be changed here");
    }
    server.send(Method::PUT, &format!("{FILES}/area/x%2F..%2Ft/file"), "x").await.fails(400, "`..`");
    assert_eq!(files_in(&server.site.path("lake")), before);
}

#[tokio::test]
async fn a_tables_files_are_hidden_without_a_grant_on_it_even_before_it_was_ever_loaded() {
    let server = Server::with_namespace().await;
    let lake = server.connect_folder("lake").await;
    server.try_create_table("t", json!({"location": format!("{lake}/managed")})).await.ok();
    copy_delta_table(&server.site.path("lake/tables/dbo/delta"));
    server
        .post(&format!("{W}/shortcuts"), json!({"namespace": ["all"], "location": format!("{lake}/tables")}))
        .await
        .ok();
    let user = new_client(&server, "user").await;
    grant(&server, "user", "write", json!({"connection": "lake"})).await;
    let commit = format!("{FILES}/tables/dbo/delta/_delta_log/00000000000000000000.json");

    user.send(Method::PUT, &format!("{FILES}/tables/dbo/notes.txt"), "x").await.ok();
    assert_eq!(listed(&user, "recursive").await, ["tables", "tables/dbo", "tables/dbo/notes.txt"]);
    user.get(&commit).await.fails(403, "no grant");
    user.get(&format!("{FILES}/managed/metadata?list")).await.fails(403, "no grant");

    grant(&server, "user", "read", json!({})).await;
    assert_eq!(listed(&user, "").await, ["managed", "tables"]);
    assert_eq!(user.get(&commit).await.status, 200);
    user.delete(&commit).await.fails(403, "`write` grant");
    user.delete(&format!("{FILES}/tables?recursive")).await.fails(403, "`write` grant");
}
