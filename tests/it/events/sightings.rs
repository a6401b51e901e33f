//! Commits to Delta and linked tables, which become events once seen, and conversions that fail.

use std::time::Duration;

use futures::future::join_all;

use super::*;

const COMMITS: &str = "types=sandur.table.committed";
const TABLE: &str = "/v1/default/namespaces/ns/tables/t";
const HISTORY: &str = "/admin/v1/warehouses/default/namespaces/ns/tables/t/history?pageToken=&pageSize=1";

/// Each as its version and its actor, or `-` if it has none.
async fn commits(reader: &mut Reader) -> Vec<String> {
    let line = |event: &Value| {
        format!("{} {}", text(&event["data"]["version"]), event["data"]["actor"].as_str().unwrap_or("-"))
    };
    reader.read().await.iter().map(line).collect()
}

/// Puts the time of a file clearly before or after that of a request.
async fn let_the_clock_move() {
    tokio::time::sleep(Duration::from_millis(50)).await;
}

#[tokio::test]
async fn another_writers_delta_versions_become_events_once_each_whoever_sees_them() {
    let server = Server::with_gateway(&[]).await;
    let replica = server.site.start(&[]).await;
    let mut reader = Reader::from_now(&server, COMMITS).await;
    let folder = server.site.path("lake/t");
    copy_delta_table(&folder);
    commit_to_delta(&folder, &[]);
    let_the_clock_move().await;
    server.link_in_lake("t", "t").await;
    let_the_clock_move().await;
    commit_to_delta(&folder, &[]);
    commit_to_delta(&folder, &[]);
    assert!(reader.read().await.is_empty());
    server.get(TABLE).await.ok();
    assert_eq!(commits(&mut reader).await, ["2 -", "3 -"], "version 1 is older than the shortcut");

    commit_to_delta(&folder, &[]);
    let looks = [server.get(TABLE), replica.get(TABLE), server.get(HISTORY), replica.get(HISTORY)];
    for answer in join_all(looks).await {
        answer.ok();
    }
    assert_eq!(commits(&mut reader).await, ["4 -"]);

    commit_to_delta(&folder, &[]);
    replica.post(&format!("{W}/namespaces/ns/tables/t/rows"), json!({"customer_id": 4})).await.ok();
    assert_eq!(commits(&mut reader).await, ["5 -", "6 admin"]);
    server.get(TABLE).await.ok();
    assert!(reader.read().await.is_empty());

    // More than one transaction takes.
    for version in 7..=520 {
        std::fs::write(folder.join(commit_file(version)), r#"{"commitInfo":{}}"#).unwrap();
    }
    server.get(HISTORY).await.ok();
    assert_eq!(
        commits(&mut reader).await,
        (7..=520).map(|version| format!("{version} -")).collect::<Vec<_>>()
    );

    std::fs::remove_dir_all(&folder).unwrap();
    copy_delta_table(&folder);
    for _ in 0..2 {
        server.get(TABLE).await.ok();
    }
    assert_eq!(commits(&mut reader).await, ["0 -"], "the table was made anew");
}

/// The same number may now stand for other rows, as it does when a table is made anew up to the same version.
#[tokio::test]
async fn a_newest_commit_that_is_written_again_has_exactly_one_more_event() {
    let server = Server::with_gateway(&[]).await;
    let folder = server.delta_in_lake("t").await;
    commit_to_delta(&folder, &[]);
    commit_to_delta(&folder, &[]);
    server.get(TABLE).await.ok();
    let mut reader = Reader::from_now(&server, COMMITS).await;

    std::fs::write(folder.join(commit_file(2)), r#"{"commitInfo":{}}"#).unwrap();
    for _ in 0..2 {
        server.get(TABLE).await.ok();
        server.get(HISTORY).await.ok();
    }
    assert_eq!(commits(&mut reader).await, ["2 -"]);
    commit_to_delta(&folder, &[]);
    server.get(TABLE).await.ok();
    assert_eq!(commits(&mut reader).await, ["3 -"]);
}

#[tokio::test]
async fn sandurs_commits_to_a_folder_are_events_at_once_and_a_second_shortcut_finds_each_later() {
    let server = Server::with_gateway(&[]).await;
    for (name, kind) in [("delta", "format=delta"), ("iceberg", "layout=folder")] {
        let second = format!("{name}2");
        let mut own = Reader::from_now(&server, &format!("{COMMITS}&namespace=ns&table={name}")).await;
        let mut other = Reader::from_now(&server, &format!("{COMMITS}&namespace=ns&table={second}")).await;
        let location = server.site.url(&format!("lake/{name}"));
        let rows = format!("{W}/namespaces/ns/tables/{name}/rows?{kind}&location={location}");
        let post =
            async || format!("{} admin", text(&server.post(&rows, json!({"id": 1})).await.ok()["version"]));
        let first = post().await;
        assert_eq!(commits(&mut own).await, [first]);

        server.link_in_lake(&second, name).await;
        let load_second = async || server.get(&format!("{V1}/namespaces/ns/tables/{second}")).await.ok();
        load_second().await;
        assert_eq!(other.read().await.len(), 1, "the first look gives the present version");
        let later = [post().await, post().await];
        assert_eq!(commits(&mut own).await, later);
        load_second().await;
        load_second().await;
        assert_eq!(commits(&mut other).await, later);
        server.get(&format!("{V1}/namespaces/ns/tables/{name}")).await.ok();
        assert!(own.read().await.is_empty());
    }
}

#[tokio::test]
async fn a_conversion_that_keeps_failing_has_one_event_and_its_recovery_another() {
    let server = Server::with_gateway(&[]).await;
    let folder = server.delta_in_lake("t").await;
    let mut reader = Reader::from_now(&server, "types=sandur.conversion.*").await;
    server.get(TABLE).await.ok();
    commit_to_delta(&folder, &[reader_features(&["timeMachine"])]);
    for _ in 0..2 {
        server.get(TABLE).await.fails(400, "timeMachine");
        server.get(TABLE).await.fails(400, "timeMachine");
        commit_to_delta(&folder, &[]);
    }
    commit_to_delta(&folder, &[reader_features(&[])]);
    server.get(TABLE).await.ok();
    let events = reader.read().await;
    assert_eq!(outline(&events), ["conversion.failed ns.t", "conversion.recovered ns.t"]);
    assert_eq!(events[0]["data"]["version"], "1");
    assert!(text(&events[0]["data"]["details"]).contains("timeMachine"));
}
