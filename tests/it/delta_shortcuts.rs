//! Linking Delta tables and folders of them, and `sandur check`.

use serde_json::{Value, json};

use crate::support::*;

const SHORTCUTS: &str = "/admin/v1/warehouses/default/shortcuts";

async fn child_namespaces(server: &Server, parent: &str) -> Value {
    server.get(&format!("{V1}/namespaces?parent={parent}")).await.ok()["namespaces"].take()
}

#[tokio::test]
async fn a_mount_follows_its_folder_in_both_layouts_and_listing_translates_nothing() {
    let site = Site::new().await;
    for table in ["orders", "broken", "dbo/people"] {
        copy_delta_table(&site.path(&format!("Tables/{table}")));
    }
    std::fs::write(site.path("Tables/broken/_delta_log/00000000000000000001.json"), "{").unwrap();
    std::fs::create_dir(site.path("Tables/empty")).unwrap();
    let server = site.start(&["--mount", "lake=Tables"]).await;
    server.head(&format!("{V1}/namespaces/lake%1Fdbo/tables/people")).await.ok();
    assert_eq!(server.table_names("lake").await, ["broken", "orders"]);
    assert_eq!(child_namespaces(&server, "lake").await, json!([["lake", "dbo"]]));
    assert!(files_in(&site.path("data/warehouse")).is_empty());
    server.get(&format!("{V1}/namespaces/lake/tables/broken")).await.fails(400, "00000000000000000001.json");

    copy_delta_table(&site.path("Tables/new"));
    server.get(&format!("{V1}/namespaces/lake/tables/new")).await.ok();
    for gone in ["new", "broken", "dbo"] {
        std::fs::remove_dir_all(site.path(&format!("Tables/{gone}"))).unwrap();
    }
    server.get(&format!("{V1}/namespaces/lake/tables/new")).await.fails(404, "Table does not exist");
    assert_eq!(server.table_names("lake").await, ["orders"]);
    assert_eq!(child_namespaces(&server, "lake").await, json!([]));
    let create = json!({"name": "t", "schema": schema()});
    server.post(&format!("{V1}/namespaces/lake/tables"), create).await.fails(400, "read-only mount");
}

#[tokio::test]
async fn nothing_that_is_done_to_a_shortcut_touches_its_source() {
    let server = Site::new().await.start(&["--translation-grace-seconds", "0"]).await;
    let lake = server.connect_folder("lake").await;
    copy_delta_table(&server.site.path("lake/t"));
    let source = files_in(&server.site.path("lake"));
    let links = json!([{"namespace": ["ns"], "name": "t", "location": format!("{lake}/t")}, {"namespace": ["all"], "location": lake}]);
    server.post(SHORTCUTS, links).await.ok();
    assert_eq!(server.get(SHORTCUTS).await.ok()["shortcuts"].as_array().unwrap().len(), 2);
    for namespace in ["ns", "all"] {
        let table = format!("{V1}/namespaces/{namespace}/tables/t");
        assert_eq!(server.metadata(&table).await["properties"]["gc.enabled"], "false");
        server.post(&table, set_property("k", "v")).await.fails(400, "Delta writer");
    }
    server.delete("/admin/v1/connections/lake").await.fails(409, "is used");

    server.delete(&format!("{V1}/namespaces/ns/tables/t?purgeRequested=true")).await.ok();
    server.delete(&format!("{V1}/namespaces/all")).await.ok();
    eventually("generated files are gone", async || files_in(&server.site.path("data/warehouse")).is_empty())
        .await;
    assert_eq!(files_in(&server.site.path("lake")), source);
}

#[tokio::test]
async fn a_shortcut_aimed_at_the_wrong_level_says_what_it_found_and_links_nothing() {
    let server = Server::start().await;
    let lake = server.connect_folder("lake").await;
    copy_delta_table(&server.site.path("lake/house/Tables/dbo/orders"));
    std::fs::create_dir(server.site.path("lake/bare")).unwrap();
    std::fs::write(server.site.path("lake/bare/part-0.parquet"), "").unwrap();
    let good =
        json!({"namespace": ["ns"], "name": "good", "location": format!("{lake}/house/Tables/dbo/orders")});
    for (name, path, found) in [
        (Some("t"), "house/Tables/dbo/orders/_delta_log", "a table's log"),
        (Some("t"), "house/Tables/dbo", "a folder of tables (orders)"),
        (Some("t"), "bare", "bare Parquet files"),
        (Some("t"), "absent", "no such folder"),
        (None, "house/Tables/dbo/orders", "a single table"),
        (None, "house", "house/Tables"),
        (None, "bare", "bare Parquet files"),
    ] {
        let bad = json!({"namespace": ["ns"], "name": name, "location": format!("{lake}/{path}")});
        server.post(SHORTCUTS, json!([good, bad])).await.fails(400, found);
    }
    for (options, cause) in [
        (json!({"format-version": 4}), "2 or 3"),
        (json!({"time-zone": "Mars"}), "Mars"),
        (json!({"histroy": 1}), "histroy"),
    ] {
        let mut bad = good.clone();
        bad["options"] = options;
        server.post(SHORTCUTS, bad).await.fails(400, cause);
    }
    assert_eq!(server.get(&format!("{V1}/namespaces")).await.ok()["namespaces"], json!([]));
}

#[tokio::test]
async fn check_reports_each_table_writes_nothing_and_exits_with_1_if_any_is_refused() {
    let site = Site::new().await;
    copy_delta_table(&site.path("lake/good"));
    copy_delta_table(&site.path("lake/dbo/bad"));
    commit_to_delta(&site.path("lake/dbo/bad"), &[reader_features(&["timeMachine"])]);
    let before = files_in(&site.path(""));
    let check = |arguments: &[&str]| {
        let output = site.binary().arg("check").args(arguments).output().unwrap();
        (output.status.code().unwrap(), String::from_utf8(output.stdout).unwrap())
    };
    let (status, text) = check(&["lake/good"]);
    assert!(status == 0 && text.starts_with("exact    good"), "{text}");
    assert_eq!(check(&["absent"]).0, 2);

    let (status, json) = check(&["lake", "--json"]);
    let tables = serde_json::from_str::<Value>(&json).unwrap()["tables"].take();
    assert_eq!(
        (status, &tables[0]["name"], &tables[0]["error"]["category"]),
        (1, &json!("dbo/bad"), &json!("USER"))
    );
    assert_eq!((&tables[1]["name"], &tables[1]["status"]), (&json!("good"), &json!("succeeded")));
    assert_eq!(files_in(&site.path("")), before);
}
