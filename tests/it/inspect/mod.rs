//! Summaries, previews, sizes, history, changes, fingerprints and comparisons.
//! `tests/engines/test_inspect.py` has other writers' tables.

mod actors;
mod changes;
mod comparisons;
mod fingerprints;
mod history;
mod preview;
mod sizes;
mod summary;

use std::path::PathBuf;

use serde_json::{Value, json};

use crate::support::*;

/// The query that makes a table of each kind, which is also its name.
const KINDS: [(&str, &str); 3] = [("delta", "format=delta"), ("managed", ""), ("folder", "layout=folder")];
const REPLACE: &str = "mode=replace";

fn at(table: &str, rest: &str) -> String {
    format!("{W}/namespaces/ns/tables/{table}/{rest}")
}

/// Room for 16 rows in a pass.
async fn server_with_little_memory() -> Server {
    let server = Site::new().await.start(&["--job-memory-bytes", "4096"]).await;
    server.create_namespace(&["ns"]).await;
    server
}

/// Returns the new version.
async fn write<S: AsRef<str>>(server: &Client, table: &str, query: &str, rows: &[(i64, S)]) -> String {
    let rows = rows.iter().map(|(id, name)| json!({"id": id, "name": name.as_ref()})).collect();
    server.post(&at(table, &format!("rows?columns=id:long,name:string&{query}")), rows).await.ok();
    text(&server.get(&at(table, "watermark")).await.ok()["pin"])
}

fn text(value: &Value) -> String {
    value.as_str().unwrap().to_owned()
}

async fn folder_of(server: &Client, table: &str) -> PathBuf {
    local(&server.metadata(&format!("{V1}/namespaces/ns/tables/{table}")).await["location"])
}

async fn data_files(server: &Client, table: &str) -> Vec<PathBuf> {
    let paths = files_in(&folder_of(server, table).await).into_iter().map(|(path, _)| path);
    paths.filter(|path| path.extension().is_some_and(|it| it == "parquet")).collect()
}

/// The first action of this name in a Delta commit.
fn action_in(folder: &std::path::Path, version: u64, name: &str) -> Value {
    let commit = std::fs::read_to_string(folder.join(format!("_delta_log/{version:020}.json"))).unwrap();
    let mut actions = commit.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    actions.find(|action| !action[name].is_null()).unwrap()
}

/// A `metaData` action that gives the table of version 0 these columns.
fn with_columns(folder: &std::path::Path, columns: &[(&str, &str)]) -> Value {
    let field = |(name, of_type): &(&str, &str)| json!({"name": name, "type": of_type, "nullable": true, "metadata": {}});
    let mut action = action_in(folder, 0, "metaData");
    let schema = json!({"type": "struct", "fields": columns.iter().map(field).collect::<Vec<_>>()});
    action["metaData"]["schemaString"] = schema.to_string().into();
    action
}

async fn commit_to_managed(server: &Client, update: Value) {
    server.post(&format!("{V1}/namespaces/ns/tables/managed"), updates(json!([update]))).await.ok();
}

fn number(version: &str) -> i64 {
    version.parse().unwrap()
}
