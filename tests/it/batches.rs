//! Loads and commits that share a statement: none is stale, and each has its own outcome.

use std::cell::Cell;
use std::time::Duration;

use futures::future::join_all;
use sandur_core::error::Result;
use sandur_core::names::{Identifier, NamespaceName};
use sandur_core::secret::{Secret, SecretKey};
use sandur_state::events::{EventType, NewEvent};
use sandur_state::{Database, Db, Entry, Pointer, Receipt};
use serde_json::{Value, json};
use sqlx::{AnyConnection, Connection, Executor};

use crate::support::*;

/// The server's database, through `state` and directly. A test's runtime has one thread, so the calls that it
/// joins make one batch.
async fn open_database(site: &Site) -> (Db, AnyConnection) {
    let file = site.path("data/catalog.db");
    let url = site.database_url.clone().unwrap_or_else(|| format!("sqlite://{}", file.display()));
    let database = match site.database_url {
        Some(_) => Database::Postgres(url.clone().into(), Duration::from_secs(30)),
        None => Database::Sqlite(file),
    };
    let key = Secret::from(std::fs::read_to_string(site.path("data/secret.key")).unwrap());
    let db = Db::open(&database, SecretKey::parse(&key).unwrap()).await.unwrap();
    (db, AnyConnection::connect(&url).await.unwrap())
}

async fn find(db: &Db, warehouse: &str, name: &str) -> Result<Option<Entry>> {
    let namespace = NamespaceName::from_path("ns").unwrap();
    db.entry_named(warehouse, &Identifier { namespace, name: name.to_owned() }).await
}

async fn stored(db: &Db, name: &str) -> Entry {
    find(db, "default", name).await.unwrap().unwrap()
}

/// The metadata file of each commit's event, sorted.
async fn committed_files(client: &Client) -> Vec<String> {
    let page = client.get("/admin/v1/events?types=sandur.table.committed").await.ok();
    assert_eq!(page["has-more"], false);
    let file = |event: &Value| event["data"]["metadata-location"].as_str().unwrap().to_owned();
    let mut files: Vec<String> = page["events"].as_array().unwrap().iter().map(file).collect();
    files.sort();
    files
}

async fn change_and_load(writer: &Client, reader: &Client, table: &str) {
    let name = table.rsplit('/').next().unwrap();
    for count in 0..5 {
        let value = format!("{name} {count}");
        writer.post(table, set_property("k", &value)).await.ok();
        assert_eq!(reader.metadata(table).await["properties"]["k"], value);
    }
    let source = json!({"namespace": ["ns"], "name": name});
    let destination = json!({"namespace": ["ns"], "name": format!("{name}x")});
    writer
        .post(&format!("{V1}/tables/rename"), json!({"source": source, "destination": destination}))
        .await
        .ok();
    reader.get(table).await.status_is(404);
    let renamed = format!("{table}x");
    reader.get(&renamed).await.ok();
    writer.delete(&renamed).await.ok();
    reader.get(&renamed).await.status_is(404);
}

#[tokio::test]
async fn a_load_among_others_sees_the_commit_rename_or_drop_that_another_replica_has_just_made() {
    let writer = Server::with_namespace().await;
    let reader = writer.site.start(&[]).await;
    let mut tables = Vec::new();
    for number in 0..4 {
        tables.push(writer.create_table(&format!("t{number}")).await);
    }
    let has_ended = Cell::new(false);
    let changing = async {
        join_all(tables.iter().map(|table| change_and_load(&writer, &reader, table))).await;
        has_ended.set(true);
    };
    // So that a query for each table is nearly always under way.
    let keep_loading = async |table: &str| {
        while !has_ended.get() {
            assert!(matches!(reader.get(table).await.status, 200 | 404));
        }
    };
    tokio::join!(changing, join_all(tables.iter().map(|table| keep_loading(table.as_str()))));
}

#[tokio::test]
async fn each_name_in_a_batch_gets_its_own_table_whatever_is_wrong_with_the_others() {
    const ODD: &str = "\"'\\ {é},";
    let server = Server::with_namespace().await;
    for name in ["a", ODD, "damaged"] {
        server.create_table(name).await;
    }
    let (db, mut direct) = open_database(&server.site).await;
    direct.execute("UPDATE entries SET areas = 'damaged' WHERE name = 'damaged'").await.unwrap();

    // Postgres refuses a whole statement for a NUL in it.
    for other in ["absent", "nul\0"] {
        let names = [other, "a", "damaged", ODD, "A", "a"];
        let found = join_all(names.map(|name| find(&db, "default", name))).await;
        let name_at = |at: usize| found[at].clone().unwrap().map(|entry| entry.identifier.name);
        assert!(!matches!(found[0], Ok(Some(_))));
        assert!(found[2].as_ref().unwrap_err().message().contains("damaged"));
        let expected = [Some("a"), Some(ODD), None, Some("a")].map(|name| name.map(str::to_owned));
        assert_eq!([1, 3, 4, 5].map(name_at), expected);
    }
    let found = join_all(["elsewhere", "default"].map(|warehouse| find(&db, warehouse, "a"))).await;
    assert!(matches!(found[..], [Ok(None), Ok(Some(_))]));
}

fn receipt(key: &str) -> Receipt {
    Receipt::new("caller".to_owned(), key.to_owned(), "request".to_owned())
}

/// Points `entry` at `file`, which is also the request's key and its outcome.
async fn swap(db: &Db, entry: &Entry, revisions_ahead: i64, file: &str) -> bool {
    let pointer = Pointer { location: file.to_owned(), hash: String::new() };
    let after = Entry { pointer: Some(pointer), revision: entry.revision + revisions_ahead, ..entry.clone() };
    let event = NewEvent::of_entry(EventType::TableCommitted, &after).with("metadata-location", file);
    db.move_pointer_in_batch(&after, event, Some(&receipt(file)), &file).await.unwrap()
}

#[tokio::test]
async fn a_batch_stores_the_pointer_event_and_receipt_of_each_swap_that_it_makes_and_nothing_of_the_others() {
    let server = Server::with_namespace().await;
    let (db, mut direct) = open_database(&server.site).await;
    let mut entries = Vec::new();
    for name in ["contested", "stale", "locked", "plain"] {
        server.create_table(name).await;
        entries.push(stored(&db, name).await);
    }
    let [contested, stale, locked, plain] = &entries[..] else { unreachable!() };

    db.once(Some(&receipt("taken")), async { Ok(String::new()) }).await.unwrap();
    let moved = join_all([swap(&db, plain, 1, "beside"), swap(&db, stale, 1, "taken")]).await;
    assert_eq!(moved, [false, false]);

    direct.execute("BEGIN; UPDATE entries SET revision = revision WHERE name = 'locked'").await.unwrap();
    let swaps =
        [(contested, 1, "a"), (contested, 1, "b"), (stale, 2, "c"), (locked, 1, "d"), (plain, 1, "e")];
    let moved = join_all(swaps.map(|(entry, ahead, file)| swap(&db, entry, ahead, file))).await;
    direct.execute("ROLLBACK").await.unwrap();
    if server.site.database_url.is_some() {
        assert_ne!(moved[0], moved[1]);
        assert_eq!(moved[2..], [false, false, true]);
    } else {
        assert_eq!(moved, [false; 5], "SQLite leaves each swap to a transaction");
    }

    let mut made = Vec::new();
    for ((entry, _, file), moved) in swaps.into_iter().zip(moved) {
        assert_eq!(stored(&db, &entry.identifier.name).await.pointer.unwrap().location == file, moved);
        let outcome = db.once(Some(&receipt(file)), async { Ok(String::new()) }).await.unwrap();
        assert_eq!(outcome == file, moved);
        if moved {
            made.push(file);
        }
    }
    assert_eq!(committed_files(&server).await, made);
}

#[tokio::test]
async fn of_appends_that_race_on_two_replicas_one_to_each_table_wins_and_is_its_only_event() {
    const RIVALS: usize = 4;
    let first = Server::with_namespace().await;
    let second = first.site.start(&[]).await;
    let mut attempts = Vec::new();
    for number in 0..6_usize {
        let table = first.create_table(&format!("t{number}")).await;
        let empty = first.metadata(&table).await;
        for rival in 0..RIVALS {
            let replica: &Client = if rival < RIVALS / 2 { &first } else { &second };
            let keyed = replica.with_header("idempotency-key", &format!("{number} {rival}"));
            let client = if (number + rival).is_multiple_of(2) { keyed } else { replica.clone() };
            attempts.push((client, table.clone(), append(&empty, 1 + rival as i64)));
        }
    }
    let send_all = || join_all(attempts.iter().map(|(client, table, body)| client.post(table, body.clone())));
    let answers = send_all().await;

    let mut won = Vec::new();
    for (rivals, answers) in attempts.chunks(RIVALS).zip(answers.chunks(RIVALS)) {
        let mut statuses: Vec<u16> = answers.iter().map(|answer| answer.status).collect();
        let winner = statuses.iter().position(|status| *status == 200).unwrap();
        statuses.sort_unstable();
        assert_eq!(statuses, [200, 409, 409, 409]);
        let loaded = second.get(&rivals[0].1).await.ok();
        assert_eq!(loaded["metadata"]["current-snapshot-id"], 1 + winner);
        assert_eq!(loaded["metadata-location"], answers[winner].ok()["metadata-location"]);
        assert_eq!(files_in(&local(&loaded["metadata"]["location"]).join("metadata")).len(), 2);
        won.push(loaded["metadata-location"].as_str().unwrap().to_owned());
    }
    for (repeat, answer) in send_all().await.iter().zip(&answers) {
        assert_eq!(repeat.status, answer.status);
    }
    won.sort();
    assert_eq!(committed_files(&first).await, won);
}
