//! How many rounds of storage requests a load of a Delta table takes.
//!
//! The store answers nothing until a whole round has arrived. So a request that waited for another of its round
//! would never come, and no clock is needed to tell.

use std::cell::RefCell;
use std::path::Path;

use axum::response::IntoResponse;
use http::{Method, StatusCode};
use serde_json::{Value, json};

use crate::support::mock::{Asked, Mock, s3};
use crate::support::*;

const TABLE: &str = "/v1/default/namespaces/ns/tables/t";
const ADMIN: &str = "/admin/v1/warehouses/default/namespaces/ns/tables/t";
const LOOK: [&str; 2] = ["LIST", "GET commit"];

fn kind(asked: &Asked) -> String {
    if asked.query.contains_key("list-type") {
        return "LIST".to_owned();
    }
    let name = asked.path.rsplit('/').next().unwrap();
    let file = match name {
        _ if asked.names("_delta_log") => "commit",
        _ if name.ends_with(".parquet") => "data",
        _ if name.ends_with(".metadata.json") => "metadata",
        _ => name.split('-').next().unwrap(),
    };
    format!("{} {file}", asked.method)
}

/// Loads the table, which must take exactly these rounds, and gives the Delta version that it shows.
async fn load_in(server: &Server, store: &Mock, rounds: &[&[&str]]) -> Value {
    store.take();
    let withheld = store.answers.forget_permits(usize::MAX);
    let answer_rounds = async {
        for round in rounds {
            let arrived = RefCell::new(Vec::<String>::new());
            eventually(&format!("{round:?} are sent together"), async || {
                arrived.borrow_mut().extend(store.take().iter().map(kind));
                arrived.borrow().len() >= round.len()
            })
            .await;
            let (mut arrived, mut expected) = (arrived.into_inner(), round.to_vec());
            arrived.sort();
            expected.sort();
            assert_eq!(arrived, expected);
            store.answers.add_permits(round.len());
        }
        store.answers.add_permits(withheld);
    };
    let (metadata, ()) = futures::join!(server.metadata(TABLE), answer_rounds);
    assert_eq!(store.take().iter().map(kind).collect::<Vec<_>>(), [""; 0], "there was another round");
    metadata["properties"]["delta-version"].clone()
}

/// Actions that add ten copies of one of the table's data files.
fn ten_files(folder: &Path, prefix: &str) -> Vec<Value> {
    let is_data = |file: &Path| file.extension().is_some_and(|extension| extension == "parquet");
    let (_, data) = files_in(folder).into_iter().find(|(file, _)| is_data(file)).unwrap();
    let add = |number| {
        let path = format!("{prefix}{number}.parquet");
        std::fs::write(folder.join(&path), &data).unwrap();
        json!({"add": {"path": path, "size": data.len(), "partitionValues": {}, "dataChange": true}})
    };
    (0..10).map(add).collect()
}

#[tokio::test]
async fn a_load_takes_three_rounds_after_a_commit_and_one_if_that_was_ours_or_is_converted() {
    let site = Site::new().await;
    let root = site.path("s3");
    let store = Mock::start(move |asked| {
        let is_exclusive = asked.method == Method::PUT && asked.headers.contains_key("if-none-match");
        if is_exclusive && root.join(&asked.path[1..]).exists() {
            return StatusCode::PRECONDITION_FAILED.into_response();
        }
        s3(&root, asked)
    })
    .await;
    let replica = site.start(&[]).await;
    let connection = json!({
        "name": "s3", "url": "s3://b", "translation-location": "s3://b/generated", "timeout-seconds": 600,
        "s3": {
            "endpoint": store.url, "region": "us-east-1", "path-style": true, "sts": false,
            "access-key-id": "k", "secret-access-key": "s",
        },
    });
    replica.post("/admin/v1/connections", connection).await.ok();
    replica.create_namespace(&["ns"]).await;
    replica.post(&format!("{ADMIN}/rows?format=delta&location=s3://b/t"), json!({"id": 1})).await.ok();
    let server = site.start_with(site.serve().env_remove("SANDUR_NO_CONVERT_ON_LINK")).await;
    let first = server.metadata(TABLE).await["properties"]["delta-version"].take();

    server.post(&format!("{ADMIN}/rows"), json!({"id": 2})).await.ok();
    let ours = (first.as_str().unwrap().parse::<u64>().unwrap() + 1).to_string();
    eventually("our commit is converted", async || {
        let log = server.get(&format!("{ADMIN}/conversion?wait=false")).await.ok();
        log["status"] == "succeeded" && log["converted-version"] == ours
    })
    .await;
    assert_eq!(load_in(&server, &store, &[&LOOK]).await, ours);

    // The commit is read once more for its event, and the last manifest list must still be there.
    let reads = [&["GET data"; 10][..], &["GET commit", "HEAD snap"]].concat();
    let writes = ["PUT manifest", "PUT facts", "PUT snap", "PUT metadata", "PUT state"];
    let folder = site.path("s3/b/t");
    let appended = commit_to_delta(&folder, &ten_files(&folder, "a"));
    assert_eq!(load_in(&server, &store, &[&LOOK, &reads, &writes]).await, appended);

    let mut actions = ten_files(&folder, "b");
    actions.push(json!({"remove": {"path": "a0.parquet", "dataChange": true}}));
    let replaced = commit_to_delta(&folder, &actions);
    let reads = [&reads[..], &["GET manifest", "GET facts"]].concat();
    let writes = [&writes[..], &["PUT manifest", "PUT facts"]].concat();
    assert_eq!(load_in(&server, &store, &[&LOOK, &reads, &writes]).await, replaced);

    // As after the background check of another replica.
    assert_eq!(load_in(&replica, &store, &[&["LIST", "GET commit", "GET metadata"]]).await, replaced);
}
