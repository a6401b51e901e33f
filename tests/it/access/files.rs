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

#[tokio::test]
async fn no_answer_tells_what_lies_behind_a_symbolic_link() {
    let server = Server::start().await;
    server.connect_folder("lake").await;
    std::os::unix::fs::symlink(server.site.path("data"), server.site.path("lake/link")).unwrap();
    for path in ["link/warehouse", "link/warehouse/x", "link/absent/x"] {
        server.get(&format!("{FILES}/{path}")).await.fails(400, "symbolic link");
        server.send(Method::PUT, &format!("{FILES}/{path}"), "x").await.fails(400, "symbolic link");
    }
}

#[tokio::test]
async fn a_name_that_local_disk_cannot_hold_is_the_callers_fault() {
    let server = Server::start().await;
    server.connect_folder("lake").await;
    let put = async |name: &str| server.send(Method::PUT, &format!("{FILES}/{name}"), "x").await;
    put(&"n".repeat(250)).await.ok();
    put(&"n".repeat(251)).await.fails(400, "250 bytes");
    put("run%231").await.fails(400, "`#` and a number");
    server.get(&format!("{FILES}/run%231")).await.fails(404, "does not exist");
    put("run%231/a%231.csv").await.ok();
    server.delete(&format!("{FILES}/run%231?recursive")).await.ok();
}

#[tokio::test]
async fn linking_a_table_does_not_turn_read_on_its_connection_into_write() {
    let server = Server::with_namespace().await;
    let lake = server.connect_folder("lake").await;
    copy_delta_table(&server.site.path("lake/t"));
    let user = new_client(&server, "user").await;
    grant(&server, "user", "read", json!({"connection": "lake"})).await;
    grant(&server, "user", "manage", json!({"namespace": ["ns"]})).await;
    let link = |name| json!({"namespace": ["ns"], "name": name, "location": format!("{lake}/t")});
    user.post(&format!("{W}/shortcuts"), link("own")).await.ok();
    server.post(&format!("{W}/shortcuts"), link("given")).await.ok();

    let (before, row) = (files_in(&server.site.path("lake")), json!({"customer_id": 9}));
    let refused = user.post(&format!("{W}/namespaces/ns/tables/own/rows"), row.clone()).await;
    refused.fails(403, "`write` grant on the connection of ns.own");
    assert_eq!(files_in(&server.site.path("lake")), before);
    let given = user.post(&format!("{W}/namespaces/ns/tables/given/rows"), row.clone()).await;
    assert_eq!(given.ok()["rows-written"], 1);

    // Nor can the rows ride along in the commit of someone who may write.
    let (admin, route): (&Client, _) = (&server, format!("{W}/namespaces/ns/tables/own/rows"));
    admin.post(&route, row.clone()).await.ok();
    for _ in 0..3 {
        let clients = [[admin; 4], [admin; 4], [&user; 4]].concat();
        let posts = clients.into_iter().map(|client| client.post(&route, row.clone()));
        let statuses: Vec<u16> = futures::future::join_all(posts).await.iter().map(|it| it.status).collect();
        assert_eq!(statuses, [[200; 4], [200; 4], [403; 4]].concat());
    }
}
