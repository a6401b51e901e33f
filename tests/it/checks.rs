//! Trying a shortcut, a post or a connection before anything is stored.

use http::Method;
use serde_json::{Value, json};

use crate::access::{grant, new_client};
use crate::support::*;

type Files = Vec<(std::path::PathBuf, Vec<u8>)>;

const CSV: &str = "id;price;day\n1;1,50;2024-01-02\n2;2,25;2024-01-03\n";

fn each(list: &Value, field: &str) -> Value {
    list.as_array().unwrap().iter().map(|item| item[field].clone()).collect()
}

/// All that a change would show in: the events, the audit log's changes, and the files of tables.
async fn traces(server: &Server) -> (Value, Value, [Files; 2]) {
    let events = server.get("/admin/v1/events").await.ok();
    let changes = server.get("/admin/v1/audit?kind=change").await.ok();
    (events, changes, ["lake", "data/warehouse"].map(|folder| files_in(&server.site.path(folder))))
}

#[tokio::test]
async fn a_shortcuts_check_says_what_would_be_linked_and_stores_nothing() {
    let server = Server::with_namespace().await;
    let lake = server.connect_folder("lake").await;
    copy_delta_table(&server.site.path("lake/good"));
    copy_delta_table(&server.site.path("lake/dbo/bad"));
    commit_to_delta(&server.site.path("lake/dbo/bad"), &[reader_features(&["unheardOf"])]);
    std::fs::create_dir(server.site.path("lake/notes")).unwrap();
    let as_folder = format!("{W}/namespaces/ns/tables/taken/rows?layout=folder&location={lake}/ice");
    server.post(&as_folder, json!({"id": 1})).await.ok();
    let check = format!("{W}/shortcuts/check");
    let before = traces(&server).await;

    let folder = server.post(&check, json!({"namespace": ["new"], "location": lake})).await.ok();
    assert_eq!(each(&folder["tables"], "name"), json!(["dbo/bad", "good", "ice"]));
    assert_eq!(each(&folder["tables"], "format"), json!(["delta", "delta", "iceberg"]));
    assert_eq!(each(&folder["tables"], "status"), json!(["failed", "succeeded", "succeeded"]));
    assert_eq!(
        (&folder["tables"][0]["error"]["code"], &folder["has-more"]),
        (&json!("unsupported-feature"), &json!(false))
    );

    let mut table = json!({"namespace": ["new"], "name": "t", "location": format!("{lake}/good")});
    let checked = server.post(&check, table.clone()).await.ok();
    assert_eq!(
        (each(&checked["tables"], "name"), each(&checked["tables"], "source-version")),
        (json!(["t"]), json!(["0"]))
    );
    table["options"] = json!({"leave-out": ["nope"]});
    assert_eq!(server.post(&check, table).await.ok()["tables"][0]["error"]["code"], "invalid-leave-out");

    for (status, refused) in [
        (409, json!({"namespace": ["ns"], "name": "taken", "location": format!("{lake}/good")})),
        (400, json!({"namespace": ["new"], "name": "t", "location": lake})),
        (400, json!({"namespace": ["new"], "name": "..", "location": format!("{lake}/good")})),
    ] {
        let checked = server.post(&check, refused.clone()).await.status_is(status);
        assert_eq!(checked, server.post(&format!("{W}/shortcuts"), refused).await.status_is(status));
    }
    assert_eq!(traces(&server).await, before);

    for number in 0..101 {
        let log = server.site.path(&format!("lake/many/t{number}/_delta_log"));
        std::fs::create_dir_all(&log).unwrap();
        std::fs::write(log.join("00000000000000000000.json"), "").unwrap();
    }
    let many =
        server.post(&check, json!({"namespace": ["new"], "location": format!("{lake}/many")})).await.ok();
    assert_eq!((many["tables"].as_array().unwrap().len(), &many["has-more"]), (100, &json!(true)));
}

#[tokio::test]
async fn a_posts_check_shows_what_the_post_then_stores_or_gives_its_refusal() {
    let server = Server::with_namespace().await;
    for format in ["delta", "iceberg"] {
        let table = format!("{W}/namespaces/ns/tables/{format}");
        let send = async |rest: String, body: &'static str| {
            server.send(Method::POST, &format!("{table}/{rest}"), body).await
        };
        let before = traces(&server).await;
        let checked = send(format!("rows/check?format={format}"), CSV).await.ok();
        assert_eq!(traces(&server).await, before);
        assert_eq!(
            (&checked["creates-table"], &checked["format"], &checked["row-count"]),
            (&json!(true), &json!(format), &json!(2))
        );
        assert_eq!(each(&checked["columns"], "type"), json!(["double", "double", "date"]));
        send(format!("rows?format={format}"), CSV).await.ok();
        assert_eq!(server.get(&table).await.ok()["current"]["columns"], checked["columns"]);
        assert_eq!(server.get(&format!("{table}/preview")).await.ok()["rows"], checked["rows"]);

        let before = traces(&server).await;
        let wider = r#"{"id": "three", "note": "n"}"#;
        let checked = send("rows/check?add-columns&on-bad-value=null".to_owned(), wider).await.ok();
        assert_eq!((&checked["creates-table"], &checked["new-columns"]), (&json!(false), &json!(["note"])));
        assert_eq!(
            (&checked["rows"][0]["values"], &checked["parse-failures"]),
            (&json!([null, null, null, "n"]), &json!(1))
        );
        for (query, body) in [("add-columns", wider), ("on-bad-value=null", wider), ("mode=replace", "")] {
            let refusal = send(format!("rows/check?{query}"), body).await.status_is(400);
            assert_eq!(refusal, send(format!("rows?{query}"), body).await.status_is(400));
        }
        assert_eq!(traces(&server).await, before);
    }
    let new = format!("{W}/namespaces/ns/tables/new/rows/check");
    server
        .post(&format!("{new}?columns=t:timestamp_ns"), json!({}))
        .await
        .fails(400, "not supported until v3");
    server.post(&format!("{new}?location=/tmp/t"), json!({"id": 1})).await.fails(400, "takes no `location`");
}

#[tokio::test]
async fn a_connection_is_tested_whether_or_not_it_is_stored() {
    let server = Server::start().await;
    let lake = server.connect_folder("lake").await;
    let test = |name: &str| format!("/admin/v1/connections/{name}/test");
    server.send(Method::POST, &test("lake"), "").await.ok();
    server.post(&test("new"), json!({"name": "new", "url": lake})).await.ok();
    server.get("/admin/v1/connections/new").await.fails(404, "does not exist");
    server.post(&test("new"), json!({"name": "lake", "url": lake})).await.fails(400, "the one in the URL");
    server
        .post(&test("new"), json!({"name": "new", "url": server.site.url("data")}))
        .await
        .fails(400, "would expose");

    server
        .post(&test("lake"), json!({"name": "lake", "url": format!("{lake}/absent")}))
        .await
        .fails(400, "does not exist");
    assert_eq!(server.get("/admin/v1/connections/lake").await.ok()["url"], lake);
    std::fs::remove_dir(server.site.path("lake")).unwrap();
    server.send(Method::POST, &test("lake"), "").await.fails(400, "does not exist");
}

#[tokio::test]
async fn a_connections_folders_show_which_are_tables_but_none_that_is_hidden() {
    let server = Server::with_namespace().await;
    let lake = server.connect_folder("lake").await;
    for table in ["a", "b", "c/d"] {
        copy_delta_table(&server.site.path(&format!("lake/{table}")));
    }
    std::fs::write(server.site.path("lake/file.txt"), "").unwrap();
    let shortcut = json!({"namespace": ["ns"], "name": "hidden", "location": format!("{lake}/b")});
    server.post(&format!("{W}/shortcuts"), shortcut).await.ok();
    let folders = "/admin/v1/connections/lake/folders";

    let all = server.get(folders).await.ok();
    assert_eq!(each(&all["folders"], "path"), json!(["a", "b", "c"]));
    assert_eq!(each(&all["folders"], "format"), json!(["delta", "delta", null]));
    let nested = server.get(&format!("{folders}?path=c")).await.ok();
    let expected =
        json!({"path": "c/d", "location": format!("{lake}/c/d"), "format": "delta", "error": null});
    assert_eq!(nested["folders"], json!([expected]));

    let user = new_client(&server, "user").await;
    grant(&server, "user", "read", json!({"connection": "lake"})).await;
    let first = user.get(&format!("{folders}?pageSize=1")).await.ok();
    let token = first["next-page-token"].as_str().unwrap();
    let second = user.get(&format!("{folders}?pageSize=1&pageToken={token}")).await.ok();
    assert_eq!([&first, &second].map(|page| each(&page["folders"], "path")), [json!(["a"]), json!(["c"])]);
    assert!(second["next-page-token"].is_null());
}
