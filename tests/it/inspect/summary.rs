use super::*;
use crate::access::{grant, new_client, on_table};

fn table_route(name: &str) -> String {
    format!("{W}/namespaces/ns/tables/{name}")
}

fn column(name: &str, depth: u8, of_type: &str) -> Value {
    json!({"name": name, "depth": depth, "type": of_type, "required": false, "doc": null})
}

/// Links a copy of the example's Delta table, and returns its folder.
async fn link(server: &Server, name: &str, options: Value) -> PathBuf {
    let folder = format!("lake/{name}");
    copy_delta_table(&server.site.path(&folder));
    let shortcut =
        json!({"namespace": ["ns"], "name": name, "location": server.site.url(&folder), "options": options});
    server.post(&format!("{W}/shortcuts"), shortcut).await.ok();
    server.site.path(&folder)
}

#[tokio::test]
async fn a_summary_describes_a_table_of_either_format_and_converts_nothing() {
    let server = Server::with_namespace().await;
    let columns = "columns=id:long,site:string,tags:list%3Cstring%3E";
    let row = json!({"id": 1, "site": "a", "tags": ["x"]});
    for (name, query, partitioning) in
        [("delta", "format=delta", json!(["site"])), ("managed", "", json!(["site", "bucket(4,id)"]))]
    {
        let by: Vec<_> = partitioning.as_array().unwrap().iter().map(text).collect();
        let route = at(name, &format!("rows?{columns}&partition-by={}&{query}", by.join(",")));
        let posted = server.post(&route, row.clone()).await.ok();

        let summary = server.get(&table_route(name)).await.ok();
        assert_eq!(
            (&summary["table-kind"], &summary["conversion"]["status"]),
            (&json!(name), &json!("pending"))
        );
        assert_eq!([&summary["options"], &summary["mirror"], &summary["error"]], [&Value::Null; 3]);
        let current = &summary["current"];
        assert_eq!((&current["version"], &current["partitioning"]), (&posted["version"], &partitioning));
        let size =
            json!({"rows": 1, "rows-are-upper-bound": false, "files": 1, "bytes": posted["bytes-written"]});
        assert_eq!(current["size"], size);
        let expected = [
            column("id", 0, "long"),
            column("site", 0, "string"),
            column("tags", 0, "list"),
            column("element", 1, "string"),
        ];
        assert_eq!(current["columns"], json!(expected));
        assert!(!current["properties"].as_object().unwrap().is_empty());

        let mut brief = server.get(&format!("{}?brief", table_route(name))).await.ok();
        assert!(brief["current"].is_null());
        brief["current"] = current.clone();
        assert_eq!(brief, summary);
    }
}

#[tokio::test]
async fn a_summary_offers_the_actions_that_the_callers_grants_and_the_table_allow() {
    let server = Server::with_namespace().await;
    server.create_table("t").await;
    let user = new_client(&server, "user").await;
    let of_writer = ["post-rows", "roll-back", "optimize", "vacuum", "set-properties"];
    let of_manager = [&of_writer[..], &["schedule", "mirror", "rename", "drop", "grant"]].concat();
    for (level, actions) in [("read", json!([])), ("write", json!(of_writer)), ("manage", json!(of_manager))]
    {
        grant(&server, "user", level, on_table("t")).await;
        let summary = user.get(&table_route("t")).await.ok();
        assert_eq!((&summary["level"], &summary["actions"]), (&json!(level), &actions));
    }

    std::fs::create_dir(server.site.path("lake")).unwrap();
    let connection = json!({"name": "lake", "url": server.site.url("lake"), "read-only": true});
    server.post("/admin/v1/connections", connection).await.ok();
    link(&server, "linked", json!({"protected": true})).await;
    let summary = server.get(&table_route("linked")).await.ok();
    assert_eq!(summary["actions"], json!(["change-options", "rename", "grant"]));
    assert_eq!(summary["options"]["protected"], true);
}

#[tokio::test]
async fn a_broken_table_has_a_summary_and_a_remedy_that_mends_it() {
    let server = Server::with_namespace().await;
    server.connect_folder("lake").await;
    let folder = link(&server, "damaged", json!({})).await;
    commit_to_delta(&folder, &[json!({"add": {"path": 1}})]);
    let summary = server.get(&table_route("damaged")).await.ok();
    assert_eq!(summary["error"]["code"], "damaged-commit");
    assert_eq!(summary["current"]["columns"][0]["name"], "customer_id");
    assert!(summary["current"]["size"]["files"].is_null());

    commit_to_delta(&link(&server, "unreadable", json!({})).await, &[reader_features(&["unheardOf"])]);
    let summary = server.get(&table_route("unreadable")).await.ok();
    assert_eq!(
        (&summary["error"]["code"], &summary["current"]),
        (&json!("unsupported-feature"), &Value::Null)
    );

    link(&server, "misspelt", json!({"leave-out": ["nope"]})).await;
    link(&server, "lost", json!({})).await;
    let is_data = |(path, _): &(PathBuf, Vec<u8>)| path.extension().is_some_and(|it| it == "parquet");
    let (file, content) = files_in(&server.site.path("lake/lost")).into_iter().find(is_data).unwrap();
    std::fs::remove_file(&file).unwrap();
    for table in ["lost", "misspelt"] {
        assert_eq!(server.get(&at(table, "conversion")).await.ok()["status"], "failed");
    }
    let reader = new_client(&server, "reader").await;
    assert_eq!(reader.get("/admin/v1/health").await.ok()["tables"], json!([]));
    grant(&server, "reader", "read", json!({"namespace": ["ns"]})).await;
    for (caller, of_misspelt) in [(&*server, json!("change-options")), (&reader, Value::Null)] {
        let report = caller.get("/admin/v1/health").await.ok();
        let [lost, misspelt] = [&report["tables"][0], &report["tables"][1]];
        assert_eq!((&lost["warehouse"], &lost["name"]), (&json!("default"), &json!("lost")));
        assert_eq!(lost["problems"][0]["action"], "retry-conversion");
        assert_eq!(misspelt["problems"][0]["action"], of_misspelt);
        let summary = caller.get(&table_route("misspelt")).await.ok();
        assert_eq!(
            (&summary["problems"], &summary["current"]["size"]["rows"]),
            (&misspelt["problems"], &json!(3))
        );
    }

    std::fs::write(file, content).unwrap();
    let retry = json!({"namespace": ["ns"], "table": "lost"});
    let job = reader.post(&format!("{W}/conversions?wait=true"), retry).await.ok();
    assert_eq!(job["result"], json!({"succeeded": 1, "failed": 0, "failures": []}));
    assert_eq!(reader.get(&table_route("lost")).await.ok()["problems"], json!([]));
}

/// Each item as `KIND NAME TABLE-KIND CONVERSION`, fetched two at a time.
async fn browse(client: &Client, namespace: &str) -> Vec<String> {
    let mut lines = Vec::new();
    let mut token = Some(String::new());
    while let Some(next) = token {
        let page = client.get(&format!("{W}/namespaces/{namespace}?pageSize=2&pageToken={next}")).await.ok();
        for item in page["items"].as_array().unwrap() {
            let words =
                ["kind", "name", "table-kind", "conversion"].map(|field| item[field].as_str().unwrap_or("-"));
            lines.push(words.join(" "));
        }
        token = page["next-page-token"].as_str().map(str::to_owned);
    }
    lines
}

#[tokio::test]
async fn a_namespace_lists_what_the_caller_sees_with_each_tables_kind_and_conversion() {
    let server = Server::with_namespace().await;
    let lake = server.connect_folder("lake").await;
    for child in ["x", "y", "z"] {
        server.create_namespace(&["ns", child]).await;
    }
    server.create_table("a").await;
    link(&server, "b", json!({})).await;
    server.get(&at("b", "conversion")).await.ok();
    let version = json!({
        "version-id": 1, "schema-id": 0, "timestamp-ms": 1, "summary": {}, "default-namespace": [],
        "representations": [{"type": "sql", "sql": "SELECT 1", "dialect": "spark"}],
    });
    let view = json!({"name": "c", "schema": schema(), "view-version": version});
    server.post(&format!("{V1}/namespaces/ns/views"), view).await.ok();
    let all = [
        "namespace x - -",
        "namespace y - -",
        "namespace z - -",
        "table a managed pending",
        "table b delta succeeded",
        "view c - -",
    ];
    assert_eq!(browse(&server, "ns").await, all);

    let user = new_client(&server, "user").await;
    new_client(&server, "other").await;
    grant(&server, "other", "read", on_table("a")).await;
    grant(&server, "user", "read", on_table("b")).await;
    grant(&server, "user", "read", json!({"namespace": ["ns", "y"]})).await;
    assert_eq!(browse(&user, "ns").await, [all[1], all[4]]);
    assert!(user.get(&format!("{W}/namespaces/ns")).await.ok()["level"].is_null());

    server.post(&format!("{W}/shortcuts"), json!({"namespace": ["followed"], "location": lake})).await.ok();
    assert_eq!(browse(&server, "followed").await, ["table b delta pending"]);
    let listing = server.get(&format!("{W}/namespaces/followed")).await.ok();
    assert_eq!((&listing["level"], &listing["shortcut"]["location"]), (&json!("manage"), &json!(lake)));
    grant(&server, "user", "read", json!({"namespace": ["followed"], "table": "b"})).await;
    assert!(user.get(&format!("{W}/namespaces/followed")).await.ok()["shortcut"].is_null());

    assert!(listing["problem"].is_null());
    std::fs::rename(server.site.path("lake"), server.site.path("away")).unwrap();
    assert_eq!(server.get(&format!("{W}/namespaces/followed")).await.ok()["problem"]["code"], "folder-empty");
    assert_eq!(browse(&server, "followed").await, ["table b delta pending"]);
}
