//! Tables that break while nobody reads them.

use std::fs::{remove_file, rename, write};

use super::*;
use crate::console::{Browser, assert_holds};

const CHECKPOINT: &str =
    "_delta_log/00000000000000000001.checkpoint.80a083e8-7026-4e79-81be-64bd76c43a11.json";
const TABLES: [&str; 10] = [
    "bad-commit",
    "checkpoint-cut",
    "checkpoint-deleted",
    "cut",
    "deleted",
    "feature",
    "file-missing",
    "healthy",
    "no-log",
    "overwritten",
];

#[tokio::test]
async fn damage_to_the_logs_of_a_mount_shows_with_no_load_and_goes_once_it_is_mended() {
    let site = Site::new().await;
    let table = |name: &str| site.path(&format!("lake/{name}"));
    let commit = |name: &str, version: u64| table(name).join(commit_file(version));
    for name in TABLES {
        copy_delta_table(&table(name));
        let add = new_data_file(&table(name), "second.parquet");
        if name.starts_with("checkpoint") {
            let first = std::fs::read_to_string(commit(name, 0)).unwrap();
            write(table(name).join(CHECKPOINT), format!("{first}\n{add}")).unwrap();
            write(table(name).join("_delta_log/_last_checkpoint"), r#"{"version": 1}"#).unwrap();
        }
        commit_to_delta(&table(name), &[add]);
    }
    let server = site.start_with(site.serve().args(EVERY_SECOND).arg(mount(&site))).await;
    wait_for_conversions(&server, TABLES.len() as u64).await;
    wait_for_problems(&server, &[]).await;

    let changed = [
        table("checkpoint-cut").join(CHECKPOINT),
        table("checkpoint-deleted").join(CHECKPOINT),
        commit("cut", 1),
        commit("deleted", 1),
        commit("overwritten", 1),
    ];
    let backup = changed.each_ref().map(|file| std::fs::read_to_string(file).unwrap());
    write(&changed[0], &backup[0][..10]).unwrap();
    remove_file(&changed[1]).unwrap();
    write(&changed[2], backup[2].lines().next().unwrap()).unwrap();
    remove_file(&changed[3]).unwrap();
    write(&changed[4], "not JSON").unwrap();
    write(commit("bad-commit", 2), r#"{"add": {"pa"#).unwrap();
    commit_to_delta(&table("feature"), &[reader_features(&["unheardOf"])]);
    let add = new_data_file(&table("file-missing"), "late.parquet");
    rename(table("file-missing").join("late.parquet"), site.path("late.parquet")).unwrap();
    commit_to_delta(&table("file-missing"), &[add]);
    rename(table("no-log").join("_delta_log"), site.path("log")).unwrap();

    let expected = [
        "tables bad-commit failed-conversion damaged-commit",
        "tables bad-commit unreadable-table damaged-commit",
        "tables checkpoint-cut unreadable-table damaged-checkpoint",
        "tables checkpoint-deleted unreadable-table damaged-checkpoint",
        "tables cut unreadable-table commit-rewritten",
        "tables deleted unreadable-table commit-deleted",
        "tables feature failed-conversion unsupported-feature",
        "tables file-missing failed-conversion file-missing",
        "tables no-log failed-conversion not-a-delta-table",
        "tables no-log unreadable-table not-a-delta-table",
        "tables overwritten failed-conversion damaged-commit",
        "tables overwritten unreadable-table damaged-commit",
    ];
    wait_for_problems(&server, &expected).await;
    let report = server.get(HEALTH).await.ok();
    let first = &report["tables"][0];
    assert_eq!((&first["namespace"], &first["name"]), (&json!(["lake"]), &json!("bad-commit")));
    assert!(first["problems"][0]["details"].as_str().unwrap().contains(&commit_file(2)), "{first}");
    assert_eq!(first["problems"][0]["remedy"], "Restore the file from a backup");
    assert!(report["checked-at"].is_string(), "{report}");
    wait_for_counts(&server, &[("unreadable-table", 7), ("failed-conversion", 5)]).await;
    assert!(!server.get("/metrics").await.text().contains("bad-commit"));

    let mut paged = Vec::new();
    let mut token = Some(String::new());
    while let Some(next) = token {
        let page = server.get(&format!("{HEALTH}?pageSize=2&pageToken={next}")).await.ok();
        assert!(page["tables"].as_array().unwrap().len() <= 2, "{page}");
        paged.extend(lines_of(&page));
        token = page["next-page-token"].as_str().map(str::to_owned);
    }
    paged.sort();
    assert_eq!(paged, expected);

    let (reader, stranger) = (new_client(&server, "reader").await, new_client(&server, "stranger").await);
    grant(&server, "reader", "read", json!({"namespace": ["lake"], "table": "cut"})).await;
    assert_eq!(problems(&reader).await, ["tables cut unreadable-table commit-rewritten"]);
    assert!(problems(&stranger).await.is_empty());
    server.connect_folder("elsewhere").await;
    server
        .post("/admin/v1/warehouses", json!({"name": "other", "location": site.url("elsewhere")}))
        .await
        .ok();
    assert_eq!(server.get("/admin/v1/warehouses/other/health").await.ok()["tables"], json!([]));

    for (file, content) in changed.iter().zip(&backup) {
        write(file, content).unwrap();
    }
    remove_file(commit("bad-commit", 2)).unwrap();
    remove_file(commit("feature", 2)).unwrap();
    rename(site.path("late.parquet"), table("file-missing").join("late.parquet")).unwrap();
    rename(site.path("log"), table("no-log").join("_delta_log")).unwrap();
    wait_for_problems(&server, &[]).await;
    for name in TABLES {
        server.get(&format!("{V1}/namespaces/lake/tables/{name}")).await.ok();
    }
}

#[tokio::test]
async fn a_disk_that_goes_away_shows_and_its_tables_keep_their_grants() {
    let server = Server::with_gateway(&[]).await;
    let site = server.site.clone();
    server.iceberg_folder_in_lake("iceberg").await;
    copy_delta_table(&site.path("lake/delta"));
    server
        .post(&format!("{W}/shortcuts"), json!({"namespace": ["lake"], "location": site.url("lake")}))
        .await
        .ok();
    let untested = json!({"name": "untested", "url": server.connect_folder("untested").await});
    server.put("/admin/v1/connections/untested?skip-test=true", untested).await.ok();
    std::fs::remove_dir(site.path("untested")).unwrap();
    let server = server.kill_and_restart(&[GATEWAY, EVERY_SECOND].concat()).await;
    wait_for_conversions(&server, 2).await;
    let mut reader = new_client(&server, "reader").await;
    grant(&server, "reader", "read", json!({"namespace": ["lake"], "table": "iceberg"})).await;

    // What a check that is under way makes of the change depends on the moment.
    drop(server);
    rename(site.path("lake"), site.path("away")).unwrap();
    let server = site.start(&EVERY_SECOND).await;
    reader.url.clone_from(&server.url);
    let expected = [
        "connections lake unreachable-connection storage-failed",
        "folders lake unreadable-folder folder-empty",
        "tables delta failed-conversion not-a-delta-table",
        "tables delta unreadable-table not-a-delta-table",
        "tables iceberg unreadable-table folder-empty",
    ];
    wait_for_problems(&server, &expected).await;
    wait_for_counts(&server, &[("unreachable-connection", 1), ("unreadable-folder", 1)]).await;
    assert_eq!(problems(&reader).await, ["tables iceberg unreadable-table folder-empty"]);

    // Browsing shows the same problems, and forgets no table.
    let lake = format!("{W}/namespaces/lake");
    let listing = server.get(&lake).await.ok();
    assert_eq!(listing["problem"]["code"], "folder-empty");
    assert_eq!(listing["items"][0]["problem"]["code"], "not-a-delta-table");
    let listing = reader.get(&lake).await.ok();
    assert!(listing["problem"].is_null());
    assert_eq!(listing["items"][0]["problem"]["code"], "folder-empty");
    let mut admin = Browser::of_admin(&server).await;
    let lake_page = "/console/warehouses/default/namespaces/lake";
    let page = admin.page(lake_page, 200).await;
    assert_holds(&page, &["Unreadable folder", "Mount its disk again"]);
    assert!(page.matches("Unreadable table").count() == 2 && !page.contains("Ready as"), "{page}");
    assert_holds(&admin.page("/console/warehouses/default", 200).await, &["Linked folder"]);

    // With a stray file, the folder looks as if only its tables were removed.
    std::fs::create_dir(site.path("lake")).unwrap();
    write(site.path("lake/NOT_MOUNTED"), "").unwrap();
    let shows_only_tables = async || {
        let found = problems(&server).await;
        found.iter().any(|it| it.starts_with("tables iceberg unreadable-table"))
            && found.iter().all(|it| it.starts_with("tables ") && !it.ends_with("folder-empty"))
    };
    eventually("the tables to be checked in the other folder", shows_only_tables).await;
    std::fs::remove_dir_all(site.path("lake")).unwrap();

    rename(site.path("away"), site.path("lake")).unwrap();
    wait_for_problems(&server, &[]).await;
    reader.get(&format!("{V1}/namespaces/lake/tables/iceberg")).await.ok();
    assert!(!admin.page(lake_page, 200).await.contains("Unreadable"));
}

#[tokio::test]
async fn searches_conversions_and_loads_forget_no_grant_under_an_empty_mount_point() {
    let site = Site::new().await;
    copy_delta_table(&site.path("lake/t"));
    let flags = ["--mount", "lake=lake", "--health-interval-seconds=0", "--no-convert-on-link"];
    let server = site.start(&flags).await;
    assert_eq!(server.table_names("lake").await, ["t"]);
    let reader = new_client(&server, "reader").await;
    grant(&server, "reader", "read", json!({"namespace": ["lake"], "table": "t"})).await;
    let table = format!("{V1}/namespaces/lake/tables/t");

    rename(site.path("lake"), site.path("away")).unwrap();
    std::fs::create_dir(site.path("lake")).unwrap();
    server.get(&format!("{W}/search?q=t")).await.ok();
    server.get(&format!("{W}/conversions")).await.ok();
    server.head(&table).await.status_is(404);
    reader.get(&table).await.fails(404, "Mount its disk again");

    std::fs::remove_dir(site.path("lake")).unwrap();
    rename(site.path("away"), site.path("lake")).unwrap();
    reader.get(&format!("{W}/namespaces/lake/tables/t")).await.ok();
}
