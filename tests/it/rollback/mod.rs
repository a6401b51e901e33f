//! Rollback and `sandur.protected`. Real readers check the rows themselves in `tests/engines/test_rollback.py`.

mod delta;
mod protection;
mod remote;

use std::time::Duration;

use serde_json::{Value, json};

use crate::support::*;

/// The query that makes a table of each kind, which is also its name.
const KINDS: [(&str, &str); 3] = [("delta", "format=delta"), ("managed", ""), ("folder", "layout=folder")];
const REPLACE: &str = "mode=replace";

fn at(table: &str, rest: &str) -> String {
    format!("{W}/namespaces/ns/tables/{table}/{rest}")
}

fn route(table: &str) -> String {
    format!("{V1}/namespaces/ns/tables/{table}")
}

/// Returns the version that has the row.
async fn post_row(client: &Client, table: &str, query: &str, id: i64) -> Value {
    client.post(&at(table, &format!("rows?columns=id:long&{query}")), json!({"id": id})).await.ok()["version"]
        .take()
}

async fn roll_back(client: &Client, table: &str, version: &Value) -> Answer {
    client.post(&at(table, "rollback"), json!({"version": version})).await
}

async fn history(client: &Client, table: &str) -> Vec<Value> {
    let listed = client.get(&at(table, "history")).await.ok();
    listed["commits"].as_array().unwrap().iter().map(|commit| commit["version"].clone()).collect()
}

/// Of the newest version's rows.
async fn fingerprint(client: &Client, table: &str) -> Value {
    let mut job = client.post(&at(table, "fingerprint?wait=true"), json!({})).await.ok();
    assert_eq!(job["status"], "succeeded", "{job}");
    job["result"]["hash"].take()
}

/// Deletes all that the newest version doesn't need.
async fn vacuum(client: &Client, table: &str) {
    let options = json!({"retention-seconds": 0, "orphan-retention-seconds": 0, "force": true});
    let job = client.post(&at(table, "vacuum?wait=true"), options).await.ok();
    assert_eq!(job["status"], "succeeded", "{job}");
}

/// Makes a table whose second commit is a bad replace, and returns its first version and that one's fingerprint.
async fn replaced_table(client: &Client, table: &str, query: &str) -> (Value, Value) {
    let good = post_row(client, table, query, 1).await;
    let rows = fingerprint(client, table).await;
    if query.is_empty() {
        client.post(&route(table), set_property("history.expire.max-snapshot-age-ms", "0")).await.ok();
    }
    post_row(client, table, REPLACE, 9).await;
    (good, rows)
}

#[tokio::test]
async fn a_replace_is_undone_once_and_the_rollback_can_be_undone_too() {
    let server = Server::with_namespace().await;
    for (table, query) in KINDS {
        let good = post_row(&server, table, query, 1).await;
        let good_rows = fingerprint(&server, table).await;
        let poster = server.with_header("idempotency-key", &format!("rows-{table}"));
        let bad = post_row(&poster, table, REPLACE, 9).await;
        let bad_rows = fingerprint(&server, table).await;

        let undoer = server.with_header("idempotency-key", &format!("undo-{table}"));
        let result = roll_back(&undoer, table, &good).await.ok();
        let new = history(&server, table).await.remove(0);
        assert!(new != good && new != bad);
        let expected =
            json!({"committed": true, "version": new, "restored-version": good, "previous-version": bad});
        assert_eq!(result, expected);
        assert_eq!(fingerprint(&server, table).await, good_rows);

        assert_eq!(post_row(&poster, table, REPLACE, 9).await, bad, "a resend doesn't bring the rows back");
        assert_eq!(roll_back(&server, table, &new).await.ok()["committed"], false);
        assert_eq!(history(&server, table).await[0], new);

        roll_back(&server, table, &bad).await.ok();
        assert_eq!(roll_back(&undoer, table, &good).await.ok(), expected);
        assert_eq!(fingerprint(&server, table).await, bad_rows, "a repeat changes nothing");
    }
    let metadata = local(&server.metadata(&route("folder")).await["location"]).join("metadata");
    let hint: u64 =
        std::fs::read_to_string(metadata.join("version-hint.text")).unwrap().trim().parse().unwrap();
    let exists = |number: u64| metadata.join(format!("v{number}.metadata.json")).exists();
    assert!(exists(hint) && !exists(hint + 1));
}

#[tokio::test]
async fn history_and_the_change_feed_go_on_through_a_rollback() {
    let server = Server::with_namespace().await;
    for (table, query) in KINDS {
        let good = post_row(&server, table, query, 1).await;
        let bad = post_row(&server, table, REPLACE, 9).await;
        let new = roll_back(&server, table, &good).await.ok()["version"].take();
        assert_eq!(history(&server, table).await[..3], [new.clone(), bad.clone(), good]);
        assert_eq!(server.get(&at(table, "watermark")).await.ok()["data-version"], new);

        let feed = server.get(&at(table, &format!("changes?from={}", bad.as_str().unwrap()))).await;
        assert_eq!(feed.status, 200, "{}", feed.text());
        let mut changes = Vec::new();
        for line in feed.text().lines() {
            let row: Value = serde_json::from_str(line).unwrap();
            changes.push(format!("{} {}", row["_change_type"].as_str().unwrap(), row["id"]));
        }
        changes.sort();
        assert_eq!(changes, ["delete 9", "insert 1"]);
    }
}

#[tokio::test]
async fn a_bad_version_an_unseen_commit_or_a_missing_file_is_refused() {
    let server = Server::with_namespace().await;
    for (table, query) in KINDS {
        let good = post_row(&server, table, query, 1).await;
        let folder = local(&server.metadata(&route(table)).await["location"]);
        let mut files = files_in(&folder).into_iter().map(|(file, _)| file);
        let data_file = files.find(|file| file.extension().is_some_and(|it| it == "parquet")).unwrap();
        let seen = post_row(&server, table, REPLACE, 9).await;
        let newest = post_row(&server, table, "", 10).await;
        std::fs::remove_file(data_file).unwrap();

        for (body, status, cause) in [
            (json!({}), 400, "version"),
            (json!({"version": "latest"}), 400, "not a version"),
            (json!({"version": 77}), 400, "version-unavailable"),
            (json!({"version": "-1"}), 400, "version-unavailable"),
            (json!({"version": good, "expected-version": seen}), 409, "table-changed"),
            (json!({"version": good, "expected-version": newest}), 400, "file-missing"),
        ] {
            server.post(&at(table, "rollback"), body).await.fails(status, cause);
        }
        assert_eq!(history(&server, table).await[0], newest);
    }
}

#[tokio::test]
async fn an_append_that_races_with_a_rollback_is_never_undone_unseen() {
    let server = Server::with_namespace().await;
    for (table, query) in KINDS {
        let good = post_row(&server, table, query, 1).await;
        let bad = post_row(&server, table, REPLACE, 9).await;
        let path = at(table, "rollback");
        let request = json!({"version": good, "expected-version": bad});
        let (rollback, appended) =
            futures::join!(server.post(&path, request), post_row(&server, table, "", 10));
        if rollback.status == 200 {
            assert_eq!(rollback.ok()["previous-version"], bad);
        } else {
            rollback.fails(409, "table-changed");
        }
        assert_eq!(history(&server, table).await[0], appended);
    }
}

#[tokio::test]
async fn a_vacuum_before_during_or_after_a_rollback_leaves_a_whole_table() {
    let server = Server::with_namespace().await;
    for (kind, query, refusal) in
        [("delta", "format=delta", "file-missing"), ("managed", "", "version-unavailable")]
    {
        let (good, rows) = replaced_table(&server, kind, query).await;
        let bad = roll_back(&server, kind, &good).await.ok()["previous-version"].take();
        vacuum(&server, kind).await;
        assert_eq!(fingerprint(&server, kind).await, rows);
        roll_back(&server, kind, &bad).await.fails(400, refusal);

        for delay_ms in [0, 30] {
            let table = format!("{kind}{delay_ms}");
            let (good, rows) = replaced_table(&server, &table, query).await;
            let rollback = async {
                tokio::time::sleep(Duration::from_millis(delay_ms)).await;
                roll_back(&server, &table, &good).await
            };
            let ((), rollback) = futures::join!(vacuum(&server, &table), rollback);
            assert!([200, 400].contains(&rollback.status), "{}", rollback.text());
            // A vacuum stops at a missing file of the newest version.
            vacuum(&server, &table).await;
            assert_eq!(fingerprint(&server, &table).await == rows, rollback.status == 200);
        }
    }
}
