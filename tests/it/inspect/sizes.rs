use super::*;

const EFFECT: [&str; 5] = ["rows-added", "rows-removed", "files-added", "files-removed", "changed-schema"];

fn each(list: &Value, pointer: &str) -> Value {
    list.as_array().unwrap().iter().map(|item| item.pointer(pointer).unwrap().clone()).collect()
}

/// Newest first.
async fn effects(server: &Client, table: &str) -> Vec<Value> {
    let history = server.get(&at(table, "history?sizes")).await.ok();
    let effect = |commit: &Value| json!(EFFECT.map(|field| &commit["effect"][field]));
    history["commits"].as_array().unwrap().iter().map(effect).collect()
}

#[tokio::test]
async fn history_growth_and_file_sizes_agree_with_what_was_written() {
    let server = Server::with_namespace().await;
    for (table, query) in KINDS {
        write(&server, table, query, &[(1, "a")]).await;
        write(&server, table, REPLACE, &[(2, "b"), (3, "c")]).await;
        // A Delta table's later answers build on this one.
        server.get(&at(table, "growth")).await.ok();
        let newest = server.post(&at(table, "rows?add-columns"), json!({"id": 4, "extra": true})).await.ok();

        let expected = [json!([1, 0, 1, 0, true]), json!([2, 1, 1, 1, false]), json!([1, 0, 1, 0, false])];
        assert_eq!(effects(&server, table).await[..3], expected);
        let whole = server.get(&at(table, "history?sizes")).await.ok();
        let mut token = String::new();
        for commit in whole["commits"].as_array().unwrap() {
            let page =
                server.get(&at(table, &format!("history?sizes&pageSize=1&pageToken={token}"))).await.ok();
            assert_eq!(page["commits"], json!([commit]));
            token = page["next-page-token"].as_str().unwrap_or_default().to_owned();
        }

        // A Delta table's version 0 only creates it.
        let rows = if table == "delta" { json!([0, 1, 2, 3]) } else { json!([1, 2, 3]) };
        let growth = server.get(&at(table, "growth")).await.ok();
        assert_eq!(each(&growth["points"], "/size/rows"), rows);
        let ends = server.get(&at(table, "growth?points=2")).await.ok();
        assert_eq!(each(&ends["points"], "/size/rows"), json!([rows[0], 3]));
        assert_eq!(ends["commits"], rows.as_array().unwrap().len());
        server.get(&at(table, "growth?points=1")).await.fails(400, "`points` is from 2");

        let files = server.get(&at(table, "file-sizes")).await.ok();
        let bytes = &files["size"]["bytes"];
        assert!(bytes.as_u64() > newest["bytes-written"].as_u64());
        let size = json!({"rows": 3, "rows-are-upper-bound": false, "files": 2, "bytes": bytes});
        assert_eq!([&files["size"], &whole["commits"][0]["size"], &ends["points"][1]["size"]], [&size; 3]);
        assert_eq!(
            files["buckets"][0],
            json!({"min-bytes": 0, "below-bytes": 65536, "files": 2, "bytes": bytes})
        );
        assert_eq!(files["version"], newest["version"]);
    }
}

#[tokio::test]
async fn what_a_delta_log_does_not_say_is_null_and_a_deletion_vector_removes_rows_but_no_file() {
    let server = Server::with_namespace().await;
    write(&server, "delta", "format=delta", &[(1, "a"), (2, "b"), (3, "c")]).await;
    let folder = folder_of(&server, "delta").await;
    let add = action_in(&folder, 1, "add")["add"].take();
    let mut with_vector = add.clone();
    with_vector["deletionVector"] =
        json!({"storageType": "i", "pathOrInlineDv": "unread", "sizeInBytes": 1, "cardinality": 2});
    commit_to_delta(&folder, &[json!({"remove": add}), json!({"add": with_vector})]);
    let bare = json!({"path": "bare.parquet", "size": 1 << 20, "partitionValues": {}});
    commit_to_delta(&folder, &[json!({"add": bare})]);
    let files = server.get(&at("delta", "file-sizes")).await.ok();
    assert_eq!(each(&files["buckets"], "/files"), json!([1, 0, 0, 1, 0, 0, 0, 0, 0, 0, 0, 0]));
    commit_to_delta(&folder, &[json!({"remove": bare})]);

    let expected = [json!([0, null, 0, 1, false]), json!([null, 0, 1, 0, false]), json!([0, 2, 0, 0, false])];
    assert_eq!(effects(&server, "delta").await[..3], expected);
    let growth = server.get(&at("delta", "growth")).await.ok();
    assert_eq!(each(&growth["points"], "/size/rows"), json!([0, 3, 1, null, 1]));
    assert_eq!(each(&growth["points"], "/size/files"), json!([0, 1, 1, 2, 1]));
}

#[tokio::test]
async fn what_a_snapshots_summary_does_not_say_is_null() {
    let server = Server::with_namespace().await;
    let first = write(&server, "managed", "", &[(1, "a")]).await;
    let route = format!("{V1}/namespaces/ns/tables/managed");
    write(&server, "managed", "", &[(2, "b")]).await;
    server.post(&at("managed", "rollback"), json!({"version": first})).await.ok();
    assert_eq!(effects(&server, "managed").await[0], json!([null, null, null, null, false]));

    server.post(&route, append(&server.metadata(&route).await, 7)).await.ok();
    assert_eq!(effects(&server, "managed").await[0], json!([null, null, null, null, null]));
    let growth = server.get(&at("managed", "growth")).await.ok();
    assert_eq!(each(&growth["points"], "/size/rows"), json!([1, 2, 1, null]));
}
